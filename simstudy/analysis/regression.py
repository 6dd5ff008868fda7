"""The measures of a regression study, integrated over the scored points."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from simstudy.analysis.cells import CellData
from simstudy.analysis.estimates import (
    UNDEFINED,
    Array,
    Estimate,
    Ids,
    combine,
    mean,
    median,
    ratio,
    sum_of_products,
    tally,
)
from simstudy.analysis.rows import Row, failure_rate
from simstudy.numerics.fits import CAPPED

COLUMNS = (
    "reps",
    "n_failed",
    "failure_rate",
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
# The columns of the replicates that those are made from.
SCORES = ("ise", "spread", "var_estimated", "covered", "non_estimable", "q", "status", "selected_size")


def columns(*settings: Mapping[str, Any]) -> tuple[str, ...]:
    """The summary's columns, for cells with these settings."""
    return (*COLUMNS, "selected_size") if any(each.get("model.select") for each in settings) else COLUMNS


def regression_row(data: CellData, paired: bool = False) -> Row:
    """`paired` keeps each influence value's replicate, which only comparisons between cells need."""
    cell = _Measures(data, paired)
    q = cell.median_rank()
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
        "imse": lambda: cell.imse,
        "bias2": cell.bias2,
        "var_empirical": lambda: cell.var_empirical,
        "var_estimated": lambda: cell.var_estimated,
        "imse_median": lambda: cell.median_of("ise"),
        "var_estimated_median": lambda: cell.median_of("var_estimated"),
        "var_ratio": lambda: ratio(cell.var_estimated, cell.var_empirical),
        "coverage": cell.coverage,
        "non_estimable": lambda: cell.share(cell.column("non_estimable")),
    }
    if settings.get("model.select"):
        measures["selected_size"] = lambda: mean(cell.column("selected_size"), cell.ids)
    counts = _counts(cell, exact["n_capped"])
    measures["failure_rate"] = counts["failure_rate"]
    return Row(data.entry.labels, exact, measures, columns(settings), settings, counts)


def _counts(cell: "_Measures", capped: int) -> dict[str, Callable[[], Estimate]]:
    """Where nothing is random, every replicate is the same and a count of none or all is exact."""
    reps = cell.data.count

    def counted(count: int, marks: Callable[[], np.ndarray]) -> Estimate:
        if count in (0, reps) and cell._is_deterministic:
            return Estimate(count)
        return tally(count, reps, lambda: (marks(), cell.data.ids() if cell.paired else None))

    failed = partial(counted, reps - cell.count, lambda: ~cell.usable)
    return {
        "n_failed": failed,
        "failure_rate": partial(failure_rate, failed, reps),
        "n_capped": partial(counted, capped, lambda: cell.usable & (cell.data.columns(["status"])["status"] == CAPPED)),
    }


