"""The summary rows of methods that ran side by side, whether in a user's study or in a table made elsewhere."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from simstudy.analysis.estimates import UNDEFINED, Estimate, Ids, tally
from simstudy.analysis.groups import Key
from simstudy.analysis.measures import ROLES, Sample, average, standard_measures
from simstudy.analysis.naming import COUNTS, Naming
from simstudy.analysis.outcomes import Group
from simstudy.analysis.rows import SummaryRow, failure_rate
from simstudy.store.columns import Columns

OwnMeasures = Mapping[str, Callable[[pd.DataFrame], float]]

_BOOTSTRAP_SAMPLES = 400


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
