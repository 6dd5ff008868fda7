"""Fingerprints of users' code, so that a store never mixes the results of two versions.

A function is its bytecode, which ignores comments, docstrings and layout, with its defaults and the
globals and closed-over values that it reads. Installed libraries count by name only.
"""

import dis
import hashlib
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from simstudy.engine.streams import GLOBAL_GENERATORS, generator_state, is_own_generator

_MUTATORS = {"append", "add", "extend", "update", "setdefault", "clear", "pop", "insert", "put", "write"}
_NO_EFFECT = {"NOP", "EXTENDED_ARG", "NOT_TAKEN"}
_SCRATCH = list | dict | set | deque | np.ndarray | int | float | str | None  # what a function may use as a notepad


@dataclass
class Fingerprint:
    """A digest for each of the user's functions that was reached, and the modules they live in."""

    parts: dict[str, str] = field(default_factory=dict)
    modules: set[str] = field(default_factory=set)
    generators: list[tuple[str, Any]] = field(default_factory=list)  # those made outside the functions, by name
    by_name_only: bool = False  # for telling values apart, where an edit must not make a new value
    _seen: dict[int, tuple[Any, str]] = field(default_factory=dict)

    _name: str = "rng"  # the last that led to the value in hand

    def add(self, role: str, value: Any) -> None:
        self._name = role.rpartition(".")[2]
        self.parts[f"({role})"] = _short(self.text(value))

    def text(self, value: Any) -> str:
        """Text that changes whenever the value's behaviour might."""
        if value is None or isinstance(value, bool | int | float | complex | str | bytes | np.generic | Path):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "..."  # also keeps the value alive, so its id is not reused
            self._seen[id(value)] = value, _short(self._compound(value))
        return self._seen[id(value)][1]

    def _named(self, name: Any, value: Any) -> str:
        outer, self._name = self._name, name if isinstance(name, str) else self._name
        text = self.text(value)
        self._name = outer
        return text

    def _compound(self, value: Any) -> str:
        if isinstance(value, np.ndarray) and value.dtype != object:
            return f"{value.dtype}{value.shape}" + hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
        if isinstance(value, Mapping):
            return str(sorted((self.text(key), self._named(key, each)) for key, each in value.items()))
        if is_own_generator(value):
            self.generators.append((self._name, value))
            return generator_state(value).hex()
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
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        if is_own_generator(owner := getattr(value, "__self__", None)):  # a compiled method, such as rng.random
            return self.text((value.__name__, owner))
        if wrapped := getattr(value, "__wrapped__", None):  # lru_cache, numba, staticmethod
            return self.text(wrapped)
        return self.text((type(value), getattr(value, "__name__", None) if callable(value) else None, _state(value)))

    def _definition(self, value: Any) -> str:
        name = value.__name__
        if self.by_name_only or not is_users(value.__module__):
            # A library's decorator may still hold the user's function.
            return name + self.text(getattr(value, "__wrapped__", None))
        self.modules.add(value.__module__)
        if isinstance(value, type):
            members = {
                key: each for key, each in vars(value).items() if callable(each) or not key.startswith(("__", "_abc_"))
            }
            body = self.text((value.__bases__, members))
        else:
            body = self.text((value.__defaults__, value.__kwdefaults__, dict(self._reads(value))))
            body += _bytecode(value.__code__)
        self.parts[name] = _short(self.parts.get(name, "") + body)
        return name + body

    def _reads(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        """The outside values that a function reads, without the counters and caches it writes to."""
        codes = list(_nested(function.__code__))
        steps = [step for code in codes for step in dis.get_instructions(code)]
        attributes = {name for code in codes for name in code.co_names}
        scope = {step.argval: function.__globals__.get(step.argval) for step in steps if "GLOBAL" in step.opname}
        scope |= _imported(steps, function.__globals__.get("__package__"))
        for name, holder in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                scope[name] = holder.cell_contents
        written = _written(steps)
        for name, value in scope.items():
            if not (name in written and isinstance(value, _SCRATCH)):
                yield name, self._members(value, attributes, ())

    def _members(self, value: Any, names: set[str], outer: tuple[ModuleType, ...]) -> Any:
        """A module of the user's stands for those of its members that the function names."""
        if not isinstance(value, ModuleType) or not is_users(value.__name__) or value in outer:
            return value
        self.modules.add(value.__name__)
        return {key: self._members(each, names, (*outer, value)) for key, each in vars(value).items() if key in names}


def _imported(steps: list[dis.Instruction], package: str | None) -> dict[str, ModuleType]:
    """The user's own modules that a function imports for itself."""
    names = []
    for step in steps:
        if step.opname == "IMPORT_NAME":
            stems = [step.argval, f"{package}.{step.argval}".rstrip(".")] if package else [step.argval]
            names += stems
        elif step.opname == "IMPORT_FROM":
            names += [f"{stem}.{step.argval}" for stem in stems]
    found = {}
    for name in names:
        with suppress(ImportError, ValueError):
            top = find_spec(name.partition(".")[0])
            place = top and (top.origin or next(iter(top.submodule_search_locations or ()), None))
            if place and Path(place).exists() and _is_outside_libraries(place):
                found[f"import {name}"] = import_module(name)
    return found


def _written(steps: list[dis.Instruction]) -> set[str]:
    """Names that are rebound, or used as in `name.append(...)`, `name[key] = ...` or `name[key] += ...`."""
    names = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for step, second, third in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            calls = second.opname in ("LOAD_ATTR", "LOAD_METHOD") and second.argval in _MUTATORS
            stores = second.opname.startswith("LOAD") and (
                third.opname == "STORE_SUBSCR" or (third.opname == "COPY" and third.arg == 2)
            )
            if calls or stores:
                names.add(step.argval)
    return names


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _bytecode(code: CodeType) -> str:
    every = list(dis.get_instructions(code))
    steps = [step for step in every if step.opname not in _NO_EFFECT]
    offsets = np.array([step.offset for step in steps])

    def operand(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasjrel:
            return int(np.searchsorted(offsets, step.argval))
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if isinstance(value, CodeType):
            return _bytecode(value)
        return sorted(map(repr, value)) if isinstance(value, frozenset) else value

    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return repr([arguments, *((step.opname, operand(step)) for step in steps)])


def _state(value: Any) -> Any:
    """What an object holds, as pickle sees it. A thing that cannot be pickled counts by its type."""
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
    fingerprint = Fingerprint(by_name_only=True)
    fingerprint.text(value)
    return [each for _, each in fingerprint.generators]


def state_digest(value: Any) -> str:
    return Fingerprint(by_name_only=True).text(value)


def _short(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


@cache
def _library_folders() -> tuple[Path, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return (Path(__file__).resolve().parents[1], *(Path(folder).resolve() for folder in folders))


def is_users(module_name: str | None) -> bool:
    """Whether a module is the user's own, rather than Python's, an installed library's or simstudy's."""
    if module_name == "__main__" or module_name not in sys.modules:
        return True
    module = vars(sys.modules[module_name])
    file = module.get("__file__") or next(iter(module.get("__path__", ())), None)
    return file is not None and _is_outside_libraries(file)


@cache
def _is_outside_libraries(file: str) -> bool:
    path = Path(file).resolve()
    return "site-packages" not in path.parts and not any(map(path.is_relative_to, _library_folders()))
