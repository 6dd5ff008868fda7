"""A store seen as the rows of a summary."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import pandas as pd

from simstudy.analysis import regression
from simstudy.analysis.catalogue import Entry
from simstudy.analysis.cells import CellData, read_cells
from simstudy.analysis.measures import Options
from simstudy.analysis.methods import OwnMeasures
from simstudy.analysis.naming import Naming, naming_of
from simstudy.analysis.rows import SummaryRow, summary_table
from simstudy.analysis.study import study_rows
from simstudy.store.reading import Store


@dataclass(frozen=True)
class Summariser:
    """Some of a store's entries, and how to summarise them."""

    store: Store
    kind: str
    entries: Sequence[Entry]
    options: Options
    own_measures: OwnMeasures | None = None

    @cached_property
    def cells(self) -> list[CellData]:
        return read_cells(self.store, self.entries, regression.SCORES if self.kind == "regression" else None)

    @cached_property
    def naming(self) -> Naming:
        naming = naming_of(self.store)
        naming.check_own(self.own_measures or ())
        return naming

    def rows_of(self, cell: CellData, paired: bool = False) -> list[SummaryRow]:
        if self.kind == "regression":
            return [regression.regression_row(cell, paired)]
        return study_rows(cell, self.naming, self.options, self.own_measures, paired)

    def summary(self) -> pd.DataFrame:
        return summary_table(chain.from_iterable(map(self.rows_of, self.cells)))
