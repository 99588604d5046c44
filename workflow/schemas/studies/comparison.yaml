description: Every model file, fitted to every data file, and compared by its evidence and its held-out score.
place: [other, 4]
type: object
additionalProperties: false
properties:
  models:
    description: It lists Python files, each with a function that takes a data file's path and returns a pm.Model.
    type: array
    minItems: 1
    uniqueItems: true
    items: {type: string, format: path}
    default: [config/psychometric/logistic.py, config/psychometric/lapse.py]
  function:
    description: It names the function in each model file.
    type: string
    default: build_model
  data:
    description: It lists the data files or folders, such as one for each subject.
    type: array
    minItems: 1
    uniqueItems: true
    items: {type: string, format: path}
    default: [config/psychometric/attentive.csv, config/psychometric/lapsing.csv]
  imports:
    description: It lists any other files that the models read or import. A change to one reruns every fit.
    type: array
    items: {type: string, format: path}
    default: []
  var_name:
    description: It names the observed variable to hold out, if a model has several.
    type: [string, "null"]
    default: null
  folds:
    description: It is the number of random folds, which all models of one data file share.
    type: integer
    minimum: 2
    default: 10
  draws:
    description: It is the length of each of the four chains of a fit.
    type: integer
    minimum: 20
    maximum: 10000000
    default: 1000
examples:
  - {data: config/psychometric/lapsing.csv, folds: 2, draws: 200}