class _Measures:
    """One cell's measures, over its R usable replicates. Those that others are built on are kept.

    With d a prediction less the cell's centre, a replicate holds ise = ∫(d + u)² and spread = ∫d²,
    where u is the centre less the truth. The sums per point give the mean of d.
    """

    def __init__(self, data: CellData, paired: bool) -> None:
        self.data, self.paired = data, paired
        self.constants = data.constants()
        self.floor = self.constants.get("round_off", 0.0)
        ise = data.columns(["ise"]).get("ise")
        self.usable = np.zeros(data.count, bool) if ise is None else ~np.isnan(ise)
        self.count = int(np.count_nonzero(self.usable))

    def column(self, name: str) -> Array:
        """A score of the usable replicates (R,)."""
        if not self.count:
            return np.empty(0)
        return self._of_usable(self.data.columns([name])[name])

    @cached_property
    def ids(self) -> Ids | None:
        return self._of_usable(self.data.ids()) if self.paired else None

    def _of_usable(self, values: np.ndarray) -> np.ndarray:
        return values if self.count == len(values) else values[self.usable]

    def _integral(self, first: Array, second: Array) -> float:
        return sum_of_products(self.constants["weights"] * first, second)

    @cached_property
    def _sums(self) -> dict[str, Array]:
        return self.data.sums("d", "d2", "ad")

    @cached_property
    def _shift(self) -> Array:
        """The mean of d (m,)."""
        return self._sums["d"] / self.count

    @cached_property
    def _variance(self) -> float:
        """∫ Var d."""
        if self.count < 2:
            return math.nan
        variances = np.maximum(self._sums["d2"] - self.count * self._shift**2, 0) / (self.count - 1)
        return sum_of_products(self.constants["weights"], variances)

    @property
    def _is_deterministic(self) -> bool:
        return self._variance <= self.floor

    @cached_property
    def _alignment(self) -> tuple[float, float]:
        """The slope of ⟨d, bias⟩ on ⟨d, u⟩ over replicates, and the variance of ⟨d, mean d⟩ that it explains."""
        u, shift = self.constants["centre"] - self.constants["truth"], self._shift
        covariance = self._sums["ad"] / self.count - self._integral(u, shift) * shift  # of ⟨d, u⟩ and d
        own, cross = self._integral(u, covariance), self._integral(shift, covariance)
        if own > 1e-9 * self._variance**2:
            return 1 + cross / own, cross**2 / own
        return 1.0, 0.0

    def _squared(self, estimate: Estimate, robust: bool = False) -> Estimate:
        """A squared error, cleared of round-off and marked if the noise leaves its MCSE without meaning."""
        if self.floor and abs(estimate.value) <= self.floor:
            return Estimate(0.0)
        if self.floor and self._is_deterministic:
            return Estimate(estimate.value)
        if self.constants.get("heavy_tails") and estimate.mcse and not robust:
            return replace(estimate, caveat="the noise has no fourth moment")
        return estimate

    def share(self, values: Array) -> Estimate:
        estimate = mean(values, self.ids, proportion=True)
        value = min(estimate.value, 1.0)  # the weights sum to one only to round-off
        return Estimate(value) if self._is_deterministic else replace(estimate, value=value)

    def median_of(self, score: str) -> Estimate:
        return self._squared(median(self.column(score), self.ids), robust=True)

    def median_rank(self) -> float:
        ranks = self.column("q")
        is_constant = len(ranks) > 0 and ranks.min() == ranks.max()
        return float(ranks[0]) if is_constant else median(ranks).value

    @cached_property
    def imse(self) -> Estimate:
        return self._squared(mean(self.column("ise"), self.ids))

    @cached_property
    def var_estimated(self) -> Estimate:
        return self._squared(mean(self.column("var_estimated"), self.ids))

    @cached_property
    def var_empirical(self) -> Estimate:
        """A replicate's influence is its squared distance from the mean prediction.

        That is ise - 2⟨d, bias⟩ + constant, and ise - spread = 2⟨d, u⟩ + constant gives the part along u.
        """
        if self.count < 2:
            return UNDEFINED
        if self._is_deterministic:
            return Estimate(0.0)
        slope, _ = self._alignment
        distances = self.column("spread")
        estimate = mean(distances, self.ids)
        caveat = estimate.caveat
        if slope != 1:
            estimate = mean(slope * distances + (1 - slope) * self.column("ise"), self.ids)
        return self._squared(replace(estimate, value=self._variance, caveat=caveat))

    def bias2(self) -> Estimate:
        """imse - var_empirical, which is ∫(mean prediction - truth)² less its own Monte Carlo variance.

        Where there is no bias the influence vanishes, and what is left is of second order: Var(spread)/R²
        from noise in the mean. To that is added the part of 4 Var⟨d, mean d⟩/R that u does not explain, with
        the predictions' covariance taken as a typical eigenvalue, Var(spread)/(2 var_empirical).
        """
        imse, variance = self.imse, self.var_empirical
        estimate = combine(imse.value - variance.value, [(1, imse), (-1, variance)])
        if not variance.value > 0:
            return estimate
        eigenvalue = self.count * variance.mcse**2 / (2 * self._variance)
        distance = self._integral(self._shift, self._shift) - self._variance / self.count
        _, explained = self._alignment
        unexplained = max(0.0, eigenvalue * distance - explained)
        return replace(estimate, loose=math.sqrt((variance.mcse**2 + 4 * unexplained) / self.count))

    def coverage(self) -> Estimate:
        """The share of predictions that are covered, over the share that are estimable."""
        covered = self.column("covered")
        judged = ~np.isnan(covered)
        if self._is_deterministic or not judged.any():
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
