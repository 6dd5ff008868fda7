"""Running an audit: choose the points, check the residuals, and refit on the engine."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simstudy.api.running import execute, prepare
from simstudy.audit.audited import Audit, Targets
from simstudy.audit.checks import Residuals, check_residuals
from simstudy.audit.fitted import Fit
from simstudy.audit.function import Function
from simstudy.audit.noises import noise_like
from simstudy.audit.observations import Observations
from simstudy.audit.quantities import Computed, Parameters, Points, Quantity, derived
from simstudy.audit.refits import Refits
from simstudy.audit.shapes import bind
from simstudy.engine.backends import Resources
from simstudy.engine.cells import Cell, Needs
from simstudy.engine.limits import check_memory
from simstudy.engine.streams import batch_size
from simstudy.engine.study import Study
from simstudy.errors import InputError, number, whole
from simstudy.models.linear import OnDesign
from simstudy.models.selection import candidates
from simstudy.numerics.arrays import Array

_CURVE_POINTS, _DEFAULT_POINTS = 30, 5


@dataclass(frozen=True)
class Plan:
    """The arguments of `Fit.audit` that its result depends on."""

    reps: int
    at: Any
    derive: Any
    noise: Any
    level: float
    within: float | None
    seed: int

    @property
    def margin(self) -> float:
        """By default an interval may miss 40% more or less often than it says, and 5 points at most."""
        if self.within is None:
            return min(0.05, round(0.4 * (1 - self.level), 12))
        return number("within", self.within, above=0, below=1)


def audit(fit: Fit, plan: Plan, n_jobs: int, progress: bool) -> Audit:
    reps, margin, resources = whole("reps", plan.reps, least=2), plan.margin, Resources(n_jobs)
    _check_auditable(fit)
    data, shape, known_scale = fit.data.sorted(), fit.shape, fit.rule.scale == "known"
    residuals = _residuals(fit, data)
    noise = noise_like(plan.noise, residuals, fit.sigma, known_scale)
    usual = _spread(data.x, _DEFAULT_POINTS if data.predictors.columns else 0)
    at = usual if plan.at is None else _given_points(fit, plan.at)
    curve = _curve_points(fit, data, at)

    if shape.chooser and plan.derive:
        raise InputError("With `select` the parameters change from refit to refit; fix the size to audit `derive`.")
    parameters = () if shape.chooser else shape.names
    functions = derived(plan.derive, shape, fit.fits)
    quantities: list[Quantity] = [Parameters(shape)] if parameters else []
    quantities += functions.values()
    points = Points(shape, np.vstack([at, curve]))
    estimate, se = np.hstack([fit.estimates(each) for each in (*quantities, points)])
    check_memory(f"An audit of {reps:,} refits", 24 * reps * (2 * len(estimate) + 3))

    model = shape.for_refits(fit.theta)
    code = {name: each.function for name, each in functions.items() if isinstance(each, Computed)}
    code |= {"the model": model.function} if isinstance(model, Function) else {}
    recipe = Refits(
        model=model,
        domain=shape.domain,
        data=data,
        method=fit.method,
        start=None if shape.chooser else fit.theta,
        signal=residuals.fitted,
        noise=noise,
        quantities=tuple(replace(each, forgiving=True) if isinstance(each, Computed) else each for each in quantities),
        points=points.x,
        shown=len(at),
        truth=estimate,
        level=plan.level,
        needs=_needs(fit, model, len(points.x), is_python=bool(code)),
        code=code,
    )
    study = Study.from_cells("audit", [Cell({}, {"audit": fit.title}, recipe)])
    invocation = prepare(study, reps, whole("seed", plan.seed, least=0), None, resources)
    (replicates,) = execute(invocation, progress).store.read("replicates", invocation.plan.jobs).values()

    labels = [*parameters, *functions, *data.predictors.describe(at)]
    kinds = ["parameter"] * len(parameters) + ["derived"] * len(functions) + ["point"] * len(at)
    targets = Targets(labels, kinds, estimate, se, at, curve)
    checks = check_residuals(residuals, known_scale)
    return Audit(fit, targets, replicates, tuple(checks), noise.words, plan.level, margin, plan.seed)


def _check_auditable(fit: Fit) -> None:
    if not fit.has_intervals:
        raise InputError("The fit did not converge, so it has no intervals to audit; try another start or model.")
    if fit.rule.scale != "known" and not (
        fit.df > 1e-6 and fit.rss > 1e-26 * np.sum((fit.data.y * fit.data.scale) ** 2)
    ):
        raise InputError(
            "The model fits exactly, which leaves no noise to simulate; give `sigma` and `absolute_sigma`."
        )


def _residuals(fit: Fit, data: Observations) -> Residuals:
    """A penalised fit takes only a share of some directions; those it takes a tenth of count as fitted."""
    fitted, gradients = fit.shape.evaluate(fit.theta, data.x)
    assert fit.fits.detail
    fitter = bind(fit.shape.model, fit.shape.domain, data, data.x[:1], fit.rule) if fit.shape.is_penalised else None
    if isinstance(fitter, OnDesign):
        _, shares, directions = np.linalg.svd(fitter.smoother.hat_basis, full_matrices=False)
        span = directions[shares**2 > 0.1]
    else:
        scaled = gradients * data.scale / fit.fits.detail.column_scale[0][:, None]
        span = np.linalg.svd(scaled, full_matrices=False)[2][: round(fit.rank)]
    values = (data.y - fitted) * data.scale
    return Residuals(data, np.array(fitted), values - span @ values @ span, span)


def _given_points(fit: Fit, at: Any) -> Array:
    predictors = fit.data.predictors
    x = predictors.read(predictors.new_table(at, "at"))
    if not len(x) or np.isnan(x).any():
        raise InputError("`at` must give at least one point, with no missing value.")
    if not (finite := _is_finite(fit, x)).all():
        raise InputError(f"The model is not finite at {predictors.describe(x[~finite])[0]}; leave that point out.")
    return x


def _is_finite(fit: Fit, x: Array) -> np.ndarray:
    values, gradients = fit.shape.evaluate(fit.theta, x)
    return np.isfinite(values) & np.isfinite(gradients).all(axis=0)


def _spread(x: Array, count: int) -> Array:
    """At most `count` distinct rows of the sorted x, evenly by rank."""
    distinct = x[np.r_[True, np.diff(x, axis=0).any(axis=1)]]
    return distinct[np.linspace(0, len(distinct) - 1, min(count, len(distinct))).round().astype(int)]


def _curve_points(fit: Fit, data: Observations, at: Array) -> Array:
    """For one input, points from end to end of the data and `at`: half evenly spaced, half where the data are.

    For several inputs or for labels, some of the data's own rows.
    """
    x = _spread(data.x, _CURVE_POINTS)
    if x.shape[1] == 1 and not data.predictors.labelled:
        ends, half = np.r_[x[:, 0], at[:, 0]], _CURVE_POINTS // 2
        like_data = np.interp(np.linspace(0, len(x) - 1, half + 2)[1:-1], np.arange(len(x)), x[:, 0])
        x = np.unique(np.r_[np.linspace(ends.min(), ends.max(), half), like_data])[:, None]
    return x[_is_finite(fit, x)]


def _needs(fit: Fit, model: Any, points: int, is_python: bool) -> Needs:
    """The batch depends on n alone, so that audits by different methods see the same data."""
    n, inputs = fit.data.x.shape
    batch = batch_size(n)
    seconds = [each.seconds_per_fit(n, inputs, False) for each in candidates(model)]
    pace = None if is_python or None in seconds else (sum(seconds) + 3e-8 * points) * fit.method.fits_per_replicate
    return Needs("audit", "audit", batch, divisible=pace is None or pace * batch > 0.05, seconds=pace)
