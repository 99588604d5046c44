"""The moments that the default config gives for the eight schools are those of its model."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from nsh_pymc._pipeline import ROOT
from nsh_pymc._pipeline.yaml_files import read
from nsh_pymc._studies._user import build_model

DATA = pd.read_csv(ROOT / "config/eight_schools.csv")
EFFECT, VARIANCE = DATA["effect"].to_numpy(), DATA["stderr"].to_numpy() ** 2


def given(tau):
    """tau's unnormalised density, and the Gaussian means and variances of mu, tau and theta at that tau."""
    precision = 1 / (VARIANCE + tau**2)
    mu_variance = 1 / (precision.sum() + 5**-2)
    mu, pooling = mu_variance * precision @ EFFECT, VARIANCE * precision
    evidence = stats.multivariate_normal.pdf(EFFECT, cov=np.diag(1 / precision) + 5**2)
    mean = np.r_[mu, tau, pooling * mu + (1 - pooling) * EFFECT]
    variance = np.r_[mu_variance, 0, pooling * tau**2 + pooling**2 * mu_variance]
    return evidence / (1 + (tau / 5) ** 2), mean, variance


def exact_moments():
    """By quadrature over tau."""

    def integral(function):
        return integrate.quad_vec(lambda tau: function(*given(tau)), 0, np.inf)[0]

    total = integral(lambda p, m, v: p)
    mean = integral(lambda p, m, v: p * m) / total
    second = integral(lambda p, m, v: p * ((m - mean) ** 2 + v)) / total
    fourth = integral(lambda p, m, v: p * ((m - mean) ** 4 + 6 * (m - mean) ** 2 * v + 3 * v**2)) / total
    return {"mean": mean, "sd": second**0.5, "kurtosis": fourth / second**2}


@pytest.mark.parametrize("config", ["config.yaml", "smoke.yaml"])
def test_the_given_moments_are_exact(config):
    moments = read(ROOT / "config" / config)["sweeps"]["eight_schools"]["moments"]
    exact = exact_moments()
    np.testing.assert_allclose(exact["mean"][:2], [4.4, 3.6], atol=0.05)  # as in posteriordb
    for key, values in exact.items():
        stated = np.hstack([moments[name][key] for name in moments])
        np.testing.assert_allclose(stated, values[: len(stated)], atol=6e-4)


def test_the_non_centred_form_has_the_same_posterior():
    centred, other = (
        build_model({"model": ROOT / "config/eight_schools.py", "function": name}).compile_logp(
            mode="FAST_COMPILE"
        )
        for name in ("build_model", "non_centred")
    )
    z, shared = np.linspace(-1, 2, 8), {"mu": 2.0, "tau_log__": np.log(3)}
    assert other(shared | {"z": z}) == pytest.approx(centred(shared | {"theta": 2 + 3 * z}) + 8 * np.log(3))
