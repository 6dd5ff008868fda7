"""The batched fit behind studies, single fits and audits: for each fit, solve, factorise and predict."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simstudy.numerics.arrays import Array, Integers, frozen
from simstudy.numerics.delta import (
    invert,
    invert_triangle,
    noise_scale,
    to_minimum_norm,
    unit_variance,
    weigh_root,
)
from simstudy.numerics.factor import cholesky, copy, explained, gram, orthogonalise, padded, row_dot, solve, to_lower
from simstudy.numerics.fits import CONVERGED, NOT_FINITE, Detail, Fits, VarianceRule
from simstudy.numerics.jit import jit, jit_inner, jit_merged
from simstudy.numerics.problem import Kernel, Objective, Workspace, linearise, with_weights, workspace
from simstudy.numerics.solver import minimise
from simstudy.numerics.vectors import LANES, broadcast, first_lanes, load, load_cut, store_cut, total, where


def fit_batch(
    kernel: Kernel,
    objective: Objective,
    x: Array,
    y: Array,
    starts: Array,
    points: Array,
    *,
    rule: VarianceRule,
    detail: bool = False,
    residuals: bool = False,
    linear_scale: Array | None = None,
    root_weights: Array | None = None,
) -> Fits:
    """Fit each row of y (B, n), keeping the best of k starts, and predict at points (d, m).

    x is (B, d, n) and starts (B, k, p); either may have one entry that all fits share.
    `detail` keeps each fit's root, and `residuals` its residuals and leverages too.
    `linear_scale` (p,), the least scale of each column, declares the model linear: one exact step solves it.
    `root_weights` (B, n) replace the objective's. A row of weight 0 among them is no observation, but must be finite.
    """
    (count, n), p, m = y.shape, starts.shape[2], points.shape[1]
    kept = count if detail else 1  # without detail, every fit reuses one slot
    out = Output(
        np.empty((count, p)),
        np.empty((count, m)),
        np.empty((count, m)),
        np.empty(count),
        np.empty(count),
        np.empty(count),
        np.empty(count, np.int64),
        np.empty(count, np.int64),
        np.zeros((count if residuals else 1, n)),
        np.zeros((count if residuals else 1, n)),
        np.zeros((kept, p, p)),
        np.zeros(kept, np.int64),
        np.ones((kept, p)),
    )
    at_start = np.empty((0, n))
    if count > 1 and len(x) == 1 and starts.shape[:2] == (1, 1):
        start = np.clip(starts[0, 0], objective.lower, objective.upper)
        at_start = evaluate_kernel(kernel, start, x[0], objective.shape, objective.scratch_rows)
    request = Request(
        frozen(points),
        frozen(at_start),
        frozen(objective.root_weights[None] if root_weights is None else root_weights),
        frozen(np.zeros(p) if linear_scale is None else linear_scale),
        linear_scale is not None,
        rule.compiled_power,
        bool(rule.drop_null_space),
        bool(residuals),
    )
    fit_all(kernel, objective, request, frozen(x), frozen(y), frozen(starts), out)
    observed = n if root_weights is None else np.count_nonzero(root_weights, axis=1)
    df = out.df if root_weights is None else out.df - (n - observed)
    return Fits(
        theta=out.theta,
        prediction=out.prediction,
        unit_variance=out.unit_variance,
        multiplier=rule.multiplier(out.rss, df, observed),
        rss=out.rss,
        q=out.q,
        df=df,
        status=out.status,
        iterations=out.iterations,
        detail=Detail(out.residuals, out.leverage, out.root, out.rank, out.column_scale) if detail else None,
    )


def evaluate_kernel(kernel: Kernel, theta: Array, x: Array, shape: ArrayLike, scratch_rows: int) -> Array:
    """The Jacobian and then the values (p + 1, n), at one theta."""
    out = np.empty((len(theta) + 1 + scratch_rows, x.shape[1] + LANES))
    _call(kernel, np.array(theta, float), frozen(x), frozen(shape, np.int64), out)
    return out[: len(theta) + 1, : x.shape[1]]


@jit
def _call(kernel: Kernel, theta: Array, x: Array, shape: Integers, out: Array) -> None:
    """A kernel is a C function, which Python cannot hand arrays to directly."""
    kernel(theta, x, shape, out)


_WELL_CONDITIONED = 1e4  # a squared condition number below it leaves the normal equations twelve digits


class Request(NamedTuple):
    points: Array  # (d, m)
    at_start: Array  # the kernel's output at a start that all fits share, or no rows
    root_weights: Array  # √w (B, n), or one row for all fits, which may be empty
    least_scale: Array  # (p,)
    linear: bool
    leverage_power: float  # negative for a constant noise scale
    drop_null_space: bool
    residuals: bool


class Output(NamedTuple):
    """The arrays of `Fits` and `Detail`. One of the latter may have a single entry, which every fit reuses."""

    theta: Array
    prediction: Array
    unit_variance: Array
    rss: Array
    q: Array
    df: Array
    status: Integers
    iterations: Integers
    residuals: Array
    leverage: Array
    root: Array
    rank: Integers
    column_scale: Array


class _Buffers(NamedTuple):
    work: Workspace
    candidate: Array  # (p,) a start on its way to a minimum
    at_points: Array  # the kernel's output there
    spare: Array  # (m,)
    hat_basis: Array  # (p, n), or no rows if the hat matrix is not needed


@jit
def fit_all(
    kernel: Kernel, objective: Objective, request: Request, x: Array, y: Array, starts: Array, out: Output
) -> None:
    n, p, m = y.shape[1], starts.shape[2], request.points.shape[1]
    work = workspace(objective, n)
    needs_hat = request.residuals or request.leverage_power >= 0.0 or objective.penalty > 0.0
    at_points, hat_basis = np.zeros((len(work.system), padded(m))), np.zeros((p if needs_hat else 0, n))
    _fit_each(
        kernel, objective, request, x, y, starts, out, _Buffers(work, np.zeros(p), at_points, np.zeros(m), hat_basis)
    )


@jit_inner
def _fit_each(
    kernel: Kernel,
    shared: Objective,
    request: Request,
    x: Array,
    y: Array,
    starts: Array,
    out: Output,
    buffers: _Buffers,
) -> None:
    (count, n), p, m = y.shape, starts.shape[2], request.points.shape[1]
    work, candidate, at_points, spare, hat_basis = buffers
    needs_hat, rows = len(hat_basis) > 0, n + (p if shared.penalty > 0.0 else 0)
    for b in range(count):
        objective = with_weights(shared, request.root_weights[_own(request.root_weights, b)])
        inputs, response, theta, slot = x[_own(x, b)], y[b], out.theta[b], _own(out.root, b)
        root, scale = out.root[slot], out.column_scale[slot]
        best, status, iterations, linearised = math.inf, NOT_FINITE, 0, False
        for k in range(starts.shape[1]):
            copy(starts[_own(starts, b), k], candidate)
            value, outcome, steps = 0.0, CONVERGED, 0
            if not request.linear:
                value, outcome, steps, linearised = minimise(
                    kernel, objective, inputs, response, candidate, work, request.at_start
                )
            if value < best or k == 0:
                best, status, iterations = value, outcome, steps
                copy(candidate, theta)

        if not linearised or starts.shape[1] > 1:
            linearise(kernel, objective, inputs, response, theta, work.system)
        rss, rank = row_dot(work.system, p, p, n), -1
        if status != NOT_FINITE:
            rank = _factorise_at_solution(request, rows, rss, work, theta, root, scale)
        q, df = float(rank), float(n - rank)
        if rank >= 0 and (needs_hat or request.linear):
            linearise(kernel, objective, inputs, response, theta, work.system)
            rss = row_dot(work.system, p, p, n)
            if needs_hat:
                q, df = _use_hat_matrix(
                    objective, request, work.system, root, rank, hat_basis, out, _own(out.leverage, b)
                )

        kernel(theta, request.points, objective.shape, at_points)
        if _copies_finite(at_points, p, out.prediction[b]) and rank >= 0:
            unit_variance(root, rank, scale, request.drop_null_space, at_points, spare, out.unit_variance[b])
        else:
            status, rank, rss, q, df = NOT_FINITE, 0, math.nan, math.nan, math.nan
            for t in range(0, m, LANES):
                store_cut(out.prediction, b, t, math.nan)
                store_cut(out.unit_variance, b, t, math.nan)
        out.rss[b], out.q[b], out.df[b], out.rank[slot] = rss, q, df, rank
        out.status[b], out.iterations[b] = status, iterations


@jit_merged
def _own(array: Array, b: int) -> int:
    """Fit b's entry in an array that has one for each fit, or one for all."""
    return min(b, len(array) - 1)


