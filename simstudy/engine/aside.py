"""Moving files out of a run's way. They stay in its folder, for inspection, but are no longer read."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from simstudy.engine.store import TABLES, Store, open_store, table_path

log = logging.getLogger("simstudy")

_DERIVED = ("summary.csv", "verdicts.csv", "report.html")


def set_aside_damage(store: Store) -> None:
    """Move damaged parts to `damaged/`."""
    for record in store.damaged:
        for path in _with_tables(record):
            _move(path, record.parents[1] / "damaged" / f"{path.parent.name}-{path.name}")
    store.damaged.clear()


def failed_run(folder: Path) -> list[Path]:
    """A folder's files, its manifests first, if it holds replicates and every one of them failed; else none."""
    # They are listed before they are judged, so that nothing which another run adds meanwhile is among them.
    manifests, records = (sorted(folder.glob(f"{name}/*.json")) for name in ("manifests", "parts"))
    if not (manifests and open_store([folder]).holds_only_failures):
        return []
    parts = [path for record in records for path in _with_tables(record)]
    return [*manifests, *parts, *(folder / name for name in _DERIVED)]


def set_aside_failed_run(folder: Path, files: Sequence[Path]) -> None:
    """Move the files of `failed_run` to a folder under `failed/`, which is a store in its own right."""
    destination = folder / "failed" / files[0].stem  # the same for shards that start together
    for path in files:
        _move(path, destination / path.relative_to(folder))
    log.warning("%s held only failed replicates, of other code; they have been moved to %s.", folder, destination)


def _with_tables(record: Path) -> list[Path]:
    return [record, *(table_path(record, table) for table in TABLES)]


def _move(path: Path, destination: Path) -> None:
    if path.exists():
        destination.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # another run has just done so
            path.replace(destination)
