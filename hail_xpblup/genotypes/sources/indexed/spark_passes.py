"""A pass over indexed files on Spark's executors, so that a biobank's genotypes do not flow through the driver.

Only an executor's JVM can read every file system, and it reads by splits of equal size. So an executor decodes the
variants that lie within one split. The driver decodes the few that cross a boundary, and those of the last split,
whose final record of `_RECORD_BYTES` is incomplete.
"""

import functools
import logging
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from importlib import metadata
from itertools import groupby, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ....runtime import cleanup_process, filesystem, spark
from ....runtime.lazy_hail import hl
from ...packed import encoding
from ...packed.spark_store import SparkStore
from . import decoding, passes
from .passes import Pass, Task

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext

logger = logging.getLogger(__name__)

_MIN_JOB_BYTES = 2**28  # the driver reads fewer of a file in about the time that a job takes
_RECORD_BYTES = 2**20
_MIN_SPLIT_RECORDS, _MAX_SPLIT_RECORDS = 8, 128
_MIN_VARIANTS_PER_SPLIT = 64  # in the file, so that few cross a boundary
_MIN_USED_FRACTION = 1 / 32  # of a split; the driver reads the ranges of a sparser selection
_DRIVER = -1

# Runs the job of an RDD of (task index, result), and returns each result, or a summary of it, by task index.
Collector = Callable[["RDD"], dict[int, Any]]


def run_tasks(file_pass: Pass, tasks: Iterable[Task], collect: Collector) -> Iterator[tuple[Task, Any]]:
    """Yield the variants of `tasks` in order, as tasks with their results. Each large file takes one Spark job."""
    for file, group in groupby(tasks, lambda task: task.file):
        file_tasks, splits, split_bytes = _assign_splits(list(group), filesystem.get_file_size(file.path))
        results = {}
        if (splits != _DRIVER).any() and _prepare_executors(file.path, "bgen" if file.is_bgen else "pgenlib"):
            results = _run_job(file_pass, file_tasks, splits, split_bytes, collect)
        driver_tasks = (task for index, task in enumerate(file_tasks) if index not in results)
        driver_results = passes.run_tasks(file_pass, driver_tasks)
        for index, task in enumerate(file_tasks):
            yield (task, results[index]) if index in results else next(driver_results)
        next(driver_results, None)  # ends the pass


def _assign_splits(tasks: list[Task], file_size: int) -> tuple[list[Task], np.ndarray, int]:
    """Divide the `tasks` of one file at the boundaries of splits. Also return each one's split, and its size."""
    excerpts = [task.make_excerpt() for task in tasks]
    lengths = np.concatenate([excerpt.ends - excerpt.starts for excerpt in excerpts])
    if lengths.sum() < _MIN_JOB_BYTES:
        return tasks, np.full(len(tasks), _DRIVER), 0
    task_count = 4 * hl.spark_context().defaultParallelism
    record_count = max(file_size / task_count, _MIN_VARIANTS_PER_SPLIT * lengths.mean()) // _RECORD_BYTES
    split_bytes = _RECORD_BYTES * int(np.clip(record_count, _MIN_SPLIT_RECORDS, _MAX_SPLIT_RECORDS))
    starts = np.concatenate([excerpt.starts for excerpt in excerpts])
    is_used = (
        np.bincount(starts // split_bytes, lengths, 1 + file_size // split_bytes)
        >= _MIN_USED_FRACTION * split_bytes
    )
    # Hadoop appends a remainder of up to a tenth of a split to the one before.
    is_used[max(int(file_size / split_bytes - 0.11), 0) :] = False

    divided_tasks, splits = [], []
    for task, excerpt in zip(tasks, excerpts, strict=True):
        first = excerpt.starts[excerpt.base_indices] // split_bytes
        last = (excerpt.ends[excerpt.record_indices] - 1) // split_bytes
        labels = np.where((first == last) & is_used[first], first, _DRIVER)
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]):
            divided_tasks.append(replace(task, variants=task.variants[start:stop]))
            splits.append(labels[start])
    return divided_tasks, np.array(splits), split_bytes


def _prepare_executors(path: str, library: str) -> bool:
    """Return whether the executors can read `path` with `library`, which is sent to them if they lack it."""
    if not spark.is_cluster():
        return True
    local = filesystem.get_local_path(path)
    with spark.ship_modules() as sc:
        if local and not _holds_on_executors(sc, functools.partial(os.path.isfile, str(local))):
            logger.info(f"the driver reads {path!r}, since the executors cannot")
            return False
        return _send_library(sc, library)


def _holds_on_executors(sc: "SparkContext", predicate: Callable[[], bool]) -> bool:
    count = 2 * sc.defaultParallelism
    return all(sc.parallelize(range(count), count).map(lambda _: predicate()).collect())


@functools.cache
def _send_library(sc: "SparkContext", library: str) -> bool:
    """Add the driver's copy of `library` to the executors' module path, and return whether they can import it."""

    def can_import() -> bool:
        import importlib

        importlib.invalidate_caches()
        try:
            importlib.import_module(library)
        except ImportError:
            return False
        return True

    directory = tempfile.mkdtemp(prefix="hail-xpblup-")  # executors that start later fetch from it too
    cleanup_process.remove_at_exit(directory)
    distribution = metadata.distribution(library)
    # `bgen` reads its version from its metadata, so that is sent too.
    for name in {file.parts[0] for file in distribution.files or ()} - {".."}:
        path = Path(str(distribution.locate_file(name)))
        if path.is_dir():
            archive = Path(shutil.make_archive(f"{directory}/{name}", "zip", path))
            sc.addArchive(f"{archive.as_uri()}#{name}")
        else:
            sc.addFile(path.as_uri())
    if not (is_importable := _holds_on_executors(sc, can_import)):
        logger.warning(
            f"the driver reads the genotypes, since the executors cannot import {library}. Install it there"
        )
    return is_importable


