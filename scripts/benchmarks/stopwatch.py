"""Wall-clock and CPU time, including the JVM and other child processes."""

import time
from contextlib import suppress
from dataclasses import dataclass

import psutil


def _read_clocks() -> tuple[float, float]:
    """Return the monotonic time and the CPU time of this process tree, in seconds."""
    current_process, cpu_seconds = psutil.Process(), 0.0
    for process in (current_process, *current_process.children(recursive=True)):
        with suppress(psutil.Error):
            cpu_seconds += sum(process.cpu_times()[:4])  # includes terminated children
    return time.monotonic(), cpu_seconds


@dataclass
class Stopwatch:
    """A context manager that holds the times of its most recent `with` block."""

    seconds: float = 0.0
    cpu_seconds: float = 0.0

    def __enter__(self) -> "Stopwatch":
        self._start = _read_clocks()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds, self.cpu_seconds = (
            end - start for end, start in zip(_read_clocks(), self._start, strict=True)
        )

    def __sub__(self, other: "Stopwatch") -> "Stopwatch":
        return Stopwatch(self.seconds - other.seconds, self.cpu_seconds - other.cpu_seconds)

    def format_ratio(self, other: "Stopwatch") -> str:
        """Format the ratios of this stopwatch's times to those of `other`."""
        return (
            f"{self.seconds / other.seconds:.2f} (CPU {self.cpu_seconds / max(other.cpu_seconds, 0.01):.2f})"
        )

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s (CPU {self.cpu_seconds:.1f} s)"
