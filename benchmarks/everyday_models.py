"""Eleven everyday posteriors of posteriordb (credit: the Stan developers), as their authors wrote them.

Most are far from Gaussian. Each function adds its variables to the model in context.
"""

from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from benchmarks.posteriors import read


def schools(d: dict) -> None:
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
    pm.Normal("y", theta, d["sigma"].astype(float), observed=d["y"].astype(float))


def radon_slopes(d: dict) -> None:
    alpha = pm.Normal("alpha", pm.Normal("mu_alpha", 0, 10), pm.HalfNormal("sigma_alpha", 1), shape=85)
    beta = pm.Normal("beta", pm.Normal("mu_beta", 0, 10), pm.HalfNormal("sigma_beta", 1), shape=85)
    county = d["county_idx"] - 1
    pm.Normal(
        "y",
        alpha[county] + beta[county] * d["floor_measure"],
        pm.HalfNormal("sigma_y", 1),
        observed=d["log_radon"],
    )


def seeds(d: dict) -> None:
    alpha = pm.Normal("alpha", 0, 1000, shape=4)
    b = pm.Normal("b", 0, pm.Gamma("tau", 1e-3, 1e-3) ** -0.5, shape=21)
    design = np.column_stack([np.ones(21), d["x1"], d["x2"], d["x1"] * d["x2"]])
    pm.Binomial("y", d["N"], logit_p=pt.dot(design, alpha) + b, observed=d["n"])


def rats(d: dict) -> None:
    alpha = pm.Normal("alpha", pm.Normal("mu_alpha", 0, 100), pm.HalfFlat("sigma_alpha"), shape=30)
    beta = pm.Normal("beta", pm.Normal("mu_beta", 0, 100), pm.HalfFlat("sigma_beta"), shape=30)
    rat = d["rat"] - 1
    pm.Normal(
        "y", alpha[rat] + beta[rat] * (d["x"] - 22.0), pm.HalfFlat("sigma_y"), observed=d["y"].astype(float)
    )


def falcons(d: dict) -> None:
    powers = d["year"][:, None] ** np.arange(1, 4)
    trend = pm.Uniform("alpha", -20, 20) + pt.dot(powers, pm.Uniform("beta", -10, 10, shape=3))
    pm.Poisson("y", pt.exp(trend + pm.Normal("eps", 0, pm.Uniform("sigma", 0, 5), shape=40)), observed=d["C"])


def dugongs(d: dict) -> None:
    length = pm.Normal("alpha", 0, 1000) - pm.Normal("beta", 0, 1000) * pm.Uniform("rate", 0.5, 1) ** d["x"]
    pm.Normal("y", length, pm.Gamma("tau", 1e-4, 1e-4) ** -0.5, observed=d["Y"])


def garch(d: dict) -> None:
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1")
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    pm.Potential("flat", pt.log(1 - alpha1))
    first = pt.as_tensor(np.float64(d["sigma1"]) ** 2)
    drive = alpha0 + alpha1 * (d["y"][:-1] - mu) ** 2
    later = pytensor.scan(lambda u, v, b: u + b * v, [drive], [first], [beta1], return_updates=False)
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=d["y"])


def irt(d: dict) -> None:
    theta = pm.Normal("theta", 0, pm.HalfCauchy("sigma_theta", 2), shape=100)
    a = pt.exp(pm.Normal("log_a", 0, pm.HalfCauchy("sigma_a", 2), shape=20))
    b = pm.Normal("b", pm.Normal("mu_b", 0, 5), pm.HalfCauchy("sigma_b", 2), shape=20)
    pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=d["y"])


def recapture(d: dict) -> None:
    logit = pm.math.logit(pm.Uniform("mean_p")) + pm.Uniform("sigma", 0, 5) * pm.Normal("eps", shape=385)
    pm.ZeroInflatedBinomial("y", psi=pm.Uniform("omega"), n=5, p=pm.math.sigmoid(logit), observed=d["y"])


def losses(d: dict) -> None:
    grown = 1 - pt.exp(-((d["t_value"] / pm.LogNormal("theta", 0, 0.5)) ** pm.LogNormal("omega", 0, 0.5)))
    ratio = pm.LogNormal("ratio", pm.Normal("mu", 0, 0.5), pm.LogNormal("sd", 0, 0.5), shape=10)
    cohort = d["cohort_id"] - 1
    premium = d["premium"][cohort].astype(float)
    mean = ratio[cohort] * premium * grown[d["t_idx"] - 1]
    pm.Normal("y", mean, pm.LogNormal("loss_sd", 0, 0.7) * premium, observed=d["loss"].astype(float))


def wells(d: dict) -> None:
    x = np.column_stack([d["dist"] / 100, d["arsenic"], d["educ"] / 4])
    x -= x.mean(0)
    design = np.column_stack([np.ones(len(x)), x, x[:, [0, 0, 1]] * x[:, [1, 2, 2]]])
    pm.Bernoulli("y", logit_p=pt.dot(design, pm.Flat("beta", shape=7)), observed=d["switched"])


MODELS = {
    "schools": ("eight_schools", schools),
    "radon_slopes": ("radon_mn", radon_slopes),
    "seeds": ("seeds_data", seeds),
    "rats": ("rats_data", rats),
    "falcons": ("GLMM_Poisson_data", falcons),
    "dugongs": ("dugongs_data", dugongs),
    "garch": ("garch", garch),
    "irt": ("irt_2pl", irt),
    "recapture": ("Mh_data", recapture),
    "losses": ("loss_curves", losses),
    "wells": ("wells_data", wells),
}
"""Each with the name of its data set."""


def model(database: Path, name: str) -> pm.Model:
    source, define = MODELS[name]
    with pm.Model() as built:
        data = read(database / "posterior_database/data/data", source)
        define({key: np.array(value) for key, value in data.items()})
    return built
