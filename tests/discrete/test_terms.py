"""The terms that a sweep reads, against the model's own density."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from nsh_pymc._compiler.evaluate import Program
from nsh_pymc._model.mixed.density import MixedDensity
from nsh_pymc._native.guard import Guard
from nsh_pymc._transport.transport import apply

Y = np.random.default_rng(0).normal(size=6)
MU, SD = pt.as_tensor([-1.0, 0.5, 2.0]), pt.as_tensor([0.5, 1.0, 2.0])
STAY = pt.as_tensor(0.1 + 0.7 * np.eye(3))
GROUP = np.array([0, 0, 1, 1, 2, 5])


def observe(mean, sd=1.0):
    pm.Normal("y", mean, sd, observed=Y)


# How six labels are used, and how many blocks that should take.
USES = {
    "lookup": (lambda z: observe(MU[z], SD[z]), 1),
    "nested checks": (
        lambda z: pm.Mixture(
            "y", [0.3, 0.7], [pm.Normal.dist(0, SD[z]), pm.Laplace.dist(MU[z], 1)], observed=Y
        ),
        1,
    ),
    "invalid parameter": (lambda z: observe(0, 2 - z), 1),
    "columns": (lambda z: pm.Normal("y", pt.stack([MU, SD])[:, z], observed=[Y, -Y]), 1),
    "groups": (lambda z: observe(MU[z[GROUP]]), 1),
    "transitions": (lambda z: pm.Potential("y", pm.logp(pm.Categorical.dist(STAY[z[:-1]]), z[1:])), 2),
    "scaled sum": (lambda z: pm.Potential("y", z[0] - 0.3 * pt.log(STAY[z[:-1], z[1:]]).sum() / 2), 2),
    "scattered": (lambda z: observe(pt.zeros(6)[GROUP].inc(z)), 2),
    "joined": (lambda z: observe(pt.concatenate([z[3:], z[:3]]) * pt.ones(6)[:2].set(z[:2])), 2),
    "rows": (lambda z: pm.Normal("y", pt.logsumexp(z.reshape((2, 3)) * 1.0, 1), observed=Y[:2]), 3),
    "product": (lambda z: pm.Normal("y", np.ones((3, 2)) @ z.reshape((2, 3)), observed=np.eye(3)), 2),
    "squared sum": (lambda z: pm.Potential("y", -((z.sum() - 4.0) ** 2)), 6),
    "running sum": (lambda z: observe(z.cumsum()), 6),
    "label of labels": (lambda z: observe(z[z[0]] + z), 6),
}


@pytest.mark.parametrize("use", USES)
def test_an_elements_terms_carry_its_whole_effect(use):
    build, blocks = USES[use]
    with pm.Model() as model:
        build(pm.Categorical("z", [0.5, 0.3, 0.2], shape=6))
    density, guard, rng = MixedDensity(model), Guard(), np.random.default_rng(1)
    [factors] = density.bind_factors(guard)
    assert len(factors.colours) == blocks
    program, [value] = Program([model.logp()]), model.value_vars

    def logp(z):
        try:
            return program({value: z})[0]
        except pm.logprob.utils.ParameterValueError:
            return -np.inf

    for colour in factors.colours:
        old = rng.integers(2, size=6)
        new = np.where(np.isin(range(6), colour), (old + rng.integers(1, 3, 6)) % 3, old)
        before, after = apply(factors.function, np.array([old, new], float), factors.width)[0]
        for i in colour:
            change = logp(np.where(np.arange(6) == i, new, old)) - logp(old)
            assert (after - before)[factors.terms[i]].sum() == pytest.approx(change)


@pytest.mark.filterwarnings("ignore:Scan return")
def test_a_chain_written_as_a_scan_has_a_support_and_two_blocks():
    def chain(p, size):
        def step(previous, p):
            state = pm.Categorical.dist(p[previous])
            return state, pm.pytensorf.collect_default_updates([state])

        return pytensor.scan(step, outputs_info=[pt.zeros((), "int64")], non_sequences=[p], n_steps=6)[0]

    with pm.Model() as model:
        observe(pm.CustomDist("z", STAY, dist=chain))
    density = MixedDensity(model)
    [(_, factors)] = density._new_plan()
    assert factors.colours == [[0, 2, 4], [1, 3, 5]]
    assert (density.supports.low == 0).all() and (density.supports.high == 2).all()
