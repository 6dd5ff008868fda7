"""The order statistic that one more exchangeable value stays within, as often as the level says."""

import numpy as np
from numpy.typing import ArrayLike

from simstudy.numerics.arrays import Array, Integers


def rank_of_level(count: ArrayLike, level: float) -> Integers:
    """⌈level (count + 1)⌉."""
    return np.maximum(np.ceil(level * (np.asarray(count) + 1) - 1e-9), 1).astype(np.int64)


def upper_quantile(values: Array, level: float) -> Array:
    """The ⌈level (R + 1)⌉-th smallest of the R values along the last axis that are not NaN; NaN if R is too few."""
    count = np.count_nonzero(~np.isnan(values), axis=-1)
    rank = rank_of_level(count, level)
    position = np.minimum(rank, values.shape[-1])[..., None] - 1
    found = np.take_along_axis(np.sort(values, axis=-1), position, axis=-1)[..., 0]  # NaN sorts last
    return np.where(rank <= count, found, np.nan)
