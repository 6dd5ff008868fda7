"""Monte Carlo estimates with one influence value per replicate.

Ratios, slopes and paired contrasts combine influence values by the chain rule, so `Estimate.mcse` is
the one formula behind every Monte Carlo standard error.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Ids = NDArray[np.int64]


@dataclass(frozen=True)
class Estimate:
    """`influence` is each replicate's share of the estimate's error, so that MCSE² = Σ influence².

    ids: which replicate each value belongs to, for pairing; None where nothing is paired.
    loose: a further standard error whose correlation with anything else is unknown.
    resolution: how far one replicate can move a proportion. It keeps intervals at 0 and 1 from vanishing.
    slack: how far the failed replicates could move the estimate, were they as extreme as any seen.
    caveat: why the MCSE cannot be trusted, if it cannot.
    """

    value: float
    influence: Array = field(default_factory=lambda: np.empty(0))
    ids: Ids | None = None
    loose: float = 0.0
    resolution: float = 0.0
    slack: float = 0.0
    caveat: str | None = None
    skew: float = 0.0  # Σ influence³ / Σ influence², once condensed

    @cached_property
    def mcse(self) -> float:
        if not math.isfinite(self.value):
            return math.nan
        return math.hypot(math.sqrt(sum_of_products(self.influence, self.influence)), self.loose)

    @property
    def witnesses(self) -> float:
        """About how many replicates the spread is owed to: (Σ influence²)² / Σ influence⁴."""
        largest = float(np.abs(self.influence).max(initial=0))
        if not 0 < largest < math.inf:
            return 0.0
        squares = (self.influence / largest) ** 2
        return float(squares.sum()) ** 2 / sum_of_products(squares, squares)

    def condensed(self) -> "Estimate":
        """The same estimate and interval without its influence values, which can be large."""
        if not len(self.influence):
            return self
        mcse = self.mcse
        with np.errstate(over="ignore", invalid="ignore"):
            shares = self.influence / (mcse or 1.0)
            skew = mcse * sum_of_products(shares * shares, shares) if mcse > 0 else 0.0
        return replace(self, influence=np.empty(0), ids=None, loose=mcse, skew=skew)

    def interval(self, z: float) -> tuple[float, float]:
        """value ± z·MCSE, stretched to the score interval on the side to which the influence is skewed.

        For a proportion that side is Wilson's. The other side is not drawn in, because the curvature of
        a ratio can undo the skew.
        """
        shift = z * z * self.condensed().skew / 2
        half = math.hypot(z * self.mcse, shift)
        least = max(z * self.mcse, z * z * self.resolution)
        return self.value - max(half - shift, least), self.value + max(half + shift, least)


UNDEFINED = Estimate(math.nan)


def sum_of_products(first: Array, second: Array) -> float:
    """Not by BLAS, whose last bits depend on how many threads it has."""
    return float(np.einsum("i,i->", first, second))


def mean(values: Array, ids: Ids | None = None, *, proportion: bool = False, ddof: int = 1) -> Estimate:
    """The mean of R values (R,). Each has the influence (value - mean) / √(R (R - ddof))."""
    count = len(values)
    if not count:
        return UNDEFINED
    low, high = float(values.min()), float(values.max())
    if not math.isfinite(high - low):
        if low == high or math.isnan(low):
            return Estimate(low)
        return Estimate(low + high, caveat="it is infinite in some replicates")
    value = low if low == high else float(values.mean())
    if count == 1:
        return Estimate(value, loose=math.nan)
    influence = values - value
    influence /= math.sqrt(count * (count - ddof))
    if proportion:
        return Estimate(value, influence, ids, resolution=1 / count)
    has_one_sign = low >= 0 or high <= 0
    total = abs(value) * count if has_one_sign else float(np.abs(values).sum())
    return Estimate(value, influence, ids, caveat=_dominance(max(high, -low), total, count))


def share(hits: np.ndarray, ids: Ids | None = None, among: Array | None = None, ddof: int = 1) -> Estimate:
    """Coverage, or any such proportion: Σ hits / Σ among. A replicate's hits (R,) may be a share of its points."""
    estimate = mean(hits, ids, proportion=True, ddof=ddof)
    if among is not None:
        estimate = replace(ratio(estimate, mean(among, ids)), caveat=None) if among.max() >= 1e-12 else UNDEFINED
    return replace(estimate, value=min(estimate.value, 1.0))  # weights sum to one only to round-off


