"""A checkpoint directory, from which a stopped fit resumes.

checkpoint.json   each trait's arguments, and the checksums of its inputs
models/TRAIT/     the model directory of each finished trait
state/            arrays in NumPy's .npz format: each finished model, and the samplers of an unfinished trait
"""

import hashlib
import json
import logging
import time
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from ..model.directory import get_directory_names, write_model_directory
from ..model.table import Model
from ..runtime import filesystem
from ..runtime.atomic_output import write_atomically, write_text
from ..runtime.lazy_hail import hl
from ..runtime.output_kinds import FileKind

logger = logging.getLogger(__name__)

_MANIFEST = FileKind("checkpoint", r'\{"checkpoint_inputs": ', is_private=True)
_ARRAYS = FileKind("checkpoint state", "", is_private=True)
_MIN_SAVE_INTERVAL_SECONDS = 10
_MAX_SAVE_TIME_FRACTION = 0.05
_COUNTER_KEY = (
    "__counter__"  # a Counter in the metadata becomes a dict in Hail, and any other mapping a struct
)


class SamplerCheckpoint:
    """The file at `path` that holds one sampler's latest state."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._next_save_time = time.monotonic() + _MIN_SAVE_INTERVAL_SECONDS

    def load_state(self) -> dict[str, np.ndarray] | None:
        return _read_arrays(self._path)

    def is_save_due(self) -> bool:
        return time.monotonic() >= self._next_save_time

    def save_state(self, state: Mapping[str, np.ndarray]) -> None:
        start_time = time.monotonic()
        _write_arrays(self._path, state)
        interval = (time.monotonic() - start_time) / _MAX_SAVE_TIME_FRACTION
        self._next_save_time = time.monotonic() + max(interval, _MIN_SAVE_INTERVAL_SECONDS)


class TraitCheckpoint:
    """One trait's files in the checkpoint `directory`, under `name`."""

    def __init__(self, directory: str, name: str) -> None:
        self._model_directory = f"{directory}/models/{name}"
        self._model_path = f"{directory}/state/{name}.npz"
        self._sampler_directory = f"{directory}/state/{name}"
        self._sampler_count = 0

    def open_next_sampler(self) -> SamplerCheckpoint:
        """Return the checkpoint of the trait's next sampler. A fit runs its samplers in a fixed order."""
        self._sampler_count += 1
        return SamplerCheckpoint(f"{self._sampler_directory}/{self._sampler_count}.npz")

    def load_model(self, build: hl.ReferenceGenome | None) -> Model | None:
        """Return the trait's model, on the genome `build`, or None if it is unfinished."""
        if (arrays := _read_arrays(self._model_path)) is None:
            return None
        metadata = json.loads(
            arrays["metadata"].item(),
            object_hook=lambda fields: (
                Counter(dict(fields[_COUNTER_KEY])) if _COUNTER_KEY in fields else fields
            ),
        )
        class_effects = dict(zip(arrays["class_names"].tolist(), arrays["class_effects"], strict=True))
        return Model(_decode_frame(arrays), class_effects, build, metadata)

    def save_model(self, model: Model) -> None:
        """Save the finished `model`, and remove the samplers' states, which hold the samples' residuals."""
        write_model_directory(model, self._model_directory, overwrite=True)
        arrays = {
            **_encode_frame(model.variants),
            "class_names": np.array(list(model.class_effects)),
            "class_effects": np.array(list(model.class_effects.values())),
            "metadata": np.array(json.dumps(_tag_counters(model.metadata))),
        }
        _write_arrays(self._model_path, arrays)
        filesystem.remove_path(self._sampler_directory)


def read_saved_inputs(path: filesystem.PathLike) -> dict[str, dict[str, Any]]:
    """Return the inputs of each trait of the checkpoint at `path`, if any. Raise if something else is there."""
    manifest_path = f"{filesystem.qualify_path(path)}/checkpoint.json"
    if not filesystem.path_exists(path) or (
        filesystem.is_directory(path) and not filesystem.list_directory(path)
    ):
        return {}
    if filesystem.path_exists(manifest_path):
        with filesystem.stage_input(manifest_path) as local_path:
            try:
                return json.loads(local_path.read_bytes())["checkpoint_inputs"]
            except (ValueError, KeyError, TypeError):
                pass
    raise InputError(
        f"{str(path)!r} exists and is not a checkpoint of hail-xpblup. Give checkpoint (--resume) a new directory."
    )


