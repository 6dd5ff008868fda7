"""Ways to estimate a prediction's variance."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from simstudy.errors import one_of, whole
from simstudy.models.linear import OnDesign
from simstudy.models.model import Batch, Fitter
from simstudy.numerics.arrays import Array, frozen
from simstudy.numerics.delta import noise_scale
from simstudy.numerics.fits import NOT_FINITE, Fits, VarianceRule
from simstudy.numerics.resampling import signs

_RESAMPLED_VALUES_AT_ONCE = 2**20
_BYTES_PER_STREAM = 2**18


@dataclass(frozen=True, kw_only=True)
class Method:
    """`null_space` is "infinite", or "drop" for the pseudo-inverse of Malmström's eq. 15."""

    null_space: str = "infinite"
    leverage_power: ClassVar[float | None] = None

    def __post_init__(self) -> None:
        one_of("method.null_space", self.null_space, ["infinite", "drop"])

    @property
    def fits_per_replicate(self) -> int:
        return 1

    def rule(self, sigma: float) -> VarianceRule:
        return VarianceRule(leverage_power=self.leverage_power, drop_null_space=self.null_space == "drop")

    def wrap(self, fitter: Fitter, root_weights: Array | None = None) -> Fitter:
        return fitter


@dataclass(frozen=True, kw_only=True)
class Delta(Method):
    """s²‖a(x)‖². `scale` is "unbiased" (RSS/df, t quantiles), "mle" (RSS/n, eq. 8b) or "known" (sigma²)."""

    scale: str = "unbiased"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("method.scale", self.scale, ["unbiased", "mle", "known"])

    def rule(self, sigma: float) -> VarianceRule:
        return replace(super().rule(sigma), scale=self.scale, sigma=sigma)


@dataclass(frozen=True, kw_only=True)
class HC0(Method):
    """White's sandwich, Σ aᵢ(x)² rᵢ²."""

    leverage_power: ClassVar[float | None] = 0.0


@dataclass(frozen=True, kw_only=True)
class HC3(Method):
    """Σ aᵢ(x)² rᵢ²/(1 - hᵢ)², with h the leverage."""

    leverage_power: ClassVar[float | None] = 1.0


@dataclass(frozen=True, kw_only=True)
class Bootstrap(Method):
    """The variance over `resamples` refits to ŷᵢ ± rᵢ/√(1 - hᵢ), with random signs: the wild bootstrap."""

    resamples: int = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "resamples", whole("method.resamples", self.resamples, least=2, most=10**6))

    @property
    def fits_per_replicate(self) -> int:
        return 1 + self.resamples

    def wrap(self, fitter: Fitter, root_weights: Array | None = None) -> Fitter:
        return partial(self._fit, fitter, 1.0 if root_weights is None else root_weights)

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

    def _fit(self, fitter: Fitter, root_weights: Array | float, batch: Batch) -> Fits:
        fits = fitter(replace(batch, detail=True, lean=False))
        assert fits.detail
        residuals, spread = fits.detail.residuals, np.full(fits.prediction.shape, np.nan)
        scales = residuals * noise_scale(1.0, frozen(fits.detail.leverage), 0.5)
        thetas = np.full((len(spread), self.resamples, fits.theta.shape[1] if batch.detail else 0), np.nan)
        for rows, bits in self._bits(batch):
            if isinstance(fitter, OnDesign) and not batch.detail and batch.root_weights is None:
                spread[rows] = fitter.smoother.resampled_variance(bits, self.resamples, scales[rows])
                continue
            for index, own_bits in enumerate(bits, rows.start):
                if fits.status[index] == NOT_FINITE:
                    continue
                row, start = batch.wanted[index], fits.theta[index] if fits.theta.size else None
                x = None if batch.x is None else batch.x[row % len(batch.x)][None]
                own = None if batch.root_weights is None else batch.root_weights[row]
                divisor = root_weights if own is None else np.where(own > 0, own, 1.0)
                fitted, refits = batch.y[row] - residuals[index] / divisor, []
                for noise in self._noises(own_bits, scales[index] / divisor):
                    held = None if own is None else np.broadcast_to(own, noise.shape)
                    refits.append(
                        fitter(Batch(fitted + noise, x=x, start=start, lean=not batch.detail, root_weights=held))
                    )
                spread[index] = _variance_over(refits)
                if batch.detail:
                    thetas[index] = np.concatenate([each.theta for each in refits])
        detail = replace(fits.detail, resampled=thetas) if batch.detail else None
        variance = np.where(np.isinf(fits.unit_variance), np.inf, spread)
        multiplier = np.where(np.isnan(fits.multiplier), np.nan, 1.0)
        return replace(fits, unit_variance=variance, multiplier=multiplier, detail=detail)


def _variance_over(refits: list[Fits]) -> Array | float:
    """The variance (m,) of the usable refits' predictions."""
    usable = [each.prediction[each.status != NOT_FINITE] for each in refits]
    predictions = usable[0] if len(usable) == 1 else np.concatenate(usable)
    if len(predictions) < 2:
        return np.nan
    predictions -= predictions.mean(axis=0)
    return np.einsum("rm,rm->m", predictions, predictions) / (len(predictions) - 1)


def random_bytes(rng: np.random.Generator, count: int) -> np.ndarray:
    """A shorter draw from a stream is the start of a longer one."""
    return rng.bit_generator.random_raw(-(-count // 8)).view(np.uint8)[:count]


def random_signs(rng: np.random.Generator, size: tuple[int, int]) -> Array:
    return signs(random_bytes(rng, -(-size[0] // 8) * size[1]).reshape(-1, size[1]))[: size[0]]
