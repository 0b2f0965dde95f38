import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hail_xpblup as xp
from hail_xpblup.simulation import ancestry, effects
from hail_xpblup.simulation.scenarios import SCENARIOS, Scenario

SAMPLE_COUNTS = {
    "n_training": 401,
    "n_test": 300,
    "n_gwas_panel": 500,
    "n_reference": 50,
    "n_european_training": 30,
}
MINIMAL_GENOME = {"n_regions": 2, "variants_per_region": 5, "n_training": 5, "n_test": 5, "n_gwas_panel": 4}
REGION_COUNT, VARIANTS_PER_REGION = 24, 50


@pytest.fixture(scope="module")
def genome(hl, tmp_path_factory):
    path = tmp_path_factory.mktemp("simulation") / "genome"
    return xp.simulate_genome(
        path,
        n_regions=REGION_COUNT,
        variants_per_region=VARIANTS_PER_REGION,
        n_genealogies=8,
        **SAMPLE_COUNTS,
    )


@pytest.fixture(scope="module")
def study(genome):
    return xp.simulate("half", genome=genome, seed=3, n_causal=20)


def read_dosages(genome, name):
    """Return dosages, (variants, samples), decoded by PLINK's description of a .bed file."""
    data = np.fromfile(f"{genome.path.removeprefix('file://')}/{name}.bed", np.uint8)[3:]
    bits = np.unpackbits(data, bitorder="little").reshape(len(genome.variants), -1, 2)
    return 2.0 - bits.sum(axis=2)[:, : genome.parameters[f"n_{name}"]]


