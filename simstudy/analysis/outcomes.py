"""Sorting one cell's results into methods and targets, whether a study stored them or a table was made elsewhere."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.analysis.estimates import Ids, distinct
from simstudy.analysis.groups import Key, group_rows
from simstudy.analysis.measures import ROLES, Options, Sample
from simstudy.store.columns import Columns


@dataclass(frozen=True)
class Outcomes:
    """A cell's results, as columns of equal length. A number that a row lacks is NaN, and a label None.

    run_apart: the labels whose levels each have replicates of their own, as named methods do.
    """

    labels: Columns
    numbers: Columns
    ids: Ids
    failed: np.ndarray
    warned: np.ndarray
    run_apart: Sequence[str] = ()


@dataclass(frozen=True)
class Group:
    """One method and target. `run` are all its replicates, of which `usable`, `failed` and `warned` are some."""

    sample: Sample
    numbers: Columns  # of the usable replicates: the sample's columns, and any others
    run: Ids
    usable: Ids
    failed: Ids
    warned: Ids


@dataclass(frozen=True)
class _Sorted:
    """Row numbers by their labels. A group that lacks some labels is more general than those that agree on the rest."""

    rows: Mapping[Key, np.ndarray]

    @cached_property
    def _gaps(self) -> list[tuple[bool, ...]]:
        return list(dict.fromkeys(tuple(label is None for label in key) for key in self.rows))

    def more_general(self, key: Key) -> Iterator[Key]:
        blanked = (tuple(None if gap else label for label, gap in zip(key, gaps, strict=True)) for gaps in self._gaps)
        return (other for other in dict.fromkeys(blanked) if other != key and other in self.rows)

    def marked(self, marks: np.ndarray, keys: Iterator[Key] | Sequence[Key]) -> list[np.ndarray]:
        return [self.rows[key][_take(marks, self.rows[key])] for key in keys]


def sort_outcomes(outcomes: Outcomes, options: Options, paired: bool = False) -> dict[Key, Group]:
    """`paired` keeps each influence value's replicate even for a lone group, for comparisons between cells.

    Failures that came before a label was given count against the groups that have it, and get none of their own.
    """
    groups = _Sorted(group_rows(list(outcomes.labels.values()), len(outcomes.ids)))
    general = {other for key in groups.rows for other in groups.more_general(key)}
    positions = [list(outcomes.labels).index(name) for name in outcomes.run_apart]
    run = _replicates_run(outcomes)
    paired = paired or len(groups.rows) > 1
    return {
        key: _group(outcomes, groups, key, run[tuple(key[position] for position in positions)], options, paired)
        for key, rows in groups.rows.items()
        if not (key in general and outcomes.failed[rows].all())
    }


def _replicates_run(outcomes: Outcomes) -> dict[Key, Ids]:
    """By the labels `run_apart`."""
    units = _Sorted(group_rows([outcomes.labels[name] for name in outcomes.run_apart], len(outcomes.ids)))
    return {
        key: _ids_of(outcomes, [rows, *units.marked(outcomes.failed, units.more_general(key))])
        for key, rows in units.rows.items()
    }


def _group(outcomes: Outcomes, groups: _Sorted, key: Key, run: Ids, options: Options, paired: bool) -> Group:
    """A failure or a warning counts against every group whose labels it does not contradict."""
    rows, ids = groups.rows[key], outcomes.ids
    completed = _without(rows, _take(outcomes.failed, rows))
    lacking = np.zeros(len(completed), bool)
    for role in ROLES:  # a replicate that lacks what the others have is of no use to the measures
        if role in outcomes.numbers:
            lacks = np.isnan(_take(outcomes.numbers[role], completed))
            if not lacks.all():
                lacking |= lacks
    usable = _without(completed, lacking)
    numbers = {name: compact(_take(values, usable)) for name, values in outcomes.numbers.items()}
    numbers = {name: values for name, values in numbers.items() if not np.isnan(values).all()}

    related = [key, *groups.more_general(key)]
    failed = _ids_of(outcomes, groups.marked(outcomes.failed, related))
    if len(failed):
        failed = failed[~np.isin(failed, _take(ids, completed))]
    failed = np.concatenate([failed, ids[completed[lacking]]])
    warned = _ids_of(outcomes, groups.marked(outcomes.warned, related))
    columns, used = {role: numbers[role] for role in ROLES if role in numbers}, _take(ids, usable)
    return Group(Sample(columns, len(usable), options, used if paired else None), numbers, run, used, failed, warned)


def compact(values: np.ndarray) -> np.ndarray:
    """A constant column, as `df` and `estimand` often are, needs the memory of one number."""
    if len(values) > 1 and (values == values[0]).all():
        return np.broadcast_to(values[0], len(values))
    return values


def _ids_of(outcomes: Outcomes, rows: Sequence[np.ndarray]) -> Ids:
    """The distinct replicates of some sets of rows, in order."""
    pieces = [_take(outcomes.ids, each) for each in rows]
    ids = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    return ids if (ids[1:] > ids[:-1]).all() else distinct(ids)


def _take(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """values[rows] for rising row numbers, without a copy if those are all there are."""
    return values if len(rows) == len(values) else values[rows]


def _without(rows: np.ndarray, unwanted: np.ndarray) -> np.ndarray:
    return rows[~unwanted] if unwanted.any() else rows
