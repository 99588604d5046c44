"""A frozen decoder, which turns each draw and its gradient into a better estimate of the moments."""

from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._decoding import terms
from nsh_pymc._transport.affine import Affine

_BLOCK = 256  # Draws whose terms stay in cache.
_REACH = 3.0  # In sds beyond the typical radius, where the taper begins. A pilot has seen little farther out.


class Sample(NamedTuple):
    """Draws in a chain's own coordinates and their gradients, (draw, d), and the outputs (draw, output)."""

    z: np.ndarray
    gradient: np.ndarray
    values: np.ndarray

    def rows(self, which: Any) -> "Sample":
        return Sample(*(array[which] for array in self))


class Frame(NamedTuple):
    """The coordinates in which a decoder works.

    Attributes
    ----------
    fit
        The transport's affine fit. Outputs depend on few of the coordinates that it gives.
    is_white
        Whether the chain's coordinates are white already, and not those that the fit gives.
    walls
        Orthonormal rows, in white coordinates: the directions in which the identity fails. They are left out.
    partners
        The coordinates with which each output may interact.
    """

    fit: Affine
    is_white: bool
    walls: np.ndarray
    partners: np.ndarray

    def projected(self, white: np.ndarray) -> np.ndarray:
        return white - white @ self.walls.T @ self.walls if len(self.walls) else white

    def directions(self, weights: np.ndarray) -> np.ndarray:
        """The white directions along which these sums of standardised coordinates grow."""
        return self.projected(self.fit.stretched(weights * (self.fit.scale / self.fit.marginal_sd()), 1))

    def partner_directions(self) -> np.ndarray:
        return self.directions(np.equal.outer(self.partners, np.arange(len(self.fit.mean))))

    def read(self, sample: Sample) -> tuple[np.ndarray, np.ndarray, terms.Shared]:
        """Each standardised coordinate and its score, (d, draw), and what all outputs share."""
        fit, z, gradient = self.fit, sample.z, sample.gradient
        if not self.is_white:
            z, gradient = fit.to_white(z), fit.stretched(gradient * fit.scale, 1)
        z, gradient, rank = self.projected(z), self.projected(gradient), z.shape[1] - len(self.walls)
        length = np.sqrt(np.vecdot(z, z))
        beyond = np.maximum(length - np.sqrt(rank) - _REACH, 0)
        pull = beyond / np.maximum(length, _REACH)
        gradient = gradient - pull[:, None] * z
        unit, spread = fit.scale / fit.marginal_sd(), np.sqrt(2.0 * rank)
        v, t = (np.ascontiguousarray((unit * fit.stretched(rows, 1)).T) for rows in (z, gradient))
        shared = terms.Shared(
            v[self.partners],
            t[self.partners],
            lengths=(self.partner_directions() ** 2).sum(1),
            radial=np.vecdot(z, gradient) + rank,
            radius=(np.vecdot(z, z) - rank) / spread,
            spread=spread,
            taper=np.exp(-(beyond**2) / 2),
            pull=pull,
        )
        return v, t, shared


class Decoder(NamedTuple):
    """Control variates for each output and for its square about a `centre`.

    `weights` (output, d), dense or sparse, give each output's own coordinate. `coefficients` is (moment,
    output, term). An output whose centre is NaN is not decoded. `landmarks` are a few of the pilot's draws.
    """

    frame: Frame
    weights: Any
    overlaps: np.ndarray
    coefficients: np.ndarray
    centre: np.ndarray
    landmarks: np.ndarray

    def select(self, columns: np.ndarray) -> "Decoder":
        """For these of its outputs. One at -1 is new, and is not decoded."""
        return self._replace(
            weights=self.weights[columns],
            overlaps=self.overlaps[columns],
            coefficients=self.coefficients[:, columns] * (columns >= 0)[:, None],
            centre=np.where(columns >= 0, self.centre[columns], np.nan),
        )

    def controls(self, sample: Sample) -> np.ndarray:
        """(moment, draw, output), each of mean zero."""
        out = np.empty((2, *sample.values.shape))
        for start in range(0, len(sample.z), _BLOCK):
            v, t, shared = self.frame.read(sample.rows(rows := slice(start, start + _BLOCK)))
            u, s = self.weights @ v, self.weights @ t
            scratch, sums = np.empty((self.coefficients.shape[2], v.shape[1])), np.zeros((2, *u.shape))
            terms.combine(u, s, self.overlaps, shared, self.coefficients, scratch, sums)
            out[:, rows] = sums.mT
        return out

    def decode(self, sample: Sample) -> np.ndarray:
        """A mean m and a variance v for each draw, as (draw, 2, output).

        The expectation of m is the output's, and that of m² + v is its square's.
        """
        first, second = self.controls(sample)
        variance = first * (2 * (sample.values - self.centre) - first) - second
        return np.stack([np.where(np.isnan(variance), np.nan, sample.values - first), variance], axis=1)
