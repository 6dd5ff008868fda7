"""The performance measures of Morris, White and Crowther (2019), in rsimsum's units."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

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
    square_root,
)
from simstudy.errors import number, one_of
from simstudy.store.columns import ROLES

OPTIONS = ("level", "null", "reference", "mcse", "power")  # those that a user may give


@dataclass(frozen=True)
class Options:
    """mcse: "robust" assumes nothing about the estimates' distribution; "normal" is the textbook's.

    power: without a `p_value`, "interval" rejects when the interval excludes `null`, and "wald" when
    |estimate - null| ≥ z·se whatever the interval, as rsimsum does.

    level_of_limits: that of the `lower` and `upper` given, if known. They say nothing about another level.
    """

    level: float = 0.95
    null: float = 0.0
    reference: object = None
    mcse: str = "robust"
    power: str = "interval"
    level_of_limits: float | None = None

    def __post_init__(self) -> None:
        number("level", self.level, above=0, below=1)
        number("null", self.null)
        one_of("mcse", self.mcse, ["robust", "normal"])
        one_of("power", self.power, ["interval", "wald"])


@dataclass(frozen=True)
class Sample:
    """One method's R usable replicates: a column (R,) for each of the ROLES that it has.

    ids: which replicates they are, if the sample is to be compared with another.
    """

    columns: Mapping[str, Array]
    count: int
    options: Options
    ids: Ids | None = None

    def has(self, *roles: str) -> bool:
        return self.count > 0 and all(role in self.columns for role in roles)

    def errors(self) -> Array:
        """Estimates about their true value, so that a truth which varies adds nothing to their spread."""
        return self.columns["estimate"] - self.columns.get("estimand", 0.0)

    def limits(self, wald: bool = False) -> tuple[Array, Array] | None:
        """The intervals as given, or else estimate ± t·se. `wald` prefers estimate ± z·se to either."""
        has_se = self.has("estimate", "se")
        if self.has("lower", "upper") and not (wald and has_se):
            applies = self.options.level_of_limits in (None, self.options.level)
            return (self.columns["lower"], self.columns["upper"]) if applies else None
        if not has_se:
            return None
        df = np.array([np.inf]) if wald or not self.has("df") else self.columns["df"]
        half_width = _t_quantiles(df, 0.5 + self.options.level / 2) * self.columns["se"]
        return self.columns["estimate"] - half_width, self.columns["estimate"] + half_width

    @cached_property
    def variance(self) -> Estimate:
        if not self.has("estimate") or self.count < 2:
            return UNDEFINED
        squares = self.errors()
        squares -= mean(squares).value
        squares **= 2
        squares *= self.count / (self.count - 1)
        return mean(squares, self.ids)


def _t_quantiles(df: Array, probability: float) -> Array:
    """A quantile takes a microsecond, so each distinct one is found once."""
    from scipy.special import stdtrit

    if df.min() == df.max():
        return stdtrit(df[0], probability)
    positions, distinct = pd.factorize(df, use_na_sentinel=False)
    return stdtrit(distinct, probability)[positions]


def bias(sample: Sample) -> Estimate:
    return mean(sample.errors(), sample.ids) if sample.has("estimate", "estimand") else UNDEFINED


def rbias(sample: Sample) -> Estimate:
    """The mean of error / estimand."""
    if not (sample.has("estimate", "estimand") and sample.columns["estimand"].all()):
        return UNDEFINED
    return mean(sample.errors() / sample.columns["estimand"], sample.ids)


def empse(sample: Sample) -> Estimate:
    """The standard deviation of the estimates."""
    spread = square_root(sample.variance)
    if _wants_textbook(sample, spread):
        return _with_mcse(spread, spread.value / math.sqrt(2 * (sample.count - 1)))
    return spread


def mse(sample: Sample) -> Estimate:
    return mean(sample.errors() ** 2, sample.ids) if sample.has("estimate", "estimand") else UNDEFINED


def relprec(sample: Sample, reference: Sample | None) -> Estimate:
    """100 (the reference's variance / this variance - 1)."""
    if reference is None or not (reference.has("estimate") and sample.has("estimate")):
        return UNDEFINED
    if reference is sample:
        return Estimate(0.0)
    quotient = ratio(reference.variance, sample.variance)
    gain = _percent_above_one(quotient)
    if _wants_textbook(sample, gain):
        return _with_mcse(gain, 200 * quotient.value * math.sqrt(_unshared(sample, reference) / (sample.count - 1)))
    return gain


def modelse(sample: Sample) -> Estimate:
    """The root of the mean of se²."""
    return square_root(se2mean(sample))


def relerror(sample: Sample) -> Estimate:
    """100 (modelse / empse - 1)."""
    squared, variance = se2mean(sample), sample.variance
    quotient = square_root(ratio(squared, variance))
    error = _percent_above_one(quotient)
    if _wants_textbook(sample, error):
        relative = squared.mcse / (2 * squared.value) if squared.value else 0.0  # modelse's MCSE over itself
        return _with_mcse(error, 100 * quotient.value * math.sqrt(relative**2 + 0.5 / (sample.count - 1)))
    return error


def coverage(sample: Sample) -> Estimate:
    return _share_holding(sample, sample.columns["estimand"]) if sample.has("estimand") else UNDEFINED


def becover(sample: Sample) -> Estimate:
    """The coverage of the estimand plus the bias."""
    if not sample.has("estimate"):
        return UNDEFINED
    return _share_holding(sample, sample.columns.get("estimand", 0.0) + sample.errors().mean())


def width(sample: Sample) -> Estimate:
    limits = sample.limits()
    return mean(limits[1] - limits[0], sample.ids) if limits else UNDEFINED


def width_median(sample: Sample) -> Estimate:
    limits = sample.limits()
    return median(limits[1] - limits[0], sample.ids) if limits else UNDEFINED


def interval_score(sample: Sample) -> Estimate:
    """The width, plus 2/(1 - level) times the distance by which the estimand is missed (Gneiting and Raftery, 2007)."""
    if not (sample.has("estimand") and (limits := sample.limits())):
        return UNDEFINED
    (lower, upper), estimand = limits, sample.columns["estimand"]
    scores = np.clip(estimand, lower, upper)  # and then in place, as a large cell has little memory to spare
    scores -= estimand
    np.abs(scores, out=scores)
    scores *= 2 / (1 - sample.options.level)
    scores += upper - lower
    return mean(scores, sample.ids)


def power(sample: Sample) -> Estimate:
    """The share of replicates that reject the null."""
    options = sample.options
    if sample.has("p_value"):
        return _proportion(sample, sample.columns["p_value"] <= round(1 - options.level, 14))
    limits = sample.limits(wald=options.power == "wald")
    if limits is None:
        return UNDEFINED
    lower, upper = limits
    return _proportion(sample, (options.null < lower) | (upper < options.null))


def thetamean(sample: Sample) -> Estimate:
    return mean(sample.columns["estimate"], sample.ids) if sample.has("estimate") else UNDEFINED


def thetamedian(sample: Sample) -> Estimate:
    return median(sample.columns["estimate"], sample.ids) if sample.has("estimate") else UNDEFINED


def se2mean(sample: Sample) -> Estimate:
    return mean(sample.columns["se"] ** 2, sample.ids) if sample.has("se") else UNDEFINED


def se2median(sample: Sample) -> Estimate:
    return median(sample.columns["se"] ** 2, sample.ids) if sample.has("se") else UNDEFINED


_OF_WIDTH = (width, width_median, interval_score)
_STANDARD = (bias, rbias, empse, mse, relprec, modelse, relerror, coverage, becover, power, *_OF_WIDTH)
_DESCRIPTIVE = (thetamean, thetamedian, se2mean, se2median)
NAMES = tuple(measure.__name__ for measure in (*_STANDARD, *_DESCRIPTIVE))
# These are natural names for a user's own columns, which keep them.
YIELDING = tuple(measure.__name__ for measure in _OF_WIDTH)


def standard_measures(sample: Sample, reference: Sample | None) -> dict[str, Callable[[], Estimate]]:
    """Every measure, undefined where the sample lacks what it needs. Only estimates are described."""
    chosen: tuple[Callable[..., Estimate], ...] = (*_STANDARD, *_DESCRIPTIVE) if sample.has("estimate") else _STANDARD
    measures: dict[str, Callable[[], Estimate]] = {measure.__name__: partial(measure, sample) for measure in chosen}
    measures["relprec"] = partial(relprec, sample, reference)
    return measures


def possible_measures(returned: Collection[str]) -> list[str]:
    """The measures that can be found from these names: those defined for a small sample that has the same roles."""
    sample = Sample({role: np.array([1.0, 2.0]) for role in ROLES if role in returned}, 2, Options())
    if sample.has("estimand"):
        sample.columns["estimand"][:] = 1
    return [name for name, measure in standard_measures(sample, sample).items() if not math.isnan(measure().value)]


def average(values: Array, ids: Ids | None, may_be_share: bool = True) -> Estimate:
    """The mean of any other number, where it is present. One that is always 0 or 1 may be a proportion."""
    present = ~np.isnan(values)
    if not present.all():
        values, ids = values[present], None if ids is None else ids[present]
    return mean(values, ids, proportion=may_be_share and bool(((values == 0) | (values == 1)).all()))


def _share_holding(sample: Sample, value: Array | float) -> Estimate:
    limits = sample.limits()
    if limits is None:
        return UNDEFINED
    lower, upper = limits
    return _proportion(sample, (lower <= value) & (value <= upper))


def _proportion(sample: Sample, hits: np.ndarray) -> Estimate:
    return share(hits, sample.ids, ddof=0)


def _percent_above_one(quotient: Estimate) -> Estimate:
    return combine(100 * (quotient.value - 1), [(100, quotient)])


def _wants_textbook(sample: Sample, estimate: Estimate) -> bool:
    return sample.options.mcse == "normal" and math.isfinite(estimate.value)


def _with_mcse(estimate: Estimate, mcse: float) -> Estimate:
    return Estimate(estimate.value, loose=mcse, caveat=estimate.caveat)


def _unshared(first: Sample, second: Sample) -> float:
    """1 - ρ², with ρ the correlation over the replicates that both methods completed."""
    assert first.ids is not None and second.ids is not None
    _, left, right = np.intersect1d(first.ids, second.ids, return_indices=True)
    if len(left) < 2:
        return 1.0
    with np.errstate(all="ignore"):
        correlation = np.corrcoef(first.errors()[left], second.errors()[right])[0, 1]
    return float(np.maximum(0.0, 1 - correlation**2))
