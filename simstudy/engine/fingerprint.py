"""Fingerprints of users' code, which show an edit even in a branch that no sample of replicates takes.

A fingerprint is a graph. A function is its bytecode, which ignores comments, docstrings and layout, and leads to its
defaults and to the outside values that it names. Containers and objects lead to their items. Libraries count by name.
"""

import dis
import inspect
import os
import site
import sys
import sysconfig
import uuid
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.digests import Plain, StateDigest, short, state
from simstudy.engine.streams import is_own_generator

# {"roots": {role: link}, "variables": {full name: [link, *place]}, "nodes": [node]}, with the global variables reached.
# A link is a node's position, or the digest of a value without parts.
# A node has a "digest" and "parts" {name: link}; code also has a "name", and a lookup table the "named" entries.
Graph = Mapping[str, Any]
Link = int | str

_DEEPEST, _MOST_ENTRIES, _MOST_ITEMS, _MOST_NODES = 6, 1000, 20, 5000  # beyond these a value has no parts
_MOST_VARIABLES = 50
_NO_EFFECT = {"NOP", "EXTENDED_ARG", "NOT_TAKEN"}
_BY_COMPUTED_NAME = {"getattr", "vars", "__dict__", "attrgetter", "globals", "eval"}


@dataclass(frozen=True)
class Fingerprint:
    graph: Graph
    modules: set[str]  # the user's own, which it reached
    generators: list[tuple[str, Any]]  # random generators that it reached, with their names


def fingerprint(roots: Mapping[str, Any]) -> Fingerprint:
    walk = _Walk()
    links = {role: walk.link(value, last_name(role), 0) for role, value in roots.items()}
    walk.finish()
    return Fingerprint(
        {"roots": links, "variables": walk.variables, "nodes": walk.nodes}, walk.modules, walk.generators
    )


def last_name(role: str) -> str:
    return role.partition("=")[0].rpartition(" ")[2]


