"""Fitting the gradient decoder to a tuned chain, and measuring what it then costs."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from nsh_pymc._adaptation import warmup_chains
from nsh_pymc._adaptation.chains import Trace, new_trace, run, schedule
from nsh_pymc._adaptation.families.family import Choice
from nsh_pymc._adaptation.forecast import last_fit
from nsh_pymc._adaptation.scores import with_outputs
from nsh_pymc._adaptation.warmup import Warmup
from nsh_pymc._decoding import fit, refit, walls
from nsh_pymc._decoding.decoder import Coordinates, Decoder
from nsh_pymc._decoding.fit import ImportanceSample
from nsh_pymc._decoding.shape import standard_quantiles
from nsh_pymc._native.target import Function
from nsh_pymc._posterior.posterior import WARMUP_CHAINS, Posterior
from nsh_pymc._results import Fallback
from nsh_pymc._transport.transport import Draws, Transport

_LEAST_LENGTH = 128  # Draws of each chain. Fewer could not fit even an output's own terms.
_MOST_NUMBERS = 2**22  # Of coordinates and outputs in a pilot, which is 32 MB.
_LEAST_WEIGHT = 1e-8  # No run reaches such a point, and its outputs may overflow.
_CHECK_SHARE = 0.5  # The length of the run that checks a decoder, over that of the run that fits it.
# New data outdate a decoder if they multiply its cost by this, and it then leaves over this share of the
# variance. Below that share ten draws are still worth a thousand, which does not repay a warm-up.
_FAR_WORSE, _TOLERATED = 4.0, 0.01


class Decoding(NamedTuple):
    """A decoder, if any output has one, and why the others have none.

    `outdated` tells the user why one that was fitted to other data will not do for these. `shape` has the
    outputs' standardised quantiles.
    """

    decoder: Decoder | None
    fallback: Fallback
    outdated: str | None = None
    shape: np.ndarray | None = None


def _pilot(posterior: Posterior, warmup: Warmup, choice: Choice, for_check: bool) -> Draws:
    """New white draws with their gradients, chain by chain.

    Beside other samplers, a run of ours would leave their variables still, so the warm-up's draws serve.
    """
    assert posterior.report
    move, transport, report = choice.move, choice.transport, posterior.report
    if posterior.width > posterior.d + 1:
        split = int(len(warmup.pilot.x) / (1 + _CHECK_SHARE))
        return transport.whiten(warmup.pilot.rows(slice(split, None) if for_check else slice(split)))
    length = max(
        min(report.tune, _MOST_NUMBERS // (WARMUP_CHAINS * (posterior.d + report.width))), _LEAST_LENGTH
    )
    length = int(_CHECK_SHARE * length) if for_check else length
    starts = transport.inverse(warmup.pilot.x.reshape(WARMUP_CHAINS, -1, posterior.width)[:, -1])
    trace = new_trace((WARMUP_CHAINS, length), posterior.width, gradients=posterior.d)
    plan, jobs, counts, held = schedule(move, warmup_chains.components(transport)), [], [], list[object]()
    for start, rng, *rows in zip(starts, posterior.warmup_rngs, *trace, strict=True):
        chain = posterior.chain(start, move.scratch_rows)
        target = transport.pull_back(posterior.target, posterior.width, held)
        jobs.append(partial(run, target, move, plan, chain, rng, True, Function(), Trace(*rows)))
        counts.append(chain.n_evals)
    posterior.run(jobs, counts, WARMUP_CHAINS * length)
    return Draws(*map(np.concatenate, (trace.values, trace.gradient, trace.lp)))


def _widened(
    posterior: Posterior, transport: Transport, coordinates: Coordinates, pilot: Draws
) -> ImportanceSample:
    """The pilot with every other draw moved outward, weighted by Veach and Guibas's (1995) balance heuristic.

    A decoder errs most in the tails, which a short run hardly visits. A draw z of the density p becomes a
    draw cz of the density p(z)/c^d, so the weights are known exactly, and are bounded. With log c = 1/√d, a
    typical radius grows by about one sd.
    """
    d, is_moved = posterior.d, np.arange(len(pilot.x)) % 2 == 1
    log_factor = np.where(is_moved, 1, -1) / np.sqrt(d)
    z, centre = pilot.x.copy(), 0 if coordinates.is_white else coordinates.fit.mean
    z[:, :d] = centre + np.exp(log_factor)[:, None] * (pilot.moving - centre)
    twins = posterior.evaluate(transport, z)
    log_ratio = np.nan_to_num(twins.logp, nan=-np.inf) + d * log_factor - pilot.logp
    weights = expit(np.where(is_moved, log_ratio, -log_ratio))
    for own, twin in zip(pilot, twins, strict=True):
        twin[~is_moved] = own[~is_moved]
    counts = weights > _LEAST_WEIGHT
    return ImportanceSample(
        with_outputs(posterior, transport, twins.rows(counts)), weights[counts] / weights.sum()
    )


def _coordinates(posterior: Posterior, warmup: Warmup, transport: Transport, pilot: Draws) -> Coordinates:
    assert posterior.report
    affine, is_white = last_fit(transport or warmup.transport, posterior.d), bool(transport)
    is_walled = walls.walled(posterior, transport, affine, is_white, pilot)
    partners = posterior.smallest_first[~is_walled[posterior.smallest_first]]
    count = fit.partner_count(posterior.report.width, len(pilot.x))
    return Coordinates(affine, is_white, walls.normals(affine, is_walled), partners[:count])


def _landmarks(posterior: Posterior, transport: Transport, decoder: Decoder) -> Draws | None:
    """The decoder's landmarks, moved to where the posterior now lies; None if most have no density.

    A Gaussian's gradient is (mean - z) / variance, so the gradients at the old places give the new mean and
    variance of each white coordinate, whether or not those places are draws of the new posterior.
    """

    def valid(x: np.ndarray) -> Draws | None:
        draws = posterior.evaluate(transport, x)
        is_valid = np.isfinite(draws.logp)
        return draws.rows(is_valid) if 2 * is_valid.sum() > len(decoder.landmarks) else None

    if (old := valid(decoder.landmarks)) is None:
        return None
    z, gradient = decoder.coordinates.whitened(old.moving, old.gradient)
    variance = np.nan_to_num(z.std(0) / gradient.std(0), nan=1, posinf=1)
    mean = z.mean(0) + variance * gradient.mean(0)
    old.moving[:] += decoder.coordinates.steps(mean + np.sqrt(variance) * z - z)
    return valid(old.x)


def fitted(posterior: Posterior, warmup: Warmup, choice: Choice) -> Decoding:
    """A decoder from a run of this kernel, wherever Stein's identity holds."""
    if not choice.move.exact:
        return Decoding(None, Fallback.UNADJUSTED)
    if not posterior.has_gradient:
        return Decoding(None, Fallback.NO_GRADIENT)
    pilot = _pilot(posterior, warmup, choice, for_check=False)
    coordinates = _coordinates(posterior, warmup, choice.transport, pilot)
    if len(coordinates.walls) == posterior.d:
        return Decoding(None, Fallback.WALL)
    landmarks = pilot.x[:: max(1, len(pilot.x) // refit.LANDMARKS)].copy()
    decoder = fit.fit(coordinates, _widened(posterior, choice.transport, coordinates, pilot), landmarks)
    return Decoding(decoder, Fallback.WALL if len(coordinates.walls) else Fallback.NO_HELP)


def checked(
    posterior: Posterior, warmup: Warmup, choice: Choice, decoding: Decoding, n: int
) -> tuple[Decoding, float]:
    """The controls that help in another run, and the mean cost at n of the outputs that count."""
    assert posterior.report and decoding.decoder
    pilot = _pilot(posterior, warmup, choice, for_check=True)
    wide = _widened(posterior, choice.transport, decoding.decoder.coordinates, pilot)
    sample = with_outputs(posterior, choice.transport, pilot)
    decoder, costs = fit.validated(decoding.decoder, sample, wide, n)
    decoding = decoding._replace(
        shape=standard_quantiles(sample.values, *decoder.decode(sample).swapaxes(0, 1))
    )
    if landmarks := _landmarks(posterior, choice.transport, decoder):
        unexplained = refit.refitted(decoder, with_outputs(posterior, choice.transport, landmarks))[1]
        decoder = decoder._replace(unexplained=unexplained)
    cost = float(np.ma.filled(np.ma.masked_invalid(costs[posterior.report.columns]).mean(), np.nan))
    return decoding._replace(decoder=None if np.isnan(decoder.centre).all() else decoder), cost


def adapted(posterior: Posterior, transport: Transport, decoding: Decoding, columns: np.ndarray) -> Decoding:
    """For changed data, at a few hundred evaluations. The outputs were once these `columns`, or -1 if new.

    Its estimates stay unbiased, so there is no decoder if a wall has come near. If it is `outdated`, a new
    fit would do far better.
    """
    assert posterior.report
    if decoding.decoder is None:
        return decoding
    old = decoding.decoder.select(columns)
    with np.errstate(all="ignore"):
        landmarks = _landmarks(posterior, transport, old)
        if landmarks is None or walls.has_new_wall(posterior, transport, old.coordinates, landmarks):
            return Decoding(None, Fallback.WALL, "the new data have brought a wall or a jump near")
        new, unexplained = refit.refitted(old, with_outputs(posterior, transport, landmarks))
    is_worse = (columns < 0).any() or np.isnan(new.centre).sum() > np.isnan(old.centre).sum()
    shape = None if decoding.shape is None else np.where(columns < 0, np.nan, decoding.shape[:, columns])
    decoding = Decoding(new, Fallback.NEW_DATA if is_worse else decoding.fallback, shape=shape)
    scored = np.intersect1d(posterior.report.columns, np.flatnonzero(np.isfinite(old.centre)))
    if not scored.size:
        return decoding
    now, then = unexplained[scored].mean(), np.asarray(old.unexplained)[scored].mean()
    if now < max(_FAR_WORSE * then, _TOLERATED):
        return decoding
    return decoding._replace(
        outdated=f"the gradient decoder leaves {now:.1%} of the variance, where it left {then:.2%}"
    )
