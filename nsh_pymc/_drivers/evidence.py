"""The log marginal likelihood of a run, by bridge sampling through its transport.

In white coordinates the posterior is nearly a standard Gaussian, which is thus a far better proposal than any
Gaussian in the model's own. The transport was frozen before the kept draws, so all of them can be used.
"""

import numpy as np
import pymc as pm
import xarray as xr

from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._diagnostics.bridge import Bridge, bridge
from nsh_pymc._diagnostics.checks import Problem
from nsh_pymc._diagnostics.draws import blocks
from nsh_pymc._drivers.compiled_run import Run
from nsh_pymc._model import normalisation
from nsh_pymc._model.density import Density
from nsh_pymc._model.trees import UNLABELLED
from nsh_pymc._results import STAMP
from nsh_pymc._transport.mixture import Mixture

# Proposals: at least so many, and otherwise this share of the call's evaluations, but no more than its draws.
_LEAST_PROPOSALS, _PROPOSAL_SHARE = 1000, 1 / 3
_LEAST_OVERLAP = 25  # Effective terms. Fewer give a standard error near 0.2, which is itself unreliable.


def check_evidence(settings: Settings, model: pm.Model) -> None:
    """Refuse, before any draw, a run that could give no evidence."""
    if discrete := [v.name for v in model.discrete_value_vars]:
        raise ValueError(
            f"evidence=True needs a continuous model, and {', '.join(discrete)} is discrete. Sum it out, as "
            "pm.Mixture or pymc_extras.marginalize does."
        )
    if not settings.exact or settings.is_raw:
        raise ValueError("evidence=True needs exact draws and a fit: leave out exact and precondition.")


def _bridged(run: Run, rng: np.random.Generator) -> Bridge:
    """The proposal is a standard Gaussian, with a mixture's label drawn by its weights."""
    posterior, transport = run.chains.posterior, run.chains.tuning.choice.transport
    log_weights = transport[-1].log_weight if isinstance(transport[-1], Mixture) else np.zeros(1)
    d, offsets = posterior.d, posterior.d / 2 * np.log(2 * np.pi) - log_weights
    count = max(_LEAST_PROPOSALS, min(int(_PROPOSAL_SHARE * posterior.n_evals), run.trace.lp.size))
    labels, ratios = rng.choice(len(log_weights), count, p=np.exp(log_weights)), []
    posterior.monitor.phase("Finding the evidence")
    for rows in blocks(count, d):
        z = rng.standard_normal((len(labels[rows]), d))
        logp = posterior.evaluate(transport, np.column_stack([z, labels[rows]]), with_gradient=False).logp
        ratios.append(np.where(np.isfinite(logp), logp, -np.inf) + np.vecdot(z, z) / 2)
    at_draws, own_labels = np.moveaxis(run.trace.bridge, 2, 0)
    return bridge(at_draws + offsets[own_labels.astype(int)], np.concatenate(ratios) + offsets[labels])


@np.errstate(all="ignore")
def evidence_of(run: Run, density: Density, rng: np.random.Generator) -> tuple[xr.Dataset, list[Problem]]:
    """The result's group, and the reasons to distrust it."""
    model, found, notes = density.model, [], []
    estimate, error, overlap = _bridged(run, rng)
    if not overlap >= _LEAST_OVERLAP:
        found.append(
            f"The evidence cannot be trusted: the posterior and its fit overlap in only {overlap:.0f} "
            "effective draws, and the error may be far above the standard error. Raise draws and tune."
        )
    unknown, mass = (
        normalisation.of_unknown_mass(model),
        normalisation.log_prior_mass(model, density.shapes, rng),
    )
    if mass is None:
        unknown += normalisation.confined(model)
    elif mass[0]:
        estimate, error = estimate - mass[0], np.hypot(error, mass[1])
        cut = ", ".join(str(rv.name) for rv in normalisation.confined(model))
        notes.append(
            f"{-mass[0]:.4g} was added, to normalise the prior that is left by the transform of {cut}."
        )
    if unknown:
        names = ", ".join(dict.fromkeys(str(rv.name) for rv in unknown))
        found.append(
            f"The evidence lacks a constant for {names}: its "
            "prior in PyMC does not integrate to one. The constant cancels only between models that share "
            "that prior. Otherwise use a proper prior with its default transform, or for an angle, with none."
        )
    if model.potentials:
        potentials = ", ".join(potential.name for potential in model.potentials)
        notes.append(f"The Potential {potentials} counts as part of the likelihood, and is not normalised.")
    figures = {"log_evidence": estimate, "log_evidence_se": error, "overlap": overlap}
    arrays = {name: np.array(value, float) for name, value in figures.items()}
    return UNLABELLED.fill(arrays, STAMP | {"note": " ".join(notes)}), list(map(Problem, found))
