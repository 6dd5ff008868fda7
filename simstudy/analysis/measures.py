"""The performance measures of Morris, White and Crowther (2019), in rsimsum's units."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.analysis.estimates import (
    UNDEFINED,
    Array,
    Estimate,
    Ids,
    combine,
    mean,
    median,
    ratio,
    square_root,
)
from simstudy.errors import number, one_of

ROLES = ("estimate", "estimand", "se", "df", "lower", "upper", "p_value")
STANDARD = ("bias", "rbias", "empse", "mse", "relprec", "modelse", "relerror", "coverage", "becover", "power")
DESCRIPTIVE = ("thetamean", "thetamedian", "se2mean", "se2median")


@dataclass(frozen=True)
class Options:
    """mcse: "robust" assumes nothing about the estimates' distribution; "normal" is the textbook's.

    power: without a `p_value`, "interval" rejects when the interval excludes `null`, and "wald" when
    |estimate - null| ≥ z·se whatever the interval, as rsimsum does.
    """

    level: float = 0.95
    null: float = 0.0
    reference: object = None
    mcse: str = "robust"
    power: str = "interval"

    def __post_init__(self) -> None:
        number("level", self.level, above=0, below=1)
        number("null", self.null)
        one_of("mcse", self.mcse, ["robust", "normal"])
        one_of("power", self.power, ["interval", "wald"])


@dataclass(frozen=True)
class Sample:
    """One method's usable replicates: a column for each of the ROLES that it has."""

    columns: Mapping[str, Array]
    ids: Ids
    options: Options

    def has(self, *roles: str) -> bool:
        return len(self.ids) > 0 and all(role in self.columns for role in roles)

    @cached_property
    def errors(self) -> Array:
        """Estimates about their true value, so that a truth which varies adds nothing to their spread."""
        return self.columns["estimate"] - self.columns.get("estimand", 0.0)

    def limits(self, wald: bool = False) -> tuple[Array, Array] | None:
        from scipy.special import stdtrit

        if self.has("lower", "upper") and not (wald and self.has("estimate", "se")):
            return self.columns["lower"], self.columns["upper"]
        if not self.has("estimate", "se"):
            return None
        df, positions = np.unique(np.inf if wald else self.columns.get("df", np.inf), return_inverse=True)
        half_width = stdtrit(df, 0.5 + self.options.level / 2)[positions] * self.columns["se"]
        return self.columns["estimate"] - half_width, self.columns["estimate"] + half_width

    @cached_property
    def variance(self) -> Estimate:
        count = len(self.ids)
        if not self.has("estimate") or count < 2:
            return UNDEFINED
        return mean((self.errors - mean(self.errors).value) ** 2 * (count / (count - 1)), self.ids)


def standard_measures(sample: Sample, reference: Sample | None) -> dict[str, Callable[[], Estimate]]:
    """Every measure, undefined where the sample lacks what it needs."""
    columns, ids, options, count = sample.columns, sample.ids, sample.options, len(sample.ids)

    def given(*roles: str, then: Callable[[], Estimate]) -> Callable[[], Estimate]:
        return then if sample.has(*roles) else lambda: UNDEFINED

    def textbook(estimate: Estimate, mcse: Callable[[], float]) -> Estimate:
        use = options.mcse == "normal" and math.isfinite(estimate.value)
        return Estimate(estimate.value, loose=mcse(), caveat=estimate.caveat) if use else estimate

    def proportion(hits: np.ndarray) -> Estimate:
        return mean(hits.astype(float), ids, proportion=True, ddof=0)

    def holds(value: Array | float) -> Estimate:
        limits = sample.limits()
        return UNDEFINED if limits is None else proportion((limits[0] <= value) & (value <= limits[1]))

    def empse() -> Estimate:
        spread = square_root(sample.variance)
        return textbook(spread, lambda: spread.value / math.sqrt(2 * (count - 1)))

    def modelse() -> Estimate:
        return square_root(mean(columns["se"] ** 2, ids))

    def relerror() -> Estimate:
        model = modelse()
        share = ratio(model, square_root(sample.variance))
        relative = model.mcse / model.value if model.value else 0.0
        return textbook(
            _percent_above_one(share), lambda: 100 * share.value * math.sqrt(relative**2 + 0.5 / (count - 1))
        )

    def relprec() -> Estimate:
        if reference is None or not reference.has("estimate"):
            return UNDEFINED
        if reference is sample:
            return Estimate(0.0)
        share, other = ratio(reference.variance, sample.variance), reference
        return textbook(
            _percent_above_one(share),
            lambda: 200 * share.value * math.sqrt(_unshared(sample, other) / (count - 1)),
        )

    def power() -> Estimate:
        if sample.has("p_value"):
            return proportion(columns["p_value"] <= round(1 - options.level, 14))
        limits = sample.limits(wald=options.power == "wald")
        return UNDEFINED if limits is None else proportion((options.null < limits[0]) | (limits[1] < options.null))

    def rbias() -> Estimate:
        return mean(sample.errors / columns["estimand"], ids) if columns["estimand"].all() else UNDEFINED

    return {
        "bias": given("estimate", "estimand", then=lambda: mean(sample.errors, ids)),
        "rbias": given("estimate", "estimand", then=rbias),
        "empse": given("estimate", then=empse),
        "mse": given("estimate", "estimand", then=lambda: mean(sample.errors**2, ids)),
        "relprec": given("estimate", then=relprec),
        "modelse": given("se", then=modelse),
        "relerror": given("estimate", "se", then=relerror),
        "coverage": given("estimand", then=lambda: holds(columns["estimand"])),
        "becover": given("estimate", then=lambda: holds(columns.get("estimand", 0.0) + sample.errors.mean())),
        "power": power,
        "thetamean": given("estimate", then=lambda: mean(columns["estimate"], ids)),
        "thetamedian": given("estimate", then=lambda: median(columns["estimate"], ids)),
        "se2mean": given("se", then=lambda: mean(columns["se"] ** 2, ids)),
        "se2median": given("se", then=lambda: median(columns["se"] ** 2, ids)),
    }


def _percent_above_one(share: Estimate) -> Estimate:
    return combine(100 * (share.value - 1), [(100, share)])


def _unshared(first: Sample, second: Sample) -> float:
    """1 - ρ², with ρ the correlation over the replicates that both methods completed."""
    _, left, right = np.intersect1d(first.ids, second.ids, return_indices=True)
    if len(left) < 2:
        return 1.0
    with np.errstate(all="ignore"):
        return float(np.maximum(0.0, 1 - np.corrcoef(first.errors[left], second.errors[right])[0, 1] ** 2))


def average(values: Array, ids: Ids) -> Estimate:
    """The mean of any other number. One that is always 0 or 1 is a proportion."""
    present = ~np.isnan(values)
    values, ids = values[present], ids[present]
    return mean(values, ids, proportion=bool(np.isin(values, (0, 1)).all()))
