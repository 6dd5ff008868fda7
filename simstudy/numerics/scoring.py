"""Scoring predictions against the truth: a few numbers per replicate, and sums per point."""

import math

import numpy as np

from simstudy.numerics.arrays import Array, Integers
from simstudy.numerics.jit import jit, jit_inner

# Integrals over the points, one per replicate.
SCORES = ("ise", "spread", "var_estimated", "covered", "non_estimable")
# Sums over replicates, one per point. d is the prediction less the centre, v its estimated variance, and
# a the replicate's integral of d times the centre's own error.
SUMS = ("d", "d2", "d3", "d4", "v", "v2", "vd", "vd2", "ad", "covered", "non_estimable")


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
    scores = np.full((len(SCORES), count), np.nan)
    depth = 2 * int(math.log2(count)) + 3
    ranges, stack, top = np.empty((depth, 2), np.int64), np.empty((depth, len(SUMS), m)), 0
    nodes = stack.reshape(depth, -1)
    for b in range(count):
        if ok[b]:
            _leaf(
                prediction[b],
                unit[b % len(unit)],
                multiplier[b],
                quantile[b],
                reference,
                stack[top],
                scores,
                b,
            )
        else:
            for t in range(nodes.shape[1]):
                nodes[top, t] = 0.0
        start, length = first + b, 1
        while top and start & length and ranges[top - 1, 0] == start - length:
            top, start, length = top - 1, start - length, 2 * length
            for t in range(nodes.shape[1]):
                nodes[top, t] += nodes[top + 1, t]
        ranges[top, 0], ranges[top, 1] = start, start + length
        top += 1
    return scores, ranges[:top], stack[:top].copy()


@jit_inner
def _leaf(
    prediction: Array,
    unit: Array,
    multiplier: float,
    quantile: float,
    reference: Array,
    out: Array,
    scores: Array,
    b: int,
) -> None:
    defined, limit = math.isfinite(multiplier * quantile), multiplier * quantile**2
    ise = spread = along = variance = covered = non_estimable = 0.0
    for t in range(len(prediction)):
        error, weight = prediction[t] - reference[0, t], reference[2, t]
        inside = 1.0 if (unit[t] < math.inf) & (error * error <= limit * unit[t]) else 0.0
        lost = 1.0 if unit[t] == math.inf else 0.0
        out[9, t], out[10, t] = inside, lost
        ise += weight * error * error
        along += weight * (prediction[t] - reference[1, t]) * (reference[1, t] - reference[0, t])
        covered += weight * inside
        non_estimable += weight * lost
    for t in range(len(prediction)):
        d, weight = prediction[t] - reference[1, t], reference[2, t]
        v = math.inf if defined & (unit[t] == math.inf) else multiplier * unit[t]
        out[0, t], out[1, t], out[2, t], out[3, t] = d, d * d, d * d * d, (d * d) * (d * d)
        out[4, t], out[5, t], out[6, t], out[7, t], out[8, t] = v, v * v, v * d, v * d * d, along * d
        spread += weight * d * d
        variance += weight * v
    scores[0, b], scores[1, b], scores[2, b] = ise, spread, variance
    scores[3, b], scores[4, b] = covered if defined else math.nan, non_estimable
