"""What misses each rule of warm-up, tuning and cures when it is switched off?

    python -m benchmarks.ablation [--everyday POSTERIORDB REFERENCES] [--catalogue FOLDER RESULTS.csv]

The problems are the hard targets, a factor model and the discrete models. If given, the everyday posteriors
follow, and the models at odd places that `benchmarks.catalogue` found quick. A rule is read only where it
acts. So each seeded run is made again without each rule that it read, and no other could have changed it.
"""

import argparse
import logging
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.stats import gmean

import nsh_pymc as nsh
from benchmarks import catalogue, discrete_models, everyday, everyday_models, honesty
from benchmarks.hard_targets import TARGETS, factor_model
from nsh_pymc._options import Options

QUICK = 2.0  # CPU seconds, with compilation.
DISAGREEMENT = 1.05  # An R-hat.


class Problem(NamedTuple):
    name: str
    model: pm.Model
    is_right: Callable[[xr.DataTree], bool]
    settings: list[dict[str, Any]]
    seeds: int


class Watched:
    """Options, or one of their records, that note which rules are `read`."""

    def __init__(self, record: object, read: set[str]) -> None:
        self._record, self._read = record, read

    def __getattr__(self, name: str) -> object:
        if isinstance(value := getattr(self._record, name), bool):
            self._read.add(name)
        return Watched(value, self._read) if isinstance(self._record, Options) else value


def _hard(seeds: int) -> Iterator[Problem]:
    for name in TARGETS:
        model, quantiles = honesty.build(name)
        settings = [honesty.SETTINGS[label] for label in ("default", "linear_gaussian")]
        yield Problem(
            name,
            model,
            lambda tree, q=quantiles: honesty.worst_error(tree, q) <= honesty.LIMIT,
            settings,
            seeds,
        )


def _everyday(database: Path, references: Path, seeds: int) -> Iterator[Problem]:
    for name in everyday_models.MODELS:
        scores = partial(everyday.scores, reference=dict(np.load(references / f"{name}.npz")))
        model, settings = everyday_models.model(database, name), [{"draws": everyday.DRAWS}]
        yield Problem(name, model, lambda tree, f=scores: everyday.is_right(f(tree)), settings, seeds)


def _unknown(name: str, model: pm.Model, seeds: int, **settings: Any) -> Problem:
    """With no known answer, a run counts as wrong if its chains plainly disagree."""
    return Problem(
        name, model, lambda tree: catalogue.convergence(tree, model)[1] < DISAGREEMENT, [settings], seeds
    )


def _others(seeds: int) -> Iterator[Problem]:
    yield _unknown("factor model", factor_model(), seeds)
    for name, case in discrete_models.CASES.items():
        yield _unknown(name, case().model, seeds)


def _catalogue(folder: Path, results: Path, seeds: int) -> Iterator[Problem]:
    runs = pd.read_csv(results).query("sampler == 'nsh_pymc' and seconds < @QUICK")
    for path, half in catalogue.halves(folder).items():
        if half == "odd" and path.stem in set(runs["model"]):
            model, point = catalogue.build(path)
            yield _unknown(path.stem, model, seeds, initvals=point)


def measure(problem: Problem) -> Iterator[dict[str, Any]]:
    """A row for each run and each rule that it read, with the outcomes with and without that rule."""
    sampler = nsh.compile(problem.model)

    def outcome(options: object, **settings: Any) -> dict[str, float]:
        sampler._options = options
        tree = sampler.sample(**settings, cores=1, quiet=True)
        attrs, ess = tree["posterior"].attrs, catalogue.convergence(tree, problem.model)[0]
        return {
            "silent errors": not (attrs["warnings"] or problem.is_right(tree)),
            "warnings": bool(attrs["warnings"]),
            "rate": max(ess, 1) / (attrs["warmup_evals"] + int(tree["sample_stats"]["n_evals"].sum())),
        }

    for settings in problem.settings:
        for seed in range(problem.seeds):
            usual = outcome(Watched(Options(), read := set[str]()), **settings, random_seed=seed)
            for rule in sorted(read):
                ablated = outcome(Options().without(rule), **settings, random_seed=seed)
                yield (
                    {"problem": problem.name, "rule": rule}
                    | usual
                    | {f"{k} without": v for k, v in ablated.items()}
                )


def report(rows: pd.DataFrame) -> None:
    rows = rows.assign(ratio=rows["rate without"] / rows["rate"]).query(
        "ratio != 1 or warnings != `warnings without`"
    )
    by_rule, by_problem = rows.groupby("rule"), rows.groupby(["rule", "problem"])["ratio"].agg(gmean)
    table = by_rule[["silent errors", "silent errors without", "warnings", "warnings without"]].sum()
    table.insert(0, "runs changed", by_rule.size())
    table["ESS per evaluation, without / with"] = by_rule["ratio"].agg(gmean)
    table["worst"] = by_problem.groupby("rule").agg(lambda own: f"{own.min():.2g} on {own.idxmin()[1]}")
    print(table.to_markdown(floatfmt=".2f"))
    print("Changed no run:", ", ".join(sorted(set(Options().rules()) - set(table.index))) or "none")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--everyday", nargs=2, type=Path)
    parser.add_argument("--catalogue", nargs=2, type=Path)
    parser.add_argument("--seeds", type=int, default=6, help="for the hard targets; other problems get half")
    parser.add_argument("--csv", type=Path, help="where to keep each run's outcomes")
    arguments, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    few = -(-arguments.seeds // 2)
    groups = [_hard(arguments.seeds), _others(few)]
    groups += [_everyday(*arguments.everyday, few)] if arguments.everyday else []
    groups += [_catalogue(*arguments.catalogue, few)] if arguments.catalogue else []
    for group in groups:
        for problem in group:
            rows += measure(problem)
            if arguments.csv:
                pd.DataFrame(rows).to_csv(arguments.csv, index=False)
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
