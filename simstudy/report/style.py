"""The look of every figure. Nothing here touches pyplot, and the user's rcParams are left as they were.

Make a figure with `new_figure`, draw on its axes, and call `finish`. Pass users' text through `literal`
wherever it goes straight to matplotlib; `finish` does so for its own arguments.
"""

import io
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, MaxNLocator

# Okabe and Ito's colours, the yellow replaced by Tol's wine, which shows on white.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#555555")
BLUE, VERMILION, GREEN, PINK, ORANGE = PALETTE[:5]
INK, MUTED, FAINT = "#1a1a1a", "#666666", "#e6e6e6"
MARKERS = ("o", "s", "D", "P", "X", "p", "*", "h")  # triangles are kept for values off the scale

Look = dict[str, Any]  # an artist's properties

FONT_SIZE = 8.5
_CHARACTER, _LINE = 0.069, 0.15  # inches taken by text of that size
_LEAST_WIDTH = 6.0
_DOTS_PER_INCH = 150


class Chart(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return encode(self, "png")


def literal(text: object, width: int | None = None, lines: int = 3) -> str:
    """Text that matplotlib shows as it is written, folded into at most `lines` lines of `width` characters."""
    words = " ".join("".join(each if each.isprintable() else " " for each in str(text)).split())
    folded = textwrap.wrap(words, width) if width else [words]
    if width and len(folded) > lines:  # the end often tells one label from the next
        folded = [*folded[: lines - 1], " ".join(folded[lines - 1 :])]
        folded[-1] = folded[-1][: width // 2] + "…" + folded[-1][-((width - 1) // 2) :]
    return "\n".join(folded).replace("$", r"\$")


class PlainTicks(Formatter):
    """Numbers as short plain text, which draws many times faster than mathtext."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        in_powers = any(value and not 0.99e-4 <= abs(value) < 1e6 for value in values)

        def text(value: float) -> str:
            digits, exponent = f"{value:.5e}".split("e")
            return f"{float(digits):g}e{int(exponent)}" if in_powers and int(exponent) else f"{value + 0:.6g}"

        return [text(value).replace("-", "−") for value in values]


def panel_size(rows: int, columns: int) -> tuple[float, float]:
    return {1: 5.2, 2: 3.1, 3: 2.3}.get(columns, 1.9), {1: 3.0, 2: 2.3, 3: 1.9}.get(max(rows, columns), 1.5)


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
        axes.tick_params(labelsize=FONT_SIZE - 0.5, color=MUTED, length=2.5, width=0.6, pad=2)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
            axis.set_major_formatter(PlainTicks())
    return figure, panels


def characters_across(axes: Axes) -> float:
    """How much text fits the width of a panel, before `finish` adds the margins."""
    columns = axes.get_gridspec().ncols  # type: ignore[union-attr]
    return axes.figure.bbox.width / axes.figure.dpi / columns / _CHARACTER


def set_title(axes: Axes, text: object, width: int | None = None) -> None:
    # A given `y` spares matplotlib measuring every tick to place the title.
    folded = literal(text, width or int(characters_across(axes)) + 5)
    axes.set_title(folded, fontsize=FONT_SIZE, color=INK, y=1, pad=6)


def set_categories(axes: Axes, labels: Sequence[str], labelled: bool = True) -> None:
    """Rows at 0, 1, 2, ... from the top down, with faint lines between them."""
    texts = [literal(label, 32, 2) for label in labels]
    axes.set_yticks(range(len(texts) * labelled), texts * labelled)
    axes.set_ylim(len(texts) - 0.5, -0.5)
    across = axes.get_yaxis_transform()
    axes.hlines(np.arange(len(texts) - 1) + 0.5, 0, 1, transform=across, color=FAINT, linewidth=0.6, zorder=0)


def finish(
    figure: Figure, title: str = "", x: str = "", y: str = "", legend: Mapping[str, Any] | None = None, note: str = ""
) -> Figure:
    """Add the title, shared axis labels, a legend of {label: artist} and a note, and grow the figure to hold them.

    Room is reckoned from the length of the text: matplotlib's layout engines cost more than the drawing does.
    """
    panels = figure.axes
    for axes in panels:
        ticks = _tick_labels(axes.xaxis)
        if len(ticks) * (_longest(ticks) + 0.5) > characters_across(axes) and len(ticks) > 3:
            _drop_alternate_ticks(axes.xaxis)
    rows, columns = panels[0].get_gridspec().get_geometry()  # type: ignore[union-attr]
    inner_width, inner_height = figure.get_size_inches()
    tick_room = [0.14 + _CHARACTER * _longest(_tick_labels(axes.yaxis)) for axes in panels]
    across = max([0.16, *(room + 0.06 for index, room in enumerate(tick_room) if index % columns)])
    left = 0.08 + 0.2 * bool(y or panels[0].get_ylabel()) + max(tick_room[::columns])
    above = 0.12 + _LINE * max(len(axes.get_title().splitlines()) for axes in panels)
    below = 0.1 + _LINE * max(_height(_tick_labels(axes.xaxis)) + bool(axes.get_xlabel()) * 1.2 for axes in panels)
    width = max(_LEAST_WIDTH, left + inner_width + (columns - 1) * across + 0.25)

    labels = [literal(label, 60, 1) for label in legend or ()]
    per_line = max((number for number in range(2, len(labels) + 1) if _legend_width(labels, number) < width), default=1)
    heading = literal(title, int((width - 0.2) / (1.25 * _CHARACTER)))
    footnote = literal(note, int((width - 0.2) / (0.85 * _CHARACTER)), 8)
    heading_room = 0.08 + 0.2 * len(heading.splitlines())
    top = heading_room + 0.185 * -(-len(labels) // per_line) + 0.04 + above
    note_room = 0.08 + 0.9 * _LINE * len(footnote.splitlines())
    bottom = note_room + 0.2 * bool(x) + below
    height = top + inner_height + (rows - 1) * (above + below) + bottom

    figure.set_size_inches(width, height)
    figure.subplots_adjust(
        left / width,
        bottom / height,
        1 - 0.25 / width,
        1 - top / height,
        across * columns / (width - left - 0.25 - (columns - 1) * across),
        (above + below) * rows / inner_height,
    )
    middle_x, middle_y = (left + width - 0.25) / 2 / width, (bottom + height - top) / 2 / height
    figure.suptitle(heading, x=0.1 / width, y=1 - 0.08 / height, ha="left", fontsize=FONT_SIZE + 2.5, color=INK)
    figure.supxlabel(literal(x, 70, 1), x=middle_x, y=(note_room + 0.05) / height, fontsize=FONT_SIZE + 0.5)
    figure.supylabel(literal(y, 50, 1), x=0.08 / width, y=middle_y, fontsize=FONT_SIZE + 0.5)
    figure.text(0.1 / width, 0.06 / height, footnote, va="bottom", fontsize=FONT_SIZE - 1, color=MUTED)
    if legend:
        place = {"loc": "upper left", "bbox_to_anchor": (0.1 / width, 1 - heading_room / height), "borderaxespad": 0}
        add_legend(figure, legend, 60, ncols=per_line, fontsize=FONT_SIZE, **place)
    return figure


def add_legend(owner: Figure | Axes, handles: Mapping[str, Any], width: int, **options: Any) -> None:
    """A legend of {label: artist}, with labels cut to `width` characters."""
    tight: Look = {"frameon": False, "borderpad": 0.2, "columnspacing": 1.2, "handletextpad": 0.5, "edgecolor": "none"}
    # The labels go in afterwards, since matplotlib may hide one that starts with an underscore.
    box = owner.legend(list(handles.values()), ["label"] * len(handles), **tight | options)
    for text, label in zip(box.get_texts(), handles, strict=True):
        text.set_text(literal(label, width, 1))


def _drop_alternate_ticks(axis: Axis) -> None:
    if isinstance(axis.get_major_locator(), MaxNLocator):  # others were placed with their labels in mind
        low, high = np.sort(axis.get_view_interval())
        axis.set_ticks([tick for tick in axis.get_majorticklocs() if low <= tick <= high][::2])


def _legend_width(labels: list[str], columns: int) -> float:
    return sum(0.45 + _CHARACTER * _longest(list(column)) for column in np.array_split(labels, columns))


def _tick_labels(axis: Axis) -> list[str]:
    low, high = np.sort(axis.get_view_interval())
    ticks = axis.get_majorticklocs()
    labels = axis.get_major_formatter().format_ticks(list(ticks))
    return [label for tick, label in zip(ticks, labels, strict=True) if low <= tick <= high]


def _longest(texts: list[str]) -> int:
    return max((len(line) for text in texts for line in text.splitlines()), default=0)


def _height(texts: list[str]) -> int:
    return max((len(text.splitlines()) for text in texts), default=0)


def encode(figure: Figure, kind: str) -> bytes:
    """The figure as a "png" or "pdf" file."""
    file = io.BytesIO()
    options: dict[str, Any] = {"metadata": {"CreationDate": None}} if kind == "pdf" else {}
    with rc_context({"savefig.bbox": None}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format=kind, dpi=_DOTS_PER_INCH, facecolor="white", **options)
    return file.getvalue()
