"""The measures of a regression study, integrated over the scored points."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from simstudy.analysis.cells import CellData, Constants, read_cells
from simstudy.analysis.estimates import (
    UNDEFINED,
    Array,
    Estimate,
    Ids,
    combine,
    mean,
    median,
    ratio,
    share,
    sum_of_products,
    tally,
)
from simstudy.analysis.measures import average
from simstudy.analysis.pointwise import HEAVY_TAILS, MEASURES, pointwise_columns
from simstudy.analysis.summariser import Summariser, SummaryRow, failure_rate
from simstudy.errors import InputError
from simstudy.numerics.fits import CAPPED
from simstudy.store.columns import Columns

_MEASURES: dict[str, Callable[["_Cell"], Estimate]] = {
    "imse": lambda cell: cell.integral(cell.imse),
    "bias2": lambda cell: cell.integral(cell.bias2(), robust=True),
    "var_empirical": lambda cell: cell.integral(cell.var_empirical),
    "var_estimated": lambda cell: cell.integral(cell.var_estimated),
    "imse_median": lambda cell: cell.integral(cell.median_of("ise"), robust=True),
    "var_estimated_median": lambda cell: cell.integral(cell.median_of("var_estimated"), robust=True),
    "var_ratio": lambda cell: cell.integral(ratio(cell.var_estimated, cell.var_empirical)),
    "coverage": lambda cell: _with_error(cell.coverage(), cell.constants.coverage_error),
    "width": lambda cell: cell.length("width"),
    "interval_score": lambda cell: cell.length("interval_score"),
    "non_estimable": lambda cell: cell.share(cell.column("non_estimable")),
}
_THEORY = ("L", "imse_theory", "imse_exact")
_COLUMNS = ("reps", "n_failed", "failure_rate", "n_capped", "q", *_MEASURES, *_THEORY)
# The columns of the replicates that those are made from.
_SCORES = ("ise", "spread", "var_estimated", "covered", "non_estimable", "width", "interval_score")
_OF_THE_FIT = ("q", "status", "selected_size")


@dataclass(frozen=True)
class CurveSummariser(Summariser):
    """A row for each cell of a regression study."""

    exact_columns = ("reps", "n_failed", "n_capped", "q", *_THEORY)

    def __post_init__(self) -> None:
        if self.options or self.own_measures:
            name = next(iter(self.options), "measures")
            where = "give it to the study" if name == "level" else "see `parameters()`"
            raise InputError(f"`{name}` applies to users' studies, not to regression; {where}.")

    @property
    def columns(self) -> Sequence[str]:
        return _columns(*(entry.settings for entry in self.entries))

    @cached_property
    def cells(self) -> list[CellData]:
        return read_cells(self.store, self.entries, (*_SCORES, *_OF_THE_FIT))

    def rows_of(self, cell: CellData, paired: bool = False) -> list[SummaryRow]:
        return [_row(cell, paired)]

    def notes(self) -> list[str]:
        return _notes([cell.constants for cell in self.cells])

    @property
    def point_columns(self) -> Sequence[str]:
        # A domain is stored as text, with two numbers for each input.
        inputs = max(str(entry.settings["domain"]).count(",") + 1 for entry in self.entries) // 2
        axes = ["x"] if inputs == 1 else ["x", *(f"x{j + 1}" for j in range(inputs))]
        return [*MEASURES, *axes, "true_value", "weight", "reps", "n_failed"]

    def at_points(self, cell: CellData) -> Columns:
        return pointwise_columns(cell)


def _columns(*settings: Mapping[str, object]) -> tuple[str, ...]:
    return (*_COLUMNS, "selected_size") if any(each.get("model.select") for each in settings) else _COLUMNS


def is_deterministic(data: CellData) -> bool:
    """Whether there is no noise, and every replicate's curve is the same to round-off."""
    return bool(data.constants.round_off) and _Cell(data, paired=False).is_deterministic


