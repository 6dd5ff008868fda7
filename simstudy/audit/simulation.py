"""Running an audit: refit under the assumed noise, then under the suspected one, then by profile where delta fails."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from simstudy.api.running import execute, prepare
from simstudy.audit.checks import check_residuals
from simstudy.audit.experiment import Experiment, experiment_of
from simstudy.audit.findings import ProfileTrial, Stress
from simstudy.audit.noises import Noise, evened, noise_like, suspected_noise
from simstudy.audit.refits import Refits
from simstudy.audit.residuals import residuals_of
from simstudy.audit.result import Audit
from simstudy.audit.targets import Targets, targets_of
from simstudy.engine.backends import Resources
from simstudy.engine.cells import Cell, Workload
from simstudy.engine.limits import check_memory
from simstudy.engine.streams import batch_size
from simstudy.engine.study import Study
from simstudy.errors import InputError, number, whole
from simstudy.fit.inference import refusal
from simstudy.fit.result import Fit
from simstudy.intervals.bootstrap import Bootstrap
from simstudy.intervals.delta import Delta
from simstudy.intervals.hc0 import HC0
from simstudy.intervals.method import Method, Question
from simstudy.intervals.profile import Profile
from simstudy.models.function import Function
from simstudy.models.selection import seconds_per_fit
from simstudy.models.targets import Computed
from simstudy.store.columns import Columns

__all__ = ["Audit", "AuditOptions", "audit"]

_STRESS_REPS = 500  # under the suspected noise: 0.90 is then over three standard errors from both 0.85 and 0.95
_PYTHON_PROFILES = 500  # a profile through a Python function calls it thousands of times


@dataclass(frozen=True)
class AuditOptions:
    """The arguments of `Fit.audit` that its result depends on."""

    reps: int
    at: Any
    derive: Any
    noise: str | Mapping[str, Any]
    level: float
    within: float | None
    seed: int

    @property
    def margin(self) -> float:
        """By default an interval may miss 40% more or less often than it says, and 5 points at most."""
        if self.within is None:
            return min(0.05, round(0.4 * (1 - self.level), 12))
        return number("within", self.within, above=0, below=1)


def audit(fit: Fit, options: AuditOptions, n_jobs: int, progress: bool) -> Audit:
    reps, seed = whole("reps", options.reps, least=2), whole("seed", options.seed, least=0)
    level, margin, resources = options.level, options.margin, Resources(n_jobs)
    _check_auditable(fit)
    residuals, known_scale = residuals_of(fit), fit.rule.scale == "known"
    experiment = experiment_of(fit, residuals)
    noise = noise_like(options.noise, residuals, experiment.nearest, fit.sigma, known_scale)
    targets = targets_of(fit, residuals, options.at, options.derive)
    estimates = targets.estimates(fit.inference, level)
    check_memory(f"An audit of {reps:,} refits", 24 * reps * (2 * estimates.shape[1] + 3))
    simulate = partial(_simulate, fit, experiment, level, seed, resources, progress)

    checked = evened(residuals) if isinstance(fit.method, HC0 | Bootstrap) else residuals
    checks = tuple(check_residuals(checked, known_scale))
    replicates = simulate(fit.method, targets, noise, reps)
    found = Audit(fit, targets, estimates, replicates, checks, noise.words, level, margin, seed, bool(experiment.weigh))

    suspected = None if found.claim.doubt else suspected_noise(residuals, checked, experiment, noise)
    stress = partial(simulate, reps=min(reps, _STRESS_REPS), largest_batch=_STRESS_REPS)
    if suspected:
        stressed = stress(fit.method, targets.only(targets.numbers), suspected)
        found = replace(found, stress=Stress(suspected.words, stressed))

    profile = _profile_in_place_of_delta(fit)
    if not (profile and (wanting := [row["number"] for row in found.rows if row["is_wanting"]])):
        return found
    some = targets.only(wanting)
    limits = some.estimates(replace(fit.inference, method=profile), level)[2:]
    trial = ProfileTrial(
        dict(zip(some.numbers, limits.T, strict=False)),
        simulate(profile, some, noise, min(reps, _PYTHON_PROFILES) if _users_code(fit, some) else reps),
        stress(profile, some, suspected) if suspected else None,
    )
    return replace(found, profile=trial)


def _profile_in_place_of_delta(fit: Fit) -> Method | None:
    """If it could do any better: for a linear model the two are the same."""
    if type(fit.method) is not Delta or not fit.curve.takes_start or fit.curve.is_linear_formula:
        return None
    profile = Profile(scale="known" if fit.method.scale == "known" else "unbiased")
    return None if refusal(profile, fit.curve.model, fit.data, has_targets=True) else profile


def _check_auditable(fit: Fit) -> None:
    if not fit.has_intervals:
        raise InputError("The fit did not converge, so it has no intervals to audit; try another start or model.")
    if fit.inference.refusal():
        raise InputError(
            f"An audit checks intervals for the curve, and those by {fit.method.title} are for new observations; "
            "run `fit.study()` to see how often they hold one."
        )
    leaves_noise = fit.df > 1e-6 and fit.rss > 1e-26 * fit.data.sum_of_squares
    if not leaves_noise and fit.rule.scale != "known":
        raise InputError(
            "The model fits exactly, which leaves no noise to simulate; give `sigma` and `absolute_sigma`."
        )


def _users_code(fit: Fit, targets: Targets) -> dict[str, Callable[..., Any]]:
    """The Python functions that the refits call, by role."""
    code = {targets.labels[j]: each.function for j, each in targets.derived.items() if isinstance(each, Computed)}
    if isinstance(model := fit.curve.model, Function) and model.runs_in_python:
        code["the model"] = model.function
    return code


def _simulate(
    fit: Fit,
    experiment: Experiment,
    level: float,
    seed: int,
    resources: Resources,
    progress: bool,
    method: Method,
    targets: Targets,
    noise: Noise,
    reps: int,
    largest_batch: int = 1024,  # an audit is short, and more would leave cores idle
) -> Columns:
    """The replicates of a study of one cell. The batch depends on n alone, so that all methods see the same data."""
    model, (n, inputs), points = fit.curve.for_refits(fit.theta), fit.data.x.shape, len(targets.at_points.x)
    code = _users_code(fit, targets)
    seconds = seconds_per_fit(model, n, inputs, experiment.weigh is not None, points)
    pace = None if code or seconds is None else seconds * method.cost(Question(model, n, inputs, True), points)
    batch = min(batch_size(n), largest_batch)
    workload = Workload("audit", "audit", batch, divisible=pace is None or pace * batch > 0.05, seconds=pace)
    recipe = Refits(experiment, noise, model, fit.theta, method, targets, level, workload, code)
    study = Study.from_cells("audit", [Cell({}, {"audit": fit.title}, recipe)])
    invocation = prepare(study, reps, seed, None, resources)
    (replicates,) = execute(invocation, progress).store.read("replicates", invocation.plan.jobs).values()
    return replicates
