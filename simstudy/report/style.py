"""The look of every figure. Nothing here touches pyplot, and the user's rcParams are left as they were.

Make a figure with `new_figure`, draw on its axes, and call `finish`. Pass users' text through `literal`
wherever it goes straight to matplotlib; `finish` does so for its own arguments.
"""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from simstudy.report.margins import AXIS_LABEL, full_width, grid_shape, grow, legend_columns, margins_of
from simstudy.report.text import CHARACTER, FONT_SIZE, LINE, PlainTicks, literal, longest_line, tick_labels

# Okabe and Ito's colours, the yellow replaced by Tol's wine, which shows on white.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#555555")
BLUE, VERMILION, GREEN, PINK, ORANGE = PALETTE[:5]
INK, MUTED, FAINT = "#1a1a1a", "#666666", "#e6e6e6"
MARKERS = ("o", "s", "D", "P", "X", "p", "*", "h")  # triangles are kept for values off the scale

Look = dict[str, Any]  # an artist's properties

_DOTS_PER_INCH = 150
_LEGEND_CHARACTERS = 60
_TRUETYPE = 42  # matplotlib's default is Type 3


class Chart(Figure):
    """A figure that a notebook shows without pyplot, and that is saved with fonts that journals accept."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with rc_context({"pdf.fonttype": _TRUETYPE, "ps.fonttype": _TRUETYPE}):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        return encode(self, "png")


def panel_size(rows: int, columns: int) -> tuple[float, float]:
    """Width and height in inches: the more panels, the smaller."""
    width = {1: 5.2, 2: 3.1, 3: 2.3}.get(columns, 1.9)
    height = {1: 3.0, 2: 2.3, 3: 1.9}.get(max(rows, columns), 1.5)
    return width, height


def new_figure(
    rows: int = 1, columns: int = 1, panel: tuple[float, float] | None = None, count: int | None = None
) -> tuple[Figure, list[Axes]]:
    """A figure and its first `count` axes, row by row. `panel` is the width and height of each, in inches."""
    width, height = panel or panel_size(rows, columns)
    figure = Chart(figsize=(columns * width, rows * height), facecolor="white", layout="none")  # type: ignore[arg-type]
    grid = figure.add_gridspec(rows, columns)
    panels = [figure.add_subplot(grid[index]) for index in range(count or rows * columns)]
    for axes in panels:
        axes.set_prop_cycle(color=PALETTE)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set(color=MUTED, linewidth=0.6)
        axes.tick_params(which="both", labelsize=FONT_SIZE - 0.5, color=MUTED, length=2.5, width=0.6, pad=2)
        # Six bins let a proportion with its margins have a tick at every 0.2.
        for axis, bins in ((axes.xaxis, 5), (axes.yaxis, 6)):
            axis.set_major_locator(MaxNLocator(bins, steps=[1, 2, 5, 10], min_n_ticks=3))
            axis.set_major_formatter(PlainTicks())
    return figure, panels


def new_grid(count: int, columns: int) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, in as many rows as they need."""
    return new_figure(math.ceil(count / columns), columns, count=count)


def characters_across(axes: Axes) -> float:
    """How much text fits the width of a panel, before `finish` adds the margins."""
    _, columns = grid_shape(axes)
    return axes.figure.bbox.width / axes.figure.dpi / columns / CHARACTER


def set_title(axes: Axes, text: object, width: int | None = None) -> None:
    # A given `y` spares matplotlib measuring every tick to place the title.
    folded = literal(text, width or int(characters_across(axes)) + 5)
    axes.set_title(folded, fontsize=FONT_SIZE, color=INK, y=1, pad=6)


def set_x_label(axes: Axes, text: str) -> None:
    axes.set_xlabel(text, fontsize=FONT_SIZE, labelpad=2)


def set_categories(axes: Axes, labels: Sequence[str], labelled: bool = True) -> None:
    """Rows at 0, 1, 2, ... from the top down, with faint lines between them."""
    texts = [literal(label, 32, 2) for label in labels] if labelled else []
    axes.set_yticks(range(len(texts)), texts)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    across = axes.get_yaxis_transform()
    axes.hlines(np.arange(len(labels) - 1) + 0.5, 0, 1, transform=across, color=FAINT, linewidth=0.6, zorder=0)


