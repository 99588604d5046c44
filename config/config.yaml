# The default run. docs/pipeline.md lists every key, and `nsh-pymc init` writes a config for a model of your own.
seed: 1

sweeps:
  gaussian:
    model: config/gaussian.py
    moments:
      x: {mean: [10, -3, 0], sd: [0.01, 1, 100]}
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
    var_names: [mu, tau, theta]
    n: [5, 10, 30]
    seeds: [1, 2, 3]
    samplers:
      - method: nuts
      - method: linear_gaussian
        coupling: [auto, 0, 0.5]
      - method: langevin
      - method: langevin
        leapfrog_steps: 3
        step_size: [0.25, 0.5, 1]

# Run every built-in study. Their settings and defaults are in workflow/schemas/studies/.
all_studies: true

# Switch one off with `name: false`, or change it with `name: {setting: value}`.
studies: {}
