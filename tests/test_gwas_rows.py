"""The two readers of a GWAS give the same rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hail_xpblup as xp
from hail_xpblup.variants import gwas_rows
from hail_xpblup.variants.classes import create_gwas_class
from hail_xpblup.variants.frames import create_from_ids


@pytest.mark.end_to_end
@pytest.mark.parametrize(("build", "has_positions"), [("GRCh37", True), (None, True), (None, False)])
def test_parsed_reader_matches_table_reader(hl, study, tmp_path, monkeypatch, build, has_positions):
    variants, rng = study.variants, np.random.default_rng(0)
    z = rng.normal(8 * variants.c1)
    gwas = pd.DataFrame({"SNP": variants.rsid, "EA": variants.alt, "NEA": variants.ref})
    gwas = gwas.assign(BETA=(z / 100).round(3), SE=0.01, P=2 * stats.norm.sf(abs(z)), N=20_000.5)
    gwas = gwas.assign(EAF=rng.uniform(0.3, 0.7, len(z)), CHR=variants.contig, BP=variants.position)
    gwas.loc[5, "CHR"], gwas.loc[6, "SNP"], gwas.loc[7, "NEA"], gwas.loc[8, "N"] = "patch", None, None, None
    gwas.drop(columns=[] if has_positions else ["CHR", "BP"]).to_csv(
        tmp_path / "gwas.tsv", sep="\t", index=False
    )
    imported = xp.import_sumstats(tmp_path / "gwas.tsv", reference_genome=build)
    parsed, collected = (
        create_gwas_class(ht, None, None, None, False, None) for ht in (imported, imported.drop("layout"))
    )
    assert [type(rule._reader) for rule in (parsed, collected)] == [
        gwas_rows.ParsedReader,
        gwas_rows.TableReader,
    ]

    monkeypatch.setattr(gwas_rows, "_MIN_PREFILTER_ROW_COUNT", 0)
    genotyped = variants[:120].astype({"position": float})
    actual, expected = (rule.match_variants(genotyped, None) for rule in (parsed, collected))
    assert actual.variant_indices.tolist() == expected.variant_indices.tolist() == list(range(0, 120, 20))
    assert (actual.listed_counts, actual.selected_counts) == (
        expected.listed_counts,
        expected.selected_counts,
    )
    pd.testing.assert_frame_equal(actual.statistics, expected.statistics, check_exact=True)
    np.testing.assert_array_equal(actual.evidence, expected.evidence)
    assert actual.file_name == expected.file_name == "gwas.tsv"
    assert parsed.collect_variants().rsid.tolist() == variants.rsid[variants.c1].tolist()


def test_parsed_locfdr_matches_that_of_hail(hl, tmp_path):
    rng, ids = np.random.default_rng(0), [f"rs{index}" for index in range(20_000)]
    z = rng.normal(rng.choice([0, 4, 40], len(ids), p=[0.95, 0.049, 0.001]), 1.1)
    pd.DataFrame({"SNP": ids, "Z": z}).to_csv(tmp_path / "gwas.tsv", sep="\t", index=False)
    imported = xp.import_sumstats(tmp_path / "gwas.tsv")
    parsed, collected = (
        create_gwas_class(ht, None, None, 0.2, True, None) for ht in (imported, imported.select_globals())
    )
    assert parsed.get_locfdr_fit() == collected.get_locfdr_fit()
    actual, expected = (rule.match_variants(create_from_ids(ids), None) for rule in (parsed, collected))
    assert 500 < len(actual.variant_indices) < 1_500
    np.testing.assert_array_equal(actual.variant_indices, expected.variant_indices)
    np.testing.assert_allclose(actual.evidence, expected.evidence, rtol=1e-9)
