"""The look of every figure. Nothing here touches pyplot, and the user's rcParams are left as they were.

Make a figure with `new_figure`, draw on its axes, and call `finish`. Pass users' text through `literal`
wherever it goes straight to matplotlib; `finish` does so for its own arguments.
"""

import io
import math
import textwrap
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import Formatter, MaxNLocator

# Okabe and Ito's colours, the yellow replaced by Tol's wine, which shows on white.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#555555")
BLUE, VERMILION, GREEN, PINK, ORANGE = PALETTE[:5]
INK, MUTED, FAINT = "#1a1a1a", "#666666", "#e6e6e6"
MARKERS = ("o", "s", "D", "P", "X", "p", "*", "h")  # triangles are kept for values off the scale

FONT_SIZE = 8.5

Look = dict[str, Any]  # an artist's properties, as matplotlib's keyword arguments
Handles = Mapping[str, Artist]  # what a legend shows, by its label

_CHARACTER, _LINE = 0.069, 0.15  # inches taken by text of that size
_LEAST_WIDTH = 6.0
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


class PlainTicks(Formatter):
    """Numbers as short plain text, which draws many times faster than mathtext."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        assert self.axis is not None
        low, high = sorted(self.axis.get_view_interval())
        in_powers = any(value and not 0.99e-4 <= abs(value) < 1e6 for value in values if low <= value <= high)
        return [_number(value, in_powers).replace("-", "−") for value in values]


def _number(value: float, in_powers: bool) -> str:
    digits, exponent = f"{value:.5e}".split("e")
    if in_powers and int(exponent):
        return f"{float(digits):g}e{int(exponent)}"
    return f"{value + 0:.6g}"  # adding 0 turns -0.0 into 0.0


def literal(text: object, width: int | None = None, lines: int = 3) -> str:
    """Text that matplotlib shows as it is written, folded into at most `lines` lines of `width` characters."""
    printable = "".join(each if each.isprintable() else " " for each in str(text))
    words = " ".join(printable.split())
    if width:
        words = _folded(words, width, lines)
    return words.replace("$", r"\$")


def _folded(words: str, width: int, lines: int) -> str:
    """Too long a text loses the middle of its last line, because the end often tells one label from the next."""
    folded = textwrap.wrap(words, width)
    if len(folded) > lines:
        rest = " ".join(folded[lines - 1 :])
        folded[lines - 1 :] = [rest[: width // 2] + "…" + rest[-((width - 1) // 2) :]]
    return "\n".join(folded)


def series_look(index: int) -> Look:
    """Colour and marker both change, so that series can be told apart in grey too."""
    return {"color": PALETTE[index % len(PALETTE)], "marker": MARKERS[index % len(MARKERS)]}


def panel_size(rows: int, columns: int) -> tuple[float, float]:
    """Width and height in inches: the more panels, the smaller."""
    width = {1: 5.2, 2: 3.1, 3: 2.3}.get(columns, 1.9)
    height = {1: 3.0, 2: 2.3, 3: 1.9}.get(max(rows, columns), 1.5)
    return width, height


def new_figure(
    rows: int = 1,
    columns: int = 1,
    panel: tuple[float, float] | None = None,
    count: int | None = None,
    height_ratios: Sequence[float] | None = None,
) -> tuple[Figure, list[Axes]]:
    """A figure and its first `count` axes, row by row. `panel` is the width and height of each, in inches."""
    width, height = panel or panel_size(rows, columns)
    figure = Chart(figsize=(columns * width, rows * height), facecolor="white", layout="none")  # type: ignore[arg-type]
    grid = figure.add_gridspec(rows, columns, height_ratios=height_ratios)
    panels = [figure.add_subplot(grid[index]) for index in range(count or rows * columns)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set(color=MUTED, linewidth=0.6, in_layout=False)  # slow to measure
        axes.tick_params(which="both", labelsize=FONT_SIZE - 0.5, color=MUTED, length=2.5, width=0.6, pad=2)
        # Six bins let a proportion with its margins have a tick at every 0.2.
        for axis, bins in ((axes.xaxis, 5), (axes.yaxis, 6)):
            set_round_ticks(axis, bins)
    return figure, panels


def set_round_ticks(axis: Axis, bins: int) -> None:
    axis.set_major_locator(MaxNLocator(bins, steps=[1, 2, 5, 10], min_n_ticks=3))
    axis.set_major_formatter(PlainTicks())


def new_grid(count: int, columns: int) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, in as many rows as they need."""
    return new_figure(math.ceil(count / columns), columns, count=count)


