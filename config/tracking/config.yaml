# Which model explains each recording better? Put your own models and recordings in place of these, run
#   nsh-pymc run --cores 8 --configfile tracking/config.yaml
# and read results/summary.md. The two recordings are simulated, one from each model.
tracking:
  drifting: # Each recording gets a job and a result, such as results/figures/drifting_session_1.png.
    model: drifting.py # Its build_model() returns one time step.
    data: [session_1.csv, session_2.csv] # A row for each step, and a column for each observed number.
    trials: trial # The column that labels the trials. The filter starts afresh at each.
    initial: {x: {mean: 0, sd: 1}} # The belief before a trial's first step.
    learn: [slope, process_sd, log_rates] # The pm.Data that are parameters.
    fit: true # Fit them to the training trials, and then hold them fixed.
    held_out: 0.25 # The last quarter of the trials is only scored. Give every model the same share.

  switching:
    model: switching.py
    data: [session_1.csv, session_2.csv]
    trials: trial
    initial: {up: [0.5, 0.5]} # The probabilities of a discrete state.
    learn: [logits, gain, log_rates]
    fit: true
    held_out: 0.25
