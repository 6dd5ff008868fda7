"""Where an audit looks: the points in its table, and those that trace the whole curve."""

from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.fit.observations import Observations
from simstudy.fit.predictors import Predictors
from simstudy.fit.result import Fit
from simstudy.numerics.arrays import Array, evenly_spaced

_DEFAULT_POINTS = 5
_CURVE_POINTS = 30


def table_points(fit: Fit, data: Observations, at: Any) -> Array:
    """The user's points (m, d), or a few across the sorted data. A model of no column has none."""
    predictors = data.predictors
    if at is None:
        return _spread(data, _DEFAULT_POINTS if predictors.columns else 0)
    x = predictors.read(predictors.new_table(at, "at"))
    if not len(x) or np.isnan(x).any():
        raise InputError("`at` must give at least one point, with no missing value.")
    if not fit.shape.is_rowwise:
        x = _own_rows(fit, x[:, :-1])
    if not (finite := _is_finite(fit, x)).all():
        raise InputError(f"The model is not finite at {predictors.describe(x[~finite])[0]}; leave that point out.")
    return x


def _own_rows(fit: Fit, points: Array) -> Array:
    """The first row of a function's column at each of the points (m, d), to within the digits that are printed."""
    column, rows = fit.shape.model.column, []
    for point in points:
        is_close = np.isclose(column, point, rtol=5e-6, atol=0).all(axis=1)
        if not is_close.any():
            (stranger,) = Predictors(fit.data.predictors.names, ()).describe(point[None])
            raise InputError(
                "This function may use its whole column, so it is audited at the data's own rows, and "
                f"{stranger} is not one; choose `at` among them."
            )
        rows.append(np.where(is_close, np.abs(column - point).sum(axis=1), np.inf).argmin())
    return np.column_stack([column[rows], rows])


def curve_points(fit: Fit, data: Observations, at: Array) -> Array:
    """For one input, points from end to end of the sorted data and `at`: half evenly spaced, half where the data are.

    For several inputs, for labels or for a function of the whole column, some of the data's own rows.
    """
    x = _spread(data, _CURVE_POINTS)
    if data.predictors.form_an_axis and fit.shape.is_rowwise:
        half, reach = _CURVE_POINTS // 2, np.append(x, at)
        even = np.linspace(reach.min(), reach.max(), half)
        inner_ranks = np.linspace(0, len(x) - 1, half + 2)[1:-1]
        like_data = np.interp(inner_ranks, np.arange(len(x)), x[:, 0])
        x = np.union1d(even, like_data)[:, None]
    return x[_is_finite(fit, x)]


def _spread(data: Observations, count: int) -> Array:
    """At most `count` distinct rows of x, evenly by rank."""
    distinct = data.x[data.starts_group]
    return distinct[evenly_spaced(len(distinct), count)]


def _is_finite(fit: Fit, x: Array) -> np.ndarray:
    values, gradients = fit.shape.evaluate(fit.theta, x)
    return np.isfinite(values) & np.isfinite(gradients).all(axis=0)
