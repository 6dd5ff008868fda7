"""The noise that the residuals point to. A test that fails to reject equal variance is no evidence of it."""

from dataclasses import replace

import numpy as np

from simstudy.audit.checks import excess_correlation
from simstudy.audit.experiment import Experiment
from simstudy.audit.noises import Noise, serial
from simstudy.audit.residuals import Residuals
from simstudy.numerics.arrays import Array
from simstudy.regression.noises import Normal

_WIDEST = 8.0  # the log of the largest ratio between two rows' noise
_DISCOUNT = 0.5  # standard errors taken off θ, whose chance variation would often condemn a sound interval
_HINT = 0.1  # the one-sided p-value below which serial correlation is suspected


def suspected_noise(residuals: Residuals, checked: Residuals, experiment: Experiment, assumed: Noise) -> Noise | None:
    """Weighted noise with sd ∝ |mean|^θ, and serial correlation if the `checked` residuals hint at it."""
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
