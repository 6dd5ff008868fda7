"""Where blocks run: joblib's threads or processes, or a Dask cluster."""

import threading
import uuid
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from queue import SimpleQueue
from typing import Any

from joblib import Parallel, delayed, effective_n_jobs, parallel_config

from simstudy.engine.blocks import Done, Prepared, run_block
from simstudy.engine.cells import Job
from simstudy.engine.cluster import Cluster, active_client, connect
from simstudy.engine.limits import one_thread
from simstudy.engine.packing import pack
from simstudy.engine.processes import can_start_processes, retire_workers, run_numbered, worker_arguments, workers_with
from simstudy.engine.remote import Death, Parcel, this_process
from simstudy.engine.schedule import Block
from simstudy.errors import InputError, number, one_of

BACKENDS = ("auto", "threads", "processes", "dask")
_LOCAL_BLOCK_SECONDS = 0.05

Outcomes = Generator[tuple[Block, Done | Death], None, None]


@dataclass(frozen=True)
class Pool:
    """`run` yields each block that finishes, with its result. It omits those whose worker died."""

    workers: int
    block_seconds: float  # long enough to hide the cost of sending a block
    run: Callable[[Sequence[Block]], Outcomes]


@dataclass(frozen=True)
class Resources:
    """`backend` is one of `BACKENDS` or a Dask client; `address` is a Dask scheduler's.

    "auto" takes an active Dask client if there is one, threads for compiled work, and otherwise processes.
    `timeout` is the most seconds that one replicate may take.
    """

    n_jobs: int = -1
    backend: Any = "auto"
    address: str | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.n_jobs, bool) or not isinstance(self.n_jobs, int) or not self.n_jobs:
            raise InputError(f"`n_jobs` must be a number of workers, or -1 for all cores, not {self.n_jobs!r}.")
        if not hasattr(self.backend, "submit"):
            one_of("backend", self.backend, BACKENDS)
        if self.address and self.backend != "dask":
            raise InputError("`backend.address` names a Dask scheduler, so it needs `backend=dask`.")
        if self.timeout is not None:
            number("timeout", self.timeout, above=0)
        if self.timeout is not None and self.backend == "threads":
            raise InputError("A thread cannot be stopped, so `timeout` needs `backend=processes`.")

    @property
    def workers(self) -> int:
        with parallel_config(backend="threading"):
            return effective_n_jobs(self.n_jobs)


def open_pool(resources: Resources, jobs: Sequence[Job], modules: set[str]) -> AbstractContextManager[Pool]:
    """One pool for a whole run. `modules` are the user's own, which travel with the blocks."""
    run_id, sender = uuid.uuid4().hex, this_process()
    by_key = {job.key: job for job in jobs}

    @lru_cache(maxsize=64)
    def packed(*keys: str) -> bytes:
        return pack([by_key[key] for key in keys], modules)

    def parcel(block: Block) -> Parcel:
        contents = packed(*(job.key for job in block.jobs))
        return Parcel(run_id, sender, contents, block.start, block.stop, resources.timeout, block.strikes > 0)

    backend = resources.backend
    if backend == "dask" or not isinstance(backend, str) or (backend == "auto" and active_client()):
        return _dask_pool(resources, parcel, run_id)
    is_python = any(job.recipe.workload.is_python for job in jobs)
    if backend == "processes" or resources.timeout or (backend == "auto" and is_python and resources.workers > 1):
        if can_start_processes():
            return _process_pool(resources, parcel)
        if resources.timeout:
            raise InputError(
                "`timeout` needs worker processes, which joblib cannot start from here (a daemonic process, such as "
                "a worker of `multiprocessing.Pool` or Dask); run the study from the main process, or drop `timeout`."
            )
        return _this_thread()
    return _thread_pool(resources.workers) if resources.workers > 1 else _this_thread()


def _abandon(calls: Generator[Any, None, None] | None) -> None:
    """Stop joblib's work, without its warning of unused results."""
    if calls:
        with warnings.catch_warnings(action="ignore"):
            calls.close()


@contextmanager
def _this_thread() -> Iterator[Pool]:
    cache = Prepared()

    def run(blocks: Sequence[Block]) -> Outcomes:
        for block in blocks:
            yield block, run_block(block.jobs, block.start, block.stop, cache)

    with one_thread():
        yield Pool(1, _LOCAL_BLOCK_SECONDS, run)


@contextmanager
def _thread_pool(workers: int) -> Iterator[Pool]:
    """Each of joblib's threads serves a queue for the whole run.

    joblib itself looks for a finished task only every 10 ms, which is as long as a small run takes.
    """
    cache, closed = Prepared(), threading.Event()
    waiting: SimpleQueue[Block | None] = SimpleQueue()
    finished: SimpleQueue[tuple[Block, Done | BaseException]] = SimpleQueue()

    def serve() -> None:
        while (block := waiting.get()) and not closed.is_set():
            try:
                finished.put((block, run_block(block.jobs, block.start, block.stop, cache)))
            except BaseException as error:
                finished.put((block, error))

    def run(blocks: Sequence[Block]) -> Outcomes:
        for block in blocks:
            waiting.put(block)
        for _ in blocks:
            block, outcome = finished.get()
            if isinstance(outcome, BaseException):
                raise outcome
            yield block, outcome

    parallel = Parallel(workers, backend="threading", return_as="generator_unordered", batch_size=1)
    calls = None
    with one_thread():
        try:
            calls = parallel([delayed(serve)() for _ in range(workers)])
            yield Pool(workers, _LOCAL_BLOCK_SECONDS, run)
        finally:
            closed.set()
            for _ in range(workers):
                waiting.put(None)
            _abandon(calls)


@contextmanager
def _process_pool(resources: Resources, parcel: Callable[[Block], Parcel]) -> Iterator[Pool]:
    workers, arguments = resources.workers, worker_arguments()

    def run(blocks: Sequence[Block]) -> Outcomes:
        # joblib keeps its worker processes from call to call, and replaces them after a death. Asked for
        # one worker it would use this process, which cannot be stopped: so ask for two, and feed one.
        waves = [blocks] if workers > 1 else [[block] for block in blocks]
        for wave in waves:
            with workers_with(arguments):
                parallel = Parallel(max(workers, 2), return_as="generator_unordered", batch_size=1)
            calls = None
            try:
                calls = parallel([delayed(run_numbered)(index, parcel(block)) for index, block in enumerate(wave)])
                for index, outcome, is_reusable in calls:
                    if not is_reusable:
                        retire_workers()
                    yield wave[index], outcome
            except BrokenProcessPool:
                continue
            finally:
                _abandon(calls)

    yield Pool(workers, min(0.2, (resources.timeout or 1) / 8), run)


@contextmanager
def _dask_pool(resources: Resources, parcel: Callable[[Block], Parcel], run_id: str) -> Iterator[Pool]:
    with connect(resources.backend, resources.address) as client:
        cluster = Cluster(client, resources.timeout)
        cluster.check_workers()

        def run(blocks: Sequence[Block]) -> Outcomes:
            with closing(cluster.run([parcel(block) for block in blocks])) as outcomes:
                for index, outcome in outcomes:
                    yield blocks[index], outcome

        # Workers may still be joining, so the pool is never taken to be smaller than `n_jobs`.
        workers = max(cluster.threads(), resources.workers)
        try:
            yield Pool(workers, min(0.4, (resources.timeout or 4) / 8), run)
        finally:
            cluster.release(run_id)
