"""Dividing the missing replicates into blocks. No result depends on these choices; only the speed does."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from simstudy.engine.cells import Job, Workload
from simstudy.store.columns import Range

TRIAL_REPLICATES = 50  # Python code must succeed once among its first this many
_JOBS_PER_LANE, _PYTHON_JOBS_PER_LANE = 16, 128  # a user's `generate` may cost more than any method
_LANE_BYTES = 64e6
_SLOW_SECONDS = 1e-2  # beside such a fit a shared draw saves nothing, and apart the cells prepare in parallel
_ROWS_PER_BLOCK = 2**17
_BLOCKS_PER_WORKER = 40  # in one wave


def shard_range(reps: int, shard: Sequence[int] | None) -> Range:
    """The replicates of shard i of N. Shard 0 is shard N, so arrays may count from either 0 or 1."""
    if shard is None:
        return 0, reps
    index, count = shard
    position = (index - 1) % count
    return reps * position // count, reps * (position + 1) // count


def gaps(wanted: Range, have: Iterable[Range]) -> list[Range]:
    """The parts of `wanted` that no range in `have` covers."""
    position, end = wanted
    missing = []
    for start, stop in [*sorted(have), (end, end)]:
        if position < min(start, end):
            missing.append((position, min(start, end)))
        position = max(position, stop)
    return missing


@dataclass(eq=False)
class Lane:
    """Jobs that share their data and lack the same replicates, so that they run together."""

    jobs: tuple[Job, ...]
    missing: deque[Range]
    seconds: float | None = None  # measured, per replicate of all the jobs
    setup_seconds: float = 0.0
    largest: int = 0  # the most replicates yet timed in one block
    hold_at: int | None = None  # go no further until every job has had a success
    workload: Workload = field(init=False)

    def __post_init__(self) -> None:
        self.workload = self.jobs[0].recipe.workload

    @property
    def left(self) -> int:
        return sum(stop - start for start, stop in self.missing)

    @property
    def expected_seconds(self) -> float | None:
        if self.seconds is not None or self.workload.is_python:
            return self.seconds
        return sum(job.recipe.workload.seconds or 0.0 for job in self.jobs)

    def record(self, replicates: int, seconds: float, setup_seconds: float) -> None:
        # The first block may include compiling or importing; later ones are the better guide.
        replicates = max(replicates, self.workload.unit)
        self.seconds = max(seconds, 1e-6) / replicates
        self.largest = max(self.largest, replicates)
        self.setup_seconds = min(setup_seconds, 0.25)

    def next_block(self, seconds: float) -> Range | None:
        """Take about `seconds` of work, ending on a whole batch where that is near."""
        if not self.missing or (self.hold_at is not None and self.missing[0][0] >= self.hold_at):
            return None
        start, end = self.missing.popleft()
        batch, pace = self.workload.batch, self.expected_seconds
        size = 1 if pace is None else int(max(seconds, 4 * self.setup_seconds) / pace)
        if self.workload.is_python:  # its pace is known only from the blocks so far
            size = min(size, 64 * self.largest)
        size = max(1, min(size, _ROWS_PER_BLOCK // len(self.jobs)))
        stop = start + size
        if size >= batch or not self.workload.divisible:
            stop = max(stop // batch, start // batch + 1) * batch
        stop = min(stop, end, self.hold_at or end)
        if stop < end:
            self.missing.appendleft((stop, end))
        return start, stop


@dataclass(frozen=True, eq=False)
class Block:
    lane: Lane
    jobs: tuple[Job, ...]
    start: int
    stop: int
    strikes: int = 0  # how often a process has died while it was under way

    def halves(self) -> list["Block"]:
        """Two smaller blocks, or none if this is one job's single replicate or indivisible batch."""
        if len(self.jobs) > 1:
            middle = len(self.jobs) // 2
            return [replace(self, jobs=jobs, strikes=1) for jobs in (self.jobs[:middle], self.jobs[middle:])]
        unit = self.lane.workload.unit
        first, last = self.start // unit, (self.stop - 1) // unit
        if first == last:
            return []
        middle = (first + last + 1) // 2 * unit
        return [replace(self, stop=middle, strikes=1), replace(self, start=middle, strikes=1)]


def make_lanes(jobs: Iterable[Job], missing: Mapping[str, list[Range]]) -> list[Lane]:
    """Lanes for the jobs that lack anything.

    Jobs share one as far as their number and memory allow, and those that share a fit as far as memory does.
    """
    by_fit: dict[tuple[object, ...], list[Job]] = defaultdict(list)
    for job in jobs:
        if missing[job.key]:
            by_fit[job.seed, job.data, job.recipe.workload.fit or job.key].append(job)
    groups: dict[tuple[object, ...], list[list[Job]]] = defaultdict(lambda: [[]])
    for job in chain.from_iterable(by_fit.values()):
        workload = job.recipe.workload
        lanes = groups[job.seed, job.data, workload.divisible, workload.is_python, *missing[job.key]]
        if lanes[-1] and not _joins(workload, [other.recipe.workload for other in lanes[-1]]):
            lanes.append([])
        lanes[-1].append(job)
    return [Lane(tuple(jobs), deque(missing[jobs[0].key])) for lanes in groups.values() for jobs in lanes]


def _joins(workload: Workload, lane: list[Workload]) -> bool:
    if sum(each.prepared_bytes for each in (workload, *lane)) > _LANE_BYTES:
        return False
    if workload.fit and workload.fit == lane[-1].fit:
        return True
    most = _PYTHON_JOBS_PER_LANE if workload.is_python else _JOBS_PER_LANE
    return (workload.seconds or 0) <= _SLOW_SECONDS and len(lane) < most


def next_wave(lanes: deque[Lane], workers: int, block_seconds: float) -> list[Block]:
    """A bounded list of blocks, taken from the lanes in turn so that all cells advance together."""
    limit = _BLOCKS_PER_WORKER * workers
    if len(lanes) < limit:  # near the end, or in a small run, smaller blocks keep every worker busy
        left = sum(lane.left * (lane.expected_seconds or block_seconds) for lane in lanes)
        block_seconds = min(block_seconds, max(left / (6 * workers), block_seconds / 16))
    wave: list[Block] = []
    taken: dict[Lane, int] = defaultdict(int)
    idle = 0
    while lanes and len(wave) < limit and idle < len(lanes):
        lane = lanes.popleft()
        # Until a lane has been timed on a fair sample, a wrong guess must not fill the wave.
        unsure = lane.seconds is None or lane.largest * lane.seconds < block_seconds / 8
        allowance = workers if lane.workload.is_python else 6 * workers
        span = None if unsure and taken[lane] >= allowance else lane.next_block(block_seconds)
        idle = 0 if span else idle + 1
        if span:
            taken[lane] += 1
            wave.append(Block(lane, lane.jobs, *span))
        if lane.missing:
            lanes.append(lane)
    return wave
