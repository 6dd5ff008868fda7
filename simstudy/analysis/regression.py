"""The measures of a regression study, integrated over the scored points."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from simstudy.analysis.cells import CellData
from simstudy.analysis.estimates import (
    UNDEFINED,
    Array,
    Estimate,
    combine,
    mean,
    median,
    ratio,
    sum_of_products,
)
from simstudy.analysis.rows import Row
from simstudy.numerics.fits import CAPPED

COLUMNS = (
    "reps",
    "n_failed",
    "n_capped",
    "q",
    "imse",
    "bias2",
    "var_empirical",
    "var_estimated",
    "imse_median",
    "var_estimated_median",
    "var_ratio",
    "coverage",
    "non_estimable",
    "L",
    "imse_theory",
    "imse_exact",
)


def columns(*settings: Mapping[str, Any]) -> tuple[str, ...]:
    """The summary's columns, for cells with these settings."""
    return (*COLUMNS, "selected_size") if any(each.get("model.select") for each in settings) else COLUMNS


def regression_row(data: CellData, paired: bool = False) -> Row:
    """`paired` keeps each influence value's replicate, which only comparisons between cells need."""
    cell = _Measures(data, paired)
    q = median(cell.column("q")).value
    distance, settings = cell.constants.get("L", math.nan), data.entry.settings
    exact = {
        "reps": data.count,
        "n_failed": data.count - cell.count,
        "n_capped": int(np.count_nonzero(cell.column("status") == CAPPED)),
        "q": q,
        "L": distance,
        "imse_theory": distance + q * settings["sigma"] ** 2 / settings["n"],
        "imse_exact": cell.constants.get("imse_exact", math.nan),
    }
    measures: dict[str, Callable[[], Estimate]] = {
        "imse": cell.imse,
        "bias2": cell.bias2,
        "var_empirical": cell.var_empirical,
        "var_estimated": cell.var_estimated,
        "imse_median": lambda: cell.squared(median(cell.column("ise"), cell.ids), robust=True),
        "var_estimated_median": lambda: cell.squared(median(cell.column("var_estimated"), cell.ids), robust=True),
        "var_ratio": lambda: ratio(cell.var_estimated(), cell.var_empirical()),
        "coverage": cell.coverage,
        "non_estimable": lambda: cell.share(cell.column("non_estimable")),
    }
    if settings.get("model.select"):
        measures["selected_size"] = lambda: mean(cell.column("selected_size"), cell.ids)
    return Row(data.entry.labels, exact, measures, columns(settings), settings)


