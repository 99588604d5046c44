description: Cue combination and the samples that it needs (poster sections 1 and 2).
place: [poster, 4]
type: object
additionalProperties: false
properties:
  step_sizes:
    description: The Langevin step sizes of the table.
    type: array
    items: {type: number, minimum: 0.05, maximum: 3}
    minItems: 1
    default: [0.4, 0.7, 1.0, 1.3, 1.9]
  trials:
    description: Trials at each step size, each with its own source and spikes.
    type: integer
    minimum: 2
    maximum: 5000
    default: 60
  draws:
    description: Draws in each trial, after 300 of burn-in. Short steps get up to five times as many.
    type: integer
    minimum: 1000
    default: 5000
  n:
    description: The budget for which the step size is tuned.
    type: integer
    minimum: 1
    maximum: 500
    default: 10
  tuned_trials:
    description: Trials on which the tuner runs, and step sizes are scanned.
    type: integer
    minimum: 1
    maximum: 5000
    default: 12
  conflict_trials:
    description: Trials with conflicting cues, at each visual gain.
    type: integer
    minimum: 4
    default: 24
examples:
  - {step_sizes: [0.7, 1.3], trials: 3, draws: 1000, tuned_trials: 2, conflict_trials: 5}
