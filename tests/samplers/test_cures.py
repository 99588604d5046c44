"""The ladder of cures, and what becomes of a failed run's evidence."""

import logging

import numpy as np
import pymc as pm
import pytest

import nsh_pymc as nsh
from benchmarks import honesty
from nsh_pymc._adaptation.cure import Failure, Rung, first_stage, next_rung
from nsh_pymc._adaptation.families import FAMILIES
from nsh_pymc._diagnostics.checks import problems
from nsh_pymc._drivers import call
from nsh_pymc._options import CureOptions, Options
from nsh_pymc._results import Finding
from nsh_pymc._transport.transport import Transport

QUIET = {"random_seed": 1, "progressbar": False}
BLIND = Options().without("screening").without("prior_starts").without("slabs")
"""Leaves a narrow mode for the chains to come upon."""

pytestmark = pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")


def ladder(method, finding, shortfall=1.0, families=FAMILIES):
    """The rungs that a run climbs if it always fails in this way."""
    rungs, rung = [], Rung()
    while rung := next_rung(rung, method, Failure(finding, "", shortfall, None), families, CureOptions()):
        rungs.append(rung)
        method = families[rung.first].method.name
    return rungs


def test_divergences_lead_to_safer_kernels_and_then_to_shorter_steps():
    assert ladder("linear_gaussian", Finding.DIVERGENCES) == [
        Rung(first=1),
        Rung(first=-1, prolonged=1),
        Rung(first=-1, target_accept=0.97, prolonged=2),
    ]
    assert [rung.target_accept for rung in ladder("walnuts", Finding.DIVERGENCES)] == [0.9, 0.97]


@pytest.mark.parametrize(("shortfall", "repeats"), [(2.5, [3, 8]), (10, [8]), (100, [1])])
def test_slow_mixing_leads_to_more_transitions_unless_it_is_hopeless(shortfall, repeats):
    assert [rung.repeats for rung in ladder("walnuts", Finding.SLOW_MIXING, shortfall)] == repeats


def test_a_slow_sweep_gets_more_transitions_before_any_other_cure():
    failure = Failure(Finding.SLOW_MIXING, "", 2.5, None)
    assert next_rung(Rung(), "langevin", failure, FAMILIES, CureOptions(), is_swept=True) == Rung(repeats=3)


def test_a_lone_family_is_never_left():
    rungs = ladder("linear_gaussian", Finding.STUCK_CHAINS, families=FAMILIES[:1])
    assert rungs == [Rung(first=-1, prolonged=1)]


def test_a_cure_is_logged_and_its_reason_is_kept(target, caplog):
    """With the affine fit alone, a funnel mixes so slowly that each draw needs several transitions."""
    sampler, quantiles = target("funnel, 10 dimensions")
    with caplog.at_level(logging.INFO, "nsh_pymc"):
        tree = sampler.sample(reparametrize=None, **QUIET)
    attrs, reasons = tree["posterior"].attrs, tree["posterior"].attrs["cure_reasons"].splitlines()
    assert attrs["method"] == "walnuts" and 1 <= attrs["cures"] == len(reasons) <= 2
    assert "not mixed" in reasons[0] and "transitions a draw" in reasons[0]
    assert (tree["sample_stats"]["repeats"] > 1).all() and tree["posterior"].sizes["draw"] == 1000
    assert honesty.worst_error(tree, quantiles) < honesty.LIMIT
    assert f"Cure 1: {reasons[0]}" in caplog.messages
    assert (table := nsh.summary(tree)).attrs["cures"][0] == f"Cure 1: {reasons[0]}"
    assert "Cure 1" in str(table)


def test_a_mode_that_a_failed_run_found_gets_a_component(target, monkeypatch):
    sampler, _ = target("a narrow mode, 3 dimensions")
    monkeypatch.setattr(sampler, "_options", BLIND)
    runs = [sampler.sample(random_seed=seed, quiet=True)["posterior"] for seed in range(16)]
    cured = [run for run in runs if run.attrs["cures"]]
    is_right = [abs((np.abs(run["x"].values - 1.2) < 0.32).all(-1).mean() - 0.3) < 0.06 for run in cured]
    warned = [bool(run.attrs["warnings"]) for run in cured]
    assert len(cured) >= 4 and all(np.logical_or(is_right, warned))
    assert np.mean(np.greater(is_right, warned)) > 0.75


