"""A posterior whose context is discrete, and is moved by a sweep before each continuous move."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nsh_pymc._kernels.alternating import Alternating
from nsh_pymc._kernels.state import Kernel
from nsh_pymc._kernels.sweep import EXCHANGE, METROPOLIS, PROPOSAL, TRIAL, Sweep
from nsh_pymc._native.target import Function
from nsh_pymc._posterior.evaluation import sweep_rows
from nsh_pymc._posterior.frozen import fixed_by_data
from nsh_pymc._posterior.posterior import Context, Posterior
from nsh_pymc._posterior.sweep_plan import Factors, Supports, plan
from nsh_pymc._transport.affine import Affine
from nsh_pymc._transport.layer import INVERT, wrap
from nsh_pymc._transport.transport import Transport, apply

# With steps that grow by this factor, a count can move by a million.
_REPAIR_SWEEPS, _REPAIR_GROWTH = 20, 2.0
_LEAST_SPREAD = 0.5  # An independent proposal then still tries the neighbours of a constant count.
_OFF = 1e50  # A variable that is this many times its effect has a gain of zero.
_SHRINK = 0.01  # For an effect that is switched on. Not 0, since its spread sets the span of differences.


class DiscretePosterior(Posterior):
    """`proposals` is what sweeps have learnt, (2, place): of each element, and of the exchange that it leads.

    An element that has had no choice on its own, as under a fixed total, is exchanged with others.
    """

    proposals: np.ndarray

    def __init__(self, factors: Sequence[Factors], supports: Supports, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.context, self._factors, self._supports = Context.SWEEP, factors, supports
        proposals = np.zeros((2, self.width - 1), PROPOSAL)
        proposals["step"] = proposals["spread"] = proposals["has_choice"] = 1
        self._is_locked: np.ndarray | None = None
        self.adopt(proposals)

    def adopt(self, proposals: np.ndarray) -> None:
        self.proposals, is_locked = proposals, proposals["has_choice"][0] == 0
        if self._is_locked is None or not np.array_equal(is_locked, self._is_locked):
            self._is_locked, self._plan = is_locked, plan(self._factors, self._supports, is_locked)
            blocks = self._plan.blocks
            self._kinds = np.repeat(blocks["kind"], blocks["end"] - blocks["first"])
            """Of each site of a sweep."""
            self._slots = (self._kinds == EXCHANGE).astype(int), self._plan.sites["place"]
            """Where each site's proposal is kept."""

    def _sweep(self, gain: float = 0.0) -> Sweep:
        """For one thread."""
        blocks = self._plan.blocks
        sites, proposals = blocks["end"] - blocks["first"], self.proposals[self._slots]
        proposals["has_choice"] = proposals["surprise"] = 0
        terms, tried_terms = np.empty((2, blocks["terms"].max(initial=1)))
        weights = np.empty((sites * blocks["tries"]).max(initial=0))
        trials = np.empty(sites.max(initial=0), TRIAL)
        return Sweep(*self._plan, proposals, gain, terms, tried_terms, weights, trials)

    def kernel(
        self, move: Kernel, transport: Transport, held: list[object], gain: float = 0.0
    ) -> Alternating:
        layers = () if all(isinstance(layer, Affine) for layer in transport) else transport
        inverses = [wrap(layer, INVERT, Function(), self.width, held) for layer in layers]
        return Alternating(
            move,
            self._sweep(gain),
            bool(move.uses_gradient),
            transport.push(Function(), self.width, held),
            np.array(inverses, np.int64).reshape(-1, 2),
            np.empty(self.width),
        )

    def run(
        self, jobs: Sequence[Callable[[], Any]], counts: Sequence[np.ndarray], expected: float
    ) -> list[Any]:
        """A sweep's evaluations are not counted, but they too make a job long."""
        return super().run(jobs, counts, expected * (1 + int(self._plan.blocks["tries"].sum())))

    def learn(self, kernels: Sequence[Alternating], z: np.ndarray) -> None:
        """Average the steps, and fit each element's independent proposal to its draws."""
        learnt, proposals = np.array([kernel.sweep.proposals for kernel in kernels]), self.proposals.copy()
        proposals["step"][self._slots] = np.exp(np.log(learnt["step"]).mean(0))
        proposals["has_choice"][self._slots] = learnt["has_choice"].max(0)
        values = z[:, self.d : -1]
        weights = np.where(values == 0, 1 / len(values), 1.0)  # Zero has a proposal of its own.
        centre = np.rint(np.average(values, 0, weights))
        proposals["centre"][0, self.d :] = centre
        proposals["spread"][0, self.d :] = _LEAST_SPREAD + np.average(np.abs(values - centre), 0, weights)
        self.adopt(proposals)

    def context_entropy(self, kernel: Alternating, transitions: int) -> tuple[float, int]:
        """The sum of each element's given the rest: exact under Gibbs, and otherwise the log of its step."""
        proposals, is_walked = kernel.sweep.proposals, self._kinds == METROPOLIS
        entropy = proposals["surprise"].sum() / transitions + np.log(proposals["step"][is_walked]).sum()
        linked = sum(len(group) for own in self._factors for group in own.linked)
        return float(entropy), linked + int(is_walked.sum())

    def feasible(self, x: np.ndarray, clip: bool = False) -> np.ndarray:
        """PyMC's initial point ignores the data: it can call a site empty at which an animal was seen."""
        x, (low, high, _), own = x.copy(), self._supports, slice(self.d, self.width - 1)
        if clip:
            x[:, own] = np.clip(x[:, own], low[own], high[own])
        is_bounded = ((low[own] <= x[:, own]) & (x[:, own] <= high[own])).all(1)
        sweep = self._sweep()
        for _ in range(_REPAIR_SWEEPS):
            is_impossible = is_bounded & ~np.isfinite(self.evaluate(Transport(), x, False).logp)
            if not is_impossible.any():
                break
            sweep_rows(sweep, rows := x[is_impossible], self.guard.halt, self.rng)
            x[is_impossible] = rows
            sweep.proposals["step"] *= _REPAIR_GROWTH
        return x

    def switched_on(self, x: np.ndarray, levels: int) -> np.ndarray:
        """The effects that were off are brought near zero, which leaves the likelihood nearly as it was."""
        opened, (low, high, _) = x.copy(), self._supports
        for prior in (level.prior for level in self.levels[:levels]):
            arguments = np.hstack([x[:, prior.parents], np.zeros((len(x), prior.slots))])
            slots = apply(prior.function, arguments, arguments.shape[1])[0][:, prior.parents.size :]
            if (is_off := slots[:, prior.innovation[:, 0]] > _OFF).any():
                opened[:, prior.coordinates] *= np.where(is_off, _SHRINK, 1)
                opened[:, prior.parents[(low[prior.parents] == 0) & (high[prior.parents] == 1)]] = 1
        return opened

    def frozen(self, transport: Transport, z: np.ndarray) -> list[str]:
        """A whole variable that never had a choice, or else those of its elements that no data fix."""
        (sites, lists), has_choice = self._plan[1:], self.proposals["has_choice"][self._slots] > 0
        is_site, is_free = np.zeros((2, self.width - 1), bool)
        is_site[sites["place"]] = is_free[sites["place"][has_choice]] = True
        for exchange in sites[has_choice & (self._kinds == EXCHANGE)]:
            is_free[sites["place"][lists[exchange["first_member"] : exchange["end_member"]]]] = True
        if not (is_stuck := is_site & ~is_free).any():
            return []
        x = transport.forward(z[None])[0]
        is_fixed, names = fixed_by_data(self._factors, self._supports, x, self.d, is_stuck), list[str]()
        for own in self._factors:
            places = list(own.terms)
            if is_stuck[places].any() and not is_free[places].any():
                names.append(own.name)
                continue
            for i in np.flatnonzero((is_stuck & ~is_fixed)[places]):
                names.append(f"{own.name}[{', '.join(map(str, np.unravel_index(i, own.shape)))}]")
        return names
