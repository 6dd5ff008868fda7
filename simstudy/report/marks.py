"""Estimates with their Monte Carlo intervals, on scales that survive zeros, infinities and gaps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, NullLocator

from simstudy.numerics.arrays import Array
from simstudy.report.style import (
    FONT_SIZE,
    INK,
    MARKERS,
    MUTED,
    PALETTE,
    Look,
    PlainTicks,
    add_legend,
    characters_across,
)

Z = 1.96
BARS = "Bars are ±1.96 Monte Carlo standard errors."
_OFF_SCALE = "off the scale"
_WIDE = 12  # the ratio of largest to smallest from which a log scale reads better


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    log: bool

    def clip(self, values: Array) -> Array:
        return np.clip(values, self.low, self.high)

    def inside(self, values: Array) -> Array:
        """The values, with NaN for those beyond the scale."""
        return np.where(self.clip(values) == values, values, np.nan)

    def apply(self, axes: Axes, direction: str = "y") -> None:
        if self.log:
            axes.set(**{f"{direction}scale": "log"})
            axis: Axis = getattr(axes, f"{direction}axis")
            axis.set_major_locator(FixedLocator(_log_ticks(self.low, self.high)))
            axis.set_major_formatter(PlainTicks())
            axis.set_minor_locator(NullLocator())
        axes.set(**{f"{direction}lim": (self.low, self.high)})


def estimates(table: pd.DataFrame, measure: str) -> tuple[Array, Array]:
    """A measure and the half-width of its Monte Carlo interval, which is 0 where it has none."""
    values = table[measure].to_numpy(float)
    errors = table[f"{measure}_mcse"].to_numpy(float) if f"{measure}_mcse" in table else np.zeros(len(values))
    return values, np.where(np.isfinite(errors), Z * errors, 0)


def steady(pairs: Sequence[tuple[Array, Array]]) -> list[tuple[Array, Array]]:
    """Squared errors and variances, less those that are both huge and mostly noise.

    One wild fit can make such a mean 1e20, and a scale that held it would flatten all the rest.
    """
    is_sure = [(errors < 0.5 * values) & np.isfinite(values) for values, errors in pairs]
    top = max(values[sure].max(initial=0) for (values, _), sure in zip(pairs, is_sure, strict=True)) or np.inf
    return [(values[values <= 5 * top], errors[values <= 5 * top]) for values, errors in pairs]


def scale_for(pairs: Sequence[tuple[Array, Any]], reference: float | None = None, log: bool | None = None) -> Scale:
    """A scale that holds (values, errors). Unless told, it is logarithmic for a wide range with nothing negative."""
    values = np.concatenate([np.asarray(values, float) for values, _ in pairs])
    errors = np.concatenate([np.broadcast_to(errors, len(values)) for values, errors in pairs])
    drawable = np.abs(values) < 1e100
    values, errors = values[drawable], np.minimum(errors[drawable], 1e100)
    positive = values > 0
    if log is None:
        log = (
            reference != 0
            and (values >= 0).all()
            and values.max(initial=0) > _WIDE * values[positive].min(initial=np.inf)
        )
    extra = [] if reference is None or (log and reference <= 0) else [reference]
    if log and positive.any():
        values, errors = values[positive], errors[positive]
        ends = np.log10([*np.maximum(values - errors, values / 3), *(values + errors), *extra]).clip(-100)
        margin = max(0.07 * np.ptp(ends), 0.02 if np.ptp(ends) else 0.3)
        return Scale(10 ** (ends.min() - margin), 10 ** (ends.max() + margin), True)
    ends = np.array([*(values - errors), *(values + errors), *extra] or [0.0])
    size = np.abs(ends).max()
    margin = 0.07 * np.ptp(ends) if np.ptp(ends) > 1e-4 * size else 0.1 * size or 1.0
    return Scale(ends.min() - margin, ends.max() + margin, False)


def _log_ticks(low: float, high: float) -> list[float]:
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    step = -(-(last - first) // 6)
    for multiples in ((1,), (1, 3), (1, 2, 5), range(1, 10), np.arange(1, 10, 0.1)):
        ticks = [each * 10.0**power for power in range(first, last + 1) if power % step == 0 for each in multiples]
        ticks = [tick for tick in ticks if low <= tick <= high]
        if len(ticks) >= 3 or step > 1:
            break
    return ticks[:: -(-len(ticks) // 6) or 1]


def set_levels(axes: Axes, levels: Array) -> None:
    """An x axis for a factor's sorted levels: logarithmic if they spread more evenly so, with room for a 0."""
    positive = levels[levels > 0]
    is_geometric = levels[0] >= 0 and len(positive) > 1 and positive[-1] >= 10 * positive[0]
    if is_geometric and len(positive) > 2:
        is_geometric = _largest_gap(np.log(positive)) < _largest_gap(positive)
    if is_geometric and levels[0] == 0:
        axes.set_xscale("symlog", linthresh=positive[0], linscale=0.2 * np.ptp(np.log10(positive)))
        axes.set_xlim(-0.4 * positive[0], positive[-1] * (positive[-1] / positive[0]) ** 0.08)
        axes.set_xticks([0, *(_log_ticks(positive[0], positive[-1]) or positive[-1:])])
        axes.xaxis.set(major_formatter=PlainTicks(), minor_locator=NullLocator())
    else:
        scale_for([(levels, 0)], log=bool(is_geometric)).apply(axes, "x")
    if 1 < len(levels) <= 8:
        spaced = axes.xaxis.get_transform().transform(levels)
        places = 0.88 * characters_across(axes) * spaced / np.ptp(spaced)
        lengths, kept = [len(text) for text in PlainTicks().format_ticks(list(levels))], [len(levels) - 1]
        for index in reversed(range(len(levels) - 1)):  # a tick at each level whose label has room
            if places[kept[-1]] - places[index] >= (lengths[kept[-1]] + lengths[index]) / 2 + 0.8:
                kept.append(index)
        axes.set_xticks(levels[kept[::-1]])
    elif len(levels) == 1:
        axes.set_xticks(levels)


