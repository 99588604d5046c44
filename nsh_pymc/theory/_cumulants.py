"""Cumulants, and the expansion of the KL divergence in their gaps (Appendix C).

Moments, cumulants and gaps run over k = 1, 2, ... along the last axis or dimension.
"""

import numpy as np
from scipy.special import comb, eval_hermitenorm, factorial

from nsh_pymc.theory._arguments import (
    Grid,
    as_floats,
    broadcast,
    check_count,
    check_finite,
    check_positive,
    last_dims,
    require,
)


def _check_series(**values: Grid) -> None:
    check_finite(**values)
    lengths = {np.shape(value)[-1] if np.ndim(value) else 0 for value in values.values()}
    require(0 not in lengths, f"{' and '.join(values)} must list the terms k = 1, 2, ... on the last axis.")
    require(len(lengths) == 1, f"{' and '.join(values)} must have the same number of terms.")


def _lower_terms(kappa: np.ndarray, moments: np.ndarray, k: int) -> np.ndarray:
    """Moment k + 1 less cumulant k + 1, which depends on the first k of each."""
    return (kappa[..., :k] * moments[..., :k][..., ::-1]) @ comb(k, np.arange(k))


def cumulants(moments: Grid) -> Grid:
    """The cumulants of a distribution with the raw moments E[x], E[x²], ... (section C.1)."""
    _check_series(moments=moments)

    def convert(raw: np.ndarray) -> np.ndarray:
        kappa = raw.copy()
        for k in range(1, raw.shape[-1]):
            kappa[..., k] -= _lower_terms(kappa, raw, k)
        return kappa

    return broadcast(convert, moments, inputs=[last_dims(moments)], outputs=[last_dims(moments)])


def moment_discrepancy(moments: Grid, other_moments: Grid) -> Grid:
    """The sum of squared differences between two distributions' raw moments (section C.1)."""
    _check_series(moments=moments, other_moments=other_moments)
    inputs = [last_dims(moments), last_dims(other_moments)]
    return broadcast(lambda q, p: ((q - p) ** 2).sum(-1), moments, other_moments, inputs=inputs)


def cumulant_discrepancy(moments: Grid, other_moments: Grid) -> Grid:
    """The sum of squared differences between the cumulants that two sets of raw moments imply (Eq. C.1)."""
    return moment_discrepancy(cumulants(moments), cumulants(other_moments))


def gram_charlier(x: Grid, gaps: Grid, *, mean: Grid = 0.0, sd: Grid = 1.0, order: int | None = None) -> Grid:
    """The density at `x` whose cumulants exceed those of N(mean, sd²) by `gaps` (Eq. C.3).

    The series stops at the Hermite polynomial of degree `order`, by default the number of gaps. It integrates
    to 1 and has the right cumulants up to that order, but can be negative in the tails.
    """
    _check_series(gaps=gaps)
    check_finite(mean=mean, x=np.nan_to_num(as_floats("x", x)))  # A missing x has a missing density.
    check_positive(sd=sd)
    degree = np.shape(gaps)[-1] if order is None else order
    check_count("order", degree)
    k = np.arange(1, degree + 1)

    def density(at: np.ndarray, eta: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
        # Expanding the exponential is the map from cumulants to moments.
        eta = np.concatenate([eta, np.zeros((*eta.shape[:-1], degree))], axis=-1)[..., :degree]
        bell = eta.copy()
        for i in range(1, degree):
            bell[..., i] += _lower_terms(eta, bell, i)
        z = (at - centre) / scale
        terms = bell / (factorial(k) * scale[..., None] ** k) * eval_hermitenorm(k, z[..., None])
        return np.exp(-(z**2) / 2) / (np.sqrt(2 * np.pi) * scale) * (1 + terms.sum(-1))

    return broadcast(density, x, gaps, mean, sd, inputs=[[], last_dims(gaps), [], []])


def cumulant_kl(gaps: Grid, sd: Grid = 1.0) -> Grid:
    """KL(q || p) to leading order: the sum of gaps[k]² / (2 k! sd^2k) (Eqs. 3.10 and C.5).

    q is Gaussian with standard deviation `sd`, and `gaps` are p's cumulants less q's, not standardised.
    """
    _check_series(gaps=gaps)
    check_positive(sd=sd)
    k = np.arange(1, np.shape(gaps)[-1] + 1)
    return broadcast(
        lambda eta, scale: (eta / scale[..., None] ** k) ** 2 @ (0.5 / factorial(k)),
        *(gaps, sd),
        inputs=[last_dims(gaps), []],
    )


def cumulant_kl_bound(gap: Grid, sd: Grid = 1.0) -> Grid:
    """The largest `cumulant_kl` if no gap exceeds `gap`: (e - 1) gap² / 2 at sd = 1 (section C.5)."""
    check_finite(gap=gap)
    check_positive(sd=sd)
    return broadcast(lambda eta, scale: eta**2 * np.expm1(scale**-2) / 2, gap, sd)
