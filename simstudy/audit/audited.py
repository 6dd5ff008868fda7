"""`Audit`: what the refits say about a fit's intervals."""

import os
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.analysis.decision import INCONCLUSIVE
from simstudy.audit import wording
from simstudy.audit.checks import Check
from simstudy.audit.fitted import Fit, interval
from simstudy.audit.judging import Standard, calibrated_quantile, coverage_of, target_measures, with_mcse
from simstudy.engine.cells import Columns
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import CONVERGED, NOT_FINITE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = (
    *("target", "kind", "estimate", "se", "lower", "upper", "coverage", "coverage_mcse", "width", "width_mcse"),
    *("var_ratio", "var_ratio_mcse", "n_failed", "verdict", "calibrated_lower", "calibrated_upper", "reason"),
)
_KINDS = ("parameter", "point", "derived")


@dataclass(frozen=True)
class Targets:
    """What was audited, in the order of the replicates' columns. `estimate` and `se` go on along the `curve`."""

    labels: list[str]
    kinds: list[str]
    estimate: Array
    se: Array
    at: Array  # (m, d)
    curve: Array  # (g, d)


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

    @cached_property
    def _standard(self) -> Standard:
        doubts = [f"the residuals show {check.name}" for check in self.failed_checks if check.name != "stated sigma"]
        doubts += [check.finding for check in self.failed_checks]
        doubts += ["the fit sits on a bound"] * bool(self.fit.on_bounds)
        doubts += ["the fit did not converge"] * (not self.fit.converged)
        return Standard(self.level, self.within, doubts[0] if doubts else None)

    def summary(self) -> pd.DataFrame:
        """One row per parameter, then per point, then per derived quantity.

        `coverage` is how often the interval `lower` to `upper` held the truth, `width` its mean width, and
        `var_ratio` the mean squared `se` over the real variance. `n_failed` refits gave no interval.
        """
        return self._summary.copy()

    @cached_property
    def _summary(self) -> pd.DataFrame:
        kinds = self.targets.kinds
        rows = [self._row(j) for j in sorted(range(len(kinds)), key=lambda j: _KINDS.index(kinds[j]))]
        return pd.DataFrame({name: [row.get(name, np.nan) for row in rows] for name in _COLUMNS})

    def _row(self, j: int) -> dict[str, Any]:
        label, kind, estimate = self.targets.labels[j], self.targets.kinds[j], self.targets.estimate[j]
        is_held = kind == "parameter" and label in self.fit.on_bounds
        se = np.float64(np.nan if is_held else self.targets.se[j])
        row: dict[str, Any] = {"target": label, "kind": kind}
        row |= {name: float(each) for name, each in interval(estimate, se, self.fit.quantile(self.level)).items()}
        if not 0 < se < np.inf:
            reasons = {0: "the model fixes its value", np.inf: "the data do not determine it"}
            reason = "it sits on a bound" if is_held else reasons.get(float(se), "it has no standard error")
            return row | {"verdict": INCONCLUSIVE, "reason": reason}
        refits = self.replicates
        row |= target_measures(refits[f"error {j}"], refits[f"se {j}"], refits["quantile"], self._standard)
        half_width = row["multiplier"] * se
        return row | {"calibrated_lower": estimate - half_width, "calibrated_upper": estimate + half_width}

    def checks(self) -> pd.DataFrame:
        """The tests of the residuals. One that fails forbids the verdict `supported`."""
        rows = [(each.name, each.p_value, each.failed, each.finding) for each in self.residual_checks]
        return pd.DataFrame(rows, columns=["check", "p_value", "failed", "finding"])

    @cached_property
    def _along(self) -> dict[int, Array]:
        """|error|/se at each point of the curve that has an interval."""
        se = self.targets.se[len(self.targets.labels) :]
        return {j: self.replicates[f"t {j}"] for j in range(len(se)) if 0 < se[j] < np.inf}

    @cached_property
    def _farthest(self) -> Array:
        """Each refit's largest |error|/se along the curve."""
        return reduce(np.maximum, list(self._along.values()) or [np.full(self.reps, np.nan)])

    def curve(self) -> pd.DataFrame:
        """How often each band held the whole curve. `multiplier` is its half-width in standard errors.

        The calibrated band holds it as often as the level says by construction, so it has no coverage here.
        """
        pointwise, simultaneous = self.fit.quantile(self.level), self.fit.band_quantile(self.level)
        bands: list[tuple[str, float, Any]] = [
            ("pointwise", pointwise, self.replicates["quantile"]),
            ("simultaneous", simultaneous, simultaneous),
        ]
        rows = [
            {"band": name, "multiplier": multiplier, **with_mcse("coverage", coverage_of(self._farthest, limit))}
            for name, multiplier, limit in bands
        ]
        calibrated = {"band": "calibrated", "multiplier": calibrated_quantile(self._farthest, self.level)}
        return pd.DataFrame([*rows, calibrated])

    def pointwise(self) -> pd.DataFrame:
        """Along the curve: the interval, its coverage, and the calibrated interval."""
        estimate, se = (each[len(self.targets.labels) :] for each in (self.targets.estimate, self.targets.se))
        rows = {
            j: with_mcse("coverage", coverage_of(t, self.replicates["quantile"]))
            | {"multiplier": calibrated_quantile(t, self.level)}
            for j, t in self._along.items()
        }
        measured = pd.DataFrame(list(rows.values()), list(rows), ["coverage", "coverage_mcse", "multiplier"], float)
        measured = measured.reindex(range(len(se)))
        calibrated = interval(estimate, se, np.where(se == 0, 0, measured.pop("multiplier")))
        parts = [
            self.fit.data.predictors.frame(self.targets.curve),
            pd.DataFrame(interval(estimate, se, self.fit.quantile(self.level))),
            measured,
            pd.DataFrame({f"calibrated_{side}": calibrated[side] for side in ("lower", "upper")}),
        ]
        return pd.concat(parts, axis=1)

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
