"""Sample QC on arrays: population structure, duplicate genomes, impossible values and rare alleles."""

import numpy as np
import pandas as pd
import pytest
import studies

from hail_xpblup.genotypes.cohort import Cohort
from hail_xpblup.genotypes.packed import encoding
from hail_xpblup.genotypes.packed.local_store import LocalStore
from hail_xpblup.genotypes.sources.base import SampleIndex
from hail_xpblup.genotypes.sources.stored import StoredGenotypes
from hail_xpblup.samples import quality_control
from hail_xpblup.stats import outliers, rare_alleles
from hail_xpblup.stats.lmm import design
from hail_xpblup.stats.regression import Regression

VARIANT_COUNT = 4_400


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def create_subset(dosages, bits=2, variants=None):
    """Return a `VariantSubset` of `dosages`, (samples, variants), NaN if missing, by default on 22 contigs."""
    sample_count, variant_count = dosages.shape
    if variants is None:
        positions = np.arange(variant_count)
        variants = pd.DataFrame({"contig": positions * 22 // variant_count, "position": positions})
    frequency = np.nanmean(dosages, axis=0) / 2
    is_common = np.abs(frequency - 0.5) <= 0.49
    rows = dosages[:, is_common].T
    if bits == 2:
        data = encoding.pack_calls(np.nan_to_num(rows, nan=-1).astype(np.int8))
    else:
        data = np.nan_to_num(np.rint(rows * encoding.DOSAGE_UNIT), nan=encoding.MISSING_DOSAGE).astype(
            np.uint8
        )
    genotypes = StoredGenotypes(
        SampleIndex.from_ids([f"s{index:05}" for index in range(sample_count)]),
        None,
        variants.assign(allele_frequency=frequency)[is_common].reset_index(drop=True),
        LocalStore(np.ascontiguousarray(data), encoding.PackedLayout(sample_count, bits)),
    )
    return quality_control.VariantSubset(Cohort(genotypes, encoding.VariantThresholds(0.01, 0), "unused"))


def find_structure(dosages, *covariates, **options):
    matrix = np.column_stack([np.ones(len(dosages)), *covariates])
    return create_subset(dosages, **options).find_structure(np.arange(len(dosages)), matrix)


def find_exclusions(dosages, **options):
    masks = create_subset(dosages, **options).check_samples().find_exclusions(np.arange(len(dosages)))
    return {reason: np.flatnonzero(mask).tolist() for reason, mask in masks.items()}


def simulate_genotypes(rng, ancestry, variant_count=VARIANT_COUNT):
    """`ancestry` is each sample's fraction from the second of two populations with an Fst of about 0.1."""
    ancestral = rng.uniform(0.1, 0.9, variant_count)
    frequency = rng.beta(9 * ancestral, 9 * (1 - ancestral), (2, variant_count))
    probability = np.outer(1 - ancestry, frequency[0]) + np.outer(ancestry, frequency[1])
    return (rng.random((2, *probability.shape)) < probability).sum(axis=0).astype(float)


def simulate_children(rng, parents, children_per_couple):
    couples = np.repeat(np.arange(len(parents)).reshape(-1, 2), children_per_couple, axis=0)
    return rng.binomial(1, parents[couples] / 2).sum(axis=1).astype(float)


def compute_r_squared(components, values):
    residuals = Regression(np.column_stack([np.ones(len(values)), components])).compute_residuals(values)
    return 1 - residuals.var() / values.var()


@pytest.mark.parametrize("sample_count, variant_count", [(40, 4_400), (300, 60), (300, 400), (600, 4_400)])
def test_find_structure_homogeneous_cohort_has_none(rng, sample_count, variant_count):
    assert find_structure(simulate_genotypes(rng, np.zeros(sample_count), variant_count)).shape[1] == 0


@pytest.mark.parametrize("contig_count", [1, 22])
def test_find_structure_ignores_long_range_ld(rng, contig_count):
    dosages = simulate_genotypes(rng, np.zeros(400))
    dosages[:, 2_000:2_200] = rng.binomial(2, 0.3, (400, 1))  # an inversion
    positions = np.arange(VARIANT_COUNT)
    variants = pd.DataFrame({"contig": positions * contig_count // VARIANT_COUNT, "position": positions})
    assert find_structure(dosages, variants=variants).shape[1] == 0


@pytest.mark.parametrize("children_per_couple", [2, 10, 25])
def test_find_structure_ignores_families(rng, children_per_couple):
    founders = simulate_genotypes(rng, np.zeros(320))
    dosages = np.vstack([founders, simulate_children(rng, founders[:20], children_per_couple)])
    assert find_structure(dosages).shape[1] == 0


@pytest.mark.parametrize("scenario", ["discrete", "admixed", "minority", "inversion", "families", "dosages"])
def test_find_structure_recovers_ancestry(rng, scenario):
    ancestry = {"admixed": rng.beta(8, 2, 500), "minority": np.arange(500) < 10}.get(
        scenario, np.arange(500) < 200
    )
    ancestry = ancestry.astype(float)
    dosages = simulate_genotypes(rng, ancestry)
    if scenario == "inversion":
        dosages[:, :100] = rng.binomial(2, 0.3, (500, 1))
    if scenario == "families":
        dosages[100:200] = simulate_children(rng, dosages[:20], 10)
    if scenario == "dosages":
        dosages = 0.3 * dosages.mean(axis=0) + 0.7 * dosages
    components = find_structure(dosages, bits=8 if scenario == "dosages" else 2)
    assert components.shape[1] == 1
    assert compute_r_squared(components, ancestry) > 0.9


def test_find_structure_omits_structure_in_covariates(rng):
    ancestry = (np.arange(400) < 150).astype(float)
    dosages = simulate_genotypes(rng, ancestry)
    assert find_structure(dosages, ancestry).shape[1] == 0
    assert find_structure(dosages, find_structure(dosages)).shape[1] == 0
    proxy = ancestry + rng.normal(0, 0.5, 400)
    assert compute_r_squared(np.column_stack([proxy, find_structure(dosages, proxy)]), ancestry) > 0.99


def test_find_structure_keeps_a_minority_when_it_subsamples(rng, monkeypatch):
    monkeypatch.setattr(quality_control, "_MIN_REFERENCE_SAMPLES", 200)
    ancestry = (np.arange(1_500) < 15).astype(float)
    components = find_structure(simulate_genotypes(rng, ancestry))
    assert components.shape[1] == 1
    assert compute_r_squared(components, ancestry) > 0.9


@pytest.mark.shared
def test_find_structure_soybean_families_have_none(shared):
    study = studies.read_plink(shared / "soynam" / "genotypes").select(slice(0, None, 6))
    assert find_structure(study.dosages, variants=study.variants).shape[1] == 0


@pytest.mark.parametrize("bits", [2, 8])
def test_check_samples_finds_noisy_duplicates_but_no_relatives(rng, bits):
    founders = simulate_genotypes(rng, (np.arange(300) < 100).astype(float))
    copies = np.where(
        rng.random((25, VARIANT_COUNT)) < 0.03, rng.integers(0, 3, (25, VARIANT_COUNT)), founders[:25]
    )
    copies[rng.random(copies.shape) < 0.1] = np.nan
    uncalled = np.where(rng.random((2, VARIANT_COUNT)) < [[1], [0.9]], np.nan, founders[30:32])
    dosages = np.vstack([copies, uncalled, founders, simulate_children(rng, founders[:40], 5)])
    if bits == 8:
        dosages = np.clip(dosages + rng.normal(0, 0.15, dosages.shape), 0, 2)
    assert find_exclusions(dosages, bits=bits) == {
        "low_call_rate": [25, 26],
        "duplicate_genome": [*range(25)],
    }


def test_check_samples_keeps_near_isogenic_lines(rng):
    lines = 2.0 * (rng.random((200, VARIANT_COUNT)) < 0.5)
    backcrosses = np.where(rng.random((20, VARIANT_COUNT)) < 0.06, lines[1], lines[0])
    dosages = np.vstack([lines, backcrosses, lines[[5, 5]]])
    assert find_exclusions(dosages)["duplicate_genome"] == [220, 221]


def test_check_samples_does_not_identify_samples_at_one_locus(rng):
    haplotypes = (rng.random((4, 500)) < 0.5).astype(float)
    dosages = haplotypes[rng.integers(0, 4, (300, 2))].sum(axis=1)
    assert create_subset(dosages).check_samples().genome_labels is None


REAL_TRAITS = {
    "normal": lambda rng, n: rng.normal(0, 1, n),
    "triglycerides": lambda rng, n: rng.lognormal(4.8, 0.55, n).round(),
    "crp": lambda rng, n: rng.lognormal(0.4, 1.1, n).round(2),
    "lipoprotein_a": lambda rng, n: rng.lognormal(3, 1.4, n).round(1),
    "zero_inflated": lambda rng, n: rng.gamma(2, 5, n) * (rng.random(n) < 0.4),
    "mostly_zero": lambda rng, n: rng.lognormal(0, 1, n) * (rng.random(n) < 0.05),
    "count": lambda rng, n: rng.negative_binomial(1, 0.4, n).astype(float),
    "rare_count": lambda rng, n: rng.poisson(0.2, n).astype(float),
    "heavy_tailed": lambda rng, n: rng.standard_t(3, n),
    "integer_change": lambda rng, n: rng.normal(0, 8, n).round(),
    "binary": lambda rng, n: (rng.random(n) < 0.1).astype(float),
}


@pytest.mark.parametrize("trait", REAL_TRAITS)
@pytest.mark.parametrize("sample_count", [100, 500, 5_000])
def test_outliers_accept_real_distributions(rng, trait, sample_count):
    excluded_counts = []
    for _ in range(30):
        values = REAL_TRAITS[trait](rng, sample_count)
        is_outlier = outliers.find_outliers(values)
        assert outliers.find_missing_code(values) is None
        assert not outliers.find_separated_group(values[~is_outlier]).any()
        excluded_counts.append(is_outlier.sum())
    assert np.mean(excluded_counts) < 0.5


@pytest.mark.parametrize(
    "trait, code",
    [
        *(("normal", code) for code in (-9, 99, 999, -9999)),
        *(("triglycerides", code) for code in (-1, -9, 999, 9999)),
        ("crp", -1),
        ("zero_inflated", -1),
        ("count", -9),
        ("binary", -9),
        ("binary", 9),
    ],
)
@pytest.mark.parametrize("code_count", [6, 150])
def test_find_missing_code(rng, trait, code, code_count):
    values = REAL_TRAITS[trait](rng, 500)
    values[:code_count] = code
    assert outliers.find_missing_code(values) == code


def test_find_outliers_in_both_tails(rng):
    values = rng.normal(170, 8, 500)
    values[:3] = [999, 10 * values[1], values[2] / 100]
    assert np.flatnonzero(outliers.find_outliers(values)).tolist() == [0, 1, 2]


def test_find_separated_group_second_unit(rng):
    values = rng.normal(5, 1, 500)
    values[:60] *= 38.67
    assert np.flatnonzero(outliers.find_separated_group(values)).tolist() == [*range(60)]


def test_mask_frequencies_hides_small_counts_and_keeps_the_centring(rng):
    frequency, effect = rng.integers(10, 991, 5_000) / 1_000, rng.standard_normal(5_000)
    masked = rare_alleles.mask_frequencies(frequency, effect, 500)
    is_common = np.abs(frequency - 0.5) < 0.4805
    assert np.minimum(masked, 1 - masked).min() * 1_000 > 20 - 1e-9
    np.testing.assert_array_equal(masked[is_common], frequency[is_common])
    assert masked @ effect == pytest.approx(frequency @ effect, abs=1e-9)


def test_get_reportable_names_omits_a_small_numeric_group():
    covariates = pd.DataFrame({"age": np.arange(100.0), "is_carrier": (np.arange(100) < 3).astype(float)})
    assert design.build_design_matrix(covariates).get_reportable_names() == ["intercept", "age", None]
