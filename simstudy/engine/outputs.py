"""Standard output and error that may be closed, or lose their reader."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any


@contextmanager
def outputs_that_may_close() -> Iterator[None]:
    """Whether anyone reads the output changes neither the results nor the exit status."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            # Left closed, its number would go to the next file opened, along with whatever a worker prints.
            _discard(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", errors="replace", closefd=False))
    output: Any = Unread(sys.stdout)
    errors: Any = Unread(sys.stderr)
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


class Unread:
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
