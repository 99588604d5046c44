"""Reasons to distrust a run. Each message has the form "finding: explanation and remedy"."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from nsh_pymc._diagnostics.batches import BATCHES, effective_draws
from nsh_pymc._results import Finding

Stats = Mapping[str, Any]
NameOf = Callable[[int], str]

_ENOUGH = 400  # Effective draws (Vehtari et al. 2021),
_LEAST_SHARE = 0.1  # or this share of a shorter run, since shortness alone is no fault.
_HALVES_SLACK, _TAIL_SLACK = 3.0, 2.0  # These estimates rest on few halves or few draws, so they are noisier.
_MARGIN = 2.0  # Advised runs are this much longer than seems needed, as a low ESS is an overestimate.
_NEARLY_CONSTANT = 0.1  # The share of draws off the median below which a label counts as that.
_MOST_NAMED = 5
_UNVISITED, _UNVISITED_MISFIT = 0.003, 0.01  # A pilot leaves more of a non-Gaussian tail unvisited.
_LEAST_FOR_STICKING = 10  # Draws a chain.
_STUCK = 0.97  # The share of refused moves.
_USUAL_REFUSALS = 0.2  # Refusals cluster, so stays are judged as if there were at least this share.
# An overlong stay exceeds chance by this, and is this share of the run.
_STAY_FACTOR, _STAY_SHARE = 5.0, 0.001
_FAR_OUT = 0.975  # The quantile of a draw's distance beyond which it counts as staying in a tail.
_CUT_SHORT = 0.05  # The share of trajectories that may reach the greatest depth, as in PyMC.
_REFUSED = 0.5  # The share that may end at a refused step. Sound runs on the hard targets reach half that.
_SILENT_NOISE, _SILENT_VARIANCE = 0.05, 0.01
_SUSPECT = 0.7  # Variables are named whose shift at the divergences is at least this share of the largest.
_USE_DEFAULTS = "Use nsh.sample with exact, precondition and reparametrize at their defaults"


class SamplingWarning(UserWarning):
    """The draws should not be trusted as they are.

    The message says what was found and what to try. The manual's page "What to do about a warning" explains
    each one.
    """


class Blocks(Protocol):
    """Draws (chain, draw, column) that are too large for memory, and are read some columns at a time."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def blocks(self) -> Iterator[np.ndarray]: ...


type Values = np.ndarray | Blocks


def _by_column(measure: Callable[[np.ndarray], np.ndarray], values: Values) -> np.ndarray:
    blocks = [values] if isinstance(values, np.ndarray) else values.blocks()
    return np.concatenate([measure(block) for block in blocks], axis=-1)


