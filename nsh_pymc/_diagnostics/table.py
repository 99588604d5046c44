"""The summary's DataFrame, which holds every digit and prints what a person can read."""

import html
import shutil
import textwrap
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from nsh_pymc._diagnostics.rounding import as_text

_SEPARATOR = "; "
_NOTEBOOK_WIDTH = 120  # Characters that a notebook's cell shows without scrolling, roughly.
_NAMED_ROWS = 3  # A note names this many of the rows that it concerns, if they are cut from the print.

# Columns that are printed only while there is room, from the first to be given it to the last.
_OPTIONAL = (
    "decoder_relative_cost",
    *("relative_cost", "ess_tail", "mcse_mean", "mcse_median", "autocorr_time", "mcse_sd", "lag1"),
    *("cost_bias", "cost_variance", "draws_25", "draws_10", "draws_5"),
)
# The same for someone who gave no n, and so reads the run as a whole. They always get ess_tail and mcse_mean.
_OPTIONAL_WITHOUT_BUDGET = (
    *("mcse_median", "mcse_sd", "autocorr_time", "decoder_relative_cost", "relative_cost", "decoder_cost"),
    *("cost", "lag1", "cost_bias", "cost_variance", "draws_25", "draws_10", "draws_5"),
)


def finding(message: str) -> str:
    """A warning in short, for a row's notes."""
    return message.split(": ")[0].replace(_SEPARATOR, ", ")


def joined(notes: Iterable[str]) -> str:
    """One row's entry in the column `notes`."""
    return _SEPARATOR.join(dict.fromkeys(note.replace(_SEPARATOR, ", ") for note in notes if note))


def _width(cells: pd.DataFrame) -> int:
    return max(map(len, cells.to_string().splitlines()))


