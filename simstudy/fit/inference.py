"""An interval method, asked about the one data set of a fit."""

import hashlib
import logging
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.fit.observations import Observations
from simstudy.intervals.method import Intervals, Method, Problem, Question
from simstudy.models.mean_function import MeanFunction
from simstudy.models.model import Batch, Fitter, Model, Setting
from simstudy.models.nonlinear import NonlinearModel
from simstudy.models.targets import Parameters, Points, Quantity
from simstudy.numerics.arrays import Array
from simstudy.numerics.delta import unit_variance_of
from simstudy.numerics.fits import CONVERGED, NOT_FINITE, STATUS_MESSAGES, Fits, VarianceRule

log = logging.getLogger("simstudy")

COLUMNS = ("estimate", "se", "lower", "upper")


@dataclass(frozen=True)
class Estimates:
    """Of k targets. What the data do not determine has no estimate, and an infinite `se`."""

    block: Array  # (4, k), the COLUMNS
    is_symmetric: bool = True  # the limits are estimate ± quantile · se
    failure: str | None = None  # why the method gave none

    @classmethod
    def bare(cls, values: Array) -> "Estimates":
        return cls(np.vstack([values, np.full((3, len(values)), np.nan)]))

    @classmethod
    def of(cls, intervals: Intervals) -> "Estimates":
        values, se = intervals.estimate[0], intervals.se[0]
        block = np.array([values, se, *(side[0] for side in intervals.lower_and_upper)])
        block[1:, ~np.isfinite(values)] = np.nan
        if (is_open := np.isinf(block[1])).any():
            block[0, is_open] = np.nan
            if intervals.limits is None:
                block[2:, is_open] = [[-np.inf], [np.inf]]
        return cls(block, intervals.limits is None)


def refusal(method: Method, model: Model, data: Observations, **asked: Any) -> InputError | None:
    """Why the method cannot answer a `Question` about these data, if it cannot."""
    try:
        method.check(Question(model, len(data.y), data.x.shape[1], is_fit=True, **asked))
    except InputError as error:
        return error
    return None


