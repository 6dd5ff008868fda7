"""The noise that an audit adds to the fitted curve, on the weighted scale."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.audit.residuals import Residuals, lag_one
from simstudy.errors import InputError, one_of
from simstudy.intervals.bootstrap import random_signs
from simstudy.numerics.arrays import Array, Integers
from simstudy.regression.noises import AR1, Normal, Size

_LARGEST_RHO = 0.98


@dataclass(frozen=True)
class Noise:
    """`scale` times what `draw(rng, size)` gives."""

    words: str
    draw: Callable[[np.random.Generator, Size], Array]
    scale: Array | float

    @property
    def is_serial(self) -> bool:
        return isinstance(self.draw, _Serial)


@dataclass(frozen=True)
class _Resampled:
    pool: Array

    def __call__(self, rng: np.random.Generator, size: Size) -> Array:
        return rng.choice(self.pool, size)


@dataclass(frozen=True)
class _Serial:
    process: AR1
    place: Integers  # of each row in the sequence

    def __call__(self, rng: np.random.Generator, size: Size) -> Array:
        return self.process(rng, size)[:, self.place]


def serial(rho: float, order: Integers, nearest: Integers) -> _Serial:
    """AR(1) noise along an order of the residuals. A row that has none comes next to its `nearest`."""
    return _Serial(AR1(rho), np.argsort(np.argsort(np.argsort(order)[nearest], kind="stable")))


def noise_like(choice: Any, residuals: Residuals, nearest: Integers, sigma: float, known_scale: bool) -> Noise:
    """`choice` is a name, or a mapping of "name" and options. Each simulated row is like its `nearest` residual."""
    options = dict(choice) if isinstance(choice, Mapping) else {"name": choice}
    name, rho = options.pop("name", None), options.pop("rho", None)
    one_of("noise", name, ["normal", "residuals", "wild", "ar1"])
    if options or (rho is not None and name != "ar1"):
        raise InputError("The only option of an audit's noise is `rho`, for `ar1`; drop the others.")
    if name == "normal":
        return Noise("normal noise", Normal(), sigma)
    if name == "ar1":
        return _autoregressive(rho, residuals, nearest, sigma if known_scale else None)
    if residuals.df < 2:
        raise InputError(f"`noise={name}` needs residuals to draw from, and too few rows are left; use `normal`.")
    if name == "wild":
        return Noise("each residual with a random sign", random_signs, residuals.standardised[nearest])
    pool = residuals.standardised - residuals.standardised.mean()
    return Noise("resampled residuals", _Resampled(pool / pool.std()), sigma)


def _autoregressive(rho: float | None, residuals: Residuals, nearest: Integers, sigma: float | None) -> Noise:
    """A fit absorbs slow noise, so residuals understate both rho and sigma.

    Each is therefore set so that simulated noise, once fitted, leaves residuals like the real ones.
    """
    from scipy.optimize import brentq

    n = len(residuals.values)
    orders = residuals.sequences() or [np.arange(n)]
    order = max(orders, key=lambda each: abs(lag_one(residuals.values[each])))
    observed, place = lag_one(residuals.values[order]), np.argsort(order)

    def left_by_a_fit(rho: float) -> Array:
        """From the same draws for every rho, which makes `excess` smooth."""
        count = int(np.clip(200_000 // n, 4, 2000))
        noise = _Serial(AR1(rho), place)(np.random.default_rng(0), (count, n))
        return residuals.project(noise)

    def excess(rho: float) -> float:
        return float(np.mean(lag_one(left_by_a_fit(rho)[:, order])) - observed)

    if rho is None:
        end = _LARGEST_RHO if excess(0.0) < 0 else -_LARGEST_RHO
        is_bracketed = excess(end) * end > 0
        rho = brentq(excess, 0.0, end, xtol=1e-4) if is_bracketed else end
    if sigma is None:
        sigma = float(np.sqrt(np.mean(residuals.values**2) / np.mean(left_by_a_fit(rho) ** 2)))
    return Noise(f"AR(1) noise with rho = {rho:.2f}", serial(rho, order, nearest), sigma)
