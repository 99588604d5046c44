description: The Gibbs network for sparse coding, against NUTS (poster section 1).
place: [poster, 2]
type: object
additionalProperties: false
properties:
  observation_sd:
    description: The noise that the model assumes in each input.
    type: number
    exclusiveMinimum: 0
    default: 0.3
  prior_scale:
    description: The scale of the Laplace prior. Smaller is sparser.
    type: number
    exclusiveMinimum: 0
    default: 0.3
  sweeps:
    description: Draws in each of the network's two chains.
    type: integer
    minimum: 100
    default: 50000
  nuts_draws:
    description: Draws of NUTS.
    type: integer
    minimum: 50
    default: 3000
examples:
  - {sweeps: 500, nuts_draws: 100}
