"""PyMC versions of nine posteriordb posteriors (credit: the Stan developers), and their reference draws."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr


def eight_schools(d: dict) -> None:
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8))
    pm.Normal("y", theta, d["sigma"], observed=d["y"])


def kidiq(d: dict) -> None:
    beta = pm.Flat("beta", shape=2)
    pm.Normal("y", beta[0] + beta[1] * d["mom_iq"], pm.HalfCauchy("sigma", 2.5), observed=d["kid_score"])


def blr(d: dict) -> None:
    beta = pm.Normal("beta", 0, 10, shape=int(d["D"]))
    pm.Normal("y", d["X"] @ beta, pm.HalfNormal("sigma", 10), observed=d["y"])


def ark(d: dict) -> None:
    k, y = int(d["K"]), d["y"]
    lags = np.column_stack([y[k - lag : -lag] for lag in range(1, k + 1)])
    mean = pm.Normal("alpha", 0, 10) + lags @ pm.Normal("beta", 0, 10, shape=k)
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=y[k:])


def diamonds(d: dict) -> None:
    x = d["X"][:, 1:] - d["X"][:, 1:].mean(0)
    mean = pm.StudentT("Intercept", nu=3, mu=8, sigma=10) + x @ pm.Normal("b", shape=x.shape[1])
    pm.Normal("y", mean, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=d["Y"])


def nes(d: dict) -> None:
    ages = [d["age_discrete"] == group for group in (2, 3, 4)]
    ones = np.ones(int(d["N"]))
    x = np.column_stack([ones, d["real_ideo"], d["race_adj"], *ages, d["educ1"], d["gender"], d["income"]])
    pm.Normal("y", x @ pm.Flat("beta", shape=9), pm.HalfFlat("sigma"), observed=d["partyid7"])


def gp_regr(d: dict) -> None:
    rho, alpha, sigma = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2), pm.HalfNormal("sigma", 1)
    x = d["x"]
    cov = alpha**2 * pt.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + sigma * np.eye(len(x))
    pm.MvNormal("y", np.zeros(len(x)), cov, observed=d["y"])


def gauss_mix(d: dict) -> None:
    mu = pm.Normal("mu", 0, 2, shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    pm.NormalMixture("y", pt.stack([theta, 1 - theta]), mu, sigma, observed=d["y"])


def radon(d: dict) -> None:
    z, beta = pm.Normal("z", shape=int(d["J"])), pm.Normal("beta", 0, 10, shape=2)
    county = pm.Normal("mu_alpha", 0, 10) + pm.HalfNormal("sigma_alpha", 1) * z
    mean = county[d["county_idx"].astype(int) - 1] + beta[0] * d["log_uppm"] + beta[1] * d["floor_measure"]
    pm.Normal("y", mean, pm.HalfNormal("sigma_y", 1), observed=d["log_radon"])


POSTERIORS = {
    "eight_schools-eight_schools_noncentered": eight_schools,
    "kidiq-kidscore_momiq": kidiq,
    "sblrc-blr": blr,
    "arK-arK": ark,
    "diamonds-diamonds": diamonds,
    "nes2000-nes": nes,
    "gp_pois_regr-gp_regr": gp_regr,
    "low_dim_gauss_mix-low_dim_gauss_mix": gauss_mix,
    "radon_all": radon,
}


def read(folder: Path, name: str) -> dict:
    with zipfile.ZipFile(folder / f"{name}.json.zip") as archive:
        return json.loads(archive.read(f"{name}.json"))


def model(database: Path, name: str) -> pm.Model:
    data = read(database / "posterior_database/data/data", name.split("-")[0])
    with pm.Model() as built:
        POSTERIORS[name]({key: np.array(value, float) for key, value in data.items()})
    return built


def reference(database: Path, name: str) -> dict[str, np.ndarray]:
    """Reference draws by variable, each (draw, element). Radon has none, so a long NUTS run stands in."""
    if name == "radon_all":
        options = {"target_accept": 0.9, "random_seed": 0, "progressbar": False}
        posterior = pm.sample(10_000, chains=4, model=model(database, name), **options)["posterior"]
        return {str(variable): x.values.reshape(40_000, -1) for variable, x in posterior.items()}
    chains = read(database / "posterior_database/reference_posteriors/draws/draws", name)
    columns: dict[str, list[np.ndarray]] = {}
    for label in chains[0]:
        columns.setdefault(label.split("[")[0], []).append(np.concatenate([c[label] for c in chains]))
    return {variable: np.column_stack(draws) for variable, draws in columns.items()}


def standardise(tree: xr.DataTree, truth: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Draws (chain, draw, element) in units of the reference; and the cost of one independent draw."""
    exact = np.hstack(list(truth.values()))
    mean, sd = exact.mean(0), exact.std(0)
    draws = [tree["posterior"][name].values for name in truth]
    z = np.concatenate([x.reshape(*x.shape[:2], -1) for x in draws], axis=2)
    return (z - mean) / sd, 1 + (((exact - mean) / sd) ** 2).var(0) / 2


def relative_cost(tree: xr.DataTree, truth: dict[str, np.ndarray], w: int) -> np.ndarray:
    """Each element's cost in windows of w draws, over that of independent draws."""
    z, single = standardise(tree, truth)
    windows = z[:, : z.shape[1] // w * w].reshape(-1, w, z.shape[2])
    return (windows.mean(1) ** 2 + ((windows**2).mean(1) - 1) ** 2 / 2).mean(0) * w / single
