"""The error of the log evidence on models with known answers, its standard errors, and what it costs.

    python -m benchmarks.evidence [--seeds 20]

Each function adds its variables to the model in context, and returns the exact log evidence.
"""

import argparse
from time import process_time

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import nsh_pymc as nsh

LOG_SCALES = np.linspace(-9, 3, 1201)


def _over_a_scale(log_likelihood: np.ndarray) -> float:
    """Given on the grid of `LOG_SCALES`, under a HalfNormal(1) prior."""
    prior = stats.halfnorm.logpdf(np.exp(LOG_SCALES)) + LOG_SCALES + np.log(np.diff(LOG_SCALES)[0])
    return float(special.logsumexp(prior + log_likelihood))


def regression() -> float:
    """Twelve coefficients and the noise, under their conjugate prior."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 12))
    y = x @ rng.normal(size=12) + rng.normal(size=80)
    noise = pm.InverseGamma("variance", 3, 2) ** 0.5
    pm.Normal("y", x @ pm.Normal("beta", 0, noise, shape=12), noise, observed=y)
    return stats.multivariate_t(shape=2 / 3 * (np.eye(80) + x @ x.T), df=6).logpdf(y)


def normal_groups() -> float:
    """A centred hierarchy of 150, with a funnel."""
    y = np.random.default_rng(0).normal(0, 1.1, 150)
    pm.Normal("y", pm.Normal("effect", 0, pm.HalfNormal("tau"), shape=150), 1, observed=y)
    return _over_a_scale(stats.norm.logpdf(y[:, None], 0, np.hypot(1, np.exp(LOG_SCALES))).sum(0))


def gamma_groups() -> float:
    """Sixty rates, whose hierarchy the graph does not show."""
    rng = np.random.default_rng(0)
    y, scales = rng.poisson(10 * rng.gamma(3, 0.5, 60)), np.exp(LOG_SCALES)
    pm.Poisson("y", 10 * pm.Gamma("rate", 3, 1 / pm.HalfNormal("scale"), shape=60), observed=y)
    return _over_a_scale(stats.nbinom.logpmf(y[:, None], 3, 1 / (1 + 10 * scales)).sum(0))


def random_walk() -> float:
    """400 steps."""
    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.3, 400).cumsum() + rng.normal(size=400)
    walk = pm.GaussianRandomWalk("walk", sigma=pm.HalfNormal("step"), init_dist=pm.Normal.dist(), shape=400)
    pm.Normal("y", walk, 1, observed=y)
    mean, variance, total, steps = 0.0, 1.0, 0.0, np.exp(2 * LOG_SCALES)
    for seen in y:  # Kalman's filter.
        total += stats.norm.logpdf(seen, mean, np.sqrt(variance + 1))
        mean, variance = mean + variance / (variance + 1) * (seen - mean), variance / (variance + 1) + steps
    return _over_a_scale(total)


def dirichlet() -> float:
    counts = np.array([9, 0, 3, 1, 14, 2, 0])
    pm.Multinomial("y", counts.sum(), pm.Dirichlet("p", np.ones(7)), observed=counts)
    return stats.dirichlet_multinomial.logpmf(counts, np.ones(7), counts.sum())


def unequal_modes() -> float:
    weights, centres, sds = np.array([[0.6, 0.3, 0.1], [-6, 0, 5], [0.3, 1, 0.2]])
    pm.Normal("y", pm.NormalMixture("x", weights, centres, sds), 4, observed=1.0)
    return float(np.log(weights @ stats.norm.pdf(1, centres, np.hypot(sds, 4))))


def ordered() -> float:
    """Three ordered normals, whose sum is seen."""
    x = pm.Normal("x", shape=3, transform=pm.distributions.transforms.ordered, initval=[-1, 0, 1])
    pm.Normal("y", x.sum(), 1, observed=1.0)
    return stats.norm.logpdf(1, 0, 2)


def cut_prior() -> float:
    """A normal prior, which its transform confines to (0, 2)."""
    x = pm.Normal("x", transform=pm.distributions.transforms.Interval(0, 2), initval=1)
    pm.Normal("y", x, 1, observed=1.0)
    inside = np.diff(stats.norm.cdf([0, 2], 0.5, 0.5**0.5)) / np.diff(stats.norm.cdf([0, 2]))
    return stats.norm.logpdf(1, 0, 2**0.5) + np.log(inside[0])


MODELS = (regression, normal_groups, gamma_groups, random_walk, dirichlet, unequal_modes, ordered, cut_prior)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=20)
    seeds, rows = parser.parse_args().seeds, {}
    for define in MODELS:
        with pm.Model():
            exact, sampler, runs = define(), nsh.compile(), []
        sampler.sample(10, evidence=True, quiet=True)
        for seed in range(seeds):
            times = [process_time()]
            for evidence in False, True:
                tree = sampler.sample(evidence=evidence, cores=1, random_seed=seed, quiet=True)
                times.append(process_time())
            own, warned = tree["evidence"], bool(tree["posterior"].attrs["warnings"])
            runs.append(
                [float(own["log_evidence"]) - exact, float(own["log_evidence_se"]), warned, *np.diff(times)]
            )
        error, se, warned, without, within = np.transpose(runs)
        rows[define.__name__] = {
            "rms error": np.sqrt(np.mean(error**2)),
            "mean se": se.mean(),
            "within 2 se": np.mean(np.abs(error) < 2 * se),
            "warned": warned.sum(),
            "added time": np.median(within / without) - 1,
        }
    print(pd.DataFrame(rows).T.to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main()
