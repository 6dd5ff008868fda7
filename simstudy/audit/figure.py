"""The audit's figure: data, fit and bands; the bands about the fit; and coverage."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simstudy.audit.wording import percent
from simstudy.models.targets import Points
from simstudy.numerics.arrays import Array
from simstudy.report.style import BLUE, FAINT, INK, MUTED, VERMILION, finish, new_figure, set_title

if TYPE_CHECKING:
    from simstudy.audit.result import Audit

_MOST_DOTS = 3000


@dataclass(frozen=True)
class _Bands:
    """A curve and three half-widths about it, at each x."""

    x: Array
    centre: Array
    nominal: Array
    calibrated: Array
    simultaneous: Array


def draw(audit: "Audit") -> Figure:
    """With several inputs there is no one x, so the fitted value takes its place."""
    fit, predictors = audit.fit, audit.fit.data.predictors
    has_axis = predictors.form_an_axis
    along = audit.pointwise().iloc[:, len(predictors.names) :]
    along = along.assign(x=audit.targets.curve[:, 0] if has_axis else along["estimate"]).sort_values("x")
    data = fit.data.take(slice(None, None, math.ceil(fit.n / _MOST_DOTS)))
    fitted = fit.shape.values(fit.theta, data.x)
    data_x = data.x[:, 0] if has_axis else fitted
    bands = _bands(audit, along, has_axis)

    figure, (top, middle, bottom) = new_figure(3, 1, (6.4, 1.9))
    legend = _draw_bands(top, bands, data_x, data.y, audit.level)
    about_zero = replace(bands, centre=np.where(np.isfinite(bands.centre), 0.0, np.nan))
    _draw_bands(middle, about_zero, data_x, data.y - fitted, audit.level)
    legend |= _draw_coverage(bottom, along, audit)
    set_title(top, fit.data.response.strip("`"), 90)
    set_title(middle, "The same, less the fit")
    set_title(bottom, "How often the interval held the truth", 90)
    bottom.set_xlim(top.get_xlim())
    return finish(figure, fit.title, predictors.names[0] if has_axis else "fitted value", legend=legend)


def _bands(audit: "Audit", along: pd.DataFrame, has_axis: bool) -> _Bands:
    """Half-widths on a fine grid. The calibrated multiplier changes slowly, so it is interpolated."""
    x, estimate, se = (along[name].to_numpy() for name in ("x", "estimate", "se"))
    known = along[(along["se"] > 0) & np.isfinite(along["calibrated_upper"])]
    if has_axis and audit.fit.shape.is_rowwise:
        x = np.interp(np.linspace(0, len(x) - 1, 12 * len(x)), np.arange(len(x)), x)
        estimate, se = audit.fit.estimates(Points(audit.fit.shape, x[:, None]))
    multipliers = (known["calibrated_upper"] - known["estimate"]) / known["se"]
    calibrated = np.interp(x, known["x"], multipliers) if len(known) else np.nan
    se = np.where(np.isinf(se), np.nan, se)
    return _Bands(
        x,
        estimate,
        nominal=audit.fit.quantile(audit.level) * se,
        calibrated=calibrated * se,
        simultaneous=audit.fit.band_quantile(audit.level) * se,
    )


def _draw_bands(axes: Axes, bands: _Bands, data_x: Array, data_y: Array, level: float) -> dict[str, Any]:
    """Returns what was drawn, by its name in the legend."""
    x, centre = bands.x, bands.centre

    def edges(half_width: Array, **style: Any) -> Any:
        return axes.plot(x, centre - half_width, x, centre + half_width, linewidth=0.9, **style)[0]

    shade = axes.fill_between(x, centre - bands.nominal, centre + bands.nominal, color=BLUE, alpha=0.2, lw=0)
    return {
        "data": axes.plot(data_x, data_y, "o", color=INK, markersize=3 if len(data_x) < 200 else 1, mew=0)[0],
        "fit": axes.plot(x, centre, color=BLUE, linewidth=1.2)[0],
        f"{percent(level)} interval": shade,
        "calibrated interval": edges(bands.calibrated, color=VERMILION, linestyle="--"),
        "simultaneous band": edges(bands.simultaneous, color=MUTED, linestyle=":"),
    }


def _draw_coverage(axes: Axes, along: pd.DataFrame, audit: "Audit") -> dict[str, Any]:
    margin = axes.axhspan(audit.level - audit.within, min(1, audit.level + audit.within), color=FAINT, linewidth=0)
    axes.axhline(audit.level, color=MUTED, linewidth=0.6)
    style: dict[str, Any] = {"color": BLUE, "markersize": 2.5, "linewidth": 0.8}
    dots = axes.errorbar(along["x"], along["coverage"], 2 * along["coverage_mcse"], fmt="o", **style)
    return {"coverage ± 2 MCSE": dots, f"{audit.level:g} ± {audit.within:g}": margin}
