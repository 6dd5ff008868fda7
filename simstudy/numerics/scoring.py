"""Scoring predictions against the truth: a few numbers per replicate, and sums per point."""

import math

import numpy as np

from simstudy.numerics.arrays import Array, Integers
from simstudy.numerics.factor import copy_rows, padded
from simstudy.numerics.jit import jit, jit_inner, jit_merged, jit_ordered
from simstudy.numerics.vectors import LANES, Vector, broadcast, load, load_cut, store, total, where

# Integrals over the points, one per replicate.
SCORES = ("ise", "spread", "var_estimated", "covered", "non_estimable")
# Sums over replicates, one per point. d is the prediction less the centre, v its estimated variance, and
# a the replicate's integral of d times the centre's own error.
SUMS = ("d", "d2", "d3", "d4", "v", "v2", "vd", "vd2", "ad", "covered", "non_estimable")

_D, _D2, _D3, _D4, _V, _V2, _VD, _VD2, _AD, _COVERED, _NON_ESTIMABLE = range(len(SUMS))

_Fits = tuple[Array, Array, Array, Array]  # predictions, unit variances, multipliers and quantiles


@jit
def score(
    prediction: Array,
    unit: Array,
    multiplier: Array,
    quantile: Array,
    ok: Array,
    reference: Array,
    first: int,
) -> tuple[Array, Integers, Array]:
    """Score replicates `first`, `first` + 1, ... at m points.

    prediction is (B, m); the variance is unit (B or 1, m) times multiplier (B,), and an interval's
    half-width is quantile (B,) standard errors. reference (3, m) holds the truth, the centre and the weights.
    Returns the SCORES (5, B), and the SUMS as nodes of the engine's tree: ranges (k, 2) and values (k, 11, m).
    """
    count, m = prediction.shape
    scores, depth = np.full((len(SCORES), count), np.nan), 2 * int(math.log2(count)) + 3
    ranges, stack = np.zeros((depth, 2), np.int64), np.zeros((depth, len(SUMS), padded(m)))
    whole = np.zeros((3, padded(m)))
    copy_rows(reference, whole)
    fits, spare = (prediction, unit, multiplier, quantile), (np.zeros((8, padded(m))), np.zeros(4))
    top = _climb(fits, ok, whole, first, scores, ranges, stack, spare)
    sums = np.zeros((top, len(SUMS), m))
    for node in range(top):
        copy_rows(stack[node], sums[node])
    return scores, ranges[:top], sums


@jit_inner
def _climb(
    fits: _Fits,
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
    while b < len(ok):
        # Four replicates are added up in registers where they form a node; storing each would cost twice as much.
        start, node = first + b, stack[top]
        length = 4 if start % 4 == 0 and b + 4 <= len(ok) else 1
        _clear(node, _COVERED, _NON_ESTIMABLE)
        for k in range(4):
            if k < length and ok[b + k]:
                along[k] = _integrate(fits, b + k, reference, scores, group, k, node)
            else:
                along[k] = 0.0
                _clear(group, k, 4 + k)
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
def _integrate(fits: _Fits, b: int, reference: Array, scores: Array, group: Array, k: int, node: Array) -> float:
    """Fill a replicate's scores, put its d and v in rows k and 4 + k of `group`, count it in the node, and return a."""
    prediction, units, multipliers, quantiles = fits
    multiplier, limit, row = multipliers[b], multipliers[b] * quantiles[b] ** 2, min(b, len(units) - 1)
    defined = math.isfinite(multiplier * quantiles[b])
    endless = math.inf if defined else math.nan  # the variance of what is not estimable
    ise = spread = along = variance = covered = non_estimable = broadcast(0.0)
    for t in range(0, prediction.shape[1], LANES):
        truth, centre, weight = load(reference, 0, t), load(reference, 1, t), load(reference, 2, t)
        value, unit = load_cut(prediction, b, t), load_cut(units, row, t)
        squared_error, d = (value - truth) * (value - truth), value - centre
        is_covered = where((unit < math.inf) & (squared_error <= limit * unit), 1.0, 0.0)
        ise, covered, variance = ise + weight * squared_error, covered + weight * is_covered, variance + weight * unit
        spread, along = spread + weight * d * d, along + weight * d * (centre - truth)
        store(group, k, t, d)
        store(group, 4 + k, t, multiplier * unit)
        store(node, _COVERED, t, load(node, _COVERED, t) + is_covered)
    if not total(variance) < math.inf:
        for t in range(0, prediction.shape[1], LANES):
            is_endless = load_cut(units, row, t) == math.inf
            non_estimable += where(is_endless, load(reference, 2, t), 0.0)
            store(group, 4 + k, t, where(is_endless, endless, load(group, 4 + k, t)))
            store(node, _NON_ESTIMABLE, t, load(node, _NON_ESTIMABLE, t) + where(is_endless, 1.0, 0.0))
    scores[0, b], scores[1, b], scores[4, b] = total(ise), total(spread), total(non_estimable)
    scores[2, b] = endless if scores[4, b] else multiplier * total(variance)
    scores[3, b] = total(covered) if defined else math.nan
    return total(along)


@jit_ordered
def _add_moments(group: Array, along: Array, node: Array) -> None:
    """The node's sums of products, from four replicates' d and v (8, m) and a (4,)."""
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


@jit_ordered
def _times(a: tuple[Vector, ...], b: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]


@jit_ordered
def _sum(a: tuple[Vector, ...]) -> Vector:
    """In the order of the tree."""
    return (a[0] + a[1]) + (a[2] + a[3])
