"""On three parameters: the cost that tuning reaches on a Gaussian, and the time of one draw.

python -m benchmarks.gaussian
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from time import perf_counter

import numpy as np
import pandas as pd
import pymc as pm

import nsh_pymc as nsh
from benchmarks.bare import seconds_per_evaluation
from config.gaussian import build_model

MEAN, SD = np.array([10, -3, 0]), np.array([0.01, 1, 100])
WINDOWS = 20_000


def costs(sample: Callable) -> pd.DataFrame:
    """Measured (and predicted) cost, over that of independent draws."""
    cells = {}
    for method, exact, n in product(("linear_gaussian", "langevin"), (False, True), (5, 10, 30)):
        tree = sample(WINDOWS * n, n=n, method=method, exact=exact, random_seed=1, progressbar=False)
        z = ((tree["posterior/x"].values - MEAN) / SD).reshape(-1, n, 3)
        measured = np.mean(z.mean(1) ** 2 + ((z**2).mean(1) - 1) ** 2 / 2)
        predicted = tree["sample_stats/predicted_cost"].values.mean()
        cells[f"{method}, exact={exact}", n] = f"{measured * n / 2:.3f} ({predicted * n / 2:.3f})"
    return pd.Series(cells).unstack()


def seconds_per_draw(sample: Callable, draws: int = 50_000) -> float:
    """The whole call, on one core; the median of three."""
    seconds = []
    for seed in (1, 2, 3):
        began = perf_counter()
        sample(draws, chains=1, cores=1, random_seed=seed, progressbar=False)
        seconds.append(perf_counter() - began)
    return float(np.median(seconds)) / draws


def regression() -> pm.Model:
    x, noise = np.random.default_rng(0).normal(size=(2, 100))
    with pm.Model() as model:
        line = pm.Normal("level") + pm.Normal("slope") * x
        pm.Normal("y", line, pm.HalfNormal("sigma"), observed=1 + x + noise)
    return model


def main() -> None:
    print(costs(nsh.compile(build_model()).sample).to_markdown(), end="\n\n")
    for name, model in ("Gaussian", build_model()), ("regression", regression()):
        sample = nsh.compile(model).sample
        options = {"model": model, "quiet": True, "compute_convergence_checks": False}
        for method, step in ("linear_gaussian", nsh.LinearGaussian), ("langevin", nsh.Langevin):
            slow = seconds_per_draw(partial(pm.sample, step=step(n=10, model=model), **options))
            fast = seconds_per_draw(partial(sample, n=10, method=method))
            bare = seconds_per_evaluation(model, gradient=method == "langevin")
            print(
                f"{name}, {method}: {fast * 1e6:.2f} µs a compiled draw, of which density {bare * 1e6:.2f}; "
                f"{slow / fast:.0f} times as fast as the step method"
            )


if __name__ == "__main__":
    main()
