"""Users' names and messages as plain text in Markdown."""

import re


def markdown(text: str) -> str:
    """`text` on one line, with whatever Markdown would act on escaped. An underscore inside a word is inert."""
    return re.sub(r"[\\`*\[\]<>|&#~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
