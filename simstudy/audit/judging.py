"""From one target's refits to its coverage, its calibrated interval and a verdict."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.analysis.decision import CONTRADICTED, INCONCLUSIVE, SUPPORTED, Test, decide
from simstudy.analysis.estimates import Estimate, mean, ratio, with_failures
from simstudy.analysis.measures import Options, Sample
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


def coverage_of(t: Array, quantile: Array | float) -> Estimate:
    """How often |error|/se = t (reps,) is within the quantile, among the refits that gave an interval."""
    usable = ~np.isnan(t + quantile)
    covered = mean((t <= quantile)[usable].astype(float), proportion=True, ddof=0)
    return with_failures(covered, len(t) - int(np.count_nonzero(usable))).condensed()


def studentised(refits: Columns, j: int) -> Array:
    """|error|/se of target j; NaN where a refit gave no interval."""
    with np.errstate(all="ignore"):
        errors, ses = refits[f"error {j}"], refits[f"se {j}"]
        return np.where(np.isfinite(errors + ses), np.abs(errors) / ses, np.nan)


def under_suspicion(measures: dict[str, Any], t: Array, quantiles: Array, standard: CoverageClaim) -> dict[str, Any]:
    """A target's measures, given also its |error|/se under the suspected noise, where it must hold too."""
    coverage = coverage_of(t, quantiles)
    found = measures | _with_mcse("stressed_coverage", coverage)
    found["calibration_holds"] = coverage_of(t, measures["multiplier"]).value >= standard.least
    if measures["verdict"] != CONTRADICTED and coverage.value < standard.least:
        found |= {"verdict": INCONCLUSIVE, "reason": FRAGILE}
    return found


def calibrated_quantile(t: Array, level: float) -> float:
    """The symmetric bootstrap-t multiplier: the ⌈level (B + 1)⌉-th smallest of B values; NaN if B is too few."""
    count = len(t) - np.count_nonzero(np.isnan(t))
    rank = math.ceil(level * (count + 1) - 1e-9)
    if not 1 <= rank <= count:
        return math.nan
    return float(np.partition(t, rank - 1)[rank - 1])  # NaN sorts last


def _with_mcse(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_mcse": estimate.mcse}


def target_measures(errors: Array, ses: Array, quantiles: Array, standard: CoverageClaim) -> dict[str, Any]:
    """A target's Monte Carlo columns, with the calibrated `multiplier` on its standard error."""
    reps = len(errors)
    with np.errstate(all="ignore"):
        t = np.abs(errors) / ses
        widths = 2 * quantiles * ses
        usable = np.isfinite(errors + widths)
        if not usable.all():
            t[~usable] = np.nan
            errors, ses, widths = errors[usable], ses[usable], widths[usable]
        coverage = coverage_of(t, quantiles)
        verdict, reason = standard.judge(coverage, reps)
        return {
            **_with_mcse("coverage", coverage),
            **_with_mcse("bias", mean(errors)),
            **_with_mcse("width", mean(widths)),
            **_with_mcse("var_ratio", _variance_ratio(errors, ses)),
            "n_failed": reps - len(errors),
            "verdict": verdict,
            "reason": reason,
            "multiplier": calibrated_quantile(t, standard.level),
        }


def _variance_ratio(errors: Array, ses: Array) -> Estimate:
    """The mean of se² over the variance of the errors."""
    return ratio(mean(ses**2), Sample({"estimate": errors}, len(errors), Options()).variance)
