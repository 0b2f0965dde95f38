"""Packed genotypes in a memory-mapped file on the driver, and threaded products on them."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from scipy.linalg.blas import ssyrk

from ...runtime import progress
from ...runtime.resources import get_thread_count, limit_blas_threads, map_in_threads, split_range
from ...stats.lmm.dense import symmetrize_lower_triangle
from ..grm import int8, lookup
from . import encoding, kernels, row_kernels
from .encoding import PackedLayout, VariantQcResult, VariantThresholds
from .likelihood import GenotypeLikelihood


class LocalStore:
    """A view of the `rows` of a packed array. Selecting variants copies no data."""

    def __init__(self, data: np.ndarray, layout: PackedLayout, rows: np.ndarray | None = None) -> None:
        self._data = np.ascontiguousarray(data).view()  # the kernels read each row by its address
        self._data.flags.writeable = False  # as a mapped file is: the kernels then compile once
        self.layout = layout
        self._rows = np.arange(len(data)) if rows is None else rows

    @classmethod
    def from_chunks(cls, chunks: Iterable[np.ndarray], layout: PackedLayout) -> "LocalStore":
        """Write `chunks` to a temporary file and memory-map it."""
        # The file has no name, so no one else can open it, and even a killed process leaves nothing behind.
        with tempfile.TemporaryFile(prefix="hail-xpblup-") as file:
            for chunk in chunks:
                file.write(chunk.tobytes())
            file.flush()
            if not file.tell():
                return cls(np.empty((0, layout.row_bytes), np.uint8), layout)
            return cls(np.memmap(file, np.uint8, "r").reshape(-1, layout.row_bytes), layout)

    def __len__(self) -> int:
        return len(self._rows)

    def to_local(self) -> "LocalStore":
        return self

    def get_packed_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the whole packed array, and the rows of it that are this store's variants."""
        return self._data, self._rows

    def iterate_chunks(self) -> Iterator[np.ndarray]:
        return (self._data[self._rows[span]] for span in split_range(len(self), self.layout.chunk_rows))

    def select_variants(self, variant_indices: np.ndarray) -> "LocalStore":
        return LocalStore(self._data, self.layout, self._rows[variant_indices])

    def select_samples(self, sample_indices: np.ndarray) -> "LocalStore":
        """Return a repacked copy with only `sample_indices`."""

        def select_chunk(span: slice) -> np.ndarray:
            if self.layout.bits == 2:
                return kernels.select_calls(self._data, self._rows[span], sample_indices)
            return encoding.select_packed_samples(self._data[self._rows[span]], 8, sample_indices)

        chunks = split_range(len(self), self.layout.chunk_rows)
        # Batches bound the memory that pending chunks use when the disk is slow.
        batches = (
            map_in_threads(select_chunk, chunks[batch])
            for batch in split_range(len(chunks), 4 * get_thread_count())
        )
        return LocalStore.from_chunks(
            (chunk for batch in batches for chunk in batch),
            PackedLayout(len(sample_indices), self.layout.bits),
        )

    def run_variant_qc(self, thresholds: VariantThresholds) -> list[VariantQcResult]:
        """Apply `thresholds` to every variant, and return one result per chunk."""

        def run_chunk_qc(span: slice) -> VariantQcResult:
            if self.layout.bits == 2:
                call_counts, dosage_totals = kernels.count_calls(
                    self._data, self._rows[span], self.layout.sample_count
                )
                return encoding.apply_thresholds(call_counts, dosage_totals, self.layout, thresholds)
            return encoding.run_variant_qc(self._data[self._rows[span]], self.layout, thresholds)

        with progress.show_progress("Counting alleles"):
            return list(map_in_threads(run_chunk_qc, split_range(len(self), self.layout.chunk_rows)))

    def multiply_transposed(
        self, values: np.ndarray, vectors: np.ndarray, squared: bool = False
    ) -> np.ndarray:
        """Return Z' @ vectors, with shape (variants, columns), computed in the dtype of `values`.

        If `squared`, each element of Z is squared first.
        """
        vectors = np.ascontiguousarray(vectors, values.dtype)
        out = np.zeros((len(self), vectors.shape[1]), values.dtype)

        def multiply_span(span: slice) -> None:
            self._add_product(self._rows[span], values[span], 0, out[span], vectors, True, squared)

        with limit_blas_threads():
            list(map_in_threads(multiply_span, _split_among_threads(len(self), kernels.TILE_VARIANT_COUNT)))
        return out

    def multiply(self, values: np.ndarray, weights: np.ndarray, squared: bool = False) -> np.ndarray:
        """Return Z @ weights, with shape (samples, columns). The other arguments are as above."""
        weights = np.ascontiguousarray(weights, values.dtype)
        out = np.zeros((self.layout.sample_count, weights.shape[1]), values.dtype)

        def multiply_span(span: slice) -> None:
            self._add_product(self._rows, values, span.start, weights, out[span], False, squared)

        with limit_blas_threads():
            list(map_in_threads(multiply_span, _split_among_threads(len(out), kernels.TILE_SAMPLE_COUNT)))
        return out

    def _add_product(
        self,
        rows: np.ndarray,
        values: np.ndarray,
        first_sample: int,
        by_variant: np.ndarray,
        by_sample: np.ndarray,
        transposed: bool,
        squared: bool,
    ) -> None:
        """Call the faster of the two kernels that compute `kernels.multiply_tiles`."""
        arguments = self._data, self.layout.bits, rows, values, first_sample
        if by_sample.shape[1] == 1 and values.dtype == np.float32 and not squared:
            row_kernels.multiply_rows(*arguments, by_variant.ravel(), by_sample.ravel(), transposed)
        else:
            kernels.multiply_tiles(*arguments, by_variant, by_sample, transposed, squared)

    def decode_rows(self, values: np.ndarray, span: slice) -> np.ndarray:
        """Return the rows `span` of Z', in the dtype of `values`."""
        out = np.empty((len(self._rows[span]), self.layout.sample_count), values.dtype)
        kernels.decode_tile(self._data, self.layout.bits, self._rows[span], values[span], 0, out)
        return out

    def bind_likelihood(
        self, values: np.ndarray, variant_indices: np.ndarray
    ) -> Callable[[np.ndarray], GenotypeLikelihood]:
        """Return a function that pairs a residual with the sampler's view of the variants. Nothing is copied.

        The view is indexed like `values`, the float32 values of all variants. This store has the rows of
        `variant_indices`, and the sampler must visit no others.
        """
        rows = np.zeros(len(values), np.int64)
        rows[variant_indices] = self._rows
        return partial(GenotypeLikelihood, self._data, self.layout.bits, rows, values)

    def compute_grm(self, values: np.ndarray) -> np.ndarray:
        """Return ZZ' divided by the number of variants, in float32."""
        if plan := lookup.plan_full_precision_grm(self._data, self._rows, self.layout, values):
            with progress.show_progress("Relationship matrix", len(self)) as advance:
                return symmetrize_lower_triangle(plan.compute_grm(advance))
        n, values = self.layout.sample_count, values.astype(np.float32)
        total = np.zeros((n, n), np.float32)
        buffer = np.empty((min(max(2**22 // n, 1024), len(self)), n), np.float32)
        with progress.show_progress("Relationship matrix", len(self)) as advance:
            for span in split_range(len(self), len(buffer)):
                z = buffer[: span.stop - span.start]
                kernels.decode_tile(self._data, self.layout.bits, self._rows[span], values[span], 0, z)
                ssyrk(1 / len(self), z.T, beta=1.0, c=total.T, lower=False, overwrite_c=True)
                advance(len(z))
        return symmetrize_lower_triangle(total)

    def compute_quantized_grm(self, frequency: np.ndarray) -> np.ndarray:
        """Return the GRM of 2-bit calls to three significant digits. Requires `int8.IS_SUPPORTED`."""
        with progress.show_progress("Relationship matrix", len(self)) as advance:
            return symmetrize_lower_triangle(
                int8.compute_quantized_grm(
                    self._data, self._rows, self.layout.sample_count, frequency, advance
                )
            )


def _split_among_threads(length: int, multiple: int) -> list[slice]:
    """Split `range(length)` into at most one span per thread, each starting at a multiple of `multiple`.

    With spans of whole tiles, a product's rounding does not depend on the number of threads.
    """
    return split_range(length, -(-length // (get_thread_count() * multiple)) * multiple)
