"""The two passes over a MatrixTable's hard calls give the same sums."""

import numpy as np
import pytest

import hail_xpblup as xp
from hail_xpblup.genotypes.sources.base import ScoreTerms
from hail_xpblup.scoring import exported_calls, matrix_table


@pytest.mark.parametrize("has_fill_values", [False, True])
def test_exported_sums_match_aggregator(study, tmp_path, hl, monkeypatch, has_fill_values):
    subset = study.select(variants=np.array([0, 0, *range(1, 40), 39]))  # with duplicate rows
    subset.dosages[:9, 1] = subset.dosages[:, 5] = np.nan
    genotypes = xp.open_genotypes(subset.write_vcf(tmp_path / "calls.vcf"))
    genotypes, variants = genotypes.select_sites(
        xp.open_genotypes(subset.write_plink(tmp_path / "calls")).variants, comparable=False
    )
    variants = variants.iloc[::-1]
    assert variants["copies"].max() == 2
    *terms, fractions, fill_values = np.random.default_rng(0).standard_normal((5, len(variants), 3))
    arguments = genotypes, variants, ScoreTerms(*terms), fractions, fill_values if has_fill_values else None
    monkeypatch.setattr(matrix_table, "_MAX_LOCAL_EXPORT_SIZE", 0)
    actual, expected = exported_calls.compute_sums(*arguments), matrix_table.compute_sums(*arguments)
    for name, values in vars(expected).items():
        np.testing.assert_allclose(getattr(actual, name), values, atol=1e-9, err_msg=name)
