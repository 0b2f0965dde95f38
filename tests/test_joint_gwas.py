"""The joint model of the GWAS, its LD and its annotations, without Spark."""

from itertools import combinations_with_replacement, product
from math import factorial

import numpy as np
import pandas as pd
import pytest
import studies
from scipy import stats
from test_mixture import simulate_linked_calls

from hail_xpblup.fitting import pipeline
from hail_xpblup.fitting.options import FitOptions
from hail_xpblup.formats.sumstats.importer import read_sumstats
from hail_xpblup.model.directory import write_model_directory
from hail_xpblup.stats.annotation_matrix import AnnotationMatrix
from hail_xpblup.stats.mixture import block_sampler, joint_gwas, ld_blocks, ld_likelihood, reference_mixture
from hail_xpblup.stats.mixture.enrichment import EnrichmentModel, Evidence
from hail_xpblup.stats.mixture.informative_priors import MarginalModel


def normalize_rows(calls):
    centered = calls - calls.mean(axis=1, keepdims=True)
    return (centered / np.linalg.norm(centered, axis=1, keepdims=True)).astype(np.float32)


def test_run_sweeps_matches_enumerated_posterior():
    rng, m = np.random.default_rng(0), 3
    correlations = np.array([0.875, -0.5])[:, None, None] ** np.abs(np.subtract.outer(range(m), range(m)))
    z = np.array([[3.0, 3.3, 1.0], [2.5, -0.5, 2.0]], np.float32)
    rows = np.vstack([np.zeros(m), *correlations]) / block_sampler.PRECISION_UNIT
    row_index = np.arange(1, 1 + 2 * m, dtype=np.int32).reshape(2, m)
    data = block_sampler.BlockData(rows.astype(np.int16), row_index, np.ones_like(z), z)
    prior = block_sampler.BlockPrior(
        weight=np.float32([1, 0.5, 2]),
        effect_scale=rng.uniform(0.5, 1.5, (2, m)).astype(np.float32),
        rate=np.array([0.04, 0.03]),
        loading=np.float32([[2, 1.5], [0, 0]]),
        specific_variance=np.float32([[1, 0.5], [0, 4]]),
    )
    ld = np.block([[correlations[0], np.zeros((m, m))], [np.zeros((m, m)), correlations[1]]])
    total, expected_counts, expected_mean, expected_square = 0, np.zeros(m), np.zeros(2 * m), np.zeros(2 * m)
    for count in range(5):
        for effects in combinations_with_replacement(product(range(m), range(2)), count):
            covariance = np.zeros((2 * m, 2 * m))
            for j, k in effects:
                between = np.outer(prior.loading[k], prior.loading[k]) + np.diag(prior.specific_variance[k])
                scale = prior.effect_scale[:, j]
                covariance[np.ix_([j, m + j], [j, m + j])] += scale[:, None] * between * scale
            marginal = ld @ covariance @ ld + ld
            weight = stats.multivariate_normal.pdf(z.ravel(), cov=marginal)
            weight *= np.prod([prior.weight[j] * prior.rate[k] for j, k in effects])
            weight /= np.prod([factorial(effects.count(effect)) for effect in set(effects)])
            gain = covariance @ ld @ np.linalg.inv(marginal)
            total += weight
            expected_counts += weight * np.bincount([j for j, _ in effects], minlength=m)
            expected_mean += weight * gain @ z.ravel()
            expected_square += weight * (
                (gain @ z.ravel()) ** 2 + np.diag(covariance - gain @ ld @ covariance)
            )

    state = block_sampler.Effects(*np.zeros((2, 20), np.int64), *np.zeros((2, 20, 2), np.float32))
    counts, moments = np.zeros(m, np.float32), np.zeros((3, 2, m), np.float32)
    block_sampler.run_sweeps(data, prior, state, 0, 200_000, 0, counts, moments)
    np.testing.assert_allclose(counts, expected_counts / total, atol=0.02)
    np.testing.assert_allclose(moments[1].ravel(), expected_mean / total, atol=0.03)
    np.testing.assert_allclose(moments[2].ravel(), expected_square / total, rtol=0.06, atol=0.03)


@pytest.mark.parametrize("spacing", [5_000, 700])
def test_find_ld_blocks_splits_between_unlinked_variants(spacing):
    calls = simulate_linked_calls(np.random.default_rng(0), 400, [160, 300, 240], copy_probability=0.97)
    indices = np.arange(700)
    blocks = ld_blocks.find_ld_blocks([normalize_rows(calls).__getitem__], indices, spacing * indices)
    assert [len(block) for block in blocks] == [160, 300, 240]


