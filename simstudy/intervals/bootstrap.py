"""The wild bootstrap."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from simstudy.errors import whole
from simstudy.intervals.method import Answer, Method, Problem, Question
from simstudy.models.linear import OnDesign
from simstudy.models.model import Batch
from simstudy.numerics.arrays import Array, frozen
from simstudy.numerics.delta import noise_scale
from simstudy.numerics.fits import NOT_FINITE, Fits
from simstudy.numerics.resampling import signs

_RESAMPLED_VALUES_AT_ONCE = 2**20
_BYTES_PER_STREAM = 2**18


@dataclass(frozen=True, kw_only=True)
class Bootstrap(Method):
    """The variance over `resamples` refits to ŷᵢ ± rᵢ/√(1 - hᵢ), with random signs: the wild bootstrap."""

    resamples: int = 200
    title: ClassVar[str] = "the wild bootstrap"
    needs_residuals: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "resamples", whole("method.resamples", self.resamples, least=2, most=10**6))

    def cost(self, question: Question, points: int) -> float:
        return 1 + self.resamples

    def intervals(self, problem: Problem, batch: Batch, fits: Fits) -> Answer:
        assert fits.detail
        wald, fitter, targets = problem.wald(fits), problem.fitter, problem.targets
        scales = fits.detail.residuals * noise_scale(1.0, frozen(fits.detail.leverage), 0.5)
        at_points = np.full(fits.prediction.shape, np.nan)
        of_targets = np.full(wald.of_targets.estimate.shape if wald.of_targets else 0, np.nan)
        for rows, bits in self._bits(batch):
            if isinstance(fitter, OnDesign) and targets is None and batch.root_weights is None:
                at_points[rows] = fitter.smoother.resampled_variance(bits, self.resamples, scales[rows])
                continue
            for index, own_bits in enumerate(bits, rows.start):
                if fits.status[index] == NOT_FINITE:
                    continue
                refits = [refit(problem, batch, fits, index, each) for each in self._noises(own_bits, scales[index])]
                at_points[index] = variance_over([each.prediction[each.status != NOT_FINITE] for each in refits])
                if targets:
                    with np.errstate(all="ignore"):
                        thetas = [each.theta[each.status != NOT_FINITE] for each in refits]
                        of_targets[index] = variance_over([targets.values(each) for each in thetas if len(each)])
        answer = Answer(
            wald.at_points.with_variance(at_points), wald.of_targets and wald.of_targets.with_variance(of_targets)
        )
        return problem.widened(answer, batch, fits)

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
        step = max(1, _RESAMPLED_VALUES_AT_ONCE // (8 * len(scales)))
        for first in range(0, len(bits), step):
            yield signs(bits[first : first + step])[: self.resamples - 8 * first] * scales


def refit(problem: Problem, batch: Batch, fits: Fits, index: int, noise: Array) -> Fits:
    """Fits to one replicate's fitted values plus each row of noise (k, n), which is weighted as residuals are."""
    assert fits.detail
    row, start = batch.wanted[index], fits.theta[index] if fits.theta.size else None
    x = None if batch.x is None else batch.x[row % len(batch.x)][None]
    own = None if batch.root_weights is None else batch.root_weights[row]
    weights = problem.setting.root_weights if own is None else np.where(own > 0, own, 1.0)
    divisor = 1.0 if weights is None else weights
    y = batch.y[row] - fits.detail.residuals[index] / divisor + noise / divisor
    held = None if own is None else np.broadcast_to(own, noise.shape)
    return problem.fitter(Batch(y, x=x, start=start, lean=problem.targets is None, root_weights=held))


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
