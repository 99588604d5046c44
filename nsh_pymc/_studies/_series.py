"""A user's series, from a CSV file with a header and one row for each time step."""

import csv
import re
from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from nsh_pymc._studies._times import read_times
from nsh_pymc._studies._user import InputError

_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none")
_SEPARATORS = ",;\t|"
_FOOTER = r"(?i)((grand )?totals?|sum|mean|average):?"
_THOUSANDS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"


class Series(NamedTuple):
    """Arrays (time, ...) by name, the steps' labels, the columns that nothing read, and each step's trial."""

    arrays: dict[str, np.ndarray]
    time: np.ndarray
    unused: list[str]
    trial: np.ndarray


def read(
    path: str,
    shapes: Mapping[str, tuple[int, ...]],
    observations: Collection[str],
    *,
    columns: Mapping[str, Sequence[str]],
    separator: str | None,
    decimal: str | None,
    date_format: str | None,
    trials: str | None = None,
) -> Series:
    """Each of `shapes` that has columns, which `observations` must. The keywords are the study's settings."""
    cells, separator = _cells(path, separator, decimal)
    header = cells.columns.tolist()
    chosen = {name: _columns(path, name, header, shapes, columns) for name in shapes}
    if absent := [name for name in observations if not chosen[name]]:
        raise InputError(
            f"{path} has no column for the observation {absent[0]}. The header must be on line 1, which "
            f"holds {header}. Delete any lines above it, rename a column, or set "
            f"`columns: {{{absent[0]}: its_column}}`."
        )
    if len(header) > 1 and (blank := (cells == "").all(axis=1)).any():
        raise InputError(
            f"{path}, line {blank.idxmax()} is empty. Delete it, or write NaN if nothing was observed."
        )
    used = list(dict.fromkeys(column for own in chosen.values() for column in own))
    clock = [] if trials else _time_column(path, cells, columns)  # Each trial may start its clock again.
    text = cells[list(dict.fromkeys([*used, *clock]))]
    text = text.mask(text.map(str.lower).isin(_MISSING), "")
    numbers = _numbers(path, text, separator, decimal)
    _refuse_footer(path, cells)
    for row, index in np.argwhere((text[used] != "") & numbers[used].isna()):
        raise InputError(
            f"{path}, line {text.index[row]}: {used[index]} is {text.iat[row, index]!r}. Write a plain "
            "number, with the file's one decimal mark and no mark for thousands, or leave the cell empty."
        )
    for row, index in np.argwhere(np.isinf(numbers[used].to_numpy(float))):
        raise InputError(
            f"{path}, line {text.index[row]}: {used[index]} is infinite. Correct it, or leave the cell empty."
        )
    for column in (c for name in observations for c in chosen[name] if numbers[c].isna().all()):
        raise InputError(
            f"{path} has no observation in the column {column}. Fill it, or take it out of the model."
        )
    trial = _trials(path, cells, trials) if trials else np.zeros(len(cells), int)
    used += _matches(trials, header) if trials else []
    time = read_times(path, text[clock[0]], numbers[clock[0]], date_format) if clock else None
    used += [] if time is None else clock
    return Series(
        {
            name: numbers[own].to_numpy(float).reshape(-1, *shapes[name])
            for name, own in chosen.items()
            if own
        },
        np.arange(len(cells)) if time is None else time,
        [column for column in header if column and column not in used],
        trial,
    )


