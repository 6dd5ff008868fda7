"""The measures of a regression study at each point, as curves along x."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from simstudy.errors import InputError
from simstudy.numerics.arrays import Array
from simstudy.report import factors, marks, style
from simstudy.report.measures import Level, ideals, in_words, scale_of
from simstudy.report.scales import Scale, linear_scale
from simstudy.report.source import Read

_ANALYSIS = ("case", "model", "model_size", "method")  # with their options, the factors that leave the data alone
_NEED_NOISE = ("var_estimated", "var_empirical", "var_ratio", "coverage")
_MOST_CURVES, _MOST_POINTS, _MOST_RANKED_POINTS, _MOST_MARKERS = 6, 600, 60, 12
_LINE_WIDTH, _MARKER_SIZE = 1.1, 3.5


@dataclass(frozen=True)
class _Panel:
    title: str
    cells: Mapping[str, pd.DataFrame]  # each curve's row of the summary, by its label


def along_x(
    summary: pd.DataFrame, read: Read, measure: str, beside: str = "", *, log: bool | None = None, level: Level
) -> Figure:
    """A measure as lines, and another `beside` it as points. Fits to the same data share a panel."""
    noisy = summary[summary["sigma"] > 0]
    wanted = noisy if measure in _NEED_NOISE and len(noisy) else summary
    panels, columns = _arrange(wanted)
    figure, all_axes = style.new_grid(len(panels), columns)
    legends = style.Legends([panel.cells for panel in panels])
    for axes, panel in zip(all_axes, panels, strict=True):
        style.set_title(axes, panel.title)
        tables = {label: read(cell) for label, cell in panel.cells.items()}
        curves = {label: _points(table, measure, beside) for label, table in tables.items() if len(table)}
        if curves:
            references = ideals(pd.concat(panel.cells.values()), measure, level)
            scale = _set_up(axes, pd.concat(curves.values()), measure, beside, references, log)
            legends.add(axes, _draw_curves(axes, curves, scale, legends, measure, beside))
        else:
            marks.say_empty(axes)

    legend, title, y = dict(legends.shared), in_words(measure), in_words(measure)
    if beside:
        title, y = "Estimated and empirical variance", "Variance"
        legend[in_words(measure)] = Line2D([], [], color=style.INK, linewidth=_LINE_WIDTH)
        legend[in_words(beside)] = Line2D([], [], color=style.INK, marker="o", markersize=_MARKER_SIZE, linestyle="")
    note = marks.footnote(
        figure,
        "Bands and bars are ±1.96 Monte Carlo standard errors.",
        "Cells without noise are left out." if len(wanted) < len(summary) else "",
        factors.shown_note(sum(len(panel.cells) for panel in panels), len(wanted)),
    )
    return style.finish(figure, f"{title} at each point", "x", y, legend, note)


def _arrange(summary: pd.DataFrame) -> tuple[list[_Panel], int]:
    """A panel for each kind of data, with a curve for each analysis of it; and their number of columns."""
    names = factors.names_in(summary)
    analysis = [name for name in names if name.partition(".")[0] in _ANALYSIS]
    by = factors.distinguishing(summary, [name for name in names if name not in analysis])
    has_cases = "case" in names and factors.level_count(summary, "case") > 1
    chosen = factors.thin(factors.ordered(summary, by), by, 9 if has_cases else 6)
    panels = []
    for same_data in factors.split(chosen, by):
        for rows in _apart_if_crowded(same_data) if has_cases else [same_data]:
            is_one_case = has_cases and factors.level_count(rows, "case") == 1
            heading = ["case", *factors.distinguishing(summary, by, ["case"])] if is_one_case else by
            coloured = factors.distinguishing(rows, analysis)
            cells = factors.split(factors.thin(rows, coloured, _MOST_CURVES), coloured)
            labelled = {factors.label_within_case(cell, rows, coloured): cell for cell in cells}
            panels.append(_Panel(factors.label(rows.iloc[0], heading), labelled))
    panels = [panels[index] for index in factors.spread(len(panels), factors.MOST_PANELS)]
    return panels, factors.column_count([next(iter(panel.cells.values())) for panel in panels], by)


def _apart_if_crowded(rows: pd.DataFrame) -> list[pd.DataFrame]:
    """Too many curves for one panel are split by case, unless that leaves each one alone."""
    if len(rows) > _MOST_CURVES and factors.level_count(rows, "case") < len(rows):
        return factors.split(rows, ["case"])
    return [rows]


def _points(pointwise: pd.DataFrame, measure: str, beside: str) -> pd.DataFrame:
    """A cell's points in order, each with its `place`: x, or with several inputs its rank by a measure."""
    if measure not in pointwise:
        raise InputError(f"`{measure}` has no value at each point; choose a column of `pointwise()`, or another `x`.")
    if "x" in pointwise:
        points, most = pointwise.assign(place=pointwise["x"]).sort_values("x"), _MOST_POINTS
    else:
        ranks = np.linspace(0, 100, len(pointwise))
        points, most = pointwise.sort_values(beside or measure).assign(place=ranks), _MOST_RANKED_POINTS
    return points.iloc[factors.spread(len(points), most)]


