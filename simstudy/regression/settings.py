"""Assembling a regression study from its settings."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from numbers import Real
from typing import Any, cast

import numpy as np

from simstudy.engine.cells import Cell, Workload
from simstudy.engine.describe import describe
from simstudy.engine.grids import Settings, swept_names, table_of_cells
from simstudy.engine.limits import check_memory
from simstudy.engine.streams import batch_size, globals_borrowed
from simstudy.engine.study import Study, split_seed
from simstudy.errors import InputError, number, unknown, whole
from simstudy.intervals.method import Method, Question
from simstudy.models.linear import LinearModel
from simstudy.models.selection import candidates, seconds_per_fit
from simstudy.numerics.arrays import Array
from simstudy.regression.designs import Given, as_points
from simstudy.regression.estimands import DEFAULTS, estimands_of
from simstudy.regression.mechanism import LARGEST, SMALLEST, Mechanism
from simstudy.regression.parts import BUILT_IN, Part, build_part
from simstudy.regression.recipe import Regression, ready
from simstudy.store.columns import digest

KEYS = (*BUILT_IN, "n", "sigma", "model_size", "domain", "points", *DEFAULTS, "seed")
_ALWAYS_SHOWN = (*BUILT_IN, "n", "sigma", "model_size")
_USUAL_POINTS = 1024  # about the most that `auto` takes
_DEFAULT_N, _DEFAULT_SIGMA = 500, 0.2


def regression_study(
    *,
    truth: Any = None,
    design: Any = None,
    noise: Any = None,
    model: Any = None,
    method: Any = None,
    n: int | None = None,
    sigma: float | None = None,
    model_size: float | None = None,
    domain: Any = None,
    points: Any = None,
    level: float | None = None,
    interval: str | None = None,
    parameters: bool | str | Sequence[str] | None = None,
    derive: Any = None,
    seed: int | None = None,
    grid: Any = None,
    cases: Mapping[str, Any] | None = None,
    claims: Any = (),
    **options: Any,
) -> Study:
    """A study of y = truth(x) + sigma · noise, fitted by a model and scored at points.

    Parameters
    ----------
    truth, design, noise, model, method
        Each is a name, a callable, or a mapping such as {"name": "magic", "C": 1.6}.
        The defaults are "sine", "midpoint", "normal", "fourier" and "delta".
    n, sigma, model_size
        The rows of a data set (500), the noise's standard deviation (0.2), and the model's size.
    domain
        [low, high], or one such pair per input. By default the truth's own.
    points
        Where the curve is scored: "auto" for integrals over the domain, "design", a count, or a list of x.
    level
        Of the intervals; 0.95.
    interval
        "confidence", the default, holds the mean; "prediction" holds a new observation.
    parameters
        Whose estimates are recorded: "auto" for a formula's or function's own, True, False, or a list of names.
    derive
        Functions of the parameters, as in {"half_life": "log(2)/k"}.
    seed
        Of the data. By default the run's.
    grid, cases
        The factors. Any setting, and any option such as "truth.C", can be one.
    claims
        What `Results.verdicts` judges.
    **options
        Options of the parts, as in **{"truth.C": 1.6}.

    Examples
    --------
    >>> import simstudy as ss
    >>> study = ss.regression_study(model_size=5, grid={"n": [50, 200]})
    >>> ss.run(study, reps=100, progress=False).summary()["n"].tolist()
    [50, 200]
    """
    given = {name: value for name, value in locals().items() if name in KEYS and value is not None}
    return study_of(table_of_cells(given | options, grid, cases), swept_names(grid, cases), claims)


def study_of(rows: Sequence[Settings], swept: Iterable[str], claims: Any = ()) -> Study:
    """The study with one cell per row of settings. The `swept` ones become columns."""
    shown = list(dict.fromkeys([*_ALWAYS_SHOWN, *(name for name in swept if name != "seed")]))
    parts: dict[Any, Part] = {}
    cells = [_cell(row, shown, parts) for row in rows]
    counts = Counter(map(_fit_of, cells))
    return Study.from_cells(
        "regression", [each if counts[_fit_of(each)] > 1 else _alone(each) for each in cells], claims
    )


def _fit_of(cell: Cell) -> tuple[Any, ...]:
    return cell.seed, cell.recipe.workload.data, cell.recipe.workload.fit


def _alone(cell: Cell) -> Cell:
    """A cell whose fits no other wants, so that they are not kept."""
    recipe = cast(Regression, cell.recipe)
    return replace(cell, recipe=replace(recipe, workload=replace(recipe.workload, fit=None)))


def _cell(row: Settings, shown: Sequence[str], known_parts: dict[Any, Part]) -> Cell:
    row, seed = split_seed({name: value for name, value in row.items() if value is not None})
    for name in row:
        if name not in (*KEYS, "case") and name.partition(".")[0] not in (*BUILT_IN, "derive"):
            raise unknown("key", name, KEYS)
    parts = {kind: _part(kind, row, known_parts) for kind in BUILT_IN}
    truth, design, noise, model, method = (part.value for part in parts.values())
    n = whole("n", row.get("n", len(design.x) if isinstance(design, Given) else _DEFAULT_N))
    sigma = number("sigma", describe(row.get("sigma", _DEFAULT_SIGMA)), least=0)
    if sigma and not SMALLEST <= sigma <= LARGEST:
        raise InputError(f"`sigma` must be 0 or lie between {SMALLEST:g} and {LARGEST:g}, not {sigma:g}; change units.")
    mechanism = Mechanism(truth, design, noise, _domain(row.get("domain"), truth, design), n, sigma)
    points = _points(row.get("points", "auto"), mechanism)

    data = {"n": n, "sigma": describe(sigma), "domain": describe(mechanism.domain.squeeze())}
    data |= parts["truth"].settings | parts["design"].settings | parts["noise"].settings
    settings = data | parts["model"].settings | parts["method"].settings
    settings["points"] = describe(
        points.squeeze(1) if isinstance(points, np.ndarray) and points.shape[1] == 1 else points
    )
    code = {role: each for part in parts.values() for role, each in part.code.items()}
    with globals_borrowed() if code else nullcontext():
        fitted = ready(model, mechanism, points)
    estimands, asked = estimands_of(row, fitted, len(mechanism.domain))
    # A default is no part of a cell's name, so that the name is the same whichever keys exist.
    settings |= {key: asked[key] for key, default in DEFAULTS.items() if asked[key] != default}
    functions = {f"model derive {name}": each for name, each in estimands.derive.items() if callable(each)}
    question = Question(
        fitted, n, len(mechanism.domain), bool(estimands.names), estimands.is_prediction, estimands.level
    )
    method.check(question)
    workload = _workload(mechanism, question, method, points, digest(data), bool(parts["method"].code or functions))
    if parts["design"].code or parts["noise"].code:
        # Any part of a batch draws the whole of it, which in Python can cost far more than the fits.
        has_slow_fits = workload.seconds is None or workload.seconds * workload.batch > 0.2
        workload = replace(workload, seconds=None, divisible=workload.divisible and has_slow_fits)
    if not isinstance(model, LinearModel):  # whose variances cost as much as its fit
        workload = replace(workload, fit=str(id(model)) if parts["model"].code else repr(model))
    factors = ({"case": row["case"]} if "case" in row else {}) | {name: (asked | settings).get(name) for name in shown}
    return Cell(
        factors, settings, Regression(mechanism, model, method, estimands, points, workload, code | functions), seed
    )


def _part(kind: str, row: Settings, known: dict[Any, Part]) -> Part:
    options = {name.partition(".")[2]: value for name, value in row.items() if name.startswith(kind + ".")}
    if kind == "model" and "model_size" in row:
        options["size"] = row["model_size"]
    key = kind, id(row.get(kind)), *((name, id(value)) for name, value in options.items())
    if key not in known:  # the rows of a grid hold the very same objects, and outlive this cache
        known[key] = build_part(kind, row.get(kind), options)
    return known[key]


def _domain(given: Any, truth: Any, design: Any) -> Array:
    inputs = getattr(truth, "least_inputs", 1)
    if isinstance(design, Given):
        x = as_points(design.x, "design.x")
        inputs = max(inputs, x.shape[1])
        if given is None and (not hasattr(truth, "domain") or hasattr(truth, "expr")):
            given = np.column_stack([x.min(axis=0), x.max(axis=0)])
    try:
        domain = np.array(getattr(truth, "domain", (0, 1)) if given is None else given, float)
    except (TypeError, ValueError):
        domain = np.empty(0)
    if domain.shape == (2,):
        domain = np.tile(domain, (inputs, 1))
    if domain.shape[1:] != (2,) or not (np.isfinite(domain).all() and (domain[:, 0] < domain[:, 1]).all()):
        raise InputError(
            f"`domain` must be [low, high] with low < high, or one such pair per input, not {describe(given)}."
        )
    if np.abs(domain).max() > LARGEST or np.ptp(domain, axis=1).min() < SMALLEST:
        raise InputError(f"`domain` must lie within ±{LARGEST:g} and be wider than {SMALLEST:g}; change units.")
    if len(domain) < inputs or len(domain) != getattr(truth, "inputs", len(domain)):
        raise InputError(
            f"The truth has {getattr(truth, 'inputs', inputs)} input(s) but the domain or design has {len(domain)}; "
            "`truth=formula` takes any number."
        )
    return domain


def _points(points: Any, mechanism: Mechanism) -> Any:
    if isinstance(points, str):
        if points not in ("auto", "design"):
            raise InputError(f"`points` must be auto, design, a count or a list of x, not {points!r}.")
        if points == "design" and mechanism.redrawn:
            raise InputError("`points=design` needs a fixed design; use `design=uniform`, or other points.")
        return points
    if isinstance(points, Real):
        return whole("points", points)
    x = as_points(points, "points")
    if x.shape[1] != len(mechanism.domain):
        raise InputError(f"Each of the `points` needs {len(mechanism.domain)} coordinate(s), not {x.shape[1]}.")
    return x


def _workload(
    mechanism: Mechanism, question: Question, method: Method, points: Any, data: str, is_python: bool
) -> Workload:
    """Cells of one sample size share their random numbers, so that any two can be compared in pairs."""
    n, inputs, model, models = question.n, question.inputs, question.model, candidates(question.model)
    batch = batch_size(n)
    p = model.parameter_count(inputs)
    if isinstance(points, str):
        m = n if points == "design" else _USUAL_POINTS
    else:
        m = points if isinstance(points, int) else len(points)
    is_smoother = isinstance(model, LinearModel) and not mechanism.redrawn
    prepared_bytes = 8 * ((n + m) * (p * len(models) if is_smoother else inputs + 1) + 3 * p * p)
    jacobians, scoring = 8 * (n + m + 8 * p) * (p + 4), 8 * m * (2 * batch + 300)
    what = f"A fit of {p:,} parameters to {n:,} rows, scored at {m:,} points,"
    check_memory(what, 3 * prepared_bytes + jacobians + scoring)
    seconds = seconds_per_fit(model, n, inputs, mechanism.redrawn, m)
    cost = method.cost(question, m)
    pace = None if is_python or seconds is None else seconds * cost
    divisible = not is_smoother or cost > 1
    return Workload(f"n={n}", data, batch, divisible, pace, prepared_bytes)
