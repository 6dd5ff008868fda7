"""Trial fits of a cell, to data that are the same for every seed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simstudy.models import selection
from simstudy.models.linear import LinearModel
from simstudy.models.model import Batch, Fitter, Model, Setting
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import NOT_FINITE
from simstudy.regression.mechanism import Mechanism

_VALUES_AT_ONCE = 2**22


class Trial(NamedTuple):
    """The P usable fits, at m points."""

    errors: Array  # (P, m) prediction less truth
    unit_variance: Array  # (P or 1, m)
    limits: Array  # (P,) an interval covers where error² ≤ limit · unit variance


@dataclass(frozen=True)
class Pilot:
    mechanism: Mechanism
    model: Model
    setting: Setting

    @property
    def is_smoother(self) -> bool:
        is_linear = isinstance(self.model, LinearModel) and not self.model.select
        return is_linear and self.setting.x is not None

    @cached_property
    def fitter(self) -> Fitter:
        """The one that predicts at the setting's points."""
        return selection.bind(self.model, self.setting)

    def draw(self, noise: Array) -> Batch:
        """A data set for each of `noise` (P,), which is 1 for the study's noise and 0 for none."""
        rng, design = np.random.default_rng(1), self.setting.x
        inputs = self.mechanism.draw_design(rng, len(noise)) if design is None else design
        y = self.mechanism.signal(inputs) + noise[:, None] * self.mechanism.draw_noise(rng, len(noise), inputs)
        return Batch(y, x=inputs if design is None else None, lean=True)

    def fit(self, x: Array, truth: Array, batch: Batch) -> Trial:
        """The batch's fits at x (m, d), where the truth (m,) is known."""
        predictions, variances = [], []
        for points in np.array_split(x, 1 + len(x) * self._values_per_point() // _VALUES_AT_ONCE):
            fits = selection.bind(self.model, replace(self.setting, points=points))(batch)
            predictions.append(fits.prediction)
            variances.append(fits.unit_variance)
        errors, unit = np.hstack(predictions) - truth, np.hstack(variances)
        ok = (fits.status != NOT_FINITE) & (np.abs(errors).max(axis=1) < 1e100)
        limits = fits.multiplier * self.setting.rule.quantile(fits.df) ** 2
        return Trial(errors[ok], unit if len(unit) == 1 else unit[ok], limits[ok])

    def _values_per_point(self) -> int:
        """What a fitter holds for each point: a linear model's basis, and for a sandwich its weights on y."""
        if not isinstance(self.model, LinearModel):
            return 0
        sandwich = 0 if self.setting.rule.leverage_power is None else min(self.mechanism.n, 4096)
        models = selection.candidates(self.model)
        held = sum(each.parameter_count(len(self.mechanism.domain)) + sandwich for each in models)
        return held if len(models) == 1 else held // 4  # binding many sizes again for each stretch is slow


def overlap(predictions: Array, weights: Array) -> float:
    """tr Σ² / (tr Σ)², for the covariance Σ of the curves that predictions (P, m) are a sample of.

    It is 1/k if they vary equally in k directions. The estimate of tr Σ² is Himeno and Yamada's (2014),
    which is unbiased whatever the tails.
    """
    predictions = predictions[np.isfinite(predictions).all(axis=1)]
    count = len(predictions)
    if count < 8:
        return np.nan
    centred = (predictions - predictions.mean(axis=0)) * np.sqrt(weights)
    if not centred.any():
        return np.nan
    centred /= np.abs(centred).max()
    gram = centred @ centred.T
    squares, trace, fourth = np.sum(gram**2), np.trace(gram), np.sum(np.diag(gram) ** 2)
    top = (count - 1) * (count - 2) * squares + trace**2 - count * (count - 1) * fourth
    bottom = 2 * squares + (count**2 - 3 * count + 1) * trace**2 - count * (count - 1) * fourth
    return float(min(top / bottom, 1)) if top > 0 and bottom > 0 else np.nan
