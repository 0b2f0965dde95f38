"""Weighted sums over the variants of a MatrixTable, for any number of models in one pass.

An aggregator costs as much as reading an entry, so variants are summed in groups before they reach one. Calls
are packed first. Four calls of a sample make a byte, and each model has a lookup table of the 256 sums.
A group with missing calls adds two further sums for each model, which are over those calls.

The aggregator needs no scratch space, but each model adds to its time. So several models go to `exported_calls`,
unless the entries are dosages, which packing would round, or are too many for the driver.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import pandas as pd

from ..genotypes.packed.encoding import LOW_BITS, MISSING_CALL, PackedLayout
from ..genotypes.sources import entries
from ..genotypes.sources.base import ScoreSums, ScoreTerms
from ..genotypes.sources.matrix_table import MatrixGenotypes
from ..runtime import hail_internals, progress, spark
from ..runtime.hail_internals import get_element, shift_right
from ..runtime.lazy_hail import hl
from ..runtime.resources import split_range
from . import exported_calls

_TERMS_PER_GROUP = 8  # added per sample in one step: dosages, or bytes of calls
_LOW_CALL_MASK = 0x0303_0303_0303_0303  # the lowest call of each byte
_HEAP_BYTES_PER_WEIGHT = 200  # the JVM holds many copies of a query, as text and decoded
_FIXED_POINT_UNIT = 2**20  # of the dosage totals, which are collected as integers
_MIN_EXPORTED_MODELS = 2
# Of calls. The text takes up to 0.65 bytes for each. A cluster's executors would wait while the driver parses it.
_MAX_LOCAL_EXPORT_SIZE, _MAX_CLUSTER_EXPORT_SIZE = 10**10, 10**9
_RowGetter: TypeAlias = Callable[[hl.Int32Expression | int], hl.ArrayExpression]


def compute_sums(
    genotypes: MatrixGenotypes,
    variants: pd.DataFrame,
    terms: ScoreTerms,
    variance_fractions: np.ndarray,
    fill_values: np.ndarray | None,
) -> ScoreSums:
    """Return the score sums over `variants`, rows from `select_sites`. The arrays are variants by models."""
    copies, sample_count = variants["copies"].to_numpy(), len(genotypes.sample_index)
    if (
        terms.linear.shape[1] >= _MIN_EXPORTED_MODELS
        and 0
        < len(variants) * sample_count
        <= (_MAX_CLUSTER_EXPORT_SIZE if spark.is_cluster() else _MAX_LOCAL_EXPORT_SIZE)
        and entries.is_hard_call_type(genotypes.get_indexed_rows(variants.iloc[:1]).x.dtype)
    ):
        return exported_calls.compute_sums(genotypes, variants, terms, variance_fractions, fill_values)
    columns = {"called": terms.called, "linear": terms.linear, "fraction": variance_fractions}
    if terms.second.any():
        columns["second"] = terms.second
    if fill_values is not None:
        columns["fill"] = fill_values
    weights = np.stack(list(columns.values()), axis=2) / copies[:, None, None]
    totals, counts = np.zeros((sample_count, 3 * variance_fractions.shape[1])), np.zeros((len(variants), 4))
    # Weights that the heap cannot take at once need further passes.
    for span in split_range(
        len(variants), spark.get_max_heap_bytes() // (_HEAP_BYTES_PER_WEIGHT * (weights[0].size + 1))
    ):
        mt = genotypes.get_indexed_rows(variants.iloc[span])
        with (
            progress.show_progress("Scoring"),
            hail_internals.translate_hail_errors("scoring the genotypes"),
            hail_internals.limit_method_splitting(),
        ):
            span_totals, counts[span] = _run_pass(mt, sample_count, weights[span], list(columns))
        totals += span_totals
    row_count, missing_count, dosage_total, second_total = counts.T
    call_count = row_count * sample_count - missing_count
    divisor = np.where(call_count > 0, call_count * _FIXED_POINT_UNIT, np.nan)
    call_rate = 1 - missing_count / (sample_count * copies)
    called, missing_fraction, missing_value = np.hsplit(totals, 3)
    return ScoreSums(
        called, missing_fraction, missing_value, call_rate, dosage_total / divisor, second_total / divisor
    )


def _count_calls(words: hl.ArrayExpression, code: int) -> hl.Int32Expression:
    """Count the 2-bit calls that equal `code`, which is not 0."""

    def count_in_word(word: hl.Int64Expression) -> hl.Int32Expression:
        low, high = word, shift_right(word, 1)
        low, high = (bit if code & mask else hl.bit_not(bit) for bit, mask in ((low, 1), (high, 2)))
        return hl.bit_count(hl.bit_and(hl.bit_and(low, high), LOW_BITS))

    return hl.sum(words.map(count_in_word))


def _run_pass(
    mt: hl.MatrixTable, sample_count: int, weights: np.ndarray, weight_names: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Aggregate with `weights`, which is variants by models by `weight_names`.

    Returns the first three arrays of `ScoreSums` side by side; and for each variant, over its rows with missing
    calls, the number of rows, the number of missing calls, and the totals of dosage and max(dosage − 1, 0).
    """
    variant_count, model_count, weight_count = weights.shape
    all_weights = hail_internals.make_vector_literal(np.append(weights, np.zeros(model_count * weight_count)))
    ht = mt.localize_entries("entries")
    sample_order = np.arange(sample_count)
    if entries.is_hard_call_type(mt.x.dtype):
        layout = PackedLayout(sample_count, 2)
        ht = ht.select("number", x=entries.pack_entries(ht.entries, ht.allele, hl.len(ht.alleles), layout))
        ht = ht.annotate(missing_count=_count_calls(ht.x, MISSING_CALL))
        second_total = _count_calls(ht.x, 2)
        dosage_total = _count_calls(ht.x, 1) + 2 * second_total
        group_size, sum_group = 4 * _TERMS_PER_GROUP, _add_calls
        # Call s of byte t in a word comes out at index 8s + t.
        sample_order = sample_order // 32 * 32 + sample_order % 4 * 8 + sample_order // 4 % 8
    else:
        dosages = ht.entries.map(lambda entry: entries.get_dosage(entry, ht.allele, hl.len(ht.alleles)))
        ht = ht.select("number", x=dosages)
        ht = ht.annotate(missing_count=hl.sum(ht.x.map(lambda dosage: hl.int32(hl.is_missing(dosage)))))
        dosage_total, second_total = hl.sum(ht.x), hl.sum(ht.x.map(_count_second_copy))
        group_size, sum_group = _TERMS_PER_GROUP, _add_dosages
    row_totals = hl.tuple([hl.float64(dosage_total), hl.float64(second_total)])
    ht = ht.annotate(totals=hl.if_else(ht.missing_count > 0, row_totals, (0.0, 0.0)))
    ht = hail_internals.group_rows(spark.coalesce_if_local(ht), group_size)

    def get_row(index: hl.Int32Expression | int) -> hl.StructExpression:
        """A short group repeats its last row, with the zeros that follow the weights."""
        return ht.rows[hl.min(index, hl.len(ht.rows) - 1)]

    def get_weights(sum_index: hl.Int32Expression, index: hl.Int32Expression | int) -> hl.StructExpression:
        variant_index = hl.if_else(index < hl.len(ht.rows), ht.rows[index].number, variant_count)

        def select(
            start: hl.Int32Expression, row: hl.StructExpression, block: hl.Int32Expression
        ) -> hl.StructExpression:
            weight = {name: all_weights[start + k] for k, name in enumerate(weight_names)}
            call_count = sample_count - row.missing_count
            mean = (weight["linear"] * row.totals[0] + weight.get("second", 0.0) * row.totals[1]) / call_count
            fill = weight.get("fill", hl.if_else(call_count > 0, weight["called"] + mean, 0.0))
            return hl.struct(
                **{
                    name: hl.if_else(block == 0, weight[name], 0.0)
                    for name in ("called", "linear", "second")
                    if name in weight
                },
                missing=hl.case().when(block == 0, 0.0).when(block == 1, weight["fraction"]).default(fill),
            )

        start = (variant_index * model_count + sum_index % model_count) * weight_count
        return hl.rbind(
            start, get_row(index).select("missing_count", "totals"), sum_index // model_count, select
        )

    ht = ht.annotate(sum_count=hl.if_else(ht.rows.any(lambda row: row.missing_count > 0), 3, 1) * model_count)
    group_weights = hl.range(ht.sum_count).map(
        lambda sum_index: hl.range(group_size).map(lambda index: get_weights(sum_index, index))
    )
    ht = ht.select(
        "rows", "sum_count", sums=hl.nd.array(sum_group(lambda index: get_row(index).x, group_weights))
    )
    sum_counts = (model_count, 3 * model_count)
    sums = [hl.agg.filter(ht.sum_count == count, hl.agg.ndarray_sum(ht.sums)) for count in sum_counts]

    def collect_counts(row: hl.StructExpression) -> hl.ArrayExpression:
        totals = (hl.int64(row.totals[k] * _FIXED_POINT_UNIT) for k in range(2))
        return hl.agg.collect(hl.array([hl.int64(row.number), hl.int64(row.missing_count), *totals]))

    counts = hl.agg.explode(collect_counts, ht.rows.filter(lambda row: row.missing_count > 0))
    # The counts come as one string, which Python decodes a hundred times faster than an array.
    *partial_sums, text = ht.aggregate((*sums, hl.delimit(hl.flatten(counts), " ")))
    totals = np.zeros((sample_count, 3 * model_count))
    for sum_count, values in zip(sum_counts, partial_sums, strict=True):
        if values is not None:
            totals[:, :sum_count] += values.reshape(sum_count, -1).T[sample_order]
    variant_indices, *columns = np.array(text.split(), np.int64).reshape(-1, 4).T
    return totals, np.column_stack(
        [np.bincount(variant_indices, each, variant_count) for each in (None, *columns)]
    )


