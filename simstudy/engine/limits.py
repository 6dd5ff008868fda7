"""Limits on what a run takes of the machine: its memory, and the threads of its libraries."""

import os
import sys
import threading
from contextlib import AbstractContextManager, ExitStack
from functools import cache, lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

from simstudy.errors import InputError

_lock = threading.Lock()
_holders: set[object] = set()
_first_limits: dict[ThreadpoolController, Any] = {}  # each remembers what its libraries had before


@cache
def _physical_memory() -> float:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):  # Windows does not say
        return 64e9


def check_memory(what: str, needed_bytes: float) -> None:
    if needed_bytes > _physical_memory():
        raise InputError(
            f"{what} needs about {needed_bytes / 1e9:,.0f} GB, and this machine has "
            f"{_physical_memory() / 1e9:,.0f} GB; make it smaller."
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
