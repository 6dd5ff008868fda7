"""Scoring predictions against the truth: a few numbers per replicate, and sums per point."""

import math
from typing import NamedTuple

import numpy as np

from simstudy.numerics.arrays import Array, Integers
from simstudy.numerics.factor import copy_rows, padded
from simstudy.numerics.jit import jit, jit_inner, jit_merged, jit_ordered
from simstudy.numerics.vectors import LANES, Vector, broadcast, load, load_cut, sqrt, store, total, where

# Integrals over the points, one per replicate.
SCORES = ("ise", "spread", "var_estimated", "covered", "non_estimable", "width", "interval_score")
# Sums over replicates, one per point. d is the prediction less the centre, v its estimated variance, and
# a the replicate's integral of d times the centre's own error. w is an interval's width and s its score.
SUMS = ("d", "d2", "d3", "d4", "v", "v2", "vd", "vd2", "ad", "covered", "non_estimable", "w", "w2", "s", "s2")

_D, _D2, _D3, _D4, _V, _V2, _VD, _VD2, _AD, _COVERED, _NON_ESTIMABLE, _W, _W2, _S, _S2 = range(len(SUMS))


class Scored(NamedTuple):
    """B predictions at m points, with their intervals.

    The variance is `unit` times `multiplier`. An interval is `quantile` standard errors to either side,
    unless `lower` has rows.
    """

    prediction: Array  # (B, m)
    unit: Array  # (B or 1, m)
    multiplier: Array  # (B,)
    quantile: Array  # (B,)
    lower: Array  # (B or 0, m)
    upper: Array
    held: Array  # (B or 1, m) what the limits are to hold
    penalty: float  # 2/(1 - level), the interval score's price for each unit of a miss


@jit
def score(fits: Scored, ok: Array, reference: Array, first: int) -> tuple[Array, Integers, Array]:
    """Score replicates `first`, `first` + 1, ... reference (3, m) holds the truth, the centre and the weights.

    Returns the SCORES (7, B), and the SUMS as nodes of the engine's tree: ranges (k, 2) and values (k, 15, m).
    """
    count, m = fits.prediction.shape
    scores, depth = np.full((len(SCORES), count), np.nan), 2 * int(math.log2(count)) + 3
    ranges, stack = np.zeros((depth, 2), np.int64), _aligned(depth * len(SUMS), m).reshape(depth, len(SUMS), -1)
    whole = _aligned(3, m)
    copy_rows(reference, whole)
    top = _climb(fits, ok, whole, first, scores, ranges, stack)
    sums = np.zeros((top, len(SUMS), m))
    for node in range(top):
        copy_rows(stack[node], sums[node])
    return scores, ranges[:top], sums


