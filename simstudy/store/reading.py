"""Reading a store: Parquet tables in immutable parts, and a JSON manifest per invocation.

docs/store.md describes the format. Reading needs none of the user's code.
"""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.errors import InputError
from simstudy.store.columns import AS_TEXT, Columns, Range, concatenate, digest, of_one_kind

FORMAT = 2
TABLES = ("cells", "replicates", "points", "samples")
_CHECKING_THREADS = 4  # checksums are most of the time that opening takes, and they release the GIL

log = logging.getLogger("simstudy")


@dataclass(eq=False)
class Part:
    """Tables that were saved together: paths on disk, or Arrow tables in memory."""

    tables: Mapping[str, Any]

    @cached_property
    def is_text(self) -> dict[str, bool]:
        """By the name of each column of the replicates."""
        source = self.tables["replicates"]
        schema = pq.read_schema(source) if isinstance(source, Path) else source.schema
        return {each.name: pa.types.is_string(each.type) for each in schema if each.name != "cell"}

    def read(self, table: str, first: int, last: int, columns: Sequence[str] | None) -> Columns:
        """Rows `first` to `last` of those of the `columns` that the table has."""
        source, skipped = self.tables[table], 0
        if isinstance(source, Path):
            with pq.ParquetFile(source) as file:
                size = file.metadata.row_group(0).num_rows
                groups = range(first // size, (last - 1) // size + 1)
                source = file.read_row_groups(groups, _wanted(file.schema_arrow.names, columns), use_threads=False)
                skipped = groups[0] * size
        rows = source.slice(first - skipped, last - first)
        return {name: _to_numpy(rows[name]) for name in _wanted(rows.column_names, columns)}


def _wanted(names: Iterable[str], columns: Sequence[str] | None) -> list[str]:
    return [name for name in names if name != "cell" and (columns is None or name.removesuffix(AS_TEXT) in columns)]


def _to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    """Equal texts share one string, where Arrow would make one of 60 bytes for every row."""
    if not pa.types.is_string(column.type):
        return column.to_numpy()
    if column.null_count == len(column):
        return np.empty(len(column), object)  # of None
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]


class Stretch(NamedTuple):
    """Consecutive replicates of one cell in one part, and their rows in each of its tables."""

    start: int
    stop: int
    successes: int
    part: Part
    rows: Mapping[str, Range]
    columns: Sequence[str] | None  # of the replicates, if the part's other cells have others
    checksum: float | None  # of replicate 0's data
    processor: str | None
    timeout: float | None  # the limit that some of them ran into
    folder: str
    run: str  # the manifest's; empty in format 1
    method: str | None = None  # whose rows to take, from a key of format 1 that holds several

    @property
    def column_names(self) -> list[str]:
        return [name.removesuffix(AS_TEXT) for name in self.columns or self.part.is_text]


@dataclass
class Store:
    """One folder or several, or memory alone. A replicate that is held twice is read once."""

    folders: tuple[Path, ...] = ()
    manifests: list[dict[str, Any]] = field(default_factory=list)
    damaged: list[Path] = field(default_factory=list)  # the records of parts that cannot be trusted
    stretches: dict[str, list[Stretch]] = field(default_factory=lambda: defaultdict(list))  # by key
    booleans: set[str] = field(default_factory=set)  # the columns that were given as true or false
    writes: list[Any] = field(default_factory=list)  # the changes that the users' code has made outside itself
    has_others: bool = False  # its folder lists cells that its manifests here do not
    outdated: int = 0  # how many cells have results of another version, which are left out

    def add_part(self, part: Part, record: Mapping[str, Any], folder: Path | None) -> None:
        """A part's rows lie in the order of its blocks."""
        offsets = dict.fromkeys(TABLES, 0)
        for block in record["blocks"]:
            rows = {table: (offsets[table], offsets[table] + count) for table, count in block["rows"].items()}
            offsets |= {table: last for table, (_, last) in rows.items()}
            counts = block["start"], block["stop"], block["successes"]
            facts = [block.get(name) for name in ("columns", "checksum", "processor", "timeout")]
            stretch = Stretch._make([*counts, part, rows, *facts, str(folder), record.get("run", ""), None])
            self.stretches[block["cell"]].append(stretch)
            self.booleans.update(block.get("booleans", ()))
        self.writes += record.get("writes", ())

    def ranges(self, key: str) -> list[Range]:
        return [(stretch.start, stretch.stop) for stretch in self.stretches.get(key, ())]

    def has_success(self, key: str) -> bool:
        return any(stretch.successes for stretch in self.stretches.get(key, ()))

    def count(self, key: str) -> int:
        return sum(stretch.stop - new for stretch, new in self._distinct(key))

    def head(self, replicates: int) -> "Store":
        """The store without the stretches that lie wholly beyond each cell's first `replicates`."""
        early = {key: [each for each in found if each.start < replicates] for key, found in self.stretches.items()}
        return replace(self, stretches=early)

    def first(self, key: str) -> Stretch:
        return self._distinct(key)[0][0]

    def window(self, ranges: Mapping[str, Range]) -> "Store":
        """Just the stretches that reach into each key's range."""
        near = {key: [each for each in self.stretches[key] if each.start < stop] for key, (_, stop) in ranges.items()}
        return replace(self, stretches=near)

    def _distinct(self, key: str) -> list[tuple[Stretch, int]]:
        """The stretches that add something, in order, each with its first replicate not seen before."""
        found, covered = [], 0
        for stretch in sorted(self.stretches.get(key, ()), key=lambda each: (each.start, -each.stop)):
            if stretch.stop > covered:
                found.append((stretch, max(stretch.start, covered)))
                covered = stretch.stop
        return found

    def column_names(self, keys: Iterable[str]) -> list[str]:
        """The columns of these cells' replicates."""
        names = dict.fromkeys(name for key in keys for each, _ in self._distinct(key) for name in each.column_names)
        return sorted(names, key=_rank)

    def read(self, table: str, keys: Iterable[str], columns: Sequence[str] | None = None) -> dict[str, Columns]:
        """Each cell's rows of a table, in the order of its replicates. Each part is opened once."""
        plans = {key: [pair for pair in self._distinct(key) if table in pair[0].rows] for key in keys}
        spans: dict[Part, list[Range]] = defaultdict(list)
        helpers: set[str] = set()
        for plan in plans.values():
            for stretch, new in plan:
                spans[stretch.part].append(stretch.rows[table])
                helpers.update(["replicate"] * (new > stretch.start), ["method"] * bool(stretch.method))
        needed = None if columns is None else [*columns, *helpers]
        if needed is not None and "failure" in needed:
            needed = [*needed, *_of_both_kinds(spans)]
        loaded = {}
        for part, rows in spans.items():
            first, last = min(rows)[0], max(rows)[1]
            loaded[part] = first, part.read(table, first, last, needed)

        def piece(stretch: Stretch, new: int) -> tuple[int, Columns]:
            offset, values = loaded[stretch.part]
            first, last = (row - offset for row in stretch.rows[table])
            if new > stretch.start and "replicate" in values:
                first += int(np.searchsorted(values["replicate"][first:last], new))
            names: Iterable[str] = values
            if table == "replicates" and stretch.columns:
                own = [*stretch.columns, "failure"]
                names = [each for name in own for each in (name, name + AS_TEXT) if each in values]
            rows = {name: values[name][first:last] for name in names}
            return _of_method(rows, stretch.method, last - first) if stretch.method else (last - first, rows)

        tables = {key: concatenate([piece(*pair) for pair in plan]) for key, plan in plans.items()}
        if table != "replicates":
            return tables
        return {key: _events_last(of_one_kind(each)) for key, each in tables.items()}


