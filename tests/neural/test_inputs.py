"""Every numeric argument of `theory` and `neural`, in the forms that real data take."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from nsh_pymc import neural, theory

RNG = np.random.default_rng(0)
COVARIANCE, MATRIX = [[2.0, 0.5], [0.5, 1.0]], [[0.5, 0.25], [0.0, 0.5]]
ACTIVITY = neural.LinearCircuit(0.75, 1).sample(12, chains=300, random_seed=1)["posterior/x"].data[..., 0]
ACTIVITY = ACTIVITY.astype(np.float32).astype(float)
CHOSE = ACTIVITY[:, 5] + RNG.logistic(size=300) > 0
CHAIN = {"coupling": [0.5, 0.25], "noise": [1.0, 0.5]}
SCORED = CHAIN | {"target_sd": [1.0, 2.0], "start": [0.5, 1.0]}
MOMENTS = {"moments": [0.0, 1.0], "other_moments": [0.5, 2.0]}
TARGET = {"noise": 0.5, "target_covariance": COVARIANCE}
MAY_BE_MISSING = ("activity", "evidence", "observations", "x")
SMALL = {"chains": 1, "random_seed": 1}


def langevin(observations, initial, **network):
    return neural.LangevinCircuit(**network).run(observations, initial=initial, **SMALL)["posterior/x"]


def sparse(observation, **network):
    return neural.SparseCoding(**network).sample(observation, 5, tune=0, **SMALL)["posterior/x"]


def ising(start, spins, **network):
    model = neural.Ising(**network)
    return model.sample(5, start=start, **SMALL)["posterior/energy"], model.energy(spins)


# Each function, and its numeric arguments, which single precision holds exactly.
CALLS = {
    "stationary_variance": (theory.stationary_variance, CHAIN),
    "chain_law": (lambda **k: theory.chain_law(n=3, **k), CHAIN | {"start": [0.5, 1.0]}),
    "chain_weights": (lambda **k: theory.chain_weights(n=3, **k), {"coupling": [0.5, 0.25]}),
    "moment_cost": (theory.moment_cost, SCORED | {"n": [3.0, 4.0]}),
    "independent_cost": (theory.independent_cost, {"target_sd": [1.0, 2.0], "n": [3.0, 4.0]}),
    "joint_kl": (theory.joint_kl, SCORED | {"n": [3.0, 4.0]}),
    "stepwise_kl": (lambda **k: theory.stepwise_kl(n=3, **k), SCORED),
    "optimal_coupling": (
        theory.optimal_coupling,
        {"noise": [0.5], "target_sd": [1.0], "n": [9.0], "bounds": [-1.0, 1.0]},
    ),
    "optimal_chain": (theory.optimal_chain, {"target_sd": [1.0], "n": [np.inf]}),
    "decoding_weights": (theory.decoding_weights, {"covariance": COVARIANCE}),
    "decoding_variance": (theory.decoding_variance, {"covariance": COVARIANCE}),
    "cumulants": (theory.cumulants, {"moments": [0.5, 2.0]}),
    "moment_discrepancy": (theory.moment_discrepancy, MOMENTS),
    "gram_charlier": (theory.gram_charlier, {"x": [0.5], "gaps": [0.5, 0.25], "mean": [1.0], "sd": [2.0]}),
    "cumulant_kl": (theory.cumulant_kl, {"gaps": [0.5, 0.25], "sd": [2.0]}),
    "cumulant_kl_bound": (theory.cumulant_kl_bound, {"gap": [0.5], "sd": [2.0]}),
    "circuit_cost": (
        theory.circuit_cost,
        TARGET | {"transition": MATRIX, "n": 3.0, "offset": [1.0, 0.0], "start": [1.0, 0.0]},
    ),
    "optimal_circuit": (lambda **k: theory.optimal_circuit(n=3, **k), TARGET),
    "LinearCircuit": (
        lambda **k: neural.LinearCircuit.langevin(**k).sample(5, **SMALL)["posterior/x"],
        TARGET | {"target_mean": [1.0, 2.0]},
    ),
    "LangevinCircuit": (
        langevin,
        {"observation_weights": MATRIX, "observation_sd": [1.0, 2.0], "dynamics": MATRIX, "step_size": 0.5}
        | {"process_covariance": COVARIANCE, "observations": MATRIX, "initial": [1.0, 0.0]},
    ),
    "SparseCoding": (
        sparse,
        {"dictionary": MATRIX, "observation_sd": [1.0, 2.0], "prior_scale": 0.5, "observation": [1.0, 2.0]},
    ),
    "Ising": (
        ising,
        {"couplings": MATRIX, "beta": 0.5, "field": [1.0, 0.0], "start": [1.0, -1.0], "spins": [[1.0, 1.0]]},
    ),
    "Hopfield": (
        lambda patterns, cue: neural.Hopfield(patterns).recall(cue, **SMALL)["posterior/overlap"],
        {"patterns": [[1.0, -1.0, 1.0]], "cue": [1.0, 0.0, 1.0]},
    ),
    "choice_weights": (lambda **k: neural.choice_weights(choices=CHOSE, **k), {"evidence": ACTIVITY}),
    "choice_correlation": (
        lambda **k: neural.choice_correlation(choices=CHOSE, **k),
        {"activity": ACTIVITY, "level": 0.75},
    ),
    "variability": (
        lambda **k: neural.variability(resamples=20, random_seed=1, **k),
        {"activity": ACTIVITY, "decision_times": np.repeat([1.0, 2.0], 150)},
    ),
    "timescale": (
        lambda **k: neural.timescale(resamples=20, random_seed=1, **k),
        {"activity": ACTIVITY, "bin_width": 0.25, "world_timescale": 0.5},
    ),
    "simulate_choices": (
        lambda **k: neural.simulate_choices(5, random_seed=1, **k),
        {"noise": 0.5, "coupling": 0.5, "decision_noise": 0.5, "recording_noise": 0.5},
    ),
}


def outcome(call, **arguments):
    """The result's numbers, or the refusal."""
    try:
        result = call(**arguments)
    except ValueError as error:
        return str(error)
    parts = (
        result.values()
        if isinstance(result, xr.Dataset)
        else result
        if isinstance(result, tuple)
        else [result]
    )
    return np.concatenate([np.ravel(part) for part in parts])


