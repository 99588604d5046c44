"""The functions of a draw whose averages a tuner scores, when they are not just the coordinates' powers."""

import numpy as np

from nsh_pymc._decoding.decoder import Decoder, Sample
from nsh_pymc._posterior.posterior import Posterior
from nsh_pymc._transport.transport import Draws, Transport, apply


def with_outputs(posterior: Posterior, transport: Transport, white: Draws) -> Sample:
    assert posterior.report
    held: list[object] = []
    expand = transport.push(posterior.report.function, posterior.width, held)
    return Sample(white.moving, white.gradient, apply(expand, white.x, posterior.report.width)[0])


def powers_of(z: np.ndarray, order: int) -> np.ndarray:
    return np.cumprod(np.broadcast_to(z, (order, *z.shape)), axis=0)


class Scores:
    """Powers of the scored outputs, standardised over the `pilot`, less any control variates.

    An output that is constant there cannot be scored, and is not among the `columns`.
    """

    def __init__(
        self, posterior: Posterior, transport: Transport, pilot: Draws, order: int, decoder: Decoder | None
    ) -> None:
        assert posterior.report
        self._posterior, self._transport, self._order, self.decoder = posterior, transport, order, decoder
        columns = posterior.report.columns
        values = with_outputs(posterior, transport, pilot).values[:, columns]
        mean, sd = values.mean(0), values.std(0)
        varies = np.isfinite(sd) & (np.ptp(values, axis=0) > 0)
        self.columns, self._mean, self._sd = columns[varies], mean[varies], sd[varies]

    def __call__(self, white: Draws) -> np.ndarray:
        """(order, draw, column)."""
        sample = with_outputs(self._posterior, self._transport, white)
        powers = powers_of((sample.values[:, self.columns] - self._mean) / self._sd, self._order)
        if self.decoder:
            first, second = self.decoder.controls(sample)[..., self.columns]
            shift = np.nan_to_num(self.decoder.centre[self.columns] - self._mean)
            powers[0] -= first / self._sd
            powers[1:2] -= (second + 2 * shift * first) / self._sd**2
        return powers
