"""Checks of users' arguments."""

from collections.abc import Collection, Iterable
from numbers import Integral
from typing import Any


class Unserved(ValueError):
    """A request that PyMC's own samplers can serve, and ours cannot. Its first sentence says which."""


def whole(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, but is {value!r}.")
    return int(value)


def one_of(name: str, value: Any, options: Collection[Any]) -> None:
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, but is {value!r}.")


def names(given: Any) -> tuple[str, ...] | None:
    """Of one variable or of several, each given as itself or by its name."""
    if given is None:
        return None
    several = isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "owner")
    return tuple(dict.fromkeys(str(getattr(one, "name", one)) for one in (given if several else [given])))