def characters_across(axes: Axes) -> float:
    """How much text fits the width of a panel, before `finish` adds the margins."""
    return axes.figure.bbox.width / axes.figure.dpi / _grid_shape(axes)[1] / _CHARACTER


def _grid_shape(axes: Axes) -> tuple[int, int]:
    grid = axes.get_gridspec()
    assert grid is not None
    return grid.get_geometry()


def set_title(axes: Axes, text: object, width: int | None = None) -> None:
    # A given `y` spares matplotlib measuring every tick to place the title.
    folded = literal(text, width or int(characters_across(axes)) + 5)
    axes.set_title(folded, fontsize=FONT_SIZE, color=INK, y=1, pad=6)


def set_x_label(axes: Axes, text: object) -> None:
    axes.set_xlabel(literal(text, int(characters_across(axes)) + 5, 2), fontsize=FONT_SIZE, labelpad=2)


def set_categories(axes: Axes, labels: Sequence[str], labelled: bool = True) -> None:
    """Rows at 0, 1, 2, ... from the top down, with faint lines between them."""
    texts = [literal(label, 32, 2) for label in labels] if labelled else []
    axes.set_yticks(range(len(texts)), texts)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    across = axes.get_yaxis_transform()
    axes.hlines(np.arange(len(labels) - 1) + 0.5, 0, 1, transform=across, color=FAINT, linewidth=0.6, zorder=0)


class Legends:
    """Each series' look and label: in the figure's legend if a panel has all the series, else above each panel."""

    def __init__(self, panels: Sequence[Collection[str]]) -> None:
        """`panels` holds the labels of each panel's series."""
        fullest = max(panels, key=len)
        self.labels = list(fullest)
        self.is_shared = all(label in self.labels for panel in panels for label in panel)
        self.shared: dict[str, Artist] = {}

    def look(self, label: str, position: int) -> Look:
        """The look of the series at this position in its panel."""
        return series_look(self.labels.index(label) if self.is_shared else position)

    def add(self, axes: Axes, handles: Handles) -> None:
        handles = {label: handle for label, handle in handles.items() if label}
        if self.is_shared:
            self.shared |= handles
        elif handles:
            room = 1.2 * characters_across(axes)  # in the legend's smaller font
            place: Look = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "labelspacing": 0.35}
            rows = _add_legend(axes, handles, room, fontsize=FONT_SIZE - 1.5, handlelength=1.2, **place)
            axes.title.set_text((axes.get_title() or " ") + "\n " * rows)  # lifts the title over the legend


