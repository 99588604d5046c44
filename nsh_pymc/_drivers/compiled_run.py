"""One attempt of the compiled path: its chains, their draws, and the checks of them."""

from functools import cached_property
from typing import Any

import numpy as np
import psutil
import xarray as xr

from nsh_pymc._adaptation.chains import Trace, new_trace
from nsh_pymc._decoding.shape import NORMAL_SCORES
from nsh_pymc._diagnostics.checks import Problem, Values, bias_note, problems
from nsh_pymc._diagnostics.decoded import fallback_note
from nsh_pymc._drivers.runs import Chains
from nsh_pymc._model.outputs import Outputs
from nsh_pymc._results import DECODED, SHAPE

_MOST_GROWTH = 100  # `target_ess` lengthens a run at most this many times,
_LEAST_EXTENSION, _MOST_EXTENSION = 0.1, 9.0  # by these shares at a time, as an early ESS is rough.
_OVERSHOOT = 1.1  # So that one extension usually suffices.
_LEAST_FOR_ESS = 10  # Draws a chain. With fewer, ArviZ's ESS ignores the data.
_TAIL_PROBABILITIES = (0.05, 0.95)
_STATISTICS = sum(array.nbytes for array in new_trace((1,), 0))  # Bytes a draw.
_SHAPE_AXIS = xr.Dataset(coords={"normal_score": NORMAL_SCORES})
_SMALL = 2**26  # Bytes that are not worth asking the system about.


def _bytes(chains: int, draws: int, width: int) -> int:
    return chains * draws * (width * np.dtype(float).itemsize + _STATISTICS)


def check_memory(chains: int, draws: int, width: int) -> None:
    if (needed := _bytes(chains, draws, width)) > _SMALL and needed > (
        free := psutil.virtual_memory().available
    ):
        raise MemoryError(
            f"{chains} chains of {draws:,} draws of {width:,} values need {needed / 1e9:,.1f} GB, and "
            f"{free / 1e9:,.1f} GB is free. Ask for fewer draws or chains, or fewer variables (var_names)."
        )


def fits_in_memory(trace: Trace) -> bool:
    """Whether there is room for a second like it."""
    needed = sum(array.nbytes for array in trace)
    return needed < _SMALL or needed < psutil.virtual_memory().available


def _salvage(trace: Trace, done: np.ndarray) -> Trace:
    """As many draws of each chain that has begun as the slowest of them has made."""
    begun = done > 0 if done.any() else done == 0
    return Trace(*(array[begun, : done[begun].min()] for array in trace))._replace(
        thinned=trace.thinned[begun, :0]
    )


def _least_ess(values: np.ndarray) -> tuple[float, int]:
    """ArviZ's bulk or tail ESS, whichever is less, at the column where it is least; and that column."""
    from arviz_stats.base import array_stats  # It takes half a second to import.

    varying = np.flatnonzero(np.ptp(values, axis=(0, 1)) > 0)
    if not varying.size or values.shape[1] < _LEAST_FOR_ESS:
        return 1.0, 0
    x = np.moveaxis(values, 2, 0)
    sizes = [
        np.fmin(array_stats.ess(x[i]), array_stats.ess(x[i], method="tail", prob=_TAIL_PROBABILITIES))
        for i in varying
    ]
    worst = int(np.argmin(np.nan_to_num(sizes, nan=np.inf)))
    return float(sizes[worst]), int(varying[worst])


