"""Simulation-based calibration (Talts et al. 2018), and parameter recovery, on a user's own model.

If parameters are drawn from the prior and data from them, each true value is one more draw of its posterior.
So its rank among the draws of a sound sampler is uniform. The likelihood is ranked too, since a sampler that
ignored the data would otherwise pass (Modrák et al. 2025).
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.util import RandomState
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.xtensor import as_xtensor
from scipy.special import chdtrc

from nsh_pymc._analysis.copies import compiled, copy_of, log_likelihood, sampling
from nsh_pymc._arguments import names, whole
from nsh_pymc._diagnostics.checks import listed, warn
from nsh_pymc._diagnostics.draws import labels
from nsh_pymc._drivers.batches import fit_each
from nsh_pymc._drivers.many import troubles
from nsh_pymc._drivers.stacked import Fit, stacked
from nsh_pymc._model import normalisation
from nsh_pymc._results import STAMP

# Draws among which a truth is ranked: at most so many, and so far apart that they are nearly independent.
_RANKED, _THINNING = 99, 10
_FALSE_ALARMS = 0.01  # The chance that a sound sampler is called wrong, over all the elements.
_LEAST_SIMULATIONS = 20  # Fewer could show nothing.
_MOST_FORWARD_DRAWS = 100_000  # For a prior that a transform cuts.
_INTERVAL = 0.9
_FAULTS = [("too high", "too low"), ("too wide", "too narrow"), *[("of the wrong shape",) * 2] * 2]
"""What the posteriors are, if the ranks have too little or too much of each Legendre polynomial."""


def _with_new_data(model: pm.Model) -> list[Any]:
    """Let each observed variable read a new `pm.Data`. They hold floats, as PyMC would cut integers short."""
    found: list[Any] = []
    for rv in model.observed_RVs:
        found.append(pm.Data(f"nsh_simulated_{len(found)}", np.zeros((1,) * rv.ndim), model=model))
        value = found[-1].astype(rv.dtype)
        value = value if isinstance(rv, pt.TensorVariable) else as_xtensor(value, dims=rv.dims)
        model.rvs_to_values[rv], model.values_to_rvs[value] = value, rv
    return found


def _at_forward_draws(model: pm.Model, graph: Variable, data: list[Any]) -> Variable:
    """A graph of the value variables and the new `data`, as one of the random variables."""
    observed = (pt.as_tensor(rv, allow_xtensor_conversion=True) for rv in model.observed_RVs)
    drawn = {shared: rv.astype(shared.dtype) for shared, rv in zip(data, observed, strict=True)}
    for rv in model.free_RVs:
        transform = model.rvs_to_transforms[rv]
        drawn[model.rvs_to_values[rv]] = transform.forward(rv, *rv.owner.inputs) if transform else rv
    return graph_replace([graph], drawn, strict=False)[0]


def _simulations(
    model: pm.Model, graphs: list[Any], count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Draws of the prior that the sampler sees: those outside a transform's range are rejected."""
    if unfit := [str(v.name) for v in (*normalisation.improper(model), *model.potentials)]:
        raise ValueError(
            f"No data can be simulated from this model, because of {', '.join(unfit)}. Calibration needs "
            "proper priors, and no Potential."
        )
    size = count
    while size <= _MOST_FORWARD_DRAWS or size == count:
        is_inside, *values = normalisation.simulate(model, graphs, size, rng)
        if is_inside.sum() >= count:
            return [own[is_inside][:count] for own in values]
        size = int(2 * size * count / max(is_inside.sum(), 1))
    cut = ", ".join(str(rv.name) for rv in normalisation.confined(model))
    raise ValueError(
        f"Hardly any draw of the prior lies in the range of the transform of {cut}: choose another prior."
    )


