"""Read and write a GRM as a Hail BlockMatrix directory, one block at a time. `tiles` describes the format."""

import json

import numpy as np

from ...errors import InputError
from ...runtime import filesystem
from ...stats.lmm.dense import symmetrize_lower_triangle
from .tiles import BLOCK_SIZE, TileGrid, decode_block, encode_tile


def write_grm(grm: np.ndarray, path: str) -> None:
    """Write the symmetric matrix `grm` to the directory `path` as a BlockMatrix."""
    grid = TileGrid(len(grm), BLOCK_SIZE)
    contents = (
        content
        for i, j in grid.list_tiles()
        for content in encode_tile(grm[grid.get_span(i), grid.get_span(j)], grid, (i, j))
    )
    for index, content in enumerate(contents):
        with filesystem.stage_output(f"{path}/parts/part-{index}") as local_path:
            local_path.write_bytes(content)
    write_metadata(path, grid)


def write_metadata(path: str, grid: TileGrid) -> None:
    """Write metadata.json and _SUCCESS for a BlockMatrix whose part files are the blocks of `grid`, in tile order."""
    blocks = [block for tile in grid.list_tiles() for block in grid.list_blocks(tile)]
    file_names = dict(
        zip(
            blocks,
            (part.rpartition("/")[2] for part in filesystem.list_part_files(f"{path}/parts")),
            strict=True,
        )
    )
    metadata = {
        "blockSize": BLOCK_SIZE,
        "nRows": grid.sample_count,
        "nCols": grid.sample_count,
        "partFiles": [file_names[block] for block in sorted(blocks, key=lambda block: block[::-1])],
    }
    for name, text in (("metadata.json", json.dumps(metadata)), ("_SUCCESS", "")):
        with filesystem.stage_output(f"{path}/{name}") as local_path:
            local_path.write_text(text)


def read_grm(path: str) -> np.ndarray:
    """Return the GRM at `path` in float32, or raise `InputError` if a file is missing or truncated."""
    try:
        return _read_blocks(path)
    except (ValueError, FileNotFoundError):
        raise InputError(f"The GRM in {path!r} is incomplete. Copy or prepare the cohort again.") from None


def _read_blocks(path: str) -> np.ndarray:
    """Read the blocks of the lower triangle, and return the symmetric matrix."""
    with filesystem.stage_input(f"{path}/metadata.json") as local_path:
        metadata = json.loads(local_path.read_text())
    grid = TileGrid(metadata["nRows"], BLOCK_SIZE)
    blocks_per_column = -(-grid.sample_count // BLOCK_SIZE)
    grm = np.empty((grid.sample_count, grid.sample_count), np.float32)
    for i, j in grid.list_tiles():
        with filesystem.stage_input(
            f"{path}/parts/{metadata['partFiles'][i + j * blocks_per_column]}"
        ) as local_path:
            shape = grid.count_samples(i), grid.count_samples(j)
            grm[grid.get_span(i), grid.get_span(j)] = decode_block(local_path.read_bytes(), shape)
    return symmetrize_lower_triangle(grm)
