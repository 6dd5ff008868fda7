"""A fit as the truth of a regression study, for planning the next experiment."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from simstudy.engine.grids import swept_names, table_of_cells
from simstudy.engine.study import Study
from simstudy.errors import InputError, whole
from simstudy.fit.inference import Inference
from simstudy.fit.observations import Observations
from simstudy.models.linear import LinearModel
from simstudy.models.mean_function import MeanFunction
from simstudy.numerics.arrays import Array
from simstudy.regression.settings import study_of


class FittedCurve:
    """The truth x ↦ f(x, θ̂). It is no dataclass, whose fields a study would take for options."""

    def __init__(self, curve: MeanFunction, theta: Array) -> None:
        self.curve, self.theta, self.inputs = curve, theta, len(curve.domain)

    def __call__(self, x: Array) -> Array:
        return self.curve.values(self.theta, x.reshape(len(x), -1))


def study_like(
    fitted: Inference,
    title: str,
    sigma: float,
    level: float,
    settings: dict[str, Any],
    grid: Any,
    cases: Mapping[str, Any] | None,
    claims: Any,
) -> Study:
    """`sigma` is the fit's, at weight 1."""
    curve, data, theta = fitted.curve, fitted.data, fitted.fits.theta[0]
    if not fitted.has_intervals:
        raise InputError("The fit did not converge, so it cannot serve as a truth; try another start or model.")
    x = data.sorted().x
    if not curve.is_rowwise:
        x = x[:, :-1]  # without the positions in its column
        if not (model := replace(curve.model, column=x).by_rows()):
            raise InputError(
                "This function uses its whole column, so it has no values at the new rows of a study; use `audit`."
            )
        curve = replace(curve, model=model, domain=curve.domain[:-1])
    has_labels = bool(data.predictors.labelled)
    # A study records a formula's parameters unasked. A network's weights mean nothing one by one.
    has_coefficients = bool(curve.names) and isinstance(curve.model, LinearModel) and not curve.chooser
    usual = {
        "truth": {"_target_": FittedCurve(curve, theta), "name": title},
        "model": fitted.model if has_coefficients else curve.for_refits(theta),
        "method": fitted.method,
        "level": level,
        "domain": curve.domain,
        "points": "design" if has_labels else "auto",
    }
    if fitted.refusal():
        usual["interval"] = "prediction"
    rows = []
    for given in table_of_cells(settings, grid, cases):
        row = usual | {name: value for name, value in given.items() if value is not None}
        if has_coefficients and not {"model", "model.select"} & set(given) and not fitted.refusal(has_targets=True):
            row.setdefault("parameters", True)
        if "sigma" not in row:
            row["sigma"] = _one_noise_level(data, sigma)
        design = row.setdefault("design", "observed")
        if isinstance(design, str) and design == "observed":
            row["design"] = _spread_like(x, whole("n", row.get("n", len(x)), most=10**7))
        elif isinstance(design, str):
            if has_labels:
                raise InputError(f"`design={design}` cannot spread labels; use `observed`, or fit one group at a time.")
            row.setdefault("n", len(x))
        rows.append(row)
    return study_of(rows, swept_names(grid, cases), claims)


def _spread_like(x: Array, n: int) -> Array:
    """n of the sorted rows of x, at evenly spaced quantiles; some repeat if there are fewer than n."""
    return x[((np.arange(n) + 0.5) * len(x) / n).astype(int)]


def _one_noise_level(data: Observations, sigma: float) -> float:
    if data.weights_vary or not np.isfinite(sigma):
        raise InputError("This fit gives no single noise level for new x; give the study a `sigma`.")
    return sigma / float(np.max(data.scale))
