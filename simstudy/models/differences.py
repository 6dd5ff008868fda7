"""A kernel for a function that can only be called: its derivatives come from differences.

A function that may use its whole column of N rows is always given all of it. The kernel's x then holds positions in
that column, and it hands the solver those rows of the result. One that is known to be row-wise is given x itself.
"""

import ctypes
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

from simstudy.errors import InputError
from simstudy.models.nonlinear import Compiled
from simstudy.numerics.arrays import Array, Integers
from simstudy.numerics.internals import FILL_SIGNATURE, doubles_at, fill_at
from simstudy.numerics.jit import jit_merged, kernel
from simstudy.numerics.problem import Kernel

_DIFFERENCING_ERROR = 1e-10  # a scaled singular value below this share of the largest is no evidence of rank
_ROOT_EPS = 2.0**-26
# How a function says that it has no value at some parameters. Any other exception is a fault in it.
NO_VALUE = (ArithmeticError, ValueError, RuntimeError, IndexError, AssertionError, MemoryError, Warning)

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # Python finds θ and the column in its own arrays
_ROWS_CALLBACK = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)


def five_point(function: Callable[[Array], Any], theta: Array, j: int, step: float) -> tuple[Array, Array]:
    """∂function/∂θⱼ with an error of order step⁴, and the two-point estimate's distance from it."""
    step = (theta[j] + step) - theta[j]
    move = step * (np.arange(len(theta)) == j)
    near = (function(theta + move) - function(theta - move)) / (2 * step)
    far = (function(theta + 2 * move) - function(theta - 2 * move)) / (4 * step)
    return near + (near - far) / 3, (near - far) / 3


def _forward(function: Callable[[Array], Array], theta: Array, j: int, step: float, values: Array) -> Array:
    step = (theta[j] + step) - theta[j]
    return (function(theta + step * (np.arange(len(theta)) == j)) - values) / step


def _derivative(function: Callable[[Array], Array], theta: Array, j: int, values: Array) -> Array:
    """The step grows until the change clears round-off, and shrinks where the function bends within it."""
    first = step = 1e-3 * (abs(theta[j]) or 1.0)
    size, may_grow = np.linalg.norm(values), True
    for _ in range(14):
        slope, error = five_point(function, theta, j, step)
        change = step * np.linalg.norm(slope)
        is_straight = step * np.linalg.norm(error) <= 1e-6 * change + 1e-13 * size
        if is_straight and step <= first and change <= 1e-4 * size:
            # Steps that clear a narrow peak find the same values on both sides, but not those at θ.
            one_sided = step * np.linalg.norm(_forward(function, theta, j, step, values))
            is_straight = one_sided <= 10 * change + 1e-12 * size
        if not is_straight:
            step, may_grow = step / 10, False
        elif may_grow and change <= 1e-4 * size:
            step *= 30
        else:
            return slope
    for sign in (1, -1):  # the function may exist on one side only
        if not np.isfinite(slope).all():
            slope = _forward(function, theta, j, sign * 1e-8 * (abs(theta[j]) or 1.0), values)
    return slope


def _without_noise(jacobian: Array) -> Array:
    """The Jacobian (p, n) without the directions that only the error of differencing gives it."""
    lengths = np.linalg.norm(jacobian, axis=1, keepdims=True)
    if not np.isfinite(lengths).all():
        return jacobian
    left, singular, right = np.linalg.svd(jacobian / np.where(lengths > 0, lengths, 1), full_matrices=False)
    is_real = singular > _DIFFERENCING_ERROR * singular[0]
    return jacobian if is_real.all() else lengths * ((left * (singular * is_real)) @ right)


class _StoppedShort(InputError):
    """Too few values, which is how an ODE solver says that it gave up at these parameters."""


