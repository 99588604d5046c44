"""The arrays of a filter, of which those that one step leaves for the next have names."""

from math import prod
from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.belief.hypotheses import MAX_DEPTH, new_hypotheses
from nsh_pymc._filtering.belief.joint import ChainAxes, Joint, as_target
from nsh_pymc._filtering.belief.laplace import new_laplace
from nsh_pymc._filtering.belief.merge import new_merging
from nsh_pymc._filtering.belief.mixture import Dynamics, GaussianSum
from nsh_pymc._filtering.belief.tiles import most_tiles
from nsh_pymc._filtering.learning.em import COUPLED, Learner
from nsh_pymc._filtering.pinned import pin
from nsh_pymc._filtering.rules import RULES, Rules
from nsh_pymc._filtering.update.cubature import MOST_DIMENSIONS, new_cubature
from nsh_pymc._filtering.update.decode import new_draws
from nsh_pymc._filtering.update.lost import MOST_RIVALS, LossDetector
from nsh_pymc._filtering.update.modes import ModeSearch
from nsh_pymc._filtering.update.refine import MOST_SLICES
from nsh_pymc._filtering.update.workspace import History, Memory, Plan, Workspace
from nsh_pymc._kernels.state import new_chain
from nsh_pymc._model.layout import Layout
from nsh_pymc._model.one_step import OneStep
from nsh_pymc._native.guard import Guard
from nsh_pymc._results import DECODERS

AUTO_COMPONENTS = 8
"""Those of `components="auto"`. They match the exact filter on the benchmarks."""

_WHOLE = {
    "memory.time",
    "memory.hold",
    "memory.non_gaussian",
    "memory.vague",
    "belief.used",
    "belief.regime",
    "learner.steps",
}
# Room for slices, for each component. It falls with the dimension, as merging them costs its cube.
_SLICE_ROOM, _FEWEST_SLICES, _DIMENSIONS_AT_FULL_ROOM = 24, 2, 6


class Options(NamedTuple):
    """`Filter`'s settings, with those that depend on the model settled. See `Plan`."""

    n: int
    propagate: bool
    decoder: str
    learning_rate: float
    step_size: float
    adaptive: bool
    raw: bool
    components: int
    auto: bool


class Sizes(NamedTuple):
    """The counts of numbers in the carried state, in what the model reads for it, in w and in a row.

    Then those of learned parameters and, at most, of components, tiles and hypotheses.
    """

    carried: int
    inputs: int
    position: int
    row: int
    learned: int
    components: int
    tiles: int
    hypotheses: int


def sizes_of(step: OneStep, options: Options) -> Sizes:
    inputs = step.values if step.linear else step.states.size
    cases, components = len(step.cases.values), options.components * len(step.cases.regimes)
    position, hypotheses = step.offsets + inputs * options.propagate, 1
    if components * cases > 1:
        components += 1  # For a rival.
        hypotheses = components * cases
        if position:
            slices = _SLICE_ROOM * min(_DIMENSIONS_AT_FULL_ROOM / position, 1) ** 2
            hypotheses *= 2 + Rules().restarts * (step.offsets < position)
            hypotheses += components * max(int(slices), _FEWEST_SLICES) + MOST_SLICES
    tiles = most_tiles(step.states.size) if options.components > 1 and cases == 1 else 0
    return Sizes(
        carried=step.states.size,
        inputs=inputs,
        position=position,
        row=step.outputs + step.offsets + inputs,
        learned=step.learned.size,
        components=components,
        tiles=tiles,
        hypotheses=hypotheses + 2 * tiles,
    )


def new_state(step: OneStep, sizes: Sizes) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """All that lasts from step to step: one vector, and its parts by the names that saved filters use."""
    c, d, p, k = sizes.carried, sizes.position, sizes.learned, max(sizes.components, sizes.tiles)
    coupled = (p * (p <= COUPLED),) * 2
    groups: dict[str, dict[str, tuple[int, ...]]] = {
        "memory": {"data": (step.data.size,), "last": (step.values,)}
        | dict.fromkeys(("time", "step_size", "correlation", "hold", "non_gaussian", "vague"), (1,))
        | {
            "skew": (c * (c <= MOST_DIMENSIONS),) * 3,
            "bend": (c * (0 < p <= COUPLED or step.learns_noise), p),
        },
        "belief": {"used": (1,), "log_weight": (k,), "regime": (k,), "mean": (k, c), "factor": (k, c, c)}
        | {"axes": (k, d, d), "score": (k, p), "tangent": (k, d - step.offsets, p)},
        "chain": {"z": (d,)},
        "search": {"success_rate": (1,), "usual_height": (2,)},
        "watch": dict.fromkeys(("surprise", "rivals", "owed"), (1,))
        | dict.fromkeys(("lead", "age"), (MOST_RIVALS,))
        | {"rival": (MOST_RIVALS * c,), "low": (c,), "high": (c,)},
        "learner": dict.fromkeys(("steps",), (1,))
        | dict.fromkeys(("correlation", "cross_information", "error"), coupled)
        | dict.fromkeys(
            ("scale", "power", "curvature", "squares", "fourths", "information", "variance"), (p,)
        ),
    }
    layout = Layout(
        {f"{group}.{k}": shape for group, fields in groups.items() for k, shape in fields.items()}
    )
    vector = np.zeros(layout.size)
    return vector, {
        k: part.view(np.int64) if k in _WHOLE else part for k, part in layout.split(vector).items()
    }


def _dynamics(step: OneStep) -> Dynamics:
    matrix, noise = step.linear or np.zeros((2, 0, 0))
    cases, sources = step.cases, [step.roles.previous[name] for name in step.cases.states.shapes]
    return Dynamics(
        matrix=matrix,
        noise=noise,
        work=np.zeros(matrix.shape),
        columns=step.data.columns(cases.variables.shapes),
        values=cases.values,
        previous_columns=step.data.columns(sources),
        regimes=np.ascontiguousarray(cases.regimes),
        regime=cases.regime,
        slots=cases.slots,
    )


