"""Reasons to distrust a run. Each message has the form "finding: explanation and remedy"."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

Stats = Mapping[str, Any]

_ADVICE = (
    "Try a non-centred or rescaled form of the model, or compare with NUTS (pm.sample(target_accept=0.95))."
)
_BATCHES = 16  # Per chain.
_ENOUGH = 400  # Effective draws.


class SamplingWarning(UserWarning):
    """The draws should not be trusted as they are. The message says why, and what to try."""


def warn(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, SamplingWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def _is_exact(stats: Stats) -> bool:
    return bool(np.all(stats.get("exact", True)))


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


def tuning_problems(stats: Stats) -> list[str]:
    """What warm-up alone shows."""
    found = []
    if (modes := np.max(stats.get("modes", 0))) > 1:
        found.append(
            f"Warm-up found {modes} separated modes, or a curved ridge: chains may miss a part or weigh it "
            "wrongly, as NUTS would. Remove the symmetry, for example with an ordered transform, or use "
            "pm.sample_smc."
        )
    # A pilot leaves a little of any non-Gaussian tail unvisited, so the limit rises with the misfit.
    unvisited, misfit = stats.get("unvisited_mass", 0), stats.get("misfit", 0)
    if np.any(unvisited > 0.003 + 0.01 * np.minimum(misfit, 1)):
        found.append(
            f"About {np.nanmax(unvisited):.1%} of the posterior lies beyond where warm-up went: chains can "
            "miss this wide tail whatever the ESS says, and so can NUTS. Use a lighter-tailed prior if the "
            "data allow, or compare with pm.sample_smc."
        )
    if np.any(misfit > stats.get("misfit_limit", np.inf)):
        safest = _is_exact(stats) and "coupling" not in stats
        found.append(
            "The posterior is far from its Gaussian fit: this chain can get the tails wrong, whatever the "
            f"ESS or the predicted bias says. {'' if safest else 'The exact Langevin sampler bears more. '}"
            + _ADVICE
        )
    if _is_exact(stats):
        return found
    if np.min(stats["n"]) <= 2 and (
        np.min(stats.get("noise", 1)) < 0.05 or np.min(stats["variance_ratio"]) < 0.01
    ):
        found.append(
            "The best unadjusted chain for n = 1 or 2 has no noise: it sits at the mean or flips about it, "
            "and does not explore. Pass exact=True, a larger n, or a fixed noise."
        )
    return found


def _divergences(stats: Stats) -> list[str]:
    count = int(np.sum(stats.get("diverging", 0)))
    if not count:
        return []
    if _is_exact(stats):
        return [
            f"{count} of the transitions diverged or met a NaN density: the chains may miss a narrow or "
            f"undefined part of the posterior. {_ADVICE}"
        ]
    return [
        f"The unadjusted chain diverged at {count} transitions: it stayed put there, and its draws do not "
        "describe the posterior. Use a smaller step_size, or exact=True."
    ]


def _longest_stay(x: np.ndarray) -> tuple[int, float]:
    """The most consecutive equal draws in `x` (chain, draw), and the share of draws that repeat."""
    moved = np.ones(x.shape, bool)
    moved[:, 1:] = x[:, 1:] != x[:, :-1]
    return int(np.diff(np.flatnonzero(moved), append=x.size).max()), 1 - moved[:, 1:].mean()


def _sticking(distance: np.ndarray) -> list[str]:
    """An overlong stay marks a region that the chain seldom enters, since it seldom leaves."""
    if distance.shape[1] < 10:
        return []
    stay, repeats = _longest_stay(distance)
    if repeats > 0.97:
        return [
            f"The chains are stuck, refusing {repeats:.0%} of their moves: the parameters do not suit this "
            f"posterior. Let them be tuned afresh. {_ADVICE}"
        ]
    by_chance = np.log(distance.size) / -np.log(max(repeats, 0.2))
    if stay > max(5 * by_chance, 0.001 * distance.size):
        return [
            f"A chain stuck for {stay} draws: the tails are probably wrong, whatever the ESS says. {_ADVICE}"
        ]
    return []


def _heavy_tails(distance: np.ndarray) -> list[str]:
    """Tails that are long, or that mix far more slowly than the bulk.

    Exponential tails put the 99th percentile twice as far out as the 90th.
    """
    if distance.size < 1000:
        return []
    cuts = np.quantile(distance.ravel()[:: 1 + distance.size // 10_000], [0.5, 0.98, 0.9, 0.99])
    slow = False
    if distance.shape[1] >= 2 * _BATCHES:
        bulk, tail = effective_draws(distance > cuts[:2, None, None])[0]
        slow = tail < min(0.15 * distance.size, 0.4 * bulk)
    if not (slow or cuts[3] > 2.5 * cuts[2]):
        return []
    return [
        "The posterior has heavy tails or a thin ridge: chains cross them slowly, so its extreme quantiles "
        f"and sds are less certain than the ESS says. Use a tighter prior if the data allow. {_ADVICE}"
    ]


def effective_draws(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Effective draws of each series in `x` (..., chain, draw), from batch means and half-chain means."""
    *lead, chains, length = x.shape
    means = x[..., : length // _BATCHES * _BATCHES].reshape(*lead, chains * _BATCHES, -1).mean(-1)
    halves, variance = means.reshape(*lead, 2 * chains, -1).mean(-1), x.var((-2, -1))
    return tuple(variance * m.shape[-1] / m.var(-1, ddof=1) for m in (means, halves))  # type: ignore[return-value]


def _mixing(values: np.ndarray, name_of: Callable[[int], str]) -> list[str]:
    chains, length, width = values.shape
    if length < 2 * _BATCHES:
        return []
    batched, halved = np.empty((2, width))
    step = max(1, 2**18 // (chains * length))
    for start in range(0, width, step):
        z = np.ascontiguousarray(np.moveaxis(values[..., start : start + step], 2, 0))
        z = z - z.mean((1, 2), keepdims=True)
        batched[start : start + step], halved[start : start + step] = np.fmin(
            effective_draws(z), effective_draws(z * z)
        )
    enough = min(_ENOUGH, chains * length / 10)
    score = np.nan_to_num(np.fmin(batched, 3 * halved), nan=np.inf)
    worst = int(np.argmin(score))
    if score[worst] >= enough:
        return []
    return [
        f"The chains have not mixed in {name_of(worst)}: {chains * length} draws are worth at most "
        f"{min(batched[worst], halved[worst]):.0f} for its mean or spread. Draw more, or raise tune. "
        + _ADVICE
    ]


def problems(values: np.ndarray, stats: Stats, name_of: Callable[[int], str]) -> list[str]:
    """Check draws (chain, draw, column) and their statistics. Shortness alone is no fault."""
    with np.errstate(all="ignore"):
        found = tuning_problems(stats) + _divergences(stats)
        if "distance" in stats:  # Several of our step methods in one run add an axis.
            for distance in np.moveaxis(np.atleast_3d(stats["distance"]), 2, 0):
                found += _sticking(distance) + _heavy_tails(distance)
        return found + _mixing(values, name_of)
