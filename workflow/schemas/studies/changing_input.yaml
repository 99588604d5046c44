description: The samples needed when the input changes (poster section 3).
place: [poster, 6]
type: object
additionalProperties: false
properties:
  n:
    description: The budgets at which the filter runs. The table interpolates between them.
    type: array
    items: {type: integer, minimum: 1, maximum: 1000}
    minItems: 3
    uniqueItems: true
    default: [1, 2, 4, 6, 10, 16, 28, 48]
  step_size:
    description: The Langevin step size.
    type: number
    minimum: 0.05
    maximum: 3
    default: 1.3
  steps:
    description: Time steps at each budget. The poster used 50,000.
    type: integer
    minimum: 10
    default: 6000
  trials:
    description: Trials of the static model, each with 300 draws of burn-in and ten times the largest budget.
    type: integer
    minimum: 1
    default: 400
examples:
  - {steps: 60, trials: 5}
