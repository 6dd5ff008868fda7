"""A least-squares problem as compiled code sees it: Σ wᵢ (yᵢ - f(xᵢ, θ))² + penalty ‖θ‖², within bounds."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from simstudy.numerics.arrays import Array, Integers, frozen
from simstudy.numerics.factor import row_dot
from simstudy.numerics.jit import jit, jit_merged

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


class Workspace(NamedTuple):
    """Memory for one fit at a time."""

    system: Array  # J (p rows), then r; a penalty adds p columns
    normal: Array  # system systemᵀ
    exact: Array  # its triangular factor by QR
    stacked: Array  # [exact, √λ D]
    factor: Array  # the triangular factor of the damped system
    scale: Array  # D
    step: Array
    trial: Array
    spare: Array


@jit
def workspace(objective: Objective, n: int) -> Workspace:
    p = len(objective.lower)
    return Workspace(
        np.zeros((p + 1 + objective.scratch_rows, n + (p if objective.penalty > 0.0 else 0))),
        np.zeros((p + 3, p + 3)),
        np.zeros((p + 1, p)),
        np.zeros((p + 1, 2 * p)),
        np.zeros((p + 1, p)),
        np.zeros(p),
        np.zeros(p),
        np.zeros(p),
        np.zeros(p),
    )


@jit_merged
def linearise(kernel: Kernel, objective: Objective, x: Array, y: Array, theta: Array, system: Array) -> float:
    """Fill `system` with the weighted Jacobian and residuals at theta, and return the objective."""
    kernel(theta, x, objective.shape, system)
    return to_residuals(objective, y, theta, system)


@jit_merged
def to_residuals(objective: Objective, y: Array, theta: Array, system: Array) -> float:
    p, n = len(theta), len(y)
    for i in range(n):
        system[p, i] = y[i] - system[p, i]
    if len(objective.root_weights):
        for j in range(p + 1):
            for i in range(n):
                system[j, i] *= objective.root_weights[i]
    if objective.penalty > 0.0:
        for j in range(p):
            for i in range(p):
                system[j, n + i] = math.sqrt(objective.penalty) if i == j else 0.0
            system[p, n + j] = -math.sqrt(objective.penalty) * theta[j]
    return row_dot(system, p, p, system.shape[1])
