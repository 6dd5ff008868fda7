"""Fitting a model that is nonlinear in its parameters, on the compiled solver."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from simstudy.errors import InputError, number, one_of, whole
from simstudy.models.model import Batch, Curve, Fitter, Penalised, Setting, Target, take_rows
from simstudy.numerics.arrays import Array, frozen
from simstudy.numerics.batch import evaluate_kernel, fit_batch
from simstudy.numerics.fits import NOT_FINITE, Fits, VarianceRule
from simstudy.numerics.problem import Kernel, Objective, objective
from simstudy.numerics.quadrature import Quadrature, fine_enough

_POLISHING_WORK = 1e9  # steps × rows × p²
_SEARCHED_ROWS = 1024
_shared_best_fits: dict[bytes, tuple[Array, float]] = {}


@dataclass(frozen=True)
class Compiled:
    """A kernel for p parameters, with what the solver must know of it."""

    kernel: Kernel
    p: int
    shape: tuple[int, ...] = ()
    scratch_rows: int = 0
    bounds: tuple[Array, Array] | None = None
    memory: Any = None  # what addresses in `shape` point to
    faults: Sequence[BaseException] = ()  # raised by Python code that the kernel called

    @contextmanager
    def running(self) -> Iterator[None]:
        """Surrounds the kernel's calls. An exception cannot pass through compiled code, so it is raised after."""
        with np.errstate(all="ignore"):
            yield
        if self.faults:
            raise self.faults[0]

    def evaluate(self, theta: Array, features: Array) -> tuple[Array, Array]:
        """Values (m,) and gradients (p, m) at one theta."""
        with self.running():
            out = evaluate_kernel(self.kernel, theta, features, self.shape, self.scratch_rows)
        return out[self.p], out[: self.p]


