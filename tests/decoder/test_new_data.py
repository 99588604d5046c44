"""The gradient decoder on a near-Gaussian regression, and when the data change under it."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats
from scipy.special import softmax

import nsh_pymc as nsh
from nsh_pymc._adaptation import decoding
from nsh_pymc._decoding import decoder
from nsh_pymc._drivers.call import Request
from nsh_pymc._native.guard import Guard
from nsh_pymc._results import Fallback

QUIET = {"progressbar": False, "random_seed": 1, "cores": 1}
DESIGN = np.column_stack([np.ones(60), np.linspace(-1, 1, 60)])


def counts(intercept, slope, seed=0):
    return np.random.default_rng(seed).poisson(np.exp(DESIGN @ [intercept, slope]))


FIRST = {"counts": counts(1, 0.3), "wall": -50.0, "beyond": -np.inf}


def exact(data):
    """The mean and sd of both coefficients, on a grid."""
    b = np.stack(np.meshgrid(*[np.linspace(-5, 3, 321)] * 2), axis=-1).reshape(-1, 2)
    logp = b @ (data @ DESIGN) - np.exp(b @ DESIGN.T).sum(1) - (b**2).sum(1) / 2
    mean = (weights := softmax(logp)) @ b
    return mean, np.sqrt(weights @ (b - mean) ** 2)


@pytest.fixture(scope="module")
def regression():
    with pm.Model() as model:
        b = pm.Normal("b", shape=2)
        pm.Poisson("y", pt.exp(DESIGN @ b), observed=pm.Data("counts", FIRST["counts"]))
        pm.Potential("step", pt.switch(b[1] > pm.Data("wall", -50.0), 0, pm.Data("beyond", -np.inf)))
    return nsh.compile(model)


@pytest.fixture
def fitted(regression):
    pm.set_data(FIRST, regression.model)
    regression.sample(10, n=10, decoder="gradient", **QUIET)
    return regression


def on(sampler, **data):
    """What `reuse_tuning` gives the decoder on these data: the posterior, the transport and the decoding."""
    pm.set_data(data, sampler.model)
    kept, outputs = sampler._last, sampler._current_outputs(None)
    request = Request(kept.settings, 10, 4, 1000, None, None, may_retune=False)
    posterior, _ = sampler._bind(request, outputs, Guard(), np.random.default_rng(1))
    return posterior, kept.on(posterior, sampler._version).tuning.choice.transport, kept.tuning.decoding


def adapted(posterior, transport, old):
    return decoding.adapted(posterior, transport, old, np.arange(2))


def assert_accurate_and_covered(tree, data, cost):
    """Each window is read alone, as a run of ten draws would be. A coverage's own error is under 0.01."""
    parts = (tree.isel(draw=slice(i, i + 10), missing_dims="ignore") for i in range(0, 2000, 10))
    short, (mean, sd) = xr.concat([nsh.estimate(part) for part in parts], "window"), exact(data)
    for estimate in short, nsh.estimate(tree):
        assert 10 * np.mean(((estimate["b_mean"] - mean) / sd) ** 2) < cost
        for kind, truth in ("mean", mean), ("sd", sd):
            assert (np.abs(estimate[f"b_{kind}"] - truth) < 1.645 * estimate[f"b_{kind}_se"]).mean() > 0.88


def test_ten_draws_are_worth_ten_thousand_with_safe_errors(fitted):
    assert_accurate_and_covered(fitted.sample(2000, reuse_tuning=True, **QUIET), FIRST["counts"], 0.001)


def test_similar_data_keep_the_decoder_at_few_evaluations(fitted):
    posterior, transport, old = on(fitted, counts=(similar := counts(0.9, 0.5, seed=1)))
    before = posterior.n_evals
    assert adapted(posterior, transport, old).outdated is None
    assert posterior.n_evals - before < 500
    assert_accurate_and_covered(fitted.sample(2000, reuse_tuning=True, **QUIET), similar, 0.002)


def test_very_different_data_outdate_it(fitted):
    assert "of the variance" in adapted(*on(fitted, counts=counts(-3, -1))).outdated


@pytest.mark.parametrize("beyond", [-np.inf, -0.5])
@pytest.mark.parametrize(("sds", "is_near"), [(-0.5, True), (2.5, True), (6.5, False)])
def test_a_wall_or_a_jump_outdates_it_only_when_near(fitted, beyond, sds, is_near):
    mean, sd = exact(FIRST["counts"])
    new = adapted(*on(fitted, wall=mean[1] - sds * sd[1], beyond=beyond))
    if is_near:
        assert "wall" in new.outdated
        assert new.decoder is None and new.fallback == Fallback.WALL
    else:
        assert new.outdated is None and np.isfinite(new.decoder.centre).all()


def test_a_wall_that_comes_near_is_tuned_for(fitted):
    mean, sd = exact(FIRST["counts"])
    pm.set_data({"wall": mean[1] - 0.5 * sd[1]}, fitted.model)
    tree = fitted.sample(2000, reuse_tuning=True, **QUIET)
    assert tree["posterior"].attrs["retuned"]
    truncated = mean[1] + sd[1] * stats.truncnorm(-0.5, np.inf).mean()
    assert nsh.estimate(tree)["b_mean"][..., 1].mean() == pytest.approx(truncated, abs=0.06 * sd[1])


def test_a_wall_that_it_was_fitted_beside_does_not_outdate_it(regression):
    mean, sd = exact(FIRST["counts"])
    pm.set_data(FIRST | {"wall": mean[1] - 2 * sd[1]}, regression.model)
    regression.sample(10, n=10, decoder="gradient", **QUIET)
    given = on(regression, wall=mean[1] - 1.9 * sd[1])
    assert len(given[2].decoder.coordinates.walls) == 1
    assert adapted(*given).outdated is None


def test_a_decoder_that_the_first_release_pickled_is_adapted(fitted):
    """It had no `unexplained`, and its coordinates were a `Frame`."""
    posterior, transport, new = on(fitted, counts=counts(1, 0.3, seed=1))
    assert pickle.loads(b"cnsh_pymc._decoding.decoder\nFrame\n.") is decoder.Coordinates
    old = decoding.Decoding(decoder.Decoder(*new.decoder[:6]), new.fallback)
    assert np.isfinite(adapted(posterior, transport, old).decoder.centre).all()
