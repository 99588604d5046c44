description: The thesis's two predictions in a simulated task, and their power curves (thesis section 4.2).
place: [thesis, 4]
type: object
additionalProperties: false
properties:
  trials:
    description: Trials behind each curve of weights, correlations or variability.
    type: integer
    minimum: 500
    default: 60000
  n:
    description: Samples in a trial of the first prediction's experiment.
    type: integer
    minimum: 3
    maximum: 100
    default: 20
  budgets:
    description: Samples allowed in the second prediction's experiment. Its power curve uses the two extremes.
    type: array
    items: {type: integer, minimum: 1}
    minItems: 2
    uniqueItems: true
    default: [10, 20, 50, 100, 200]
  noise:
    description: The sampling neuron's noise, in posterior sds.
    type: number
    exclusiveMinimum: 0
    default: 0.3333333333
  decision_noise:
    description: The scale of the logistic noise in the readout.
    type: number
    exclusiveMinimum: 0
    default: 0.25
  recording_noise:
    description: The sd of noise that the experimenter sees and the readout does not.
    type: number
    minimum: 0
    default: 0
  power_trials:
    description: The experiments' sizes on the power curve.
    type: array
    items: {type: integer, minimum: 20}
    minItems: 1
    default: [50, 150, 500, 2000, 7000]
  experiments:
    description: Simulated experiments of each size.
    type: integer
    minimum: 1
    default: 40
  window_trials:
    description: Trials in each experiment of the control that misjudges the readout's window.
    type: integer
    minimum: 500
    default: 12000
examples:
  - {trials: 2000, budgets: [10, 50], power_trials: [100, 400], experiments: 2, window_trials: 1000}
