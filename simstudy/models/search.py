"""Finding a model's best fit when no good start is known."""

from dataclasses import replace
from typing import Any

import numpy as np

from simstudy.models.guessing import aimed_guesses, guesses
from simstudy.models.landscape import Landscape
from simstudy.models.model import Target
from simstudy.models.patterns import pattern
from simstudy.models.roles import Roles
from simstudy.models.ties import ALIASED, are_tied, joined_up, plainest, wiggle
from simstudy.numerics.arrays import Array

_WIDE_ROWS = 200  # guesses are tried on about this many rows,
_NARROW_ROWS = 3000  # and the best of them are compared on this many
_WORK = 6e5  # a round's descents × rows × p², which holds the search to a fraction of a second
_MOST_ROUNDS = 12


def search_start(model: Any, target: Target, given: Array | None = None) -> Array:
    """The best parameters (p,) that can be found; the same every time, and in whatever order they are listed.

    A start that is `given` (1, p), in the model's order, wins unless the search clearly beats it.
    """
    if given is not None:
        own = model.descend(target, given, 2000, 1e-22)
        if are_tied(own.rss, 0.0, target)[0]:
            return own.theta[0]
    landscape = Landscape(model, target)
    with np.errstate(all="ignore"):
        theta, rss = _best(landscape, target, target)
        if landscape.is_rowwise and np.isfinite(rss):
            theta, rss = _without_alias(landscape, target, theta, rss)
    if given is not None and np.isfinite(own.rss[0]) and not rss < 0.999 * own.rss[0]:
        return own.theta[0]
    return theta[landscape.as_model]


def _best(landscape: Landscape, explored: Target, target: Target) -> tuple[Array, float]:
    """The plainest of the best fits to `explored`, polished on the target, and its sum of squares there."""
    sample = thinned(explored, _NARROW_ROWS) if landscape.is_rowwise else explored
    roles = landscape.roles(sample)
    thetas, rss = _explore(landscape, sample, roles)
    theta = thetas[0]
    if np.isfinite(rss[0]):
        theta = plainest(landscape, sample, roles, thetas[are_tied(rss, rss[0], sample)])
    thetas, rss = landscape.descend(target, theta[None], *((200, 1e-12) if landscape.is_slow else (2000, 1e-22)))
    return thetas[0], rss[0]


def _without_alias(landscape: Landscape, target: Target, theta: Array, rss: float) -> tuple[Array, float]:
    """A fit that swings between the rows gives way to a smoother one that ties with it, if there is one."""

    def wiggle_at(theta: Array) -> float:
        return wiggle(lambda x: landscape.curves(theta[None], x), target.x)[0]

    if not wiggle_at(theta) >= ALIASED:
        return theta, rss
    other, other_rss = _best(landscape, joined_up(lambda x: landscape.curves(theta[None], x)[0], target), target)
    # A very fast wave is computed to few digits, and may owe its lead to that round-off.
    nudged = landscape.curves(theta * (1 + 1e-15 * np.eye(landscape.p)), target.x)
    round_off = np.sqrt(np.nansum((nudged - landscape.curves(theta[None], target.x)) ** 2 @ target.weights))
    if are_tied(np.array(other_rss), (np.sqrt(rss) + round_off) ** 2, target) and wiggle_at(other) < wiggle_at(theta):
        return other, other_rss
    return theta, rss


