"""Weighted sums over the variants of packed genotypes, for any number of models."""

from typing import TypeGuard

import numpy as np
import pandas as pd

from ..genotypes.packed import kernels
from ..genotypes.packed.encoding import DOSAGE_UNIT, MISSING_DOSAGE, VariantThresholds
from ..genotypes.packed.local_store import LocalStore
from ..genotypes.sources.base import ScoreSums, ScoreTerms, Store
from ..genotypes.sources.stored import CALLED_LEVELS, DOSAGE_LEVELS, SECOND_LEVELS, StoredGenotypes
from ..runtime.resources import map_in_threads, split_range
from . import call_kernels

_TASK_VALUES = 1 << 16  # variants by models, in one task of a thread


def compute_sums(
    genotypes: StoredGenotypes,
    variants: pd.DataFrame,
    terms: ScoreTerms,
    variance_fractions: np.ndarray,
    fill_values: np.ndarray | None,
) -> ScoreSums:
    """Return the score sums over `variants`, rows from `select_sites`. The arrays are variants by models."""
    store = genotypes.select_store(variants)
    call_rate, mean_dosage = _compute_call_statistics(store)
    incomplete_rows = np.flatnonzero(call_rate < 1)
    incomplete = store.select_variants(incomplete_rows)
    mean_second = np.zeros(len(store))
    if terms.second[incomplete_rows].any():
        mean_second[incomplete_rows] = _divide_by_call_rate(
            _compute_mean_levels(*_isolate_second_copy(incomplete)), call_rate[incomplete_rows]
        )
    if fill_values is None:
        fill_values = terms.compute_means(mean_dosage, mean_second)
    if _has_local_calls(store):
        missing_weights = np.hstack([variance_fractions, fill_values])
        called, missing_sums = _sum_calls(store, terms, missing_weights)
        missing_fraction, missing_value = np.hsplit(missing_sums, 2)
        return ScoreSums(called, missing_fraction, missing_value, call_rate, mean_dosage, mean_second)

    missing_weights = np.hstack(
        [each[incomplete_rows] for each in (terms.called, variance_fractions, fill_values)]
    )
    missing_sums = missing_weights.sum(axis=0) - _sum_weighted_levels(
        incomplete, CALLED_LEVELS, missing_weights
    )
    missing_constant, missing_fraction, missing_value = np.hsplit(missing_sums, 3)
    called = terms.called.sum(axis=0) - missing_constant + _sum_dosage_terms(store, terms)
    return ScoreSums(called, missing_fraction, missing_value, call_rate, mean_dosage, mean_second)


def compute_mean_terms(store: Store, terms: np.ndarray) -> np.ndarray:
    """Return the mean over each sample's calls of `terms`, which has the three `ScoreTerms` of each variant."""
    constants = np.column_stack([terms[0], np.ones(len(store))])
    totals, call_counts = _sum_weighted_levels(store, CALLED_LEVELS, constants).T
    return (totals + _sum_dosage_terms(store, ScoreTerms(*terms[:, :, None]))[:, 0]) / np.maximum(
        call_counts, 1
    )


def _has_local_calls(store: Store) -> TypeGuard[LocalStore]:
    return isinstance(store, LocalStore) and store.layout.bits == 2


