"""The noise that an audit adds to the fitted curve, on the weighted scale: as chosen, and as the residuals suggest."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simstudy.audit.checks import excess_correlation
from simstudy.audit.experiment import Experiment
from simstudy.audit.residuals import Residuals, lag_one
from simstudy.errors import InputError, one_of
from simstudy.intervals.bootstrap import random_signs
from simstudy.numerics.arrays import Array, Integers
from simstudy.regression.noises import AR1, Normal, Size

_LARGEST_RHO = 0.98
_WIDEST = 8.0  # the log of the largest ratio between two rows' noise
_DISCOUNT = 0.5  # standard errors taken off θ, whose chance variation would often condemn a sound interval
_HINT = 0.1  # the one-sided p-value below which serial correlation is suspected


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


def noise_like(
    choice: str | Mapping[str, Any], residuals: Residuals, nearest: Integers, sigma: float, known_scale: bool
) -> Noise:
    """`choice` is a name, or a mapping of "name" and options. Each simulated row is like its `nearest` residual."""
    options: dict[str, Any] = dict(choice) if isinstance(choice, Mapping) else {"name": choice}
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


def suspected_noise(residuals: Residuals, checked: Residuals, experiment: Experiment, assumed: Noise) -> Noise | None:
    """Weighted noise with sd ∝ |mean|^θ, and serial correlation if the `checked` residuals hint at it.

    A test that fails to reject equal variance is no evidence of it, so this noise is tried even then.
    """
    if not residuals.show_noise:
        return None
    # A row of leverage over a half hides most of its own error, so there a hint gets no benefit of the doubt.
    discount = _DISCOUNT if residuals.unfitted.min() > 0.5 else 0.0
    power, sigma = variance_power(residuals, _log_sizes(residuals.fitted, residuals), discount)
    words = f"{'weighted ' * experiment.data.weights_vary}sd proportional to |mean|^{power:.2f}"
    draw = assumed.draw if np.isscalar(assumed.scale) else Normal()  # wild noise has sizes of its own
    p_value, rho, order = excess_correlation(checked)
    if p_value < _HINT and not assumed.is_serial:
        rho = min(rho, 0.95)
        draw, words = serial(rho, order, experiment.nearest), f"{words}, and a serial correlation of {rho:.2f}"
    return Noise(words, draw, sigma * np.exp(power * _log_sizes(experiment.signal, residuals)))


def evened(residuals: Residuals) -> Residuals:
    """Those of a fit weighted for sd ∝ |mean|^θ. A method that allows for unequal variance is checked on these."""
    if not residuals.show_noise:
        return residuals
    logs = _log_sizes(residuals.fitted, residuals)
    roots = np.exp(-variance_power(residuals, logs)[0] * logs)
    span, values = np.linalg.qr((residuals.span * roots).T).Q.T, residuals.values * roots
    data = replace(residuals.data, root_weights=residuals.data.scale * roots)
    return Residuals(data, residuals.fitted, values - span @ values @ span, span)


def _log_sizes(means: Array, residuals: Residuals) -> Array:
    """log |mean| over the largest fitted value, kept within the fit's range and away from 0."""
    sizes = np.abs(residuals.fitted)
    largest = max(sizes.max(), 1e-300)
    return np.log(np.clip(np.abs(means), max(sizes.min(), 1e-4 * largest), largest) / largest)


def variance_power(residuals: Residuals, logs: Array, discount: float = 0.0) -> tuple[float, float]:
    """θ and sigma in sd = sigma exp(θ logs), by REML on the model's tangent plane Q.

    With V = diag exp(2θ logs) and S the RSS at weights V⁻¹, θ minimises log|V| + log|Q V⁻¹ Qᵀ| + df log S.
    It is then moved towards 0 by `discount` standard errors; its information is about 2 Σ (1 - h)² (logs - mean)².
    """
    from scipy.optimize import minimize_scalar

    system, spread = np.vstack([residuals.span, residuals.values]), float(np.ptp(logs))

    def pivots(power: float) -> Array:
        """The last is √S, and the others multiply to √|Q V⁻¹ Qᵀ|."""
        return np.abs(np.diagonal(np.linalg.qr((system * np.exp(-power * logs)).T, mode="raw")[0]))

    def deviance(power: float) -> float:
        terms = np.log(np.maximum(pivots(power), 1e-300))
        return float(power * logs.sum() + terms[:-1].sum() + residuals.df * terms[-1])

    power = 0.0
    if spread > 1e-9:
        reach = _WIDEST / spread
        power = float(minimize_scalar(deviance, bounds=(-reach, reach), options={"xatol": 1e-3 * reach}).x)
        weights = residuals.unfitted**2
        information = 2 * float(weights @ (logs - np.average(logs, weights=weights)) ** 2)
        step = discount / np.sqrt(max(information, 1e-300))
        power -= float(np.clip(power, -step, step))
    return power, float(pivots(power)[-1] / np.sqrt(residuals.df))
