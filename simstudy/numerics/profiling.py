"""Where the least sum of squares subject to g(θ) = ψ, followed from the estimate, first rises by a given amount.

The target g is a kernel too, and joins the data as one more row. With weight 0 the row only reports g and its
gradient. With a large weight and the response ψ it pulls a fit along the profile: whatever g that fit reaches, no θ
nearby has the same g and a lower sum of squares. With weight 1 it is a new observation.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from simstudy.numerics.arrays import Array, Integers, frozen
from simstudy.numerics.factor import cholesky, copy, explained, gram, inverse_form, row_dot, solve
from simstudy.numerics.fits import CAPPED, CONVERGED, NOT_FINITE
from simstudy.numerics.internals import column_at, doubles_at, fill_at, kernel_at
from simstudy.numerics.jit import jit, jit_inner, jit_merged, kernel
from simstudy.numerics.problem import Kernel, Objective, Workspace, linearise, objective, workspace
from simstudy.numerics.solver import minimise

# Sums of squares are in units of the rise that defines the limit.
_SETTLED = 1e-8  # the squared length of a last step, which is about the relative error that it leaves
_REACHED = 1e-7  # a miss that one more step along the tangent mends
_FLAT = 1e-2  # on a plateau, as far again would use less than this share of the rise that is left
_PULL = 25.0  # what it costs a fit to stay where it is
_STRIDE = 0.3  # the longest step, as a share of the limit's profile t
_FAR = 1e6  # a plateau has no end once a parameter has grown so many times
_MOST_STEPS = 600
_CHAIN = 15  # limits found from their neighbours, before one is checked


class Rows(NamedTuple):
    """A kernel, with what it needs and the rows x (B or 1, k, n) that it reads."""

    kernel: Any
    shape: tuple[int, ...]
    scratch_rows: int
    x: Array


class _Job(NamedTuple):
    x: Array  # (B or 1, k, n)
    y: Array  # (B, n)
    root_weights: Array  # (B or 1, n)
    theta: Array  # (B, p)
    rise: Array  # (B,)
    columns: Array  # (m, k) what the target's kernel reads
    known: Array  # no rows: the solver is never told the kernel's output


class _State(NamedTuple):
    """The first three are read through views in the objective, or through its shape."""

    y: Array  # (n + 1,)
    root_weights: Array  # (n + 1,)
    column: Array  # (k,)
    response: Array  # `y`, read-only
    theta: Array  # (p,) on its way to a limit
    inside: Array  # (p,) the last fit short of the limit
    row: int  # of the system, where the target's gradient begins
    is_prediction: bool
    capped_miss: float  # that will do for a refit that ran out of steps


class _Side(NamedTuple):
    sign: float
    estimate: float
    least: float  # the sum of squares there
    rise: float


def profile_limits(
    model: Rows,
    target: Rows,
    y: Array,
    root_weights: Array,
    theta: Array,
    rise: Array,
    bounds: tuple[Array, Array],
    *,
    is_prediction: bool,
    is_network: bool,
) -> Array:
    """Lower and upper limits (2, B, m) for the target at each of its m rows; NaN where none could be found.

    The fits theta (B, p) are to y (B, n) with √w (B or 1, n). A fit whose `rise` (B,) is NaN is skipped.
    A network's least sum of squares often lies at infinite weights, so a refit that runs out of steps is good enough.
    """
    (count, p), n, columns = theta.shape, y.shape[1], target.x[0].T
    response, weights, column = np.zeros(n + 1), np.zeros(n + 1), np.zeros(columns.shape[1])
    row = p + 1 + model.scratch_rows
    header = model.kernel.address, target.kernel.address, column.ctypes.data, len(column), row, len(model.shape)
    problem = objective(
        p,
        shape=(*header, *model.shape, *target.shape),
        scratch_rows=row + target.scratch_rows,
        root_weights=weights,
        bounds=bounds,
        max_iter=200,
        scaled_damping=not is_network,
        tol=1e-13,
    )
    job = _Job._make(map(frozen, (model.x, y, root_weights, theta, rise, columns, np.empty((0, n)))))
    moving, inside, capped_miss = np.zeros(p), np.zeros(p), 1e-3 if is_network else _REACHED
    state = _State(response, weights, column, frozen(response), moving, inside, row, bool(is_prediction), capped_miss)
    limits = np.full((2, count, len(columns)), np.nan)
    _profile_all(_joined_kernel(), problem, job, state, limits)
    return limits


@cache
def _joined_kernel() -> Kernel:
    return kernel(_joined)


def _joined(theta: Array, x: Array, shape: Integers, out: Array) -> None:
    """The model's rows and then the target's, which also stays, unweighted, in the scratch space."""
    row, split, n = shape[4], 6 + shape[5], x.shape[1]
    kernel_at(shape[0], theta, x, shape[6:split], out)
    kernel_at(shape[1], theta, column_at(shape[2], shape[3]), shape[split:], out[row:])
    for j in range(len(theta) + 1):
        out[j, n] = out[row + j, 0]


@cache
def callback_kernel() -> Kernel:
    """A target in Python. Its shape is the addresses of a C function, and of θ, the gradient and the value in a row."""
    return kernel(_call_back)


def _call_back(theta: Array, x: Array, shape: Integers, out: Array) -> None:
    p, shared = len(theta), doubles_at(shape[1])
    for j in range(p):
        shared[j] = theta[j]
    fill_at(shape[0], shared, shared, shared, p)
    for j in range(p + 1):
        out[j, 0] = shared[p + j]


@jit
def _profile_all(kernel: Kernel, problem: Objective, job: _Job, state: _State, limits: Array) -> None:
    _profile_each(kernel, problem, job, state, workspace(problem, len(state.y)), limits)


@jit_inner
def _profile_each(kernel: Kernel, problem: Objective, job: _Job, state: _State, work: Workspace, limits: Array) -> None:
    """A limit is sought from that of the target before it, which for neighbouring points is near.

    Such a chain can stray into another valley, so it counts only if it ends at the limit found from the estimate.
    """
    p, m = len(state.theta), len(job.columns)
    for b in range(len(job.y)):
        x, fitted = job.x[min(b, len(job.x) - 1)], job.theta[b]
        copy(job.y[b], state.y)
        copy(job.root_weights[min(b, len(job.root_weights) - 1)], state.root_weights)
        for end in range(2 if job.rise[b] > 0.0 else 0):
            j, settled, unchained_to = 0, 0, 0  # the limits before `settled` are final
            while j < m:
                copy(job.columns[j], state.column)
                copy(state.theta, state.inside)
                copy(fitted, state.theta)
                least = _look(kernel, problem, x, state, work)
                side = _Side(2.0 * end - 1.0, work.system[state.row + p, 0], least, job.rise[b])
                chained = math.nan
                if j > unchained_to and abs(limits[end, b, j - 1]) < math.inf:
                    copy(state.inside, state.theta)
                    chained = _leap(kernel, problem, x, state, work, side, 0.1)
                limits[end, b, j] = chained
                if math.isnan(chained) or j - settled == _CHAIN or j == m - 1:
                    limit = _from_estimate(kernel, problem, x, state, work, side, fitted, job.known)
                    limits[end, b, j] = limit
                    if j > settled and not abs(limit - chained) < 1e-6 * abs(limit - side.estimate):
                        j, unchained_to = settled, j
                        continue
                    settled = j + 1
                j += 1


@jit_merged
def _from_estimate(
    kernel: Kernel,
    problem: Objective,
    x: Array,
    state: _State,
    work: Workspace,
    side: _Side,
    fitted: Array,
    known: Array,
) -> float:
    if not side.least < math.inf:
        return math.nan
    copy(fitted, state.theta)
    limit = _leap(kernel, problem, x, state, work, side, math.inf)
    if not math.isnan(limit) and _is_joined(kernel, problem, x, state, work, side, fitted, limit):
        return limit
    copy(fitted, state.theta)
    return _march(kernel, problem, x, state, work, side, fitted, known)


@jit_inner
def _look(kernel: Kernel, problem: Objective, x: Array, state: _State, work: Workspace) -> float:
    """The data's sum of squares at state.theta, with the system linearised there. NaN if the target has no value."""
    state.y[-1] = state.root_weights[-1] = 0.0
    return linearise(kernel, problem, x, state.response, state.theta, work.system)


