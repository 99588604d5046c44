description: Learning tuning curves online from a few samples a step (poster section 4).
place: [poster, 7]
type: object
additionalProperties: false
properties:
  n:
    description: The samples per time step to compare.
    type: array
    items: {type: integer, minimum: 1}
    minItems: 1
    default: [1, 5]
  steps:
    description: Time steps of learning. The poster used 20,000 with one sample and 10,000 with five.
    type: integer
    minimum: 40
    default: 20000
  step_size:
    description: The Langevin step size.
    type: number
    minimum: 0.05
    maximum: 3
    default: 1.3
  variances:
    description: The controls' multiples of the posterior's variance, which test the cause of the boundary effect.
    type: array
    items: {type: number, minimum: 0.01, maximum: 10}
    default: [0.1, 1, 2]
  repeats:
    description: Independent runs, each with its own start and spikes. They give the standard errors.
    type: integer
    minimum: 1
    default: 3
examples:
  - {n: [1], steps: 200, variances: [1], repeats: 2}
