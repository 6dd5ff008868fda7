"""Split conformal prediction (Lei et al., 2018)."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from simstudy.errors import InputError, number
from simstudy.intervals.method import Answer, Intervals, Method, Problem, Question
from simstudy.intervals.ranks import upper_quantile
from simstudy.intervals.refitting import fit_without, shuffled
from simstudy.models.model import Batch
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import Fits


@dataclass(frozen=True)
class _SplitFits(Fits):
    held_out_residuals: Array = field(kw_only=True)  # (B, k)


@dataclass(frozen=True, kw_only=True)
class Conformal(Method):
    """ŷ ± the ⌈(k + 1) level⌉-th smallest |residual| of k rows, a random share `holdout`, that the fit leaves out.

    If there is no such residual the limits are infinite. Other targets get that fit's estimates, without limits.
    """

    holdout: float = 0.5
    title: ClassVar[str] = "split conformal prediction"
    keeps_estimate: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        number("method.holdout", self.holdout, above=0, below=1)

    def _held_out(self, n: int) -> int:
        return int(self.holdout * n + 1e-9)

    def check(self, question: Question) -> None:
        if not question.is_prediction:
            raise InputError(
                "Conformal intervals hold a new observation, not the mean or a parameter; use them "
                "with `interval=prediction`, or use `method=bootstrap`."
            )
        if not 0 < self._held_out(question.n) < question.n:
            raise InputError(
                f"`method.holdout`={self.holdout:g} of {question.n} rows leaves none to calibrate on, or none "
                "to fit; change it, or raise `n`."
            )

    def cost(self, question: Question, points: int) -> float:
        """Even on a fixed design, the replicates share no factorisation."""
        alone, shared = (question.model.seconds_per_fit(question.n, question.inputs, each) for each in (True, False))
        return 2 * alone / shared if alone and shared else 2

    def fit(self, problem: Problem, batch: Batch) -> Fits:
        held_out = shuffled(batch, "conformal")[:, : self._held_out(batch.y.shape[1])]
        fits, residuals = fit_without(problem, batch, held_out)
        return _SplitFits(**vars(fits), held_out_residuals=residuals)

    def intervals(self, problem: Problem, batch: Batch, fits: Fits) -> Answer:
        assert isinstance(fits, _SplitFits)
        # A row at which the fit has no value is missed by any finite interval.
        misses = np.where(np.isnan(fits.held_out_residuals), np.inf, np.abs(fits.held_out_residuals))
        half_width = upper_quantile(misses, problem.level)[:, None]
        half_width[np.isnan(half_width)] = np.inf
        with np.errstate(all="ignore"):
            at_points = Intervals.between(fits.prediction, fits.prediction - half_width, fits.prediction + half_width)
            return Answer(at_points, Intervals.lacking(problem.targets.values(fits.theta)) if problem.targets else None)
