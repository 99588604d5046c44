"""What every exact sampler must do. A new kernel adds a row to `SAMPLERS` and to `MOVES`."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import nsh_pymc as nsh
from nsh_pymc._adaptation.chains import new_trace
from nsh_pymc._adaptation.choose import Tuning
from nsh_pymc._adaptation.families import FAMILIES
from nsh_pymc._adaptation.families.family import Choice
from nsh_pymc._drivers.binding import posterior_of
from nsh_pymc._drivers.runs import Chains
from nsh_pymc._kernels.hamiltonian import Hamiltonian
from nsh_pymc._kernels.langevin import SHORTEST_JITTER, Langevin
from nsh_pymc._kernels.linear_gaussian import LinearGaussian
from nsh_pymc._kernels.walnuts import Walnuts
from nsh_pymc._methods import METHODS
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function
from nsh_pymc._transport.affine import affine
from nsh_pymc._transport.mixture import mixture
from nsh_pymc._transport.transport import Transport

SAMPLERS = [
    {},
    {"reparametrize": None},
    {"method": "linear_gaussian"},
    {"method": "linear_gaussian", "precondition": "diagonal"},
    {"coupling": 0.6},
    {"noise": 0.8},
    {"method": "langevin"},
    {"method": "langevin", "precondition": "diagonal"},
    {"method": "langevin", "precondition": "low_rank"},
    {"leapfrog_steps": 1},
    {"step_size": 0.4, "leapfrog_steps": 3},
    {"method": "walnuts"},
    {"target_accept": 0.95, "precondition": "diagonal"},
]
MOVES = [
    LinearGaussian(coupling=-0.3, noise=1.1),
    LinearGaussian(coupling=0.5, noise=0.7, dof=5.0, jitter=0.3),
    Langevin(step_size=0.9),
    Langevin(step_size=0.6, leapfrog_steps=3, compensation=1.0, jitter=0.1),
    # A low tolerance makes many steps halve, and many of those irreversible.
    Hamiltonian(step_size=1.2, leapfrog_steps=2, tolerance=0.1, jitter=0.1),
    Walnuts(step_size=1.2, compensation=1.0, tolerance=0.1, max_depth=5),
    Walnuts(step_size=0.2, compensation=0.0, tolerance=2.0, max_depth=6),
    LinearGaussian(coupling=0.5, noise=0.7, dof=5.0, jitter=0.3, redraw=0.9),
]
# Deliberately a poor fit to the logarithms of the two gammas.
FIT = affine(np.array([5.7, -1.9]), np.array([0.6, 0.3]), np.array([[0.6, 0.8]]), np.array([1.4]))
ROOT = FIT.scale[:, None] * (np.eye(2) + (FIT.stretch - 1) * FIT.basis.T @ FIT.basis)

pytestmark = pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")


def test_each_method_has_its_family():
    assert [family.method for family in FAMILIES] == list(METHODS.values())


def assert_uniform(u):
    """Each coordinate's quantiles are right within the error that 40 chains show."""
    levels = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
    shares = (u[..., None] < levels).mean(1)
    error = shares.std(0, ddof=1) / np.sqrt(len(u))
    assert (np.abs(shares.mean(0) - levels) < 4.5 * error).all()
    assert (error < 0.01).all()


@pytest.mark.parametrize("settings", SAMPLERS, ids=str)
def test_quantiles_are_right(gaussian, skewed, settings):
    laws = [stats.norm(gaussian.mean, gaussian.sd), stats.gamma(skewed.shape, scale=1 / skewed.rate)]
    for target, law in zip((gaussian, skewed), laws, strict=True):
        tree = target.sampler.sample(2500, n=10, chains=40, random_seed=1, progressbar=False, **settings)
        assert_uniform(law.cdf(tree["posterior"]["x"].values))


@pytest.fixture(scope="module")
def wide():
    """200 coordinates with scales over four decades and a common factor; a tenth are heavy-tailed instead."""
    size = np.logspace(-2, 2, 180)
    with pm.Model():
        x = pm.Flat("x", shape=180) / size - 3
        pm.Potential("density", -((x**2).sum() - x.sum() ** 2 / 181) / 2)
        pm.StudentT("t", 12, shape=20)
        return nsh.compile(), stats.norm(3 * size, np.sqrt(2) * size)


@pytest.mark.parametrize("method", ["auto", "linear_gaussian", "langevin", "walnuts"])
def test_two_hundred_dimensions(wide, method):
    sampler, law = wide
    length = 3000 if method == "linear_gaussian" else 800
    draws = sampler.sample(length, chains=40, method=method, random_seed=1, progressbar=False)["posterior"]
    z, t = (draws["x"].values - law.mean()) / law.std(), draws["t"].values
    assert_uniform(np.dstack([stats.norm.cdf(z[..., ::30]), stats.t(12).cdf(t[..., ::10])]))
    assert np.abs(np.dstack([z, t / stats.t(12).std()]).std((0, 1)) - 1).max() < 0.06


