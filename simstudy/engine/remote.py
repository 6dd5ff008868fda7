"""Blocks that run in another process, and what stops them."""

import faulthandler
import hashlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from types import ModuleType

import cloudpickle
from joblib.externals.loky import process_executor

from simstudy.engine.blocks import Done, Prepared, run_block
from simstudy.engine.cells import Job
from simstudy.engine.limits import one_thread
from simstudy.engine.outputs import Unread
from simstudy.engine.packing import lent, unpack

_EXCHANGED = ("request", "answer", "timeout")
_PACKAGE = Path(__file__).resolve().parents[1]
_INTERPRETER = uuid.uuid4().hex  # containers can share a host name and a process number


@dataclass(frozen=True)
class Parcel:
    """A block, ready to send."""

    run: str
    sender: tuple[str, int]
    jobs: bytes
    start: int
    stop: int
    timeout: float | None
    guarded: bool  # it may kill its process, so it gets one of its own


@dataclass(frozen=True)
class Death:
    """How the child process that ran a block ended, in words."""

    reason: str
    timed_out: bool = False


def this_process() -> tuple[str, int]:
    return _INTERPRETER, os.getpid()


@cache
def source_digest() -> str:
    """Tells apart two copies of simstudy that have one version number."""
    sources = (path.read_text("utf-8") for path in sorted(_PACKAGE.rglob("[!.]*.py")))
    return hashlib.sha256("".join(sources).encode()).hexdigest()[:8]


@lru_cache(maxsize=1)
def _cache_for(run: str) -> Prepared:
    return Prepared()


@lru_cache(maxsize=8)
def _unpack(run: str, jobs: bytes) -> tuple[list[Job], dict[str, ModuleType]]:
    return unpack(jobs)


def run_parcel(parcel: Parcel) -> Done | Death:
    """For a worker that can be replaced: a timeout ends it."""
    if not parcel.guarded:
        return _run_here(parcel, Path(os.devnull))
    with closing(_Child()) as child:
        return child.run(parcel)


def _run_here(parcel: Parcel, timeout_log: Path) -> Done:
    jobs, modules = _unpack(parcel.run, parcel.jobs)
    at_home = parcel.sender == this_process()
    if not at_home and not jobs[0].recipe.workload.is_python:
        one_thread()  # never restored: a worker's other threads may be in mid-block
    limit = partial(_exit_after, parcel.timeout, timeout_log)
    with lent({} if at_home else modules):
        return run_block(jobs, parcel.start, parcel.stop, _cache_for(parcel.run), limit)


class _Child:
    """A process that runs a worker's blocks, so that the worker survives to say what happened to them."""

    def __init__(self) -> None:
        script = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as remote; remote.serve(sys.argv[1])"
        self._folder = tempfile.TemporaryDirectory()
        command = [sys.executable, "-c", script, self._folder.name, *sys.path, str(_PACKAGE.parent)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)

    def run(self, parcel: Parcel) -> Done | Death:
        request, answer, timeout_log = (Path(self._folder.name, name) for name in _EXCHANGED)
        answer.unlink(missing_ok=True)
        request.write_bytes(pickle.dumps(parcel))
        assert self._process.stdin
        with suppress(OSError):  # it has died already
            self._process.stdin.write(b"\n")
        while (status := self._process.poll()) is None and not answer.is_file():
            time.sleep(0.002)
        if status is None or answer.is_file():
            outcome = pickle.loads(answer.read_bytes())
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
        if timeout_log.is_file() and timeout_log.stat().st_size:
            return Death(f"took longer than the time limit of {parcel.timeout:g} s", timed_out=True)
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Death(f"killed its worker ({cause})")

    def close(self) -> None:
        with self._process:
            self._process.kill()
        self._folder.cleanup()


def serve(folder: str) -> None:
    """The side of a `_Child` that works: each line of its input announces a request."""
    request, answer, timeout_log = (Path(folder, name) for name in _EXCHANGED)
    start_worker(os.getppid())
    announcements, sys.stdin = sys.stdin, Path(os.devnull).open()  # noqa: SIM115
    outcome: Done | Exception
    for _ in announcements:
        try:
            outcome = _run_here(pickle.loads(request.read_bytes()), timeout_log)
        except Exception as error:
            outcome = error
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()
        request.write_bytes(cloudpickle.dumps(outcome))
        request.replace(answer)


_children_lock = threading.Lock()
_children: dict[str, dict[_Child, bool]] = {}  # by run, each with whether it is idle


def run_on_cluster(parcel: Parcel) -> Done | Death:
    """For a worker that is not ours to end: under a timeout, its children run the blocks until they are dismissed."""
    if parcel.timeout is None or parcel.guarded:
        return run_parcel(parcel)
    with _children_lock:
        children = _children.setdefault(parcel.run, {})
        child = next((each for each, is_idle in children.items() if is_idle), None) or _Child()
        children[child] = False
    outcome = None
    try:
        outcome = child.run(parcel)
        return outcome
    finally:
        with _children_lock:
            if isinstance(outcome, Done) and _children.get(parcel.run) is children:
                children[child] = True
            else:
                del children[child]
                child.close()


def dismiss_children(run: str) -> None:
    """Those that are busy go when their blocks end."""
    with _children_lock:
        for child, is_idle in _children.pop(run, {}).items():
            if is_idle:
                child.close()


# faulthandler has one timer per process.
_timer_lock = threading.Lock()


@contextmanager
def _exit_after(seconds: float | None, log: Path) -> Iterator[None]:
    """End this process if the block runs too long. Unlike a signal, this also stops compiled code."""
    if seconds is None:
        yield
        return
    with _timer_lock, log.open("w") as file:
        faulthandler.dump_traceback_later(seconds, exit=True, file=file)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()


def start_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout, sys.stderr = (each and Unread(each) for each in (sys.stdout, sys.stderr))  # or a print could fail
    # joblib replaces a worker that grows by 300 MB, with a warning. Importing and compiling alone take that much.
    process_executor._MAX_MEMORY_LEAK_SIZE = 2 * 10**9

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
