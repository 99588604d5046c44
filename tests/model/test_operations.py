"""Linear algebra, tables, scans and unknown operations, against PyTensor."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytest
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.tensor.interpolate import interp, interpolate1d
from scipy import integrate, sparse, special

from benchmarks.fuzz import Comparison
from nsh_pymc._compiler.evaluate import without_c
from nsh_pymc._compiler.native import Native
from nsh_pymc._compiler.simd import program
from nsh_pymc._model.density import Density
from nsh_pymc._native.guard import Guard

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RNG = np.random.default_rng(0)
DATA, CHOICES = RNG.normal(size=(40, 40)), RNG.integers(3, size=(40, 40))
SPARSE = sparse.csr_matrix(np.where(DATA > 0.8, DATA, 0)[:30, :20])
FULL = sparse.csr_matrix(1 - np.eye(20))
KNOTS = np.linspace(-1, 1, 9) ** 3


def array(x, *shape):
    """Distinct elements, from the 24 of x."""
    positions = np.arange(np.prod(shape)).reshape(shape)
    return x[positions % 24] + np.cos(positions**2)


def definite(x, *shape):
    a = array(x, *shape, shape[-1])
    return a @ a.mT + np.eye(shape[-1])


def lopsided(x, n):
    """Its two triangles stand for different definite matrices."""
    return definite(x, n) + np.tri(n, k=-1) / n


def projections(a, **options):
    values, vectors = pt.linalg.eigh(a, **options)
    return (vectors * pt.tanh(values)) @ vectors.T + vectors[0] ** 2


def scan(step, sequences, *others):
    return pytensor.scan(step, list(map(pt.as_tensor, sequences)), *others, return_updates=False)


def q_learning(x, choices=CHOICES[:, :12], rewards=DATA[:, :12]):
    def step(choice, reward, values, rate):
        chosen = values[pt.arange(choice.shape[0]), choice]
        return chosen.set(chosen + rate * (reward - chosen))

    first = pt.full((choices.shape[1], 3), x[0])
    return scan(step, [choices, rewards], [first], [pt.sigmoid(x[pt.arange(choices.shape[1]) % 24])])


def trial_by_trial(x):
    def step(subject, choice, reward, values, rates):
        error = reward - values[subject, choice]
        return values[subject, 2 - choice].inc(rates[subject] * error), pt.special.log_softmax(
            values[subject]
        )[choice]

    sequences = [np.arange(40) % 7, CHOICES[0], DATA[0]]
    return scan(step, sequences, [array(x, 7, 3), None], [pt.sigmoid(x[:7])])[1]


def network(x):
    def step(item, older, last, weights):
        return pt.tanh(pt.exp(weights / 9) @ last / 40 + item) - older / 3, (last * item).sum()

    first = {"initial": array(x, 2, 34), "taps": [-2, -1]}
    path, sums = scan(step, [array(x, 12, 34)], [first, None], [array(x, 34, 34)])
    return path + sums[:, None]


def kalman(x):
    def step(seen, mean, cov, moves):
        mean, cov = moves @ mean, moves @ cov @ moves.T + np.eye(3)
        gain = pt.linalg.solve(cov + np.eye(3), cov).T
        return mean + gain @ (seen - mean), cov - gain @ cov

    return scan(step, [DATA[:14, :3]], [x[:3], definite(x, 3)], [array(x, 3, 3) / 3])[0]


def missing_rewards(x):
    def step(reward, values):
        return pt.switch(pt.isnan(reward), values, pt.sin(values + reward * x[0]))

    return scan(step, [np.where(CHOICES, DATA, np.nan)[:, :21]], [x[:21]])


GRAPHS = {
    "cumulative sums of rows": lambda x: array(x, 3, 40).cumsum(1),
    "cumulative sums, on a middle axis": lambda x: array(x, 2, 40, 3).cumsum(1),
    "powers": lambda x: x**3 + x**5 + abs(x) ** 2.5 + x**-3,
    "solve, order 1": lambda x: pt.linalg.solve(array(x, 1, 1), x[:1]),
    "solve": lambda x: pt.linalg.solve(array(x, 5, 5), array(x, 5, 2)),
    "solve, order 35": lambda x: pt.linalg.solve(array(x, 35, 35), DATA[0, :35]),
    "solve, of data": lambda x: pt.linalg.solve(DATA[:4, :4], x[:4]),
    "solve, symmetric": lambda x: pt.linalg.solve(definite(x, 4) - 3, x[:4], assume_a="sym"),
    "solve, upper triangle": lambda x: pt.linalg.solve(lopsided(x, 4), x[:4], assume_a="pos"),
    "solve, lower triangle": lambda x: pt.linalg.solve(lopsided(x, 14), x[:14], assume_a="pos", lower=True),
    "solve, a large batch": lambda x: pt.linalg.solve(array(x, 3, 4, 2, 2), array(x, 4, 2), b_ndim=1),
    "cho_solve": lambda x: pt.linalg.cho_solve((definite(x, 2, 3), True), x[:3]),
    "cho_solve, order 14": lambda x: pt.linalg.cho_solve((definite(x, 14), False), array(x, 14, 2)),
    "a batch of large factors": lambda x: pt.linalg.cholesky(definite(x, 11, 13)),
    "a batch of large products": lambda x: array(x, 2, 3, 40) @ array(x, 2, 40, 3),
    "some rows of a product of indicators": lambda x: ((array(x, 14, 34) > 0) @ array(x, 34, 14))[:3],
    "inverse": lambda x: pt.linalg.inv(array(x, 2, 4, 4)),
    "determinants": lambda x: pt.linalg.det(array(x, 12, 3, 3)) + pt.linalg.det(array(x, 1, 1)),
    "a log determinant": lambda x: pt.mul(*pt.linalg.slogdet(array(x, 6, 6))),
    "a precision": lambda x: pm.logp(pm.MvNormal.dist(x[:4], tau=definite(x, 4)), DATA[:5, :4]),
    "eigh": lambda x: projections(array(x, 5, 5)),
    "eigh, upper triangle": lambda x: projections(array(x, 33, 33), lower=False),
    "eigvalsh": lambda x: pt.linalg.eigvalsh(array(x, 4, 4)) + pt.linalg.eigvalsh(array(x, 1, 1)),
    "fill_diagonal": lambda x: pt.fill_diagonal(array(x, 4, 4), x[0]) * pt.fill_diagonal(DATA[:4, :4], x[1]),
    "fill_diagonal_offset": lambda x: pt.fill_diagonal_offset(array(x, 3, 5), x[0], 1),
    "sparse times a vector": lambda x: ps.dot(SPARSE, x[:20]),
    "a vector times sparse": lambda x: ps.dot(x[:20], SPARSE.T),
    "sparse times a matrix": lambda x: ps.structured_dot(SPARSE.tocsc(), array(x, 20, 3)),
    "a matrix times sparse": lambda x: ps.dot(array(x, 2, 30), SPARSE),
    "a sparse field": lambda x: pm.logp(pm.CAR.dist(0 * x[:20], FULL, 0.5, [1.0]), array(x, 1, 20)),
    "interp": lambda x: interp(x, KNOTS, x[:9]) + interp(x[0], KNOTS[:2], DATA[0, :2]),
    "interp, at data": lambda x: interp(DATA[0], KNOTS, x[:9]),
    "nearest": lambda x: interpolate1d(KNOTS, x[:9], "nearest")(x),
    "searchsorted": lambda x: x * pt.searchsorted(np.arange(-3, 4), pt.round(3 * x), side="right"),
    "a clipped index": lambda x: array(x, 5, 3)[pt.clip((3 * x).astype(int), 1, 5) - 1],
    "a loop that indexes": q_learning,
    "a loop over trials": trial_by_trial,
    "a loop with a product": network,
    "a loop with a solve": kalman,
    "a loop with missing data": missing_rewards,
}


def comparison(function):
    x = pt.tensor("x", shape=(24,))
    with without_c():
        value = pt.sin(function(x) + 1).sum()
        return Comparison(x, [value, pytensor.grad(value, x)], 24)


@pytest.mark.parametrize("name", GRAPHS)
def test_what_people_write(name, no_calls):
    compare = comparison(GRAPHS[name])
    assert all(np.isfinite(compare.at(point)) for point in DATA[:2, :24])


def test_a_log_determinant_outlasts_the_determinant(evaluate):
    x = pt.tensor("x", shape=(1,))
    logp = pt.linalg.slogdet(-x[0] * np.eye(41))[1]
    value, gradient = evaluate(Native(x, logp, pytensor.grad(logp, x), gradient_size=1), [1e10], 1)
    assert (value, *gradient) == pytest.approx((41 * np.log(1e10), 41e-10), rel=1e-12)


def test_equal_eigenvalues_leave_a_gradient_right(evaluate):
    """A kernel of low rank, against the same density by a Cholesky factor."""
    x, gaps = pt.tensor("x", shape=(2,)), DATA[0, :20, None] - DATA[0, :20]
    kernel, y = pt.exp(-((x[0] * gaps) ** 2)) + pt.cos(x[1] * gaps), DATA[1, :20]
    values, vectors = pt.linalg.eigh(kernel)
    by_eigh = -((y @ vectors) ** 2 / (values + 0.1) + pt.log(2 * np.pi * (values + 0.1))).sum() / 2
    found = [
        np.append(*evaluate(Native(x, logp, pytensor.grad(logp, x), gradient_size=2), [0.3, 1], 2))
        for logp in (by_eigh, pm.logp(pm.MvNormal.dist(0, kernel + 0.1 * np.eye(20)), y))
    ]
    assert found[0] == pytest.approx(found[1], rel=1e-9)


def test_a_loop_follows_its_data_with_code_that_does_not_grow(monkeypatch, no_calls):
    lines, compile_text = [], program.compile_text
    monkeypatch.setattr(
        program, "compile_text", lambda text, to: lines.append(text.count("\n")) or compile_text(text, to)
    )
    choices, rewards = pytensor.shared(CHOICES), pytensor.shared(DATA)
    compare = comparison(lambda x: q_learning(x, choices, rewards))
    for shape in (20, 40), (20, 40), (13, 400):
        choices.set_value(RNG.integers(-1, 3, shape))
        rewards.set_value(RNG.normal(size=shape))
        assert np.isfinite(compare.at(DATA[0, :24]))
    assert len(lines) == 2 and lines[1] < 1.2 * lines[0]


@pytest.mark.parametrize("width", [2, 24])
def test_a_sequence_that_is_too_short_is_refused(width):
    rows = pytensor.shared(DATA[:15, :width])
    compare = comparison(
        lambda x: pytensor.scan(pt.mul, [rows], [x[:width]], n_steps=20, return_updates=False)
    )
    with pytest.raises(ValueError, match="shorter sequence"):
        compare.at(DATA[0, :24])


@pytest.mark.parametrize("shape", [0.01, 0.7, 3, 400])
def test_gradients_in_the_shape_of_incomplete_functions(evaluate, shape):
    """The derivative of log P is the mean of the score within the tail, here by quadrature."""
    x = pt.tensor("x", shape=(1,))
    for cut in np.array([0.05, 1, 3]) * shape**0.5 + shape:
        logp = pt.log(pt.gammaincc(x[0], cut))
        mass, moment = (
            integrate.quad(
                lambda t, k=k, cut=cut: np.log(t) ** k * np.exp((shape - 1) * np.log(t / cut) + cut - t),
                cut,
                np.inf,
                epsabs=0,
                epsrel=1e-12,
            )[0]
            for k in (0, 1)
        )
        found = evaluate(Native(x, logp, pytensor.grad(logp, x), gradient_size=1), [shape], 1)[1]
        assert found == pytest.approx(moment / mass - special.digamma(shape), rel=1e-8)


@pytest.mark.parametrize("cut", [1e-9, 0.3, 1 - 1e-9])
def test_both_tails_of_the_incomplete_beta_function_have_exact_gradients(evaluate, cut):
    """I(a, 1, x) = xᵃ, and I(1, b, x) = 1 − (1 − x)ᵇ."""
    x = pt.tensor("x", shape=(2,))
    value = pt.betainc(x[0], 1, cut) + pt.betainc(1, x[1], cut)
    for a in 0.01, 2:
        found = evaluate(Native(x, value, pytensor.grad(value, x), gradient_size=2), [a, a], 2)[1]
        exact = [cut**a * np.log(cut), -((1 - cut) ** a) * np.log1p(-cut)]
        assert found == pytest.approx(exact, rel=1e-8, abs=0)


class Waves(Op):
    """Σ sin(a × data), and its gradient in a. Like many that users write, it reads its own second output."""

    __props__ = ()

    def make_node(self, a, data):
        return Apply(self, [a, data], [pt.dscalar(), a.type()])

    def perform(self, node, inputs, outputs):
        a, data = inputs
        if a[0] > 9:
            raise RuntimeError("Too large.")
        phases = np.outer(a, data)
        outputs[0][0], outputs[1][0] = np.asarray(np.sin(phases).sum()), np.cos(phases) @ data

    def pullback(self, inputs, outputs, adjoints):
        return [adjoints[0] * self(*inputs)[1], pytensor.gradient.grad_not_implemented(self, 1, inputs[1])]


def test_an_unknown_operation_is_called_alone(call, caplog):
    with pm.Model() as model:
        pm.Potential("p", Waves()(pm.Normal("a", shape=2), pm.Data("times", DATA[0]))[0] ** 2)
    density, a = Density(model), np.array([0.3, -1])
    with caplog.at_level("INFO", "nsh_pymc"):
        for times in DATA[0], DATA[1, :7]:
            pm.set_data({"times": times}, model)
            function = density.bind(guard := Guard(), False).with_gradient
            total = np.sin(np.outer(a, times)).sum()
            value, gradient = call(function, a, 2)
            assert value == pytest.approx(total**2 - a @ a / 2 - np.log(2 * np.pi), rel=1e-12)
            assert gradient == pytest.approx(2 * total * np.cos(np.outer(a, times)) @ times - a, rel=1e-12)
    assert set(caplog.messages) == {
        "PyTensor compiles one operation alone, because of Waves, applied to 'a', 'times'."
    }
    assert not density.is_vectorised
    assert np.isnan(call(function, [np.inf, 0], 2)[0]) and not guard.failed[0]
    with pytest.raises(RuntimeError, match="Too large"), guard:
        call(function, [10, 0], 2)


def test_an_operation_that_raises_beside_a_checked_point_is_no_mismatch():
    x = pt.tensor("x", shape=(2,))
    value, points = Waves()(x, pt.as_tensor(DATA[0]))[0], np.array([[9 - 1e-9, 0], [10, 0], [1, 1]])
    native = Native(x, value, pytensor.grad(value, x), gradient_size=2, points=points)
    assert native.is_taken() and native.mismatch is None


def test_a_refusal_names_the_variable():
    with pm.Model() as model:
        effects = pm.Normal("effects", shape=3)
        pm.Potential("p", effects[effects > 0].sum())
    native = Density(model)._value_only
    native.bind(Guard())
    assert native.refusal == "an index that depends on parameters, applied to 'effects'"
