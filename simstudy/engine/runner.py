"""Filling a store with the replicates it lacks."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from simstudy.engine.agreement import DIED
from simstudy.engine.backends import Pool
from simstudy.engine.blocks import Done
from simstudy.engine.cells import Job
from simstudy.engine.progress import Report, progress
from simstudy.engine.remote import Death
from simstudy.engine.rows import MALFORMED
from simstudy.engine.schedule import TRIAL_REPLICATES, Block, Lane, gaps, make_lanes, next_wave
from simstudy.errors import InputError
from simstudy.store.columns import Output, Range
from simstudy.store.reading import Store
from simstudy.store.writing import Writer

log = logging.getLogger("simstudy")

_MOST_ANNOUNCEMENTS = 10
_NO_TRACEBACK = "See the table of failures."
_MOST_STRIKES = 4


@dataclass
class Runner:
    """One run's state. Only this process writes, because remote workers share no disk with it."""

    writer: Writer
    pool: Pool
    label: Callable[[str], str] | None  # a job's key to its name in words; None announces nothing
    show_progress: bool = True
    timeout: float | None = None
    stopped: dict[str, str] = field(default_factory=dict)  # jobs given up on, with a traceback
    _proven: set[str] = field(default_factory=set)  # jobs that need no trial, or have passed it
    tracebacks: dict[str, str | None] = field(default_factory=dict)  # the first of each job that has run
    _malformed: dict[str, str | None] = field(default_factory=dict)  # why, while a job's every result has been
    _working: set[str | None] = field(default_factory=set)  # the methods that have had a success
    _announced: set[tuple[str | None, str]] = field(default_factory=set)
    _done: int = 0

    def fill(self, jobs: Sequence[Job], wanted: Range) -> None:
        """Compute and save whatever the store lacks of the `wanted` replicates of each job."""
        store = self.writer.store
        first, last = wanted
        jobs = [job for job in jobs if job.key not in self.stopped]
        missing = {job.key: gaps(wanted, store.ranges(job.key)) for job in jobs}
        self._proven |= {job.key for job in jobs if not job.recipe.workload.is_python or store.has_success(job.key)}
        self._working |= {job.method for job in jobs if job.key in self._proven}
        lanes = make_lanes(jobs, missing)
        for lane in lanes:
            if any(job.key not in self._proven for job in lane.jobs):
                lane.hold_at = math.ceil((first + TRIAL_REPLICATES) / lane.workload.unit) * lane.workload.unit
        self.run(lanes)
        if last > first:
            self._give_up([job for job in jobs if job.key not in self._proven and job.key not in self.stopped])
        self.writer.flush()

    def run(self, lanes: Sequence[Lane]) -> None:
        self._done = 0
        with progress(sum(lane.left * len(lane.jobs) for lane in lanes), self.show_progress) as report:
            queue = deque(lanes)
            while queue := self._after_trials(queue):
                left = self._seconds_left(queue)
                self._run_wave(next_wave(queue, self.pool.workers, self.pool.block_seconds), report, left)

    def _after_trials(self, lanes: deque[Lane]) -> deque[Lane]:
        """Release the lanes that have proved themselves, and drop the jobs whose trial replicates all failed."""
        for lane in lanes:
            if lane.hold_at is not None:
                unproven = [job for job in lane.jobs if job.key not in self._proven]
                if not unproven or lane.missing[0][0] >= lane.hold_at:
                    self._give_up(unproven)
                    lane.jobs = tuple(job for job in lane.jobs if job.key in self._proven)
                    lane.hold_at = None
        return deque(lane for lane in lanes if lane.jobs)

    def _give_up(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if job.method not in self._working and (reason := self._malformed.get(job.key)):
                raise InputError(f"{reason}{'' if job.method is None else f' (in `{job.method}`)'}.")
            self.stopped[job.key] = self.tracebacks.get(job.key) or _NO_TRACEBACK

    def _seconds_left(self, lanes: deque[Lane]) -> float | None:
        paces = [lane.seconds for lane in lanes if lane.seconds is not None]
        if not paces:
            return None
        usual = sum(paces) / len(paces)
        return sum(lane.left * (lane.seconds or usual) for lane in lanes) / self.pool.workers

    def _run_wave(self, blocks: list[Block], report: Report, seconds_left: float | None) -> None:
        """Run blocks until each is done. After a worker's death, those that were under way run guarded."""
        began = time.monotonic()
        while blocks:
            unfinished, again = dict.fromkeys(blocks), []
            with closing(self.pool.run(blocks)) as outcomes:
                for block, outcome in outcomes:
                    del unfinished[block]
                    if isinstance(outcome, Death):
                        again += self._narrow(block, outcome)
                    else:
                        self._accept(block, outcome)
                    report(self._done, seconds_left and max(seconds_left - (time.monotonic() - began), 0))
            blocks = again + self._retries(list(unfinished))

    def _retries(self, lost: list[Block]) -> list[Block]:
        """Only the first few of the blocks that were lost with a worker can have been under way."""
        suspects = 2 * self.pool.workers
        again = []
        for block in lost[:suspects]:
            is_hopeless = block.strikes > _MOST_STRIKES  # not even a guard saves its worker
            again += self._narrow(block, Death("killed its worker")) if is_hopeless else [_struck(block)]
        return again + lost[suspects:]

    def _narrow(self, block: Block, death: Death) -> list[Block]:
        """What to run after a block has died: its halves; or nothing, once the guilty replicate is found."""
        if halves := block.halves():
            return halves
        if block.strikes < 2 and not death.timed_out:  # someone else may have killed that process
            return [_struck(block)]
        replicates = np.arange(block.start, block.stop)
        failures = np.full(len(replicates), DIED + death.reason, object)
        (job,), limit = block.jobs, self.timeout if death.timed_out else None
        method = {} if job.method is None else {"method": np.full(len(replicates), job.method, object)}
        self._keep(job, block, Output({"replicate": replicates, **method, "failure": failures}, timeout=limit))
        return []

    def _accept(self, block: Block, done: Done) -> None:
        if not block.strikes:
            block.lane.record(block.stop - block.start, done.seconds, done.setup_seconds)
        for job, output in zip(block.jobs, done.outputs, strict=True):
            self._keep(job, block, output)

    def _keep(self, job: Job, block: Block, output: Output) -> None:
        self.writer.add(job.key, block.start, block.stop, output)
        self._done += block.stop - block.start
        if job.key not in self._proven and output.successes:
            self._proven.add(job.key)
            self._working.add(job.method)
        if job.key not in self._proven and self._malformed.get(job.key, True):
            reasons = output.replicates["failure"]
            self._malformed[job.key] = reasons[0] if all(each.startswith(MALFORMED) for each in reasons) else None
        self.tracebacks[job.key] = self.tracebacks.get(job.key) or output.traceback
        if output.notice and self.label and (None, output.notice) not in self._announced:
            self._announced.add((None, output.notice))
            log.warning(output.notice)
        for kind in ("failure", "warning"):
            if kind in output.replicates:
                self._announce(job, kind, output.replicates)

    def _announce(self, job: Job, kind: str, replicates: Mapping[str, np.ndarray]) -> None:
        for replicate, text in zip(replicates["replicate"], replicates[kind], strict=True):
            if len(self._announced) >= _MOST_ANNOUNCEMENTS or not self.label:
                return
            for message in () if text is None else text.split("\n") if kind == "warning" else [text]:
                if (job.method, message) not in self._announced:
                    self._announced.add((job.method, message))
                    place = f"replicate {replicate} of {self.label(job.key)}"
                    log.warning("%s in %s: %s", kind.capitalize(), place, message)


@dataclass(frozen=True)
class Recomputed:
    store: Store
    tracebacks: Mapping[str, str | None]


def sample(pool: Pool, jobs: Sequence[Job], wanted: Mapping[str, list[Range]]) -> Recomputed:
    """Some replicates of each job, computed quietly and kept in memory."""
    runner = Runner(Writer(Store(), None), pool, None, show_progress=False)
    runner.run(make_lanes(jobs, wanted))
    runner.writer.flush()
    return Recomputed(runner.writer.store, runner.tracebacks)


def _struck(block: Block) -> Block:
    return replace(block, strikes=block.strikes + 1)
