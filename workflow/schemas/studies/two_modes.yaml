description: Samples and a Gaussian, as two representations of a posterior with two modes (the poster's opening table).
place: [poster, 1]
type: object
additionalProperties: false
properties:
  separation:
    description: The distance between the positions that the two cues signal. Their sds are 1.2 and 1.6.
    type: number
    minimum: 0
    maximum: 30
    default: 7
  step_size:
    description: The step of the poster's Langevin chain.
    type: number
    minimum: 0.05
    maximum: 3
    default: 1.3
  budgets:
    description: The numbers of consecutive draws that are compared with the posterior.
    type: array
    items: {type: integer, minimum: 1, maximum: 10000}
    minItems: 1
    default: [1, 3, 10, 30, 100, 300, 1000, 3000]
  windows:
    description: The windows of the largest budget in each of four chains.
    type: integer
    minimum: 1
    maximum: 1000
    default: 20
examples:
  - {budgets: [1, 10, 100], windows: 10}
