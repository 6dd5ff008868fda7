"""Drawing estimates with their Monte Carlo intervals.

A mark has a `place` along one axis and a value along the other. Values run up, or across if `flipped`.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from simstudy.numerics.arrays import Array
from simstudy.report.scales import Estimates, Scale
from simstudy.report.style import FONT_SIZE, INK, MUTED, Look

Z = 1.96
BARS = "Bars are ±1.96 Monte Carlo standard errors."
REFERENCE: Look = {"color": INK, "linewidth": 0.7, "linestyle": (0, (4, 3))}
BAND: Look = {"alpha": 0.2, "linewidth": 0}
_OFF_SCALE = "off the scale"


def estimates(table: pd.DataFrame, measure: str) -> Estimates:
    """A measure and its Monte Carlo interval, which has no width where there is no MCSE."""
    values = table[measure].to_numpy(float)
    errors = table[f"{measure}_mcse"].to_numpy(float) if f"{measure}_mcse" in table else np.zeros(len(values))
    reach = np.where(np.isfinite(errors), Z * errors, 0)
    return Estimates(values, values - reach, values + reach)


def draw_line(axes: Axes, places: ArrayLike, values: ArrayLike, flipped: bool = False, **style: Any) -> Line2D:
    usual: Look = {"linewidth": 1.1, "markersize": 4}
    x, y = (values, places) if flipped else (places, values)
    line = Line2D(x, y, **usual | style)
    axes.add_artist(line)  # the limits are set already, and `plot` would work them out again
    return line


def draw_segments(axes: Axes, places: Array, starts: Array, stops: Array, flipped: bool = False, **style: Any) -> None:
    """One stroke at each place, as a single artist."""
    ends = np.column_stack([starts, stops, np.full(len(places), np.nan)]).ravel()
    draw_line(axes, np.repeat(places, 3), ends, flipped, **{"solid_capstyle": "butt"} | style)


def draw_estimates(
    axes: Axes, places: Array, estimates: Estimates, scale: Scale, flipped: bool = False, **style: Any
) -> Line2D:
    """Points with bars. A value beyond the scale becomes a triangle at its edge."""
    values, *limits = estimates
    inside = scale.inside(values)
    starts, stops = (np.where(np.isnan(inside), np.nan, scale.clip(limit)) for limit in limits)
    draw_segments(axes, places, starts, stops, flipped, color=style["color"], linewidth=0.9, gid="bars")
    mark_off_scale(axes, places, values, scale, style["color"], flipped)
    return draw_line(axes, places, inside, flipped, **style)


def draw_band(axes: Axes, x: Array, lower: Array, upper: Array, scale: Scale, colour: str) -> None:
    axes.fill_between(x, scale.clip(lower), scale.clip(upper), color=colour, **BAND)


def mark_off_scale(axes: Axes, places: Array, values: Array, scale: Scale, colour: str, flipped: bool = False) -> None:
    down, up = ("<", ">") if flipped else ("v", "^")
    for beyond, marker in ((values < scale.low, down), (values > scale.high, up)):
        if beyond.any():
            style = {"color": colour, "marker": marker, "markersize": 5, "linestyle": "", "clip_on": False}
            draw_line(axes, places[beyond], scale.clip(values[beyond]), flipped, gid=_OFF_SCALE, zorder=3, **style)


def draw_references(axes: Axes, values: Array, flipped: bool = False) -> None:
    """A dashed line at each value that a measure should have."""
    draw = axes.axvline if flipped else axes.axhline
    for value in np.unique(values):
        draw(value, zorder=1, **REFERENCE)


def say_empty(axes: Axes, text: str = "not defined") -> None:
    axes.text(0.5, 0.6, text, transform=axes.transAxes, ha="center", fontsize=FONT_SIZE, color=MUTED)


def footnote(figure: Figure, *sentences: str) -> str:
    """The sentences that are not empty, and what the triangles mean if there are any."""
    marked = {line.get_marker() for axes in figure.axes for line in axes.lines if line.get_gid() == _OFF_SCALE}
    notes = [sentence for sentence in sentences if sentence]
    if marked & {"v", "<"}:
        notes.append("Triangles at the low edge are 0, or too small for the scale.")
    if marked & {"^", ">"}:
        notes.append("Triangles at the high edge are infinite, or huge and mostly noise.")
    return " ".join(notes)
