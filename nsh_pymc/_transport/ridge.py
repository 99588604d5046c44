"""A ridge that is traced from the density, and so reaches where no draw has been.

For each value of one coordinate, the others get Laplace's approximation, and that coordinate gets the
marginal that follows (Tierney and Kadane 1986). A curve that can also pass for a straight line, say, has a
ridge so long and thin that no chain finds its far end unaided.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline
from scipy.special import ndtr

from nsh_pymc._native.jit import compiled, kernel
from nsh_pymc._transport import dependence, warp
from nsh_pymc._transport.proposal import Evaluable, Proposal, View
from nsh_pymc._transport.transport import Draws, Transport

_MOST_COORDINATES = 64  # A knot costs d gradients, and the layer d² products, or about 5 µs at this d.
_TRIED = 3  # Drivers.
_BENEFIT_OF_DOUBT, _SMALL = 8.0, 5  # In the chi-square that a pair must show, up to this many coordinates.
_FIRST_STEP, _GROWTH, _MOST_STEPS = 0.4, 1.1, 30  # In sds of the draws, for each way. They reach 65 sds.
_LOWEST = 12.0  # The fall in log density at which a trace ends. A long ridge holds mass though it is low.
_ITERATIONS, _CONVERGED = 8, 1e-2  # Of Newton's method; and the squared distance, in sds, at which it stops.
_NUDGE = 1e-2  # The span of finite differences, in sds.
_SPAN, _GRID = 3.7, 1024  # The normal scores over which the marginal is matched, and its quadrature's points.


@kernel
def _interpolate(knots: np.ndarray, cubics: np.ndarray, t: float, out: np.ndarray) -> None:
    """The spline's values and derivatives, as rows 0 and 1 of `out`. Beyond the knots it is constant."""
    piece, inside = 0, min(max(t, knots[0]), knots[-1])
    for k in range(1, knots.size - 1):
        piece += inside >= knots[k]
    h = inside - knots[piece]
    for j in range(cubics.shape[2]):
        a, b, c = cubics[piece, 0, j], cubics[piece, 1, j], cubics[piece, 2, j]
        out[0, j] = ((a * h + b) * h + c) * h + cubics[piece, 3, j]
        out[1, j] = (3 * a * h + 2 * b) * h + c if inside == t else 0.0


