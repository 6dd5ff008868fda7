"""A progress bar on a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

Report = Callable[[int, float | None], None]  # replicates done, seconds left

_SECONDS_BETWEEN_LINES = 5.0


def _left(seconds: float | None) -> str:
    return "" if seconds is None else f"{timedelta(seconds=round(seconds))} left"


@contextmanager
def progress(total: int, shown: bool) -> Iterator[Report]:
    if not shown or not total:
        yield lambda done, seconds: None
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn

        columns = SpinnerColumn(), BarColumn(), MofNCompleteColumn(), "replicates", "{task.description}"
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("preparing; a first run also compiles", total=total)
            yield lambda done, seconds: bar.update(task, completed=done, description=_left(seconds))
    else:
        last, pause = time.monotonic(), _SECONDS_BETWEEN_LINES

        def line(done: int, seconds: float | None) -> None:
            nonlocal last, pause
            if time.monotonic() - last >= pause:
                last, pause = time.monotonic(), min(1.2 * pause, 60)
                print(f"{done:,} of {total:,} replicates ({done / total:.0%}) {_left(seconds)}", file=sys.stderr)

        yield line
