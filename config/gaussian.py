"""A shifted, correlated and badly scaled Gaussian, whose moments are known."""

import numpy as np
import pymc as pm


def build_model() -> pm.Model:
    sd = np.array([0.01, 1, 100])
    correlation = np.array([[1, 0.8, -0.3], [0.8, 1, 0], [-0.3, 0, 1]])
    with pm.Model() as model:
        pm.MvNormal("x", mu=[10, -3, 0], chol=sd[:, None] * np.linalg.cholesky(correlation))
    return model
