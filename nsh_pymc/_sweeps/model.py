"""A sweep's model, and the elements of it that are scored."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from nsh_pymc._methods import METHODS
from nsh_pymc._model.density import Density
from nsh_pymc._studies._user import InputError, build_model, located

Settings = dict[str, Any]

_NEED_GRADIENT = ("nuts", *(name for name, method in METHODS.items() if method.needs_gradient))


def scored(model: pm.Model, settings: Settings) -> list[str]:
    """The names of the variables to score, in the model's order."""
    known = [v.name for v in model.free_RVs + model.deterministics]
    for key in ("var_names", "moments"):
        if unknown := [name for name in settings[key] if name not in known]:
            raise InputError(f"{key} names {unknown[0]}, but the model has only {', '.join(known)}.")
    chosen = settings["var_names"] or settings["moments"] or [v.name for v in model.free_RVs]
    return [name for name in known if name in chosen]


def known_moments(model: pm.Model, settings: Settings) -> xr.Dataset:
    """`target_mean`, `target_sd` and `target_kurtosis` by element as the config gives them, or NaN.

    `position` is the element's column in `flatten`.
    """
    names = scored(model, settings)
    values = _at_start(model, model.replace_rvs_by_values([model[name] for name in names]))
    labels: list[str] = []
    columns: dict[str, list[float]] = {"mean": [], "sd": [], "kurtosis": []}
    for name, shape in zip(names, map(np.shape, values), strict=True):
        labels += _labels(model, name, shape)
        for key, column in columns.items():
            given = settings["moments"].get(name, {}).get(key, np.nan)
            try:
                column += np.broadcast_to(np.array(given, float), shape).ravel().tolist()
            except ValueError:
                raise InputError(
                    f"moments.{name}.{key} does not fit {name}, whose shape is {shape}. "
                    "Give one number, or one for each element."
                ) from None
    moments = xr.Dataset({f"target_{key}": ("element", v) for key, v in columns.items()}, {"element": labels})
    return moments.assign(position=("element", np.arange(len(labels))))


def flatten(tree: xr.DataTree, names: Sequence[str]) -> np.ndarray:
    """The draws (chain, draw, element)."""
    arrays = [tree["posterior"][name].to_numpy() for name in names]
    return np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=-1, dtype=float)


def run_nuts(model: pm.Model, names: Sequence[str], **keywords: Any) -> xr.DataTree:
    """PyMC's own NUTS, whichever other samplers are installed. A keyword that is None keeps its default."""
    return pm.sample(
        model=model,
        var_names=names,
        nuts_sampler="pymc",
        progressbar=False,
        compute_convergence_checks=False,
        blas_cores=None,
        **{key: value for key, value in keywords.items() if value is not None},
    )


def other_form(settings: Settings, function: str) -> pm.Model:
    """The model that a sampler's own `function` builds, such as a non-centred form of the sweep's."""
    return build_model(settings | {"function": function})


def _check_form(model: pm.Model, settings: Settings, function: str) -> None:
    form, names = other_form(settings, function), scored(model, settings)
    known = [v.name for v in form.free_RVs + form.deterministics]
    own = settings | {"var_names": [name for name in names if name in known], "moments": {}}
    if own["var_names"] != names or known_moments(form, own).sizes != known_moments(model, own).sizes:
        raise InputError(
            f"{function} in {settings['model']} must have the variables that are scored, in the same "
            f"shapes: {', '.join(names)}. Add any that it lacks with pm.Deterministic."
        )


def check(settings: Settings) -> None:
    """Raise a `ValueError` for whatever in the model would stop the sweep later. Nothing is compiled."""
    model, twin = build_model(settings), build_model(settings)
    density = Density(model)
    with located(settings["model"]):
        logp, twin_logp = (_at_start(m, [m.logp()])[0] for m in (model, twin))
    if not np.isfinite(logp):
        raise InputError(f"{settings['model']}: {density.explain(density.flatten(model.initial_point(0)))}")
    if not np.isclose(logp, twin_logp, rtol=1e-9):
        raise InputError(
            f"{settings['model']} builds a different model each time, so its jobs cannot be compared. "
            "Seed the random numbers that it draws."
        )
    needs_reference = known_moments(model, settings)["target_mean"].isnull().any()
    for function in {name for entry in settings["samplers"] for name in entry.get("function", ())}:
        _check_form(model, settings, function)
    if density.has_gradient:
        return
    if needs_reference or any(entry["method"] in _NEED_GRADIENT for entry in settings["samplers"]):
        raise InputError(
            f"The model in {settings['model']} has no gradient, which NUTS, WALNUTS and Langevin need. "
            "Set `samplers: linear_gaussian`, and give `moments` for every variable that is scored."
        )


def _at_start(model: pm.Model, graphs: list[Any]) -> list[np.ndarray]:
    function = model.compile_fn(
        graphs, inputs=model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
    )
    return function(model.initial_point(0))


def _labels(model: pm.Model, name: str, shape: tuple[int, ...]) -> list[str]:
    """Such as "theta[A]": by the model's coordinates where it has them, else by position."""
    dims = model.named_vars_to_dims.get(name) or [None] * len(shape)
    coords = [model.coords.get(dim) or () for dim in dims]
    axes = [c if len(set(c)) == size else range(size) for c, size in zip(coords, shape, strict=True)]
    return [f"{name}[{', '.join(map(str, index))}]" if index else name for index in product(*axes)]
