"""The column of a user's series that labels its steps."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from nsh_pymc._studies._user import InputError


def read_times(path: str, text: pd.Series, numbers: pd.Series, date_format: str | None) -> np.ndarray | None:
    """Increasing numbers or dates, or None if the column holds neither. Both series are indexed by line."""
    readings = _readings(text, numbers, date_format)
    time = max(readings, key=pd.Series.count)
    if not (time.count() or date_format):
        return None
    if (unread := time.isna() & (text != "")).any():
        line = unread.idxmax()
        raise InputError(
            f"{path}, line {line}: {text.name} is {text[line]!r}, which does not read as a time. Delete a "
            "row that is no time step, and write every time in one form. `date_format` can give that form."
        )
    if rivals := [other for other in readings if other.count() == time.count() and not other.equals(time)]:
        line = (rivals[0] != time).idxmax()
        raise InputError(
            f"{path}, line {line}: {text[line]!r} may have the day or the month first. Set `date_format`, "
            'as in "%d/%m/%Y", or write dates as 2024-12-31.'
        )
    known = time.dropna()
    if (back := known.to_numpy()[1:] <= known.to_numpy()[:-1]).any():
        raise InputError(
            f"{path}, line {known.index[back.argmax() + 1]}: time does not increase. Sort the rows by time, "
            "with one row for each step."
        )
    if time.isna().any():
        raise InputError(f"{path}, line {time.isna().idxmax()} has no time. Give it one, or delete the row.")
    return time.to_numpy()


def _readings(text: pd.Series, numbers: pd.Series, date_format: str | None) -> list[pd.Series]:
    """The column in each form that it may have, with NaN where a cell does not fit. Zones become UTC."""

    def dates(form: str) -> pd.Series:
        return pd.to_datetime(text, format=form, errors="coerce", utc=True).dt.tz_localize(None)

    if date_format:
        return [dates(date_format)]
    if np.isfinite(numbers).any():
        return [numbers.where(np.isfinite(numbers))]
    if (iso := dates("ISO8601")).count():
        return [iso]
    first = next(filter(None, text), "")
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on a first date that fits one order only.
        forms = [guess_datetime_format(first, dayfirst=dayfirst) for dayfirst in (False, True)]
    # Nobody writes the year, then the day.
    found = [dates(form) for form in forms if form and not form.startswith(("%Y/%d", "%Y.%d", "%Y-%d"))]
    return [*found, pd.to_timedelta(text, errors="coerce").dt.total_seconds()]
