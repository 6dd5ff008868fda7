"""Finding a formula's best fit when no good start is known."""

from dataclasses import replace

import numpy as np

from simstudy.models.model import Target
from simstudy.models.nonlinear import NonlinearModel
from simstudy.numerics.arrays import Array, evenly_spaced
from simstudy.numerics.fits import Fits

_MOST_ROWS = 300  # the wide search sees no more of the data than this
_WORK = 3e6  # starts × rows × p², which holds the wide search to a fraction of a second


def search_start(model: NonlinearModel, target: Target, given: Array | None = None) -> Array:
    """Short descents from many random starts, then long ones from the best; the same every time.

    A start that is `given` (1, p) wins unless the search clearly beats it.
    """
    p = model.compiled(target.x.shape[1]).p
    if given is not None:
        own = model.descend(target, given, 2000, 1e-22)
        if own.rss[0] <= 1e-24 * (target.y**2 @ target.weights):
            return own.theta[0]
    sample = thinned(target)
    count = int(np.clip(_WORK / (len(sample.y) * p**2), 100, 1000))
    wide = model.descend(sample, guesses(sample, count, p), 40, 1e-6)
    narrow = model.descend(sample, wide.theta[:12], 1000, 1e-10)
    best = model.descend(target, _most_positive(model, sample, narrow), 2000, 1e-22)
    if given is not None and np.isfinite(own.rss[0]) and not best.rss[0] < 0.999 * own.rss[0]:
        return own.theta[0]
    return best.theta[0]


def _most_positive(model: NonlinearModel, target: Target, found: Fits) -> Array:
    """Of the fits that tie for best, the one (1, p) with the fewest minus signs: a sin(bx), not -a sin(-bx)."""
    unsigned = model.descend(target, np.abs(found.theta[:1]), 1000, 1e-10)
    thetas, rss = np.vstack([found.theta, unsigned.theta]), np.r_[found.rss, unsigned.rss]
    ties = rss <= found.rss[0] * (1 + 1e-8) + 1e-26 * (target.y**2 @ target.weights)
    return thetas[[np.argmin(np.where(ties, np.sum(thetas < 0, axis=1), np.inf))]]


def thinned(target: Target) -> Target:
    """A few hundred rows, spread evenly. They are sorted, so that the order of the data does not matter."""
    order = np.lexsort((target.y, *target.x.T))
    rows = order[evenly_spaced(len(order), _MOST_ROWS)]
    return replace(target, x=target.x[rows], y=target.y[rows], weights=target.weights[rows])


def guesses(target: Target, count: int, p: int) -> Array:
    """Starts (count, p) of the sizes that parameters tend to have: 1, y, x, 1/x and y/x."""
    rng = np.random.default_rng(0)
    x = target.x[rng.integers(len(target.x), size=(count, p)), rng.integers(target.x.shape[1], size=(count, p))]
    x = np.where(np.isfinite(x) & (x != 0), x, 1.0)
    y = rng.choice(target.y, size=(count, p))
    sizes = np.choose(rng.integers(6, size=(count, p)), [1.0, 1.0, y, x, 1 / x, y / x])
    signs = np.where(rng.random((count, p)) < rng.choice([0, 0.4], size=(count, 1)), -1, 1)
    starts = signs * sizes * np.exp(rng.normal(size=(count, p)) * rng.choice([0.1, 1], size=(count, p)))
    starts[0] = 1.0
    return starts