def _set_up(axes: Axes, points: pd.DataFrame, measure: str, beside: str, references: Array, log: bool | None) -> Scale:
    """Set both axes to hold all of a panel's points, and return the measure's scale."""
    scale = scale_of(measure, [marks.estimates(points, name) for name in (measure, beside) if name], references, log)
    scale.apply(axes)
    linear_scale(points["place"]).apply(axes, "x")
    marks.draw_references(axes, references)
    if "x" not in points:
        style.set_x_label(axes, f"points ranked by {beside or measure} (%)")
    return scale


def _draw_curves(
    axes: Axes, curves: Mapping[str, pd.DataFrame], scale: Scale, legends: style.Legends, measure: str, beside: str
) -> dict[str, Line2D]:
    # Where curves coincide the earlier ones are wider, so that all can be seen.
    widening = min(1.3, 2 / len(curves)) if _coincide(list(curves.values()), measure) else 0
    handles = {}
    for position, (label, curve) in enumerate(curves.items()):
        x, look = curve["place"].to_numpy(), legends.look(label, position)
        colour, phase = look["color"], (position + 0.5) / len(curves)
        width = _LINE_WIDTH + widening * (len(curves) - 1 - position)
        values, lower, upper = marks.estimates(curve, measure)
        inside = scale.inside(values)
        marks.draw_band(axes, x, np.where(np.isnan(inside), np.nan, lower), upper, scale, colour)
        dash = "_" if len(x) < 3 else ""  # so few points make no line to speak of
        marks.draw_line(axes, x, inside, gid=measure, color=colour, linewidth=width, marker=dash, markersize=8)
        beyond = np.flatnonzero(np.isnan(inside))
        beyond = beyond[_staggered(x[beyond], phase)]
        marks.mark_off_scale(axes, x[beyond], values[beyond], scale, colour)
        if beside:
            few = _staggered(x, phase)
            dots: style.Look = look | {"linestyle": "", "markersize": _MARKER_SIZE, "zorder": 3, "gid": beside}
            marks.draw_estimates(axes, x[few], marks.estimates(curve.iloc[few], beside), scale, **dots)
        marker = look["marker"] if beside else ""
        handles[label] = Line2D([], [], color=colour, linewidth=_LINE_WIDTH, marker=marker, markersize=_MARKER_SIZE)
    return handles


def _coincide(curves: Sequence[pd.DataFrame], measure: str) -> bool:
    """Whether any two are the same to the eye at most of their points."""
    for one, other in combinations([curve[measure].to_numpy() for curve in curves], 2):
        if len(one) == len(other) and np.isclose(one, other, rtol=1e-3, atol=0).mean() > 0.5:
            return True
    return False


def _staggered(x: Array, phase: float) -> np.ndarray:
    """The positions of a few points evenly spread over x, shifted by a share of the gap between them."""
    if len(x) <= _MOST_MARKERS:
        return np.arange(len(x))
    shares = (np.arange(_MOST_MARKERS) + phase) / _MOST_MARKERS
    return np.unique(np.searchsorted(x, x[0] + shares * (x[-1] - x[0])))
