"""Everything an expression may do, with its derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Operation:
    """A NumPy function, and its derivative in each argument (`a`, `b`, `c`) given its value `v`."""

    function: Callable[..., Any]
    derivatives: tuple[str, ...]


def _erf(a: Any) -> Any:
    from scipy.special import erf

    return erf(a)


def _erfc(a: Any) -> Any:
    from scipy.special import erfc

    return erfc(a)


def _as_number(test: Callable[..., Any]) -> Callable[..., Any]:
    """Truth values are 0.0 and 1.0, so that (x > 1) - (x > 2) is arithmetic."""
    return lambda *arguments: 1.0 * test(*arguments)


def _chain(a: Any, b: Any) -> Any:
    product = np.multiply(a, b)
    return np.where(np.isnan(product), 0.0, product)


FUNCTIONS = {
    "exp": Operation(np.exp, ("v",)),
    "expm1": Operation(np.expm1, ("v + 1",)),
    "log": Operation(np.log, ("1/a",)),
    "log1p": Operation(np.log1p, ("1/(1 + a)",)),
    "log2": Operation(np.log2, ("1/(a*log(2))",)),
    "log10": Operation(np.log10, ("1/(a*log(10))",)),
    "sqrt": Operation(np.sqrt, ("0.5/v",)),
    "sin": Operation(np.sin, ("cos(a)",)),
    "cos": Operation(np.cos, ("-sin(a)",)),
    "tan": Operation(np.tan, ("1 + v*v",)),
    "arcsin": Operation(np.arcsin, ("1/sqrt(1 - a*a)",)),
    "arccos": Operation(np.arccos, ("-1/sqrt(1 - a*a)",)),
    "arctan": Operation(np.arctan, ("1/(1 + a*a)",)),
    "arctan2": Operation(np.arctan2, ("b/(a*a + b*b)", "-a/(a*a + b*b)")),
    "sinh": Operation(np.sinh, ("cosh(a)",)),
    "cosh": Operation(np.cosh, ("sinh(a)",)),
    "tanh": Operation(np.tanh, ("1 - v*v",)),
    "arcsinh": Operation(np.arcsinh, ("1/sqrt(1 + a*a)",)),
    "sigmoid": Operation(lambda a: 1 / (1 + np.exp(-a)), ("v*sigmoid(-a)",)),
    "erf": Operation(_erf, ("2/sqrt(pi)*exp(-a*a)",)),
    "abs": Operation(np.abs, ("sign(a)",)),
    "sign": Operation(np.sign, ("0",)),
    "floor": Operation(np.floor, ("0",)),
    "ceil": Operation(np.ceil, ("0",)),
    "min": Operation(np.minimum, ("a <= b", "a > b")),
    "max": Operation(np.maximum, ("a >= b", "a < b")),
    "where": Operation(np.where, ("0", "a != 0", "a == 0")),
}

ALIASES = {
    "ln": "log",
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "atan2": "arctan2",
    "asinh": "arcsinh",
    "expit": "sigmoid",
    "ifelse": "where",
    "minimum": "min",
    "maximum": "max",
    "pow": "**",
}

COMPARISONS = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}

OPERATIONS = {
    **FUNCTIONS,
    **{symbol: Operation(_as_number(test), ("0", "0")) for symbol, test in COMPARISONS.items()},
    "+": Operation(np.add, ("1", "1")),
    "-": Operation(np.subtract, ("1", "-1")),
    "*": Operation(np.multiply, ("b", "a")),
    "/": Operation(np.true_divide, ("1/b", "-v*(1/b)")),
    "**": Operation(np.float_power, ("b*a**(b - 1)", "v*log(a)")),
    "erfc": Operation(_erfc, ("-2/sqrt(pi)*exp(-a*a)",)),  # from traced functions
    "negative": Operation(np.negative, ("-1",)),
    "and": Operation(_as_number(np.logical_and), ("0", "0")),
    "or": Operation(_as_number(np.logical_or), ("0", "0")),
    "not": Operation(_as_number(np.logical_not), ("0",)),
    # The chain rule's product, in which 0·∞ is 0: the limit at a dose of zero or a saturated sigmoid.
    "chain": Operation(_chain, ("b", "a")),
}
