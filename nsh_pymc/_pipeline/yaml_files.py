"""Config files, read as YAML 1.2, which includes JSON."""

from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from nsh_pymc._studies._user import InputError

# Room for the known moments of a model with 50,000 elements, which take some seconds to read and check.
_MAX_BYTES = 2_000_000
_MAX_VALUES = 250_000
_MAX_DEPTH = 32  # The deepest key has five levels above it, and an array adds one for each dimension.


@cache
def read_schema(path: Path) -> dict[str, Any]:
    """One of the workflow's own schemas, which may refer to itself."""
    return YAML(typ="safe", pure=True).load(path)


def read(path: Path) -> dict[str, Any]:
    """A user's mapping, or an `InputError` with the line at fault."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        with open(path, "rb") as file:
            text = file.read(_MAX_BYTES + 1)
        if len(text) > _MAX_BYTES:
            raise InputError(f"{path} has over {_MAX_BYTES:,} bytes, the limit for a config. Split it.")
        _check_size(path, text)
        content = yaml.load(text)
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}.") from None
    except ReaderError:
        raise InputError(f"{path} is not UTF-8 text. Save it with that encoding.") from None
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = "indent with spaces, not tabs" if r"'\t'" in str(error.problem) else error.problem
        if "double-quoted" in str(error.context) and "escape" in str(problem):
            problem = "a backslash in double quotes begins an escape. Write paths with / instead"
        raise InputError(f"{path}, line {line} is not valid YAML: {problem}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of the form `key: value`.")
    return content


def _check_size(path: Path, text: bytes) -> None:
    """Refuse what would be too large or too deep with its aliases written out, without writing them out."""
    count = 0
    unclosed: list[tuple[str | None, int]] = []  # Each open collection's anchor, and the count before it.
    deepest = [0]  # The greatest depth reached in the file, and in each open collection.
    anchors: dict[str | None, tuple[int, int]] = {}  # Each one's number of values, and of levels.
    for event in YAML(typ="safe", pure=True).parse(text):
        place = f"{path}, line {event.start_mark.line + 1}"
        if isinstance(event, events.CollectionStartEvent):
            unclosed.append((event.anchor, count))
            deepest.append(len(unclosed))
            count += 1
        elif isinstance(event, events.CollectionEndEvent):
            (anchor, before), depth = unclosed.pop(), deepest.pop()
            anchors[anchor] = count - before, depth - len(unclosed)
            deepest[-1] = max(deepest[-1], depth)
        elif isinstance(event, events.AliasEvent):
            if any(event.anchor == anchor for anchor, _ in unclosed):
                raise InputError(f"{place}: *{event.anchor} is inside the value that it names. Remove it.")
            values, levels = anchors.get(event.anchor, (1, 0))
            count += values
            deepest[-1] = max(deepest[-1], len(unclosed) + levels)
        elif isinstance(event, events.ScalarEvent):
            count += 1
        if deepest[-1] > _MAX_DEPTH:
            raise InputError(f"{place} is nested more than {_MAX_DEPTH} deep, which is the limit.")
        if count > _MAX_VALUES:
            raise InputError(
                f"{place}: with its aliases written out, the file passes the limit of {_MAX_VALUES:,} values."
            )


class _Constructor(SafeConstructor):
    """Keys and dates stay text, and a fault has a line and a short message."""

    def construct_mapping(self, node: MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, ScalarNode):
                raise MarkedYAMLError(problem="a key must be a name", problem_mark=key.start_mark)
            if key.value in seen:
                raise MarkedYAMLError(problem=f"{key.value} appears twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if key.value != "<<":
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)

    def construct_object(self, node: Node, deep: bool = False) -> Any:
        try:
            value = super().construct_object(node, deep)
        except (ValueError, KeyError):  # Snakemake reads the file too, and would fail on an impossible date.
            problem = f"cannot read {node.value:.40}. If it is text, put it in quotes"
            raise MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None
        return node.value if node.tag == "tag:yaml.org,2002:timestamp" else value
