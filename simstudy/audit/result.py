"""`Audit`: what the refits say about a fit's intervals."""

import os
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.analysis.decision import INCONCLUSIVE
from simstudy.analysis.estimates import UNDEFINED
from simstudy.audit import wording
from simstudy.audit.checks import Check
from simstudy.audit.judging import (
    CoverageClaim,
    calibrated_quantile,
    coverage_of,
    studentised,
    target_measures,
    under_suspicion,
)
from simstudy.fit.result import Fit, interval
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import CONVERGED, NOT_FINITE
from simstudy.store.columns import Columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUMMARY_COLUMNS = (
    "target",
    "kind",
    "estimate",
    "se",
    "lower",
    "upper",
    "coverage",
    "coverage_mcse",
    "stressed_coverage",
    "stressed_coverage_mcse",
    "bias",
    "bias_mcse",
    "width",
    "width_mcse",
    "var_ratio",
    "var_ratio_mcse",
    "n_failed",
    "verdict",
    "calibrated_lower",
    "calibrated_upper",
    "reason",
)
_KINDS = ("parameter", "point", "derived")  # in the summary's order


@dataclass(frozen=True)
class Targets:
    """What was audited, in the order of the replicates' columns. `estimate` and `se` go on along the `curve`."""

    labels: list[str]
    kinds: list[str]
    estimate: Array
    se: Array
    curve: Array  # (g, d)
    deciding: dict[int, Hashable]  # by a target's position, the row that largely determines it

    @property
    def along_curve(self) -> tuple[Array, Array]:
        """The estimates and standard errors (g,)."""
        return self.estimate[len(self.labels) :], self.se[len(self.labels) :]


