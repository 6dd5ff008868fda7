"""The symmetric bootstrap-t: the delta method's standard error, with a multiplier found by simulation."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from simstudy.errors import InputError, whole
from simstudy.intervals.method import Answer, Intervals, Problem, Question, VarianceMethod
from simstudy.intervals.ranks import rank_of_level, upper_quantile
from simstudy.intervals.refitting import VALUES_AT_ONCE, noise_variance, refit
from simstudy.models.model import Batch
from simstudy.numerics.arrays import Array
from simstudy.numerics.draws import standard_normal
from simstudy.numerics.fits import NOT_FINITE, Fits


@dataclass(frozen=True, kw_only=True)
class Calibrated(VarianceMethod):
    """estimate ± c · se, where c is the level's quantile of |error|/se over `resamples` refits to ŷ + N(0, s²)."""

    resamples: int = 499
    title: ClassVar[str] = "the calibrated bootstrap-t"
    needs_residuals: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "resamples", whole("method.resamples", self.resamples, most=10**5))

    def check(self, question: Question) -> None:
        super().check(question)
        if question.level is not None:
            self._check_level(question.level)

    def _check_level(self, level: float) -> None:
        if rank_of_level(self.resamples, level) > self.resamples:
            raise InputError(
                f"{self.resamples} resamples cannot calibrate intervals at level {level:g}; "
                f"set `method.resamples` to at least {np.ceil(level / (1 - level) - 1e-6):.0f}."
            )

    def cost(self, question: Question, points: int) -> float:
        return 1 + self.resamples

    def intervals(self, problem: Problem, batch: Batch, fits: Fits) -> Answer:
        self._check_level(problem.level)
        wald, variance = problem.wald(fits), noise_variance(problem, batch, fits)
        estimate, se = _side_by_side(problem, wald, variance)
        multiplier = np.full(estimate.shape, np.nan)
        for index in np.flatnonzero((fits.status != NOT_FINITE) & np.isfinite(variance)).tolist():
            t = self._studentised(problem, batch, fits, index, estimate[index], variance[index] ** 0.5)
            multiplier[index] = upper_quantile(t, problem.level)
        half_width = np.where((se == 0) | np.isinf(se), 1.0, multiplier) * se
        lower, upper, m = estimate - half_width, estimate + half_width, fits.prediction.shape[1]
        at_points = replace(wald.at_points, limits=(lower[:, :m], upper[:, :m]))
        return Answer(at_points, wald.of_targets and replace(wald.of_targets, limits=(lower[:, m:], upper[:, m:])))

    @np.errstate(all="ignore")
    def _studentised(self, problem: Problem, batch: Batch, fits: Fits, index: int, truth: Array, s: float) -> Array:
        """|error|/se (m + k, R) of one replicate's refits; NaN where one gave no interval."""
        rng, n, m = batch.rng(f"calibrated {batch.wanted[index]}"), batch.y.shape[1], fits.prediction.shape[1]
        t, step = np.empty((len(truth), self.resamples)), max(1, VALUES_AT_ONCE // max(n, m))
        for first in range(0, self.resamples, step):
            noise = s * standard_normal(rng, (min(step, self.resamples - first), n + 1))
            refits = refit(problem, batch.branch(str(first)), fits, index, noise[:, :n], problem.targets is not None)
            estimate, se = _side_by_side(problem, problem.wald(refits), refits.multiplier)
            errors = estimate - truth
            if problem.is_prediction:  # each point is calibrated alone, so one new observation serves them all
                errors[:, :m] -= noise[:, n:]
            usable = np.isfinite(errors + se) & (refits.status != NOT_FINITE)[:, None]
            t[:, first : first + step] = np.where(usable, np.abs(errors) / se, np.nan).T
        return t


def _side_by_side(problem: Problem, wald: Answer, noise: Array) -> tuple[Array, Array]:
    """Estimates and standard errors (B, m + k): at the points, of a new observation if asked, then of the targets."""
    points: Intervals = wald.at_points
    se = np.sqrt(points.se**2 + noise[:, None]) if problem.is_prediction else points.se
    if wald.of_targets is None:
        return points.estimate, se
    return np.hstack([points.estimate, wald.of_targets.estimate]), np.hstack([se, wald.of_targets.se])
