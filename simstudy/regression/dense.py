"""Dense rules that follow a function's features and know their own error, and small rules thinned from them."""

from collections.abc import Sequence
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
_BAND = 5  # halvings, over which the mass about a singularity is seen to fall
_BINS = 256  # per input, of the density that draws points to a peak


@dataclass(frozen=True)
class _Rule(Quadrature):
    depth: np.ndarray  # (m,) how often each point's panel was halved
    is_sampled: np.ndarray  # (m,) whether it was drawn at random, in a panel that could not be resolved


@dataclass(frozen=True)
class Dense(_Rule):
    """The mean of several independent rules. Neighbours in the list of points are neighbours in the domain."""

    part: np.ndarray  # (m,) which rule each point belongs to
    truth: Array  # (m,)

    def error(self, values: Array) -> float:
        """The standard error of the integral of non-negative values (m,), with the mass that every rule misses."""
        masses = self.weights * values
        parts = np.bincount(self.part, masses)
        spread = parts.std(ddof=1) * np.sqrt(len(parts))
        if self.is_sampled.any():  # so few rules can agree by luck
            sampled = values[self.is_sampled]
            spread = max(spread, np.linalg.norm(self.weights[self.is_sampled] * (sampled - sampled.mean())))
        return float(np.hypot(spread, self._missed(masses)))

    def _missed(self, masses: Array) -> float:
        """About a singularity, mass falls geometrically with depth. This is the rest of that series."""
        by_depth = np.bincount(self.depth, masses, _MOST_HALVINGS + 1)
        outer, inner = by_depth[-2 - 2 * _BAND : -2].reshape(2, _BAND).sum(axis=1)
        if not inner > 0:
            return 0.0
        ratio = inner / max(outer, inner / 0.99)
        return float(abs(inner * ratio / (1 - ratio) - by_depth[-2:].sum()))


def dense_rule(curves: Sequence[Curve], domain: Array, count: int, peaks: Quadrature | None = None) -> Dense:
    """About `count` points, a power of two. With one input they follow `curves`, of which the first is the truth.
    With several, half are drawn to where `peaks` has its weight.
    """
    if len(domain) == 1:
        rules = [_panels(curves, domain, count // (4 * _NODES), seed) for seed in range(4)]
    else:
        focus = None if peaks is None else Quadrature(to_unit(peaks.x, domain), peaks.weights)
        sets = [_sobol(len(domain), count // 8, seed, focus) for seed in range(8)]
        rules = [_Rule(each.x, each.weights, np.zeros(len(each.x), int), np.zeros(len(each.x), bool)) for each in sets]
    unit, weights = np.vstack([rule.x for rule in rules]), np.concatenate([rule.weights for rule in rules])
    depth, is_sampled = np.hstack([rule.depth for rule in rules]), np.hstack([rule.is_sampled for rule in rules])
    part = np.repeat(np.arange(len(rules)), [len(rule.x) for rule in rules])
    order = _z_order(unit)
    x = _inside(unit[order], domain)
    return Dense(x, weights[order] / len(rules), depth[order], is_sampled[order], part[order], curves[0](x))


def _inside(unit: Array, domain: Array) -> Array:
    """Points of the domain that do not round to its ends, where a truth may be infinite."""
    return np.clip(to_domain(unit, domain), *np.nextafter(domain, domain[:, ::-1]).T)


@lru_cache(maxsize=8)
def _interpolation(probes: int) -> tuple[Array, Array]:
    """Equally spaced places (k,) in a panel, and the matrix (8, k) that takes values at its nodes to them."""
    places = np.linspace(1e-6, 1 - 1e-6, probes + 1)  # a truth may be infinite at an end of the domain
    at_nodes, at_places = (np.vander(2 * x - 1, _NODES) for x in (gauss(_NODES, _UNIT).x[:, 0], places))
    return places, np.asarray(np.linalg.solve(at_nodes.T, at_places.T), float)


def _panels(curves: Sequence[Curve], domain: Array, count: int, seed: int) -> _Rule:
    """Gauss panels on [0, 1], halved until the polynomial through a panel's nodes gives each curve between them.

    They are uneven, so that no period of the truth or the design keeps step with them, and they shrink
    towards the ends, where a polynomial fit changes fastest. A panel that is far from resolved when no more can
    be afforded gets fresh random nodes: its own were passed over for the values that they gave, and are biased.
    """
    rng = np.random.default_rng(seed)
    count += 2 * seed + 1  # a period that divides one rule's mean width must not divide them all
    inner = (np.arange(1, count) + rng.uniform(-0.3, 0.3, count - 1)) / count
    shrinking = 0.25 ** np.arange(1, 4)
    edges = np.r_[0, inner[0] * shrinking[::-1], inner, 1 - (1 - inner[-1]) * shrinking, 1]
    low, width, panel = edges[:-1], np.diff(edges), gauss(_NODES, _UNIT)
    finished, spare = [], 4 * count
    for halvings in range(_MOST_HALVINGS + 1):
        places, matrix = _interpolation(max(_PROBES >> halvings, 16))
        unit = low[:, None] + width[:, None] * np.r_[panel.x[:, 0], places]
        x = _inside(unit.reshape(-1, 1), domain)
        values = np.array([curve(x).reshape(unit.shape) for curve in curves])
        if not halvings:
            tolerance = 1e-6 * values.std(axis=(1, 2)) + 1e-12 * np.abs(values).max(axis=(1, 2))
        values /= np.where(tolerance > 0, tolerance, 1)[:, None, None]
        misses = np.abs(values[..., :_NODES] @ matrix - values[..., _NODES:]).max(axis=2)
        can_halve, miss = halvings < _MOST_HALVINGS, misses.max(axis=0)
        worst = np.argsort(-miss, kind="stable")[: spare // 2 if can_halve else 0]
        is_rough = np.zeros(len(low), bool)
        is_rough[worst] = miss[worst] > 1
        is_wild = (misses > np.maximum(0.05 * np.ptp(values, axis=2), 1)).any(axis=0) & can_halve
        is_sampled = np.repeat(is_wild[:, None], _NODES, axis=1)
        drawn = low[:, None] + width[:, None] * (np.arange(_NODES) + rng.random(is_sampled.shape)) / _NODES
        nodes = np.where(is_sampled, drawn, unit[:, :_NODES])
        weights = width[:, None] * np.where(is_sampled, 1 / _NODES, panel.weights)
        finished.append([each[~is_rough] for each in (nodes, weights, np.full(nodes.shape, halvings), is_sampled)])
        if not is_rough.any():
            break
        spare -= int(is_rough.sum())
        low, width = np.r_[low[is_rough], (low + width / 2)[is_rough]], np.tile(width[is_rough] / 2, 2)
    nodes, *rest = (np.concatenate(each).ravel() for each in zip(*finished, strict=True))
    return _Rule(nodes[:, None], *rest)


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
