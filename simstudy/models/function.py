"""A Python function as a model: traced to an expression if it can be, and otherwise differenced."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.expressions import Node, evaluate
from simstudy.models.calling import InOrder, adapt
from simstudy.models.codegen import compile_formula, feature_rows, seconds_per_formula_fit
from simstudy.models.differences import NO_VALUE, OnColumn, differenced, differenced_by_rows, native_fill
from simstudy.models.inputs import named_inputs
from simstudy.models.model import Batch, Curve, Fitter, Setting, Target
from simstudy.models.nonlinear import Compiled, NamedParameters
from simstudy.models.search import search_start
from simstudy.models.tracing import trace
from simstudy.numerics.arrays import Array, Integers
from simstudy.numerics.fits import Fits
from simstudy.numerics.quadrature import Quadrature, equally_weighted

_FORWARD_TOL = 1e-11  # a tighter tolerance needs better derivatives than forward differences
# Shares of a curve's range by which an ODE solver's values may depend on where it reports, and on where it stops.
_OUTPUT_ERROR, _STOPPING_ERROR = 1e-5, 3e-3
_CLOSE = 0.05  # of the sum of squares about the mean: a fit that leaves less is in the right valley
_filters_lock = threading.RLock()


@dataclass(frozen=True, kw_only=True)
class Function(NamedParameters):
    """`function(*inputs, **parameters)`, with one array for each input. `on` readies it for fitting.

    Row-by-row arithmetic becomes the tree `root`, and the function is not called again. Any other function may
    use its whole `column` (N, d), so it gets no other numbers: the last input of an x is then a position in it.
    A study needs other rows, so there `by_rows` finds out whether it `takes_any_rows`.
    """

    function: Callable[..., Any]
    names: tuple[str, ...]
    root: Node | None = field(default=None, repr=False)
    column: Array | None = field(default=None, repr=False, compare=False)
    takes_any_rows: bool = field(default=False, repr=False)

    @property
    def is_rowwise(self) -> bool:
        return self.root is not None or self.takes_any_rows

    @property
    def runs_in_python(self) -> bool:
        assert self.is_rowwise or self.column is not None
        return self.column is not None and not native_fill(self.function, self.names, self.column.shape[1])

    def parameters(self, inputs: int) -> tuple[str, ...]:
        return self.names

    def on(self, column: Array) -> "Function":
        """The model for these inputs (N, d). A trace counts only if it gives the function's own values there."""
        whole = replace(self, root=None, column=column, takes_any_rows=False)
        trials, inputs = whole._trials(), _input_names(column.shape[1])
        root = trace(getattr(self.function, "py_func", self.function), inputs, self.names)
        if root is not None and _agrees(root, named_inputs(column, inputs), self.names, trials):
            return replace(whole, root=root, column=None)
        complete = ~np.isnan(column).any(axis=1)
        if trials and not complete.all() and all(np.isnan(values[complete]).any() for _, values in trials):
            raise InputError(
                "The function is given its whole column, and a missing input there leaves other rows without "
                "a value; fill it in, or leave its row out with `where`."
            )
        with _quietly():
            if trials and (name := whole._on_column().rounded_parameter(*trials[min(1, len(trials) - 1)])):
                raise InputError(
                    f"The function does not change when `{name}` moves a little, as if it rounded its values or "
                    "worked in float32, so a fit could not leave its start; compute in float64, without rounding."
                )
        return whole

    def for_study(self, design: Callable[[], Array], domain: Array, stays_on_design: bool) -> "Function":
        column = design()
        with _quietly():
            try:
                model = self.on(column)
            except ValueError:  # perhaps at rows that do not ascend
                model, stays_on_design = replace(self, function=InOrder(self.function)).on(column), False
        found = model.by_rows()
        if found is None and not stays_on_design:
            raise InputError(
                "The function's value at a row depends on the other rows, as with normalising, filtering or an ODE "
                "that starts at the first row, so it has none beyond its own column; use a fixed design with "
                "`points=design`."
            )
        return found or model

    def by_rows(self) -> "Function | None":
        """The model for any rows, if parts of the column get the same values alone and in another order.

        An adaptive solver's last steps depend on where it stops, so the part without the top row may differ a little.
        """
        if self.is_rowwise:
            return self
        curve, trials = self._on_column(), self._trials()
        first, rows = curve.column[:, 0], np.arange(len(curve.column))
        top, low = first.argmax(), rows[(first <= np.median(first)) & (first < first.max())]
        parts = [np.union1d(each, top) for each in (*np.array_split(rows, 2), rows[1::2], rows[:0])]
        parts.append(np.random.default_rng(0).permutation(np.r_[rows, top]))
        checks = [(each, _OUTPUT_ERROR) for each in parts] + [(low, _STOPPING_ERROR)] * (len(low) > 0)
        for function in (self.function, InOrder(self.function)):
            with _quietly():
                if all(_is_same_on(replace(curve, function=function), trials, *check) for check in checks):
                    return replace(self, function=function, takes_any_rows=True)
        return None

    def _trials(self) -> list[tuple[Array, Array]]:
        """A few θ about the start, each with its values; more and wider ones until all rows have a value.

        If the function raises at all of them, so does this.
        """
        curve, trials, errors = self._on_column(), [], []
        start = np.array([self.start[name] if self.start else 1.0 for name in self.names], float)
        spreads = np.r_[0, 0.01, 0.3, np.linspace(1, 8, 30)]
        moves = np.random.default_rng(0).normal(size=(len(spreads), len(start))) * spreads[:, None]
        complete = ~np.isnan(curve.column).any(axis=1)
        for theta in np.clip(np.where(start == 0, moves, start * np.exp(moves)), *curve.bounds):
            try:
                with _quietly():
                    trials.append((theta, curve.call(theta)))
            except NO_VALUE as error:
                errors.append(error)
            if len(trials) + len(errors) >= 4 and any(np.isfinite(values[complete]).all() for _, values in trials):
                break
        if not trials and not (isinstance(errors[0], ArithmeticError) or str(errors[0]) == "math domain error"):
            raise errors[0]
        return trials

    def _on_column(self) -> OnColumn:
        assert self.column is not None
        return OnColumn(self.function, self.names, self.column, self.limits(self.column.shape[1]))

    def seconds_per_fit(self, n: int, inputs: int, redrawn: bool) -> float | None:
        if self.root is not None:
            return seconds_per_formula_fit(self.root, n)
        return None if self.runs_in_python else 2e-6 + 3e-8 * n * (len(self.names) + 1)

    def compiled(self, inputs: int) -> Compiled:
        if self.root is None:
            return self._differenced(None)
        return Compiled(compile_formula(self.root, self.names)[0], len(self.names), bounds=self.limits(inputs))

    def _differenced(self, steps: Array | None) -> Compiled:
        return (differenced_by_rows if self.takes_any_rows else differenced)(self._on_column(), steps)

    def features(self, x: Array, domain: Array) -> Array:
        if self.root is not None:
            inputs = named_inputs(x, _input_names(x.shape[-1]))
            return feature_rows(compile_formula(self.root, self.names)[1], inputs, x.shape[:-1])
        return np.swapaxes(x, -1, -2) if self.takes_any_rows else self._positions(x)[..., None, :]

    def _positions(self, x: Array) -> Array:
        """Those (..., n) in the column of the rows of x, which either end with them or are the column itself."""
        assert self.column is not None
        if x.shape[-1] == self.column.shape[1]:
            if x.shape[-2:] != self.column.shape or (x != self.column).any():
                raise InputError("The function uses its whole column, so it has no values at other rows.")
            return np.broadcast_to(np.arange(len(self.column), dtype=float), x.shape[:-1])
        rows = x[..., -1]
        assert ((rows >= 0) & (rows < len(self.column)) & (rows % 1 == 0)).all(), "x must end with positions"
        return rows

    def values(self, theta: Array, x: Array, domain: Array) -> Array:
        if self.root is not None:
            return super().values(theta, x, domain)
        with np.errstate(all="ignore"):
            if self.takes_any_rows:
                return replace(self._on_column(), column=x).values(theta)
            return self._on_column().values(theta)[self._positions(x).astype(int)]

    def quadrature(self, truth: Curve, domain: Array) -> Quadrature:
        return super().quadrature(truth, domain) if self.is_rowwise else equally_weighted(self._on_column().column)

    def model_set(self) -> None:
        return None

    @cached_property
    def _best_fits(self) -> dict[bytes, tuple[Array, float]]:
        """Not shared, since nothing short of its identity tells one function from another."""
        return {}

    def search(self, target: Target) -> Array:
        given = np.array([[self.start[name] for name in self.names]], float) if self.start else None
        if self.root is not None:
            return search_start(self, target, given)
        if given is not None and self.runs_in_python:  # at wild guesses it may take for ever, as a stiff ODE does
            own, mean = self.descend(target, given, 2000, 1e-22), np.average(target.y, weights=target.weights)
            if own.rss[0] <= _CLOSE * ((target.y - mean) ** 2 @ target.weights):
                return own.theta[0]
        model, target = self._with_positions(target)
        with _quietly():
            return search_start(_AtItsRows(model, target), replace(target, x=target.x[:, :-1]), given)

    def descend(self, target: Target, starts: Array, max_iter: int, tol: float) -> Fits:
        if self.root is not None:
            return super().descend(target, starts, max_iter, tol)
        model, target = self._with_positions(target)
        compiled = model._differenced(np.zeros(len(self.names)) if tol >= _FORWARD_TOL else None)
        return model._descend(compiled, target, starts, max_iter, tol)

    def _with_positions(self, target: Target) -> tuple["Function", Target]:
        """The same problem on a whole column, where each row of x ends with its position."""
        model = replace(self, column=target.x, takes_any_rows=False) if self.takes_any_rows else self
        inputs = target.x[:, : model._on_column().column.shape[1]]
        return model, replace(target, x=np.column_stack([inputs, model._positions(target.x)]))

    def bind(self, setting: Setting) -> Fitter:
        if self.root is not None:
            return super().bind(setting)
        starter = self.starter(setting.target)
        start = starter(Batch(setting.target.y[None]))[0, 0]
        steps = self._on_column().forward_steps(start) if self.tol >= _FORWARD_TOL else None
        return lambda batch: self._bind(self._differenced(steps), starter, setting)(batch)  # threads share a fitter


