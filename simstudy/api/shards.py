"""Which of the replicates and shards that were asked for a store still lacks."""

from collections.abc import Mapping, Sequence
from typing import Any

from simstudy.engine.schedule import gaps, shard_range
from simstudy.store.columns import Range
from simstudy.store.reading import Store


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


def _shards_with(ranges: Sequence[Range], manifest: Mapping[str, Any], first: int) -> list[tuple[int, int]]:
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
