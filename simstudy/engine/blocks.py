"""Running one block of replicates. This is all that a worker does."""

import threading
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simstudy.engine.cells import Job, Output
from simstudy.engine.limits import one_thread
from simstudy.engine.streams import Scope, globals_borrowed

_PREPARED_BYTES = 200e6


@dataclass(frozen=True)
class Done:
    """One output per job, and where the time went."""

    outputs: list[Output]
    seconds: float
    setup_seconds: float = 0.0


@dataclass
class _Slot:
    """One cell's prepared work. Its lock lets one thread do that while others that need it wait."""

    size: int
    lock: threading.Lock = field(default_factory=threading.Lock)
    is_filled: bool = False
    value: Any = None


class Prepared:
    """The results of `prepare`, for one run; the least recently used go when they outgrow their share."""

    def __init__(self) -> None:
        self._slots: OrderedDict[str, _Slot] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()
        # glibc hands large freed arrays back to the system, so every batch would fault its pages in afresh,
        # at more than the cost of a small fit. Once it has freed one this size, it keeps the smaller ones.
        np.empty(30_000_000, np.uint8)

    def get(self, job: Job) -> Any:
        slot = self._slot(job)
        with slot.lock:
            if not slot.is_filled:
                with globals_borrowed() if job.recipe.needs.is_python else nullcontext():
                    slot.value = job.recipe.prepare()
                slot.is_filled = True
            return slot.value

    def _slot(self, job: Job) -> _Slot:
        with self._lock:
            if job.setup not in self._slots:
                size = job.recipe.needs.prepared_bytes
                while self._slots and self._bytes + size > _PREPARED_BYTES:
                    _, oldest = self._slots.popitem(last=False)
                    self._bytes -= oldest.size
                self._slots[job.setup] = _Slot(size)
                self._bytes += size
            self._slots.move_to_end(job.setup)
            return self._slots[job.setup]


# Python code shares the global generators and the warning filters, so a process runs one block of it at a time.
_python_lock = threading.RLock()


def run_block(
    jobs: Sequence[Job],
    start: int,
    stop: int,
    cache: Prepared,
    time_limit: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> Done:
    """Replicates `start` to `stop` of jobs that share their data."""
    is_python = any(job.recipe.needs.is_python for job in jobs)
    simulate = _simulate_python if is_python else _simulate
    scope = Scope(jobs[0].seed, jobs[0].recipe.needs.stream, shared=len(jobs) > 1)
    with _python_lock if is_python else nullcontext():
        began = time.perf_counter()
        with globals_borrowed() if is_python else nullcontext():
            prepared = [cache.get(job) for job in jobs]
            # Python code may have loaded a library with threads of its own since the pool was opened.
            with one_thread() if is_python else nullcontext(), time_limit():
                ready = time.perf_counter()
                results = simulate(jobs, prepared, start, stop, scope)
        outputs = [job.recipe.collect(own, found) for job, own, found in zip(jobs, prepared, results, strict=True)]
        return Done(outputs, time.perf_counter() - ready, ready - began)


def _simulate(jobs: Sequence[Job], prepared: list[Any], start: int, stop: int, scope: Scope) -> list[list[Any]]:
    """Each job's results, batch by batch. The data are drawn once, for all the jobs."""
    size, draw = jobs[0].recipe.needs.batch, jobs[0].recipe.draw
    results: list[list[Any]] = [[] for _ in jobs]
    steps = [(job.recipe.analyse, own, out.append) for job, own, out in zip(jobs, prepared, results, strict=True)]
    for first in range(start - start % size, stop, size):
        scope.batch, scope.first = first // size, first
        scope.start, scope.stop = max(start, first), min(stop, first + size)
        data = draw(prepared[0], scope.rng("data"), scope)
        for analyse, own, keep in steps:
            keep(analyse(own, data, scope))
        scope.seeds_globals = scope.seeds_globals and scope.check_globals()
    return results


def _simulate_python(jobs: Sequence[Job], prepared: list[Any], start: int, stop: int, scope: Scope) -> list[list[Any]]:
    """Seeding the global generators costs more than a small replicate, so after the first batch it is done
    only for code that uses them. If they turn out to be used later, the block is run again."""
    with warnings.catch_warnings(record=True, action="always") as log:
        scope.warnings, scope.seeds_globals = log, True
        results = _simulate(jobs, prepared, start, stop, scope)
        if not scope.seeds_globals and scope.check_globals():
            scope.seeds_globals = True
            results = _simulate(jobs, prepared, start, stop, scope)
    return results


def replay(job: Job, replicate: int, analyse: bool = True) -> tuple[Any, Output | None]:
    """One replicate's data and its output, in this process, with exceptions left to propagate."""
    needs, recipe = job.recipe.needs, job.recipe
    batch = replicate // needs.batch
    scope = Scope(job.seed, needs.stream, batch, batch * needs.batch, replicate, replicate + 1)
    scope.foreground = scope.seeds_globals = scope.shared = True
    with globals_borrowed(), one_thread():
        prepared = recipe.prepare()
        data = recipe.draw(prepared, scope.rng("data"), scope)
        output = recipe.collect(prepared, [recipe.analyse(prepared, data, scope)]) if analyse else None
    return recipe.show(data, replicate % needs.batch), output
