"""Whether a store's results are all there, current, and drawn from their streams alone."""

from collections.abc import Sequence

import numpy as np

from simstudy.analysis.catalogue import Entry, describe_labels
from simstudy.engine.independence import has_repeats
from simstudy.engine.manifest import Manifest
from simstudy.engine.rows import CHECKSUM
from simstudy.engine.schedule import gaps, shard_range
from simstudy.errors import InputError, counted
from simstudy.store.columns import Range
from simstudy.store.reading import Store

NOT_REPRODUCIBLE = (
    "This study cannot be replayed: its data do not come from `rng` alone, so the same seed gives other numbers."
)


def is_reproducible(store: Store, entries: Sequence[Entry]) -> bool:
    return not any(CHECKSUM in store.column_names(entry.keys) for entry in entries)


def check_distinct(store: Store, entries: Sequence[Entry]) -> None:
    """Refuse a cell whose data sets repeat, within a seed or from one seed to another."""
    for entry in entries:
        if is_reproducible(store, [entry]):
            continue
        tables = store.read("replicates", entry.keys, ["replicate", CHECKSUM])
        for method in set(entry.methods):
            own = [tables[key] for key, each in zip(entry.keys, entry.methods, strict=True) if each == method]
            sums = [each[CHECKSUM][np.diff(each["replicate"], prepend=-1) > 0] for each in own if CHECKSUM in each]
            if sums and has_repeats((joined := np.concatenate(sums))[~np.isnan(joined)]):
                raise InputError(
                    f"The data sets of {describe_labels(entry.labels, [each.labels for each in entries])} repeat, "
                    "because they come from a generator, counter or clock outside the study; draw from `rng` instead."
                )


def outdated(store: Store) -> str | None:
    if not store.outdated:
        return None
    return (
        f"Results in {counted(store.outdated, 'cell')} come from another version of the study than the latest run's, "
        "and are left out; run those cells again."
    )


def shortfall(store: Store) -> str | None:
    """What was asked for but is not in the store, in a sentence."""
    latest = {cell["key"]: manifest for manifest in store.manifests for cell in manifest["cells"]}
    counts_from_zero = any(manifest["shard"] and manifest["shard"][0] == 0 for manifest in store.manifests)
    missing = 0
    shards: set[tuple[int, int]] = set()
    for key, manifest in latest.items():
        if not manifest["until"]:
            lacking = gaps((0, manifest["reps"]), store.ranges(key))
            missing += sum(stop - start for start, stop in lacking)
            shards.update(_shards_with(lacking, manifest, 0 if counts_from_zero else 1))
    if not missing:
        return None
    named = ", ".join(f"{index}/{count}" for index, count in sorted(shards))
    which = f" (missing or unfinished shards: {named})" if shards else ""
    return f"{missing:,} of the replicates asked for are not there{which}; `reps` gives the true counts."


def _shards_with(ranges: Sequence[Range], manifest: Manifest, first: int) -> list[tuple[int, int]]:
    """The shards (i, N) of a run that hold any of the ranges, with i counted from `first`."""
    if not (ranges and manifest["shard"]):
        return []
    _, count = manifest["shard"]
    shards = []
    for index in range(first, first + count):
        low, high = shard_range(manifest["reps"], (index, count))
        if any(max(start, low) < min(stop, high) for start, stop in ranges):
            shards.append((index, count))
    return shards
