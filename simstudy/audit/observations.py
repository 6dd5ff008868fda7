"""From a table to the arrays that are fitted, and from new rows to points."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from simstudy.audit.files import FileOptions, load_table
from simstudy.audit.table import Table
from simstudy.errors import InputError, unknown
from simstudy.expressions import names
from simstudy.models.model import Target
from simstudy.numerics.arrays import Array, Integers
from simstudy.report.tables import plain


@dataclass(frozen=True)
class Predictors:
    """What makes up x: for each input a column or an expression, or a column of labels.

    A label is coded as its position among `levels`, so that the solver sees only numbers.
    """

    names: tuple[str, ...]
    columns: tuple[str, ...]  # those of the data that the inputs use
    labelled: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()

    def read(self, table: Table) -> Array:
        """x (n, d), with NaN where a value is missing."""
        columns = [self._codes(table, name) if name in self.labelled else table.evaluate(name) for name in self.names]
        return columns[0][:, None] if len(columns) == 1 else np.array(columns).T

    def _codes(self, table: Table, name: str) -> Array:
        labels = pd.Series(table.labels(name), dtype=object)
        for label in set(labels.dropna()) - set(self.levels):
            raise unknown(f"value of `{name}`:", label, self.levels)
        return labels.map({level: code for code, level in enumerate(self.levels)}).to_numpy(float)

    def new_table(self, new: Any, name: str) -> Table:
        """New rows, from anything that data can be, or from bare values of the columns in their order."""
        is_records = isinstance(new, list) and new and isinstance(new[0], dict)
        if not (isinstance(new, str | os.PathLike | dict) or hasattr(new, "columns") or is_records):
            rows = pd.DataFrame([new] if np.isscalar(new) else new)
            if rows.shape[1] != max(len(self.columns), 1):
                raise InputError(f"`{name}` must be a table with the columns {', '.join(self.columns)}.")
            new = rows.set_axis(self.columns or ["row"], axis=1)
        return load_table(new, self.columns, FileOptions(), name)

    def frame(self, x: Array) -> pd.DataFrame:
        """Points (m, d) as a user would write them."""
        frame = pd.DataFrame(x, columns=list(self.names))
        for name in self.labelled:
            frame[name] = [self.levels[int(code)] if code >= 0 else None for code in frame[name]]
        return frame

    def describe(self, x: Array) -> list[str]:
        """Each point as "t=12", with more digits where six would not tell the values apart."""
        rows, sizes = self.frame(x).to_dict("records"), np.abs(x[1:] + x[:-1])
        steps = np.abs(np.diff(x, axis=0))
        digits = 15 if ((steps > 0) & (steps < 1e-4 * sizes)).any() else 6
        return [", ".join(f"{name}={plain(value, digits)}" for name, value in row.items()) for row in rows]


def predictors_of(table: Table, inputs: list[str], labelled: list[str]) -> Predictors:
    """A model of no column at all gets the constant input 1."""
    columns = dict.fromkeys(name for each in inputs for name in names(table.parse(each)))
    everything = table if table.whole is None else Table(table.whole)
    levels = sorted({label for name in labelled for label in everything.labels(name)} - {None})
    return Predictors(tuple(inputs or ["1"]), tuple(columns), tuple(labelled), tuple(levels))


@dataclass(frozen=True)
class Weighting:
    """`weights` w, or `sigma` with w = 1/sigma². Each is a column, an expression, a number or an array."""

    weights: Any = None
    sigma: Any = None

    def __post_init__(self) -> None:
        if self.weights is not None and self.sigma is not None:
            raise InputError("`weights` and `sigma` say the same thing, as weights = 1/sigma²; give only one.")

    @property
    def given(self) -> Any:
        return self.sigma if self.weights is None else self.weights

    def roots(self, table: Table, rows: np.ndarray | slice = slice(None)) -> Array | None:
        """√w for each row of the table. An array has a value for each row before `rows` were selected."""
        name, given = "sigma" if self.weights is None else "weights", self.given
        if given is None:
            return None
        if isinstance(given, str):
            values = table.evaluate(given, infinite=True)
        else:
            frame = table.frame if table.whole is None else table.whole
            try:
                values = pd.Series(given, frame.index).to_numpy(float, na_value=np.nan)[rows]
            except (TypeError, ValueError):
                raise InputError(f"`{name}` must be a column, a number, or {len(frame)} numbers.") from None
        bad = values <= 0 if name == "sigma" else (values < 0) | np.isinf(values)
        if bad.any():
            rule = "positive" if name == "sigma" else "finite and at least 0"
            row = bad.argmax()
            raise InputError(f"`{name}` must be {rule}, but is {values[row]:g} in row {table.frame.index[row]}.")
        return 1 / values if name == "sigma" else np.sqrt(values)


@dataclass(frozen=True)
class Observations:
    """The rows that count: complete, selected, and of some weight."""

    response: str
    predictors: Predictors
    x: Array  # (n, d)
    y: Array  # (n,)
    root_weights: Array | None  # √w (n,)
    rows: pd.Index  # what the data call them
    weighting: Weighting
    n_missing: int
    notes: tuple[str, ...]
    position: Integers | None = None  # of each row in the data, once they are sorted

    @property
    def scale(self) -> Array | float:
        """√w, or 1 without weights."""
        return 1.0 if self.root_weights is None else self.root_weights

    @property
    def weights_vary(self) -> bool:
        return bool(np.ptp(self.scale) > 0)

    def take(self, rows: Integers | slice) -> "Observations":
        weights = None if self.root_weights is None else self.root_weights[rows]
        return replace(self, x=self.x[rows], y=self.y[rows], root_weights=weights, rows=self.rows[rows])

    def sorted(self) -> "Observations":
        """In an order that the rows themselves decide, so that random draws do not depend on the data's."""
        if self.position is not None:
            return self
        order = np.lexsort((self.y, *self.x.T[::-1]))
        return replace(self.take(order), position=order)

    def target(self, domain: Array) -> Target:
        return Target(domain, self.x, self.y, np.broadcast_to(np.square(self.scale), len(self.y)))


