import numpy as np
import pandas as pd
import pytest

from hail_xpblup.genotypes.sources.plink import open_plink
from hail_xpblup.simulation.admixed_genome import GenomeParameters, draw_local_ancestry, write_admixed_genome
from hail_xpblup.simulation.realistic_study import Architecture, simulate_realistic_study

# Two regions get 2/150 of these: 400 causal variants and a heritability of 0.4.
ARCHITECTURE = Architecture(30_000, 30, 0.9, {"eur": 1_000_000, "afr": 500}, training_count=100)


@pytest.fixture(scope="module")
def genome(tmp_path_factory):
    directory = tmp_path_factory.mktemp("admixed")
    parameters = GenomeParameters(
        2, 1, 50, 300, afr_gwas_count=150, eur_gwas_count=150, reference_sizes=(50,)
    )
    write_admixed_genome(directory, parameters)
    return directory


@pytest.fixture(scope="module")
def study(genome):
    return simulate_realistic_study(genome, ARCHITECTURE, 1)


def read_dosages(prefix):
    store = open_plink(str(prefix)).store.to_local()
    return store.decode_rows(np.tile(np.arange(3.0), (len(store), 1)), slice(None))


def test_draw_local_ancestry_has_the_expected_fraction_and_switch_rate():
    is_european = draw_local_ancestry(np.array([0, 1e6]), np.full(100_000, 0.2), np.random.default_rng(0))
    np.testing.assert_allclose(is_european.mean(axis=1), 0.2, atol=0.005)
    expected = 2 * 0.2 * 0.8 * (1 - np.exp(-7 * 0.012))
    assert np.mean(is_european[0] != is_european[1]) == pytest.approx(expected, rel=0.08)


def test_write_admixed_genome_mixes_the_two_populations(genome, study):
    frequency = read_dosages(genome / "target").mean(axis=1) / 2
    weights = np.linalg.lstsq(study.variants[["afr_frequency", "eur_frequency"]], frequency, rcond=None)[0]
    np.testing.assert_allclose(weights, [0.78, 0.22], atol=0.06)


def test_simulate_realistic_study_enriches_annotations(study):
    is_causal = study.variants["afr_effect"] != 0
    enrichment = study.annotations[is_causal].mean() / study.annotations.mean()
    assert is_causal.sum() == 400
    assert enrichment["enhancer"] > 2
    assert enrichment["null_5"] == pytest.approx(1, abs=0.25)


def test_simulate_realistic_study_gwas_estimates_the_marginal_effects(genome, study):
    dosages, effects = read_dosages(genome / "eur_gwas"), study.variants["eur_effect"].to_numpy()
    assert (effects @ dosages).var() == pytest.approx(0.4)
    # The GWAS has no LD between regions, unlike the panel's few samples.
    gwas, in_region = study.gwas["eur"].query("chromosome == 1"), study.variants["region"] == 0
    genetic_value, frequency = (effects * in_region).to_numpy() @ dosages, gwas["effect_allele_frequency"]
    covariance = dosages[gwas.index] @ (genetic_value - genetic_value.mean()) / 150
    expected = covariance / (2 * frequency * (1 - frequency))
    assert ((gwas["beta"] - expected) / gwas["standard_error"]).std() == pytest.approx(1, abs=0.3)
    assert (gwas["n"] < 1_000_000).mean() == pytest.approx(0.2, abs=0.04)


def test_realistic_study_write_keeps_samples_and_variants_aligned(genome, study, tmp_path):
    study.write(tmp_path)
    is_training = study.samples["is_training"].to_numpy()
    expected = read_dosages(genome / "target")[study.variants["in_panel"]][:, is_training]
    np.testing.assert_array_equal(read_dosages(tmp_path / "panel" / "training"), expected)
    phenotypes = pd.read_csv(tmp_path / "panel" / "training.tsv", sep="\t")
    np.testing.assert_allclose(phenotypes["y"], study.samples["y"][is_training])