def open_checkpoint(
    path: filesystem.PathLike, inputs_by_trait: Mapping[str, Mapping[str, Any]]
) -> dict[str, TraitCheckpoint]:
    """Create or reopen the checkpoint at `path`, and return that of each trait.

    `inputs_by_trait` names each trait's arguments and checksums. Raises if the checkpoint has other ones.
    """
    directory, saved = filesystem.qualify_path(path), read_saved_inputs(path)
    current = json.loads(json.dumps(inputs_by_trait))
    if saved and (differences := _list_differences(saved, current)):
        raise InputError(
            f"The checkpoint {str(path)!r} was made from other inputs (it differs in: {', '.join(differences)}). "
            "Use the earlier inputs, or give checkpoint (--resume) a new directory."
        )
    filesystem.make_private_directory(directory)
    if local := filesystem.get_local_path(directory):
        local.chmod(0o700)  # it may have existed, empty
    if not saved:
        text = json.dumps({"checkpoint_inputs": current})
        write_text(f"{directory}/checkpoint.json", text, _MANIFEST, overwrite=False)
    names = get_directory_names(name or "trait" for name in current)
    return {name: TraitCheckpoint(directory, names[name or "trait"]) for name in current}


def compute_array_checksum(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Return a checksum of `arrays`, as an array of bytes."""
    digest = hashlib.blake2b()
    for array in arrays:
        digest.update(np.ascontiguousarray(array, np.float32))
    return np.frombuffer(digest.digest(), np.uint8)


def _list_differences(saved: dict[str, dict[str, Any]], current: dict[str, dict[str, Any]]) -> list[str]:
    """Return the names of the inputs that differ for any trait."""
    if list(saved) != list(current):
        return ["traits"]
    return sorted(
        {
            key
            for name in saved
            for key in saved[name] | current[name]
            if saved[name].get(key) != current[name].get(key)
        }
    )


def _encode_frame(frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return `frame` as arrays that need no pickling. A text column becomes the bytes of a JSON list."""
    arrays = {"index": frame.index.to_numpy(), "dtypes": np.array([*frame.dtypes.astype(str).items()])}
    for name, column in frame.items():
        values = column.to_numpy()
        if values.dtype == object:
            text = json.dumps(column.astype(object).where(column.notna(), None).tolist())
            arrays[f"text.{name}"] = np.frombuffer(text.encode(), np.uint8)
        else:
            arrays[f"column.{name}"] = values
    return arrays


def _decode_frame(arrays: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Return the frame that `_encode_frame` stored in `arrays`."""
    columns = {}
    for name, dtype in arrays["dtypes"].tolist():
        text = arrays.get(f"text.{name}")
        values = arrays[f"column.{name}"] if text is None else json.loads(text.tobytes())
        columns[name] = pd.Series(values, dtype=dtype)
    return pd.DataFrame(columns).set_axis(arrays["index"])


def _tag_counters(value: Any) -> Any:
    """Return `value` with each Counter, at any depth, as a dict that JSON distinguishes from the others."""
    if isinstance(value, Counter):
        return {_COUNTER_KEY: list(value.items())}
    if isinstance(value, Mapping):
        return {name: _tag_counters(item) for name, item in value.items()}
    return [_tag_counters(item) for item in value] if isinstance(value, list | tuple) else value


def _write_arrays(path: str, arrays: Mapping[str, np.ndarray]) -> None:
    with (
        write_atomically(path, _ARRAYS, overwrite=True) as temporary_path,
        filesystem.stage_output(temporary_path) as local_path,
    ):
        np.savez(local_path, **arrays)  # type: ignore[arg-type]


def _read_arrays(path: str) -> dict[str, np.ndarray] | None:
    """Return the arrays at `path`, or None if the file is absent or damaged."""
    if not filesystem.path_exists(path):
        return None
    with filesystem.stage_input(path) as local_path, local_path.open("rb") as file:
        try:
            return dict(np.load(file))
        except (zipfile.BadZipFile, EOFError, ValueError):
            logger.warning("a file of the checkpoint is damaged, so its work is repeated")
            return None
