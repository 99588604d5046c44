"""Standing in for `pm.sample`, for the libraries that call it themselves."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import update_wrapper
from inspect import signature
from typing import Any

import pymc as pm
import pymc.sampling.mcmc
import xarray as xr

from nsh_pymc._adaptation.families import FAMILIES
from nsh_pymc._arguments import Unserved
from nsh_pymc._drivers.compiled import Sampler
from nsh_pymc._drivers.idata import Additions
from nsh_pymc._drivers.pymc_keywords import translated
from nsh_pymc._drivers.sample import is_from_bambi, sample
from nsh_pymc._native.progress import shown
from nsh_pymc._results import DECODED, SHAPE

_LOG = logging.getLogger("nsh_pymc")
_HOMES = pm, pm.sampling, pymc.sampling.mcmc
_OURS = frozenset(signature(sample).parameters)

# These say how PyMC should run NUTS, and not what it should return. Libraries pass them unasked.
_MACHINERY = frozenset(
    {"nuts_sampler", "init", "n_init", "jitter_max_retries", "mp_ctx", "blas_cores", "progressbar_theme"}
    | {"backend", "compile_kwargs"}
)
_CHOOSE_A_KERNEL = frozenset(
    {"method", "exact", *(key for family in FAMILIES for key in family.method.keywords)}
)


def _request(called: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of a call, under those of the block."""
    try:
        keywords = translated(
            {name: value for name, value in called.items() if name not in _MACHINERY}, _OURS
        )
    except TypeError as unknown:  # The options of one of PyMC's step methods, or a mistake for it to report.
        raise Unserved(str(unknown)) from None
    if _CHOOSE_A_KERNEL & chosen.keys():
        keywords.pop("target_accept", None)
    return keywords | dict(chosen)


def _compiled(model: pm.Model, rewrites: bool, keywords: Mapping[str, Any]) -> Sampler:
    var_names = Additions(model, keywords.get("idata_kwargs") or {}, keywords.get("var_names")).var_names
    try:
        with shown(keywords.get("progressbar", True) and not keywords.get("quiet"), transient=True):
            sampler = Sampler(model, for_reuse=False, rewrites=rewrites)
            sampler._compile(var_names)
    except (ValueError, NotImplementedError) as refusal:
        raise Unserved(str(refusal)) from None
    return sampler


def _for_bambi(tree: xr.DataTree) -> xr.DataTree:
    """Without the groups that would keep the intercept of Bambi's centred design."""
    if others := [group for group in ("reference_draws", *DECODED, SHAPE) if group in tree.children]:
        _LOG.warning(
            "nsh_pymc leaves out %s, since Bambi corrects the intercept in the posterior alone.",
            ", ".join(others),
        )
    return tree.drop_nodes(others)


class _StandIn:
    """`pm.sample` inside one block. A module that imports it meanwhile gets PyMC's own afterwards."""

    def __init__(self, chosen: Mapping[str, Any]) -> None:
        original: Any = pm.sample.original if isinstance(pm.sample, _StandIn) else pm.sample
        update_wrapper(self, original)
        self.original: Any = original
        self.chosen, self.is_open = chosen, True

    def __call__(self, draws: int = 1000, **called: Any) -> Any:
        if not self.is_open:
            return self.original(draws, **called)
        try:
            keywords = _request({"draws": draws} | called, self.chosen)
            model = pm.modelcontext(keywords.pop("model", None))
            sampler = _compiled(model, keywords.pop("rewrites", True), keywords)
        except Unserved as refusal:
            reason = " ".join(str(refusal).split()).split(". ")[0].removesuffix(".")
            _LOG.warning("nsh_pymc leaves this call to pm.sample: %s.", reason)
        else:
            tree = sampler.sample(**keywords)
            return _for_bambi(tree) if is_from_bambi(model) else tree
        return self.original(draws, **called)


@contextmanager
def replace_pm_sample(**keywords: Any) -> Iterator[None]:
    """Inside the block, `pm.sample` runs the compiled path. Use it around the fit of a library like Bambi.

    A call that the compiled path cannot serve, such as one with its own `step` or a minibatch, goes to PyMC,
    and a line in the log says why. Keywords that only say how to run NUTS, such as `nuts_sampler` and `init`,
    are ignored. The replacement holds for every thread, and is undone when the block ends, however it does.
    A name bound earlier by ``from pymc import sample`` is not reached. If the block's keywords choose a
    method, the library's `target_accept` is dropped.

    Parameters
    ----------
    **keywords
        Those of `nsh.sample`. They take precedence over the keywords of each call.

    Examples
    --------
    >>> with nsh.replace_pm_sample(n=10):
    ...     tree = bambi_model.fit()
    """
    stand_in = _StandIn(translated(keywords, _OURS))
    with ExitStack() as undo:
        undo.callback(setattr, stand_in, "is_open", False)
        for home in _HOMES:
            undo.callback(setattr, home, "sample", home.sample)
            home.sample = stand_in  # type: ignore[attr-defined]
        yield
