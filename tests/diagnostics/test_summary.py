import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

import nsh_pymc as nsh

pytestmark = pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")


def chain(coupling, chains, draws):
    """A stationary chain of mean 0 and sd 1."""
    noise = np.random.default_rng(0).normal(size=(chains, draws))
    noise[:, 1:] *= np.sqrt(1 - coupling**2)
    return lfilter([1], [1, -coupling], noise)


def tree(x):
    return xr.DataTree.from_dict({"posterior": xr.Dataset({"x": (("chain", "draw"), x)})})


def row(x, **keywords):
    return nsh.summary(tree(x), **keywords).loc["x"]


@pytest.mark.parametrize("coupling", [-0.9, -0.3, 0.0, 0.5, 0.9])
def test_columns_match_theory(coupling):
    found = row(5 + 3 * chain(coupling, 4, 25_000), n=10)
    cost = nsh.theory.moment_cost(coupling=coupling, noise=np.sqrt(1 - coupling**2), target_sd=1, n=10).total
    assert found["lag1"] == pytest.approx(coupling, abs=0.01)
    assert found["autocorr_time"] == pytest.approx((1 + coupling) / (1 - coupling), rel=0.2)
    assert found["cost"] == pytest.approx(cost, rel=0.08)
    assert found["relative_cost"] == pytest.approx(cost * 5, rel=0.08)


def test_draws_needed_by_independent_draws():
    found = row(chain(0.0, 4, 25_000))
    assert found[["draws_25", "draws_10", "draws_5"]].to_list() == pytest.approx([4, 10, 20], abs=1)


def test_known_moments_reveal_bias():
    found = row(0.4 + chain(0.0, 4, 5000), n=10, moments={"x": (0, 1)})
    assert found["cost_bias"] == pytest.approx(0.4**2 + 0.4**4 / 2, rel=0.1)
    assert found["draws_10"] == np.inf


def test_short_chains_get_a_cost_and_no_ess():
    slow, fast = (row(chain(coupling, 500, 8)) for coupling in (0.9, 0.0))
    assert slow[["ess_bulk", "ess_tail", "mcse_mean"]].isna().all()
    assert "too short" in slow["notes"]
    assert fast["relative_cost"] == pytest.approx(1, abs=0.15)
    assert slow["relative_cost"] > 4


def test_a_capped_ess_is_withheld():
    found = row(chain(-0.9, 4, 1000))
    assert np.isnan(found["ess_bulk"])
    assert "antithetic" in found["notes"]


def test_a_frozen_chain_is_not_perfect():
    found = row(np.ones((4, 200)))
    assert found[["ess_bulk", "mcse_mean", "relative_cost"]].isna().all()
    assert "frozen" in found["notes"]


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (4, 1), (2, 2)])
def test_tiny_results_have_a_summary(shape):
    x = chain(0.0, *shape)
    assert row(x)["mean"] == pytest.approx(x.mean())


def test_chains_that_disagree_are_reported():
    with pytest.warns(nsh.SamplingWarning, match="not mixed in x"):
        nsh.summary(tree(chain(0.0, 4, 1000) + np.arange(4)[:, None]))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"n": 0}, "n must be"),
        ({"var_names": ["y"]}, "must name some of"),
        ({"moments": {"y": (0, 1)}}, "moments names"),
        ({"moments": {"x": (0, -1)}}, "positive sds"),
    ],
)
def test_bad_requests_name_their_cause(keywords, message):
    with pytest.raises(ValueError, match=message):
        row(chain(0.0, 2, 20), **keywords)


def test_estimates_beat_the_plain_mean():
    x = chain(0.8, 4, 20_000)
    found = nsh.estimate(tree(x), n=10)
    windows = x.reshape(4, -1, 10)
    assert found["x_mean"].values == pytest.approx(windows @ nsh.theory.chain_weights(0.8, 10), abs=0.06)
    assert (found["x_mean"] ** 2).mean() < 0.95 * (windows.mean(2) ** 2).mean()
    assert (found["x_sd"] ** 2).mean() == pytest.approx(1, abs=0.15)
    with pytest.raises(ValueError, match="smaller n"):
        nsh.estimate(tree(x[:, :5]), n=10)


def test_plots_show_the_measurements():
    result = tree(chain(0.8, 4, 5000))
    costs = nsh.plot_cost(result).axes[0].lines
    assert costs[0].get_ydata()[-1] > 3 * costs[-1].get_ydata()[-1]
    weights = nsh.plot_weights(result, n=6).axes[0].lines[0].get_ydata()
    assert weights == pytest.approx(nsh.theory.chain_weights(0.8, 6), abs=0.03)
