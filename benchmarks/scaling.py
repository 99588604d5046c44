"""Sampler overhead and memory as parameters and rows grow, and the price of sampling again on new data.

python -m benchmarks.scaling
"""

import tracemalloc
import warnings
from functools import partial
from time import perf_counter

import numpy as np
import pandas as pd
import pymc as pm

import nsh_pymc as nsh
from benchmarks.bare import seconds_per_evaluation

ONE_CORE = {"cores": 1, "random_seed": 1, "progressbar": False}


def wide(d: int) -> tuple[pm.Model, np.ndarray]:
    """A Gaussian with scales over four decades and one strong common factor; and its sds."""
    scale = np.logspace(-2, 2, d)
    with pm.Model() as model:
        z = pm.Flat("x", shape=d) / scale
        pm.Potential("density", -((z**2).sum() - z.sum() ** 2 / (d + 1)) / 2)
    return model, scale * np.sqrt(2)


def tall() -> pm.Model:
    with pm.Model() as model:
        x, y = pm.Data("x", np.zeros((2, 5))), pm.Data("y", np.zeros(2))
        pm.Normal("seen", x @ pm.Normal("beta", shape=5), pm.HalfNormal("sigma"), observed=y)
    return model


def fill(model: pm.Model, rows: int, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 5))
    pm.set_data({"x": x, "y": x.sum(1) + rng.normal(size=rows)}, model)


def profile(model: pm.Model, sampler: object, sd: np.ndarray | None = None, rows: int = 0) -> dict:
    """Each whole call gets new data of so many `rows`, so that it includes the pass over them."""
    sample = partial(sampler.sample, **ONE_CORE)
    if rows:
        fill(model, rows, seed=1)
    tracemalloc.start()
    tree = sample(1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    if rows:
        fill(model, rows, seed=2)
    began = perf_counter()
    sample(1000)
    whole, began = perf_counter() - began, perf_counter()
    evaluations = int(sample(1000, reuse_tuning=True)["sample_stats"]["n_evals"].sum())
    each, attrs = (perf_counter() - began) / evaluations, tree["posterior"].attrs
    bare = seconds_per_evaluation(model, gradient=attrs["method"] == "langevin")
    row = {key: attrs[key] for key in ("method", "preconditioner_rank", "warmup_evals")} | {
        "whole call, s": whole,
        "µs per evaluation": each * 1e6,
        "of which density": bare * 1e6,
        "kept, MB": tree["posterior"].nbytes / 1e6,
        "peak, MB": peak / 1e6,
        "warnings": len(attrs["warnings"].splitlines()),
    }
    if sd is not None:
        row["worst sd error"] = float(np.abs(tree["posterior"]["x"].std(["chain", "draw"]) / sd - 1).max())
    return row


def main() -> None:
    warnings.simplefilter("ignore", nsh.SamplingWarning)
    rows = {}
    for d in (100, 1000, 10_000):
        model, sd = wide(d)
        (sampler := nsh.compile(model)).sample(1, tune=0, **ONE_CORE)
        rows[f"{d:,} parameters"] = profile(model, sampler, sd)
    sampler = nsh.compile(model := tall())
    for count in (10**3, 10**4, 10**5, 10**6):
        rows[f"{count:,} rows"] = profile(model, sampler, rows=count)
    print(pd.DataFrame(rows).T.to_markdown(floatfmt=",.2f"), end="\n\n")

    for seed, reuse in enumerate((False, True)):
        fill(model, 1000, seed=seed)
        began = perf_counter()
        tree = sampler.sample(10, chains=1, reuse_tuning=reuse, **ONE_CORE)
        seconds = perf_counter() - began
        count = tree["posterior"].attrs["warmup_evals"] + int(tree["sample_stats"]["n_evals"].sum())
        print(f"10 draws after set_data, reuse_tuning={reuse}: {count} evaluations, {seconds * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