class _Measures:
    """With d a prediction less the cell's centre, a replicate holds ise = ∫(d + u)² and spread = ∫d²,
    where u is the centre less the truth. The sums per point give the mean of d."""

    def __init__(self, data: CellData, paired: bool) -> None:
        self.data, self.constants = data, data.constants()
        self.usable = ~np.isnan(data.columns(["ise"]).get("ise", np.full(data.count, np.nan)))
        self.count = int(np.count_nonzero(self.usable))
        self.ids = data.ids()[self.usable] if paired else None
        self.floor = self.constants.get("round_off", 0.0)
        self.variance = math.nan
        if self.count > 1:
            sums, weights = data.sums(), self.constants["weights"]
            self.shift = shift = sums["d"] / self.count
            self.offset, self.along = self.constants["centre"] - self.constants["truth"], sums["ad"] / self.count
            variances = np.maximum(sums["d2"] - self.count * shift**2, 0) / (self.count - 1)
            self.variance = sum_of_products(weights, variances)
        self.deterministic = self.variance <= self.floor
        if not data.is_large:
            self.var_empirical, self.var_estimated = cache(self.var_empirical), cache(self.var_estimated)  # type: ignore[method-assign]

    def column(self, name: str) -> Array:
        if not self.count:
            return np.empty(0)
        values = self.data.columns([name])[name]
        return values if self.count == len(values) else values[self.usable]

    def squared(self, estimate: Estimate, robust: bool = False) -> Estimate:
        """A squared error, cleared of round-off and marked if the noise leaves its MCSE without meaning."""
        if self.floor and abs(estimate.value) <= self.floor:
            return Estimate(0.0)
        if self.deterministic and self.floor:
            return Estimate(estimate.value)
        if self.constants.get("heavy_tails") and estimate.mcse and not robust:
            return replace(estimate, caveat="the noise has no fourth moment")
        return estimate

    def share(self, values: Array) -> Estimate:
        estimate = mean(values, self.ids, proportion=True)
        value = min(estimate.value, 1.0)  # the weights sum to one only to round-off
        return Estimate(value) if self.deterministic else replace(estimate, value=value)

    def imse(self) -> Estimate:
        return self.squared(mean(self.column("ise"), self.ids))

    def var_estimated(self) -> Estimate:
        return self.squared(mean(self.column("var_estimated"), self.ids))

    def _alignment(self) -> tuple[float, float]:
        """The slope of ⟨d, bias⟩ on ⟨d, u⟩ over replicates, and the variance of ⟨d, mean d⟩ that it explains."""
        weights = self.constants["weights"]
        covariance = self.along - sum_of_products(weights * self.offset, self.shift) * self.shift  # of ⟨d, u⟩ and d
        own, cross = (sum_of_products(weights * each, covariance) for each in (self.offset, self.shift))
        return (1 + cross / own, cross**2 / own) if own > 1e-9 * self.variance**2 else (1.0, 0.0)

    def var_empirical(self) -> Estimate:
        """A replicate's influence is its squared distance from the mean prediction.

        That is ise - 2⟨d, bias⟩ + constant, and ise - spread = 2⟨d, u⟩ + constant gives the part along u.
        """
        if self.deterministic or self.count < 2:
            return Estimate(0.0) if self.deterministic else UNDEFINED
        multiple, _ = self._alignment()
        distances = self.column("spread")
        caveat = mean(distances).caveat
        distances = multiple * distances
        if multiple != 1:
            distances += (1 - multiple) * self.column("ise")
        return self.squared(replace(mean(distances, self.ids), value=self.variance, caveat=caveat))

    def bias2(self) -> Estimate:
        """imse - var_empirical, which is ∫(mean prediction - truth)² less its own Monte Carlo variance.

        Where there is no bias the influence vanishes, and what is left is of second order: Var(spread)/R²
        from noise in the mean. To that is added the part of 4 Var⟨d, mean d⟩/R that u does not explain, with
        the predictions' covariance taken as a typical eigenvalue, Var(spread)/(2 var_empirical).
        """
        imse, variance = self.imse(), self.var_empirical()
        estimate = combine(imse.value - variance.value, [(1, imse), (-1, variance)])
        if not variance.value > 0:
            return estimate
        eigenvalue = self.count * variance.mcse**2 / (2 * self.variance)
        distance = sum_of_products(self.constants["weights"] * self.shift, self.shift) - self.variance / self.count
        unexplained = max(0.0, eigenvalue * distance - self._alignment()[1])
        return replace(estimate, loose=math.sqrt((variance.mcse**2 + 4 * unexplained) / self.count))

    def coverage(self) -> Estimate:
        covered = self.column("covered")
        judged = ~np.isnan(covered)
        if self.deterministic or not judged.any():
            return UNDEFINED
        top = self.share(covered if judged.all() else np.where(judged, covered, 0))
        del covered  # a large cell's columns are held as few at a time as can be
        if judged.all() and not self.column("non_estimable").any():
            return top
        estimable = np.where(judged, 1 - self.column("non_estimable"), 0)
        if estimable.max() < 1e-12:
            return UNDEFINED
        estimate = ratio(top, mean(estimable, self.ids))
        return replace(estimate, value=min(estimate.value, 1.0), caveat=None)
