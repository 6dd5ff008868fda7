"""The summary of one cell of a user's study: a row per method and target."""

from dataclasses import replace

import numpy as np
import pandas as pd

from simstudy.analysis.cells import CellData
from simstudy.analysis.groups import group_rows
from simstudy.analysis.measures import Options
from simstudy.analysis.methods import OwnMeasures, method_rows
from simstudy.analysis.naming import Naming
from simstudy.analysis.outcomes import Outcomes, compact, sort_outcomes
from simstudy.analysis.rows import SummaryRow
from simstudy.engine.rows import RESERVED
from simstudy.store.columns import ROLES, Columns


def study_rows(
    data: CellData, naming: Naming, options: Options, own: OwnMeasures | None = None, paired: bool = False
) -> list[SummaryRow]:
    """`paired` keeps each influence value's replicate, for comparisons between cells."""
    outcomes, entry = _read(data), data.entry
    methods = ["method"] if "method" in outcomes.labels else []
    rows = method_rows(sort_outcomes(outcomes, options, paired), list(outcomes.labels), methods, naming, own)
    return [
        replace(
            row,
            labels=entry.labels | {naming.label(name): label for name, label in row.labels.items()},
            settings=entry.settings,
        )
        for row in rows
    ]


def _read(data: CellData) -> Outcomes:
    ids, entry = data.ids(), data.entry
    events = dict.fromkeys(("failure", "warning"), np.zeros(len(ids), bool))
    labels, numbers = {}, {}
    for name, values in data.each_stored():
        if name in events:
            events[name] = pd.notna(values)
        elif name in RESERVED:
            continue
        elif values.dtype != object:
            numbers[name] = compact(values)
        elif pd.notna(values).any() and not data.repeats_a_factor(name, values):
            labels[name] = values
    has_named_methods = "method" in labels and any(method is not None for method in entry.methods)
    failed = events["failure"] | _only_words(labels, numbers, events["failure"])
    labels = {name: values for name, values in labels.items() if pd.notna(values).any()}
    return Outcomes(labels, numbers, ids, failed, events["warning"], ["method"] if has_named_methods else [])


def _only_words(labels: Columns, numbers: Columns, failed: np.ndarray) -> np.ndarray:
    """The rows such as {"error": "no convergence"}, of a method whose other rows have a standard column.

    They are failures, so the labels that only they have are taken out of `labels`.
    """
    found = np.zeros(len(failed), bool)
    if not (labels.keys() - {"method"} and numbers.keys() & ROLES):
        return found
    is_blank = np.logical_and.reduce([np.isnan(values) for values in numbers.values()]) & ~failed
    has_role = np.logical_or.reduce([~np.isnan(numbers[name]) for name in numbers.keys() & ROLES])
    for rows in (
        group_rows([labels["method"]] if "method" in labels else [], len(failed)).values() if is_blank.any() else ()
    ):
        if has_role[rows].any():
            for name in [name for name, values in labels.items() if pd.isna(values[rows[~is_blank[rows]]]).all()]:
                found[rows] |= is_blank[rows] & pd.notna(labels[name][rows])
                labels[name] = labels[name].copy()
                labels[name][rows] = None
    return found