def test_find_ld_blocks_respects_max_block_size():
    rows = normalize_rows(
        simulate_linked_calls(np.random.default_rng(0), 50, [9_000], copy_probability=0.9999)
    )
    blocks = ld_blocks.find_ld_blocks([rows.__getitem__], np.arange(9_000), 100 * np.arange(9_000))
    assert max(map(len, blocks)) <= ld_blocks.MAX_BLOCK_SIZE
    np.testing.assert_array_equal(np.concatenate(blocks), np.arange(9_000))


@pytest.fixture(scope="module")
def causal_region():
    """An LD reference, and z-scores from other samples of its population, where variant 40 is causal."""
    rng = np.random.default_rng(3)
    reference, gwas_genotypes = (
        normalize_rows(simulate_linked_calls(rng, n, [100], copy_probability=0.97)) for n in (800, 20_000)
    )
    return reference, gwas_genotypes @ (15 * gwas_genotypes[40] + rng.standard_normal(20_000))


def compute_likelihood(reference, z, sample_fraction=1.0):
    return ld_likelihood.compute_block_likelihood(reference, z, sample_fraction * np.ones(len(z)), 800)


def test_block_likelihood_flags_sign_error_as_outlier(causal_region):
    reference, z = causal_region
    correct, flipped = (
        compute_likelihood(reference, z * signs) for signs in (1, 1 - 2 * (np.arange(100) == 42))
    )
    assert (correct.outlier_count, flipped.outlier_count) == (0, 1)
    assert flipped.mismatch < 0.02
    assert np.argmax(flipped.score**2 / np.diag(flipped.precision)) == 40


def test_block_likelihood_downweights_mismatched_reference(causal_region):
    reference, z = causal_region
    mismatched = compute_likelihood(np.random.default_rng(0).permutation(reference), z)
    assert mismatched.mismatch > 5
    assert np.abs(mismatched.score / np.sqrt(np.diag(mismatched.precision))).max() < np.abs(z).max()


def test_block_likelihood_accounts_for_per_variant_sample_size(causal_region):
    reference, z = causal_region
    sample_fraction, z = np.where(np.arange(100) == 41, 0.1, 1.0), z.copy()
    z[41] = np.sqrt(0.1) * z[41] + np.sqrt(0.9)  # one standard deviation of independent noise
    with_sample_size = compute_likelihood(reference, z, sample_fraction)
    assert (with_sample_size.outlier_count, compute_likelihood(reference, z).outlier_count) == (0, 1)
    assert with_sample_size.mismatch < 0.02


def test_block_likelihood_imputes_unobserved_causal_variant(causal_region):
    reference, z = causal_region
    is_observed = np.arange(100) != 40
    likelihood = compute_likelihood(reference, z * is_observed, is_observed)
    assert likelihood.score[40] / likelihood.precision[40, 40] == pytest.approx(15, rel=0.15)


def test_taper_correlations_reduces_error_of_small_reference():
    calls = simulate_linked_calls(np.random.default_rng(0), 5_100, [300], copy_probability=0.95)
    actual, expected = np.corrcoef(calls[:, :100]), np.corrcoef(calls[:, 100:])
    raw_error = np.square(actual - expected).sum()
    ld_likelihood.taper_correlations(actual, 100)
    assert np.square(actual - expected).sum() < 0.5 * raw_error
    assert np.linalg.eigvalsh(actual).min() > -1e-5


def test_marginal_model_finds_causal_variant(causal_region):
    _, z = causal_region
    model = MarginalModel.from_z_scores(np.abs(z), np.sign(z), 1_000.0 * np.arange(100))
    posterior = next(model.iterate_posteriors(np.ones(100)))
    assert posterior.inclusion_probability[40] > 0.9
    assert posterior.mean[40] == pytest.approx(15, rel=0.15)


BLOCK_COUNT, BLOCK_SIZE = 60, 30
VARIANT_COUNT = BLOCK_COUNT * BLOCK_SIZE


@pytest.fixture(scope="module")
def panels():
    """The genotypes of a population with long LD, and of one with short LD."""
    rng = np.random.default_rng(0)
    return [
        normalize_rows(simulate_linked_calls(rng, 500, [BLOCK_SIZE] * BLOCK_COUNT, p)) for p in (0.995, 0.8)
    ]


