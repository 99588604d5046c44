# The default run. docs/pipeline.md lists every key, and `nsh-pymc init` writes a config for a model of your own.
seed: 1

sweeps:
  gaussian:
    model: config/gaussian.py
    moments:
      x: {mean: [10, -3, 0], sd: [0.01, 1, 100], kurtosis: 3}
    n: [5, 10, 30]
    seeds: [1, 2, 3]
    samplers:
      - method: nuts
      - method: linear_gaussian
        coupling: [auto, -0.3, 0, 0.5]
      - method: linear_gaussian
        exact: false
      - method: langevin
      - method: langevin
        leapfrog_steps: 1
        step_size: [0.5, 1, 1.5]

  eight_schools:
    model: config/eight_schools.py
    data: config/eight_schools.csv
    moments: # By quadrature over tau. NUTS diverges on this centred model, so it can be no reference.
      mu: {mean: 4.397, sd: 3.318, kurtosis: 3.067}
      tau: {mean: 3.598, sd: 3.220, kurtosis: 9.093}
      theta:
        mean: [6.212, 4.940, 3.927, 4.757, 3.615, 4.043, 6.297, 4.854]
        sd: [5.593, 4.674, 5.263, 4.780, 4.657, 4.827, 5.078, 5.291]
        kurtosis: [6.497, 4.310, 5.641, 4.494, 4.228, 4.567, 4.853, 5.775]
    n: [5, 10, 30]
    seeds: [1, 2, 3]
    samplers:
      - method: nuts
      - method: nuts
        function: non_centred
      - method: linear_gaussian
        coupling: [auto, 0, 0.5]
      - method: langevin
        reparametrize: [auto, none]
      - method: langevin
        leapfrog_steps: 3
        step_size: [0.25, 0.5]
      - method: walnuts
      - method: langevin
        decoder: gradient

# Run every built-in study. Their settings and defaults are in workflow/schemas/studies/.
all_studies: true

# Switch one off with `name: false`, or change it with `name: {setting: value}`.
studies: {}