@dataclass
class _Walk:
    nodes: list[dict[str, Any]] = field(default_factory=list)
    variables: dict[str, list[Link]] = field(default_factory=dict)
    modules: set[str] = field(default_factory=set)
    generators: list[tuple[str, Any]] = field(default_factory=list)
    names: set[str] = field(default_factory=set)  # of attributes and variables, in any code reached
    constants: set[str] = field(default_factory=set)  # there, or in variables, as text
    _positions: dict[int, tuple[Any, int]] = field(default_factory=dict)
    _waiting: deque[tuple[Any, dict[str, Any], str, int]] = field(default_factory=deque)
    _spaces: list[tuple[Mapping[str, Any], dict[str, Any]]] = field(default_factory=list)

    def link(self, value: Any, name: str, depth: int) -> Link:
        if isinstance(value, Plain):
            self.constants.add(str(value))
            return short(repr(value))
        if id(value) not in self._positions:
            self._positions[id(value)] = value, len(self.nodes)  # also keeps it alive, so its id is not reused
            self.nodes.append({"digest": "", "parts": {}})
            self._waiting.append((value, self.nodes[-1], name, depth))
        return self._positions[id(value)][1]

    def finish(self) -> None:
        """A module stands for those of its members that the code names, and they may name more."""
        while self._waiting:
            while self._waiting:
                self._fill(*self._waiting.popleft())
            for members, node in self._spaces:
                takes_any = not self.names.isdisjoint(_BY_COMPUTED_NAME)
                for name, member in list(members.items()):
                    is_named = name in self.names or name in self.constants or takes_any
                    if is_named and name not in node["parts"] and not name.startswith("__"):
                        node["parts"][name] = self.link(member, name, 1)
                        self._note(node["name"], name, member, f"({node['name']})")
        for node in self.nodes:
            if "named" in node:
                words = self.constants | self.names if "name" in node else self.constants
                node["named"] = [key for key in node["parts"] if key in words]

    def _fill(self, value: Any, node: dict[str, Any], name: str, depth: int) -> None:
        if _is_users_code(value):
            node["name"], depth = value.__name__, 0
            parts = self._of_code(value, node)
        elif depth < _DEEPEST and len(self.nodes) < _MOST_NODES and (opened := _opened(value)):
            node["digest"], parts = opened
            if isinstance(value, Mapping):
                node["named"] = []
        else:
            node["digest"], parts = self._whole(value, name)
        for key, part in parts.items():
            node["parts"][key] = self.link(part, key if key.isidentifier() else name, depth + 1)
        if "name" in node and isinstance(value, FunctionType):
            for key in _read(value.__code__).variables:
                if key in parts:
                    self._note(_home(value), key, parts[key])

    def _note(self, module: str | None, name: str, value: Any, *before: str) -> None:
        """Methods that were not run again are known by these to have been edited too."""
        if not isinstance(value, ModuleType) and len(self.variables) < _MOST_VARIABLES:
            self.variables.setdefault(f"in {module}: {name}", [self.link(value, name, 1), *before, name])

    def _of_code(self, value: Any, node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            self._spaces.append((vars(value), node))
            node["named"] = []
            return {}
        self.modules.add(value.__module__)
        if isinstance(value, type):
            members = vars(value).items()
            own = {key: each for key, each in members if callable(each) or not key.startswith(("__", "_abc_"))}
            return {"(bases)": value.__bases__, **own}
        code = _read(value.__code__)
        node["digest"] = code.digest
        self.names |= code.names
        self.constants |= code.constants
        return _outside_values(value, code)

    def _whole(self, value: Any, name: str) -> tuple[str, dict[str, Any]]:
        """One digest for all that a value holds, apart from any code of the user's."""
        code: dict[str, Any] = {}

        def visit(each: Any) -> str | None:
            if is_own_generator(each):
                self.generators.append((name, each))
            elif _is_users_code(each):
                code[f"({len(code)})"] = each
                return f"code {len(code)}"
            elif isinstance(each, FunctionType | type) and not vars(each).keys() & {"__wrapped__", "registry"}:
                return f"{each.__module__}.{each.__qualname__}"
            return "environment" if each is os.environ else None

        try:
            return StateDigest(visit).text(value), code
        except RecursionError:
            return uuid.uuid4().hex, code


def holds_code(value: Any) -> bool:
    """Whether there is more to a value than its description says: a function, or a generator to watch."""
    found = fingerprint({"value": value})
    return callable(value) or bool(found.modules or found.generators)


def _is_users_code(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return is_users(value.__name__)
    is_dispatcher = isinstance(value, FunctionType) and hasattr(value, "registry")
    return isinstance(value, FunctionType | type) and not is_dispatcher and is_users(_home(value))


def _home(value: Any) -> str | None:
    """The module that a function was written in, which `functools.wraps` hides."""
    is_wrapper = isinstance(value, FunctionType) and hasattr(value, "__wrapped__")
    return value.__globals__.get("__name__") if is_wrapper else value.__module__


def _opened(value: Any) -> tuple[str, dict[str, Any]] | None:
    """A container's or an object's kind and its parts by name, if it is worth telling them apart."""
    if isinstance(value, Mapping):
        is_small = value is not os.environ and len(value) <= _MOST_ENTRIES
        if not (is_small and all(isinstance(key, Plain) for key in value)):
            return None
        entries = {str(key): each for key, each in value.items()}
        return ("mapping", entries) if len(entries) == len(value) else None
    if isinstance(value, list | tuple):
        if len(value) > _MOST_ITEMS:
            return None
        return f"{len(value)} items", {str(position): each for position, each in enumerate(value)}
    if isinstance(value, partial):
        return "partial", {"(function)": value.func, "(arguments)": value.args, **value.keywords}
    if is_own_generator(value) or isinstance(value, np.ndarray | type | ModuleType | property):
        return None
    if isinstance(value, MethodType):
        return "method", {"(function)": value.__func__, "self": value.__self__}
    if isinstance(value, FunctionType):  # a library's, which may have been made around the user's values
        is_made = "<locals>" in value.__qualname__ and not hasattr(value, "registry")
        is_made = is_made and not hasattr(value, "__wrapped__")
        return (value.__qualname__, _closed_over(value)) if is_made else None
    if not getattr(value, "__dict__", None) or hasattr(value, "__wrapped__") or hasattr(value, "__name__"):
        return None
    held = state(value)
    if not (isinstance(held, list) and len(held) > 1 and isinstance(held[1], dict)):
        return None
    attributes = {str(key): each for key, each in held[1].items()}
    return "object", {"(class)": type(value), "(rest)": (held[0], *held[2:]), **attributes}


class _Code(NamedTuple):
    digest: str
    names: frozenset[str]
    constants: frozenset[str]
    variables: tuple[str, ...]  # the global ones
    imports: tuple[str, ...]


def _outside_values(function: FunctionType, code: _Code) -> dict[str, Any]:
    values = {name: function.__globals__[name] for name in code.variables if name in function.__globals__}
    if code.names & {"globals", "eval"}:
        known = function.__globals__.items()
        values |= {name: each for name, each in known if name in code.constants or isinstance(each, FunctionType)}
    by_text = sorted(code.constants) if code.names & {"import_module", "__import__"} else []
    values |= _imported([*code.imports, *by_text], function.__globals__.get("__package__")) | _closed_over(function)
    arguments = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(arguments), reversed(function.__defaults__ or ()), strict=False))
    values |= {f"{name}=": each for name, each in (defaults | (function.__kwdefaults__ or {})).items()}
    return values | {f".{name}": each for name, each in vars(function).items() if not name.startswith("__")}