@dataclass(frozen=True)
class OnColumn:
    """θ ↦ `function(*column.T, **θ)`, for one column (N, d)."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    column: Array
    bounds: tuple[Array, Array]

    def call(self, theta: Array) -> Array:
        """The values (N,). The function gets a copy of the column, which it may change."""
        values = self.function(*self.column.T.copy(), **dict(zip(self.names, theta, strict=True)))
        if np.shape(values) not in ((), (len(self.column),)):
            fault = _StoppedShort if np.ndim(values) == 1 and len(values) < len(self.column) else InputError
            raise fault(f"The function must give one number per row, not an array of shape {np.shape(values)}.")
        return np.broadcast_to(np.array(values, float), len(self.column))

    def values(self, theta: Array) -> Array:
        """NaN outside the bounds, and where the function has no value."""
        try:
            if (self.bounds[0] <= theta).all() and (theta <= self.bounds[1]).all():
                return self.call(theta)
        except _StoppedShort:
            pass
        except InputError:
            raise
        except NO_VALUE:
            pass
        return np.full(len(self.column), np.nan)

    def rounded_parameter(self, theta: Array, values: Array) -> str | None:
        """One that moves many of the values (N,) at θ in proportion, but few of those when it moves by a billionth."""
        for name, move in zip(self.names, np.diag(theta), strict=True):
            far, near, least = (self.values(theta + share * move) - values for share in (1e-2, 5e-3, 1e-9))
            is_moved = (np.abs(far) > 1e-5 * np.abs(values)) & (np.abs(far - 2 * near) < 0.2 * np.abs(far))
            if is_moved.sum() >= max(3, len(values) / 10) and (least[is_moved] == 0).mean() > 0.6:
                return name
        return None

    def linearised(self, theta: Array) -> Array:
        """The Jacobian, to about ten digits, and then the values (p + 1, N)."""
        out = np.full((len(theta) + 1, len(self.column)), np.nan)
        out[-1] = self.values(theta)
        if (finite := np.isfinite(out[-1])).any():
            slopes = [
                _derivative(lambda at: self.values(at)[finite], theta, j, out[-1, finite]) for j in range(len(theta))
            ]
            out[:-1, finite] = _without_noise(np.array(slopes))
        return out

    @np.errstate(all="ignore")
    def forward_steps(self, theta: Array) -> Array | None:
        """The steps (p,) whose forward differences come closest to the Jacobian at θ.

        None if even those would change a standard error by a part in a thousand.
        """
        out = self.linearised(theta)
        finite = np.isfinite(out[-1])
        jacobian, values = out[:-1, finite], out[-1, finite]
        lengths = np.linalg.norm(jacobian, axis=1)
        if not (np.isfinite(lengths) & (lengths > 0)).all():
            return None
        steps = np.outer(np.linalg.norm(values) / lengths, np.logspace(-10, -4, 7))
        errors = np.empty(steps.shape)
        for (j, k), step in np.ndenumerate(steps):
            slope = _forward(lambda at: self.values(at)[finite], theta, j, step, values)
            errors[j, k] = np.nan_to_num(np.linalg.norm(slope - jacobian[j]) / lengths[j], nan=np.inf)
        if not errors.min(axis=1).max() < 1e-3 * np.linalg.svd(jacobian / lengths[:, None], compute_uv=False)[-1]:
            return None
        return steps[np.arange(len(theta)), errors.argmin(axis=1)]


def differenced(curve: OnColumn, steps: Array | None) -> Compiled:
    """The kernel, with memory of its own, and so for one thread.

    With `steps` (p,) it takes forward differences, where a step of 0 stands for √ε |θ|. Without, `linearised`.
    """
    p, n = len(curve.names), len(curve.column)
    state = np.array([np.full(p, np.nan), np.zeros(p) if steps is None else steps, *curve.bounds])
    rows, inputs = np.empty((p + 1, n)), curve.column.T.copy()
    faults: list[BaseException] = []
    native = None if steps is None else native_fill(curve.function, curve.names, len(inputs))
    fill = native.ctypes if native else _CALLBACK(_python_fill(curve, state[0], rows, faults, steps is not None))
    addresses = ctypes.cast(fill, ctypes.c_void_p).value or 0, *(each.ctypes.data for each in (state, rows, inputs))
    shape = (*addresses, n, int(steps is not None))
    return Compiled(_kernel(), p, shape, bounds=curve.bounds, memory=(native, fill, state, rows, inputs), faults=faults)


def _python_fill(
    curve: OnColumn, theta: Array, rows: Array, faults: list[BaseException], is_forward: bool
) -> Callable[[int], None]:
    """What fills the row at an address with the values at θ, or else all the rows.

    After a fault, the fits that remain fail at once.
    """
    function, names, inputs = curve.function, curve.names, list(curve.column.T.copy())
    row_at = {row.ctypes.data: row for row in rows}
    in_order, copy = _takes_in_order(function, names, len(inputs)), np.ndarray.copy
    positions, read = range(len(theta)), theta.__getitem__  # quicker than iterating over an array

    def fill(address: int) -> None:
        values = row_at[address]
        try:
            if faults:
                values[...] = np.nan
            elif not is_forward:
                rows[...] = curve.linearised(theta.copy())
            elif in_order:
                values[...] = function(*map(copy, inputs), *map(read, positions))
            else:
                values[...] = function(*map(copy, inputs), **dict(zip(names, map(read, positions), strict=True)))
        except BaseException as error:
            values[...] = np.nan
            _note_fault(error, faults)

    return fill


def differenced_by_rows(curve: OnColumn, steps: Array | None) -> Compiled:
    """As `differenced`, for a row-wise function, whose kernel takes any x (d, n) in place of the curve's column."""
    p, d = len(curve.names), curve.column.shape[1]
    state = np.array([np.zeros(p), np.zeros(p) if steps is None else steps, *curve.bounds, np.zeros(p)])
    faults: list[BaseException] = []

    def fill(out: int, _: int, x: int, n: int) -> None:
        """The values at θ; or, without steps, all the rows of `out`, whose length the kernel has left in the state."""
        rows = _view(out, p + 1, int(state[4, 0]))[:, :n] if steps is None else _view(out, 1, n)
        try:
            if faults:
                rows[...] = np.nan
            elif steps is None:
                rows[...] = replace(curve, column=_view(x, d, n).T).linearised(state[0].copy())
            else:
                rows[...] = curve.function(*_view(x, d, n).copy(), **dict(zip(curve.names, state[0], strict=True)))
        except BaseException as error:
            rows[...] = np.nan
            _note_fault(error, faults)

    native = None if steps is None else native_fill(curve.function, curve.names, d)
    pointer = native.ctypes if native else _ROWS_CALLBACK(fill)
    shape = ctypes.cast(pointer, ctypes.c_void_p).value or 0, state.ctypes.data, int(steps is not None)
    return Compiled(_rows_kernel(), p, shape, bounds=curve.bounds, memory=(native, pointer, state), faults=faults)