@dataclass(frozen=True, eq=False)
class Inference:
    """Every table of a fit comes from here. Refits to resampled data are made once, and serve all of them."""

    data: Observations
    model: Model  # as it was asked for; the curve may hold an equivalent that is better conditioned
    curve: MeanFunction
    fits: Fits  # a batch of one
    method: Method
    seed: int
    _parameters: dict[float, Estimates] = field(default_factory=dict, init=False)  # by level
    _refits: dict[bytes, tuple[Array, np.ndarray]] = field(default_factory=dict, init=False)  # θ and status

    @property
    def has_intervals(self) -> bool:
        """A network that stops at its cap is still an estimator; a formula that does so is not at its fit."""
        return bool(self.fits.status[0] == CONVERGED) or not self.curve.takes_start

    @cached_property
    def rule(self) -> VarianceRule:
        return self.method.rule(1.0)

    def refusal(self, **asked: bool) -> InputError | None:
        return refusal(self.method, self.curve.model, self.data, **asked)

    def parameters(self, level: float) -> Estimates:
        """On a bound no standard error is valid, nor is an interval that crosses it."""
        if level not in self._parameters:
            found = self.of_targets(Parameters(self.curve), level)
            for name in self.curve.on_bounds(self.fits.theta[0]):
                j = self.curve.names.index(name)
                lowest, highest = (side[j] for side in self.curve.limits)
                is_inside = not found.is_symmetric and lowest <= found.block[2, j] and found.block[3, j] <= highest
                found.block[1 : 2 if is_inside else 4, j] = np.nan
            self._parameters[level] = found
        return self._parameters[level]

    @np.errstate(all="ignore")
    def of_targets(self, quantity: Quantity, level: float) -> Estimates:
        if not self.has_intervals or self.refusal(has_targets=True):
            return Estimates.bare(quantity.values(self.fits.theta)[0])
        return self._ask(self.fits, self.data.x[:1], quantity, level)

    @np.errstate(all="ignore")
    def at_points(self, x: Array, level: float, *, is_new: bool = False, is_prediction: bool = False) -> Estimates:
        """At x (m, d), of which some may be missing or outside the model's domain."""
        curve, block = self.curve.on_column(x) if is_new else self.curve, np.full((4, len(x)), np.nan)
        rows = np.flatnonzero(~np.isnan(x).any(axis=1))
        if not len(rows):
            return Estimates(block)
        block[0, rows], gradients = curve.evaluate(self.fits.theta[0], x[rows])
        is_finite = np.isfinite(block[0, rows]) & np.isfinite(gradients).all(axis=0)
        rows = rows[is_finite]
        if not (len(rows) and self.has_intervals) or self.refusal(is_prediction=is_prediction):
            return Estimates(block)
        if curve is self.curve:
            unit = unit_variance_of(self.fits, gradients[None, :, is_finite], self.rule.drop_null_space)
            fits = replace(self.fits, prediction=block[None, 0, rows], unit_variance=unit)
            found = self._ask(fits, x[rows], None, level, is_prediction)
        elif self.refusal(has_targets=True) or is_prediction:
            raise InputError(
                f"This function may use its whole column, so {self.method.title} gives intervals only at the "
                "data's own rows; call `predict` without new ones."
            )
        else:  # a function of the whole column is another curve on a new one, which no refit predicts
            found = self.of_targets(Points(curve, x[rows]), level)
        block[:, rows] = found.block
        return replace(found, block=block)

    def _ask(
        self, fits: Fits, points: Array, targets: Quantity | None, level: float, is_prediction: bool = False
    ) -> Estimates:
        """About the targets, or without any about the points, at which `fits` predicts."""
        data, model, method = self.data, self.curve.model, self.method
        setting = data.setting(self.curve.domain, points, self.rule)
        fitter: Fitter = partial(self._refit, setting)
        if not isinstance(model, NonlinearModel) and method.cost(Question(model, *data.x.shape), 1) > 1:
            fitter = model.bind(setting)  # a factorisation, with which a method can do without refits
        batch = Batch(data.y[None], self._stream)

        def as_solved(asked: Batch) -> Fits:
            """Unless the method fits in a way of its own, as to half of the rows."""
            return fits if asked.asks_same_fit(batch) else fitter(asked)

        own = method.fit(Problem(model, setting, as_solved, targets, level, is_prediction), batch)
        answer = method.intervals(Problem(model, setting, fitter, targets, level, is_prediction), batch, own)
        if answer.warning is not None and answer.warning[0]:
            log.warning(answer.warning[0])
        if targets is None:
            found = Estimates.of(answer.at_points)
        else:
            found = Estimates.of(answer.of_targets or Intervals.lacking(targets.values(fits.theta)))
        reason = STATUS_MESSAGES[NOT_FINITE] if own.status[0] == NOT_FINITE else None
        if answer.failure is not None:
            reason = answer.failure[0] or reason
        if not reason:
            return found
        if not np.isnan(found.block[2:]).any():  # otherwise the method has marked the limits that it lacks
            found.block[2:] = np.nan
        failure = f"Intervals by {method.title} are missing: {str(reason).rstrip('.')}."
        log.warning(failure)
        return replace(found, failure=failure)

    def _stream(self, purpose: str) -> np.random.Generator:
        """The wild bootstrap has the seed's own stream, and any other purpose a child of it."""
        key = () if purpose == "bootstrap 0" else tuple(purpose.encode())
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    def _refit(self, setting: Setting, batch: Batch) -> Fits:
        """Data that an iterative fit has met before, from the same start, are only evaluated at its solution."""
        model = self.curve.model
        if not isinstance(model, NonlinearModel) or batch.start is None:
            return model.bind(setting)(batch)
        given = hashlib.sha256(repr(batch.rows).encode())
        for each in (batch.y, batch.x, batch.start, batch.root_weights):
            given.update(b"none" if each is None else each.tobytes())
        if (key := given.digest()) not in self._refits:
            solved = model.bind(replace(setting, points=self.data.x[:1]))(replace(batch, detail=False, lean=False))
            self._refits[key] = solved.theta, solved.status
        theta, status = self._refits[key]
        start = np.zeros((len(batch.y), theta.shape[1]))
        start[batch.wanted] = theta
        return replace(replace(model, max_iter=0).bind(setting)(replace(batch, start=start)), status=status)
