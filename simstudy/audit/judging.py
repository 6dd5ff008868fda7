"""From one target's refits to its coverage, its calibrated interval and a verdict."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.analysis.decision import CONTRADICTED, INCONCLUSIVE, SUPPORTED, Test, decide
from simstudy.analysis.estimates import UNDEFINED, Estimate, mean
from simstudy.numerics.arrays import Array


@dataclass(frozen=True)
class Standard:
    """The claim `coverage == level`, within `margin`. A `doubt` about the simulation itself forbids support."""

    level: float
    margin: float
    doubt: str | None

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
    """How often |error|/se = t (reps,) is within the quantile, among the refits that gave an interval.

    For a proportion p of n, the sums over influence values have closed forms, so counting is enough.
    """
    held = int(np.count_nonzero(t <= quantile))
    n = held + int(np.count_nonzero(t > quantile))  # NaN is neither
    if n == 0:
        return UNDEFINED
    p = held / n
    if n == 1:
        return Estimate(p, loose=math.nan)
    mcse = math.sqrt(p * (1 - p) / n)
    skew = (1 - 2 * p) / n if mcse else 0.0
    return Estimate(p, loose=mcse, resolution=1 / n, slack=(len(t) - n) / n, skew=skew)


def calibrated_quantile(t: Array, level: float) -> float:
    """The symmetric bootstrap-t multiplier: the ⌈level (B + 1)⌉-th smallest of B values; NaN if B is too few."""
    count = len(t) - np.count_nonzero(np.isnan(t))
    rank = math.ceil(level * (count + 1) - 1e-9)
    if not 1 <= rank <= count:
        return math.nan
    return float(np.partition(t, rank - 1)[rank - 1])  # NaN sorts last


def _with_mcse(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_mcse": estimate.mcse}


def target_measures(errors: Array, ses: Array, quantiles: Array, standard: Standard) -> dict[str, Any]:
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
            **_with_mcse("width", mean(widths)),
            **_with_mcse("var_ratio", _variance_ratio(errors, ses)),
            "n_failed": reps - len(errors),
            "verdict": verdict,
            "reason": reason,
            "multiplier": calibrated_quantile(t, standard.level),
        }


def _variance_ratio(errors: Array, ses: Array) -> Estimate:
    """R = Σ se² / Σ d², where d² = (error - mean error)² n/(n - 1). A refit's influence follows se² - R d²."""
    n = len(errors)
    if n < 2:
        return UNDEFINED
    claimed, real = ses**2, (errors - errors.sum() / n) ** 2 * (n / (n - 1))
    total = float(real.sum())
    if not 0 < total < math.inf:
        return UNDEFINED
    value = float(claimed.sum()) / total
    return Estimate(value, (claimed - value * real) * (math.sqrt(n / (n - 1)) / total))
