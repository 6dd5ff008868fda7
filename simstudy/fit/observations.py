"""From a table to the arrays that are fitted: selecting, weighting and dropping rows."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from simstudy.errors import InputError
from simstudy.expressions import Node, names
from simstudy.files.table import Table
from simstudy.fit.predictors import Predictors
from simstudy.models import selection
from simstudy.models.model import Fitter, Model, Setting, Target
from simstudy.numerics.arrays import Array, Integers
from simstudy.numerics.fits import VarianceRule

PerRow = ArrayLike  # a column or an expression, a number, or one number for each row


@dataclass(frozen=True)
class Weighting:
    """`weights` w, or `sigma` with w = 1/sigma²."""

    weights: PerRow | None = None
    sigma: PerRow | None = None

    def __post_init__(self) -> None:
        if self.weights is not None and self.sigma is not None:
            raise InputError("`weights` and `sigma` say the same thing, as weights = 1/sigma²; give only one.")

    @property
    def given(self) -> PerRow | None:
        return self.sigma if self.weights is None else self.weights

    def roots(self, table: Table) -> Array | None:
        """√w (n,) for the table's rows, or None without weights."""
        if self.sigma is not None:
            sigma = _per_row("sigma", self.sigma, table)
            _refuse(sigma <= 0, "`sigma` must be positive", sigma, table)
            return 1 / sigma
        if self.weights is not None:
            weights = _per_row("weights", self.weights, table)
            _refuse((weights < 0) | np.isinf(weights), "`weights` must be finite and at least 0", weights, table)
            return np.sqrt(weights)
        return None


def _per_row(name: str, given: PerRow, table: Table) -> Array:
    """The values (n,) of an expression, a number, or an array that covers the rows before any were selected."""
    if isinstance(given, str):
        return table.evaluate(given, allow_infinite=True)
    rows = table.whole.frame.index
    if isinstance(given, pd.Series) and not _label_alike(given.index, rows):
        given = given.to_numpy()
    try:
        values = pd.Series(given, rows).to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        raise InputError(f"`{name}` must be a column, a number, or {len(rows)} numbers.") from None
    return values if table.selected is None else values[table.selected]


def _label_alike(first: pd.Index, second: pd.Index) -> bool:
    """Whether one holds the other. If not, as when pandas numbers a file's rows from 0, only their order can count."""
    first, second = first.to_flat_index(), second.to_flat_index()
    return bool(first.isin(second).all() or second.isin(first).all())


def _refuse(is_bad: np.ndarray, rule: str, values: Array, table: Table) -> None:
    if is_bad.any():
        row = is_bad.argmax()
        raise InputError(f"{rule}, but is {values[row]:g} in row {table.frame.index[row]}.")


@dataclass(frozen=True)
class Origin:
    """The table behind a fit whose weights or selection involve the response, for an audit to redo them."""

    table: Table
    used: np.ndarray  # which of its rows count
    measured: str  # the column that carries the response's noise
    weights: str | None  # the weights or sigma, if they involve it
    where: str | None  # likewise
    fixed_where: str | None  # a `where` that does not

    def take(self, rows: Integers) -> Table:
        return replace(self.table, frame=self.table.frame.iloc[rows], source=self.table, selected=rows)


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
    origin: Origin | None = None

    @property
    def scale(self) -> Array | float:
        """√w, or 1 without weights."""
        return 1.0 if self.root_weights is None else self.root_weights

    @property
    def weights_vary(self) -> bool:
        return bool(np.ptp(self.scale) > 0)

    @property
    def sum_of_squares(self) -> float:
        """Σ w y², beside which a residual sum of squares may be mere round-off."""
        return float(np.sum((self.y * self.scale) ** 2))

    @property
    def own_order(self) -> Integers:
        """The indices (n,) that put the rows back in the order of the data."""
        return np.arange(len(self.y)) if self.position is None else np.argsort(self.position)

    @property
    def starts_group(self) -> np.ndarray:
        """Which rows differ in x from the one before: once they are sorted, the first at each distinct x."""
        differs = (self.x[1:] != self.x[:-1]).any(axis=1)
        return np.append(True, differs)

    def take(self, rows: Integers | slice) -> "Observations":
        weights = None if self.root_weights is None else self.root_weights[rows]
        return replace(self, x=self.x[rows], y=self.y[rows], root_weights=weights, rows=self.rows[rows])

    def sorted(self) -> "Observations":
        """By x and then y, so that random draws do not depend on the order of the data."""
        if self.position is not None:
            return self
        order = np.lexsort((self.y, *self.x.T[::-1]))
        return replace(self.take(order), position=order)

    def target(self, domain: Array) -> Target:
        return Target(domain, self.x, self.y, np.broadcast_to(np.square(self.scale), len(self.y)))

    def setting(self, domain: Array, points: Array, rule: VarianceRule) -> Setting:
        """That of fits at these rows' x and weights, which predict at the points (m, d)."""
        return Setting(self.target(domain), len(self.y), self.x, points, rule, self.root_weights)


