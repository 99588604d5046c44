"""The keywords of `pm.sample` that have no place in our signatures: each is translated, or refused."""

from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from functools import wraps
from inspect import signature
from typing import Any

from nsh_pymc._arguments import Unserved

_USE_A_STEP = "Call pm.sample with step=nsh.Langevin() for that."
_OWN_START = "Warm-up finds its own starts and scales: leave it out, or pass initvals."
_THREADS = "Chains run in threads, each with one BLAS thread: leave it out, and set cores."
_OWN_COMPILER = "The model is always compiled for the CPU: leave it out, or try rewrites=False."

# The values that ask for nothing, and what to say to any other.
_REFUSED: dict[str, tuple[tuple[Any, ...], str]] = {
    "step": ((None,), "Compiled chains take no step method. Pass it to pm.sample, or choose a method here."),
    "trace": ((None,), f"Compiled chains keep their draws in memory. {_USE_A_STEP}"),
    "callback": ((None,), f"Compiled chains run no Python between draws. {_USE_A_STEP}"),
    "return_inferencedata": ((True,), f"The result is a DataTree, never a MultiTrace. {_USE_A_STEP}"),
    "discard_tuned_samples": (
        (True,),
        "The chains share one warm-up, so they have no tuning draws of their own to keep. To see the way "
        "from the start, pass tune=0.",
    ),
    "keep_warning_stat": ((False,), "The warnings are in tree['posterior'].attrs['warnings']."),
    "nuts_sampler": ((None,), "Leave it out, or pass method='walnuts' for our no-U-turn kernel."),
    "init": (("auto",), _OWN_START),
    "n_init": ((200_000,), _OWN_START),
    "jitter_max_retries": ((10,), _OWN_START),
    "mp_ctx": ((None,), _THREADS),
    "blas_cores": (("auto", None), _THREADS),
    "backend": ((None, "numba"), _OWN_COMPILER),
    "compile_kwargs": ((None, {}, {"mode": "NUMBA"}), _OWN_COMPILER),
    "progressbar_theme": ((None,), "The progress bar has one theme: leave it out."),
    "reuse_tuning": ((False,), "There is no tuning to reuse: keep a sampler, made by nsh.compile."),
}
_NUTS = ("nuts", "nuts_sampler_kwargs")


def _target_accept(name: str, options: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """All that carries over from the options of NUTS."""
    if not isinstance(options, Mapping):
        raise ValueError(f"{name} must be a dict, such as {{'target_accept': 0.9}}, but is {options!r}.")
    if others := [key for key in options if key != "target_accept"]:
        raise Unserved(
            f"{name} holds {others}, but only target_accept carries over from NUTS. The step, the length of "
            "a trajectory and the metric are tuned: see step_size, leapfrog_steps and precondition."
        )
    if options and keywords.get("target_accept") is not None:
        raise ValueError(f"target_accept is given twice: leave it out of {name}.")
    return dict(options)


def translated(keywords: Mapping[str, Any], ours: Collection[str]) -> dict[str, Any]:
    """The same request in `ours` alone."""
    result = {name: value for name, value in keywords.items() if name in ours}
    for name, value in keywords.items():
        if name in ours:
            continue
        if name in _NUTS:
            result |= _target_accept(name, value or {}, result)
        elif name not in _REFUSED:
            hint = "".join(f" Did you mean {close!r}?" for close in get_close_matches(name, ours, n=1))
            raise TypeError(f"sample() got an unexpected keyword argument {name!r}.{hint}")
        elif value not in _REFUSED[name][0]:
            shown = f"{name}={value!r}" if isinstance(value, str | int) else name
            raise Unserved(f"{shown} is not supported. {_REFUSED[name][1]}")
    return result


def takes_pymc_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Let a function be called as `pm.sample` would be, while its signature shows only what it uses."""
    ours = frozenset(signature(function).parameters)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> R:
        return function(*arguments, **(keywords if ours.issuperset(keywords) else translated(keywords, ours)))

    return call
