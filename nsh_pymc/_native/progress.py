"""One line that shows what a run is doing, in a terminal or in a notebook."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from time import perf_counter

from rich import get_console
from rich.console import Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from nsh_pymc._native.jit import COMPILING

_REFRESHES = 5  # A second. More would take the GIL from warm-up for no gain.
_BAR_WIDTH = 12  # Characters, so that the whole line fits in 80.


@dataclass
class Progress:
    """A phase's `label`, how much of its `total` is `done`, and any `detail`, under some `notes`."""

    label: str = "Compiling the model"
    total: int | None = None
    done: int = 0
    detail: str = ""
    notes: list[str] = field(default_factory=list)
    began: float = field(default_factory=perf_counter)

    def render(self) -> Group:
        label, total = (
            ("Compiling kernels, only this once", None) if COMPILING.is_set() else (self.label, self.total)
        )
        bar: list[RenderableType] = (
            [ProgressBar(total, self.done, _BAR_WIDTH), f"{self.done / total:.0%}"] if total else []
        )
        elapsed = timedelta(seconds=int(perf_counter() - self.began))
        line = Table.grid(padding=(0, 1))
        line.add_row(Text(label), *bar, str(elapsed), Text(self.detail))
        return Group(*map(Text, self.notes), line)


class _NotebookLive(Live):
    """Rich's own needs ipywidgets, which a notebook may lack."""

    def start(self, refresh: bool = False) -> None:
        from IPython.display import display

        self._cell = display(Text(), display_id=True)
        super().start(refresh)

    def refresh(self) -> None:
        self._cell.update(self._content())

    def _content(self) -> Padding:
        """A `Group` cannot show itself in a notebook, and this can."""
        return Padding(self.get_renderable(), 0)

    def stop(self) -> None:
        super().stop()
        self._cell.update(Text() if self.transient else self._content())


@contextmanager
def shown(is_wanted: bool, transient: bool = False) -> Iterator[Progress]:
    """A `transient` line is erased at the end. Where output goes to a file, only the last line is written."""
    progress = Progress()
    if not is_wanted:
        yield progress
        return
    kind = _NotebookLive if get_console().is_jupyter else Live
    with kind(get_renderable=progress.render, refresh_per_second=_REFRESHES, transient=transient):
        yield progress
