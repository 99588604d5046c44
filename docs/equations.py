"""A MkDocs hook that draws `math` blocks, which GitHub renders itself, so that the site needs no MathJax."""

import html
import re
from base64 import b64encode
from io import BytesIO
from typing import Any

from matplotlib import mathtext
from matplotlib.font_manager import FontProperties

BLOCK = re.compile(r"^```math\n(.*?)\n```", re.MULTILINE | re.DOTALL)


def _image(block: re.Match[str]) -> str:
    latex, svg = " ".join(block[1].split()), BytesIO()
    mathtext.math_to_image(f"${latex}$", svg, FontProperties(size=15, math_fontfamily="cm"), format="svg")
    source = "data:image/svg+xml;base64," + b64encode(svg.getvalue()).decode()
    return f'<p align="center"><img alt="{html.escape(latex)}" src="{source}"></p>'


def on_page_markdown(markdown: str, **_: Any) -> str:
    return BLOCK.sub(_image, markdown)
