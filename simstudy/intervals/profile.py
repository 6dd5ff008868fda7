"""Profile-likelihood intervals."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import ClassVar

import numpy as np

from simstudy.errors import InputError, one_of
from simstudy.intervals.method import Answer, Intervals, Method, Problem, Question
from simstudy.models.codegen import compile_formula, feature_rows
from simstudy.models.differences import NO_VALUE
from simstudy.models.linear import LinearModel
from simstudy.models.model import Batch, Model
from simstudy.models.network import Network
from simstudy.models.nonlinear import Compiled, NonlinearModel
from simstudy.models.targets import Expression, Joined, Parameters, Points, Quantity
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import NOT_FINITE, Fits, VarianceRule
from simstudy.numerics.kernels import linear_kernel
from simstudy.numerics.profiling import Rows, callback_kernel, profile_limits

_ROUND_OFF = 1e-18  # a rise below this share of Σ w y² is lost in a sum of squares, and too small to show curvature
_CALLBACK = ctypes.CFUNCTYPE(None)
_NOT_FOUND = "the profile could not be followed to a limit"

_Kernel = tuple[Compiled, Array]  # with the rows (B or 1, k, m) that it reads


@dataclass(frozen=True, kw_only=True)
class Profile(Method):
    """The ψ at which the least RSS subject to g(θ) = ψ first reaches RSS·(1 + t²/df) (Bates and Watts, 1988).

    With `scale="known"` it is to reach RSS + z²·sigma². A limit stops at a bound, and is infinite where the data
    leave its side open. A new observation is one more row of the data, whose response is ψ.
    The standard errors are the delta method's.
    """

    scale: str = "unbiased"
    title: ClassVar[str] = "the profile likelihood"

    def __post_init__(self) -> None:
        one_of("method.scale", self.scale, ["unbiased", "known"])

    def check(self, question: Question) -> None:
        super().check(question)
        model = question.model
        if model.is_penalised or not isinstance(model, LinearModel | NonlinearModel):
            fault = "a penalised model or a spline does not"
        elif getattr(model, "select", None):
            fault = "a model with `select` does only for the size that it chose"
        elif getattr(model, "max_iter", None) == 0:
            fault = "a model with `max_iter=0` does not"
        else:
            return
        raise InputError(
            f"Intervals by {self.title} need a fit that minimises the sum of squares, which {fault}; "
            "use `method=delta` or `bootstrap`."
        )

    def cost(self, question: Question, points: int) -> float:
        model, inputs = question.model, question.inputs
        targets = len(model.parameters(inputs)) if question.has_targets else 0
        if _is_linear(model, inputs):
            return 1 + targets
        return 1 + (4 * targets + 2 * points if model.names_its_parameters else 10 * (targets + points))

    def rule(self, sigma: float) -> VarianceRule:
        return VarianceRule(self.scale, sigma)

    def fit(self, problem: Problem, batch: Batch) -> Fits:
        is_linear = _is_linear(problem.model, problem.setting.points.shape[1])
        return super().fit(problem, batch if is_linear else replace(batch, detail=True))

    def intervals(self, problem: Problem, batch: Batch, fits: Fits) -> Answer:
        wald, setting = problem.widened(problem.wald(fits), batch, fits), problem.setting
        is_linear = _is_linear(problem.model, setting.points.shape[1])
        at_points, of_targets = wald.at_points, wald.of_targets
        if not is_linear:
            points = _at(problem.model, setting.points[None], setting.target.domain)
            at_points = _profiled(at_points, [points], problem, batch, fits, problem.is_prediction)
        failure, warning = np.full(len(fits.rss), None), np.full(len(fits.rss), None)
        failure[_is_lost(at_points, fits).any(axis=1)] = _NOT_FOUND
        if problem.targets and of_targets:
            of_targets = _profiled(of_targets, list(_kernels(problem.targets, fits.theta)), problem, batch, fits)
            lost = _is_lost(of_targets, fits)
            for row in np.flatnonzero(lost.any(axis=1)):
                if problem.names:  # in a study, where dropping the replicate would bias the other targets
                    warning[row] = f"{_NOT_FOUND} of {', '.join(compress(problem.names, lost[row]))}"
                else:
                    failure[row] = _NOT_FOUND
        return Answer(at_points, of_targets, failure if failure.any() else None, warning if warning.any() else None)


def _is_lost(intervals: Intervals, fits: Fits) -> np.ndarray:
    """Where (B, k) a target should have limits, and lacks one."""
    has_scale = np.isfinite(fits.multiplier * intervals.quantile) & (fits.status != NOT_FINITE)
    return np.isnan(intervals.lower_and_upper).any(axis=0) & np.isfinite(intervals.estimate) & has_scale[:, None]


def _is_linear(model: Model, inputs: int) -> bool:
    """Whether the sum of squares is a quadratic without bounds, so that a linear target has the t interval."""
    return model.is_linear(inputs) and not np.isfinite(model.limits(inputs)).any()


def _profiled(
    wald: Intervals, targets: list[_Kernel], problem: Problem, batch: Batch, fits: Fits, is_prediction: bool = False
) -> Intervals:
    """The Wald intervals, with the profile's limits."""
    setting, y = problem.setting, batch.take(batch.y)
    x = setting.x[None] if batch.x is None and setting.x is not None else batch.take(np.asarray(batch.x))
    weights = batch.wanted_weights
    if weights is None:
        weights = np.ones((1, y.shape[1])) if setting.root_weights is None else setting.root_weights[None]
    rise = np.where(fits.status == NOT_FINITE, np.nan, wald.quantile**2 * fits.multiplier)
    is_exact = rise <= _ROUND_OFF * np.square(weights * y).sum(axis=1)
    rise[is_exact] = np.nan
    model, bounds = _at(problem.model, x, setting.target.domain), problem.model.limits(x.shape[2])
    options = {"is_prediction": is_prediction, "is_network": isinstance(problem.model, Network)}
    limits, first = np.array(wald.lower_and_upper), 0
    for target in targets:
        columns = slice(first, first := first + target[1].shape[2])
        if target[0].kernel is linear_kernel() and _is_linear(problem.model, x.shape[2]):
            continue
        with model[0].running(), target[0].running():
            found = profile_limits(_rows(*model), _rows(*target), y, weights, fits.theta, rise, bounds, **options)
        limits[:, ~is_exact, columns] = found[:, ~is_exact]
    return replace(wald, limits=(limits[0], limits[1]))


