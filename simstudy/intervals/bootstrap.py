"""The wild bootstrap."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from simstudy.errors import whole
from simstudy.intervals.method import Answer, Problem, Question, VarianceMethod
from simstudy.intervals.refitting import VALUES_AT_ONCE, around, cost_of_noise, cross_fitted_residuals, refit
from simstudy.models.estimator import Estimator
from simstudy.models.linear import OnDesign
from simstudy.models.model import Batch
from simstudy.numerics.arrays import Array, frozen
from simstudy.numerics.delta import noise_scale
from simstudy.numerics.fits import NOT_FINITE, Fits
from simstudy.numerics.resampling import signs
from simstudy.numerics.smoother import Smoother

_BYTES_PER_STREAM = 2**18


@dataclass(frozen=True, kw_only=True)
class Bootstrap(VarianceMethod):
    """The variance over `resamples` refits to ŷᵢ ± rᵢ/√(1 - hᵢ), with random signs: the wild bootstrap.

    An estimator has no leverage h, so its residuals are cross-fitted. A classifier is refitted to resampled rows.
    """

    resamples: int = 200
    title: ClassVar[str] = "the wild bootstrap"
    needs_residuals: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "resamples", whole("method.resamples", self.resamples, least=2, most=10**6))

    def check(self, question: Question) -> None:
        """Any model can be fitted again."""

    def cost(self, question: Question, points: int) -> float:
        return 1 + self.resamples + cost_of_noise(question.model.has_jacobian)

    def intervals(self, problem: Problem, batch: Batch, fits: Fits) -> Answer:
        if not problem.model.has_jacobian:
            return self._of_estimator(problem, batch, fits)
        assert fits.detail
        wald, m = problem.wald(fits), fits.prediction.shape[1]
        scales = fits.detail.residuals * noise_scale(1.0, frozen(fits.detail.leverage), 0.5)
        variances = np.full((len(scales), m + (wald.of_targets.estimate.shape[1] if wald.of_targets else 0)), np.nan)
        smoother, first = _smoother(problem, batch, fits), 0
        if smoother:  # only the targets that it lacks need refits, and those need not predict
            assert isinstance(problem.fitter, OnDesign)
            pointless = replace(
                smoother, at_points=smoother.at_points[:, :0], unit_variance=smoother.unit_variance[:, :0]
            )
            problem, first = replace(problem, fitter=replace(problem.fitter, smoother=pointless)), m
        done = smoother.at_points.shape[1] if smoother else 0
        for rows, bits in self._bits(batch):
            if smoother:
                variances[rows, :done] = smoother.resampled_variance(bits, self.resamples, scales[rows])
            for index, own_bits in enumerate(bits if done < variances.shape[1] else (), rows.start):
                if fits.status[index] != NOT_FINITE:
                    refits = (
                        refit(problem, batch, fits, index, each) for each in self._noises(own_bits, scales[index])
                    )
                    variances[index, first:] = variance_over([_estimates(problem, each) for each in refits])
        of_targets = wald.of_targets and wald.of_targets.with_variance(variances[:, m:])
        return problem.widened(Answer(wald.at_points.with_variance(variances[:, :m]), of_targets), batch, fits)

    def _of_estimator(self, problem: Problem, batch: Batch, fits: Fits) -> Answer:
        resamples_rows = isinstance(problem.model, Estimator) and problem.model.is_classifier
        residuals = cross_fitted_residuals(problem, batch)
        variances, failure = np.full(fits.prediction.shape, np.nan), np.full(len(residuals), None)
        for index in np.flatnonzero(fits.status != NOT_FINITE).tolist():
            row = batch.wanted[index]
            if not np.isfinite(residuals[index]).all():
                failure[index] = "the estimator could not be fitted to nine tenths of the data"
                continue
            rng, size = batch.rng(f"bootstrap {row}"), (self.resamples, residuals.shape[1])
            if resamples_rows:
                x = np.asarray(problem.setting.x if batch.x is None else batch.x[row % len(batch.x)])
                drawn = rng.integers(size[1], size=size)
                refits = problem.fitter(Batch(batch.y[row, drawn], batch.branch(f"refit {row}").rng, x[drawn]))
            else:
                refits = refit(problem, batch, fits, index, random_signs(rng, size) * residuals[index])
            usable = _estimates(problem, refits)
            variances[index] = variance_over([usable])
            if len(usable) < max(2, self.resamples / 2):
                reasons = filter(None, () if refits.failure is None else refits.failure)
                failure[index] = f"most refits to resampled data failed: {next(reasons, 'not finite')}"
        at_points = around(fits.prediction, variances, problem.level)
        if problem.is_prediction:
            at_points = at_points.for_new_observations(np.mean(residuals**2, axis=1))
        return Answer(at_points, failure=failure)

    def _bits(self, batch: Batch) -> Iterator[tuple[slice, np.ndarray]]:
        """Stretches of the wanted rows, each with its signs as bits (k, ⌈R/8⌉, n). A stretch has one stream."""
        shape, wanted = (-(-self.resamples // 8), batch.y.shape[1]), batch.wanted
        step = max(1, _BYTES_PER_STREAM // math.prod(shape))
        for first in range(wanted.start - wanted.start % step, wanted.stop, step):
            start, stop = max(first, wanted.start), min(first + step, wanted.stop)
            bits = random_bytes(batch.rng(f"bootstrap {first}"), (stop - first) * math.prod(shape))
            yield slice(start - wanted.start, stop - wanted.start), bits.reshape(-1, *shape)[start - first :]

    def _noises(self, bits: np.ndarray, scales: Array) -> Iterator[Array]:
        """One replicate's resampled noise (k, n), a bounded number of rows at a time."""
        step = max(1, VALUES_AT_ONCE // (8 * len(scales)))
        for first in range(0, len(bits), step):
            yield signs(bits[first : first + step])[: self.resamples - 8 * first] * scales


def _smoother(problem: Problem, batch: Batch, fits: Fits) -> Smoother | None:
    """That of a linear model on one design, which needs no refits. Targets that are linear in θ join its points."""
    if not isinstance(problem.fitter, OnDesign) or batch.root_weights is not None:
        return None
    smoother = problem.fitter.smoother
    with np.errstate(all="ignore"):
        gradients = problem.targets.gradients(fits.theta[:1]) if problem.targets else None
    if gradients is None or gradients.ndim > 2:
        return smoother
    weights = smoother.root[: len(smoother.at_points)] @ gradients
    return replace(smoother, at_points=np.hstack([smoother.at_points, weights]))


@np.errstate(all="ignore")
def _estimates(problem: Problem, refits: Fits) -> Array:
    """The usable refits' predictions, and then their targets (r, m + k)."""
    usable = refits.status != NOT_FINITE
    if problem.targets is None:
        return refits.prediction[usable]
    return np.hstack([refits.prediction, problem.targets.values(refits.theta)])[usable]


def variance_over(stretches: list[Array]) -> Array | float:
    """The variance (k,) of each column, over stretches of rows (r, k)."""
    if sum(map(len, stretches)) < 2:
        return np.nan
    values = stretches[0] if len(stretches) == 1 else np.concatenate(stretches)
    values -= values.mean(axis=0)
    return np.einsum("rm,rm->m", values, values) / (len(values) - 1)


def random_bytes(rng: np.random.Generator, count: int) -> np.ndarray:
    """A shorter draw from a stream is the start of a longer one."""
    return rng.bit_generator.random_raw(-(-count // 8)).view(np.uint8)[:count]


def random_signs(rng: np.random.Generator, size: tuple[int, int]) -> Array:
    return signs(random_bytes(rng, -(-size[0] // 8) * size[1]).reshape(-1, size[1]))[: size[0]]
