"""What a fit has left in its residuals."""

from statistics import NormalDist

import numpy as np

from simstudy.numerics.arrays import Array


def pattern(x: Array, residuals: Array) -> float:
    """The evidence, as a normal score, that along some input of x (n, d) neighbours are alike or a wave is left."""
    total = residuals @ residuals
    if not 0 < total < np.inf:
        return 0.0
    ordered = residuals[np.argsort(x, axis=0, kind="stable")]
    likeness = 1 - np.sum(np.diff(ordered, axis=0) ** 2, axis=0).min() / (2 * total)
    power = max(strongest_waves(column, residuals)[1].max(initial=0) for column in x.T)
    chance = 2 * x.size * np.exp(-power / total)  # noise has an exponential power at each frequency
    return max(float(likeness * np.sqrt(len(residuals))), -NormalDist().inv_cdf(np.clip(chance, 1e-12, 0.5)))


def strongest_waves(x: Array, residuals: Array) -> tuple[Array, Array]:
    """The periods and powers of the periodogram's highest peaks. No period is shorter than two gaps between rows."""
    x, residuals = x[np.isfinite(x)], residuals[np.isfinite(x)]
    levels = np.unique(x)
    if len(levels) < 3:
        return np.empty(0), np.empty(0)
    span = levels[-1] - levels[0]
    gaps = min(span / np.median(np.diff(levels)), 20 * len(levels), 2**15)
    x = (x - levels[0]) / span
    centred = x - x.mean()
    detrended = residuals - residuals.mean() - centred * (centred @ residuals) / (centred @ centred)
    cells = 1 << int(np.ceil(np.log2(4 * gaps)))
    binned = np.bincount(np.rint(x * cells).astype(int), detrended)
    power = np.abs(np.fft.rfft(binned, 8 * cells)[: int(4 * gaps) + 1]) ** 2
    peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    peaks = peaks[np.argsort(-power[peaks])[:5]]
    return 8 * span / peaks, power[peaks]
