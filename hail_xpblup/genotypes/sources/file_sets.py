"""What all data sets in several files share: the alignment of their samples, and one store for their variants."""

import logging
import uuid
from collections.abc import Iterable
from typing import cast

import numpy as np

from ...errors import InputError
from ...runtime import filesystem
from ..packed.encoding import PackedLayout
from ..packed.local_store import LocalStore
from ..packed.spark_store import SparkStore
from .base import SampleIndex, Store

logger = logging.getLogger(__name__)


def align_samples(indices: list[SampleIndex], paths: list[str]) -> tuple[SampleIndex, list[np.ndarray]]:
    """Return the union of the samples of several files, and each sample's column in each file, or −1.

    The union has the order of the first file with the most samples.
    """
    largest = max(range(len(indices)), key=lambda k: len(indices[k]))
    union = indices[largest]
    distinct = {id(index): (index, path) for index, path in zip(indices, paths, strict=True)}
    for index, path in distinct.values():
        is_new = ~index.ids.isin(union.ids) if index is not union else np.zeros(len(index), bool)
        if 2 * is_new.sum() > len(index):
            raise InputError(
                f"Only {(~is_new).sum():,} of the {len(index):,} samples of {path!r} are in {paths[largest]!r}. The "
                "files of one data set hold different variants of the same samples: check the list and the IDs."
            )
        if is_new.any():
            new_keys = [index.keys[i] for i in np.flatnonzero(is_new)]
            union = SampleIndex(union.key_types, [*union.keys, *new_keys])
    columns = {
        key: np.arange(len(union)) if index is union else index.ids.get_indexer(union.ids)
        for key, (index, _) in distinct.items()
    }
    incomplete = [
        (index, path) for index, path in zip(indices, paths, strict=True) if len(index) < len(union)
    ]
    if incomplete:
        index, path = min(incomplete, key=lambda pair: len(pair[0]))
        others = f", and {len(incomplete) - 1} other file(s) lack some" if len(incomplete) > 1 else ""
        logger.warning(
            f"{path!r} lacks {len(union) - len(index):,} of the {len(union):,} samples{others}; "
            "their calls there are missing"
        )
    return union, [columns[id(index)] for index in indices]


def sort_columns(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending values of `columns` other than −1, and the index of each column among them, or −1."""
    ascending = np.sort(columns[columns >= 0])
    return ascending, np.where(columns >= 0, np.searchsorted(ascending, columns), -1)


def warn_repeated_variants(count: int, location: str) -> None:
    if count:
        logger.warning(
            f"{count:,} variant(s) are in {location}. Each counts once; check that no file is listed by mistake"
        )


def write_store(
    chunks: Iterable[np.ndarray | SparkStore], layout: PackedLayout, spark_directory: str | None
) -> Store:
    """Write packed `chunks` one at a time: to `spark_directory` for the executors or, for None, on the driver.

    With `spark_directory`, a chunk may also be a whole store, whose files then stay where they are.
    """
    if spark_directory is None:
        return LocalStore.from_chunks(cast(Iterable[np.ndarray], chunks), layout)

    def write_chunk(chunk: np.ndarray) -> SparkStore:
        path = f"{spark_directory}/part-{uuid.uuid4().hex}"
        with filesystem.stage_output(path) as local_path:
            local_path.write_bytes(chunk.tobytes() + b"\n")
        return SparkStore({path: len(chunk)}, layout)

    stores = (
        chunk if isinstance(chunk, SparkStore) else write_chunk(chunk) for chunk in chunks if len(chunk)
    )
    return SparkStore.concatenate(stores, layout)
