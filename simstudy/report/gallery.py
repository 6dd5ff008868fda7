"""Figures by name, and the ones that suit a study."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from simstudy.analysis.measures import ROLES
from simstudy.analysis.pointwise import MEASURES as POINTWISE
from simstudy.errors import InputError, unknown
from simstudy.report import curves, layout, overview, trends
from simstudy.report.measures import checked, has_values, measure_names
from simstudy.report.source import Source, pooled_summary
from simstudy.report.zipper import zip_panels, zip_plot

_ZIP_REPLICATES = 10_000
_MOST_TRENDS = 6

Maker = Callable[..., Figure]
Plan = Iterator[tuple[str, str]]  # names and captions


@dataclass(frozen=True)
class Exhibit:
    name: str
    caption: str
    figure: Figure


def plot(table: pd.DataFrame, name: str | Sequence[str], **options: Any) -> Figure:
    """A figure of a plain table: "lollipop", "nested_loop" or a measure for a summary, and "zip" for estimates."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"`table` must be a pandas DataFrame, not {type(table).__name__}.")
    table = table.reset_index(drop=True)
    return _called(partial(zip_plot, table) if name == "zip" else _maker(table, name, {}), options)


def draw(results: Source, name: str | Sequence[str], where: str | None = None, **options: Any) -> Figure:
    """A figure of a study, with its seeds pooled unless `seed` is given a role."""
    roles = [options.get(role) for role in ("x", "colour", "panels", "order")]
    by_seed = any(role == "seed" or (isinstance(role, list | tuple) and "seed" in role) for role in roles)
    summary = results.summary(where=where) if by_seed else pooled_summary(results, where)
    return _draw(results, summary, name, **options)


def _draw(results: Source, summary: pd.DataFrame, name: str | Sequence[str], **options: Any) -> Figure:
    level = results.store.manifests[-1]["options"].get("level", 0.95)
    named: dict[str, Maker] = {"zip": partial(_zip, results, summary)}
    if results.kind == "regression":
        read = partial(results.pointwise, "seed")
        if options.get("x") == "x" and name in POINTWISE:
            del options["x"]
            return _called(partial(curves.along_x, summary, read, name, ""), options)
        variances = ["var_estimated", "var_estimated_median", "var_empirical"]
        parts = ["imse", "imse_theory", "bias2", "var_empirical", *["imse_median"] * _is_skewed(summary, "imse")]
        named = {
            "imse_parts": partial(trends.together, summary, parts, "IMSE and its parts"),
            "fits": partial(curves.fits, summary, partial(_samples, results)),
            "variance": partial(curves.along_x, summary, read, "var_estimated", "var_empirical"),
            "coverage_along_x": partial(curves.along_x, summary, read, "coverage", ""),
            "mean_variance": partial(trends.together, summary, variances, "Mean variance"),
        }
    maker = _maker(summary, name, named)
    return _called(maker, ({"level": level} if "level" in inspect.signature(maker).parameters else {}) | options)


def _maker(summary: pd.DataFrame, name: str | Sequence[str], named: dict[str, Maker]) -> Maker:
    named = named | {
        "lollipop": partial(overview.lollipop, summary),
        "nested_loop": partial(overview.nested_loop, summary),
    }
    if isinstance(name, list | tuple):
        return partial(trends.together, summary, name, "")
    if name not in (*named, *measure_names(summary)):
        measures = [each for each in measure_names(summary) if not each.endswith("_mcse")]
        raise unknown("figure or measure", name, [*named, *measures])
    return named.get(str(name)) or partial(trends.against, summary, name)


def _called(maker: Maker, options: dict[str, Any]) -> Figure:
    layout.named(list(options), inspect.signature(maker).parameters, "option of this figure:")
    return maker(**options)


def _samples(results: Source, cell: pd.DataFrame) -> pd.DataFrame:
    samples = results.samples(cell)
    return samples[samples["seed"] == samples["seed"].iloc[0]] if len(samples) else samples


