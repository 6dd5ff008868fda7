"""The zip plot of Morris, White and Crowther (2019): intervals stacked by how nearly they miss."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from simstudy.analysis.measures import ROLES, Options, Sample, coverage
from simstudy.analysis.naming import Naming, naming_of
from simstudy.analysis.performance import read_estimates
from simstudy.errors import InputError
from simstudy.numerics.arrays import Array
from simstudy.report import factors, marks, style
from simstudy.report.measures import checked
from simstudy.report.scales import linear_scale
from simstudy.report.source import Source
from simstudy.report.tables import with_error

_MOST_INTERVALS = 400  # more than a panel has rows of pixels
_MOST_REPLICATES = 10_000  # read from each cell of a study
_COVERS, _MISSES = style.PALETTE[5], style.VERMILION


def zip_plot(table: pd.DataFrame, *, zoom: float = 1.0, **arguments: Any) -> Figure:
    """`table` has a row per estimate, and the other arguments are those of `ss.performance`.

    `zoom=0.2` shows only the fifth of the intervals that come nearest to missing, or miss.
    """
    arguments.pop("measures", None)
    found = read_estimates(table, by_own_names=True, **{"estimate": "estimate", **arguments})
    samples = [group.sample for group in found.groups.values()]
    if not any(sample.has("estimand") and sample.limits() for sample in samples):
        raise InputError("A zip plot needs `estimand`, and either `estimate` and `se` or `lower` and `upper`.")
    labels = factors.ordered(pd.DataFrame(list(found.groups), columns=found.names), found.names)
    rows = factors.split(factors.thin(labels, found.names, factors.MOST_PANELS), found.names)
    panels = [(factors.label(row.iloc[0], found.names), samples[row.index[0]]) for row in rows]
    note = factors.shown_note(len(rows), len(samples), "groups")
    return _zip_panels(panels, factors.column_count(rows, found.names), zoom, [note])


def zip_of_study(results: Source, summary: pd.DataFrame, *, level: float, zoom: float = 1.0) -> Figure:
    """A panel for each row of a study's summary, with the methods side by side."""
    checked(summary, "coverage")
    defined = summary[summary["coverage"].notna()]
    names = sorted(factors.distinguishing(defined, factors.names_in(summary)), key=lambda name: name == "method")
    chosen = factors.thin(factors.ordered(defined, names), names, factors.MOST_PANELS)
    seeds = len({cell["factors"]["seed"] for manifest in results.store.manifests for cell in manifest["cells"]})
    per_seed = math.ceil(_MOST_REPLICATES / seeds)
    rows = factors.split(chosen, names)
    naming = naming_of(results.store)
    options = Options(level, level_of_limits=results.store.manifests[-1]["options"].get("level"))
    panels = [(factors.label(row.iloc[0], names), _sample(results, naming, row, per_seed, options)) for row in rows]
    notes = [
        f"From the first {per_seed * seeds:,} replicates." if chosen["reps"].max() > per_seed * seeds else "",
        factors.shown_note(len(chosen), len(defined), "rows"),
    ]
    return _zip_panels(panels, factors.column_count(rows, names), zoom, notes)


def _sample(results: Source, naming: Naming, row: pd.DataFrame, first: int, options: Options) -> Sample:
    """The early replicates behind one row of the summary."""
    table = results.replicates(row, first=first)
    sources = {naming.label(returned): name for returned, name in naming.in_replicates.items()}
    for label in factors.names_in(row):
        name, value = sources.get(label, label), row[label].item()
        if name in table and label not in naming.factors:
            table = table[table[name].isna() if pd.isna(value) else table[name] == value]
    roles = {role: naming.in_replicates[role] for role in ROLES if role in naming.in_replicates}
    own = pd.DataFrame({role: table[name] for role, name in (roles | {"failure": "failure"}).items() if name in table})
    [group] = read_estimates(own, by_own_names=True).groups.values()
    return replace(group.sample, options=options)


def _zip_panels(panels: Sequence[tuple[str, Sample]], across: int, zoom: float, notes: Sequence[str]) -> Figure:
    if not (isinstance(zoom, int | float) and 0 < zoom <= 1):
        raise InputError(f"`zoom` must be a share above 0 and at most 1, not {zoom!r}.")
    level = panels[0][1].options.level
    figure, all_axes = style.new_grid(len(panels), across)
    for axes, (title, sample) in zip(all_axes, panels, strict=True):
        style.set_title(axes, title)
        _draw_zip(axes, sample, zoom)
    legend = {
        "covers": Line2D([], [], color=_COVERS, linewidth=3),
        "misses": Line2D([], [], color=_MISSES, linewidth=3),
        f"nominal {100 * level:g}%": Line2D([], [], **marks.REFERENCE),
        "coverage ±1.96 MCSE": Patch(color=style.INK, **marks.BAND),
    }
    note = marks.footnote(figure, *notes)
    return style.finish(figure, "Zip plot", "interval less the true value", "rank by |z| (%)", legend, note)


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
    ranks = first + factors.spread(count - first, _MOST_INTERVALS)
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
