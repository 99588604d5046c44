"""PyMC samplers, filters and diagnostics tuned for a budget of n draws."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nsh_pymc import neural, theory
    from nsh_pymc._analysis.calibration import calibrate
    from nsh_pymc._analysis.comparison import compare
    from nsh_pymc._analysis.cross_validation import cross_validate
    from nsh_pymc._diagnostics.checks import SamplingWarning
    from nsh_pymc._diagnostics.estimate import estimate
    from nsh_pymc._diagnostics.plots import plot_cost, plot_weights
    from nsh_pymc._diagnostics.summary import summary
    from nsh_pymc._diagnostics.track_plot import plot_track
    from nsh_pymc._drivers.compiled import Sampler
    from nsh_pymc._drivers.filter import Filter
    from nsh_pymc._drivers.replace import replace_pm_sample
    from nsh_pymc._drivers.sample import compile, sample
    from nsh_pymc._drivers.step import Langevin, LinearGaussian
    from nsh_pymc._filtering.storage.results import Belief
    from nsh_pymc._filtering.unrolling.series import unroll

__all__ = [
    "Belief",
    "Filter",
    "Langevin",
    "LinearGaussian",
    "Sampler",
    "SamplingWarning",
    "calibrate",
    "compare",
    "compile",
    "cross_validate",
    "estimate",
    "neural",
    "plot_cost",
    "plot_track",
    "plot_weights",
    "replace_pm_sample",
    "sample",
    "summary",
    "theory",
    "unroll",
]

# Names load on first use, so that `nsh_pymc.theory` imports without PyMC or Numba.
_HOMES = {
    "Belief": "_filtering.storage.results",
    "Filter": "_drivers.filter",
    "Langevin": "_drivers.step",
    "LinearGaussian": "_drivers.step",
    "Sampler": "_drivers.compiled",
    "SamplingWarning": "_diagnostics.checks",
    "calibrate": "_analysis.calibration",
    "compare": "_analysis.comparison",
    "compile": "_drivers.sample",
    "cross_validate": "_analysis.cross_validation",
    "estimate": "_diagnostics.estimate",
    "plot_cost": "_diagnostics.plots",
    "plot_track": "_diagnostics.track_plot",
    "plot_weights": "_diagnostics.plots",
    "replace_pm_sample": "_drivers.replace",
    "sample": "_drivers.sample",
    "summary": "_diagnostics.summary",
    "unroll": "_filtering.unrolling.series",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"nsh_pymc.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"nsh_pymc.{name}")
    raise AttributeError(f"module 'nsh_pymc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