def _read_splits(sc: "SparkContext", path: str, split_bytes: int, split_indices: list[int]) -> "RDD":
    """Return an RDD of (record number, bytes), with a partition for each of the ascending `split_indices`."""
    from pyspark import RDD

    prefix = "mapreduce.input.fileinputformat.split"
    records = sc.newAPIHadoopFile(
        spark.join_path_patterns([path]),
        "org.apache.spark.input.FixedLengthBinaryInputFormat",
        "org.apache.hadoop.io.LongWritable",
        "org.apache.hadoop.io.BytesWritable",
        conf={
            "org.apache.spark.input.FixedLengthBinaryInputFormat.recordLength": str(_RECORD_BYTES),
            **dict.fromkeys((f"{prefix}.minsize", f"{prefix}.maxsize"), str(split_bytes)),
        },
        batchSize=1,
    )
    # PySpark cannot skip partitions. A Scala set is the predicate that Spark's own class takes.
    jvm: Any = sc._jvm
    is_selected = jvm.PythonUtils.toSeq(split_indices).toSet()
    pruned = jvm.org.apache.spark.rdd.PartitionPruningRDD.create(records._jrdd.rdd(), is_selected)
    return RDD(pruned.toJavaRDD(), sc, records._jrdd_deserializer)


def _run_job(
    file_pass: Pass, tasks: list[Task], splits: np.ndarray, split_bytes: int, collect: Collector
) -> dict[int, Any]:
    """Run those of `tasks` that have a split, and return the result of `collect`."""
    from pyspark import cloudpickle

    path, function, record_bytes = tasks[0].file.path, file_pass.function, _RECORD_BYTES
    indices_by_split = defaultdict(list)
    for index in np.flatnonzero(splits != _DRIVER).tolist():
        indices_by_split[int(splits[index])].append(index)

    def describe_task(index: int) -> tuple:
        task, excerpt = tasks[index], tasks[index].make_excerpt()
        chunk = vars(task.make_chunk(excerpt)) | {"samples": None}
        return index, chunk, excerpt.header, excerpt.starts, excerpt.ends, file_pass.get_arguments(task)

    with spark.ship_modules(decoding, encoding) as sc:
        # Every worker receives the whole broadcast, and expands only its own split.
        descriptions = {
            split: zlib.compress(cloudpickle.dumps(list(map(describe_task, indices))), 1)
            for split, indices in indices_by_split.items()
        }
        broadcast = sc.broadcast((descriptions, vars(tasks[0].samples)))

        def run_split(records: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, Any]]:
            (descriptions, samples), content, offset = broadcast.value, bytearray(), 0
            for number, record in records:
                offset = number * record_bytes - len(content)
                content += record
            for index, chunk, header, starts, ends, arguments in cloudpickle.loads(
                zlib.decompress(descriptions[offset // split_bytes])
            ):
                with tempfile.NamedTemporaryFile(prefix="hail-xpblup-") as file:
                    file.write(header)
                    file.writelines(
                        content[a - offset : b - offset] for a, b in zip(starts, ends, strict=True)
                    )
                    file.flush()
                    fields = chunk | {"samples": decoding.SampleSelection(**samples), "path": file.name}
                    result = function(decoding.Chunk(**fields), *arguments)
                yield index, result

        try:
            return collect(_read_splits(sc, path, split_bytes, sorted(descriptions)).mapPartitions(run_split))
        except Exception as error:
            if cause := re.search(r"DecodingError: (.*)", str(error)):
                raise passes.make_damage_error(path, cause[1]) from None
            raise
        finally:
            broadcast.destroy()


def collect_results(results: "RDD") -> dict[int, Any]:
    return dict(results.collect())


def write_packed_chunks(directory: str, layout: encoding.PackedLayout, results: "RDD") -> dict[int, Any]:
    """Collect results of `decoding.pack_chunk`, with the rows written under `directory` and replaced by a store."""
    directory = f"{directory}/{uuid.uuid4().hex}"
    spark.persist_on_disk(results)
    try:
        spark.write_part_files(results.map(lambda item: item[1][0].tobytes()), directory)
        summaries = results.map(lambda item: (item[0], item[1][1])).collect()
    finally:
        results.unpersist(blocking=True)
    return {
        index: (SparkStore({path: len(fields["frequency"])}, layout), fields)
        for (index, fields), path in zip(summaries, filesystem.list_part_files(directory), strict=True)
    }


def add_sums(results: "RDD") -> dict[int, Any]:
    """Collect results of `decoding.sum_terms`. The first has the sums of all, which the executors add up."""

    def add_results(
        first: tuple[np.ndarray, list], second: tuple[np.ndarray, list]
    ) -> tuple[np.ndarray, list]:
        shorter, longer = sorted((first[0], second[0]), key=len)
        return np.concatenate([longer[: len(shorter)] + shorter, longer[len(shorter) :]]), first[1] + second[
            1
        ]

    pairs = results.map(lambda item: (item[1][0], [(item[0], item[1][1])]))
    sums, statistics = pairs.treeReduce(add_results, 1 if results.getNumPartitions() < 16 else 3)
    return {index: (sums[:0] if k else sums, values) for k, (index, values) in enumerate(statistics)}
