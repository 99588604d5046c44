"""From settings and a finished warm-up to frozen parameters."""

from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._adaptation import closed_form, search
from nsh_pymc._adaptation import fit as fits
from nsh_pymc._adaptation.kernels.state import Fit, Move
from nsh_pymc._adaptation.pilot import Pilot
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._adaptation.warmup import Warmup


class Tuning(NamedTuple):
    """A frozen sampler and its forecasts, averaged over the transformed coordinates; NaN where none was made.

    `variance_ratio` is the chain's variance over the target's. `misfit` is the target's distance from a
    Gaussian.
    """

    fit: Fit
    move: Move
    n: int
    predicted_cost: float = np.nan
    predicted_bias: float = np.nan
    variance_ratio: float = np.nan
    misfit: float = np.nan
    modes: int = 0
    unvisited_mass: float = np.nan
    conditional: bool = False

    @property
    def misfit_limit(self) -> float:
        """The misfit beyond which this chain has been seen to get the tails wrong with no other sign.

        A `conditional` target shifts with other steps' variables, which adds misfit that does no harm.
        """
        root = np.sqrt(len(self.fit.mean))
        tolerant = self.move.exact and (self.move.langevin or self.conditional)
        return float(2 + 0.3 * root if tolerant else 0.7 + 0.03 * root)

    def stats(self) -> dict[str, Any]:
        """The constant entries of `sample_stats`."""
        names = ("step_size", "leapfrog_steps") if self.move.langevin else ("coupling", "noise")
        own = ("n", "predicted_cost", "predicted_bias", "variance_ratio")
        evidence = ("misfit", "misfit_limit", "modes", "unvisited_mass")
        parameters = {name: getattr(self.move, name) for name in ("exact", *names)}
        return parameters | {name: getattr(self, name) for name in own + evidence}

    def stationary_start(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`x` itself, unless the chain ignores the density: then a draw from that chain's own law."""
        move, d = self.move, len(self.fit.mean)
        if move.exact or move.langevin:
            return x
        z = move.noise / np.sqrt(1 - move.coupling**2) * rng.standard_normal(d)
        return np.append(fits.colour(self.fit, z), x[d:])


def untuned(settings: Settings, n: int, d: int) -> Tuning:
    """The papers' own chain."""
    move = Move(
        settings.needs_langevin, bool(settings.exact), leapfrog_steps=int(settings.leapfrog_steps or 1)
    )
    given = {name: getattr(settings, name) for name in ("coupling", "noise", "step_size")}
    held: dict[str, Any] = {name: float(value) for name, value in given.items() if value is not None}
    move = move._replace(**held)
    return Tuning(fits.diagonal(np.zeros(d), np.ones(d)), move, n)


def _unadjusted_langevin(pilot: Pilot, settings: Settings, n: int) -> tuple[Move, bool]:
    """The move, and whether it is the closed-form optimum. Trajectories are longer only on request."""
    move = untuned(settings, n, 0).move._replace(langevin=True)
    if settings.step_size is not None:
        return move, False
    if settings.precondition is None:
        move = move._replace(step_size=search.adapted_step(pilot, Move(True, step_size=np.inf), 0.0))
    else:
        # On the fit, this is the thesis's chain: drift sets its coupling, and compensation its variance.
        coupling, noise = closed_form.unadjusted(Settings(order=settings.order), n, np.zeros(1), np.ones(1))
        step = 2 * np.sin(min(np.arccos(coupling) / move.leapfrog_steps, 2.5) / 2)
        variance = max(noise**2 / (1 - coupling**2), 1e-6)
        move = move._replace(
            step_size=float(step), compensation=float(variance + (1 - variance) * 4 / step**2)
        )
        if pilot.misfit < search.GAUSSIAN:
            return move, True
        move = move._replace(step_size=min(move.step_size, pilot.warmup.step))

    def cost(move: Move) -> float:
        return float(pilot.forecast(move).cost(n).mean())

    while cost(move) == np.inf and move.step_size > 1e-12:
        move = move._replace(step_size=move.step_size / 2)
    return search.descend(move, cost, search.scale_step), False


@np.errstate(all="ignore")
def choose(warmup: Warmup, settings: Settings, n: int) -> Tuning:
    fixed = untuned(settings, n, warmup.d)
    if settings.precondition is None:
        fit = fixed.fit
    elif settings.precondition == "auto":
        fit = warmup.fit
    else:
        fit = warmup.refit(warmup.pilot, warmup.fit, settings.precondition)
    pilot, misfit = Pilot(warmup, fit, settings.order), warmup.misfit(warmup.fit)

    offset, width = np.zeros(1), np.ones(1)
    if settings.exact:
        move, closed = fixed.move if settings.is_papers_chain else search.best(pilot, settings, n), False
    elif search.prefers_langevin(pilot, settings):
        move, closed = _unadjusted_langevin(pilot, settings, n)
        rotation = 1 - move.step_size**2 / 4
        if closed:
            coupling = np.cos(2 * move.leapfrog_steps * np.arccos(np.sqrt(rotation)))
            variance = (1 - move.compensation * (1 - rotation)) / rotation
    else:
        # This chain never looks at the density again, so its fit must carry the target's moments.
        if settings.precondition is not None:
            fit = fit._replace(mean=pilot.mean, scale=fit.scale * pilot.sd / fits.marginal_sd(fit))
        offset, width = (fit.mean - pilot.mean) / pilot.sd, fits.marginal_sd(fit) / pilot.sd
        coupling, noise = closed_form.unadjusted(settings, n, offset, width)
        move, closed = Move(False, False, coupling, noise), True
        variance = (noise * width) ** 2 / (1 - coupling**2)

    if closed:
        bias, spread = closed_form.cost_terms(coupling, offset, variance, n, settings.order)
        cost = bias + spread
    else:
        forecast = pilot.forecast(move)
        cost, bias = forecast.cost(n), forecast.squared_bias.sum(0)
        variance = 1.0 if move.exact else forecast.variance[0]
    predicted, biased, ratio = (float(np.mean(v)) for v in (cost, bias, variance))
    evidence = misfit, warmup.modes, warmup.unvisited, warmup.conditional
    return Tuning(fit, move, n, predicted, biased, ratio, *evidence)
