"""The parts of summary.md that no study writes: its opening, its contents, and the naming of users' files."""

import ast
import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from textwrap import shorten
from typing import Any, NamedTuple

from nsh_pymc._studies._text import markdown

_OPENING = """\
# Results

How well can a few samples represent a posterior? A brain, or any system that must act in time, bases each \
decision on only n consecutive draws of a Markov chain. These results come from nsh_pymc, which implements \
two papers on that question:

- **The thesis:** Jeremy Bernstein (2016), *The neural sampling hypothesis in dynamic environments*, \
Part III project in physics.
- **The poster:** Pietro Berkes, Richard E. Turner and József Fiser, *The army of one (sample): the \
characteristics of sampling-based, probabilistic neural representations*.

Each section says what was run, and gives a figure and its tables. Data are simulated unless a caption names \
a file. The numbers behind each section are in `datasets/NAME.nc`, with the settings, the seed and the \
versions of the libraries. An *evaluation* is one call of a model's log density, and *warm-up* is the work \
that a sampler does to tune itself before its first draw.
"""
_PARTS = {
    "thesis": "The thesis, in its own order",
    "poster": "The poster, in its own order",
    "other": "Beyond the papers",
    "tracking": "Your tracking models",
    "sweep": "Sweeps: samplers compared on one model",
}
_NAMED_FILES, _DOCSTRING_LENGTH = 8, 400  # More would bury a caption.


class Entry(NamedTuple):
    """A section. Its `part` and `place` come from the key `place` of its study's schema."""

    part: str
    place: int
    name: str
    description: str


def page(sections: Sequence[tuple[Entry, str]]) -> str:
    """The whole summary, from each section's entry and text."""
    ordered = sorted(sections, key=lambda own: (list(_PARTS).index(own[0].part), own[0].place))
    contents = ["## Contents\n"]
    for part, entries in groupby((entry for entry, _ in ordered), lambda entry: entry.part):
        contents += [f"**{_PARTS[part]}**\n", "".join(map(_link, entries))]
    return "\n".join([_OPENING, *contents, *(text for _, text in ordered)])


def _link(entry: Entry) -> str:
    anchor = re.sub(r"[^\w -]", "", " ".join(entry.name.lower().split())).replace(" ", "-")  # As GitHub's.
    return f"- [{markdown(entry.name)}](#{anchor}): {markdown(entry.description)}\n"


def subject(settings: Mapping[str, Any], files: Sequence[str]) -> str:
    """Sentences that name the model files among `files`, with what each says of itself, and the others."""
    given = [settings.get("model", ""), *settings.get("models", [])]
    models, others = [file for file in given if file in files], [file for file in files if file not in given]
    sentences = [
        f"Model: {Path(file).name}. {_docstring(file, settings['function'])}".strip()
        for file in models[:_NAMED_FILES]
    ]
    sentences += [f"The settings name {len(models) - _NAMED_FILES} more."] * (len(models) > _NAMED_FILES)
    if others:
        more = f" and {len(others) - _NAMED_FILES} more" * (len(others) > _NAMED_FILES)
        sentences.append(f"Read from: {', '.join(Path(file).name for file in others[:_NAMED_FILES])}{more}.")
    return " ".join(sentences)


def _docstring(file: str, function: str) -> str:
    """The file's, and then that of the function that builds the model."""
    module = ast.parse(Path(file).read_bytes())
    own = [node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == function]
    parts: list[Any] = [module, *own]
    return shorten(" ".join(filter(None, map(ast.get_docstring, parts))), _DOCSTRING_LENGTH, placeholder=" …")
