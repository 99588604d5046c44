"""Many fits of a small regression: a loop over `pm.set_data` and `sample`, against `sample_many`.

    python -m benchmarks.many [--fits 10000]

The loop makes only the first 300. A fit's error is that of its coefficients' means, in posterior sds. It is
measured against least squares, which is their exact mean under these flat priors.
"""

import argparse
from time import perf_counter

import numpy as np
import pandas as pd
import psutil
import pymc as pm

import nsh_pymc as nsh

FEW = 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--fits", type=int, default=10_000)
    rng, datasets = np.random.default_rng(0), []
    for rows in rng.integers(60, 140, parser.parse_args().fits):
        x = rng.normal(size=(rows, 3))
        datasets.append({"x": x, "y": x @ rng.normal(size=3) + rng.normal(0, rng.lognormal(0, 0.2), rows)})
    with pm.Model() as model:
        x, y = (pm.Data(name, values) for name, values in datasets[0].items())
        pm.Normal("seen", x @ pm.Flat("beta", shape=3), pm.HalfNormal("noise", 2), observed=y)
    (sampler := nsh.compile(model)).sample(quiet=True)

    def loop() -> np.ndarray:
        found = []
        for seed, data in enumerate(datasets[:FEW]):
            pm.set_data(data, model)
            beta = sampler.sample(random_seed=seed, cores=1, quiet=True)["posterior"]["beta"].values
            found.append([beta.mean((0, 1)), beta.std((0, 1))])
        return np.array(found)

    def many(count: int, **keywords: object) -> np.ndarray:
        tree = sampler.sample_many(
            datasets[:count], random_seed=1, keep_draws=False, progressbar=False, **keywords
        )
        return tree["summary"]["beta"].sel(statistic=["mean", "sd"]).values

    ways = {
        "loop, one core": loop,
        "sample_many, one core": lambda: many(FEW, cores=1),
        "sample_many": lambda: many(len(datasets)),
    }
    rows = {}
    for name, way in ways.items():
        began = perf_counter()
        mean, sd = way().swapaxes(0, 1)
        seconds, exact = (
            perf_counter() - began,
            [np.linalg.lstsq(*data.values())[0] for data in datasets[: len(mean)]],
        )
        rows[name] = {
            "fits": len(mean),
            "ms a fit": 1e3 * seconds / len(mean),
            "rms error": np.sqrt(np.mean(((mean - exact) / sd) ** 2)),
            "memory, MB": psutil.Process().memory_info().rss / 1e6,
        }
    print(pd.DataFrame(rows).T.to_markdown(floatfmt=".4g"))


if __name__ == "__main__":
    main()
