# Run this with `nsh-pymc run --cores 8`, then read results/summary.md.
# To run just one sweep or study, add `--config only=its_name`. tracking/config.yaml compares tracking models.
seed: 1

sweeps:
  my_model: # The name of the results: results/datasets/my_model.nc and results/figures/my_model.png.
    model: model.py
    function: build_model # It takes no arguments and returns a pm.Model.
    data: [example_data.csv] # Whatever the model file reads or imports: a change reruns the sweep.

    # Draws are scored against the posterior's moments, which a long run of NUTS supplies. If you know them:
    # moments:
    #   slope: {mean: 2.0, sd: 0.1}
    # var_names: [slope, sigma] # What to score. The default is `moments`, or else every free variable.

    # Every combination of budget, seed and sampler is one cell. Add a value, and only the new cells run.
    n: [5, 10, 30] # Budgets: how many consecutive draws a decision rests on.
    seeds: [1, 2, 3] # Replicates, which give the standard errors.
    samplers:
      - method: nuts # The baseline.
      - method: linear_gaussian
        exact: [true, false] # false trades bias for variance.
      - method: langevin
        step_size: [auto, 0.5, 1] # auto tunes it for each budget.
        # decoder: [mean, weighted, gradient] # How a window is read. The default is its plain mean.

    draws: 1500 # Each chain is cut into windows of n draws.
    chains: 4
    enabled: true

studies:
  comparison: # Every model on every data file: their evidence, and their scores on held-out data.
    enabled: false # Set this to true to run it.
    models: [psychometric/logistic.py, psychometric/lapse.py] # Each has build_model(path_of_a_data_file).
    data: [psychometric/attentive.csv, psychometric/lapsing.csv]
    folds: 10

# true adds the other built-in studies. To run just one, add `its_name: true` to `studies`.
all_studies: false
