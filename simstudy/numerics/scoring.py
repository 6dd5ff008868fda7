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
    ranges, stack = np.zeros((depth, 2), np.int64), np.zeros((depth, len(SUMS), padded(m)))
    whole = np.zeros((3, padded(m)))
    copy_rows(reference, whole)
    spare = np.zeros((17, padded(m))), np.zeros(4)
    top = _climb(fits, ok, whole, first, scores, ranges, stack, spare)
    sums = np.zeros((top, len(SUMS), m))
    for node in range(top):
        copy_rows(stack[node], sums[node])
    return scores, ranges[:top], sums


@jit_inner
def _climb(
    fits: Scored,
    ok: Array,
    reference: Array,
    first: int,
    scores: Array,
    ranges: Integers,
    stack: Array,
    spare: tuple[Array, Array],
) -> int:
    """Push each node on the stack, and add it to its left sibling if that is on top. Returns the stack's height."""
    (group, along), top, b = spare, 0, 0
    _take_roots(fits.unit, 0, group)
    while b < len(ok):
        # Four replicates are added up in registers where they form a node; storing each would cost twice as much.
        start, node = first + b, stack[top]
        length = 4 if start % 4 == 0 and b + 4 <= len(ok) else 1
        _clear(node, _COVERED, _NON_ESTIMABLE)
        for k in range(4):
            if k < length and ok[b + k]:
                along[k] = _integrate(fits, b + k, reference, scores, group, k, node)
                if len(fits.lower):
                    _score_limits(fits, b + k, reference, scores, group, k, node)
                else:
                    _score_symmetric(fits, b + k, reference, scores, group, k, node)
            else:
                along[k] = 0.0
                _clear(group, k, 4 + k)
                _clear(group, 8 + k, 12 + k)
        _add_moments(group, along, node)
        b += length
        while top and start & length and ranges[top - 1, 0] == start - length:
            top, start, length = top - 1, start - length, 2 * length
            for k in range(len(SUMS)):
                for t in range(0, stack.shape[2], LANES):
                    store(stack, top, k, t, load(stack, top, k, t) + load(stack, top + 1, k, t))
        ranges[top, 0], ranges[top, 1] = start, start + length
        top += 1
    return top


@jit_ordered
def _clear(rows: Array, one: int, other: int) -> None:
    for t in range(0, rows.shape[1], LANES):
        store(rows, one, t, 0.0)
        store(rows, other, t, 0.0)


@jit_merged
def _integrate(fits: Scored, b: int, reference: Array, scores: Array, group: Array, k: int, node: Array) -> float:
    """Score a replicate's curve, put its d and v in rows k and 4 + k of `group`, and return a."""
    prediction, units, multiplier, row = fits.prediction, fits.unit, fits.multiplier[b], min(b, len(fits.unit) - 1)
    defined = math.isfinite(multiplier * fits.quantile[b])
    endless = math.inf if defined else math.nan  # the variance of what is not estimable
    ise = spread = along = variance = non_estimable = broadcast(0.0)
    for t in range(0, prediction.shape[1], LANES):
        truth, centre, weight = load(reference, 0, t), load(reference, 1, t), load(reference, 2, t)
        value, unit = load_cut(prediction, b, t), load_cut(units, row, t)
        squared_error, d = (value - truth) * (value - truth), value - centre
        ise, variance = ise + weight * squared_error, variance + weight * unit
        spread, along = spread + weight * d * d, along + weight * d * (centre - truth)
        store(group, k, t, d)
        store(group, 4 + k, t, multiplier * unit)
    if not total(variance) < math.inf:
        for t in range(0, prediction.shape[1], LANES):
            is_endless = load_cut(units, row, t) == math.inf
            non_estimable += where(is_endless, load(reference, 2, t), 0.0)
            store(group, 4 + k, t, where(is_endless, endless, load(group, 4 + k, t)))
            store(node, _NON_ESTIMABLE, t, load(node, _NON_ESTIMABLE, t) + where(is_endless, 1.0, 0.0))
    scores[0, b], scores[1, b], scores[4, b] = total(ise), total(spread), total(non_estimable)
    scores[2, b] = endless if scores[4, b] else multiplier * total(variance)
    return total(along)


@jit_merged
def _take_roots(unit: Array, row: int, group: Array) -> None:
    for t in range(0, unit.shape[1], LANES):
        store(group, 16, t, sqrt(load_cut(unit, row, t)))


