"""Small dense factorisations. They run millions of times, where a call into LAPACK costs more than the work.

A is p rows and a right-hand side, zero-padded to whole vectors. Its factor (p + 1, padded(p + 1)) stands for
A Aᵀ = Uᵀ diag(d) U, with a unit diagonal in U, which needs no square roots. The first p rows hold what lies
right of that diagonal, ending with the right-hand side's column; the last row holds the pivots d.
"""

import math

from simstudy.numerics.arrays import Array
from simstudy.numerics.internals import rows_times_rows
from simstudy.numerics.jit import jit_inner, jit_merged
from simstudy.numerics.vectors import LANES, broadcast, first_lanes, load, load_cut, store, store_cut, total, where

DEPENDENT = 1e-14  # a row with less than this share of its length left is round-off
_INVERTIBLE = 1e-300  # a smaller pivot, whose reciprocal may overflow, counts as 0
_BLAS_ROWS = 80  # from here on BLAS, which first rearranges its input, is the faster
_STRETCH = 512  # columns whose products are taken together, while they are in the cache


@jit_merged
def padded(length: int) -> int:
    """Rounded up to whole vectors."""
    return (length + LANES - 1) & -LANES


@jit_merged
def copy(source: Array, target: Array) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@jit_merged
def copy_rows(source: Array, target: Array) -> None:
    """Copy between padded and unpadded rows, either way. Padding is filled with zeros."""
    for i in range(len(source)):
        for t in range(0, min(source.shape[1], target.shape[1]), LANES):
            store_cut(target, i, t, load_cut(source, i, t))


@jit_merged
def row_dot(a: Array, i: int, j: int, length: int) -> float:
    """a[i] · a[j], over the vectors that hold the first `length` columns."""
    products = broadcast(0.0)
    for t in range(0, length, LANES):
        products += load_cut(a, i, t) * load_cut(a, j, t)
    return total(products)


@jit_inner
def gram(a: Array, p: int, out: Array) -> None:
    """The first p rows of A Aᵀ, from the diagonal on, into `out`, which has a factor's shape."""
    if p >= _BLAS_ROWS:
        rows_times_rows(a, out)
        return
    for start in range(0, a.shape[1], _STRETCH):
        stop = min(start + _STRETCH, a.shape[1])
        for i in range(0, p, 2):
            for j in range(i, p + 1, 3):
                _add_tile(a, i, (j, min(j + 1, p), min(j + 2, p)), start, stop, out)


@jit_merged
def _add_tile(a: Array, i: int, rows: tuple[int, int, int], start: int, stop: int, out: Array) -> None:
    """Rows i and i + 1 times three others, which is as many sums as stay in registers."""
    s00 = s01 = s02 = s10 = s11 = s12 = broadcast(0.0)
    for t in range(start, stop, LANES):
        u0, u1 = load(a, i, t), load(a, i + 1, t)
        v0, v1, v2 = load(a, rows[0], t), load(a, rows[1], t), load(a, rows[2], t)
        s00, s10 = s00 + u0 * v0, s10 + u1 * v0
        s01, s11 = s01 + u0 * v1, s11 + u1 * v1
        s02, s12 = s02 + u0 * v2, s12 + u1 * v2
    _add_three(out, i, rows, (total(s00), total(s01), total(s02)), start)
    _add_three(out, i + 1, rows, (total(s10), total(s11), total(s12)), start)


@jit_merged
def _add_three(out: Array, i: int, columns: tuple[int, int, int], sums: tuple[float, ...], start: int) -> None:
    first, second, third = columns
    if start:
        sums = sums[0] + out[i, first], sums[1] + out[i, second], sums[2] + out[i, third]
    out[i, first], out[i, second], out[i, third] = sums


@jit_inner
def cholesky(normal: Array, added: Array, least_pivot: float, factor: Array) -> bool:
    """Factorise the output of `gram`, with `added` (p,) on its diagonal.

    False when a pivot falls below `least_pivot` times its diagonal entry, for then the normal equations have
    lost too many digits. A zero diagonal entry gives a zero row.
    """
    p = len(added)
    for j in range(p):
        factor[p, j] = normal[j, j] + added[j]
    for j in range(p):
        pivot = factor[p, j]
        if pivot < least_pivot * (normal[j, j] + added[j]):
            return False
        inverse = 1.0 / pivot if pivot > _INVERTIBLE else 0.0
        for t in range(j):  # the row's unused left part holds the weights of the rows above
            factor[j, t] = factor[t, j] * factor[p, t]
        for c in range(padded(p + 1) - LANES, j + 1 - LANES, -LANES):
            even, odd = load(normal, j, c), broadcast(0.0)
            for t in range(j >> 1):
                even -= factor[j, 2 * t] * load(factor, 2 * t, c)
                odd += factor[j, 2 * t + 1] * load(factor, 2 * t + 1, c)
            if j & 1:
                odd += factor[j, j - 1] * load(factor, j - 1, c)
            row = where(first_lanes(j + 1 - c), 0.0, even - odd)
            store(factor, j, c, row * inverse)
            store(factor, p, c, load(factor, p, c) - row * inverse * row)
    return True


@jit_inner
def orthogonalise(a: Array, p: int, k: int, factor: Array) -> None:
    """QR by modified Gram-Schmidt on the first p of k rows, which are overwritten; the factor needs k columns.

    It, and the projections of the remaining rows, are as accurate as Householder's (Björck, 1967).
    A row that depends on earlier ones gets a zero pivot.
    """
    for i in range(k):
        count, product, taken = min(i, p), row_dot(a, i, 0, a.shape[1]), 0.0
        for j in range(count):
            # Each pass takes one earlier row out of this one, and finds its product with the next.
            share = factor[j, i] = product / factor[p, j] if factor[p, j] > 0.0 else 0.0
            following, products = j + 1 if j + 1 < count else i, broadcast(0.0)
            for t in range(0, a.shape[1], LANES):
                left = load(a, i, t) - share * load(a, j, t)
                store(a, i, t, left)
                products += left * load(a, following, t)
            product, taken = total(products), taken + share * product
        if i < p:
            factor[p, i] = 0.0 if product <= DEPENDENT**2 * (product + taken) < math.inf else product


@jit_merged
def to_lower(factor: Array, p: int, k: int, lower: Array) -> None:
    """lower[:k, :p] = Uᵀ √d, the L in A Aᵀ = L Lᵀ."""
    for j in range(p):
        length = math.sqrt(factor[p, j])
        for i in range(k):
            lower[i, j] = factor[j, i] * length if i > j else length if i == j else 0.0


@jit_merged
def solve(factor: Array, solution: Array) -> None:
    """The least-squares solution (p,) for the right-hand side, with 0 where a pivot is 0."""
    p = len(solution)
    for j in range(p - 1, -1, -1):
        value = factor[j, p]
        for i in range(p - 1, j, -1):
            value -= factor[j, i] * solution[i]
        solution[j] = value


@jit_merged
def explained(factor: Array) -> float:
    """The fall in the sum of squares that the solution brings."""
    p, fall = len(factor) - 1, 0.0
    for j in range(p):
        fall += factor[p, j] * factor[j, p] * factor[j, p]
    return fall


@jit_merged
def inverse_form(factor: Array, vector: Array) -> float:
    """vᵀ (A Aᵀ)⁻¹ v over the pivots that are not 0, for v (p,), which is overwritten."""
    p, form = len(vector), 0.0
    for j in range(p):
        value = vector[j]
        for t in range(j):
            value -= factor[t, j] * vector[t]
        vector[j] = value
        form += value * value / factor[p, j] if factor[p, j] > 0.0 else 0.0
    return form
