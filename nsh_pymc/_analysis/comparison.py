"""Bayes factors and model probabilities, from results that hold their evidence."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from nsh_pymc._diagnostics.checks import warn
from nsh_pymc._diagnostics.draws import group

OTHER_DATA = (
    "The models observed different data: their evidence cannot be compared. In place of a model "
    "of transformed data, such as logarithms, use the matching likelihood of the data themselves."
)


def _evidence(name: Hashable, tree: xr.DataTree) -> tuple[float, float]:
    if not isinstance(tree, xr.DataTree) or "evidence" not in tree.children:
        raise ValueError(f"{name!r} holds no evidence: sample it with evidence=True.")
    if (own := tree["evidence"])["log_evidence"].ndim:
        raise ValueError(f"{name!r} holds many data sets: choose one, as in tree.sel(dataset=0).")
    return float(own["log_evidence"]), float(own["log_evidence_se"])


def observations(tree: xr.DataTree) -> np.ndarray:
    """In order of size, since two models may name or arrange the same data differently."""
    values = np.concatenate([np.zeros(0), *(np.ravel(v) for v in group(tree, "observed_data").values())])
    return np.sort(values[~np.isnan(values)])


def _warnings(tree: xr.DataTree) -> str:
    checks = group(tree, "checks")
    return str(
        checks["message"].item()
        if "message" in checks
        else group(tree, "posterior").attrs.get("warnings", "")
    )


def bayes_factors(evidence: np.ndarray, error: np.ndarray, odds: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of `compare`, from each model's log evidence, its standard error and its prior odds."""
    best, p = int(np.argmax(evidence)), softmax(evidence + np.log(odds))
    return {
        "log_evidence": evidence,
        "log_evidence_se": error,
        "log_bayes_factor": evidence - evidence[best],
        "log_bayes_factor_se": np.where(np.arange(len(p)) == best, 0, np.hypot(error, error[best])),
        "probability": p,
        "probability_se": np.linalg.norm((np.diag(p) - np.outer(p, p)) * error, axis=1),  # The delta method.
    }


def compare(
    results: Mapping[Hashable, xr.DataTree], *, prior: Mapping[Hashable, float] | None = None
) -> pd.DataFrame:
    """Compare models of the same data by their evidence, the best first.

    Parameters
    ----------
    results
        By name, from `nsh.sample` with ``evidence=True``.
    prior
        Each model's prior probability, or numbers in proportion to that. Default: equal.

    Returns
    -------
    pandas.DataFrame
        `log_evidence`; `log_bayes_factor`, against the model of highest evidence; and the posterior
        `probability`. Each has a Monte Carlo standard error, in the same name with ``_se``. `warnings` has
        what each run warned of.

    Warns
    -----
    SamplingWarning
        If a run had warnings, or if the models observed different data.
    """
    if not isinstance(results, Mapping) or not results:
        raise ValueError("Pass the results by name, as in nsh.compare({'a': first, 'b': second}).")
    odds = np.array([prior.get(name, np.nan) if prior else 1.0 for name in results], float)
    if not (odds > 0).all():
        raise ValueError(f"prior must give a positive number to each of {list(results)}, but is {prior}.")
    evidence, error = np.array([_evidence(*item) for item in results.items()]).T
    columns = bayes_factors(evidence, error, odds) | {
        "warnings": np.array([*map(_warnings, results.values())])
    }
    table = pd.DataFrame(columns, pd.Index(list(results), name="model", tupleize_cols=False))
    found = [f"{name}: {line}" for name, text in table["warnings"].items() for line in text.splitlines()]
    seen = [own for own in map(observations, results.values()) if own.size]
    if not all(own.shape == seen[0].shape and np.allclose(own, seen[0]) for own in seen):
        found.append(OTHER_DATA)
    warn(found)
    return table.sort_values("log_evidence", ascending=False)
