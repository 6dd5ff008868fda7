"""Letting each fit choose its own size, by an information criterion."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simstudy.errors import one_of
from simstudy.models.model import Batch, Fitter, Setting
from simstudy.numerics.fits import Detail, Fits

_CHOSEN = ("prediction", "unit_variance", "multiplier", "rss", "q", "df", "status", "iterations")


def check_criterion(select: str | None) -> None:
    if select is not None:
        one_of("model.select", select, ["aic", "bic"])


def candidates(model: Any) -> list[Any]:
    """The models that a fit chooses among: only the model itself, unless it has `select`."""
    if not model.select:
        return [model]
    return [replace(model, size=size, select=None) for size in range(model.least_size, int(model.size) + 1)]


def seconds_per_fit(model: Any, n: int, inputs: int, redrawn: bool, points: int) -> float | None:
    """A rough guess at fitting every candidate and predicting at the points; None if they run as Python code."""
    seconds = [each.seconds_per_fit(n, inputs, redrawn) for each in candidates(model)]
    return None if None in seconds else sum(seconds) + 4e-9 * points


def bind(model: Any, setting: Setting) -> Fitter:
    """The model's fitter. With `select`, it fits every size and keeps the least n log(RSS/n) + k q,
    where k is 2 for AIC and log n for BIC.

    The variance is the chosen model's own, as if no choice had been made. That is common practice, and
    what a study of coverage after selection is meant to expose.
    """
    if not model.select:
        return model.bind(setting)
    options = candidates(model)
    return partial(
        _fit_and_choose, [each.size for each in options], [each.bind(setting) for each in options], model.select
    )


def _fit_and_choose(sizes: list[int], fitters: list[Fitter], criterion: str, batch: Batch) -> Fits:
    y = batch.take(batch.y)
    count, n = len(y), batch.observed
    price = 2.0 if criterion == "aic" else np.log(n)
    round_off = 1e-28 * np.einsum("bn,bn->b", y, y) + 1e-300  # exact fits tie, and the smallest wins
    chosen: dict[str, Any] = {}
    least = np.full(count, np.inf)
    for size, fitter in zip(sizes, fitters, strict=True):
        fits = fitter(batch)
        score = np.where(fits.df >= 1, n * np.log(np.maximum(fits.rss, round_off)) + price * fits.q, np.inf)
        values = {name: getattr(fits, name) for name in _CHOSEN} | {"selected_size": np.full(count, size)}
        if fits.detail:
            values |= {"residuals": fits.detail.residuals, "leverage": fits.detail.leverage}
        better = score < least
        least[better] = score[better]
        for name, value in values.items():
            value = np.broadcast_to(value, (count, *value.shape[1:]))
            if name in chosen:
                chosen[name][better] = value[better]
            else:
                chosen[name] = value.copy()
    no_parameters, detail = np.empty((count, 0)), None
    if batch.detail:
        no_root = np.empty((count, 0, 0)), np.zeros(count, np.int64), no_parameters
        detail = Detail(chosen.pop("residuals"), chosen.pop("leverage"), *no_root)
    return Fits(theta=no_parameters, detail=detail, **chosen)