def _count_second_copy(dosage: hl.NumericExpression) -> hl.NumericExpression:
    """Return max(dosage − 1, 0), which is missing if `dosage` is."""
    return hl.if_else(dosage > 1, dosage - 1, 0)


def _compute_term(weights: hl.StructExpression, dosage: hl.NumericExpression) -> hl.NumericExpression:
    """Return the contribution of one call to a score; see `ScoreTerms`."""
    value = weights.called + weights.linear * dosage
    return value + weights.second * _count_second_copy(dosage) if "second" in weights else value


def _merge_tables(tables: hl.ArrayExpression, bits: int) -> hl.ArrayExpression:
    """Merge concatenated lookup tables for codes of `bits` bits into half as many for pairs of codes."""

    def add_pair(tables: hl.ArrayExpression, i: hl.Int32Expression) -> hl.NumericExpression:
        first, mask = shift_right(i, 2 * bits) * 2 ** (bits + 1), 2**bits - 1
        low, high = hl.bit_and(i, mask), hl.bit_and(shift_right(i, bits), mask)
        return get_element(tables, first + low) + get_element(tables, first + 2**bits + high)

    return hl.rbind(tables, lambda t: hl.range(hl.len(t) * 2 ** (bits - 1)).map(lambda i: add_pair(t, i)))


