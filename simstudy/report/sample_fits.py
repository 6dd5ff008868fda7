"""Sample fits of a regression study, beside their data and the truth."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from simstudy.numerics.arrays import Array
from simstudy.report import factors, marks, style
from simstudy.report.measures import Level, nominal_levels
from simstudy.report.scales import Estimates, Scale, linear_scale
from simstudy.report.source import Read

_MOST_POINTS, _MOST_BARS = 600, 50
_FEWEST_FOR_A_CURVE = 13
_PIECES = 4  # into which the gap between two points is divided
_DATA: style.Look = {
    "color": "#a6a6a6",
    "marker": ".",
    "markersize": 6,
    "markeredgewidth": 0,
    "linestyle": "",
    "zorder": 0.5,
}
_TRUTH: style.Look = {"color": style.INK, "linewidth": 1, "linestyle": (0, (3, 2)), "zorder": 3}
_FIT: style.Look = {"color": style.BLUE, "linewidth": 1.4, "zorder": 2.5}
_FIT_AT_POINTS: style.Look = _FIT | {"marker": "o", "markersize": 2.5, "linestyle": ""}
_OTHER_FIT: style.Look = {"color": style.ORANGE, "linewidth": 0.6}


def sample_fits(summary: pd.DataFrame, read: Read, *, level: Level) -> Figure:
    """The first data set of each cell with its fit and band: `sigma` runs down the page and `model_size` across."""
    names = factors.distinguishing(summary, factors.names_in(summary))
    names.sort(key=lambda name: {"sigma": 1, "model_size": 2}.get(name, 0))
    most = factors.MOST_PANELS if "case" in names or len(summary) <= factors.MOST_PANELS else 9
    cells = factors.split(factors.thin(factors.ordered(summary, names), names, most), names)
    figure, all_axes = style.new_grid(len(cells), factors.column_count(cells, names))
    for axes, cell in zip(all_axes, cells, strict=True):
        style.set_title(axes, factors.label_within_case(cell, summary, names))
        samples = read(cell)
        if samples.empty:
            marks.say_empty(axes, "no fit was kept")
            continue
        if np.ndim(samples["x"].iloc[0]) == 1:
            _draw_along_x(axes, samples)
        else:
            _draw_against_truth(axes, samples.iloc[0])
        if np.isnan(samples["prediction"].iloc[0]).all():
            marks.say_empty(axes, "the fit failed")

    looks = {"data": _DATA, "truth": _TRUTH, "fit": _FIT, "fits to other data": _OTHER_FIT}
    legend: dict[str, Artist] = {name: Line2D([], [], **look) for name, look in looks.items()}
    levels = np.unique(nominal_levels(pd.concat(cells), level))
    legend[" or ".join(f"{100 * each:g}%" for each in levels) + " band of the fit"] = Patch(
        color=style.BLUE, **marks.BAND
    )
    if all(axes.get_xlabel() for axes in all_axes):  # all are drawn against the truth
        del legend["data"], legend["fits to other data"]
    note = marks.footnote(figure, factors.shown_note(len(cells), len(summary)))
    return style.finish(figure, "Sample fits", "x", "y", legend, note)


def _fit_with_limits(sample: pd.Series) -> Estimates:
    """Older stores have only the half-width of a symmetric band."""
    fit = sample["prediction"]
    if np.ndim(sample.get("lower")) == 1:
        return Estimates(fit, sample["lower"], sample["upper"])
    with np.errstate(invalid="ignore"):
        return Estimates(fit, fit - sample["half_width"], fit + sample["half_width"])


def _draw_along_x(axes: Axes, samples: pd.DataFrame) -> None:
    first = samples.iloc[0]
    order = _evenly_by_rank(first["x"], _MOST_POINTS)
    x, truth = first["x"][order], first["true_value"][order]
    fit, lower, upper = _fit_with_limits(first).take(order)
    others = [prediction[order] for prediction in samples["prediction"].iloc[1:]]
    has_data = np.ndim(first.get("data_y")) == 1  # only replicate 0 keeps any
    data_x, data_y = (first["data_x"], first["data_y"]) if has_data else ([], [])
    scale = _scale(fit, truth, data_y)
    scale.apply(axes)
    linear_scale(x, data_x).apply(axes, "x")

    is_curve = len(x) >= _FEWEST_FOR_A_CURVE
    if is_curve:
        x, truth, fit, lower, upper, *others = _rounded(x, [x, truth, fit, lower, upper, *others])
    marks.draw_line(axes, x, truth, gid="truth", **_TRUTH)
    dot = np.interp(len(data_x), [30, 300], [_DATA["markersize"], 2.5])  # a few points need larger dots to be seen
    marks.draw_line(axes, data_x, data_y, gid="data", **_DATA).set_markersize(dot)
    for other in others:
        marks.draw_line(axes, x, other, **_OTHER_FIT)
    if is_curve:
        marks.draw_band(axes, x, lower, upper, scale, style.BLUE)
        marks.draw_line(axes, x, fit, gid="fit", **_FIT)
    else:
        marks.draw_estimates(axes, x, Estimates(fit, lower, upper), scale, gid="fit", **_FIT_AT_POINTS)


def _draw_against_truth(axes: Axes, sample: pd.Series) -> None:
    """With several inputs there is no one x."""
    order = _evenly_by_rank(sample["true_value"], _MOST_BARS)
    truth, fit = sample["true_value"][order], _fit_with_limits(sample).take(order)
    scale = _scale(fit.values, truth)
    scale.apply(axes)
    linear_scale(truth).apply(axes, "x")
    style.set_x_label(axes, "true value (several inputs)")
    marks.draw_line(axes, truth, truth, gid="truth", **_TRUTH)
    marks.draw_estimates(axes, truth, fit, scale, gid="fit", **_FIT_AT_POINTS)


def _evenly_by_rank(values: Array, most: int) -> np.ndarray:
    return np.argsort(values)[factors.spread(len(values), most)]


def _scale(fit: Array, *known: ArrayLike) -> Scale:
    """The data and the truth set the scale, which a wild fit may stretch only so far."""
    seen = linear_scale(*known)
    reach = 0.5 * (seen.high - seen.low)
    return linear_scale(*known, fit.clip(seen.low - reach, seen.high + reach))


def _rounded(x: Array, curves: Sequence[Array]) -> list[Array]:
    """Cubic pieces through the points, since a quadrature has too few nodes for straight lines to look like a curve."""
    gaps = np.diff(x)
    if len(x) > _MOST_POINTS // _PIECES or not (gaps > 0).all():
        return list(curves)
    t = np.arange(_PIECES) / _PIECES

    def rounded(y: Array) -> Array:
        if not np.isfinite(y).all():
            return np.append(np.repeat(y[:-1], len(t)), y[-1])
        # Hermite's cubic: the chord, bent to meet the slope at each end. SciPy's is slow to import.
        slopes, rises = np.gradient(y, x), np.diff(y)
        bends = np.outer(gaps * slopes[:-1] - rises, 1 - t) - np.outer(gaps * slopes[1:] - rises, t)
        return np.append(y[:-1, None] + np.outer(rises, t) + t * (1 - t) * bends, y[-1])

    return [rounded(curve) for curve in curves]
