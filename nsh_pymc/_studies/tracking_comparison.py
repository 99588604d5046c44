"""The models of a config's tracking studies, compared by their evidence on each recording."""

from collections import Counter
from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from nsh_pymc._figures import panels
from nsh_pymc._studies._text import markdown, table

CAPTION = (
    "Each tracking model's log evidence on the held-out steps of each recording, less that of the best "
    "model, so 0 is best. Bars are two standard errors of that difference, over the held-out trials, or over "
    "blocks of steps where there are fewer than five. Models are compared only if they scored the same "
    "observations."
)

_FEWEST_TRIALS, _BLOCKS = 5, 10  # Neighbouring steps' scores may be correlated, so an error rests on groups.
_MARKERS = "osD^v<>PX"


def _scored(study: xr.Dataset) -> xr.Dataset:
    """The steps held out, or all if there are none."""
    return study.isel(time=study["held_out"].values) if study["held_out"].any() else study


def _observations(study: xr.Dataset) -> bytes:
    """The same for two studies that scored the same numbers, whatever their order in the models."""
    columns = np.nan_to_num(_scored(study)["observed"].values.T, nan=np.inf)
    return study["held_out"].values.tobytes() + b"".join(sorted(column.tobytes() for column in columns))


def _difference(own: xr.Dataset, best: xr.Dataset) -> tuple[float, float]:
    """In log evidence, and its standard error."""
    gaps, groups = own["log_evidence"].values - best["log_evidence"].values, own["trial"].values
    if np.unique(groups).size < _FEWEST_TRIALS:
        groups = np.arange(gaps.size) * _BLOCKS // gaps.size
    residuals = pd.Series(gaps - gaps.mean()).groupby(groups).sum()
    return gaps.sum(), residuals.std() * np.sqrt(residuals.size)


def run(*, members: Sequence[Sequence[str]], parts: Sequence[str], **_: object) -> xr.Dataset:
    """`members` are each study's model and recording, by name, and `parts` are their datasets."""
    alike: dict[tuple[str, bytes], dict[str, xr.Dataset]] = {}
    for (model, data), file in zip(members, parts, strict=True):
        study = xr.load_dataset(file, engine="h5netcdf")
        alike.setdefault((data, _observations(study)), {})[model] = study
    rows, seen = [], Counter[str]()
    for (data, _observed), studies in alike.items():
        seen[data] += 1
        best = max(map(_scored, studies.values()), key=lambda own: own["log_evidence"].values.sum())
        for model, study in studies.items():
            own = _scored(study)
            difference, error = _difference(own, best)
            notes = [study.attrs["warnings"]]
            if seen[data] > 1:
                notes.append(f"It scored other steps or columns than the first model of {data} did.")
            if not study["held_out"].any():
                notes.append("Nothing was held out, so every step counts, which flatters a fitted model.")
            rows.append(
                {
                    "data": data if seen[data] == 1 else f"{data} ({seen[data]})",
                    "model": model,
                    "steps": own.sizes["time"],
                    "log_evidence": own["log_evidence"].values.sum(),
                    "difference": difference,
                    "difference_se": error,
                    "message": " ".join(filter(None, notes)),
                }
            )
    frame = pd.DataFrame(rows)
    order = {name: frame[name].unique().tolist() for name in ("data", "model")}
    dataset = frame.set_index(list(order)).to_xarray().sel(order)
    return dataset.assign(message=dataset["message"].fillna("").astype(str))


def plot(dataset: xr.Dataset) -> Figure:
    figure, [ax] = panels()
    rows, count = np.arange(dataset.sizes["data"]), dataset.sizes["model"]
    figure.set_size_inches(7, np.clip(1.6 + 0.16 * rows.size * (count + 1), 3, 60))
    marks = []
    for k, marker in zip(range(count), cycle(_MARKERS)):
        own, y = dataset.isel(model=k), rows + (k - (count - 1) / 2) / (count + 1)
        marks.append(ax.errorbar(own["difference"], y, xerr=2 * own["difference_se"], fmt=marker, capsize=2))
    for row in rows[::2]:
        ax.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
    ax.axvline(0, color="0.6", linewidth=0.8, zorder=1)
    ax.set_yticks(rows, dataset["data"].values, parse_math=False)
    ax.set(xlabel="log evidence, less the best model's", ylabel="recording", ylim=(rows.size - 0.5, -0.5))
    names = dataset["model"].values.tolist()
    legend = figure.legend(marks, names, loc="outside upper center", ncols=min(count, 4), frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _row(data: str, model: str, own: pd.Series) -> list[str]:
    total, gap = own["log_evidence"], f"{own['difference']:,.1f} ± {own['difference_se']:,.1f}"
    figures = f"{own['steps']:,.0f}", f"{total:,.1f}", f"{total / own['steps']:.4g}"
    return [markdown(data), markdown(model), *figures, gap if own["difference"] else "0"]


def tables(dataset: xr.Dataset) -> str:
    frame = dataset.to_dataframe(["data", "model"]).dropna(subset="steps")
    rows = [_row(data, model, own) for (data, model), own in frame.iterrows()]
    if dataset.sizes["data"] > 1 and dataset["steps"].notnull().all():
        totals = dataset[["steps", "log_evidence"]].sum("data").to_dataframe()
        gaps = dataset["difference"] - dataset["difference"].sel(model=totals["log_evidence"].idxmax())
        totals["difference"] = gaps.sum("data")
        totals["difference_se"] = gaps.std("data", ddof=1) * np.sqrt(dataset.sizes["data"])
        rows += [_row("all, with the error between them", model, own) for model, own in totals.iterrows()]
    notes = [
        f"- {markdown(f'{model}, on {data}: {message}')}"
        for (data, model), message in frame["message"].items()
        if message
    ]
    header = ["recording", "model", "steps scored", "log evidence", "for each step", "less the best"]
    return table(header, rows) + "\n".join(["Studies that need a look:\n", *notes] if notes else [])
