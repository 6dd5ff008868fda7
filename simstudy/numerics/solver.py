"""Levenberg-Marquardt with a trust region (Moré, 1978), for any kernel.

A step solves (J Jᵀ + λD²) δ = J r, with λ such that ‖Dδ‖ is about the trust radius: by Cholesky while that is
accurate, and by QR of J otherwise.
"""

import math

from simstudy.numerics.arrays import Array
from simstudy.numerics.factor import (
    cholesky,
    copy,
    copy_rows,
    explained,
    gram,
    inverse_form,
    orthogonalise,
    row_dot,
    solve,
    to_lower,
)
from simstudy.numerics.fits import CAPPED, CONVERGED, NOT_FINITE, STALLED
from simstudy.numerics.jit import jit_inner, jit_merged
from simstudy.numerics.problem import Kernel, Objective, Workspace, linearise, to_residuals
from simstudy.numerics.vectors import LANES, broadcast, load_cut, store, total

_EPS = 2.0**-52


@jit_merged
def _hold_at_bounds(objective: Objective, theta: Array, system: Array) -> None:
    """Zero the Jacobian row of each parameter that is pressed against a bound."""
    p, length = len(theta), system.shape[1]
    for j in range(p):
        if theta[j] <= objective.lower[j] or theta[j] >= objective.upper[j]:
            pull = row_dot(system, j, p, length)
            if (theta[j] <= objective.lower[j] and pull <= 0) or (theta[j] >= objective.upper[j] and pull >= 0):
                for t in range(0, length, LANES):
                    store(system, j, t, 0.0)


@jit_merged
def _normal_equations(objective: Objective, theta: Array, work: Workspace) -> bool:
    """Form J Jᵀ and J r, and update D. False if the Jacobian is not finite."""
    p = len(theta)
    _hold_at_bounds(objective, theta, work.system)
    gram(work.system, p, work.normal)
    for j in range(p):
        if not work.normal[j, j] < math.inf:
            return False
    for j in range(p):
        work.scale[j] = max(work.scale[j], work.normal[j, j]) if objective.scaled_damping else 1.0
    return True


@jit_merged
def _scaled_norm(scale: Array, vector: Array) -> float:
    """‖Dv‖, given D²."""
    square = 0.0
    for j in range(len(vector)):
        square += scale[j] * vector[j] * vector[j]
    return math.sqrt(square)


@jit_merged
def _factorise(work: Workspace, damping: float, by_qr: bool) -> bool:
    """Factorise the damped system into work.factor. False if Cholesky will not do."""
    p = len(work.step)
    for j in range(p):
        work.spare[j] = damping * work.scale[j]
    if by_qr:
        _factorise_by_qr(work.lower, work.spare, work.stacked, work.factor)
        return True
    # A damped step need only point downhill; an undamped one decides convergence.
    return cholesky(work.normal, work.spare, 1e-13 if damping > 0.0 else 1e-9, work.factor)


@jit_inner
def _factorise_by_qr(lower: Array, added: Array, stacked: Array, factor: Array) -> None:
    p = len(added)
    for i in range(p + 1):
        for t in range(0, stacked.shape[1], LANES):
            store(stacked, i, t, load_cut(lower, i, t) if t < p else broadcast(0.0))
    for j in range(p):
        stacked[j, p + j] = math.sqrt(added[j])
    orthogonalise(stacked, p, p + 1, factor)


@jit_merged
def _trust_step(work: Workspace, radius: float, damping: float, by_qr: bool) -> tuple[float, float]:
    """Put a step of about `radius` in work.step, or the Gauss-Newton step if that is shorter.

    Newton's method on 1/‖Dδ(λ)‖, from the last λ. Returns λ and ‖Dδ‖, or a negative length if QR is needed.
    """
    p = len(work.step)
    low, high, tried_undamped, length = 0.0, math.inf, False, 0.0
    for attempt in range(12):
        if not _factorise(work, damping, by_qr):
            return damping, -1.0
        solve(work.factor, work.step)
        length = _scaled_norm(work.scale, work.step)
        close = length <= 1.3 * radius and (damping == 0.0 or length >= 0.7 * radius)
        if close or length == 0.0 or attempt == 11:
            break
        tried_undamped |= damping == 0.0
        low, high = (low, damping) if length < radius else (damping, high)
        for j in range(p):
            work.spare[j] = work.scale[j] * work.step[j] / length
        damping += (length - radius) / (radius * inverse_form(work.factor, work.spare))
        if not low < damping < high:
            if high == math.inf:
                damping = max(10.0 * low, 1e-30)
            else:
                damping = max(math.sqrt(low * high), 1e-3 * high) if low > 0.0 or tried_undamped else 0.0
    return damping, length


@jit_merged
def _propose(objective: Objective, theta: Array, work: Workspace, damped_part: float) -> tuple[float, bool]:
    """Put θ + δ, cut to the bounds, in work.trial. Returns the fall predicted, and whether it was cut."""
    p, cut = len(theta), False
    for j in range(p):
        free = theta[j] + work.step[j]
        work.trial[j] = min(max(free, objective.lower[j]), objective.upper[j])
        cut |= work.trial[j] != free
    if not cut:
        return explained(work.factor) + damped_part, False
    fall = 0.0
    for i in range(p):
        move = work.trial[i] - theta[i]
        fall += move * (2.0 * work.normal[i, p] - move * work.normal[i, i])
        for j in range(i):
            fall -= 2.0 * move * work.normal[j, i] * (work.trial[j] - theta[j])
    return fall, True


