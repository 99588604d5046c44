"""A sweep's section of the summary."""

import re

import numpy as np
import pandas as pd
import xarray as xr

from nsh_pymc._studies._text import markdown, table
from nsh_pymc._sweeps.ranking import over_seeds, remarks, ties

_ROWS, _ELEMENTS = 12, 20
_NO_EVALUATIONS = 0.05  # A draw. Any chain that consults the model takes at least 1.

_COLUMNS = {
    "cost": "cost",
    "relative_cost": "over independent",
    "stderr": "±",
    "bias": "bias",
    "lag1": "lag-1 autocorrelation",
    "ess_per_draw": "ESS per draw",
    "evals_per_draw": "evaluations per draw",
    "warmup_evals": "in warm-up",
    "cpu_seconds": "CPU seconds",
}


def tables(dataset: xr.Dataset) -> str:
    means = over_seeds(dataset)
    budgets = [means.sel(n=n).sortby("cost") for n in means["n"].values]
    advice = "\n".join(f"- **n = {budget['n'].item()}**: {_advice(budget)}" for budget in budgets)
    parts = ["Recommended settings:", advice, _source(dataset), _posterior(dataset)]
    return "\n\n".join([*parts, *map(_table, budgets), *_troubles(dataset)])


def _advice(budget: xr.Dataset) -> str:
    """The cheapest sampler that gave no warning, the same among exact ones, and NUTS for comparison.

    A warning can mean that a chain missed part of the posterior, which its cost need not show.
    """
    usable = budget.dropna("sampler", subset=["cost"])
    if not usable.sizes["sampler"]:
        return "every sampler diverged. Try smaller steps, or `auto`."
    sound, is_nuts = ~usable["warned"], usable["method"] == "nuts"
    classes = {
        "": sound,
        "Among exact samplers, ": sound & usable["exact"],
        "For comparison, ": is_nuts & (usable["function"] == ""),
        "On another form of the model, ": is_nuts & (usable["function"] != ""),
        "At the lowest cost, ": usable["cost"].notnull(),
    }
    sentences: dict[int, str] = {} if sound.any() else {-1: "none, as every sampler warned or diverged."}
    for opening, members in classes.items():
        if members.any():
            best = usable.isel(sampler=(place := int(np.argmax(members.values))))
            sentences.setdefault(place, f"{opening}{_call(best)} {_merit(best)}.")
        if not opening and members.any() and (count := int((ties(usable, place) & sound).sum())):
            sentences[place] += f" It ties with {count} other{'s' * (count > 1)}."
    return " ".join(sentences.values())


def _merit(sampler: xr.Dataset) -> str:
    error = f" ± {sampler['stderr']:.2g}" if sampler["stderr"].notnull() else ""
    cost = sampler["relative_cost"].item()
    return (
        f"costs {cost:{'.2g' if cost < 0.1 else '.2f'}}{error} times independent draws, "
        f"{_work(sampler)}"
        f"{'' if sampler['exact'] else ', and is biased'}{', with a warning' if sampler['warned'] else ''}"
    )


def _work(sampler: xr.Dataset) -> str:
    """What warm-up learned is free to every later draw, so it must be named beside their cost."""
    each, warmup = sampler["evals_per_draw"].item(), sampler["warmup_evals"].item()
    spent = f"a warm-up of {warmup:,.0f} evaluations" if np.isfinite(warmup) else "warm-up"
    if each < _NO_EVALUATIONS:
        return f"but draws only from the Gaussian fitted in {spent}, without consulting the model"
    return f"at {each:.1f} evaluations a draw after {spent}"


