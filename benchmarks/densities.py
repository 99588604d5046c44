"""One gradient, and one value, of our compiled density beside PyTensor's own Numba function.

python -m benchmarks.densities [POSTERIORDB_FOLDER [WIDE_MODELS_FILE]]

Both are called from compiled code. With no arguments, only the six regressions are measured.
"""

import argparse
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.stats import gmean

from benchmarks import posteriors
from benchmarks.bare import seconds_per_call
from nsh_pymc._compiler.check import call
from nsh_pymc._model.density import Density
from nsh_pymc._native.guard import Guard

ROWS, PREDICTORS, GROUPS = 5000, 5, 50
FAMILIES = {
    "Bernoulli": lambda eta, y: pm.Bernoulli("y", logit_p=eta, observed=y % 2),
    "binomial": lambda eta, y: pm.Binomial("y", y.max(), logit_p=eta, observed=y),
    "Poisson": lambda eta, y: pm.Poisson("y", pt.exp(eta), observed=y),
    "negative binomial": lambda eta, y: pm.NegativeBinomial("y", pt.exp(eta), pm.HalfNormal("a"), observed=y),
    "gamma": lambda eta, y: pm.Gamma("y", (a := pm.HalfNormal("a")), a / pt.exp(eta), observed=y + 0.5),
    "Student-t": lambda eta, y: pm.StudentT(
        "y", pm.Gamma("nu", 2, 0.1), mu=eta, sigma=pm.HalfNormal("sigma"), observed=y
    ),
}


def regression(likelihood: Callable) -> pm.Model:
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(ROWS, PREDICTORS)), rng.integers(GROUPS, size=ROWS)
    with pm.Model() as model:
        effects = pm.Normal("level") + pm.HalfNormal("sd") * pm.Normal("z", shape=GROUPS)
        likelihood(effects[group] + x @ pm.Normal("beta", shape=PREDICTORS), rng.poisson(3, ROWS))
    return model


def wide(database: Path, file: Path) -> Iterator[tuple[str, pm.Model]]:
    """The file has `MODELS`, from a name to a data set and a function of the data and `centred`."""
    module = runpy.run_path(str(file))
    for name, (data, build) in module["MODELS"].items():
        arrays = posteriors._read(database / "posterior_database/data/data", data)
        with pm.Model() as model:
            build({key: np.array(value) for key, value in arrays.items()}, module["centred"])
        yield name, model


def measure(model: pm.Model) -> dict[str, float]:
    guard, began = Guard(), process_time()
    ours = (density := Density(model)).bind(guard, value_only=True)
    row = {"compile, s": process_time() - began}
    theirs = Density(model, rewrites=False).bind(guard, value_only=True)
    x = density.flatten(model.initial_point()) + np.random.default_rng(0).normal(0, 0.1, density.size)
    found = [np.append(*call(target.with_gradient, x, density.size)) for target in (ours, theirs)]
    np.testing.assert_allclose(*found, rtol=1e-7, atol=1e-9 * abs(found[1]).max())
    for kind, *functions, size in zip(("gradient", "value"), ours, theirs, (density.size, 0), strict=True):
        fast, slow = seconds_per_call(functions, x, size)
        row |= {f"{kind}, µs": fast * 1e6, f"PyTensor's {kind}": slow * 1e6, f"{kind} ratio": slow / fast}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("database", nargs="?", type=Path)
    parser.add_argument("wide", nargs="?", type=Path)
    arguments = parser.parse_args()
    suites = [((name, regression(likelihood)) for name, likelihood in FAMILIES.items())]
    if arguments.database:
        suites.append((name, posteriors.model(arguments.database, name)) for name in posteriors.POSTERIORS)
    if arguments.wide:
        suites.append(wide(arguments.database, arguments.wide))
    for suite in suites:
        table = pd.DataFrame({name: measure(model) for name, model in suite}).T
        table.loc["geometric mean"] = gmean(table)
        print(table.to_markdown(floatfmt=".3g"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