def tally(count: int, reps: int, marks: Callable[[], tuple[np.ndarray, Ids | None]]) -> Estimate:
    """How many of `reps` replicates something befell. `marks` gives which did (reps,), and the replicates' ids."""
    if not 0 < count < reps:
        return Estimate(count, resolution=1.0)
    hits, ids = marks()
    return Estimate(count, hits - count / reps, ids, resolution=1.0)


def _dominance(largest: float, total: float, count: int) -> str | None:
    """A caveat, if the largest of `count` magnitudes is too great a share of their total."""
    part = largest / total if total else 0.0
    return f"one replicate supplies {part:.0%} of it" if part > max(0.05, 20 / count) else None


def median(values: Array, ids: Ids | None = None) -> Estimate:
    """Its influence is the sign about the median, scaled by the spacing of the order statistics around it."""
    count = len(values)
    if not count or np.isnan(values).any():
        return UNDEFINED
    middle = (count - 1) / 2
    reach = math.sqrt(count)  # two standard deviations of the median's rank
    first, last = max(0, round(middle - reach)), min(count - 1, round(middle + reach))
    central = _order_statistics(values, first, last)
    low, left, right, high = central[[0, math.floor(middle) - first, math.ceil(middle) - first, -1]].tolist()
    value = left if left == right else (left + right) / 2
    if count == 1 or not math.isfinite(high - low):
        return Estimate(value, loose=0.0 if count > 1 and low == high else math.nan)
    signs = (values > value).view(np.int8) - (values < value).view(np.int8)  # several times faster than np.sign
    return Estimate(value, signs * ((high - low) / (last - first) / 2), ids)


def _order_statistics(values: Array, first: int, last: int) -> Array:
    """The values of ranks `first` to `last`, in order. NumPy vectorises a partition only at a single rank."""
    upper = np.partition(values, first)[first:]
    upper.partition(last - first)
    return np.sort(upper[: last - first + 1])


def combine(value: float, terms: Sequence[tuple[float, Estimate]]) -> Estimate:
    """A function of estimates, given its `value` and its derivative with respect to each."""
    terms = [(slope, term) for slope, term in terms if slope != 0]
    caveat = next((term.caveat for _, term in terms if term.caveat), None)
    if not math.isfinite(value):
        return Estimate(value, caveat=caveat)
    influence, ids = _chained_influence([(slope, term) for slope, term in terms if len(term.influence)])
    # Terms at zero are skipped, because an infinite slope would turn them into NaN.
    loose = sum(abs(slope) * term.loose for slope, term in terms if term.loose)
    resolution = sum(abs(slope) * term.resolution for slope, term in terms if term.resolution)
    slack = sum(abs(slope) * term.slack for slope, term in terms if term.slack)
    return Estimate(value, influence, ids, loose, resolution, slack, caveat)


@np.errstate(invalid="ignore", over="ignore")
def _chained_influence(terms: Sequence[tuple[float, Estimate]]) -> tuple[Array, Ids | None]:
    """Σ slope · influence, replicate by replicate, and the replicates that any of the terms has."""
    if not terms:
        return np.empty(0), None
    known = [term.ids for _, term in terms if term.ids is not None]
    if all(ids is known[0] or np.array_equal(ids, known[0]) for ids in known):
        (slope, term), *others = terms
        influence = slope * term.influence
        for slope, term in others:
            influence += slope * term.influence
        return influence, known[0] if known else None
    every = distinct(np.concatenate(known))
    influence = np.zeros(len(every))
    for slope, term in terms:
        positions = slice(None) if term.ids is None else np.searchsorted(every, term.ids)
        influence[positions] += slope * term.influence
    return influence, every


def distinct(ids: Ids) -> Ids:
    """As `np.unique`, which takes many times longer over ids that are nearly in order."""
    ids = np.sort(ids, kind="stable")
    return ids[np.diff(ids, prepend=-1) > 0]


def ratio(top: Estimate, bottom: Estimate) -> Estimate:
    if not bottom.value > 0:
        return UNDEFINED
    value = top.value / bottom.value
    return combine(value, [(1 / bottom.value, top), (-value / bottom.value, bottom)])


def square_root(estimate: Estimate) -> Estimate:
    root = math.sqrt(estimate.value) if estimate.value >= 0 else math.nan
    return combine(root, [(0.5 / root if root else 0.0, estimate)])


def with_failures(estimate: Estimate, failed: int) -> Estimate:
    """The estimate, with slack for `failed` replicates that are each as extreme as any seen."""
    if not failed or not len(estimate.influence):
        return estimate
    extreme = max(float(estimate.influence.max()), -float(estimate.influence.min()), estimate.resolution)
    return replace(estimate, slack=failed * extreme)
