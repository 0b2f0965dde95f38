"""The packed stores and their products, against dense matrices."""

import numpy as np
import pytest
import textbook
from hypothesis import given, settings, strategies as st
from studies import assert_close

import hail_xpblup as xp
from hail_xpblup.genotypes.cohort import StandardizedGenotypes
from hail_xpblup.genotypes.grm import block_matrix, tiles
from hail_xpblup.genotypes.packed import encoding
from hail_xpblup.genotypes.packed.local_store import LocalStore
from hail_xpblup.genotypes.packed.spark_store import SparkStore


def create_random_store(rng, n, m, bits):
    """Return a store, its decoding values, and its decoded matrix and dosages (variants by samples)."""
    values = rng.standard_normal((m, 3))
    if bits == 2:
        calls = rng.integers(-1, 3, (m, n))
        data, dosages = encoding.pack_calls(calls), np.where(calls < 0, np.nan, calls)
        z = np.where(calls < 0, 0, np.take_along_axis(values, calls, axis=1))
    else:
        data = rng.integers(0, 256, (m, n), dtype=np.uint8)
        dosages = np.where(data == 255, np.nan, data / 127)
        z = np.nan_to_num(values[:, :1] + dosages / 2 * (values[:, 2:] - values[:, :1]))
    return LocalStore(data, encoding.PackedLayout(n, bits)), values, z, dosages


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.integers(1, 1_100), st.integers(1, 600), st.sampled_from([2, 8]), st.integers(1, 4), st.integers(0, 99)
)
def test_local_store_products_match_dense_matrices(n, m, bits, width, seed):
    rng = np.random.default_rng(seed)
    store, values, z, dosages = create_random_store(rng, n, m, bits)
    variant_indices, sample_indices = (
        np.sort(rng.choice(size, rng.integers(1, size + 1), replace=False)) for size in (m, n)
    )
    if seed % 2:
        store, values = (
            store.select_variants(variant_indices).select_samples(sample_indices),
            values[variant_indices],
        )
        z, dosages = z[variant_indices][:, sample_indices], dosages[variant_indices][:, sample_indices]
    v, u = rng.standard_normal((z.shape[1], width)), rng.standard_normal((len(z), width))
    for dtype, tolerance in ((np.float64, 1e-10), (np.float32, 1e-3)):
        np.testing.assert_allclose(store.multiply_transposed(values.astype(dtype), v), z @ v, atol=tolerance)
        np.testing.assert_allclose(store.multiply(values.astype(dtype), u), z.T @ u, atol=tolerance)
    np.testing.assert_allclose(store.compute_grm(values), z.T @ z / len(z), atol=1e-4)
    standardized = StandardizedGenotypes(store, values, np.arange(z.shape[1]))
    np.testing.assert_allclose(standardized.compute_sums_of_squares("sample"), (z**2).sum(axis=0), atol=1e-9)
    np.testing.assert_allclose(standardized.compute_sums_of_squares("variant"), (z**2).sum(axis=1), atol=1e-9)
    rows = np.concatenate(list(store.iterate_chunks()))
    np.testing.assert_allclose(encoding.decode_genotypes(rows, store.layout, values), z, atol=1e-12)
    call_counts, dosage_totals = encoding.count_alleles(rows, store.layout)
    np.testing.assert_array_equal(call_counts, (~np.isnan(dosages)).sum(axis=1))
    np.testing.assert_allclose(dosage_totals, np.nansum(dosages, axis=1))
    (qc_result,) = store.run_variant_qc(encoding.VariantThresholds(0, 0))
    np.testing.assert_allclose(qc_result.call_rate, call_counts[qc_result.passed] / z.shape[1])
    np.testing.assert_allclose(qc_result.frequency, np.nanmean(dosages[qc_result.passed], axis=1) / 2)


def test_run_variant_qc_passes_variants_at_the_thresholds():
    calls = np.zeros((5, 100), int)
    calls[0, :2], calls[1, :1] = 1, 1
    calls[2] = 2 - calls[0]
    calls[3:, :50] = 1
    calls[3, 95:], calls[4, 94:] = -1, -1
    qc_result = encoding.run_variant_qc(
        encoding.pack_calls(calls), encoding.PackedLayout(100, 2), encoding.VariantThresholds(0.01, 0.95)
    )
    assert qc_result.passed.tolist() == [True, False, True, True, False]
    assert qc_result.skipped == {"low_call_rate": 1, "low_frequency": 1}


