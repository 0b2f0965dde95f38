"""Variant call rates that leave out the samples which were not genotyped: at all, or on one chromosome."""

import numpy as np
import pandas as pd

from ..variants import reference_genome
from .sources.base import PackedVariants, Store
from .sources.stored import CALLED_LEVELS

_MIN_PROBE_COUNT, _MAX_PROBE_COUNT = 10, 200  # variants that decide whether a sample was genotyped
_PROBE_CALL_RATE = 0.95  # relative to that of the tenth best variant
_MIN_SAMPLE_CALL_RATE = 0.5  # at the probes
_MAX_CONTIG_COUNT = 100
_TOLERANCE = 1e-9  # a variant exactly at the threshold passes


def flag_low_call_rates(packed: PackedVariants, min_call_rate: float) -> np.ndarray:
    """Return whether each variant's call rate is under `min_call_rate`, in the samples genotyped on its contig.

    A sample is genotyped if it has calls at half of the contig's best-called variants. Where two arrays were
    merged those are the variants of both, so that the variants of only one still fail. A small contig, and Y,
    take the samples that are genotyped in the whole genome.
    """
    call_rates = packed.variants["call_rate"].to_numpy()
    is_low = call_rates < min_call_rate - _TOLERANCE
    if not is_low.any():
        return is_low
    contigs = packed.variants["contig"]
    rows_by_contig = contigs.groupby(contigs).indices
    groups = np.zeros(len(contigs), int)  # 0 is the whole genome
    probes = [_select_probes(call_rates, np.arange(len(contigs)))]
    for contig in contigs[is_low].value_counts().index[:_MAX_CONTIG_COUNT]:
        contig_probes = _select_probes(call_rates, rows_by_contig[contig])
        if len(contig_probes) and reference_genome.normalize_contig(contig, human=True) != "Y":
            groups[rows_by_contig[contig]] = len(probes)
            probes.append(contig_probes)
    rows = np.unique(np.concatenate(probes))
    if not len(rows):
        return is_low
    weights = np.column_stack([np.isin(rows, each) / max(len(each), 1) for each in probes])
    store = packed.store.select_variants(rows)
    is_genotyped = store.multiply(_get_called_levels(store), weights) >= _MIN_SAMPLE_CALL_RATE - _TOLERANCE
    is_genotyped[:, ~is_genotyped.any(axis=0)] = True

    rows = np.flatnonzero(is_low & ~is_genotyped.all(axis=0)[groups])
    if len(rows):
        columns, used_groups = pd.factorize(groups[rows])
        is_genotyped, store = is_genotyped[:, used_groups], packed.store.select_variants(rows)
        rates = store.multiply_transposed(_get_called_levels(store), is_genotyped / is_genotyped.sum(axis=0))
        is_low[rows] = rates[np.arange(len(rows)), columns] < min_call_rate - _TOLERANCE
    return is_low


def _select_probes(call_rates: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return evenly spaced variants among the best-called of `rows`, or none if those are too few."""
    if len(rows) < _MIN_PROBE_COUNT:
        return rows[:0]
    rows = rows[call_rates[rows] >= _PROBE_CALL_RATE * np.sort(call_rates[rows])[-_MIN_PROBE_COUNT]]
    return rows[:: -(-len(rows) // _MAX_PROBE_COUNT)]


def _get_called_levels(store: Store) -> np.ndarray:
    return np.tile(CALLED_LEVELS, (len(store), 1))
