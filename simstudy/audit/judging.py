"""From one target's refits to its coverage, its calibrated interval and a verdict."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.analysis import measures
from simstudy.analysis.decision import CONTRADICTED, INCONCLUSIVE, SUPPORTED, Test, decide
from simstudy.analysis.estimates import Estimate, mean, ratio, with_failures
from simstudy.intervals.ranks import upper_quantile
from simstudy.numerics.arrays import Array
from simstudy.store.columns import Columns

FRAGILE = "it is too narrow under the noise that the residuals point to"


@dataclass(frozen=True)
class CoverageClaim:
    """The claim `coverage == level`, within `margin`. A `doubt` about the simulation itself forbids support."""

    level: float
    margin: float
    doubt: str | None

    @property
    def least(self) -> float:
        """The coverage asked for under the suspected noise, which is itself an estimate: 0.90 by default."""
        return self.level - 2.5 * self.margin

    def is_near(self, coverage: Estimate) -> bool:
        """Whether the coverage as estimated is within the margin, whatever the failed refits would have done."""
        return abs(coverage.value - self.level) + coverage.slack <= self.margin

    def falls_short(self, coverage: Estimate) -> bool:
        """Whether it is estimated below the margin, and shown to be below the level."""
        return coverage.value < self.level - self.margin and coverage.interval(3)[1] < self.level

    def judge(self, coverage: Estimate, reps: int) -> tuple[str, str]:
        """The verdict and its reason."""
        decision = decide([Test(coverage, self.level - self.margin, self.level + self.margin, reps)])
        if decision.verdict == SUPPORTED and self.doubt:
            return INCONCLUSIVE, f"it covers in simulation, but {self.doubt}"
        if decision.verdict == SUPPORTED:
            reason = f"coverage is within {self.margin:g} of {self.level:g}"
        elif decision.verdict == CONTRADICTED:
            reason = "too narrow" if coverage.value < self.level else "wider than it needs to be"
        elif decision.obstacle != "replicates":
            reason = "too many refits gave no interval"
        elif decision.reps_needed < 1e6:
            reason = f"about {decision.reps_needed:,.0f} refits would decide"
        else:
            reason = "coverage is at the edge of the margin"
        return decision.verdict, reason


@dataclass(frozen=True)
class Performance:
    """One target's replicates that gave an interval, out of `reps`. The measures are those of any study."""

    sample: measures.Sample
    reps: int

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, replicates: Columns, number: int, truth: float) -> "Performance":
        """A method's own limits may be infinite, but an infinite standard error makes no interval."""
        roles = {role: replicates.get(f"{role}[{number}]") for role in ("estimate", "se", "lower", "upper")}
        columns = {role: column for role, column in roles.items() if column is not None}
        estimate = columns["estimate"]
        if "lower" in columns:
            usable = np.isfinite(estimate) & (columns["lower"] <= columns["upper"])
        else:
            half_width = replicates["quantile"] * columns["se"]
            usable = np.isfinite(estimate + half_width)
            columns |= {"lower": estimate - half_width, "upper": estimate + half_width}
        if not usable.all():
            columns = {role: column[usable] for role, column in columns.items()}
        count = len(columns["estimate"])
        columns["estimand"] = np.broadcast_to(truth, count)
        return cls(measures.Sample(columns, count, measures.Options()), len(usable))

    @cached_property
    def coverage(self) -> Estimate:
        return with_failures(measures.coverage(self.sample), self.reps - self.sample.count).condensed()

    @cached_property
    @np.errstate(all="ignore")
    def t(self) -> Array:
        """|error|/se, where there is a standard error."""
        se = self.sample.columns["se"]
        return np.where(np.isinf(se), np.nan, np.abs(self.sample.errors()) / se)

    @np.errstate(all="ignore")
    def columns(self) -> dict[str, float]:
        """`var_ratio` is the mean of se² over the variance of the errors."""
        sample = self.sample
        return {
            **with_mcse("coverage", self.coverage),
            **with_mcse("bias", measures.bias(sample)),
            **with_mcse("width", measures.width(sample)),
            **with_mcse("var_ratio", ratio(measures.se2mean(sample), sample.variance)),
            "n_failed": self.reps - sample.count,
        }


def share(held: Array) -> Estimate:
    """Of the refits (reps,) in which something held, 1, or did not, 0. NaN marks those that gave no interval."""
    known = held[~np.isnan(held)].astype(float)
    return with_failures(mean(known, proportion=True, ddof=0), len(held) - len(known)).condensed()


def within(t: Array, multiplier: Array | float) -> Array:
    """Whether estimate ± multiplier · se held the truth, as `share` takes it."""
    return np.where(np.isnan(t + multiplier), np.nan, t <= multiplier)


def calibrated_multiplier(t: Array, level: float) -> float:
    """That of the symmetric bootstrap-t interval; NaN if the refits are too few."""
    return float(upper_quantile(t, level)) if len(t) else np.nan


def with_mcse(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_mcse": estimate.mcse}
