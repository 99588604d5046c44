"""Accuracy at the edges, broadcasting, and refusals."""

import subprocess
import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from nsh_pymc import theory


def test_imports_without_pymc_or_numba():
    code = "import sys, nsh_pymc.theory; assert not {'pymc', 'pytensor', 'numba'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("gap", [1, 0.3, 0.0101, 0.0099, 1e-5, 1e-9, 1e-14])
@pytest.mark.parametrize("n", [1, 2, 7, 150])
def test_variances_match_exact_fractions_near_the_edges(sign, gap, n):
    a = Fraction(sign * (1 - gap))
    s = 1 / (1 - a**2)
    g = [(n * (1 - r**2) - 2 * r * (1 - r**n)) / (n * (1 - r)) ** 2 for r in (a, a**2)]
    exact = [float(s * g[0]), float(2 * s**2 * g[1])]
    assert_allclose(theory.moment_cost(float(a), 1, 1, n).variance, exact, rtol=1e-11)


@pytest.mark.parametrize("a", [-0.999999, 0.5, 0.999999])
def test_a_huge_budget_reaches_the_limit(a):
    noise = np.sqrt(2 * (1 - a**2))
    cost = theory.moment_cost(a, noise, 1, [1e15, np.inf])
    assert_allclose(cost.variance[:, 0], [2 * (1 + a) / (1 - a) / 1e15, 0], rtol=1e-6)
    assert_allclose(cost.total, 0.5, rtol=1e-6)
    assert theory.moment_cost(a, noise, 1, np.inf, start=5).total == cost.total[1]


@pytest.mark.parametrize(("a", "start"), [(0.6, None), (-0.7, 2.0), (1.0, -1.0)])
def test_chain_law_matches_the_recursion(a, start):
    steps = np.tril(a ** np.abs(np.subtract.outer(range(6), range(6))))
    shocks = np.full(6, 0.25)
    if start is None:
        shocks[0] /= 1 - a**2
    law = theory.chain_law(a, 0.5, 6, start)
    assert_allclose(law.mean, steps[:, 0] * a * (start or 0))
    assert_allclose(law.covariance, steps * shocks @ steps.T)
    assert_allclose(theory.moment_cost(a, 0.5, 1, 6, start=start).variance[0], law.covariance.mean())


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.floats(0.02, 2), st.floats(0.2, 5), st.integers(1, 3000), st.integers(1, 4), st.sampled_from([-1, 0])
)
def test_no_coupling_beats_the_optimum(noise, sd, n, order, low):
    best = theory.optimal_coupling(noise, sd, n, order, bounds=(low, 1))
    rivals = theory.moment_cost(np.tanh(np.linspace(8 * low, 8, 5001)), noise, sd, n, order).total
    assert theory.moment_cost(best, noise, sd, n, order).total <= rivals.min() * (1 + 1e-9)


@pytest.mark.parametrize(("order", "start"), [(4, None), (2, 1.5)])
def test_no_chain_beats_the_free_optimum(order, start):
    best = theory.optimal_chain(1.3, 12, order, start)
    a, noise = np.linspace(-0.95, 0.95, 30)[:, None], np.linspace(0, 1.5, 30)
    assert best.cost <= theory.moment_cost(a, noise, 1.3, 12, order, start).total.min()
    assert_allclose(theory.moment_cost(best.coupling, best.noise, 1.3, 12, order, start).total, best.cost)


@pytest.mark.parametrize("start", [None, 1.0])
def test_grids_broadcast_by_name(start):
    a = xr.DataArray([0.1, 0.5, 0.8], coords={"a": [0.1, 0.5, 0.8]})
    n = xr.DataArray([2, 10], coords={"n": [2, 10]})
    cost, one = theory.moment_cost(a, 0.5, 1, n, 3, start), theory.moment_cost(0.5, 0.5, 1, 10, 3, start)
    assert cost.bias.dims == ("a", "n", "moment")
    assert_allclose(cost.variance.sel(a=0.5, n=10, moment=2), one.variance[1])
    assert_allclose(cost.total, theory.moment_cost(a.values[:, None], 0.5, 1, n.values, 3, start).total)
    assert_allclose(theory.joint_kl(a, 0.5, 1, n, start)[1, 1], theory.joint_kl(0.5, 0.5, 1, 10, start))
    assert theory.stepwise_kl(a, 0.5, n, 4, start).dims == ("a", "n", "draw")
    assert theory.optimal_coupling(a, 1, n, start=start).dims == ("a", "n")
    assert theory.optimal_chain(1, n, start=start).noise.dims == ("n",)


