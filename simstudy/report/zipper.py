"""The zip plot of Morris, White and Crowther (2019): intervals stacked by how nearly they miss."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from simstudy.analysis.measures import ROLES, Options, Sample, coverage
from simstudy.errors import InputError
from simstudy.numerics.arrays import Array
from simstudy.report import layout, marks, style
from simstudy.report.layout import Factors
from simstudy.report.measures import checked
from simstudy.report.scales import linear_scale
from simstudy.report.source import Source
from simstudy.report.tables import with_error

_MOST_INTERVALS = 400  # more than a panel has rows of pixels
_MOST_REPLICATES = 10_000  # read from each cell of a study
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
    estimates = pd.DataFrame(index=range(len(table)))
    for role, source in sources.items():
        if not isinstance(source, str):
            estimates[role] = source
        elif source in table and source not in names:
            estimates[role] = table[source].to_numpy(float, na_value=np.nan)
    roles = set(estimates)
    has_intervals = {"estimate", "se"} <= roles or {"lower", "upper"} <= roles
    if table.empty or "estimand" not in roles or not has_intervals:
        raise InputError("A zip plot needs `estimand`, and either `estimate` and `se` or `lower` and `upper`.")
    labels = layout.ordered(table[names].reset_index(drop=True), names)
    groups = layout.split(layout.thin(labels, names, layout.MOST_PANELS), names)
    samples = {layout.label(rows.iloc[0], names): estimates.take(rows.index) for rows in groups}
    note = layout.shown_note(len(groups), layout.count(labels, *names), "groups")
    return _zip_panels(samples, layout.column_count(groups, names), level, zoom, [note])


def zip_of_study(results: Source, summary: pd.DataFrame, *, level: float, zoom: float = 1.0) -> Figure:
    """A panel for each row of a study's summary, with the methods side by side."""
    checked(summary, "coverage")
    defined = summary[summary["coverage"].notna()]
    names = sorted(layout.telling(defined, layout.factors(summary)), key=lambda name: name == "method")
    chosen = layout.thin(layout.ordered(defined, names), names, layout.MOST_PANELS)
    seeds = len({cell["factors"]["seed"] for manifest in results.store.manifests for cell in manifest["cells"]})
    per_seed = math.ceil(_MOST_REPLICATES / seeds)
    rows = layout.split(chosen, names)
    samples = {layout.label(row.iloc[0], names): _intervals(results, row, per_seed) for row in rows}
    notes = [
        f"From the first {per_seed * seeds:,} replicates." if chosen["reps"].max() > per_seed * seeds else "",
        layout.shown_note(len(chosen), len(defined), "rows"),
    ]
    return _zip_panels(samples, layout.column_count(rows, names), level, zoom, notes)


def _intervals(results: Source, row: pd.DataFrame, first: int) -> pd.DataFrame:
    """The early replicates behind one row of the summary, without the factors: one may be called `df`."""
    table = results.replicates(row, first=first).loc[:, "replicate":]
    if "failure" in table:
        table = table[table["failure"].isna()]
    for name in layout.factors(row):
        if name in table and name not in ROLES:
            value = row[name].item()
            table = table[table[name].isna() if pd.isna(value) else table[name] == value]
    return table[[role for role in ROLES if role in table]]


def _zip_panels(
    samples: Mapping[str, pd.DataFrame], across: int, level: float, zoom: float, notes: Sequence[str]
) -> Figure:
    """A panel for each titled table, whose columns are named by their roles."""
    if not (isinstance(zoom, int | float) and 0 < zoom <= 1):
        raise InputError(f"`zoom` must be a share above 0 and at most 1, not {zoom!r}.")
    figure, all_axes = style.new_grid(len(samples), across)
    for axes, (title, table) in zip(all_axes, samples.items(), strict=True):
        style.set_title(axes, title)
        _draw_zip(axes, _sample(table, level), zoom)
    legend = {
        "covers": Line2D([], [], color=_COVERS, linewidth=3),
        "misses": Line2D([], [], color=_MISSES, linewidth=3),
        f"nominal {100 * level:g}%": Line2D([], [], **marks.REFERENCE),
        "coverage ±1.96 MCSE": Patch(color=style.INK, **marks.BAND),
    }
    note = marks.footnote(figure, *notes)
    return style.finish(figure, "Zip plot", "interval less the true value", "rank by |z| (%)", legend, note)


def _sample(table: pd.DataFrame, level: float) -> Sample:
    """The rows that have all that any row has."""
    complete = table.dropna(axis="columns", how="all").dropna()
    return Sample({role: complete[role].to_numpy(float) for role in complete}, len(complete), Options(level))


def _draw_zip(axes: Axes, sample: Sample, zoom: float) -> None:
    limits = sample.limits()
    if limits is None or not sample.has("estimand"):
        marks.say_empty(axes, "no intervals")
        return
    low, high = (limit - sample.columns["estimand"] for limit in limits)
    _draw_intervals(axes, low, high, zoom)
    covered = coverage(sample)
    reach = marks.Z * np.nan_to_num(covered.mcse)
    axes.axhspan(100 * (covered.value - reach), 100 * (covered.value + reach), color=style.INK, zorder=3, **marks.BAND)
    axes.axhline(100 * sample.options.level, zorder=3, **marks.REFERENCE)
    axes.axvline(0, color=style.INK, linewidth=0.7, zorder=3)
    axes.title.set_text(f"{axes.get_title()}\ncoverage {with_error(covered.value, covered.mcse)}".lstrip("\n"))


def _draw_intervals(axes: Axes, low: Array, high: Array, zoom: float) -> None:
    """`low` and `high` (R,) are taken from the true value, so |low + high| / (high - low) is in proportion to |z|."""
    misses = (low > 0) | (high < 0)
    with np.errstate(all="ignore"):
        order = np.lexsort([np.nan_to_num(np.abs(low + high) / (high - low)), misses])
    count = len(order)
    first = min(int(count * (1 - zoom)), count - 1)
    ranks = first + layout.spread(count - first, _MOST_INTERVALS)
    low, high, misses = (each[order[ranks]] for each in (low, high, misses))
    centiles = 100 * (ranks + 0.5) / count

    ends = np.concatenate([low, high, [0]])
    scale = linear_scale(np.quantile(ends[np.isfinite(ends)], [0.002, 0.998]), [0])  # one wild interval is cut short
    scale.apply(axes, "x")
    axes.set_ylim(100 * (1 - zoom), 100)
    width = min(2.0, max(0.5, 200 / len(ranks)))
    for chosen, colour, name in ((~misses, _COVERS, "covers"), (misses, _MISSES, "misses")):
        starts, stops = scale.clip(low[chosen]), scale.clip(high[chosen])
        marks.draw_segments(
            axes, centiles[chosen], starts, stops, flipped=True, color=colour, linewidth=width, gid=name
        )
