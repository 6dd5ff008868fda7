"""A store seen as the rows of a summary."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from simstudy.analysis import regression
from simstudy.analysis.catalogue import Entry
from simstudy.analysis.cells import CellData, read_cells
from simstudy.analysis.measures import Options
from simstudy.analysis.methods import OwnMeasures
from simstudy.analysis.rows import Row
from simstudy.analysis.study import study_rows
from simstudy.engine.store import Store


@dataclass(frozen=True)
class Reading:
    """Some of a store's entries, and how to summarise them."""

    store: Store
    kind: str
    entries: Sequence[Entry]
    options: Options
    own_measures: OwnMeasures | None = None

    @cached_property
    def cells(self) -> list[CellData]:
        return read_cells(self.store, self.entries, regression.SCORES if self.kind == "regression" else None)

    def rows_of(self, cell: CellData, paired: bool = False) -> list[Row]:
        if self.kind == "regression":
            return [regression.regression_row(cell, paired)]
        return study_rows(cell, self.options, self.own_measures, paired)

    def records(self) -> Iterator[dict[str, Any]]:
        for cell in self.cells:
            yield from [row.record() for row in self.rows_of(cell)]  # the rows go before the next cell is read