def test_build_out_of_africa_model_matches_msprime():
    import msprime

    times = np.array([0, 500, 847, 1_000, 5_000, 6_000, 9_000.0])
    for lineages in ({"YRI": 2}, {"CEU": 2}, {"YRI": 1, "CEU": 1}):
        actual, expected = (
            model.debug().coalescence_rate_trajectory(times, lineages, double_step_validation=False)[0]
            for model in (ancestry.build_out_of_africa_model(), msprime.Demography._ooa_model())
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_simulate_genome_has_expected_fst_and_ld(genome):
    african = np.hstack([read_dosages(genome, name) for name in ("training", "test")])
    european = np.hstack(
        [read_dosages(genome, name) for name in ("gwas_panel", "reference", "european_training")]
    )
    p, q = african.mean(axis=1) / 2, european.mean(axis=1) / 2
    np.testing.assert_allclose(genome.variants[["target_frequency", "auxiliary_frequency"]].T, [p, q])
    assert np.min([p, q, 1 - p, 1 - q]) >= 0.01 - 1e-9
    assert 0.1 < ((p - q) ** 2).sum() / (p * (1 - q) + q * (1 - p)).sum() < 0.2  # Hudson's FST

    in_african, in_european = (np.corrcoef(x) ** 2 for x in (african, european))
    assert np.diag(in_european, 1).mean() > 1.2 * np.diag(in_african, 1).mean() > 0.05
    # Neighbouring regions share a genealogy, and still have only the LD of chance.
    assert np.diag(in_african, VARIANTS_PER_REGION).mean() == pytest.approx(1 / 701, rel=0.2)


@pytest.mark.parametrize("n_regions", [1, 600, 3_000])
def test_assign_genomic_positions_are_sorted_and_in_range(hl, n_regions):
    lengths = np.array([hl.get_reference("GRCh37").lengths[str(c)] for c in range(1, 23)])
    chromosome, position = ancestry.assign_genomic_positions(
        np.tile([0, 0, 0.5, 1 - 1e-12], (n_regions, 1)), lengths
    )
    assert (np.diff(chromosome * 10**9 + position) > 0).all()
    assert ((position > 0) & (position <= lengths[chromosome])).all()


def test_draw_effects_matches_delta_and_correlation():
    scenario = Scenario(n_causal=20_000, delta=0.25)
    target, auxiliary = effects.draw_effects(50_000, scenario, np.random.default_rng(0))
    shared = (target != 0) & (auxiliary != 0)
    assert [np.count_nonzero(x) for x in (target, auxiliary, shared)] == [20_000, 20_000, 5_000]
    np.testing.assert_allclose(np.cov(target[shared], auxiliary[shared]), [[1, 0.7], [0.7, 1]], atol=0.05)


def test_draw_effects_heavy_tailed_is_bivariate_t():
    scenario = Scenario(n_causal=20_000, effect_correlation=0.8, degrees_of_freedom=3)
    raw_effects = np.array(effects.draw_effects(20_000, scenario, np.random.default_rng(0)))
    distance = np.sum(raw_effects * np.linalg.solve([[1, 0.8], [0.8, 1]], raw_effects), axis=0)
    assert stats.kstest(distance / 2, stats.f(2, 3).cdf).pvalue > 0.01
    assert (
        min(stats.kstest(population_effects, stats.t(3).cdf).pvalue for population_effects in raw_effects)
        > 0.01
    )


@pytest.mark.parametrize(("scenario", "alpha"), [("shared", -1), ("heavy_tailed", -0.25)])
def test_simulate_effect_variance_follows_alpha(genome, scenario, alpha):
    causal = xp.simulate(scenario, genome=genome, n_causal=1_000).variants.query("effect != 0")
    for column, f in (("effect", causal.target_frequency), ("auxiliary_effect", causal.auxiliary_frequency)):
        slope = stats.linregress(np.log(2 * f * (1 - f)), np.log(causal[column] ** 2)).slope
        assert slope == pytest.approx(alpha, abs=0.25)


def test_simulate_trait_is_genetic_value_plus_noise(study):
    variants = study.variants
    for name, column, frequency in (
        ("training", "effect", "target_frequency"),
        ("european_training", "auxiliary_effect", "auxiliary_frequency"),
    ):
        expected = (read_dosages(study.genome, name).T - 2 * variants[frequency].values) @ variants[
            column
        ].values
        np.testing.assert_allclose(getattr(study, name).genetic_value, expected, atol=1e-12)
    value = pd.concat([study.training.genetic_value, study.test.genetic_value])
    assert value.var(ddof=0) == pytest.approx(0.7)
    assert (pd.concat([study.training.y, study.test.y]) - value).var() == pytest.approx(0.3, abs=0.05)


def test_simulate_z_scores_follow_panel_ld_and_marginal_effects(genome):
    panel, whitened = read_dosages(genome, "gwas_panel"), []
    for seed in range(5):
        variants = xp.simulate(genome=genome, seed=seed, n_causal=20).variants
        for _, region in variants.groupby("region"):
            x = panel[region.index]
            marginal = np.cov(x, ddof=0) @ region["auxiliary_effect"] / x.var(axis=1)
            values, vectors = np.linalg.eigh(np.corrcoef(x))
            error = vectors.T @ ((region["beta"] - marginal) / region["standard_error"])
            whitened.extend(error[values > 1e-6] / np.sqrt(values[values > 1e-6]))
        np.testing.assert_allclose(variants["standard_error"], 1 / np.sqrt(16_000 * panel.var(axis=1)))
    assert np.mean(np.square(whitened)) == pytest.approx(1, abs=0.06)


def test_simulate_is_reproducible_and_pairs_scenarios(genome, study):
    repeated = xp.simulate("half", genome=genome.path, seed=3, n_causal=20)
    pd.testing.assert_frame_equal(repeated.variants, study.variants)
    for name in SCENARIOS.keys() - {"polygenic", "heavy_tailed"}:
        assert xp.simulate(name, genome=genome, seed=3, n_causal=20).test.y.equals(study.test.y)
    assert not xp.simulate("half", genome=genome, seed=4, n_causal=20).test.y.equals(study.test.y)

    first, second, third = (
        xp.simulate_genome(**MINIMAL_GENOME, n_reference=0, seed=seed) for seed in (1, 1, 2)
    )
    assert first.variants.equals(second.variants) and not first.variants.equals(third.variants)
    np.testing.assert_array_equal(read_dosages(first, "test"), read_dosages(second, "test"))
    small = xp.simulate(genome=first, n_causal=2)
    assert small.reference is None and small.variants.notna().all(axis=None)


def test_simulate_study_works_with_xpblup_and_score(study):
    model = xp.xpblup(y=study.training.y, x=study.training.x, sumstats=study.sumstats)
    rows = xp.score(study.test.x, {"fit": model, "truth": study.effects}).collect()
    truth = study.test.genetic_value[[row.s for row in rows]]
    np.testing.assert_allclose([row.score.truth for row in rows], truth, atol=1e-9)
    assert np.corrcoef([row.score.fit for row in rows], truth)[0, 1] > 0.5


def test_study_matrix_table_and_write_omit_untyped_variants(hl, genome, tmp_path):
    study = xp.simulate("untyped", genome=genome, n_causal=20, delta=0.5)
    typed = study.variants.query("effect == 0 and auxiliary_effect == 0")
    assert len(typed) == REGION_COUNT * VARIANTS_PER_REGION - 30

    mt = study.reference.matrix_table()
    expected = study.reference.y.to_numpy() @ read_dosages(genome, "reference")[typed.index].T
    rows = mt.select_rows(total=hl.agg.sum(mt.y * mt.GT.n_alt_alleles())).rows()
    np.testing.assert_allclose(rows.total.collect(), expected, atol=1e-9)

    study.write(tmp_path / "study")
    assert xp.open_genotypes(tmp_path / "study/test").variants["rsid"].tolist() == typed["rsid"].tolist()
    imported = xp.import_sumstats(tmp_path / "study/sumstats.tsv", reference_genome="GRCh37")
    assert imported.row.dtype == study.sumstats.row.dtype
    actual = hl.tuple([imported.beta, imported.neg_log10_p]).collect()
    np.testing.assert_allclose(actual, typed[["beta", "neg_log10_p"]], rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scenario": "same"}, "one of shared, half, disjoint, untyped, polygenic"),
        ({"scenario": "polygenic"}, "Lower n_causal"),
        ({"heritability": 70}, "heritability must be from 0 to 1"),
        ({"degrees_of_freedom": 0}, "degrees_of_freedom must be from 1"),
        ({"alpha": None}, "alpha must be from -2 to 2"),
        ({"n_causal": 2.5}, "n_causal must be an integer"),
        ({"n_training": 100}, "to simulate_genome"),
        ({"seed": -1}, "seed must be"),
        ({"genome": 3}, "result of simulate_genome"),
        ({"genome": "no-such-genome"}, "not a simulated genome"),
    ],
)
def test_simulate_rejects_invalid_arguments(genome, arguments, message):
    with pytest.raises(xp.InputError, match=message):
        xp.simulate(**{"genome": genome, **arguments})


def test_simulate_genome_rejects_overwrite_and_requires_msprime(genome, monkeypatch):
    with pytest.raises(xp.InputError, match="already exists"):
        xp.simulate_genome(genome.path, **MINIMAL_GENOME)
    monkeypatch.setitem(sys.modules, "msprime", None)
    with pytest.raises(xp.InputError, match=r"hail-xpblup\[simulate\]"):
        xp.simulate()
    assert len(xp.simulate(genome=genome.path).training.y) == 401