def test_weights_broadcast_and_ignore_units():
    a = xr.DataArray([-0.5, 0.0, 0.999999], dims="a")
    weights = theory.decoding_weights(theory.chain_law(a, 1e-12, 5).covariance)
    xr.testing.assert_allclose(weights, theory.chain_weights(a, 5), atol=1e-8)
    assert_allclose(theory.decoding_weights(np.diag([1e-20, 1e20])), [1, 1e-40])
    assert_allclose(theory.chain_weights(0.9, 1), [1])


def test_pandas_objects_count_as_arrays():
    covariance, values = np.array([[2, 0.5], [0.5, 1]]), [0.1, 0.2]
    assert_allclose(theory.decoding_weights(pd.DataFrame(covariance)), [0.25, 0.75])
    assert_allclose(theory.cumulant_kl(pd.Series(values)), 0.015)
    cost = theory.moment_cost(pd.Series(values), 1, 1, pd.Series([5, 9]))
    assert_allclose(cost.bias, theory.moment_cost(values, 1, 1, [5, 9]).bias)


def test_cumulants_and_discrepancies():
    poisson = [stats.poisson(2).moment(k) for k in range(1, 7)]
    normal = [stats.norm(2, 2**0.5).moment(k) for k in range(1, 7)]
    both = xr.DataArray([poisson, normal], dims=["law", "k"])
    assert_allclose(theory.cumulants(both), [[2] * 6, [2, 2, 0, 0, 0, 0]], atol=1e-8)
    assert_allclose(theory.cumulant_discrepancy(both, normal), [16, 0], atol=1e-7)
    assert_allclose(theory.moment_discrepancy(poisson[:3], normal[:3]), 4)


def test_gram_charlier_has_the_stated_cumulants():
    x, gaps = np.linspace(-25, 25, 2001), [0.2, -0.3, 0.5, 0.4]
    density = theory.gram_charlier(x, gaps, mean=1, sd=2)
    moments = [np.trapezoid(density * x**k, x) for k in range(5)]
    assert_allclose([moments[0], *theory.cumulants(moments[1:])], [1, 1.2, 3.7, 0.5, 0.4], atol=1e-9)
    long_series = theory.gram_charlier(x, [0.3, 0.2], order=30)
    assert_allclose(long_series, stats.norm(0.3, 1.2**0.5).pdf(x), atol=1e-9)


def test_cumulant_kl_does_not_depend_on_units():
    gaps = np.array([0.1, 0.05, 0.02])
    assert_allclose(theory.cumulant_kl(gaps * 3.0 ** np.arange(1, 4), sd=3), theory.cumulant_kl(gaps))
    assert_allclose(theory.cumulant_kl(np.full(40, 0.1), sd=0.7), theory.cumulant_kl_bound(0.1, sd=0.7))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.moment_cost(1.0, 1, 1, 5), "stationary law"),
        (lambda: theory.moment_cost(0.5, -1, 1, 5), "noise"),
        (lambda: theory.moment_cost(np.nan, 1, 1, 5), "coupling"),
        (lambda: theory.moment_cost(0.5, 1, 0, 5), "target_sd"),
        (lambda: theory.moment_cost(0.5, 1, 1, 2.5), "whole number"),
        (lambda: theory.moment_cost(0.5, 1, 1, 5, order=np.inf), "diverges"),
        (lambda: theory.joint_kl(0.5, 1, 1, np.inf), "finite n"),
        (lambda: theory.optimal_coupling(0.5, 1, 5, bounds=(0.5, 0.2)), "bounds"),
        (lambda: theory.optimal_coupling(0.5, 1, 5, objective="mse"), "objective"),
        (lambda: theory.decoding_weights(np.ones((3, 3))), "singular"),
        (lambda: theory.decoding_weights(np.cov(np.random.default_rng(0).normal(size=(5, 4)))), "singular"),
        (lambda: theory.decoding_weights([[1, 2], [2, 1]]), "positive definite"),
        (lambda: theory.decoding_weights([[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: theory.decoding_weights([1, 0.5]), "square"),
        (lambda: theory.moment_discrepancy([1, 2], [1]), "same number"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
