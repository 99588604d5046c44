"""Each of the filter's rules is missed when it is switched off."""

from functools import cache

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import nsh_pymc as nsh
from benchmarks import filter_starts as starts
from benchmarks import filter_tasks as tasks
from benchmarks import filter_traps as traps
from benchmarks.filter_ablation import CASES, FLOORS, scored, without
from nsh_pymc._filtering.belief.hypotheses import new_hypotheses
from nsh_pymc._filtering.belief.merge import merge, new_merging
from nsh_pymc._filtering.belief.mixture import GaussianSum
from nsh_pymc._filtering.rules import OFF, Rules
from nsh_pymc._filtering.update import allocate
from nsh_pymc._studies._tracking import Volatility, moments

pytestmark = pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")
X = {"x": "x_prev"}

# The case and score that miss a rule, and by at least what factor. That is well below the usual one.
MISSED_BY = {
    "quasi_newton": ("poisson", "evaluations", 1.2),
    "remeasure_ratio": ("kinked", "error", 5),
    "wall_retreats": ("bounded, 1 Gaussian", "silent", 2),
    "starts": ("bounded, 1 Gaussian", "error", 10),
    "negligible": ("jumps", "error", 4),
    "lines_per_success": ("jumps", "error", 5),
    "searches_on_surprise": ("jumps, 1 Gaussian", "error", 1.2),
    "swaps_modes": ("jumps, 1 Gaussian", "error", 1.2),
    "restarts": ("corridor", "error", 2),
    "most_restarts": ("corridor", "error", 2),
    "narrowed": ("growth", "error", 1.2),
    "cubature": ("volatility, n=1", "error", 1.5),
    "heavy_tail": ("outliers", "error", 1.3),
    "gross": ("kinked", "error", 4),
    "hold": ("growth", "error", 4),
    "split_tolerance": ("kinked", "error", 2),
    "tries_rivals": ("kidnapped", "error", 3),
    "recruits": ("kidnapped", "error", 1.3),
    "admits_rivals": ("kidnapped", "error", 3),
    "fading": ("bounded, 1 Gaussian", "lost", 1.5),
    "stranded": ("jumps, 1 Gaussian", "error", 1.2),
    "fit_draws": ("bounded, 1 Gaussian", "silent", 2),
    "least_share": ("volatility, n=10", "error", 3),
    "clips_means": ("outliers, 1 Gaussian", "silent", 1.1),
    "score_memory": ("learning, near", "error", 1.5),
    "bold_gain": ("learning, near", "error", 1.2),
    "lags_information": ("learning, far", "error", 1.0),
    "prior_precision": ("learning, fields", "error", 1.2),
    "informative_steps": ("learning, fields", "error", 1.5),
    "ridge": ("learning, collinear", "error", 1.3),
    "ridge_steps": ("learning, fields", "error", 1.3),
}


# These act where tiles cannot, as in three dimensions. Their cases have one, to be quick, so tiles are off.
BEYOND_TILES = "least_lines", "restarts", "most_restarts", "distinct", "discounts_overlaps"


def setting(rule):
    return without(*["tiles"] * (rule in BEYOND_TILES))


@cache
def usual(case, _):
    return (runs := CASES[case]()), scored(runs)


@pytest.mark.thorough
@pytest.mark.parametrize("rule", MISSED_BY)
def test_a_task_misses_the_rule(rule):
    case, score, factor = MISSED_BY[rule]
    with setting(rule):
        runs, before = usual(case, rule in BEYOND_TILES)
        with without(rule):
            after = scored(runs)
    assert getattr(after, score) + FLOORS[score] > factor * (getattr(before, score) + FLOORS[score])


def run(model, y, previous=X, seed=1, **keywords):
    return nsh.Filter(model, previous, random_seed=seed, **keywords).run({"y": y}, progressbar=False)


@cache
def mirrored():
    """The state or its negative is seen, so each observation has two Gaussian explanations."""
    with pm.Model() as model:
        x = pm.Normal("x", pm.Data("x_prev", 0.0), 0.01)
        pm.NormalMixture("seen", [0.5, 0.5], pt.stack([x, -x]), 0.3, observed=pm.Data("y", 0.0))
    return model


