"""An estimator's own standard deviation."""

from dataclasses import dataclass, replace
from typing import ClassVar

from simstudy.errors import InputError, one_of
from simstudy.intervals.method import Answer, Method, Problem, Question
from simstudy.intervals.refitting import around, cost_of_noise, noise_variance
from simstudy.models.estimator import Estimator
from simstudy.models.model import Batch
from simstudy.numerics.fits import Fits


@dataclass(frozen=True, kw_only=True)
class ModelStd(Method):
    """ŷ ± z · std, from `predict(X, return_std=True)`.

    Only the estimator knows whether its std includes the noise, so it is scored as it stands. For one that does
    not, `add_noise` widens intervals for new observations by the cross-fitted residuals' mean square.
    """

    add_noise: bool = False
    title: ClassVar[str] = "the estimator's own standard deviation"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("method.add_noise", self.add_noise, [False, True])

    def check(self, question: Question) -> None:
        model = question.model
        if not isinstance(model, Estimator):
            raise InputError(
                "`method=model` asks an estimator for `predict(X, return_std=True)`, and this model is no "
                "estimator; its own standard errors are those of `method=delta`."
            )
        if not model.offers_std:
            raise InputError(
                f"`{type(model.estimator).__name__}` has no `predict(X, return_std=True)`, which `method=model` "
                "needs; use `method=bootstrap`, `ensemble` or `conformal`."
            )

    def cost(self, question: Question, points: int) -> float:
        return 1 + (self.add_noise and question.is_prediction) * cost_of_noise(has_jacobian=False)

    def fit(self, problem: Problem, batch: Batch) -> Fits:
        assert isinstance(problem.model, Estimator)
        return replace(problem.model, with_std=True).bind(problem.setting)(batch)

    def intervals(self, problem: Problem, batch: Batch, fits: Fits) -> Answer:
        intervals = around(fits.prediction, fits.unit_variance, problem.level)
        if problem.is_prediction:
            noise = noise_variance(problem, batch, fits) if self.add_noise else 0 * intervals.multiplier
            intervals = intervals.for_new_observations(noise)
        return Answer(intervals)
