"""From an expression tree to a compiled kernel.

The source holds only numbers, operations from the whitelist and names made here: never a user's text.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from simstudy.expressions import Node, evaluate, gradient, walk
from simstudy.expressions.derivatives import dependents
from simstudy.expressions.operations import COMPARISONS
from simstudy.numerics.arrays import Array
from simstudy.numerics.jit import import_generated
from simstudy.numerics.problem import Kernel

_HEADER = """\
import math

import numpy as np
from numpy import inf, nan

from simstudy.numerics.elementary import arctan, chain, cos, each, each_pair, exp, log, power, sigmoid, sin, tanh
from simstudy.numerics.elementary import whole_power
from simstudy.numerics.jit import kernel
from simstudy.numerics.vectors import LANES, broadcast, floor, load_cut, sqrt, store, where


def formula(theta, x, shape, out):"""

# Operations at which a last bit can make a great change.
_JUMPS = {"floor", "ceil", "sign", "where", "not", "and", "or", *COMPARISONS}

# Any other function is NumPy's, lane by lane.
_SOURCE = {
    **{symbol: f"{{0}} {symbol} {{1}}" for symbol in "+-*/"},
    **{symbol: f"where({{0}} {symbol} {{1}}, 1.0, 0.0)" for symbol in COMPARISONS},
    **{
        name: f"{name}({{0}})"
        for name in ("exp", "log", "sigmoid", "sin", "cos", "arctan", "tanh", "sqrt", "abs", "floor")
    },
    "and": "where(({0} != 0.0) & ({1} != 0.0), 1.0, 0.0)",
    "or": "where(({0} != 0.0) | ({1} != 0.0), 1.0, 0.0)",
    "not": "where({0} == 0.0, 1.0, 0.0)",
    "negative": "-{0}",
    "ceil": "-floor(-{0})",
    "sign": "where({0} > 0.0, 1.0, where({0} < 0.0, -1.0, {0}))",
    "chain": "chain({0}, {1})",
    "erf": "each(math.erf, {0})",
    "erfc": "each(math.erfc, {0})",
    "min": "where(({0} < {1}) | ({0} != {0}), {0}, {1})",
    "max": "where(({0} > {1}) | ({0} != {0}), {0}, {1})",
    "arctan2": "each_pair(np.arctan2, {0}, {1})",
    "where": "where({0} != 0.0, {1}, {2})",
}


@lru_cache(maxsize=256)
def compile_formula(root: Node, parameters: tuple[str, ...]) -> tuple[Kernel, list[Node]]:
    """The kernel, and the expressions it reads as rows of x.

    Those are the parts that no parameter touches, such as log(dose): they are worked out once per design.
    """
    source, features = kernel_source(root, parameters)
    return import_generated(source).formula, features


def feature_rows(features: Sequence[Node], inputs: Mapping[str, Array], shape: tuple[int, ...]) -> Array:
    """What a kernel reads (..., k, n), for inputs of the shape (..., n)."""
    rows = np.empty((*shape[:-1], len(features), shape[-1]))
    for row, feature in enumerate(features):
        rows[..., row, :] = evaluate(feature, inputs)
    return rows


def seconds_per_formula_fit(root: Node, n: int) -> float:
    return 2e-6 + 3e-9 * n * len(walk(root))


def kernel_source(root: Node, parameters: Sequence[str]) -> tuple[str, list[Node]]:
    outputs = [*gradient(root, parameters), root]
    varying = set().union(*(dependents(output, parameters) for output in outputs))
    needed = {argument for node in varying for argument in node.arguments} | set(outputs)
    # A NaN passes through a run of chain-rule products, so only the last need turn it into 0.
    guarded = {argument for node in varying if node.kind != "chain" for argument in node.arguments} | set(outputs)
    symbols: dict[Node, str] = {}
    features: list[Node] = []
    before, inside = [], []
    for node in walk(*outputs):
        if node not in needed:
            continue
        symbol = f"v{len(symbols)}"
        if node.kind == "number":
            before.append(f"{symbol} = broadcast({node.value!r})")
        elif node not in varying:
            inside.append(f"{symbol} = load_cut(x, {len(features)}, t)")
            features.append(node)
        elif node.kind == "name":
            before.append(f"{symbol} = broadcast(theta[{parameters.index(node.value)}])")
        else:
            template = _SOURCE["*"] if node.kind == "chain" and node not in guarded else _template(node, varying)
            inside.append(f"{symbol} = " + template.format(*map(symbols.get, node.arguments)))
        symbols[node] = symbol
    inside += [f"store(out, {row}, t, {symbols[output]})" for row, output in enumerate(outputs)]
    body = [*before, "for t in range(0, x.shape[1], LANES):", *(f"    {line}" for line in inside)]
    has_jumps = any(node.kind in _JUMPS for node in walk(root) if node in varying)
    return "\n    ".join([_HEADER, *body]) + f"\n\n\nformula = kernel(formula, exact={has_jumps})\n", features


def _template(node: Node, varying: set[Node]) -> str:
    if node.kind != "**":
        return _SOURCE.get(node.kind, f"each(np.{node.kind}, {{0}})")
    exponent = node.arguments[1]
    if exponent.kind == "number" and exponent.value.is_integer() and abs(exponent.value) <= 64:
        return f"whole_power({{0}}, {int(exponent.value)})"
    if exponent in varying or (exponent.kind == "number" and not exponent.value.is_integer()):
        return "power({0}, {1})"
    return "each_pair(math.pow, {0}, {1})"  # the data may hold whole exponents, which a negative base can take
