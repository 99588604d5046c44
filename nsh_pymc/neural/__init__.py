"""Neural populations, circuits that sample, and analyses of decisions."""

from nsh_pymc.neural._choices import choice_correlation, choice_weights
from nsh_pymc.neural._langevin import LangevinCircuit
from nsh_pymc.neural._linear import LinearCircuit
from nsh_pymc.neural._recordings import TuningCurves, bin_spikes, fit_tuning_curves
from nsh_pymc.neural._sparse import SparseCoding
from nsh_pymc.neural._spins import Hopfield, Ising
from nsh_pymc.neural._task import detection_power, simulate_choices
from nsh_pymc.neural._variability import timescale, variability

__all__ = [
    "Hopfield",
    "Ising",
    "LangevinCircuit",
    "LinearCircuit",
    "SparseCoding",
    "TuningCurves",
    "bin_spikes",
    "choice_correlation",
    "choice_weights",
    "detection_power",
    "fit_tuning_curves",
    "simulate_choices",
    "timescale",
    "variability",
]
