"""What a store holds for each cell, read a few cells at a time."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow

from simstudy.analysis.catalogue import Entry
from simstudy.analysis.estimates import Array, Ids
from simstudy.analysis.naming import beside_factors
from simstudy.store.columns import Columns, concatenate
from simstudy.store.reading import Store
from simstudy.store.sums import Partial, total

_ROWS_AT_ONCE = 500_000
_CELLS_AT_ONCE = 500
_NONE = np.empty(0)
_SEED_SHIFT = 40  # a replicate's id is its seed's position, shifted, plus its index


class Constants(NamedTuple):
    """What is the same for all the replicates of a regression cell, which is scored at m points; see docs/store.md."""

    inputs: Columns  # x, or x1, x2, ... (m,)
    weights: Array = _NONE  # (m,)
    truth: Array = _NONE  # (m,)
    centre: Array = _NONE  # (m,)
    L: float = math.nan
    imse_exact: float = math.nan
    overlap: float = math.nan
    round_off: float = 0.0  # of a squared error, where there is no noise
    L_error: float = 0.0
    imse_error: float = 0.0
    coverage_error: float = 0.0
    at_node_cap: bool = False
    heavy_tails: bool = False
    on_design: bool = False
    level: float = 0.95
    is_prediction: bool = False
    targets: str = "[]"  # in JSON
    true_values: Array = _NONE

    @property
    def holds_noise(self) -> bool:
        """Whether the intervals are to hold new observations that are random, even if no prediction is."""
        return bool(self.is_prediction) and not self.round_off


def coordinates(columns: Mapping[str, object]) -> list[str]:
    """The names of the inputs: x, or x1, x2, ..."""
    return [name for name in columns if re.fullmatch(r"x\d*", name) and columns[name] is not None]


Names = tuple[str, ...] | None  # of columns; None stands for all


@dataclass(frozen=True)
class _Chunk:
    """Some cells whose tables are read together. A chunk too large to hold is read a column at a time."""

    store: Store
    keys: tuple[str, ...]
    wanted: Names  # the only columns of the replicates that will be asked for
    is_large: bool
    read: Callable[[tuple[str, ...], str, Names], dict[str, Columns]]

    @cached_property
    def column_names(self) -> list[str]:
        return self.store.column_names(self.keys)

    def table(self, name: str, key: str, columns: Names = None) -> Columns:
        return self.read(self.keys, name, columns)[key]

    def replicates(self, key: str, names: Sequence[str] | None) -> Columns:
        if self.is_large:
            table = self.store.read("replicates", [key], names or self.wanted)[key]
            pyarrow.default_memory_pool().release_unused()  # or it keeps as much again as was read
        else:
            table = self.table("replicates", key, self.wanted)
        return _only(table, names)


def _only(table: Columns, names: Sequence[str] | None) -> Columns:
    return table if names is None else {name: table[name] for name in names if name in table}


@dataclass(frozen=True)
class CellData:
    """What the store holds for one entry: `count` replicates, scored at m points in a regression study."""

    entry: Entry
    count: int
    _chunk: _Chunk

    def columns(self, names: Sequence[str] | None = None) -> Columns:
        """Columns of the replicates, seed after seed. One that no replicate has is left out.

        One that was returned under a factor's name gets another, or is left out if it is text that repeats the factor.
        """
        return dict(self._beside_factors(self.stored(names).items()))

    def each_column(self) -> Iterator[tuple[str, np.ndarray]]:
        """The items of `columns()`, for a reader that can let go of one before it takes the next."""
        return self._beside_factors(self.each_stored())

    def _beside_factors(self, columns: Iterable[tuple[str, np.ndarray]]) -> Iterator[tuple[str, np.ndarray]]:
        for name, values in columns:
            if name not in self.entry.labels:
                yield name, values
            elif not self.repeats_a_factor(name, values):
                yield beside_factors(self._chunk.column_names, self.entry.labels)[name], values

    def repeats_a_factor(self, name: str, values: np.ndarray) -> bool:
        """Whether this is text that says no more than the factor of the same name."""
        if name not in self.entry.labels or values.dtype != object:
            return False
        return all(value == self.entry.labels[name] for value in pd.unique(values[pd.notna(values)]))

    def each_stored(self) -> Iterator[tuple[str, np.ndarray]]:
        """The items of `stored()`, one at a time."""
        if not self._chunk.is_large:
            yield from self.stored().items()
            return
        for name in self._chunk.wanted or self._chunk.column_names:
            yield from self.stored([name]).items()

    def stored(self, names: Sequence[str] | None = None) -> Columns:
        """Columns of the replicates under the names that they were returned by."""
        if len(self.entry.keys) == 1:
            return self._chunk.replicates(self.entry.keys[0], names)
        # A seed may lack every one of the names, so its length is taken from "replicate".
        with_length = None if names is None else [*names, "replicate"]
        pieces = [self._chunk.replicates(key, with_length) for key in self.entry.keys]
        return concatenate([(len(piece["replicate"]), _only(piece, names)) for piece in pieces if piece])

    def ids(self) -> Ids:
        """Numbers that are equal where two cells' replicates are paired."""
        pieces = []
        for key, seed in zip(self.entry.keys, self.entry.seed_positions, strict=True):
            indices = self._chunk.replicates(key, ["replicate"]).get("replicate", np.empty(0, np.int64))
            pieces.append(indices + (seed << _SEED_SHIFT) if seed else indices)
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    @property
    def constants(self) -> Constants:
        """Those of a regression cell, or the defaults if it holds nothing yet."""
        table = next(filter(None, (self._chunk.table("cells", key) for key in self.entry.keys)), {})
        # Blocks from an earlier version of simstudy may lack some, as may cells that were stored beside others.
        found = {name: value for name, column in table.items() if (value := _first_known(column)) is not None}
        inputs = {name: found[name] for name in coordinates(found)}
        return Constants(inputs, **{name: found[name] for name in Constants._fields if name in found})

    def samples(self) -> Columns:
        return self._chunk.table("samples", self.entry.keys[0])

    def sums(self, *names: str) -> Columns:
        """Sums over all replicates, at each point (m,). The cell must hold at least one replicate.

        One that an earlier version of simstudy did not keep, for any of them, is NaN.
        """
        tables = [self._chunk.table("points", key, ("start", "stop", "d", *names)) for key in self.entry.keys]
        with np.errstate(invalid="ignore"):  # infinities of either sign
            sums = np.sum([total(_nodes(table, names)) for table in tables if table], axis=0)
        return dict(zip(names, sums, strict=True))