@dataclass(frozen=True, kw_only=True)
class CurveFunction(NamedParameters):
    """A curve `function(x, a, b)` as its user wrote it, before it is known how many inputs it has."""

    function: Callable[..., Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.function):
            raise InputError(f"`model.function` must be a function such as f(x, a, b), not {self.function!r}.")

    def of_inputs(self, inputs: int) -> Function:
        function, names = adapt(self.function, inputs, self.start)
        for name in self.bounds or ():
            if name not in names:
                raise unknown("parameter", name, names)
        settings = {each.name: getattr(self, each.name) for each in fields(NamedParameters)}
        model = Function(function=function, names=names, **settings)
        model.limits(inputs)  # checks the start and the bounds
        return model

    def for_study(self, design: Callable[[], Array], domain: Array, stays_on_design: bool) -> Function:
        return self.of_inputs(len(domain)).for_study(design, domain, stays_on_design)


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the function's warnings about parameters that we made up. Threads share the filters."""
    with _filters_lock, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


def _is_same_on(curve: OnColumn, trials: list[tuple[Array, Array]], rows: Integers, share: float) -> bool:
    """Whether these rows of the column, by themselves, get each trial's values, to a share of their range."""
    part = replace(curve, column=curve.column[rows])
    for theta, values in trials:
        if (finite := values[np.isfinite(values)]).size:
            tolerance = share * np.ptp(finite) + 1e-12 * np.abs(finite).max()
            try:
                if not np.allclose(part.call(theta), values[rows], rtol=0, atol=tolerance, equal_nan=True):
                    return False
            except Exception:  # it works on its whole column, so this is its answer
                return False
    return True


