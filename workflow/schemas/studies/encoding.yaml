description: A firing rate and the distribution that it encodes (thesis Figures 1 to 4).
place: [thesis, 1]
type: object
additionalProperties: false
properties:
  noise:
    description: The chain's noise, in sds of the target.
    type: number
    exclusiveMinimum: 0
    default: 0.3333333333
  couplings:
    description: The couplings to compare. The trace uses the largest.
    type: array
    items: {type: number, exclusiveMinimum: -1, exclusiveMaximum: 1}
    minItems: 1
    default: [0, 0.75, 0.94]
  trace_length:
    description: Time steps in the trace.
    type: integer
    minimum: 20
    default: 1500
  draws:
    description: Draws that are simulated at each coupling.
    type: integer
    minimum: 100
    default: 1000000
examples:
  - {draws: 2000}