def _call(sampler: xr.Dataset) -> str:
    """The Python call that runs a sampler. Its label is the method, then `key=value` for each keyword."""
    method, *pairs = re.sub(r"(?<==)[a-z_]+\b", r'"\g<0>"', sampler["sampler"].item()).split()
    if method == "nuts":
        own = [pair for pair in pairs if not pair.startswith(("decoder=", "function="))]
        own += [f"model={function}()"] if (function := sampler["function"].item()) else []
        call = f"pm.sample({', '.join(own)})"
        is_weighted = sampler["decoder"] == "weighted"
        return f"`nsh.estimate({call}, n={sampler['n'].item()})`" if is_weighted else f"`{call}`"
    keywords = [f"n={sampler['n'].item()}", f'method="{method}"', *pairs]
    keywords += ["order=1"] if sampler.attrs["order"] == 1 else []
    return f"`nsh.sample({', '.join(keywords)})`"


def _source(dataset: xr.Dataset) -> str:
    text = f"Measures are averages over the {dataset.sizes['element']} scored elements, "
    if "reference_ess" not in dataset.attrs:
        return text + "whose moments the config gives. Where it gives no kurtosis, that is taken as 3."
    ess, r_hat, diverging = (dataset.attrs[f"reference_{key}"] for key in ("ess", "r_hat", "diverging"))
    return text + (
        f"against a NUTS reference with ESS of at least {ess:,.0f}, R-hat of at most {r_hat:.3f} and "
        f"{diverging:.2%} of draws diverging. Its own error adds up to about {2 / ess:.1g} to each cost."
    )


def _posterior(dataset: xr.Dataset) -> str:
    """The moments against which the draws were scored."""
    names = [key for key in ("mean", "sd", "kurtosis") if f"target_{key}" in dataset]
    frame = dataset[[f"target_{key}" for key in names]].to_dataframe()
    cells = frame[:_ELEMENTS].map(lambda value: f"{value:.4g}" if np.isfinite(value) else "–")
    rows = [[markdown(label), *row] for label, *row in cells.itertuples()]
    rest = f"The dataset has all {len(frame):,} elements." if len(frame) > _ELEMENTS else ""
    if constants := dataset.attrs.get("left_out", "").splitlines():
        some = markdown(", ".join(constants[:_ELEMENTS])) + ", …" * (len(constants) > _ELEMENTS)
        rest += f" Not scored, since every draw of the reference is the same: {some}."
    return (table(["posterior", *names], rows) + rest.strip()).strip()


def _table(budget: xr.Dataset) -> str:
    total = budget.sizes["sampler"]
    keep = (np.arange(total) < _ROWS) | (budget["method"] == "nuts").values
    shown = budget.isel(sampler=keep)
    frame = pd.DataFrame({title: shown[key].values for key, title in _COLUMNS.items()})
    frame = frame.map(
        lambda value: f"{value:{',.0f' if value >= 1000 else '.3g'}}" if np.isfinite(value) else "–"
    )
    frame.insert(0, f"n = {budget['n'].item()}", remarks(shown) + np.where(ties(shown, 0), " (tie)", ""))
    text = frame.to_markdown(
        index=False, disable_numparse=True, colalign=["left"] + ["right"] * len(_COLUMNS)
    )
    return text if keep.all() else f"{text}\n\nThe dataset has all {total:,} samplers."


def _troubles(dataset: xr.Dataset) -> list[str]:
    """A line for each sampler and status other than "ok", with its first finding."""
    cells = dataset[["status", "message"]].to_dataframe().reset_index().query("status != 'ok'")
    if cells.empty:
        return []
    each = dataset.sizes["n"] * dataset.sizes["seed"]
    lines = [
        f"- `{sampler}` {status} in {len(group)} of {each} cells: {_finding(group['message'].iloc[0])}"
        for (sampler, status), group in cells.groupby(["sampler", "status"], sort=False)
    ]
    if len(lines) > _ROWS:
        lines[_ROWS:] = [f"- The dataset's `status` shows {len(lines) - _ROWS:,} more."]
    return ["Cells that need a look (the dataset's `message` has the remedies):", "\n".join(lines)]


def _finding(message: str) -> str:
    return markdown(message.split(": ")[0].rstrip(".")) + "."