def select_rows(table: Table, where: str | None) -> tuple[Table, np.ndarray | slice, int]:
    """The rows for which `where` holds, their mask, and the count of those that lack what it asks about."""
    if where is None:
        return table, slice(None), 0
    if not isinstance(where, str):
        raise InputError('`where` must be text, such as "x > 0"; to use a mask, select the rows first.')
    holds = table.evaluate(where)
    if not np.isin(holds[~np.isnan(holds)], (0, 1)).all():
        raise InputError(f"`where` must be a condition, such as \"x > 0 and group == 'a'\", not `{where}`.")
    if not (holds == 1).any():
        raise InputError(f"No row has `{where}`; loosen the condition.")
    return table.select(holds == 1), holds == 1, int(np.isnan(holds).sum())


def observe(
    table: Table, response: str, predictors: Predictors, weighting: Weighting, where: str | None
) -> Observations:
    table, selected, undecided = select_rows(table, where)
    x, y, roots = predictors.read(table), table.evaluate(response), weighting.roots(table, selected)
    missing = np.isnan(y) | np.isnan(x).any(axis=1)
    weightless = np.zeros(len(y), bool)
    if roots is not None:
        missing |= np.isnan(roots)
        weightless = (roots == 0) & ~missing
    notes, n_missing = list(table.notes), int(missing.sum()) + undecided
    if table.whole is not None:
        notes.append(f"{len(table):,} of {len(table.whole):,} rows have {where}.")
    if n_missing:
        notes.append(f"{_rows_were(n_missing)} dropped for missing values{_such_as(table.frame.index[missing])}.")
    if weightless.any():
        notes.append(f"{_rows_were(int(weightless.sum()))} left out for having no weight.")
    if (missing | weightless).all():
        raise InputError("No row has a value in every column that the fit uses, and a weight above 0; check the data.")
    data = Observations(response, predictors, x, y, roots, table.frame.index, weighting, n_missing, tuple(notes))
    return data.take(np.flatnonzero(~(missing | weightless))) if (missing | weightless).any() else data


def _rows_were(count: int) -> str:
    return "1 row was" if count == 1 else f"{count:,} rows were"


def _such_as(rows: pd.Index) -> str:
    listed = ", ".join(map(str, rows[:5])) + (", ..." if len(rows) > 5 else "")
    return f" (row{'s' * (len(rows) > 1)} {listed})" if len(rows) else ""
