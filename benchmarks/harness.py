"""Timing simstudy beside its peers, in one run and on the same cores."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from joblib import Parallel, cpu_count, delayed

WORKERS = cpu_count()


@dataclass(frozen=True)
class Case:
    """One job, done by simstudy and by each peer.

    If `per_replicate`, each is a function of a number of replicates, which is grown until it takes a few
    seconds. Otherwise each takes no argument, and the best of three runs counts. `check` compares the answers,
    raises AssertionError if they differ, and says how close they are. `targets` are the speed-ups aimed at.
    """

    name: str
    ours: Callable
    peers: Mapping[str, Callable] = field(default_factory=dict)
    check: Callable[[], str] | None = None
    targets: Mapping[str, float] = field(default_factory=dict)
    per_replicate: bool = True
    least_reps: int = 2 * WORKERS  # enough to fill a peer's smallest batch
    is_slow: bool = False  # a whole job is then run just once, and replicates are timed for longer


def timed(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def seconds_per_unit(function, case, seconds):
    """Warm: compiling, and starting workers, are timed in cases of their own."""
    if not case.per_replicate:
        return timed(function) if case.is_slow else min([timed(function) for _ in range(4)][1:])
    reps, seconds = case.least_reps, seconds * (5 if case.is_slow else 1)
    function(reps)
    while True:
        took = timed(function, reps)
        if took >= 0.7 * seconds and (took := min(took, timed(function, reps))) >= 0.5 * seconds:
            return took / reps
        reps = int(reps * min(20, 1.1 * seconds / took))


def on_all_cores(job, reps):
    """`job(seed, reps)` in each of joblib's worker processes, which is how a loop is spread over cores."""
    shares = [len(each) for each in np.array_split(np.empty(reps, bool), WORKERS)]
    return Parallel(WORKERS)(delayed(job)(seed, share) for seed, share in enumerate(shares))


def command(*arguments):
    """A whole `simstudy` process, in a scratch folder."""
    python("-m", "simstudy", *arguments)


def python(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, check=True, capture_output=True)


def duration(seconds):
    unit, name = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    return f"{seconds / unit:.3g} {name}"


def run_case(case, seconds, only=None):
    """The rows of a Markdown table: one per peer."""
    try:
        agreement = case.check() if case.check else ""
    except AssertionError as error:
        agreement = f"DISAGREE: {' '.join(str(error).split())[:100]}"
    ours = seconds_per_unit(case.ours, case, seconds)
    if not case.peers:
        yield f"| {case.name} | {duration(ours)} | | | | | {agreement} |"
    for index, (name, peer) in enumerate(pair for pair in case.peers.items() if (only or "") in pair[0]):
        theirs = seconds_per_unit(peer, case, seconds)
        target = case.targets.get(name)
        aim = "" if target is None else f"{target:.2g}×" + (" **missed**" if theirs / ours < target else "")
        start, end = (f"{case.name} | {duration(ours)}", agreement) if index == 0 else (" | ", "")
        yield f"| {start} | {name} | {duration(theirs)} | {theirs / ours:.3g}× | {aim} | {end} |"