def _zip(results: Source, summary: pd.DataFrame, *, level: float, zoom: float = 1.0) -> Figure:
    checked(summary, "coverage")
    defined = summary[summary["coverage"].notna()]
    names = sorted(layout.telling(defined, layout.factors(summary)), key=lambda name: name == "method")
    chosen = layout.thin(layout.ordered(defined, names), names, layout.MOST_PANELS)
    seeds = len({cell["factors"]["seed"] for manifest in results.store.manifests for cell in manifest["cells"]})
    first = -(-_ZIP_REPLICATES // seeds)
    rows = layout.split(chosen, names)
    samples = {layout.label(row.iloc[0], names): _intervals(results, row, first) for row in rows}
    cut = f"From the first {first * seeds:,} replicates." * bool(chosen["reps"].max() > first * seeds)
    notes = cut, layout.shown_note(len(chosen), len(defined), "rows")
    return zip_panels(samples, layout.column_count(rows, names), level, zoom, notes)


def _intervals(results: Source, row: pd.DataFrame, first: int) -> pd.DataFrame:
    """The early replicates behind one row of the summary, without the factors: one may be called `df`."""
    table = results.replicates(row, first=first).loc[:, "replicate":]
    labels = {name: row[name].item() for name in layout.factors(row) if name in table and name not in ROLES}
    for name, value in (labels | {"failure": None} if "failure" in table else labels).items():
        table = table[table[name].isna() if pd.isna(value) else table[name] == value]
    return table[[role for role in ROLES if role in table]]


def _is_skewed(summary: pd.DataFrame, measure: str) -> bool:
    """Whether a few wild fits own the mean somewhere."""
    return bool((summary[measure] > 2.5 * summary[f"{measure}_median"]).any())


def standard_figures(results: Source) -> Iterator[Exhibit]:
    """One at a time, so that each can be let go once it is saved."""
    summary = pooled_summary(results)
    plan = _regression_plan(summary) if results.kind == "regression" else _study_plan(summary)
    for name, caption in plan:
        yield Exhibit(name, caption, _draw(results, summary, name))


def _regression_plan(summary: pd.DataFrame) -> Plan:
    if not has_values(summary, "imse"):
        return
    if any(len(panel.series) > 1 for panel in layout.arrange(summary)[0]):
        yield "imse", "The squared distance from the fit to the truth, averaged over x and the replicates."
    yield "imse_parts", "IMSE is the squared bias plus the variance of the predictions."
    yield "fits", "One simulated data set per cell, its fit, and the band that the variance method gives it."
    if (summary["var_empirical"] > 0).any():
        yield "variance", "The variance that the method reports, beside the variance that the predictions have."
    if _is_skewed(summary, "var_estimated"):
        yield "mean_variance", "Where the mean is far above the median, a few wild fits own it."
    if has_values(summary, "var_ratio") and len(summary) > 1:
        yield "var_ratio", "Below 1, the method understates the variance."
    if has_values(summary, "coverage") and len(summary) > 1:
        yield "coverage", "How often the 95% interval holds the truth. Bias lowers it, as too small a variance does."
    if has_values(summary, "coverage") and (len(summary) == 1 or layout.count(summary, "method") > 1):
        yield "coverage_along_x", "An average over the points can hide intervals too wide here and too narrow there."
    if has_values(summary, "selected_size"):
        yield "selected_size", "The mean size of the model that the criterion chose."


def _study_plan(summary: pd.DataFrame) -> Plan:
    measures = overview.main_measures(summary)
    if not measures:
        return
    yield "lollipop", "The main measures side by side."
    varying = [name for name in layout.telling(summary, layout.factors(summary)) if name not in ("method", "target")]
    has_trend = any(layout.is_number(panel.rows, panel.x) for panel in layout.arrange(summary)[0])
    for measure in measures[:_MOST_TRENDS] if has_trend else measures[4:_MOST_TRENDS]:
        if measure not in ("lollipop", "nested_loop", "zip"):
            yield measure, ""
    if len(varying) > 1:
        yield "nested_loop", "Every combination of the factors in turn; the grey lines say which."
    if "coverage" in measures and has_values(summary, "becover"):
        yield (
            "zip",
            "Intervals ranked by how nearly they miss. Misses on one side mean bias; on both, too small an SE.",
        )
