"""Monte Carlo estimates with one influence value per replicate.

Ratios, slopes and paired contrasts combine influence values by the chain rule, so `Estimate.mcse` is
the one formula behind every Monte Carlo standard error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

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

    @property
    def mcse(self) -> float:
        if not math.isfinite(self.value):
            return math.nan
        return math.hypot(math.sqrt(sum_of_products(self.influence, self.influence)), self.loose)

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
        half, least = math.hypot(z * self.mcse, shift), max(z * self.mcse, z * z * self.resolution)
        return self.value - max(half - shift, least), self.value + max(half + shift, least)


UNDEFINED = Estimate(math.nan)


def sum_of_products(first: Array, second: Array) -> float:
    """Not by BLAS, whose last bits depend on how many threads it has."""
    return float(np.einsum("i,i->", first, second))


def mean(values: Array, ids: Ids | None = None, *, proportion: bool = False, ddof: int = 1) -> Estimate:
    count = len(values)
    if not count:
        return UNDEFINED
    low, high = float(values.min()), float(values.max())
    if not math.isfinite(high - low):
        caveat = None if low == high else "it is infinite in some replicates"
        return Estimate(low + high if low != high else low, caveat=caveat)
    value = low if low == high else float(values.mean())
    if count == 1:
        return Estimate(value, loose=math.nan)
    influence = values - value
    influence /= math.sqrt(count * (count - ddof))
    if proportion:
        return Estimate(value, influence, ids, resolution=1 / count)
    total = abs(value) * count if low >= 0 or high <= 0 else float(np.abs(values).sum())
    share = max(high, -low) / total if total else 0.0
    caveat = f"one replicate supplies {share:.0%} of it" if share > max(0.05, 20 / count) else None
    return Estimate(value, influence, ids, caveat=caveat)


def median(values: Array, ids: Ids | None = None) -> Estimate:
    """Its influence is the sign about the median, scaled by the spacing of the order statistics around it."""
    count = len(values)
    if not count or np.isnan(values).any():
        return UNDEFINED
    middle, reach = (count - 1) / 2, math.sqrt(count)  # two standard deviations of the median's rank
    ranks = [
        max(0, round(middle - reach)),
        math.floor(middle),
        math.ceil(middle),
        min(count - 1, round(middle + reach)),
    ]
    low, left, right, high = np.partition(values, ranks)[ranks].tolist()
    value = left if left == right else (left + right) / 2
    if count == 1 or not math.isfinite(high - low):
        return Estimate(value, loose=0.0 if count > 1 and low == high else math.nan)
    influence = np.sign(values - value)
    influence *= (high - low) / (ranks[3] - ranks[0]) / 2
    return Estimate(value, influence, ids)


def combine(value: float, terms: Sequence[tuple[float, Estimate]]) -> Estimate:
    """A function of estimates, given its `value` and its derivative with respect to each."""
    terms = [(slope, term) for slope, term in terms if slope != 0]
    caveat = next((term.caveat for _, term in terms if term.caveat), None)
    if not math.isfinite(value):
        return Estimate(value, caveat=caveat)
    random = [(slope, term) for slope, term in terms if len(term.influence)]
    ids, influence = None, np.empty(0)
    if random:
        every = [term.ids for _, term in random if term.ids is not None]
        aligned = all(other is every[0] or np.array_equal(other, every[0]) for other in every[1:])
        ids = None if not every else every[0] if aligned else np.unique(np.concatenate(every))
        influence = np.zeros(len(random[0][1].influence if ids is None else ids))
        for slope, term in random:
            where = slice(None) if aligned or ids is None or term.ids is None else np.searchsorted(ids, term.ids)
            with np.errstate(invalid="ignore", over="ignore"):
                influence[where] += slope * term.influence

    def added(name: str) -> float:
        return sum(abs(slope) * getattr(term, name) for slope, term in terms if getattr(term, name))

    return Estimate(value, influence, ids, added("loose"), added("resolution"), added("slack"), caveat)


def ratio(top: Estimate, bottom: Estimate) -> Estimate:
    if not bottom.value > 0:
        return UNDEFINED
    value = top.value / bottom.value
    return combine(value, [(1 / bottom.value, top), (-value / bottom.value, bottom)])


def square_root(estimate: Estimate) -> Estimate:
    root = math.sqrt(estimate.value) if estimate.value >= 0 else math.nan
    return combine(root, [(0.5 / root if root else 0.0, estimate)])


def with_failures(estimate: Estimate, failed: int) -> Estimate:
    if not failed or not len(estimate.influence):
        return estimate
    extreme = max(float(estimate.influence.max()), -float(estimate.influence.min()), estimate.resolution)
    return replace(estimate, slack=failed * extreme)
