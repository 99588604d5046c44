"""A frozen decoder, which turns each draw and its gradient into a better estimate of the moments."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from nsh_pymc._decoding import terms
from nsh_pymc._transport.affine import Affine

_BLOCK = 256  # Draws whose terms stay in cache.
_TAPER_START = 3.0  # In sds beyond the typical radius. A pilot has seen little that lies farther out.


class Sample(NamedTuple):
    """Draws in a chain's own coordinates and their gradients, (draw, d), and the outputs (draw, output)."""

    z: np.ndarray
    gradient: np.ndarray
    values: np.ndarray

    def rows(self, which: slice | np.ndarray) -> "Sample":
        return Sample(*(array[which] for array in self))


class Coordinates(NamedTuple):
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
        """White vectors (draw, d), less their parts along the walls' directions."""
        return white - white @ self.walls.T @ self.walls if len(self.walls) else white

    def directions(self, loadings: np.ndarray) -> np.ndarray:
        """The white directions along which these sums of standardised coordinates grow; both (row, d)."""
        return self.projected(self.fit.stretched(loadings * (self.fit.scale / self.fit.marginal_sd()), 1))

    def partner_directions(self) -> np.ndarray:
        return self.directions(np.equal.outer(self.partners, np.arange(len(self.fit.mean))))

    def whitened(self, z: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A chain's positions and gradients (draw, d), in white coordinates."""
        if self.is_white:
            return z, gradient
        return self.fit.to_white(z), self.fit.stretched(gradient * self.fit.scale, 1)

    def steps(self, white: np.ndarray) -> np.ndarray:
        """White steps (draw, d) in a chain's own coordinates, less any part that leads to a wall."""
        white = self.projected(white)
        return white if self.is_white else self.fit.scale * self.fit.stretched(white, 1)

    def read(self, sample: Sample) -> tuple[np.ndarray, np.ndarray, terms.Common]:
        """Each standardised coordinate v and its score t, (d, draw), and what all outputs share.

        With a the white direction along which v grows, v = a·z and t = a·g. The gradient g is that of the
        density times the taper exp(-b²/2), where b is how far |z| lies beyond the taper's start.
        """
        fit, (z, gradient) = self.fit, self.whitened(sample.z, sample.gradient)
        z, gradient, rank = self.projected(z), self.projected(gradient), z.shape[1] - len(self.walls)
        length = np.sqrt(np.vecdot(z, z))
        beyond = np.maximum(length - np.sqrt(rank) - _TAPER_START, 0)
        pull = beyond / np.maximum(length, _TAPER_START)
        gradient = gradient - pull[:, None] * z
        unit, spread = fit.scale / fit.marginal_sd(), np.sqrt(2.0 * rank)
        v, t = (np.ascontiguousarray((unit * fit.stretched(rows, 1)).T) for rows in (z, gradient))
        common = terms.Common(
            v[self.partners],
            t[self.partners],
            lengths=(self.partner_directions() ** 2).sum(1),
            radial=np.vecdot(z, gradient) + rank,
            radius=(np.vecdot(z, z) - rank) / spread,
            spread=spread,
            taper=np.exp(-(beyond**2) / 2),
            pull=pull,
        )
        return v, t, common


Frame = Coordinates
"""The name under which earlier releases pickled it, in a Sampler."""


class Decoder(NamedTuple):
    """Control variates for each output and for its square about a `centre`.

    Attributes
    ----------
    loadings
        (output, d). They give each output's own coordinate u, as a sum of the standardised coordinates.
    overlaps
        (output, partner + 1). The product of u's direction with each partner's, and last with itself.
    coefficients
        (moment, output, term).
    centre
        (output,). It is NaN for an output that is not decoded.
    landmarks
        A few of the pilot's points, at which the decoder is judged and refitted when the data change.
    unexplained
        (output,). The share of the variance that the controls left there on the data that they were fitted
        to. It is 0 in a decoder that an earlier release pickled.
    """

    coordinates: Coordinates
    loadings: np.ndarray | sparse.csr_array
    overlaps: np.ndarray
    coefficients: np.ndarray
    centre: np.ndarray
    landmarks: np.ndarray
    unexplained: np.ndarray | float = 0.0

    def select(self, columns: np.ndarray) -> "Decoder":
        """For these of its outputs. One at -1 is new, and is not decoded."""
        return self._replace(
            loadings=self.loadings[columns],
            overlaps=self.overlaps[columns],
            coefficients=self.coefficients[:, columns] * (columns >= 0)[:, None],
            centre=np.where(columns >= 0, self.centre[columns], np.nan),
            unexplained=np.broadcast_to(self.unexplained, self.centre.shape)[columns],
        )

    def restricted(self, is_kept: np.ndarray) -> "Decoder":
        """With only these controls (moment, output)."""
        return self._replace(
            coefficients=np.where(is_kept[..., None], self.coefficients, 0),
            centre=np.where(is_kept.any(0), self.centre, np.nan),
        )

    def controls(self, sample: Sample) -> np.ndarray:
        """The sums of terms times coefficients, (moment, draw, output). Each has mean zero."""
        out = np.empty((moments := len(self.coefficients), *sample.values.shape))
        for start in range(0, len(sample.z), _BLOCK):
            v, t, common = self.coordinates.read(sample.rows(rows := slice(start, start + _BLOCK)))
            u, s = self.loadings @ v, self.loadings @ t
            scratch, sums = np.empty((self.coefficients.shape[2], v.shape[1])), np.zeros((moments, *u.shape))
            terms.combine(u, s, self.overlaps, common, self.coefficients, scratch, sums)
            out[:, rows] = sums.mT
        return out

    def decode(self, sample: Sample) -> np.ndarray:
        """A mean m and a variance v for each draw, as (draw, 2, output).

        The expectation of m is the output's, and that of m² + v is its square's. With f the output and
        c1 and c2 its controls, m = f - c1, and v is such that (m - centre)² + v = (f - centre)² - c2.
        """
        first, second = self.controls(sample)
        variance = first * (2 * (sample.values - self.centre) - first) - second
        return np.stack([np.where(np.isnan(variance), np.nan, sample.values - first), variance], axis=1)