@jit_merged
def _copies_finite(rows: Array, i: int, out: Array) -> bool:
    """Copy a padded row, and say whether its sum of squares is finite."""
    squares = broadcast(0.0)
    for t in range(0, len(out), LANES):
        values = load(rows, i, t) if t + LANES <= len(out) else where(first_lanes(len(out) - t), load(rows, i, t), 0.0)
        store_cut(out, t, values)
        squares += values * values
    return total(squares) < math.inf


@jit_merged
def _factorise_at_solution(
    request: Request, n: int, squares: float, work: Workspace, theta: Array, root: Array, scale: Array
) -> int:
    """Fill the root and return the rank, or -1 if the Jacobian is not finite.

    A linear theta is solved here, from 0, where the residuals' sum of squares is `squares`.
    """
    p, lower, rank = len(theta), work.lower, len(theta)
    is_accurate = _invert_by_cholesky(request.least_scale, work, root, scale)
    # What an all but exact linear fit leaves is round-off, and the QR leaves less of it.
    if not is_accurate or (request.linear and explained(work.factor) > (1 - 1e-10) * squares):
        orthogonalise(work.system, p, p + 1 if request.linear else p, work.factor)
        for j in range(p):
            if not work.normal[j, j] < math.inf:
                return -1
        to_lower(work.factor, p, p + 1, lower)
        rank = invert(lower, request.least_scale, n, root, scale)
    if rank < p and (request.linear or request.drop_null_space):
        to_minimum_norm(root, rank)
    if request.linear and rank == p:
        solve(work.factor, theta)
    elif request.linear:
        for i in range(rank):  # θ = Wᵀ (W L) c, where the projections c of y are the last row of L
            coordinate = 0.0
            for j in range(p):
                coordinate += root[i, j] * row_dot(lower, j, p, p)
            for j in range(p):
                theta[j] += coordinate * root[i, j]
    return rank


