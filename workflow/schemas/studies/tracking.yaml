description: Your own one-step model, filtered along your series. docs/tracking.md has an example.
type: object
additionalProperties: false
properties:
  model:
    description: A Python file with a function that returns one time step as a pm.Model.
    type: string
    format: path
    default: config/local_level.py
  function:
    description: The name of that function. It takes no arguments.
    type: string
    default: build_model
  data:
    description: A CSV file with a row for each time step, and columns named after the model's pm.Data.
    type: string
    format: path
    default: config/nile.csv
  columns:
    description: The columns of each pm.Data, or of a state's true value, where their names differ from its own.
    type: object
    additionalProperties: {type: array, items: {type: string}, minItems: 1}
    default: {}
  previous:
    description: For each state, the pm.Data of its previous value. By default a state x has x_prev.
    type: object
    additionalProperties: {type: string}
    default: {}
  initial:
    description: A mean and sd for each state before the first step. By default, exactly the value of its pm.Data.
    type: object
    additionalProperties:
      type: object
      additionalProperties: false
      required: [mean, sd]
      properties:
        mean: {type: [number, array], items: {type: [number, array]}}
        sd: {type: [number, array], items: {type: [number, array]}}
    default: {}
  n:
    description: Draws per time step.
    type: integer
    minimum: 1
    default: 10
  propagate:
    description: Whether uncertainty is carried from step to step.
    type: boolean
    default: true
  decoder:
    description: How draws become a mean.
    enum: [gradient, weighted, mean]
    default: gradient
  learn:
    description: The pm.Data parameters to fit online.
    type: array
    items: {type: string}
    uniqueItems: true
    default: []
  learning_rate:
    description: A multiplier of the size of their steps.
    type: number
    exclusiveMinimum: 0
    default: 1
examples:
  - {}
