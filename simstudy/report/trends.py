"""Measures of a summary against a factor."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from simstudy.numerics.arrays import Array
from simstudy.report import layout, marks, style
from simstudy.report.layout import Factors, Panel
from simstudy.report.marks import Key
from simstudy.report.measures import PROPORTIONS, SQUARED, checked, has_values, ideal, in_words
from simstudy.report.tables import plain

_THEORY: style.Look = {"color": style.INK, "linewidth": 0.9, "zorder": 1.5}
_PARTS: dict[str, style.Look] = {
    "imse": {"color": style.BLUE, "marker": "o", "markersize": 5, "linestyle": "", "zorder": 2.5},
    "bias2": {"color": style.VERMILION, "marker": "s", "markersize": 7, "fillstyle": "none", "linestyle": ":"},
    "var_empirical": {"color": style.GREEN, "marker": "D", "markersize": 6, "fillstyle": "none", "linestyle": ":"},
    "var_estimated": {"color": style.BLUE, "marker": "o"},
    "imse_median": {"color": style.PINK, "marker": "X", "linestyle": ":"},
    "var_estimated_median": {"color": style.PINK, "marker": "X", "linestyle": ":"},
    "imse_theory": _THEORY,
}


def against(
    summary: pd.DataFrame,
    measure: str,
    *,
    x: str | None = None,
    colour: Factors = None,
    panels: Factors = None,
    log: bool | None = None,
    level: float = 0.95,
) -> Figure:
    """One measure against `x`, with the other factors as colours and panels."""
    checked(summary, measure)
    defined = summary[summary[measure].notna()]
    arranged, columns = layout.arrange(defined, x, colour, panels)
    figure, all_axes = _figure(arranged, columns)
    reference, is_share = ideal(measure, level), measure in PROPORTIONS
    with_theory = measure == "imse" and has_values(summary, "imse_theory")
    drawn = pd.concat([panel.rows for panel in arranged])
    key = Key([list(panel.series) for panel in arranged])
    if len(defined) < len(summary):  # a level keeps the colour that it has in the other figures
        whole = Key([list(panel.series) for panel in layout.arrange(summary, x, colour, panels)[0]])
        key = whole if whole.is_shared and set(key.labels) <= set(whole.labels) else key
    for axes, panel in zip(all_axes, arranged, strict=True):
        rows = drawn if is_share or not {"case", "target"} & set(summary) else panel.rows
        pairs = [marks.estimates(rows, name) for name in [measure, *["imse_theory"] * with_theory]]
        pairs = marks.steady(pairs) if measure in SQUARED else pairs
        scale = marks.scale_for(pairs, reference, False if is_share and log is None else log)
        flipped, handles = _frame(axes, panel, scale, in_words(measure)), {}
        marks.draw_reference(axes, reference, flipped)
        for position, (label, rows) in enumerate(panel.series.items()):
            rows, places = _placed(rows, panel, axes, position, len(panel.series), dodge=not with_theory)
            look = marks.look(key.index(label, position))
            joined = {
                "linestyle": ""
                if flipped or (with_theory and has_values(rows, "imse_theory"))
                else ":"
                if with_theory
                else "-"
            }
            pair = marks.estimates(rows, measure)
            handles[label] = marks.draw_estimates(axes, places, pair, scale, flipped, gid=measure, **look | joined)
            if with_theory:
                _draw_theory(axes, places, rows, scale, flipped, color=look["color"])
        key.add(axes, handles)
    legend = key.shared | ({in_words("imse_theory"): Line2D([], [], **_THEORY)} if with_theory else {})
    notes = [
        marks.BARS * (f"{measure}_mcse" in summary),
        "" if reference is None else f"The dashed line is at {reference:g}.",
        layout.shown_note(len(drawn), len(defined), "rows"),
        f"{in_words(measure)} is not defined in {len(summary) - len(defined):,} of {len(summary):,} rows."
        * (len(defined) < len(summary)),
    ]
    return _finish(figure, arranged, in_words(measure), in_words(measure), legend, notes)


def together(
    summary: pd.DataFrame,
    measures: Sequence[str],
    title: str = "",
    *,
    x: str | None = None,
    panels: Factors = None,
    log: bool | None = None,
) -> Figure:
    """Several measures in the same units against `x`, with a panel for each combination of the other factors."""
    measures = [name for name in checked(summary, measures) if has_values(summary, name)]
    arranged, columns = layout.arrange(summary, x, (), panels)
    figure, all_axes = _figure(arranged, columns)
    legend = {}
    for axes, panel in zip(all_axes, arranged, strict=True):
        pairs = {name: _cleared(panel.rows, name) for name in measures}
        # A part far below the whole would squash the rest; it is marked as off the scale.
        ranged = [pair for name, pair in pairs.items() if name != "bias2" or "imse" not in pairs]
        ranged = marks.steady(ranged) if set(measures) <= set(_PARTS) else ranged
        scale = marks.scale_for(ranged, 0.0 if "bias2" in pairs else None, _is_wide(ranged) if log is None else log)
        flipped = _frame(axes, panel, scale, "")
        for position, name in enumerate(measures):
            rows, places = _placed(panel.rows, panel, axes, 0, 1)
            look = _PARTS[name] if set(measures) <= set(_PARTS) else marks.look(position)
            look = look | {"linestyle": ""} if flipped else look
            if name == "imse_theory":
                legend[in_words(name)] = _draw_theory(axes, places, rows, scale, flipped)
            else:
                pair = _cleared(rows, name)
                legend[in_words(name)] = marks.draw_estimates(axes, places, pair, scale, flipped, gid=name, **look)
        if not any(has_values(panel.rows, name) for name in measures):
            marks.say_empty(axes)
    notes = [
        marks.BARS,
        "Bias² within its error of 0 is drawn as 0." * ("bias2" in measures),
        layout.shown_note(sum(len(panel.rows) for panel in arranged), len(summary)),
    ]
    return _finish(figure, arranged, title or ", ".join(map(in_words, measures)), "", legend, notes)


def _is_wide(pairs: Sequence[tuple[Array, Array]]) -> bool:
    return marks.scale_for(pairs).log


def _cleared(rows: pd.DataFrame, measure: str) -> tuple[Array, Array]:
    """Bias² that is only Monte Carlo noise would scatter over a log scale as if it meant something."""
    values, errors = marks.estimates(rows, measure)
    return (np.where(np.abs(values) <= errors, 0, values) if measure == "bias2" else values), errors


def _draw_theory(axes: Axes, places: Array, rows: pd.DataFrame, scale: marks.Scale, flipped: bool, **look: Any) -> Any:
    values = scale.inside(rows["imse_theory"].to_numpy(float))
    apart = {"linestyle": "", "marker": "|" if flipped else "_", "markersize": 14} if flipped or len(rows) == 1 else {}
    return marks.draw_line(axes, places, values, flipped, gid="imse_theory", **_THEORY | apart | look)


def _is_flipped(panel: Panel) -> bool:
    """Text runs down the side, where there is room to read it."""
    return not layout.is_number(panel.rows, panel.x)


def _categories(rows: pd.DataFrame, x: str | None) -> list[str]:
    return [plain(value, 6) for value in rows[x]] if x else [""] * len(rows)


def _figure(arranged: Sequence[Panel], columns: int) -> tuple[Figure, list[Axes]]:
    down = -(-len(arranged) // columns)
    width, height = style.panel_size(down, columns)
    lines = [layout.count(panel.rows, panel.x) if panel.x else 1 for panel in arranged if _is_flipped(panel)]
    height = max(0.3 * max(lines, default=0) + 0.5, 0 if len(lines) == len(arranged) else height)
    return style.new_figure(down, columns, (width, height), len(arranged))


def _frame(axes: Axes, panel: Panel, scale: marks.Scale, measure: str) -> bool:
    """Set a panel's title and both its scales. Returns whether the measure runs across."""
    flipped = _is_flipped(panel)
    style.set_title(axes, panel.title)
    scale.apply(axes, "x" if flipped else "y")
    if flipped:
        style.set_categories(axes, list(dict.fromkeys(_categories(panel.rows, panel.x))))
    else:
        marks.set_levels(axes, np.unique(panel.rows[panel.x].to_numpy(float)))
    axes.set_xlabel(style.literal(measure if flipped else panel.x, 36, 1), fontsize=style.FONT_SIZE, labelpad=2)
    return flipped


