"""What the refits say about a fit's intervals, in numbers."""

import math
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.decision import CONTRADICTED, INCONCLUSIVE, SUPPORTED
from simstudy.analysis.estimates import UNDEFINED
from simstudy.audit.checks import Check
from simstudy.audit.judging import FRAGILE, CoverageClaim, Performance, calibrated_multiplier, share, with_mcse, within
from simstudy.audit.targets import Targets
from simstudy.fit.inference import COLUMNS
from simstudy.fit.result import Fit, around
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import CONVERGED, NOT_FINITE
from simstudy.store.columns import Columns

_MEASURES = ("coverage", "stressed_coverage", "bias", "width", "var_ratio")
_SUMMARY_COLUMNS = (
    *("target", "kind", *COLUMNS),
    *(name + suffix for name in _MEASURES for suffix in ("", "_mcse")),
    *("n_failed", "verdict", "calibrated_lower", "calibrated_upper", "reason"),
    *("profile_lower", "profile_upper", "profile_coverage", "profile_coverage_mcse", "use"),
)
_KINDS = ("parameter", "point", "derived")  # in the summary's order


@dataclass(frozen=True)
class Stress:
    """The second simulation, with the noise that the residuals point to."""

    noise: str
    replicates: Columns


@dataclass(frozen=True)
class ProfileTrial:
    """Profile intervals for some targets: from the real data, from the simulated sets, and from those of the stress."""

    limits: dict[int, Array] = field(default_factory=dict)  # lower and upper, by a target's number
    replicates: Columns = field(default_factory=dict)
    stressed: Columns | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Findings:
    """The tables of an `Audit`."""

    fit: Fit
    targets: Targets
    estimates: Array  # (4, k + g) the fit's own estimate, se, lower and upper, for the targets and along the grid
    replicates: Columns
    residual_checks: tuple[Check, ...]
    noise: str
    level: float
    within: float
    seed: int
    reweighted: bool = False  # whether each refit worked out its weights and rows from its own response
    stress: Stress | None = None
    profile: ProfileTrial = field(default_factory=ProfileTrial)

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

    @cached_property
    def claim(self) -> CoverageClaim:
        return CoverageClaim(self.level, self.within, self._doubt)

    @property
    def is_symmetric(self) -> bool:
        """Whether the method's intervals are estimate ± quantile · se."""
        return "held[0]" not in self.replicates

    def summary(self) -> pd.DataFrame:
        """One row per parameter, then per point, then per derived quantity.

        Returns
        -------
        DataFrame
            `coverage` is how often the interval `lower` to `upper` held the truth, `width` its mean width, and
            `var_ratio` the mean squared `se` over the real variance. `n_failed` refits gave no interval.
            `bias` is the estimate's mean error, and `stressed_coverage` the coverage under the noise that the
            residuals point to; it is empty where trust is ruled out already. The `profile_` columns are filled
            where the delta interval was found wanting. `use` names the interval to report, if any can be advised.

        Examples
        --------
        >>> import simstudy as ss
        >>> data = {"day": [1, 2, 3, 4, 5, 7], "demand": [8.3, 10.3, 19.0, 16.0, 15.6, 19.8]}
        >>> audit = ss.fit("demand ~ A*(1 - exp(-k*day))", data).audit(at=[3], progress=False)
        >>> audit.summary()["target"].tolist()
        ['A', 'k', 'day=3']
        """
        return pd.DataFrame({name: np.array([row.get(name, np.nan) for row in self.rows]) for name in _SUMMARY_COLUMNS})

    @cached_property
    def _truth(self) -> Array:
        return self.targets.values(self.fit.theta)

    def _performance(self, replicates: Columns, j: int) -> Performance:
        return Performance.of(replicates, j, self._truth[j])

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """All that is known of each target, in the summary's order."""
        rows = [
            {"number": j, "target": label, "kind": self.targets.kind(j), "use": "", "is_wanting": False}
            | dict(zip(COLUMNS, self.estimates[:, j], strict=True))
            | self._measures(j)
            for j, label in enumerate(self.targets.labels)
        ]
        return sorted(rows, key=lambda row: _KINDS.index(row["kind"]))

    def _measures(self, j: int) -> dict[str, Any]:
        """What the refits say of target j. It must hold under the suspected noise too."""
        if reason := self._why_no_interval(j):
            return {"verdict": INCONCLUSIVE, "reason": reason}
        claim, own = self.claim, self._performance(self.replicates, j)
        verdict, reason = claim.judge(own.coverage, self.reps)
        multiplier = calibrated_multiplier(own.t, self.level)
        estimate, half_width = self.estimates[0, j], multiplier * self.estimates[1, j]
        row: dict[str, Any] = own.columns() | {
            "calibrated_lower": estimate - half_width,
            "calibrated_upper": estimate + half_width,
            "calibration_holds": True,
            "is_wanting": verdict == CONTRADICTED or claim.falls_short(own.coverage),
        }
        if self.stress:
            stressed = self._performance(self.stress.replicates, j)
            row |= with_mcse("stressed_coverage", stressed.coverage)
            row["calibration_holds"] = share(within(stressed.t, multiplier)).value >= claim.least
            if verdict != CONTRADICTED and stressed.coverage.value < claim.least:
                verdict, reason = INCONCLUSIVE, FRAGILE
        if verdict == SUPPORTED:
            row["use"] = type(self.fit.method).__name__.lower()
        elif row["is_wanting"] and row["calibration_holds"] and np.isfinite(half_width) and not self.failed_checks:
            row["use"] = "calibrated"
        return row | {"verdict": verdict, "reason": reason} | self._of_profile(j)

    def _of_profile(self, j: int) -> dict[str, Any]:
        """It is preferred where it covers, since unlike the calibrated interval it was not tuned to this truth."""
        trial = self.profile
        if j not in trial.limits:
            return {}
        (lower, upper), coverage = trial.limits[j], self._performance(trial.replicates, j).coverage
        row = {"profile_lower": lower, "profile_upper": upper} | with_mcse("profile_coverage", coverage)
        stressed = self._performance(trial.stressed, j).coverage.value if trial.stressed else math.nan
        bears_stress = not trial.stressed or stressed >= self.claim.least
        row |= {} if bears_stress else {"profile_stressed": stressed}
        is_sound = self.claim.is_near(coverage) and bears_stress and lower <= upper and not self.failed_checks
        return row | {"use": "profile"} if is_sound else row

    def _why_no_interval(self, j: int) -> str | None:
        _, se, lower, _ = self.estimates[:, j]
        if self.targets.parameters.get(j) in self.fit.on_bounds:
            return "it sits on a bound"
        if se == 0:
            return "the model fixes its value"
        if se == np.inf:
            return "the data do not determine it"
        if np.isnan(lower):
            return "it has no standard error" if np.isnan(se) else "the method gave it no interval"
        return None

    def checks(self) -> pd.DataFrame:
        """The tests of the residuals. One that fails forbids the verdict `supported`.

        Examples
        --------
        >>> import simstudy as ss
        >>> audit = ss.fit("y ~ a + b*x", {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]}).audit(progress=False)
        >>> audit.checks()["check"].tolist()
        ['lack of fit', 'unequal variance', 'serial correlation', 'wild row']
        """
        rows = [(each.name, each.p_value, each.failed, each.finding) for each in self.residual_checks]
        return pd.DataFrame(rows, columns=["check", "p_value", "failed", "finding"])

    @property
    def _on_grid(self) -> Array:
        return self.estimates[:, len(self.targets.labels) :]

    @cached_property
    def _with_interval(self) -> list[int]:
        """The grid's points that have one."""
        _, se, lower, _ = self._on_grid
        return np.flatnonzero((se != 0) & ~np.isinf(se) & ~np.isnan(lower)).tolist()

    def _t(self, points: list[int]) -> Array:
        """Each refit's largest |error|/se at these points of the grid."""
        return reduce(np.maximum, [self.replicates[f"t[{j}]"] for j in points] or [np.full(self.reps, np.nan)])

    def _held(self, points: list[int], t: Array) -> Array:
        """Whether each refit's intervals held the truth at all of them."""
        if self.is_symmetric or not points:
            return within(t, self.replicates.get("quantile", np.nan))
        return reduce(np.minimum, [self.replicates[f"held[{j}]"] for j in points])

    def curve(self) -> pd.DataFrame:
        """How often each band held the whole curve.

        Returns
        -------
        DataFrame
            `multiplier` is a band's half-width in standard errors. The calibrated band holds the curve as often
            as the level says by construction, so it has no coverage here. A method with limits of its own has
            no multiplier, and its simultaneous band is not simulated.

        Examples
        --------
        >>> import simstudy as ss
        >>> audit = ss.fit("y ~ a + b*x", {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]}).audit(progress=False)
        >>> audit.curve()[["band", "multiplier"]][:2].round(2)
                   band  multiplier
        0     pointwise        4.30
        1  simultaneous        6.16
        """
        pointwise = simultaneous = np.nan
        if self.is_symmetric:
            pointwise, simultaneous = self.fit.quantile(self.level), self.fit.band_quantile(self.level)
        t = self._t(self._with_interval)
        coverages = [share(self._held(self._with_interval, t)), share(within(t, simultaneous)), UNDEFINED]
        return pd.DataFrame(
            {
                "band": ["pointwise", "simultaneous", "calibrated"],
                "multiplier": np.array([pointwise, simultaneous, calibrated_multiplier(t, self.level)]),
                "coverage": np.array([each.value for each in coverages]),
                "coverage_mcse": np.array([each.mcse for each in coverages]),
            }
        )

    def pointwise(self) -> pd.DataFrame:
        """Along the curve: the interval, its coverage, and the calibrated interval.

        Examples
        --------
        >>> import simstudy as ss
        >>> audit = ss.fit("y ~ a + b*x", {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]}).audit(progress=False)
        >>> bool(audit.pointwise()["coverage"].between(0.93, 0.97).all())
        True
        """
        estimate, se, _, _ = self._on_grid
        coverage, mcse, multiplier = np.full((3, len(se)), np.nan)
        for j in self._with_interval:
            t = self._t([j])
            covered = share(self._held([j], t))
            coverage[j], mcse[j], multiplier[j] = covered.value, covered.mcse, calibrated_multiplier(t, self.level)
        columns = [*self._on_grid, coverage, mcse, *around(estimate, se, np.where(se == 0, 0, multiplier))]
        names = [*COLUMNS, "coverage", "coverage_mcse", "calibrated_lower", "calibrated_upper"]
        # Side by side, because an input may share its name with a measure.
        inputs = self.fit.data.predictors.frame(self.targets.grid)
        return pd.concat([inputs, pd.DataFrame(np.transpose(columns), columns=names)], axis=1)
