"""One number for a data set of any shape, which round-off barely moves and any real change does."""

import zlib
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np

ROUND_OFF = 1e-9  # the relative difference up to which two results are the same

_DEEPEST = 8
_GOLDEN = (5**0.5 - 1) / 2


def checksum(data: Any) -> float:
    """Σ wᵢ (2|uᵢ| + uᵢ) over the numbers that the data hold, with u = asinh(x) and uneven weights w in [1, 2).

    No term is negative, so two sums can be compared by their ratio. Text counts by its hash.
    """
    values = np.arcsinh(np.nan_to_num(numbers_in(data), nan=0.375, posinf=1e300, neginf=-1e300))
    weights = 1 + np.arange(len(values)) * _GOLDEN % 1
    return float(np.sum(weights * (2 * np.abs(values) + values)))


def numbers_in(data: Any) -> np.ndarray:
    return np.concatenate([np.empty(0), *_numbers(data, _DEEPEST, {})])


def _numbers(value: Any, depth: int, seen: dict[int, Any]) -> Iterator[np.ndarray]:
    if isinstance(value, str | bytes):
        yield np.array([zlib.crc32(value if isinstance(value, bytes) else value.encode(errors="replace")) / 2**32])
    elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        flat = np.asarray(value).ravel()
        yield np.concatenate([flat.real, flat.imag]) if flat.dtype.kind == "c" else flat.astype(np.float64)
    elif depth and id(value) not in seen:
        seen[id(value)] = value  # kept alive, so that its id is not reused
        for each in _contents(value):
            yield from _numbers(each, depth - 1, seen)
        if isinstance(value, Number):
            del seen[id(value)]


def _contents(value: Any) -> Any:
    """What a container, a table, a tensor or any other object holds. What cannot be opened counts for nothing."""
    try:
        if isinstance(value, Number):
            return [np.array(value if isinstance(value, complex) else float(value))]  # type: ignore[arg-type]
        if isinstance(value, Mapping):
            return list(value.values())
        if isinstance(value, set | frozenset):
            return sorted(value)
        if isinstance(value, list | tuple):
            return [np.array(value)] if set(map(type, value)) <= {int, float, bool, np.float64} else value
        if isinstance(value, np.ndarray):
            return value.ravel().tolist()
        if hasattr(value, "columns") and hasattr(value, "items"):
            return [column.to_numpy() for _, column in value.items()]
        if hasattr(value, "__array__"):
            return [np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)]
        if isinstance(value, type) or hasattr(value, "__name__"):  # a class, a function or a module
            return ()
        slots = [getattr(value, name, None) for name in getattr(value, "__slots__", ())]
        return [*getattr(value, "__dict__", {}).values(), *slots]
    except Exception:
        return ()
