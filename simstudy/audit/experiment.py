"""What an audit repeats: the rows that were measured, their means, and how they were then weighted and selected."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from simstudy.audit.residuals import Residuals
from simstudy.audit.reweighting import Factor, Reweighting, Weigh, factor_of, recognise
from simstudy.errors import InputError
from simstudy.fit.observations import Observations, Origin
from simstudy.fit.result import Fit
from simstudy.numerics.arrays import Array, Integers


@dataclass(frozen=True)
class Experiment:
    """The fit's rows come first, then any that were left out for their response."""

    data: Observations  # its weights, which size the noise, are those of a response at the mean
    signal: Array  # (n,)
    nearest: Integers  # (n,) the fit's row whose residual speaks for each
    weigh: Reweighting | None = None  # None if every refit has the weights of `data`


def experiment_of(fit: Fit, residuals: Residuals) -> Experiment:
    data, origin, signal = replace(residuals.data, origin=None), fit.data.origin, residuals.fitted
    nearest, fixed = np.arange(len(signal)), np.ones(len(signal)) * data.scale
    weight: Weigh | None = None
    selection: list[Factor] = []
    if data.weights_vary and not (origin and origin.weights):
        weight = recognise(fixed, data.y, signal, data.x)
    if origin:
        factor = partial(
            factor_of,
            response=data.response,
            measured=origin.measured,
            typical=float(np.median(origin.table.select(origin.used).numbers(origin.measured))),
        )
        rows, x, means, roots = _left_out(fit, origin, partial(factor, origin.where, 1.0) if origin.where else None)
        nearest, signal, fixed = (
            np.append(nearest, _nearest(data.x, x)),
            np.append(signal, means),
            np.append(fixed, roots),
        )
        rows = np.append(np.flatnonzero(origin.used)[data.position], rows)
        table = origin.take(rows)
        data = replace(data.take(nearest), x=np.vstack([data.x, x]), rows=table.frame.index, position=None)
        data = replace(data, y=np.append(residuals.data.y, means))
        if origin.weights:
            weight = factor(origin.weights, 0.5 if data.weighting.sigma is None else -1.0, table)
        if origin.where:
            selection = [factor(origin.where, 1.0, table)]
    if weight is None and not selection:
        return Experiment(data, signal, nearest)
    if weight is None:
        return Experiment(replace(data, root_weights=fixed), signal, nearest, Reweighting(fixed, tuple(selection)))
    at_mean = weight(signal)
    at_mean = np.where((at_mean > 0) & (at_mean < np.inf), at_mean, data.scale)
    weigh = Reweighting(np.ones(len(signal)), (weight, *selection))
    return Experiment(replace(data, root_weights=at_mean), signal, nearest, weigh)


def _left_out(fit: Fit, origin: Origin, selector: partial[Factor] | None) -> tuple[Integers, Array, Array, Array]:
    """The rows that another response could have let in: their positions, x, means and fixed √w, in order of x."""
    data, probes = fit.data, np.quantile(fit.data.y, np.linspace(0, 1, 21), method="nearest")

    def read(rows: Integers) -> Array:
        """Position, √w and x side by side. The fit never read these rows, so one may hold what cannot be read."""
        table = origin.take(rows)
        try:
            could_count = ~np.isnan(table.numbers(origin.measured))
            if selector:
                could_count &= selector(table)(np.tile(probes[:, None], len(rows))).any(axis=0)
            elif origin.fixed_where:
                could_count &= table.evaluate(origin.fixed_where) == 1
            rows = rows[could_count]
            table = origin.take(rows)
            roots = None if origin.weights else data.weighting.roots(table)
            return np.column_stack([rows, np.ones(len(rows)) if roots is None else roots, data.predictors.read(table)])
        except InputError:
            return np.vstack([read(half) for half in np.array_split(rows, 2)]) if len(rows) > 1 else nothing

    nothing = np.empty((0, 2 + data.x.shape[1]))
    # A function of the whole column exists only at the rows that it was given.
    is_complete = origin.used.all() or not fit.curve.is_rowwise
    found = nothing if is_complete else read(np.flatnonzero(~origin.used))
    found = found[np.isfinite(found).all(axis=1) & (found[:, 1] > 0)]
    found = found[np.lexsort(found[:, :1:-1].T)]
    means, gradients = fit.curve.evaluate(fit.theta, found[:, 2:]) if len(found) else (found[:, 0], found.T)
    finite = np.isfinite(means) & np.isfinite(gradients).all(axis=0)
    return found[finite, 0].astype(np.int64), found[finite, 2:], means[finite], found[finite, 1]


def _nearest(x: Array, others: Array) -> Integers:
    """The row of x (n, d) closest to each of the others, with every input on its own scale."""
    from scipy.spatial import KDTree

    spread = np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1.0)
    return np.asarray(KDTree(x / spread).query(others / spread)[1], np.int64)
