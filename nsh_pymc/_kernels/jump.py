"""A jump between the components of a mixture, whose label is the last entry of a point."""

import numpy as np

from nsh_pymc._kernels.state import Chain, copy_point, metropolis
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.target import Target, log_density


@kernel
def jump(
    target: Target, chain: Chain, components: int, with_gradient: bool, rng: np.random.Generator
) -> bool:
    """Propose the same white coordinates in a component drawn at random (Pompe, Holmes and Łatuszyński 2020).

    The present one may be drawn too, or a chain between two equal modes would alternate without fail.
    """
    old, new = chain.current, chain.proposal
    label = np.floor(components * rng.random())
    if label == old.z[-1]:
        return False
    copy_point(old, new)
    new.z[-1] = label
    wanted = new.gradient[: new.gradient.size if with_gradient else 0]
    new.logp[0] = log_density(target, new.z, wanted, chain.n_evals)
    log_ratio = new.logp[0] - old.logp[0]
    moved = log_ratio > -np.inf and metropolis(chain, log_ratio, np.bool_(True), np.nan, rng).moved
    old.z[-1] = new.z[-1] = label if moved else old.z[-1]
    return moved