def _closed_over(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, holder in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            values[name] = holder.cell_contents
    return values


def _imported(names: Iterable[str], package: str | None) -> dict[str, ModuleType]:
    """The user's own modules among those that a function imports for itself."""
    found = {}
    for name in [*names, *(f"{package}.{name.lstrip('.')}".rstrip(".") for name in names if package)]:
        with suppress(ImportError, ValueError, AttributeError):
            top = find_spec(name.partition(".")[0])
            place = top and (top.origin or next(iter(top.submodule_search_locations or ()), None))
            if place and Path(place).exists() and _is_outside_libraries(place):
                found[f"import {name}"] = import_module(name)
    return found


@lru_cache(maxsize=4096)
def _read(code: CodeType) -> _Code:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _NO_EFFECT]
    operations: list[Any] = []
    constants: set[str] = set()
    positions, variables, imports, inner = {}, [], [], []
    for step in steps:
        positions[step.offset] = len(operations)
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if step.opcode in dis.hasconst or step.opname == "LOAD_SMALL_INT":
            constants.update(map(str, value if isinstance(value, tuple | frozenset) else [value]))
        if isinstance(value, CodeType):
            inner.append(_read(value))
            value = inner[-1].digest
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            variables.append(value)
        elif step.opname == "IMPORT_NAME":
            imports.append(stem := value)
        elif step.opname == "IMPORT_FROM":
            imports.append(f"{stem}.{value}")
        if step.opname.count("_FAST") == 2:  # two steps, which are fused only where they share a line
            middle = max(step.opname.rfind("_LOAD"), step.opname.rfind("_STORE"))
            operations += zip((step.opname[:middle], step.opname[middle + 1 :]), value, strict=True)
        else:
            operations.append((step.opname, sorted(map(repr, value)) if isinstance(value, frozenset) else value))
    offsets = sorted(positions)
    for step in steps:
        if step.opcode in dis.hasjrel:
            target = offsets[min(int(np.searchsorted(offsets, step.argval)), len(offsets) - 1)]
            operations[positions[step.offset]] = step.opname, positions[target]
    handlers = [np.searchsorted(offsets, each[:3]).tolist() for each in dis.Bytecode(code).exception_entries]  # type: ignore[attr-defined]
    return _Code(
        short(repr([inspect.getargs(code), operations, handlers])),
        frozenset(code.co_names).union(*(each.names for each in inner)),
        frozenset(constants).union(*(each.constants for each in inner)),
        tuple(dict.fromkeys([*variables, *(name for each in inner for name in each.variables)])),
        tuple(dict.fromkeys([*imports, *(name for each in inner for name in each.imports)])),
    )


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
