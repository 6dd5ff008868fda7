"""Figures by name."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from simstudy.analysis.pointwise import MEASURES as POINTWISE
from simstudy.errors import InputError, unknown
from simstudy.report import curves, fits, layout, overview, trends
from simstudy.report.measures import is_skewed, measure_names
from simstudy.report.source import Source, pooled_summary
from simstudy.report.zipper import zip_of_study, zip_plot

Maker = Callable[..., Figure]


def plot(table: pd.DataFrame, name: str | Sequence[str], **options: Any) -> Figure:
    """A figure of a plain table: "lollipop", "nested_loop" or a measure for a summary, and "zip" for estimates."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"`table` must be a pandas DataFrame, not {type(table).__name__}.")
    table = table.reset_index(drop=True)
    return zip_plot(table, **options) if name == "zip" else _called(_maker(table, name, {}), options)


def draw(results: Source, name: str | Sequence[str], where: str | None = None, **options: Any) -> Figure:
    """A figure of a study, with its seeds pooled unless `seed` is given a role."""
    roles = [options.get(role) for role in ("x", "colour", "panels", "order")]
    by_seed = any(role == "seed" or (isinstance(role, list | tuple) and "seed" in role) for role in roles)
    summary = results.summary(where=where) if by_seed else pooled_summary(results, where)
    return draw_summary(results, summary, name, **options)


def draw_summary(results: Source, summary: pd.DataFrame, name: str | Sequence[str], **options: Any) -> Figure:
    """A figure of those of a study's cells that are in `summary`."""
    named: dict[str, Maker] = {"zip": partial(zip_of_study, results, summary)}
    if results.kind == "regression":
        if options.get("x") == "x" and name in POINTWISE:
            del options["x"]
            return _called(_along_x(results, summary, name), options)
        named = _regression_makers(results, summary)
    maker = _maker(summary, name, named)
    if "level" in inspect.signature(maker).parameters:
        options.setdefault("level", results.store.manifests[-1]["options"].get("level", 0.95))
    return _called(maker, options)


def _regression_makers(results: Source, summary: pd.DataFrame) -> dict[str, Maker]:
    parts = ["imse", "imse_theory", "bias2", "var_empirical"]
    if is_skewed(summary, "imse"):
        parts.append("imse_median")
    variances = ["var_estimated", "var_estimated_median", "var_empirical"]
    return {
        "imse_parts": partial(trends.together, summary, parts, "IMSE and its parts"),
        "fits": partial(fits.fits, summary, partial(_samples, results)),
        "variance": _along_x(results, summary, "var_estimated", beside="var_empirical"),
        "coverage_along_x": _along_x(results, summary, "coverage"),
        "mean_variance": partial(trends.together, summary, variances, "Mean variance"),
    }


def _along_x(results: Source, summary: pd.DataFrame, measure: str, beside: str = "") -> Maker:
    return partial(curves.along_x, summary, partial(results.pointwise, "seed"), measure, beside)


def _maker(summary: pd.DataFrame, name: str | Sequence[str], named: dict[str, Maker]) -> Maker:
    """The figure of this name: one of those `named`, an overview, or measures against a factor."""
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
    """Those of the cell's first seed."""
    samples = results.samples(cell)
    return samples[samples["seed"] == samples["seed"].iloc[0]] if len(samples) else samples
