"""Writing a store. A file appears whole or not at all, and a part counts only once its record exists."""

import hashlib
import json
import os
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.engine.cells import Output
from simstudy.engine.describe import digest
from simstudy.engine.rows import concatenate
from simstudy.engine.store import FORMAT, TABLES, Part, Store
from simstudy.engine.sums import merge
from simstudy.errors import InputError, RunError

_SECONDS_BETWEEN_PARTS = 2.0
_MOST_PENDING_BYTES = 32e6
_ROW_GROUP_BYTES = 4e6


class _Finished(NamedTuple):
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
    """Move damaged parts to `damaged/`, where they stay for inspection but are no longer read."""
    for record in store.damaged:
        folder = record.parents[1]
        for path in [record, *(folder / table / f"{record.stem}.parquet" for table in TABLES)]:
            (folder / "damaged").mkdir(exist_ok=True)
            with suppress(FileNotFoundError):
                path.replace(folder / "damaged" / f"{path.parent.name}-{path.name}")
    store.damaged.clear()


@dataclass
class Writer:
    """Gathers finished blocks into parts: on disk if there is a folder, otherwise in memory."""

    store: Store
    folder: Path | None
    parts_written: int = 0
    _pending: dict[str, list[_Finished]] = field(default_factory=dict)
    _bytes: int = 0
    _error: Exception | None = None
    _adding: threading.Lock = field(default_factory=threading.Lock)
    _flushing: threading.Lock = field(default_factory=threading.Lock)

    def add(self, key: str, start: int, stop: int, output: Output) -> None:
        arrays = [*output.replicates.values(), *(node.values for node in output.sums)]
        with self._adding:
            self._pending.setdefault(key, []).append(_Finished(start, stop, output))
            self._bytes += sum(array.nbytes for array in arrays)
        if self._error or self._bytes > _MOST_PENDING_BYTES:
            self.flush()

    def flush(self) -> None:
        with self._flushing:
            if self._error:
                raise self._error
            with self._adding:
                pending, self._pending, self._bytes = self._pending, {}, 0
            if pending:
                blocks, tables = _assemble(pending)
                self.store.add_part(self._save(blocks, tables) if self.folder else Part(tables), blocks)
                self.parts_written += 1

    def _save(self, blocks: list[dict[str, Any]], tables: Mapping[str, pa.Table]) -> Part:
        assert self.folder
        contents = {name: _parquet(table) for name, table in tables.items()}
        sums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
        record = {"format": FORMAT, "sha256": sums, "blocks": blocks}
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
            self._pending = self._pending if self.parts_written else {}  # bad input leaves nothing behind
            raise
        finally:
            finished.set()
            thread.join()
            self.flush()


def _parquet(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    text = [column.name for column in table.schema if not pa.types.is_primitive(column.type)]
    text = [name for name in text if not pa.types.is_list(table.schema.field(name).type)]
    pq.write_table(
        table,
        sink,
        row_group_size=max(1, int(_ROW_GROUP_BYTES * len(table) / table.nbytes)),
        use_dictionary=text,
        write_statistics=["cell"],
        compression="none",  # Monte Carlo doubles do not compress
    )
    return sink.getvalue()


def _assemble(pending: Mapping[str, list[_Finished]]) -> tuple[list[dict[str, Any]], dict[str, pa.Table]]:
    """The tables of a part, and the list of blocks that indexes their rows."""
    blocks: list[dict[str, Any]] = []
    pieces = []
    records: dict[str, list[dict[str, Any]]] = {"cells": [], "points": [], "samples": []}
    for key, finished in pending.items():
        for stretch in _consecutive(finished):
            outputs = [each.output for each in stretch]
            described = next((output for output in outputs if output.constants), outputs[0])
            new: dict[str, list[Any]] = {
                "cells": [described.constants] if described.constants else [],
                "points": [
                    {
                        "start": node.start,
                        "stop": node.stop,
                        **dict(zip(described.sum_names, node.values, strict=True)),
                    }
                    for node in merge(node for output in outputs for node in output.sums)
                ],
                "samples": [sample for output in outputs for sample in output.samples],
            }
            for table, rows in new.items():
                records[table] += [{"cell": key, **row} for row in rows]
            lengths = [len(output.replicates["replicate"]) for output in outputs]
            pieces += [(length, output.replicates) for length, output in zip(lengths, outputs, strict=True)]
            blocks.append(
                {
                    "cell": key,
                    "start": stretch[0].start,
                    "stop": stretch[-1].stop,
                    "successes": sum(output.successes for output in outputs),
                    "rows": {"replicates": sum(lengths)} | {table: len(rows) for table, rows in new.items() if rows},
                }
            )
    tables = {table: _from_records(rows) for table, rows in records.items() if rows}
    position = {key: index for index, key in enumerate(pending)}
    owners = np.array([position[block["cell"]] for block in blocks], np.int32)
    cells = pa.DictionaryArray.from_arrays(
        np.repeat(owners, [block["rows"]["replicates"] for block in blocks]), list(pending)
    )
    # Every part has a failure column, so that a Parquet reader that takes one file's schema finds it.
    columns = {"cell": cells, **concatenate(pieces)}
    columns.setdefault("failure", pa.nulls(len(cells), pa.string()))
    tables["replicates"] = pa.table({name: _column(name, values) for name, values in columns.items()})
    return blocks, tables


def _column(name: str, values: Any) -> pa.Array:
    if not isinstance(values, np.ndarray):
        return values
    try:
        return pa.array(values, pa.string() if values.dtype == object else None, from_pandas=values.dtype == object)
    except pa.ArrowTypeError:
        raise InputError(f"`{name}` is text in some replicates and a number in others; keep to one kind.") from None


def _from_records(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: [row.get(name) for row in rows] for name in names})


def _consecutive(finished: list[_Finished]) -> list[list[_Finished]]:
    stretches: list[list[_Finished]] = []
    for each in sorted(finished, key=lambda block: block.start):
        if stretches and stretches[-1][-1].stop == each.start:
            stretches[-1].append(each)
        else:
            stretches.append([each])
    return stretches
