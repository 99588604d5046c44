"""What the summary prints, and the arguments that it shares with ArviZ."""

import pickle
from importlib import import_module

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import nsh_pymc as nsh
from nsh_pymc._diagnostics.checks import Problem

pytestmark = pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")

SCHOOLS = ["<b>St Paul's</b>", "$5; or $6", "c"]


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture(scope="module")
def tree():
    rng = np.random.default_rng(0)
    draws = {
        "mu": (("chain", "draw"), rng.normal(1000, 0.01, (4, 200))),
        "tau": (("chain", "draw"), rng.lognormal(size=(4, 200))),
        "theta": (("chain", "draw", "school"), rng.normal(size=(4, 200, 3)) + np.arange(3)),
    }
    coords = {"chain": range(4), "draw": range(200), "school": SCHOOLS}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(draws, coords)})


@pytest.fixture
def warned(tree, monkeypatch):
    """A summary with one warning on the whole run, and one on two rows."""
    found = [Problem("Diverged: try again."), Problem("Slow in <i>two</i>: draw more.", (1, 2))]
    monkeypatch.setattr(import_module("nsh_pymc._diagnostics.summary"), "problems", lambda *_: found)
    return nsh.summary(tree, n=10)


def test_the_print_fits_and_hides_no_diagnostic(tree):
    table = nsh.summary(tree, n=10, var_names=["mu", "tau"])
    text = str(table)
    header, mu = (line.split() for line in text.splitlines()[:2])
    assert max(map(len, text.splitlines())) <= 80
    assert {"mean", "sd", "ess_bulk", "r_hat", "cost"} <= set(header)
    assert all(name in text for name in table.columns.drop("notes"))
    assert mu[1] == f"{table.loc['mu', 'mean']:.4f}"  # A narrow posterior keeps its digits.
    assert table.loc["mu", "mean"] == pytest.approx(tree["posterior"]["mu"].mean().item(), rel=1e-14)


@pytest.mark.parametrize(("tuned_for", "shows_cost"), [(None, False), (200, False), (10, True)])
def test_costs_give_way_to_the_usual_diagnostics_unless_there_is_a_budget(tree, tuned_for, shows_cost):
    tree = tree.copy()
    if tuned_for:
        tree["sample_stats"] = xr.Dataset({"n": (("chain", "draw"), np.full((4, 200), tuned_for))})
    table = nsh.summary(tree)
    printed = set(str(table.head(3)).split("Other columns")[0].split())
    assert ("cost" in printed) == shows_cost
    assert shows_cost or {"ess_tail", "mcse_mean"} <= printed
    assert table["cost"].notna().all()


def test_warnings_go_to_their_rows_and_print_once(warned):
    assert warned["notes"].str.contains("Diverged").all()
    assert warned["notes"].str.contains("Slow").to_list() == [False, True, True, False, False]
    text = str(warned)
    assert max(map(len, text.splitlines())) <= 80
    assert text.count("Diverged: try again.") == text.count("draw more.") == 1
    assert "Slow" not in str(warned.loc[["mu"]])
    assert "Slow" in str(warned.sort_values("mean").head(1))


def test_rows_cut_from_the_print_keep_their_warnings(warned):
    with pd.option_context("display.max_rows", 2):
        text = " ".join(str(warned).split())
    assert "draw more. (Not shown: tau, theta[" in text
    assert "2 of 5 rows" in text


def test_names_stay_text_in_a_notebook(warned):
    page = warned._repr_html_()
    assert "<b>" not in page and "<i>" not in page
    assert "&lt;b&gt;St Paul" in page and "&lt;i&gt;two" in page


def test_what_is_made_from_a_summary_behaves_as_in_pandas(warned):
    plain = pd.DataFrame(warned)
    for change in [
        lambda t: t.T,
        lambda t: t.describe(),
        lambda t: t.iloc[:0],
        lambda t: t.reset_index(),
        lambda t: t.set_index("notes", append=True),
        lambda t: t[["mean", "mean"]],
        lambda t: t[["notes"]],
        lambda t: t.isna(),
        lambda t: t.reindex(["mu", "absent"]),
        lambda t: t.groupby("notes").agg(["min", "max"]),
        lambda t: pd.concat([t, t], keys=["a", "b"]),
        lambda t: pickle.loads(pickle.dumps(t)),
    ]:
        changed = change(warned)
        pd.testing.assert_frame_equal(pd.DataFrame(changed), change(plain))
        assert str(changed) and "<table" in changed._repr_html_()
    assert warned.to_csv() == plain.to_csv()
    assert str(warned[["draws_5", "lag1"]]).split()[:2] == ["draws_5", "lag1"]
    assert "mine" in str(warned.assign(mine=1.0)).split("\n\n[1]")[0]
    assert str(round(warned.loc["tau", "mean"], 7)) in str(warned.round(7))


@pytest.mark.parametrize(
    "keywords",
    [
        {"var_names": ["~theta"]},
        {"var_names": "ta", "filter_vars": "like"},
        {"var_names": ["~^t"], "filter_vars": "regex"},
        {"coords": {"school": ["c", SCHOOLS[0]]}},
        {"coords": {"school": "c", "chain": [0, 2], "draw": slice(50, None)}},
        {"ci_prob": 0.5, "ci_kind": "hdi"},
        {"round_to": 1},
        {"round_to": "3g"},
        *({"kind": kind} for kind in ("stats", "diagnostics", "all_median", "mc_diagnostics")),
    ],
    ids=str,
)
def test_arguments_mean_what_they_do_in_arviz(tree, keywords):
    theirs = az.summary(tree, **{"round_to": "none"} | keywords).astype(float)
    ours = nsh.summary(tree, **keywords)
    pd.testing.assert_frame_equal(pd.DataFrame(ours.iloc[:, : theirs.shape[1]]), theirs)
    assert ("cost" in ours) == (keywords.get("kind") not in ("stats", "mc_diagnostics"))


def test_coords_select_from_the_moments_too(tree):
    keywords = {"n": 10, "moments": {"theta": ([0, 1, 5], 1)}}
    whole, part = nsh.summary(tree, **keywords), nsh.summary(tree, coords={"school": ["c"]}, **keywords)
    assert part.loc["theta[c]", "cost"] == pytest.approx(whole.loc["theta[c]", "cost"])
    assert part.loc["theta[c]", "cost_bias"] > 9


def test_arviz_settings_do_not_change_the_numbers(tree):
    with az.rc_context({"data.sample_dims": ("sample",), "data.index_origin": 1, "stats.round_to": 1}):
        table = nsh.summary(tree, var_names=["~mu"])
    pd.testing.assert_frame_equal(table, nsh.summary(tree, var_names=["~mu"]))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"kind": "most"}, "kind must be"),
        ({"ci_prob": 95}, "between 0 and 1"),
        ({"round_to": "two"}, "round_to must be"),
        ({"order": 1000}, "at most 20"),
        ({"filter_vars": "glob"}, "filter_vars must be"),
        ({"var_names": "(", "filter_vars": "regex"}, "regular expression"),
        ({"var_names": "zz", "filter_vars": "like"}, "must name some of"),
        ({"var_names": []}, "must name some of"),
        ({"coords": {"college": ["c"]}}, "some of the dims"),
        ({"coords": {"school": ["z"]}}, "lacks some"),
        ({"coords": {"draw": []}}, "selects nothing"),
    ],
)
def test_bad_arguments_name_their_cause(tree, keywords, message):
    with pytest.raises(ValueError, match=message):
        nsh.summary(tree, **keywords)
