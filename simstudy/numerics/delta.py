"""The delta method: from a Jacobian's triangular factor to the variance of any prediction.

With J Jᵀ = L Lᵀ, a prediction with gradient g has weights a = (WJ)ᵀ Wg on y, where W = L⁻¹, and its
variance is a squared norm.
"""

import math
from typing import Any

import numpy as np

from simstudy.numerics.arrays import Array, Integers, frozen
from simstudy.numerics.factor import copy_rows, orthogonalise, padded, to_lower
from simstudy.numerics.fits import Fits, scaled_variance
from simstudy.numerics.jit import jit, jit_inner, jit_merged
from simstudy.numerics.vectors import LANES, broadcast, load, load_cut, store, store_cut, where

RANK_TOLERANCE = 1e-12  # of the largest singular value, after scaling
ESTIMABLE_TOLERANCE = 1e-8  # of a scaled gradient's length
_ABSENT = 1e-100  # the scale of a parameter that the data never see: any gradient in it counts


@jit_inner
def invert_triangle(lower: Array, least_scale: Array, root: Array, scale: Array) -> float:
    """Fill root (p, p) with L⁻¹, and the column scales (p,).

    Returns ‖L‖²‖L⁻¹‖² after scaling, which bounds the squared condition number; NaN or inf if L is singular.
    """
    p, size, inverse_size = len(scale), 0.0, 0.0
    for i in range(p):
        square = 0.0
        for j in range(i + 1):
            square += lower[i, j] ** 2
        scale[i] = max(math.sqrt(square), least_scale[i], _ABSENT)
        size += square / scale[i] ** 2 if scale[i] > _ABSENT else math.inf
        root[i, i] = 1.0 / lower[i, i]
        inverse_size += (root[i, i] * scale[i]) ** 2
        # Row by row from W L = I. Solving L W = I instead squares the condition number in the error of W J.
        for j in range(i - 1, -1, -1):
            product = 0.0
            for t in range(i, j, -1):
                product -= root[i, t] * lower[t, j]
            root[i, j], root[j, i] = product * root[j, j], 0.0
            inverse_size += (root[i, j] * scale[j]) ** 2
    return size * inverse_size


@jit
def invert(lower: Array, least_scale: Array, n: int, root: Array, scale: Array) -> int:
    """Fill root (p, p) and the column scales (p,) from L, and return the rank.

    The first `rank` rows of the root are W, with WᵀW a generalised inverse of L Lᵀ. The rest are the null
    space. An SVD is paid for only when the bound on the condition number leaves a doubt.
    """
    p = len(scale)
    if invert_triangle(lower, least_scale, root, scale) < RANK_TOLERANCE**-2 and p <= n:
        return p
    scaled = np.zeros((p, p))
    for i in range(p):
        for j in range(i + 1):
            scaled[i, j] = lower[i, j] / scale[i] if scale[i] > _ABSENT else 0.0
    left, singular, _ = np.linalg.svd(scaled)
    rank = 0
    while rank < min(p, n) and singular[rank] > RANK_TOLERANCE * singular[0]:
        rank += 1
    for i in range(p):
        for j in range(p):
            if i < rank:
                root[i, j] = left[j, i] / singular[i] / scale[j] if scale[j] > _ABSENT else 0.0
            else:
                root[i, j] = left[j, i] / scale[j]
    return rank


@jit
def to_minimum_norm(root: Array, rank: int) -> None:
    """Project W off the null space in unscaled coordinates, making WᵀW the Moore-Penrose inverse."""
    p = len(root)
    rows = np.zeros((p, padded(p)))
    for i in range(p):
        for j in range(p):
            rows[i, j] = root[(rank + i) % p, j]
    orthogonalise(rows, p - rank, p, np.zeros((p + 1, p)))
    for i in range(rank):
        for j in range(p):
            root[i, j] = rows[p - rank + i, j]


@jit
def noise_scale(residual: Any, leverage: Any, power: float) -> Any:
    """rᵢ/(1 - hᵢ)ᵏ, which stands for one observation's noise in sandwich variances and wild resampling."""
    return residual / np.maximum(1.0 - leverage, 1e-10) ** power


