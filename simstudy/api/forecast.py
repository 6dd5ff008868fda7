"""How long a run would take, and how much disk, from a brief trial of a few cells."""

import time
from dataclasses import dataclass

from simstudy.api.running import Invocation
from simstudy.api.shards import shard_range
from simstudy.engine.blocks import Prepared, run_block
from simstudy.engine.limits import one_thread
from simstudy.engine.schedule import Lane, gaps, make_lanes
from simstudy.engine.store import Store, open_store

_MOST_TRIALS = 12
_TRIAL_SECONDS = 0.05
_SECONDS_PER_CELL = 2e-3  # to store and summarise it


@dataclass(frozen=True)
class Forecast:
    replicates: int  # that the store lacks
    seconds: float
    disk_bytes: float


def forecast(invocation: Invocation) -> Forecast:
    manifest, jobs = invocation.manifest, invocation.plan.jobs
    store = open_store([invocation.folder]) if invocation.folder else Store()
    wanted = shard_range(manifest["reps"], manifest["shard"])
    lanes = make_lanes(jobs.values(), {key: gaps(wanted, store.ranges(key)) for key in jobs})
    lanes.sort(key=lambda lane: lane.expected_seconds or 0)
    step, seconds, disk = max(1, -(-len(lanes) // _MOST_TRIALS)), 0.0, 0.0
    for first in range(0, len(lanes), step):
        alike = lanes[first : first + step]
        tried = alike[len(alike) // 2]
        setup, pace, fixed_bytes, row_bytes = _trial(tried)
        for lane in alike:
            share = len(lane.jobs) / len(tried.jobs)
            difficulty = (lane.expected_seconds or share) / (tried.expected_seconds or 1)
            seconds += share * setup + lane.left * pace * difficulty
            disk += share * (fixed_bytes * lane.left.bit_count() + row_bytes * lane.left)
    seconds = seconds / invocation.resources.workers + _SECONDS_PER_CELL * len(jobs)
    return Forecast(sum(lane.left * len(lane.jobs) for lane in lanes), seconds, disk)


def _trial(lane: Lane) -> tuple[float, float, float, float]:
    """Seconds to prepare and per replicate; bytes per node of sums and per replicate."""
    cache, count, began = Prepared(), 1 if lane.needs.divisible else lane.needs.batch, time.perf_counter()
    with one_thread():
        done = run_block(lane.jobs, 0, count, cache)
        if time.perf_counter() - began < 2 or lane.needs.seconds is not None:  # the first block may have compiled
            cache = Prepared()
            done = run_block(lane.jobs, 0, count, cache)
        setup = done.setup_seconds
        while done.seconds < _TRIAL_SECONDS and count < lane.left:
            count *= 4
            done = run_block(lane.jobs, 0, count, cache)
    fixed = sum(output.sums[0].values.nbytes for output in done.outputs if output.sums)
    rows = sum(values.nbytes for output in done.outputs for values in output.replicates.values())
    return setup, done.seconds / count, fixed, rows / count
