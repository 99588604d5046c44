description: The Langevin network for a linear dynamical system (poster section 1).
place: [poster, 3]
type: object
additionalProperties: false
properties:
  steps:
    description: Time steps in the stream.
    type: integer
    minimum: 20
    default: 10000
  n:
    description: Draws in each time step. With few, the network does not reach the posterior.
    type: integer
    minimum: 1
    default: 100
  step_sizes:
    description: The step sizes to compare. Just above 0.8 the network is unstable.
    type: array
    items: {type: number, exclusiveMinimum: 0, maximum: 0.8}
    minItems: 1
    default: [0.2, 0.3, 0.4, 0.5, 0.6]
examples:
  - {steps: 200, step_sizes: [0.3, 0.5]}
