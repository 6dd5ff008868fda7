"""The interface behind every table of measures: a cell's rows of estimates."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar

import pandas as pd

from simstudy.analysis.catalogue import Entry
from simstudy.analysis.cells import CellData, read_cells
from simstudy.analysis.estimates import Estimate
from simstudy.analysis.methods import OwnMeasures
from simstudy.analysis.rows import SummaryRow, summary_table
from simstudy.errors import InputError
from simstudy.store.columns import Columns
from simstudy.store.reading import Store

_FEWEST_WITNESSES = 5
_NO_POINTS = "Only a regression study has points; use `summary()`, and no `pointwise` in a claim."


@dataclass(frozen=True)
class Summariser(ABC):
    """One table of some of a store's entries. `options` and `own_measures` are those that its reader gave."""

    store: Store
    entries: Sequence[Entry]
    options: Mapping[str, Any] = field(default_factory=dict)
    own_measures: OwnMeasures | None = None

    # Whether cells are made of simstudy's parts, so that their columns are known before a run.
    has_parts: ClassVar[bool] = True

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
