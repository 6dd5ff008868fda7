"""The inputs x of a fit: reading them from the data or from new rows, and writing them back."""

import logging
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError, unknown
from simstudy.expressions import names
from simstudy.files.layout import xy_names
from simstudy.files.reading import FileOptions, load_table
from simstudy.files.table import Table, loosely
from simstudy.numerics.arrays import Array
from simstudy.report.tables import plain

log = logging.getLogger("simstudy")


@dataclass(frozen=True)
class Predictors:
    """What makes up x: for each input a column or an expression, or a column of labels.

    A label is coded as its position among `levels`, so that the solver sees only numbers.
    """

    names: tuple[str, ...]
    columns: tuple[str, ...]  # those of the data that the inputs use
    labelled: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()

    @property
    def form_an_axis(self) -> bool:
        """Whether x is one number, along which a curve can be drawn."""
        return len(self.names) == 1 and not self.labelled

    def read(self, table: Table) -> Array:
        """x (n, d), with NaN where a value is missing."""
        columns = [self._codes(table, name) if name in self.labelled else table.evaluate(name) for name in self.names]
        return columns[0][:, None] if len(columns) == 1 else np.array(columns).T

    def _codes(self, table: Table, name: str) -> Array:
        labels = pd.Series(table.labels(name), dtype=object)
        if strangers := set(labels.dropna()) - set(self.levels):
            raise unknown(f"value of `{name}`:", min(strangers), self.levels)
        return labels.map({level: code for code, level in enumerate(self.levels)}).to_numpy(float)

    def new_table(self, new: Any, argument: str, options: FileOptions | None = None) -> Table:
        """New rows, from anything that data can be, or from bare values of the columns in their order."""
        if isinstance(new, Table):
            return new
        if _names_its_columns(new):
            table = load_table(new, self.columns, options or FileOptions(), argument, self._unheaded_names)
            for note in table.notes:
                log.warning(note)
            return table
        columns = self.columns or ("row",)
        refusal = InputError(f"`{argument}` must be a table with the columns {', '.join(self.columns)}.")
        try:
            rows = pd.DataFrame([new] if np.isscalar(new) else new)
        except (TypeError, ValueError):
            raise refusal from None
        if rows.shape[1] != len(columns):
            raise refusal
        rows.columns = pd.Index(columns, dtype=object)
        return Table(rows)

    def _unheaded_names(self, width: int) -> list[str]:
        """Of new rows with no header: as in data, with or without y. The order of a formula's terms is no guide."""
        if width == len(self.columns) == 1:
            return list(self.columns)
        for offered in (xy_names(width), xy_names(width + 1)[:-1]):
            if set(map(loosely, self.columns)) <= set(offered):
                return offered
        return []

    def frame(self, x: Array) -> pd.DataFrame:
        """Points (m, d) as a user would write them."""
        return pd.DataFrame(self._decoded(x))

    def describe(self, x: Array) -> list[str]:
        """Each point as "t=12", with more digits where six would not tell the values apart."""
        ordered = np.sort(x, axis=0)
        steps, sizes = ordered[1:] - ordered[:-1], np.abs(ordered[1:] + ordered[:-1])
        digits = 15 if ((steps > 0) & (steps < 1e-4 * sizes)).any() else 6
        columns = [[f"{name}={plain(each, digits)}" for each in values] for name, values in self._decoded(x).items()]
        return [", ".join(row) for row in zip(*columns, strict=True)]

    def _decoded(self, x: Array) -> dict[str, list[Any]]:
        columns = dict(zip(self.names, x.T.tolist(), strict=True))
        for name in self.labelled:
            columns[name] = [None if np.isnan(code) else self.levels[int(code)] for code in columns[name]]
        return columns


@dataclass(frozen=True)
class WholeColumn(Predictors):
    """The inputs of a function that may use its whole column, and then each row's position in that column.

    The position goes with a row wherever it is sorted, sampled or left out.
    """

    has_ties: bool = False  # rows with the same inputs, which may differ in their values
    positions: Array | None = field(default=None, compare=False)  # of each of the data's rows; NaN if not selected

    @property
    def form_an_axis(self) -> bool:
        return super().form_an_axis and not self.has_ties

    def read(self, table: Table) -> Array:
        is_whole = table.selected is None  # as new rows are, a column of their own
        positions = np.arange(len(table)) if is_whole else np.asarray(self.positions)[table.selected]
        return np.column_stack([super().read(table), positions])

    def describe(self, x: Array) -> list[str]:
        labels = super().describe(x)
        if not self.has_ties:
            return labels
        return [f"{label} (no. {position + 1:.0f})" for label, position in zip(labels, x[:, -1], strict=True)]

    def _decoded(self, x: Array) -> dict[str, list[Any]]:
        return super()._decoded(x[:, : len(self.names)])


def predictors_of(table: Table, inputs: list[str], labelled: list[str]) -> Predictors:
    """A model of no column at all gets the constant input 1."""
    columns = names(*(table.parse(each) for each in inputs))
    levels = sorted({label for name in labelled for label in table.levels(name)})
    return Predictors(tuple(inputs or ["1"]), tuple(columns), tuple(labelled), tuple(levels))


def _names_its_columns(new: Any) -> bool:
    is_records = isinstance(new, list) and len(new) > 0 and isinstance(new[0], dict)
    return is_records or isinstance(new, str | os.PathLike | dict) or hasattr(new, "columns")
