"""The delta method: from a Jacobian's triangular factor to the variance of any prediction.

J Jᵀ is never formed or inverted. With J Jᵀ = L Lᵀ, a prediction with gradient g has weights
a = (WJ)ᵀ Wg on y, where W = L⁻¹, and its variance is a squared norm.
"""

import math
from typing import Any

import numpy as np

from simstudy.numerics.arrays import Array, Integers, frozen
from simstudy.numerics.factor import combine_rows, orthogonalise, row_dot, solve_upper
from simstudy.numerics.fits import Fits, scaled_variance
from simstudy.numerics.jit import jit, jit_inner

RANK_TOLERANCE = 1e-12  # of the largest singular value, after scaling
ESTIMABLE_TOLERANCE = 1e-8  # of a scaled gradient's length
_ABSENT = 1e-100  # the scale of a parameter that the data never see: any gradient in it counts


@jit_inner
def invert_factor(lower: Array, least_scale: Array, n: int, root: Array, scale: Array) -> int:
    """Fill root (p, p) and the column scales (p,) from L, which is overwritten, and return the rank.

    The first `rank` rows of the root are W, with WᵀW a generalised inverse of L Lᵀ. The rest are the null
    space. An SVD is paid for only when ‖L‖‖L⁻¹‖, which bounds the condition number, leaves a doubt.
    """
    p = len(scale)
    for i in range(p):
        scale[i] = max(math.sqrt(row_dot(lower, i, i, i + 1)), least_scale[i], _ABSENT)
        for j in range(p):
            lower[i, j] = lower[i, j] / scale[i] if j <= i and scale[i] > _ABSENT else 0.0
    size, inverse_size = 0.0, 0.0
    for i in range(p):
        for j in range(p):
            root[i, j] = 1.0 if i == j else 0.0
        # Row by row from W L = I. Solving L W = I instead squares the condition number in the error of W J.
        solve_upper(lower, root[i, : i + 1])
        size += row_dot(lower, i, i, p)
        inverse_size += row_dot(root, i, i, p) if lower[i, i] != 0.0 else math.inf
    rank = p
    if not (size * inverse_size < RANK_TOLERANCE**-2 and p <= n):
        rank = _invert_by_svd(lower, n, root)
    for i in range(p):
        for j in range(p):
            root[i, j] = 0.0 if scale[j] == _ABSENT and i < rank else root[i, j] / scale[j]
    return rank


@jit
def invert(lower: Array, least_scale: Array, n: int, root: Array, scale: Array) -> int:
    """`invert_factor`, for calls from Python."""
    return invert_factor(lower, least_scale, n, root, scale)


@jit
def _invert_by_svd(lower: Array, n: int, root: Array) -> int:
    p = len(root)
    left, singular, _ = np.linalg.svd(lower[:p])
    rank = 0
    while rank < min(p, n) and singular[rank] > RANK_TOLERANCE * singular[0]:
        rank += 1
    for i in range(p):
        for j in range(p):
            root[i, j] = left[j, i] / singular[i] if i < rank else left[j, i]
    return rank


@jit
def to_minimum_norm(root: Array, rank: int) -> None:
    """Project W off the null space in unscaled coordinates, making WᵀW the Moore-Penrose inverse."""
    p = len(root)
    rows = np.empty((p, p))
    for i in range(p):
        for j in range(p):
            rows[i, j] = root[(rank + i) % p, j]
    orthogonalise(rows, p - rank, p, np.empty((p, p)))
    for i in range(rank):
        for j in range(p):
            root[i, j] = rows[p - rank + i, j]


@jit
def noise_scale(residual: Any, leverage: Any, power: float) -> Any:
    """rᵢ/(1 - hᵢ)ᵏ, which stands for one observation's noise in sandwich variances and wild resampling."""
    return residual / np.maximum(1.0 - leverage, 1e-10) ** power


@jit
def weigh_root(root: Array, rank: int, basis: Array, scales: Array) -> None:
    """Change W so that ‖Wg‖² = ‖a∘s‖², given basis = WJ (rank, n), which is overwritten, and s (n,).

    For constant s and no penalty the rows of WJ are orthonormal, and W needs no change.
    """
    p = len(root)
    for i in range(rank):
        for t in range(len(scales)):
            basis[i, t] *= scales[t]
    lower = np.empty((rank, rank))
    orthogonalise(basis, rank, rank, lower)
    for i in range(rank):
        for j in range(p):
            root[i, j] *= lower[i, i]
        for t in range(i + 1, rank):
            for j in range(p):
                root[i, j] += lower[t, i] * root[t, j]


@jit_inner
def _squared_norms(root: Array, first: int, last: int, gradients: Array, spare: Array, out: Array) -> None:
    for t in range(len(out) if first == last else 0):
        out[t] = 0.0
    for i in range(first, last):
        combine_rows(root, i, gradients, spare, 0)
        for t in range(len(out)):
            out[t] = (out[t] if i > first else 0.0) + spare[0, t] ** 2


@jit_inner
def unit_variance(root: Array, rank: int, scale: Array, drop: bool, gradients: Array, spare: Array, out: Array) -> None:
    """out (m,) = ‖Wg‖² for each column g of gradients (p, m); inf if g is not estimable. spare is (2, m)."""
    p = len(scale)
    _squared_norms(root, 0, rank, gradients, spare, out)
    if rank < p and not drop:
        _squared_norms(root, rank, p, gradients, spare, spare[1])
        for t in range(len(out)):
            length = 0.0
            for j in range(p):
                length += (gradients[j, t] / scale[j]) ** 2
            if spare[1, t] > ESTIMABLE_TOLERANCE**2 * length or length == math.inf:
                out[t] = math.inf


@jit
def unit_variances(roots: Array, ranks: Integers, scales: Array, drop: bool, gradients: Array) -> Array:
    """`unit_variance` (B, m) for B roots and gradients (B, p, m) or (1, p, m)."""
    out, spare = np.empty((len(roots), gradients.shape[2])), np.empty((2, gradients.shape[2]))
    for b in range(len(roots)):
        unit_variance(roots[b], ranks[b], scales[b], drop, gradients[b % len(gradients)], spare, out[b])
    return out


def variance_of(fits: Fits, gradients: Array, drop_null_space: bool = False) -> Array:
    """The variance (B, m) of m functions of the parameters, from their gradients (B, p, m) or (p, m)."""
    assert fits.detail is not None, "the fits were made without detail"
    detail, stacked = fits.detail, frozen(gradients if gradients.ndim == 3 else gradients[None])
    ranks = frozen(detail.rank, np.int64)
    unit = unit_variances(frozen(detail.root), ranks, frozen(detail.column_scale), drop_null_space, stacked)
    return scaled_variance(unit, fits.multiplier)
