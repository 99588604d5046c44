description: The filter's error against n and its evaluations, beside the exact, Laplace and bootstrap filters.
place: [other, 2]
type: object
additionalProperties: false
properties:
  n:
    description: The numbers of draws, or particles, per time step.
    type: array
    items: {type: integer, minimum: 1}
    minItems: 1
    default: [1, 2, 3, 5, 10, 30, 100]
  models:
    description: The models to track.
    type: array
    items: {enum: [linear, volatility]}
    minItems: 1
    uniqueItems: true
    default: [linear, volatility]
  states:
    description: The number of states, and of channels, in the linear-Gaussian model.
    type: integer
    minimum: 1
    maximum: 100
    default: 4
  steps:
    description: The length of each series.
    type: integer
    minimum: 10
    default: 3000
examples:
  - {n: [1, 10], models: [volatility], steps: 100}
