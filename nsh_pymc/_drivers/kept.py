"""What `reuse_tuning` goes on from, and how it follows a change of data."""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._adaptation import decoding, recentre
from nsh_pymc._adaptation.choose import Tuning
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._drivers import mixed
from nsh_pymc._transport.mixed import MixedPosterior
from nsh_pymc._transport.posterior import Posterior
from nsh_pymc._transport.transport import Transport

type Layout = dict[str, range]
"""The columns of each reported variable."""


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
    proposals: Any = None

    def check(self, settings: Settings, chains: int | None, version: int) -> None:
        """Refuse a call that cannot go on from here."""
        changed = (v != getattr(self.settings, k) for k, v in vars(settings).items() if settings.given(k))
        if any(changed) or chains not in (None, len(self.positions)):
            raise ValueError(
                "reuse_tuning continues the last call's chains: leave out chains and the settings."
            )
        if self.centred_version != version and not self.tuning.schedule.evaluates:
            raise ValueError(
                "The data have changed, and the unadjusted linear-Gaussian chain sees them only in warm-up: "
                "sample without reuse_tuning."
            )

    def recentred(self, posterior: Posterior, version: int, explain: Callable[[np.ndarray], str]) -> "Kept":
        """On the data as they are now. Each chain keeps its white coordinates."""
        posterior.seconds_per_evaluation = self.seconds_per_evaluation
        kept, transport = self, recentre.rebound(posterior, self.tuning.choice.transport)
        if isinstance(posterior, MixedPosterior):
            posterior.adopt(self.proposals)
            if version != self.centred_version:
                positions = mixed.resettled(posterior, self._through(transport), self.positions, explain)
                kept = self._replace(positions=positions, centred_version=version)
        elif version != self.centred_version:
            if not (moved := recentre.recentred(posterior, transport, self.anchor)):
                is_valid = np.isfinite(posterior.evaluate(transport, self.positions, False).logp)
                if not is_valid.all():
                    raise ValueError(explain(transport.forward(self.positions[~is_valid])[0]))
            transport, kept = moved or transport, self._replace(reference=None, centred_version=version)
        return kept._replace(tuning=self._through(transport))

    def _through(self, transport: Transport) -> Tuning:
        return self.tuning._replace(choice=self.tuning.choice._replace(transport=transport))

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
