"""What an audit checks: parameters, functions of them, a few points, and a grid that traces the whole curve."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from simstudy.audit.residuals import Residuals, deciding_rows
from simstudy.errors import InputError
from simstudy.fit.inference import Inference
from simstudy.fit.observations import Observations
from simstudy.fit.predictors import Predictors
from simstudy.fit.result import Fit
from simstudy.models.mean_function import MeanFunction
from simstudy.models.targets import Joined, Parameters, Points, Quantity, derived
from simstudy.numerics.arrays import Array, evenly_spaced

_DEFAULT_POINTS = 5
_GRID_POINTS = 30


@dataclass(frozen=True)
class Targets:
    """Each goes by its number, since labels may coincide: the parameters come first, then the derived, then points."""

    curve: MeanFunction
    labels: tuple[str, ...]
    parameters: Mapping[int, str]
    derived: Mapping[int, Quantity]
    points: Mapping[int, Array]  # x (d,)
    grid: Array  # (g, d)
    deciding: Mapping[int, Hashable] = field(default_factory=dict)  # the row that largely determines a target

    @property
    def numbers(self) -> list[int]:
        return [*self.parameters, *self.derived, *self.points]

    def kind(self, number: int) -> str:
        return "parameter" if number in self.parameters else "derived" if number in self.derived else "point"

    @property
    def quantities(self) -> list[Quantity]:
        """The targets that are not points."""
        parameters = [Parameters(self.curve, tuple(self.parameters.values()))] if self.parameters else []
        return [*parameters, *self.derived.values()]

    @property
    def at_points(self) -> Points:
        """The points, and then the grid."""
        return Points(self.curve, np.vstack([*self.points.values(), self.grid]))

    def only(self, numbers: Collection[int]) -> "Targets":
        """Some of them, without the grid, except that a fit must predict somewhere."""
        parameters, functions, points = (
            {j: each for j, each in kind.items() if j in numbers}
            for kind in (self.parameters, self.derived, self.points)
        )
        grid = self.grid[: 0 if points else 1]
        return Targets(self.curve, self.labels, parameters, functions, points, grid)  # type: ignore[arg-type]

    @np.errstate(all="ignore")
    def values(self, theta: Array) -> Array:
        """Of the targets, and then along the grid (k + g,)."""
        return Joined((*self.quantities, self.at_points)).values(theta[None])[0]

    def estimates(self, inference: Inference, level: float) -> Array:
        """The real data's estimate, se, lower and upper (4, k + g)."""
        blocks = [inference.parameters(level).block[:, list(self.parameters)]] if self.parameters else []
        if self.derived:
            blocks.append(inference.of_targets(Joined(tuple(self.derived.values())), level).block)
        return np.hstack([*blocks, inference.at_points(self.at_points.x, level).block])


def targets_of(fit: Fit, residuals: Residuals, at: Any, derive: Any) -> Targets:
    if fit.curve.chooser and derive:
        raise InputError("With `select` the parameters change from refit to refit; fix the size to audit `derive`.")
    if derive and (error := fit.inference.refusal(has_targets=True)):
        raise error
    names = () if fit.curve.chooser or fit.inference.refusal(has_targets=True) else fit.curve.names
    x, functions = _table_points(fit, residuals.data, at), derived(derive, fit.curve, fit.fits)
    targets = Targets(
        fit.curve,
        (*names, *functions, *fit.data.predictors.describe(x)),
        dict(enumerate(names)),
        dict(enumerate(functions.values(), len(names))),
        dict(enumerate(x, len(names) + len(functions))),
        _grid(fit, residuals.data, x),
    )
    deciding = deciding_rows(fit, residuals, [*targets.quantities, targets.at_points], len(targets.labels))
    return replace(targets, deciding=deciding)


def _table_points(fit: Fit, data: Observations, at: Any) -> Array:
    """The user's points (m, d), or a few across the sorted data. A model of no column has none."""
    predictors = data.predictors
    if at is None:
        return _spread(data, _DEFAULT_POINTS if predictors.columns else 0)
    x = predictors.read(predictors.new_table(at, "at"))
    if not len(x) or np.isnan(x).any():
        raise InputError("`at` must give at least one point, with no missing value.")
    if not fit.curve.is_rowwise:
        x = _own_rows(fit, x[:, :-1])
    if not (finite := _is_finite(fit, x)).all():
        raise InputError(f"The model is not finite at {predictors.describe(x[~finite])[0]}; leave that point out.")
    return x


def _own_rows(fit: Fit, points: Array) -> Array:
    """The first row of a function's column at each of the points (m, d), to within the digits that are printed."""
    column, rows = fit.curve.model.column, []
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


def _grid(fit: Fit, data: Observations, at: Array) -> Array:
    """For one input, points from end to end of the sorted data and `at`: half evenly spaced, half where the data are.

    For several inputs, for labels or for a function of the whole column, some of the data's own rows.
    """
    x = _spread(data, _GRID_POINTS)
    if data.predictors.form_an_axis and fit.curve.is_rowwise:
        half, reach = _GRID_POINTS // 2, np.append(x, at)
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
    values, gradients = fit.curve.evaluate(fit.theta, x)
    return np.isfinite(values) & np.isfinite(gradients).all(axis=0)
