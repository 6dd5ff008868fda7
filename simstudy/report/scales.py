"""Scales that survive zeros, infinities and gaps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, NullLocator
from numpy.typing import ArrayLike

from simstudy.numerics.arrays import Array
from simstudy.report.style import PlainTicks, characters_across, set_round_ticks

_WIDE = 12  # the ratio of largest to smallest from which a log scale reads better
_HUGE = 1e100  # matplotlib overflows not far beyond
_MARGIN = 0.07  # of the range, at each end
_MOST_LOG_TICKS, _MOST_LEVEL_TICKS = 7, 8


class Estimates(NamedTuple):
    """Values with the limits of their intervals."""

    values: Array
    lower: Array
    upper: Array

    def take(self, chosen: np.ndarray) -> "Estimates":
        return Estimates(*(each[chosen] for each in self))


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

    def apply(self, axes: Axes, direction: Literal["x", "y"] = "y") -> None:
        if self.log:
            axes.set(**{f"{direction}scale": "log"})
            axis, decades = axes.xaxis if direction == "x" else axes.yaxis, math.log10(self.high / self.low)
            set_round_ticks(axis, 5)
            axis.set_minor_locator(NullLocator())
            if decades >= 1:
                multiples = (1,) if decades >= 2.5 else (1, 3) if decades >= 1.5 else (1, 2, 5)
                axis.set_major_locator(LogLocator(subs=multiples, numticks=_MOST_LOG_TICKS))
        axes.set(**{f"{direction}lim": (self.low, self.high)})


def steady(series: Sequence[Estimates]) -> list[Estimates]:
    """Squared errors and variances, less those that are both huge and mostly noise.

    One wild fit can make such a mean 1e20, and a scale that held it would flatten all the rest.
    """
    sure = [values[upper < 1.5 * values] for values, _, upper in series]
    limit = 5 * np.concatenate(sure).max(initial=0) or np.inf
    return [each.take(each.values <= limit) for each in series]


def scale_for(series: Sequence[Estimates], references: ArrayLike = (), log: bool | None = None) -> Scale:
    """A scale that holds them all. Unless told, it is logarithmic for a wide range with nothing negative."""
    joined = np.concatenate(series, axis=1)
    values, lower, upper = joined[:, np.abs(joined[0]) < _HUGE].clip(-_HUGE, _HUGE)
    extra = np.ravel(references)
    if log is None:
        log = 0 not in extra and _is_wide(values)
    positive = values > 0
    if log and positive.any():
        return _log_scale(np.concatenate([np.maximum(lower, values / 3)[positive], upper[positive], extra[extra > 0]]))
    return linear_scale(lower, upper, extra)


def _is_wide(values: Array) -> bool:
    smallest = values[values > 0].min(initial=np.inf)
    return bool((values >= 0).all() and values.max(initial=0) > _WIDE * smallest)


def linear_scale(*held: ArrayLike) -> Scale:
    """A scale that holds some arrays. If they are all but constant it spans their value ± 10%."""
    ends = np.concatenate(held, dtype=float)
    ends = ends[np.abs(ends) <= _HUGE]
    low, high = (ends.min(), ends.max()) if len(ends) else (0.0, 0.0)
    size = max(abs(low), abs(high))
    margin = _MARGIN * (high - low) if high - low > 1e-4 * size else 0.1 * size or 1.0
    return Scale(low - margin, high + margin, log=False)


def _log_scale(ends: Array) -> Scale:
    powers = np.log10(ends).clip(-math.log10(_HUGE))
    low, high = powers.min(), powers.max()
    margin = max(_MARGIN * (high - low), 0.02) if high > low else 0.3
    return Scale(10 ** (low - margin), 10 ** (high + margin), log=True)


def set_levels(axes: Axes, levels: Array) -> None:
    """An x axis for a factor's sorted levels: logarithmic if they spread more evenly so, with room for a 0."""
    if not _is_geometric(levels):
        linear_scale(levels).apply(axes, "x")
    elif levels[0] > 0:
        _log_scale(levels).apply(axes, "x")
    else:
        low, high = levels[1], levels[-1]
        axes.set_xscale("symlog", linthresh=low, linscale=0.2 * math.log10(high / low))
        axes.set_xlim(-0.4 * low, high * (high / low) ** 0.08)
        powers = LogLocator(numticks=_MOST_LOG_TICKS).tick_values(low, high)
        axes.set_xticks([0, *(power for power in powers if low <= power <= high)])
        axes.xaxis.set(major_formatter=PlainTicks(), minor_locator=NullLocator())
    if len(levels) <= _MOST_LEVEL_TICKS:
        labelled = _with_room(axes, levels)
        axes.set_xticks(labelled)
        axes.set_xticks(np.setdiff1d(levels, labelled), minor=True)
        axes.xaxis.set_minor_formatter(NullFormatter())


def _is_geometric(levels: Array) -> bool:
    positive = levels[levels > 0]
    if levels[0] < 0 or len(positive) < 2 or positive[-1] < 10 * positive[0]:
        return False
    return len(positive) == 2 or _largest_gap(np.log(positive)) < _largest_gap(positive)


def _largest_gap(levels: Array) -> float:
    return np.diff(levels).max() / np.ptp(levels)


def _with_room(axes: Axes, levels: Array) -> Array:
    """The levels whose labels have room, chosen from the right."""
    if len(levels) == 1:
        return levels
    spaced = axes.xaxis.get_transform().transform(levels)
    places = 0.88 * characters_across(axes) * spaced / np.ptp(spaced)
    lengths = [len(text) for text in axes.xaxis.get_major_formatter().format_ticks(list(levels))]
    kept = [len(levels) - 1]
    for index in reversed(range(len(levels) - 1)):
        neighbour = kept[-1]
        if places[neighbour] - places[index] >= (lengths[neighbour] + lengths[index]) / 2 + 0.8:
            kept.append(index)
    return levels[kept[::-1]]
