"""Expression trees, and their values on NumPy arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.expressions.operations import OPERATIONS


@dataclass(frozen=True)
class Node:
    """An operation on `arguments`, or a leaf: a "number", "text" or "name" with its `value`."""

    kind: str
    arguments: tuple["Node", ...] = ()
    value: Any = None

    @cached_property
    def _below(self) -> tuple["Node", ...]:
        """The order of `walk`, without this node. A formula is walked many times, so it is kept."""
        return tuple(_depth_first(self.arguments))

    @cached_property
    def _hash(self) -> int:
        return hash((self.kind, self.arguments, self.value))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        # Hashes of strings differ between processes, so the cached one must not travel.
        return Node, (self.kind, self.arguments, self.value)


def constant(value: float) -> Node:
    return Node("number", value=float(value))


def variable(name: str) -> Node:
    return Node("name", value=name)


def apply(kind: str, *arguments: Node) -> Node:
    """The node for an operation, worked out at once when its arguments are numbers."""
    if all(argument.kind == "number" for argument in arguments):
        with np.errstate(all="ignore"):
            return constant(OPERATIONS[kind].function(*(argument.value for argument in arguments)))
    node = Node(kind, arguments)
    hash(node)  # cached bottom-up, so that hashing a deep tree never recurses
    return node


def walk(*roots: Node) -> Sequence[Node]:
    """Each distinct node once, arguments before their operation, left to right."""
    if len(roots) == 1:
        return (*roots[0]._below, roots[0])
    return tuple(_depth_first(roots))


def _depth_first(roots: Sequence[Node]) -> Iterator[Node]:
    """With a stack of its own, because a derivative can be deeper than Python's."""
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, expanded = stack.pop()
        if node in seen:
            continue
        if expanded:
            seen.add(node)
            yield node
        else:
            stack.append((node, True))
            stack.extend((argument, False) for argument in reversed(node.arguments))


def names(*roots: Node) -> list[str]:
    """The names used, in order of first appearance."""
    return [node.value for node in walk(*roots) if node.kind == "name"]


def substitute(root: Node, replacements: Mapping[Node, Node]) -> Node:
    """The tree with some of its nodes replaced."""
    rebuilt: dict[Node, Node] = {}
    for node in walk(root):
        if node in replacements:
            rebuilt[node] = replacements[node]
        elif node.arguments:
            rebuilt[node] = apply(node.kind, *(rebuilt[argument] for argument in node.arguments))
        else:
            rebuilt[node] = node
    return rebuilt[root]


def evaluate(root: Node, variables: Mapping[str, Any]) -> Any:
    """The value of an expression. Comparisons give 0.0 or 1.0; invalid arithmetic gives NaN."""
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in walk(root):
            if node.kind == "name":
                if node.value not in variables:
                    raise unknown("name", node.value, variables)
                values[node] = variables[node.value]
            elif node.kind == "text":
                values[node] = np.array(node.value, dtype=object)
            elif node.kind == "number":
                values[node] = node.value
            else:
                values[node] = _operate(node, [values[argument] for argument in node.arguments])
    return values[root]


def _operate(node: Node, arguments: list[Any]) -> Any:
    if node.kind in ("==", "!="):  # as an object, text can be compared with a number too
        arguments = [np.array(each, dtype=object) if isinstance(each, str) else each for each in arguments]
    try:
        return OPERATIONS[node.kind].function(*arguments)
    except TypeError:
        involved = ", ".join(f"`{name}`" for name in names(node)) or "text"
        raise InputError(f"`{node.kind}` needs numbers, but was given text ({involved}).") from None
