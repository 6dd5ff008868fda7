"""Starts worth trying: in the data's own units, and aimed at what the best fit so far leaves unexplained."""

import numpy as np

from simstudy.models.model import Target
from simstudy.models.patterns import strongest_waves
from simstudy.models.roles import Roles
from simstudy.numerics.arrays import Array


def guesses(target: Target, count: int, p: int, rng: np.random.Generator | None = None) -> Array:
    """Starts (count, p) of the sizes that parameters tend to have: 1, y, x, 1/x and y/x."""
    rng = rng or np.random.default_rng(0)
    x = target.x[rng.integers(len(target.x), size=(count, p)), rng.integers(target.x.shape[1], size=(count, p))]
    x = np.where(np.isfinite(x) & (x != 0), x, 1.0)
    y = rng.choice(target.y, size=(count, p))
    sizes = np.choose(rng.integers(6, size=(count, p)), [1.0, 1.0, y, x, 1 / x, y / x])
    starts = _signs(rng, count, p) * sizes * np.exp(rng.normal(size=(count, p)) * rng.choice([0.1, 1], size=(count, p)))
    starts[0] = 1.0
    return starts


def aimed_guesses(target: Target, residuals: Array, roles: Roles, count: int, rng: np.random.Generator) -> Array:
    """Starts (count, p) that suit each parameter's role. A parameter with no known role tries them all."""
    p = len(roles.y_powers)
    shape = (count, p)
    starts = np.exp(rng.normal(size=shape))
    known = {c: role for c, role in roles.inputs.items() if role.powers is not None}
    places = {c: _places(column, residuals, target.weights, shape, rng) for c, column in enumerate(target.x.T)}
    lengths = {c: _lengths(column, residuals, shape, rng) for c, column in enumerate(target.x.T)}
    for role in known.values():
        starts[:, role.powers != 0] = 1.0
    for c, role in known.items():
        from_zero = (rng.random(shape) < 0.4) & (places[c] != 0) & (role.positions is None)
        starts *= np.where(from_zero, np.abs(places[c]), lengths[c]) ** role.powers
    starts *= _signs(rng, count, p) * np.abs(rng.choice(target.y, shape)) ** roles.y_powers
    c = int(rng.integers(target.x.shape[1]))
    kinds = [starts, places[c], places[c], lengths[c], lengths[c], 1 / lengths[c], np.log(np.abs(places[c]))]
    # Slopes do not show where a jump is, so a parameter that seems to have no unit may yet be a position.
    has_unit = np.any([role.powers != 0 for role in known.values()], axis=0)
    is_open = ~has_unit & (rng.random((count, 1)) < (0.4 if known else 1))
    starts = np.where(is_open, np.choose(rng.integers(len(kinds), size=shape), kinds), starts)
    nonlinear = np.setdiff1d(np.arange(p), roles.linear)
    if not known and len(nonlinear) > 1:  # any two may be the phase and the rate in f(rate·x + phase)
        rows = np.flatnonzero(rng.random(count) < 0.25)
        phase, rate = rng.permuted(np.tile(nonlinear, (len(rows), 1)), axis=1).T[:2]
        starts[rows, rate] = 1 / lengths[c][rows, rate]
        starts[rows, phase] = rng.choice([-1, 1], len(rows)) * starts[rows, rate] * places[c][rows, phase]
    for c, role in roles.inputs.items():
        if role.positions is not None:
            starts = np.where(role.positions != 0, role.positions * places[c], starts)
            for j, k in np.argwhere(role.phases):
                assert role.powers is not None
                starts[:, j] += role.phases[j, k] * starts[:, k] ** -role.powers[k] * places[c][:, j]
    return starts


def _signs(rng: np.random.Generator, count: int, p: int) -> Array:
    return np.where(rng.random((count, p)) < rng.choice([0, 0.4], size=(count, 1)), -1.0, 1.0)


def _places(x: Array, residuals: Array, weights: Array, shape: tuple[int, int], rng: np.random.Generator) -> Array:
    """Values of x, mostly where the residuals are large, and now and then beyond the data."""
    errors = weights * residuals**2
    measure = np.cumsum(errors / (errors.mean() or 1) + 0.5)
    inside = x[np.searchsorted(measure, rng.random(shape) * measure[-1])]
    away = np.ptp(x) * rng.normal(size=shape) * np.where(rng.random(shape) < 0.15, np.exp(rng.normal(size=shape)), 3e-3)
    return inside + away


def _lengths(x: Array, residuals: Array, shape: tuple[int, int], rng: np.random.Generator) -> Array:
    """Distances along x: from the rows' spacing to beyond their span, and the periods of waves in the residuals."""
    levels = np.unique(x[np.isfinite(x)])
    if len(levels) < 2:
        return np.ones(shape)
    span, gap = np.ptp(levels), float(np.median(np.diff(levels)))
    lengths = np.exp(rng.uniform(np.log(min(gap, span / 30)), np.log(2 * span), shape))
    periods, _ = strongest_waves(x, residuals)
    if not len(periods):
        return lengths
    waves = periods[(len(periods) * rng.random(shape) ** 2).astype(int)] / rng.choice([1, 2 * np.pi], shape)
    return np.where(rng.random(shape) < 0.35, waves, lengths)
