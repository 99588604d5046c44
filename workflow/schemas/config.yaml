# The top level of a config. Each sweep follows sweep.yaml, and each study its file under studies/.
type: object
additionalProperties: false
properties:
  seed:
    description: Every study's and cell's seed derives from this number and its name.
    type: integer
    minimum: 0
    default: 1
  sweeps:
    description: It maps a name to a model and a grid, or to false.
    type: object
    default: {}
  studies:
    description: It maps a built-in study's name to true, false or its settings.
    type: object
    default: {}
  tracking:
    description: It maps a name to the settings of a tracking study, whose data may be a list, or to false.
    type: object
    default: {}
  only:
    description: The sweeps and studies to run, whether or not they are switched on. Nothing else is run.
    type: array
    items: {type: string}
    default: []
  all_studies:
    description: Whether to run the built-in studies that `studies` does not mention.
    type: boolean
    default: false
  miniature:
    description: Whether built-in studies start from their smallest settings instead of their defaults.
    type: boolean
    default: false
