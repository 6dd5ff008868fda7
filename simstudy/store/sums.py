"""Sums over replicates that come out the same, to the bit, however the replicates were divided up.

Every sum follows one binary tree over the replicate index. A partial sum is a node of that tree: a range
whose length is a power of two and whose start is a multiple of its length.
"""

from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Partial(NamedTuple):
    start: int
    stop: int
    values: np.ndarray


@np.errstate(invalid="ignore", over="ignore")  # a sum may be infinite
def merge(partials: Iterable[Partial]) -> list[Partial]:
    """The fewest nodes that cover the same replicates, in order. A node inside another is dropped."""
    merged: list[Partial] = []
    for node in sorted(partials, key=lambda each: (each.start, -each.stop)):
        if merged and node.start < merged[-1].stop:
            continue
        while merged and _are_siblings(merged[-1], node):
            left = merged.pop()
            node = Partial(left.start, node.stop, left.values + node.values)
        merged.append(node)
    return merged


def _are_siblings(left: Partial, right: Partial) -> bool:
    length = right.stop - right.start
    return left.stop == right.start and left.stop - left.start == length and left.start % (2 * length) == 0


@np.errstate(invalid="ignore", over="ignore")
def total(partials: Iterable[Partial]) -> np.ndarray:
    """The sum of one or more nodes, along the tree; absent replicates count as zero."""
    return _total(merge(partials))


def _total(nodes: list[Partial]) -> np.ndarray:
    if len(nodes) == 1:
        return nodes[0].values
    level = (nodes[0].start ^ nodes[-1].start).bit_length() - 1
    split = bisect_left(nodes, nodes[-1].start >> level << level, key=lambda node: node.start)
    return _total(nodes[:split]) + _total(nodes[split:])
