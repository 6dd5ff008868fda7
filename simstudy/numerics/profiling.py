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
from simstudy.numerics.kernels import linear_kernel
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
_GAIN = 1e-5  # by which a refit from elsewhere must be lower to overturn a limit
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
    anchors: Array  # (B, a, p) from which to check limits already found; with a = 0 they are yet to be found


class _Found(NamedTuple):
    limits: Array  # (2, B, m)
    is_doubtful: np.ndarray  # (B,) whether the fit is loose, or a limit took a march
    ends: Array  # (2, B or 0, m, p) θ at each limit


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


class _Point(NamedTuple):
    """On the profile: the signed target, the rise there, and its derivative, a Lagrange multiplier."""

    at: float
    height: float
    slope: float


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

    Where a parameter can run to infinity, refits can be stranded on the plateau there while the profile goes on at
    moderate θ, or with the signs changed. So the limits of such a fit are checked from anchors.
    """
    (count, p), m = theta.shape, target.x.shape[2]

    def follow(rows: Any, target: Rows, found: _Found, anchors: Array, is_prediction: bool) -> _Found:
        x, weights = (each if len(each) == 1 else each[rows] for each in (model.x, root_weights))
        arrays = x, y[rows], weights, theta[rows], rise[rows], target.x[0].T, np.empty((0, y.shape[1])), anchors
        _follow(model, target, _Job._make(map(frozen, arrays)), bounds, found, is_prediction, is_network)
        return found

    no_anchors = np.empty((0, 0, p))
    limits, is_doubtful, no_ends = follow(slice(None), target, _unfound(count, m, p, False), no_anchors, is_prediction)
    rows = np.flatnonzero(is_doubtful)
    if len(rows) and not is_network:
        parameters = Rows(linear_kernel(), (), 0, np.eye(p)[None])
        own = follow(rows, parameters, _unfound(len(rows), p, p, True), no_anchors, False)
        doubted = _Found(limits.take(rows, axis=1), is_doubtful[rows], no_ends)
        limits[:, rows] = follow(rows, target, doubted, _anchors(theta[rows], own, bounds), is_prediction).limits
    return limits


def _unfound(count: int, m: int, p: int, with_ends: bool) -> _Found:
    ends = np.full((2, count * with_ends, m, p), np.nan)
    return _Found(np.full((2, count, m), np.nan), np.zeros(count, bool), ends)


def _anchors(theta: Array, own: _Found, bounds: tuple[Array, Array]) -> Array:
    """Other starts (B, a, p), given the parameters' own profiles; NaN for none, as in a fit with no open side.

    They are θ at each finite limit, and the fit with its open parameters made small; then those and the fit itself
    with the open parameters scaled. A negative factor leads to the far side of infinity.
    """
    is_finite = np.isfinite(own.limits)
    is_open, fitted = ~(is_finite[0] & is_finite[1])[:, None], theta[:, None]
    ends = np.where(is_finite[..., None], own.ends, np.nan)
    near = np.hstack([*ends, np.where(is_open, fitted.clip(-1, 1), fitted).clip(*bounds)])
    factors = (near, (1, -1, -30)), (fitted, (4, 30, -1, -4, -30, -1000))
    anchors = np.hstack([each * np.where(is_open, factor, 1) for each, some in factors for factor in some])
    is_inside = (anchors == anchors.clip(*bounds)).all(axis=2, keepdims=True)
    return np.where(is_inside & is_open.any(axis=2, keepdims=True), anchors, np.nan)


def _follow(
    model: Rows,
    target: Rows,
    job: _Job,
    bounds: tuple[Array, Array],
    found: _Found,
    is_prediction: bool,
    is_network: bool,
) -> None:
    p, n = job.theta.shape[1], job.y.shape[1]
    response, weights, column = np.zeros(n + 1), np.zeros(n + 1), np.zeros(job.columns.shape[1])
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
    moving, inside, capped_miss = np.zeros(p), np.zeros(p), 1e-3 if is_network else _REACHED
    state = _State(response, weights, column, frozen(response), moving, inside, row, bool(is_prediction), capped_miss)
    _profile_all(_joined_kernel(), problem, job, state, found)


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
def _profile_all(kernel: Kernel, problem: Objective, job: _Job, state: _State, found: _Found) -> None:
    _profile_each(kernel, problem, job, state, workspace(problem, len(state.y)), found)


@jit_inner
def _profile_each(kernel: Kernel, problem: Objective, job: _Job, state: _State, work: Workspace, found: _Found) -> None:
    """A limit is sought from that of the target before it, which for neighbouring points is near.

    Such a chain can stray into another valley, so it counts only if it ends at the limit found from the estimate.
    """
    p, m, limits = len(state.theta), len(job.columns), found.limits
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
                if len(job.anchors):
                    limit, anchors = limits[end, b, j], job.anchors[b]
                    limit = _checked(kernel, problem, x, state, work, side, fitted, job.known, anchors, limit)
                    limits[end, b, j] = limit
                    j += 1
                    continue
                if j == end == 0:
                    found.is_doubtful[b] = _is_loose(fitted, work, side.rise)
                chained = math.nan
                if j > unchained_to and abs(limits[end, b, j - 1]) < math.inf:
                    copy(state.inside, state.theta)
                    chained = _leap(kernel, problem, x, state, work, side, 0.1)
                limits[end, b, j] = chained
                if math.isnan(chained) or j - settled == _CHAIN or j == m - 1:
                    limit, is_marched = _from_estimate(kernel, problem, x, state, work, side, fitted, job.known)
                    limits[end, b, j] = limit
                    found.is_doubtful[b] |= is_marched
                    if j > settled and not abs(limit - chained) < 1e-6 * abs(limit - side.estimate):
                        j, unchained_to = settled, j
                        continue
                    settled = j + 1
                if found.ends.shape[1]:
                    copy(state.theta, found.ends[end, b, j])
                j += 1


@jit_merged
def _is_loose(theta: Array, work: Workspace, rise: float) -> bool:
    """Whether Wald's limits are over half their size away for two parameters, which might run off together."""
    p, loose = len(theta), 0
    gram(work.system, p, work.normal)
    for j in range(p):
        work.spare[j] = 0.0
    if not cholesky(work.normal, work.spare, 1e-10, work.factor):
        return True
    for j in range(p):
        for i in range(p):
            work.trial[i] = i == j
        loose += rise * inverse_form(work.factor, work.trial) > 0.25 * theta[j] ** 2
    return loose > 1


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
) -> tuple[float, bool]:
    """The limit, and whether it took a march."""
    if not side.least < math.inf:
        return math.nan, False
    copy(fitted, state.theta)
    limit = _leap(kernel, problem, x, state, work, side, math.inf)
    if not math.isnan(limit) and _is_joined(kernel, problem, x, state, work, side, fitted, limit):
        return limit, False
    copy(fitted, state.theta)
    start = _Point(side.sign * side.estimate, 0.0, 0.0)
    return _march(kernel, problem, x, state, work, side, fitted, known, start), True


