"""The two ways into the compiled path."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pymc as pm
import xarray as xr
from pymc.initial_point import StartDict
from pymc.util import RandomState

from nsh_pymc._diagnostics.checks import warn
from nsh_pymc._drivers.compiled import Sampler
from nsh_pymc._drivers.pymc_keywords import takes_pymc_keywords
from nsh_pymc._native.progress import shown

_BAMBI = (
    "This model was built by Bambi, which by default centres the predictors and corrects the intercept only "
    "after its own fit: sampled directly, the intercept and all predictions are wrong. Call its fit() inside "
    "`with nsh.replace_pm_sample():` instead."
)


def is_from_bambi(model: pm.Model) -> bool:
    """The only mark that Bambi leaves on a model is its name for the rows of the data."""
    return "__obs__" in model.coords


def _checked(model: pm.Model | None) -> pm.Model:
    model = pm.modelcontext(model)
    if not isinstance(model, pm.model.core.BaseModel):
        raise TypeError(
            f"model must be a PyMC model, but is a {type(model).__module__}.{type(model).__name__}. For the "
            "model of a library such as Bambi, call its own fit inside `with nsh.replace_pm_sample():`."
        )
    if is_from_bambi(model):
        warn([_BAMBI])
    return model


def compile(model: pm.Model | None = None, *, rewrites: bool = True, progressbar: bool = True) -> Sampler:
    """Compile a model (default: the one in context) once, for many calls of `Sampler.sample`.

    Later calls see `pm.set_data` without compiling again, unless a free variable changes shape.
    ``rewrites=False`` leaves the density to PyTensor's own compiler. With `progressbar`, a terminal or a
    notebook shows the time so far.

    Notes
    -----
    In our compiled code, exp, log, log1p, expm1, tanh, sigmoid, softplus and powers are within 3.5 ulp, and
    erf, erfc and erfcx within 7. gammaln and its derivative are within 2e-14 plus 2e-15 of their value. The
    gradient of an incomplete gamma or beta function in its shape is a finite difference, good to about eight
    digits. Integers are exact up to 2**53, and NaN cast to an integer stays NaN. As in PyMC, an invalid
    parameter gives minus infinity, and any other undefined result NaN.

    Trigonometric functions are not vectorised, and factorisations above order 12 go to LAPACK. The code is
    made for this processor, unless ``NUMBA_CPU_NAME=generic`` is set.
    """
    model = _checked(model)
    with shown(progressbar, transient=True):
        return Sampler(model, for_reuse=True, rewrites=rewrites)


# Editors read only the source, so the keywords of `Sampler.sample` are spelled out. A test keeps them alike.
@takes_pymc_keywords
def sample(
    draws: int = 1000,
    *,
    n: int | None = None,
    method: str = "auto",
    exact: bool = True,
    coupling: float | None = None,
    noise: float | None = None,
    step_size: float | None = None,
    leapfrog_steps: int | None = None,
    target_accept: float | None = None,
    target_ess: float | None = None,
    precondition: str | None = "auto",
    reparametrize: str | None = "auto",
    order: int = 2,
    objective: str = "moments",
    decoder: str = "weighted",
    tune_for: Sequence[str] | None = None,
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    initvals: StartDict | Sequence[StartDict | None] | None = None,
    var_names: Sequence[str] | None = None,
    random_seed: RandomState = None,
    progressbar: bool = True,
    quiet: bool = False,
    compute_convergence_checks: bool = True,
    idata_kwargs: Mapping[str, Any] | None = None,
    evidence: bool = False,
    store: str | os.PathLike[str] | None = None,
    model: pm.Model | None = None,
    rewrites: bool = True,
) -> xr.DataTree:
    """Compile a model, tune for a budget of `n` draws, and run the chains.

    Ctrl-C returns the draws so far, with a warning. Any other keyword of `pm.sample` is taken if it asks for
    nothing more, and is otherwise refused with a hint.

    Parameters
    ----------
    draws
        Kept draws per chain.
    n
        The budget: how many consecutive draws one decision rests on. Default: `draws`.
    method
        "auto", "linear_gaussian", "langevin", or the robust "walnuts".
    exact
        False drops the Metropolis correction, trading bias for variance.
    coupling, noise, step_size, leapfrog_steps
        Held fixed if given, in the preconditioner's units; otherwise tuned.
    target_accept
        Take the robust kernel, with this goal for its acceptance statistic. Higher is more cautious.
        ``nuts={"target_accept": ...}`` means the same.
    target_ess
        Go on past `draws` until each scored element has this bulk and tail ESS, at most 100 times as long.
    precondition
        "auto", "dense", "low_rank", "diagonal", or None for raw coordinates.
    reparametrize
        "auto" learns a nonlinear transport that makes the posterior more nearly Gaussian. None keeps the
        affine fit alone. Results are always in the model's own variables.
    order, objective
        The cost counts moments up to `order`. "kl" tunes the unadjusted linear-Gaussian chain on the
        joint KL divergence instead.
    decoder
        What `nsh.estimate` will use. "gradient" fits control variates in warm-up, tunes for them, and records
        them. "weighted" and "mean" need nothing but the draws.
    tune_for
        Take the cost, and `target_ess`, over these variables or deterministics alone.
    tune
        The most warm-up draws per chain; 1000 by default. With 0, chains begin at their starts, and
        whatever is left to be tuned gets a minimal warm-up on the side.
    chains, cores, initvals, var_names, random_seed, progressbar
        As in `pm.sample`, with 4 chains by default. Variables in `initvals` are not jittered.
    quiet
        Show neither progress nor warnings.
    compute_convergence_checks
        False gives no warnings. A run that fails its checks is still cured, and what they find stays in the
        posterior's attribute `warnings`.
    idata_kwargs
        As in `pm.sample`: "log_likelihood", "log_prior", "include_transformed", "coords" and "dims".
    evidence
        Add the group `evidence`, with the log marginal likelihood `log_evidence` and its `log_evidence_se`,
        by bridge sampling. A `Potential` counts as part of the likelihood. See `nsh.compare`.
    store
        A folder to which the draws are written as Zarr, in bounded memory, and from which they are returned
        lazily. The same call again goes on from its last checkpoint, or returns the finished result.
    model
        Default: the one in context.
    rewrites
        False leaves the density to PyTensor's own compiler.

    Returns
    -------
    xarray.DataTree
        What `pm.sample` returns, with the tuned parameters and predicted cost in `sample_stats`.

    Warns
    -----
    SamplingWarning
        If the draws should not be trusted.
    """
    keywords = dict(locals())
    del keywords["model"], keywords["rewrites"]
    model = _checked(model)
    with shown(progressbar and not quiet, transient=True):
        sampler = Sampler(model, for_reuse=False, rewrites=rewrites)
    return sampler.sample(**keywords)
