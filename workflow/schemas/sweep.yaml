# One entry of `sweeps`. `shorthand` names the key that a bare value stands for.
type: object
additionalProperties: false
required: [model]
properties:
  model:
    description: It is the path of a Python file with a function that returns a PyMC model.
    type: string
    format: path
  function:
    description: It names the function in the model file, which takes no arguments.
    type: string
    default: build_model
  data:
    description: It lists the files and folders that the model file reads or imports.
    type: array
    items: {type: string, format: path}
    default: []
  var_names:
    description: It lists the variables to score; by default those in `moments`, or else all free variables.
    type: array
    items: {type: string}
    default: []
  moments:
    description: "It maps a variable to its known posterior moments, as in x: {mean: 0, sd: 1}."
    type: object
    default: {}
    additionalProperties:
      description: "Write the moments as {mean: 0, sd: 1}."
      type: object
      additionalProperties: false
      required: [mean, sd]
      properties:
        mean: &numbers
          description: Give a number, or nested lists in the variable's shape.
          type: [number, array]
          items: *numbers
        sd: &positive_numbers
          description: Give a positive number, or nested lists in the variable's shape.
          type: [number, array]
          exclusiveMinimum: 0
          items: *positive_numbers
        kurtosis: &kurtoses
          description: Give the mean of z⁴, which is 3 for a Gaussian, as a number or nested lists.
          type: [number, array]
          minimum: 1
          items: *kurtoses
  reference:
    description: It holds the settings of the NUTS run that supplies unknown moments.
    type: object
    additionalProperties: false
    default: {}
    properties:
      draws: {type: integer, minimum: 100, maximum: 10000000, default: 5000}
      tune: {type: integer, minimum: 0, maximum: 10000000, default: 1000}
      chains: {type: integer, minimum: 2, maximum: 1000, default: 4}
      target_accept: {type: number, exclusiveMinimum: 0, exclusiveMaximum: 1, default: 0.95}
      min_ess: {type: number, minimum: 0, default: 1000}
      max_r_hat: {type: number, minimum: 1, default: 1.01}
      max_diverging: {type: number, minimum: 0, maximum: 1, default: 0.001}
  samplers:
    type: array
    minItems: 1
    default: [nuts, linear_gaussian, langevin]
    items:
      type: object
      shorthand: method
      additionalProperties: false
      required: [method]
      properties:
        method:
          description: Each sampler names its method.
          # Its `enum` is filled in from nsh_pymc/_methods.py, with `nuts` and `auto`.
        exact:
          type: array
          minItems: 1
          items: {type: boolean}
        coupling:
          type: array
          minItems: 1
          items:
            description: A coupling is `auto` or lies strictly between -1 and 1.
            type: [number, "null"]
            exclusiveMinimum: -1
            exclusiveMaximum: 1
        noise: &positive_or_auto
          type: array
          minItems: 1
          items:
            description: Give `auto` or positive numbers, as in [auto, 0.5, 1].
            type: [number, "null"]
            exclusiveMinimum: 0
        step_size: *positive_or_auto
        leapfrog_steps:
          type: array
          minItems: 1
          items:
            description: Give `auto` or whole numbers, as in [auto, 1, 4].
            type: [integer, "null"]
            minimum: 1
            maximum: 10000
        precondition:
          type: array
          minItems: 1
          items: {enum: [auto, dense, low_rank, diagonal, null]}
        reparametrize:
          type: array
          minItems: 1
          items:
            description: Give `auto`, or `none` to keep the model's own coordinates.
            enum: [auto, null]
        target_accept:
          type: array
          minItems: 1
          items: {type: [number, "null"], exclusiveMinimum: 0, exclusiveMaximum: 1}
        function:
          type: array
          minItems: 1
          items:
            description: For NUTS, name a function of the model file that writes the same posterior in another form.
            type: string
            pattern: '^\w+$'
        decoder:
          type: array
          minItems: 1
          items:
            description: A window is read by its plain `mean`, the thesis's `weighted` one, or the `gradient` decoder.
            enum: [mean, weighted, gradient]
  n:
    type: array
    minItems: 1
    default: [5, 10, 30]
    items:
      description: Budgets are whole numbers of draws, as in [5, 10, 30].
      type: integer
      minimum: 1
  seeds:
    type: array
    minItems: 1
    default: [1, 2, 3]
    items:
      description: Each seed is a whole number that labels one replicate, as in [1, 2, 3].
      type: integer
      minimum: 0
      maximum: 9223372036854775807
  draws:
    description: It is the length of each chain, which is cut into windows of n draws.
    type: integer
    minimum: 20
    maximum: 10000000
    default: 1500
  chains:
    type: integer
    minimum: 1
    maximum: 1000
    default: 4
  tune:
    description: It is the number of warm-up draws, or `auto` for each sampler's default.
    type: [integer, "null"]
    minimum: 0
    maximum: 10000000
    default: null
  order:
    description: It is the highest moment in the cost. Known moments give only the first two.
    type: integer
    minimum: 1
    maximum: 2
    default: 2
  cells_per_job:
    description: It is the most cells that one job runs. A run of NUTS counts as 40.
    type: integer
    minimum: 1
    default: 200
