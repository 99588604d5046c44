"""The poster's Gibbs network for sparse coding."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from nsh_pymc._arguments import whole
from nsh_pymc._kernels.gibbs import sparse_sweeps
from nsh_pymc.neural._tree import Seed, as_tree
from nsh_pymc.theory._arguments import as_floats, check_finite, check_positive, require
from nsh_pymc.theory._circuit import as_vector


class SparseCoding:
    """Samples x in ``x ~ Laplace(0, prior_scale)``, ``y ~ N(dictionary @ x, observation_sd²)``.

    Parameters
    ----------
    dictionary
        (input, neuron). It may have more neurons than inputs.
    observation_sd
        One number, or one for each input.
    prior_scale
        One number, or one for each neuron.

    Attributes
    ----------
    feedforward, lateral
        A neuron's conditional law depends on the rest only through ``feedforward @ y + lateral @ x``.
        Neurons with similar features inhibit each other.
    """

    def __init__(
        self, dictionary: ArrayLike, observation_sd: ArrayLike, prior_scale: ArrayLike = 1.0
    ) -> None:
        features = as_floats("dictionary", dictionary)
        require(
            features.ndim == 2 and features.size,
            f"dictionary must be (input, neuron), not of shape {features.shape}.",
        )
        check_finite(dictionary=features)
        check_positive(observation_sd=observation_sd, prior_scale=prior_scale)
        self.feedforward = features.T / as_vector("observation_sd", observation_sd, len(features)) ** 2
        overlap = self.feedforward @ features
        self._precision = overlap.diagonal().copy()
        require(self._precision > 0, "A column of the dictionary is all zero. Remove that neuron.")
        require(np.isfinite(overlap), "dictionary / observation_sd overflows. Rescale the model.")
        self.lateral = np.diag(self._precision) - overlap
        self._scale = as_vector("prior_scale", prior_scale, len(overlap))

    def sample(
        self,
        observation: ArrayLike,
        draws: int = 1000,
        *,
        tune: int = 1000,
        chains: int = 4,
        random_seed: Seed = None,
    ) -> xr.DataTree:
        """Sweep the neurons once for each draw, after `tune` sweeps from a draw of the prior.

        ``posterior["x"]`` is (chain, draw, neuron). Mixing slows as observation_sd falls: check the summary.
        """
        drive = self.feedforward @ as_vector("observation", observation, self.feedforward.shape[1])
        check_finite(observation=drive)
        network = drive, self.lateral, self._precision, 1 / self._scale
        x = np.empty((whole("chains", chains), whole("draws", draws), len(drive)))
        for out, rng in zip(x, np.random.default_rng(random_seed).spawn(chains), strict=True):
            sparse_sweeps(*network, rng.laplace(0, self._scale), whole("tune", tune, 0), rng, out)
        return as_tree(x=(["neuron"], x))