@jit_inner
def _leap(
    kernel: Kernel, problem: Objective, x: Array, state: _State, work: Workspace, side: _Side, longest: float
) -> float:
    """Go to the limit of the linearised problem, again and again (Venzon and Moolgavkar, 1988, by Gauss-Newton).

    NaN unless the first step's square is within `longest`, the later ones shrink fast, and no bound is in the way.
    """
    p, theta, factor, noise = len(state.theta), state.theta, work.factor, 1.0 if state.is_prediction else 0.0
    for _ in range(40):
        rss = _look(kernel, problem, x, state, work)
        gram(work.system, p, work.normal)
        for j in range(p):
            work.spare[j], work.trial[j] = 0.0, work.system[state.row + j, 0]
        if not cholesky(work.normal, work.spare, 1e-10, factor):
            break
        room = side.least + side.rise - rss + explained(factor)
        variance = inverse_form(factor, work.trial) + noise  # which leaves U⁻ᵀ∇g in work.trial
        pull = side.sign * math.sqrt(room / variance)
        limit = work.system[state.row + p, 0] + pull * noise
        for j in range(p):
            factor[j, p] += pull * work.trial[j] / factor[p, j]
            limit += work.trial[j] * factor[j, p]
        length = explained(factor) / side.rise
        if not length <= longest:
            break
        solve(factor, work.step)
        for j in range(p):
            theta[j] += work.step[j]
            if not problem.lower[j] <= theta[j] <= problem.upper[j]:
                return math.nan
        if length <= _SETTLED:
            return limit if side.sign * (limit - side.estimate) >= 0.0 else math.nan
        longest = 0.5 * min(length, 0.5)
    return math.nan


