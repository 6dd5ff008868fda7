"""`fit`: least squares on a user's own data."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from simstudy.audit.files import FileOptions, load_table
from simstudy.audit.fitted import Fit
from simstudy.audit.observations import Observations, Weighting, observe
from simstudy.audit.shapes import bind, shape_of
from simstudy.audit.solving import solve
from simstudy.audit.specification import Request, specify
from simstudy.errors import InputError, number, whole
from simstudy.models.bases import Basis
from simstudy.models.model import Batch
from simstudy.numerics.arrays import Array
from simstudy.regression.methods import Delta, Method
from simstudy.regression.parts import build_part

log = logging.getLogger("simstudy")


def fit(
    model: Any,
    data: Any,
    start: Mapping[str, float] | None = None,
    *,
    x: str | Sequence[str] | None = None,
    y: str | None = None,
    model_size: float | None = None,
    domain: Any = None,
    bounds: Mapping[str, Sequence[float | None]] | None = None,
    where: str | None = None,
    weights: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    method: Any = "delta",
    level: float = 0.95,
    max_iter: int | None = None,
    seed: int = 0,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Fit:
    """Fit a model to data, which are a DataFrame, a dict of columns, or a CSV, TSV, Excel or Parquet file.

    model: a formula such as "rate ~ Vm*conc/(K+conc)", in which a name that is no column is a parameter;
        a function f(x, a, b); or a built-in model such as "spline", of `model_size` on `domain`.
        For the last two, `x` and `y` name the columns.
    start, bounds: by parameter name, as in {"K": 0.05} and {"K": (0, None)}. A missing start is searched for.
    where: selects rows, as in "state == 'treated'".
    weights, sigma: a column, an expression, a number or an array. They count only relative to each other,
        unless `absolute_sigma` says that sigma is the noise's standard deviation.
    method: "delta", "hc0", "hc3" or "bootstrap", which draws from `seed`.
    sheet, decimal, encoding: for a file that leaves them open.
    """
    level, seed = number("level", level, above=0, below=1), whole("seed", seed, least=0)
    options = {"size": model_size, "max_iter": None if max_iter is None else whole("max_iter", max_iter)}
    start = start.to_dict() if isinstance(start, pd.Series) else start
    request = Request(model, x, y, start, bounds, {key: each for key, each in options.items() if each is not None})
    weighting = Weighting(weights, sigma)
    variance = _method(method, weighting, absolute_sigma)
    table = load_table(data, request.words, FileOptions(sheet, decimal, encoding))
    specification = specify(request, table)
    observations = observe(table, specification.response, specification.predictors, weighting, where)
    if variance.fits_per_replicate > 1:
        observations = observations.sorted()

    shape = shape_of(specification.model, _domain(domain, observations), len(observations.y))
    if not (shape.takes_start or isinstance(shape.model, Basis) or np.ptp(shape.domain, axis=1).all()):
        raise InputError("A built-in model needs predictors that vary; drop the one that is constant.")
    solution = solve(shape, observations, variance.rule(1.0), may_stop_early=max_iter is not None)
    shape, fits = solution.shape.starting_at(solution.fits.theta[0]), solution.fits
    if variance.fits_per_replicate > 1:
        fitter = bind(shape.model, shape.domain, observations, observations.x[:1], variance.rule(1.0))
        batch = Batch(observations.y[None], lambda _: np.random.default_rng(seed), start=fits.theta[0], detail=True)
        fits = replace(variance.wrap(fitter, observations.root_weights)(batch), status=fits.status)

    notes = (*observations.notes, *specification.notes, *filter(None, [solution.note]))
    result = Fit(specification.title, observations, shape, fits, variance, level, notes)
    for warning in result.warnings:
        log.warning(warning)
    return result


def _method(choice: Any, weighting: Weighting, absolute_sigma: bool) -> Method:
    method = build_part("method", choice, {}).value
    if absolute_sigma and not isinstance(method, Delta):
        raise InputError("`absolute_sigma` needs `method=delta`; the other methods measure the noise themselves.")
    method = replace(method, scale="known") if absolute_sigma else method
    if method.rule(1.0).scale == "known" and weighting.given is None:
        raise InputError("`absolute_sigma` needs `sigma`, the standard deviation of each row's noise.")
    return method


def _domain(given: Any, data: Observations) -> Array:
    if given is None:
        return np.column_stack([data.x.min(axis=0), data.x.max(axis=0)])
    try:
        domain = np.broadcast_to(np.array(given, float), (data.x.shape[1], 2))
    except (TypeError, ValueError):
        domain = np.zeros((1, 2))
    if not (np.isfinite(domain).all() and (domain[:, 0] < domain[:, 1]).all()):
        raise InputError(f"`domain` must be [low, high] with low < high, or one such pair per input, not {given!r}.")
    return domain
