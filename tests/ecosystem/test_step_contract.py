"""What PyMC asks of any step method."""

import subprocess
import sys

import cloudpickle
import numpy as np
import pymc as pm
import pytest
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.state import equal_dataclass_values

import nsh_pymc as nsh

QUIET = {"random_seed": 1, "cores": 1, "chains": 1, "compute_convergence_checks": False}


@pytest.fixture(scope="module")
def normal():
    with pm.Model() as model:
        pm.Normal("x")
    return model


def _walk(step, point, length):
    """Every point and statistic, while something else moves `mu`, if the step does not."""
    seen = []
    for _ in range(length):
        point, [stats] = step.step(point)
        seen.append((point, stats))
        if step.stats_dtypes_shapes.get("moved"):
            point = point | {"mu": point["theta"].mean()}
    return point, seen


@pytest.mark.parametrize(
    ("kind", "names"),
    [(nsh.Langevin, ["mu", "tau", "theta"]), (nsh.LinearGaussian, ["tau", "theta"])],
    ids=["alone", "adapting beside others"],
)
def test_sampling_state_replays_draws(schools, kind, names):
    step = kind([schools.model[name] for name in names], model=schools.model)
    step.setup_chain(np.random.default_rng(1), 100, 10)
    point = schools.model.initial_point()
    for length in 30, 90, 10:  # Through the first warm-up, the refits and the end of tuning, and after it.
        before = step.sampling_state
        end, first = _walk(step, point, length)
        after = step.sampling_state
        step.sampling_state = before
        np.testing.assert_equal(_walk(step, point, length)[1], first)
        assert equal_dataclass_values(step.sampling_state, after)
        assert not equal_dataclass_values(before, after)
        point = end
    copy = cloudpickle.loads(cloudpickle.dumps(step))
    np.testing.assert_equal(_walk(copy, point, 10)[1], _walk(step, point, 10)[1])


def test_registered_steps_are_assigned(normal):
    with pm.Model():
        pm.Normal("x", pm.Bernoulli("switch", 0.5))
        STEP_METHODS.extend([nsh.LinearGaussian, nsh.Langevin])
        try:
            stats = pm.sample(10, tune=10, nsh_langevin={"n": 3}, quiet=True, **QUIET)["sample_stats"]
        finally:
            del STEP_METHODS[-2:]
    assert (stats["n"] == 3).all()
    assert "leapfrog_steps" in stats and "coupling" not in stats
    assert nsh.LinearGaussian.competence(normal["x"], True) > pm.NUTS.competence(normal["x"], True)
    assert not nsh.Langevin.competence(normal["x"], False)


def test_an_initial_point_of_another_shape_is_refused(normal):
    with pytest.raises(ValueError, match=r"x the shape \(2,\)"):
        nsh.Langevin(model=normal, initial_point={"x": np.zeros(2)}, compile_kwargs={})


def test_the_progress_bar_counts_divergences(normal, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    step = nsh.Langevin(step_size=1e3, leapfrog_steps=3, precondition=None, model=normal)
    stats = pm.sample(37, tune=5, step=step, model=normal, **QUIET)["sample_stats"]
    assert stats["divergences"].values[0, -1] == stats["diverging"].sum() == 37
    heading, *_, row = capsys.readouterr().out.strip().splitlines()[-3:]
    assert row[heading.index("Divergences") - 2 :].split()[0] == "37"


def test_tune_means_what_it_says(normal):
    step = nsh.LinearGaussian(model=normal)
    trees = [
        pm.sample(1, tune=tune, step=step, model=normal, discard_tuned_samples=False, quiet=True, **QUIET)
        for tune in (64, None)
    ]
    short, default = (tree["warmup_sample_stats"]["n_evals"].values[0] for tree in trees)
    assert (len(short), len(default)) == (64, 1000)
    assert short[0] < default[0] / 2


def test_importing_changes_nothing_in_pymc():
    script = """
import pymc as pm, pytensor
def seen():
    flags = pytensor.config.mode, pytensor.config.cxx, pytensor.config.floatX
    return pm.sample, list(pm.step_methods.STEP_METHODS), flags, set(pytensor.compile.optdb._names)
before = seen()
from nsh_pymc import *
assert seen() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
