"""Limits on what a run takes of the machine: its memory, and the threads of its libraries."""

import os
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from simstudy.engine.digests import short
from simstudy.errors import InputError

_lock = threading.Lock()
_holders: set[object] = set()
_first_limits: dict[ThreadpoolController, Any] = {}  # each remembers what its libraries had before


def _physical_memory() -> float:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):  # Windows does not say
        return 64e9


def _group_limits(root: Path) -> Iterator[int]:
    """The memory limits of this process's control group and those above it, as containers and Slurm set them.

    A container may see its own group at the top of the tree, under a name from outside.
    """
    with suppress(OSError):  # not Linux
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            file = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
            group = PurePosixPath(name.lstrip("/"))
            for each in (group, *group.parents):
                with suppress(OSError, ValueError):  # no such group here, or "max"
                    yield int((root / "sys/fs/cgroup" / controllers / each / file).read_text())


@cache
def usable_memory(root: Path = Path("/")) -> float:
    return min([_physical_memory(), *_group_limits(root)])


def check_memory(what: str, needed_bytes: float) -> None:
    if needed_bytes > (usable := usable_memory()):
        limit = "this machine has" if usable == _physical_memory() else "this container or job is limited to"
        raise InputError(
            f"{what} needs about {needed_bytes / 1e9:,.1f} GB, and {limit} {usable / 1e9:,.1f} GB; make it smaller."
        )


@lru_cache(maxsize=1)
def _controller(modules_loaded: int) -> ThreadpoolController:
    return ThreadpoolController()


def one_thread() -> AbstractContextManager[Any]:
    """Hold BLAS and OpenMP to one thread, from now: their last bits depend on how many they have.

    Finding the libraries takes milliseconds, so it is done again only after an import.
    """
    controller, token = _controller(len(sys.modules)), object()
    with _lock:
        _holders.add(token)
        _first_limits.setdefault(controller, controller.limit(limits=1))
    hold = ExitStack()
    hold.callback(_release, token)
    return hold


def _release(token: object) -> None:
    """Runs may overlap, so the libraries get their threads back only when the last has ended."""
    with _lock:
        _holders.remove(token)
        while _first_limits and not _holders:
            _first_limits.popitem()[1].restore_original_limits()


@cache
def processor() -> str:
    """A digest of what decides the last bits of a result: the instructions that NumPy, BLAS and numba choose."""
    features = sorted(name for name, is_used in np._core._multiarray_umath.__cpu_features__.items() if is_used)  # type: ignore[attr-defined]
    kernels = {str(each.get("architecture")) for each in _controller(len(sys.modules)).info()} - {"None"}
    asked = [os.environ.get(name) for name in ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX")]
    return short(repr([platform.machine(), features, min(kernels, default=None), asked]))[:8]
