"""From a model's density to the posterior that warm-up and the chains see."""

from math import prod

import numpy as np

from nsh_pymc._model.density import Density
from nsh_pymc._model.mixed.density import MixedDensity
from nsh_pymc._model.structure.levels import Hierarchy
from nsh_pymc._native.guard import Guard
from nsh_pymc._posterior.discrete import DiscretePosterior
from nsh_pymc._posterior.posterior import Posterior


def posterior_of(
    density: Density, hierarchy: Hierarchy | None, value_only: bool, guard: Guard, rng: np.random.Generator
) -> Posterior:
    """The model on its data as they are now. It is valid while `guard` lives."""
    sizes = {density.model.values_to_rvs[v].name: prod(density.shapes[v.name]) for v in density.moving}
    target, levels = density.bind(guard, value_only), hierarchy.bind(guard) if hierarchy else []
    arguments = target, sizes, density.width + 1, density.work, levels, guard, rng
    if isinstance(density, MixedDensity):
        return DiscretePosterior(density.bind_factors(guard), density.supports, *arguments)
    posterior = Posterior(*arguments)
    posterior.is_work_known, posterior.prior_draws = density.is_vectorised, density.prior_draws
    posterior.is_log_odds = density.is_log_odds
    return posterior
