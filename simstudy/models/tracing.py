"""From a Python function to an expression tree, by calling it with symbols that record NumPy's operations.

A symbol has no length, no items, no truth value and no number. So only a function that does the same
row-by-row arithmetic for all inputs and parameters can finish.
"""

import inspect
import math
import numbers
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from simstudy.expressions import Node
from simstudy.expressions.operations import COMPARISONS, OPERATIONS
from simstudy.expressions.tree import apply, constant, variable

_MOST_OPERATIONS = 250  # a longer trace is an unrolled loop, which would take long to compile

_LOGICAL = {f"{prefix}_{kind}": kind for prefix in ("logical", "bitwise") for kind in ("and", "or")}
_LOGICAL |= {"logical_not": "not", "invert": "not"}
_KINDS = {
    **{each.function.__name__: kind for kind, each in OPERATIONS.items() if isinstance(each.function, np.ufunc)},
    **{test.__name__: symbol for symbol, test in COMPARISONS.items()},
    **_LOGICAL,
    **{"power": "**", "fabs": "abs", "expit": "sigmoid", "erf": "erf", "erfc": "erfc"},
}


def _polyval(coefficients: Any, x: Any) -> Any:
    return reduce(lambda total, coefficient: total * x + coefficient, coefficients, 0.0)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, cut in ((a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum)):
        a = a if limit is None else cut(a, limit)
    return a


def _select(condlist: Any, choicelist: Any, default: Any = 0.0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


def _full_like(a: "Symbol", fill_value: Any, dtype: Any = float) -> "Symbol":
    return Symbol(a.tape, a.tape.node_of(fill_value), is_column=a.is_column).astype(dtype)


# NumPy's and scipy's other functions, in terms of those that a tree has.
_REWRITTEN: dict[str, Callable[..., Any]] = {
    "positive": lambda a: 1.0 * a,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1.0 / a,
    "exp2": lambda a: 2.0**a,
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "logaddexp": lambda a, b: np.maximum(a, b) + np.log1p(np.exp(np.minimum(a, b) - np.maximum(a, b))),
    "heaviside": lambda a, at_zero: np.where(a == 0, at_zero, a > 0),
    "logit": lambda a: np.log(a / (1 - a)),
    "ndtr": lambda a: 0.5 * a.tape.record("erfc", -a / math.sqrt(2)),
    **dict.fromkeys(("radians", "deg2rad"), lambda a: a * (math.pi / 180)),
    **dict.fromkeys(("degrees", "rad2deg"), lambda a: a * (180 / math.pi)),
    "polyval": _polyval,
    "clip": _clip,
    "select": _select,
    "copy": lambda a: a.copy(),
    "atleast_1d": lambda a: a if a.is_column else a.tape.refuse(),
    "full_like": _full_like,
    "zeros_like": lambda a, dtype=float: _full_like(a, 0.0, dtype),
    "ones_like": lambda a, dtype=float: _full_like(a, 1.0, dtype),
}


@dataclass
class _Tape:
    """What one trace has met. A refusal is remembered, since the function may catch it and go another way."""

    nodes: dict[Node, Node] = field(default_factory=dict)
    is_refused: bool = False

    def refuse(self) -> NoReturn:
        self.is_refused = True
        raise TypeError("This is not row-by-row arithmetic.")

    def node_of(self, value: Any) -> Node:
        if isinstance(value, Symbol) and value.tape is self:
            return value.node
        if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
            value = value.item()
        return constant(float(value)) if isinstance(value, numbers.Real) else self.refuse()

    def record(self, kind: str, *arguments: Any) -> "Symbol":
        node = apply(kind, *map(self.node_of, arguments))
        if len(self.nodes) > _MOST_OPERATIONS:
            self.refuse()
        is_column = any(isinstance(each, Symbol) and each.is_column for each in arguments)
        is_truth = kind in COMPARISONS or kind in _LOGICAL.values()
        if kind in ("where", "min", "max", "abs"):
            is_truth = all(map(_is_truth, arguments[-2:]))
        return Symbol(self, self.nodes.setdefault(node, node), is_column, is_truth)


def _is_truth(value: Any) -> bool:
    return value.is_truth if isinstance(value, Symbol) else isinstance(value, bool | np.bool_)


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for a column of numbers, or for one number that depends on the parameters."""

    def __init__(self, tape: _Tape, node: Node, is_column: bool, is_truth: bool = False) -> None:
        self.tape, self.node, self.is_column, self.is_truth = tape, node, is_column, is_truth

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, out: Any = None, **options: Any) -> Any:
        name, are_truths = ufunc.__name__, all(map(_is_truth, arguments))
        if are_truths:  # NumPy adds and multiplies them as truths
            name = {"add": "logical_or", "multiply": "logical_and"}.get(name, name)
        if method != "__call__" or options or (name.startswith(("bitwise", "invert")) and not are_truths):
            self.tape.refuse()
        result = self.tape.record(_KINDS[name], *arguments) if name in _KINDS else self._rewritten(name, arguments, {})
        if out is not None and not isinstance(out[0], Symbol):
            self.tape.refuse()
        if out is None or not out[0].is_column:  # += makes a new number, but changes an array
            return result
        out[0].node = result.node
        return out[0]

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where and len(arguments) == 3:
            return self.tape.record("where", *arguments)
        return self._rewritten(function.__name__, arguments, options)

    def _rewritten(self, name: str, arguments: Any, options: Any) -> Any:
        try:
            return _REWRITTEN[name](*arguments, **options)
        except (KeyError, TypeError):
            self.tape.refuse()

    def astype(self, dtype: Any) -> "Symbol":
        if not (np.dtype(dtype) == float or (self.is_truth and np.dtype(dtype) == int)):
            self.tape.refuse()
        return Symbol(self.tape, self.node, self.is_column)

    def copy(self) -> "Symbol":
        return Symbol(self.tape, self.node, self.is_column, self.is_truth)

    clip = _clip

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        self.tape.refuse()

    __bool__ = __float__ = __int__ = __index__ = __len__ = __iter__ = __array__ = _refuse
    __getitem__ = __setitem__ = __getattr__ = _refuse


class _NumPy:
    """NumPy, except that a symbol may be made an array: many functions begin so, and NumPy has no hook for it."""

    def __getattr__(self, name: str) -> Any:
        if name not in ("array", "asarray", "asanyarray"):
            return getattr(np, name)

        def convert(a: Any, dtype: Any = None, **options: Any) -> Any:
            if not isinstance(a, Symbol) or options:
                return getattr(np, name)(a, dtype, **options)
            return a.astype(dtype) if dtype is not None else a.copy() if name == "array" else a

        return convert


def _for_symbols(function: Callable[..., Any]) -> Callable[..., Any]:
    """A copy of the function that sees `_NumPy` in NumPy's place."""
    if not inspect.isfunction(function):
        return function
    scope = {name: _NumPy() if value is np else value for name, value in function.__globals__.items()}
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def trace(function: Callable[..., Any], inputs: Sequence[str], parameters: Sequence[str]) -> Node | None:
    """The tree of `function(*inputs, **parameters)`, or None if that is not row-by-row arithmetic."""
    tape, function = _Tape(), _for_symbols(function)
    columns = [Symbol(tape, variable(name), is_column=True) for name in inputs]
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*columns, **{name: Symbol(tape, variable(name), is_column=False) for name in parameters})
        root = tape.node_of(result)
    except Exception:  # a fault of the function's own shows when it is called with numbers
        return None
    return None if tape.is_refused else root
