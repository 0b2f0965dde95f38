"""One pass over variants of indexed files: their division into chunks, and a task for each chunk on the driver."""

import functools
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ....errors import InputError
from ....runtime import byte_ranges, cleanup_process, filesystem
from ....runtime.resources import get_thread_count, limit_blas_threads
from . import decoding
from .decoding import Chunk, SampleSelection
from .genotype_file import Excerpt, GenotypeFile

_MIN_CHUNK_ENTRIES, _MAX_CHUNK_ENTRIES = 2**21, 2**25
_MIN_CHUNK_VARIANTS, _MAX_CHUNK_VARIANTS = 16, 2**14
_MIN_ENTRIES_FOR_PROCESSES = 2**27  # fewer take about as long as starting them


@dataclass
class Task:
    """Some variants of one file, as rows of the `VariantTable` with the further column `is_on_y`."""

    file: GenotypeFile
    samples: SampleSelection
    variants: pl.DataFrame

    def make_chunk(self, excerpt: Excerpt | None) -> Chunk:
        """Return the chunk of the variants in `excerpt` or, for None, in the whole file."""
        variants = self.variants
        return Chunk(
            self.file.is_bgen,
            self.samples,
            excerpt.record_indices if excerpt else variants["address"].to_numpy(),
            variants["allele_index"].to_numpy(),
            variants["position"].to_numpy(),
            variants["is_on_y"].to_numpy(),
            (excerpt or self.file).allele_offsets,
        )

    def make_excerpt(self) -> Excerpt:
        return self.file.make_excerpt(
            self.variants["address"].to_numpy(), self.variants["byte_count"].to_numpy()
        )


@dataclass
class Pass:
    """A call of `function(chunk, *get_arguments(task))` for each task."""

    function: Callable
    get_arguments: Callable[[Task], tuple]
    entry_count: int  # at most, in all tasks


def choose_chunk_size(variant_count: int, sample_count: int) -> int:
    """Return the variants in a chunk: few enough to bound its memory, and to give each thread several chunks."""
    entry_count = variant_count * sample_count // (4 * get_thread_count())
    size = np.clip(entry_count, _MIN_CHUNK_ENTRIES, _MAX_CHUNK_ENTRIES) // sample_count
    return int(np.clip(size, _MIN_CHUNK_VARIANTS, _MAX_CHUNK_VARIANTS))


def make_damage_error(path: str, cause: object) -> InputError:
    return InputError(
        f"{path!r} is damaged, or does not belong with its other files ({cause}). Download or copy them again."
    )


def run_tasks(file_pass: Pass, tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
    """Yield each of `tasks` with its result, in order, with at most two pending for each thread.

    pgenlib releases the GIL. The `bgen` library does not, so a pass of many entries decodes it in processes.
    """
    function, thread_count = file_pass.function, get_thread_count()
    uses_processes = thread_count > 1 and file_pass.entry_count >= _MIN_ENTRIES_FOR_PROCESSES
    thread_state = threading.local()
    get_local_path = functools.cache(filesystem.get_local_path)

    def run_in_place(task: Task, local: Path) -> Any:
        chunk = replace(task.make_chunk(None), path=str(local))
        if getattr(thread_state, "file", None) is not task.file and chunk.samples.column_count:
            thread_state.file, thread_state.reader = task.file, decoding.open_pgen_reader(chunk)
        return function(
            replace(chunk, pgen_reader=getattr(thread_state, "reader", None)), *file_pass.get_arguments(task)
        )

    def run_on_excerpt(task: Task) -> Any:
        excerpt, path = task.make_excerpt(), Path(directory, uuid.uuid4().hex)
        chunk = replace(task.make_chunk(excerpt), path=str(path))
        try:
            path.write_bytes(excerpt.header)
            byte_ranges.append_ranges(task.file.path, excerpt.starts, excerpt.ends, path)
            if uses_processes and chunk.is_bgen:
                return _get_process_pool().submit(function, chunk, *file_pass.get_arguments(task)).result()
            return function(chunk, *file_pass.get_arguments(task))
        finally:
            path.unlink(missing_ok=True)

    def run_task(task: Task) -> tuple[Task, Any]:
        local = None if task.file.is_bgen else get_local_path(task.file.path)
        try:
            return task, run_in_place(task, local) if local else run_on_excerpt(task)
        except decoding.DecodingError as error:
            raise make_damage_error(task.file.path, error) from None

    pending: deque[Future] = deque()
    with cleanup_process.create_temporary_directory() as directory, limit_blas_threads():
        pool = ThreadPoolExecutor(thread_count)
        try:
            for task in tasks:
                pending.append(pool.submit(run_task, task))
                if len(pending) == 2 * thread_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def _get_process_pool() -> Any:
    """Return the worker processes, which exit when idle. Unlike `multiprocessing`'s, they do not run `__main__`."""
    from joblib.externals.loky import get_reusable_executor

    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return get_reusable_executor(get_thread_count(), env=limits)
