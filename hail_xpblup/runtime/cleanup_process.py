"""Remove private local files when Python exits, even after SIGKILL or a restart of a notebook's kernel.

This file is also the script of the cleanup process that waits for that exit, so it imports nothing from the package.
"""

import atexit
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

# The JVM exits shortly after Python and may write until then, so the removal is repeated.
_REMOVAL_ATTEMPT_COUNT = 20
_REMOVAL_INTERVAL_SECONDS = 0.25
_registered_paths: list[bytes] = []


def remove_at_exit(path: str | os.PathLike[str]) -> None:
    """Register the local file or directory `path` for removal when Python exits. The removal needs no JVM."""
    _registered_paths.append(os.fsencode(path))
    pipe = get_cleanup_process().stdin
    assert pipe is not None
    with suppress(
        BrokenPipeError
    ):  # if the cleanup process has exited, the atexit handler still removes `path`
        pipe.write(_registered_paths[-1] + b"\0")


@contextmanager
def create_temporary_directory() -> Iterator[str]:
    """Yield an owner-only directory under TMPDIR, which is removed when the block ends or Python exits."""
    with tempfile.TemporaryDirectory(prefix="hail-xpblup-", ignore_cleanup_errors=True) as directory:
        remove_at_exit(directory)
        yield directory


@functools.cache
def get_cleanup_process() -> subprocess.Popen:
    """Return the cleanup process, and start it on the first call.

    It runs in its own POSIX session, so it does not receive signals that are sent to Python's process group.
    """
    cleanup_process = subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    atexit.register(_clean_up_at_exit, cleanup_process, os.getpid())
    return cleanup_process


def _clean_up_at_exit(cleanup_process: subprocess.Popen, owner_pid: int) -> None:
    """Remove the registered paths and kill `cleanup_process`, but only in the process `owner_pid`."""
    if (
        os.getpid() == owner_pid
    ):  # a forked child inherits this handler, and must not remove the parent's files
        remove_paths(_registered_paths)
        cleanup_process.kill()
        cleanup_process.communicate()


def remove_paths(paths: Iterable[bytes | os.PathLike[str]]) -> None:
    """Remove each local file or directory tree in `paths`, ignoring errors."""
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            os.unlink(path)


if __name__ == "__main__":
    # The read returns when the parent process exits. Bytes after the last NUL are an incomplete path.
    received_paths = sys.stdin.buffer.read().split(b"\0")[:-1]
    for _ in range(_REMOVAL_ATTEMPT_COUNT):
        remove_paths(received_paths)
        time.sleep(_REMOVAL_INTERVAL_SECONDS)