def draw_effects(rng, odds=None):
    effects = np.zeros(VARIANT_COUNT)
    probability = None if odds is None else odds / odds.sum()
    effects[rng.choice(VARIANT_COUNT, 60, replace=False, p=probability)] = rng.normal(0, 6, 60)
    return effects


def simulate_study(panel, effects, rng):
    blocks = zip(np.split(panel, BLOCK_COUNT), np.split(effects, BLOCK_COUNT), strict=True)
    z = np.concatenate([rows @ (values @ rows + rng.standard_normal(500)) for rows, values in blocks])
    ones = np.ones(VARIANT_COUNT)
    return joint_gwas.LdStudy(z, ones, 0.3 * ones, ones > 0, panel.__getitem__, 1e6)


def fit_studies(studies, enrichment=None):
    rng, blocks = np.random.default_rng(0), np.split(np.arange(VARIANT_COUNT), BLOCK_COUNT)
    batches, _ = joint_gwas.split_into_batches(blocks, studies, rng)
    return joint_gwas.fit_joint_model(
        studies,
        studies[0].heterozygosity,
        blocks,
        batches,
        enrichment,
        lambda _: Evidence(0, 0),
        rng,
        map,
        bool,
    )


def compute_accuracy(fit, effects):
    return np.corrcoef(fit.posterior.mean, effects)[0, 1] ** 2


def test_fit_joint_model_resolves_long_ld_with_related_study_only(panels):
    rng = np.random.default_rng(1)
    effects = draw_effects(rng)
    study = simulate_study(panels[0], effects, rng)
    # The related study is weaker, and of a negatively correlated trait.
    related, irrelevant = (
        simulate_study(panels[1], each, rng) for each in (-0.4 * effects, draw_effects(rng))
    )
    (alone,), fits = fit_studies([study]), fit_studies([study, related, irrelevant])
    assert [fit.is_linked for fit in fits] == [True, True, False]
    assert compute_accuracy(fits[0], effects) > 1.3 * compute_accuracy(alone, effects)
    assert compute_accuracy(fits[2], effects) < 0.01


def test_fit_joint_model_caps_inclusion_probability_of_strong_signals(panels):
    rng = np.random.default_rng(5)
    (fit,) = fit_studies([simulate_study(panels[1], 3 * draw_effects(rng), rng)])
    assert fit.posterior.inclusion_probability.max() == 1


def test_fit_joint_model_does_not_count_shared_samples_twice(panels):
    rng = np.random.default_rng(2)
    study = simulate_study(panels[1], draw_effects(rng), rng)
    assert not any(fit.is_linked for fit in fit_studies([study, study]))


def test_fit_joint_model_learns_enrichment_over_batches(panels, monkeypatch):
    monkeypatch.setattr(joint_gwas, "MAX_BATCH_BYTES", BLOCK_SIZE * VARIANT_COUNT)
    rng = np.random.default_rng(3)
    columns = [*(rng.random((100, VARIANT_COUNT)) < 0.1), *rng.normal(size=(100, VARIANT_COUNT))]
    annotations = AnnotationMatrix.from_columns(
        ((str(k), values.astype(float)) for k, values in enumerate(columns)), (200, VARIANT_COUNT)
    )
    effects = draw_effects(rng, 20.0 ** columns[0])
    enrichment = EnrichmentModel(annotations)
    fit_studies([simulate_study(panels[1], effects, rng)], enrichment)
    assert enrichment.coefficients[0] == pytest.approx(np.log(20), abs=0.8)
    assert np.abs(enrichment.coefficients[1:]).max() < 0.6
    assert enrichment.describe_annotations()[0]["enrichment"] == pytest.approx(20 / 2.9, rel=0.3)


def test_fit_joint_model_resolves_long_ld_with_annotation(panels):
    rng = np.random.default_rng(4)
    is_annotated = rng.random(VARIANT_COUNT) < 0.05
    annotations = AnnotationMatrix.from_columns([("coding", 1.0 * is_annotated)], (1, VARIANT_COUNT))
    effects = draw_effects(rng, 50.0**is_annotated)
    study = simulate_study(panels[0], effects, rng)
    (annotated,), (unannotated,) = fit_studies([study], EnrichmentModel(annotations)), fit_studies([study])
    assert compute_accuracy(annotated, effects) > 1.5 * compute_accuracy(unannotated, effects)