def _explore(landscape: Landscape, target: Target, roles: Roles) -> tuple[Array, Array]:
    """Rounds of guesses, short descents from the best and long ones from the best of those, until none gains.

    Returns the fits (k, p) and their sums of squares (k,), best first.
    """
    rng, p, is_slow = np.random.default_rng(0), landscape.p, landscape.is_slow
    descents = 15 if is_slow else int(np.clip(_WORK / (min(len(target.y), _WIDE_ROWS) * p**2), 30, 100))
    count, kept, steps = (300, 3, 100) if is_slow else (400, 5, 400)
    thetas, rss, idle = np.empty((0, p)), np.empty(0), 0
    residuals = target.y - np.median(target.y)
    for _ in range(_MOST_ROUNDS):
        sample = thinned(target, _WIDE_ROWS, residuals, rng) if landscape.is_rowwise else target
        starts = _starts(landscape, target, residuals, roles, thetas[np.isfinite(rss)], count, rng)
        starts, misfit = landscape.with_linear_solved(sample, starts, roles)
        # The closest guesses are often alike, so a third of the descents begin at others.
        ranked = np.argsort(misfit, kind="stable")[: max(np.isfinite(misfit).sum(), 1)]
        chosen = np.union1d(ranked[: 2 * descents // 3], rng.choice(ranked, descents // 3))
        wide, _ = landscape.descend(sample, starts[chosen], 30, 1e-5)
        found, found_rss = landscape.descend(target, np.vstack([wide[:kept], thetas[:1]]), steps, 1e-11)
        idle = idle + 1 if len(rss) and np.isfinite(rss[0]) and not found_rss[0] < 0.999 * rss[0] else 0
        order = np.argsort(np.r_[rss, found_rss], kind="stable")
        thetas, rss = np.vstack([thetas, found])[order], np.r_[rss, found_rss][order]
        if np.isfinite(rss[0]):
            residuals = np.nan_to_num(target.y - landscape.curves(thetas[:1], target.x)[0])
        patience = 1 + (p > 3) + 2 * (pattern(target.x, residuals * np.sqrt(target.weights)) > 2)
        if idle >= patience or are_tied(rss, 0.0, target)[0]:
            break
    return thetas, rss


def _starts(
    landscape: Landscape,
    target: Target,
    residuals: Array,
    roles: Roles,
    found: Array,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Guesses (count, p) within the bounds. Half keep part of a fit already `found`, as one peak of several."""
    p, lower, upper = landscape.p, landscape.lower, landscape.upper
    starts = aimed_guesses(target, residuals, roles, count, rng)
    starts[: count // 5] = guesses(target, count // 5, p, rng)
    if len(found):
        parents = found[(min(len(found), 10) * rng.random(count // 2) ** 3).astype(int)]
        stays = rng.random(parents.shape) < rng.uniform(0.3, 0.8, (len(parents), 1))
        changes = ~np.delete(stays, roles.linear, axis=1).all(axis=1, keepdims=True)
        starts[-len(parents) :] = np.where(stays & changes, parents, starts[-len(parents) :])
    starts = np.nan_to_num(starts, nan=1.0, posinf=1.0, neginf=-1.0)
    between = lower + (upper - lower) * rng.random(starts.shape)
    reflected = np.where(starts < lower, 2 * lower - starts, 2 * upper - starts)
    return np.where((lower <= starts) & (starts <= upper), starts, np.where(np.isfinite(between), between, reflected))


def thinned(
    target: Target, most: int = _WIDE_ROWS, residuals: Array | None = None, rng: np.random.Generator | None = None
) -> Target:
    """At most so many rows that stand for all, with a third of them where the residuals are, as on a narrow peak.

    They are sorted, so that the order of the data does not matter, and unevenly spaced, so that waves have no aliases.
    """
    rows = np.lexsort((target.y, *target.x.T))
    weights = target.weights[rows]
    if len(rows) > most:
        errors = weights * (target.y - np.median(target.y) if residuals is None else residuals)[rows] ** 2
        density = 2 + np.nan_to_num(errors / errors.mean()) if errors.any() else np.ones(len(rows))
        measure = np.cumsum(density) * most / density.sum()
        marks = np.arange(most) + (rng or np.random.default_rng(0)).random(most)
        picked, times = np.unique(np.searchsorted(measure[:-1], marks), return_counts=True)
        rows, weights = rows[picked], weights[picked] * times * density.sum() / (most * density[picked])
    return replace(target, x=target.x[rows], y=target.y[rows], weights=weights)