def _largest_gap(levels: Array) -> float:
    return np.diff(levels).max() / np.ptp(levels)


class Key:
    """One legend for the figure if a panel has all the series, and otherwise one above each panel."""

    def __init__(self, labels: Sequence[Sequence[str]]) -> None:
        self.labels = max(map(list, labels), key=len)
        self.is_shared = all(label in self.labels for panel in labels for label in panel)
        self.shared: dict[str, Any] = {}

    def index(self, label: str, position: int) -> int:
        return self.labels.index(label) if self.is_shared else position

    def add(self, axes: Axes, handles: Mapping[str, Any]) -> None:
        handles = {label: handle for label, handle in handles.items() if label}
        if self.is_shared:
            self.shared |= handles
        elif handles:
            room = int(1.25 * characters_across(axes))
            columns = max(1, min(len(handles), (room + 3) // (max(map(len, handles)) + 5)))
            place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0.2, "labelspacing": 0.35}
            add_legend(axes, handles, room, fontsize=FONT_SIZE - 1.5, ncols=columns, handlelength=1.2, **place)
            axes.title.set_text((axes.get_title() or " ") + "\n " * -(-len(handles) // columns))


def look(index: int) -> Look:
    """Colour and marker both change, so that series can be told apart in grey too."""
    return {"color": PALETTE[index % len(PALETTE)], "marker": MARKERS[index % len(MARKERS)]}


def draw_line(axes: Axes, places: Any, values: Any, flipped: bool = False, **style: Any) -> Line2D:
    usual: Look = {"linewidth": 1.1, "markersize": 4}
    line = Line2D(*((values, places) if flipped else (places, values)), **usual | style)
    axes.add_artist(line)  # the limits are set already, and `plot` would work them out again
    return line


def draw_segments(axes: Axes, places: Array, starts: Array, stops: Array, flipped: bool = False, **style: Any) -> None:
    """One stroke at each place, as a single artist."""
    ends = np.column_stack([starts, stops, np.full(len(places), np.nan)]).ravel()
    draw_line(axes, np.repeat(places, 3), ends, flipped, **{"solid_capstyle": "butt"} | style)


def draw_estimates(
    axes: Axes, places: Array, pair: tuple[Array, Array], scale: Scale, flipped: bool = False, **style: Any
) -> Line2D:
    """Points with bars. A value beyond the scale becomes a triangle at its edge."""
    values, errors = pair
    inside = scale.inside(values)
    bars = scale.clip(inside - errors), scale.clip(inside + errors)
    draw_segments(axes, places, *bars, flipped, color=style["color"], linewidth=0.9, gid="bars")
    mark_off_scale(axes, places, values, scale, style["color"], flipped)
    return draw_line(axes, places, inside, flipped, **style)


def draw_band(axes: Axes, x: Array, pair: tuple[Array, Array], scale: Scale, colour: str) -> Any:
    values, errors = pair
    with np.errstate(invalid="ignore"):
        low, high = scale.clip(values - errors), scale.clip(values + errors)
    return axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)


def mark_off_scale(axes: Axes, places: Array, values: Array, scale: Scale, colour: str, flipped: bool = False) -> None:
    for beyond, marker in zip((values < scale.low, values > scale.high), "<>" if flipped else "v^", strict=True):
        if beyond.any():
            style = {"color": colour, "marker": marker, "markersize": 5, "linestyle": "", "clip_on": False}
            draw_line(axes, places[beyond], scale.clip(values[beyond]), flipped, gid=_OFF_SCALE, zorder=3, **style)


def draw_reference(axes: Axes, value: float | None, flipped: bool = False) -> None:
    if value is not None:
        (axes.axvline if flipped else axes.axhline)(value, color=INK, linewidth=0.7, linestyle=(0, (4, 3)), zorder=1)


def say_empty(axes: Axes, text: str = "not defined") -> None:
    axes.text(0.5, 0.6, text, transform=axes.transAxes, ha="center", fontsize=FONT_SIZE, color=MUTED)


def footnote(figure: Figure, *sentences: str) -> str:
    """The sentences that are not empty, and what the triangles mean if there are any."""
    marked = {line.get_marker() for axes in figure.axes for line in axes.lines if line.get_gid() == _OFF_SCALE}
    low = "Triangles at the low edge are 0, or too small for the scale." * bool(marked & {"v", "<"})
    high = "Triangles at the high edge are infinite, or huge and mostly noise." * bool(marked & {"^", ">"})
    return " ".join(filter(None, [*sentences, low, high]))
