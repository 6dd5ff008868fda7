"""`fit`: least squares on a user's own data."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError, number, whole
from simstudy.files.reading import FileOptions, load_table
from simstudy.fit.observations import Observations, Weighting, observe
from simstudy.fit.predictors import WholeColumn
from simstudy.fit.result import Fit
from simstudy.fit.solving import solve
from simstudy.fit.specification import Request, on_rows, specify
from simstudy.intervals.delta import Delta
from simstudy.intervals.method import Method, Question
from simstudy.models.mean_function import mean_function
from simstudy.numerics.arrays import Array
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
    level = number("level", level, above=0, below=1)
    seed = whole("seed", seed, least=0)
    if max_iter is not None:
        max_iter = whole("max_iter", max_iter)
    if isinstance(start, pd.Series):
        start = start.to_dict()
    request = Request(model, x, y, start, bounds, model_size, max_iter)
    weighting = Weighting(weights, sigma)
    method = _method(method, weighting, absolute_sigma)

    table = load_table(data, request.possible_columns, FileOptions(sheet, decimal, encoding))
    specification = on_rows(specify(request, table), table, where)
    observations = observe(table, specification.response, specification.predictors, weighting, where)
    question = Question(
        specification.model, len(observations.y), observations.x.shape[1], has_targets=True, level=level, is_fit=True
    )
    method.check(question)
    if method.cost(question, 1) > 1:  # so that random draws do not depend on the order of the rows
        observations = observations.sorted()

    shape = mean_function(specification.model, _domain(domain, observations), len(observations.y))
    solution = solve(shape, observations, method.rule(1.0), may_stop_early=max_iter is not None)
    shape, fits = solution.shape.starting_at(solution.fits.theta[0]), solution.fits

    notes = observations.notes + specification.notes + solution.notes
    result = Fit(specification.title, observations, shape, fits, method, level, notes, seed)
    for warning in result.warnings:
        log.warning(warning)
    return result


def _method(choice: Any, weighting: Weighting, absolute_sigma: bool) -> Method:
    method = build_part("method", choice, {}).value
    if absolute_sigma:
        if not isinstance(method, Delta):
            raise InputError("`absolute_sigma` needs `method=delta`; the other methods measure the noise themselves.")
        method = replace(method, scale="known")
    if method.rule(1.0).scale == "known" and weighting.given is None:
        raise InputError("`absolute_sigma` needs `sigma`, the standard deviation of each row's noise.")
    return method


def _domain(given: Any, data: Observations) -> Array:
    """The ends (d, 2) of each input: as given, or those of the data."""
    if given is None or isinstance(data.predictors, WholeColumn):
        return np.column_stack([data.x.min(axis=0), data.x.max(axis=0)])
    refusal = InputError(f"`domain` must be [low, high] with low < high, or one such pair per input, not {given!r}.")
    try:
        domain = np.broadcast_to(np.array(given, float), (len(data.predictors.names), 2))
    except (TypeError, ValueError):
        raise refusal from None
    if not (np.isfinite(domain).all() and (domain[:, 0] < domain[:, 1]).all()):
        raise refusal
    return domain