def _placed(
    rows: pd.DataFrame, panel: Panel, axes: Axes, position: int, series: int, dodge: bool = False
) -> tuple[pd.DataFrame, Array]:
    """A series' rows in order, and where they go. Series are set a little apart so that their bars show."""
    offset = (position - (series - 1) / 2) / series
    if _is_flipped(panel):
        order = list(dict.fromkeys(_categories(panel.rows, panel.x)))
        return rows, np.array([order.index(text) for text in _categories(rows, panel.x)]) + 0.6 * offset
    rows = rows.sort_values(panel.x, kind="stable")
    places, stretch = rows[panel.x].to_numpy(float), axes.xaxis.get_transform()
    if not (offset and dodge):
        return rows, places
    shift = (
        offset * min(0.04, 0.3 / layout.count(panel.rows, str(panel.x))) * np.ptp(stretch.transform(axes.get_xlim()))
    )
    return rows, stretch.inverted().transform(stretch.transform(places) + shift)


def _finish(
    figure: Figure, arranged: Sequence[Panel], title: str, y: str, legend: Mapping[str, Any], notes: Sequence[str]
) -> Figure:
    along = {panel.x for panel in arranged}
    if len(along) == 1 and None not in along:
        title += f" by {along.pop()}"
    across = {axes.get_xlabel() for axes in figure.axes}
    x = ""
    if len(across) == 1:
        x = y if _is_flipped(arranged[0]) else str(arranged[0].x)
        for axes in figure.axes:
            axes.set_xlabel("")
    y = "" if all(map(_is_flipped, arranged)) else y
    return style.finish(figure, title, x, y, legend, marks.footnote(figure, *notes))
