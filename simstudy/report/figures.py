"""Figures by name, and the choice of those that suit a study."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from simstudy.analysis.pointwise import MEASURES as POINTWISE
from simstudy.errors import InputError, unknown
from simstudy.report import factors, overview, trends
from simstudy.report.along_x import along_x
from simstudy.report.measures import USUAL_LEVEL, Level, has_values, is_regression, is_skewed, measure_names
from simstudy.report.panels import arrange
from simstudy.report.sample_fits import sample_fits
from simstudy.report.source import Source, pooled
from simstudy.report.zip_plot import zip_of_study, zip_plot

Maker = Callable[..., Figure]
_MOST_TRENDS = 6
_PARAMETER_COVERAGE = "parameter_coverage"  # drawn from `parameters()` instead of the summary


def plot(table: pd.DataFrame, name: str | Sequence[str], **options: Any) -> Figure:
    """Draw a summary, or a table of estimates.

    Parameters
    ----------
    table : DataFrame
        From `summary()` or `ss.performance`; for "zip", one row per estimate.
    name : str or list of str
        A measure, several measures for one axis, "lollipop", "nested_loop" or "zip".
    **options
        The figure's own, such as `x`, `colour`, `panels`, `log` and `level`; see docs/reports.md.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> table = pd.DataFrame({"n": [10, 100], "reps": 1000, "coverage": [0.91, 0.94], "coverage_mcse": 0.008})
    >>> plot(table, "coverage").get_suptitle()
    'Coverage by n'
    """
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"`table` must be a pandas DataFrame, not {type(table).__name__}.")
    table = table.reset_index(drop=True)
    if name == "zip":
        return zip_plot(table, **options)
    return _called(
        _maker(table, name, {}), options, "level" if is_regression(table) and "level" in table else USUAL_LEVEL
    )


def draw(results: Source, name: str | Sequence[str], where: str | None = None, **options: Any) -> Figure:
    """A figure of a study, with its seeds pooled unless `seed` is given a role."""
    roles = [options.get(role) for role in ("x", "colour", "panels", "order")]
    by_seed = any(role == "seed" or (isinstance(role, list | tuple) and "seed" in role) for role in roles)
    table = results.parameters if name == _PARAMETER_COVERAGE and results.kind == "regression" else results.summary
    return _draw(results, table(where=where) if by_seed else pooled(table, where), name, **options)


def _draw(results: Source, summary: pd.DataFrame, name: str | Sequence[str], **options: Any) -> Figure:
    """A figure of the rows in `summary`, which for the parameters' coverage are those of `parameters()`."""
    level = _level(results, summary)
    named: dict[str, Maker] = {"zip": partial(zip_of_study, results, summary)}
    if results.kind == "regression":
        if options.get("x") == "x" and name in POINTWISE:
            del options["x"]
            return _called(_along_x(results, summary, name), options, level)
        named = _regression_makers(results, summary)
    return _called(_maker(summary, name, named), options, level)


def _level(results: Source, summary: pd.DataFrame) -> Level:
    """A regression study has a level for each cell, which is a column of its tables wherever the cells differ."""
    latest = results.store.manifests[-1]
    if results.kind != "regression":
        return latest["options"].get("level", USUAL_LEVEL)
    if "level" in summary:
        return "level"
    return latest["cells"][0]["settings"].get("level", USUAL_LEVEL)


def _regression_makers(results: Source, summary: pd.DataFrame) -> dict[str, Maker]:
    parts = ["imse", "imse_theory", "bias2", "var_empirical"]
    if is_skewed(summary, "imse"):
        parts.append("imse_median")
    variances = ["var_estimated", "var_estimated_median", "var_empirical"]
    return {
        "imse_parts": partial(trends.together, summary, parts, "IMSE and its parts"),
        "fits": partial(sample_fits, summary, partial(_samples, results)),
        "variance": _along_x(results, summary, "var_estimated", beside="var_empirical"),
        "coverage_along_x": _along_x(results, summary, "coverage"),
        "mean_variance": partial(trends.together, summary, variances, "Mean variance"),
        _PARAMETER_COVERAGE: partial(trends.against, summary, "coverage", "Coverage of the parameters"),
    }


