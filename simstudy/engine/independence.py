"""Checks that replicates are independent draws. Each looks at what users' code does, not at how it is written."""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from types import FrameType
from typing import Any

import numpy as np

from simstudy.engine.checksum import checksum, numbers_in
from simstudy.engine.streams import Scope, generator_state, global_state
from simstudy.errors import InputError

_REMEDY = "take an `rng` argument and draw from that, as in rng.normal() or random_state=rng"
_TRIES = 30  # before data that may be discrete are taken to be always the same
_FEW_NUMBERS = 100  # so few discrete ones can come out the same twice by chance
_LONGEST_CHANCE_RUN = 12
_MOST_WATCHED, _TOLERATED = 2000, 0.01  # data sets of a cell in each worker, and the share of them that may repeat
_FROZEN = (
    "seeds a global generator alike in every replicate, so what it draws after that never varies. "
    "That suits a fixed design, but not noise."
)
_PYTHON_CONSTRUCTOR = random.Random.__init__.__code__

Draw = Callable[[Scope], Any]  # makes a scope's batch
Batch = tuple[int, int]  # a seed, and the number of a batch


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


@dataclass
class Behaviour:
    reproducible: bool = True  # the same stream gives the same values
    constant: bool = False  # nothing in it is random
    notice: str | None = None  # what may be meant, or may be a mistake
    # For continuous data from a generator that the code may seed itself: the first batch to have had each checksum.
    seen: dict[float, Batch] | None = None
    repeats: set[Batch] = field(default_factory=set)

    def checksums_wanted(self, batches: int) -> int:
        """For a block, of how many of its first batches."""
        if not self.reproducible:
            return batches
        return 1 if self.seen is None else max(1, _MOST_WATCHED - len(self.seen))


def _watched(scope: Scope, size: int, batch: Batch) -> _WatchedScope:
    start = batch[1] * size
    return _WatchedScope(batch[0], scope.stream, batch[1], start, start, start + size, shared=True, seeds_globals=True)


def examine(draw: Draw, scope: Scope, size: int, first: float | None, role: str) -> Behaviour:
    """Draw the batch of `scope` again, whose checksum was `first`. Refuse code that sets a seed of its own."""

    def later(offset: int) -> _WatchedScope:
        return _watched(scope, size, (scope.seed, scope.batch + offset))

    again = later(0)
    data, makes_generator = _makes_generator(lambda: draw(again))
    value, ending = checksum(data), again.globals_left
    if first is not None and value != first:
        return Behaviour(reproducible=False)
    if not (ending or makes_generator):
        return Behaviour(constant=not again.streams_used)
    other_data = draw(other := later(1))
    is_reseeded = any(state in other.globals_left for state in ending)
    if again.streams_used or checksum(other_data) != value or (ending and other.globals_left != ending):
        is_continuous = _are_continuous(data, other_data)
        may_be_chance = makes_generator and not is_continuous and len(numbers_in(data)) <= _FEW_NUMBERS
        if may_be_chance and any(checksum(draw(later(0))) != value for _ in range(_TRIES)):
            return Behaviour(reproducible=False)
        return Behaviour(notice=f"{role} {_FROZEN}" if is_reseeded else None, seen={} if is_continuous else None)
    if not ending and any(checksum(draw(later(offset))) != value for offset in range(2, _TRIES)):
        return Behaviour(reproducible=False)
    raise InputError(
        f"{role} sets a seed of its own, so every replicate would repeat the same numbers; drop the seed, {_REMEDY}."
    )


def _are_continuous(first: Any, second: Any) -> bool:
    """Whether two data sets differ in numbers that are no simple fractions."""
    values = np.setdiff1d(numbers_in(first)[:1000], numbers_in(second)[:1000])
    values = values[np.isfinite(values)][:10].tolist()
    return any(abs(each - Fraction(each).limit_denominator(1000)) > 1e-12 * abs(each) for each in values)


def check_seeds_vary(behaviour: Behaviour, draw: Draw, scope: Scope, size: int, checksums: Sequence[float]) -> None:
    """Refuse code whose own seeds come from too few, as with np.random.seed(rng.integers(100)).

    `checksums` are those of the batches from that of `scope` on.
    """
    if behaviour.seen is None:
        return
    for position, value in enumerate(checksums):
        batch = scope.seed, scope.batch + position
        if (earlier := behaviour.seen.setdefault(value, batch)) == batch:
            continue
        behaviour.repeats.add(batch)
        if len(behaviour.repeats) > 2 + _TOLERATED * len(behaviour.seen):
            scopes = [_watched(scope, size, each) for each in (earlier, batch)]
            endings = [(draw(each), each.globals_left)[1] for each in scopes]
            if not endings[0] or any(state in endings[1] for state in endings[0]):
                raise InputError(
                    f"The code that makes the data draws from too few seeds, so data sets repeat; {_REMEDY}."
                )
            behaviour.seen = None  # the ties are by chance, as in samples from a short list
            return


def _makes_generator(call: Callable[[], Any]) -> tuple[Any, bool]:
    """The call's result, and whether it seeded a generator, however deep in a library."""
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

    if (earlier := sys.getprofile()) is not None:  # a profiler is at work, and cannot be put back
        return call(), False
    sys.setprofile(watch)
    try:
        return call(), found
    finally:
        sys.setprofile(earlier)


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