@dataclass(frozen=True, kw_only=True)
class NonlinearModel(Penalised):
    """The optimiser is part of the estimator, so its settings are the model's.

    `max_iter` caps the trial steps, and 0 evaluates at the start. `tol` bounds the relative fall in the sum
    of squares at convergence. `damping` is "scaled" (by the Jacobian's columns) or "identity".
    """

    max_iter: int = 500
    tol: float = 1e-8
    damping: str = "scaled"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "max_iter", whole("model.max_iter", self.max_iter, least=0, most=10**9))
        number("model.tol", self.tol, least=0, below=1)
        one_of("model.damping", self.damping, ["scaled", "identity"])

    def check_noise(self, sigma: float, truth: Target) -> None:
        if self.damping == "identity" and sigma > 1e10 * max(np.abs(truth.y).max(), 1):
            raise InputError(
                f"With `sigma`={sigma:g}, steps of the size of the truth cannot move a fit; change units, "
                "or use `model.damping=scaled`."
            )

    def compiled(self, inputs: int) -> Compiled:
        raise NotImplementedError

    def features(self, x: Array, domain: Array) -> Array:
        """What the kernel reads (..., k, n), for x (..., n, d)."""
        raise NotImplementedError

    def evaluate(self, theta: Array, x: Array, domain: Array) -> tuple[Array, Array]:
        return self.compiled(len(domain)).evaluate(theta, self.features(x, domain))

    def starter(self, target: Target) -> Callable[[Batch], Array]:
        """A function giving the starts (B, k, p) for a whole batch, or (1, k, p) for all its rows."""
        raise NotImplementedError

    def search(self, target: Target) -> Array:
        """The parameters (p,) of the closest fit to the target that can be found."""
        raise NotImplementedError

    def model_set(self) -> Any:
        """What `search` depends on: the model without the settings of a replicate's fit."""
        return replace(self, penalty=0.0, max_iter=0, tol=0.0)

    def best_fit(self, target: Target) -> tuple[Array, float]:
        """`search`, and the weighted sum of squares it reaches. Cells that differ only in noise share it."""
        data = b"".join(array.tobytes() for array in (target.domain, target.x, target.y, target.weights))
        key = hashlib.sha256(repr(self.model_set()).encode() + data).digest()
        if key not in self._best_fits:
            theta = self.search(target)
            self._best_fits[key] = theta, float(self._squared_errors(theta, target) @ target.weights)
        return self._best_fits[key]

    @property
    def _best_fits(self) -> dict[bytes, tuple[Array, float]]:
        return _shared_best_fits

    def _squared_errors(self, theta: Array, target: Target) -> Array:
        return (target.y - self.values(theta, target.x, target.domain)) ** 2

    def misfit(self, own: Target, target: Target) -> Array:
        """The squared errors (m,) of the closest fit found to the target, starting from the best fit to `own`.

        If that fit is much better or worse here than there, the two differ enough for a search of its own.
        """
        theta, known = self.best_fit(own)
        errors = self._squared_errors(theta, target)
        total, exact = errors @ target.weights, 1e-24 * (target.y**2 @ target.weights)
        if target is own or total <= exact:
            return errors
        starts = [theta]
        if not abs(total - known) <= 0.01 * known:
            starts.append(self.best_fit(_where_it_misses(target, errors))[0])
        steps = int(np.clip(_POLISHING_WORK / (len(errors) * (len(theta) + 8) ** 2), 3, 300))
        return self._squared_errors(self.descend(target, np.array(starts), steps, 1e-12).theta[0], target)

    def closest(self, target: Target, nodes: Target) -> Fits:
        fits = self.descend(target, self.starter(nodes)(Batch(nodes.y[None]))[0, :1], 1000, 1e-22)
        exact = 1e-24 * float(target.y**2 @ target.weights)
        if not fits.rss[0] <= exact:
            found = self.descend(target, self.best_fit(target)[0][None], 1000, 1e-22)
            fits = fits if fits.rss[0] <= (1 + 1e-6) * found.rss[0] + exact else found
        theta, setting = (
            self._without_round_off(fits.theta[0], target, exact),
            replace(target.setting(), points=target.x),
        )
        evaluator = replace(self, penalty=0.0, max_iter=0)
        fitter = evaluator._bind(self.compiled(len(target.domain)), lambda batch: theta[None, None], setting)
        return fitter(Batch(target.y[None], detail=True))

    def _without_round_off(self, theta: Array, target: Target, exact: float) -> Array:
        """An amplitude of 1e-17 would seem to determine the shape that it multiplies, so it becomes 0."""
        theta, gradients = theta.copy(), self.evaluate(theta, target.x, target.domain)[1]
        for j in np.argsort(np.abs(theta)):
            if abs(theta[j]) < 1e-9 and 0 < theta[j] ** 2 * (gradients[j] ** 2 @ target.weights) <= exact:
                theta[j] = 0.0
                gradients = self.evaluate(theta, target.x, target.domain)[1]
        return theta

    def descend(self, target: Target, starts: Array, max_iter: int, tol: float) -> Fits:
        """Fit the target from each of the starts (k, p), without a penalty. The fits come best first."""
        return self._descend(self.compiled(target.x.shape[1]), target, starts, max_iter, tol)

    def _descend(self, compiled: Compiled, target: Target, starts: Array, max_iter: int, tol: float) -> Fits:
        trial = replace(self, penalty=0.0, max_iter=max_iter, tol=tol)
        features = self.features(target.x, target.domain)
        problem = trial._objective(compiled, np.sqrt(target.weights))
        y = np.broadcast_to(target.y, (len(starts), len(target.y)))
        with compiled.running():
            fits = fit_batch(
                compiled.kernel, problem, features[None], y, starts[:, None], features[:, :1], rule=VarianceRule()
            )
        return take_rows(fits, np.argsort(fits.rss, kind="stable"))

    def quadrature(self, truth: Curve, domain: Array) -> Quadrature:
        return fine_enough(lambda x: truth(x)[None], domain, 200 if len(domain) == 1 else 1)

    def distance(self, target: Target) -> float:
        return np.nan if self.penalty else self.best_fit(target)[1]

    def bind(self, setting: Setting) -> Fitter:
        return self._bind(self.compiled(setting.points.shape[1]), self.starter(setting.target), setting)

    def _bind(self, compiled: Compiled, starter: Callable[[Batch], Array], setting: Setting) -> Fitter:
        domain = setting.target.domain
        design = None if setting.x is None else frozen(self.features(setting.x, domain)[None])
        problem = self._objective(compiled, setting.root_weights)
        points = frozen(self.features(setting.points, domain))

        @compiled.running()
        def solve(problem: Objective, batch: Batch, starts: Array) -> Fits:
            x = design if batch.x is None else self.features(batch.take(batch.x), domain)
            assert x is not None
            return fit_batch(
                compiled.kernel,
                problem,
                x,
                batch.take(batch.y),
                starts,
                points,
                rule=setting.rule,
                detail=batch.detail,
                residuals=batch.detail and not batch.lean,
                root_weights=batch.wanted_weights,
            )

        def fit(batch: Batch) -> Fits:
            """What is solved goes by p, which tells apart the sizes that a model selects among."""
            if batch.solved and compiled.p in batch.solved:
                theta, status, iterations = batch.solved[compiled.p]
                fits = solve(problem._replace(max_iter=0), batch, theta[:, None])
                status = np.where(fits.status == NOT_FINITE, NOT_FINITE, status)
                return replace(fits, status=status, iterations=iterations)
            starts = batch.wanted_starts
            fits = solve(problem, batch, batch.take(starter(batch)) if starts is None else starts)
            # A fit that is not finite at these points may be so at others, and has lost the solver's own status.
            if batch.solved is not None and (fits.status != NOT_FINITE).all():
                batch.solved[compiled.p] = fits.theta, fits.status, fits.iterations
            return fits

        return fit

    def _objective(self, compiled: Compiled, root_weights: Array | None) -> Objective:
        return objective(
            compiled.p,
            shape=compiled.shape,
            scratch_rows=compiled.scratch_rows,
            root_weights=root_weights,
            penalty=self.penalty,
            bounds=compiled.bounds,
            scaled_damping=self.damping == "scaled",
            max_iter=self.max_iter,
            tol=self.tol,
        )


