"""The figures that suit a study, with their captions."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from simstudy.report import layout, overview
from simstudy.report.gallery import draw_summary
from simstudy.report.measures import has_values, is_skewed
from simstudy.report.panels import arrange
from simstudy.report.source import Source, pooled_summary

_MOST_TRENDS = 6

Plan = Iterator[tuple[str, str]]  # names and captions


@dataclass(frozen=True)
class Exhibit:
    name: str
    caption: str
    figure: Figure


def standard_figures(results: Source) -> Iterator[Exhibit]:
    """One at a time, so that each can be let go once it is saved."""
    summary = pooled_summary(results)
    plan = _regression_plan(summary) if results.kind == "regression" else _study_plan(summary)
    for name, caption in plan:
        yield Exhibit(name, caption, draw_summary(results, summary, name))


def _regression_plan(summary: pd.DataFrame) -> Plan:
    if not has_values(summary, "imse"):
        return
    if any(len(panel.series) > 1 for panel in arrange(summary)[0]):
        yield "imse", "The squared distance from the fit to the truth, averaged over x and the replicates."
    yield "imse_parts", "IMSE is the squared bias plus the variance of the predictions."
    yield "fits", "One simulated data set per cell, its fit, and the band that the variance method gives it."
    if (summary["var_empirical"] > 0).any():
        yield "variance", "The variance that the method reports, beside the variance that the predictions have."
    if is_skewed(summary, "var_estimated"):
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
    has_trend = not all(panel.is_flipped for panel in arrange(summary)[0])
    first = 0 if has_trend else overview.LOLLIPOP_MEASURES  # without a trend, a figure would repeat the lollipops
    for measure in measures[first:_MOST_TRENDS]:
        if measure not in ("lollipop", "nested_loop", "zip"):  # a user's measure cannot displace a figure
            yield measure, ""
    varying = [name for name in layout.telling(summary, layout.factors(summary)) if name not in ("method", "target")]
    if len(varying) > 1:
        yield "nested_loop", "Every combination of the factors in turn; the grey lines say which."
    if "coverage" in measures and has_values(summary, "becover"):
        yield (
            "zip",
            "Intervals ranked by how nearly they miss. Misses on one side mean bias; on both, too small an SE.",
        )
