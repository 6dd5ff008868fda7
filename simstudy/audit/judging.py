"""From one target's refits to its coverage, its calibrated interval and a verdict."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.analysis.decision import INCONCLUSIVE, SUPPORTED, Test, decide
from simstudy.analysis.estimates import UNDEFINED, Estimate, mean, ratio, with_failures
from simstudy.numerics.arrays import Array


@dataclass(frozen=True)
class Standard:
    """The claim `coverage == level`, within `margin`. A `doubt` about the simulation itself forbids support."""

    level: float
    margin: float
    doubt: str | None

    def judge(self, coverage: Estimate, reps: int) -> dict[str, str]:
        decision = decide([Test(coverage, self.level - self.margin, self.level + self.margin, reps)])
        if decision.verdict == SUPPORTED:
            if self.doubt:
                return {"verdict": INCONCLUSIVE, "reason": f"it covers in simulation, but {self.doubt}"}
            return {"verdict": SUPPORTED, "reason": f"coverage is within {self.margin:g} of {self.level:g}"}
        if decision.verdict != INCONCLUSIVE:
            reason = "too narrow" if coverage.value < self.level else "wider than it needs to be"
        elif decision.obstacle != "replicates":
            reason = "too many refits gave no interval"
        elif decision.reps_needed < 1e6:
            reason = f"about {decision.reps_needed:,.0f} refits would decide"
        else:
            reason = "coverage is at the edge of the margin"
        return {"verdict": decision.verdict, "reason": reason}


def coverage_of(t: Array, quantile: Array | float) -> Estimate:
    """How often |error|/se = t (reps,) is within the quantile, among the refits that gave an interval."""
    usable = ~np.isnan(t + quantile)
    covered = mean((t <= quantile)[usable].astype(float), proportion=True, ddof=0)
    return with_failures(covered, len(t) - int(np.count_nonzero(usable))).condensed()


def calibrated_quantile(t: Array, level: float) -> float:
    """The symmetric bootstrap-t multiplier: the ⌈level (B + 1)⌉-th smallest of B values; NaN if B is too few."""
    t = t[~np.isnan(t)]
    rank = math.ceil(level * (len(t) + 1) - 1e-9) - 1
    return float(np.partition(t, rank)[rank]) if 0 <= rank < len(t) else math.nan


def with_mcse(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_mcse": estimate.mcse}


def target_measures(errors: Array, ses: Array, quantiles: Array, standard: Standard) -> dict[str, Any]:
    """A target's Monte Carlo columns, with the calibrated `multiplier` on its standard error."""
    usable = np.isfinite(errors + ses + quantiles)
    with np.errstate(all="ignore"):
        t = np.where(usable, np.abs(errors) / ses, np.nan)
        coverage, count = coverage_of(t, quantiles), int(np.count_nonzero(usable))
        if count < len(t):
            errors, ses, quantiles = errors[usable], ses[usable], quantiles[usable]
        spread = mean((errors - errors.mean()) ** 2 * (count / (count - 1))) if count > 1 else UNDEFINED
        return {
            **with_mcse("coverage", coverage),
            **with_mcse("width", mean(2 * quantiles * ses)),
            **with_mcse("var_ratio", ratio(mean(ses**2), spread)),
            "n_failed": len(t) - count,
            **standard.judge(coverage, len(t)),
            "multiplier": calibrated_quantile(t, standard.level),
        }
