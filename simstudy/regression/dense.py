"""Dense rules that follow a function's features and know their own error, and small rules thinned from them."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from simstudy.models.model import Curve
from simstudy.numerics.arrays import Array
from simstudy.numerics.quadrature import Quadrature, gauss, to_domain, to_unit

_UNIT = np.array([[0.0, 1.0]])
_NODES = 8  # per panel
_PROBES = 128  # per panel, at first
_MOST_HALVINGS = 22
_BINS = 256  # per input, of the density that draws points to a peak


@dataclass(frozen=True)
class Dense(Quadrature):
    """The mean of several independent rules. Neighbours in the list of points are neighbours in the domain."""

    part: np.ndarray  # (m,) which rule each point belongs to
    truth: Array  # (m,)

    def error(self, values: Array) -> float:
        """The standard error of the integral of values (m,)."""
        parts = np.bincount(self.part, self.weights * values)
        return float(parts.std(ddof=1) * np.sqrt(len(parts)))


def dense_rule(truth: Curve, domain: Array, count: int, peaks: Quadrature | None = None) -> Dense:
    """About `count` points, a power of two. With several inputs, half are drawn to where `peaks` has its weight."""
    if len(domain) == 1:
        rules = [_panels(truth, domain, count // (4 * _NODES), seed) for seed in range(4)]
    else:
        focus = None if peaks is None else Quadrature(to_unit(peaks.x, domain), peaks.weights)
        rules = [_sobol(len(domain), count // 8, seed, focus) for seed in range(8)]
    unit, weights = np.vstack([rule.x for rule in rules]), np.concatenate([rule.weights for rule in rules])
    part = np.repeat(np.arange(len(rules)), [len(rule.x) for rule in rules])
    order = _z_order(unit)
    x = to_domain(unit[order], domain)
    return Dense(x, weights[order] / len(rules), part[order], truth(x))


@lru_cache(maxsize=8)
def _interpolation(probes: int) -> tuple[Array, Array]:
    """Equally spaced places (k,) in a panel, and the matrix (8, k) that takes values at its nodes to them."""
    places = np.linspace(1e-6, 1 - 1e-6, probes + 1)  # a truth may be infinite at an end of the domain
    at_nodes, at_places = (np.vander(2 * x - 1, _NODES) for x in (gauss(_NODES, _UNIT).x[:, 0], places))
    return places, np.asarray(np.linalg.solve(at_nodes.T, at_places.T), float)


def _panels(truth: Curve, domain: Array, count: int, seed: int) -> Quadrature:
    """Gauss panels on [0, 1], halved until the polynomial through a panel's nodes gives the truth between them.

    They are uneven, so that no period of the truth or the design keeps step with them, and they shrink
    towards the ends, where a polynomial fit changes fastest.
    """
    inner = (np.arange(1, count) + np.random.default_rng(seed).uniform(-0.3, 0.3, count - 1)) / count
    shrinking = 0.25 ** np.arange(1, 4)
    edges = np.r_[0, inner[0] * shrinking[::-1], inner, 1 - (1 - inner[-1]) * shrinking, 1]
    low, width, panel = edges[:-1], np.diff(edges), gauss(_NODES, _UNIT)
    finished, spare, tolerance = [], 4 * count, 0.0
    for halvings in range(_MOST_HALVINGS + 1):
        places, matrix = _interpolation(max(_PROBES >> halvings, 16))
        unit = low[:, None] + width[:, None] * np.r_[panel.x[:, 0], places]
        values = truth(to_domain(unit.reshape(-1, 1), domain)).reshape(unit.shape)
        tolerance = tolerance or 1e-6 * values.std() + 1e-12 * np.abs(values).max()
        misses = np.abs(values[:, :_NODES] @ matrix - values[:, _NODES:]).max(axis=1)
        worst = np.argsort(-misses, kind="stable")[: spare // 2 if halvings < _MOST_HALVINGS else 0]
        is_rough = np.zeros(len(low), bool)
        is_rough[worst] = misses[worst] > tolerance
        finished.append((unit[~is_rough, :_NODES], width[~is_rough, None] * panel.weights))
        if not is_rough.any():
            break
        spare -= int(is_rough.sum())
        low, width = np.r_[low[is_rough], (low + width / 2)[is_rough]], np.tile(width[is_rough] / 2, 2)
    x, weights = (np.concatenate(each) for each in zip(*finished, strict=True))
    return Quadrature(x.reshape(-1, 1), weights.ravel())


def _sobol(inputs: int, count: int, seed: int, peaks: Quadrature | None) -> Quadrature:
    """Scrambled Sobol points in the unit cube. With `peaks`, half follow the product of its marginal densities."""
    from scipy.stats import qmc

    unit = qmc.Sobol(inputs, rng=seed).random(count) + 2.0**-31  # off the faces, and off round numbers
    if peaks is None:
        return Quadrature(unit, np.full(count, 1 / count))
    density, edges = np.ones(count), np.linspace(0, 1, _BINS + 1)
    for column, seen in zip(unit.T, peaks.x.T, strict=True):
        mass = np.convolve(np.histogram(seen, edges, weights=peaks.weights)[0], [1, 2, 1], "same")
        mass = 0.9 * mass / mass.sum() + 0.1 / _BINS
        column[count // 2 :] = np.interp(column[count // 2 :], np.r_[0, mass.cumsum()], edges)
        density *= _BINS * mass[np.minimum((column * _BINS).astype(int), _BINS - 1)]
    weights = 1 / (1 + density)
    return Quadrature(unit, weights / weights.sum())


def _z_order(unit: Array) -> np.ndarray:
    """The order of points (m, d) along Morton's space-filling curve."""
    if unit.shape[1] == 1:
        return np.argsort(unit[:, 0], kind="stable")
    columns = (unit[:, :20].T * 2**20).astype(np.int64)
    key = np.zeros(len(unit), np.int64)
    for bit in range(19, 19 - -(-20 // len(columns)), -1):
        for column in columns:
            key = 2 * key + (column >> bit & 1)
    return np.argsort(key, kind="stable")


def thin(weights: Array, integrands: Array, balanced: Array, count: int) -> tuple[np.ndarray, Array]:
    """Positions and weights of at most `count` of a rule's m points, which give the same integrals of the
    non-negative `integrands` (k, m) and of the `balanced` ones (j, m).

    This is survey sampling. Points are taken at equal steps of a measure that is half the rule's own and half the
    integrands', and their weights are then raked to the known totals (Deville and Särndal, 1992).
    """
    shapes = _of_unit_size(integrands, weights)
    density = 1 + shapes.sum(axis=0) / max(len(shapes), 1)
    measure = np.cumsum(weights * density)
    taken, times = np.unique(
        np.searchsorted(measure, (np.arange(count) + 0.5) * measure[-1] / count), return_counts=True
    )
    shapes = np.vstack([np.ones(len(weights)), shapes, _of_unit_size(balanced, weights)])
    totals, shapes = shapes @ weights, shapes[:, taken]
    raked = start = times / density[taken] * measure[-1] / count
    for _ in range(12):
        gaps = totals - shapes @ raked
        if np.abs(gaps).max() < 1e-14:
            break
        step = np.linalg.lstsq((shapes * raked) @ shapes.T, gaps, rcond=1e-13)[0] @ shapes
        raked = np.clip(raked * np.exp(np.clip(step, -1, 1)), start / 8, start * 8)
    return taken, raked / raked.sum()


def _of_unit_size(rows: Array, weights: Array) -> Array:
    sizes = np.abs(rows) @ weights
    return rows[sizes > 0] / sizes[sizes > 0, None]
