description: The joint KL cost against the moment cost (thesis Figure 5 and Appendix B).
place: [thesis, 2]
type: object
additionalProperties: false
properties:
  noise:
    description: The chain's fixed noise, in sds of the target.
    type: number
    minimum: 0.1
    maximum: 1.5
    default: 0.3333333333
  n:
    description: The budget at which the costs are shown against the coupling.
    type: integer
    minimum: 1
    default: 20
  budgets:
    description: The budgets at which the sampler tunes itself.
    type: array
    items: {type: integer, minimum: 2}
    minItems: 1
    default: [3, 5, 10, 20, 50, 100, 300, 1000]
  windows:
    description: Windows of n draws behind each simulated point.
    type: integer
    minimum: 20
    default: 2000
examples:
  - {budgets: [5, 20], windows: 100}
