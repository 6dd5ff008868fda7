"""Checks that replicates are independent draws. Each looks at what users' code does, not at how it is written."""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np

from simstudy.engine.streams import Scope, generator_state, global_state
from simstudy.errors import InputError

_REMEDY = "take an `rng` argument and draw from that, as in rng.normal() or random_state=rng"
_TRIES = 30  # before data that may be discrete are taken to be always the same
_LONGEST_CHANCE_RUN = 12
_PYTHON_CONSTRUCTOR = random.Random.__init__.__code__

Draw = Callable[[Scope], float]  # makes a scope's batch, and gives its checksum


@contextmanager
def left_alone(generators: Sequence[tuple[str, Any]]) -> Iterator[None]:
    """Refuse code that draws from a generator made outside it: each worker holds a copy, and would repeat it."""
    before = [generator_state(each) for _, each in generators]
    yield
    for (name, each), state in zip(generators, before, strict=True):
        if generator_state(each) != state:
            raise InputError(
                f"`{name}` is a random generator made outside the study, so replicates would repeat its numbers; "
                f"{_REMEDY}."
            )


@dataclass(slots=True)
class _WatchedScope(Scope):
    opened: list[tuple[np.random.Generator, bytes]] = field(default_factory=list)

    def rng(self, purpose: str) -> np.random.Generator:
        rng = Scope.rng(self, purpose)
        self.opened.append((rng, generator_state(rng)))
        return rng

    @property
    def streams_used(self) -> bool:
        return any(generator_state(rng) != state for rng, state in self.opened)

    @property
    def globals_left(self) -> list[Any]:
        """The states of those global generators that have moved since they were seeded."""
        seeded = self._seeded_state or global_state()
        return [now for now, then in zip(global_state(), seeded, strict=True) if now != then]


@dataclass(frozen=True)
class Behaviour:
    reproducible: bool = True  # the same stream gives the same values
    constant: bool = False  # nothing in it is random


def examine(draw: Draw, scope: Scope, size: int, first: float | None, role: str) -> Behaviour:
    """Draw the batch of `scope` again, whose checksum was `first`. Refuse code that sets a seed of its own."""

    def watched(offset: int) -> _WatchedScope:
        start = (scope.batch + offset) * size
        return _WatchedScope(
            scope.seed, scope.stream, scope.batch + offset, start, start, start + size, shared=True, seeds_globals=True
        )

    again = watched(0)
    value = draw(again)
    if first is not None and value != first:
        return Behaviour(reproducible=False)
    if again.streams_used:
        return Behaviour()
    if ending := again.globals_left:
        if draw(other := watched(1)) != value or other.globals_left != ending:
            return Behaviour()
    elif not _makes_generator(lambda: draw(watched(1))):
        return Behaviour(constant=True)
    elif any(draw(watched(offset)) != value for offset in range(2, _TRIES)):
        return Behaviour(reproducible=False)
    raise InputError(
        f"{role} sets a seed of its own, so every replicate would repeat the same numbers; drop the seed, {_REMEDY}."
    )


def _makes_generator(call: Callable[[], Any]) -> bool:
    """Whether the call seeds a generator, however deep in a library. That tells it from code with nothing random."""
    found = False

    def watch(frame: FrameType, event: str, argument: Any) -> None:
        nonlocal found
        if event == "call" and not found:
            # NumPy's seeding is compiled, but passes its SeedSequence through a decorator's *args.
            given = frame.f_locals.get("args") if frame.f_code.co_name == "inner" else None
            first = given[0] if isinstance(given, tuple) and given else None
            found = isinstance(first, np.random.SeedSequence) or frame.f_code is _PYTHON_CONSTRUCTOR
        elif event == "c_call" and argument.__name__ == "manual_seed":  # PyTorch's
            found = found or argument.__self__ is not getattr(sys.modules.get("torch"), "default_generator", None)

    earlier = sys.getprofile()
    sys.setprofile(watch)
    try:
        call()
    finally:
        sys.setprofile(earlier if callable(earlier) else None)
    return found


def has_repeats(checksums: np.ndarray) -> bool:
    """Whether data sets (R,), in order, repeat as independent ones do not, however few values they can take.

    A hidden generator that starts over repeats a whole run of them, and a seed from the clock repeats neighbours.
    """
    _, codes, counts = np.unique(checksums, return_inverse=True, return_counts=True)
    if len(counts) == len(codes):
        return False
    by_chance = np.sum(counts * (counts - 1.0)) / len(codes)
    if np.count_nonzero(np.diff(codes) == 0) > 15 + 2 * by_chance:
        return True
    if len(codes) <= _LONGEST_CHANCE_RUN:
        return False
    runs = np.lib.stride_tricks.sliding_window_view(codes, _LONGEST_CHANCE_RUN)
    varied = runs[(np.diff(np.sort(runs, axis=1), axis=1) > 0).all(axis=1)]
    return len(np.unique(varied, axis=0)) < len(varied)
