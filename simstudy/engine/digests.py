"""A digest of what any object holds. It names levels that are objects, and so their random streams: keep it stable."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from simstudy.engine.streams import is_own_generator
from simstudy.user_code import GLOBAL_GENERATORS

Plain = bool | int | float | complex | str | bytes | np.generic | Path | None


@dataclass
class StateDigest:
    """Functions, classes and modules count by name. `visit` sees each other value, and may give its text instead."""

    visit: Callable[[Any], str | None] = lambda value: None
    _seen: dict[int, tuple[Any, str]] = field(default_factory=dict)

    def text(self, value: Any) -> str:
        if isinstance(value, Plain):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "..."  # also keeps the value alive, so its id is not reused
            self._seen[id(value)] = value, short(self.visit(value) or self._compound(value))
        return self._seen[id(value)][1]

    def _compound(self, value: Any) -> str:
        if isinstance(value, np.ndarray) and value.dtype != object:
            content = b"" if value is np.ma.masked else value.tobytes()
            return f"{value.dtype}{value.shape}" + hashlib.sha256(content).hexdigest()
        if isinstance(value, Mapping):
            return str(sorted((self.text(key), self.text(each)) for key, each in value.items()))
        if isinstance(value, list | tuple):
            return str([self.text(each) for each in value])
        if isinstance(value, set | frozenset):
            return str(sorted(self.text(each) for each in value))
        if isinstance(value, partial):
            return self.text((value.func, value.args, value.keywords))
        if isinstance(value, MethodType):
            return self.text((value.__func__, value.__self__))
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, property):
            return self.text(value.fget)
        if isinstance(value, FunctionType) and hasattr(value, "registry"):  # functools.singledispatch
            return self.text(list(value.registry.values()))
        if isinstance(value, FunctionType | type):  # a library's decorator may hold the user's function
            return value.__name__ + self.text(getattr(value, "__wrapped__", None))
        if wrapped := getattr(value, "__wrapped__", None):  # lru_cache, numba, staticmethod
            return self.text(wrapped)
        return self.text((type(value), getattr(value, "__name__", None) if callable(value) else None, state(value)))


def state(value: Any) -> Any:
    """What an object holds, as pickle sees it: [arguments, attributes, ...]. None if it cannot be pickled."""
    if type(value).__module__.startswith("pandas") and hasattr(value, "to_numpy"):
        from pandas.util import hash_pandas_object

        try:
            hashes = hash_pandas_object(value)
        except TypeError:  # it holds lists
            hashes = hash_pandas_object(value.astype(str))
        return [str(name) for name in getattr(value, "columns", ())], hashes.to_numpy()
    if id(value) in GLOBAL_GENERATORS:
        return None
    try:
        reduced = value.__reduce_ex__(2)
    except Exception:
        return None
    if isinstance(reduced, str):
        return reduced
    return [list(each) if isinstance(each, Iterator) else each for each in reduced[1:]]


def generators_in(value: Any) -> list[Any]:
    found: list[Any] = []
    StateDigest(lambda each: found.append(each) if is_own_generator(each) else None).text(value)
    return found


def short(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