@dataclass(frozen=True)
class _AtItsRows:
    """A function of the whole column as the search sees it: at the target's rows, without positions to guess from."""

    model: Function
    target: Target
    is_rowwise = False

    def parameters(self, inputs: int) -> tuple[str, ...]:
        return self.model.names

    def limits(self, inputs: int) -> tuple[Array, Array]:
        return self.model.limits(inputs)

    def seconds_per_fit(self, n: int, inputs: int, redrawn: bool) -> None:
        return None

    def values_at(self, thetas: Array, x: Array) -> Array:
        """(k, n), for thetas (k, p)."""
        curve, rows = self.model._on_column(), self.target.x[:, -1].astype(int)
        return np.array([curve.values(theta)[rows] for theta in thetas])

    def descend(self, target: Target, starts: Array, max_iter: int, tol: float) -> Fits:
        return self.model.descend(replace(target, x=self.target.x), starts, max_iter, tol)


def _agrees(root: Node, inputs: dict[str, Array], names: tuple[str, ...], trials: list[tuple[Array, Array]]) -> bool:
    """Whether the tree gives the values of every trial, of which some are finite."""
    for theta, values in trials:
        traced = evaluate(root, inputs | dict(zip(names, theta, strict=True)))
        size = np.abs(values[np.isfinite(values)]).max(initial=0)
        if not np.allclose(traced, values, rtol=1e-9, atol=1e-12 * size, equal_nan=True):
            return False
    return any(np.isfinite(values).any() for _, values in trials)


def _input_names(inputs: int) -> list[str]:
    """Names that no parameter can have."""
    return [f"input {j}" for j in range(inputs)]
