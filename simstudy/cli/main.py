"""The `simstudy` command. Exit status: 0 done, 2 bad input, 1 any other fault."""

import errno
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from importlib import import_module
from typing import Any

from simstudy.cli.arguments import parse_arguments
from simstudy.errors import InputError, RunError


def main(arguments: Sequence[str] | None = None) -> int:
    with _outputs_that_may_close(), _own_environment():
        return _run(sys.argv[1:] if arguments is None else arguments)


def _run(arguments: Sequence[str]) -> int:
    options = parse_arguments(arguments)
    log = logging.getLogger("simstudy")
    if not log.handlers:
        log.addHandler(_ToStandardError())
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    # A scheduler's SIGTERM is handled like Ctrl-C: finished blocks are saved and workers are stopped.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # Each command imports only what it needs, so that --help and small jobs start at once.
        module, function = options.command
        status: int = getattr(import_module(f"simstudy.cli.{module}"), function)(options)
        sys.stdout.flush()
        return status
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    except RunError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if not error.strerror:
            raise
        print(f"{error.filename or 'Cannot go on'}: {error.strerror}.", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def _own_environment() -> Iterator[None]:
    """`hydra.job.env_set` lasts for one command."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _outputs_that_may_close() -> Iterator[None]:
    """Whether anyone reads the output changes neither the results nor the exit status."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            # Left closed, its number would go to the next file opened, along with whatever a worker prints.
            _discard(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", errors="replace", closefd=False))
    output: Any = _Unread(sys.stdout)
    errors: Any = _Unread(sys.stderr)
    with redirect_stdout(output), redirect_stderr(errors):
        try:
            yield
        finally:
            with suppress(OSError):  # a command has already said so
                output.flush()


def _discard(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)


class _Unread:
    """A stream that discards its text once the reader, such as `head`, has gone."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._forgiving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._forgiving():
            self._stream.flush()

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            _discard(self._stream.fileno())
            if error.errno not in (errno.EPIPE, errno.EBADF):
                raise


class _ToStandardError(logging.Handler):
    """Looks up `sys.stderr` each time, because a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)
