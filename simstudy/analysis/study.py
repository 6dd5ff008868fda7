"""The summary of one cell of a user's study: a row per method and target."""

from dataclasses import replace

import numpy as np
import pandas as pd

from simstudy.analysis.cells import CellData
from simstudy.analysis.measures import Options
from simstudy.analysis.methods import OwnMeasures, method_rows
from simstudy.analysis.naming import Naming
from simstudy.analysis.outcomes import Outcomes, compact, sort_outcomes
from simstudy.analysis.rows import Row
from simstudy.engine.rows import RESERVED


def study_rows(
    data: CellData, naming: Naming, options: Options, own: OwnMeasures | None = None, paired: bool = False
) -> list[Row]:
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
    return Outcomes(labels, numbers, ids, events["failure"], events["warning"], ["method"] if has_named_methods else [])
