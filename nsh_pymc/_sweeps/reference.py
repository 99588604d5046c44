"""The moments against which a sweep is scored, from a long run of NUTS."""

from typing import Any

import arviz as az
import numpy as np
import xarray as xr

from nsh_pymc._studies._user import InputError, build_model
from nsh_pymc._sweeps.model import Settings, flatten, known_moments, run_nuts, scored


def run(settings: Settings, cores: int) -> xr.Dataset:
    """Every scored element's moments, with those given kept, or an `InputError` if the run is unsound."""
    model, options = build_model(settings), settings["reference"]
    names, moments = scored(model, settings), known_moments(model, settings)
    keywords = {key: options[key] for key in ("draws", "tune", "chains", "target_accept")}
    tree = run_nuts(model, names, cores=cores, random_seed=settings["seed"], **keywords)
    draws = xr.DataArray(flatten(tree, names), moments.coords, ("chain", "draw", "element"))

    # A constant, such as the diagonal of a correlation matrix, has no error to score.
    mean, sd = draws.mean(("chain", "draw")), draws.std(("chain", "draw"))
    if not np.isfinite(sd).all():
        raise InputError(
            f"{_worst(~np.isfinite(sd))} has draws that are not finite. Leave it out of var_names."
        )
    varies = sd > 1e-12 * abs(mean)
    if not varies.any():
        raise InputError("Every variable in var_names is constant. Name one that varies.")
    draws = draws[..., varies]
    ess = np.minimum(az.ess(draws, method="mean"), az.ess(draws, method="sd"))
    r_hat, diverging = az.rhat(draws), float(tree["sample_stats"]["diverging"].mean())
    if diverging > options["max_diverging"]:
        raise _refusal(
            f"{diverging:.2%} of its draws diverged, above reference.max_diverging",
            "Reparameterise the model or raise reference.target_accept",
        )
    if not (r_hat <= options["max_r_hat"]).all():
        raise _refusal(
            f"R-hat of {_worst(r_hat)} is {r_hat.max():.3f}, above reference.max_r_hat",
            "Raise reference.tune and reference.draws",
        )
    if not (ess >= options["min_ess"]).all():
        raise _refusal(
            f"the ESS of {_worst(-ess)} is {ess.min():.0f}, below reference.min_ess",
            "Raise reference.draws",
        )
    found = moments.isel(element=varies.to_numpy())
    kurtosis = (((draws - mean) / sd) ** 4).mean(("chain", "draw"))
    for name, measured in {"target_mean": mean, "target_sd": sd, "target_kurtosis": kurtosis}.items():
        found[name] = found[name].fillna(measured)
    return found.assign_attrs(
        left_out="\n".join(moments["element"].values[~varies.to_numpy()]),
        reference_ess=float(ess.min()),
        reference_r_hat=float(r_hat.max()),
        reference_diverging=diverging,
    )


def _worst(badness: Any) -> str:
    return str(badness.fillna(np.inf).idxmax().item())


def _refusal(cause: str, remedy: str) -> InputError:
    return InputError(f"The NUTS reference cannot be trusted: {cause}. {remedy}, or give `moments`.")
