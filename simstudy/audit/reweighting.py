"""Weights as a function of the response, so that a refit weights and selects its rows as the user did."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from simstudy.expressions import Node, evaluate, gradient, names, parse
from simstudy.expressions.tree import substitute
from simstudy.files.table import Table
from simstudy.fit.observations import spellings
from simstudy.numerics.arrays import Array

Weigh = Callable[[Array], Array]  # a factor of √w, from responses (..., n)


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
    factors: tuple[Weigh, ...]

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


def recognise(roots: Array, y: Array, fitted: Array, x: Array) -> Weigh | None:
    """The function of y that gave weights which came as numbers, if there is one."""
    if len(np.unique(roots)) < 4:  # so few can be in the order of y by chance
        return None
    laws = [law for law in (_power_law(roots, y, fitted), _affine_law(roots, y, fitted)) if law]
    closest = min(laws, key=lambda law: round(float(np.linalg.norm(law(y) / roots - 1)), 9), default=None)
    return closest or _monotone_law(roots, y, fitted, x)


def _power_law(roots: Array, y: Array, fitted: Array) -> Factor | None:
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


def _affine_law(roots: Array, y: Array, fitted: Array) -> Factor | None:
    """sigma^q = max(a + b v, floor), where v is |y|, y or y², as in `sigma=0.3 + 0.2*abs(y)` or `np.sqrt(y + 2)`.

    As for a power law, it must follow y twenty times more closely than the fitted values. The closest is taken.
    """
    found, closest = None, 0.05
    unit, above = np.median(roots), roots != roots.max()
    if len(np.unique(y[above])) < 5:
        return None
    for size, q in product(("abs(y)", "y", "y^2"), (1, 2, 4, 0.5, -1, -2)):
        with np.errstate(all="ignore"):
            powers, v = (unit / roots) ** q, evaluate(parse(size), {"y": y})
            terms = np.column_stack([1 / powers, v / powers])[above]
            lengths = np.linalg.norm(terms, axis=0)
            if not (np.isfinite(lengths).all() and lengths.all()):
                continue
            a, b = np.linalg.lstsq(terms / lengths, np.ones(len(terms)))[0] / lengths
            is_floored = q > 0 and (a + b * v).min() < 0.99 * powers.min()
            columns = {"a": a, "b": b, "floor": powers.min() * is_floored, "unit": np.array(unit)}
            law = Factor(parse(f"unit*max(a + b*{size}, floor)^({-1 / q})"), 1.0, parse("y"), "y", columns)
            miss, noise = (np.linalg.norm(np.log(law(each) / roots).clip(-1, 1)) for each in (y, fitted))
        if noise > 1e-9 and miss + 1e-10 < closest * noise:  # round-off must not break a tie
            found, closest = law, float(miss / noise)
    return found


@dataclass(frozen=True)
class _Interpolated:
    """log √w is linear between the knots, and level beyond them."""

    knots: Array
    logs: Array
    of_size: bool  # a function of |y| rather than y

    def __call__(self, y: Array) -> Array:
        return np.exp(np.interp(np.abs(y) if self.of_size else y, self.knots, self.logs))


def _monotone_law(roots: Array, y: Array, fitted: Array, x: Array) -> _Interpolated | None:
    """Weights in the exact order of y or |y|, unless the order of the fitted values or an input explains them too."""
    logs = np.log(roots)

    def follows(values: Array) -> bool:
        order = np.argsort(values)
        steps, is_tie = np.diff(logs[order]), np.diff(values[order]) == 0
        moves = np.abs(steps) > 1e-12
        return not (moves & is_tie).any() and len(np.unique(np.sign(steps[moves]))) == 1

    if any(follows(each) for each in (fitted, np.abs(fitted), *x.T)):
        return None
    for of_size, values in ((True, np.abs(y)), (False, y)):
        if follows(values):
            knots, first = np.unique(values, return_index=True)
            return _Interpolated(knots, logs[first], of_size)
    return None
