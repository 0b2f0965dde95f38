"""Progress bars on standard error, and the formatting of counts in messages. Neither shows a sample's data."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 60
_display_lock = threading.Lock()


class AdvanceFunction(Protocol):
    def __call__(self, amount: float, /, total: float | None = None) -> None:
        """Record `amount` more of the work as done. `total` replaces the earlier estimate of all the work."""


class _ProgressLog:
    """Logs the progress and the time left once a minute, for jobs whose output is a file."""

    def __init__(self, description: str, total: float | None) -> None:
        self._description, self._total, self._completed = description, total, 0.0
        self._start_time = self._log_time = time.monotonic()

    def advance(self, amount: float, /, total: float | None = None) -> None:
        self._completed, self._total, now = self._completed + amount, total or self._total, time.monotonic()
        if now - self._log_time < _LOG_INTERVAL_SECONDS or not self._completed:
            return
        self._log_time, elapsed = now, now - self._start_time
        if not self._total:
            logger.info(
                f"{self._description}: step {self._completed:,.0f}, after {timedelta(seconds=round(elapsed))}"
            )
        elif (fraction := self._completed / self._total) < 1:
            remaining = timedelta(seconds=round(elapsed * (1 / fraction - 1)))
            logger.info(f"{self._description}: {fraction:.0%} done, about {remaining} left")


def format_counts(by_reason: dict[str, int]) -> str:
    """Return the non-zero counts as text, such as "3 low call rate, 1,200 monomorphic"."""
    return ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in by_reason.items() if count)


@contextmanager
def show_progress(description: str, total: float | None = None) -> Iterator[AdvanceFunction]:
    """Show a bar on a terminal while the block runs, or else log the progress. Yields the function to advance it."""
    from rich.console import Console  # a short command shows no progress, and does not pay for these imports
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(stderr=True)
    # Only the outermost block shows a bar.
    if not console.is_terminal or not _display_lock.acquire(blocking=False):
        yield _ProgressLog(description, total).advance
        return
    try:
        columns = (*Progress.get_default_columns(), TimeElapsedColumn())
        with Progress(*columns, console=console, transient=True) as progress:
            task = progress.add_task(description, total=total)
            yield lambda amount, total=None: progress.update(task, advance=amount, total=total)
    finally:
        _display_lock.release()
