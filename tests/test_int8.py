"""Quantized GRMs from 8-bit products, and the fits that correct their rounding, against float64."""

import os
import subprocess
import sys

import numpy as np
import pytest
import studies
import textbook
from hypothesis import given, settings, strategies as st
from studies import assert_close, get_effects, get_variances

import hail_xpblup as xp
from hail_xpblup.genotypes.grm import byte_products, int8
from hail_xpblup.genotypes.packed import encoding
from hail_xpblup.genotypes.packed.local_store import LocalStore
from hail_xpblup.stats.lmm import dense, reml

needs_int8 = pytest.mark.skipif(not int8.IS_SUPPORTED, reason="this processor has no AVX2")


def compute_grm_error(n, m, missing_rate, seed=0, min_maf=0.01):
    """Return the quantized GRM's root mean square error, relative to the off-diagonal entries."""
    rng = np.random.default_rng(seed)
    frequency = np.exp(rng.uniform(np.log(min_maf), np.log(0.5), m))
    frequency = np.where(rng.random(m) < 0.5, frequency, 1 - frequency)
    calls = np.where(rng.random((m, n)) < missing_rate, -1, rng.binomial(2, frequency[:, None], (m, n)))
    z = textbook.standardize_dosages(np.where(calls < 0, np.nan, calls).T, frequency)
    expected = z @ z.T / m
    actual = LocalStore(encoding.pack_calls(calls), encoding.PackedLayout(n, 2)).compute_quantized_grm(
        frequency
    )
    np.testing.assert_array_equal(actual, actual.T)
    np.testing.assert_allclose(np.diag(actual), np.diag(expected), rtol=1e-6)
    return np.sqrt(np.mean((actual - expected) ** 2) * m)


@needs_int8
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 250), st.integers(1, 3_000), st.sampled_from([0, 0.02]), st.integers(0, 99))
def test_quantized_grm_has_three_digits_for_any_shape(n, m, missing_rate, seed):
    assert compute_grm_error(n, m, missing_rate, seed) < (6e-3 if missing_rate else 1e-3)


@needs_int8
@pytest.mark.parametrize("min_maf", [0.01, 0.1])
def test_quantized_grm_error_from_missing_calls_is_correctable(min_maf):
    assert compute_grm_error(200, 5_000, 0.02, min_maf=min_maf) < reml._MAX_CORRECTABLE_ERROR


@needs_int8
def test_quantized_grm_is_accurate_for_rare_variants():
    assert compute_grm_error(300, 20_000, 0, min_maf=2e-5) < 1e-3


@needs_int8
def test_quantized_grm_does_not_overflow():
    calls, frequency = np.tile([0, 2, 2, 0, 1], (80_000, 1)), np.full(80_000, 0.5)
    actual = LocalStore(encoding.pack_calls(calls), encoding.PackedLayout(5, 2)).compute_quantized_grm(
        frequency
    )
    np.testing.assert_allclose(actual, 2 * np.outer(calls[0] - 1, calls[0] - 1), atol=1e-5)


@pytest.mark.parametrize(
    ("features", "program"),
    [
        (
            "+avx2,+avxvnni",
            "assert byte_products._LANE_COUNT == 8 and compute_grm_error(101, 999, 0.02) < 6e-3",
        ),
        (
            "+avx2",
            "assert not byte_products.HAS_VNNI; "
            "assert compute_grm_error(101, 999, 0) < 1e-3 < compute_grm_error(101, 999, 0.02) < 3e-3",
        ),
        ("+avx", "assert not int8.should_quantize(8_000, 727_000)"),
    ],
)
def test_quantized_grm_supports_older_instruction_sets(features, program):
    if not set(features.split(",")) <= set(byte_products.CPU_FEATURES):
        pytest.skip(f"this processor lacks {features}")
    environment = {**os.environ, "NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": features}
    command = [
        sys.executable,
        "-c",
        f"from test_int8 import byte_products, compute_grm_error, int8; {program}",
    ]
    subprocess.run(command, env=environment, cwd=os.path.dirname(__file__), check=True)