@jit_merged
def _is_joined(
    kernel: Kernel,
    problem: Objective,
    x: Array,
    state: _State,
    work: Workspace,
    side: _Side,
    start: Array,
    limit: float,
) -> bool:
    """Whether neither a ridge nor a pole lies halfway from the start to state.theta."""
    copy(state.theta, state.inside)
    for j in range(len(start)):
        state.theta[j] = 0.5 * (state.theta[j] + start[j])
    rss = _look(kernel, problem, x, state, work)
    copy(state.inside, state.theta)
    value = work.system[state.row + len(start), 0]
    return rss < side.least + side.rise and (value - side.estimate) * (limit - value) >= 0.0


@jit_merged
def _local_scale(state: _State, work: Workspace, rise: float) -> float:
    """About how far the target can move while the parameters move one at a time, and none far for its size."""
    scale = math.sqrt(rise) if state.is_prediction else 0.0
    for j in range(len(state.theta)):
        alone = math.sqrt(rise / row_dot(work.system, j, j, len(state.y) - 1))
        scale += abs(work.system[state.row + j, 0]) * min(alone, max(abs(state.theta[j]), 1.0))
    return scale


@jit_inner
def _nudge(
    kernel: Kernel, problem: Objective, x: Array, state: _State, work: Workspace, side: _Side, fitted: Array
) -> float:
    """For a target with no gradient, such as k² at 0: move one parameter so that it moves, and say how far it did."""
    p = len(fitted)
    for j in range(p):
        work.spare[j] = math.sqrt(side.rise / row_dot(work.system, j, j, len(state.y) - 1))
    for j in range(p):
        for share in (-0.5, 0.5):
            state.theta[j] = min(max(fitted[j] + share * work.spare[j], problem.lower[j]), problem.upper[j])
            rss = _look(kernel, problem, x, state, work)
            moved = side.sign * (work.system[state.row + p, 0] - side.estimate)
            if rss < math.inf and moved > 0.0:
                return moved
        state.theta[j] = fitted[j]
    return 0.0


@jit_merged
def _is_held(problem: Objective, state: _State, work: Workspace) -> bool:
    """Whether a parameter of the target lies on a bound."""
    for j in range(len(state.theta)):
        if work.system[state.row + j, 0] != 0.0 and not problem.lower[j] < state.theta[j] < problem.upper[j]:
            return True
    return False


@jit_merged
def _has_run_away(theta: Array, fitted: Array) -> bool:
    growth = 0.0
    for j in range(len(theta)):
        growth = max(growth, abs(theta[j]) / max(abs(fitted[j]), 1.0))
    return growth > _FAR


