"""Progress on standard error: a bar in a terminal, an occasional line elsewhere."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

#: Called with the steps done and the steps now expected.
Report = Callable[[int, int], None]

_SECONDS_BETWEEN_LINES = 10.0


@contextlib.contextmanager
def reporting(label: str, enabled: bool | None) -> Iterator[Report]:
    """`enabled=None` shows progress only in a terminal."""
    if enabled is not False and sys.stderr.isatty():
        from rich import console, progress

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
        )
        with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bars:
            task = bars.add_task(label, total=None)
            yield lambda done, total: bars.update(task, completed=done, total=total)
        return
    due = 0.0

    def line(done: int, total: int) -> None:
        nonlocal due
        if enabled and time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            print(f"{label}: {done:,} of {total:,}", file=sys.stderr, flush=True)

    yield line