def new_workspace(
    step: OneStep, options: Options, sizes: Sizes, state: dict[str, np.ndarray], guard: Guard
) -> Workspace:
    """A workspace on `state`, which is valid while `guard` lives."""

    def lasting(group: str) -> dict[str, np.ndarray]:
        return {k.removeprefix(f"{group}."): part for k, part in state.items() if k.startswith(f"{group}.")}

    d, p, rules = sizes.position, sizes.learned, pin(RULES)
    joint = Joint(
        model=step.bind(guard, state["memory.data"]),
        mean=np.zeros(sizes.inputs),
        factor=np.zeros((sizes.inputs, sizes.inputs)),
        tangent=np.zeros((d - step.offsets, p)),
        argument=np.zeros(step.offsets + sizes.inputs),
        row=np.zeros(sizes.row),
        windows=np.zeros((MAX_DEPTH, d + 1)),
        depth=np.zeros(1, np.int64),
    )
    chain_axes = ChainAxes(origin=np.zeros(d), axes=np.zeros((d, d)), w=np.zeros(d))
    target, table = as_target(joint, chain_axes)
    guard.hold(table)
    plan = Plan(
        target=target,
        step_size=options.step_size,
        adaptive=options.adaptive,
        raw=options.raw,
        decoder=DECODERS.index(options.decoder),
        components=options.components,
        places=sizes.components,
        auto=options.auto,
        values=step.values,
        carried=step.carried,
        shown=step.shown,
        reported=step.reported,
        observed=step.data.columns([] if step.has_potentials else step.observed),
        halt=guard.halt,
        task=np.zeros(1, np.int64),
    )
    learner = Learner(
        rules=rules,
        rate=options.learning_rate,
        columns=step.data.columns(step.roles.learn),
        steering=np.flatnonzero(step.steer),
        dynamics=step.bind_dynamics(guard, state["memory.data"]),
        states=np.zeros((2, sizes.carried)),
        directions=np.zeros((sizes.carried, d)),
        bends=np.zeros((2, *state["memory.bend"].shape)),
        array=np.repeat(np.arange(len(step.roles.learn)), [prod(s) for s in step.learned.shapes.values()]),
        pooled=np.zeros((len(step.roles.learn), 2)),
        before=np.zeros(p),
        perturbation=np.zeros(p),
        unit=np.zeros(p),
        step=np.zeros((p, 1)),
        matrices=np.zeros((3, *state["learner.error"].shape)),
        **lasting("learner"),
    )
    search = ModeSearch(
        rules, other=np.zeros(d), jump=np.zeros((d, 1)), line=np.zeros(d), **lasting("search")
    )
    chain = new_chain(np.zeros(d), d, np.zeros(1, np.int64))  # It never halts, so that steps stay whole.
    return pin(
        Workspace(
            rules=rules,
            plan=pin(plan),
            memory=pin(Memory(**lasting("memory"))),
            dynamics=pin(_dynamics(step)),
            belief=pin(GaussianSum(**lasting("belief"))),
            joint=pin(joint),
            fit=pin(new_laplace(d, step.outputs, sizes.row, step.angles, rules)),
            hypotheses=pin(new_hypotheses(sizes.hypotheses, d, step.outputs, sizes.carried, p)),
            search=pin(search),
            cubature=pin(new_cubature(d, sizes.carried)),
            chain_axes=pin(chain_axes),
            chain=chain._replace(current=chain.current._replace(z=state["chain.z"])),
            draws=pin(new_draws(options.n, step.outputs, sizes.row, max(step.shown.size, sizes.carried))),
            learner=pin(learner),
            detector=pin(LossDetector(rules=rules, vectors=np.zeros((2, d)), **lasting("watch"))),
            merging=pin(new_merging(sizes.hypotheses, np.isin(step.carried, step.angles), rules)),
        )
    )


class Recorder:
    """Makes empty histories."""

    def __init__(self, step: OneStep, n: int, sizes: Sizes) -> None:
        reported, state = step.report.size, step.state.size
        floats = {
            "draws": (n, reported),
            "mean": (reported,),
            "sd": (reported,),
            "covariance": (state, state),
        }
        floats |= {"probabilities": (step.cases.probabilities.size,)}
        floats |= dict.fromkeys(("learned", "learned_se", "scores"), (sizes.learned,))
        kinds: dict[str, tuple] = {name: (shape, float) for name, shape in floats.items()}
        kinds |= dict.fromkeys(("log_evidence", "acceptance_rate", "step_size"), ((), float))
        kinds |= dict.fromkeys(("n_evals", "n_components"), ((), np.int64))
        kinds |= {"lost": ((), bool), "diverging": ((n,), bool)}
        self._kinds = {name: kinds[name] for name in History._fields[:-1]}
        self._components = sizes.components, 2 + 2 * state

    def _chosen(self, learned: bool, scores: bool) -> list[tuple]:
        wanted = {"learned": learned, "learned_se": learned, "scores": scores}
        return [kind if wanted.get(name, True) else ((0,), float) for name, kind in self._kinds.items()]

    def bytes_per_step(self, learned: bool) -> int:
        return 8 * (sum(prod(shape) for shape, _ in self._chosen(learned, False)) + prod(self._components))

    def __call__(self, length: int, learned: bool = True, scores: bool = False) -> History:
        arrays = (np.zeros((length, *shape), kind) for shape, kind in self._chosen(learned, scores))
        return History._make([*arrays, np.zeros((self._components[0], length, self._components[1]))])