@pytest.fixture(scope="module")
def chains_of(skewed):
    def make(move, x, transport=(FIT,)):
        posterior = posterior_of(skewed.sampler._density, None, False, Guard(), np.random.default_rng(0))
        tuning = Tuning("", Choice(move, Transport(transport)), n=1)
        return Chains(posterior, tuning, Transport(transport).inverse(x), Function())

    return make


def assert_invariant(skewed, chains_of, move, labelled, transport=(FIT,)):
    law = stats.gamma(skewed.shape, scale=1 / skewed.rate)
    before = labelled(np.log(law.rvs((6000, 2), random_state=0)))
    chains_of(move, before, transport).advance(trace := new_trace((6000, 3), 2))
    assert np.mean(trace.values[:, 0] != before[:, :2]) > 0.3
    assert stats.kstest(law.cdf(np.exp(trace.values[:, -1])), "uniform").pvalue.min() > 0.005


@pytest.mark.parametrize("move", MOVES, ids=str)
def test_exact_draws_stay_exact(skewed, chains_of, move):
    assert_invariant(skewed, chains_of, move, lambda x: np.pad(x, [(0, 0), (0, 1)]))


def test_jumps_keep_them_exact(skewed, chains_of):
    layer = mixture([FIT, FIT.rescaled(0.5)._replace(mean=FIT.mean + 0.3)], np.array([1.0, 2.0]))

    def labelled(x):
        claims = [
            weight * stats.multivariate_t(fit.mean, (factor * ROOT) @ (factor * ROOT).T, df=14).pdf(x)
            for fit, weight, factor in zip(layer.components(), (1, 2), (1, 0.5), strict=True)
        ]
        return np.column_stack([x, np.random.default_rng(1).random(len(x)) * sum(claims) > claims[0]])

    assert_invariant(skewed, chains_of, MOVES[0], labelled, (layer,))


def log_proposal(move, u, z, to, gradient):
    """The density of a proposal in white coordinates, given the uniform number that sets its jitter."""
    if isinstance(move, LinearGaussian):
        angle = np.arccos(move.coupling) * (SHORTEST_JITTER ** (u / move.jitter) if u < move.jitter else 1)
        variance, dof = move.noise**2 / (1 - move.coupling**2), min(move.dof, 1e8)
        shape = variance * np.sin(angle) ** 2 * (dof + z @ z / variance) / (dof + len(z))
        return stats.multivariate_t(np.cos(angle) * z, shape * np.eye(len(z)), df=dof + len(z)).logpdf(to)
    short = isinstance(move, Langevin) and u < move.jitter
    shrink = 1 - 2 * move.jitter * (1 - u if isinstance(move, Langevin) else u)
    step = move.step_size * (SHORTEST_JITTER ** (u / move.jitter) if short else shrink)
    variance = step**2 * (1 - getattr(move, "compensation", 1) * step**2 / 4)
    return stats.multivariate_normal(z + step**2 / 2 * gradient, variance).logpdf(to)


@pytest.mark.parametrize(
    "given", [MOVES[0], MOVES[1], MOVES[2], {}, {"leapfrog_steps": 1}, {"method": "langevin"}], ids=str
)
def test_acceptance_matches_the_proposal_densities(skewed, chains_of, given):
    """Tuned kernels too, cut to one whole step so that their proposals have a density."""
    move = given
    if isinstance(given, dict):
        skewed.sampler.sample(10, n=10, random_seed=1, progressbar=False, **given)
        move = skewed.sampler._last.tuning.choice.move
        move = move._replace(leapfrog_steps=1, tolerance=1e3) if isinstance(move, Hamiltonian) else move

    def flow(z, to, u):
        x = FIT.mean + ROOT @ z
        gradient = ROOT.T @ (skewed.shape - skewed.rate * np.exp(x))
        return (skewed.shape * x - skewed.rate * np.exp(x)).sum() + log_proposal(move, u, z, to, gradient)

    starts = np.pad(np.random.default_rng(0).normal(FIT.mean, FIT.scale, (40, 2)), [(0, 0), (0, 1)])
    chains = chains_of(move, starts)
    before, uniforms = chains.positions[:, :2], [rng.random() for rng in np.random.default_rng(0).spawn(40)]
    chains.advance(trace := new_trace((40, 1), 0))
    for z, state, u, acceptance in zip(before, chains.states, uniforms, trace.acceptance_rate, strict=True):
        to = state.proposal.z[:2]
        assert acceptance == pytest.approx(
            min(1, np.exp(flow(to, z, u) - flow(z, to, u))), rel=1e-4, abs=1e-9
        )
