description: The cumulant expansion against the exact KL divergence (thesis Appendix C).
place: [thesis, 5]
type: object
additionalProperties: false
properties:
  order:
    description: The number of cumulants in the expansion.
    type: integer
    minimum: 2
    maximum: 10
    default: 6
  points:
    description: The number of gaps, from 0.001 to 0.5.
    type: integer
    minimum: 4
    default: 16
examples:
  - {points: 6}
