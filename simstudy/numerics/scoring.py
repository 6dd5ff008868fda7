"""Scoring predictions against the truth: a few numbers per replicate, and sums per point."""

import math
from typing import Any

import numpy as np

from simstudy.numerics.arrays import Array, Integers
from simstudy.numerics.jit import jit, jit_inner, jit_ordered

# Integrals over the points, one per replicate.
SCORES = ("ise", "spread", "var_estimated", "covered", "non_estimable")
# Sums over replicates, one per point. d is the prediction less the centre, v its estimated variance, and
# a the replicate's integral of d times the centre's own error.
SUMS = ("d", "d2", "d3", "d4", "v", "v2", "vd", "vd2", "ad", "covered", "non_estimable")

_TILE = 72  # points whose sums lie together; with a stride known in advance, the loop over them vectorises

_Fits = tuple[Array, Array, Array, Array]  # predictions, unit variances, each replicate's scalars, the reference
_Terms = tuple[float, ...]  # one replicate's share of the SUMS at one point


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
    scores, scalars = np.full((len(SCORES), count), np.nan), np.zeros((count, 4))
    depth = 2 * int(math.log2(count)) + 3
    ranges, stack, top = np.empty((depth, 2), np.int64), np.zeros((depth, -(-m // _TILE), len(SUMS) * _TILE)), 0
    nodes, fits, b = stack.reshape(depth, -1), (prediction, unit, scalars, reference), 0
    while b < count:
        # Four replicates are added up in registers where they form a node; storing each would cost twice as much.
        start = first + b
        length = 4 if start % 4 == 0 and b + 4 <= count and ok[b] and ok[b + 1] and ok[b + 2] and ok[b + 3] else 1
        if ok[b]:
            for row in range(b, b + length):
                _integrate(fits, row, multiplier[row], quantile[row], scores)
            _leaves(fits, b, length, stack[top])
        else:
            nodes[top] = 0.0
        b += length
        while top and start & length and ranges[top - 1, 0] == start - length:
            top, start, length = top - 1, start - length, 2 * length
            for t in range(nodes.shape[1]):
                nodes[top, t] += nodes[top + 1, t]
        ranges[top, 0], ranges[top, 1] = start, start + length
        top += 1
    sums = np.empty((top, len(SUMS), m))
    for node in range(top):
        for k in range(len(SUMS)):
            for t in range(m):
                sums[node, k, t] = stack[node, t // _TILE, k * _TILE + t % _TILE]
    return scores, ranges[:top], sums


@jit_inner
def _integrate(fits: _Fits, b: int, multiplier: float, quantile: float, scores: Array) -> None:
    """Fill a replicate's scores, and its scalars for `_terms`."""
    prediction, units, scalars, reference = fits
    defined, limit, row = math.isfinite(multiplier * quantile), multiplier * quantile**2, min(b, len(units) - 1)
    ise = spread = along = variance = covered = non_estimable = 0.0
    for t in range(prediction.shape[1]):
        error, d = prediction[b, t] - reference[0, t], prediction[b, t] - reference[1, t]
        unit, weight = units[row, t], reference[2, t]
        ise += weight * error * error
        spread += weight * d * d
        along += weight * d * (reference[1, t] - reference[0, t])
        variance += weight * unit
        covered += weight if (unit < math.inf) & (error * error <= limit * unit) else 0.0
        non_estimable += weight if unit == math.inf else 0.0
    endless = math.inf if defined else math.nan  # the variance of what is not estimable
    scores[0, b], scores[1, b], scores[2, b] = ise, spread, endless if non_estimable else multiplier * variance
    scores[3, b], scores[4, b] = covered if defined else math.nan, non_estimable
    scalars[b, 0], scalars[b, 1], scalars[b, 2], scalars[b, 3] = multiplier, limit, along, endless


@jit_ordered
def _leaves(fits: _Fits, b: int, length: int, node: Array) -> None:
    """The node of one replicate, or of four, added in the order of the tree."""
    scalars, m, last = fits[2], fits[0].shape[1], b + length - 1
    one, two = _row(scalars, b), _row(scalars, min(b + 1, last))
    three, four = _row(scalars, min(b + 2, last)), _row(scalars, last)
    for tile in range(len(node)):
        first, width = np.uint64(tile * _TILE), np.uint64(min(_TILE, m - tile * _TILE))
        if length == 1:
            for t in range(width):
                _store(_terms(fits, b, first + t, one), node, tile, t)
        else:
            for t in range(width):
                left = _plus(_terms(fits, b, first + t, one), _terms(fits, b + 1, first + t, two))
                right = _plus(_terms(fits, b + 2, first + t, three), _terms(fits, b + 3, first + t, four))
                _store(_plus(left, right), node, tile, t)


@jit_ordered
def _row(scalars: Array, b: int) -> tuple[float, ...]:
    return scalars[b, 0], scalars[b, 1], scalars[b, 2], scalars[b, 3]


@jit_ordered
def _terms(fits: _Fits, b: int, t: Any, scalars: tuple[float, ...]) -> _Terms:
    (prediction, units, _, reference), (multiplier, limit, along, endless) = fits, scalars
    error, d = prediction[b, t] - reference[0, t], prediction[b, t] - reference[1, t]
    unit = units[min(b, len(units) - 1), t]
    v, d2 = endless if unit == math.inf else multiplier * unit, d * d
    covered = 1.0 if (unit < math.inf) & (error * error <= limit * unit) else 0.0
    return d, d2, d2 * d, d2 * d2, v, v * v, v * d, v * d2, along * d, covered, 1.0 if unit == math.inf else 0.0


@jit_ordered
def _plus(a: _Terms, b: _Terms) -> _Terms:
    return (
        a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5],
        a[6] + b[6], a[7] + b[7], a[8] + b[8], a[9] + b[9], a[10] + b[10],
    )  # fmt: skip


@jit_ordered
def _store(terms: _Terms, node: Array, tile: int, t: int) -> None:
    for k in range(len(terms)):
        node[tile, np.uint64(k * _TILE) + np.uint64(t)] = terms[k]