@dataclass(frozen=True)
class Stress:
    """The second simulation, with the noise that the residuals point to."""

    noise: str
    replicates: Columns


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """What `Fit.audit` returns. Printing it says in words what to trust."""

    fit: Fit
    targets: Targets
    replicates: Columns
    residual_checks: tuple[Check, ...]
    noise: str
    level: float
    within: float
    seed: int
    reweighted: bool = False  # whether each refit worked out its weights and rows from its own response
    stress: Stress | None = None

    def __repr__(self) -> str:
        return wording.audit_text(self)

    @property
    def reps(self) -> int:
        return len(self.replicates["replicate"])

    @property
    def n_failed(self) -> int:
        """Refits that gave nothing finite."""
        return int(np.sum(self.replicates["status"] == NOT_FINITE))

    @property
    def n_capped(self) -> int:
        """Refits that stopped short of convergence. They stay in every measure."""
        return int(np.sum(self.replicates["status"] != CONVERGED)) - self.n_failed

    @property
    def failed_checks(self) -> list[Check]:
        return [check for check in self.residual_checks if check.failed]

    @property
    def _doubt(self) -> str | None:
        """The first reason why the simulation may not be like the data."""
        if self.failed_checks:
            check = self.failed_checks[0]
            return check.finding if check.name in ("stated sigma", "wild row") else f"the residuals show {check.name}"
        if self.fit.on_bounds:
            return "the fit sits on a bound"
        if not self.fit.converged:
            return "the fit did not converge"
        return None

    @property
    def standard(self) -> CoverageClaim:
        return CoverageClaim(self.level, self.within, self._doubt)

    def summary(self) -> pd.DataFrame:
        """One row per parameter, then per point, then per derived quantity.

        `coverage` is how often the interval `lower` to `upper` held the truth, `width` its mean width, and
        `var_ratio` the mean squared `se` over the real variance. `n_failed` refits gave no interval.
        `bias` is the estimate's mean error, and `stressed_coverage` the coverage under the noise that the
        residuals point to; it is empty where trust is ruled out already.
        """
        return pd.DataFrame({name: np.array([row.get(name, np.nan) for row in self.rows]) for name in _SUMMARY_COLUMNS})

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """All that is known of each target, in the summary's order."""
        targets, standard = self.targets, self.standard
        se = targets.se.copy()
        se[[j for j in range(len(targets.labels)) if self._is_on_bound(j)]] = np.nan
        limits = interval(targets.estimate, se, self.fit.quantile(self.level))
        rows = [
            {"target": label, "kind": kind}
            | {name: column[j] for name, column in limits.items()}
            | self._measures(j, standard)
            for j, (label, kind) in enumerate(zip(targets.labels, targets.kinds, strict=True))
        ]
        return sorted(rows, key=lambda row: _KINDS.index(row["kind"]))

    def _is_on_bound(self, j: int) -> bool:
        return self.targets.kinds[j] == "parameter" and self.targets.labels[j] in self.fit.on_bounds

    def _measures(self, j: int, standard: CoverageClaim) -> dict[str, Any]:
        """What the refits say of target j."""
        if reason := self._why_no_interval(j):
            return {"verdict": INCONCLUSIVE, "reason": reason}
        refits = self.replicates
        measures = target_measures(refits[f"error {j}"], refits[f"se {j}"], refits["quantile"], standard)
        if self.stress:
            stressed = self.stress.replicates
            measures = under_suspicion(measures, studentised(stressed, j), stressed["quantile"], standard)
        estimate, half_width = self.targets.estimate[j], measures["multiplier"] * self.targets.se[j]
        return measures | {"calibrated_lower": estimate - half_width, "calibrated_upper": estimate + half_width}

    def _why_no_interval(self, j: int) -> str | None:
        se = self.targets.se[j]
        if self._is_on_bound(j):
            return "it sits on a bound"
        if se == 0:
            return "the model fixes its value"
        if se == np.inf:
            return "the data do not determine it"
        if np.isnan(se):
            return "it has no standard error"
        return None

    def checks(self) -> pd.DataFrame:
        """The tests of the residuals. One that fails forbids the verdict `supported`."""
        rows = [(each.name, each.p_value, each.failed, each.finding) for each in self.residual_checks]
        return pd.DataFrame(rows, columns=["check", "p_value", "failed", "finding"])

    @cached_property
    def _along(self) -> dict[int, Array]:
        """|error|/se at each point of the curve that has an interval."""
        _, se = self.targets.along_curve
        return {j: self.replicates[f"t {j}"] for j in range(len(se)) if 0 < se[j] < np.inf}

    @cached_property
    def _farthest(self) -> Array:
        """Each refit's largest |error|/se along the curve."""
        if not self._along:
            return np.full(self.reps, np.nan)
        return reduce(np.maximum, self._along.values())

    def curve(self) -> pd.DataFrame:
        """How often each band held the whole curve. `multiplier` is its half-width in standard errors.

        The calibrated band holds it as often as the level says by construction, so it has no coverage here.
        """
        pointwise, simultaneous = self.fit.quantile(self.level), self.fit.band_quantile(self.level)
        t = self._farthest
        coverages = [coverage_of(t, self.replicates["quantile"]), coverage_of(t, simultaneous), UNDEFINED]
        return pd.DataFrame(
            {
                "band": ["pointwise", "simultaneous", "calibrated"],
                "multiplier": np.array([pointwise, simultaneous, calibrated_quantile(t, self.level)]),
                "coverage": np.array([each.value for each in coverages]),
                "coverage_mcse": np.array([each.mcse for each in coverages]),
            }
        )

    def pointwise(self) -> pd.DataFrame:
        """Along the curve: the interval, its coverage, and the calibrated interval."""
        estimate, se = self.targets.along_curve
        coverage, mcse, multiplier = np.full((3, len(se)), np.nan)
        for j, t in self._along.items():
            covered = coverage_of(t, self.replicates["quantile"])
            coverage[j], mcse[j], multiplier[j] = covered.value, covered.mcse, calibrated_quantile(t, self.level)
        calibrated = interval(estimate, se, np.where(se == 0, 0, multiplier))
        measures = interval(estimate, se, self.fit.quantile(self.level)) | {
            "coverage": coverage,
            "coverage_mcse": mcse,
            "calibrated_lower": calibrated["lower"],
            "calibrated_upper": calibrated["upper"],
        }
        # Side by side, because an input may share its name with a measure.
        return pd.concat([self.fit.data.predictors.frame(self.targets.curve), pd.DataFrame(measures)], axis=1)

    @property
    def advice(self) -> list[str]:
        """What to trust, a sentence or two at a time."""
        return wording.advice(self)

    def plot(self) -> "Figure":
        """The data, the fit, its bands, and the coverage along x."""
        from simstudy.audit.figure import draw

        return draw(self)

    def report(self, folder: str | os.PathLike[str]) -> Path:
        """Write report.html to the folder, with its figure as PDF and PNG and its tables as CSV."""
        from simstudy.audit.page import write_report

        return write_report(self, Path(folder))
