"""A user's series, from a CSV file with a header and one row for each time step."""

import re
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
import pandas as pd

from nsh_pymc._studies._user import InputError

_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none")


def read(path: str) -> pd.DataFrame:
    """The cells as text, indexed by line number. A blank line is a row only if there is a single column."""
    try:
        cells = pd.read_csv(
            path, header=None, dtype=str, na_filter=False, skip_blank_lines=False, skipinitialspace=True
        )
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV with that encoding.") from None
    except (ValueError, OSError) as error:
        raise InputError(
            f"{path} needs commas between its columns, and their names on line 1: {error}".strip()
        ) from None
    cells = cells.map(str.strip).set_axis(cells.index + 1)
    filled = cells.index[(cells != "").any(axis=1)]
    if len(filled) < 2:
        raise InputError(f"{path} needs a header, and then a row for each time step.")
    # Trailing blank lines are not steps. Nor are others, but a row of bare commas looks the same.
    cells = cells.loc[: filled[-1]]
    if cells.shape[1] > 1 and len(blank := cells.index.difference(filled)):
        raise InputError(
            f"{path}, line {blank[0]} is empty. Delete it or, for a step with no observation, write NaN."
        )
    return cells.iloc[1:].set_axis(cells.iloc[0].tolist(), axis=1)


def columns_of(name: str, header: Sequence[str]) -> list[str]:
    """The column `name`, or else those such as `name_0` or `name[0]` in the order of their numbers."""
    if name in header:
        return [name]
    found = [re.fullmatch(rf"{re.escape(name)}(?:_(\d+)|\[(\d+)\])", column) for column in header]
    return [m[0] for m in sorted(filter(None, found), key=lambda m: int(m[1] or m[2]))]


def arrays(
    path: str,
    cells: pd.DataFrame,
    shapes: Mapping[str, tuple[int, ...]],
    columns: Mapping[str, Sequence[str]],
) -> dict[str, np.ndarray]:
    """An array (time, ...) for each of `shapes` that has columns, by its own name or in `columns`."""
    header, found = cells.columns.tolist(), {}
    for name, shape in shapes.items():
        if not (chosen := list(columns.get(name) or columns_of(name, header))):
            continue
        for column in chosen:
            if (count := header.count(column)) != 1:
                raise InputError(f"{path} has {count} columns called {column!r}. Its columns are {header}.")
        if len(chosen) != prod(shape):
            raise InputError(
                f"{name} has shape {shape}, so it needs {prod(shape)} columns, but {path} has {chosen} for "
                f"it. Call them {name}_0, {name}_1 and so on, or list them under `columns`."
            )
        text = cells[chosen]
        values = text.apply(pd.to_numeric, errors="coerce").to_numpy(float)
        for row, index in np.argwhere(np.isnan(values)):
            if (cell := text.iat[row, index]).lower() not in _MISSING:
                raise InputError(
                    f"{path}, line {text.index[row]}: {chosen[index]} is {cell!r}. Write a number with a "
                    "decimal point, or leave the cell empty if it was not observed."
                )
        found[name] = values.reshape(len(values), *shape)
    return found
