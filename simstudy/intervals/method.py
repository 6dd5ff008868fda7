"""What every interval method is given, and what it gives back."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from simstudy.errors import InputError, one_of
from simstudy.models.model import Batch, Fitter, Model, Setting
from simstudy.models.targets import Quantity
from simstudy.numerics.arrays import Array
from simstudy.numerics.delta import unit_variance_of
from simstudy.numerics.fits import Fits, VarianceRule, scaled_variance


@dataclass(frozen=True)
class Intervals:
    """For k targets in each of B fits: estimate ± quantile · se, unless `limits` says otherwise.

    The variance stays in two factors, of which fits often share the first, so that scoring need not multiply them.
    """

    estimate: Array  # (B, k)
    unit_variance: Array  # (B or 1, k); inf where the data leave a target open, NaN if the method gives none
    multiplier: Array  # (B,)
    quantile: Array  # (B,)
    limits: tuple[Array, Array] | None = None  # lower and upper (B, k)

    @classmethod
    def between(cls, estimate: Array, lower: Array, upper: Array) -> "Intervals":
        """Limits (B, k) that come with no standard error."""
        ones = np.ones(len(estimate))
        return cls(estimate, np.full((1, estimate.shape[1]), np.nan), ones, ones, (lower, upper))

    @classmethod
    def lacking(cls, estimate: Array) -> "Intervals":
        """Estimates (B, k) for which a method has no interval."""
        return cls.between(estimate, np.full(estimate.shape, np.nan), np.full(estimate.shape, np.nan))

    def first(self, count: int) -> "Intervals":
        limits = self.limits and (self.limits[0][:count], self.limits[1][:count])
        return Intervals(
            self.estimate[:count], self.unit_variance[:count], self.multiplier[:count], self.quantile[:count], limits
        )

    def with_variance(self, variance: Array) -> "Intervals":
        """The same estimates with other variances (B, k). What the data leave open stays open."""
        unit = np.where(np.isinf(self.unit_variance), np.inf, variance)
        return replace(self, unit_variance=unit, multiplier=np.where(np.isnan(self.multiplier), np.nan, 1.0))

    @cached_property
    def se(self) -> Array:
        return np.sqrt(scaled_variance(self.unit_variance, self.multiplier))

    @property
    def lower_and_upper(self) -> tuple[Array, Array]:
        return self.limits or self._around(self.se)

    def for_new_observations(self, noise_variance: Array) -> "Intervals":
        """estimate ± quantile · √(se² + s²), for s² (B,)."""
        return replace(self, limits=self._around(np.sqrt(self.se**2 + noise_variance[:, None])))

    @np.errstate(invalid="ignore")
    def _around(self, se: Array) -> tuple[Array, Array]:
        half_width = self.quantile[:, None] * se
        return self.estimate - half_width, self.estimate + half_width


@dataclass(frozen=True)
class Answer:
    """A method's intervals for a batch."""

    at_points: Intervals
    of_targets: Intervals | None = None
    failure: np.ndarray | None = None  # (B,) why a fit got none, or None
    warning: np.ndarray | None = None  # (B,)


@dataclass(frozen=True)
class Question:
    """What is asked of a method, as far as it is known before any data."""

    model: Model
    n: int
    inputs: int
    has_targets: bool = False  # parameters, or functions of them
    is_prediction: bool = False
    level: float | None = None  # if it is settled; a fit can be asked for any
    is_fit: bool = False  # to one real data set, and not in a study


@dataclass(frozen=True)
class Problem:
    """What all batches share: the model, with its design and points; the other targets; and the level."""

    model: Model  # whose θ the fits hold
    setting: Setting
    fitter: Fitter  # fits any batch, and predicts at the setting's points
    targets: Quantity | None = None
    level: float = 0.95
    is_prediction: bool = False  # the intervals at the points are to hold new observations
    names: tuple[str, ...] = ()  # of the targets, in a study

    def wald(self, fits: Fits) -> Answer:
        """estimate ± quantile · se for the mean and the targets, by the setting's variance rule."""
        rule = self.setting.rule
        scale = fits.multiplier, rule.quantile(fits.df, self.level)
        at_points = Intervals(fits.prediction, fits.unit_variance, *scale)
        if self.targets is None:
            return Answer(at_points)
        with np.errstate(all="ignore"):
            unit = unit_variance_of(fits, self.targets.gradients(fits.theta), rule.drop_null_space)
            return Answer(at_points, Intervals(self.targets.values(fits.theta), unit, *scale))

    def widened(self, answer: Answer, batch: Batch, fits: Fits) -> Answer:
        """Symmetric intervals for the mean, made to hold new observations if those are asked for."""
        if not self.is_prediction:
            return answer
        noise = replace(self.setting.rule, leverage_power=None).multiplier(fits.rss, fits.df, batch.observed)
        return replace(answer, at_points=answer.at_points.for_new_observations(noise))


@dataclass(frozen=True, kw_only=True)
class Method:
    """A subclass gives `intervals`, or only the `rule` by which a fit works out its own variances."""

    title: ClassVar[str] = "your own method"  # as in "intervals by the delta method"
    needs_residuals: ClassVar[bool] = False
    keeps_estimate: ClassVar[bool] = True  # it is surely the model's own fit to all the data

    def __post_init__(self) -> None:
        """Check the options."""

    def check(self, question: Question) -> None:
        """Refuse a pairing that makes no sense."""
        if not question.model.has_jacobian:
            raise InputError(
                f"Intervals by {self.title} need the model's derivatives, which an estimator does not give; "
                "use `method=bootstrap`, `ensemble`, `conformal` or `model`."
            )

    def cost(self, question: Question, points: int) -> float:
        """Roughly how many fits a replicate takes."""
        return 1

    def rule(self, sigma: float) -> VarianceRule:
        return VarianceRule()

    def fit(self, problem: Problem, batch: Batch) -> Fits:
        """The fits that `intervals` is given."""
        detail = batch.detail or self.needs_residuals or problem.targets is not None
        return problem.fitter(replace(batch, detail=detail, lean=batch.lean and not self.needs_residuals))

    def intervals(self, problem: Problem, batch: Batch, fits: Fits) -> Answer:
        """For the batch's wanted rows. `problem.fitter` refits, and `batch.rng` opens a stream."""
        return problem.widened(problem.wald(fits), batch, fits)


@dataclass(frozen=True, kw_only=True)
class VarianceMethod(Method):
    """One that works from a variance, which is infinite for what the data leave open.

    `null_space` is "infinite", or "drop" for the pseudo-inverse of Malmström's eq. 15.
    """

    null_space: str = "infinite"

    def __post_init__(self) -> None:
        one_of("method.null_space", self.null_space, ["infinite", "drop"])

    def rule(self, sigma: float) -> VarianceRule:
        return VarianceRule(drop_null_space=self.null_space == "drop")
