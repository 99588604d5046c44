description: Optimal decoding weights and the error that they save (thesis Figure 7).
type: object
additionalProperties: false
properties:
  coupling:
    description: The coupling of the chain whose weights are shown.
    type: number
    exclusiveMinimum: -1
    exclusiveMaximum: 1
    default: 0.75
  n:
    description: Its number of draws.
    type: integer
    minimum: 2
    maximum: 50
    default: 8
  budgets:
    description: The budgets at which the saving is shown.
    type: array
    items: {type: integer, minimum: 1, maximum: 500}
    minItems: 1
    default: [4, 8, 30]
  chains:
    description: Chains behind each simulated point.
    type: integer
    minimum: 100
    default: 100000
examples:
  - {chains: 2000}
