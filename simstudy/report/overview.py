"""Every condition of a study at a glance: lollipop and nested loop plots of a summary."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from simstudy.analysis.naming import STUDY_COLUMNS
from simstudy.errors import InputError
from simstudy.numerics.arrays import Array
from simstudy.report import factors, marks, style
from simstudy.report.factors import Factors
from simstudy.report.measures import (
    USUAL_LEVEL,
    Level,
    checked,
    has_values,
    ideals,
    in_words,
    is_proportion,
    is_regression,
    measure_names,
)
from simstudy.report.scales import Estimates, Scale, scale_for
from simstudy.report.style import FONT_SIZE, literal, series_look
from simstudy.report.tables import plain

LOLLIPOP_MEASURES = 4  # drawn by default
_MOST_LOLLIPOPS, _MOST_STEPS, _MOST_TARGETS = 48, 400, 4


def main_measures(summary: pd.DataFrame) -> list[str]:
    """The measures that a reader looks at first, then the user's own."""
    if is_regression(summary):
        first = ["imse", "var_ratio", "coverage"]
    else:
        own = [name for name in measure_names(summary) if f"{name}_mcse" in summary and name not in STUDY_COLUMNS]
        own = [name for name in own if name != "failure_rate_measured"]
        first = ["bias", "empse", "coverage", "power", *own]
    return [name for name in first if name in measure_names(summary) and has_values(summary, name)]


def _methods(summary: pd.DataFrame, colour: Factors) -> list[str]:
    """By default `method`, or else the last label if it is text, where `ss.performance` puts the method."""
    names = factors.names_in(summary)
    if colour is not None:
        return factors.known(colour, names)
    if "method" in names:
        return factors.distinguishing(summary, ["method"])
    if names and names[-1] not in ("case", "target") and summary[names[-1]].dtype.kind not in "iuf":
        return factors.distinguishing(summary, names[-1:])
    return []


