# A miniature of the default run. It shows that everything works; its numbers are too rough to use.
all_studies: true
miniature: true

sweeps:
  gaussian:
    model: config/gaussian.py
    moments:
      x: {mean: [10, -3, 0], sd: [0.01, 1, 100]}
    n: [5, 10]
    seeds: [1, 2]
    draws: 200
    chains: 2
    samplers:
      - method: linear_gaussian
        exact: [true, false]
      - method: langevin
        step_size: [auto, 0.5]

  eight_schools:
    model: config/eight_schools.py
    data: config/eight_schools.csv
    var_names: [mu, tau, theta]
    reference: {draws: 500, tune: 300, chains: 2, min_ess: 100, max_r_hat: 1.05, max_diverging: 0.01}
    n: [5, 10]
    seeds: 1
    draws: 200
    chains: 2
    tune: 300
    samplers: [nuts, langevin]
