"""Markdown for the summary."""

import re
from collections.abc import Iterable, Sequence

from tabulate import tabulate


def markdown(text: str) -> str:
    """`text` on one line, escaped wherever Markdown would act. An underscore inside a word is inert."""
    return re.sub(r"[\\`*\[\]<>|&#~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table and the blank line after it. Floats get three significant digits; text is not escaped."""
    cells = [[f"{cell:.3g}" if isinstance(cell, float) else cell for cell in row] for row in rows]
    return tabulate(cells, header, "pipe", disable_numparse=True) + "\n\n"
