"""The arguments of a fit and the checksums of its inputs, for the global `provenance`.

A checksum covers an input's values after matching, so it needs no file and does not depend on the format. It covers
no product with the genotypes, whose rounding depends on the processor and the engine: a checkpoint compares them.
"""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import asdict
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..genotypes.cohort import Cohort
from ..stats.annotation_matrix import AnnotationMatrix
from .job_checks import CheckedJob
from .options import FitOptions

_CHECKED_VARIANT_COUNT = 256  # whose calls enter the genotypes' checksum; the others enter by their frequency
_CHECKSUM_BYTES = 8

Checksums: TypeAlias = dict[str, str | dict[str, str]]  # by argument, and then by the name of a GWAS or class


def describe_arguments(checked: CheckedJob, options: FitOptions) -> dict[str, Any]:
    """Return the scalar arguments of the fit, and the names of its covariates. Omit those that are None."""
    trait = checked.job.trait
    arguments = {
        "covariates": ", ".join(map(str, () if trait.covariates is None else trait.covariates)) or None,
        "prevalence": trait.prevalence,
        "allow_overlap": options.allow_overlap,
        "thin": options.thin,
        **asdict(options.solver_options),
        **(asdict(options.threshold_options) if checked.job.studies else {}),
    }
    if arguments.pop("chain_file", None):  # its path may be private
        arguments["liftover"] = True
    return {name: _convert_to_scalar(value) for name, value in arguments.items() if value is not None}


def compute_checksums(cohort: Cohort, jobs: Collection[CheckedJob]) -> list[Checksums]:
    """Return the checksums of each of `jobs`. An input that they share is hashed once."""
    # Without this unpublished key, a small cohort's case status could be found by trying all possibilities.
    key = _digest_calls(cohort)
    genotypes = _compute_checksum(_hash_variants(cohort.variants), key=key)
    shared_checksums: dict[int, str] = {}

    def hash_shared(value: Any, hash_value: Callable[[Any], str]) -> str:
        if id(value) not in shared_checksums:
            shared_checksums[id(value)] = hash_value(value)
        return shared_checksums[id(value)]

    def hash_job(checked: CheckedJob) -> Checksums:
        job, trait = checked.job, checked.job.trait
        checksums: Checksums = {
            "genotypes": genotypes,
            "phenotype": _compute_checksum(job.sample_indices, trait.y, key=key),
            "sumstats": {
                name: hash_shared(statistics, _hash_statistics)
                for name, statistics in checked.input_statistics.items()
            },
            "ld_reference": {
                name: hash_shared(panel, _hash_panel)
                for name, reference in checked.references.items()
                if reference and (panel := reference.get_panel())
            },
            "classes": {
                name: _compute_checksum(checked.memberships[name].variant_indices)
                for name in job.listed_classes
            },
        }
        if trait.covariates is not None and len(trait.covariates.columns):
            checksums["covariates"] = _compute_checksum(
                _hash_rows(trait.covariates.reset_index(drop=True)), key=key
            )
        if checked.annotations:
            checksums["annotations"] = hash_shared(checked.annotations, _hash_annotations)
        if scores := checked.stages.scores:
            checksums["scores"] = _compute_checksum(np.frombuffer(scores.weights_digest, np.uint8))
        if split := checked.stages.split:
            checksums["target"] = _compute_checksum(split.is_target, key=key)
        if terms := checked.fixed_terms:
            checksums["fixed"] = _compute_checksum(_hash_variants(terms.variants), terms.weights.data)
        return {name: checksum for name, checksum in checksums.items() if checksum}

    return list(map(hash_job, jobs))


def _hash_statistics(statistics: pd.DataFrame) -> str:
    """Return a checksum of `statistics` in float32: the last bit of a float64 z-score depends on the processor."""
    return _compute_checksum(_hash_rows(statistics.astype(np.float32)))


def _hash_panel(panel: Cohort) -> str:
    return _compute_checksum(_hash_variants(panel.variants), key=_digest_calls(panel))


def _hash_annotations(matrix: AnnotationMatrix) -> str:
    return _compute_checksum(np.array(matrix.names).view(np.uint8), matrix.codes, matrix.offset, matrix.step)


def _convert_to_scalar(value: Any) -> bool | int | float | str:
    """Return `value` as a built-in scalar; a sequence becomes comma-separated text."""
    return np.asarray(value).item() if np.ndim(value) == 0 else ",".join(map(str, value))


def _digest_calls(cohort: Cohort) -> bytes:
    """Return a digest of the calls at evenly spaced variants, which changes with the samples and their order."""
    variant_count = cohort.shape[1]
    indices = np.unique(np.arange(_CHECKED_VARIANT_COUNT) * variant_count // _CHECKED_VARIANT_COUNT)
    digest = hashlib.blake2b()
    for chunk in cohort.get_store().select_variants(indices).to_local().iterate_chunks():
        digest.update(np.ascontiguousarray(chunk))
    return digest.digest()


def _hash_variants(variants: pd.DataFrame) -> np.ndarray:
    return _hash_rows(
        variants[["contig", "position", "ref", "alt", "allele_frequency"]].reset_index(drop=True)
    )


def _hash_rows(frame: pd.DataFrame) -> np.ndarray:
    """Return a 64-bit hash of each row of `frame`, with its index."""
    return pd.util.hash_pandas_object(frame).to_numpy()


def _compute_checksum(*arrays: np.ndarray, key: bytes = b"") -> str:
    """Return the BLAKE2b checksum of `arrays`, in hexadecimal."""
    digest = hashlib.blake2b(digest_size=_CHECKSUM_BYTES, key=key)
    for array in arrays:
        digest.update(np.ascontiguousarray(array))
    return digest.hexdigest()