@jit_merged
def _checked(
    kernel: Kernel,
    problem: Objective,
    x: Array,
    state: _State,
    work: Workspace,
    side: _Side,
    fitted: Array,
    known: Array,
    anchors: Array,
    limit: float,
) -> float:
    """March on from any refit at the limit that falls short of the rise, until none from the anchors (a, p) does.

    Since the target is held at the limit, a valley elsewhere counts only if it leaves no gap in the interval.
    """
    untried = len(anchors)
    for turn in range(4 * len(anchors)):
        if untried == 0 or not abs(limit) < math.inf:
            break
        untried -= 1
        copy(anchors[turn % len(anchors)], state.theta)
        if math.isnan(state.theta[0]):
            continue
        start = _refit_at(kernel, problem, x, state, work, side, known, limit)
        if start.height < 1.0 - _GAIN:
            farther = _march(kernel, problem, x, state, work, side, fitted, known, start)
            if side.sign * (farther - limit) > 1e-9 * abs(limit):
                limit, untried = farther, len(anchors)
    return limit


@jit_merged
def _refit_at(
    kernel: Kernel, problem: Objective, x: Array, state: _State, work: Workspace, side: _Side, known: Array, aim: float
) -> _Point:
    """Pull the target from state.theta to the aim, harder each time, while the rise and the pull cost under 1."""
    p, point = len(state.theta), _Point(0.0, math.inf, 0.0)
    for share in (0.1, 1e-3):  # a weaker pull would let it slide toward the estimate, and onto the plateau
        _look(kernel, problem, x, state, work)
        span = share * _local_scale(state, work, side.rise)
        weight = 1.0 if state.is_prediction else math.sqrt(_PULL * side.rise) / span
        state.y[-1], state.root_weights[-1] = aim, weight
        value = minimise(kernel, problem, x, state.response, state.theta, work, known)[0]
        _look(kernel, problem, x, state, work)
        reached = work.system[state.row + p, 0]
        slope = 2.0 * side.sign * weight * (aim - reached) * weight / side.rise
        point = _Point(side.sign * (aim if state.is_prediction else reached), (value - side.least) / side.rise, slope)
        if state.is_prediction or not point.height < 1.0:
            break
    return point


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
    start: _Point,
) -> float:
    """Follow the profile from state.theta by refits, in steps that never pass where its tangent meets the limit.

    It ends at the limit; or where the target can go no farther, as at a bound or an asymptote; or on a plateau, which
    is an open side. Round-off and overflow end every plateau at last, so what stops a fit there is no limit.
    """
    p, sign, rise = len(state.theta), side.sign, side.rise
    _look(kernel, problem, x, state, work)
    scale = _local_scale(state, work, rise)
    if scale == 0.0:
        scale = _nudge(kernel, problem, x, state, work, side, fitted)
    if scale == 0.0:
        return side.estimate
    copy(state.theta, state.inside)
    (at, height, slope), origin = start, sign * side.estimate
    step = span = first_step = 0.5 * scale
    flat_at, steep_at, may_grow, status = -math.inf, at - origin, True, CONVERGED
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
    is_held = _is_held(problem, state, work)
    if at - origin < 10.0 * flat_at and not is_held:
        return sign * math.inf
    is_near = 1.0 - height <= max(100.0 * _REACHED, state.capped_miss)  # refits that crawl may come no nearer
    is_lost = status == NOT_FINITE or (status == CAPPED and not is_stuck)
    if is_lost and not is_near:
        return math.nan
    is_zero = abs(at) < 1e-15 * abs(origin) and not (is_held or is_near)  # as where a square can fall no farther
    return 0.0 if is_zero else sign * at
