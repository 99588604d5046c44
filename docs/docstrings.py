"""A Griffe extension for the ways in which our docstrings are looser than NumPy's style."""

import re
from typing import Any

from griffe import Extension, Object

# A section with no indented line has no types, and each of its lines would be read as one.
PROSE_RETURNS = re.compile(r"^Returns\n-+\n((?:\S.*(?:\n|\Z))+)(?=\n|\Z)", re.MULTILINE)
CODE_OR_TAG = re.compile(r"(`+).+?\1|<(?=\w+>)", re.DOTALL)


class Prose(Extension):
    def on_instance(self, *, obj: Object, **_: Any) -> None:
        if obj.docstring:
            text = PROSE_RETURNS.sub(
                lambda match: "Returns\n-------\n:\n    " + " ".join(match[1].splitlines()) + "\n",
                obj.docstring.value,
            )
            obj.docstring.value = CODE_OR_TAG.sub(lambda match: match[0] if match[1] else "&lt;", text)
