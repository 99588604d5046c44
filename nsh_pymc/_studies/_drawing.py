"""Diagrams and marks that several studies' figures share."""

from collections.abc import Iterable, Mapping
from typing import Any

from nsh_pymc._figures import COLOURS

GREY = "#777777"
POINTS: dict[str, Any] = {"marker": "o", "linestyle": "", "markersize": 5, "markerfacecolor": "none"}
"""The style of simulated values, which lie over the lines of closed forms."""


def diagram(
    ax: Any, nodes: Mapping[str, tuple[float, float, int]], arrows: Iterable[tuple[str, str]], shape: str
) -> None:
    """Draw labelled nodes, each at (x, y) in the unit square with an index into `COLOURS`, and arrows."""
    boxes = {}
    for label, (x, y, colour) in nodes.items():
        box = {"boxstyle": shape, "facecolor": "white", "edgecolor": COLOURS[colour], "linewidth": 1.5}
        boxes[label] = ax.text(x, y, label, ha="center", va="center", fontsize=9, bbox=box).get_bbox_patch()
    for tail, head in arrows:
        style = {"arrowstyle": "-|>", "color": GREY, "patchA": boxes[tail], "patchB": boxes[head]}
        ax.annotate("", nodes[head][:2], nodes[tail][:2], arrowprops=style)
    ax.set_axis_off()


def legend(ax: Any, headroom: float = 0.0, **options: Any) -> None:
    """A small legend. `headroom` stretches the axis upwards by that share, to make room for it."""
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(ax.get_ylim())
    ax.set_ylim(*scale.inverted().transform([low, high + headroom * (high - low)]))
    ax.legend(**{"frameon": False, "fontsize": 8, "loc": "upper left" if headroom else "best", **options})
