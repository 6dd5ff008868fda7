"""`fit`: least squares on a user's own data."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError, number, whole
from simstudy.files.reading import FileOptions, load_table
from simstudy.fit.inference import Inference, refusal
from simstudy.fit.observations import Observations, PerRow, Weighting, observe
from simstudy.fit.predictors import WholeColumn
from simstudy.fit.result import Fit
from simstudy.fit.solving import solve
from simstudy.fit.specification import Request, on_rows, specify
from simstudy.intervals.method import Method, Question
from simstudy.models.mean_function import mean_function
from simstudy.models.model import Model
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
    weights: PerRow | None = None,
    sigma: PerRow | None = None,
    absolute_sigma: bool = False,
    method: Any = "delta",
    level: float = 0.95,
    max_iter: int | None = None,
    seed: int = 0,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Fit:
    """Fit a model to data by least squares.

    Parameters
    ----------
    model
        A formula such as "rate ~ Vm*conc/(K+conc)", in which a name that is no column is a parameter; a function
        f(x, a, b); or a built-in model such as "spline".
    data
        A DataFrame, a dict of columns, or a CSV, TSV, Excel or Parquet file.
    start, bounds
        By parameter name, as in {"K": 0.05} and {"K": (0, None)}. A missing start is searched for.
    x, y
        The columns of a function or a built-in model.
    model_size, domain
        Those of a built-in model. The domain is by default the range of x.
    where
        Selects rows, as in "state == 'treated'".
    weights, sigma
        A column, an expression, a number or an array; w = 1/sigma².
    absolute_sigma
        Whether sigma is the noise's standard deviation. By default only its ratios count.
    method
        How intervals are found: any method of a regression study, such as "delta", "profile", "hc3" or "bootstrap".
    level
        Of the intervals.
    max_iter
        Caps the solver's steps.
    seed
        Of a method that draws.
    sheet, decimal, encoding
        For a file that leaves them open.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import simstudy as ss
    >>> data = {"day": [1, 2, 3, 4, 5, 7], "demand": [8.3, 10.3, 19.0, 16.0, 15.6, 19.8]}
    >>> ss.fit("demand ~ A*(1 - exp(-k*day))", data).params.round(2)
       estimate   se  lower  upper
    A     19.14  2.5  12.21  26.07
    k      0.53  0.2  -0.03   1.09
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
    _check_method(method, specification.model, observations, level)
    question = Question(specification.model, *observations.x.shape)
    if method.cost(question, 1) != 1:  # so that random draws do not depend on the order of the rows
        observations = observations.sorted()

    curve = mean_function(specification.model, _domain(domain, observations), len(observations.y))
    solution = solve(curve, observations, method.rule(1.0), may_stop_early=max_iter is not None)
    curve, fits = solution.curve.starting_at(solution.fits.theta[0]), solution.fits

    notes = observations.notes + specification.notes + solution.notes
    result = Fit(
        specification.title, Inference(observations, specification.model, curve, fits, method, seed), level, notes
    )
    for warning in result.faults:
        log.warning(warning)
    return result


def _method(choice: Any, weighting: Weighting, absolute_sigma: bool) -> Method:
    method = build_part("method", choice, {}).value
    if absolute_sigma:
        if not hasattr(method, "scale"):
            raise InputError(
                "`absolute_sigma` needs `method=delta` or `profile`; the other methods measure the noise themselves."
            )
        method = replace(method, scale="known")
    if method.rule(1.0).scale == "known" and weighting.given is None:
        raise InputError("`absolute_sigma` needs `sigma`, the standard deviation of each row's noise.")
    return method


def _check_method(method: Method, model: Model, data: Observations, level: float) -> None:
    """It must give intervals for the curve, or at least for new observations."""
    if refusal(method, model, data, level=level):
        if error := refusal(method, model, data, level=level, is_prediction=True):
            raise error
        if data.root_weights is not None:
            raise InputError(f"Intervals by {method.title} take the rows as alike; drop `weights` and `sigma`.")


def _domain(given: Any, data: Observations) -> Array:
    """The ends (d, 2) of each input: as given, or those of the data."""
    if given is None or isinstance(data.predictors, WholeColumn):
        return np.column_stack([data.x.min(axis=0), data.x.max(axis=0)])
    error = InputError(f"`domain` must be [low, high] with low < high, or one such pair per input, not {given!r}.")
    try:
        domain = np.broadcast_to(np.array(given, float), (len(data.predictors.names), 2))
    except (TypeError, ValueError):
        raise error from None
    if not (np.isfinite(domain).all() and (domain[:, 0] < domain[:, 1]).all()):
        raise error
    return domain
