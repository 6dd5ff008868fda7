"""joblib's worker processes, which outlive a run, and are reused only while they are as good as new ones."""

import os
import sys
import uuid
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from joblib import effective_n_jobs, parallel_config

from simstudy.engine.blocks import Done
from simstudy.engine.fingerprint import is_users
from simstudy.engine.remote import Death, Parcel, run_parcel, start_worker


@dataclass(frozen=True)
class Surroundings:
    """What a new process inherits. Libraries read it when they are imported, so it cannot be changed afterwards."""

    folder: tuple[str, int]  # with its inode, as a folder can be made again under the same name
    environment: Mapping[str, str] = field(repr=False)
    import_path: list[str]


def surroundings() -> Surroundings:
    return Surroundings((os.getcwd(), os.stat(os.curdir).st_ino), dict(os.environ), list(sys.path))  # noqa: PTH109, PTH116


_generation = ""  # in the parent: changes when the workers must not serve another run
_at_start: tuple[Surroundings, set[str]] | None = None  # in a worker, with the modules that it had


def can_start_processes() -> bool:
    """joblib would work in this process instead if it is daemonic, as those of a `multiprocessing.Pool` are."""
    with warnings.catch_warnings(action="ignore"), parallel_config("loky"):
        return effective_n_jobs(2) == 2


def worker_arguments() -> tuple[Any, ...]:
    """For `workers_with`, throughout one run."""
    return os.getpid(), surroundings(), _generation


def workers_with(arguments: tuple[Any, ...]) -> AbstractContextManager[Any]:
    """joblib replaces its workers whenever these arguments differ from the last."""
    return parallel_config("loky", inner_max_num_threads=1, initializer=_start, initargs=arguments)


def retire_workers() -> None:
    global _generation
    _generation = uuid.uuid4().hex


def _start(parent: int, inherited: Surroundings, generation: str) -> None:
    global _at_start
    start_worker(parent)
    sys.path[:] = inherited.import_path  # joblib takes "" for the folder in which the parent started
    _at_start = surroundings(), set(sys.modules)


def run_numbered(index: int, parcel: Parcel) -> tuple[int, Done | Death, bool]:
    """The index, the outcome, and whether this worker can serve another run."""
    outcome = run_parcel(parcel)
    return index, outcome, _is_as_new()


def _is_as_new() -> bool:
    """It is not if the study changed its surroundings, or imported a module of the user's, which may be edited."""
    assert _at_start
    try:
        return surroundings() == _at_start[0] and not _holds_users_module(len(sys.modules))
    except OSError:  # its folder is gone
        return False


@lru_cache(maxsize=1)
def _holds_users_module(modules_loaded: int) -> bool:
    assert _at_start
    added = {name: module for name, module in sys.modules.copy().items() if name not in _at_start[1]}
    return any(getattr(module, "__dict__", {}).get("__file__") and is_users(name) for name, module in added.items())
