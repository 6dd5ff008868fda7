"""The summary of one cell of a user's study: a row per method and target."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from simstudy.analysis.cells import CellData
from simstudy.analysis.estimates import Ids, distinct
from simstudy.analysis.groups import Key, group_rows
from simstudy.analysis.measures import NAMES, ROLES, Options, Sample
from simstudy.analysis.methods import Group, OwnMeasures, method_rows
from simstudy.analysis.rows import Row
from simstudy.engine.cells import Columns
from simstudy.engine.rows import RESERVED

STUDY_COLUMNS = ("reps", "n_failed", "n_warned", "nsim", *NAMES)


@dataclass(frozen=True)
class _Returned:
    """All the rows that `analyse` gave in a cell. `groups` holds row numbers, by the labels `names`."""

    names: list[str]
    groups: dict[Key, np.ndarray]
    numbers: Columns
    ids: Ids
    failed: np.ndarray
    warned: np.ndarray


def study_rows(data: CellData, options: Options, own: OwnMeasures | None = None, paired: bool = False) -> list[Row]:
    """`paired` keeps each influence value's replicate, for comparisons between cells."""
    returned = _read(data)
    paired = paired or len(returned.groups) > 1
    groups = {
        key: _group(returned, key, data.count, options, paired)
        for key in returned.groups
        if not _counts_elsewhere(returned, key)
    }
    return [
        replace(row, labels={**data.entry.labels, **row.labels}, settings=data.entry.settings)
        for row in method_rows(groups, returned.names, "method", own)
    ]


def _read(data: CellData) -> _Returned:
    ids = data.ids()
    events = dict.fromkeys(("failure", "warning"), np.zeros(len(ids), bool))
    labels, numbers = {}, {}
    for name, values in data.each_column():
        if name in events:
            events[name] = pd.notna(values)
        elif name in RESERVED:
            continue
        elif values.dtype != object:
            numbers[name] = _compact(values)
        elif pd.notna(values).any():
            labels[name] = values
    groups = group_rows(list(labels.values()), len(ids))
    return _Returned(list(labels), groups, numbers, ids, events["failure"], events["warning"])


def _compact(values: np.ndarray) -> np.ndarray:
    """A constant column, as `df` and `estimand` often are, needs the memory of one number."""
    if len(values) > 1 and (values == values[0]).all():
        return np.broadcast_to(values[0], len(values))
    return values


def _covers(general: Key, specific: Key) -> bool:
    return all(label is None or label == other for label, other in zip(general, specific, strict=True))


def _counts_elsewhere(returned: _Returned, key: Key) -> bool:
    """Failures that came before a label was given count against the rows that have it, and get none of their own."""
    is_general = any(other != key and _covers(key, other) for other in returned.groups)
    return is_general and bool(returned.failed[returned.groups[key]].all())


def _group(returned: _Returned, key: Key, reps: int, options: Options, paired: bool) -> Group:
    """A failure or a warning counts against every group whose labels it does not contradict."""
    rows, ids = returned.groups[key], returned.ids
    usable = completed = _without(rows, _take(returned.failed, rows))
    for role in ROLES:  # a replicate that lacks what the others have is of no use to the measures
        if role in returned.numbers:
            lacking = np.isnan(returned.numbers[role])
            if not _take(lacking, completed).all():
                usable = _without(usable, _take(lacking, usable))
    numbers = {name: _compact(_take(values, usable)) for name, values in returned.numbers.items()}
    numbers = {name: values for name, values in numbers.items() if not np.isnan(values).all()}

    related = [others for other, others in returned.groups.items() if _covers(other, key)]
    failed = _marked_ids(ids, returned.failed, related)
    lost = np.count_nonzero(~np.isin(failed, _take(ids, completed))) if len(failed) else 0
    counts = {
        "reps": reps,
        "n_failed": int(lost) + len(completed) - len(usable),
        "n_warned": len(_marked_ids(ids, returned.warned, related)),
        "nsim": len(usable),
    }
    columns = {role: numbers[role] for role in ROLES if role in numbers}
    return Group(Sample(columns, len(usable), options, _take(ids, usable) if paired else None), numbers, counts)


def _marked_ids(ids: Ids, marks: np.ndarray, groups: list[np.ndarray]) -> Ids:
    """The replicates that have a marked row in any of the groups."""
    return distinct(np.concatenate([ids[rows[_take(marks, rows)]] for rows in groups]))


def _take(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """values[rows] for rising row numbers, without a copy if those are all there are."""
    return values if len(rows) == len(values) else values[rows]


def _without(rows: np.ndarray, unwanted: np.ndarray) -> np.ndarray:
    return rows[~unwanted] if unwanted.any() else rows