class Summary(pd.DataFrame):
    """A DataFrame that prints rounded, with each of its notes once beneath it.

    The print is made from the frame as it stands, so it follows slices, sorts and edits. `to_string`,
    `to_html` and `to_csv` are pandas' own.
    """

    _metadata: ClassVar = ["_original_columns", "_automatic_digits", "_remarks", "_has_budget"]
    _original_columns: tuple[str, ...] = ()
    _automatic_digits = True
    _remarks: tuple[str, ...] = ()
    _has_budget = True

    @classmethod
    def of(
        cls, frame: pd.DataFrame, automatic_digits: bool, remarks: Iterable[str], has_budget: bool
    ) -> "Summary":
        table = cls(frame)
        table._original_columns, table._remarks = tuple(frame), tuple(remarks)
        table._automatic_digits, table._has_budget = automatic_digits, has_budget
        return table

    @property
    def _constructor(self) -> type["Summary"]:
        return Summary

    def round(self, *args: Any, **kwargs: Any) -> "Summary":
        """As in pandas. The print then shows those digits."""
        rounded = super().round(*args, **kwargs)
        rounded._automatic_digits = False
        return rounded

    def __repr__(self) -> str:
        if not self._is_printable():
            return repr(pd.DataFrame(self))
        width = shutil.get_terminal_size().columns
        cells, footer = self._layout(width)
        # Given a line width, pandas also wraps some tables that would just fit.
        text = cells.to_string(line_width=width if _width(cells) > width else None)
        lines = [line.rstrip() for line in text.splitlines()]
        beneath = [textwrap.fill(line, width, subsequent_indent="    ") for line in footer]
        return "\n".join([*lines, "", *beneath]).rstrip()

    def _repr_html_(self) -> str | None:
        if not (self._is_printable() and pd.get_option("display.notebook_repr_html")):
            return pd.DataFrame(self)._repr_html_()
        cells, footer = self._layout(_NOTEBOOK_WIDTH)
        beneath = "".join(f"<p>{html.escape(line)}</p>" for line in footer)
        # The classes keep MathJax from reading the dollar signs in a name.
        return f'<div class="tex2jax_ignore mathjax_ignore">{cells.to_html(border=0)}{beneath}</div>'

    def _is_printable(self) -> bool:
        """Whether this is still a summary, and not, say, its transpose."""
        is_ours = self.columns.nlevels == 1 and self.columns.isin(self._original_columns).any()
        return is_ours and self.columns.is_unique and not self.empty

    def _layout(self, width: int) -> tuple[pd.DataFrame, list[str]]:
        """The cells to print, as text, and the paragraphs beneath them."""
        frame, shown = pd.DataFrame(self), self._shown_rows()
        cells = as_text(frame.iloc[shown], self._automatic_digits)
        footer: list[str] = []
        if "notes" in frame and pd.api.types.is_string_dtype(frame["notes"]):
            cells["notes"], footer = self._footnotes(shown)
            if not any(cells["notes"]):
                del cells["notes"]
        footer += self._remarks

        hidden = self._without_room(cells, width)
        cells = cells.drop(columns=hidden)
        if "n" in self.attrs and any(name.endswith("cost") for name in cells):
            footer.append(f"The cost is that of n = {self.attrs['n']} draws.")
        if len(shown) < len(frame):
            half = len(shown) // 2
            gap = pd.DataFrame("...", ["..."], cells.columns)
            cells = pd.concat([cells.iloc[:half], gap, cells.iloc[half:]])
            footer.append(f"{len(shown)} of {len(frame):,} rows are shown.")
        if hidden:
            footer.append(f"Other columns: {', '.join(hidden)}.")
        return cells, footer

    def _shown_rows(self) -> np.ndarray:
        """All rows, or the first and last few, by pandas' own options."""
        rows, most = np.arange(len(self)), pd.get_option("display.max_rows")
        if not most or len(rows) <= most:
            return rows
        half = max(min(pd.get_option("display.min_rows") or most, most) // 2, 1)
        return np.append(rows[:half], rows[-half:])

    def _without_room(self, cells: pd.DataFrame, width: int) -> list[str]:
        """The optional columns that do not fit. Whoever chose columns, or asked pandas for all, sees all."""
        if not set(self._original_columns) <= set(self) or pd.get_option("display.max_columns") is None:
            return []
        optional = [
            name for name in (_OPTIONAL if self._has_budget else _OPTIONAL_WITHOUT_BUDGET) if name in cells
        ]
        # The decoder's columns come before the plain ones that they improve on.
        if self._has_budget and "corrected_mean" in cells:
            optional[1:1] = [*cells.filter(regex=r"^(eti|hdi)\d+_[lu]b$"), *cells.filter(["cost", "mean"])]
        if {"ess_bulk", "autocorr_time"} <= set(self) and (
            self["ess_bulk"].isna() & self["autocorr_time"].notna()
        ).any():  # It stands in for a withheld ESS.
            optional.sort(key=lambda name: name != "autocorr_time")
        while optional and _width(cells.drop(columns=optional[1:])) <= width:
            del optional[0]
        return [name for name in cells if name in optional]

    def _footnotes(self, shown: np.ndarray) -> tuple[list[str], list[str]]:
        """The marks of each row shown, and every note of any row, once and in full."""
        concerned: dict[str, list[int]] = {}
        for row, notes in enumerate(self["notes"].fillna("")):
            for note in filter(None, notes.split(_SEPARATOR)):
                concerned.setdefault(note, []).append(row)
        marks: dict[int, list[str]] = {int(row): [] for row in shown}
        common, numbered = [], list[str]()
        for note, rows in concerned.items():
            text = " ".join(m for m in self.attrs.get("warnings", ()) if finding(m) == note) or note
            if len(rows) == len(self):
                common.append(f"All rows: {text}" if len(self) > 1 else f"Note: {text}")
                continue
            number = str(len(numbered) + 1)
            for row in marks.keys() & rows:
                marks[row].append(number)
            if cut := [row for row in rows if row not in marks]:
                more = f" and {len(cut) - _NAMED_ROWS:,} more" if len(cut) > _NAMED_ROWS else ""
                text += f" (Not shown: {', '.join(map(str, self.index[cut[:_NAMED_ROWS]]))}{more}.)"
            numbered.append(f"[{number}] {text}")
        return [f"[{','.join(numbers)}]" if numbers else "" for numbers in marks.values()], numbered + common
