"""A batch of a sweep's cells, each sampled and scored."""

from collections.abc import Sequence
from functools import cache, lru_cache
from time import process_time
from typing import Any

import numpy as np
import xarray as xr

import nsh_pymc as nsh
from nsh_pymc._diagnostics.checks import problems
from nsh_pymc._diagnostics.correlation import Correlation, autocovariance
from nsh_pymc._diagnostics.cost import bias_and_variance, window_cost
from nsh_pymc._diagnostics.decoded import decoded
from nsh_pymc._diagnostics.draws import group, statistics
from nsh_pymc._diagnostics.estimate import window_weights
from nsh_pymc._studies._user import build_model
from nsh_pymc._sweeps.model import Settings, flatten, known_moments, other_form, run_nuts, scored

_LAGS = 10  # A chain has at least 20 draws.
_AVERAGES = {
    "predicted_cost": "predicted_cost",
    "acceptance_rate": "acceptance_rate",
    "used_coupling": "coupling",
    "used_noise": "noise",
    "used_step_size": "step_size",
}


def run(
    settings: Settings, cells: Sequence[dict[str, Any]], reference: Sequence[str], cores: int
) -> xr.Dataset:
    """The cells' measures along "cell". `reference` holds the file of the NUTS reference, if there is one."""
    model = build_model(settings)
    names = scored(model, settings)
    target = xr.load_dataset(reference[0]) if reference else known_moments(model, settings)
    common = {key: settings[key] for key in ("draws", "chains", "tune") if settings[key] is not None}
    compiled = cache(lambda: nsh.compile(model))

    @lru_cache(1)  # NUTS's cells for one seed are neighbours, and share a run.
    def sample(method: str, **keywords: Any) -> tuple[xr.DataTree, dict[str, float]]:
        """A run, and what it spent. Compilation is not timed, so NUTS's clock starts at its first draw."""
        if method == "nuts":
            times: list[float] = []
            watched: dict[str, Any] = {
                "callback": lambda **_: times.append(process_time()),
                "discard_tuned_samples": False,
            }
            form = other_form(settings, keywords.pop("function")) if "function" in keywords else model
            tree = run_nuts(form, names, cores=cores, **watched, **common, **keywords)
            began, warmup = (
                times[0],
                int(group(tree, "warmup_sample_stats").get("n_steps", np.zeros(0)).sum()),
            )
        else:
            sampler, began = compiled(), process_time()
            tree = sampler.sample(
                method=method, var_names=names, cores=cores, quiet=True, **common, **keywords
            )
            warmup = tree["posterior"].attrs["warmup_evals"]
        return tree, {"warmup_evals": warmup, "cpu_seconds": process_time() - began}

    rows, is_indicator = [], np.zeros(target.sizes["element"], bool)
    for cell in cells:
        label = {key: cell[key] for key in ("sampler", "n", "seed")}
        print(*(f"{key}: {value}" for key, value in label.items()), sep=", ")
        budget = {} if cell["keywords"]["method"] == "nuts" else {"n": cell["n"], "order": settings["order"]}
        keywords = dict(cell["keywords"])
        if (decoder := keywords.get("decoder", "mean")) != "gradient":  # The others change no draw.
            keywords.pop("decoder", None)
        tree, spent = sample(**keywords, **budget, random_seed=cell["random_seed"])
        is_indicator |= _is_indicator(flatten(tree, names)[..., target["position"].values])
        score = _score(tree, names, target, cell["n"], settings["order"], decoder)
        rows.append(label | score | spent | {"random_seed": cell["random_seed"]})
    target["is_indicator"] = "element", is_indicator
    columns = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    dataset = xr.Dataset({key: (("cell", "lag")[: column.ndim], column) for key, column in columns.items()})
    return target.drop_vars("position").assign(dataset).assign_coords(lag=np.arange(_LAGS + 1))


def _is_indicator(draws: np.ndarray) -> np.ndarray:
    """The square of a 0 or a 1 says nothing new, and for a rare one its error would swamp the cost."""
    return np.asarray(((draws == 0) | (draws == 1)).all((0, 1)))


def _score(
    tree: xr.DataTree, names: list[str], target: xr.Dataset, n: int, order: int, decoder: str
) -> dict[str, Any]:
    """One cell's row. A chain that diverged keeps its statistics, but has no measures."""
    stats, columns = statistics(tree), target["position"].to_numpy()
    mean, sd = target["target_mean"].values, target["target_sd"].values
    draws, decoded_share = flatten(tree, names)[..., columns], 0.0
    is_indicator = _is_indicator(draws)
    with np.errstate(all="ignore"):
        z = (draws - mean) / sd
        if decoder == "mean" or not np.isfinite(z**2).all():
            measures = _measure(z, *np.where(is_indicator, window_cost(z, n, 1), window_cost(z, n, order)))
        else:
            m, v = np.concatenate([decoded(tree, name) for name in names], axis=-1)[..., columns]
            errors, decoded_share = _errors(z, (m - mean) / sd, v / sd**2, n), np.isfinite(m[0, 0]).mean()
            errors[1] *= ~is_indicator
            measures = _measure(z, *bias_and_variance(errors[:order]))
    messages = tree["posterior"].attrs.get("warnings")
    if messages is None:
        messages = "\n".join(problems(draws, stats, lambda column: target["element"].values[column]))
    status, diverging = "warned" if messages else "ok", stats["diverging"]
    # An exact chain rejects a divergent move and stays valid, unless it can hardly make another kind.
    if diverging.mean() > (0.5 if np.all(stats.get("exact", True)) else 0) or not np.isfinite(
        measures["cost"]
    ):
        status, messages = "diverged", messages or "The draws left the range of floating-point numbers."
        measures = {key: np.full_like(value, np.nan) for key, value in measures.items()}
    return {
        **measures,
        **{name: np.mean(stats.get(stat, np.nan)) for name, stat in _AVERAGES.items()},
        "decoded_share": decoded_share,
        "used_method": tree["posterior"].attrs.get("method", "nuts"),
        "used_leapfrog_steps": round(np.mean(stats.get("leapfrog_steps", 0))),
        "evals_per_draw": np.mean(stats["n_evals" if "n_evals" in stats else "n_steps"]),
        "divergences": int(diverging.sum()),
        "status": status,
        "message": messages,
    }


def _errors(z: np.ndarray, m: np.ndarray, v: np.ndarray, n: int) -> np.ndarray:
    """Each window's errors in z and z², (2, window, element).

    They are the gradient decoder's where it recorded a mean `m` and a variance `v`, and else the weights'.
    """
    is_decoded, length = np.isfinite(m[0, 0]), z.shape[1] // n * n
    weights = np.where(is_decoded, 1 / n, window_weights(z, n)[:2])
    errors = np.where(is_decoded, [m, m**2 + v - 1], [z, z**2 - 1])
    return (errors[:, :, :length].reshape(2, -1, n, z.shape[2]) * weights[:, None]).sum(2)


def _measure(z: np.ndarray, bias: np.ndarray, variance: np.ndarray) -> dict[str, Any]:
    columns = np.moveaxis(z, 2, 0)
    covariances = np.array([autocovariance(column)[: _LAGS + 1] for column in columns])
    return {
        "cost": np.mean(bias + variance),
        "bias": bias.mean(),
        "variance": variance.mean(),
        "worst_cost": np.max(bias + variance),
        "autocorrelation": np.ma.masked_invalid(covariances / covariances[:, :1]).mean(0).filled(np.nan),
        "ess_per_draw": 1 / np.max([Correlation(column).time for column in columns]),
    }
