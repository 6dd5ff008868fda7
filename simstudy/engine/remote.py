"""Blocks that run in another process: how they get there, and what stops them."""

import faulthandler
import io
import marshal
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle
from joblib.externals.loky import process_executor

from simstudy.engine.blocks import Done, Prepared, run_block
from simstudy.engine.cells import Job
from simstudy.engine.limits import one_thread
from simstudy.engine.streams import GLOBAL_GENERATORS, global_generator
from simstudy.errors import InputError

_EXCHANGED = ("request", "answer", "timeout")


@dataclass(frozen=True)
class Parcel:
    """A block, ready to send."""

    run: str
    sender: tuple[str, int]  # host and process
    jobs: bytes
    start: int
    stop: int
    timeout: float | None
    guarded: bool  # it may kill its process, so it gets one of its own


@dataclass(frozen=True)
class Death:
    """How a guarded block's process ended, in words."""

    reason: str
    timed_out: bool = False


def this_process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if id(value) in GLOBAL_GENERATORS:
            return global_generator, (list(GLOBAL_GENERATORS).index(id(value)),)
        if isinstance(value, CodeType):  # cloudpickle would drop its file name, and tracebacks their lines
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pack(jobs: Sequence[Job], modules: Iterable[str]) -> bytes:
    """Pickle jobs with the user's own modules inside: a worker may lack them, or hold an older version."""
    registered = cloudpickle.list_registry_pickle_by_value()
    own = [sys.modules[name] for name in modules if name in sys.modules and name not in registered]
    packed = io.BytesIO()
    try:
        with _by_value(own):
            _Pickler(packed).dump(jobs)
    except (pickle.PicklingError, TypeError) as error:
        if own:  # something in a module cannot travel, but the worker may be able to import it
            return pack(jobs, ())
        raise InputError(f"The study cannot be sent to a worker ({error}); fix that, or use n_jobs=1.") from None
    return packed.getvalue()


@contextmanager
def _by_value(modules: Sequence[ModuleType]) -> Iterator[None]:
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


@lru_cache(maxsize=1)
def _cache_for(run: str) -> Prepared:
    return Prepared()


@lru_cache(maxsize=8)
def _unpack(run: str, jobs: bytes) -> list[Job]:
    return pickle.loads(jobs)


def run_parcel(parcel: Parcel) -> Done | Death:
    return _run_guarded(parcel) if parcel.guarded else _run_here(parcel, Path(os.devnull))


def _run_here(parcel: Parcel, timeout_log: Path) -> Done:
    jobs = _unpack(parcel.run, parcel.jobs)
    at_home = parcel.sender == this_process()
    if not at_home and not jobs[0].recipe.needs.is_python:
        one_thread()  # never restored: a worker's other threads may be in mid-block
    limit = partial(_exit_after, None if at_home else parcel.timeout, timeout_log)
    return run_block(jobs, parcel.start, parcel.stop, _cache_for(parcel.run), limit)


def _run_guarded(parcel: Parcel) -> Done | Death:
    """In a child process, so that the worker survives to say what happened."""
    script = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as remote; remote.serve(sys.argv[1])"
    with tempfile.TemporaryDirectory() as folder:
        request, answer, timeout_log = (Path(folder, name) for name in _EXCHANGED)
        request.write_bytes(pickle.dumps(parcel))
        status = subprocess.run([sys.executable, "-c", script, folder, *sys.path], check=False).returncode
        if answer.is_file():
            outcome = pickle.loads(answer.read_bytes())
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
        if timeout_log.is_file() and timeout_log.stat().st_size:
            return Death(f"took longer than the time limit of {parcel.timeout:g} s", timed_out=True)
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return Death(f"killed its worker ({cause})")


def serve(folder: str) -> None:
    """The child's side of `_run_guarded`."""
    request, answer, timeout_log = (Path(folder, name) for name in _EXCHANGED)
    start_worker(os.getppid())
    outcome: Done | Exception
    try:
        outcome = _run_here(pickle.loads(request.read_bytes()), timeout_log)
    except Exception as error:
        outcome = error
    request.write_bytes(cloudpickle.dumps(outcome))
    request.replace(answer)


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
    # joblib replaces a worker that grows by 300 MB, with a warning. Importing and compiling alone take that much.
    process_executor._MAX_MEMORY_LEAK_SIZE = 2 * 10**9

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
