"""Writing a store. A file appears whole or not at all, and a part counts only once its record exists."""

import hashlib
import json
import os
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.errors import InputError, RunError
from simstudy.store.columns import AS_TEXT, Columns, Output, concatenate, digest
from simstudy.store.reading import FORMAT, TABLES, Part, Store, table_path
from simstudy.store.sums import merge

_SECONDS_BETWEEN_PARTS = 2.0
_MOST_PENDING_BYTES = 32e6


class Finished(NamedTuple):
    start: int
    stop: int
    output: Output


def write_atomically(path: Path, content: bytes | pa.Buffer) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")  # readers of Parquet folders skip hidden files
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _record_name(record: Mapping[str, Any]) -> str:
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:6]}-{digest(record)}"


def write_manifest(folder: Path, manifest: Mapping[str, Any]) -> Path:
    path = folder / "manifests" / f"{_record_name(manifest)}.json"
    write_atomically(path, json.dumps(manifest).encode())
    return path


def set_aside_damage(store: Store) -> None:
    """Move damaged parts to `damaged/`, where they can be inspected but are no longer read."""
    for record in store.damaged:
        aside = record.parents[1] / "damaged"
        aside.mkdir(exist_ok=True)
        for path in (record, *(table_path(record, table) for table in TABLES)):
            with suppress(FileNotFoundError):  # it never was there, or another run has just moved it
                path.replace(aside / f"{path.parent.name}-{path.name}")
    store.damaged.clear()


@dataclass
class Writer:
    """Gathers finished blocks into parts: on disk if there is a folder, otherwise in memory."""

    store: Store
    folder: Path | None
    run: str = ""
    parts_written: int = 0
    _pending: dict[str, list[Finished]] = field(default_factory=dict)
    _writes: set[Any] = field(default_factory=set)
    _bytes: int = 0
    _error: Exception | None = None
    _adding: threading.Lock = field(default_factory=threading.Lock)
    _flushing: threading.Lock = field(default_factory=threading.Lock)

    def add(self, key: str, start: int, stop: int, output: Output) -> None:
        arrays = [*output.replicates.values(), *(node.values for node in output.sums)]
        with self._adding:
            self._pending.setdefault(key, []).append(Finished(start, stop, output))
            self._writes.update(output.writes)
            self._bytes += sum(array.nbytes for array in arrays)
        if self._error or self._bytes > _MOST_PENDING_BYTES:
            self.flush()

    def note(self, writes: Iterable[Any]) -> None:
        with self._adding:
            self._writes.update(writes)

    def flush(self) -> None:
        with self._flushing:
            if self._error:
                raise self._error
            with self._adding:
                pending, self._pending, self._bytes = self._pending, {}, 0
                writes, self._writes = self._writes, set()
            if pending or writes:
                blocks, tables = assemble(pending) if pending else ([], {})
                record = {"format": FORMAT, "run": self.run, "blocks": blocks, "writes": sorted(writes, key=str)}
                self.store.add_part(self._save(record, tables) if self.folder else Part(tables), record, self.folder)
                self.parts_written += 1

    def _save(self, record: dict[str, Any], tables: Mapping[str, pa.Table]) -> Part:
        assert self.folder
        contents = {name: to_parquet(table) for name, table in tables.items()}
        sums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
        record = record | {"sha256": sums}
        stem = _record_name(record)
        paths = {name: self.folder / name / f"{stem}.parquet" for name in tables}
        try:
            for name, path in paths.items():
                write_atomically(path, contents[name])
            write_atomically(self.folder / "parts" / f"{stem}.json", json.dumps(record).encode())
        except OSError as error:
            for path in paths.values():
                with suppress(OSError):
                    path.unlink()
            raise RunError(
                f"Cannot write to {self.folder} ({error.strerror}); what was saved is intact, "
                "and the same command resumes from there."
            ) from None
        return Part(paths)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Save every few seconds, however long the next block takes, and once more however the run ends."""
        finished = threading.Event()

        def save_regularly() -> None:
            try:
                while not finished.wait(_SECONDS_BETWEEN_PARTS):
                    self.flush()
            except Exception as error:
                self._error = error

        thread = threading.Thread(target=save_regularly, daemon=True)
        thread.start()
        try:
            yield
        except InputError:
            if not self.parts_written:  # bad input leaves nothing behind
                self._pending, self._writes = {}, set()
            raise
        finally:
            finished.set()
            thread.join()
            self.flush()


_ROW_GROUP_BYTES = 4e6

Record = Mapping[str, Any]


def assemble(pending: Mapping[str, list[Finished]]) -> tuple[list[dict[str, Any]], dict[str, pa.Table]]:
    """The list of a part's blocks, which indexes the rows of its tables; and those tables."""
    blocks: list[dict[str, Any]] = []
    replicates: list[tuple[int, Columns]] = []
    records: dict[str, list[Record]] = {"cells": [], "points": [], "samples": []}
    for key, finished in pending.items():
        for stretch in _consecutive(finished):
            outputs = [each.output for each in stretch]
            pieces = [(len(output.replicates["replicate"]), output.replicates) for output in outputs]
            replicates += pieces
            counts = {"replicates": sum(length for length, _ in pieces)}
            for table, rows in _records(outputs).items():
                if rows:
                    records[table] += [{"cell": key, **row} for row in rows]
                    counts[table] = len(rows)
            block = {
                "cell": key,
                "start": stretch[0].start,
                "stop": stretch[-1].stop,
                "successes": sum(output.successes for output in outputs),
                "rows": counts,
                "columns": list(dict.fromkeys(name.removesuffix(AS_TEXT) for _, each in pieces for name in each)),
            }
            facts = {
                "booleans": sorted({name for output in outputs for name in output.booleans}) or None,
                "checksum": outputs[0].checksum,
                "processor": next((output.processor for output in outputs if output.processor), None),
                "timeout": next((output.timeout for output in outputs if output.timeout), None),
            }
            blocks.append(block | {name: value for name, value in facts.items() if value is not None})
    tables = {table: _from_records(rows) for table, rows in records.items() if rows}
    tables["replicates"] = _replicates_table(concatenate(replicates), blocks)
    if all(block["columns"] == blocks[0]["columns"] for block in blocks):  # then the table itself says so
        for block in blocks:
            del block["columns"]
    return blocks, tables


