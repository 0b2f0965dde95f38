"""Open a model from its path: the directory of a fit, a Table, or a scoring file."""

import re
from collections.abc import Callable, Iterable

from ..errors import InputError
from ..formats.pgs_catalog import writer
from ..formats.pgs_catalog.importer import read_scoring_file
from ..runtime import filesystem, hail_internals
from ..runtime.failures import DAMAGED_FILE_HINT
from ..runtime.lazy_hail import hl
from .directory import read_model_directory
from .source import ModelInput


def name_models(paths: Iterable[str]) -> dict[str, str]:
    """Return `paths` by the names of their models, which must be distinct."""
    named_paths = {}
    for path in (path.rstrip("/") for path in paths):
        name = re.sub(r"[^\w.-]", "_", writer.get_default_name(re.sub(r"/effects\.(ht|tsv)$", "", path)))
        if name in named_paths:
            raise InputError(f"Two models are called {name!r}. Rename one.")
        named_paths[name] = path
    return named_paths


def open_model(path: str, build: str | None, share_table: Callable[[str], str] = str) -> ModelInput:
    """Return the result of `read_model_files`, or else of `open_model_table`."""
    return read_model_files(path, build) or open_model_table(path, share_table)


def read_model_files(path: str, build: str | None) -> ModelInput | None:
    """Read a model directory, or a scoring file on `build`. Return None for a directory that needs Hail."""
    return read_model_directory(path) if filesystem.is_directory(path) else read_scoring_file(path, build)


def open_model_table(path: str, share_table: Callable[[str], str]) -> hl.Table:
    """Open the Table at or in the directory `path`. `share_table` gives the path at which Hail reads it."""
    for table_path in (f"{path}/effects.ht", path):
        if filesystem.path_exists(f"{table_path}/metadata.json.gz"):
            with hail_internals.translate_hail_errors(f"opening the model {path!r}", DAMAGED_FILE_HINT):
                return hl.read_table(share_table(table_path))
    raise InputError(f"{path!r} has no effects.ht. Give the directory of a fit, or a scoring file.")