@jit_inner
def _march(
    kernel: Kernel,
    problem: Objective,
    x: Array,
    state: _State,
    work: Workspace,
    side: _Side,
    fitted: Array,
    known: Array,
) -> float:
    """Follow the profile from the estimate by refits, in steps that never pass where its tangent meets the limit.

    It ends at the limit; or where the target can go no farther, as at a bound or an asymptote; or on a plateau, which
    is an open side. Round-off and overflow end every plateau at last, so what stops a fit there is no limit.
    `at` is the signed target, `height` the profile's rise there, and `slope` its derivative, a Lagrange multiplier.
    """
    p, sign, rise = len(state.theta), side.sign, side.rise
    _look(kernel, problem, x, state, work)
    scale = _local_scale(state, work, rise)
    if scale == 0.0:
        scale = _nudge(kernel, problem, x, state, work, side, fitted)
    if scale == 0.0:
        return side.estimate
    copy(state.theta, state.inside)
    at = origin = sign * side.estimate
    step = span = first_step = 0.5 * scale
    height, slope, flat_at, steep_at, may_grow, status = 0.0, 0.0, -1.0, 0.0, True, CONVERGED
    is_stuck = False
    for _ in range(_MOST_STEPS):
        if at < 0.0:  # a target that is large for its scale approaches 0 by stages: beyond may lie another valley
            step = min(step, max(-0.75 * at, scale))
        size = min(at - origin + first_step, abs(at) + scale + 1e-15 * (at - origin))  # beside which a step is short
        span = max(step, min(span / 8.0 if is_stuck else span, 0.1 / abs(slope), size) if slope else 0.0)
        weight = 1.0 if state.is_prediction else math.sqrt(_PULL * rise) / span
        aim = at + step + (0.0 if state.is_prediction else slope * span * span / (2.0 * _PULL))
        state.y[-1], state.root_weights[-1] = sign * aim, weight
        copy(state.inside, state.theta)
        value, status, _, _ = minimise(kernel, problem, x, state.response, state.theta, work, known)
        rss = _look(kernel, problem, x, state, work) if status != NOT_FINITE else math.inf
        reached = sign * work.system[state.row + p, 0]
        new_slope = 2.0 * weight * (aim - reached) * weight / rise
        if state.is_prediction:
            reached, rss = aim, value
        new_height, moved = (rss - side.least) / rise, reached - at
        # A change that neither end's slope explains is a jump to another valley, unless this one ends here.
        early, late, change = slope * moved, new_slope * moved, new_height - height
        unexplained = max(min(early, late) - change, change - max(early, late))
        has_jumped = unexplained > 0.02 and step > 1e-3 * size
        is_there = abs(new_height - 1.0) <= (state.capped_miss if status == CAPPED else _REACHED)
        if is_there and new_slope > 0.0 and not has_jumped:
            return sign * (reached + min((1.0 - new_height) / new_slope, step))

        is_stuck = new_height < 1.0 and moved < 0.5 * step
        if new_height < 1.0 and moved > 0.0 and not has_jumped:
            at, height, slope, scale = reached, new_height, new_slope, _local_scale(state, work, rise)
            copy(state.theta, state.inside)
            is_flat = abs(slope) * (at - origin) <= min(_FLAT * (1.0 - height) + 1e-6, 0.1 * abs(height) + 1e-11)
            if not is_flat:
                steep_at = at - origin
            elif at > 0.0:
                flat_at = at - origin
                is_long = abs(height) > 1e-3 and flat_at > 30.0 * max(steep_at, abs(origin))
                if is_long or (flat_at > 0.5 * abs(origin) and _has_run_away(state.theta, fitted)):
                    return sign * math.inf
            if is_stuck:
                step /= 8.0
            elif may_grow:
                step *= 4.0 if is_flat and status == CONVERGED else 2.0
            may_grow, t = True, math.sqrt(max(height, 0.0))
            if slope > 0.0 and t > 0.05:
                step = min(step, 2.0 * t * min(1.0 - t, _STRIDE) / slope)
        else:
            share = (1.0 - height) / (new_height - height) if 1.0 < new_height < math.inf else 0.0
            step, may_grow = step * (max(share, 0.1) if share > 0.9 else min(max(share, 0.1), 0.5)), False
        if step <= max(1e-10 * (at - origin if is_stuck else size), 1e-15 * abs(at), 1e-300):
            break
    else:
        status = NOT_FINITE
    copy(state.inside, state.theta)
    _look(kernel, problem, x, state, work)
    if at - origin < 10.0 * flat_at and not _is_held(problem, state, work):
        return sign * math.inf
    is_near = 1.0 - height <= max(100.0 * _REACHED, state.capped_miss)  # refits that crawl may come no nearer
    is_lost = status == NOT_FINITE or (status == CAPPED and not is_stuck)
    return math.nan if is_lost and not is_near else sign * at
