"""Sorting one cell's results into a summary row for each method and target, wherever the results came from."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from simstudy.analysis.estimates import UNDEFINED, Estimate, Ids, distinct, tally
from simstudy.analysis.groups import Key, group_rows
from simstudy.analysis.measures import ROLES, Options, Sample, average, standard_measures
from simstudy.analysis.naming import COUNTS, Naming
from simstudy.analysis.summariser import OwnMeasures, SummaryRow, failure_rate
from simstudy.store.columns import Columns

_BOOTSTRAP_SAMPLES = 400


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


def method_rows(
    groups: Mapping[Key, Group], names: Sequence[str], methods: Sequence[str], naming: Naming, own: OwnMeasures | None
) -> list[SummaryRow]:
    """A row for each group. `names` are those of the labels in a key, of which `methods` say which method it is."""
    references = _references(groups, names, methods) if methods else {}
    return [
        _row(dict(zip(names, key, strict=True)), group, references.get(key), naming, own or {})
        for key, group in groups.items()
    ]


def _references(groups: Mapping[Key, Group], names: Sequence[str], methods: Sequence[str]) -> dict[Key, Sample | None]:
    """For each group, the reference method's sample of the same target; by default that is the first method's.

    What a named method calls itself need not agree, unless the reference method gives several such rows.
    """

    def labels(key: Key, chosen: Sequence[str]) -> Key:
        return tuple(key[names.index(name)] for name in chosen)

    first = next(iter(groups))
    given = groups[first].sample.options.reference
    reference = labels(first, methods) if given is None else given if isinstance(given, tuple) else (given,)
    others = [name for name in names if name not in methods]
    targets = [name for name in others if name != "method_returned"]
    found: dict[Key, dict[Key, Sample]] = defaultdict(dict)
    for key, group in groups.items():
        if labels(key, methods) == reference:
            found[labels(key, targets)][labels(key, others)] = group.sample
    references = {}
    for key in groups:
        samples = found[labels(key, targets)]
        references[key] = next(iter(samples.values())) if len(samples) == 1 else samples.get(labels(key, others))
    return references


def _row(
    labels: dict[str, object], group: Group, reference: Sample | None, naming: Naming, own: OwnMeasures
) -> SummaryRow:
    ours, sample = naming.ours, group.sample

    def counted(ids: Ids) -> Callable[[], Estimate]:
        return partial(tally, len(ids), len(group.run), lambda: (np.isin(group.run, ids), group.run))

    counted_ids = {"n_failed": group.failed, "n_warned": group.warned, "nsim": group.usable}
    exact = {ours["reps"]: len(group.run)} | {ours[name]: len(ids) for name, ids in counted_ids.items()}
    counts = {ours[name]: counted(ids) for name, ids in counted_ids.items()}
    counts[ours["failure_rate"]] = partial(failure_rate, counts[ours["n_failed"]], len(group.run))
    measures = {ours["failure_rate"]: counts[ours["failure_rate"]]}
    measures |= {ours[name]: measure for name, measure in standard_measures(sample, reference).items()}
    columns = [*(ours[name] for name in COUNTS), *measures]

    lacking, echoes = {}, {}
    for name, values in group.numbers.items():
        if name not in ROLES:
            mean, count = naming.of[name].mean, naming.of[name].count
            present = ~np.isnan(values)
            having = group.usable if present.all() else group.usable[present]
            measures[mean], lacking[mean] = partial(average, values, sample.ids), sample.count - len(having)
            exact[count], counts[count] = len(having), counted(having)
            echoes[count] = ours["nsim"]
            if name in naming.factors:
                echoes[mean] = name
            columns += [mean, count]
    if own:  # a number is there under the name that it was returned by, and under the one that `replicates()` gives it
        numbers = {naming.in_replicates[name]: values for name, values in group.numbers.items()} | group.numbers
        measures |= {str(name): partial(_bootstrapped, function, numbers) for name, function in own.items()}
    columns += map(str, own)
    return SummaryRow(
        labels, exact, measures, tuple(dict.fromkeys(columns)), counts=counts, lacking=lacking, echoes=echoes
    )


def _bootstrapped(function: Callable[[pd.DataFrame], float], numbers: Columns) -> Estimate:
    table = pd.DataFrame(numbers)
    if len(table) < 2:
        return UNDEFINED
    rng = np.random.default_rng(0)
    values = []
    for _ in range(_BOOTSTRAP_SAMPLES):
        resampled = table.take(rng.integers(len(table), size=len(table)))
        values.append(float(function(resampled.reset_index(drop=True))))
    return Estimate(float(function(table)), loose=float(np.std(values, ddof=1)))
