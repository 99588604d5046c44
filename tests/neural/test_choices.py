"""Regression weights and correlations of choices."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.discrete.discrete_model import Logit

from nsh_pymc import neural

RNG = np.random.default_rng(0)
EVIDENCE = RNG.normal(size=(600, 4))
CHOSE = EVIDENCE @ [1.0, 0.2, 0.3, 0.9] + RNG.logistic(0.4, size=600) > 0
LENGTHS = RNG.integers(1, 5, 600)
RAGGED = [row[:length] for row, length in zip(EVIDENCE, LENGTHS, strict=True)]
ABSENT = np.arange(4) >= LENGTHS[:, None]


def assert_fit(result, evidence, chose=CHOSE, columns=slice(None)):
    fit = Logit(chose, np.c_[np.ones(len(chose)), evidence]).fit(disp=False)
    assert_allclose([result["intercept"], *result["weight"][columns]], fit.params, rtol=1e-5)
    assert_allclose([result["intercept_stderr"], *result["stderr"][columns]], fit.bse, rtol=1e-5)


@pytest.mark.parametrize(
    "coding",
    [
        CHOSE,
        CHOSE.astype(int).tolist(),
        2.0 * CHOSE - 1,
        np.where(CHOSE, "right", "left"),
        pd.Series(np.where(CHOSE, "b", "a"), dtype="category"),
    ],
)
def test_any_coding_gives_the_plain_regression(coding):
    assert_fit(neural.choice_weights(EVIDENCE, coding), EVIDENCE)


def test_positive_units_and_named_dimensions():
    flipped = xr.DataArray(1e-9 * (EVIDENCE.T + 1000), dims=["time", "trial"])
    result = neural.choice_weights(flipped, np.where(CHOSE, "left", "right"), positive="left")
    assert_allclose(result["weight"] * 1e-9, neural.choice_weights(EVIDENCE, CHOSE)["weight"], rtol=1e-5)


def test_nullable_columns_and_mixed_labels():
    table = pd.DataFrame(EVIDENCE).astype("Float64").mask(EVIDENCE > 2)
    result = neural.choice_weights(table, ["right" if chose else 0 for chose in CHOSE])
    expected = neural.choice_weights(np.where(EVIDENCE > 2, np.nan, EVIDENCE), CHOSE)
    assert_allclose(result["weight"], expected["weight"])


def test_unequal_trials():
    for form in (RAGGED, np.where(ABSENT, np.nan, EVIDENCE), np.ma.array(EVIDENCE, mask=ABSENT)):
        assert_fit(neural.choice_weights(form, CHOSE), EVIDENCE * ~ABSENT)
    from_end = neural.choice_weights(RAGGED, CHOSE, align="end")
    assert_fit(from_end, [np.pad(row, (4 - len(row), 0)) for row in RAGGED])
    assert from_end["time"].values.tolist() == [-3, -2, -1, 0]
    halves = [np.repeat(row / 2, 2).reshape(2, -1).sum(1) for row in RAGGED]
    assert_fit(neural.choice_weights(RAGGED, CHOSE, bins=2), halves)


@pytest.mark.parametrize("trials", [8, 600])
def test_perfect_separation_gives_no_finite_weight(trials):
    with pytest.warns(RuntimeWarning, match="separation"):
        result = neural.choice_weights(EVIDENCE[:trials], EVIDENCE[:trials].sum(1) > 0)
    assert result["weight"].isnull().all()
    assert np.isinf(result["stderr"]).all()


def test_one_long_trial_spoils_only_its_own_bins():
    rows = [np.r_[EVIDENCE[0], 1.0, -2.0], *EVIDENCE[1:]]
    with pytest.warns(RuntimeWarning, match="1 of 600"):
        result = neural.choice_weights(rows, CHOSE)
    assert_fit(result, EVIDENCE[1:], CHOSE[1:], slice(4))
    assert result["weight"][4:].isnull().all()


def test_an_empty_bin_has_no_weight():
    with pytest.warns(RuntimeWarning, match="constant"):
        result = neural.choice_weights(np.c_[EVIDENCE, np.zeros(600)], CHOSE)
    assert_fit(result, EVIDENCE, columns=slice(4))


def test_only_two_raised_edges_count():
    fit = neural.choice_weights(EVIDENCE, CHOSE)  # Uncorrelated evidence leaks nothing into the edges.
    assert max(fit["edge_pvalue"], fit["readout_pvalue"]) < 1e-3
    assert not fit["edge_ambiguous"]
    primacy = EVIDENCE @ [2, 1, 0.5, 0.25] + np.random.default_rng(1).logistic(size=600) > 0
    assert neural.choice_weights(EVIDENCE, primacy)["edge_pvalue"] > 0.5


def test_correlation_is_pearsons_at_each_lag():
    result = neural.choice_correlation(RAGGED, CHOSE).sel(time=-1)
    long = LENGTHS > 1
    expected = stats.pearsonr(EVIDENCE[long, LENGTHS[long] - 2], CHOSE[long].astype(float))
    assert result["trials"] == long.sum()
    assert_allclose(
        result[["correlation", "lower", "upper"]].to_dataarray(),
        [expected[0], *expected.confidence_interval()],
    )


def test_conditions_remove_a_shared_stimulus():
    rng = np.random.default_rng(1)
    stimulus = rng.choice([-1, 1], 4000)
    activity, chose = stimulus[:, None] + rng.normal(size=(4000, 3)), stimulus + rng.normal(size=4000) > 0
    assert (neural.choice_correlation(activity, chose)["correlation"] > 0.4).all()
    assert (abs(neural.choice_correlation(activity, chose, conditions=stimulus)["correlation"]) < 0.05).all()


@pytest.mark.parametrize(
    ("evidence", "choices", "message"),
    [
        (EVIDENCE, CHOSE[1:], "each of the 600"),
        (EVIDENCE, np.ones(600), "exactly two"),
        (EVIDENCE, LENGTHS, "exactly two"),
        (EVIDENCE, [np.nan, *["left"] * 599], "missing"),
        (EVIDENCE, np.ma.masked_array(CHOSE, EVIDENCE[:, 0] > 2), "missing"),
        (pd.DataFrame(EVIDENCE)[::-1], pd.Series(CHOSE), "different orders"),
        (EVIDENCE[:, 0], CHOSE, "one row"),
        (EVIDENCE * np.inf, CHOSE, "finite"),
    ],
)
def test_bad_input_is_named(evidence, choices, message):
    with pytest.raises(ValueError, match=message):
        neural.choice_weights(evidence, choices)
