"""Ising models, spin glasses and Hopfield memory (Appendix D)."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import logsumexp

from nsh_pymc._arguments import whole
from nsh_pymc._kernels.gibbs import spin_sweeps
from nsh_pymc._results import STAMP
from nsh_pymc.neural._tree import Seed, as_tree
from nsh_pymc.theory._arguments import as_floats, check_finite, require
from nsh_pymc.theory._circuit import as_vector

_MOST_ENUMERATED = 20


class Ising:
    """Spins of ±1 with probability proportional to exp(-beta * energy).

    The energy is the sum over i < j of ``couplings[i, j] * s[i] * s[j]``, less ``field @ s``. As in Eq. D.1,
    a positive coupling makes two spins disagree.

    Parameters
    ----------
    couplings
        A symmetric or upper-triangular matrix, dense or SciPy sparse. Its diagonal is ignored.
    beta
        The inverse temperature. At ``np.inf`` the energy never rises.
    field
        One number, or one for each spin.
    """

    def __init__(self, couplings: ArrayLike, beta: float = 1.0, *, field: ArrayLike = 0.0) -> None:
        shape = np.shape(couplings)
        require(
            len(shape) == 2 and shape[0] == shape[1] > 0, f"couplings must be square, not of shape {shape}."
        )
        matrix = sparse.csr_array(
            couplings if sparse.issparse(couplings) else as_floats("couplings", couplings)
        )
        check_finite(couplings=matrix.data)
        upper, lower = sparse.triu(matrix, 1), sparse.tril(matrix, -1)
        require(
            not lower.count_nonzero() or abs(upper - lower.T).max() <= 1e-6 * abs(matrix).max(),
            "couplings must be symmetric or upper triangular. Use (J + J.T) / 2 or np.triu(J).",
        )
        require(
            np.ndim(beta) == 0 and as_floats("beta", beta) >= 0,
            f"beta must be one number of at least 0, not {beta}.",
        )
        self._couplings = sparse.csr_array(upper + upper.T, dtype=float)
        self._field = as_vector("field", field, shape[0])
        self._beta = float(beta)

    def energy(self, spins: ArrayLike) -> np.ndarray:
        """The energy of states (..., spin)."""
        states = as_floats("spins", spins)
        check_finite(spins=states)
        require(states.shape[-1:] == self._field.shape, f"A state must have {self._field.size} spins.")
        flat = states.reshape(-1, self._field.size)
        return np.einsum("ti,ti->t", flat @ self._couplings / 2 - self._field, flat).reshape(
            states.shape[:-1]
        )

    def sample(
        self,
        draws: int = 1000,
        *,
        tune: int = 1000,
        chains: int = 4,
        start: ArrayLike | None = None,
        random_seed: Seed = None,
    ) -> xr.DataTree:
        """Update every spin in turn for each draw, after `tune` such sweeps from `start` or a random state.

        ``posterior["spins"]`` is (chain, draw, spin) and ``posterior["energy"]`` is (chain, draw). At a low
        temperature a chain stays in one valley, which shows as a large R-hat.
        """
        size, matrix = self._field.size, self._couplings
        given = None if start is None else as_vector("start", start, size)
        require(given is None or np.isin(given, (-1, 0, 1)), "A start or cue holds -1, 1, or 0 for unknown.")
        network = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data, self._beta
        spins = np.empty((whole("chains", chains), whole("draws", draws), size), np.int64)
        for out, rng in zip(spins, np.random.default_rng(random_seed).spawn(chains), strict=True):
            state = (rng.choice([-1, 1], size) if given is None else given).astype(np.int64)
            spin_sweeps(*network, state, matrix @ state - self._field, whole("tune", tune, 0), rng, out)
        return as_tree(spins=(["spin"], spins), energy=([], self.energy(spins)))

    def enumerate(self) -> xr.Dataset:
        """Every state's ``spins``, ``energy`` and ``probability``, and ``log_partition`` (Eq. D.2)."""
        size = self._field.size
        require(size <= _MOST_ENUMERATED, f"Enumeration stops at {_MOST_ENUMERATED} spins. Use sample.")
        require(self._beta < np.inf, "Enumeration needs a finite beta.")
        spins = 2 * (np.arange(2**size)[:, None] >> np.arange(size) & 1) - 1
        energy = self.energy(spins)
        log_partition = logsumexp(-self._beta * energy)
        variables = {
            "spins": (("state", "spin"), spins),
            "energy": ("state", energy),
            "probability": ("state", np.exp(-self._beta * energy - log_partition)),
            "log_partition": log_partition,
        }
        return xr.Dataset(variables, attrs=STAMP)


class Hopfield(Ising):
    """An associative memory of `patterns`, (pattern, spin) of ±1, stored by Hebb's rule (Eq. D.3).

    Recall of random patterns collapses beyond about 0.14 patterns per spin.
    """

    def __init__(self, patterns: ArrayLike, beta: float = np.inf) -> None:
        self._patterns = np.array(as_floats("patterns", patterns), ndmin=2)
        require(self._patterns.size, "patterns is empty. Give at least one pattern.")
        require(self._patterns.ndim == 2, "patterns must be (pattern, spin). Flatten each picture.")
        require(np.abs(self._patterns) == 1, "patterns must hold -1 and 1. Convert bits with 2 * bits - 1.")
        super().__init__(-self._patterns.T @ self._patterns / self._patterns.shape[1], beta)

    def recall(
        self, cue: ArrayLike, sweeps: int = 30, *, chains: int = 1, random_seed: Seed = None
    ) -> xr.DataTree:
        """Run from `cue`, in which 0 means unknown. The last draw is the memory recalled.

        The posterior also has ``overlap``, (chain, draw, pattern), which is 1 for a perfect match.
        """
        start = as_vector("cue", cue, self._field.size)
        tree = self.sample(
            whole("sweeps", sweeps), tune=0, chains=chains, start=start, random_seed=random_seed
        )
        overlap = tree["posterior/spins"].values @ self._patterns.T / self._patterns.shape[1]
        tree["posterior"]["overlap"] = xr.DataArray(overlap, dims=("chain", "draw", "pattern"))
        return tree