def _rows(compiled: Compiled, x: Array) -> Rows:
    return Rows(compiled.kernel, compiled.shape, compiled.scratch_rows, x)


def _at(model: Model, x: Array, domain: Array) -> _Kernel:
    """The curve at x (B or 1, m, d)."""
    if isinstance(model, NonlinearModel):
        return model.compiled(x.shape[2]), model.features(x, domain)
    assert isinstance(model, LinearModel)
    basis = LinearModel.features(model, x, domain)
    return Compiled(linear_kernel(), basis.shape[1]), basis


def _kernels(quantity: Quantity, thetas: Array) -> Iterator[_Kernel]:
    """A quantity's columns in order, compiled where they can be."""
    p = thetas.shape[1]
    if isinstance(quantity, Joined):
        for part in quantity.parts:
            yield from _kernels(part, thetas)
    elif isinstance(quantity, Points):
        yield _at(quantity.curve.model, quantity.x[None], quantity.curve.domain)
    elif isinstance(quantity, Expression) and np.array_equal(quantity.curve.reported, np.eye(p)):
        kernel, constants = compile_formula(quantity.root, quantity.curve.names)
        yield Compiled(kernel, p), feature_rows(constants, {}, (1, 1))
    else:
        with np.errstate(all="ignore"):
            gradients = quantity.gradients(thetas[:1])
        if isinstance(quantity, Parameters):
            yield Compiled(linear_kernel(), p), gradients[None]
        else:
            yield from (_in_python(quantity, column, p) for column in range(gradients.shape[-1]))


def _in_python(quantity: Quantity, column: int, p: int) -> _Kernel:
    """One column of any quantity. Where it has no value, the profile does not go."""
    shared = np.zeros(2 * p + 1)
    faults: list[BaseException] = []

    def fill() -> None:
        theta, shared[p:] = shared[None, :p].copy(), np.nan
        try:
            if not faults:
                shared[-1], shared[p:-1] = quantity.values(theta)[0, column], quantity.gradients(theta)[..., column]
        except BaseException as error:
            if isinstance(error, InputError) or not isinstance(error, NO_VALUE):
                faults.append(error)

    callback = _CALLBACK(fill)
    shape = ctypes.cast(callback, ctypes.c_void_p).value or 0, shared.ctypes.data
    return Compiled(callback_kernel(), p, shape, memory=(callback, shared), faults=faults), np.zeros((1, 0, 1))