@jit
def _aligned(rows: int, m: int) -> Array:
    """Padded rows of zeros, in which no vector straddles two lines of the cache."""
    memory = np.zeros(rows * padded(m) + LANES)
    first = -(np.int64(memory.ctypes.data) // 8) % LANES
    return memory[first : first + rows * padded(m)].reshape(rows, padded(m))


@jit_inner
def _climb(fits: Scored, ok: Array, reference: Array, first: int, scores: Array, ranges: Integers, stack: Array) -> int:
    """Push each node on the stack, and add it to its left sibling if that is on top. Returns the stack's height."""
    top, b = 0, 0
    while b < len(ok):
        # Four replicates are added up in registers where they form a node; storing each would cost twice as much.
        start = first + b
        length = 4 if start % 4 == 0 and b + 4 <= len(ok) else 1
        one, two = (
            _integrate(fits, ok, b, 0, length, reference, scores),
            _integrate(fits, ok, b, 1, length, reference, scores),
        )
        three = _integrate(fits, ok, b, 2, length, reference, scores)
        _sum_up(
            fits,
            (one, two, three, _integrate(fits, ok, b, 3, length, reference, scores)),
            reference,
            scores,
            stack[top],
        )
        b += length
        while top and start & length and ranges[top - 1, 0] == start - length:
            top, start, length = top - 1, start - length, 2 * length
            for k in range(len(SUMS)):
                for t in range(0, stack.shape[2], LANES):
                    store(stack, top, k, t, load(stack, top, k, t) + load(stack, top + 1, k, t))
        ranges[top, 0], ranges[top, 1] = start, start + length
        top += 1
    return top


class _Replicate(NamedTuple):
    row: int  # negative for one that does not count
    along: float  # a
    factor: float  # the half-width of a symmetric interval at unit variance
    endless: float  # the variance of what is not estimable


@jit_merged
def _integrate(fits: Scored, ok: Array, first: int, k: int, length: int, reference: Array, scores: Array) -> _Replicate:
    """Score the curve of a node's k-th replicate."""
    b = first + k
    if k >= length or not ok[b]:
        return _Replicate(-1, 0.0, 0.0, 0.0)
    prediction, units, multiplier, row = fits.prediction, fits.unit, fits.multiplier[b], min(b, len(fits.unit) - 1)
    factor = fits.quantile[b] * math.sqrt(multiplier)
    endless = math.inf if math.isfinite(factor) else math.nan
    ise = spread = along = variance = non_estimable = broadcast(0.0)
    for t in range(0, prediction.shape[1], LANES):
        truth, centre, weight = load(reference, 0, t), load(reference, 1, t), load(reference, 2, t)
        value, unit = load_cut(prediction, b, t), load_cut(units, row, t)
        squared_error, d = (value - truth) * (value - truth), value - centre
        ise, variance = ise + weight * squared_error, variance + weight * unit
        spread, along = spread + weight * d * d, along + weight * d * (centre - truth)
    if not total(variance) < math.inf:
        for t in range(0, prediction.shape[1], LANES):
            non_estimable += where(load_cut(units, row, t) == math.inf, load(reference, 2, t), 0.0)
    scores[0, b], scores[1, b], scores[4, b] = total(ise), total(spread), total(non_estimable)
    scores[2, b] = endless if scores[4, b] else multiplier * total(variance)
    return _Replicate(b, total(along), factor, endless)


@jit_ordered
def _at(fits: Scored, replicate: _Replicate, reference: Array, t: int) -> tuple[Vector, ...]:
    """d, v, whether it is not estimable, whether it covers, w and s. What is not estimable does not cover."""
    b, zero = replicate.row, broadcast(0.0)
    if b < 0:
        return zero, zero, zero, zero, zero, zero
    value, unit = load_cut(fits.prediction, b, t), load_cut(fits.unit, min(b, len(fits.unit) - 1), t)
    is_open = unit == math.inf
    if len(fits.lower):
        lower, upper = load_cut(fits.lower, b, t), load_cut(fits.upper, b, t)
        held = load_cut(fits.held, min(b, len(fits.held) - 1), t)
        width, miss = upper - lower, where(held < lower, lower - held, held - upper)
    else:
        half_width = where(is_open, math.inf, replicate.factor * sqrt(unit))
        width, miss = half_width + half_width, abs(value - load(reference, 0, t)) - half_width
    return (
        value - load(reference, 1, t),
        where(is_open, replicate.endless, fits.multiplier[b] * unit),
        where(is_open, 1.0, 0.0),
        where(is_open, 0.0, where(miss <= 0.0, 1.0, 0.0)),
        width,
        where(miss > 0.0, width + fits.penalty * miss, width),
    )


@jit_ordered
def _sum_up(fits: Scored, four: tuple[_Replicate, ...], reference: Array, scores: Array, node: Array) -> None:
    """Fill a node with the sums of four replicates, and integrate their intervals' scores."""
    a, zero = (four[0].along, four[1].along, four[2].along, four[3].along), broadcast(0.0)
    coverage = width = interval_score = (zero, zero, zero, zero)
    for t in range(0, node.shape[1], LANES):
        e, f = _at(fits, four[0], reference, t), _at(fits, four[1], reference, t)
        g, h = _at(fits, four[2], reference, t), _at(fits, four[3], reference, t)
        d, v, covered = (e[0], f[0], g[0], h[0]), (e[1], f[1], g[1], h[1]), (e[3], f[3], g[3], h[3])
        w, s, weight = (e[4], f[4], g[4], h[4]), (e[5], f[5], g[5], h[5]), load(reference, 2, t)
        coverage, width = _plus(coverage, weight, covered), _plus(width, weight, w)
        interval_score = _plus(interval_score, weight, s)
        d2, vd = _times(d, d), _times(v, d)
        store(node, _D, t, _sum(d))
        store(node, _D2, t, _sum(d2))
        store(node, _D3, t, _sum(_times(d2, d)))
        store(node, _D4, t, _sum(_times(d2, d2)))
        store(node, _V, t, _sum(v))
        store(node, _V2, t, _sum(_times(v, v)))
        store(node, _VD, t, _sum(vd))
        store(node, _VD2, t, _sum(_times(vd, d)))
        store(node, _AD, t, _sum(_times(a, d)))
        store(node, _COVERED, t, _sum(covered))
        store(node, _NON_ESTIMABLE, t, _sum((e[2], f[2], g[2], h[2])))
        store(node, _W, t, _sum(w))
        store(node, _W2, t, _sum(_times(w, w)))
        store(node, _S, t, _sum(s))
        store(node, _S2, t, _sum(_times(s, s)))
    _record(fits, four[0], coverage[0], width[0], interval_score[0], scores)
    _record(fits, four[1], coverage[1], width[1], interval_score[1], scores)
    _record(fits, four[2], coverage[2], width[2], interval_score[2], scores)
    _record(fits, four[3], coverage[3], width[3], interval_score[3], scores)


@jit_ordered
def _record(fits: Scored, replicate: _Replicate, coverage: Vector, width: Vector, score: Vector, scores: Array) -> None:
    b = replicate.row
    if b >= 0:
        scores[5, b], scores[6, b] = total(width), total(score)
        is_defined = not math.isnan(scores[5, b]) if len(fits.lower) else math.isfinite(replicate.factor)
        scores[3, b] = total(coverage) if is_defined else math.nan


@jit_ordered
def _plus(sums: tuple[Vector, ...], weight: Vector, a: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return sums[0] + weight * a[0], sums[1] + weight * a[1], sums[2] + weight * a[2], sums[3] + weight * a[3]


@jit_ordered
def _times(a: tuple[Vector, ...], b: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]


@jit_ordered
def _sum(a: tuple[Vector, ...]) -> Vector:
    """In the order of the tree."""
    return (a[0] + a[1]) + (a[2] + a[3])
