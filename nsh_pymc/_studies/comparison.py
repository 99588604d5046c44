"""Users' models, crossed with their data files. Each pair is a job of its own, and `run` joins them."""

import warnings
from collections.abc import Sequence
from itertools import batched, cycle
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure

import nsh_pymc as nsh
from nsh_pymc._analysis import comparison, cross_validation
from nsh_pymc._figures import panels
from nsh_pymc._store import digest
from nsh_pymc._studies._text import markdown, table
from nsh_pymc._studies._user import InputError, build_model

CAPTION = (
    "Each model is fitted to each data file. The log evidence is found by bridge sampling, and depends on "
    "the priors. The held-out score is the log predictive density in K-fold cross-validation. Both are shown "
    "less that of the best model of the same data, so 0 is best. Bars are two standard errors: of Monte "
    "Carlo for the evidence, and over observations for the score."
)

_PANELS = {"log_bayes_factor": "log Bayes factor", "elpd_difference": "held-out log score"}
_MARKERS = "osD^v<>PX"


def _built(model: str, function: str, data: str) -> pm.Model:
    try:
        return build_model({"model": model, "function": function}, Path(data))
    except InputError as error:
        raise InputError(f"On {data}: {error}") from error


def check(settings: dict[str, Any]) -> None:
    for file in settings["models"]:
        for data in settings["data"]:
            model = _built(file, settings["function"], data)
            try:
                cross_validation.plan(
                    model, settings["folds"], settings["var_name"], np.random.default_rng(0)
                )
            except ValueError as error:
                raise InputError(f"{file}, on {data}: {error}") from None


def fit(
    *, model: str, function: str, data: str, var_name: str | None, folds: int, draws: int, seed: int
) -> xr.Dataset:
    """One model on one file. The seed is the file's, so that its models share their folds."""
    built, options = _built(model, function, data), dict[str, Any](draws=draws, cores=1, random_seed=seed)
    has_evidence = not built.discrete_value_vars
    with warnings.catch_warnings(record=True, action="always", category=nsh.SamplingWarning) as caught:
        tree = nsh.sample(model=built, evidence=has_evidence, progressbar=False, **options)
        scores = nsh.cross_validate(built, folds, var_name=var_name, progressbar=False, **options)
    found = [str(warning.message) for warning in caught if warning.category is nsh.SamplingWarning]
    found += [] if has_evidence else ["There is no evidence: sum out the model's discrete variables."]
    figures = {
        name: tree["evidence"][name].item() if has_evidence else np.nan
        for name in ("log_evidence", "log_evidence_se")
    }
    texts = {"message": "\n".join(dict.fromkeys(found)), "observed": digest(comparison.observations(tree))}
    return xr.Dataset(figures | texts | {"elpd_i": ("observation", scores.elpd_i.values.ravel())})


def _names(files: Sequence[str]) -> list[str]:
    stems = [Path(file).stem for file in files]
    return stems if len(set(stems)) == len(stems) else list(files)


def _compared(fits: Sequence[xr.Dataset]) -> xr.Dataset:
    """The fits to one data file, along the dim `model`."""
    own = xr.concat([fit.drop_dims("observation") for fit in fits], "model")
    scores = [fit["elpd_i"].values for fit in fits]
    best = scores[int((elpd := np.array([score.sum() for score in scores])).argmax())]
    columns = {
        "elpd": elpd,
        "elpd_se": [np.sqrt(score.size * score.var()) for score in scores],
        "elpd_difference": elpd - elpd.max(),
        "elpd_difference_se": [
            np.sqrt(s.size * np.var(s - best)) if s.shape == best.shape else np.nan for s in scores
        ],
    }
    with np.errstate(invalid="ignore"):
        evidence = own["log_evidence"].fillna(-np.inf).values, own["log_evidence_se"].fillna(0).values
        factors = comparison.bayes_factors(*evidence, np.ones(len(fits)))
    columns |= {name: np.where(np.isfinite(evidence[0]), column, np.nan) for name, column in factors.items()}
    own = own.assign({name: ("model", np.array(column)) for name, column in columns.items()})
    if len(set(own["observed"].values)) > 1:
        own["message"] = (
            "model",
            [f"{comparison.OTHER_DATA}\n{text}".strip() for text in own["message"].values],
        )
    return own.drop_vars("observed")


def run(*, models: Sequence[str], data: Sequence[str], parts: Sequence[str], **_: object) -> xr.Dataset:
    """`parts` are the files of the fits: every model's of the first data file, and so on."""
    fits = [xr.load_dataset(file, engine="h5netcdf") for file in parts]
    dataset = xr.concat([_compared(own) for own in batched(fits, len(models))], "data")
    return dataset.assign_coords(data=_names(data), model=_names(models)).drop_encoding()


def plot(dataset: xr.Dataset) -> Figure:
    figure, axes = panels(1, 2)
    rows, count = np.arange(dataset.sizes["data"]), dataset.sizes["model"]
    figure.set_figheight(np.clip(1.6 + 0.16 * rows.size * (count + 1), 3, 60))
    for ax, (name, title) in zip(axes, _PANELS.items(), strict=True):
        marks = []
        for k, marker in zip(range(count), cycle(_MARKERS)):
            own, y = dataset.isel(model=k), rows + (k - (count - 1) / 2) / (count + 1)
            marks.append(ax.errorbar(own[name], y, xerr=2 * own[f"{name}_se"], fmt=marker, capsize=2))
        for row in rows[::2]:
            ax.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
        ax.axvline(0, color="0.6", linewidth=0.8, zorder=1)
        ax.set_yticks(rows, dataset["data"].values, parse_math=False)
        ax.set(xlabel=f"{title}, against the best model", ylabel="data", ylim=(rows.size - 0.5, -0.5))
    legend = figure.legend(
        marks,
        dataset["model"].values.tolist(),
        loc="outside upper center",
        ncols=min(count, 4),
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def tables(dataset: xr.Dataset) -> str:
    rows, notes = [], []
    for (data, model), own in dataset.to_dataframe(["data", "model"]).iterrows():
        figures = [
            f"{own[name]:.2f} ± {own[f'{name}_se']:.2g}"
            for name in ("log_evidence", "elpd", "elpd_difference")
        ]
        rows.append([markdown(data), markdown(model), figures[0], f"{own['probability']:.3g}", *figures[1:]])
        notes += [f"- {markdown(f'{model}, on {data}: {line}')}" for line in own["message"].splitlines()]
    header = ["data", "model", "log evidence", "probability", "held-out score", "less the best"]
    return table(header, rows) + "\n".join(["Fits that need a look:\n", *notes] if notes else [])
