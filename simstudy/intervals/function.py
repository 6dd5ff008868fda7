"""A user's function as an interval method."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, ClassVar

import numpy as np

from simstudy.engine.binding import Signature, Step
from simstudy.engine.streams import globals_borrowed
from simstudy.errors import InputError, unknown
from simstudy.intervals.method import Answer, Intervals, Method, Problem, Question
from simstudy.intervals.refitting import around
from simstudy.models import selection
from simstudy.models.inputs import as_users_x
from simstudy.models.model import Batch
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import NOT_FINITE, Fits
from simstudy.user_code import failure_text, seed_globals, warning_text

OFFERED = ("x", "y", "points", "predict", "parameters", "level", "interval", "rng")
_ROLES = ("estimate", "se", "lower", "upper")


@dataclass(frozen=True, kw_only=True)
class UsersFunction(Method):
    """`function` is called on each replicate, with those of the OFFERED arguments that it names.

    It returns "lower" and "upper", or "se"; "estimate" if that is not the model's own; and under "parameters",
    such a dict or a pair of limits for any parameter or derived quantity.
    """

    function: Callable[..., Any]
    keeps_estimate: ClassVar[bool] = False

    def check(self, question: Question) -> None:
        if question.is_fit:
            raise InputError(
                "A function serves as the `method` of a study only; call it on your data yourself, or give a "
                "built-in method or a subclass of `Method`."
            )

    def intervals(self, problem: Problem, batch: Batch, fits: Fits) -> Answer:
        rows, m = fits.prediction.shape
        with np.errstate(all="ignore"):
            own = np.hstack([fits.prediction, *([problem.targets.values(fits.theta)] if problem.targets else [])])
        table = np.full((len(_ROLES), *own.shape), np.nan)
        table[0], failure, warning = own, np.full(rows, None), np.full(rows, None)
        call = self._caller()
        with globals_borrowed():
            for index in np.flatnonzero(fits.status != NOT_FINITE).tolist():
                arguments = _arguments(problem, batch, batch.wanted[index])
                seed_globals(batch.rng(f"method globals {batch.wanted[index]}").integers(2**32, size=10))
                with warnings.catch_warnings(record=True, action="always") as log:
                    try:
                        table[:, index] = _read(call(arguments), own[index], problem)
                    except (Exception, SystemExit) as error:
                        failure[index] = failure_text(error)
                warning[index] = warning_text(log)
        at_points, of_targets = (
            Intervals(estimate, se**2, np.ones(rows), np.ones(rows), (lower, upper))
            for estimate, se, lower, upper in (table[..., :m], table[..., m:])
        )
        return Answer(at_points, of_targets if problem.targets else None, failure, warning if warning.any() else None)

    def _caller(self) -> Callable[[dict[str, Any]], Any]:
        """It gives each call its own copy of any option that could be changed."""
        every = inspect.signature(self.function).parameters
        takes_any = any(each.kind == each.VAR_KEYWORD for each in every.values())
        takes, function, options = Signature(frozenset(every), (), takes_any, False), self.function, {}
        if isinstance(function, partial):
            function, options = partial(function.func, *function.args), function.keywords
        bound = Step(function, {key: options[key] for key in options if key not in OFFERED}, takes).bound()
        return lambda arguments: bound(**takes.pick(arguments))


def _arguments(problem: Problem, batch: Batch, row: int) -> dict[str, Any]:
    setting, calls = problem.setting, count()
    design = np.asarray(setting.x if batch.x is None else batch.x[row % len(batch.x)])

    def fitted(x: Any, y: Any, points: Any) -> Fits:
        x, points = (_as_inputs(each, design.shape[1]) for each in (x, points))
        y = np.array(y, float, ndmin=2)
        if y.shape[1:] != (len(x),):
            raise ValueError(f"y must have one value for each of the {len(x)} rows of x, not shape {y.shape}")
        fitter = problem.fitter
        if setting.x is None or not (np.array_equal(x, design) and np.array_equal(points, setting.points)):
            model = problem.model.as_fitted(setting.target.domain, setting.n)[0]
            fitter = selection.bind(model, replace(setting, n=len(x), x=x, points=points))
        fits = fitter(Batch(y, batch.branch(f"method {row} fit {next(calls)}").rng))
        for reason in filter(None, () if fits.failure is None else fits.failure):
            raise RuntimeError(reason)
        for text in filter(None, () if fits.warning is None else fits.warning):
            warnings.warn(text, stacklevel=3)
        return fits

    def shaped(values: Array, fits: Fits, y: Any) -> Array:
        values = np.where((fits.status == NOT_FINITE)[:, None], np.nan, values)
        return values[0] if np.ndim(y) == 1 else values

    def predict(x: Any, y: Any, points: Any = setting.points) -> Array:
        fits = fitted(x, y, points)
        return shaped(fits.prediction, fits, y)

    def parameters(x: Any, y: Any) -> dict[str, Array]:
        if problem.targets is None:
            return {}
        fits = fitted(x, y, setting.points)
        return dict(zip(problem.names, shaped(problem.targets.values(fits.theta), fits, y).T, strict=True))

    return {
        "x": as_users_x(design).copy(),
        "y": batch.y[row].copy(),
        "points": as_users_x(setting.points).copy(),
        "predict": predict,
        "parameters": parameters,
        "level": problem.level,
        "interval": "prediction" if problem.is_prediction else "confidence",
        "rng": batch.rng(f"method {row}"),
    }


def _as_inputs(given: Any, inputs: int) -> Array:
    x = np.array(given, float, ndmin=1)
    x = x[:, None] if x.ndim == 1 and inputs == 1 else np.atleast_2d(x)
    if x.shape[1:] != (inputs,) or not len(x):
        raise ValueError(f"x and points need rows of {inputs} input(s), not shape {np.shape(given)}")
    return x


def _read(result: Any, own: Array, problem: Problem) -> Array:
    """The ROLES (4, m + k) at the points and then of the targets, whose estimates by the model are `own`."""
    if not isinstance(result, Mapping):
        raise ValueError(
            f'the method must return a dict with "lower" and "upper", or "se", not {type(result).__name__}'
        )
    table, m = np.full((len(_ROLES), len(own)), np.nan), len(problem.setting.points)
    table[0], of_targets = own, result.get("parameters", {})
    at_points = {key: each for key, each in result.items() if key != "parameters"}
    if at_points or not of_targets:
        table[:, :m] = _interval(at_points, own[:m], problem.level)
    if not isinstance(of_targets, Mapping):
        raise ValueError('"parameters" must be a dict of limits by name, as in {"k": (lower, upper)}')
    for name in of_targets if problem.names else ():
        if name not in (known := (*problem.names, *problem.model.parameters(problem.setting.points.shape[1]))):
            raise unknown("parameter", name, dict.fromkeys(known))
    for j, name in enumerate(problem.names, m):
        if (given := of_targets.get(name)) is not None:
            if not isinstance(given, Mapping) and np.shape(given) != (2,):
                raise ValueError(f"the limits of `{name}` must be (lower, upper), or a dict")
            given = given if isinstance(given, Mapping) else dict(zip(("lower", "upper"), given, strict=True))
            table[:, j : j + 1] = _interval(given, own[j : j + 1], problem.level)
    return table


def _interval(given: Mapping[str, Any], own: Array, level: float) -> list[Array]:
    """The ROLES, each (k,), from those that were returned."""
    found = {"estimate": own, "se": np.full(len(own), np.nan)}
    for role, returned in given.items():
        if role not in _ROLES:
            raise unknown("result of the method:", role, [*_ROLES, "parameters"])
        values = np.asarray(returned, float).squeeze()
        if values.shape not in ((), own.shape):
            raise ValueError(f'"{role}" must be one number or {len(own)}, not of shape {np.shape(returned)}')
        if np.isnan(values).any() or (role == "estimate" and np.isinf(values).any()):
            raise ValueError(f'"{role}" is not finite')
        found[role] = np.broadcast_to(values, own.shape)
    if ("lower" in given) != ("upper" in given) or not ("lower" in given or "se" in given):
        raise ValueError('the method must return "lower" and "upper", or "se"')
    if "lower" not in given:
        lower, upper = around(found["estimate"][None], found["se"][None] ** 2, level).lower_and_upper
        found |= {"lower": lower[0], "upper": upper[0]}
    if (found["se"] < 0).any():
        raise ValueError('"se" is negative')
    if (found["lower"] > found["upper"]).any():
        raise ValueError('"lower" is above "upper"')
    return [found[role] for role in _ROLES]