def _add_calls(get_row: _RowGetter, weights: hl.ArrayExpression) -> hl.ArrayExpression:
    """Return the per-sample sums of a group of packed calls, concatenated by sum.

    `get_row(b)` returns the words of variant b. `weights` is sums by variants.
    """

    def pack_bytes(first: hl.Int32Expression) -> hl.ArrayExpression:
        def interleave_calls(
            variant_words: hl.ArrayExpression, s: hl.Int32Expression
        ) -> hl.NumericExpression:
            return sum(
                hl.bit_and(shift_right(variant_words[b], 2 * s), _LOW_CALL_MASK) * 4**b for b in range(4)
            )

        words = hl.zip(*(get_row(first + b) for b in range(4)))
        return words.flatmap(
            lambda variant_words: hl.range(4).map(lambda s: interleave_calls(variant_words, s))
        )

    def build_tables(by_variant: hl.ArrayExpression) -> hl.ArrayExpression:
        call_terms = by_variant.flatmap(
            lambda w: hl.range(4).map(lambda d: hl.if_else(d == MISSING_CALL, w.missing, _compute_term(w, d)))
        )
        return _merge_tables(_merge_tables(call_terms, 2), 4)

    def look_up(table: hl.ArrayExpression, words: hl.TupleExpression) -> hl.ArrayExpression:
        def sum_sample(shift: hl.Int32Expression) -> hl.NumericExpression:
            codes = (hl.bit_and(hl.int32(shift_right(word, shift)), 255) for word in words)
            return sum(get_element(table, 256 * q + code) for q, code in enumerate(codes))

        return hl.range(0, 64, 8).map(sum_sample)

    def sum_all_models(blocks: hl.ArrayExpression) -> hl.ArrayExpression:
        def sum_model(table: hl.ArrayExpression) -> hl.ArrayExpression:
            return hl.zip(*(blocks[q] for q in range(_TERMS_PER_GROUP))).flatmap(
                lambda words: look_up(table, words)
            )

        return weights.map(build_tables).flatmap(sum_model)

    return hl.rbind(hl.range(0, 4 * _TERMS_PER_GROUP, 4).map(pack_bytes), sum_all_models)


def _add_dosages(get_row: _RowGetter, weights: hl.ArrayExpression) -> hl.ArrayExpression:
    """Return the same sums as `_add_calls`, where `get_row(b)` returns an array of dosages."""

    def sum_model(*by_variant: hl.StructExpression) -> hl.ArrayExpression:
        def sum_sample(*dosages: hl.NumericExpression) -> hl.NumericExpression:
            return sum(
                hl.coalesce(_compute_term(w, d), w.missing) for w, d in zip(by_variant, dosages, strict=True)
            )

        return hl.map(sum_sample, *map(get_row, range(_TERMS_PER_GROUP)))

    return weights.flatmap(lambda w: hl.rbind(*(w[b] for b in range(_TERMS_PER_GROUP)), sum_model))