def finish(
    figure: Figure, title: str = "", x: str = "", y: str = "", legend: Mapping[str, Any] | None = None, note: str = ""
) -> Figure:
    """Add the title, shared axis labels, a legend of {label: artist} and a note, and grow the figure to hold them."""
    for axes in figure.axes:
        _thin_crowded_ticks(axes)
    margins = margins_of(figure.axes, has_y_label=bool(y))
    width = full_width(figure, margins)

    title = literal(title, int((width - 0.2) / (1.25 * CHARACTER)))
    note = literal(note, int((width - 0.2) / (0.85 * CHARACTER)), lines=8)
    labels = [literal(label, _LEGEND_CHARACTERS, lines=1) for label in legend or ()]
    columns = legend_columns(labels, width)
    title_room = 0.08 + 0.2 * len(title.splitlines())
    legend_room = 0.04 + 0.185 * math.ceil(len(labels) / columns)
    note_room = 0.08 + 0.9 * LINE * len(note.splitlines())
    grow(figure, margins, header=title_room + legend_room, footer=note_room + (AXIS_LABEL if x else 0))

    # Matplotlib places these in shares of the figure.
    height, box, edge = figure.get_figheight(), figure.subplotpars, 0.1 / width
    figure.suptitle(title, x=edge, y=1 - 0.08 / height, ha="left", fontsize=FONT_SIZE + 2.5, color=INK)
    size = FONT_SIZE + 0.5
    figure.supxlabel(literal(x, 70, 1), x=(box.left + box.right) / 2, y=(note_room + 0.05) / height, fontsize=size)
    figure.supylabel(literal(y, 50, 1), x=0.08 / width, y=(box.bottom + box.top) / 2, fontsize=size)
    figure.text(edge, 0.06 / height, note, va="bottom", fontsize=FONT_SIZE - 1, color=MUTED)
    if legend:
        place = {"loc": "upper left", "bbox_to_anchor": (edge, 1 - title_room / height), "borderaxespad": 0}
        add_legend(figure, legend, _LEGEND_CHARACTERS, ncols=columns, fontsize=FONT_SIZE, **place)
    return figure


def _thin_crowded_ticks(axes: Axes) -> None:
    if isinstance(axes.xaxis.get_major_locator(), MaxNLocator):  # others were placed with their labels in mind
        labels = tick_labels(axes.xaxis)
        if len(labels) > 3 and len(labels) * (longest_line(labels.values()) + 0.5) > characters_across(axes):
            axes.set_xticks(list(labels)[::2])


def add_legend(owner: Figure | Axes, handles: Mapping[str, Any], width: int, **options: Any) -> None:
    """A legend of {label: artist}, with labels cut to `width` characters."""
    tight: Look = {"frameon": False, "borderpad": 0.2, "columnspacing": 1.2, "handletextpad": 0.5, "edgecolor": "none"}
    # The labels go in afterwards, since matplotlib may hide one that starts with an underscore.
    box = owner.legend(list(handles.values()), ["label"] * len(handles), **tight | options)
    for text, label in zip(box.get_texts(), handles, strict=True):
        text.set_text(literal(label, width, 1))


def pin_empty_labels(figure: Figure) -> None:
    """Spare matplotlib measuring every tick to place labels that are empty. For a figure that nobody will edit."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if not axis.get_label_text():
                axis.set_label_coords(0, 0)


def encode(figure: Figure, kind: str) -> bytes:
    """The figure as a "png" or "pdf" file."""
    file = io.BytesIO()
    options: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}}  # twice as fast as 6, and a tenth larger
    if kind == "pdf":
        options = {"metadata": {"CreationDate": None}}
    with rc_context({"savefig.bbox": None}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format=kind, dpi=_DOTS_PER_INCH, facecolor="white", **options)
    return file.getvalue()
