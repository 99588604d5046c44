description: Tracking a source while it is hidden (poster section 3).
place: [poster, 5]
type: object
additionalProperties: false
properties:
  n:
    description: Draws per time step.
    type: integer
    minimum: 1
    default: 10
  hidden_steps:
    description: The length of each occlusion, and of the clear spells around them.
    type: integer
    minimum: 1
    default: 15
  repeats:
    description: Trials over which the sd and the error are averaged.
    type: integer
    minimum: 1
    default: 100
examples:
  - {repeats: 3}
