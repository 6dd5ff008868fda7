"""A store's cells as the rows of a table: their labels, and their replicates read a few cells at a time."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow

from simstudy.analysis.estimates import Ids
from simstudy.engine.cells import Columns
from simstudy.engine.rows import concatenate
from simstudy.engine.store import Store
from simstudy.engine.sums import Partial, total

_ROWS_AT_ONCE = 500_000
_CELLS_AT_ONCE = 500
_SEED_SHIFT = 40  # a replicate's id is its seed's position, shifted, plus its index


@dataclass(frozen=True)
class Entry:
    """One cell, or several that differ only in their seed."""

    labels: dict[str, Any]  # the columns that tell it from the others
    settings: Mapping[str, Any]
    keys: tuple[str, ...]
    seed_positions: tuple[int, ...]


def catalogue(manifests: Sequence[Mapping[str, Any]], pooled: bool = False) -> list[Entry]:
    """The distinct cells of some manifests. Numbers sort by size, and text keeps the study's own order."""
    largest_first = sorted(manifests, key=lambda manifest: -len(manifest["cells"]))
    cells: dict[tuple[str, Any], Mapping[str, Any]] = {}
    for cell in (cell for manifest in largest_first for cell in manifest["cells"]):
        cells.setdefault((cell["key"], cell["factors"].get("case")), cell)
    names = _label_names(list(cells.values()))
    labelled = [({name: _level(cell, name) for name in names}, cell) for cell in cells.values()]
    texts: dict[str, dict[Any, int]] = {name: {} for name in names}

    def position(name: str, value: Any) -> tuple[int, float]:
        is_number = isinstance(value, int | float)
        return (0, value) if is_number else (1, texts[name].setdefault(value, len(texts[name])))

    labelled.sort(key=lambda pair: [position(*item) for item in pair[0].items()])
    seeds = {seed: index for index, seed in enumerate(sorted({labels["seed"] for labels, _ in labelled}))}
    groups = defaultdict(list)
    for labels, cell in labelled:
        groups[cell["name" if pooled else "key"], labels.get("case")].append((labels, cell))
    return [
        Entry(
            {name: value for name, value in group[0][0].items() if not (pooled and name == "seed")},
            group[0][1]["settings"],
            tuple(cell["key"] for _, cell in group),
            tuple(seeds[labels["seed"]] for labels, _ in group),
        )
        for group in groups.values()
    ]


def _level(cell: Mapping[str, Any], name: str) -> Any:
    value = cell["factors"].get(name, cell["settings"].get(name))
    return float(value) if value in ("inf", "-inf") else value  # JSON has no number for it


def _label_names(cells: Sequence[Mapping[str, Any]]) -> list[str]:
    """The factors, and any other setting that differs between the cells that have it."""
    names = dict.fromkeys(name for cell in cells for name in cell["factors"])
    first: dict[str, Any] = {}
    for cell in cells:
        names |= {name: None for name, value in cell["settings"].items() if first.setdefault(name, value) != value}
    return sorted(names, key=lambda name: (name != "case", name == "seed"))


def describe_labels(labels: Mapping[str, Any], among: Sequence[Mapping[str, Any]]) -> str:
    """A row in words, by the labels that tell it from the others of its case."""
    same_case = [other for other in among if other.get("case") == labels.get("case")]
    telling = [
        name for name, value in labels.items() if name == "case" or any(other.get(name) != value for other in same_case)
    ]
    return ", ".join(f"{name}={labels[name]}" for name in telling if labels[name] is not None) or "the only cell"


@dataclass(frozen=True)
class _Chunk:
    """Some cells whose tables are read together. A chunk too large to hold is read a column at a time."""

    store: Store
    read: Callable[[str], dict[str, Columns]]
    is_large: bool

    def table(self, name: str, key: str) -> Columns:
        return self.read(name)[key]

    def columns(self, key: str, names: Sequence[str] | None) -> Columns:
        if self.is_large:
            columns = self.store.read("replicates", [key], names)[key]
            pyarrow.default_memory_pool().release_unused()  # or it keeps as much again as was read
            return columns
        table = self.table("replicates", key)
        return table if names is None else {name: table[name] for name in names if name in table}


@dataclass(frozen=True)
class CellData:
    """What the store holds for one entry."""

    entry: Entry
    count: int
    _chunk: _Chunk

    @property
    def is_large(self) -> bool:
        return self._chunk.is_large

    def columns(self, names: Sequence[str] | None = None) -> Columns:
        """Columns of the replicates, seed after seed. One that no replicate has is left out.

        So is one that repeats a factor; with other values under a factor's name, it gets another name.
        """
        columns, labels = self._stored(names), self.entry.labels
        return {
            f"{name}_returned" if name in labels else name: values
            for name, values in columns.items()
            if name not in labels or any(each == each and each not in (None, labels[name]) for each in values.tolist())
        }

    def _stored(self, names: Sequence[str] | None) -> Columns:
        if len(self.entry.keys) == 1:
            return self._chunk.columns(self.entry.keys[0], names)
        pieces = [self._chunk.columns(key, names and [*names, "replicate"]) for key in self.entry.keys]
        return concatenate(
            [
                (len(piece["replicate"]), {name: piece[name] for name in names or piece if name in piece})
                for piece in pieces
                if piece
            ]
        )

    def ids(self) -> Ids:
        """Numbers that are equal where two cells' replicates are paired."""
        pieces = [
            self._chunk.columns(key, ["replicate"]).get("replicate", np.empty(0, np.int64)) for key in self.entry.keys
        ]
        return np.concatenate(
            [piece + (seed << _SEED_SHIFT) for piece, seed in zip(pieces, self.entry.seed_positions, strict=True)]
        )

    def constants(self) -> dict[str, Any]:
        tables = (self._chunk.table("cells", key) for key in self.entry.keys)
        return next(({name: column[0] for name, column in table.items()} for table in tables if table), {})

    def samples(self) -> Columns:
        return self._chunk.table("samples", self.entry.keys[0])

    def sums(self) -> Columns:
        """The per-point sums over all replicates."""
        tables = [table for key in self.entry.keys if (table := self._chunk.table("points", key))]
        names = [name for table in tables[:1] for name in table if name not in ("start", "stop")]

        def summed(table: Columns) -> np.ndarray:
            ends = zip(table["start"].tolist(), table["stop"].tolist(), strict=True)
            return total(
                Partial(*pair, np.stack([table[name][row] for name in names])) for row, pair in enumerate(ends)
            )

        with np.errstate(invalid="ignore"):
            return dict(zip(names, np.sum([summed(table) for table in tables], axis=0), strict=True)) if tables else {}


def read_cells(store: Store, entries: Sequence[Entry]) -> list[CellData]:
    """Each entry's data. Only the last few tables read stay in memory."""
    counts = [sum(map(store.count, entry.keys)) for entry in entries]

    @lru_cache(maxsize=6)
    def read(first: int, last: int, table: str) -> dict[str, Columns]:
        return store.read(table, [key for entry in entries[first:last] for key in entry.keys])

    first, cells = 0, []
    while first < len(entries):
        last, rows = first + 1, counts[first]
        while last < min(len(entries), first + _CELLS_AT_ONCE) and rows + counts[last] <= _ROWS_AT_ONCE:
            last, rows = last + 1, rows + counts[last]
        chunk = _Chunk(store, partial(read, first, last), rows > _ROWS_AT_ONCE)
        cells += [CellData(entries[index], counts[index], chunk) for index in range(first, last)]
        first = last
    return cells
