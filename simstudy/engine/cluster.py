"""Blocks on a Dask cluster, by Dask's own futures: joblib's back end hangs on a task that always kills its worker."""

import logging
import pickle
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from simstudy.engine.blocks import Done
from simstudy.engine.remote import Death, Parcel, dismiss_children, run_on_cluster, source_digest, this_process
from simstudy.errors import InputError, RunError
from simstudy.version import __version__

log = logging.getLogger("simstudy")

_QUIET_SECONDS = 2.0  # without a result, before asking whether the cluster is still there
_ANSWER_SECONDS = 10.0

# Sent as text: another Python may crash on our bytecode, and another simstudy may not know our functions.
_GATE = """
import importlib.util, pickle, sys

def difference():
    if "%d.%d" % sys.version_info[:2] != python:
        return "Python %d.%d" % sys.version_info[:2]
    if importlib.util.find_spec("simstudy") is None:
        return "no simstudy"
    try:
        import simstudy
        if simstudy.__version__ != version:
            return "simstudy %s" % simstudy.__version__
        from simstudy.engine import remote
    except Exception as error:
        return "a simstudy that cannot be imported (%r)" % error
    if not hasattr(remote, "source_digest") or remote.source_digest() != digest:
        return "simstudy %s with other source code" % version

found = difference()
answer = found, None if found else pickle.loads(call)()
"""
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def _gated(function: Callable[..., Any], *arguments: Any) -> Callable[[], tuple[str | None, Any]]:
    """A call that gives (None, its result) on a worker like us, and (how it differs, None) on any other."""
    call = pickle.dumps(partial(function, *arguments))
    names = {"python": _PYTHON, "version": __version__, "digest": source_digest(), "call": call}
    return partial(eval, "exec(gate, own := dict(names)) or own['answer']", {"gate": _GATE, "names": names})


def _refusal(worker: str, difference: str) -> InputError:
    return InputError(
        f"{worker} has {difference}, and this run has simstudy {__version__} on Python {_PYTHON}; "
        "install the same on every worker, and restart them."
    )


def active_client() -> Any:
    try:
        return sys.modules["distributed"].default_client() if "distributed" in sys.modules else None
    except ValueError:
        return None


@contextmanager
def connect(backend: Any, address: str | None) -> Iterator[Any]:
    """A client of the scheduler at `address`; or else `backend`, if that is a client, or the active one."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("`backend=dask` needs Dask: pip install 'simstudy[dask]'.") from None
    if not address:
        client = active_client() if isinstance(backend, str) else backend
        if client is None:
            raise InputError("`backend=dask` needs `backend.address=tcp://HOST:PORT`, or an active Dask client.")
        if client.status == "closed":
            raise InputError("The Dask client is closed; open another.")
        yield client
        return
    try:
        client = Client(address, timeout=_ANSWER_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(f"No Dask scheduler answers at {address}; check `backend.address`.") from None
    try:
        yield client
    finally:
        _close(client)


def _close(client: Any) -> None:
    """Dask logs a traceback if a client is closed while it looks for a lost scheduler."""
    dasks_log = logging.getLogger("distributed.client")
    was_disabled, dasks_log.disabled = dasks_log.disabled, True
    try:
        client.close()
    finally:
        dasks_log.disabled = was_disabled


@dataclass
class Cluster:
    """One run's use of a client. Every task checks its worker, since workers can join at any time."""

    client: Any
    timeout: float | None
    _notice: str | None = None  # what the user was last told that we are waiting for

    def check_workers(self) -> None:
        with self._connected():
            answers = self.client.run(_gated(this_process), on_error="ignore")
        for address, (difference, process) in answers.items():
            if difference:
                raise _refusal(f"The Dask worker at {address}", difference)
            if self.timeout and process == this_process():
                raise InputError("A thread cannot be stopped, so `timeout` needs Dask workers with `processes=True`.")

    def threads(self) -> int:
        with self._connected():
            return sum(self.client.nthreads().values())

    def run(self, parcels: Sequence[Parcel]) -> Generator[tuple[int, Done | Death], None, None]:
        """Each parcel's index and outcome, but for those whose worker died."""
        from distributed import KilledWorker

        finished: SimpleQueue[Any] = SimpleQueue()
        with self._connected():
            futures = [self.client.submit(_gated(run_on_cluster, parcel), pure=False) for parcel in parcels]
            for future in futures:
                future.add_done_callback(finished.put)
        pending = {future.key: index for index, future in enumerate(futures)}
        try:
            while pending:
                future = self._next(finished)
                index = pending.pop(future.key)
                with self._connected():
                    error = future.exception()
                    if not error:
                        difference, outcome = future.result()
                if isinstance(error, KilledWorker):
                    self.check_workers()  # the replicate is not to blame for a worker that could never run it
                elif error:
                    raise error
                elif difference:
                    raise _refusal("A Dask worker that joined during the run", difference)
                else:
                    yield index, outcome
        finally:
            if pending and self.client.status == "running":
                with suppress(OSError, CancelledError):
                    self.client.cancel([futures[index] for index in pending.values()])

    def release(self, run: str) -> None:
        if self.timeout and self.client.status == "running":
            with suppress(OSError, CancelledError):
                call = _gated(dismiss_children, run)
                self.client.run(call, on_error="ignore", callback_timeout=_ANSWER_SECONDS)

    def _next(self, finished: SimpleQueue[Any]) -> Any:
        while True:
            with suppress(Empty):
                return finished.get(timeout=_QUIET_SECONDS)
            notice = self._hold_up()
            if notice and notice != self._notice:
                log.warning(notice)
            self._notice = notice

    def _hold_up(self) -> str | None:
        with self._connected():
            try:
                workers = self.client.nthreads(callback_timeout=_ANSWER_SECONDS)
            except TimeoutError:
                return "Waiting for the Dask scheduler, which does not answer."
        return None if workers else "Waiting for workers: the Dask scheduler has none."

    @contextmanager
    def _connected(self) -> Iterator[None]:
        lost = RunError("The Dask scheduler was lost, or cancelled the work; run again with the same `out` to go on.")
        if self.client.status != "running":
            raise lost
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or self.client.status != "running":
                raise lost from None
            raise
