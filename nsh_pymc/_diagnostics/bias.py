"""The bias that each variable has from the step method that moved it."""

import json
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from nsh_pymc._diagnostics.checks import Stats, bias_note


class Bias(NamedTuple):
    """The variance of a variable's draws over the target's, and a note for its rows.

    The ratio is NaN where an unadjusted step ran whose statistics may not describe the variable.
    """

    variance_ratio: float
    note: str


_EXACT = Bias(1.0, "")
_MIXED = Bias(np.nan, "biased (exact=False) by an unknown amount: it depends on several steps")
_UNRECORDED = Bias(np.nan, "may be biased (exact=False): the result does not say which step moved it")


def _steps(stats: Stats) -> list[Stats]:
    """The statistics of each of our step methods. Only ours record `exact`."""
    shape = np.shape(stats["exact"])
    if len(shape) < 3:
        return [stats]
    ours = {name: stat for name, stat in stats.items() if np.shape(stat) == shape}
    return [{name: stat[..., index] for name, stat in ours.items()} for index in range(shape[2])]


def _recorded(step: Stats) -> Bias:
    ratio = np.nan_to_num(np.mean(step.get("variance_ratio", 1.0)), nan=1.0)
    return Bias(float(ratio), bias_note(step))


def _ran_alone(stats: Stats) -> bool:
    """Beside another step, ours leaves out `energy`. NUTS has one of its own, but also a second `lp`."""
    has_left_out_energy = "distance" in stats and "energy" not in stats
    return not (has_left_out_energy or np.ndim(stats.get("lp", 0)) > 2 or np.ndim(stats["exact"]) > 2)


def biases(stats: Stats, names: Iterable[Hashable]) -> dict[Hashable, Bias]:
    """The bias of each named variable, found through the steps' `moved` statistic if several ran."""
    if np.all(stats.get("exact", True)):
        return dict.fromkeys(names, _EXACT)
    steps = _steps(stats)
    if not all("moved" in step for step in steps):
        return dict.fromkeys(names, _recorded(stats) if _ran_alone(stats) else _UNRECORDED)

    found = dict.fromkeys(names, _EXACT)
    for step in steps:
        if np.all(step["exact"]):
            continue
        share = {name: key for key, listed in json.loads(step["moved"].flat[0]).items() for name in listed}
        own = _recorded(step)
        for name, so_far in found.items():
            if name not in share:  # It was added to the posterior after the run.
                found[name] = _UNRECORDED
            elif share[name] != "not":
                found[name] = own if share[name] == "wholly" and so_far is _EXACT else _MIXED
    return found
