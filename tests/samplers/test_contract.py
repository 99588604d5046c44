"""What every exact sampler must do. A new sampler adds a row to `SAMPLERS`."""

import numpy as np
import pytest
from scipy import stats

from nsh_pymc._adaptation.kernels.chain import new_record, run
from nsh_pymc._adaptation.kernels.state import Fit, Move, new_chain
from nsh_pymc._model.density import Density
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function

SAMPLERS = [
    {},
    {"method": "linear_gaussian"},
    {"method": "linear_gaussian", "precondition": "diagonal"},
    {"coupling": 0.6},
    {"noise": 0.8},
    {"method": "langevin"},
    {"method": "langevin", "precondition": "diagonal"},
    {"method": "langevin", "precondition": "low_rank"},
    {"leapfrog_steps": 1},
    {"step_size": 0.4, "leapfrog_steps": 3},
]
MOVES = [
    Move(False, coupling=-0.3, noise=1.1),
    Move(False, coupling=0.5, noise=0.7, dof=5.0, jitter=0.3),
    Move(True, step_size=0.9),
    Move(True, step_size=0.6, leapfrog_steps=3, compensation=1.0, jitter=0.1),
]
# Deliberately a poor fit to the logarithms of the two gammas.
FIT = Fit(np.array([5.7, -1.9]), np.array([0.6, 0.3]), np.array([[0.6, 0.8]]), np.array([1.4]))


def assert_uniform(u):
    """Each coordinate's quantiles are right within the error that 40 chains show."""
    levels = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
    shares = (u[..., None] < levels).mean(1)
    error = shares.std(0, ddof=1) / np.sqrt(len(u))
    assert (np.abs(shares.mean(0) - levels) < 4.5 * error).all()
    assert (error < 0.01).all()


@pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")
@pytest.mark.parametrize("settings", SAMPLERS, ids=str)
def test_quantiles_are_right(gaussian, skewed, settings):
    laws = [stats.norm(gaussian.mean, gaussian.sd), stats.gamma(skewed.shape, scale=1 / skewed.rate)]
    for target, law in zip((gaussian, skewed), laws, strict=True):
        tree = target.sampler.sample(2500, n=10, chains=40, random_seed=1, progressbar=False, **settings)
        assert_uniform(law.cdf(tree["posterior"]["x"].values))


@pytest.fixture(scope="module")
def one_step(skewed):
    target = Density(skewed.model).bind(memory := Guard(), value_only=False)
    chain, record, rng = new_chain(np.zeros(2), 2), new_record((1,), 2), np.random.default_rng(0)

    def step(move, x, _memory=memory):
        chain.current.x[:] = x
        run(target, FIT, move, chain, rng, True, Function(), record)
        return record.values[0].copy(), chain.proposal.x.copy(), record.acceptance_rate[0]

    return step


@pytest.mark.parametrize("move", MOVES)
def test_exact_draws_stay_exact(skewed, one_step, move):
    law = stats.gamma(skewed.shape, scale=1 / skewed.rate)
    before = np.log(law.rvs((8000, 2), random_state=0))
    after = np.array([one_step(move, x)[0] for x in before])
    assert np.mean(after != before) > 0.3
    assert stats.kstest(law.cdf(np.exp(after)), "uniform").pvalue.min() > 0.005


@pytest.mark.parametrize("move", [MOVES[0], MOVES[2]])
def test_acceptance_matches_the_proposal_densities(skewed, one_step, move):
    root = FIT.scale[:, None] * (np.eye(2) + (FIT.stretch - 1) * FIT.basis.T @ FIT.basis)
    covariance = root @ root.T

    def flow(x, to):
        logp = (skewed.shape * x - skewed.rate * np.exp(x)).sum()
        if move.langevin:
            drift = move.step_size**2 / 2 * covariance @ (skewed.shape - skewed.rate * np.exp(x))
            return logp + stats.multivariate_normal(x + drift, move.step_size**2 * covariance).logpdf(to)
        centre = FIT.mean + move.coupling * (x - FIT.mean)
        return logp + stats.multivariate_normal(centre, move.noise**2 * covariance).logpdf(to)

    for x in np.random.default_rng(0).normal(FIT.mean, FIT.scale, (20, 2)):
        _, proposal, acceptance = one_step(move, x)
        assert acceptance == pytest.approx(min(1, np.exp(flow(proposal, x) - flow(x, proposal))))
