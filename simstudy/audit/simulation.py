"""Running an audit: choose the points, check the residuals, and refit under the assumed noise and the suspected one."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from simstudy.api.running import execute, prepare
from simstudy.audit.checks import check_residuals
from simstudy.audit.experiment import experiment_of
from simstudy.audit.noises import Noise, noise_like
from simstudy.audit.points import curve_points, table_points
from simstudy.audit.refits import Refits
from simstudy.audit.residuals import deciding_rows, residuals_of
from simstudy.audit.result import Audit, Stress, Targets
from simstudy.audit.suspects import evened, suspected_noise
from simstudy.engine.backends import Resources
from simstudy.engine.cells import Cell, Workload
from simstudy.engine.limits import check_memory
from simstudy.engine.streams import batch_size
from simstudy.engine.study import Study
from simstudy.errors import InputError, number, whole
from simstudy.fit.result import Fit
from simstudy.intervals.delta import Delta
from simstudy.intervals.method import Question
from simstudy.models.function import Function
from simstudy.models.selection import seconds_per_fit
from simstudy.models.targets import Computed, Parameters, Points, Quantity, derived
from simstudy.store.columns import Columns

_STRESS_REPS = 500  # under the suspected noise: 0.90 is then over three standard errors from both 0.85 and 0.95


@dataclass(frozen=True)
class AuditOptions:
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


def audit(fit: Fit, plan: AuditOptions, n_jobs: int, progress: bool) -> Audit:
    reps, seed = whole("reps", plan.reps, least=2), whole("seed", plan.seed, least=0)
    margin, resources = plan.margin, Resources(n_jobs)
    _check_auditable(fit, plan)
    residuals = residuals_of(fit)
    data, shape, known_scale = residuals.data, fit.shape, fit.rule.scale == "known"
    experiment = experiment_of(fit, residuals)
    noise = noise_like(plan.noise, residuals, experiment.nearest, fit.sigma, known_scale)
    at = table_points(fit, data, plan.at)
    curve = curve_points(fit, data, at)

    parameters = () if shape.chooser else shape.names
    functions = derived(plan.derive, shape, fit.fits)
    quantities: list[Quantity] = [Parameters(shape)] if parameters else []
    quantities += functions.values()
    points = Points(shape, np.vstack([at, curve]))
    estimate, se = np.hstack([fit.estimates(each) for each in (*quantities, points)])
    check_memory(f"An audit of {reps:,} refits", 24 * reps * (2 * len(estimate) + 3))

    model = shape.for_refits(fit.theta)
    code = _users_code(model, functions)
    recipe = Refits(
        model=model,
        domain=shape.domain,
        data=experiment.data,
        method=fit.method,
        start=None if shape.chooser else fit.theta,
        signal=experiment.signal,
        noise=noise,
        weigh=experiment.weigh,
        quantities=tuple(quantities),
        points=points.x,
        shown=len(at),
        truth=estimate,
        level=plan.level,
        workload=_workload(fit, model, len(points.x), bool(code), experiment.weigh is not None),
        code=code,
    )
    run = partial(_run, title=fit.title, seed=seed, resources=resources, progress=progress)
    replicates = run(recipe, reps)

    labels = [*parameters, *functions, *data.predictors.describe(at)]
    kinds = ["parameter"] * len(parameters) + ["derived"] * len(functions) + ["point"] * len(at)
    deciding = deciding_rows(fit, residuals, (*quantities, points), len(labels))
    targets = Targets(labels, kinds, estimate, se, curve, deciding)
    checked = residuals if isinstance(fit.method, Delta) else evened(residuals)
    checks = check_residuals(checked, known_scale)
    first = Audit(
        fit, targets, replicates, tuple(checks), noise.words, plan.level, margin, seed, bool(experiment.weigh)
    )
    suspected = None if first.standard.doubt else suspected_noise(residuals, checked, experiment, noise)
    if suspected is None:
        return first
    stressed = run(_under(suspected, recipe), min(reps, _STRESS_REPS))
    return replace(first, stress=Stress(suspected.words, stressed))


def _under(noise: Noise, recipe: Refits) -> Refits:
    """The same targets under another noise, without the whole curve."""
    workload = replace(recipe.workload, batch=min(recipe.workload.batch, _STRESS_REPS))
    shown = max(recipe.shown, 1)
    truth = recipe.truth[: len(recipe.truth) - len(recipe.points) + shown]
    return replace(recipe, noise=noise, points=recipe.points[:shown], truth=truth, workload=workload)


def _check_auditable(fit: Fit, plan: AuditOptions) -> None:
    if not fit.has_intervals:
        raise InputError("The fit did not converge, so it has no intervals to audit; try another start or model.")
    leaves_noise = fit.df > 1e-6 and fit.rss > 1e-26 * fit.data.sum_of_squares
    if not leaves_noise and fit.rule.scale != "known":
        raise InputError(
            "The model fits exactly, which leaves no noise to simulate; give `sigma` and `absolute_sigma`."
        )
    if fit.shape.chooser and plan.derive:
        raise InputError("With `select` the parameters change from refit to refit; fix the size to audit `derive`.")


def _users_code(model: Any, functions: dict[str, Quantity]) -> dict[str, Any]:
    """The Python functions that the refits call, by role."""
    code = {name: each.function for name, each in functions.items() if isinstance(each, Computed)}
    if isinstance(model, Function) and model.runs_in_python:
        code["the model"] = model.function
    return code


def _run(recipe: Refits, reps: int, title: str, seed: int, resources: Resources, progress: bool) -> Columns:
    """The replicates of a study of one cell, kept in memory."""
    study = Study.from_cells("audit", [Cell({}, {"audit": title}, recipe)])
    invocation = prepare(study, reps, seed, None, resources)
    store = execute(invocation, progress).store
    (replicates,) = store.read("replicates", invocation.plan.jobs).values()
    return replicates


def _workload(fit: Fit, model: Any, points: int, is_python: bool, reweighted: bool) -> Workload:
    """The batch depends on n alone, so that audits by different methods see the same data."""
    n, inputs = fit.data.x.shape
    batch = min(batch_size(n), 1024)  # an audit is short, and more would leave cores idle
    seconds = seconds_per_fit(model, n, inputs, reweighted, points)
    pace = None if is_python or seconds is None else seconds * fit.method.cost(Question(model, n, inputs, True), points)
    return Workload("audit", "audit", batch, divisible=pace is None or pace * batch > 0.05, seconds=pace)
