"""How long a run would take, and how much disk, from a brief trial of a few cells."""

import math
import time
from dataclasses import dataclass

from simstudy.api.running import Invocation, resume
from simstudy.engine.blocks import Prepared, run_block
from simstudy.engine.limits import one_thread
from simstudy.engine.schedule import Lane, gaps, make_lanes, shard_range

_MOST_TRIALS = 12
_TRIAL_SECONDS = 0.05
_SECONDS_PER_CELL = 2e-3  # to store and summarise it


@dataclass(frozen=True)
class Forecast:
    replicates: int  # that the store lacks
    seconds: float
    disk_bytes: float
    account: str | None  # what would be reused, and why the rest would not


@dataclass(frozen=True)
class _Trial:
    setup_seconds: float
    seconds_per_replicate: float
    bytes_per_node: float  # of sums; R replicates leave one node for each bit that is set in R
    bytes_per_replicate: float


def forecast(invocation: Invocation) -> Forecast:
    """Lanes are sorted by their expected cost, and one trial stands for its neighbours."""
    resumed = resume(invocation)
    manifest, jobs, store = invocation.manifest, resumed.invocation.plan.jobs, resumed.store
    wanted = shard_range(manifest["reps"], manifest["shard"])
    lanes = make_lanes(jobs.values(), {key: gaps(wanted, store.ranges(key)) for key in jobs})
    lanes.sort(key=lambda lane: lane.expected_seconds or 0)
    step = max(1, math.ceil(len(lanes) / _MOST_TRIALS))
    seconds = disk = 0.0
    for first in range(0, len(lanes), step):
        alike = lanes[first : first + step]
        tried = alike[len(alike) // 2]
        trial = _trial(tried)
        for lane in alike:
            share = len(lane.jobs) / len(tried.jobs)
            difficulty = (lane.expected_seconds or share) / (tried.expected_seconds or 1)
            seconds += share * trial.setup_seconds + lane.left * trial.seconds_per_replicate * difficulty
            disk += share * (trial.bytes_per_node * lane.left.bit_count() + trial.bytes_per_replicate * lane.left)
    seconds = seconds / invocation.resources.workers + _SECONDS_PER_CELL * len(jobs)
    return Forecast(sum(lane.left * len(lane.jobs) for lane in lanes), seconds, disk, resumed.account)


def _trial(lane: Lane) -> _Trial:
    cache, count = Prepared(), lane.workload.unit
    began = time.perf_counter()
    with one_thread():
        done = run_block(lane.jobs, 0, count, cache)
        if time.perf_counter() - began < 2 or not lane.workload.is_python:  # the first block may have compiled
            cache = Prepared()
            done = run_block(lane.jobs, 0, count, cache)
        setup = done.setup_seconds
        while done.seconds < _TRIAL_SECONDS and count < lane.left:
            count *= 4
            done = run_block(lane.jobs, 0, count, cache)
    fixed = sum(output.sums[0].values.nbytes for output in done.outputs if output.sums)
    rows = sum(values.nbytes for output in done.outputs for values in output.replicates.values())
    return _Trial(setup, done.seconds / count, fixed, rows / count)
