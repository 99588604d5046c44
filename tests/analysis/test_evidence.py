import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import nsh_pymc as nsh
from benchmarks import evidence
from nsh_pymc._diagnostics.bridge import bridge

QUIET = {"evidence": True, "random_seed": 1, "progressbar": False}

pytestmark = pytest.mark.filterwarnings("error::nsh_pymc.SamplingWarning")


def assert_near(tree, exact):
    own = tree["evidence"]
    assert abs(own["log_evidence"] - exact) < 4.5 * own["log_evidence_se"] < 0.15


@pytest.mark.parametrize("name", ["normal_groups", "dirichlet", "unequal_modes", "ordered", "cut_prior"])
def test_known_answers(name):
    with pm.Model():
        exact = getattr(evidence, name)()
        assert_near(tree := nsh.sample(**QUIET), exact)
    assert ("to normalise the prior" in tree["evidence"].attrs["note"]) == (name in ("ordered", "cut_prior"))


def test_a_cut_that_depends_on_a_parent_is_normalised_too():
    with pm.Model():
        pm.Normal("x", pm.Normal("centre"), transform=pm.distributions.transforms.log, initval=1)
        assert_near(nsh.sample(**QUIET), 0)


def test_priors_with_transforms_of_their_own_have_unit_mass():
    with pm.Model():
        pm.Uniform("u", -1, pm.HalfNormal("top")), pm.ZeroSumNormal("z", shape=3)
        pm.TruncatedNormal("t", lower=1), pm.LKJCorr("r", n=3, eta=2)
        pm.LKJCholeskyCov("c", n=3, eta=2, sd_dist=pm.LogNormal.dist(0, 0.3))
        assert_near(nsh.sample(**QUIET), 0)


def test_standard_errors_cover_for_correlated_draws():
    rng, scores = np.random.default_rng(0), []
    for _ in range(
        100
    ):  # The target is 3 N(0.5, 1), each of whose draws is repeated, and the proposal N(0, 1).
        draws = np.repeat(rng.normal(0.5, 1, (4, 100)), 5, axis=1), rng.normal(size=1000)
        found = bridge(*(np.log(3) + x / 2 - 1 / 8 for x in draws))
        scores.append((found.log_constant - np.log(3)) / found.standard_error)
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.25


def test_it_changes_no_draw_survives_a_file_and_follows_new_data(line, tmp_path):
    (tree := line.sampler.sample(**QUIET)).to_netcdf(tmp_path / "tree.nc")
    assert_near(xr.load_datatree(tmp_path / "tree.nc"), line.log_evidence(**line.data))
    plain = line.sampler.sample(**QUIET | {"evidence": False})
    xr.testing.assert_equal(tree["posterior"]["beta"], plain["posterior"]["beta"])
    assert_near(line.sampler.sample(reuse_tuning=True, **QUIET), line.log_evidence(**line.data))


def test_poor_overlap_is_said():
    with pm.Model(), pytest.warns(nsh.SamplingWarning, match="evidence cannot be trusted"):
        pm.StudentT("x", 1.5, shape=150)
        nsh.sample(20, tune=100, reparametrize=None, **QUIET)


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.Flat("x"),
        lambda: pm.ICAR("x", W=np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])),
        lambda: pm.Normal("x", transform=pm.distributions.transforms.Interval(5, 6), initval=5.5),
    ],
)
def test_a_prior_of_unknown_mass_is_named(prior):
    with pm.Model(), pytest.warns(nsh.SamplingWarning, match="lacks a constant for x:"):
        pm.Normal("y", prior().sum(), observed=1.0)
        pm.Potential("extra", 0.1 * pm.Normal("other"))
        assert "extra counts as part of the likelihood" in nsh.sample(**QUIET)["evidence"].attrs["note"]


def test_what_has_no_evidence_is_refused(line):
    with pm.Model(), pytest.raises(ValueError, match=r"z is discrete\. Sum it out"):
        pm.Normal("x", pm.Bernoulli("z", 0.5))
        nsh.sample(**QUIET)
    with pytest.raises(ValueError, match="exact draws"):
        line.sampler.sample(exact=False, **QUIET)


def test_bambi_fits_are_compared():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": (x := rng.normal(size=60)), "y": x + rng.normal(size=60)})
    with nsh.replace_pm_sample(**QUIET):
        results = {formula: bmb.Model(formula, frame).fit() for formula in ("y ~ 1", "y ~ x")}
    assert nsh.compare(results).index.tolist() == ["y ~ x", "y ~ 1"]


def result(log_evidence, seen=(1.0, 2.0), warnings=""):
    figures = xr.Dataset({"log_evidence": log_evidence, "log_evidence_se": 0.1})
    groups = {"evidence": figures, "observed_data": xr.Dataset({"y": ("row", list(seen))})}
    return xr.DataTree.from_dict(groups | {"posterior": xr.Dataset(attrs={"warnings": warnings})})


def test_bayes_factors_and_probabilities_carry_their_errors():
    results = {"worse": result(-1000 - np.log(3)), "better": result(-1000.0)}
    table = nsh.compare(results)
    np.testing.assert_allclose(table["probability"], [0.75, 0.25])
    np.testing.assert_allclose(table["probability_se"], 0.75 * 0.25 * 0.1 * 2**0.5)
    np.testing.assert_allclose(
        table.loc["worse", ["log_bayes_factor", "log_bayes_factor_se"]].tolist(), [-np.log(3), 0.02**0.5]
    )
    np.testing.assert_allclose(nsh.compare(results, prior={"worse": 3, "better": 1})["probability"], 0.5)


def test_a_comparison_that_cannot_be_trusted_says_why():
    with pytest.warns(nsh.SamplingWarning, match="different data"):
        nsh.compare({"a": result(0.0), "b": result(1.0, seen=np.log([1, 2]))})
    with pytest.warns(nsh.SamplingWarning, match="b: Not mixed"):
        nsh.compare({"a": result(0.0), "b": result(1.0, warnings="Not mixed")})
    with pytest.raises(ValueError, match="'b' holds no evidence"):
        nsh.compare({"a": result(0.0), "b": xr.DataTree()})
