"""The session of one command: private scratch space and, on first use, a Hail without console output."""

import logging
import os
import resource
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from itertools import islice
from pathlib import Path

from ..runtime import cleanup_process, filesystem, lazy_hail, scratch
from ..runtime.path_patterns import expand_paths, is_pattern
from . import termination
from .parsing import GENOTYPE_SUFFIXES, resolve_path

_DRIVER_SUFFIXES = (".bed", ".bim", ".fam", ".pgen", ".pvar", ".psam", ".bgen")
_SMALL_JOB_BYTES = 200e6  # about three million rows of statistics


def share_with_executors(path: str) -> str:
    """Return a path at which the executors can read `path`: on a cluster, a local file is copied to scratch."""
    from ..runtime import spark

    is_shared = not spark.is_cluster() or filesystem.get_local_path(scratch.create_path())
    if is_shared or not path.startswith("file://") or not filesystem.path_exists(path):
        return path
    copy_path = f"{scratch.create_path()}/{path.rpartition('/')[2]}"
    filesystem.copy_path(path, copy_path)
    return copy_path


def _estimate_parsed_bytes(path: str) -> float:
    """Return the approximate bytes of `path` that the JVM parses. It parses no PLINK or BGEN file and no cohort."""
    if not path.startswith("file://"):
        return float("inf")
    local = Path(path.removeprefix("file://"))
    if is_pattern(path) and not local.exists():
        return sum(map(_estimate_parsed_bytes, expand_paths(path, "input", GENOTYPE_SUFFIXES)))
    if local.is_dir():
        # A Hail Table, MatrixTable or VDS. With 1,000 partitions it is a large job, whatever their size.
        parts = list(islice(local.glob("**/rows/parts/part-*"), 1000))
        return 5 * sum(part.stat().st_size for part in parts) if len(parts) < 1000 else float("inf")
    if not local.is_file() or local.suffix in _DRIVER_SUFFIXES:
        return 0
    return local.stat().st_size * (5 if local.suffix.lower() in (".gz", ".bgz") else 1)


def _get_local_spark_conf(directory: str, inputs: Iterable[str | None]) -> dict[str, str]:
    """Return the Spark configuration of a session on this machine, tuned to the size of `inputs`."""
    from ..runtime.resources import get_available_memory

    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        os.environ.setdefault("MALLOC_ARENA_MAX", "2")  # otherwise the JVM's threads reserve 64 MB each
    options = f'-XX:+UseParallelGC "-Djava.io.tmpdir={directory}" "-XX:ErrorFile={directory}/crash.log"'
    options += " -XX:+ExitOnOutOfMemoryError"  # otherwise Hail may send the query again, indefinitely
    if sum(map(_estimate_parsed_bytes, filter(None, inputs))) < _SMALL_JOB_BYTES:
        # Such a job is mostly code that runs once, on which the optimising compiler spends half of all the time.
        options += " -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=400m"
    return {
        # The JVM only streams here. REML, in Python, is what needs the memory.
        "spark.driver.memory": f"{min(max(get_available_memory() // 8 >> 20, 1024), 32768)}m",
        "spark.ui.enabled": "false",
        "spark.driver.extraJavaOptions": options,
    }


@contextmanager
def _redirect_output(path: str) -> Iterator[None]:
    """Redirect stdout and stderr to `path`. A process started in the block keeps writing there afterwards.

    The log messages of other threads wait until the block ends.
    """
    sys.stdout.flush()
    saved_descriptors = [os.dup(1), os.dup(2)]
    with open(path, "w") as file, ExitStack() as stack:
        for handler in logging.getLogger("hail_xpblup").handlers:
            handler.acquire()
            stack.callback(handler.release)
        try:
            for descriptor in (1, 2):
                os.dup2(file.fileno(), descriptor)
            yield
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            for descriptor, original in enumerate(saved_descriptors, start=1):
                os.dup2(original, descriptor)
                os.close(original)


@contextmanager
def start_session(tmp_dir: str | None, *inputs: str | None) -> Iterator[None]:
    """Provide scratch space and Hail for the block, and clean up after it.

    Hail starts only if the block uses it. Its JVM is tuned to the size of the URIs `inputs`.
    """
    tmp_dir = tmp_dir and resolve_path(tmp_dir, "scratch directory")
    if tmp_dir and tmp_dir.startswith("file://"):
        tempfile.tempdir = tmp_dir.removeprefix("file://")
    with termination.exit_on_signals(), cleanup_process.create_temporary_directory() as directory:
        is_local = not lazy_hail.is_cluster_configured()
        if disk_error := termination.check_disk_space(directory):
            raise disk_error
        try:
            with (
                lazy_hail.start_on_first_use(lambda: _start_hail(directory, tmp_dir, is_local, inputs)),
                scratch.use_directory(tmp_dir or f"file://{directory}"),
                _cancel_jobs_on_exit(),
                termination.monitor_jvm(directory) if is_local else nullcontext(),
            ):
                yield
        except BaseException as error:
            cause = termination.diagnose_failure(error, directory, is_local)
            if is_local:
                termination.stop_jvm()
            if cause:
                raise cause from error
            raise


def _start_hail(directory: str, tmp_dir: str | None, is_local: bool, inputs: Iterable[str | None]) -> None:
    """Start Hail with its logs in `directory` and, if `is_local`, with Spark configured for this machine."""
    from ..runtime.jvm import start_hail
    from ..runtime.resources import get_thread_count

    with _redirect_output(f"{directory}/jvm.log"):
        start_hail(
            master=f"local[{get_thread_count()}]" if is_local else None,
            quiet=True,
            log=f"{directory}/hail.log",
            tmp_dir=tmp_dir or (f"file://{directory}" if is_local else None),
            local_tmpdir=f"file://{directory}" if is_local else None,
            spark_conf={
                "spark.ui.showConsoleProgress": "false",
                **(_get_local_spark_conf(directory, inputs) if is_local else {}),
            },
        )
    if threading.current_thread() is threading.main_thread():
        termination.install_signal_handlers()  # Spark has installed its own handler


@contextmanager
def _cancel_jobs_on_exit() -> Iterator[None]:
    """Cancel all Spark jobs when the block ends, so that none writes scratch files after their removal."""
    try:
        yield
    finally:
        if lazy_hail.is_hail_running():
            with suppress(Exception):  # if the JVM has died, do not mask the original error
                lazy_hail.hl.spark_context().cancelAllJobs()
