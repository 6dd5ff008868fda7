"""Measures of a summary against a factor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from simstudy.numerics.arrays import Array
from simstudy.report import factors, marks, scales, style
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
    scale_of,
)
from simstudy.report.panels import Panel, arrange
from simstudy.report.scales import Estimates, Scale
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


@dataclass(frozen=True)
class _PanelAxes:
    """A panel on its axes, with the scale of its measure."""

    axes: Axes
    panel: Panel
    scale: Scale

    def set_up(self, measure: str) -> None:
        """Set the title and both axes. `measure` labels the x axis if the panel is flipped."""
        axes, panel = self.axes, self.panel
        style.set_title(axes, panel.title)
        if panel.is_flipped:
            self.scale.apply(axes, "x")
            style.set_categories(axes, _categories(panel))
        else:
            self.scale.apply(axes, "y")
            scales.set_levels(axes, np.unique(panel.rows[panel.x].to_numpy(float)))
        style.set_x_label(axes, measure if panel.is_flipped else panel.x)

    def placed(self, rows: pd.DataFrame, offset: float = 0.0) -> tuple[pd.DataFrame, Array]:
        """A series' rows in order, and their places. `offset`, from -½ to ½, sets it apart so that its bars show."""
        x = self.panel.x
        if self.panel.is_flipped:
            order = _categories(self.panel)
            return rows, np.array([order.index(text) for text in _level_texts(rows, x)]) + 0.6 * offset
        rows = rows.sort_values(x, kind="stable")
        places = rows[x].to_numpy(float)
        if not offset:
            return rows, places
        stretch = self.axes.xaxis.get_transform()
        share = min(0.04, 0.3 / self.panel.rows[x].nunique())
        shift = offset * share * np.ptp(stretch.transform(self.axes.get_xlim()))
        return rows, stretch.inverted().transform(stretch.transform(places) + shift)

    def draw(self, name: str, places: Array, estimates: Estimates, look: style.Look) -> Line2D:
        if self.panel.is_flipped:  # categories have no order for a line to follow
            look = look | {"linestyle": ""}
        return marks.draw_estimates(self.axes, places, estimates, self.scale, self.panel.is_flipped, gid=name, **look)

    def draw_theory(self, places: Array, rows: pd.DataFrame, colour: str = style.INK) -> Line2D:
        flipped, look = self.panel.is_flipped, _THEORY | {"color": colour}
        if flipped or len(rows) == 1:
            look |= {"linestyle": "", "marker": "|" if flipped else "_", "markersize": 14}
        values = self.scale.inside(rows["imse_theory"].to_numpy(float))
        return marks.draw_line(self.axes, places, values, flipped, gid="imse_theory", **look)


def _level_texts(rows: pd.DataFrame, x: str | None) -> list[str]:
    return [plain(value, 6) for value in rows[x]] if x else [""] * len(rows)


def _categories(panel: Panel) -> list[str]:
    return list(dict.fromkeys(_level_texts(panel.rows, panel.x)))


def against(
    summary: pd.DataFrame,
    measure: str,
    title: str,
    *,
    x: str | None = None,
    colour: Factors = None,
    panels: Factors = None,
    log: bool | None = None,
    level: Level = USUAL_LEVEL,
) -> Figure:
    """One measure against `x`, with the other factors as colours and panels."""
    checked(summary, measure)
    defined = summary[summary[measure].notna()]
    undefined = len(summary) - len(defined)
    arranged, columns = arrange(defined, x, colour, panels)
    legends = style.Legends([panel.series for panel in arranged])
    if undefined:  # a level keeps the colour that it has in the other figures
        whole = style.Legends([panel.series for panel in arrange(summary, x, colour, panels)[0]])
        if whole.is_shared and set(legends.labels) <= set(whole.labels):
            legends = whole

    with_theory = measure == "imse" and is_regression(summary) and has_values(summary, "imse_theory")
    shown = [measure, "imse_theory"] if with_theory else [measure]
    drawn = pd.concat([panel.rows for panel in arranged])
    # Cases and targets may have units of their own.
    shares_scale = is_proportion(measure) or not ("case" in summary or "target" in summary)
    figure, all_axes = _figure(arranged, columns)
    for axes, panel in zip(all_axes, arranged, strict=True):
        held = drawn if shares_scale else panel.rows
        series = [marks.estimates(held, name) for name in shown]
        canvas = _PanelAxes(axes, panel, scale_of(measure, series, ideals(held, measure, level), log))
        canvas.set_up(in_words(measure))
        marks.draw_references(axes, ideals(panel.rows, measure, level), panel.is_flipped)
        legends.add(axes, _draw_series(canvas, measure, legends, with_theory))

    legend = dict(legends.shared)
    if with_theory:
        legend[in_words("imse_theory")] = Line2D([], [], **_THEORY)
    notes = [
        marks.BARS if f"{measure}_mcse" in summary else "",
        _references_note(ideals(drawn, measure, level)),
        factors.shown_note(len(drawn), len(defined), "rows"),
        _undefined_note(measure, summary, defined) if undefined else "",
    ]
    return _finish(figure, arranged, title or in_words(measure), in_words(measure), legend, notes)