def _view(address: int, rows: int, length: int) -> Array:
    memory = (ctypes.c_double * (rows * length)).from_address(address)
    return np.frombuffer(memoryview(memory)).reshape(rows, length)


def _note_fault(error: BaseException, faults: list[BaseException]) -> None:
    if isinstance(error, InputError) or not isinstance(error, NO_VALUE):
        faults.append(error)


def _takes_in_order(function: Callable[..., Any], names: tuple[str, ...], inputs: int) -> bool:
    """Whether the parameters can be passed by position, which is quicker."""
    if not inspect.isfunction(function):
        return False
    return function.__code__.co_varnames[inputs : function.__code__.co_argcount][: len(names)] == names


def native_fill(function: Any, names: tuple[str, ...], inputs: int) -> Any:
    """A C function that calls a numba function with no Python between; None for any other function."""
    return _native_fill(function, names, inputs) if is_jitted(function) else None


@lru_cache(maxsize=64)
def _native_fill(function: Any, names: tuple[str, ...], inputs: int) -> Any:
    arguments = list(inspect.signature(function.py_func).parameters.values())[inputs:]
    # The names come from the function's signature, and so are identifiers.
    given = [f"{each.name}=theta[{names.index(each.name)}]" for each in arguments if each.name in names]
    columns = [f"x[{j}].copy()" for j in range(inputs)]
    source = f"""
def fill(out, theta, column, n):
    x, values = carray(column, ({inputs}, n)), carray(out, n)
    try:
        result = function({", ".join(columns + given)})
        for t in range(n):
            values[t] = result[t] if len(result) == n else nan
    except Exception:
        for t in range(n):
            values[t] = nan
"""
    scope = {"function": function, "carray": numba.carray, "nan": math.nan}
    exec(source, scope)
    try:
        return numba.cfunc(FILL_SIGNATURE)(scope["fill"])
    except numba.core.errors.NumbaError:  # one in object mode, say, which is called through Python
        return None


