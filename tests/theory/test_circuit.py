"""The cost of linear circuits, and the search for the best."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_lyapunov
from scipy.optimize import approx_fprime

from nsh_pymc import theory
from nsh_pymc.theory._circuit import standardiser
from nsh_pymc.theory._circuit_search import _cost_and_gradient

TARGET = np.array([[2.0, 0.9, 0.2], [0.9, 1.0, -0.1], [0.2, -0.1, 0.5]])


@pytest.mark.parametrize(("n", "start"), [(1, None), (10, None), (10, 3.0), (np.inf, 3.0)])
def test_one_neuron_is_the_scalar_chain(n, start):
    scalar = theory.moment_cost(0.8, 0.25, 1, n, start=start and start / 2)
    circuit = theory.circuit_cost(0.8, 0.5, 4.0, n, start=start)
    assert_allclose([circuit.total, *circuit.bias], [scalar.total, *abs(scalar.bias)])


@pytest.mark.parametrize("cross_moments", [False, True])
@pytest.mark.parametrize("start", [None, [2.0, -1.0, 0.5, 1.0]])
def test_cost_matches_simulation(cross_moments, start):
    rng = np.random.default_rng(1)
    a, noise, offset = 0.35 * rng.normal(size=(4, 4)), 0.5 * rng.normal(size=(4, 2)), rng.normal(size=4)
    x, states = np.tile(start or np.zeros(4), (60_000, 1)), []
    for _ in range(5 if start else 45):
        x = x @ a.T + offset + rng.normal(size=(len(x), 2)) @ noise.T
        states = [*states[-4:], x[:, :3] - 0.3]
    spectrum, axes = np.linalg.eigh(TARGET)
    z = states @ axes / np.sqrt(spectrum) if cross_moments else states / np.sqrt(np.diag(TARGET))
    gap = (np.einsum("tra,trb->rab", z, z) / 5 - np.eye(3)) * (1 if cross_moments else np.eye(3))
    errors = ((z.mean(0) ** 2).sum(1) + (gap**2).sum((1, 2)) / 2) / 3
    options = {"offset": offset, "target_mean": 0.3, "start": start, "cross_moments": cross_moments}
    exact = theory.circuit_cost(a, noise, TARGET, 5, **options).total
    assert abs(errors.mean() - exact) < 4 * errors.std() / np.sqrt(len(errors))


@pytest.mark.parametrize(("cross_moments", "expected"), [(False, 0.2), (True, 0.3)])
def test_independent_draws(cross_moments, expected):
    root = np.linalg.cholesky(TARGET)
    assert_allclose(theory.circuit_cost(0 * root, root, TARGET, 10, cross_moments=cross_moments)[0], expected)


@pytest.mark.parametrize("cross_moments", [False, True])
def test_the_search_follows_the_true_gradient(cross_moments):
    def cost(flat):
        b = flat.reshape(3, 3)
        a = b @ np.linalg.inv(np.linalg.cholesky(b @ b.T + 0.25 * np.eye(3)))
        return 3 * theory.circuit_cost(a, 0.5, TARGET, 6, cross_moments=cross_moments).total

    b = np.random.default_rng(0).normal(size=(3, 3))
    value, gradient = _cost_and_gradient(b, 0.5, standardiser(TARGET, cross_moments), 6, cross_moments)
    assert_allclose(value, cost(b.ravel()))
    assert_allclose(gradient.ravel(), approx_fprime(b.ravel(), cost), rtol=1e-4, atol=1e-4)


def test_the_best_single_neuron_has_the_best_coupling():
    best = theory.optimal_coupling(0.5, 1, 10, bounds=(-1, 1))
    assert_allclose(theory.optimal_circuit(0.5, 1.0, 10, exact=False), best, atol=1e-4)


def test_an_exact_circuit_keeps_the_target_and_a_free_one_costs_less():
    exact, free = (theory.optimal_circuit(0.3, TARGET, 10, exact=e) for e in (True, False))
    assert_allclose(solve_discrete_lyapunov(exact, 0.09 * np.eye(3)), TARGET, atol=1e-9)
    langevin = np.eye(3) - 0.045 * np.linalg.inv(TARGET)
    costs = [theory.circuit_cost(a, 0.3, TARGET, 10).total for a in (free, exact, langevin)]
    assert costs[0] < costs[1] < costs[2] / 2


def test_a_huge_budget_stops_summing_once_the_circuit_has_forgotten():
    cost = theory.circuit_cost(0.8, 0.6, 1.0, 10**9)
    assert_allclose(cost.variance, theory.moment_cost(0.8, 0.6, 1, 10**9).variance, rtol=1e-10)


def test_impossible_circuits_are_refused():
    with pytest.raises(ValueError, match="no stationary law"):
        theory.circuit_cost(1.1 * np.eye(3), 1, TARGET, 5)
    with pytest.raises(ValueError, match="exact=False"):
        theory.optimal_circuit(1.0, TARGET, 5)
