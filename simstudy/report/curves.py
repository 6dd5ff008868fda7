"""A regression study along x: sample fits, and measures at each point.

Each figure first chooses its cells from the summary, and only then asks `read` for their points.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from simstudy.errors import InputError
from simstudy.numerics.arrays import Array
from simstudy.report import layout, marks, style
from simstudy.report.marks import Key
from simstudy.report.measures import PROPORTIONS, SQUARED, ideal, in_words

Read = Callable[[pd.DataFrame], pd.DataFrame]

_ANALYSIS = ("case", "model", "model_size", "method")  # with their options, the factors that leave the data alone
_NEED_NOISE = ("var_estimated", "var_empirical", "var_ratio", "coverage")
_MOST_CURVES, _MOST_POINTS, _MOST_MARKERS = 6, 600, 12
_DATA: style.Look = {
    "color": "#a6a6a6",
    "marker": ".",
    "markersize": 2.5,
    "markeredgewidth": 0,
    "linestyle": "",
    "zorder": 0.5,
}
_TRUTH: style.Look = {"color": style.INK, "linewidth": 1, "linestyle": (0, (3, 2)), "zorder": 3}
_FIT: style.Look = {"color": style.BLUE, "linewidth": 1.4, "zorder": 2.5}
_OTHER_FIT: style.Look = {"color": style.ORANGE, "linewidth": 0.6}


def fits(summary: pd.DataFrame, read: Read) -> Figure:
    """The first data set of each cell with its fit and band: `sigma` runs down the page and `model_size` across."""
    names = layout.telling(summary, layout.factors(summary))
    names.sort(key=lambda name: {"sigma": 1, "model_size": 2}.get(name, 0))
    most = layout.MOST_PANELS if "case" in names or len(summary) <= layout.MOST_PANELS else 9
    chosen = layout.thin(layout.ordered(summary, names), names, most)
    cells = layout.split(chosen, names)
    columns = layout.column_count(cells, names)
    figure, all_axes = style.new_figure(-(-len(cells) // columns), columns, count=len(cells))
    for axes, cell in zip(all_axes, cells, strict=True):
        own = summary[summary["case"] == cell["case"].iloc[0]] if "case" in names else summary
        shown = [name for name in names if name == "case" or layout.count(own, name) > 1]
        style.set_title(axes, layout.label(cell.iloc[0], shown))
        _draw_fits(axes, read(cell))
    looks = {"data": _DATA | {"markersize": 6}, "truth": _TRUTH, "fit": _FIT, "fits to other data": _OTHER_FIT}
    legend: dict[str, Any] = {name: Line2D([], [], **look) for name, look in looks.items()}
    legend["95% band of the fit"] = Patch(color=style.BLUE, alpha=0.2, linewidth=0)
    has_x = not any(axes.get_xlabel() for axes in all_axes)
    if all(axes.get_xlabel() for axes in all_axes):
        del legend["data"], legend["fits to other data"]
    note = marks.footnote(figure, layout.shown_note(len(cells), len(summary)))
    return style.finish(figure, "Sample fits", "x" * has_x, "y", legend, note)


def _draw_fits(axes: Axes, samples: pd.DataFrame) -> None:
    if samples.empty:
        marks.say_empty(axes, "no fit was kept")
        return
    first = samples.iloc[0]
    has_x = np.ndim(first["x"]) == 1
    abscissa = first["x"] if has_x else first["true_value"]
    order = np.argsort(abscissa)[layout.spread(len(abscissa), _MOST_POINTS if has_x else 50)]
    x, truth, fit, half_width = (each[order] for each in (abscissa, *first[["true_value", "prediction", "half_width"]]))
    data = (first["data_x"], first["data_y"]) if has_x and np.ndim(first.get("data_y")) == 1 else (x[:0], x[:0])
    # The data and the truth set the scale, which a wild fit may stretch only so far.
    seen = marks.scale_for([(truth, 0), (data[1], 0)], log=False)
    reach = 0.5 * (seen.high - seen.low)
    scale = marks.scale_for([(truth, 0), (data[1], 0), (fit.clip(seen.low - reach, seen.high + reach), 0)], log=False)
    scale.apply(axes)
    marks.scale_for([(x, 0), (data[0], 0)], log=False).apply(axes, "x")
    others = [other[order] for other in samples["prediction"].iloc[1:]] if has_x else []
    is_curve = has_x and len(x) > _MOST_MARKERS
    if is_curve:
        x, truth, fit, half_width, *others = _rounded(x, [x, truth, fit, half_width, *others])
    marks.draw_line(axes, x, truth, gid="truth", **_TRUTH)
    if np.isnan(fit).all():
        marks.say_empty(axes, "the fit failed")
    if has_x:
        marks.draw_line(axes, *data, gid="data", **_DATA)
        for other in others:
            marks.draw_line(axes, x, other, **_OTHER_FIT)
    else:
        axes.set_xlabel("true value (several inputs)", fontsize=style.FONT_SIZE, labelpad=2)
    if is_curve:
        marks.draw_band(axes, x, (fit, half_width), scale, style.BLUE)
        marks.draw_line(axes, x, fit, gid="fit", **_FIT)
    else:
        look: style.Look = _FIT | {"marker": "o", "markersize": 2.5, "linestyle": ""}
        marks.draw_estimates(axes, x, (fit, half_width), scale, gid="fit", **look)


def _rounded(x: Array, curves: Sequence[Array]) -> list[Array]:
    """Cubic pieces through the points, since a quadrature has too few nodes for straight lines to look like a curve."""
    gaps = np.diff(x)
    if len(x) > _MOST_POINTS // 4 or not (gaps > 0).all():
        return list(curves)
    t = np.arange(4) / 4

    def rounded(y: Array) -> Array:
        if not np.isfinite(y).all():
            return np.append(np.repeat(y[:-1], len(t)), y[-1])
        slopes, rises = np.gradient(y, x), np.diff(y)
        bends = np.outer(gaps * slopes[:-1] - rises, 1 - t) - np.outer(gaps * slopes[1:] - rises, t)
        return np.append(y[:-1, None] + np.outer(rises, t) + t * (1 - t) * bends, y[-1])

    return [rounded(curve) for curve in curves]


def along_x(summary: pd.DataFrame, read: Read, measure: str, beside: str = "", *, log: bool | None = None) -> Figure:
    """A measure as lines, and another `beside` it as points. Fits to the same data share a panel."""
    names, total = layout.factors(summary), len(summary)
    if (summary["sigma"] > 0).any() and measure in _NEED_NOISE:
        summary = summary[summary["sigma"] > 0]
    analysis = [name for name in names if name.partition(".")[0] in _ANALYSIS]
    by = layout.telling(summary, [name for name in names if name not in analysis])
    many_cases = "case" in by + analysis and layout.count(summary, "case") > 1
    panels, titles = [], []
    for rows in layout.split(layout.thin(layout.ordered(summary, by), by, 9 if many_cases else 6), by):
        pieces = layout.split(rows, ["case"]) if many_cases and len(rows) > _MOST_CURVES else [rows]
        for piece in pieces if len(pieces) < len(rows) else [rows]:
            one_case = many_cases and layout.count(piece, "case") == 1
            shown = ["case", *layout.telling(summary, by, ["case"])] if one_case else by
            titles.append(layout.label(piece.iloc[0], shown))
            coloured = layout.telling(piece, analysis)
            cells = layout.split(layout.thin(piece, coloured, _MOST_CURVES), coloured)
            panels.append({_curve_label(cell, piece, coloured): cell for cell in cells})
    kept = layout.spread(len(panels), layout.MOST_PANELS)
    panels, titles = [panels[index] for index in kept], [titles[index] for index in kept]
    columns = layout.column_count([next(iter(panel.values())) for panel in panels], by)
    figure, all_axes = style.new_figure(-(-len(panels) // columns), columns, count=len(panels))
    key = Key([list(panel) for panel in panels])
    for axes, title, panel in zip(all_axes, titles, panels, strict=True):
        style.set_title(axes, title)
        curves = {label: _points(read(cell), measure, beside) for label, cell in panel.items()}
        _draw_curves(axes, {label: each for label, each in curves.items() if len(each)}, key, [measure, beside], log)
    legend = dict(key.shared)
    if beside:
        legend[in_words(measure)] = Line2D([], [], color=style.INK, linewidth=1.1)
        legend[in_words(beside)] = Line2D([], [], color=style.INK, marker="o", markersize=3.5, linestyle="")
    note = marks.footnote(
        figure,
        "Bands and bars are ±1.96 Monte Carlo standard errors.",
        layout.shown_note(sum(map(len, panels)), total),
    )
    has_x = not any(axes.get_xlabel() for axes in all_axes)
    title = f"{'Estimated and empirical variance' if beside else in_words(measure)} at each point"
    return style.finish(figure, title, "x" * has_x, "Variance" if beside else in_words(measure), legend, note)


def _curve_label(cell: pd.DataFrame, panel: pd.DataFrame, names: Sequence[str]) -> str:
    own = panel[panel["case"] == cell["case"].iloc[0]] if "case" in names else panel
    return layout.label(cell.iloc[0], [name for name in names if name == "case" or layout.count(own, name) > 1])


def _points(pointwise: pd.DataFrame, measure: str, beside: str) -> pd.DataFrame:
    """A cell's points in the order of x. With several inputs there is none, so they are ranked by a measure."""
    if pointwise.empty:
        return pointwise
    if measure not in pointwise:
        raise InputError(f"`{measure}` has no value at each point; choose a column of `pointwise()`, or another `x`.")
    has_x = "x" in pointwise
    points = pointwise.sort_values("x" if has_x else beside or measure)
    points = points.assign(place=points["x"] if has_x else np.linspace(0, 100, len(points)))
    return points.iloc[layout.spread(len(points), _MOST_POINTS if has_x else 60)]


