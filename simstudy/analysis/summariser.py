"""The interface behind every table of measures: a cell's rows of estimates, worked out when asked for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar

import pandas as pd

from simstudy.analysis.catalogue import Entry
from simstudy.analysis.cells import CellData, read_cells
from simstudy.analysis.estimates import UNDEFINED, Estimate, combine, with_failures
from simstudy.errors import InputError
from simstudy.store.columns import Columns
from simstudy.store.reading import Store

OwnMeasures = Mapping[str, Callable[[pd.DataFrame], float]]

_FEWEST_WITNESSES = 5
_NO_POINTS = "Only a regression study has points; use `summary()`, and no `pointwise` in a claim."


@dataclass(frozen=True)
class SummaryRow:
    """`exact` holds the columns that are shown without an MCSE; `columns` orders them all.

    counts: the Monte Carlo error of the columns that count replicates, for claims.
    lacking: for the mean of each extra number, how many usable replicates are without it.
    echoes: columns that are shown only if they differ somewhere from the column named here.
    """

    labels: Mapping[str, Any]
    exact: Mapping[str, Any]
    measures: Mapping[str, Callable[[], Estimate]]
    columns: tuple[str, ...]
    counts: Mapping[str, Callable[[], Estimate]] = field(default_factory=dict)
    lacking: Mapping[str, int] = field(default_factory=dict)
    echoes: Mapping[str, str] = field(default_factory=dict)

    def estimate(self, name: str) -> Estimate | None:
        """None for what is no Monte Carlo figure of this row."""
        if name in self.counts:
            return self.counts[name]()
        if name in self.measures:
            return with_failures(self.measures[name](), self.exact["n_failed"] + self.lacking.get(name, 0))
        return None

    def record(self, wanted: Container[str] | None = None) -> dict[str, Any]:
        """The labels and columns. A measure that is not `wanted` is left as None, and costs nothing."""
        record = dict(self.labels)
        for name in self.columns:
            if name not in self.measures:
                record[name] = self.exact[name]
            elif wanted is None or name in wanted or f"{name}_mcse" in wanted:
                record[name], record[f"{name}_mcse"] = _figures(self.measures[name]())
            else:
                record[name] = record[f"{name}_mcse"] = None
        return record


def failure_rate(n_failed: Callable[[], Estimate], reps: int) -> Estimate:
    if not reps:
        return UNDEFINED
    count = n_failed()
    return combine(count.value / reps, [(1 / reps, count)])


def summary_table(rows: Iterable[SummaryRow]) -> pd.DataFrame:
    """Every label is ahead of the counts, even if the first row lacks some."""
    records, echoes, telling = [], set[str](), set[str]()
    labels: dict[str, Any] = {}
    for row in rows:
        record = row.record()
        records.append(record)
        labels.update(row.labels)
        echoes.update(row.echoes)
        telling.update(name for name, other in row.echoes.items() if record[name] != record.get(other))
        del row  # its replicates go before the next cell is read
    silent = {column for name in echoes - telling for column in (name, f"{name}_mcse")}
    columns = labels | dict.fromkeys(name for names in dict.fromkeys(map(tuple, records)) for name in names)
    return pd.DataFrame(records, columns=[name for name in columns if name not in silent])


def _figures(estimate: Estimate) -> tuple[float, float]:
    """Just the two numbers, so that one measure's influence values are freed before the next has any."""
    return estimate.value, estimate.mcse


@dataclass(frozen=True)
class Summariser(ABC):
    """One table of some of a store's entries. `options` and `own_measures` are those that its reader gave."""

    store: Store
    entries: Sequence[Entry]
    options: Mapping[str, Any] = field(default_factory=dict)
    own_measures: OwnMeasures | None = None

    # Whether cells are made of simstudy's parts, so that their columns are known before a run.
    has_parts: ClassVar[bool] = True
    exact_columns: ClassVar[Sequence[str]] = (
        "reps",
        "n_failed",
        "n_warned",
        "nsim",
        "true_value",
    )  # with no MCSE

    @property
    @abstractmethod
    def columns(self) -> Sequence[str]:
        """simstudy's own, which are known before a run."""

    @abstractmethod
    def rows_of(self, cell: CellData, paired: bool = False) -> list[SummaryRow]:
        """`paired` keeps each influence value's replicate, which only comparisons between cells need."""

    @cached_property
    def cells(self) -> list[CellData]:
        return read_cells(self.store, self.entries)

    def table(self) -> pd.DataFrame:
        return summary_table(chain.from_iterable(map(self.rows_of, self.cells)))

    def notes(self) -> list[str]:
        """What a reader of the table should know."""
        return []

    @property
    def point_columns(self) -> Sequence[str]:
        raise InputError(_NO_POINTS)

    def at_points(self, cell: CellData) -> Columns:
        raise InputError(_NO_POINTS)

    def names(self, at_points: bool = False) -> list[str]:
        """What a claim may name, as far as is known before a run."""
        factors = dict.fromkeys(name for entry in self.entries for name in (*entry.labels, *entry.settings))
        return [*(self.point_columns if at_points else self.columns), *factors]

    def known_error(self, row: SummaryRow, name: str, estimate: Estimate) -> float:
        """A measure's MCSE, for a run that stops on it; infinite while too few replicates have shown its spread.

        A share is bounded, so whatever has been seen, two replicates more could move it only so far.
        """
        if estimate.resolution:
            return max(estimate.mcse, 2 * estimate.resolution)
        return math.inf if len(estimate.influence) and estimate.witnesses < _FEWEST_WITNESSES else estimate.mcse
