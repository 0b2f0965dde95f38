"""Abnormal termination of a command: by a signal, a full disk, or the death of the JVM."""

import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from shutil import disk_usage

import psutil

from ..errors import ResourceError, XpblupError
from ..runtime import cleanup_process, failures
from ..runtime.lazy_hail import is_hail_running

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_MIN_FREE_BYTES = 16 << 20  # for the native libraries that Hail unpacks; without them it retries indefinitely


class JvmDied(KeyboardInterrupt):
    """The JVM has died. This is a KeyboardInterrupt because Hail and Py4J retry after any other exception."""


def install_signal_handlers() -> None:
    """Make each signal raise KeyboardInterrupt, the only interruption of a call that Py4J recovers from."""
    for signal_number in _SIGNALS:
        # nohup sets SIGHUP to be ignored.
        if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Exit with status 128 + the signal number, whichever handler ran and whichever exception resulted."""
    pipe_descriptors = os.pipe()
    with open(pipe_descriptors[0], "rb", 0) as reader, open(pipe_descriptors[1], "wb", 0):
        for descriptor in pipe_descriptors:
            os.set_blocking(descriptor, False)
        previous_descriptor = signal.set_wakeup_fd(pipe_descriptors[1])
        install_signal_handlers()
        try:
            yield
        except BaseException:
            if signal_numbers := set(reader.read(256) or b"") & set(_SIGNALS):
                sys.exit(128 + min(signal_numbers))
            raise
        finally:
            signal.set_wakeup_fd(previous_descriptor)


def _list_jvm_processes() -> list[psutil.Process]:
    """Return the live processes among the JVM and its workers."""
    processes = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if (
                child.pid != cleanup_process.get_cleanup_process().pid
                and child.status() != psutil.STATUS_ZOMBIE
            ):
                processes.append(child)
    return processes


def _read_jvm_log(directory: str) -> str:
    """Return the text of jvm.log in `directory`, or "" if that file does not exist."""
    with suppress(FileNotFoundError):
        return Path(directory, "jvm.log").read_text(errors="replace")
    return ""


def stop_jvm() -> None:
    """Terminate the JVM. A failed or interrupted query keeps running there, and would recreate scratch files."""
    alive = _list_jvm_processes()
    for signal_number in (signal.SIGTERM, signal.SIGKILL):  # the first lets Spark empty SPARK_LOCAL_DIRS
        with redirect_stderr(io.StringIO()):  # a thread of PySpark's prints a traceback when the JVM exits
            for process in alive:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal_number)
            alive = psutil.wait_procs(alive, timeout=3)[1]


@contextmanager
def monitor_jvm(directory: str) -> Iterator[None]:
    """Raise JvmDied in the block if the JVM dies, or logs an OutOfMemoryError: Hail would wait indefinitely."""

    def raise_jvm_died(*_: object) -> None:
        if not finished.is_set():
            raise JvmDied

    def poll_jvm() -> None:
        while not finished.wait(2):
            if is_hail_running() and (
                not _list_jvm_processes() or "OutOfMemoryError" in _read_jvm_log(directory)
            ):
                signal.pthread_kill(main_thread_id, signal.SIGUSR1)
                return

    finished, main_thread_id = threading.Event(), threading.get_ident()
    signal.signal(signal.SIGUSR1, raise_jvm_died)
    threading.Thread(target=poll_jvm, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def check_disk_space(directory: str, min_free_bytes: int = _MIN_FREE_BYTES) -> ResourceError | None:
    """Return the error to raise if `directory` has less than `min_free_bytes` free; otherwise None."""
    if disk_usage(directory).free >= min_free_bytes:
        return None
    return ResourceError(
        f"The disk ran out of room for scratch files in {os.path.dirname(directory)!r}. "
        "Free disk space there, or give another --tmp-dir."
    )


def diagnose_failure(error: BaseException, directory: str, is_local: bool) -> XpblupError | None:
    """Return a ResourceError if a lack of disk space or memory caused `error`, which seldom states it."""
    if isinstance(error, ResourceError) or not isinstance(error, Exception | JvmDied):
        return None
    if (disk_error := check_disk_space(directory, 1 << 20)) or isinstance(error, XpblupError):
        return disk_error
    if failures.JVM_MEMORY_FAILURE_PATTERN.search(_read_jvm_log(directory)):
        return ResourceError(
            "Hail's JVM ran out of memory. Give the job more memory, and raise `ulimit -v` if it is set: Java "
            "reserves several GB more than it uses."
        )
    if is_local and Path(directory, "hail.log").exists() and not _list_jvm_processes():
        return ResourceError(
            "Hail's JVM was killed, as happens when memory runs out. Give the job more memory."
        )
    return None