def _draw_curves(axes: Axes, curves: dict[str, pd.DataFrame], key: Key, names: Sequence[str], log: bool | None) -> None:
    if not curves:
        marks.say_empty(axes)
        return
    measure, beside = names
    points, reference = pd.concat(curves.values()), ideal(measure, 0.95)
    pairs = [marks.estimates(points, name) for name in names if name]
    pairs = marks.steady(pairs) if measure in SQUARED else pairs
    scale = marks.scale_for(pairs, reference, False if measure in PROPORTIONS and log is None else log)
    scale.apply(axes)
    marks.scale_for([(points["place"].to_numpy(), 0)], log=False).apply(axes, "x")
    marks.draw_reference(axes, reference)
    if "x" not in points:
        axes.set_xlabel(f"points ranked by {beside or measure} (%)", fontsize=style.FONT_SIZE, labelpad=2)
    # Where curves coincide the earlier ones are wider, so that all can be seen.
    widening = min(1.3, 2 / len(curves)) * _coincide(list(curves.values()), measure)
    handles = {}
    for position, (label, curve) in enumerate(curves.items()):
        x, look = curve["place"].to_numpy(), marks.look(key.index(label, position))
        values, errors = marks.estimates(curve, measure)
        inside = scale.inside(values)
        marks.draw_band(axes, x, (inside, errors), scale, look["color"])
        stroke = {"color": look["color"], "linewidth": 1.1 + widening * (len(curves) - 1 - position)}
        marks.draw_line(axes, x, inside, gid=measure, marker="_" if len(x) < 3 else "", markersize=8, **stroke)
        phase, beyond = (position + 0.5) / len(curves), np.flatnonzero(np.isnan(inside))
        beyond = beyond[_staggered(x[beyond], phase)]
        marks.mark_off_scale(axes, x[beyond], values[beyond], scale, look["color"])
        if beside:
            few = _staggered(x, phase)
            dotted: style.Look = look | {"linestyle": "", "markersize": 3.5, "zorder": 3, "gid": beside}
            marks.draw_estimates(axes, x[few], marks.estimates(curve.iloc[few], beside), scale, **dotted)
        handles[label] = Line2D([], [], linewidth=1.1, markersize=3.5, **look if beside else {"color": look["color"]})
    key.add(axes, handles)


def _coincide(curves: Sequence[pd.DataFrame], measure: str) -> bool:
    pairs = combinations((curve[measure].to_numpy() for curve in curves), 2)
    return any(
        len(one) == len(other) and np.isclose(one, other, rtol=1e-3, atol=0).mean() > 0.5 for one, other in pairs
    )


def _staggered(x: Array, phase: float) -> np.ndarray:
    """The positions of a few points evenly spread over x, shifted by a share of the gap between them."""
    if len(x) <= _MOST_MARKERS:
        return np.arange(len(x))
    return np.unique(np.searchsorted(x, x[0] + (np.arange(_MOST_MARKERS) + phase) / _MOST_MARKERS * (x[-1] - x[0])))
