"""Which colour each series gets, and where the legends go."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes

from simstudy.report.style import MARKERS, PALETTE, Look, add_legend, characters_across
from simstudy.report.text import FONT_SIZE


def look(index: int) -> Look:
    """Colour and marker both change, so that series can be told apart in grey too."""
    return {"color": PALETTE[index % len(PALETTE)], "marker": MARKERS[index % len(MARKERS)]}


class Key:
    """One legend for the figure if a panel has all the series, and otherwise one above each panel."""

    def __init__(self, panels: Sequence[Collection[str]]) -> None:
        """`panels` holds the labels of each panel's series."""
        fullest = max(panels, key=len)
        self.labels = list(fullest)
        self.is_shared = all(label in self.labels for panel in panels for label in panel)
        self.shared: dict[str, Any] = {}

    def look(self, label: str, position: int) -> Look:
        """The look of the series at this position in its panel."""
        return look(self.labels.index(label) if self.is_shared else position)

    def add(self, axes: Axes, handles: Mapping[str, Any]) -> None:
        handles = {label: handle for label, handle in handles.items() if label}
        if self.is_shared:
            self.shared |= handles
        elif handles:
            _add_above(axes, handles)


def _add_above(axes: Axes, handles: Mapping[str, Any]) -> None:
    room = int(1.25 * characters_across(axes))  # in the legend's smaller font
    fitting = (room + 3) // (max(map(len, handles)) + 5)
    columns = max(1, min(len(handles), fitting))
    place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0.2, "labelspacing": 0.35}
    add_legend(axes, handles, room, fontsize=FONT_SIZE - 1.5, ncols=columns, handlelength=1.2, **place)
    # Blank lines lift the title over the legend, and make `finish` leave room for both.
    blank_lines = [" "] * math.ceil(len(handles) / columns)
    axes.title.set_text("\n".join([axes.get_title() or " ", *blank_lines]))
