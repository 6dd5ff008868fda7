"""The summary of one cell of a user's study: a row per method and target."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from simstudy.analysis.catalogue import catalogue
from simstudy.analysis.cells import CellData, read_cells
from simstudy.analysis.estimates import Estimate
from simstudy.analysis.groups import group_rows
from simstudy.analysis.measures import Options
from simstudy.analysis.naming import Naming, naming_of
from simstudy.analysis.outcomes import Outcomes, compact, method_rows, sort_outcomes
from simstudy.analysis.summariser import Summariser, SummaryRow
from simstudy.engine.rows import RESERVED
from simstudy.errors import unknown
from simstudy.store.columns import ROLES, Columns

log = logging.getLogger("simstudy")


@dataclass(frozen=True)
class StudySummariser(Summariser):
    has_parts = False

    @property
    def columns(self) -> Sequence[str]:
        return list(Naming(self.entries[0].labels, ()).ours.values())

    def rows_of(self, cell: CellData, paired: bool = False) -> list[SummaryRow]:
        outcomes, naming = _read(cell), self._naming
        methods = ["method"] if "method" in outcomes.labels else []
        groups = sort_outcomes(outcomes, self._options, paired)
        return [
            replace(row, labels=cell.entry.labels | {naming.label(name): label for name, label in row.labels.items()})
            for row in method_rows(groups, list(outcomes.labels), methods, naming, self.own_measures)
        ]

    def known_error(self, row: SummaryRow, name: str, estimate: Estimate) -> float:
        """Nothing says that a user's study is not random, and only the reference method's `relprec` is exact.

        An extra number that has always been 0, and not False, need not be a share: it may be a loss, of any size,
        that has yet to happen.
        """
        if name in row.lacking and not estimate.mcse and name not in self._shares:
            return math.inf
        if len(estimate.influence) or estimate.resolution or (name == "relprec" and name not in row.lacking):
            return super().known_error(row, name, estimate)
        return math.inf

    @cached_property
    def _shares(self) -> set[str]:
        return {self._naming.of[name].mean for name in self.store.booleans if name in self._naming.of}

    @cached_property
    def _naming(self) -> Naming:
        naming = naming_of(self.store)
        naming.check_own(self.own_measures or ())
        return naming

    @cached_property
    def _options(self) -> Options:
        """By default the reference is the first method to appear anywhere, so that every cell has the same one."""
        stated = self.store.manifests[-1]["options"]
        options = Options(**stated | dict(self.options), level_of_limits=stated.get("level"))
        if options.reference is None:
            return replace(options, reference=next(self._methods(), None))
        if options.reference not in self._methods():
            error = unknown("reference method", options.reference, dict.fromkeys(self._methods()))
            log.warning("%s `relprec` is left empty.", error)
        return options

    def _methods(self) -> Iterator[object]:
        """Each cell's methods in turn. Cells are read only as far as this is."""
        for cell in read_cells(self.store, catalogue(self.store.manifests), ["method"]):
            column = cell.stored(["method"]).get("method", np.empty(0))
            yield from (name for name in pd.unique(column) if isinstance(name, str))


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
