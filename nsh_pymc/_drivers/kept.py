"""What `reuse_tuning` goes on from, and how it follows a change of data."""

from math import inf
from typing import NamedTuple

import numpy as np

from nsh_pymc._adaptation import decoding, recentre
from nsh_pymc._adaptation.choose import Tuning
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._diagnostics.checks import problems
from nsh_pymc._drivers.runs import Chains
from nsh_pymc._native.target import Function
from nsh_pymc._posterior.posterior import Context, Posterior
from nsh_pymc._transport.transport import Transport

type Layout = dict[str, range]
"""The columns of each reported variable."""

DEFAULT_TUNE = 1000


class Kept(NamedTuple):
    """A call's tuning as it was made, and its chains' last white positions.

    Attributes
    ----------
    reference
        Exact draws, against which a biased chain is judged.
    layout
        Of the outputs that the tuning's decoder was fitted to.
    tuned_version, centred_version
        The versions of the data that the tuning was made for, and that its fit is now centred on.
    proposals
        For the discrete variables, if there are any.
    objection
        Why the tuning will not do for the data that it is centred on; empty if it will.
    is_borrowed
        Whether it stands in for the warm-up of unrelated data, whose posterior may have other modes.
    """

    settings: Settings
    tuning: Tuning
    positions: np.ndarray
    reference: np.ndarray | None
    anchor: recentre.Anchor
    layout: Layout
    tuned_version: int
    centred_version: int
    seconds_per_evaluation: float = inf
    proposals: np.ndarray | None = None
    tune: int = DEFAULT_TUNE
    objection: str = ""
    is_borrowed: bool = False

    def check(self, settings: Settings, chains: int | None) -> None:
        """Refuse a call that cannot go on from here."""
        changed = (v != getattr(self.settings, k) for k, v in vars(settings).items() if settings.given(k))
        if any(changed) or chains not in (None, len(self.positions)):
            raise ValueError(
                "reuse_tuning continues the last call's chains: leave out chains and the settings."
            )

    def renumbered(self, shift: int) -> "Kept":
        """For a count of the data's versions that is this much higher."""
        return self._replace(
            tuned_version=self.tuned_version + shift, centred_version=self.centred_version + shift
        )

    def on(self, posterior: Posterior, version: int) -> "Kept":
        """For the data as they are now, with any objection to that."""
        posterior.seconds_per_evaluation = self.seconds_per_evaluation
        posterior.adopt(self.proposals)
        kept = self._through(recentre.rebound(posterior, self.tuning.choice.transport))
        if version == self.centred_version:
            return kept
        kept = kept._replace(reference=None, centred_version=version, objection="")
        return kept._resettled(posterior) if posterior.context is Context.SWEEP else kept._followed(posterior)

    def _through(self, transport: Transport) -> "Kept":
        return self._replace(
            tuning=self.tuning._replace(choice=self.tuning.choice._replace(transport=transport))
        )

    def impossible(self, posterior: Posterior) -> np.ndarray:
        """The chains' positions (row, width) that have no density, in the model's coordinates."""
        transport = self.tuning.choice.transport
        z = self.positions[~np.isfinite(posterior.evaluate(transport, self.positions, False).logp)]
        return transport.forward(z) if len(z) else z

    def _followed(self, posterior: Posterior) -> "Kept":
        """Each chain keeps its white coordinates. The papers' chain with no warm-up has no fit to outdate."""
        tuning = self.tuning
        if self.settings.is_papers_chain and not self.tune:
            return self
        most_misfit = max(tuning.family.safe_misfit(posterior.d), tuning.report.misfit)
        transport, objection = recentre.followed(posterior, tuning.choice.transport, self.anchor, most_misfit)
        return self._through(transport)._replace(objection=objection)

    def _resettled(self, posterior: Posterior) -> "Kept":
        """Under a sweep no mode shows how far the mass has moved, so the chains run, and are checked."""
        transport = self.tuning.choice.transport
        x = posterior.feasible(transport.forward(self.positions), clip=True)
        if len((kept := self._replace(positions=transport.inverse(x))).impossible(posterior)):
            return kept
        recentre.relearn_sweep(posterior, transport, kept.positions)
        chains = Chains(posterior, self.tuning, kept.positions, Function())
        chains.advance(trace := chains.new_trace(posterior.options.reuse.settling, posterior.width - 1))
        is_sound = not any(p.finding for p in problems(trace.values, chains.statistics(trace), str, []))
        return self._replace(
            positions=chains.positions,
            proposals=posterior.proposals,
            objection="" if is_sound else "the chains did not settle",
        )

    def tuning_for(self, posterior: Posterior, layout: Layout) -> Tuning:
        """The tuning, with its decoder adapted to the present data and outputs."""
        tuning = self.tuning
        if not tuning.decoding or (self.tuned_version == self.centred_version and layout == self.layout):
            return tuning
        sources = [
            old if len(old := self.layout.get(name, ())) == len(columns) else [-1] * len(columns)
            for name, columns in layout.items()
        ]
        columns = np.concatenate(sources).astype(int)
        return tuning._replace(
            decoding=decoding.adapted(posterior, tuning.choice.transport, tuning.decoding, columns)
        )
