"""Writing a store. A file appears whole or not at all, and a part counts only once its record exists."""

import hashlib
import json
import os
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from simstudy.engine.assembly import Finished, assemble, to_parquet
from simstudy.engine.cells import Output
from simstudy.engine.describe import digest
from simstudy.engine.store import FORMAT, TABLES, Part, Store, table_path
from simstudy.errors import InputError, RunError

_SECONDS_BETWEEN_PARTS = 2.0
_MOST_PENDING_BYTES = 32e6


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