def with_a_gap(value):
    """`value` with its first number missing: as NaN, and then in each other way."""
    gap = np.arange(value.size).reshape(value.shape) == 0
    nan, masked, na = np.where(gap, np.nan, value), np.ma.array(value, mask=gap), np.where(gap, pd.NA, value)
    forms = [masked, na.tolist(), na]
    if value.ndim:
        forms += [list(masked), (pd.Series, pd.DataFrame)[value.ndim - 1](nan).astype("Float64")]
    return nan, forms


@pytest.mark.parametrize("name", CALLS)
def test_each_argument_in_each_form(name):
    call, arguments = CALLS[name]
    expected = outcome(call, **arguments)
    assert not isinstance(expected, str)
    single = {key: np.float32(value) for key, value in arguments.items()}
    np.testing.assert_allclose(outcome(call, **single), expected, rtol=1e-12)

    for key, value in ((key, np.array(value)) for key, value in arguments.items()):
        assert f"{key} is complex" in outcome(call, **arguments | {key: value + 1j}), key

        nan, forms = with_a_gap(value)
        missing = outcome(call, **arguments | {key: nan})
        assert key in missing if isinstance(missing, str) else key in MAY_BE_MISSING
        for form in forms:
            found = outcome(call, **arguments | {key: form})
            assert key in found if isinstance(missing, str) else np.array_equal(found, missing, True), (
                key,
                form,
            )

        # An empty grid gives an empty result. Anything else is refused by name.
        grid = name in dir(theory) and "circuit" not in name
        alone = {k: v[:1] if grid and k in [*SCORED, "n"] else v for k, v in arguments.items()}
        empty = outcome(call, **alone | {key: np.empty((0,) * max(value.ndim, 1))})
        assert key in empty if isinstance(empty, str) else empty.size == 0, (key, empty)


def test_results_have_public_classes():
    assert isinstance(theory.moment_cost(0.5, 1, 1, 3), theory.Cost)
    assert isinstance(theory.chain_law(0.5, 1, 3), theory.Law)
    assert isinstance(theory.optimal_chain(1, np.inf), theory.Optimum)
