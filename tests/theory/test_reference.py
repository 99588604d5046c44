"""The closed forms against independently computed values. a, sigma, tau and x0 are the thesis's symbols."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nsh_pymc import theory

CASES = json.loads(Path(__file__).with_name("reference.json").read_text())


def cases(kind):
    found = [(case["inputs"], case["expected"]) for case in CASES if case["kind"] == kind]
    assert found
    return pytest.mark.parametrize(("given", "expected"), found)


def chain(given):
    return given["a"], given["sigma"], given["tau"], given["n"]


@cases("iid_series")
def test_independent_series(given, expected):
    sd = given["variance"] ** 0.5
    sums = [theory.independent_cost(sd, 1, order) for order in given["orders"]]
    assert_allclose(sums, expected["partial_sums"], rtol=1e-9)
    limit = np.inf if expected["limit"] == "diverges" else expected["limit"]
    assert_allclose(theory.independent_cost(sd, 1, np.inf), limit, rtol=1e-9)


@cases("moment_cost")
def test_moment_cost(given, expected):
    cost = theory.moment_cost(*chain(given), order=given["order"], start=given["x0"])
    assert isinstance(cost.total, float)
    for ours, name in zip(cost, ["cost", "bias", "variance"], strict=True):
        assert_allclose(ours, expected[name], rtol=1e-9, atol=1e-12)


@cases("optimum_fixed_sigma")
def test_best_coupling(given, expected):
    bounds = (0, 1) if given["domain"].startswith("0") else (-1, 1)
    sigma, tau, n = given["sigma"], given["tau"], [*given["n"], np.inf]
    a = theory.optimal_coupling(sigma, tau, n, bounds=bounds)
    assert_allclose(a[:-1], expected["a"], atol=1e-6)
    assert_allclose(abs(a[-1]), expected["n_infinite"]["abs_a"])
    assert_allclose(theory.stationary_variance(a, sigma), [*expected["stationary_variance"], tau**2], 1e-5)
    assert_allclose(theory.moment_cost(a, sigma, tau, n).total, [*expected["cost"], 0], 1e-6, 1e-12)


@cases("optimum_cold_start")
def test_best_coupling_from_a_point(given, expected):
    rest = given["sigma"], given["tau"], given["n"], 2, given["x0"]
    a = theory.optimal_coupling(*rest)
    assert isinstance(a, float)
    assert_allclose(a, expected["a"], atol=1e-5)
    assert_allclose(theory.moment_cost(a, *rest).total, expected["cost"], rtol=1e-9)


@cases("optimum_free")
def test_free_optimum(given, expected):
    best = theory.optimal_chain(given["tau"], float(str(given["n"]).replace("infinite", "inf")))
    if expected["a"] != "any":
        assert_allclose(best.coupling, expected["a"], atol=1e-4)
    assert_allclose(best.noise, expected.get("sigma", np.sqrt(1 - best.coupling**2)), atol=2e-3)
    assert_allclose(best.cost, expected.get("cost", 0), rtol=1e-7)


@cases("joint_kl")
def test_joint_kl(given, expected):
    assert_allclose(theory.joint_kl(*chain(given), start=given["x0"]), expected, rtol=1e-9)
    assert_allclose(theory.stepwise_kl(*chain(given), start=given["x0"]).sum(), expected, rtol=1e-9)


@cases("joint_kl_optimum")
def test_kl_optimum(given, expected):
    rest = given["sigma"], given["tau"], given["n"]
    a = theory.optimal_coupling(*rest, objective="kl")
    assert_allclose(a, expected["abs_a_stationary_start"], atol=1e-6)
    assert_allclose(theory.joint_kl(a, *rest), expected["kl"], rtol=1e-9)
    assert theory.optimal_coupling(*rest, start=1.0, objective="kl") == 0


@cases("decoding_weights")
def test_decoding_weights(given, expected):
    covariance = given.get("covariance")
    if covariance is None:
        a, n, power = given["a"], given["n"], 1 if given["phi"] == "x" else 2
        covariance = power * theory.chain_law(a, np.sqrt(1 - a**2), n).covariance ** power
        assert_allclose(theory.chain_weights(a, n, power=power), expected["weights"], atol=1e-9)
    assert_allclose(theory.decoding_weights(covariance), expected["weights"], atol=1e-9)
    assert_allclose(theory.decoding_variance(covariance), expected["variance"], atol=1e-9)
    assert_allclose(np.mean(covariance), expected["uniform_variance"], atol=1e-9)


@cases("cumulant_kl")
def test_cumulant_kl(given, expected):
    assert_allclose(theory.cumulant_kl(given["eta"], sd=given["q_sd"]), expected["leading_order"], rtol=1e-7)


@cases("cumulant_bound")
def test_cumulant_bound(given, expected):
    assert_allclose(theory.cumulant_kl_bound(0.001), expected["leading_order"], rtol=1e-9)
    assert_allclose(theory.cumulant_kl(np.full(20, 0.001)), expected["leading_order"], rtol=1e-9)
