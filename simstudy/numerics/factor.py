"""Small dense factorisations. A triangular factor is the lower one: A Aᵀ = L Lᵀ for A with k rows.

These run millions of times on a handful of rows, where a call into LAPACK costs more than the work.
"""

import math

import numpy as np

from simstudy.numerics.arrays import Array
from simstudy.numerics.jit import jit_inner, jit_merged

DEPENDENT = 1e-14  # a row with less than this share of its length left is round-off
_CACHED_VALUES = 48_000  # most of a 512 kB cache


@jit_merged
def row_dot(a: Array, i: int, j: int, length: int) -> float:
    total = 0.0
    for t in range(length):
        total += a[i, t] * a[j, t]
    return total


@jit_inner
def gram(a: Array, k: int, out: Array) -> None:
    """out[:k, :k] = A Aᵀ on and below the diagonal, for the first k rows of A.

    Tiles of 3 × 3 keep nine sums in registers, and stretches of columns keep A in the cache.
    `out` needs two spare rows and columns.
    """
    last, stretch = k - 1, a.shape[1] if k * a.shape[1] <= _CACHED_VALUES else max(128, _CACHED_VALUES // k // 16 * 16)
    for i in range(k + 2):
        for j in range(k + 2):
            out[i, j] = 0.0
    for start in range(0, a.shape[1], stretch):
        for i in range(0, k, 3):
            i1, i2 = min(i + 1, last), min(i + 2, last)
            for j in range(0, i + 1, 3):
                j1, j2 = min(j + 1, last), min(j + 2, last)
                s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
                for t in range(np.uint64(start), np.uint64(min(start + stretch, a.shape[1]))):
                    u0, u1, u2 = a[i, t], a[i1, t], a[i2, t]
                    v0, v1, v2 = a[j, t], a[j1, t], a[j2, t]
                    s00, s01, s02 = s00 + u0 * v0, s01 + u0 * v1, s02 + u0 * v2
                    s10, s11, s12 = s10 + u1 * v0, s11 + u1 * v1, s12 + u1 * v2
                    s20, s21, s22 = s20 + u2 * v0, s21 + u2 * v1, s22 + u2 * v2
                _add_three(out, i, j, s00, s01, s02)
                _add_three(out, i + 1, j, s10, s11, s12)
                _add_three(out, i + 2, j, s20, s21, s22)


@jit_merged
def _add_three(out: Array, i: int, j: int, first: float, second: float, third: float) -> None:
    out[i, j] += first
    out[i, j + 1] += second
    out[i, j + 2] += third


@jit_inner
def cholesky(matrix: Array, added: Array, p: int, least_pivot: float, out: Array) -> bool:
    """Factorise matrix + diag(added) in its first p columns; row p becomes L⁻¹ times its own entries.

    False when a squared pivot falls below `least_pivot` times its diagonal entry, for then the normal
    equations have lost too many digits. A zero diagonal entry gives a zero column.
    """
    for j in range(p):
        diagonal = matrix[j, j] + added[j]
        pivot = diagonal - row_dot(out, j, j, j)
        if pivot < least_pivot * diagonal:
            return False
        out[j, j] = math.sqrt(pivot)
        inverse = 1.0 / out[j, j] if pivot > 0.0 else 0.0
        for i in range(j + 1, p + 1, 4):
            i1, i2, i3 = min(i + 1, p), min(i + 2, p), min(i + 3, p)
            s0, s1, s2, s3 = matrix[i, j], matrix[i1, j], matrix[i2, j], matrix[i3, j]
            for t in range(j):
                v = out[j, t]
                s0, s1 = s0 - out[i, t] * v, s1 - out[i1, t] * v
                s2, s3 = s2 - out[i2, t] * v, s3 - out[i3, t] * v
            out[i, j], out[i1, j] = s0 * inverse, s1 * inverse
            out[i2, j], out[i3, j] = s2 * inverse, s3 * inverse
    return True


@jit_inner
def _take_out(a: Array, i: int, j: int, share: float, following: int) -> float:
    """a[i] -= share · a[j]; returns the new a[i] · a[following]."""
    product = 0.0
    if following == i:
        for t in range(a.shape[1]):
            a[i, t] -= share * a[j, t]
            product += a[i, t] ** 2
    else:
        for t in range(a.shape[1]):
            left = a[i, t] - share * a[j, t]
            product += left * a[following, t]
            a[i, t] = left
    return product


@jit_inner
def orthogonalise(a: Array, p: int, k: int, out: Array) -> None:
    """QR by modified Gram-Schmidt on the first p of k rows, which are overwritten; L goes to `out`.

    L, and the projections of the remaining rows, are as accurate as Householder's (Björck, 1967).
    A row that depends on earlier ones gets a zero column.
    """
    length = a.shape[1]
    for i in range(k):
        # Each pass takes one earlier row out of this one, and finds its product with the next.
        count, product = min(i, p), row_dot(a, i, 0, length)
        for j in range(count):
            out[i, j] = product / out[j, j] if out[j, j] > 0.0 else 0.0
            share = out[i, j] / out[j, j] if out[j, j] > 0.0 else 0.0
            product = _take_out(a, i, j, share, j + 1 if j + 1 < count else i)
        if i < p:
            out[i, i] = math.sqrt(product) if product > DEPENDENT**2 * (product + row_dot(out, i, i, i)) else 0.0


@jit_merged
def solve_lower(lower: Array, vector: Array) -> None:
    """vector ← L⁻¹ vector, with 0 where a pivot is 0."""
    for i in range(len(vector)):
        total = vector[i]
        for t in range(i):
            total -= lower[i, t] * vector[t]
        vector[i] = total * (1.0 / lower[i, i]) if lower[i, i] != 0.0 else 0.0


@jit_merged
def solve_upper(lower: Array, vector: Array) -> None:
    """vector ← L⁻ᵀ vector, with 0 where a pivot is 0."""
    for i in range(len(vector) - 1, -1, -1):
        value = vector[i] * (1.0 / lower[i, i]) if lower[i, i] != 0.0 else 0.0
        vector[i] = value
        for t in range(i):
            vector[t] -= value * lower[i, t]


@jit_inner
def combine_rows(weights: Array, row: int, a: Array, out: Array, into: int) -> None:
    """out[into] = Σⱼ weights[row, j] a[j], two terms a pass, up to the row's last weight that is not zero."""
    last = weights.shape[1] - 1
    while last > 0 and weights[row, last] == 0.0:
        last -= 1
    for j in range(0, last + 1, 2):
        following = min(j + 1, last)
        first, second = weights[row, j], weights[row, following] if following > j else 0.0
        for t in range(out.shape[1]):
            out[into, t] = (out[into, t] if j else 0.0) + first * a[j, t] + second * a[following, t]
