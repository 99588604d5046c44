import numpy as np
import pymc as pm
import pytest

import nsh_pymc as nsh

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])


@pytest.fixture(scope="session")
def _schools():
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.LogNormal("tau", 1, 0.5)
        theta = pm.Normal("theta", mu, tau, dims="school")
        pm.Normal("seen", theta, 10, observed=pm.Data("y", EFFECTS), dims="school")
    return nsh.compile(model)


@pytest.fixture
def schools(_schools):
    """A sampler of a centred hierarchy, whose transport calls the model's compiled prior."""
    pm.set_data({"y": EFFECTS}, _schools.model)
    return _schools