def _add_legend(owner: Figure | Axes, handles: Handles, room: float, **options: Any) -> int:
    """Add a legend in the most columns that fit `room` characters, and return its number of rows."""
    labels = [literal(label, min(int(room), _LEGEND_CHARACTERS), 1) for label in handles]
    columns = len(labels)
    while columns > 1 and sum(6 + _longest(column) for column in np.array_split(labels, columns)) > room:
        columns -= 1
    tight: Look = {"frameon": False, "borderpad": 0.2, "borderaxespad": 0.2, "columnspacing": 1.2, "handletextpad": 0.5}
    # The labels go in afterwards, since matplotlib may hide one that starts with an underscore.
    legend = owner.legend(list(handles.values()), ["label"] * len(labels), ncols=columns, **tight | options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    return math.ceil(len(labels) / columns)


def finish(
    figure: Figure, title: str = "", x: str = "", y: str = "", legend: Handles | None = None, note: str = ""
) -> Figure:
    """Add the title, axis labels, a legend and a note, grow the figure to hold them, and have it laid out.

    `x` goes under each column's lowest panel, unless that has a label already.
    """
    panels = figure.axes
    rows, columns = _grid_shape(panels[0])
    for axes in panels[-columns:]:
        if not axes.get_xlabel():
            set_x_label(axes, x)
    for axes in panels:
        _thin_crowded_ticks(axes)

    # Constrained layout shares out the room but never adds any, so long labels would squeeze the panels.
    beside = [0.15 + _CHARACTER * _longest(_tick_labels(axes.yaxis).values()) for axes in panels]
    width = max(_LEAST_WIDTH, 0.4 + figure.get_figwidth() + sum(max(beside[k::columns]) for k in range(columns)))
    room = (width - 0.2) / _CHARACTER
    title, note = literal(title, int(room / 1.25)), literal(note, int(room / 0.85), lines=8)
    title_lines = max(len(axes.get_title().splitlines()) for axes in panels)
    height = figure.get_figheight() + _LINE * (rows * (2.5 + title_lines) + len(note.splitlines()) + 2)

    # It would also put the title and the legend in the same place, so they get a strip above its rectangle.
    edge, title_height = 0.1 / width, 0.08 + 0.2 * len(title.splitlines())
    legend_rows = _add_legend(figure, legend, room, loc="upper left", fontsize=FONT_SIZE) if legend else 0
    header = title_height + 0.185 * legend_rows + 0.04
    height += header
    for box in figure.legends:
        box.set_bbox_to_anchor((edge, 1 - title_height / height))
    figure.suptitle(title, x=edge, y=1 - 0.08 / height, ha="left", fontsize=FONT_SIZE + 2.5, color=INK)
    figure.supxlabel(note, x=edge, ha="left", fontsize=FONT_SIZE - 1, color=MUTED)
    figure.supylabel(literal(y, 50, 1), fontsize=FONT_SIZE + 0.5)
    figure.set_size_inches(width, height)
    inside = (0, 0, 1 - 0.15 / width, 1 - header / height)
    figure.set_layout_engine(ConstrainedLayoutEngine(w_pad=0.06, h_pad=0.06, wspace=0, hspace=0, rect=inside))
    return figure


def _thin_crowded_ticks(axes: Axes) -> None:
    """matplotlib's locators do not look at how long the labels are."""
    if isinstance(axes.xaxis.get_major_locator(), MaxNLocator):
        labels = _tick_labels(axes.xaxis)
        if len(labels) > 3 and len(labels) * (_longest(labels.values()) + 0.5) > characters_across(axes):
            axes.set_xticks(list(labels)[::2])


def _tick_labels(axis: Axis) -> dict[float, str]:
    """The labels of the ticks that are in view, by their place."""
    low, high = sorted(axis.get_view_interval())
    ticks = list(axis.get_majorticklocs())
    labels = axis.get_major_formatter().format_ticks(ticks)
    return {tick: label for tick, label in zip(ticks, labels, strict=True) if low <= tick <= high}


def _longest(texts: Iterable[str]) -> int:
    return max((len(line) for text in texts for line in text.splitlines()), default=0)


def freeze(figure: Figure) -> None:
    """Lay a figure out once, instead of at each save. For one that nobody will edit."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if not axis.get_label_text():  # matplotlib would measure every tick to place it
                axis.set_label_coords(0, 0)
    engine = figure.get_layout_engine()
    assert engine is not None
    figure.set_dpi(_DOTS_PER_INCH)  # so that the PNG reuses the text's measurements
    with _rendering():
        engine.execute(figure)
        figure.set_layout_engine(None)


@contextmanager
def _rendering() -> Iterator[None]:
    """Without the user's settings that would crop a figure or lay it out anew, and quiet about missing glyphs."""
    with (
        rc_context({"savefig.bbox": None, "figure.autolayout": False, "figure.constrained_layout.use": False}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def encode(figure: Figure, kind: str) -> bytes:
    """The figure as a "png" or "pdf" file."""
    file = io.BytesIO()
    options: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}}  # twice as fast as 6, and a tenth larger
    if kind == "pdf":
        options = {"metadata": {"CreationDate": None}}
    with _rendering():
        figure.savefig(file, format=kind, dpi=_DOTS_PER_INCH, facecolor="white", **options)
    return file.getvalue()
