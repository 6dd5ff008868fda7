"""Jobs as bytes for a worker, with the user's own modules inside: it may lack them, or find another version."""

import dis
import io
import marshal
import pickle
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache
from itertools import accumulate
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from simstudy.engine.cells import Job
from simstudy.engine.fingerprint import is_users
from simstudy.errors import InputError
from simstudy.user_code import GLOBAL_GENERATORS, global_generator

_MOST_IMPORTED_BYTES = 10**7
_CACHE: Any = type(lru_cache(abs))
_lending_lock = threading.RLock()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.imported: set[str] = set()  # the words in the import statements of the functions so far

    def reducer_override(self, value: Any) -> Any:
        if id(value) in GLOBAL_GENERATORS:
            return global_generator, (list(GLOBAL_GENERATORS).index(id(value)),)
        if isinstance(value, CodeType):  # cloudpickle would drop its file name, and tracebacks their lines
            self.imported.update(_imported_words(value))
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, _CACHE) and is_users(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())  # pickle would look it up by name
        return super().reducer_override(value)


def _cached(function: Any, parameters: Mapping[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _imported_words(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if step.opname in ("IMPORT_NAME", "IMPORT_FROM"):
            yield from step.argval.split(".")
        elif isinstance(step.argval, CodeType):
            yield from _imported_words(step.argval)


def pack(jobs: Sequence[Job], modules: Iterable[str]) -> bytes:
    """One pickle of the jobs, and then pickles of those `modules` that their functions import when called."""
    own = {name: sys.modules[name] for name in modules if name in sys.modules}
    packed = io.BytesIO()
    pickler = _Pickler(packed)
    with _by_value(own):
        try:
            pickler.dump(jobs)
        except Exception as error:  # each kind of object refuses in its own way
            if not own:
                message = f"The study cannot be sent to a worker ({error}); fix that, or use n_jobs=1."
                raise InputError(message) from None
        else:
            return _with_imports(pickler, packed, own)
    return pack(jobs, ())  # something in a module cannot travel, but the worker may be able to import it


def _with_imports(pickler: _Pickler, packed: io.BytesIO, modules: Iterable[str]) -> bytes:
    """The worker imports for itself a module that cannot be pickled, or is too large to go with every block."""
    whole = jobs_end = packed.tell()
    left = set(modules)
    with suppress(Exception):
        while names := {name for name in left if name.rpartition(".")[2] in pickler.imported}:
            left -= names
            sent = {each: sys.modules[each] for name in names if _is_all_python(name) for each in _lineage(name)}
            with _by_value(sent):
                pickler.dump(sent)
            if packed.tell() - jobs_end > _MOST_IMPORTED_BYTES:
                break
            whole = packed.tell()
    return packed.getvalue()[:whole]


def _lineage(name: str) -> Iterator[str]:
    """a, a.b and a.b.c for a.b.c, all of which `import` looks up."""
    return accumulate(name.split("."), "{}.{}".format)


def _is_all_python(name: str) -> bool:
    """Whether a module's package has no compiled extension, whose classes cannot be copied."""
    package = name.partition(".")[0]
    family = [module for each, module in sys.modules.copy().items() if each.partition(".")[0] == package]
    return all((vars(module).get("__file__") or ".py").endswith(".py") for module in family)


def unpack(packed: bytes) -> tuple[list[Job], dict[str, ModuleType]]:
    """The jobs, and the modules that must be `lent` while they run."""
    file = io.BytesIO(packed)
    unpickler = pickle.Unpickler(file)
    try:
        jobs = unpickler.load()
    except (AttributeError, ImportError) as error:
        raise InputError(f"The study cannot be loaded by a worker ({error}); fix that, or use n_jobs=1.") from None
    modules: dict[str, ModuleType] = {}
    while file.tell() < len(packed):
        modules |= unpickler.load()
    return jobs, modules


@contextmanager
def _by_value(modules: Mapping[str, ModuleType]) -> Iterator[None]:
    registered = cloudpickle.list_registry_pickle_by_value()
    added = [module for name, module in modules.items() if name not in registered]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


@contextmanager
def lent(modules: Mapping[str, ModuleType]) -> Iterator[None]:
    """Let `import` find the sender's modules, and afterwards the worker's own again."""
    with _lending_lock if modules else nullcontext():
        own = {name: sys.modules[name] for name in modules if name in sys.modules}
        sys.modules.update(modules)
        try:
            yield
        finally:
            for name in modules:
                sys.modules.pop(name, None)
            sys.modules.update(own)
