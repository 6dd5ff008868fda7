"""Spelling a claim out over a table: one comparison per cell, between columns of particular rows."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from simstudy.analysis.claims import CONTRASTS
from simstudy.errors import InputError, unknown
from simstudy.expressions import Node, walk
from simstudy.expressions.tree import apply, constant

Labels = Mapping[str, Any]


class Comparison(NamedTuple):
    """`left` and `right` are trees whose names are (row, column) pairs."""

    row: int
    operator: str
    left: Node
    right: Node


class _NoSuchCell(Exception):
    """A contrast reached for a level that this row lacks, as from the last level to the next."""


class Table:
    """The rows' labels, and the ways from one row to those that differ from it in one factor."""

    def __init__(self, labels: Sequence[Labels], selected: Sequence[int]) -> None:
        self.labels, self.selected = labels, list(selected)
        self._is_selected = set(selected)
        self._names = list(dict.fromkeys(name for row in labels for name in row))
        self._indexes: dict[str, dict[Any, tuple[list[str], dict[tuple[Any, ...], int]]]] = {}

    def comparisons(self, claimed: Sequence[Node]) -> list[Comparison]:
        found: dict[tuple[str, Node, Node], Comparison] = {}
        for row in self.selected:
            for node in claimed:
                try:
                    left, right = (self._spell(side, row) for side in node.arguments)
                except _NoSuchCell:
                    continue
                if not self._compares_with_itself(node, row):
                    found.setdefault((node.kind, left, right), Comparison(row, node.kind, left, right))
        return list(found.values())

    def _compares_with_itself(self, node: Node, row: int) -> bool:
        """Whether this row is the very baseline of "imse > at(imse, model_size, 3)"."""
        fixed = {(each.arguments[1].value, each.arguments[2].value) for each in walk(node) if each.kind == "at"}
        stripped, free = [node], False
        while stripped:
            each = stripped.pop()
            free |= each.kind == "name"
            stripped += each.arguments if each.kind != "at" else ()
        return free and bool(fixed) and all(self.labels[row].get(factor) == level for factor, level in fixed)

    def _spell(self, node: Node, row: int) -> Node:
        if node.kind == "name":
            return Node("name", value=(row, node.value))
        if node.kind not in dict(CONTRASTS):
            return apply(node.kind, *(self._spell(each, row) for each in node.arguments)) if node.arguments else node
        inner, factor = node.arguments[0], node.arguments[1].value
        if node.arguments[1].kind != "name" or factor not in self._names:
            raise unknown(f"factor in {node.kind}():", factor, self._names)
        if node.kind == "at":
            level = node.arguments[2].value
            if level not in self._index(factor):
                raise unknown(f"level of `{factor}`:", level, self._index(factor))
            return self._spell(inner, self._sibling(row, factor, level))
        ladder = self._ladder(row, factor)
        if len(ladder) < 2 or ladder[-1] == row:
            raise _NoSuchCell
        if node.kind == "slope":
            return self._slope(inner, factor, ladder)
        above = self._spell(inner, ladder[ladder.index(row) + 1])
        return apply("-" if node.kind == "diff" else "/", above, self._spell(inner, row))

    def _slope(self, inner: Node, factor: str, ladder: list[int]) -> Node:
        """Least squares of log(inner) on log(factor)."""
        levels = [self.labels[row][factor] for row in ladder]
        if not all(isinstance(level, int | float) and level > 0 for level in levels):
            raise InputError(f"slope() needs levels of `{factor}` above 0; select those with `where`.")
        logs = [math.log(level) for level in levels]
        centred = [each - sum(logs) / len(logs) for each in logs]
        weights = [constant(each / sum(other**2 for other in centred)) for each in centred]
        terms = [
            apply("*", weight, apply("log", self._spell(inner, row)))
            for weight, row in zip(weights, ladder, strict=True)
        ]
        return reduce(lambda total, term: apply("+", total, term), terms)

    def _ladder(self, row: int, factor: str) -> list[int]:
        """The selected rows that differ from this one in the factor alone, in the order of its levels."""
        rows = []
        for level in self._index(factor):
            try:
                rows.append(row if level == self.labels[row].get(factor) else self._sibling(row, factor, level))
            except _NoSuchCell:
                continue
        rows = [each for each in rows if each in self._is_selected or each == row]
        return rows if row in rows else []

    def _sibling(self, row: int, factor: str, level: Any) -> int:
        names, rows = self._index(factor)[level]
        key = tuple(self.labels[row].get(name) for name in names)
        if key not in rows:
            raise _NoSuchCell
        return rows[key]

    def _index(self, factor: str) -> dict[Any, tuple[list[str], dict[tuple[Any, ...], int]]]:
        """For each level, the labels that a sibling must share, and the rows by those labels.

        What a level settles need not be shared: a case's overrides, or a part's own options.
        """
        if factor not in self._indexes:
            by_level = defaultdict(list)
            for row, labels in enumerate(self.labels):
                if labels.get(factor) is not None:
                    by_level[labels[factor]].append(row)
            numeric = all(isinstance(level, int | float) for level in by_level)
            self._indexes[factor] = {}
            for level in sorted(by_level) if numeric else by_level:
                rows = by_level[level]
                names = [name for name in self._names if name != factor and not self._settles(factor, name, rows)]
                self._indexes[factor][level] = (
                    names,
                    {tuple(self.labels[row].get(name) for name in names): row for row in rows},
                )
        return self._indexes[factor]

    def _settles(self, factor: str, name: str, rows: list[int]) -> bool:
        belongs = factor == "case" or name.startswith((factor + ".", factor + "_"))
        return belongs and len({self.labels[row].get(name) for row in rows}) == 1
