"""The room around and between a figure's panels, in inches.

It is reckoned from the length of the text: matplotlib's layout engines cost more than the drawing does.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simstudy.report.text import CHARACTER, LINE, longest_line, most_lines, tick_labels

AXIS_LABEL = 0.2  # the room for one that all the panels share
_RIGHT = 0.25
_LEAST_WIDTH = 6.0


@dataclass(frozen=True)
class Margins:
    """What the panels' own ticks, titles and labels need."""

    left: float
    across: float  # between columns
    above: float  # each row
    below: float


def grid_shape(axes: Axes) -> tuple[int, int]:
    """The rows and columns of the figure that a panel is in."""
    grid = axes.get_gridspec()
    assert grid is not None
    return grid.get_geometry()


def margins_of(panels: Sequence[Axes], has_y_label: bool) -> Margins:
    _, columns = grid_shape(panels[0])
    beside = [0.14 + CHARACTER * longest_line(tick_labels(axes.yaxis).values()) for axes in panels]
    inner = [room + 0.06 for index, room in enumerate(beside) if index % columns]
    label = AXIS_LABEL if has_y_label or panels[0].get_ylabel() else 0
    return Margins(
        left=0.08 + label + max(beside[::columns]),
        across=max([0.16, *inner]),
        above=0.12 + LINE * most_lines(axes.get_title() for axes in panels),
        below=0.1 + LINE * max(map(_lines_below, panels)),
    )


def _lines_below(axes: Axes) -> float:
    return most_lines(tick_labels(axes.xaxis).values()) + (1.2 if axes.get_xlabel() else 0)


def full_width(figure: Figure, margins: Margins) -> float:
    """The width of a figure that so far holds only its panels, once it has its margins."""
    _, columns = grid_shape(figure.axes[0])
    return max(_LEAST_WIDTH, margins.left + figure.get_figwidth() + (columns - 1) * margins.across + _RIGHT)


def grow(figure: Figure, margins: Margins, header: float, footer: float) -> None:
    """Add the margins, a header and a footer. The panels keep their height, and at least their width."""
    rows, columns = grid_shape(figure.axes[0])
    width, panels_height = full_width(figure, margins), figure.get_figheight()
    panels_width = width - margins.left - _RIGHT - (columns - 1) * margins.across
    between_rows = margins.above + margins.below
    height = header + panels_height + rows * between_rows + footer
    figure.set_size_inches(width, height)
    figure.subplots_adjust(
        left=margins.left / width,
        right=1 - _RIGHT / width,
        bottom=(footer + margins.below) / height,
        top=1 - (header + margins.above) / height,
        wspace=margins.across * columns / panels_width,
        hspace=between_rows * rows / panels_height,
    )


def legend_columns(labels: Sequence[str], width: float) -> int:
    """The most columns in which a legend fits the width."""
    for count in range(len(labels), 1, -1):
        columns = np.array_split(labels, count)
        if sum(0.45 + CHARACTER * longest_line(column) for column in columns) < width:
            return count
    return 1
