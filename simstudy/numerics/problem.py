"""A least-squares problem as compiled code sees it: Σ wᵢ (yᵢ - f(xᵢ, θ))² + penalty ‖θ‖², within bounds."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from simstudy.numerics.arrays import Array, Integers, frozen
from simstudy.numerics.factor import padded
from simstudy.numerics.jit import jit, jit_merged
from simstudy.numerics.vectors import LANES, broadcast, first_lanes, load, load_cut, store, total, where

Kernel = Callable[[Array, Array, Integers, Array], None]


class Objective(NamedTuple):
    """What is minimised and how, apart from the kernel and the data."""

    shape: Integers  # passed to the kernel
    scratch_rows: int  # rows the kernel needs beyond p + 1
    root_weights: Array  # √w (n,), or empty
    penalty: float
    lower: Array  # (p,)
    upper: Array  # (p,)
    scaled_damping: bool  # D holds the longest each Jacobian row has been; otherwise D = I
    max_iter: int  # trial steps, each one evaluation of the kernel
    tol: float  # on the relative fall in the objective


def objective(
    p: int,
    *,
    shape: Sequence[int] = (),
    scratch_rows: int = 0,
    root_weights: Array | None = None,
    penalty: float = 0.0,
    bounds: tuple[Array, Array] | None = None,
    scaled_damping: bool = True,
    max_iter: int = 5000,
    tol: float = 1e-22,
) -> Objective:
    """An `Objective` with the exact types it is compiled for. The defaults chase every digit."""
    lower, upper = bounds or (np.full(p, -np.inf), np.full(p, np.inf))
    return Objective(
        frozen(shape, np.int64),
        int(scratch_rows),
        frozen(() if root_weights is None else root_weights),
        float(penalty),
        frozen(lower),
        frozen(upper),
        bool(scaled_damping),
        int(max_iter),
        float(tol),
    )


@jit_merged
def with_weights(objective: Objective, root_weights: Array) -> Objective:
    shape, scratch_rows, _, penalty, lower, upper, scaled_damping, max_iter, tol = objective
    return Objective(shape, scratch_rows, root_weights, penalty, lower, upper, scaled_damping, max_iter, tol)


class Workspace(NamedTuple):
    """Memory for one fit at a time."""

    system: Array  # J (p rows), then r, padded with zeros; a penalty adds p columns
    normal: Array  # system systemᵀ
    factor: Array  # of the damped system
    lower: Array  # the undamped system's L, with the projections of r in its last row
    stacked: Array  # [lower, √λ D]
    scale: Array  # D²
    step: Array
    trial: Array
    spare: Array


@jit
def workspace(objective: Objective, n: int) -> Workspace:
    p = len(objective.lower)
    length = padded(n) + (padded(p) if objective.penalty > 0.0 else 0)
    length += 0 if length % 256 else LANES  # rows a round number of bytes apart evict each other from the cache
    return Workspace(
        np.zeros((p + 1 + objective.scratch_rows, length)),
        np.zeros((p + 1, padded(p + 1))),
        np.zeros((p + 1, padded(p + 1))),
        np.zeros((p + 1, p)),
        np.zeros((p + 1, padded(2 * p))),
        np.zeros(p),
        np.zeros(p),
        np.zeros(p),
        np.zeros(p),
    )


@jit_merged
def linearise(kernel: Kernel, objective: Objective, x: Array, y: Array, theta: Array, system: Array) -> float:
    """Fill `system` with the weighted Jacobian and residuals at theta, and return the objective."""
    kernel(theta, x, objective.shape, system)
    return to_residuals(objective.root_weights, objective.penalty, y, theta, system)


@jit_merged
def to_residuals(root_weights: Array, penalty: float, y: Array, theta: Array, system: Array) -> float:
    """The second half of `linearise`, for a system that holds a kernel's output."""
    p, n, squares = len(theta), len(y), broadcast(0.0)
    last = padded(n) - LANES
    for j in range(p + 1):
        store(system, j, last, where(first_lanes(n - last), load(system, j, last), 0.0))
        for t in range(last + LANES, system.shape[1], LANES):
            store(system, j, t, 0.0)
    for t in range(0, n, LANES):
        residual = load_cut(y, t) - load(system, p, t)
        residual = residual * load_cut(root_weights, t) if len(root_weights) else residual
        store(system, p, t, residual)
        squares += residual * residual
    if len(root_weights):
        for j in range(p):
            for t in range(0, n, LANES):
                store(system, j, t, load(system, j, t) * load_cut(root_weights, t))
    value = total(squares)
    if penalty > 0.0:
        for j in range(p):
            system[j, padded(n) + j], system[p, padded(n) + j] = math.sqrt(penalty), -math.sqrt(penalty) * theta[j]
            value += penalty * theta[j] ** 2
    return value