def _references_note(references: Array) -> str:
    places = [f"{value:g}" for value in np.unique(references)]
    if len(places) > 1:
        return f"The dashed lines are at {', '.join(places)}."
    return f"The dashed line is at {places[0]}." if places else ""


def _undefined_note(measure: str, summary: pd.DataFrame, defined: pd.DataFrame) -> str:
    note = f"{in_words(measure)} is not defined in {len(summary) - len(defined):,} of {len(summary):,} rows."
    if "method" in factors.names_in(summary) and defined["method"].nunique() == 1 < summary["method"].nunique():
        return f"{note} Those shown have method={defined['method'].iloc[0]}."
    return note


def _draw_series(canvas: _PanelAxes, measure: str, legends: style.Legends, with_theory: bool) -> dict[str, Line2D]:
    """Where there is a theory the solid lines are its own, and the points are left on them."""
    handles, count = {}, len(canvas.panel.series)
    for position, (label, rows) in enumerate(canvas.panel.series.items()):
        offset = (position - (count - 1) / 2) / count
        rows, places = canvas.placed(rows, 0.0 if with_theory and not canvas.panel.is_flipped else offset)
        own = legends.look(label, position)
        if with_theory:
            own["linestyle"] = "" if has_values(rows, "imse_theory") else ":"
        handles[label] = canvas.draw(measure, places, marks.estimates(rows, measure), own)
        if with_theory:
            canvas.draw_theory(places, rows, own["color"])
    return handles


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
    arranged, columns = arrange(summary, x, (), panels)
    figure, all_axes = _figure(arranged, columns)
    legend = {}
    for axes, panel in zip(all_axes, arranged, strict=True):
        canvas = _PanelAxes(axes, panel, _joint_scale(panel.rows, measures, log))
        canvas.set_up("")
        rows, places = canvas.placed(panel.rows)
        for position, name in enumerate(measures):
            if name == "imse_theory" and is_regression(summary):
                legend[in_words(name)] = canvas.draw_theory(places, rows)
            else:
                own = _PARTS[name] if _are_parts(measures) and is_regression(summary) else style.series_look(position)
                legend[in_words(name)] = canvas.draw(name, places, _cleared(rows, name), own)
        if not any(has_values(rows, name) for name in measures):
            marks.say_empty(axes)
    notes = [
        marks.BARS,
        "Bias² within its error of 0 is drawn as 0." if "bias2" in measures and is_regression(summary) else "",
        "Some panels have a log scale." if len({axes.get_yscale() for axes in all_axes}) > 1 else "",
        factors.shown_note(sum(len(panel.rows) for panel in arranged), len(summary)),
    ]
    return _finish(figure, arranged, title or ", ".join(map(in_words, measures)), "", legend, notes)


def _are_parts(measures: Sequence[str]) -> bool:
    return all(name in _PARTS for name in measures)


def _joint_scale(rows: pd.DataFrame, measures: Sequence[str], log: bool | None) -> Scale:
    """Bias² far below the IMSE would squash the rest, so it does not count, and is marked as off the scale."""
    series = [_cleared(rows, name) for name in measures if name != "bias2" or "imse" not in measures]
    if _are_parts(measures):
        series = scales.steady(series)
    if log is None:
        log = scales.scale_for(series).log
    return scales.scale_for(series, 0.0 if "bias2" in measures else (), log)


def _cleared(rows: pd.DataFrame, measure: str) -> Estimates:
    """Bias² that is only Monte Carlo noise would scatter over a log scale as if it meant something."""
    values, lower, upper = found = marks.estimates(rows, measure)
    if measure == "bias2" and is_regression(rows):
        noise = np.where((lower <= 0) & (upper >= 0), values, 0)
        return Estimates(values - noise, lower - noise, upper - noise)
    return found


def _figure(arranged: Sequence[Panel], columns: int) -> tuple[Figure, list[Axes]]:
    """Flipped panels are as high as their categories need."""
    rows = math.ceil(len(arranged) / columns)
    width, usual = style.panel_size(rows, columns)
    height = max(0.5 + 0.3 * len(_categories(panel)) if panel.is_flipped else usual for panel in arranged)
    return style.new_figure(rows, columns, (width, height), len(arranged))


def _finish(
    figure: Figure, arranged: Sequence[Panel], title: str, y: str, legend: style.Handles, notes: Sequence[str]
) -> Figure:
    """What all the panels have along their x axes is said only at the foot."""
    first = arranged[0]
    if first.x is not None and all(panel.x == first.x for panel in arranged):
        title += f" by {first.x}"
    x = ""
    if len({axes.get_xlabel() for axes in figure.axes}) == 1:
        x = y if first.is_flipped else str(first.x)
        for axes in figure.axes:
            axes.set_xlabel("")
    if all(panel.is_flipped for panel in arranged):
        y = ""
    return style.finish(figure, title, x, y, legend, marks.footnote(figure, *notes))