def _cells(path: str, separator: str | None, decimal: str | None) -> tuple[pd.DataFrame, str]:
    """The cells as text, indexed by line number, and what separated them."""
    try:
        if separator is None:
            with open(path, encoding="utf-8-sig") as file:
                separator = csv.Sniffer().sniff(file.readline(), _SEPARATORS).delimiter
    except (csv.Error, ValueError, OSError):  # A single column, or a fault that pandas will name.
        separator = ";" if decimal == "," else ","
    options = {"header": None, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    try:
        cells = pd.read_csv(path, sep=separator, dtype=str, **options)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV with that encoding.") from None
    except (ValueError, OSError) as error:
        raise InputError(
            f"{path} does not read as columns split at {separator!r}. {str(error).strip().rstrip('.')}. The "
            "header must be on line 1 and name every column. If it does, set `separator` or `decimal`."
        ) from None
    cells = cells.map(str.strip).set_axis(cells.index + 1)
    filled = cells.index[(cells != "").any(axis=1)]
    if len(filled) < 2:
        raise InputError(f"{path} needs a header, and then a row for each time step.")
    return cells.loc[2 : filled[-1]].set_axis(cells.iloc[0].tolist(), axis=1), separator


def _columns(
    path: str,
    name: str,
    header: list[str],
    shapes: Mapping[str, tuple[int, ...]],
    columns: Mapping[str, Sequence[str]],
) -> list[str]:
    """The columns of `name`: those given, or `name`, or `name_0` or `name[0]` and so on by their numbers."""
    if name in columns:
        chosen = [match for column in columns[name] for match in _matches(column, header) or [column]]
    else:
        # Where a model has both x and X, neither takes the other's columns.
        twins = sum(other.casefold() == name.casefold() for other in shapes) > 1
        pattern = re.compile(rf"{re.escape(name)}(?:_(\d+)|\[(\d+)\])", 0 if twins else re.IGNORECASE)
        numbered = sorted(filter(None, map(pattern.fullmatch, header)), key=lambda m: int(m[1] or m[2]))
        chosen = [c for c in _matches(name, header) if c == name or not twins] or [m[0] for m in numbered]
    _check_single(path, chosen, header)
    if chosen and len(chosen) != (size := prod(shapes[name])):
        raise InputError(
            f"{name} has shape {shapes[name]}, so it needs {size} columns, but {path} has {chosen} for it. "
            f"Call them {name}_0, {name}_1 and so on, or list them under `columns`."
        )
    return chosen


def _matches(name: str, header: list[str]) -> list[str]:
    """The columns called `name`, in whatever case unless one has the very spelling."""
    return [name] if name in header else [c for c in header if c.casefold() == name.casefold()]


def _check_single(path: str, chosen: Sequence[str], header: list[str]) -> None:
    for column in chosen:
        if (count := header.count(column)) != 1:
            raise InputError(f"{path} has {count} columns called {column!r}. Its columns are {header}.")


def _trials(path: str, cells: pd.DataFrame, name: str) -> np.ndarray:
    """Each row's trial, counted from 0."""
    _check_single(path, (found := _matches(name, cells.columns.tolist()) or [name]), cells.columns.tolist())
    labels = cells[found[0]]
    begins = labels != labels.shift()
    # Among numbered trials, one row labelled NA or #REF! would otherwise become a trial of its own.
    is_alone, is_number = ~labels.duplicated(keep=False), np.isfinite(pd.to_numeric(labels, errors="coerce"))
    is_stray = is_alone & ~is_number & (not is_alone.all() and is_number[~is_alone].all())
    if (wrong := (labels == "") | is_stray | (begins & labels.duplicated())).any():
        raise InputError(
            f"{path}, line {wrong.idxmax()}: {found[0]} is {labels[wrong.idxmax()]!r}. Give every row its "
            "trial's label, and keep each trial's rows together."
        )
    return begins.to_numpy().cumsum() - 1


def _time_column(path: str, cells: pd.DataFrame, columns: Mapping[str, Sequence[str]]) -> list[str]:
    """The column that labels the steps, if any. A date that several steps share does not."""
    header = cells.columns.tolist()
    if "time" in columns:
        found = _matches(columns["time"][0], header) or list(columns["time"])
    else:
        dates = [c for c in _matches("date", header) if not cells[[c]].duplicated().any()]
        found = _matches("time", header) or dates
    _check_single(path, found, header)
    return found[:1]


def _numbers(path: str, text: pd.DataFrame, separator: str, decimal: str | None) -> pd.DataFrame:
    """The cells as numbers, or NaN.

    Spreadsheets pair semicolons with decimal commas, and other separators with points. A file may use the
    other mark throughout, provided that some cell shows that it does not mark thousands.
    """
    if decimal is None:
        decimal, other = ",." if separator == ";" else ".,"
        cells = text.stack()
        usual, unusual = (
            cells[cells.str.fullmatch(rf"[+-]?\d*[{mark}]\d+([eE][+-]?\d+)?")] for mark in (decimal, other)
        )
        if usual.empty and not unusual.empty:
            if unusual.str.fullmatch(_THOUSANDS).all():
                line, column = unusual.index[0]
                raise InputError(
                    f"{path}, line {line}: in {column}, {unusual.iloc[0]!r} may have a decimal mark or one "
                    f'for thousands. Set `decimal: "{other}"`, or save the file with no mark for thousands.'
                )
            decimal = other
    swap = str.maketrans(",.", ".,") if decimal == "," else {}
    return text.apply(lambda column: pd.to_numeric(column.str.translate(swap), errors="coerce"))


def _refuse_footer(path: str, cells: pd.DataFrame) -> None:
    """A spreadsheet's closing row of totals would pass for an observation."""
    for label, (_, column) in zip(cells.iloc[-1], cells.items(), strict=True):
        if re.fullmatch(_FOOTER, label) and (column == label).sum() == 1:
            raise InputError(
                f"{path}, line {cells.index[-1]}: {label!r} is not a time step. Delete that row."
            )
