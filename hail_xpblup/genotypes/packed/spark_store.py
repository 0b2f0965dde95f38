"""Packed genotypes in files that Spark's executors read, and matrix products computed on the executors.

Task functions are defined inside the methods, and use only NumPy, `encoding`, `tiles` and local variables:
an executor could not unpickle a reference to `self` or to any other part of the package.
"""

import hashlib
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from ...runtime import filesystem, lockstep, scratch, spark
from ...runtime.resources import split_range
from ..grm import block_matrix, tiles
from . import encoding
from .encoding import PackedLayout, VariantQcResult, VariantThresholds
from .local_store import LocalStore

if TYPE_CHECKING:
    from pyspark import RDD, Broadcast

_MAX_BATCH_SIZE = 1024  # variants
_MAX_BROADCAST_BYTES = 2**28  # of per-variant operands in one job, as every task's process holds a copy
_MIN_SKIPPED_BYTES = 2**26  # that the driver must be spared, to justify a job that extracts rows
_GATHERED_FILE_BYTES = 2**24

_Batch = tuple[slice, np.ndarray]  # a range of the store's variants, and their packed rows


class SparkStore:
    """A view of the chunk files in a directory: the ascending `rows`, and `sample_indices` (None for all).

    A chunk file holds complete packed rows and one trailing byte, which Spark's writer appends. In the products,
    Z has shape (samples, variants), and `values` has one row per variant, as in `encoding.decode_genotypes`.
    """

    def __init__(
        self,
        chunk_row_counts: dict[str, int],
        file_layout: PackedLayout,
        rows: np.ndarray | None = None,
        sample_indices: np.ndarray | None = None,
    ) -> None:
        self._chunk_row_counts = chunk_row_counts  # by path
        self._file_layout = file_layout
        self._rows = np.arange(sum(chunk_row_counts.values())) if rows is None else rows
        self._sample_indices = sample_indices
        self.layout = (
            file_layout if sample_indices is None else PackedLayout(len(sample_indices), file_layout.bits)
        )

    @classmethod
    def open(cls, directory: str, layout: PackedLayout) -> "SparkStore":
        """Open the chunk files in `directory`."""
        sizes = {path: filesystem.get_file_size(path) for path in filesystem.list_part_files(directory)}
        return cls({path: (size - 1) // layout.row_bytes for path, size in sizes.items() if size > 1}, layout)

    @classmethod
    def write(cls, store: "LocalStore | SparkStore", directory: str) -> "SparkStore":
        """Copy `store` to chunk files in `directory`, through the driver, and open them."""
        for index, chunk in enumerate(store.iterate_chunks()):
            with filesystem.stage_output(f"{directory}/part-{index}") as local_path:
                local_path.write_bytes(chunk.tobytes() + b"\n")
        return cls.open(directory, store.layout)

    @classmethod
    def from_text_export(
        cls, text_paths: list[str], layout: PackedLayout, thresholds: VariantThresholds, directory: str
    ) -> tuple["SparkStore", list[tuple[str, VariantQcResult]]]:
        """Parse Hail's text export into a store in `directory`.

        Also returns each chunk's variant labels and QC results, which are all that reaches the driver.
        """
        with spark.ship_modules(encoding) as sc:
            parsed = sc.textFile(spark.join_path_patterns(text_paths)).mapPartitions(
                lambda lines: encoding.parse_exported_rows(lines, layout, thresholds)
            )
            spark.persist_on_disk(parsed)
            try:
                spark.write_part_files(parsed.map(lambda chunk: chunk[0].tobytes()), directory)
                summaries = parsed.map(lambda chunk: (chunk[1], vars(chunk[2]))).collect()
            finally:
                parsed.unpersist(blocking=True)
        return cls.open(directory, layout), [
            (labels, VariantQcResult(**qc_fields)) for labels, qc_fields in summaries
        ]

    @classmethod
    def concatenate(cls, stores: Iterable["SparkStore"], layout: PackedLayout) -> "SparkStore":
        """Return a store of all files of `stores`, in order. They must have `layout`, and distinct base names."""
        return cls(
            {path: count for store in stores for path, count in store._chunk_row_counts.items()}, layout
        )

    def __len__(self) -> int:
        return len(self._rows)

    def select_variants(self, variant_indices: np.ndarray) -> "SparkStore":
        return SparkStore(
            self._chunk_row_counts, self._file_layout, self._rows[variant_indices], self._sample_indices
        )

    def select_samples(self, sample_indices: np.ndarray) -> "SparkStore":
        if self._sample_indices is not None:
            sample_indices = self._sample_indices[sample_indices]
        return SparkStore(self._chunk_row_counts, self._file_layout, self._rows, sample_indices)

    def _group_rows_by_chunk(self) -> dict[str, tuple[int, np.ndarray]]:
        """Map the path of each chunk with selected variants to the first one's index, and their rows in the chunk."""
        starts = np.cumsum([0, *self._chunk_row_counts.values()])
        boundaries = np.searchsorted(self._rows, starts)
        return {
            path: (
                int(boundaries[i]),
                (self._rows[boundaries[i] : boundaries[i + 1]] - starts[i]).astype(np.int32),
            )
            for i, path in enumerate(self._chunk_row_counts)
            if boundaries[i] < boundaries[i + 1]
        }

    def _create_chunk_reader(self) -> Callable[[bytes, np.ndarray], np.ndarray]:
        """Return a picklable function that extracts rows, for the selected samples, from a chunk file's content."""
        file_layout, sample_indices = self._file_layout, self._sample_indices

        def read_chunk(content: bytes, rows: np.ndarray) -> np.ndarray:
            chunk = np.frombuffer(content, np.uint8)[:-1].reshape(-1, file_layout.row_bytes)[rows]
            return (
                chunk
                if sample_indices is None
                else encoding.select_packed_samples(chunk, file_layout.bits, sample_indices)
            )

        return read_chunk

    def iterate_chunks(self) -> Iterator[np.ndarray]:
        """Yield the packed rows on the driver, one chunk at a time."""
        read_chunk = self._create_chunk_reader()
        for path, (_, rows) in self._group_rows_by_chunk().items():
            with filesystem.stage_input(path) as local_path:
                yield read_chunk(local_path.read_bytes(), rows)

    def to_local(self) -> LocalStore:
        """Copy the selected genotypes to the driver. On a cluster, the executors extract a small selection."""
        file_rows = sum(self._chunk_row_counts[path] for path in self._group_rows_by_chunk())
        selected_bytes = len(self) * self.layout.row_bytes
        skipped_bytes = file_rows * self._file_layout.row_bytes - selected_bytes
        if skipped_bytes > max(_MIN_SKIPPED_BYTES, selected_bytes) and spark.is_cluster():
            return self._gather_rows()
        return LocalStore.from_chunks(self.iterate_chunks(), self.layout)

    def _gather_rows(self) -> LocalStore:
        """Have the executors write the selected rows, with their indices, to scratch files. Then read those."""
        record_type = np.dtype([("index", "<i8"), ("row", np.uint8, (self.layout.row_bytes,))])
        indices, max_bytes = [], _GATHERED_FILE_BYTES

        def encode_records(batches: Iterable[_Batch]) -> Iterator[bytes]:
            content = bytearray()
            for span, rows in batches:
                records = np.empty(len(rows), record_type)
                records["index"], records["row"] = np.arange(span.start, span.stop), rows
                content += records.tobytes()
                if len(content) >= max_bytes:
                    yield bytes(content)
                    content.clear()
            yield bytes(content)

        def read_rows(path: str) -> np.ndarray:
            with filesystem.stage_input(path) as local_path:
                records = np.frombuffer(local_path.read_bytes()[:-1], record_type)
            indices.append(records["index"].copy())
            return records["row"]

        with scratch.create_temporary_path() as directory:
            with self._distribute_batches() as (batches, _):
                spark.write_part_files(batches.mapPartitions(encode_records), directory)
            store = LocalStore.from_chunks(map(read_rows, filesystem.list_part_files(directory)), self.layout)
        return store.select_variants(np.argsort(np.concatenate(indices)))

    @contextmanager
    def _distribute_batches(self, *arrays: np.ndarray) -> Iterator[tuple["RDD[_Batch]", "Broadcast"]]:
        """Yield an RDD of batches of at most `_MAX_BATCH_SIZE` variants, and a broadcast of `arrays`."""
        rows_by_path, read_chunk = self._group_rows_by_chunk(), self._create_chunk_reader()
        paths = list(rows_by_path)
        with spark.ship_modules(encoding, tiles) as sc:
            rows_by_name = sc.broadcast(
                {path.rpartition("/")[2]: entry for path, entry in rows_by_path.items()}
            )
            broadcast = sc.broadcast(arrays)

            def split_into_batches(file: tuple[str, bytes]) -> Iterator[_Batch]:
                path, content = file
                first_index, rows = rows_by_name.value[path.rpartition("/")[2]]
                chunk = read_chunk(content, rows)
                for start in range(0, len(chunk), _MAX_BATCH_SIZE):
                    batch = chunk[start : start + _MAX_BATCH_SIZE]
                    yield slice(first_index + start, first_index + start + len(batch)), batch

            try:
                chunk_files = sc.binaryFiles(spark.join_path_patterns(paths), 2 * sc.defaultParallelism)
                yield chunk_files.flatMap(split_into_batches), broadcast
            finally:
                rows_by_name.destroy()
                broadcast.destroy()

    def _split_into_jobs(self, values: np.ndarray, column_count: int) -> Iterator[tuple[slice, "SparkStore"]]:
        """Yield ranges of variants, and their stores, whose `values` and `column_count` columns fit one broadcast."""
        for span in split_range(len(self), _MAX_BROADCAST_BYTES // (values.itemsize * (3 + column_count))):
            yield span, self.select_variants(np.arange(span.start, span.stop))

    def multiply_transposed(
        self, values: np.ndarray, vectors: np.ndarray, squared: bool = False
    ) -> np.ndarray:
        """Compute `LocalStore.multiply_transposed` on the executors."""
        if lockstep.is_in_lockstep():
            padded = np.zeros((self._file_layout.sample_count, vectors.shape[1]), values.dtype)
            padded[self._get_file_samples()] = vectors
            return self._share_pass(SparkStore.multiply_transposed, values, padded, squared)
        result = np.empty((len(self), vectors.shape[1]), values.dtype)
        for span, store in self._split_into_jobs(values, vectors.shape[1]):
            store._run_transposed_job(values[span], vectors, squared, result[span])
        return result

    def multiply(self, values: np.ndarray, weights: np.ndarray, squared: bool = False) -> np.ndarray:
        """Compute `LocalStore.multiply` on the executors."""
        if lockstep.is_in_lockstep():
            return self._share_pass(SparkStore.multiply, values, weights, squared)[self._get_file_samples()]
        result = np.zeros((self.layout.sample_count, weights.shape[1]), values.dtype)
        for span, store in self._split_into_jobs(values, weights.shape[1]):
            result += store._run_product_job(values[span], weights[span], squared)
        return result

    def _get_file_samples(self) -> np.ndarray | slice:
        return slice(None) if self._sample_indices is None else self._sample_indices

    def _share_pass(
        self, method: Callable, values: np.ndarray, operand: np.ndarray, squared: bool
    ) -> np.ndarray:
        """Compute `method` over all samples of the files, in one pass with other fits that need the same product."""
        store = SparkStore(self._chunk_row_counts, self._file_layout, self._rows)

        def multiply_together(operands: list[np.ndarray]) -> list[np.ndarray]:
            boundaries = np.cumsum([each.shape[1] for each in operands])
            return np.hsplit(method(store, values, np.hstack(operands), squared), boundaries[:-1])

        digest = hashlib.blake2b(np.ascontiguousarray(self._rows))
        digest.update(np.ascontiguousarray(values))
        key = method, squared, id(self._chunk_row_counts), digest.digest()
        return lockstep.submit_request(key, multiply_together, operand)

    def _run_transposed_job(
        self, values: np.ndarray, vectors: np.ndarray, squared: bool, result: np.ndarray
    ) -> None:
        """Write Z' @ vectors to `result`."""
        layout = self.layout
        with self._distribute_batches(values, vectors.astype(values.dtype)) as (
            batches,
            broadcast,
        ):

            def multiply_batch(batch: _Batch) -> tuple[slice, np.ndarray]:
                (span, rows), (values, vectors) = batch, broadcast.value
                decoded = encoding.iterate_decoded_rows(rows, layout, values[span], vectors.shape[1], squared)
                return span, np.vstack([tile @ vectors for _, tile in decoded])

            for span, product in batches.map(multiply_batch).collect():
                result[span] = product

    def _run_product_job(self, values: np.ndarray, weights: np.ndarray, squared: bool) -> np.ndarray:
        """Return Z @ weights."""
        layout = self.layout
        with self._distribute_batches(values, weights.astype(values.dtype)) as (
            batches,
            broadcast,
        ):

            def multiply_batch(batch: _Batch) -> np.ndarray:
                (span, rows), (values, weights) = batch, broadcast.value
                decoded = encoding.iterate_decoded_rows(rows, layout, values[span], weights.shape[1], squared)
                return sum(tile.T @ weights[span][tile_rows] for tile_rows, tile in decoded)  # type: ignore[return-value]

            # With many tasks, a flat reduce would send the driver a full-size result from each.
            return batches.map(multiply_batch).treeReduce(
                operator.add, 1 if batches.getNumPartitions() < 16 else 3
            )

    def write_grm(self, values: np.ndarray, path: str) -> None:
        """Write ZZ' divided by the number of variants to `path`, as a BlockMatrix."""
        n, bits = self.layout.sample_count, self.layout.bits
        # Each stripe of samples is shuffled to every tile in its row, so a large cohort needs larger tiles.
        grid = tiles.TileGrid(n, tiles.BLOCK_SIZE * int(np.clip(n // 16_384, 1, 3)))
        tile_count = len(grid.list_tiles())
        scaled_values = (values / np.sqrt(len(self))).astype(np.float32)
        with self._distribute_batches(scaled_values) as (batches, broadcast):
            # A small cohort has few tiles: the variants are then also split into groups, to use every executor.
            batch_count = -(-len(self) // _MAX_BATCH_SIZE)
            group_count = min(-(-3 * batches.context.defaultParallelism // tile_count), batch_count)

            def key_by_task(batch: _Batch) -> Iterator[tuple[int, tiles.TileInput]]:
                span, rows = batch
                group = span.start // _MAX_BATCH_SIZE % group_count
                for tile_index, tile_input in tiles.split_by_tile(rows, broadcast.value[0][span], bits, grid):
                    yield tile_index * group_count + group, tile_input

            def compute_partial_tile(
                task_index: int, records: Iterable[tuple[int, tiles.TileInput]]
            ) -> Iterator[tuple[int, np.ndarray]]:
                tile_index, inputs = task_index // group_count, (tile_input for _, tile_input in records)
                yield tile_index, tiles.compute_tile(inputs, bits, grid, grid.list_tiles()[tile_index])

            shuffled = batches.flatMap(key_by_task).partitionBy(tile_count * group_count, int)
            sums = shuffled.mapPartitionsWithIndex(compute_partial_tile)
            if group_count > 1:
                sums = sums.reduceByKey(operator.add, tile_count, int)
            blocks = sums.flatMap(lambda tile: tiles.encode_tile(tile[1], grid, grid.list_tiles()[tile[0]]))
            try:
                spark.write_part_files(blocks, f"{path}/parts")
            finally:
                blocks.cleanShuffleDependencies(blocking=True)
        block_matrix.write_metadata(path, grid)
