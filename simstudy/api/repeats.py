"""Studies whose data do not come from their streams alone. They cannot be replayed, and must not repeat."""

from collections.abc import Sequence

import numpy as np

from simstudy.analysis.catalogue import Entry, describe_labels
from simstudy.engine.independence import has_repeats
from simstudy.engine.rows import CHECKSUM
from simstudy.errors import InputError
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