def _of_method(rows: Columns, method: str, length: int) -> tuple[int, Columns]:
    """Its own rows, with those of a replicate that killed its worker; and only the columns that it has."""
    names = rows.get("method", np.full(length, None))
    own = np.array([each is None or each == method for each in names.tolist()], bool)
    taken = {name: values[own] for name, values in rows.items()} | {"method": np.full(own.sum(), method, object)}
    is_blank = {name: all(each is None or each != each for each in values) for name, values in taken.items()}
    return int(own.sum()), {name: values for name, values in taken.items() if name == "failure" or not is_blank[name]}


def _of_both_kinds(parts: Iterable[Part]) -> set[str]:
    """The columns that hold text somewhere and numbers somewhere, and so may fail a row."""
    kinds = {(name.removesuffix(AS_TEXT), is_text) for part in parts for name, is_text in part.is_text.items()}
    return {name for name, is_text in kinds if is_text and (name, False) in kinds}


def _rank(name: str) -> int:
    return {"failure": 1, "warning": 2}.get(name, 0)


def _events_last(columns: Columns) -> Columns:
    """So that the order of the columns does not depend on the block in which something first went wrong."""
    return {name: columns[name] for name in sorted(columns, key=_rank)}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_record(path: Path) -> dict[str, Any] | None:
    """A JSON record, or None if it does not match the digest that ends its name."""
    try:
        record = json.loads(path.read_bytes())
    except (ValueError, FileNotFoundError):
        return None
    if isinstance(record, dict) and isinstance(record.get("format"), int) and record["format"] > FORMAT:
        raise InputError(
            f"{path.parents[1]} has store format {record['format']}, and this simstudy reads up to {FORMAT}; "
            "upgrade simstudy."
        )
    return record if path.stem.endswith(digest(record)) else None


def read_manifests(folder: Path) -> tuple[list[dict[str, Any]], list[Path]]:
    """A folder's sound manifests, oldest first, and the paths of the others."""
    records = {path: _read_record(path) for path in sorted(folder.glob("manifests/*.json"))}
    return [record for record in records.values() if record], [path for path, record in records.items() if not record]


def _check_part(path: Path) -> tuple[Part, dict[str, Any], list[Path]]:
    """The part that a record describes, the record, and those of its files that are missing or damaged."""
    record = _read_record(path)
    if not record:
        return Part({}), {}, [path]
    sums = record["sha256"]
    files = {table: table_path(path, table) for table in sums}
    faulty = [file for table, file in files.items() if not file.is_file() or _checksum(file) != sums[table]]
    return Part(files), record, faulty


def table_path(record: Path, table: str) -> Path:
    """Where a table of the part with this record lies."""
    return record.parents[1] / table / f"{record.stem}.parquet"


def open_folders(folders: Sequence[Path]) -> Store:
    """Check every file against its checksum. A damaged part is named, and its replicates count as missing."""
    store = Store(tuple(folders))
    for folder in folders:
        manifests, broken = read_manifests(folder)
        store.manifests += [manifest | {"folder": str(folder)} for manifest in manifests]
        store.damaged += broken
        paths = sorted(folder.glob("parts/*.json"))
        with ThreadPoolExecutor(_CHECKING_THREADS) as threads:
            checked = list(threads.map(_check_part, paths))
        for path, (part, record, faulty) in zip(paths, checked, strict=True):
            if faulty:
                store.damaged.append(path)
                broken += faulty
            else:
                store.add_part(part, record, folder)
        for path in broken:
            log.warning("%s is damaged and is left out; running the study again recomputes it.", path)
    store.manifests.sort(key=lambda manifest: manifest["started"])
    return store