@pytest.fixture(scope="module")
def needle():
    """No search finds its second mode."""
    with pm.Model():
        x = pm.Flat("x", shape=6)
        pm.Normal("narrow", 0, 1e-5)  # So that a density in white coordinates differs from the model's.
        wide, narrow = (pm.logp(pm.Normal.dist(mean, sd), x).sum() for mean, sd in [(0, 1), (1, 1e-3)])
        pm.Potential("density", pm.math.logaddexp(np.log(0.7) + wide, np.log(0.3) + narrow))
        return nsh.compile()


def after_a_failure_at(centre, sampler, monkeypatch, options):
    """The draws of a call whose first attempt is taken to have stuck about `centre`."""
    x = np.pad(np.random.default_rng(0).normal(centre, 1e-3, (128, 6)), [(0, 0), (0, 2)])

    def with_failure(posterior, *others):
        return first_stage(posterior, *others)._replace(failed=[posterior.evaluate(Transport(), x)])

    monkeypatch.setattr(call, "first_stage", with_failure)
    monkeypatch.setattr(sampler, "_options", options)
    return sampler.sample(**QUIET)["posterior"]


@pytest.mark.thorough
def test_a_result_that_lacks_what_a_failed_run_saw_warns(needle, monkeypatch):
    with pytest.warns(nsh.SamplingWarning, match="lack a region that an earlier attempt found"):
        after_a_failure_at(1, needle, monkeypatch, Options().without("learning"))


def test_what_any_earlier_attempt_saw_is_recovered(needle, monkeypatch):
    draws = after_a_failure_at(1, needle, monkeypatch, Options())
    assert (np.abs(draws["x"] - 1) < 0.01).all("x_dim_0").mean() == pytest.approx(0.3, abs=0.04)
    assert not draws.attrs["warnings"]


def test_a_far_tail_in_which_a_failed_run_stuck_is_not_missed_mass(needle, monkeypatch):
    attrs = after_a_failure_at(-3, needle, monkeypatch, Options()).attrs
    assert not attrs["warnings"] and not attrs["cures"]


def test_the_no_u_turn_kernel_records_its_trees(skewed):
    stats = skewed.sampler.sample(method="walnuts", **QUIET)["sample_stats"]
    depth, steps = stats["tree_depth"].values, stats["n_steps"].values
    assert (depth >= 1).all() and (steps < 2**depth).all() and (steps <= stats["n_evals"]).all()
    assert not stats["reached_max_treedepth"].any() and stats["refused_steps"].mean() < 0.05


def test_trajectories_that_are_cut_short_are_reported(gaussian, monkeypatch):
    """In raw coordinates this Gaussian is thousands of steps long."""
    monkeypatch.setattr(gaussian.sampler, "_options", Options().without("cures"))
    with pytest.warns(nsh.SamplingWarning, match="reached the maximum tree depth"):
        tree = gaussian.sampler.sample(50, method="walnuts", precondition=None, **QUIET)
    assert tree["sample_stats"]["tree_depth"].max() == 10


def test_refused_steps_are_a_finding():
    values = np.random.default_rng(0).normal(size=(4, 100, 1))
    [found] = problems(values, {"refused_steps": np.ones((4, 100))}, str)
    assert found.finding == Finding.REFUSED_STEPS


def test_a_chain_that_creeps_about_in_a_tail_counts_as_stuck():
    values = np.random.default_rng(0).normal(size=(40, 1000, 1))
    distance = np.abs(values[..., 0])
    assert not problems(values, {"distance": distance}, str)
    distance[0, :300] += 6
    assert [found.finding for found in problems(values, {"distance": distance}, str)] == [
        Finding.STUCK_CHAINS
    ]


def test_a_run_that_no_cure_can_save_says_so_early_and_is_not_made_again(caplog, monkeypatch):
    failure = call.failure  # The shortfall of a run of the usual length, without the wait.
    monkeypatch.setattr(call, "failure", lambda *run: failure(*run)._replace(shortfall=100))
    with pm.Model(), caplog.at_level(logging.INFO, "nsh_pymc"):
        pm.Normal("radius", (pm.Normal("x", shape=3) ** 2).sum(), 1e-5, observed=3)
        attrs = nsh.sample(100, tune=50, reparametrize=None, random_seed=0, quiet=True)["posterior"].attrs
    assert caplog.text.index("After warm-up the chains disagree on x") < caplog.text.index("Cure 1")
    assert "No cure is likely to help" in attrs["warnings"] and "have not mixed" in attrs["warnings"]
    assert attrs["cures"] == 0