def lollipop(
    summary: pd.DataFrame, *, measure: Factors = None, colour: Factors = None, level: Level = USUAL_LEVEL
) -> Figure:
    """A line for each row and a column for each measure, with stems from the value that it should have."""
    measures = checked(summary, measure or main_measures(summary)[:LOLLIPOP_MEASURES] or "bias")
    coloured = _methods(summary, colour)
    targets_first = sorted(factors.names_in(summary), key=lambda name: name != "target")
    by = factors.distinguishing(summary, targets_first, coloured)
    rows = factors.thin(factors.ordered(summary, by), coloured, len(style.PALETTE) if by else _MOST_LOLLIPOPS)
    methods = factors.level_count(rows, *coloured)
    rows = factors.thin(rows, by, _MOST_LOLLIPOPS // methods)

    # Methods share a condition's band, in colours. With a single condition each has a band of its own.
    method_codes = factors.codes(rows, coloured)
    places = method_codes.astype(float)
    if by:
        places = factors.codes(rows, by) + 0.8 * (method_codes - (methods - 1) / 2) / methods
    labels = [factors.label(band.iloc[0], by or coloured) for band in factors.split(rows, by or coloured)]
    width, height = max(1.8, 4.5 / len(measures)), 0.3 + max(0.3 * len(labels), 0.13 * len(rows))
    figure, all_axes = style.new_figure(1, len(measures), (width, height))
    legend = {}
    for axes, name in zip(all_axes, measures, strict=True):
        references = ideals(rows, name, level)
        roots = references if len(references) else np.zeros(len(rows))
        scale = scale_for([marks.estimates(rows, name)], roots, log=False)
        scale.apply(axes, "x")
        style.set_title(axes, in_words(name))
        style.set_categories(axes, labels, labelled=axes is all_axes[0])
        marks.draw_references(axes, references, flipped=True)
        for code in range(methods):
            own = method_codes == code
            own_look = series_look(code if by else 0) | {"gid": name}
            line = _draw_lollipops(axes, places[own], marks.estimates(rows[own], name), roots[own], scale, own_look)
            legend[factors.label(rows[own].iloc[0], coloured)] = line
    note = marks.footnote(
        figure,
        "Stems start at 0, or at the nominal level. Thin bars are ±1.96 Monte Carlo standard errors.",
        factors.shown_note(len(rows), len(summary), "rows"),
    )
    return style.finish(figure, "Performance", legend=legend if by and coloured else None, note=note)


def _draw_lollipops(
    axes: Axes, places: Array, heads: Estimates, roots: Array, scale: Scale, look: style.Look
) -> Line2D:
    tips = scale.clip(heads.values)
    marks.draw_segments(axes, places, roots, tips, flipped=True, color=look["color"], alpha=0.25, linewidth=3)
    return marks.draw_estimates(axes, places, heads, scale, flipped=True, linestyle="", **look)


def nested_loop(
    summary: pd.DataFrame,
    *,
    measure: str | None = None,
    order: Factors = None,
    colour: Factors = None,
    level: Level = USUAL_LEVEL,
) -> Figure:
    """Every condition in turn along one axis, a step line per method, and the factors' levels underneath.

    `order` names the factors from the outermost loop in.
    """
    measure = checked(summary, measure or main_measures(summary)[:1] or "bias")[0]
    names, coloured = factors.names_in(summary), _methods(summary, colour)
    targets = factors.distinguishing(summary, [name for name in names if name == "target"], coloured)
    loops = factors.distinguishing(summary, [*factors.known(order, names), *names], [*coloured, *targets])
    if not loops:
        raise InputError("A nested loop plot needs a factor that varies; for one condition use `lollipop`.")
    rows = factors.thin(factors.ordered(summary, loops), loops, _MOST_STEPS)
    rows = factors.thin(factors.thin(rows, coloured, len(style.PALETTE)), targets, _MOST_TARGETS)
    rows = rows.set_axis(pd.MultiIndex.from_arrays([factors.codes(rows, loops), factors.codes(rows, coloured)]))
    conditions, panels = rows[~rows.index.droplevel(1).duplicated()], factors.split(rows, targets)

    heights = [2.6] if len(panels) == 1 else [1.7] * len(panels)
    heights.append(0.42 * len(loops))
    figure, all_axes = style.new_figure(len(heights), 1, (7.0, float(np.mean(heights))), height_ratios=heights)
    legend = {}
    for axes, panel in zip(all_axes[:-1], panels, strict=True):
        references = ideals(panel, measure, level)
        scale = scale_for([marks.estimates(panel, measure)], references, False if is_proportion(measure) else None)
        scale.apply(axes)
        style.set_title(axes, factors.label(panel.iloc[0], targets))
        axes.set_ylabel(literal(in_words(measure), 30, 1), fontsize=FONT_SIZE)
        marks.draw_references(axes, references)
        for own in factors.split(panel, coloured):
            steps = own.droplevel(1).reindex(range(len(conditions)))
            tint = series_look(own.index[0][1])["color"]
            legend[factors.label(own.iloc[0], coloured)] = _draw_steps(axes, steps, measure, scale, tint)
    _draw_loops(all_axes[-1], conditions, loops)
    for axes in all_axes:
        axes.set(xlim=(0, len(conditions)), xticks=[])
    note = marks.footnote(
        figure,
        "Bands are ±1.96 Monte Carlo standard errors. Each grey line rises through its factor's levels.",
        factors.shown_note(len(rows), len(summary), "rows"),
    )
    title = f"{in_words(measure)} in {len(conditions):,} conditions"
    return style.finish(figure, title, legend=legend if coloured else None, note=note)


def _edges(steps: int) -> Array:
    """Both ends of each step: 0, 1, 1, 2, 2, ..."""
    return np.repeat(np.arange(steps + 1.0), 2)[1:-1]


def _draw_steps(axes: Axes, steps: pd.DataFrame, measure: str, scale: Scale, colour: str) -> Line2D:
    values, lower, upper = marks.estimates(steps, measure)
    edges = _edges(len(steps))
    marks.draw_band(axes, edges, np.repeat(lower, 2), np.repeat(upper, 2), scale, colour)
    marks.mark_off_scale(axes, edges[::2] + 0.5, values, scale, colour)
    return marks.draw_line(axes, edges, np.repeat(scale.clip(values), 2), color=colour, gid=measure)


def _draw_loops(axes: Axes, conditions: pd.DataFrame, loops: Sequence[str]) -> None:
    """Each factor gets a strip one unit high: its levels in words, over a line that steps through them."""
    axes.set(ylim=(-len(loops), 0), yticks=[])
    axes.set_axis_off()
    for depth, name in enumerate(loops):
        levels = list(dict.fromkeys(_level_texts(factors.ordered(conditions, [name])[name])))
        ranks = np.array([levels.index(text) for text in _level_texts(conditions[name])])
        heights = -depth - 0.9 + 0.36 * ranks / max(1, len(levels) - 1)
        marks.draw_line(axes, _edges(len(ranks)), np.repeat(heights, 2), color=style.MUTED, linewidth=0.8, gid=name)
        text = literal(f"{name}: {', '.join(levels)}", 110, 1)
        axes.text(0, -depth - 0.46, text, fontsize=FONT_SIZE - 0.5, color=style.INK)


def _level_texts(column: pd.Series) -> list[str]:
    return [plain(value, 6) or "none" for value in column.tolist()]
