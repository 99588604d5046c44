description: Optimal decoding weights and the error that they save (thesis Figure 7), beside the gradient decoder in a two-choice task.
place: [thesis, 3]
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
  task_budgets:
    description: The budgets at which the three decoders are compared in the two-choice task.
    type: array
    items: {type: integer, minimum: 1, maximum: 500}
    minItems: 1
    default: [1, 2, 4, 8, 16, 32, 64]
  task_step_size:
    description: The step of the Langevin chain that they all read. The posteriors' sds are near 0.5.
    type: number
    exclusiveMinimum: 0
    maximum: 1
    default: 0.4
  task_draws:
    description: Draws in each of four chains, for each of the task's nine posteriors.
    type: integer
    minimum: 500
    maximum: 1000000
    default: 16000
examples:
  - {chains: 2000, task_draws: 1000}
