"""Limits on what a run takes of the machine: its memory, and the threads of its libraries."""

import os
import sys
from contextlib import AbstractContextManager
from functools import cache, lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

from simstudy.errors import InputError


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
    return _controller(len(sys.modules)).limit(limits=1)
