"""Grouping rows by their labels, in order of first appearance. A missing label is a level like any other."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

Key = tuple[Any, ...]  # a group's labels, with None for a missing one


def group_codes(labels: Sequence[Any], length: int) -> np.ndarray:
    """The number of each row's group (length,), from columns of labels."""
    codes = np.zeros(length, np.int64)
    for position, column in enumerate(labels):
        own, levels = pd.factorize(column, use_na_sentinel=False)
        codes = pd.factorize(codes * len(levels) + own)[0] if position else own
    return codes


def group_rows(labels: Sequence[np.ndarray], length: int) -> dict[Key, np.ndarray]:
    """The row numbers of each group. A table without labels or without rows is one group."""
    if not labels or not length:
        return {(None,) * len(labels): np.arange(length)}
    codes = group_codes(labels, length)
    sizes = np.bincount(codes)
    order = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")  # short integers sort by radix
    groups = {}
    for rows in np.split(order, np.cumsum(sizes)[:-1]):
        first = [column[rows[0]] for column in labels]
        groups[tuple(None if pd.isna(label) else label for label in first)] = rows
    return groups
