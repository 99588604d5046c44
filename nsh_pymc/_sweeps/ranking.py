"""A sweep's samplers, compared over seeds."""

import numpy as np
import pandas as pd
import xarray as xr


def over_seeds(dataset: xr.Dataset) -> xr.Dataset:
    """Each measure's mean by sampler and budget, NaN if a seed gave none, and the cost's standard error."""
    measures = dataset[[k for k, v in dataset.items() if "seed" in v.dims and v.dtype.kind == "f"]]
    means, seeds = measures.mean("seed", skipna=False, keep_attrs=True), dataset.sizes["seed"]
    squares = ((dataset["relative_cost"] - means["relative_cost"]) ** 2).sum("seed", skipna=False)
    means["stderr"] = np.sqrt(squares / (seeds * (seeds - 1) or np.nan))
    means["warned"] = (dataset["status"] == "warned").any("seed")
    for name in "warmup_evals", "cpu_seconds":  # A job's first cell also loads the kernels.
        means[name] = dataset[name].median("seed") if name in dataset else xr.full_like(means["cost"], np.nan)
    means["lag1"] = means["autocorrelation"].sel(lag=1, drop=True)
    if "decoder" not in means.coords:  # The first release had only the plain average.
        means.coords["decoder"] = "sampler", ["mean"] * means.sizes["sampler"]
    if "function" not in means.coords:
        means.coords["function"] = "sampler", [""] * means.sizes["sampler"]
    return means.assign(independent_cost=dataset["independent_cost"])


def ties(budget: xr.Dataset, place: int) -> np.ndarray:
    """Which other samplers cost the same as that at `place`, within two standard errors of the difference."""
    cost, error = budget["relative_cost"].values, budget["stderr"].values
    return np.asarray(
        (np.abs(cost - cost[place]) <= 2 * np.hypot(error, error[place])) & (np.arange(len(cost)) != place)
    )


def remarks(means: xr.Dataset) -> np.ndarray:
    """Each sampler's label, with a word on any trouble."""
    others = set(means.dims) & {"n"}
    troubles = [means["cost"].isnull().any(others), means["warned"].any(others)]
    return means["sampler"].values.astype(str) + np.select(troubles, [" (diverged)", " (warned)"], "")


def best_of_each_method(means: xr.Dataset) -> dict[str, xr.Dataset]:
    """The cheapest sampler at each budget, for each method and form of the model. Those that are biased, or
    decoded by the gradient, count apart.
    """
    kinds = [~means["exact"], means["decoder"] == "gradient"]
    families = means["method"].values.astype(str) + np.select(kinds, [", biased", ", gradient decoder"], "")
    families = families + np.array([f", {name}" if name else "" for name in means["function"].values])
    best = {}
    for family in dict.fromkeys(families):
        own = means.isel(sampler=families == family)
        if own["cost"].notnull().any():
            best[str(family)] = own.isel(sampler=own["cost"].fillna(np.inf).argmin("sampler"))
    return best


def shortlist(means: xr.Dataset, limit: int) -> xr.Dataset:
    """At most `limit` samplers, in their order: the best at each budget, and NUTS's on each form."""
    place = pd.DataFrame(means["cost"].fillna(np.inf).values).rank(method="first").min(axis=1)
    is_nuts = means["method"].to_numpy() == "nuts"
    place[place[is_nuts].groupby(means["function"].to_numpy()[is_nuts]).idxmin()] = 0
    return means.isel(sampler=np.sort(np.argsort(place.to_numpy(), kind="stable")[:limit]))
