"""The batched fit behind studies, single fits and audits."""

import numpy as np
from numpy.typing import ArrayLike

from simstudy.numerics.arrays import Array, Integers, frozen
from simstudy.numerics.fits import Detail, Fits, VarianceRule
from simstudy.numerics.fitting import Output, Request, fit_all
from simstudy.numerics.jit import jit
from simstudy.numerics.problem import Kernel, Objective
from simstudy.numerics.vectors import LANES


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
