"""The `simstudy` command. Exit status: 0 done, 2 bad input, 1 any other fault."""

import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from simstudy.cli.arguments import parse_arguments
from simstudy.engine.outputs import outputs_that_may_close
from simstudy.errors import InputError, RunError


def main(arguments: Sequence[str] | None = None) -> int:
    with outputs_that_may_close(), _own_environment():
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


class _ToStandardError(logging.Handler):
    """Looks up `sys.stderr` each time, because a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)