def _first_known(column: np.ndarray) -> Any:
    return next((each for each in column if isinstance(each, np.ndarray) or (each is not None and each == each)), None)


def _nodes(points: Columns, names: Sequence[str]) -> Iterator[Partial]:
    missing = np.full(len(points["d"][0]), np.nan)
    for row, (start, stop) in enumerate(zip(points["start"].tolist(), points["stop"].tolist(), strict=True)):
        sums = [points[name][row] if name in points else None for name in names]
        yield Partial(start, stop, np.array([each if isinstance(each, np.ndarray) else missing for each in sums]))


def read_cells(store: Store, entries: Sequence[Entry], columns: Sequence[str] | None = None) -> list[CellData]:
    """Each entry's data, with only those `columns` of its replicates. The last few tables read stay in memory."""
    sizes = [sum(map(store.count, entry.keys)) for entry in entries]
    wanted = None if columns is None else ("replicate", *columns)

    @lru_cache(maxsize=6)
    def read(keys: tuple[str, ...], table: str, names: Names) -> dict[str, Columns]:
        return store.read(table, keys, names)

    cells = []
    for span in _spans(sizes):
        keys = tuple(key for entry in entries[span] for key in entry.keys)
        chunk = _Chunk(store, keys, wanted, sum(sizes[span]) > _ROWS_AT_ONCE, read)
        cells += [CellData(entry, replicate_count(store, entry), chunk) for entry in entries[span]]
    return cells


def replicate_count(store: Store, entry: Entry) -> int:
    """Over its seeds, of the method that has the most."""
    most: dict[int, int] = {}
    for key, seed in zip(entry.keys, entry.seed_positions, strict=True):
        most[seed] = max(most.get(seed, 0), store.count(key))
    return sum(most.values())


def _spans(counts: Sequence[int]) -> Iterator[slice]:
    """Runs of consecutive cells that are small enough to read together, or else single cells."""
    first = rows = 0
    for index, count in enumerate(counts):
        if index > first and (index - first == _CELLS_AT_ONCE or rows + count > _ROWS_AT_ONCE):
            yield slice(first, index)
            first, rows = index, 0
        rows += count
    yield slice(first, len(counts))
