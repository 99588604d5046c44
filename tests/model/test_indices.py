import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import nsh_pymc as nsh
from nsh_pymc._compiler.native import Native
from nsh_pymc._model.density import Density
from nsh_pymc._native.guard import Guard

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}


def grouped(codes):
    with pm.Model() as model:
        effect = pm.Normal("effect", shape=3)
        pm.Normal("y", effect[pm.Data("group", codes)], observed=[1.0, 2, 3])
    return model


@pytest.mark.parametrize("codes", [[1, 2, 3], [0, 1, -4]])
def test_codes_out_of_range_are_named_before_compiling(codes):
    with pytest.raises(IndexError, match=r"'group' into 'effect', in 'y'.*length 3"):
        nsh.compile(grouped(np.array(codes)))


def test_codes_are_checked_after_every_change_of_data():
    density = Density(model := grouped(np.array([0, 1, -3])))
    pm.set_data({"group": [1, 2, 3]}, model)
    for use in density.is_outdated, lambda: density.bind(Guard(), False):
        with pytest.raises(IndexError, match="runs from 1 to 3"):
            use()
    pm.set_data({"group": [0, 1, 2]}, model)
    assert not density.is_outdated()
    model["group"].get_value(borrow=True)[0] = 7
    with pytest.raises(IndexError, match="runs from 1 to 7"):
        density.is_outdated()


@pytest.mark.parametrize(
    "use",
    [
        lambda table, i: table[:, i + 1],
        lambda table, i: table[i[:2], i[1:] + 1],
        lambda table, i: table[i[2]],
        lambda table, i: table[i].inc(1.0),
        lambda table, i: table[i > 0],
    ],
)
def test_every_form_of_index_is_checked(use):
    with pm.Model() as model:
        pm.Deterministic("picked", use(pm.Normal("table", shape=(2, 3)), pm.Data("i", np.arange(3))))
    with pytest.raises(IndexError, match="'i' into 'table', in 'picked'"):
        Density(model)


def test_an_index_from_parameters_or_varying_data_is_checked_in_the_call(evaluate):
    x, code = pt.vector("x", shape=(3,)), pytensor.shared(np.zeros(2, int), "code")
    rounded = pt.floor(x[:2]).astype("int64")
    native = Native(x, (2 * x[rounded]).sum() + (3 * x[code]).sum())
    values = {code: np.array([1, 2])}
    assert evaluate(native, [0.5, 2.5, 7], 0, values)[0] == 2 * 7.5 + 3 * 9.5
    with pytest.raises(IndexError, match="from 'x' into 'x'"):
        evaluate(native, [0.5, 3.5, 7], 0, values)
    values[code][0] = 3
    with pytest.raises(IndexError, match="from 'code' into 'x'"):
        evaluate(native, [0.5, 2.5, 7], 0, values)


def test_an_index_inside_a_scan_is_checked(evaluate):
    x, codes = pt.vector("x", shape=(3,)), pytensor.shared(np.array([[0, 1], [2, 2]]), "codes")
    sums = pytensor.scan(lambda i, x: pt.exp(x[i]).sum(), [codes], non_sequences=[x], return_updates=False)
    native = Native(x, sums.sum())
    assert evaluate(native, np.zeros(3), 0)[0] == 4
    codes.set_value(np.array([[0, 1], [2, 3]]))
    with pytest.raises(IndexError):
        evaluate(native, np.zeros(3), 0)


def test_a_deterministic_that_raises_is_not_recorded_as_nan():
    with pm.Model():
        x = pm.Normal("x")
        pm.Deterministic("tier", pt.constant([10.0, 20.0])[pt.floor(abs(x)).astype("int64")])
        with pytest.raises(IndexError, match=r"(?s)from 'x'.*deterministics"):
            nsh.sample(**QUIET)
