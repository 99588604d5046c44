# A miniature of the default run. It shows that everything works; its numbers are too rough to use.
all_studies: true
miniature: true

sweeps:
  gaussian:
    model: config/gaussian.py
    reference: {draws: 500, tune: 300, chains: 2, min_ess: 50, max_r_hat: 1.1}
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
    moments:
      mu: {mean: 4.397, sd: 3.318, kurtosis: 3.067}
      tau: {mean: 3.598, sd: 3.220, kurtosis: 9.093}
    n: [5, 10]
    seeds: 1
    draws: 200
    chains: 2
    tune: 300
    samplers: [nuts, langevin]
