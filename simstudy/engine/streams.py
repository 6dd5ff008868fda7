"""Random streams. Each is named by the seed, the data factors, a purpose and a batch, and nothing else."""

import hashlib
import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any
from warnings import WarningMessage

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from simstudy.user_code import GLOBAL_GENERATORS, seed_globals, seed_torch, torch_generator

_BATCH_VALUES, _LARGEST_BATCH = 2**18, 2048


def is_own_generator(value: Any) -> bool:
    """Whether this is a generator with a state, other than the global ones."""
    if isinstance(value, np.random.Generator | np.random.BitGenerator | np.random.RandomState | np.random.SeedSequence):
        return id(value) not in GLOBAL_GENERATORS
    if isinstance(value, random.Random):
        return id(value) not in GLOBAL_GENERATORS and not isinstance(value, random.SystemRandom)
    return (torch := torch_generator()) is not None and type(value) is type(torch) and value is not torch


def generator_state(generator: Any) -> bytes:
    """Bytes that change whenever the generator is drawn from, or spawns another."""
    if type(generator) is type(torch_generator()):
        return generator.get_state().numpy().tobytes()
    return pickle.dumps(generator)


def batch_size(n: int) -> int:
    """Replicates per stream, for data sets of n values: a power of two, as many as fit in 2 MB."""
    return min(_LARGEST_BATCH, 1 << max(0, (_BATCH_VALUES // n).bit_length() - 1))


class _Name(ISpawnableSeedSequence):
    """Seeds a generator with a hash of its name, in a third of the time that a `SeedSequence` takes."""

    def __init__(self, name: str) -> None:
        self.name, self.spawned = name, 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        return np.frombuffer(hashlib.shake_128(self.name.encode()).digest(8 * n_words), dtype, n_words)

    def spawn(self, n_children: int) -> list["_Name"]:
        self.spawned += n_children
        return [_Name(f"{self.name}/{child}") for child in range(self.spawned - n_children, self.spawned)]


@dataclass(slots=True)
class Scope:
    """Where a block has got to: one batch, and the replicates `start` to `stop` that are wanted from it."""

    seed: int
    stream: str
    batch: int = 0
    first: int = 0  # the batch's first replicate
    start: int = 0
    stop: int = 0
    shared: bool = False  # other cells will see the same data
    foreground: bool = False  # let exceptions through, for a debugger
    seeds_globals: bool = False
    globals_used: bool = False
    warnings: list[WarningMessage] = field(default_factory=list)
    untimed: Callable[[], AbstractContextManager[Any]] = nullcontext  # for work that is no replicate's own
    _seeded_state: Any = None

    @property
    def rows(self) -> slice:
        return slice(self.start - self.first, self.stop - self.first)

    def rng(self, purpose: str) -> np.random.Generator:
        name: Any = _Name(f"{self.seed}/{self.stream}/{purpose}/{self.batch}")
        return np.random.Generator(np.random.SFC64(name))

    def enter(self, purpose: str) -> None:
        """Call before users' code: it gives the global generators a stream of their own."""
        if self.seeds_globals:
            self.check_globals()
            seed_globals(_Name(f"{self.seed}/{self.stream}/global {purpose}/{self.batch}").generate_state(10))
            self._seeded_state = None if self.globals_used else global_state()

    def forget_seeding(self) -> None:
        """Another scope has seeded the global generators, so it is no longer known that they go unused."""
        self.globals_used = True

    def check_globals(self) -> bool:
        """Whether anything has drawn from a global generator since this scope first seeded them."""
        if self._seeded_state is not None and not self.globals_used:
            self.globals_used = self._seeded_state != global_state()
        return self.globals_used


def global_state() -> tuple[Any, ...]:
    """The states of NumPy's, Python's and PyTorch's global generators."""
    state: Any = np.random.get_state(legacy=False)
    words = {name: np.asarray(value).tolist() for name, value in state["state"].items()}
    torch = torch_generator()
    return (words, state["has_gauss"]), random.getstate(), torch and generator_state(torch)


@contextmanager
def globals_borrowed() -> Iterator[None]:
    """Seed the global generators alike in every process, and afterwards leave them as the user had them."""
    numpy_state, python_state, torch = np.random.get_state(legacy=False), random.getstate(), torch_generator()
    torch_state = torch and torch.get_state()
    np.random.seed(0)
    random.seed(0)
    seed_torch(0)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
        if torch:
            torch.set_state(torch_state)
