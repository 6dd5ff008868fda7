"""Letting each fit choose its own size, by an information criterion."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simstudy.errors import one_of
from simstudy.models.model import Batch, Fitter, Model, Setting
from simstudy.numerics.fits import Fits

_CHOSEN = ("prediction", "unit_variance", "multiplier", "rss", "q", "df", "status", "iterations")


def check_criterion(select: str | None) -> None:
    if select is not None:
        one_of("model.select", select, ["aic", "bic"])


def candidates(model: Any) -> list[Any]:
    """The models that a fit chooses among: only the model itself, unless it has `select`."""
    if not getattr(model, "select", None):
        return [model]
    return [replace(model, size=size, select=None) for size in range(model.least_size, int(model.size) + 1)]


def selecting(model: Model, sizes: list[int], fitters: list[Fitter], setting: Setting) -> Fitter:
    """Fit every size and keep the least n log(RSS/n) + k q: k = 2 for AIC, log n for BIC.

    The variance is the chosen model's own, as if no choice had been made. That is common practice, and
    what a study of coverage after selection is meant to expose.
    """
    price = 2.0 if getattr(model, "select", None) == "aic" else np.log(setting.n)
    return partial(_fit_and_choose, sizes, fitters, price)


def _fit_and_choose(sizes: list[int], fitters: list[Fitter], price: float, batch: Batch) -> Fits:
    y = batch.take(batch.y)
    count, n = y.shape
    round_off = 1e-28 * np.einsum("bn,bn->b", y, y) + 1e-300  # exact fits tie, and the smallest wins
    chosen: dict[str, Any] = {}
    least = np.full(count, np.inf)
    for size, fitter in zip(sizes, fitters, strict=True):
        fits = fitter(batch)
        score = np.where(fits.df >= 1, n * np.log(np.maximum(fits.rss, round_off)) + price * fits.q, np.inf)
        values = {name: getattr(fits, name) for name in _CHOSEN} | {"selected_size": np.full(count, size)}
        better = score < least
        least[better] = score[better]
        for name, value in values.items():
            value = np.broadcast_to(value, (count, *value.shape[1:]))
            if name in chosen:
                chosen[name][better] = value[better]
            else:
                chosen[name] = value.copy()
    return Fits(theta=np.empty((count, 0)), **chosen)
