"""Starting points that are known to be usable."""

from collections.abc import Callable

import numpy as np

from nsh_pymc._adaptation.fit import diagonal
from nsh_pymc._adaptation.kernels.chain import new_record, run
from nsh_pymc._adaptation.kernels.state import Chain, Move
from nsh_pymc._native.target import Function, Target

_JITTERS = (1.0,) * 10 + (0.1, 0.01, 1e-4, 0.0)


def jittered(
    target: Target,
    chain: Chain,
    centres: np.ndarray,
    movable: np.ndarray,
    rng: np.random.Generator,
    explain: Callable[[np.ndarray], str],
) -> np.ndarray:
    """Jitter the `movable` entries of each row until density and gradient are finite. `chain` counts."""
    d, starts = chain.velocity.size, centres.copy()
    fit, move = diagonal(np.zeros(d), np.ones(d)), Move(bool(target.with_gradient.code))
    nothing = new_record((0,), 0)
    for start, centre, mask in zip(starts, centres, movable, strict=True):
        for size in _JITTERS if mask.any() else (0.0,):
            chain.current.x[:] = start[:] = centre + mask * rng.uniform(-size, size, len(centre))
            run(target, fit, move, chain, rng, True, Function(), nothing)
            if np.isfinite(chain.current.logp[0]) and np.isfinite(chain.current.gradient).all():
                break
        else:
            raise ValueError(explain(centre))
    return starts