@pytest.fixture(scope="module")
def wide_study(tmp_path_factory):
    study = studies.simulate_study(n=400, m=1_000, missing=0.02)
    return study, study.write_plink(tmp_path_factory.mktemp("wide") / "study")


def fit_in_float64(study, y, pcs=0):
    """Return the variances and effects of a model with the class c1, at a much tighter tolerance."""
    passes_qc, frequency, has_phenotype = (
        textbook.compute_qc_mask(study.dosages),
        textbook.compute_allele_frequencies(study.dosages),
        y.notna().values,
    )
    masks = [passes_qc, passes_qc & study.variants.c1.values]
    class_genotypes = [
        textbook.standardize_dosages(study.dosages[has_phenotype][:, mask], frequency[mask]) for mask in masks
    ]
    grms, y = [z @ z.T / z.shape[1] for z in class_genotypes], y.values[has_phenotype]
    x = np.column_stack([np.ones(len(y)), np.linalg.eigh(grms[0])[1][:, ::-1][:, :pcs]])
    matrices = dense.DenseRelationships(grms)
    matrices.tolerance = 1e-7
    variances = reml.fit_reml([matrices], y, x).variances
    py, effects = textbook.compute_v_and_p(variances, grms, x)[1] @ y, np.where(passes_qc, 0.0, np.nan)
    for variance, z, mask in zip(variances, class_genotypes, masks, strict=False):
        effects[mask] += (
            variance / z.shape[1] * (py @ z) / np.sqrt(2 * frequency[mask] * (1 - frequency[mask]))
        )
    return variances, effects


def assert_fit_matches_float64(hl, cohort, study, y, pcs=0):
    model = xp.xpblup(y, cohort, classes={"c1": study.variants.rsid[study.variants.c1].tolist()}, pcs=pcs)
    expected_variances, expected_effects = fit_in_float64(study, y, pcs)
    np.testing.assert_allclose(get_variances(hl, model), expected_variances, rtol=1e-4)
    assert_close(get_effects(model, study), expected_effects, 1e-4)


def test_xpblup_matches_float64_on_either_kernel(hl, wide_study, kernel, tmp_path, capfd):
    study, prefix = wide_study
    with xp.prepare(prefix) as cohort:
        all_variants = np.arange(cohort.shape[1])
        assert_fit_matches_float64(hl, cohort, study, study.samples.y)
        cohort.write(tmp_path / "cohort")
    with xp.read_cohort(tmp_path / "cohort") as cohort:
        assert cohort.has_grm(all_variants) and cohort.is_grm_quantized(all_variants, "spark") == (
            kernel == "int8"
        )
        assert_fit_matches_float64(hl, cohort, study, study.samples.y.where(np.arange(400) % 7 > 0), pcs=3)
        assert "starting again" not in capfd.readouterr().err
        # xp.grms always returns full precision.
        z = textbook.standardize_dosages(study.dosages, textbook.compute_allele_frequencies(study.dosages))
        z = z[:, textbook.compute_qc_mask(study.dosages)]
        assert_close(xp.grms(cohort)["all"].to_numpy(), z @ z.T / z.shape[1], 1e-6)


@needs_int8
def test_xpblup_falls_back_to_full_precision_grm(hl, wide_study, monkeypatch, capfd):
    monkeypatch.setattr(int8, "_MIN_OPERATION_COUNT", 0)
    monkeypatch.setattr(int8, "MAX_FACTOR_PRODUCT", dict.fromkeys(int8.MAX_FACTOR_PRODUCT, 20))
    study, prefix = wide_study
    with xp.prepare(prefix) as cohort:
        assert_fit_matches_float64(hl, cohort, study, study.samples.y)
    assert "starting again" in capfd.readouterr().err
