"""A Python function as a model: traced to an expression if it can be, and otherwise differenced."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.expressions import Node, evaluate
from simstudy.models.codegen import compile_formula, feature_rows, seconds_per_formula_fit
from simstudy.models.differences import NO_VALUE, OnColumn, differenced, native_fill
from simstudy.models.inputs import named_inputs
from simstudy.models.model import Batch, Fitter, Setting, Target
from simstudy.models.nonlinear import Compiled, NamedParameters
from simstudy.models.search import search_start
from simstudy.models.tracing import trace
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import Fits

_FORWARD_TOL = 1e-11  # a tighter tolerance needs better derivatives than forward differences


@dataclass(frozen=True, kw_only=True)
class Function(NamedParameters):
    """`function(*inputs, **parameters)`, with one array for each input. `on` readies it for fitting.

    Row-by-row arithmetic becomes the tree `root`, and the function is not called again. Any other function may
    use its whole `column` (N, d), so it gets no other numbers: the last input of an x is then a position in it.
    """

    function: Callable[..., Any]
    names: tuple[str, ...]
    root: Node | None = field(default=None, repr=False)
    column: Array | None = field(default=None, repr=False, compare=False)

    @property
    def is_rowwise(self) -> bool:
        return self.root is not None

    @property
    def runs_in_python(self) -> bool:
        assert self.is_rowwise or self.column is not None
        return self.column is not None and not native_fill(self.function, self.names, self.column.shape[1])

    def parameters(self, inputs: int) -> tuple[str, ...]:
        return self.names

    def on(self, column: Array) -> "Function":
        """The model for these inputs (N, d). A trace counts only if it gives the function's own values there."""
        whole = replace(self, root=None, column=column)
        trials, inputs = whole._trials(), _input_names(column.shape[1])
        root = trace(getattr(self.function, "py_func", self.function), inputs, self.names)
        if root is not None and _agrees(root, named_inputs(column, inputs), self.names, trials):
            return replace(self, root=root, column=None)
        complete = ~np.isnan(column).any(axis=1)
        if trials and not complete.all() and all(np.isnan(values[complete]).any() for _, values in trials):
            raise InputError(
                "The function is given its whole column, and a missing input there leaves other rows without "
                "a value; fill it in, or leave its row out with `where`."
            )
        return whole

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
                with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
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
            return differenced(self._on_column(), None)
        return Compiled(compile_formula(self.root, self.names)[0], len(self.names), bounds=self.limits(inputs))

    def features(self, x: Array, domain: Array) -> Array:
        if self.root is not None:
            inputs = named_inputs(x, _input_names(x.shape[-1]))
            return feature_rows(compile_formula(self.root, self.names)[1], inputs, x.shape[:-1])
        assert self.column is not None
        rows = x[..., -1]
        assert ((rows >= 0) & (rows < len(self.column)) & (rows % 1 == 0)).all(), "x must end with positions"
        return rows[..., None, :]

    def values(self, theta: Array, x: Array, domain: Array) -> Array:
        if self.root is not None:
            return super().values(theta, x, domain)
        with np.errstate(all="ignore"):
            return self._on_column().values(theta)[x[:, -1].astype(int)]

    def best_fit(self, target: Target) -> tuple[Array, float]:
        """Not shared, since nothing short of its identity tells one function from another."""
        theta = self.search(target)
        return theta, float(self._squared_errors(theta, target) @ target.weights)

    def search(self, target: Target) -> Array:
        given = np.array([[self.start[name] for name in self.names]], float) if self.start else None
        if self.root is not None:
            return search_start(self, target, given)
        with warnings.catch_warnings(action="ignore"):  # of the function's, about parameters that we made up
            return search_start(_AtItsRows(self, target), replace(target, x=target.x[:, :-1]), given)

    def descend(self, target: Target, starts: Array, max_iter: int, tol: float) -> Fits:
        if self.root is not None:
            return super().descend(target, starts, max_iter, tol)
        compiled = differenced(self._on_column(), np.zeros(len(self.names)) if tol >= _FORWARD_TOL else None)
        return self._descend(compiled, target, starts, max_iter, tol)

    def bind(self, setting: Setting) -> Fitter:
        if self.root is not None:
            return super().bind(setting)
        curve, starter = self._on_column(), self.starter(setting.target)
        start = starter(Batch(setting.target.y[None]))[0, 0]
        steps = curve.forward_steps(start) if self.tol >= _FORWARD_TOL else None
        return lambda batch: self._bind(differenced(curve, steps), starter, setting)(batch)  # threads share a fitter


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
