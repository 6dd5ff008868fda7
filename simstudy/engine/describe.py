"""Settings as plain JSON: for keys, for manifests and for the columns of tables."""

import inspect
import math
from collections.abc import Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from simstudy.engine.digests import StateDigest
from simstudy.store.columns import digest

_LONGEST_LABEL = 200


def describe(value: Any) -> Any:
    """A JSON scalar that tells this value from others. Numbers and text stand for themselves.

    1 and 1.0 are one value, and so are 0.3 and 0.30000000000000004: floats keep 15 digits.
    """
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        rounded = float(f"{float(value):.15g}")
        if not math.isfinite(rounded):
            return str(rounded)
        return int(rounded) if rounded.is_integer() and abs(rounded) < 2**53 else rounded
    text = _text(value)
    return text if len(text) <= _LONGEST_LABEL else f"{text[:40]}... #{digest(text)[:10]}"


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size <= 1000:
        value = value.tolist()
    if isinstance(value, Mapping):
        return "{" + ", ".join(sorted(f"{key}: {describe(each)}" for key, each in value.items())) + "}"
    if isinstance(value, list | tuple | range):
        return "[" + ", ".join(str(describe(each)) for each in value) + "]"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(str(describe(each)) for each in value)) + "}"
    if isinstance(value, partial):
        given = [
            *map(describe, value.args),
            *(f"{key}={describe(each)}" for key, each in value.keywords.items()),
        ]
        return f"{describe(value.func)}({', '.join(map(str, given))})"
    if callable(value) and hasattr(value, "__name__") and not inspect.ismethod(value):
        return value.__name__
    if isinstance(value, int | float | np.generic):
        return str(value)
    return f"{getattr(value, '__name__', type(value).__name__)} #{StateDigest().text(value)[:10]}"
