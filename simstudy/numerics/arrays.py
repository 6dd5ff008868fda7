"""Array types, the one form in which compiled code receives its input, and thinning."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
Integers = NDArray[np.int64]


def frozen(values: ArrayLike, dtype: Any = np.float64) -> NDArray[Any]:
    """A read-only C-ordered view. numba compiles again for each layout or flag it meets."""
    view = np.ascontiguousarray(values, dtype=dtype).view()
    view.setflags(write=False)
    return view


def evenly_spaced(total: int, most: int) -> Integers:
    """At most `most` positions among `total`, from the first to the last."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(np.int64)