class Ridge(NamedTuple):
    """``x = m(t) + U(t) (exp(s(t)) z)`` for the `followers`, where t is the `driver`.

    U is unit lower triangular. m, s and the rows of U below its diagonal lie side by side in `cubics`
    (piece, power, function), a spline between the `knots`.
    """

    driver: int
    followers: np.ndarray
    knots: np.ndarray
    cubics: np.ndarray
    scratch: np.ndarray

    @compiled
    def forward(self, z: np.ndarray, x: np.ndarray) -> float:
        _interpolate(self.knots, self.cubics, z[self.driver], self.scratch)
        k, value, noise, scale = self.followers.size, self.scratch[0], self.scratch[2], self.scratch[3]
        total = 0.0
        for i in range(k):
            scale[i], total = np.exp(value[k + i]), total + value[k + i]
            noise[i] = scale[i] * z[self.followers[i]]
            x[self.followers[i]] = value[i] + noise[i]
            for j in range(i):
                x[self.followers[i]] += value[2 * k + i * (i - 1) // 2 + j] * noise[j]
        return total

    @compiled
    def pull_back(self, z: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> None:
        k, value, derivative, noise = self.followers.size, self.scratch[0], self.scratch[1], self.scratch[2]
        for j in range(k):
            noise_bar = gradient[self.followers[j]]
            gradient[self.driver] += noise_bar * derivative[j]
            for i in range(j + 1, k):
                place, later = 2 * k + i * (i - 1) // 2 + j, gradient[self.followers[i]]
                noise_bar += later * value[place]
                gradient[self.driver] += later * derivative[place] * noise[j]
            gradient[self.driver] += (noise_bar * noise[j] + 1) * derivative[k + j]
            gradient[self.followers[j]] = noise_bar * self.scratch[3, j]

    @compiled
    def inverse(self, x: np.ndarray, z: np.ndarray) -> None:
        _interpolate(self.knots, self.cubics, x[self.driver], self.scratch)
        k, value, noise = self.followers.size, self.scratch[0], self.scratch[2]
        for i in range(k):
            noise[i] = x[self.followers[i]] - value[i]
            for j in range(i):
                noise[i] -= value[2 * k + i * (i - 1) // 2 + j] * noise[j]
            z[self.followers[i]] = noise[i] * np.exp(-value[k + i])

    def describe(self, name: Callable[[np.ndarray], str]) -> str:
        return f"a traced dependence of {name(self.followers)} on {name(np.array([self.driver]))}"


def ridge(driver: int, followers: np.ndarray, x: np.ndarray, roots: np.ndarray) -> Ridge:
    """Through points `x`, in the driver's order, with lower triangular roots of the followers' covariance."""
    scales = np.einsum("nii->ni", roots)
    below = (roots / scales[:, None])[:, *np.tril_indices(len(followers), -1)]
    spline = CubicSpline(x[:, driver], np.hstack([x[:, followers], np.log(np.abs(scales)), below]))
    cubics = np.ascontiguousarray(spline.c.swapaxes(0, 1))
    return Ridge(driver, followers, spline.x.copy(), cubics, np.empty((4, cubics.shape[2])))


class _Knot(NamedTuple):
    """A conditional mode, the root of the covariance there, and the driver's marginal log density."""

    x: np.ndarray
    root: np.ndarray
    log_density: float


def _knot(posterior: Evaluable, followers: np.ndarray, x: np.ndarray, root: np.ndarray) -> _Knot | None:
    """By Newton's method from a guess at both; None if it finds no mode."""
    rows = np.tile(x, (len(followers) + 1, 1))
    for _ in range(_ITERATIONS):
        rows[1:, followers] = rows[0, followers] + _NUDGE * root.T
        near = posterior.evaluate(Transport(), rows)
        if not np.isfinite(near.logp).all():
            break
        gradient = near.gradient[:, followers] @ root
        change = gradient[0] - gradient[1:]
        curvatures, axes = np.linalg.eigh((change + change.T) / (2 * _NUDGE))
        whitening = axes / np.sqrt(np.abs(curvatures))
        root, step = root @ whitening, gradient[0] @ whitening
        rows[0, followers] += root @ step
        if step @ step < _CONVERGED and curvatures[0] > 0:
            root = np.linalg.qr(root.T, mode="r").T
            return _Knot(
                rows[0], root, near.logp[0] + step @ step / 2 + np.log(np.abs(root.diagonal())).sum()
            )
    return None


def _trace(posterior: Evaluable, draws: Draws, driver: int, followers: np.ndarray) -> list[_Knot]:
    """Follow the conditional mode both ways from the middle draw, until no mass is left or it is lost."""
    x, first_step = draws.x[np.argsort(draws.x[:, driver])[len(draws.x) // 2]], draws.x[:, driver].std()
    if not (middle := _knot(posterior, followers, x, np.diag(draws.x[:, followers].std(0)))):
        return []
    knots = [middle]
    for sign in 1, -1:
        for step in sign * _FIRST_STEP * first_step * _GROWTH ** np.arange(_MOST_STEPS):
            last, heading = knots[-1], np.eye(len(x))[driver]
            if len(knots) > 1:
                heading = (last.x - knots[-2].x) / (last.x - knots[-2].x)[driver]
            if not (knot := _knot(posterior, followers, last.x + step * heading, last.root)):
                break
            knots.append(knot)
            if knot.log_density < middle.log_density - _LOWEST:
                break
        knots.reverse()
    return sorted(knots, key=lambda knot: knot.x[driver])


def _marginal(driver: int, t: np.ndarray, log_density: np.ndarray) -> warp.Warp:
    """The warp that turns a standard Gaussian into this density."""
    grid, spline = np.linspace(t[0], t[-1], _GRID), CubicSpline(t, log_density - log_density.max())
    below = cumulative_trapezoid(np.exp(spline(grid)), grid, initial=0)
    z = np.linspace(-_SPAN, _SPAN, warp.KNOTS)
    quantiles = np.interp(ndtr(z) * below[-1], below, grid)
    log_slope = np.log(below[-1] / np.sqrt(2 * np.pi)) - z**2 / 2 - spline(quantiles)
    return warp.warp(np.array([driver]), _SPAN, quantiles[[warp.KNOTS // 2]], log_slope[None])


def _proposal(posterior: Evaluable, draws: Draws, driver: int) -> Proposal | None:
    followers = np.delete(np.arange(posterior.d), driver)
    if len(knots := _trace(posterior, draws, driver, followers)) < 2:
        return None
    x, roots, log_density = map(np.array, zip(*knots, strict=True))
    if (
        max(log_density[[0, -1]]) > log_density.max() - _SPAN**2 / 2
    ):  # The trace was lost before the mass ended.
        return None
    layers = ridge(driver, followers, x, roots), _marginal(driver, x[:, driver], log_density)
    return Proposal(layers, parameters=0)


def propose(view: View) -> Iterator[Proposal]:
    """Along the likeliest drivers of a small model. A trace needs no draws, so it is made only once."""
    posterior = view.posterior
    if (
        view.transport
        or not posterior.has_gradient
        or posterior.width > min(posterior.d, _MOST_COORDINATES) + 1
    ):
        return
    # A ridge that the draws have hardly entered shows only faintly, and a small model is quickly traced.
    evidence = dependence.screen(view, np.arange(posterior.d)) + _BENEFIT_OF_DOUBT * (posterior.d <= _SMALL)
    evidence = np.maximum(evidence, 0)
    strength = evidence.sum(0) + evidence.sum(1)
    for driver in np.argsort(-strength)[:_TRIED].tolist():
        if strength[driver] > 0 and driver not in posterior.traced and posterior.options.layers.ridge:
            posterior.traced[driver] = _proposal(posterior, view.draws, driver)
    yield from filter(None, posterior.traced.values())
