"""The verdict rule, for the estimated differences between a claim's two sides.

Supported: every 90% interval lies inside the margin. That is an intersection-union test, so it needs no
correction. Contradicted: one interval, at level 1 - 0.05/m for m comparisons, lies wholly outside it.
Otherwise inconclusive. Either wrong verdict has a chance of at most about 5%.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from simstudy.analysis.estimates import Estimate

SUPPORTED, CONTRADICTED, INCONCLUSIVE = "supported", "contradicted", "inconclusive"

_Z_FOR_POWER = 1.28  # a rerun of the advised size decides nine times in ten


@dataclass(frozen=True)
class Test:
    """Is `difference` within [low, high]? The limits include the margin and any numerical tolerance."""

    difference: Estimate
    low: float
    high: float
    reps: int
    usable: int | None = None  # the fewest replicates behind any of its figures, where that is known

    __test__ = False  # the name is not for pytest

    def interval(self, tail: float) -> tuple[float, float]:
        if self.is_exact:
            return self.difference.value, self.difference.value
        return self.difference.interval(_quantile(max((self.usable or self.reps) - 1, 1), tail))

    @property
    def is_exact(self) -> bool:
        estimate = self.difference
        return not (estimate.resolution or estimate.caveat) and (estimate.mcse == 0 or math.isinf(estimate.value))

    def room(self, low: float, high: float) -> float:
        """How far an interval stays inside the limits; negative if it pokes out."""
        if math.isnan(low):
            return math.nan
        below = math.inf if self.low == -math.inf else low - self.low
        above = math.inf if self.high == math.inf else self.high - high
        return min(below, above)

    def gap(self, low: float, high: float) -> float:
        """How far an interval stays outside the limits; negative if any of it is inside."""
        return -self.room(high, low)


@dataclass(frozen=True)
class Decision:
    verdict: str
    worst: int  # which test
    interval: tuple[float, float]
    obstacle: str | None = None  # "undefined", "caveat", "failures", "margin" or "replicates"
    reps_needed: float = math.nan


@lru_cache(maxsize=256)
def _quantile(df: int, tail: float) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(df, tail))


def decide(tests: Sequence[Test]) -> Decision:
    """The verdict on all the tests together, and the test that settles it."""
    strict = 0.025 / len(tests)
    singles = [_decide_one(index, test, strict) for index, test in enumerate(tests)]
    contradicted = [each for each in singles if each.verdict == CONTRADICTED]
    if contradicted:
        return max(contradicted, key=lambda each: tests[each.worst].gap(*each.interval))
    undecided = [each for each in singles if each.verdict == INCONCLUSIVE]
    if undecided:
        return max(undecided, key=lambda each: math.inf if math.isnan(each.reps_needed) else each.reps_needed)
    # An exact tie has no room at all, but says less than the Monte Carlo figure that came closest.
    return min(singles, key=lambda each: (tests[each.worst].is_exact, tests[each.worst].room(*each.interval)))


def _decide_one(index: int, test: Test, strict: float) -> Decision:
    estimate, near, far = test.difference, test.interval(0.05), test.interval(strict)
    if estimate.caveat or math.isnan(test.room(*near)):
        return Decision(INCONCLUSIVE, index, near, "caveat" if estimate.caveat else "undefined")
    inside, outside = test.room(*near), test.gap(*far)
    if inside >= estimate.slack:
        return Decision(SUPPORTED, index, near)
    if outside > estimate.slack:
        return Decision(CONTRADICTED, index, far)
    if inside >= 0 or outside > 0:
        return Decision(INCONCLUSIVE, index, near, "failures")
    if test.high - test.low < 1e-3 * (near[1] - near[0]):
        return Decision(INCONCLUSIVE, index, near, "margin")
    return Decision(INCONCLUSIVE, index, near, "replicates", _reps_needed(test, strict))


def _reps_needed(test: Test, strict: float) -> float:
    """How many replicates would decide it if the estimate stayed where it is, to two digits."""
    estimate = test.difference
    distance = test.room(estimate.value, estimate.value)
    if not distance:
        return math.inf
    z = _quantile(10**6, 0.05 if distance > 0 else strict) + _Z_FOR_POWER
    growth = max((z * estimate.mcse / distance) ** 2, z * z * estimate.resolution / abs(distance), 1.5)
    return float(f"{test.reps * growth:.2g}")
