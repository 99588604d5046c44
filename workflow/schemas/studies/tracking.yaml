description: A one-step model of yours, filtered along your series. The default is the Nile's yearly flow.
place: [other, 3]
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
  files:
    description: Other files and folders that the model file reads or imports. A change to one reruns the study.
    type: array
    items: {type: string, format: path}
    default: []
  separator:
    description: The character between columns. By default, the comma, semicolon, tab or bar of the header.
    type: [string, "null"]
    minLength: 1
    maxLength: 1
    default: null
  decimal:
    description: The decimal mark, in quotes. By default, the one that the file uses.
    enum: [".", ",", null]
    default: null
  date_format:
    description: The form of the dates, such as "%d/%m/%Y", where the file leaves it open.
    type: [string, "null"]
    default: null
  columns:
    description: >-
      The columns of each pm.Data, of a state's true value or of `time`, where their names differ by more than
      case. Times must increase. They are numbers, dates (in UTC if they give a zone), or h:mm:ss.
    type: object
    additionalProperties: {type: array, items: {type: string}, minItems: 1}
    default: {}
  trials:
    description: The column that labels each row's trial. The filter starts afresh at each, and reads no times.
    type: [string, "null"]
    default: null
  held_out:
    description: The last share of the trials, or of the steps of one series, that is scored but not fitted.
    type: number
    minimum: 0
    exclusiveMaximum: 1
    default: 0
  previous:
    description: For each state, the pm.Data of its previous value. By default a state x has x_prev.
    type: object
    additionalProperties: {type: string}
    default: {}
  initial:
    description: >-
      A mean and sd for each state before the first step, or a list of probabilities for a discrete one. By
      default, exactly the value of its pm.Data.
    type: object
    additionalProperties:
      type: [object, array]
      items: {type: [number, array]}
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
  components:
    description: The most Gaussians in the belief, or auto for one while that is enough.
    type: [integer, string]
    minimum: 1
    pattern: ^auto$
    default: auto
  smooth:
    description: Whether to estimate each state from the whole series too.
    type: boolean
    default: false
  baseline:
    description: Whether to compare with a filter that has no memory.
    type: boolean
    default: true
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
  fit:
    description: Whether to fit them by passes over the training data instead, and then hold them fixed.
    type: boolean
    default: false
  learning_rate:
    description: A multiplier of the size of their steps.
    type: number
    exclusiveMinimum: 0
    default: 1
examples:
  - {}