def _row(data: CellData, paired: bool) -> SummaryRow:
    cell = _Cell(data, paired)
    q = cell.median_rank()
    distance, settings = cell.constants.L, data.entry.settings
    exact = {
        "reps": data.count,
        "n_failed": data.count - cell.count,
        "n_capped": int(np.count_nonzero(cell.column("status") == CAPPED)),
        "q": q,
        "L": distance,
        "imse_theory": distance + q * settings["sigma"] ** 2 / settings["n"],
        "imse_exact": cell.constants.imse_exact,
    }
    measures: dict[str, Callable[[], Estimate]] = {name: partial(each, cell) for name, each in _MEASURES.items()}
    if settings.get("model.select"):
        measures["selected_size"] = lambda: mean(cell.column("selected_size"), cell.ids)
    counts = _counts(cell, exact["n_capped"])
    measures["failure_rate"] = counts["failure_rate"]
    return SummaryRow(data.entry.labels, exact, measures, _columns(settings), counts)


def _counts(cell: "_Cell", capped: int) -> dict[str, Callable[[], Estimate]]:
    """Where nothing is random, every replicate is the same and a count of none or all is exact."""
    reps = cell.data.count

    def counted(count: int, marks: Callable[[], np.ndarray]) -> Estimate:
        if count in (0, reps) and cell.is_deterministic:
            return Estimate(count)
        return tally(count, reps, lambda: (marks(), cell.data.ids() if cell.paired else None))

    failed = partial(counted, reps - cell.count, lambda: ~cell.usable)
    return {
        "n_failed": failed,
        "failure_rate": partial(failure_rate, failed, reps),
        "n_capped": partial(counted, capped, lambda: cell.usable & (cell.data.columns(["status"])["status"] == CAPPED)),
    }


def _notes(constants: Sequence[Constants]) -> list[str]:
    """What a reader should know of these cells' integrals and MCSEs."""
    found = []
    if any(each.on_design for each in constants):
        found.append(
            "Some cells are scored at the design's own points, where the mean variance of a least-squares fit "
            "equals qσ²/n by construction: agreement with that formula there tests nothing."
        )
    if capped := [each for each in constants if each.at_node_cap]:
        imse, coverage = max(each.imse_error for each in capped), max(each.coverage_error for each in capped)
        found.append(
            f"`points=auto` fell short of its usual accuracy in {len(capped)} cell(s). Their MCSEs include the "
            f"integrals' own standard error; the largest is {imse:.2%} of `imse`"
            + (f", and {coverage:.4f} in `coverage`." if coverage else ".")
        )
    if unsure := [each.L_error for each in constants if each.L_error]:
        found.append(
            f"`L` and `imse_theory` are empty in {len(unsure)} cell(s), where the integral could not be had to 0.5%: "
            f"the largest standard error was {max(unsure):.2%}."
        )
    if any(each.heavy_tails for each in constants):
        found.append(
            "Where the noise has no fourth moment, means of squared errors and of variances have no MCSE; "
            "use the medians and `coverage`."
        )
    return found


def _with_error(estimate: Estimate, error: float) -> Estimate:
    """With the numerical error of its integral in its MCSE."""
    return replace(estimate, loose=math.hypot(estimate.loose, error)) if error else estimate


