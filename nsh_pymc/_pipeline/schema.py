"""Bring settings, as people type them, into the form that a JSON schema asks for."""

import copy
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from nsh_pymc._studies._user import InputError

Schema = dict[str, Any]

_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NULLS = {"null", "none", "~", "auto", ""}


def conform(value: Any, schema: Schema, key: str, locate: Callable[[str, str], str]) -> Any:
    """`value` with defaults filled in and types mended, or an `InputError` that names the `key` at fault.

    Text becomes a number, switch or null where the schema wants one: YAML reads `no` as text, and
    `--config` every nested value. A single value becomes a list. `locate(path, key)` finds each input file.
    """
    for branch in schema.get("anyOf", []) + schema.get("oneOf", []):
        with suppress(InputError):
            return conform(value, branch, key, locate)
    types = _types(schema)
    if value is None and "null" in types:
        return None
    if "object" in types and isinstance(value, dict):
        value = _mapping(value, schema, key, locate)
    elif "array" in types and (isinstance(value, list) or types <= {"array", "null"}):
        blank = value is None and not _takes_null(schema.get("items", {}))
        items = value if isinstance(value, list) else [] if blank else [value]
        if not items and schema.get("minItems"):
            raise InputError(f"{key} is empty. Give it at least one value.")
        value = [conform(item, schema.get("items", {}), key, locate) for item in items]
    elif "object" in types and value is None:
        value = _mapping({}, schema, key, locate)
    elif "shorthand" in schema:
        value = _mapping({schema["shorthand"]: value}, schema, key, locate)
    elif value is None and types:
        raise InputError(f"{key} has no value. Give it one, or remove the key.")
    else:
        value = _scalar(value, types, schema.get("enum", []))
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{key} is {value}, but must be finite.")
    if error := best_match(Draft202012Validator(schema).iter_errors(value)):
        raise InputError(f"{key}: {error.message[:300]}. {schema.get('description', '')}".strip())
    return locate(value, key) if schema.get("format") == "path" and isinstance(value, str) else value


def reject_unknown(names: Iterable[str], known: Iterable[str], key: str) -> None:
    """Raise for the first of `names` that is not `known`, with the likeliest spelling."""
    options = list(known)
    for name in names:
        if name not in options:
            close = get_close_matches(name.lower(), options, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The keys here are {', '.join(options)}."
            raise InputError(f"{_join(key, name)} is not a known key. {hint}")


def is_on(entry: Any) -> bool:
    """Whether a study's or sweep's entry, not yet checked, leaves it switched on."""
    switch = entry.get("enabled", True) if isinstance(entry, dict) else entry
    return _scalar(switch, {"boolean"}, []) is not False


def _join(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name


def _types(schema: Schema) -> set[str]:
    given = schema.get("type", [])
    return {given} if isinstance(given, str) else set(given)


def _takes_null(schema: Schema) -> bool:
    return "null" in _types(schema) or None in schema.get("enum", [])


def _mapping(value: dict, schema: Schema, key: str, locate: Callable[[str, str], str]) -> dict[str, Any]:
    properties, others = schema.get("properties", {}), schema.get("additionalProperties", {})
    value = {str(name): item for name, item in value.items()}
    if others is False:
        reject_unknown(value, properties, key)
    defaults = {name: copy.deepcopy(s["default"]) for name, s in properties.items() if "default" in s}
    value = defaults | value
    for name in schema.get("required", []):
        if name not in value:
            about = properties.get(name, {}).get("description", "")
            raise InputError(f"{_join(key, name)} is missing. {about}".strip())
    rest = others if isinstance(others, dict) else {}
    return {k: conform(v, properties.get(k, rest), _join(key, k), locate) for k, v in value.items()}


def _scalar(value: Any, types: set[str], options: list[Any]) -> Any:
    if isinstance(value, str) and value not in options:
        word = value.strip(" ").lower()
        for option in options:  # NUTS and LinearGaussian stand for nuts and linear_gaussian.
            if isinstance(option, str) and re.sub("[ _-]", "", word) == option.lower().replace("_", ""):
                return option
        if ("null" in types or None in options) and word in _NULLS:
            return None
        if "boolean" in types and word in _SWITCHES:
            return _SWITCHES[word]
        if types & {"number", "integer"} or any(isinstance(option, int | float) for option in options):
            for number in (int, float):
                with suppress(ValueError):
                    value = number(word)
                    break
    if isinstance(value, float) and "integer" in types and "number" not in types and value.is_integer():
        return int(value)
    return value
