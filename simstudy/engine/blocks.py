"""Running one block of replicates. This is all that a worker does."""

import logging
import sys
import threading
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from simstudy.engine.cells import Job, Recipe
from simstudy.engine.checksum import checksum
from simstudy.engine.edits import Write, writes
from simstudy.engine.fingerprint import fingerprint
from simstudy.engine.independence import Behaviour, check_seeds_vary, examine, left_alone
from simstudy.engine.limits import one_thread, processor
from simstudy.engine.rows import CHECKSUM
from simstudy.engine.streams import Scope, globals_borrowed
from simstudy.store.columns import Output

log = logging.getLogger("simstudy")

TimeLimit = Callable[[], AbstractContextManager[Any]]
_Simulated = tuple[list[list[Any]], list[float]]  # each job's results by batch, and checksums of the data

_PREPARED_BYTES = 200e6
_BLOCKS_WATCHED = 3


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
    recipe: Recipe | None = None
    value: Any = None


class Prepared:
    """The results of `prepare`, for one run; the least recently used go when they outgrow their share."""

    def __init__(self) -> None:
        self._slots: OrderedDict[str, _Slot] = OrderedDict()
        self.behaviours: dict[str, Behaviour] = {}  # by a job's `data`
        self._watched: dict[tuple[str, ...], list[set[Write]]] = {}  # by the roles in some code, block by block
        self._lengths: dict[tuple[str, ...], set[int]] = {}  # of those blocks
        self._bytes = 0
        self._lock = threading.Lock()
        # glibc hands large freed arrays back to the system, so every batch would fault its pages in afresh,
        # at more than the cost of a small fit. Once it has freed one this size, it keeps the smaller ones.
        np.empty(30_000_000, np.uint8)

    def get(self, job: Job) -> Any:
        slot = self._slot(job)
        with slot.lock:
            # A worker may have unpacked the job again. What is watched for draws and writes is then its new copy.
            if slot.recipe is None or (slot.recipe is not job.recipe and not slot.size):
                with globals_borrowed() if job.recipe.workload.is_python else nullcontext():
                    slot.value = job.recipe.prepare()
                slot.recipe = job.recipe
            return slot.value

    @contextmanager
    def watching(self, jobs: Sequence[Job], length: int) -> Iterator[set[Write]]:
        """Gives what these jobs' code changes outside itself, such as a cache, in its first few blocks.

        Fresh copies of a counter end alike after blocks of one length, so one block of another is watched too.
        """
        code = {role: each for job in jobs if job.is_stored for role, each in job.recipe.code.items()}
        found: set[Write] = set()
        with self._lock:
            earlier = self._watched.setdefault(tuple(code), [])
            lengths = self._lengths.setdefault(tuple(code), set())
        is_second_length = any(earlier) and len(lengths) == 1 and length not in lengths
        if not code or (len(earlier) >= _BLOCKS_WATCHED and not is_second_length):
            yield found
            return
        lengths.add(length)
        before = fingerprint(code).graph
        yield found
        found |= writes(before, fingerprint(code).graph, set().union(*earlier))
        earlier += [found] if found else [found] * _BLOCKS_WATCHED

    def _slot(self, job: Job) -> _Slot:
        with self._lock:
            if job.setup not in self._slots:
                size = job.recipe.workload.prepared_bytes
                while self._slots and self._bytes + size > _PREPARED_BYTES:
                    _, oldest = self._slots.popitem(last=False)
                    self._bytes -= oldest.size
                self._slots[job.setup] = _Slot(size)
                self._bytes += size
            self._slots.move_to_end(job.setup)
            return self._slots[job.setup]


# Python code shares the global generators and the warning filters, so a process runs one block of it at a time.
_python_lock = threading.RLock()


def run_block(jobs: Sequence[Job], start: int, stop: int, cache: Prepared, time_limit: TimeLimit = nullcontext) -> Done:
    """Replicates `start` to `stop` of jobs that share their data."""
    is_python = any(job.recipe.workload.is_python for job in jobs)
    generators = [named for job in jobs for named in job.generators]
    with _python_lock if is_python else nullcontext():
        began = time.perf_counter()
        with (
            globals_borrowed() if is_python else nullcontext(),
            left_alone(generators),
            cache.watching(jobs, stop - start) as written,
        ):
            block = _Block(jobs, [cache.get(job) for job in jobs], start, stop, time_limit)
            # Python code may have loaded a library with threads of its own since the pool was opened.
            with one_thread() if is_python else nullcontext():
                ready = time.perf_counter()
                outputs = block.run_python(cache.behaviours, generators) if is_python else block.run()
            seconds = time.perf_counter() - ready
        if jobs[0].is_stored:
            outputs = [replace(output, processor=processor(), writes=written) for output in outputs]
        return Done(outputs, seconds, ready - began)


