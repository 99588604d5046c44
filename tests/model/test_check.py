"""The run-time check of our compiler: it finds errors that are planted, and none where there are none."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import nsh_pymc as nsh
from nsh_pymc._compiler.check import Schedule
from nsh_pymc._compiler.simd import derivatives, emit, known
from nsh_pymc._model.density import Density
from nsh_pymc._model.mixed import density as mixed
from nsh_pymc._model.outputs import Outputs
from nsh_pymc._native.guard import Guard

Y = np.random.default_rng(0).normal(size=40)


@pytest.fixture
def wrong_sine(monkeypatch):
    """Makes the compiled sine too large by `error`, for arguments above `beyond`."""
    right = emit.elementwise

    def plant(error=1e-5, beyond=-np.inf):
        def wrong(op, args, processor):
            result = right(op, args, processor)
            return (args[0] > beyond).select(result + error, result) if op == "sin" else result

        monkeypatch.setattr(emit, "elementwise", wrong)

    return plant


def sine_model():
    with pm.Model() as model:
        pm.Potential("p", pt.sin(pm.Flat("x")))
    return model


def test_a_wrong_value_is_said_and_replaced_when_compiled(wrong_sine, call, caplog):
    wrong_sine()
    target = (density := Density(sine_model())).bind(_guard := Guard(), False)
    assert "a value of" in density.mismatch and caplog.messages == [density.mismatch]
    assert call(target.value_only, [1.0], 0)[0] == pytest.approx(np.sin(1), rel=1e-12)


@pytest.mark.parametrize("factor", [1.001, 0, np.nan])
def test_a_wrong_gradient_is_replaced(monkeypatch, call, factor):
    monkeypatch.setitem(derivatives.PARTIALS, "sin", lambda out, a: (factor * a.apply("cos"),))
    target = (density := Density(sine_model())).bind(_guard := Guard(), False)
    assert "a derivative of" in density.mismatch
    assert call(target.with_gradient, [1.0], 1)[1] == pytest.approx(np.cos(1), rel=1e-12)


def test_an_error_far_from_the_start_is_found_at_the_draws(wrong_sine, call):
    wrong_sine(beyond=5)
    (density := Density(sine_model())).bind(Guard(), False)
    assert density.verify(np.array([[4.0, 99]])) is None and density.mismatch is None
    assert density.verify(np.array([[4.0], [6.0]])) == density.mismatch is not None
    target = density.bind(_guard := Guard(), False)
    assert call(target.with_gradient, [6.0], 1)[0] == pytest.approx(np.sin(6), rel=1e-12)
    assert density.verify(np.array([[6.0]])) is None


def test_one_wrong_element_of_a_long_gradient_is_found(monkeypatch):
    monkeypatch.setitem(derivatives.PARTIALS, "sin", lambda out, a: ((a > 5).select(0, a.apply("cos")),))
    with pm.Model() as model:
        x = pm.Normal("x", shape=3000)
        pm.Potential("p", pt.sin(x[1234]))
    (density := Density(model)).bind(Guard(), False)
    point = np.random.default_rng(0).normal(size=(1, 3000))
    assert density.verify(point) is None
    point[0, 1234] = 6
    assert "a derivative of" in density.verify(point)


def test_deterministics_are_checked(wrong_sine):
    wrong_sine(beyond=5)
    with pm.Model() as model:
        pm.Deterministic("tiny", 1e-20 * pt.sin(pm.Normal("x")))
    (outputs := Outputs(density := Density(model), None)).native.bind(Guard())
    assert outputs.verify(np.array([[4.0]])) is None
    assert outputs.verify(np.array([[6.0]])) == density.mismatch is not None


def test_new_data_are_checked(monkeypatch, call):
    with pm.Model() as model:
        pm.Potential("p", -pt.abs(pm.Flat("x") - pm.Data("y", Y)))
    (density := Density(model)).bind(Guard(), False)
    replay = known.Tape.replay
    monkeypatch.setattr(known.Tape, "replay", lambda self, inputs: replay(self, [Y]))  # Stale data.
    pm.set_data({"y": Y + 1}, model)
    target = density.bind(_guard := Guard(), False)
    assert density.mismatch and call(target.value_only, [0.0], 0)[0] == pytest.approx(-abs(Y + 1).sum())


def test_discrete_terms_are_checked(wrong_sine):
    wrong_sine(beyond=5)
    with pm.Model() as model:
        pm.Potential("p", pt.sin(pm.DiscreteUniform("k", 0, 6).astype(float)))
    (density := mixed.MixedDensity(model)).bind_factors(Guard())
    assert density.verify(np.array([[4.0]])) is None
    assert "a value of" in density.verify(np.array([[6.0]]))


def test_the_rewrite_of_lookups_is_checked(monkeypatch, call):
    right = mixed.without_lookups
    monkeypatch.setattr(mixed, "without_lookups", lambda *given: [2 * graph for graph in right(*given)])
    with pm.Model() as model:
        pm.Potential("p", pt.as_tensor([1.0, 5.0])[pm.Bernoulli("k", 0.5)])
    target = (density := mixed.MixedDensity(model)).bind(_guard := Guard(), False)
    assert density.mismatch and call(target.value_only, [1.0], 0)[0] == pytest.approx(5 + np.log(0.5))


def test_a_filter_repeats_the_call_in_which_an_error_shows(wrong_sine):
    wrong_sine(error=1.0, beyond=5)
    with pm.Model() as model:
        x = pm.Normal("x", pm.Data("before", 0.0), 3)
        pm.Normal("y", x, 0.01, observed=pm.Data("seen", 0.0))
        pm.Deterministic("sine", pt.sin(x))
    first, second = (nsh.Filter(model, {"x": "before"}, random_seed=1) for _ in range(2))
    for tracker in first, second:
        with pytest.warns(nsh.SamplingWarning, match="failed its check"):
            result = tracker.run({"seen": [2.0, 4.0, 6.0]}, progressbar=False)["filtered"]
        assert result["sine_mean"].values == pytest.approx(np.sin([2, 4, 6]), abs=0.01)
        assert tracker.time == 3 and "failed its check" in result.attrs["warnings"]


def ill_conditioned():
    covariance = pm.gp.cov.ExpQuad(1, 3 + pm.HalfNormal("length"))(Y[:, None]) + 1e-12 * np.eye(40)
    pm.MvNormal("y", 0, covariance, observed=Y)


def cancelling():
    pm.Normal("y", (1e9 + Y) * (1 + 1e-9 * pm.Normal("b")) + pm.Normal("a"), observed=1e9 + 2 * Y)


def single_precision():
    pm.Normal("y", pt.exp(pm.Normal("x", shape=40).astype("float32")), observed=Y)


def rough():
    x = pm.Normal("x", shape=4)
    pm.Potential("p", pt.sin(1e7 * x[0]) + pt.floor(1e4 * x[1]) + abs(1e3 * x[2] % 1 - 0.5) + 1e-9 * x[3])


def overflowing():
    x = pm.Normal("x", shape=9)
    pm.Potential("p", pt.log(pt.sigmoid(900 * x) * pt.sigmoid(-900 * x)) + pt.log(pt.exp(900 * x) * 2))


@pytest.mark.parametrize("build", [ill_conditioned, cancelling, single_precision, rough, overflowing])
def test_rounding_error_raises_no_alarm(build):
    with pm.Model() as model:
        build()
    (density := Density(model)).bind(Guard(), False)
    density.verify(np.random.default_rng(1).normal(size=(6, density.width)))
    assert density.mismatch is None and density._with_gradient.refusal is None


def test_repeated_work_is_checked_ever_more_rarely():
    schedule = Schedule()
    assert [call for call in range(1, 2000) if schedule.is_due()] == [1, 10, 100, 1000]
