"""Spelling a claim out over a table: one comparison per cell, between columns of particular rows."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Any, NamedTuple

from simstudy.analysis.claims import CONTRASTS
from simstudy.errors import InputError, unknown
from simstudy.expressions import Node, walk
from simstudy.expressions.tree import apply, constant

Labels = Mapping[str, Any]
Leaf = tuple[int, str]  # a row and one of its columns


class Comparison(NamedTuple):
    """The names in `left` and `right` are positions in `leaves`, so comparisons of one form have equal trees."""

    row: int
    operator: str
    left: Node
    right: Node
    leaves: tuple[Leaf, ...]


class _Level(NamedTuple):
    """The rows at one level of a factor, by their values of the labels that a sibling must share."""

    position: int  # among the factor's levels
    shared: list[str]
    rows: dict[tuple[Any, ...], int]


class _NoSuchCell(Exception):
    """A contrast reached for a level that this row lacks, as from the last level to the next."""


class Table:
    """The rows' labels, and the ways from one row to those that differ from it in one factor.

    has_parts: whether `model.degree` and `model_size` are options of the factor `model`, as in a regression study.
    """

    def __init__(self, labels: Sequence[Labels], selected: Sequence[int], has_parts: bool) -> None:
        self.labels, self.selected, self.has_parts = labels, list(selected), has_parts
        self._is_selected = set(selected)
        self._names = list(dict.fromkeys(name for row in labels for name in row))
        self._indexes: dict[str, dict[Any, _Level]] = {}
        self._levels: dict[str, list[Any]] = {}

    def comparisons(self, claimed: Sequence[Node]) -> list[Comparison]:
        """The distinct comparisons that the claimed ones make of the selected rows."""
        found: dict[tuple[Any, ...], Comparison] = {}
        for row in self.selected:
            for node in claimed:
                leaves: dict[Leaf, int] = {}
                try:
                    left, right = (self._spell(side, row, leaves) for side in node.arguments)
                except _NoSuchCell:
                    continue
                if not self._is_baseline(row, node):
                    comparison = Comparison(row, node.kind, left, right, tuple(leaves))
                    found.setdefault((node.kind, left, right, comparison.leaves), comparison)
        return list(found.values())

    def _is_baseline(self, row: int, node: Node) -> bool:
        """Whether this row is the very one that "imse > at(imse, model_size, 3)" compares the others with."""
        fixed = _fixed_levels(node)
        return bool(fixed) and all(self.labels[row].get(factor) == level for factor, level in fixed)

    def _spell(self, node: Node, row: int, leaves: dict[Leaf, int]) -> Node:
        """The tree without its contrasts. Each row and column that it uses is numbered in `leaves`."""
        if node.kind == "name":
            return Node("name", value=leaves.setdefault((row, node.value), len(leaves)))
        if not node.arguments:
            return node
        if node.kind not in dict(CONTRASTS):
            return apply(node.kind, *(self._spell(each, row, leaves) for each in node.arguments))
        inner, factor = node.arguments[0], node.arguments[1].value
        if node.arguments[1].kind != "name" or factor not in self._names:
            raise unknown(f"factor in {node.kind}():", factor, self._names)
        if node.kind == "at":
            level = node.arguments[2].value
            if level not in self._index(factor):
                raise unknown(f"level of `{factor}`:", level, self._index(factor))
            return self._spell(inner, self._sibling(row, factor, level), leaves)
        if (own := self.labels[row].get(factor)) is None:
            raise _NoSuchCell
        position = self._index(factor)[own].position
        following = next(self._ladder(row, factor, position + 1), None)
        if following is None:
            raise _NoSuchCell
        if node.kind == "slope":
            ladder = list(self._ladder(row, factor, 0))
            levels = [self.labels[each][factor] for each in ladder]
            return _slope(factor, levels, [self._spell(inner, each, leaves) for each in ladder])
        above = self._spell(inner, following, leaves)
        return apply("-" if node.kind == "diff" else "/", above, self._spell(inner, row, leaves))

    def _ladder(self, row: int, factor: str, first: int) -> Iterator[int]:
        """This row and the selected ones that differ from it in the factor alone, from its level `first` on."""
        levels = self._levels[factor]
        for position in range(first, len(levels)):
            if levels[position] == self.labels[row][factor]:
                yield row
                continue
            with suppress(_NoSuchCell):
                if (sibling := self._sibling(row, factor, levels[position])) in self._is_selected:
                    yield sibling

    def _sibling(self, row: int, factor: str, level: Any) -> int:
        _, shared, rows = self._index(factor)[level]
        key = tuple(map(self.labels[row].get, shared))
        if key not in rows:
            raise _NoSuchCell
        return rows[key]

    def _index(self, factor: str) -> dict[Any, _Level]:
        """The factor's levels: numbers by size, and text as it first appears."""
        if factor not in self._indexes:
            rows = defaultdict(list)
            for row, labels in enumerate(self.labels):
                if labels.get(factor) is not None:
                    rows[labels[factor]].append(row)
            is_numeric = all(isinstance(level, int | float) for level in rows)
            levels = sorted(rows) if is_numeric else list(rows)
            self._indexes[factor] = {level: self._level(factor, k, rows[level]) for k, level in enumerate(levels)}
            self._levels[factor] = levels
        return self._indexes[factor]

    def _level(self, factor: str, position: int, rows: list[int]) -> _Level:
        """What a level settles need not be shared: a case's overrides, a part's options, a method's own name."""
        shared = [name for name in self._names if name != factor and not self._settles(factor, name, rows)]
        return _Level(position, shared, {tuple(map(self.labels[row].get, shared)): row for row in rows})

    def _settles(self, factor: str, name: str, rows: list[int]) -> bool:
        is_option = self.has_parts and name.startswith((factor + ".", factor + "_"))
        belongs = factor == "case" or is_option or (factor, name) == ("method", "method_returned")
        return belongs and len({self.labels[row].get(name) for row in rows}) == 1


@lru_cache(maxsize=16)
def _fixed_levels(node: Node) -> set[tuple[str, Any]]:
    """The (factor, level) of each at(), if the comparison also names something outside them."""
    if not _has_free_name(node):
        return set()
    return {(each.arguments[1].value, each.arguments[2].value) for each in walk(node) if each.kind == "at"}


def _has_free_name(node: Node) -> bool:
    return node.kind == "name" or (node.kind != "at" and any(map(_has_free_name, node.arguments)))


def _slope(factor: str, levels: Sequence[Any], values: Sequence[Node]) -> Node:
    """The least-squares slope of log(value) on log(level): Σ c·log(value) / Σ c², with c the centred log levels."""
    if not all(isinstance(level, int | float) and level > 0 for level in levels):
        raise InputError(f"slope() needs levels of `{factor}` above 0; select those with `where`.")
    logs = [math.log(level) for level in levels]
    centred = [each - sum(logs) / len(logs) for each in logs]
    squares = sum(each**2 for each in centred)
    terms = [apply("*", constant(c / squares), apply("log", value)) for c, value in zip(centred, values, strict=True)]
    return reduce(lambda total, term: apply("+", total, term), terms)
