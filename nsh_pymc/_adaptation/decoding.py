"""Fitting the gradient decoder to a tuned chain, and measuring what it then costs."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from nsh_pymc._adaptation import walkers
from nsh_pymc._adaptation.chains import Record, new_record, run, schedule
from nsh_pymc._adaptation.families.family import Choice
from nsh_pymc._adaptation.forecast import last_fit
from nsh_pymc._adaptation.scores import with_outputs
from nsh_pymc._adaptation.warmup import Warmup
from nsh_pymc._decoding import fit, walls
from nsh_pymc._decoding.decoder import Decoder, Frame
from nsh_pymc._decoding.fit import Weighted
from nsh_pymc._native.target import Function
from nsh_pymc._results import Fallback
from nsh_pymc._transport.posterior import WALKERS, Posterior
from nsh_pymc._transport.transport import Draws, Transport

_LEAST_LENGTH = 128  # Draws of each walker. Fewer could not fit even an output's own terms.
_MOST_NUMBERS = 2**22  # Of coordinates and outputs in a pilot, which is 32 MB.
_LEAST_WEIGHT = 1e-8  # No run reaches such a point, and its outputs may overflow.
_CHECK_SHARE = 0.5  # The length of the run that checks a decoder, over that of the run that fits it.


class Decoding(NamedTuple):
    """A decoder, if any output has one, and why the others have none."""

    decoder: Decoder | None
    fallback: Fallback


def _pilot(posterior: Posterior, warmup: Warmup, choice: Choice, for_check: bool) -> Draws:
    """New white draws with their gradients, chain by chain.

    Beside other samplers, a run of ours would leave their variables still, so the warm-up's draws serve.
    """
    assert posterior.report
    move, transport, report = choice.move, choice.transport, posterior.report
    if posterior.width > posterior.d + 1:
        split = int(len(warmup.pilot.x) / (1 + _CHECK_SHARE))
        return transport.whiten(warmup.pilot.rows(slice(split, None) if for_check else slice(split)))
    length = max(min(report.tune, _MOST_NUMBERS // (WALKERS * (posterior.d + report.width))), _LEAST_LENGTH)
    length = int(_CHECK_SHARE * length) if for_check else length
    starts = transport.inverse(warmup.pilot.x.reshape(WALKERS, -1, posterior.width)[:, -1])
    record = new_record((WALKERS, length), posterior.width, gradients=posterior.d)
    plan, jobs, counts, held = schedule(move, walkers.components(transport)), [], [], list[Any]()
    for start, rng, *rows in zip(starts, posterior.walker_rngs, *record, strict=True):
        chain = posterior.chain(start, move.scratch_rows)
        target = transport.pull_back(posterior.target, posterior.width, held)
        jobs.append(partial(run, target, move, plan, chain, rng, True, Function(), Record(*rows)))
        counts.append(chain.n_evals)
    posterior.run(jobs, counts, WALKERS * length)
    return Draws(*map(np.concatenate, (record.values, record.gradient, record.lp)))


def _widened(posterior: Posterior, transport: Transport, frame: Frame, pilot: Draws) -> Weighted:
    """The pilot with every other draw moved outward, weighted by Veach and Guibas's (1995) balance heuristic.

    A decoder errs most in the tails, which a short run hardly visits. A draw z of the density p becomes a
    draw cz of the density p(z)/c^d, so the weights are known exactly, and are bounded. With log c = 1/√d, a
    typical radius grows by about one sd.
    """
    d, is_moved = posterior.d, np.arange(len(pilot.x)) % 2 == 1
    log_factor = np.where(is_moved, 1, -1) / np.sqrt(d)
    z, centre = pilot.x.copy(), 0 if frame.is_white else frame.fit.mean
    z[:, :d] = centre + np.exp(log_factor)[:, None] * (pilot.moving - centre)
    twins = posterior.evaluate(transport, z)
    log_ratio = np.nan_to_num(twins.logp, nan=-np.inf) + d * log_factor - pilot.logp
    weights = expit(np.where(is_moved, log_ratio, -log_ratio))
    for own, twin in zip(pilot, twins, strict=True):
        twin[~is_moved] = own[~is_moved]
    counts = weights > _LEAST_WEIGHT
    return Weighted(with_outputs(posterior, transport, twins.rows(counts)), weights[counts] / weights.sum())


def _frame(posterior: Posterior, warmup: Warmup, transport: Transport, pilot: Draws) -> Frame:
    assert posterior.report
    affine, is_white = last_fit(transport or warmup.transport, posterior.d), bool(transport)
    is_walled = walls.walled(posterior, transport, affine, is_white, pilot)
    partners = posterior.smallest_first[~is_walled[posterior.smallest_first]]
    count = fit.partner_count(posterior.report.width, len(pilot.x))
    return Frame(affine, is_white, walls.normals(affine, is_walled), partners[:count])


def fitted(posterior: Posterior, warmup: Warmup, choice: Choice) -> Decoding:
    """A decoder from a run of this kernel, wherever Stein's identity holds."""
    if not choice.move.exact:
        return Decoding(None, Fallback.UNADJUSTED)
    if not posterior.has_gradient:
        return Decoding(None, Fallback.NO_GRADIENT)
    pilot = _pilot(posterior, warmup, choice, for_check=False)
    frame = _frame(posterior, warmup, choice.transport, pilot)
    if len(frame.walls) == posterior.d:
        return Decoding(None, Fallback.WALL)
    landmarks = pilot.x[:: max(1, len(pilot.x) // fit.LANDMARKS)].copy()
    decoder = fit.fit(frame, _widened(posterior, choice.transport, frame, pilot), landmarks)
    return Decoding(decoder, Fallback.WALL if len(frame.walls) else Fallback.NO_HELP)


def checked(
    posterior: Posterior, warmup: Warmup, choice: Choice, decoding: Decoding, n: int
) -> tuple[Decoding, float]:
    """The controls that help in another run, and the mean cost at n of the outputs that count."""
    assert posterior.report and decoding.decoder
    pilot = _pilot(posterior, warmup, choice, for_check=True)
    wide = _widened(posterior, choice.transport, decoding.decoder.frame, pilot)
    decoder, costs = fit.validated(
        decoding.decoder, with_outputs(posterior, choice.transport, pilot), wide, n
    )
    cost = float(np.ma.filled(np.ma.masked_invalid(costs[posterior.report.columns]).mean(), np.nan))
    return decoding._replace(decoder=None if np.isnan(decoder.centre).all() else decoder), cost


def adapted(posterior: Posterior, transport: Transport, decoding: Decoding, columns: np.ndarray) -> Decoding:
    """For changed data, at a few dozen evaluations. The outputs were once these `columns`, or -1 if new."""
    if decoding.decoder is None:
        return decoding
    decoder = decoding.decoder.select(columns)
    with np.errstate(all="ignore"):
        landmarks = posterior.evaluate(transport, decoder.landmarks)
        new = fit.adapted(decoder, with_outputs(posterior, transport, landmarks))
    is_worse = (columns < 0).any() or np.isnan(new.centre).sum() > np.isnan(decoder.centre).sum()
    return Decoding(new, Fallback.NEW_DATA if is_worse else decoding.fallback)