@jit_merged
def _score_symmetric(fits: Scored, b: int, reference: Array, scores: Array, group: Array, k: int, node: Array) -> None:
    """Score intervals about the prediction. One whose variance is infinite says nothing, and does not cover."""
    if len(fits.unit) > 1:
        _take_roots(fits.unit, b, group)
    factor, sums = fits.quantile[b] * math.sqrt(fits.multiplier[b]), (broadcast(0.0), broadcast(0.0), broadcast(0.0))
    for t in range(0, fits.prediction.shape[1], LANES):
        root, error = load(group, 16, t), load_cut(fits.prediction, b, t) - load(reference, 0, t)
        half_width = where(root == math.inf, math.inf, factor * root)
        miss = abs(error) - half_width
        is_covered = where((root < math.inf) & (miss <= 0.0), 1.0, 0.0)
        sums = _count(is_covered, 2.0 * half_width, miss, fits.penalty, reference, t, group, k, node, sums)
    scores[3, b] = total(sums[0]) if math.isfinite(factor) else math.nan
    scores[5, b], scores[6, b] = total(sums[1]), total(sums[2])


@jit_merged
def _score_limits(fits: Scored, b: int, reference: Array, scores: Array, group: Array, k: int, node: Array) -> None:
    """Score any limits. As above, those of what the data leave open do not cover."""
    row, unit_row = min(b, len(fits.held) - 1), min(b, len(fits.unit) - 1)
    sums = broadcast(0.0), broadcast(0.0), broadcast(0.0)
    for t in range(0, fits.prediction.shape[1], LANES):
        lower, upper, held = load_cut(fits.lower, b, t), load_cut(fits.upper, b, t), load_cut(fits.held, row, t)
        is_covered = where((lower <= held) & (held <= upper), 1.0, 0.0)
        is_covered = where(load_cut(fits.unit, unit_row, t) == math.inf, 0.0, is_covered)
        miss = where(held < lower, lower - held, held - upper)
        sums = _count(is_covered, upper - lower, miss, fits.penalty, reference, t, group, k, node, sums)
    scores[5, b], scores[6, b] = total(sums[1]), total(sums[2])
    scores[3, b] = math.nan if math.isnan(scores[5, b]) else total(sums[0])


@jit_merged
def _count(
    is_covered: Vector,
    width: Vector,
    miss: Vector,
    penalty: float,
    reference: Array,
    t: int,
    group: Array,
    k: int,
    node: Array,
    sums: tuple[Vector, Vector, Vector],
) -> tuple[Vector, Vector, Vector]:
    """Put w and s in rows 8 + k and 12 + k of `group`, and add to the node and to the three integrals."""
    weight, interval_score = load(reference, 2, t), width + penalty * where(miss > 0.0, miss, 0.0)
    store(group, 8 + k, t, width)
    store(group, 12 + k, t, interval_score)
    store(node, _COVERED, t, load(node, _COVERED, t) + is_covered)
    return sums[0] + weight * is_covered, sums[1] + weight * width, sums[2] + weight * interval_score


@jit_ordered
def _add_moments(group: Array, along: Array, node: Array) -> None:
    """The node's sums of products, from four replicates' d, v, w and s (16, m) and a (4,)."""
    a = along[0], along[1], along[2], along[3]
    for t in range(0, node.shape[1], LANES):
        d = load(group, 0, t), load(group, 1, t), load(group, 2, t), load(group, 3, t)
        d2 = _times(d, d)
        store(node, _D, t, _sum(d))
        store(node, _D2, t, _sum(d2))
        store(node, _D3, t, _sum(_times(d2, d)))
        store(node, _D4, t, _sum(_times(d2, d2)))
    for t in range(0, node.shape[1], LANES):
        d = load(group, 0, t), load(group, 1, t), load(group, 2, t), load(group, 3, t)
        v = load(group, 4, t), load(group, 5, t), load(group, 6, t), load(group, 7, t)
        store(node, _AD, t, _sum(_times(a, d)))
        store(node, _V, t, _sum(v))
        store(node, _V2, t, _sum(_times(v, v)))
        store(node, _VD, t, _sum(_times(v, d)))
        store(node, _VD2, t, _sum(_times(_times(v, d), d)))
    for row, first in ((_W, 8), (_S, 12)):
        for t in range(0, node.shape[1], LANES):
            w = load(group, first, t), load(group, first + 1, t), load(group, first + 2, t), load(group, first + 3, t)
            store(node, row, t, _sum(w))
            store(node, row + 1, t, _sum(_times(w, w)))


@jit_ordered
def _times(a: tuple[Vector, ...], b: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]


@jit_ordered
def _sum(a: tuple[Vector, ...]) -> Vector:
    """In the order of the tree."""
    return (a[0] + a[1]) + (a[2] + a[3])
