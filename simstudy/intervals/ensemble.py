"""An ensemble of fits to the same data from random starts (Lakshminarayanan et al., 2017)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from simstudy.errors import InputError, whole
from simstudy.intervals.method import Answer, Intervals, Method, Problem, Question
from simstudy.intervals.refitting import around, cost_of_noise, noise_variance
from simstudy.models import selection
from simstudy.models.estimator import Estimator
from simstudy.models.model import Batch
from simstudy.models.network import Network
from simstudy.models.nonlinear import NonlinearModel
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import NOT_FINITE, Fits

_SPREAD = 0.5  # of the logarithm of a random start, or of the start itself about 0


@dataclass(frozen=True, kw_only=True)
class Ensemble(Method):
    """The mean of `members` fits ± z times their standard deviation, which is 0 if every start ends at one fit."""

    members: int = 5
    title: ClassVar[str] = "an ensemble"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "members", whole("method.members", self.members, least=2, most=1000))

    def check(self, question: Question) -> None:
        """In a study any model will do, since a width of 0 is a finding there."""
        if question.is_fit and (question.has_targets or not isinstance(question.model, Network)):
            raise InputError(
                "An ensemble measures how a network's predictions depend on its start, and says nothing of other "
                "models or of parameters; use `method=bootstrap` or `profile`."
            )

    def cost(self, question: Question, points: int) -> float:
        return self.members + question.is_prediction * cost_of_noise(question.model.has_jacobian)

    def fit(self, problem: Problem, batch: Batch) -> Fits:
        """The first member. A model with a start of its own begins this one there."""
        return super().fit(replace(problem, fitter=_member_fitter(problem, moves_start=False)), batch)

    @np.errstate(all="ignore")
    def intervals(self, problem: Problem, batch: Batch, fits: Fits) -> Answer:
        members = [fits] * self.members
        if isinstance(problem.model, NonlinearModel | Estimator):
            fitter, others = _member_fitter(problem, moves_start=True), replace(batch, detail=False, lean=False)
            members[1:] = [fitter(others.branch(f"member {j}")) for j in range(1, self.members)]
        usable = np.array([each.status != NOT_FINITE for each in members])
        at_points, of_targets = _pooled([each.prediction for each in members], usable, problem.level), None
        if problem.targets:
            of_targets = _pooled([problem.targets.values(each.theta) for each in members], usable, problem.level)
        if problem.is_prediction:
            at_points = at_points.for_new_observations(noise_variance(problem, batch, fits))
        is_lone = usable[0] & (usable.sum(axis=0) < 2)
        failure = np.where(is_lone, "only one member of the ensemble has a finite fit", np.array(None))
        return Answer(at_points, of_targets, failure if is_lone.any() else None)


def _member_fitter(problem: Problem, moves_start: bool) -> Callable[[Batch], Fits]:
    """A fitter that starts anew with each stream of the batch."""
    model, setting = problem.model, problem.setting
    if isinstance(model, Estimator):
        return model.unseeded().bind(setting)
    if isinstance(model, Network):
        fitter = selection.bind(replace(model, start="random"), setting)
        return lambda batch: fitter(replace(batch, start=None))
    if not (moves_start and isinstance(model, NonlinearModel)):
        return problem.fitter
    starter, limits = model.starter(setting.target), model.limits(setting.points.shape[1])

    def from_random_starts(batch: Batch) -> Fits:
        start = starter(batch)[:, 0] if batch.start is None else batch.start
        moves = _SPREAD * batch.rng("starts").standard_normal((len(batch.y), start.shape[-1]))
        starts = np.clip(np.where(start == 0, moves, start * np.exp(moves)), *limits)
        return problem.fitter(replace(batch, start=starts))

    return from_random_starts


def _pooled(values: list[Array], usable: np.ndarray, level: float) -> Intervals:
    """From each member's values (B, k), where it is usable (members, B). Members that agree give exactly 0."""
    count = usable.sum(axis=0)[:, None]
    shifts = [np.where(ok[:, None], each - values[0], 0.0) for each, ok in zip(values, usable, strict=True)]
    mean = sum(shifts) / count
    squares = sum(ok[:, None] * (each - mean) ** 2 for each, ok in zip(shifts, usable, strict=True))
    return around(values[0] + mean, squares / (count - 1), level)
