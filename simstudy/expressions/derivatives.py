"""Exact derivatives by the chain rule, from the root down."""

from collections.abc import Sequence

from simstudy.expressions.operations import OPERATIONS
from simstudy.expressions.parser import parse
from simstudy.expressions.tree import Node, apply, constant, substitute, variable, walk

ZERO, ONE = constant(0), constant(1)

# What the rules in `operations` call an operation's value and its arguments.
_ROLES = variable("v"), variable("a"), variable("b"), variable("c")


def dependents(root: Node, variables: Sequence[str]) -> set[Node]:
    """The nodes whose value depends on any of `variables`."""
    found = {variable(name) for name in variables}
    for node in walk(root):
        if any(argument in found for argument in node.arguments):
            found.add(node)
    return found


def gradient(root: Node, variables: Sequence[str]) -> list[Node]:
    """∂root/∂variable for each variable, as trees that share their subexpressions.

    Each link of the chain counts 0·∞ as 0. A simplified symbolic derivative cannot: it is NaN at x = 0
    for x**b or exp(b*log(x)), and wherever exp overflows inside a logistic curve.
    """
    varying = dependents(root, variables)
    adjoints = {root: ONE}  # ∂root/∂node
    for node in reversed(walk(root)):
        if node not in adjoints or not node.arguments:
            continue
        roles = dict(zip(_ROLES, (node, *node.arguments), strict=False))
        for argument, rule in zip(node.arguments, OPERATIONS[node.kind].derivatives, strict=True):
            if argument in varying and rule != "0":
                term = _times(adjoints[node], substitute(parse(rule), roles))
                adjoints[argument] = apply("+", adjoints[argument], term) if argument in adjoints else term
    return [adjoints.get(variable(name), ZERO) for name in variables]


def _times(outer: Node, inner: Node) -> Node:
    if outer == ONE:
        return inner
    if inner == ONE:
        return outer
    return apply("chain", outer, inner)
