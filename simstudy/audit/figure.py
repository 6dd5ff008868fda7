"""The audit's figure: data, fit and bands; the bands about the fit; and coverage."""

import math

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simstudy.audit.findings import Findings
from simstudy.fit.result import around
from simstudy.fit.wording import percent
from simstudy.numerics.arrays import Array
from simstudy.report.style import BLUE, FAINT, INK, MUTED, VERMILION, finish, new_figure, set_title

_MOST_DOTS = 3000
_OUTLINES = {"calibrated interval": (VERMILION, "--"), "simultaneous band": (MUTED, ":")}

Legend = dict[str, Artist]


def draw(audit: Findings) -> Figure:
    """With several inputs there is no one x, so the fitted value takes its place."""
    fit, predictors = audit.fit, audit.fit.data.predictors
    has_axis = predictors.form_an_axis
    along = audit.pointwise().iloc[:, len(predictors.names) :]
    along = along.assign(x=audit.targets.grid[:, 0] if has_axis else along["estimate"]).sort_values("x")
    data = fit.data.take(slice(None, None, math.ceil(fit.n / _MOST_DOTS)))
    fitted = fit.curve.values(fit.theta, data.x)
    data_x = data.x[:, 0] if has_axis else fitted
    x, centre, bands = _bands(audit, along, has_axis)

    figure, (top, middle, bottom) = new_figure(3, 1, (6.4, 1.9))
    legend = _draw_bands(top, x, centre, bands, data_x, data.y)
    about_fit = {name: band - centre for name, band in bands.items()}
    _draw_bands(middle, x, 0 * centre, about_fit, data_x, data.y - fitted)
    legend |= _draw_coverage(bottom, along, audit)
    set_title(top, fit.data.response.strip("`"), 90)
    set_title(middle, "The same, less the fit")
    set_title(bottom, "How often the interval held the truth", 90)
    bottom.set_xlim(top.get_xlim())
    return finish(figure, fit.title, predictors.names[0] if has_axis else "fitted value", legend=legend)


def _bands(audit: Findings, along: pd.DataFrame, has_axis: bool) -> tuple[Array, Array, dict[str, Array]]:
    """x, the curve, and each band's limits (2, m) by its name.

    A symmetric interval is cheap enough for a finer grid, on which the calibrated multiplier is interpolated.
    """
    fit, x = audit.fit, along["x"].to_numpy()
    block = along[["estimate", "se", "lower", "upper"]].to_numpy().T
    if has_axis and fit.curve.is_rowwise and audit.is_symmetric:
        x = np.interp(np.linspace(0, len(x) - 1, 12 * len(x)), np.arange(len(x)), x)
        block = fit.inference.at_points(x[:, None], audit.level).block
    estimate, se = block[:2]
    known = along[(along["se"] > 0) & np.isfinite(along["calibrated_upper"])]
    multipliers = (known["calibrated_upper"] - known["estimate"]) / known["se"]
    bands = {f"{percent(audit.level)} interval": block[2:]}
    if len(known):
        bands["calibrated interval"] = around(estimate, se, np.interp(x, known["x"], multipliers))
    if audit.is_symmetric:
        bands["simultaneous band"] = around(estimate, se, fit.band_quantile(audit.level))
    return x, estimate, bands


def _draw_bands(axes: Axes, x: Array, centre: Array, bands: dict[str, Array], data_x: Array, data_y: Array) -> Legend:
    """The first band is shaded, out to the edge of the panel on a side that is open."""
    (shaded, limits), *outlined = bands.items()
    drawn: Legend = {
        "data": axes.plot(data_x, data_y, "o", color=INK, markersize=3 if len(data_x) < 200 else 1, mew=0)[0],
        "fit": axes.plot(x, centre, color=BLUE, linewidth=1.2)[0],
    }
    outlines: Legend = {}
    for name, band in outlined:
        colour, style = _OUTLINES[name]
        outlines[name] = axes.plot(x, band.T, linewidth=0.9, color=colour, linestyle=style)[0]
    axes.plot(x, limits.T, visible=False)
    edges = axes.set_ylim(axes.get_ylim())
    lower, upper = np.where(np.isnan(centre), np.nan, np.clip(limits, *edges))
    return drawn | {shaded: axes.fill_between(x, lower, upper, color=BLUE, alpha=0.2, lw=0)} | outlines


def _draw_coverage(axes: Axes, along: pd.DataFrame, audit: Findings) -> Legend:
    margin = axes.axhspan(audit.level - audit.within, min(1, audit.level + audit.within), color=FAINT, linewidth=0)
    axes.axhline(audit.level, color=MUTED, linewidth=0.6)
    errors = 2 * along["coverage_mcse"]
    dots = axes.errorbar(along["x"], along["coverage"], errors, fmt="o", color=BLUE, markersize=2.5, linewidth=0.8)
    return {"coverage ± 2 MCSE": dots.lines[0], f"{audit.level:g} ± {audit.within:g}": margin}