@jit
def weigh_root(root: Array, rank: int, basis: Array, scales: Array) -> None:
    """Change W so that ‖Wg‖² = ‖a∘s‖², given basis = WJ (rank, n) and s (n,).

    For constant s and no penalty the rows of WJ are orthonormal, and W needs no change.
    """
    p, n = len(root), len(scales)
    weighted, factor, lower = np.zeros((rank, padded(n))), np.zeros((rank + 1, rank)), np.zeros((rank, rank))
    for i in range(rank):
        for t in range(0, n, LANES):
            store(weighted, i, t, load_cut(basis, i, t) * load_cut(scales, t))
    orthogonalise(weighted, rank, rank, factor)
    to_lower(factor, rank, rank, lower)
    for i in range(rank):
        for j in range(p):
            weight = 0.0
            for t in range(i, rank):
                weight += lower[t, i] * root[t, j]
            root[i, j] = weight


@jit_merged
def _span(root: Array, i: int) -> int:
    """The length of a row without its last zeros, which halves the work of a triangular root."""
    length = root.shape[1]
    while length and root[i, length - 1] == 0.0:
        length -= 1
    return length


@jit_inner
def squared_norms(root: Array, first: int, last: int, gradients: Array, out: Array) -> None:
    """out (m,) = ‖root[first:last] g‖² for each column g of gradients (p, padded(m))."""
    if first == last:
        for t in range(0, len(out), LANES):
            store_cut(out, t, 0.0)
    for i in range(first, last, 2):
        other = min(i + 1, last - 1)
        length, is_pair = max(_span(root, i), _span(root, other)), other > i
        for t in range(0, len(out), LANES):
            one = two = broadcast(0.0)
            for j in range(length):
                gradient = load(gradients, j, t)
                one, two = one + root[i, j] * gradient, two + root[other, j] * gradient
            squares = one * one + two * two if is_pair else one * one
            store_cut(out, t, squares + load_cut(out, t) if i > first else squares)


@jit_inner
def unit_variance(root: Array, rank: int, scale: Array, drop: bool, gradients: Array, spare: Array, out: Array) -> None:
    """out (m,) = ‖Wg‖² for each column g of gradients (p, padded(m)); inf if g is not estimable. spare is (m,)."""
    p = len(scale)
    squared_norms(root, 0, rank, gradients, out)
    if rank < p and not drop:
        squared_norms(root, rank, p, gradients, spare)
        for t in range(0, len(out), LANES):
            length = broadcast(0.0)
            for j in range(p):
                scaled = load(gradients, j, t) * (1.0 / scale[j])
                length += scaled * scaled
            is_outside = (load_cut(spare, t) > ESTIMABLE_TOLERANCE**2 * length) | (length == math.inf)
            store_cut(out, t, where(is_outside, math.inf, load_cut(out, t)))


@jit
def unit_variances(roots: Array, ranks: Integers, scales: Array, drop: bool, gradients: Array) -> Array:
    """`unit_variance` (B, m) for B roots and gradients (B, p, m) or (1, p, m)."""
    count, p, m = gradients.shape
    out, whole, spare = np.zeros((len(roots), m)), np.zeros((p, padded(m))), np.zeros(m)
    for b in range(len(roots)):
        if b < count:
            copy_rows(gradients[b], whole)
        unit_variance(roots[b], ranks[b], scales[b], drop, whole, spare, out[b])
    return out


def unit_variance_of(fits: Fits, gradients: Array, drop_null_space: bool = False) -> Array:
    """‖Wg‖² (B, m) for m functions of the parameters, from their gradients (B, p, m) or (p, m)."""
    assert fits.detail is not None, "the fits were made without detail"
    detail, stacked = fits.detail, frozen(gradients if gradients.ndim == 3 else gradients[None])
    ranks = frozen(detail.rank, np.int64)
    return unit_variances(frozen(detail.root), ranks, frozen(detail.column_scale), drop_null_space, stacked)


def variance_of(fits: Fits, gradients: Array, drop_null_space: bool = False) -> Array:
    """`unit_variance_of`, times each fit's noise variance."""
    return scaled_variance(unit_variance_of(fits, gradients, drop_null_space), fits.multiplier)
