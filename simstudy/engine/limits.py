"""Refusing, at once, what cannot fit in memory."""

import os
from functools import cache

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
