description: Langevin, Hamiltonian and optimised circuits on an ill-conditioned Gaussian.
place: [other, 1]
type: object
additionalProperties: false
properties:
  dimensions:
    description: The target's number of dimensions.
    type: integer
    minimum: 2
    default: 20
  condition:
    description: The target's largest variance over its smallest.
    type: number
    minimum: 1
    default: 100
  noise:
    description: Every neuron's noise, over the target's narrowest sd. Above 1 no circuit can be exact.
    type: number
    minimum: 0.05
    maximum: 1
    default: 1.0
  n:
    description: The budget whose weights are shown.
    type: integer
    minimum: 1
    default: 10
  budgets:
    description: Further budgets at which the circuits are compared.
    type: array
    items: {type: integer, minimum: 1}
    default: [3, 30]
  chains:
    description: Chains behind each simulated point.
    type: integer
    minimum: 20
    default: 4000
examples:
  - {dimensions: 4, budgets: [3], chains: 200}
