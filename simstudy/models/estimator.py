"""Any scikit-learn-style estimator as a model. It predicts, but gives no variance of its own."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.models.model import Batch, Curve, Fitter, Model, Setting
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import CONVERGED, NOT_FINITE, Fits
from simstudy.numerics.quadrature import Quadrature, fine_enough
from simstudy.user_code import deep_copy, failure_text, warning_text

_POINTS_AT_ONCE = 2**14  # a kernel method holds n numbers for each


@dataclass(frozen=True)
class Estimator(Model):
    """Each replicate fits its own copy of `estimator`, by `fit(X, y)`, and scores `predict(X)`.

    A classifier is scored on the mean of its `predict_proba(X)`, which for classes 0 and 1 is the probability of 1.
    """

    estimator: Any

    def __post_init__(self) -> None:
        if self._is_classifier and not hasattr(self.estimator, "predict_proba"):
            raise InputError(
                f"`{type(self.estimator).__name__}` is a classifier without `predict_proba`, and labels do not "
                "estimate the truth; use one that gives probabilities."
            )

    @property
    def _is_classifier(self) -> bool:
        try:
            return bool(self.estimator.__sklearn_tags__().estimator_type == "classifier")
        except AttributeError:
            return getattr(self.estimator, "_estimator_type", None) == "classifier"

    def _predict(self, x: Array, y: Array, points: Array) -> Array:
        fitted = deep_copy(self.estimator)
        has_probabilities = hasattr(fitted, "predict_proba")
        if has_probabilities and np.abs(y - y.round()).max() < 1e-9:
            y = y.round() + 0.0  # truth + noise gives whole numbers only to round-off
        fitted.fit(x.copy(), y.copy())
        stretches = [points[first : first + _POINTS_AT_ONCE].copy() for first in range(0, len(points), _POINTS_AT_ONCE)]
        if not has_probabilities:
            return np.concatenate([np.ravel(fitted.predict(each)) for each in stretches])
        chances = np.concatenate([np.asarray(fitted.predict_proba(each), float) for each in stretches])
        return chances if chances.ndim == 1 else chances @ np.asarray(getattr(fitted, "classes_", (0, 1)), float)

    def parameter_count(self, inputs: int) -> int:
        return 0

    @property
    def has_jacobian(self) -> bool:
        return False

    def quadrature(self, truth: Curve, domain: Array) -> Quadrature:
        return fine_enough(lambda x: truth(x)[None], domain, 512 if len(domain) == 1 else 1)

    def bind(self, setting: Setting) -> Fitter:
        return partial(self._fit, setting)

    def _fit(self, setting: Setting, batch: Batch) -> Fits:
        count = len(batch.wanted)
        prediction = np.full((count, len(setting.points)), np.nan)
        failure, warning = np.full(count, None), np.full(count, None)
        for index, row in enumerate(batch.wanted):
            x: Any = setting.x if batch.x is None else batch.x[row % len(batch.x)]
            # With `random_state=None`, scikit-learn draws from the global generator.
            np.random.seed(batch.rng(f"estimator {row}").integers(2**32, size=4))
            with warnings.catch_warnings(record=True, action="always") as log:
                try:
                    prediction[index] = self._predict(x, batch.y[row], setting.points)
                except (Exception, SystemExit) as error:
                    failure[index] = failure_text(error)
            warning[index] = warning_text(log)
        unknown = np.full(count, np.nan)
        return Fits(
            theta=np.empty((count, 0)),
            prediction=prediction,
            unit_variance=np.full((1, len(setting.points)), np.nan),
            multiplier=unknown,
            rss=unknown,
            q=unknown,
            df=unknown,
            status=np.where(np.isfinite(prediction).all(axis=1), CONVERGED, NOT_FINITE),
            iterations=np.zeros(count, np.int64),
            failure=failure,
            warning=warning if warning.any() else None,
        )
