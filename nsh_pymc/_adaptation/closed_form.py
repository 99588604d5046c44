"""The best linear-Gaussian chain for a Gaussian target."""

from collections.abc import Callable
from functools import cache
from math import factorial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nsh_pymc._adaptation.settings import Settings
from nsh_pymc.theory import joint_kl
from nsh_pymc.theory._stationary import gaussian_moments, stationary_terms

_LIMIT = 0.999  # The free optimum at n = 2 has coupling -1, which is no chain at all.


def cost_terms(
    coupling: ArrayLike, offset: ArrayLike, variance: ArrayLike, n: int, order: int
) -> tuple[Any, Any]:
    """The cost's bias and variance, for a chain whose law is N(offset, variance) in the target's units."""
    means, variances = stationary_terms(coupling, offset, variance, n, order)
    wanted = gaussian_moments(0.0, 1.0, order)[1:]
    weights = [1 / factorial(k) for k in range(1, order + 1)]
    return (
        sum(w * (mean - goal) ** 2 for w, mean, goal in zip(weights, means, wanted, strict=True)),
        sum(w * variance for w, variance in zip(weights, variances, strict=True)),
    )


def _zoom(cost: Callable[..., np.ndarray], *ranges: tuple[float, float]) -> list[float]:
    """A global minimum, by ever finer grids. Coupling 0 is often a local minimum, so descent will not do."""
    for points in (121, 21, 21, 21):
        axes = [np.linspace(low, high, points if low < high else 1) for low, high in ranges]
        values = np.nan_to_num(cost(*np.ix_(*axes)), nan=np.inf)
        best = [int(i) for i in np.unravel_index(np.argmin(values), values.shape)]
        ranges = tuple((a[max(i - 2, 0)], a[min(i + 2, len(a) - 1)]) for a, i in zip(axes, best, strict=True))
    return [float(axis[i]) for axis, i in zip(axes, best, strict=True)]


@cache
def exact_coupling(n: int, order: int) -> float:
    """The best coupling when the chain's law must be the target. One draw costs the same at any coupling."""
    return 0.0 if n == 1 else _zoom(lambda a: cost_terms(a, 0.0, 1.0, n, order)[1], (-0.9, 0.9))[0]


def unadjusted(settings: Settings, n: int, offset: np.ndarray, width: np.ndarray) -> tuple[float, float]:
    """Coupling and noise, for a fit that lies `offset` target sds off and is `width` times as wide."""
    some = np.unique(np.linspace(0, len(width) - 1, 8).astype(int))
    offset, width = offset[np.argsort(width)[some]], np.sort(width)[some]

    def parameters(angle: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coupling = np.tanh(angle) if settings.coupling is None else angle * 0 + settings.coupling
        return coupling, sd * np.sqrt(1 - coupling**2) if settings.noise is None else sd * 0 + settings.noise

    def cost(angle: np.ndarray, sd: np.ndarray) -> np.ndarray:
        coupling, noise = (array[..., None] for array in parameters(angle, sd))
        if settings.objective == "kl":
            total = joint_kl(coupling=coupling, noise=noise + 1e-12, target_sd=1 / width, n=n)
        else:
            total = sum(
                cost_terms(coupling, offset, (noise * width) ** 2 / (1 - coupling**2), n, settings.order)
            )
        return np.mean(total + 1e-10 * (coupling - 1e-3) ** 2, axis=-1)  # Ties go to the plainest chain.

    bound = 0.0 if settings.coupling is not None else np.arctanh(_LIMIT) if settings.noise is None else 8.0
    best = _zoom(cost, (-bound, bound), (0.0, 1.5 / width.min() if settings.noise is None else 0.0))
    coupling, noise = parameters(*map(np.array, best))
    return float(coupling), float(noise)
