"""A sweep's cells, their seeds, and the batches in which they run."""

import hashlib
import json
from collections import defaultdict
from itertools import batched, product
from math import prod
from typing import Any

from nsh_pymc._methods import METHODS
from nsh_pymc._studies._user import InputError

MAX_CELLS = 100_000
_NUTS_WEIGHT = 40  # A run of NUTS, which serves every budget, takes about as long as this many other cells.

_COORDINATES = ["precondition", "reparametrize"]
PARAMETERS = {
    "nuts": ["target_accept", "function"],
    **{
        name: ["exact"] * own.may_be_unadjusted + [*own.keywords, *_COORDINATES]
        for name, own in METHODS.items()
    },
    "auto": ["exact", "target_accept", *_COORDINATES],
}
"""Each method that a sweep can name, with its keywords."""
_DEFAULTS = {"exact": True, "precondition": "auto", "reparametrize": "auto", "decoder": "mean"}

Cell = dict[str, Any]


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def derive_seed(seed: int, *names: Any) -> int:
    """A 31-bit seed that depends on nothing but `seed` and `names`."""
    return int(digest(seed, *names), 16) >> 33


def _keys(entry: dict[str, Any]) -> list[str]:
    """A sweep scores the moments, so it has no other objective."""
    return [key for key in PARAMETERS[entry["method"]] if key != "objective"] + ["decoder"]


def _label(keywords: dict[str, Any], *omitted: str) -> str:
    pairs = (f"{key}={value}" for key, value in keywords.items() if key not in ("method", *omitted))
    return " ".join([keywords["method"], *pairs])


def check(sweep: dict[str, Any], key: str) -> None:
    """Refuse what the schema cannot: keys of another sampler, budgets beyond the chain, and a huge grid."""
    for entry in sweep["samplers"]:
        allowed = _keys(entry)
        if foreign := sorted(set(entry) - {"method", *allowed}):
            raise InputError(
                f"{key}.samplers: {entry['method']} has no {foreign[0]}. It takes {', '.join(allowed)}."
            )
        if entry["method"] == "nuts" and "gradient" in entry.get("decoder", ()):
            raise InputError(
                f"{key}.samplers: nuts records no gradients, so its decoder is mean or weighted. "
                "For a no-U-turn kernel with the gradient decoder, use walnuts."
            )
    if max(sweep["n"]) > sweep["draws"]:
        raise InputError(
            f"{key}.n holds {max(sweep['n'])}, but a chain has {sweep['draws']} draws. Raise draws."
        )
    count = sum(prod(len(v) for k, v in entry.items() if k != "method") for entry in sweep["samplers"])
    count *= len(sweep["n"]) * len(sweep["seeds"])
    if count > MAX_CELLS:
        raise InputError(
            f"{key} has {count:,} cells, and the limit is {MAX_CELLS:,}. Thin its grid or split it."
        )


def samplers(sweep: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each sampler's keywords by its label. Both omit defaults, so the spelling makes no difference."""
    found = {}
    for entry in sweep["samplers"]:
        keys = [key for key in _keys(entry) if key in entry]
        for values in product(*(entry[key] for key in keys)):
            given = {
                key: value + 0.0 if key in ("coupling", "noise", "step_size") else value
                for key, value in zip(keys, values, strict=True)
                if value != _DEFAULTS.get(key)
            }
            keywords = {"method": entry["method"], **given}
            found[_label(keywords)] = keywords
    return found


def cells(sweep: dict[str, Any]) -> dict[str, Cell]:
    """Each cell by its name. NUTS ignores the budget, so its cells share one run for each seed.

    Decoders share a seed too, so that the plain average and the weights are compared on the same draws.
    """
    found = {}
    for (label, keywords), seed, n in product(samplers(sweep).items(), sweep["seeds"], sweep["n"]):
        budget = None if keywords["method"] == "nuts" else n
        random_seed = derive_seed(sweep["seed"], _label(keywords, "decoder"), seed, budget)
        cell = {"sampler": label, "n": n, "seed": seed, "keywords": keywords, "random_seed": random_seed}
        found[f"{label} n={n} seed={seed}"] = cell
    return found


def plan(wanted: dict[str, Cell], earlier: dict[str, list[str]], size: int) -> dict[str, list[str]]:
    """The names of the cells in each batch, given the `earlier` plan.

    A batch keeps its name and never gains a cell, so its result stays good: new cells go into new batches of
    at most `size`. Emptied batches stay in the plan, so that their names are not used again.
    """
    batches = {batch: [name for name in names if name in wanted] for batch, names in earlier.items()}
    placed = {name for names in batches.values() for name in names}
    runs: dict[str, dict[Any, list[str]]] = {"nuts": defaultdict(list), "nsh": defaultdict(list)}
    for name, cell in wanted.items():
        if name not in placed:
            is_nuts = cell["keywords"]["method"] == "nuts"
            runs["nuts" if is_nuts else "nsh"][cell["random_seed"] if is_nuts else name].append(name)
    for kind, limit in (("nuts", max(size // _NUTS_WEIGHT, 1)), ("nsh", size)):
        for batch in batched(runs[kind].values(), limit):
            batches[f"{kind}-{digest(len(batches), batch)}"] = [name for run in batch for name in run]
    return batches