def _sum_calls(
    store: LocalStore, terms: ScoreTerms, missing_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's sums of `terms` over its calls, and of `missing_weights` over its missing calls."""
    packed, rows = store.get_packed_rows()
    sample_count, model_count = store.layout.sample_count, terms.called.shape[1]

    def sum_span(span: slice) -> np.ndarray:
        called, linear, second = (each[span].T for each in (terms.called, terms.linear, terms.second))
        values = np.stack([called, called + linear, called + 2 * linear + second], axis=2, dtype=float)
        sums = call_kernels.sum_calls(packed, rows[span], values, missing_weights[span].astype(float))
        return np.hstack([each[:sample_count] for each in sums])

    totals = np.zeros((sample_count, model_count + missing_weights.shape[1]))
    for sums in map_in_threads(sum_span, split_range(len(rows), max(_TASK_VALUES // model_count, 1024))):
        totals += sums
    return totals[:, :model_count], totals[:, model_count:]


def _isolate_second_copy(store: Store) -> tuple[Store, tuple[float, ...]]:
    """Return a store and levels that decode to max(dosage − 1, 0), which is not linear in a fractional dosage."""
    if store.layout.bits == 2:
        return store, SECOND_LEVELS
    chunks = (
        np.where(chunk == MISSING_DOSAGE, chunk, np.maximum(chunk, DOSAGE_UNIT) - DOSAGE_UNIT)
        for chunk in store.iterate_chunks()
    )
    return LocalStore.from_chunks(chunks, store.layout), DOSAGE_LEVELS


def _sum_dosage_terms(store: Store, terms: ScoreTerms) -> np.ndarray:
    """Return the sums of the `linear` and `second` terms, with shape (samples, models)."""
    rows = np.flatnonzero(terms.second.any(axis=1))
    return _sum_weighted_levels(store, DOSAGE_LEVELS, terms.linear) + _sum_weighted_levels(
        *_isolate_second_copy(store.select_variants(rows)), terms.second[rows]
    )


def _sum_weighted_levels(store: Store, levels: tuple[float, ...], weights: np.ndarray) -> np.ndarray:
    """Return Σ weight × level over each sample's calls, samples by columns of `weights`."""
    sums = np.zeros((store.layout.sample_count, weights.shape[1]))
    if (is_used := weights.any(axis=0)).any():
        sums[:, is_used] = store.multiply(np.tile(levels, (len(store), 1)), weights[:, is_used])
    return sums


def _compute_mean_levels(store: Store, levels: tuple[float, ...]) -> np.ndarray:
    """Return each variant's mean level over all samples, with 0 for a missing call."""
    if not len(store):
        return np.empty(0)
    sample_count = store.layout.sample_count
    return (
        store.multiply_transposed(np.tile(levels, (len(store), 1)), np.ones((sample_count, 1)))[:, 0]
        / sample_count
    )


def _divide_by_call_rate(means: np.ndarray, call_rate: np.ndarray) -> np.ndarray:
    return means / np.where(call_rate > 0, call_rate, np.nan)


def _compute_call_statistics(store: Store) -> tuple[np.ndarray, np.ndarray]:
    """Return each variant's call rate and, where it is between 0 and 1, its mean dosage."""
    if _has_local_calls(store):
        (packed, rows), sample_count = store.get_packed_rows(), store.layout.sample_count
        spans = split_range(len(rows), store.layout.chunk_rows)
        counts = map_in_threads(lambda span: kernels.count_calls(packed, rows[span], sample_count), spans)
        call_counts, dosage_totals = np.hstack([np.empty((2, 0)), *counts])
        return call_counts / sample_count, _divide_by_call_rate(dosage_totals, call_counts)
    call_rate, mean_dosage = np.full(len(store), np.nan), np.full(len(store), np.nan)
    if isinstance(store, LocalStore):  # variant QC is faster, but omits monomorphic variants
        qc_results = store.run_variant_qc(VariantThresholds(0, 0))
        is_polymorphic = np.concatenate([result.passed for result in qc_results])
        call_rate[is_polymorphic] = np.concatenate([result.call_rate for result in qc_results])
        mean_dosage[is_polymorphic] = 2 * np.concatenate([result.frequency for result in qc_results])
    rows = np.flatnonzero(np.isnan(call_rate))
    call_rate[rows] = _compute_mean_levels(store.select_variants(rows), CALLED_LEVELS)
    rows = rows[call_rate[rows] < 1]
    mean_dosage[rows] = _divide_by_call_rate(
        _compute_mean_levels(store.select_variants(rows), DOSAGE_LEVELS), call_rate[rows]
    )
    return call_rate, mean_dosage
