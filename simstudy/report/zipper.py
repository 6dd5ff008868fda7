"""The zip plot of Morris, White and Crowther (2019): intervals stacked by how nearly they miss."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from simstudy.analysis.measures import Options, Sample, standard_measures
from simstudy.errors import InputError
from simstudy.report import layout, marks, style
from simstudy.report.layout import Factors
from simstudy.report.tables import with_error

_MOST_INTERVALS = 400  # more than a panel has rows of pixels
_COVERS, _MISSES = style.PALETTE[5], style.VERMILION


def zip_plot(
    table: pd.DataFrame,
    *,
    estimate: str = "estimate",
    se: str = "se",
    estimand: float | str = "estimand",
    lower: str = "lower",
    upper: str = "upper",
    df: str = "df",
    method: str | None = None,
    by: Factors = None,
    level: float = 0.95,
    zoom: float = 1.0,
) -> Figure:
    """`table` has a row per estimate, and the arguments name its columns, as in `ss.performance`.

    `zoom=0.2` shows only the fifth of the intervals that come nearest to missing, or miss.
    """
    sources = {"estimate": estimate, "se": se, "estimand": estimand, "lower": lower, "upper": upper, "df": df}
    given = [source for role, source in sources.items() if isinstance(source, str) and source != role]
    layout.named(given, table.columns, "column")
    names = [*layout.named(by, table.columns, "column"), *layout.named(method, table.columns, "column")]
    columns = {
        role: table[source].to_numpy(float, na_value=np.nan) if isinstance(source, str) else np.full(len(table), source)
        for role, source in sources.items()
        if not isinstance(source, str) or (source in table and source not in names)
    }
    if (
        table.empty
        or "estimand" not in columns
        or not ({"estimate", "se"} <= {*columns} or {"lower", "upper"} <= {*columns})
    ):
        raise InputError("A zip plot needs `estimand`, and either `estimate` and `se` or `lower` and `upper`.")
    labels = layout.ordered(table[names].reset_index(drop=True), names)
    groups = layout.split(layout.thin(labels, names, layout.MOST_PANELS), names)
    samples = {layout.label(rows.iloc[0], names): pd.DataFrame(columns).take(rows.index) for rows in groups}
    note = layout.shown_note(len(groups), layout.count(labels, *names), "groups")
    return zip_panels(samples, layout.column_count(groups, names), level, zoom, [note])


def zip_panels(
    samples: Mapping[str, pd.DataFrame], across: int, level: float, zoom: float, notes: Sequence[str]
) -> Figure:
    """A panel for each titled table, whose columns are named by their roles."""
    if not (isinstance(zoom, int | float) and 0 < zoom <= 1):
        raise InputError(f"`zoom` must be a share above 0 and at most 1, not {zoom!r}.")
    figure, all_axes = style.new_figure(-(-len(samples) // across), across, count=len(samples))
    for axes, (title, table) in zip(all_axes, samples.items(), strict=True):
        style.set_title(axes, title)
        _draw_zip(axes, {role: table[role].to_numpy(float) for role in table if table[role].notna().any()}, level, zoom)
    legend = {
        "covers": Line2D([], [], color=_COVERS, linewidth=3),
        "misses": Line2D([], [], color=_MISSES, linewidth=3),
        f"nominal {100 * level:g}%": Line2D([], [], color=style.INK, linewidth=0.7, linestyle=(0, (4, 3))),
        "coverage ±1.96 MCSE": Patch(color=style.INK, alpha=0.2, linewidth=0),
    }
    note = marks.footnote(figure, *notes)
    return style.finish(figure, "Zip plot", "interval less the true value", "rank by |z| (%)", legend, note)


def _draw_zip(axes: Axes, columns: dict[str, np.ndarray], level: float, zoom: float) -> None:
    usable = ~np.isnan(list(columns.values())).any(axis=0) if columns else np.zeros(0, bool)
    sample = Sample({role: values[usable] for role, values in columns.items()}, int(usable.sum()), Options(level))
    limits = sample.limits()
    if limits is None or not sample.has("estimand"):
        marks.say_empty(axes, "no intervals")
        return
    low, high = (limit - sample.columns["estimand"] for limit in limits)
    misses = (low > 0) | (high < 0)
    with np.errstate(all="ignore"):
        order = np.lexsort([np.nan_to_num(np.abs(low + high) / (high - low)), misses])
    centiles = 100 * (np.arange(len(order)) + 0.5) / len(order)
    first = min(int(len(order) * (1 - zoom)), len(order) - 1)
    ranks = first + layout.spread(len(order) - first, _MOST_INTERVALS)
    drawn = order[ranks]
    ends = np.concatenate([low[drawn], high[drawn]])
    ends = np.append(ends[np.isfinite(ends)], 0)
    scale = marks.scale_for([(np.quantile(ends, [0.002, 0.998]), 0)], 0.0, log=False)  # one wild interval is cut short
    scale.apply(axes, "x")
    axes.set_ylim(100 * (1 - zoom), 100)
    width = min(2.0, max(0.5, 200 / len(ranks)))
    for chosen, colour, name in ((~misses[drawn], _COVERS, "covers"), (misses[drawn], _MISSES, "misses")):
        bounds = scale.clip(low[drawn][chosen]), scale.clip(high[drawn][chosen])
        marks.draw_segments(axes, centiles[ranks][chosen], *bounds, True, color=colour, linewidth=width, gid=name)
    coverage = standard_measures(sample, None)["coverage"]()
    reach = marks.Z * np.nan_to_num(coverage.mcse)
    axes.axhspan(
        100 * (coverage.value - reach), 100 * (coverage.value + reach), color=style.INK, alpha=0.2, lw=0, zorder=3
    )
    axes.axhline(100 * level, color=style.INK, linewidth=0.7, linestyle=(0, (4, 3)), zorder=3)
    axes.axvline(0, color=style.INK, linewidth=0.7, zorder=3)
    title = [axes.get_title(), f"coverage {with_error(coverage.value, coverage.mcse)}"]
    axes.title.set_text("\n".join(filter(None, title)))
