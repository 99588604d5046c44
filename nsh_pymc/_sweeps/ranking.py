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
    means["lag1"] = means["autocorrelation"].sel(lag=1, drop=True)
    return means.assign(independent_cost=dataset["independent_cost"])


def remarks(means: xr.Dataset) -> np.ndarray:
    """Each sampler's label, with a word on any trouble."""
    others = set(means.dims) & {"n"}
    troubles = [means["cost"].isnull().any(others), means["warned"].any(others)]
    return means["sampler"].values.astype(str) + np.select(troubles, [" (diverged)", " (warned)"], "")


def shortlist(means: xr.Dataset, limit: int) -> xr.Dataset:
    """At most `limit` samplers, in their order: the best at each budget, and the best of NUTS."""
    place = pd.DataFrame(means["cost"].fillna(np.inf).values).rank(method="first").min(axis=1)
    if len(nuts := place[means["method"].to_numpy() == "nuts"]):
        place[nuts.idxmin()] = 0
    return means.isel(sampler=np.sort(np.argsort(place.to_numpy(), kind="stable")[:limit]))
