"""Ising models and Hopfield memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nsh_pymc import neural


def test_a_spin_glass_visits_each_state_as_often_as_it_should():
    rng = np.random.default_rng(0)
    couplings, field = np.triu(rng.normal(size=(5, 5)), 1), rng.normal(size=5)
    glass = neural.Ising(couplings + couplings.T + np.eye(5), beta=0.6, field=field)
    exact = glass.enumerate()
    states = exact["spins"].values
    weights = np.exp(-0.6 * np.array([s @ couplings @ s - field @ s for s in states]))
    assert_allclose(exact["probability"], weights / weights.sum())
    assert_allclose(exact["log_partition"], np.log(weights.sum()))

    posterior = glass.sample(30_000, random_seed=1)["posterior"]
    index = (posterior["spins"].values.reshape(-1, 5) > 0) @ 2 ** np.arange(5)
    assert_allclose(np.bincount(index, minlength=32) / len(index), exact["probability"], atol=0.008)
    assert_allclose(posterior["energy"].values.ravel(), exact["energy"].values[index])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, lambda upper: (upper + upper.T).tolist()])
def test_the_antiferromagnetic_chain(form):
    spins = (
        neural.Ising(form(np.eye(40, k=1)), beta=0.8).sample(2000, random_seed=1)["posterior/spins"].values
    )
    correlation = [(spins[..., k:] * spins[..., :-k]).mean() for k in range(1, 5)]
    assert_allclose(correlation, (-np.tanh(0.8)) ** np.arange(1, 5), atol=0.012)


def test_energy_never_rises_at_zero_temperature():
    couplings = np.triu(np.random.default_rng(0).normal(size=(50, 50)))
    energy = neural.Ising(couplings, np.inf).sample(20, tune=0, random_seed=1)["posterior/energy"]
    assert (energy.diff("draw") <= 1e-9).all()
    assert (energy[:, -1] < energy[:, 0]).all()


def test_memory_completes_corrupted_and_partial_cues():
    rng = np.random.default_rng(0)
    patterns = rng.choice([-1, 1], (10, 300))
    for damage in (rng.choice([-1, 1], 300, p=[0.25, 0.75]), np.arange(300) > 200):
        posterior = neural.Hopfield(patterns).recall(patterns[3] * damage, random_seed=1)["posterior"]
        assert_array_equal(posterior["spins"][0, -1], patterns[3])
        assert posterior["overlap"][0, -1, 3] == 1


@pytest.mark.parametrize(("stored", "recalled"), [(60, True), (130, False)])
def test_memory_collapses_under_load(stored, recalled):
    patterns = np.random.default_rng(0).choice([-1, 1], (stored, 600))
    memory = neural.Hopfield(patterns)
    overlap = np.mean(
        [memory.recall(patterns[i], random_seed=i)["posterior/overlap"][0, -1, i] for i in range(8)]
    )
    assert overlap > 0.98 if recalled else overlap < 0.7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: neural.Ising([[0, 1], [2, 0]]), "symmetric"),
        (lambda: neural.Ising([1, 2]), "square"),
        (lambda: neural.Ising([[0, np.nan], [0, 0]]), "finite"),
        (lambda: neural.Ising(np.eye(2), beta=-1), "beta"),
        (lambda: neural.Ising(np.eye(30)).enumerate(), "20 spins"),
        (lambda: neural.Hopfield([[0, 1, 1]]), "bits"),
        (lambda: neural.Hopfield([[1, -1]]).recall([1, 2]), "unknown"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
