"""The result of a method in benchmark_accuracy.py, and its cache on disk."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hail_xpblup.simulation.study import Study


@dataclass
class MethodResult:
    effects: np.ndarray  # per alternate allele; a row for each variant of the genome, a column for each score
    metadata: dict[str, Any]  # `cpu_seconds`, and any diagnostics of the method


def hash_inputs(*inputs: object) -> str:
    serializable = [value.tolist() if hasattr(value, "tolist") else value for value in inputs]
    return hashlib.sha256(json.dumps(serializable).encode()).hexdigest()[:16]


def load_or_fit(
    work_directory: Path,
    name: str,
    study: Study,
    inputs: list[object],
    fit: Callable[[], MethodResult],
    refit: bool = False,
) -> MethodResult:
    """Return the cached result, calling `fit` first if there is none or `refit` is True.

    The file name has a hash of the genome and `inputs`, so other data or settings never match a stale result.
    """
    path = (
        work_directory
        / "weights"
        / f"{name}-{hash_inputs(study.genome.parameters, study.variants['typed'], *inputs)}.npz"
    )
    return load_or_compute(path, fit, refit)


def load_or_compute(path: Path, fit: Callable[[], MethodResult], refit: bool = False) -> MethodResult:
    """Return the result in the .npz file `path`, first saving that of `fit` if there is none or `refit` is True."""
    if refit or not path.exists():
        result = fit()
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(".partial.npz")
        np.savez_compressed(temporary_path, effects=result.effects, facts=json.dumps(result.metadata))
        temporary_path.replace(path)
    with np.load(path) as archive:
        return MethodResult(archive["effects"], json.loads(archive["facts"].item()))


def ensure_directory(path: Path, write: Callable[[Path], None]) -> Path:
    """Return the directory `path`. If it does not exist, `write` first fills it under a temporary name."""
    if not path.exists():
        temporary_path = path.with_suffix(".partial")
        temporary_path.mkdir(parents=True, exist_ok=True)
        write(temporary_path)
        temporary_path.rename(path)
    return path