def observe(
    table: Table, response: str, predictors: Predictors, weighting: Weighting, where: str | None
) -> Observations:
    """The rows that count, with a note on each kind that was left out."""
    notes, n_missing = list(table.notes), 0
    if where is not None:
        table, n_missing = select(table, where)
        notes.append(f"{len(table):,} of {len(table.whole):,} rows have {where}.")

    x, y, roots = predictors.read(table), table.evaluate(response), weighting.roots(table)
    missing = np.isnan(y) | np.isnan(x).any(axis=1)
    weightless = np.zeros(len(y), bool)
    if roots is not None:
        missing |= np.isnan(roots)
        weightless = (roots == 0) & ~missing
    kept = ~(missing | weightless)
    if not kept.any():
        raise InputError("No row has a value in every column that the fit uses, and a weight above 0; check the data.")

    n_missing += int(np.count_nonzero(missing))
    if n_missing:
        notes.append(f"{_rows_were(n_missing)} dropped for missing values{_such_as(table.frame.index[missing])}.")
    if weightless.any():
        notes.append(f"{_rows_were(int(weightless.sum()))} left out for having no weight.")
    data = Observations(response, predictors, x, y, roots, table.frame.index, weighting, n_missing, tuple(notes))
    if where is not None or isinstance(weighting.given, str):
        data = replace(data, origin=_origin(data, table, kept, where))
    return data if kept.all() else data.take(np.flatnonzero(kept))


def _origin(data: Observations, table: Table, kept: np.ndarray, where: str | None) -> Origin | None:
    """In a response such as deaths/total, the first column that is no predictor is taken as the measured one."""
    inputs = [table.matches(name) for name in data.predictors.columns]
    measured = next((name for name in names(table.parse(data.response)) if table.matches(name) not in inputs), None)
    if measured is None:
        return None
    weights, selection = (
        text if isinstance(text, str) and spellings(measured, table.parse(text), table) else None
        for text in (data.weighting.given, where)
    )
    if not (weights or selection):
        return None
    whole, used = table.whole, np.zeros(len(table.whole), bool)
    used[slice(None) if table.selected is None else table.selected] = kept
    copied = replace(whole, frame=whole.frame.copy())  # the user may go on editing theirs
    return Origin(copied, used, measured, weights, selection, None if selection else where)


def spellings(column: str, expression: Node, table: Table) -> list[str]:
    """The names in an expression that stand for a column."""
    return [name for name in names(expression) if table.matches(name) == table.matches(column)]


def select(table: Table, where: str) -> tuple[Table, int]:
    """The rows for which `where` holds, and the count of those that lack what it asks about."""
    if not isinstance(where, str):
        raise InputError('`where` must be text, such as "x > 0"; to use a mask, select the rows first.')
    outcome = table.evaluate(where)
    holds, undecided = outcome == 1, np.isnan(outcome)
    if not (holds | undecided | (outcome == 0)).all():
        raise InputError(f"`where` must be a condition, such as \"x > 0 and group == 'a'\", not `{where}`.")
    if not holds.any():
        raise InputError(f"No row has `{where}`; loosen the condition.")
    return table.select(holds), int(undecided.sum())


def _rows_were(count: int) -> str:
    return "1 row was" if count == 1 else f"{count:,} rows were"


def _such_as(rows: pd.Index) -> str:
    if len(rows) == 0:
        return ""
    if len(rows) == 1:
        return f" (row {rows[0]})"
    more = ", ..." if len(rows) > 5 else ""
    return f" (rows {', '.join(map(str, rows[:5]))}{more})"


def bind(model: Model, domain: Array, data: Observations, points: Array, rule: VarianceRule) -> Fitter:
    """What fits the model to batches of responses at the data's x and weights, and predicts at `points` (m, d)."""
    return selection.bind(model, data.setting(domain, points, rule))
