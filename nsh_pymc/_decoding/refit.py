"""Carrying a decoder over to new data, by a small regression at its landmarks.

Any control keeps a mean of zero on new data, unless they bring a wall near. But they rescale the outputs and
change the posterior's covariance, so that the old coefficients explain less.
"""

import numpy as np

from nsh_pymc._decoding import terms
from nsh_pymc._decoding.decoder import Decoder, Sample
from nsh_pymc._decoding.fit import HELPS

LANDMARKS = 48
"""The pilot draws that a decoder keeps: four for each coefficient of the largest regression."""

_RIDGE = 1e-10  # On standardised regressors, some of which repeat others.


def _regressors(decoder: Decoder, moment: int) -> np.ndarray:
    """Coefficients (regressor, output, term) of a moment's old control, and of the terms that put it right.

    Those are the terms of lowest order, which suffice when one Gaussian becomes another.
    """
    own = decoder.coefficients[moment]
    lowest = np.eye(own.shape[1])[terms.lowest_order(moment, len(decoder.coordinates.partners))]
    return np.concatenate([own[None], lowest[:, None] * own.any(1)[:, None]])


def _regress(y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients (output, regressor) of `y` (draw, output) on `x` (regressor, draw, output), and the share
    of y's variance that they would leave at other draws.

    That share is estimated by generalised cross-validation (Craven and Wahba 1979). The first regressor is
    used alone unless the others leave clearly less, since their coefficients are noisy.
    """
    rows = np.concatenate([x, y[None]]).transpose(2, 0, 1)
    rows = rows - rows.mean(2, keepdims=True)
    sizes = np.sqrt(np.vecdot(rows, rows))
    rows = np.nan_to_num(rows / sizes[..., None], posinf=0, neginf=0)
    gram, count = rows @ rows.mT, len(x)
    products = gram[:, :-1, -1]
    full = np.linalg.solve(gram[:, :-1, :-1] + _RIDGE * np.eye(count), products[..., None])[..., 0]
    alone = products * (np.arange(count) == 0)
    left_full, left_alone = (
        (1 - np.vecdot(fit, products)) / (1 - used / (len(y) - 1)) ** 2
        for fit, used in ((full, count), (alone, 1))
    )
    is_full = left_full < HELPS * left_alone
    coefficients = np.where(is_full[:, None], full, alone) * sizes[:, -1:] / sizes[:, :-1]
    return np.nan_to_num(coefficients, posinf=0, neginf=0), np.where(is_full, left_full, left_alone)


def refitted(decoder: Decoder, sample: Sample) -> tuple[Decoder, np.ndarray]:
    """The decoder for the data that made this `sample` of its landmarks, and the share of each output's cost
    that it leaves there. A control is dropped unless it still explains most of its output.
    """
    bases = np.array([_regressors(decoder, moment) for moment in (0, 1)])
    controls = decoder._replace(coefficients=np.concatenate(bases)).controls(sample)
    first_controls, second_controls = np.split(controls, 2)
    first, first_left = _regress(sample.values, first_controls)
    centre = sample.values.mean(0) - (first_left < HELPS) * np.vecdot(first, first_controls.mean(1).T)
    second, second_left = _regress((sample.values - centre) ** 2, second_controls)
    coefficients = np.einsum("mor,mrot->mot", [first, second], bases, order="C")
    left = np.array([first_left, second_left])
    new = decoder._replace(coefficients=coefficients, centre=centre).restricted(left < HELPS)
    return new, np.where(left < HELPS, left, 1).mean(0)