@jit_merged
def _is_flat(objective: Objective, work: Workspace, negligible: float) -> bool:
    """Whether no one parameter promises a fall above `negligible`. Only scaled damping can tell."""
    p = len(work.step)
    for j in range(p):
        if objective.scaled_damping and work.normal[j, p] ** 2 > negligible * work.normal[j, j]:
            return False
    return True


@jit_merged
def _radius_factor(ratio: float, shrunk: bool) -> float:
    """How the radius changes, given the actual fall over the predicted one.

    After a step that is kept it changes smoothly (Nielsen, 1999), which in a curved valley wastes far fewer
    steps than doubling and halving. After a failure it goes to the minimum of the parabola along the step.
    """
    if ratio <= 1e-4:
        return max(1.0 / (2.0 - ratio), 0.1)
    if abs(ratio - 1.0) < 1e-3 and not shrunk:
        return 8.0
    return 1.0 / max(0.5, 1.0 - (2.0 * ratio - 1.0) ** 3)


@jit_merged
def _weighted_square(root_weights: Array, y: Array) -> float:
    squares = broadcast(0.0)
    for t in range(0, len(y), LANES):
        value = load_cut(y, t) * load_cut(root_weights, t) if len(root_weights) else load_cut(y, t)
        squares += value * value
    return total(squares)


@jit_inner
def minimise(
    kernel: Kernel, objective: Objective, x: Array, y: Array, theta: Array, work: Workspace, known: Array
) -> tuple[float, int, int, bool]:
    """Move theta (p,) to a minimum for inputs x (d, n) and y (n,).

    `known` is the kernel's output at the start (p + 1, n), if many fits share it, and otherwise has no rows.
    Returns the objective, the status, the iterations, and whether work.system is left as `linearise` gives it there.
    """
    p, system, signal = len(theta), work.system, _weighted_square(objective.root_weights, y)
    for j in range(p):
        theta[j] = min(max(theta[j], objective.lower[j]), objective.upper[j])
        work.scale[j] = 0.0
    if len(known):
        copy_rows(known, system)
    else:
        kernel(theta, x, objective.shape, system)
    value = to_residuals(objective.root_weights, objective.penalty, y, theta, system)
    if not (value < math.inf and _normal_equations(objective, theta, work)):
        return math.inf, NOT_FINITE, 0, False
    if objective.max_iter == 0:
        return value, CONVERGED, 0, False
    radius = max(_scaled_norm(work.scale, theta), 1e-2 * math.sqrt(value) if objective.scaled_damping else 1.0)
    damping, last_fall, iterations = 0.0, math.inf, 0
    by_qr, shrunk, system_is_current = False, False, True
    while iterations < objective.max_iter:
        damping, length = _trust_step(work, radius, damping, by_qr)
        if length < 0.0:
            if not system_is_current:
                linearise(kernel, objective, x, y, theta, system)
                _hold_at_bounds(objective, theta, system)
            orthogonalise(system, p, p + 1, work.factor)
            to_lower(work.factor, p, p + 1, work.lower)
            by_qr = True
            continue
        if length == 0.0:
            return value, CONVERGED, iterations, False
        fall, cut = _propose(objective, theta, work, damping * length**2)
        newton = damping == 0.0 and not cut
        round_off = 4 * _EPS * math.sqrt(value) * (math.sqrt(signal) + math.sqrt(value)) + _EPS**2 * signal
        negligible = max(max(objective.tol, 1e-8) * value, round_off) * 1e3
        iterations += 1
        if fall <= round_off and not (newton or cut):
            if shrunk:
                return value, CONVERGED if _is_flat(objective, work, negligible) else STALLED, iterations, False
            radius, damping = 16.0 * radius, damping / 16.0
            continue

        new_value = linearise(kernel, objective, x, y, work.trial, system)
        gain = value - new_value
        ratio = gain / fall if fall > 0.0 and new_value < math.inf else -math.inf
        # Near the minimum the objective is too coarse to judge a step, but Gauss-Newton still gains digits.
        polishing = newton and fall <= round_off and gain >= -1e3 * round_off
        small = max(fall, abs(gain)) <= objective.tol * value
        if newton:
            done = small or (polishing and (fall >= 0.9 * last_fall or fall <= _EPS**2 * signal))
        else:
            done = small and ratio < 0.75 and not cut and _is_flat(objective, work, negligible)
        system_is_current = (ratio > 1e-4 or polishing) and new_value < math.inf
        if system_is_current and not done:
            by_qr = False
            if not _normal_equations(objective, work.trial, work):
                linearise(kernel, objective, x, y, theta, system)
                _normal_equations(objective, theta, work)
                ratio, polishing, system_is_current = -math.inf, False, False
        if system_is_current:
            value, last_fall = new_value, fall if newton else math.inf
            copy(work.trial, theta)
        if done:
            return value, CONVERGED, iterations, system_is_current
        if not polishing:
            factor = _radius_factor(ratio, shrunk)
            radius = factor * min(radius, length) if factor < 1.0 else max(radius if newton else 0.0, factor * length)
            damping, shrunk = damping / factor, factor < 1.0 or (shrunk and ratio < 0.75)
    return value, CAPPED, iterations, False
