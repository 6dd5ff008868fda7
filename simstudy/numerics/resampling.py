"""The wild bootstrap of a linear smoother, without making its refits.

Signs are kept as bits: (⌈R/8⌉, n) bytes for R resamples, in which bit k of a byte belongs to resample 8·row + k.
"""

import numpy as np

from simstudy.numerics.arrays import Array
from simstudy.numerics.delta import squared_norms
from simstudy.numerics.factor import copy_rows, orthogonalise, padded, to_lower
from simstudy.numerics.jit import jit, jit_inner
from simstudy.numerics.vectors import LANES, broadcast, first_lanes, load, store, total, where


def signs(bits: np.ndarray) -> Array:
    """±1 (8k, n) from bits (k, n)."""
    return 2.0 * np.unpackbits(bits, axis=0, bitorder="little") - 1.0


_SIGNS_OF_BYTE = np.ascontiguousarray(signs(np.arange(256, dtype=np.uint8)[None]).T)


@jit
def resampled_variances(bits: np.ndarray, resamples: int, scales: Array, basis: Array, at_points: Array) -> Array:
    """The sample variance (B, m) of at_pointsᵀ basis (signs∘scales) over the resamples.

    bits is (B, ⌈R/8⌉, n), scales (B, n), basis (k, n) and at_points (k, m).
    """
    (count, n), (k, m) = scales.shape, at_points.shape
    out, points, weights = np.zeros((count, m)), np.zeros((k, padded(m))), np.zeros((k + 3, n))
    coordinates, factor, lower = np.zeros((k + 3, padded(resamples))), np.zeros((k + 1, k)), np.zeros((k, k))
    copy_rows(at_points, points)
    for b in range(count):
        for j in range(k):
            for t in range(n):
                weights[j, t] = basis[j, t] * scales[b, t] * (resamples - 1) ** -0.5
        _signed_sums(bits[b], weights, coordinates)
        _centre(coordinates, resamples)
        orthogonalise(coordinates, k, k, factor)
        to_lower(factor, k, k, lower)
        squared_norms(np.ascontiguousarray(lower.T), 0, k, points, out[b])
    return out


@jit_inner
def _signed_sums(bits: np.ndarray, weights: Array, out: Array) -> None:
    """out[j, r] = Σₜ ±weights[j, t], four rows at a time; both arrays have three spare rows."""
    for j in range(0, len(weights) - 3, 4):
        for block in range(len(bits)):
            s0 = s1 = s2 = s3 = broadcast(0.0)
            for t in range(weights.shape[1]):
                sign = load(_SIGNS_OF_BYTE, np.int64(bits[block, t]), 0)
                s0, s1 = s0 + weights[j, t] * sign, s1 + weights[j + 1, t] * sign
                s2, s3 = s2 + weights[j + 2, t] * sign, s3 + weights[j + 3, t] * sign
            store(out, j, block * LANES, s0)
            store(out, j + 1, block * LANES, s1)
            store(out, j + 2, block * LANES, s2)
            store(out, j + 3, block * LANES, s3)


@jit_inner
def _centre(rows: Array, length: int) -> None:
    """Take from each row the mean of its first `length` values, and zero the rest."""
    for j in range(len(rows)):
        sums = broadcast(0.0)
        for t in range(0, length, LANES):
            sums += where(first_lanes(length - t), load(rows, j, t), 0.0)
        mean = total(sums) / length
        for t in range(0, length, LANES):
            store(rows, j, t, where(first_lanes(length - t), load(rows, j, t) - mean, 0.0))