def _along_x(results: Source, summary: pd.DataFrame, measure: str, beside: str = "") -> Maker:
    return partial(along_x, summary, partial(results.pointwise, "seed"), measure, beside)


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
    return named.get(str(name)) or partial(trends.against, summary, name, "")


def _called(maker: Maker, options: dict[str, Any], level: Level) -> Figure:
    """`level` is the default for a figure that takes one."""
    accepted = inspect.signature(maker).parameters
    factors.known(list(options), accepted, "option of this figure:")
    return maker(**({"level": level} if "level" in accepted else {}) | options)


def _samples(results: Source, cell: pd.DataFrame) -> pd.DataFrame:
    """Those of the cell's first seed."""
    samples = results.samples(cell)
    return samples[samples["seed"] == samples["seed"].iloc[0]] if len(samples) else samples


def standard_figures(results: Source) -> Iterator[tuple[str, str, Figure]]:
    """The figures that suit a study, each after its name and caption. One at a time, to spare memory."""
    summary = pooled(results.summary)
    captions = _regression_captions(summary) if results.kind == "regression" else _study_captions(summary)
    for name, caption in captions:
        yield name, caption, _draw(results, summary, name)
    if results.has_parameters and has_values(parameters := pooled(results.parameters), "coverage"):
        caption = "How often the interval for each parameter, or function of them, holds its true value."
        yield _PARAMETER_COVERAGE, caption, _draw(results, parameters, _PARAMETER_COVERAGE)


def _regression_captions(summary: pd.DataFrame) -> Iterator[tuple[str, str]]:
    if not has_values(summary, "imse"):
        return
    if any(len(panel.series) > 1 for panel in arrange(summary)[0]):
        yield "imse", "The squared distance from the fit to the truth, averaged over x and the replicates."
    yield "imse_parts", "IMSE is the squared bias plus the variance of the predictions."
    yield "fits", "One simulated data set per cell, its fit, and the band that the method gives it."
    if (summary["var_empirical"] > 0).any() and summary["var_estimated"].notna().any():
        yield "variance", "The variance that the method reports, beside the variance that the predictions have."
    if is_skewed(summary, "var_estimated"):
        yield "mean_variance", "Where the mean is far above the median, a few wild fits own it."
    if has_values(summary, "var_ratio") and len(summary) > 1:
        yield "var_ratio", "Below 1, the method understates the variance."
    if has_values(summary, "coverage") and len(summary) > 1:
        yield "coverage", "How often the interval holds its target. Bias lowers it, as too small a variance does."
    if has_values(summary, "coverage") and (len(summary) == 1 or factors.level_count(summary, "method") > 1):
        yield "coverage_along_x", "An average over the points can hide intervals too wide here and too narrow there."
    if has_values(summary, "selected_size"):
        yield "selected_size", "The mean size of the model that the criterion chose."


def _study_captions(summary: pd.DataFrame) -> Iterator[tuple[str, str]]:
    measures = overview.main_measures(summary)
    if not measures:
        return
    yield "lollipop", "The main measures side by side."
    has_trend = not all(panel.is_flipped for panel in arrange(summary)[0])
    first = 0 if has_trend else overview.LOLLIPOP_MEASURES  # without a trend, a figure would repeat the lollipops
    for measure in measures[first:_MOST_TRENDS]:
        if measure not in ("lollipop", "nested_loop", "zip"):  # a user's measure cannot displace a figure
            yield measure, ""
    varying = [
        name for name in factors.distinguishing(summary, factors.names_in(summary)) if name not in ("method", "target")
    ]
    if len(varying) > 1:
        yield "nested_loop", "Every combination of the factors in turn; the grey lines say which."
    if "coverage" in measures and has_values(summary, "becover"):
        yield (
            "zip",
            "Intervals ranked by how nearly they miss. Misses on one side mean bias; on both, too small an SE.",
        )