def _thinned(tree: xr.DataTree, kept: Sequence[str]) -> Fit:
    fit: Fit = {}
    for name, variable in tree["posterior"].variables.items():
        if name in kept:
            x, dims = np.concatenate(variable.values).astype(float), variable.dims[2:]
            rows = np.linspace(0, len(x) - 1, np.clip(len(x) // _THINNING, 1, _RANKED), dtype=int)
            fit["ranked", name] = ("rank", *dims), x[rows]
            fit["posterior_mean", name], fit["posterior_sd", name] = (dims, x.mean(0)), (dims, x.std(0))
        elif name not in ("chain", "draw"):
            fit |= {
                (group, name): (variable.dims, variable.values)
                for group in ("posterior_mean", "posterior_sd")
            }
    return fit


def _pit(draws: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each rank as a share, made exactly uniform by spreading it over its own step and over any ties."""
    below, ties = (draws < truth[:, None]).sum(1), (draws == truth[:, None]).sum(1)
    return (below + rng.random(truth.shape) * (ties + 1)) / (draws.shape[1] + 1)


def _recovery(pit: np.ndarray, truth: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> dict[str, np.ndarray]:
    """Each element's row of the table, from arrays (simulation, element).

    Uniformity is judged by Neyman's (1937) smooth test, whose largest term says what is wrong.
    """
    orders = np.arange(1, len(_FAULTS) + 1)
    terms = np.polynomial.legendre.legvander(2 * pit - 1, orders[-1])[..., 1:].sum(0) * np.sqrt(
        (2 * orders + 1) / len(pit)
    )
    p_value = chdtrc(len(orders), (terms**2).sum(1))
    faults = [_FAULTS[k][int(own[k] > 0)] for own, k in zip(terms, np.abs(terms).argmax(1), strict=True)]
    with np.errstate(all="ignore"):
        covariance = np.mean((truth - truth.mean(0)) * (mean - mean.mean(0)), axis=0)
        return {
            "p_value": p_value,
            "fault": np.where(p_value < _FALSE_ALARMS / len(p_value), faults, ""),
            "coverage": np.mean(np.abs(pit - 0.5) < _INTERVAL / 2, axis=0),
            "correlation": covariance / (truth.std(0) * mean.std(0)),
            "rmse": np.sqrt(np.mean((mean - truth) ** 2, axis=0)),
            "contraction": 1 - np.mean(sd**2, axis=0) / truth.var(0),
        }


def calibrate(
    model: pm.Model | None = None,
    simulations: int = 200,
    *,
    var_names: Sequence[str] | None = None,
    executor: Executor | None = None,
    random_seed: RandomState = None,
    **keywords: Any,
) -> xr.DataTree:
    """Simulate data from a model's prior, fit each set, and test whether the posteriors are right.

    Parameters
    ----------
    model
        With proper priors and no `Potential`. Default: the one in context.
    simulations
        200 can show a bias of a third of an sd, or a width that is off by a third.
    var_names
        Free variables and deterministics to rank, besides `log_likelihood`. Default: the free variables.
    executor, **keywords
        As in `Sampler.sample_many`. They set the sampler that is tested.

    Returns
    -------
    xarray.DataTree
        The attribute `verdict` is a sentence, and `passed` is 1 or 0. The group `prior_sbc` has the ranks as
        shares, for `az.plot_ecdf_pit`. `recovery` has a row for each element: the `p_value` of its ranks, any
        `fault`, the `coverage` of 90% intervals, the `correlation` and the `rmse` of the posterior mean with
        the truth, and the `contraction` of the variance from the prior's. `truth`, `posterior_mean`,
        `posterior_sd` and `checks` have each simulation's own.

    Warns
    -----
    SamplingWarning
        Unless the sampler has passed.
    """
    model, keywords, rng = copy_of(model), sampling(keywords), np.random.default_rng(random_seed)
    count, known = (
        whole("simulations", simulations, _LEAST_SIMULATIONS),
        {v.name: v for v in model.unobserved_RVs},
    )
    chosen = names(var_names) or [rv.name for rv in model.free_RVs]
    if not set(chosen) <= set(known):
        raise ValueError(f"var_names is {list(chosen)}, but must name some of {list(known)}.")
    data = _with_new_data(model)
    likelihood = pt.add(0.0, *(log_likelihood(model, rv).sum() for rv in model.observed_RVs))
    graphs = [
        *(known[name] for name in chosen),
        _at_forward_draws(model, likelihood, data),
        *model.observed_RVs,
    ]
    values = _simulations(model, graphs, count, rng)
    truths, simulated = values[: -len(data)], values[-len(data) :]
    datasets = [
        {shared.name: own[i].astype(float) for shared, own in zip(data, simulated, strict=True)}
        for i in range(count)
    ]
    pm.set_data(datasets[0], model)
    kept = [*chosen, pm.Deterministic("nsh_log_likelihood", likelihood, model).name]
    sampler = compiled(model, keywords)
    keywords |= {"var_names": kept, "random_seed": rng}
    fits = fit_each(sampler, datasets, partial(_thinned, kept=kept), executor, keywords)

    found, fitted = troubles(fits, range(count), "simulations"), [("ranked", kept[0]) in fit for fit in fits]
    if sum(fitted) < _LEAST_SIMULATIONS:
        raise RuntimeError(f"Too few fits are left to judge. {found[0]}")
    shown = {kept[-1]: "log_likelihood" + "_" * ("log_likelihood" in chosen)}
    groups = {
        key: node.to_dataset().rename(dataset="simulation")
        for key, node in stacked(fits, range(count)).children.items()
    }
    ranked, mean = groups.pop("ranked"), groups["posterior_mean"]
    groups["truth"] = mean.copy(data=dict(zip(kept, truths, strict=True)))
    pit = {
        name: _pit(ranked[name].values[fitted], groups["truth"][name].values[fitted], rng) for name in kept
    }
    groups["prior_sbc"] = (
        mean.isel(simulation=fitted).copy(data=pit).rename(simulation="draw").expand_dims(chain=[0])
    )
    groups = {key: own if key == "checks" else own[kept].rename(shown) for key, own in groups.items()}

    def columns(group: str) -> np.ndarray:
        own = groups[group].isel(simulation=fitted, missing_dims="ignore")
        return np.hstack([variable.values.reshape(sum(fitted), -1) for variable in own.values()], dtype=float)

    table, elements = (
        _recovery(*map(columns, ("prior_sbc", "truth", "posterior_mean", "posterior_sd"))),
        labels(groups["prior_sbc"]),
    )
    groups["recovery"] = xr.Dataset(
        {name: ("element", own) for name, own in table.items()}, {"element": elements}
    )
    faults = [f"{name} is {fault}" for name, fault in zip(elements, table["fault"], strict=True) if fault]
    if faults:
        verdict = f"Not calibrated: over {sum(fitted)} simulations, the posterior of {listed(faults)}."
    elif not all(fitted):
        verdict = "Not established: the ranks are uniform, but some simulations are missing from them."
    else:
        verdict = (
            f"Calibrated: over {count} simulations, the ranks of all {len(elements)} quantities are uniform."
        )
    verdict, passed = " ".join([verdict, *found]), all(fitted) and not faults
    if not (passed or keywords.get("quiet")):
        warn([verdict])
    return xr.DataTree.from_dict(
        {"/": xr.Dataset(attrs=STAMP | {"verdict": verdict, "passed": int(passed)})} | groups
    )
