"""The summary rows of methods that ran side by side, whether in a user's study or in a table made elsewhere."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.estimates import UNDEFINED, Estimate
from simstudy.analysis.groups import Key
from simstudy.analysis.measures import ROLES, Sample, average, standard_measures
from simstudy.analysis.rows import Row
from simstudy.engine.cells import Columns

OwnMeasures = Mapping[str, Callable[[pd.DataFrame], float]]

_BOOTSTRAP_SAMPLES = 400


@dataclass(frozen=True)
class Group:
    """The replicates of one method and target."""

    sample: Sample
    numbers: Columns  # the sample's columns, and any others
    counts: dict[str, int]


def method_rows(
    groups: Mapping[Key, Group], names: Sequence[str], method: str | None, own: OwnMeasures | None
) -> list[Row]:
    """A row for each group. `names` are those of the labels in a key, and `method` may be one of them."""
    rows = []
    for key, group in groups.items():
        reference = _reference(groups, key, names.index(method)) if method in names else None
        measures = _measures(group, reference, own or {})
        rows.append(Row(dict(zip(names, key, strict=True)), group.counts, measures, (*group.counts, *measures)))
    return rows


def _reference(groups: Mapping[Key, Group], key: Key, position: int) -> Sample | None:
    """The reference method's sample for the same target; by default that is the first method's."""
    method: Any = groups[key].sample.options.reference
    if method is None:
        method = next(iter(groups))[position]
    group = groups.get((*key[:position], method, *key[position + 1 :]))
    return group.sample if group else None


def _measures(group: Group, reference: Sample | None, own: OwnMeasures) -> dict[str, Callable[[], Estimate]]:
    measures = standard_measures(group.sample, reference)
    for name, values in group.numbers.items():
        if name not in ROLES:
            is_taken = name in group.counts or (name in measures and math.isfinite(measures[name]().value))
            measures[f"{name}_mean" if is_taken else name] = partial(average, values, group.sample.ids)
    for name, function in own.items():
        measures[name] = partial(_bootstrapped, function, group.numbers)
    return measures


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
