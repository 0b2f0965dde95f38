"""Inspect Hail's Spark session, and run Python tasks on its executors."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING

from ..arguments import check_choice
from . import filesystem
from .lazy_hail import hl, is_standalone
from .resources import get_thread_count

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext

ENGINES = ("auto", "local", "spark")

_LOCAL_PARTITIONS_PER_THREAD = 8


def is_cluster() -> bool:
    """Return True unless Spark runs in local mode, where the driver's JVM is the only executor."""
    if is_standalone():
        return False
    master = hl.spark_context().master
    return not (master == "local" or master.startswith("local["))


def get_max_heap_bytes() -> int:
    """Return the maximum heap size of the driver's JVM, in bytes."""
    return hl.spark_context()._jvm.java.lang.Runtime.getRuntime().maxMemory()


def join_path_patterns(paths: Iterable[str]) -> str:
    """Return the comma-separated glob patterns that match exactly `paths`, as Spark's RDD readers take them.

    A comma in a path cannot be escaped, so it becomes a class that excludes all other printable ASCII characters.
    """
    return ",".join(filesystem.escape_glob(path).replace(",", "[^ -+.-~-]") for path in paths)


@contextmanager
def ship_modules(*modules: ModuleType) -> Iterator["SparkContext"]:
    """Yield the SparkContext, with `modules` pickled by value so that executors need not have them installed."""
    from pyspark import cloudpickle

    context = hl.spark_context()
    original_python = context.pythonExec
    if not is_cluster() and "PYSPARK_PYTHON" not in os.environ:
        context.pythonExec = sys.executable  # the default, python3 on PATH, may be in another environment
    if not is_cluster():
        # Shuffle files contain genotypes. A cluster manager makes these directories private; local mode does not.
        for directory in context._jsc.sc().env().blockManager().diskBlockManager().localDirs():
            os.chmod(directory.getPath(), 0o700)
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield context
    finally:
        context.pythonExec = original_python
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def persist_on_disk(rdd: "RDD") -> None:
    """Keep the partitions of `rdd` on the executors' disks once they are computed."""
    from pyspark import StorageLevel

    rdd.persist(StorageLevel.DISK_ONLY)


def write_part_files(contents: "RDD", directory: str) -> None:
    """Write each `bytes` element of `contents`, followed by a newline, as one part file in `directory`.

    The part files sort in the order of `contents`. Only the JVM can access every file system and commit a task's
    output exactly once, and its text writer is the only one that writes bytes unchanged, with no container format.
    """
    from pyspark.sql import SparkSession

    rows = contents.map(lambda content: (content,))
    frame = SparkSession(contents.context).createDataFrame(rows, "value binary", verifySchema=False)
    writer = frame.select(frame.value.cast("string")).write
    writer.options(maxRecordsPerFile=1, compression="none").text(directory)


def coalesce_if_local(ht: hl.Table) -> hl.Table:
    """Coalesce the unkeyed Table `ht` to a few partitions per thread in local mode; on a cluster, return `ht`.

    Each partition is a task that loads its own copy of the compiled query, which is only overhead on one machine.
    """
    if is_cluster():
        return ht
    # An interval filter may leave zero partitions, on which `naive_coalesce` fails.
    empty_partition = hl.Table.parallelize([], ht.row.dtype, n_partitions=1)
    return ht.union(empty_partition).naive_coalesce(_LOCAL_PARTITIONS_PER_THREAD * get_thread_count())


def should_read_on_spark(engine: str) -> bool:
    """Before the entries are read their number is unknown, and a cluster's driver may not hold them."""
    check_choice("engine", engine, ENGINES)
    return engine == "spark" or (engine == "auto" and is_cluster())
