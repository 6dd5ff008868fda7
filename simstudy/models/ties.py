"""Choosing among parameters that fit the data equally well."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
from numpy.typing import NDArray

from simstudy.models.landscape import Landscape
from simstudy.models.model import Target
from simstudy.models.roles import Roles
from simstudy.numerics.arrays import Array, evenly_spaced

ALIASED = 0.3  # the wiggle of a wave with two rows to a cycle is above this


def wiggle(curves: Callable[[Array], Array], x: Array) -> Array:
    """How far each of k curves strays from straight lines between neighbouring rows of x, as a share of its spread.

    `curves` maps inputs (m, d) to values (k, m). An alias scores about 1 or more, and a well-sampled curve about 0.
    """
    levels = np.unique(x, axis=0) if x.shape[1] > 1 else np.unique(x)[:, None]
    pairs = evenly_spaced(len(levels) - 1, 100)
    pairs = pairs[np.count_nonzero(levels[pairs] != levels[pairs + 1], axis=1) == 1]
    shares = np.array([0, 1, 0.137, 0.382, 0.707])[:, None]  # uneven, so that no wave can hide between them
    if not len(pairs):
        return np.zeros(len(curves(levels[:1])))
    points = levels[pairs] + shares[:, :, None] * (levels[pairs + 1] - levels[pairs])
    values = curves(points.reshape(-1, x.shape[1])).reshape(-1, len(shares), len(pairs))
    with np.errstate(all="ignore"):
        strays = values - (1 - shares) * values[:, :1] - shares * values[:, 1:2]
        share = np.mean(strays[:, 2:] ** 2, axis=(1, 2)) / (np.var(values[:, :2], axis=(1, 2)) + 1e-300)
    return np.where(np.isfinite(share), share, np.inf)


def joined_up(curve: Callable[[Array], Array], target: Target) -> Target:
    """The curve at the rows, and at an uneven point on the straight line between each two, which no alias fits."""
    levels = np.unique(target.x, axis=0)
    rows = np.column_stack([levels, curve(levels)])
    pairs = np.flatnonzero(np.count_nonzero(np.diff(levels, axis=0), axis=1) == 1)
    shares = np.random.default_rng(0).random((len(pairs), 1))
    rows = np.vstack([rows, rows[pairs] + shares * (rows[pairs + 1] - rows[pairs])])
    return replace(target, x=rows[:, :-1], y=rows[:, -1], weights=np.ones(len(rows)))


def are_tied(rss: Array, best: float | Array, target: Target) -> NDArray[np.bool_]:
    return rss <= best * (1 + 1e-7) + 1e-24 * (target.y**2 @ target.weights)


def plainest(landscape: Landscape, target: Target, roles: Roles, ties: Array) -> Array:
    """Of the ties (k, p) and their mirror images, the smoothest between the rows, then the one with the fewest
    minus signs, then the one whose nonlinear parameters are smallest, in the order of their names."""
    nonlinear = np.setdiff1d(np.arange(landscape.p), roles.linear)

    def choose(thetas: Array) -> Array:
        if landscape.is_rowwise and len(thetas) > 1:
            wiggles = wiggle(lambda x: landscape.curves(thetas, x), target.x)
            thetas = thetas[wiggles <= 1.01 * wiggles.min() + 1e-9]
        minus_signs = np.sum(thetas < 0, axis=1) + np.sum(thetas[:, roles.linear] < 0, axis=1)
        thetas = thetas[minus_signs == minus_signs.min()]
        for j in nonlinear:
            sizes = np.abs(thetas[:, j])
            thetas = thetas[
                sizes <= sizes.min() + min(1e-4 * sizes.min(), max(0.1 * np.ptp(sizes), 1e-6 * sizes.min()))
            ]
        return thetas[0]

    theta = choose(ties)
    for _ in range(2 * len(nonlinear)):
        images, rss = landscape.with_linear_solved(target, _images(theta, nonlinear.tolist(), landscape.is_slow), roles)
        images[0] = theta
        chosen = choose(images[are_tied(rss, rss[0], target) & are_tied(rss[0], rss, target)])
        if np.array_equal(chosen, theta):
            break
        theta = chosen
    return theta


def _images(theta: Array, nonlinear: list[int], is_slow: bool) -> Array:
    """Theta, then what may be the same curve: with signs changed, phases turned, or two terms exchanged."""
    images = [theta]

    def add(positions: list[int], values: Array | float) -> None:
        images.append(theta.copy())
        images[-1][positions] = values

    pairs = list(combinations(nonlinear, 2))
    for j in nonlinear:
        for value in (-theta[j], theta[j] % (2 * np.pi), (theta[j] + np.pi) % (2 * np.pi), theta[j] % np.pi):
            add([j], value)
    for i, j in permutations(nonlinear, 2):
        for turn in (0, np.pi):
            add([i, j], np.array([-theta[i], (turn - theta[j]) % (2 * np.pi)]))
    for i, j in pairs:
        add([i, j], -theta[[i, j]])
        add([i, j], theta[[j, i]])
    if len(nonlinear) <= (4 if is_slow else 8):
        for (i, j), (k, m) in combinations(pairs, 2):
            if len({i, j, k, m}) == 4:
                add([i, j, k, m], theta[[j, i, m, k]])
    return np.array(images)