@dataclass(frozen=True)
class _Block:
    jobs: Sequence[Job]
    prepared: list[Any]
    start: int
    stop: int
    time_limit: TimeLimit

    def _scope(self) -> Scope:
        first = self.jobs[0]
        batch = self.start // first.recipe.workload.batch
        return Scope(first.seed, first.recipe.workload.stream, batch, shared=len(self.jobs) > 1)

    def run(self) -> list[Output]:
        return self._collect(*self._simulate(self._scope(), checksums=self.start == 0 and self.jobs[0].is_stored))

    def run_python(self, behaviours: dict[str, Behaviour], generators: Sequence[tuple[str, Any]]) -> list[Output]:
        """A cell's first block in each process also finds out how its code draws."""
        data, size = self.jobs[0].data, self.jobs[0].recipe.workload.batch
        with warnings.catch_warnings(record=True, action="always") as caught:
            behaviour = behaviours.get(data, Behaviour())
            with left_alone(generators):  # before the code is examined, which would name a lesser cause
                results, checksums = self._simulate_seeded(caught, behaviour.checksums_wanted(self.stop))
            if is_first := data not in behaviours:
                behaviour = behaviours[data] = self._examine(checksums[0])
                if not behaviour.reproducible and self.stop - self.start > size:
                    results, checksums = self._simulate_seeded(caught, self.stop)
            check_seeds_vary(behaviour, self._data, self._scope(), size, checksums)
        outputs = self._collect(results, checksums)
        if not behaviour.reproducible:  # only these can show that such data never repeat
            for output in outputs:
                batch, row = np.divmod(output.replicates["replicate"], size)
                output.replicates[CHECKSUM] = np.array(checksums)[batch - self.start // size] + row
        return [replace(outputs[0], notice=behaviour.notice), *outputs[1:]] if is_first else outputs

    def _simulate_seeded(self, caught: list[warnings.WarningMessage], checksums: int) -> _Simulated:
        """Seeding the global generators costs more than a small replicate, so after the first batch it is done
        only for code that uses them. If they turn out to be used later, or PyTorch is loaded, it starts again."""
        caught.clear()
        scope, had_torch = replace(self._scope(), warnings=caught, seeds_globals=True), "torch" in sys.modules
        simulated = self._simulate(scope, checksums)
        if (not scope.seeds_globals and scope.check_globals()) or had_torch != ("torch" in sys.modules):
            scope.seeds_globals = scope.globals_used = True
            simulated = self._simulate(scope, checksums)
        return simulated

    def _simulate(self, scope: Scope, checksums: int) -> _Simulated:
        """The data are drawn once, for all the jobs. The first few batches get `checksums`."""
        recipe, start, stop = self.jobs[0].recipe, self.start, self.stop
        size, draw, shared = recipe.workload.batch, recipe.draw, self.prepared[0]
        results: list[list[Any]] = [[] for _ in self.jobs]
        steps = [
            (job.recipe.analyse, own, out.append)
            for job, own, out in zip(self.jobs, self.prepared, results, strict=True)
        ]
        sums: list[float] = []
        with _pausable(self.time_limit) as scope.untimed:
            for first in range(start - start % size, stop, size):
                scope.batch, scope.first = first // size, first
                scope.start, scope.stop = max(start, first), min(stop, first + size)
                data = draw(shared, scope.rng("data"), scope)
                if len(sums) < checksums:
                    sums.append(checksum(recipe.show(data, 0)))
                for analyse, own, keep in steps:
                    keep(analyse(own, data, scope))
                scope.seeds_globals = scope.seeds_globals and scope.check_globals()
        return results, sums

    def _collect(self, results: list[list[Any]], checksums: list[float]) -> list[Output]:
        found = zip(self.jobs, self.prepared, results, strict=True)
        outputs = [job.recipe.collect(own, each) for job, own, each in found]
        is_first = self.start == 0 and bool(checksums)
        return [replace(output, checksum=checksums[0]) for output in outputs] if is_first else outputs

    def _drawn(self, scope: Scope) -> Any:
        return self.jobs[0].recipe.draw(self.prepared[0], scope.rng("data"), scope)

    def _data(self, scope: Scope) -> Any:
        return self.jobs[0].recipe.show(self._drawn(scope), 0)

    def _examine(self, first: float) -> Behaviour:
        """Where the data are constant, it is the methods that make a replicate, so they are examined too."""

        def result_of(job: Job, own: Any, scope: Scope) -> Any:
            output = job.recipe.collect(own, [job.recipe.analyse(own, self._drawn(scope), scope)])
            return {**output.replicates, "replicate": None}

        recipe = self.jobs[0].recipe
        behaviour = examine(self._data, self._scope(), recipe.workload.batch, first, "The code that makes the data")
        if behaviour.constant and any(role.startswith("analyse ") for role in recipe.code):
            for job, own in zip(self.jobs, self.prepared, strict=True):
                role = f"`{job.method or 'analyse'}`"
                examine(partial(result_of, job, own), self._scope(), recipe.workload.batch, None, role)
        return behaviour


@contextmanager
def _pausable(time_limit: TimeLimit) -> Iterator[TimeLimit]:
    """Within the limit. Work inside the context that this yields is outside it, and the clock then starts anew."""
    with ExitStack() as clock:

        @contextmanager
        def paused() -> Iterator[None]:
            clock.close()
            yield
            clock.enter_context(time_limit())

        clock.enter_context(time_limit())
        yield paused


def replay(jobs: Sequence[Job], replicate: int, analyse: bool = True) -> tuple[Any, list[Output]]:
    """One replicate's data and each job's output, in this process, with exceptions left to propagate."""
    recipe, size = jobs[0].recipe, jobs[0].recipe.workload.batch
    batch, row = divmod(replicate, size)
    scope = Scope(jobs[0].seed, recipe.workload.stream, batch, batch * size, replicate, replicate + 1)
    scope.foreground = scope.seeds_globals = scope.shared = True
    with globals_borrowed(), one_thread():
        prepared = [job.recipe.prepare() for job in jobs] if analyse else [recipe.prepare_to_draw()]
        data, again = (recipe.draw(prepared[0], scope.rng("data"), scope) for _ in range(2))
        if checksum(recipe.show(data, row)) != checksum(recipe.show(again, row)):
            log.warning("This study cannot be replayed: its data do not come from `rng` alone, so these are new ones.")
        chosen = zip(jobs, prepared, strict=True) if analyse else ()
        outputs = [job.recipe.collect(own, [job.recipe.analyse(own, data, scope)]) for job, own in chosen]
    return recipe.show(data, row), outputs