def few_starts():
    """A hypothesis that is impossible costs few evaluations."""
    with pm.Model() as model:
        s = pm.Categorical("s", pt.eye(2)[pm.Data("s_prev", np.array(0))])
        pm.Normal("seen", pm.Normal("x", s), observed=pm.Data("y", 0.0))
    return lambda: run(model, np.zeros(3), {"s": "s_prev"})["sample_stats/n_evals"].sum() < 300


def largest_correction():
    """The evidence of a count of 3, under a vague log rate, is nearer than Laplace's, which is 0.11 off."""
    with pm.Model() as model:
        pm.Poisson("seen", pt.exp(pm.Normal("x", pm.Data("x_prev", 0.0), 1.5)), observed=pm.Data("y", 0))
    exact = np.log(stats.norm(0, 1.5).expect(lambda x: stats.poisson.pmf(3, np.exp(x)), lb=-9, ub=9))
    return lambda: abs(run(model, [3], components=1)["sample_stats/log_evidence"].item() - exact) < 0.09


def components_at_last(steps):
    """The most of any seed, since the search for a second mode is random."""
    trees = (
        run(mirrored(), np.ones(steps), seed=seed, initial={"x": (0.3, 0.6)}, n=30) for seed in range(20)
    )
    return max(tree["sample_stats/n_components"][-1] for tree in trees)


def second_mode_starts_mixture():
    """Two Gaussian modes get a component each."""
    return lambda: components_at_last(1) > 1


def least_lines():
    """A mixture that has never found a second mode still looks for one, at one step in ten."""

    def sd(seed):
        tracker = nsh.Filter(mirrored(), X, initial={"x": (0.3, 0.6)}, components=2, random_seed=seed)
        return tracker.update({"y": 1.0}).sd["x"]

    return lambda: max(map(sd, range(200))) > 0.5


def distinct():
    """They keep them, long after they were found."""
    return lambda: components_at_last(150) > 1


def discounts_overlaps():
    """The mass between two close modes counts once in the evidence."""
    exact = np.log(stats.norm.pdf([0.75, -0.75], 0.1, np.sqrt(1 + 0.01**2 + 0.3**2)).mean())

    def error():
        trees = (
            run(mirrored(), [0.75], seed=seed, initial={"x": (0.1, 1)}, components=8) for seed in range(20)
        )
        return max(tree["sample_stats/log_evidence"].item() for tree in trees) - exact

    return lambda: error() < 0.1


def splits_tails():
    """Spare components make the mean of a skewed belief all but exact."""
    task = tasks.volatility(steps=300)
    mean, sd = Volatility().exact(task.y)
    return lambda: np.mean(((moments(task.run(1, components=8))[0] - mean) / sd) ** 2) < 2e-4


@numba.njit
def merged(*arguments):
    merge(*arguments)


def temper():
    """Of two likely neighbours and an unlikely distant hypothesis, it is the neighbours that merge."""
    hypotheses, one = new_hypotheses(3, 1, 1, 1, 0), np.zeros(1, np.int64)
    hypotheses.used[0], hypotheses.jacobian[:] = 3, 1
    hypotheses.mean[:, 0], hypotheses.log_weight[:] = [0, 1, 20], [0, 0, -12]
    shapes = (2,), (2, 1), (2, 1, 1), (2, 1, 1), (2, 0), (2, 1, 0)
    log_weight, *rest = map(np.zeros, shapes)
    belief = GaussianSum(one.copy(), log_weight, np.zeros(2, np.int64), *rest)

    def survives():
        merged(hypotheses, one, one, 2, 0, new_merging(3, np.zeros(1, bool), allocate.RULES), belief)
        return belief.mean.max() == 20

    return survives


def tiles():
    """Opposite headings that the cells cannot tell apart stay equally likely."""
    world = starts.ring(0, steps=20)
    return lambda: starts.scores(world, initial=(0, 3)).weight < 0.1