class Run:
    """The kept draws of some chains. After Ctrl-C it holds those made so far, and is `interrupted`."""

    def __init__(self, chains: Chains, draws: int, outputs: Outputs) -> None:
        self.chains, self._outputs, self.interrupted = chains, outputs, False
        self.trace = self._draw(draws, must_draw=True)
        self._unmet: list[Problem] = []

    def _draw(self, draws: int, must_draw: bool = False) -> Trace:
        chains = self.chains
        trace = chains.new_trace(draws, self._outputs.width, decoded=bool(chains.decoder))
        try:
            chains.advance(trace, "Sampling")
        except KeyboardInterrupt:
            if must_draw and not chains.done.any():
                raise
            self.interrupted = True
            return _salvage(trace, chains.done if must_draw else np.full(len(chains.done), chains.done.min()))
        return trace

    def extend(self, target_ess: float, scored: np.ndarray) -> None:
        """Go on until the `scored` columns all have this ESS, or until a cap."""
        length = self.trace.lp.shape[1]
        affordable = (
            length * psutil.virtual_memory().available // (2 * sum(array.nbytes for array in self.trace))
        )
        cap = min(_MOST_GROWTH * length, affordable)
        while not self.interrupted:
            (ess, worst), length = _least_ess(self.trace.values[..., scored]), self.trace.lp.shape[1]
            if not ess < target_ess:
                return
            if length >= cap:
                message = (
                    f"target_ess was not reached in {self._outputs.name_of(scored[worst])}: {length:,} draws "
                    f"a chain are worth {ess:,.0f}. A run stops at {_MOST_GROWTH} times `draws`, or when "
                    "memory is short, so raise draws, or keep fewer variables with var_names."
                )
                self._unmet = [Problem(message)]
                return
            share = np.clip(_OVERSHOOT * target_ess / ess - 1, _LEAST_EXTENSION, _MOST_EXTENSION)
            more = self._draw(min(int(share * length) + 1, cap - length))
            self.trace = Trace(*(np.hstack(pair) for pair in zip(self.trace, more, strict=True)))
            vars(self).pop("problems", None)

    @property
    def _values(self) -> Values:
        return self.trace.values

    @cached_property
    def problems(self) -> list[Problem]:
        """Those that the draws and their statistics show."""
        stats, known = self.chains.statistics(self.trace), self.chains.tuning_problems
        return problems(self._values, stats, self._outputs.name_of, known)

    def other_problems(self) -> list[Problem]:
        """Those that only the sampler can see."""
        return self._unmet + self.chains.frozen_problems

    def _tree_of(self, trace: Trace, attrs: dict[str, Any], others: dict[str, xr.Dataset]) -> xr.DataTree:
        outputs, decoding = self._outputs, self.chains.tuning.decoding
        if decoding and decoding.decoder:
            parts = zip(DECODED, np.moveaxis(trace.decoded, 2, 0), strict=True)
            others = others | {group: outputs.draws(values, as_floats=True) for group, values in parts}
            others |= (
                {} if decoding.shape is None else {SHAPE: outputs.along(_SHAPE_AXIS, decoding.shape.copy())}
            )
        return outputs.tree(trace.values, self.chains.statistics(trace), attrs, others)

    def tree(self, attrs: dict[str, Any], others: dict[str, xr.Dataset]) -> xr.DataTree:
        """The result, with these attributes and these `others` among its groups."""
        return self._tree_of(self.trace, attrs, others)

    def attributes(self) -> dict[str, Any]:
        """How the draws were made, in words and figures."""
        posterior, tuning = self.chains.posterior, self.chains.tuning
        transport: Any = tuning.choice.transport
        attrs = {
            "warmup_evals": posterior.n_evals - int(self.trace.n_evals.sum()),
            "method": tuning.method,
            "transport": self.chains.description,
            "preconditioner_rank": transport[-1].stretch.shape[-1] if transport else 0,
            "cures": tuning.cures,
            "cure_reasons": "\n".join(tuning.reasons),
            "bias": bias_note(self.chains.constants) or "none",
        }
        if tuning.decoding:
            centres = (
                self.chains.decoder.centre if self.chains.decoder else np.full(self._outputs.width, np.nan)
            )
            left_out = [name for name, own in self._outputs.layout.items() if np.isnan(centres[own]).any()]
            attrs["decoder_note"] = fallback_note(tuning.decoding.fallback, left_out)
        return attrs
