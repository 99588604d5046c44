"""The tasks on which the filter is measured, each as a PyMC model and as NumPy for the other filters."""

import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy import stats

import nsh_pymc as nsh
from nsh_pymc._studies import _reference_filters as reference
from nsh_pymc._studies._tracking import Volatility


def timed(job: Callable[[], Any]) -> tuple[float, Any]:
    """CPU seconds, and the result."""
    start = time.process_time()
    result = job()
    return time.process_time() - start, result


class Task(NamedTuple):
    """The model has a state `x`, its previous value `x_prev` and an observation `y`.

    `move` takes states, a generator and the step's number. `scored` are the elements that errors count.
    `parameters` are for a peer that must write the model again.
    """

    model: pm.Model
    start: tuple[Any, Any]
    move: Callable[..., np.ndarray]
    log_likelihood: Callable[..., np.ndarray]
    y: np.ndarray
    truth: np.ndarray
    inputs: Mapping[str, np.ndarray] = {}
    scored: Any = slice(None)
    parameters: Any = None

    def filter(self, seed: int, **keywords: Any) -> Any:
        return nsh.Filter(
            self.model, {"x": "x_prev"}, initial={"x": self.start}, random_seed=seed, **keywords
        )

    def run(self, seed: int, method: str = "run", **keywords: Any) -> xr.DataTree:
        return getattr(self.filter(seed, **keywords), method)({"y": self.y, **self.inputs}, progressbar=False)

    def particles(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(*self.start, size=(count, *self.truth.shape[1:]))

    def bootstrap(self, seed: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        rng, times = np.random.default_rng(seed), iter(range(len(self.y)))
        return reference.bootstrap(
            self.particles(count, rng),
            lambda x, _: self.move(x, rng, next(times)),
            self.log_likelihood,
            self.y,
            rng,
        )

    def _scored(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(values), -1)[:, self.scored]

    def distances(self, mean: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self._scored(mean - self.truth), axis=1)

    def median_error(self, mean: np.ndarray) -> float:
        return float(np.median(self.distances(mean)))

    def rmse(self, mean: np.ndarray) -> float:
        return float(np.mean(self._scored(mean - self.truth) ** 2) ** 0.5)

    def coverage(self, mean: np.ndarray, sd: np.ndarray) -> float:
        """Of the 90% intervals of a normal with these moments."""
        return float(np.mean(self._scored(abs(mean - self.truth) < stats.norm.ppf(0.95) * sd)))


def simulated(
    task: Task, first: Any, observe: Callable[[np.ndarray, np.random.Generator], Any], steps: int, seed: int
) -> Task:
    rng, states, seen = np.random.default_rng(seed), [np.array([first], float)], []
    for t in range(steps):
        states.append(task.move(states[-1], rng, t))
        seen.append(observe(states[-1][0], rng))
    return task._replace(y=np.array(seen), truth=np.concatenate(states[1:]))


@cache
def shared(build: Callable[..., Any], *arguments: Any) -> pm.Model:
    """One model for all of a task's series, so that it compiles once."""
    with pm.Model() as model:
        build(*arguments)
    return model


NONE = np.zeros(0)


def volatility(seed: int = 0, steps: int = 2000) -> Task:
    world = Volatility()
    truth, y = world.simulate(steps, np.random.default_rng(seed))
    return Task(
        world.model(), (0.0, 0.0), lambda x, rng, _: world.move(x, rng), world.log_likelihood, y, truth
    )


def grow(x: Any, t: Any, cos: Any = np.cos) -> Any:
    return x / 2 + 25 * x / (1 + x**2) + 8 * cos(1.2 * t)


def _growth_model() -> None:
    x = pm.Normal("x", grow(pm.Data("x_prev", 0.0), pm.Data("t", 0.0)), np.sqrt(10))
    pm.Normal("square", x**2 / 20, 1, observed=pm.Data("y", 0.0))


def growth(seed: int, steps: int = 100) -> Task:
    """The growth model of Gordon, Salmond and Smith (1993). Only the state's square is seen."""
    task = Task(
        shared(_growth_model),
        (0.1, np.sqrt(2)),
        lambda x, rng, t: rng.normal(grow(x, t), np.sqrt(10)),
        lambda x, y: -((y - x**2 / 20) ** 2) / 2,
        NONE,
        NONE,
        {"t": np.arange(steps, dtype=float)},
    )
    return simulated(task, 0.1, lambda x, rng: rng.normal(x**2 / 20), steps, seed)


COAST, PUSH = np.kron(np.eye(2), [[1, 1], [0, 1]]), np.kron(np.eye(2), [[0.5], [1]])
ACCELERATION_SD, BEARING_SD = 0.001, 0.005


def _bearings_model() -> None:
    push = PUSH @ pm.Normal("acceleration", 0, ACCELERATION_SD, shape=2)
    x = pm.Deterministic("x", COAST @ pm.Data("x_prev", np.zeros(4)) + push)
    pm.VonMises("bearing", pt.arctan2(x[2], x[0]), BEARING_SD**-2, observed=pm.Data("y", 0.0))


def bearings(seed: int) -> Task:
    """Their ship, seen by its bearing alone. The state is (east, its speed, north, its speed)."""
    task = Task(
        shared(_bearings_model),
        (np.array([0, 0, 0.4, -0.05]), np.array([0.5, 0.005, 0.3, 0.01])),
        lambda x, rng, _: x @ COAST.T + rng.normal(0, ACCELERATION_SD, (len(x), 2)) @ PUSH.T,
        lambda x, y: np.cos(y - np.arctan2(x[:, 2], x[:, 0])) / BEARING_SD**2,
        NONE,
        NONE,
        scored=[0, 2],
    )
    first = [-0.05, 0.001, 0.7, -0.055]
    return simulated(task, first, lambda x, rng: rng.normal(np.arctan2(x[2], x[0]), BEARING_SD), 24, seed)


def _convect(x: Any, stack: Any) -> Any:
    a, b, c = x[..., 0], x[..., 1], x[..., 2]
    for _ in range(10):
        a, b, c = a + 0.1 * (b - a), b + 0.01 * (a * (28 - c) - b), c + 0.01 * (a * b - 8 / 3 * c)
    return stack([a, b, c], axis=-1)


def _lorenz_model() -> None:
    x = pm.Normal("x", _convect(pm.Data("x_prev", np.zeros(3)), pt.stack), 0.5, shape=3)
    pm.Normal("first", x[0], 2, observed=pm.Data("y", 0.0))


def lorenz(seed: int) -> Task:
    """Lorenz's (1963) system, whose first coordinate is seen after every ten Euler steps."""
    task = Task(
        shared(_lorenz_model),
        (np.array([1.5, -1.5, 25]), 1.4),
        lambda x, rng, _: rng.normal(_convect(x, np.stack), 0.5),
        lambda x, y: -((y - x[:, 0]) ** 2) / 8,
        NONE,
        NONE,
    )
    return simulated(task, task.start[0], lambda x, rng: rng.normal(x[0], 2), 200, seed)


def _outliers_model() -> None:
    x = pm.Normal("x", pm.Data("x_prev", 0.0), 1)
    pm.StudentT("noisy", 2, mu=x, sigma=0.5, observed=pm.Data("y", 0.0))


def outliers(seed: int) -> Task:
    """A random walk under Student-t noise with 2 degrees of freedom."""
    task = Task(
        shared(_outliers_model),
        (0.0, 1.0),
        lambda x, rng, _: rng.normal(x),
        lambda x, y: -1.5 * np.log1p(2 * (y - x) ** 2),
        NONE,
        NONE,
    )
    return simulated(task, 0.0, lambda x, rng: x + 0.5 * rng.standard_t(2), 300, seed)


def poisson_dynamics(states: int, steps: int = 300) -> tuple[Task, Callable[[], Any]]:
    """Damped rotations that drive 100 Poisson neurons, and a Laplace filter for them."""
    rng = np.random.default_rng(states)
    dynamics, sd = 0.95 * np.linalg.qr(rng.standard_normal((states, states)))[0], 0.3
    loadings = rng.normal(0, 0.8 / np.sqrt(states), (100, states))
    with pm.Model() as model:
        x = pm.Normal("x", dynamics @ pm.Data("x_prev", np.zeros(states)), sd, shape=states)
        pm.Poisson("spikes", pt.exp(loadings @ x), observed=pm.Data("y", np.zeros(100, int)))

    def derivatives(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rates = np.exp(loadings @ x)
        return (y - rates) @ loadings, loadings.T * rates @ loadings

    task = Task(
        model,
        (0.0, 0.0),
        lambda x, rng, _: rng.normal(x @ dynamics.T, sd),
        lambda x, y: x @ (y @ loadings) - np.exp(x @ loadings.T).sum(axis=1),
        NONE,
        NONE,
    )
    task = simulated(task, np.zeros(states), lambda x, rng: rng.poisson(np.exp(loadings @ x)), steps, 0)
    task = task._replace(parameters=(dynamics, sd, loadings))
    return task, lambda: reference.laplace(dynamics, sd**2 * np.eye(states), derivatives, task.y)


def switching(seed: int, steps: int = 300) -> tuple[pm.Model, np.ndarray, np.ndarray, reference.Exact]:
    """A state `x` whose drift depends on a regime `s`: the model, a series, and exact inference on a grid.

    The grid (2, point) holds each point's state and regime.
    """
    rng, state, regime, y = np.random.default_rng(seed), 0.0, 0, np.zeros(steps)
    for t in range(steps):
        regime = rng.choice(2, p=_STAY[regime])
        state = rng.normal(0.9 * state + _DRIFT[regime], 0.3)
        y[t] = rng.normal(state)
    x, s = np.tile(np.linspace(-9, 9, 181), 2), np.repeat([0, 1], 181)
    moves = 0.1 * stats.norm.pdf(x[:, None], 0.9 * x + _DRIFT[s, None], 0.3) * _STAY[s, s[:, None]]
    exact = reference.forward_backward(1.0 * ((x == 0) & (s == 0)), moves, stats.norm.logpdf(y[:, None], x))
    return shared(_switching_model), y, np.array([x, s]), exact


_STAY, _DRIFT = np.array([[0.95, 0.05], [0.1, 0.9]]), np.array([-0.5, 0.5])


def _switching_model() -> None:
    s = pm.Categorical("s", pt.as_tensor(_STAY)[pm.Data("s_prev", np.array(0))])
    x = pm.Normal("x", 0.9 * pm.Data("x_prev", 0.0) + pt.as_tensor(_DRIFT)[s], 0.3)
    pm.Normal("seen", x, 1, observed=pm.Data("y", 0.0))
