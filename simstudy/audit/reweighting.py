"""Weights as a function of the response, so that a refit weights and selects its rows as the user did."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from simstudy.audit.table import Table
from simstudy.expressions import Node, evaluate, gradient, names, parse
from simstudy.expressions.tree import substitute
from simstudy.numerics.arrays import Array


@dataclass(frozen=True)
class Factor:
    """`expression` to a `power`, where the column `measured` takes the value at which `response` equals y."""

    expression: Node
    power: float
    response: Node
    measured: str
    columns: Mapping[str, np.ndarray]  # (n,) each

    def __call__(self, y: Array) -> Array:
        with np.errstate(all="ignore"):
            values = evaluate(self.expression, {**self.columns, self.measured: self._measurements(y)})
            values = np.broadcast_to(np.asarray(values, float), y.shape)
            return np.where(values > 0, values**self.power, 0.0)

    def _measurements(self, y: Array) -> Array:
        """Undo a response such as log(y) by Newton's method, halving each step that does not help."""
        if self.response.kind == "name":
            return y
        (slope,) = gradient(self.response, (self.measured,))

        def at(node: Node, values: Array) -> Array:
            return evaluate(node, {**self.columns, self.measured: values})

        found, length = np.broadcast_to(self.columns[self.measured], y.shape), np.ones(y.shape)
        miss, tolerance = at(self.response, found) - y, 1e-10 * np.nanmax(np.abs(y))
        for _ in range(60):
            if not (np.abs(miss) > tolerance).any():
                break
            trial = found - length * miss / at(slope, found)
            new = at(self.response, trial) - y
            helps = np.abs(new) <= np.abs(miss)
            found, miss = np.where(helps, trial, found), np.where(helps, new, miss)
            length = np.where(helps, np.minimum(2 * length, 1), length / 2)
        return found


@dataclass(frozen=True)
class Reweighting:
    """√w (B, n) for responses (B, n). It is 0 in a row that `where` drops, or whose weight cannot be computed."""

    fixed: Array  # (n,)
    factors: tuple[Factor, ...]

    def __call__(self, y: Array) -> Array:
        roots = self.fixed
        with np.errstate(all="ignore"):
            for factor in self.factors:
                roots = roots * factor(y)
        return np.where(np.isfinite(roots), roots, 0.0)


def factor_of(text: str, power: float, table: Table, response: str, measured: str, typical: float) -> Factor:
    """An expression in the table's columns. `typical` stands in for a measurement that gives no finite response."""
    expression, outcome = table.parse(text), table.parse(response)
    labelled = table.label_columns(expression) + table.label_columns(outcome)
    # Names match loosely, so the expression may spell the measured column in its own way.
    aliases = {parse(f"`{name}`"): parse(f"`{measured}`") for name in spellings(measured, expression, table)}
    expression = substitute(expression, aliases)
    columns = {
        name: table.labels(name) if name in labelled else table.numbers(name) for name in names(expression, outcome)
    }
    with np.errstate(all="ignore"):
        columns[measured] = np.where(np.isfinite(evaluate(outcome, columns)), columns[measured], typical)
    return Factor(expression, power, outcome, measured, columns)


def power_law(roots: Array, y: Array, fitted: Array) -> Factor | None:
    """√w = c max(|y|, floor)^k, if weights that came as numbers were computed so, as `sigma=np.sqrt(y)` is.

    They must follow the noise in y, twenty times more closely than they follow the fitted values.
    """
    sizes, logs = np.abs(y), np.log(roots)
    least = sizes.argmin()
    above = (roots != roots[least]) & (sizes > 0) & (fitted != 0)
    if len(np.unique(sizes[above])) < 5:
        return None
    terms = np.column_stack([np.ones(len(y))[above], np.log(sizes[above])])
    (constant, k), *_ = np.linalg.lstsq(terms, logs[above])
    noise = np.std(np.log(sizes[above] / np.abs(fitted[above])))
    if not (noise > 1e-9 and np.std(logs[above] - terms @ (constant, k)) < 0.05 * abs(k) * noise):
        return None
    floor = np.exp((logs[least] - constant) / k)
    columns = {"floor": np.array(floor if floor > 1.2 * sizes[least] else 0.0), "unit": np.exp(-constant / k)}
    return Factor(parse("max(abs(y), floor)/unit"), k, parse("y"), "y", columns)


def spellings(column: str, expression: Node, table: Table) -> list[str]:
    """The names in an expression that stand for a column."""
    return [name for name in names(expression) if table.matches(name) == table.matches(column)]
