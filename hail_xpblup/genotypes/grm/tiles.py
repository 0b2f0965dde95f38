"""A symmetric matrix as the tiles of its lower triangle, and as the part files of a Hail BlockMatrix.

Writing those files directly is about ten times as fast as `BlockMatrix.write_from_entry_expr`, and lets the
driver read them without the JVM. A file is a sequence of frames: the frame's length and the content's length
(little-endian int32), then an LZ4 block. This module writes literals only, because a GRM is incompressible.
The first frame has the block's shape and a row-major flag; the others have its float64 entries.

Spark pickles this module by value for its executors, so it imports nothing from the package but `packed.encoding`.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..packed.encoding import PackedLayout, decode_genotypes

BLOCK_SIZE = 2048
_MAX_FRAME_BYTES = 2**15  # of content; the maximum that Hail reads

TileIndex = tuple[int, int]  # the row and column of a tile or a block
# For a batch of variants: the decoding values, and the packed genotypes of a tile's row and column samples.
# The last is None for a tile on the diagonal.
TileInput = tuple[np.ndarray, np.ndarray, np.ndarray | None]


@dataclass
class TileGrid:
    """The partition of a square matrix into square tiles. The last row and column of tiles may be smaller."""

    sample_count: int
    tile_size: int  # a multiple of BLOCK_SIZE

    def get_span(self, i: int) -> slice:
        """Return the samples in row or column `i` of the tiles."""
        return slice(i * self.tile_size, min((i + 1) * self.tile_size, self.sample_count))

    def count_samples(self, i: int) -> int:
        return self.get_span(i).stop - self.get_span(i).start

    def list_tiles(self) -> list[TileIndex]:
        """List the lower triangle's tiles. Diagonal tiles take half the work and come last, to balance the load."""
        count = -(-self.sample_count // self.tile_size)
        return [(i, j) for i in range(count) for j in range(i)] + [(i, i) for i in range(count)]

    def list_blocks(self, tile: TileIndex) -> list[TileIndex]:
        """List the BlockMatrix blocks that `tile` and its transpose cover."""
        rows, columns = (
            range(span.start // BLOCK_SIZE, -(-span.stop // BLOCK_SIZE)) for span in map(self.get_span, tile)
        )
        tile_blocks = [(i, j) for i in rows for j in columns]
        return tile_blocks if tile[0] == tile[1] else tile_blocks + [(j, i) for i, j in tile_blocks]


def split_by_tile(
    packed: np.ndarray, values: np.ndarray, bits: int, grid: TileGrid
) -> Iterator[tuple[int, TileInput]]:
    """Yield each tile's index in `grid.list_tiles()`, and the part of the variants `packed` that it needs."""
    stripe_bytes = grid.tile_size * bits // 8
    stripes = [
        np.ascontiguousarray(packed[:, start : start + stripe_bytes])
        for start in range(0, packed.shape[1], stripe_bytes)
    ]
    for index, (i, j) in enumerate(grid.list_tiles()):
        yield index, (values, stripes[i], None if i == j else stripes[j])


def compute_tile(inputs: Iterable[TileInput], bits: int, grid: TileGrid, tile: TileIndex) -> np.ndarray:
    """Return one tile of ZZ' in float32, summed over the batches of variants in `inputs`."""
    height, width = map(grid.count_samples, tile)
    total, product = np.zeros((height, width), np.float32), np.empty((height, width), np.float32)
    for values, rows, columns in inputs:
        left = decode_genotypes(rows, PackedLayout(height, bits), values)
        right = left if columns is None else decode_genotypes(columns, PackedLayout(width, bits), values)
        total += np.matmul(left.T, right, out=product)  # NumPy calls syrk when both are the same array
    return total


def encode_tile(matrix: np.ndarray, grid: TileGrid, tile: TileIndex) -> Iterator[bytes]:
    """Yield the part file of each of `grid.list_blocks(tile)`, from the tile's entries `matrix`."""
    top, left = (grid.get_span(i).start for i in tile)
    for i, j in grid.list_blocks(tile):
        is_transposed = tile[0] != tile[1] and i < j
        row, column = (j, i) if is_transposed else (i, j)
        block = matrix[row * BLOCK_SIZE - top :, column * BLOCK_SIZE - left :][:BLOCK_SIZE, :BLOCK_SIZE]
        yield _encode_block(block.T if is_transposed else block)


def _encode_frame_header(content_size: int) -> bytes:
    """Return a frame's two lengths, followed by the LZ4 token for `content_size` literal bytes."""
    if content_size < 15:
        token = bytes([content_size << 4])
    else:
        quotient, remainder = divmod(content_size - 15, 255)
        token = b"\xf0" + b"\xff" * quotient + bytes([remainder])
    return struct.pack("<ii", 4 + len(token) + content_size, content_size) + token


def _encode_block(block: np.ndarray) -> bytes:
    """Return the part file of one block."""
    content = np.ascontiguousarray(block, "<f8").data.cast("B")
    frames: list[bytes | memoryview] = [
        struct.pack("<ii?", *block.shape, True),
        *(content[i : i + _MAX_FRAME_BYTES] for i in range(0, len(content), _MAX_FRAME_BYTES)),
    ]
    return b"".join([part for frame in frames for part in (_encode_frame_header(len(frame)), frame)])


def decode_block(content: bytes, shape: tuple[int, int]) -> np.ndarray:
    """Return the float64 block in a part file that `encode_tile` produced."""
    view, position, byte_count = (
        memoryview(content),
        len(_encode_frame_header(9)) + 9,
        8 * shape[0] * shape[1],
    )
    frames = []
    for start in range(0, byte_count, _MAX_FRAME_BYTES):
        size = min(_MAX_FRAME_BYTES, byte_count - start)
        position += len(_encode_frame_header(size)) + size
        frames.append(view[position - size : position])
    return np.frombuffer(b"".join(frames), "<f8").reshape(shape)