class Problem(str):
    """A message, with the `columns` of the draws that it concerns (none: the whole run).

    A safer sampler may cure a problem that has a `finding`. `shortfall` is the factor by which the run is too
    short.
    """

    columns: tuple[int, ...]
    finding: Finding
    shortfall: float

    def __new__(
        cls,
        message: str,
        columns: Iterable[int] = (),
        finding: Finding = Finding.NONE,
        shortfall: float = 1.0,
    ) -> Self:
        self = super().__new__(cls, message)
        self.columns, self.finding, self.shortfall = tuple(columns), finding, shortfall
        return self

    @property
    def headline(self) -> str:
        """What was found, as a sentence, without its explanation."""
        return self.split(": ")[0] + "."


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(str(message), SamplingWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def _is_exact(stats: Stats) -> bool:
    return bool(np.asarray(stats.get("exact", True)).all())


def _names(columns: np.ndarray, name_of: NameOf) -> str:
    return listed(list(dict.fromkeys(name_of(column) for column in columns)))


def listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (
        len(names) > _MOST_NAMED
    )


def bias_note(stats: Stats) -> str:
    """By how much an unadjusted chain is biased; empty for an exact one."""
    if _is_exact(stats):
        return ""
    ratio, bias, cost = (
        np.mean(stats[name]) for name in ("variance_ratio", "predicted_bias", "predicted_cost")
    )
    if not np.isfinite(ratio + bias + cost):
        return "biased (exact=False) by an unknown amount"
    return (
        f"biased (exact=False): variance {ratio:.2f} of the target's, and bias {bias / cost:.0%} of the cost"
    )


def tuning_problems(stats: Stats) -> list[Problem]:
    """What warm-up alone shows."""
    if np.any(stats.get("runaway", False)):
        return [
            Problem(
                "The posterior is improper: it has no mode, and the chains run off without bound. Give a "
                "proper prior to each flat variable that the data do not pin down."
            )
        ]
    found = []
    modes, components = stats.get("modes", 0), stats.get("components", 1)
    if np.any(modes > components):
        remedy = (
            "Remove the symmetry, for example with an ordered transform, or use pm.sample_smc."
            if np.max(components) > 1
            else f"{_USE_DEFAULTS}, so that the chains can jump between modes."
        )
        message = (
            f"Warm-up found at least {np.max(modes)} separated modes: chains may miss some, or weigh them"
        )
        found.append(Problem(f"{message} wrongly. {remedy}"))
    unvisited, misfit = stats.get("unvisited_mass", 0), stats.get("misfit", 0)
    if np.any(unvisited > _UNVISITED + _UNVISITED_MISFIT * np.minimum(misfit, 1)):
        found.append(
            Problem(
                f"About {np.nanmax(unvisited):.1%} of the posterior lies beyond where warm-up went: chains "
                "can miss this wide tail, even if the ESS looks healthy. "
                f"{_USE_DEFAULTS}, so that they reach it."
            )
        )
    if np.any(misfit > stats.get("misfit_limit", np.inf)):
        message = (
            "The posterior is far from its Gaussian fit: this sampling method relies on that fit, so it can "
            "get the tails wrong even if the ESS looks healthy. If the model has a gradient, use nsh.sample "
            "at its default settings, which choose a method that does not need the fit to be close."
        )
        found.append(Problem(message, finding=Finding.FAR_FROM_ITS_FIT))
    if np.any(stats.get("lost_mass", False)):
        message = (
            "These draws lack a region that an earlier attempt found: chains that start there stay for a "
            "long time, so it may hold much of the posterior. Look for something in the model that makes a "
            "narrow peak or a funnel, such as a spike in a prior, and widen it or marginalise it."
        )
        found.append(Problem(message, finding=Finding.LOST_MASS))
    if (
        not _is_exact(stats)
        and np.min(stats["n"]) <= 2
        and (
            np.min(stats.get("noise", 1)) < _SILENT_NOISE
            or np.min(stats["variance_ratio"]) < _SILENT_VARIANCE
        )
    ):
        found.append(
            Problem(
                "With exact=False, the best chain for n = 1 or 2 has no noise: it sits at the posterior mean "
                "or flips about it, so its draws do not show the uncertainty. Pass exact=True, a larger n, "
                "or a fixed noise."
            )
        )
    return found


def frozen_problems(names: list[str]) -> list[Problem]:
    """Discrete elements that never had a choice would pass every check of their draws."""
    message = (
        f"No other value of {listed(names)} was possible, changing one or two elements at a time: that is "
        "fine if the data leave only one value. Otherwise a hard constraint in the model has frozen the "
        "chains, so compute the constrained variable from the others."
    )
    return [Problem(message)] if names else []


def _rank_shift(values: np.ndarray, is_chosen: np.ndarray) -> np.ndarray:
    """How far from the middle of each column the chosen draws (chain, draw) lie, from 0 to 1/2."""
    ranks = np.array([(chain < np.median(values[is_chosen], axis=0)).mean(0) for chain in values]).mean(0)
    return np.where(np.ptp(values, axis=(0, 1)) > 0, np.abs(ranks - 0.5), 0)


def _divergences(values: Values, stats: Stats, name_of: NameOf) -> list[Problem]:
    diverging = np.asarray(stats.get("diverging", False), bool)
    if not (count := int(diverging.sum())):
        return []
    if not _is_exact(stats):
        return [
            Problem(
                f"The unadjusted chain diverged at {count} transitions: it stayed put there, and its draws "
                "do not describe the posterior. Pass a smaller step_size, or exact=True."
            )
        ]
    shift = _by_column(partial(_rank_shift, is_chosen=np.atleast_3d(diverging).any(2)), values)
    suspects = np.argsort(-shift)[: (shift >= _SUSPECT * shift.max()).sum()]
    message = (
        f"{count} of the transitions diverged or met a NaN density: the chains may miss a narrow or "
        f"undefined part of the posterior, at unusual values of {_names(suspects, name_of)}. Where the "
        "density is undefined, constrain the variable or return -inf. Otherwise raise target_accept, or "
        "tighten the prior."
    )
    return [Problem(message, finding=Finding.DIVERGENCES)]


def _overlong(stays: np.ndarray, total: int) -> int:
    """The longest of these `stays` in `total` draws, if the others' lengths do not explain it; or else 0."""
    longest = int(stays.max(initial=0))
    persistence = 1 - (len(stays) - 1) / max(stays.sum() - longest, 1) if len(stays) > 1 else 0
    by_chance = np.log(total) / -np.log(max(persistence, _USUAL_REFUSALS))
    return longest * bool(longest > max(_STAY_FACTOR * by_chance, _STAY_SHARE * total))


def _sticking(distance: np.ndarray) -> list[Problem]:
    """An overlong stay marks a region that the chain seldom enters, since it seldom leaves.

    A chain that creeps about far out in a tail is as stuck as one that stands still.
    """
    if distance.shape[1] < _LEAST_FOR_STICKING:
        return []
    moved, rank = np.ones(distance.shape, bool), int(_FAR_OUT * distance.size)
    moved[:, 1:] = distance[:, 1:] != distance[:, :-1]
    remedy = (
        "Sample again without fixing method, step_size, coupling or noise, and without reuse_tuning. If it "
        "happens even so, pass target_accept=0.99."
    )
    if (repeats := 1 - moved[:, 1:].mean()) > _STUCK:
        message = (
            f"The chains are stuck, rejecting {repeats:.0%} of their moves: the sampler's steps are too "
            "large for this posterior, or point the wrong way."
        )
        return [Problem(f"{message} {remedy}", finding=Finding.STUCK_CHAINS)]
    is_far = np.zeros((len(distance), distance.shape[1] + 1), bool)
    is_far[:, 1:] = distance > np.partition(distance.ravel(), rank)[rank]
    still, edges = np.flatnonzero(np.append(moved, True)), np.flatnonzero(np.diff(np.append(is_far, False)))
    if stay := max(_overlong(own, distance.size) for own in (np.diff(still), edges[1::2] - edges[::2])):
        message = (
            f"A chain stuck for {stay} draws: the sampler has trouble entering and leaving part of the "
            "posterior, so the tails are probably wrong even if the ESS looks healthy."
        )
        return [Problem(f"{message} {remedy}", finding=Finding.STUCK_CHAINS)]
    return []


def _trajectories(stats: Stats) -> list[Problem]:
    """No-U-turn trajectories that ended before their U-turn, whether ours or PyMC's."""
    found = []
    cut_short, refused = (
        np.atleast_3d(stats[name]).sum(2).mean() if name in stats else 0.0
        for name in ("reached_max_treedepth", "refused_steps")
    )
    if cut_short > _CUT_SHORT:
        found.append(
            Problem(
                f"{cut_short:.0%} of the draws reached the maximum tree depth: the posterior has a long, "
                "thin ridge, which the chains explore slowly. This usually means that the data say little "
                "about some combination of variables. Tighten their priors, or reparametrise them."
            )
        )
    if refused and (refused := refused / np.max(stats.get("repeats", 1))) > _REFUSED:
        message = (
            f"{refused:.0%} of the trajectories ended at a refused step: the posterior narrows too "
            "suddenly for the sampler's steps, so the chains may miss its narrowest parts. Raise "
            "target_accept, for example to 0.99."
        )
        found.append(Problem(message, finding=Finding.REFUSED_STEPS))
    return found


def _allowance(values: np.ndarray) -> np.ndarray:
    """A nearly constant label may mix slowly, if its probability is as precise as a less certain one's."""
    share = (values != np.median(values, axis=(0, 1))).mean((0, 1))
    return np.maximum(_NEARLY_CONSTANT / share, 1)


def _scores(values: np.ndarray, enough: float) -> np.ndarray:
    """(2, column): the figure that must reach `enough`, and the least of the ESSs behind it."""
    bulk, halves, tails = effective_draws(values)
    score = np.nan_to_num(np.fmin.reduce([bulk, _HALVES_SLACK * halves, _TAIL_SLACK * tails]), nan=np.inf)
    if (is_low := score < enough).any():
        score[is_low] *= _allowance(values[..., is_low])
    return np.array([score, np.fmin.reduce([bulk, halves, tails])])


def _mixing(values: Values, name_of: NameOf) -> list[Problem]:
    chains, length, width = values.shape
    if length < 2 * BATCHES or not width:
        return []
    enough = min(_ENOUGH, _LEAST_SHARE * chains * length)
    score, least = _by_column(partial(_scores, enough=enough), values)
    if not (slow := np.argsort(score)[: (score < enough).sum()]).size:
        return []
    worth = max(least[slow[0]], 1)
    needed = float(f"{_MARGIN * length * _ENOUGH / worth:.1g}")
    message = (
        f"The chains have not mixed in {_names(slow, name_of)}: {chains * length} draws are worth at most "
        f"{worth:.0f} independent ones for a mean, a spread or a tail. About {needed:,.0f} draws a chain "
        f"should do, or pass target_ess={_ENOUGH} to sample until there are enough."
    )
    return [Problem(message, slow.tolist(), Finding.SLOW_MIXING, _MARGIN * enough / score[slow[0]])]


def problems(
    values: Values, stats: Stats, name_of: NameOf, from_tuning: list[Problem] | None = None
) -> list[Problem]:
    """Check draws (chain, draw, column) and their statistics. `from_tuning` saves finding those again."""
    with np.errstate(all="ignore"):
        found = list(tuning_problems(stats) if from_tuning is None else from_tuning)
        if found and np.any(stats.get("runaway", False)):
            sizes = np.nan_to_num(_by_column(lambda block: np.abs(block).max((0, 1)), values), nan=np.inf)
            columns = np.flatnonzero(sizes >= np.sqrt(sizes.max()))
            return [Problem(found[0].replace(":", f" in {_names(columns, name_of)}:", 1), columns.tolist())]
        found += _divergences(values, stats, name_of) + _trajectories(stats)
        if "distance" in stats:  # Several of our step methods in one run add an axis.
            for distance in np.atleast_3d(stats["distance"]).transpose(2, 0, 1):
                found += _sticking(distance)
        return found + _mixing(values, name_of)
