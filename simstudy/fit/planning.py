"""A fit as the truth of a regression study, for planning the next experiment."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.engine.grids import swept_names, table_of_cells
from simstudy.engine.study import Study
from simstudy.errors import InputError, whole
from simstudy.fit.result import Fit
from simstudy.models.mean_function import MeanFunction
from simstudy.numerics.arrays import Array
from simstudy.regression.settings import study_of


class FittedCurve:
    """The truth x ↦ f(x, θ̂). It is no dataclass, whose fields a study would take for options."""

    def __init__(self, shape: MeanFunction, theta: Array) -> None:
        self.shape, self.theta, self.inputs = shape, theta, len(shape.domain)

    def __call__(self, x: Array) -> Array:
        return self.shape.values(self.theta, x.reshape(len(x), -1))


def study_of_fit(
    fit: Fit, *, grid: Any = None, cases: Mapping[str, Any] | None = None, claims: Any = (), **settings: Any
) -> Study:
    if not fit.has_intervals:
        raise InputError("The fit did not converge, so it cannot serve as a truth; try another start or model.")
    if not fit.shape.is_rowwise:
        raise InputError(
            "This function may use its whole column, so it has no values at the new rows of a study; "
            "use `audit`, or write it as NumPy arithmetic on each row."
        )
    has_labels = bool(fit.data.predictors.labelled)
    x = fit.data.sorted().x
    usual = {
        "truth": {"_target_": FittedCurve(fit.shape, fit.theta), "name": fit.title},
        "model": fit.shape.for_refits(fit.theta),
        "method": fit.method,
        "domain": fit.shape.domain,
        "points": "design" if has_labels else "auto",
    }
    rows = [usual | row for row in table_of_cells(settings, grid, cases)]
    for row in rows:
        if "sigma" not in row:
            row["sigma"] = _sigma(fit)
        design = row.setdefault("design", "observed")
        if isinstance(design, str) and design == "observed":
            row["design"] = _spread_like(x, whole("n", row.get("n", fit.n), most=10**7))
        elif isinstance(design, str):
            if has_labels:
                raise InputError(f"`design={design}` cannot spread labels; use `observed`, or fit one group at a time.")
            row.setdefault("n", fit.n)
    return study_of(rows, swept_names(grid, cases), claims)


def _spread_like(x: Array, n: int) -> Array:
    """n of the sorted rows of x, at evenly spaced quantiles; some repeat if there are fewer than n."""
    return x[((np.arange(n) + 0.5) * len(x) / n).astype(int)]


def _sigma(fit: Fit) -> float:
    if fit.data.weights_vary or not np.isfinite(fit.sigma):
        raise InputError("This fit gives no single noise level for new x; give the study a `sigma`.")
    return fit.sigma / float(np.max(fit.data.scale))