@jit_merged
def _invert_by_cholesky(least_scale: Array, work: Workspace, root: Array, scale: Array) -> bool:
    """Fill the root from the normal equations, at half the cost of a QR. False unless they keep their digits."""
    p = len(scale)
    gram(work.system, p, work.normal)
    for j in range(p):
        work.spare[j] = 0.0
    if not cholesky(work.normal, work.spare, 1 / _WELL_CONDITIONED, work.factor):
        return False
    to_lower(work.factor, p, p, work.lower)
    return invert_triangle(work.lower, least_scale, root, scale) < _WELL_CONDITIONED * p


@jit
def _use_hat_matrix(
    objective: Objective,
    request: Request,
    system: Array,
    root: Array,
    rank: int,
    basis: Array,
    out: Output,
    slot: int,
) -> tuple[float, float]:
    """Record residuals and leverages, give the root its noise scales, and return tr S and df.

    The hat matrix is S = UᵀU with U = WJ.
    """
    p, n = len(root), basis.shape[1]
    scales = np.ones(n)
    for t in range(n):
        out.residuals[slot, t], out.leverage[slot, t] = system[p, t], 0.0
    for i in range(rank):
        for t in range(0, n, LANES):
            row = broadcast(0.0)
            for j in range(p):
                row += root[i, j] * load(system, j, t)
            store_cut(basis, i, t, row)
            store_cut(out.leverage, slot, t, load_cut(out.leverage, slot, t) + row * row)
    trace = square_trace = float(rank)
    if objective.penalty > 0.0:
        trace = square_trace = 0.0
        for i in range(rank):
            trace += row_dot(basis, i, i, n)
            for j in range(i + 1):
                square_trace += (1.0 if i == j else 2.0) * row_dot(basis, i, j, n) ** 2
    if request.leverage_power >= 0.0:
        for t in range(n):
            scales[t] = noise_scale(system[p, t], out.leverage[slot, t], request.leverage_power)
    if request.leverage_power >= 0.0 or objective.penalty > 0.0:
        weigh_root(root, rank, basis, scales)
    return trace, n - 2.0 * trace + square_trace
