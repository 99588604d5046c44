"""A run whose draws go to a store, a segment at a time. Only its statistics stay in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from nsh_pymc._adaptation.chains import Trace
from nsh_pymc._diagnostics.checks import Values
from nsh_pymc._drivers.compiled_run import Run
from nsh_pymc._drivers.runs import Chains
from nsh_pymc._model.outputs import Outputs
from nsh_pymc._results import DECODED, SHAPE
from nsh_pymc._store import Store

_NUMBERS = 2**22  # That are held at once, in a segment or in a block of columns: 32 MB.
# A checkpoint takes about a tenth of a second, so there are at most so many, of at least so many draws.
_CHECKPOINTS, _LEAST_DRAWS = 100, 100
_BY_DRAW = ("posterior", "sample_stats", *DECODED)


@dataclass
class _Columns:
    """The first draws of some Zarr arrays (chain, draw, ...), side by side."""

    arrays: list[Any]
    shape: tuple[int, ...]

    def blocks(self) -> Iterator[np.ndarray]:
        chains, draws, _ = self.shape
        for array in (array for array in self.arrays if array.size):
            rows = (
                [()]
                if array.ndim == 2
                else [(slice(i, i + array.chunks[2]),) for i in range(0, array.shape[2], array.chunks[2])]
            )
            for own in rows:
                block = array[:, :draws, *own].reshape(chains, draws, -1)
                yield (
                    block.astype(complex).view(float)
                    if block.dtype.kind == "c"
                    else block.astype(float, copy=False)
                )


class StoredRun(Run):
    """It goes on from the segments of this attempt that the store holds, and draws what a `Run` would."""

    def __init__(self, chains: Chains, draws: int, outputs: Outputs, store: Store) -> None:
        self._store, self._draws = store, draws
        numbers = len(chains.states) * outputs.width * (1 + len(DECODED) * bool(chains.decoder))
        self._length = min(max(draws // _CHECKPOINTS, _LEAST_DRAWS), max(_NUMBERS // numbers, 1), draws)
        self._room = chains.new_trace(self._length, outputs.width, decoded=bool(chains.decoder))
        super().__init__(chains, draws, outputs)

    def _draw(self, draws: int, must_draw: bool = False) -> Trace:
        trace, done = self.chains.new_trace(draws, 0), 0
        try:
            while done < draws:
                self._segment(trace.span(done, done + self._length), done)
                done = min(done + self._length, draws)
        except KeyboardInterrupt:
            if not done:
                raise
            self.interrupted = True
        self._store.publish(draws_done=done)
        return trace.span(0, done)._replace(thinned=trace.thinned[:, : None if done == draws else 0])

    def _segment(self, part: Trace, first: int) -> None:
        """Fill in the statistics of the draws from `first` on: from their checkpoint, or by making them."""
        chains, name = self.chains, f"{self.chains.tuning.cures}-{first}"
        if saved := self._store.load(name):
            statistics, chains.memory, chains.posterior.n_evals = saved
            for array, own in zip(part, statistics, strict=True):
                array[...] = own
            return
        room = self._room.span(0, part.lp.shape[1])
        whole = part._replace(values=room.values, decoded=room.decoded)
        chains.advance(whole, "Sampling", first, self._draws)
        tree = self._tree_of(whole, {}, {})
        if not first:
            self._lay_out(tree)
        root, last = self._store.root, first + part.lp.shape[1]
        for group in set(_BY_DRAW) & set(tree.children):
            for key, variable in tree[group].data_vars.items():
                if variable.size and (group != "sample_stats" or key not in self._constants):
                    root[group][key][:, first:last] = variable.values
        self._store.save(name, (part, chains.memory, chains.posterior.n_evals))
        self._store.publish(draws_done=last)

    @property
    def _constants(self) -> dict[str, Any]:
        stats = self.chains.statistics(self.chains.new_trace(1, 0))
        return {name: value for name, value in stats.items() if not np.ndim(value)}

    def _lay_out(self, tree: xr.DataTree) -> None:
        """In place of any earlier attempt, write the labels of the whole run, with no draws yet."""
        root, chains = self._store.root, len(self.chains.states)
        for group in (*DECODED, SHAPE):
            if group in root:
                del root[group]
        self._store.publish(draws_done=0)
        for group, node in tree.children.items():
            if group not in _BY_DRAW:
                self._store.write(group, node.to_dataset())
                continue
            encoding: dict[Any, Any] = {"draw": {"chunks": (min(self._draws, _NUMBERS),)}}
            for name, variable in node.data_vars.items():
                own = [max(size, 1) for size in variable.shape[2:]]
                own[:1] = [
                    max(min(size, _NUMBERS // (chains * self._draws * prod(own[1:]))), 1) for size in own[:1]
                ]
                is_constant = group == "sample_stats" and name in self._constants
                length = min(self._draws, _NUMBERS // chains) if is_constant else self._length
                encoding[name] = {"chunks": (chains, length, *own)}
            self._store.write(group, node.to_dataset().isel(draw=slice(0)), encoding)
            for name, variable in node.data_vars.items():
                root[group][name].resize((chains, self._draws, *variable.shape[2:]))
            root[group]["draw"].append(node.variables["draw"].values[0] + np.arange(self._draws))
        self._write_constants()

    def _write_constants(self) -> None:
        group = self._store.root["sample_stats"]
        for name, value in self._constants.items():
            group[name][...] = value

    @property
    def _values(self) -> Values:
        group = self._store.root["posterior"]
        return _Columns(
            [group[name] for name in self._outputs.layout], (*self.trace.lp.shape, self._outputs.width)
        )

    def tree(self, attrs: dict[str, Any], others: dict[str, xr.Dataset]) -> xr.DataTree:
        """An interrupted run leaves the store ready to be resumed."""
        head = self._outputs.tree(np.zeros((1, 1, self._outputs.width)), {"lp": 0}, attrs, {})[
            "posterior"
        ].attrs
        if self.interrupted:
            tree = self._store.result().isel(draw=slice(self.trace.lp.shape[1]), missing_dims="ignore")
            tree["posterior"].attrs |= head
            return tree
        self._write_constants()
        for group in "posterior", "sample_stats":
            self._store.root[group].attrs.update(head)
        for group, dataset in others.items():
            self._store.write(group, dataset)
        return self._store.finish()
