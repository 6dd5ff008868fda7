"""Any scikit-learn-style estimator as a model. It predicts, but has no derivatives."""

import inspect
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.models.model import Batch, Curve, Fitter, Model, Setting
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import CONVERGED, NOT_FINITE, Detail, Fits
from simstudy.numerics.quadrature import Quadrature, fine_enough
from simstudy.user_code import deep_copy, failure_text, seed_globals, warning_text

_POINTS_AT_ONCE = 2**14  # a kernel method holds n numbers for each


@dataclass(frozen=True)
class Estimator(Model):
    """Each replicate fits its own copy of `estimator`, by `fit(X, y)`, and scores `predict(X)`.

    A classifier is scored on the mean of its `predict_proba(X)`, which for classes 0 and 1 is the probability of 1.
    """

    estimator: Any
    with_std: bool = False  # the fits' variances are those of `predict(X, return_std=True)`

    def __post_init__(self) -> None:
        if self.is_classifier and not hasattr(self.estimator, "predict_proba"):
            raise InputError(
                f"`{type(self.estimator).__name__}` is a classifier without `predict_proba`, and labels do not "
                "estimate the truth; use one that gives probabilities."
            )

    @property
    def is_classifier(self) -> bool:
        try:
            return bool(self.estimator.__sklearn_tags__().estimator_type == "classifier")
        except AttributeError:
            return getattr(self.estimator, "_estimator_type", None) == "classifier"

    @property
    def offers_std(self) -> bool:
        """scikit-learn's wrappers take any keyword, but of them only a pipeline hands back a pair."""
        last = self.estimator
        while getattr(last, "steps", None) and hasattr(last, "named_steps"):
            last = last.steps[-1][1]
        taken = inspect.signature(last.predict).parameters
        takes_any = any(each.kind == each.VAR_KEYWORD for each in taken.values())
        return "return_std" in taken or (takes_any and not type(last).__module__.startswith("sklearn."))

    def unseeded(self) -> "Estimator":
        """With every `random_state` unset, so that each fit draws from its own stream."""
        copied = deep_copy(self.estimator)
        if hasattr(copied, "get_params") and hasattr(copied, "set_params"):
            seeds = [name for name in copied.get_params() if name.rpartition("__")[2] == "random_state"]
            copied.set_params(**dict.fromkeys(seeds))
        elif hasattr(copied, "random_state"):
            copied.random_state = None
        return replace(self, estimator=copied)

    def _trained(self, x: Array, y: Array) -> Any:
        fitted = deep_copy(self.estimator)
        if hasattr(fitted, "predict_proba") and np.abs(y - y.round()).max() < 1e-9:
            y = y.round() + 0.0  # truth + noise gives whole numbers only to round-off
        fitted.fit(x.copy(), y.copy())
        return fitted

    def _trained_once(self, x: Array, y: Array, batch: Batch, row: int, log: list[warnings.WarningMessage]) -> Any:
        """Cells that share a fit each get its warnings, and a copy of their own, since predicting may change it."""
        # With `random_state=None`, scikit-learn draws from the global generator.
        training, predicting = batch.rng(f"estimator {row}").integers(2**32, size=(2, 10))
        if batch.solved and row in batch.solved:
            fitted, log[:] = batch.solved[row]
            fitted = deep_copy(fitted)
        else:
            seed_globals(training)
            fitted = self._trained(x, y)
            if batch.solved is not None:
                with suppress(Exception):  # one that cannot be copied is fitted again
                    batch.solved[row] = deep_copy(fitted), log[:]
        seed_globals(predicting)
        return fitted

    def _predict(self, fitted: Any, points: Array) -> Array:
        """The predictions and their standard deviations (2, m), which are NaN unless asked for."""
        found = np.full((2, len(points)), np.nan)
        for first in range(0, len(points), _POINTS_AT_ONCE):
            x, out = points[first : first + _POINTS_AT_ONCE].copy(), found[:, first : first + _POINTS_AT_ONCE]
            if self.with_std:
                pair = fitted.predict(x, return_std=True)
                if not isinstance(pair, tuple | list) or len(pair) != 2:
                    raise ValueError("predict(X, return_std=True) must return the predictions and their std")
                out[0], out[1] = map(np.ravel, pair)
                if not (out[1] >= 0).all():
                    raise ValueError("predict(X, return_std=True) gave a std that is negative or NaN")
            elif hasattr(fitted, "predict_proba"):
                chances = np.asarray(fitted.predict_proba(x), float)
                out[0] = (
                    chances if chances.ndim == 1 else chances @ np.asarray(getattr(fitted, "classes_", (0, 1)), float)
                )
            else:
                out[0] = np.ravel(fitted.predict(x))
        return found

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
        """Rows of weight 0 are left out. The detail holds only y less the prediction, at those rows too."""
        count = len(batch.wanted)
        prediction, std = np.full((2, count, len(setting.points)), np.nan)
        residuals = np.full((count, batch.y.shape[1] if batch.detail else 0), np.nan)
        failure, warning = np.full(count, None), np.full(count, None)
        for index, row in enumerate(batch.wanted):
            x: Any = setting.x if batch.x is None else batch.x[row % len(batch.x)]
            kept = slice(None) if batch.root_weights is None else batch.root_weights[row] > 0
            with warnings.catch_warnings(record=True, action="always") as log:
                try:
                    fitted = self._trained_once(x[kept], batch.y[row, kept], batch, row, log)
                    found = self._predict(fitted, setting.points)
                    if batch.detail:
                        residuals[index] = batch.y[row] - self._predict(fitted, x)[0]
                    prediction[index], std[index] = found
                except (Exception, SystemExit) as error:
                    failure[index] = failure_text(error)
            warning[index] = warning_text(log)
        unknown, no_parameters = np.full(count, np.nan), np.empty((count, 0))
        no_root = np.empty((count, 0, 0)), np.zeros(count, np.int64), no_parameters
        return Fits(
            theta=no_parameters,
            prediction=prediction,
            unit_variance=std**2 if self.with_std else std[:1],
            multiplier=unknown,
            detail=Detail(residuals, np.full(residuals.shape, np.nan), *no_root) if batch.detail else None,
            rss=unknown,
            q=unknown,
            df=unknown,
            status=np.where(np.isfinite(prediction).all(axis=1), CONVERGED, NOT_FINITE),
            iterations=np.zeros(count, np.int64),
            failure=failure,
            warning=warning if warning.any() else None,
        )