@jit_merged
def _row(address: int, i: int, length: int) -> Any:
    """A pointer to row i of the matrix at an address."""
    return doubles_at(address + 8 * i * length)


@jit_merged
def _forward_differences(
    fill: int, theta: Array, state_at: int, column_at: int, n: int, rows_at: int, length: int
) -> None:
    """Fill the first n entries of p rows of that `length` with slopes, given the values in the row after them."""
    p = len(theta)
    at, steps, values = _row(state_at, 0, p), _row(state_at, 1, p), _row(rows_at, p, length)
    lower, upper = _row(state_at, 2, p), _row(state_at, 3, p)
    for j in range(p):
        step = max(steps[j], 1e-13 * abs(at[j])) if steps[j] else _ROOT_EPS * (abs(at[j]) if at[j] else 1.0)
        at[j] = at[j] + step if at[j] + step <= upper[j] else max(at[j] - step, lower[j])
        slopes, per_step = _row(rows_at, j, length), 1.0 / (at[j] - theta[j])
        fill_at(fill, slopes, at, doubles_at(column_at), n)
        at[j] = theta[j]
        for t in range(n):
            slopes[t] = (slopes[t] - values[t]) * per_step


@cache
def _rows_kernel() -> Kernel:
    return kernel(_by_differences_on_rows, exact=True)


def _by_differences_on_rows(theta: Array, x: Array, shape: Integers, out: Array) -> None:
    """`shape` is from `differenced_by_rows`."""
    fill, state_at, is_forward = shape
    p, n, length = len(theta), x.shape[1], out.shape[1]
    at, x_at, out_at = _row(state_at, 0, p), numba.int64(x.ctypes.data), numba.int64(out.ctypes.data)
    for j in range(p):
        at[j] = theta[j]
    _row(state_at, 4, p)[0] = length
    fill_at(fill, _row(out_at, p if is_forward else 0, length), at, doubles_at(x_at), n)
    if is_forward:
        _forward_differences(fill, theta, state_at, x_at, n, out_at, length)


@cache
def _kernel() -> Kernel:
    return kernel(_by_differences, exact=True)


def _by_differences(theta: Array, x: Array, shape: Integers, out: Array) -> None:
    """`shape` is from `differenced`. The rows at the last θ are kept, since a fit ends by asking for them again."""
    fill, state_at, rows_at, column_at, n, is_forward = shape
    p = len(theta)
    at, values = _row(state_at, 0, p), _row(rows_at, p, n)
    is_new = False
    for j in range(p):
        is_new |= at[j] != theta[j]
        at[j] = theta[j]
    if is_new:
        fill_at(fill, values, at, doubles_at(column_at), n)
    if is_new and is_forward:
        _forward_differences(fill, theta, state_at, column_at, n, rows_at, n)
    for j in range(p + 1):
        source = _row(rows_at, j, n)
        for t in range(x.shape[1]):
            out[j, t] = source[int(x[0, t])]