@pytest.mark.end_to_end
@pytest.mark.parametrize(("n", "m", "bits"), [(tiles.BLOCK_SIZE + 37, 300, 2), (61, 5_000, 8)])
def test_spark_store_products_match_dense_matrices(hl, tmp_path, monkeypatch, n, m, bits):
    monkeypatch.setattr(encoding, "CHUNK_BYTES", 50_000)
    rng = np.random.default_rng(0)
    local, values, z, _ = create_random_store(rng, n, m, bits)
    variant_indices, sample_indices = np.flatnonzero(rng.random(m) < 0.9), np.arange(3, n)
    store = (
        SparkStore.write(local, f"file://{tmp_path}/store")
        .select_variants(variant_indices)
        .select_samples(sample_indices)
    )
    values, z = values[variant_indices], z[variant_indices][:, sample_indices]
    v, u = rng.standard_normal((z.shape[1], 2)), rng.standard_normal((len(z), 2))
    np.testing.assert_allclose(store.multiply_transposed(values, v), z @ v, atol=1e-9)
    np.testing.assert_allclose(store.multiply(values, u), z.T @ u, atol=1e-9)
    np.testing.assert_allclose(store.to_local().multiply(values, u), z.T @ u, atol=1e-9)

    store.write_grm(values, f"file://{tmp_path}/grm.bm")
    expected = z.T @ z / len(z)
    assert_close(block_matrix.read_grm(f"file://{tmp_path}/grm.bm"), expected, 1e-5)
    matrix = hl.linalg.BlockMatrix.read(f"{tmp_path}/grm.bm")
    assert_close(matrix.to_numpy(), expected, 1e-5)
    # Hail's other reader goes row by row, and skips within a block.
    rows = matrix.to_table_row_major(n_partitions=3)
    assert_close(rows.select(total=hl.sum(rows.entries)).total.collect(), expected.sum(axis=1), 1e-5)


def test_encode_tile_covers_the_matrix_with_multiblock_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "BLOCK_SIZE", 4)
    matrix = np.random.default_rng(0).standard_normal((27, 27))
    matrix += matrix.T
    grid, actual = tiles.TileGrid(27, 12), np.full((27, 27), np.nan)
    for tile in grid.list_tiles():
        files = tiles.encode_tile(matrix[grid.get_span(tile[0]), grid.get_span(tile[1])], grid, tile)
        for (i, j), file in zip(grid.list_blocks(tile), files, strict=True):
            block = actual[4 * i : 4 * i + 4, 4 * j : 4 * j + 4]
            assert np.isnan(block).all()
            block[:] = tiles.decode_block(file, block.shape)
    np.testing.assert_array_equal(actual, matrix)


@pytest.mark.end_to_end
def test_prepare_and_score_do_not_evaluate_other_entry_fields(hl, study, mt, model):
    mt = mt.annotate_entries(DP=hl.case().when(mt.GT.ploidy > 2, 0).or_error("an unused field was computed"))
    with xp.prepare(mt.GT) as cohort:
        expected = textbook.compute_allele_frequencies(study.dosages)[textbook.compute_qc_mask(study.dosages)]
        np.testing.assert_allclose(cohort.variants.allele_frequency, expected)
    assert xp.score(mt.GT, model).count() == len(study.samples)


def test_open_genotypes_selects_samples_by_table_or_genotypes(hl, study, plink):
    sample_ids = list(study.samples.index[:30])
    table = hl.Table.parallelize([{"s": s} for s in sample_ids], hl.tstruct(s=hl.tstr), key="s")
    kept = xp.open_genotypes(plink, keep=table)
    assert kept.samples == sample_ids
    assert xp.open_genotypes(plink, remove=kept).samples == list(study.samples.index[30:])
    with pytest.raises(xp.InputError, match="list of IDs"):
        xp.open_genotypes(plink, extract=table)
    with pytest.raises(xp.InputError, match="no expression"):
        xp.open_genotypes(plink, keep=table.s == sample_ids[0])


def test_prepare_thinning_keeps_significant_gwas_variants(hl, study, plink):
    hits = set(study.variants.rsid[study.variants.c1])
    rows = [{"rsid": rsid, "p_value": 1e-9 if rsid in hits else 0.5} for rsid in study.variants.rsid]
    gwas = hl.Table.parallelize(rows, hl.tstruct(rsid=hl.tstr, p_value=hl.tfloat64))
    with xp.prepare(plink, thin=0.1, sumstats=gwas) as cohort:
        assert hits < set(cohort.variants.rsid)
        assert cohort.shape[1] < 0.2 * len(rows)
