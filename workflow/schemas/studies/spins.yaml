description: Ising models and Hopfield memory (thesis Appendix D).
place: [thesis, 6]
type: object
additionalProperties: false
properties:
  sweeps:
    description: Gibbs sweeps in each chain of the two Ising models.
    type: integer
    minimum: 100
    default: 50000
  sizes:
    description: The Hopfield networks' numbers of neurons.
    type: array
    items: {type: integer, minimum: 20, maximum: 5000}
    minItems: 1
    default: [200, 1500]
  cues:
    description: Cues that are recalled at each load.
    type: integer
    minimum: 1
    default: 16
  corruption:
    description: The share of each cue's neurons that is flipped.
    type: number
    minimum: 0
    maximum: 0.5
    default: 0.1
examples:
  - {sweeps: 1000, sizes: [100], cues: 3}