@dataclass(frozen=True, kw_only=True)
class NamedParameters(NonlinearModel):
    """Every fit begins at `start`; without one, at the best fit to the target that a search finds.

    `bounds` maps a parameter to [low, high].
    """

    start: Mapping[str, float] | None = None
    bounds: Mapping[str, Sequence[float | None]] | None = None
    takes_start: ClassVar[bool] = True
    names_its_parameters: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_mapping("start", self.start, "{a:1,b:2}")
        _check_mapping("bounds", self.bounds, "{a:[0,inf]}")
        for name, guess in (self.start or {}).items():
            number(f"start.{name}", guess)

    def parameters(self, inputs: int) -> tuple[str, ...]:
        raise NotImplementedError

    def parameter_count(self, inputs: int) -> int:
        lower, _ = self.limits(inputs)  # which checks the bounds too, before any work
        return len(lower)

    def limits(self, inputs: int) -> tuple[Array, Array]:
        lower, upper = np.array([self._limits_of(name) for name in self.parameters(inputs)]).T
        return lower, upper

    def _limits_of(self, name: str) -> tuple[float, float]:
        if not self.bounds or name not in self.bounds:
            return -math.inf, math.inf
        pair = self.bounds[name]
        try:
            low, high = pair
            low = -math.inf if low is None else float(low)
            high = math.inf if high is None else float(high)
        except (TypeError, ValueError):
            raise InputError(f"The bounds of `{name}` must be [low, high], not {pair!r}.") from None
        if not low < high:
            raise InputError(f"The bounds of `{name}` must have low < high, not {pair!r}.")
        if self.start and not low <= self.start[name] <= high:
            raise InputError(f"The start of `{name}`, {self.start[name]:g}, lies outside its bounds {pair!r}.")
        return low, high

    def starter(self, target: Target) -> Callable[[Batch], Array]:
        names = self.parameters(target.x.shape[1])
        start = np.array([self.start[name] for name in names], float) if self.start else self.best_fit(target)[0]
        return lambda batch: start[None, None]


def _check_mapping(key: str, value: object, example: str) -> None:
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"`{key}` must map parameter names to values, as in {example}, not {value!r}.")


def _where_it_misses(target: Target, errors: Array) -> Target:
    """A sample of a large target that stands for the whole, with half its rows where the errors (m,) are."""
    if len(errors) <= _SEARCHED_ROWS:
        return target
    errors = np.where(np.isfinite(errors), errors, 0)
    density = 1 + errors / (errors @ target.weights or 1)
    measure = np.cumsum(target.weights * density)
    rows = np.searchsorted(measure, (np.arange(_SEARCHED_ROWS) + 0.5) * measure[-1] / _SEARCHED_ROWS)
    weights = 1 / density[rows]
    return replace(target, x=target.x[rows], y=target.y[rows], weights=weights / weights.sum())