class _Cell:
    """One cell's measures, over its R usable replicates. Those that others are built on are kept.

    With d a prediction less the cell's centre, a replicate holds ise = ∫(d + u)² and spread = ∫d²,
    where u is the centre less the truth. The sums per point give the mean of d.
    """

    def __init__(self, data: CellData, paired: bool) -> None:
        self.data, self.paired = data, paired
        self.constants: Constants = data.constants
        self.floor = self.constants.round_off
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
        return sum_of_products(self.constants.weights * first, second)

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
        return sum_of_products(self.constants.weights, variances)

    @property
    def is_deterministic(self) -> bool:
        return self._variance <= self.floor and not self.constants.holds_noise

    @cached_property
    def _offset(self) -> Array:
        """u (m,)."""
        return self.constants.centre - self.constants.truth

    def _regression(self, curve: Array) -> tuple[float, float]:
        """The slope of ⟨d, curve⟩ on ⟨d, u⟩ over replicates, and the variance that it explains."""
        u, shift = self._offset, self._shift
        covariance = self._sums["ad"] / self.count - self._integral(u, shift) * shift  # of ⟨d, u⟩ and d
        own, cross = self._integral(u, covariance), self._integral(curve, covariance)
        return (cross / own, cross / own * cross) if own > 1e-9 * self._variance**2 else (0.0, 0.0)

    def _squared(self, estimate: Estimate) -> Estimate:
        """A squared error, cleared of round-off."""
        if self.floor and abs(estimate.value) <= self.floor:
            return Estimate(0.0)
        if self.floor and self.is_deterministic:
            return Estimate(estimate.value)
        return estimate

    def integral(self, estimate: Estimate, robust: bool = False) -> Estimate:
        """An integral of squares as it is reported. Unless it is `robust`, its MCSE needs a fourth moment."""
        if self.constants.heavy_tails and estimate.mcse and not robust:
            return Estimate(estimate.value, loose=math.nan, caveat=HEAVY_TAILS)
        error = float(self.constants.imse_error) * abs(float(estimate.value))
        return _with_error(estimate, error if math.isfinite(error) else 0.0)

    def share(self, hits: Array, among: Array | None = None) -> Estimate:
        estimate = share(hits, self.ids, among)
        return Estimate(estimate.value) if self.is_deterministic else estimate

    def length(self, score: str) -> Estimate:
        """The mean of a score in the units of y. Replicates from an earlier version of simstudy have none."""
        values = self.data.columns([score]).get(score)
        if values is None or not self.count:
            return UNDEFINED
        estimate = average(self._of_usable(values), self.ids, may_be_share=False)
        if self.is_deterministic and not estimate.caveat:
            return Estimate(0.0 if self.imse.value == 0 and math.isfinite(estimate.value) else estimate.value)
        return estimate

    def median_of(self, score: str) -> Estimate:
        return self._squared(median(self.column(score), self.ids))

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
        if self.is_deterministic:
            return Estimate(0.0)
        slope = 1 + self._regression(self._shift)[0]
        distances = self.column("spread")
        estimate = mean(distances, self.ids)
        caveat = estimate.caveat
        if slope != 1:
            estimate = mean(slope * distances + (1 - slope) * self.column("ise"), self.ids)
        return self._squared(replace(estimate, value=self._variance, caveat=caveat))

    def bias2(self) -> Estimate:
        """imse - var_empirical, which is ∫(mean prediction - truth)² less its own Monte Carlo variance.

        With b the bias and Σ the predictions' covariance, its variance is 4 bᵀΣb/R + 2 tr Σ²/R². The influence
        gives the part of bᵀΣb along u; for the rest, Σ is taken as its typical eigenvalue λ = tr Σ²/tr Σ. Noise in
        the mean adds tr Σ²/R to the estimate of bᵀΣb, and is taken off. So is a further 1.5 λ²/R, which offsets
        the floor at zero.
        """
        imse, variance, count = self.imse, self.var_empirical, self.count
        estimate = combine(imse.value - variance.value, [(1, imse), (-1, variance)])
        if not variance.value > 0 or not len(estimate.influence):
            return estimate
        eigenvalue = self.constants.overlap * self._variance
        if math.isnan(eigenvalue):  # for normal predictions, Var(spread) = 2 tr Σ²
            eigenvalue = min(count * variance.mcse**2 / (2 * self._variance), self._variance)
        second_order = 2 * eigenvalue * self._variance / (count * (count - 1))
        if math.isfinite(self.constants.imse_exact):  # a linear smoother, whose b is u
            along = mean(self.column("ise") - self.column("spread"), self.ids)
            return replace(estimate, influence=along.influence, loose=math.sqrt(second_order))
        u, length = self._offset, self._integral(self._offset, self._offset)
        across = self._shift - u * (self._integral(u, self._shift) / length if length else 0.0)
        unexplained = max(0.0, eigenvalue * self._integral(across, across) - self._regression(across)[1])
        seen = estimate.mcse**2 + 4 * unexplained / count
        kept = max(0.0, 1 - (2 * second_order + 6 * (eigenvalue / count) ** 2) / seen) if seen else 0.0
        return replace(
            estimate,
            influence=estimate.influence * math.sqrt(kept),
            loose=math.sqrt(second_order + kept * 4 * unexplained / count),
            resolution=2 * eigenvalue / count,  # a bias that noise hides has a larger error than the one seen
        )

    def coverage(self) -> Estimate:
        """The share of predictions that are covered, over the share that are estimable."""
        covered = self.column("covered")
        judged = ~np.isnan(covered)
        if self.is_deterministic or not judged.any():
            return UNDEFINED
        if judged.all() and not self.column("non_estimable").any():
            return self.share(covered)
        return self.share(np.where(judged, covered, 0), np.where(judged, 1 - self.column("non_estimable"), 0))