def _consecutive(finished: list[Finished]) -> list[list[Finished]]:
    stretches: list[list[Finished]] = []
    for each in sorted(finished, key=lambda block: block.start):
        if stretches and stretches[-1][-1].stop == each.start:
            stretches[-1].append(each)
        else:
            stretches.append([each])
    return stretches


def _records(outputs: Sequence[Output]) -> dict[str, list[Record]]:
    """The rows that consecutive outputs of one cell add to each table but the replicates."""
    # The output of a replicate that killed its worker has no constants.
    described = next((output for output in outputs if output.constants), outputs[0])
    nodes = merge(node for output in outputs for node in output.sums)
    return {
        "cells": [described.constants] if described.constants else [],
        "points": [
            {"start": node.start, "stop": node.stop, **dict(zip(described.sum_names, node.values, strict=True))}
            for node in nodes
        ],
        "samples": [sample for output in outputs for sample in output.samples],
    }


def _from_records(rows: Sequence[Record]) -> pa.Table:
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: [row.get(name) for row in rows] for name in names})


def _replicates_table(columns: Columns, blocks: Sequence[Record]) -> pa.Table:
    positions = {key: position for position, key in enumerate(dict.fromkeys(block["cell"] for block in blocks))}
    owners = np.array([positions[block["cell"]] for block in blocks], np.int32)
    lengths = [block["rows"]["replicates"] for block in blocks]
    arrays = {"cell": pa.DictionaryArray.from_arrays(np.repeat(owners, lengths), list(positions))}
    arrays |= {name: _array(values) for name, values in columns.items()}
    # Every part has a failure column, so that a Parquet reader that takes one file's schema finds it.
    if "failure" not in arrays:
        arrays["failure"] = pa.nulls(sum(lengths), pa.string())
    return pa.table(arrays)


def _array(values: np.ndarray) -> pa.Array:
    return pa.array(values, pa.string()) if values.dtype == object else pa.array(values)


def to_parquet(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    texts = [
        each.name for each in table.schema if not (pa.types.is_primitive(each.type) or pa.types.is_list(each.type))
    ]
    pq.write_table(
        table,
        sink,
        row_group_size=max(1, int(_ROW_GROUP_BYTES * len(table) / table.nbytes)),
        use_dictionary=texts,
        write_statistics=["cell"],
        compression="none",  # Monte Carlo doubles do not compress
    )
    return sink.getvalue()