def test_fit_reference_mixture_recovers_ancestry_fractions():
    rng = np.random.default_rng(0)
    ancestral = rng.uniform(0.1, 0.9, (1_000, 1))
    frequencies = rng.beta(9 * ancestral, 9 * (1 - ancestral), (1_000, 3))
    sizes = np.array([150, 100, 50])
    dosages = rng.binomial(2, np.repeat(frequencies, sizes, axis=1)).astype(np.float32)

    def fit_mixture(fractions):
        frequency = frequencies @ fractions
        return reference_mixture.fit_reference_mixture(dosages, 2 * frequency * (1 - frequency))

    mixture = fit_mixture([0.0, 0.2, 0.8])
    actual = np.add.reduceat(mixture.sample_weights, np.cumsum(sizes) - sizes)
    np.testing.assert_allclose(actual, [0, 0.2, 0.8], atol=0.06)
    # The variants are unlinked within each ancestry, so only sampling noise remains.
    correlations = np.corrcoef(mixture.weight_genotypes(dosages[dosages[:, -50:].std(axis=1) > 0.5]))
    assert np.mean(np.triu(correlations, 1) ** 2) * 2 == pytest.approx(1 / mixture.effective_size, rel=0.1)
    assert fit_mixture(sizes / sizes.sum()) is None


@pytest.mark.parametrize("has_gwas", [False, True])
def test_fit_models_reports_enrichment_and_reference_mixture(tmp_path, has_gwas):
    rng, m = np.random.default_rng(0), 600
    variants = studies.simulate_study(20, m).variants.assign(position=20_000 * (1 + np.arange(m)))
    ancestral = rng.uniform(0.2, 0.8, m)
    frequencies = rng.beta(9 * ancestral, 9 * (1 - ancestral), (2, m)).clip(0.05, 0.95)

    def write_genotypes(name, populations):
        dosages = rng.binomial(2, frequencies[populations]).astype(float)
        samples = pd.DataFrame(index=[f"{name}{i}" for i in range(len(dosages))])
        study = studies.Study(variants, dosages, samples)
        return study, study.write_plink(tmp_path / name)

    is_coding = rng.random(m) < 0.1
    effects = (rng.random(m) < np.where(is_coding, 0.3, 0.005)) * rng.choice([-0.4, 0.4], m)
    cohort, prefix = write_genotypes("cohort", [0] * 500)
    y = pd.Series(cohort.dosages @ effects + 0.5 * rng.standard_normal(500), cohort.samples.index)
    table = pd.DataFrame({"SNP": variants["rsid"], "coding": 1 * is_coding, "score": rng.normal(size=m)})
    table.to_csv(tmp_path / "a.annot", sep="\t", index=False)
    arguments = {"annotations": str(tmp_path / "a.annot")}
    if has_gwas:
        standard_error = (4_000 * frequencies[1] * (1 - frequencies[1])) ** -0.5
        gwas = variants[["rsid", "alt", "ref"]].set_axis(["rsid", "effect_allele", "other_allele"], axis=1)
        gwas.assign(
            beta=rng.normal(effects, standard_error),
            standard_error=standard_error,
            effect_allele_frequency=frequencies[1],
        ).to_csv(tmp_path / "gwas.tsv", sep="\t", index=False)
        arguments["sumstats"] = read_sumstats(str(tmp_path / "gwas.tsv"))
        arguments["ld_reference"] = write_genotypes("reference", [0] * 100 + [1] * 200)[1]

    model = pipeline.fit_models(y, prefix, FitOptions.from_arguments(arguments, is_bayes=True))[""]
    write_model_directory(model, str(tmp_path / "model"), False)
    coding, score = model.metadata["mixture"]["annotations"]
    assert coding["fraction"] == pytest.approx(is_coding.mean())
    assert coding["enrichment"] == pytest.approx(is_coding[effects != 0].mean() / is_coding.mean(), rel=0.35)
    assert abs(score["log_odds_ratio"]["estimate"]) < 0.7
    assert score["enrichment"] is None
    if has_gwas:
        groups = model.metadata["mixture"]["studies"]["c1"]["ld_reference"]["groups"]
        assert max(groups, key=lambda group: group["weight"]) == pytest.approx(
            {"n_people": 200, "weight": 1}, abs=0.05
        )