def alike():
    """Every alias of a single module of grid cells is kept, though there are more than places."""
    world = starts.grid_cells(0, steps=20, spacings=(40,))
    return lambda: world.run(initial=(0, 40))["sample_stats/n_components"][-1] > 12


def wider():
    """A jump is flagged at once."""
    with pm.Model() as model:
        pm.Normal("seen", pm.Normal("x", pm.Data("x_prev", 0.0), 0.1), observed=pm.Data("y", 0.0))

    def is_flagged():
        with without("tries_rivals"):
            return run(model, [0] * 30 + [30])["sample_stats/lost"][-1]

    return is_flagged


def brief_hold():
    """A brush with a wall does not cost fifty steps of the mixture."""
    world = starts.grid_cells(0)
    return lambda: world.run((world.truth[0], 0))["sample_stats/n_evals"].sum() / len(world.y) < 70


def first_recruits():
    """One Gaussian, which takes any alias of the grid cells at first, soon finds the right one."""
    worlds = [starts.grid_cells(seed, steps=40) for seed in range(16)]

    def is_found(world):
        last = run(world.model, world.y, initial={"x": (0, 40)}, components=1)["filtered/x_mean"].values[-1]
        return world.is_near(last - world.truth[-1])

    return lambda: sum(map(is_found, worlds)) >= 12


def rivals_follow():
    """A rival that starts some way off draws near to the state."""
    with pm.Model() as model:
        x = pm.Normal("x", pm.Data("x_prev", np.zeros(3)), 0.3)
        pm.Normal("seen", x, observed=pm.Data("y", np.zeros(3)))

    def gap():
        tracker = nsh.Filter(model, X, random_seed=1)
        tracker.run({"y": np.zeros((20, 3))}, progressbar=False)
        detector = tracker._engine.workspace.detector
        detector.rival[:3], detector.lead[0], detector.age[0] = 1.0, 10.0, 1
        tracker.run({"y": np.zeros((4, 3))}, progressbar=False)
        return abs(detector.rival[:3]).max()

    return lambda: gap() < 0.5


def rivals_roam():
    """The state is found where the filter has never been, but where the dynamics could have taken it."""
    with pm.Model() as model:
        x = pm.Normal("x", pm.Data("x_prev", 0.0), 0.3)
        fields = 0.05 + 5 * pt.exp(-((x - np.array([0, 40])) ** 2) / 8)
        pm.Poisson("seen", fields, observed=pm.Data("y", np.zeros(2, int)))
    y = np.repeat([[5, 0], [4, 8]], [4000, 1000], axis=0)
    return lambda: run(model, y, components=1)["sample_stats/lost"].any()


def adaptation():
    """The step shrinks until most proposals are accepted at a kink."""
    task = traps.kinked(0)
    return lambda: task.run(1, components=1)["sample_stats/acceptance_rate"][50:].mean() > 0.66


def retreats():
    """A probability that is learned at the edge of its range stays within it."""
    with pm.Model() as model:
        pm.Normal("x", 0.5 * pm.Data("x_prev", 0.0))
        pm.Bernoulli("seen", pm.Data("p", 0.9), observed=pm.Data("y", 0))

    def is_valid():
        try:
            return run(model, np.ones(100), learn="p")["learned/p"].max() <= 1
        except ValueError:
            return False

    return is_valid


CLAIMS = (
    few_starts,
    largest_correction,
    second_mode_starts_mixture,
    distinct,
    discounts_overlaps,
    temper,
    wider,
)
CLAIMS += brief_hold, first_recruits, rivals_follow, rivals_roam
CLAIMS += least_lines, tiles, alike, splits_tails, adaptation, retreats


@pytest.mark.parametrize("claim", CLAIMS)
def test_a_claim_holds_only_with_the_rule_of_its_name(claim):
    holds = claim()
    with setting(claim.__name__):
        assert holds()
        with without(claim.__name__):
            assert not holds()


def test_every_rule_has_a_test_and_can_be_switched_off():
    assert {*MISSED_BY, *(claim.__name__ for claim in CLAIMS)} == set(OFF) == set(Rules._fields)
