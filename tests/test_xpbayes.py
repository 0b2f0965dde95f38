"""XP-Bayes through its public function, against simulated truth."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import studies
from scipy import stats
from test_mixture import simulate_linked_calls

import hail_xpblup as xp
from hail_xpblup.runtime import conversion
from hail_xpblup.stats.mixture import sampler

N_TRAINING, N_GWAS, BLOCK_SIZES = 400, 8_000, [25] * 60


@dataclass
class Simulation:
    training: studies.Study
    test: studies.Study
    reference: studies.Study
    effects: np.ndarray
    z: np.ndarray
    path: str

    def compute_accuracy(self, model):
        """Return the score's correlation with the test samples' genetic values, and the slope."""
        score = self.test.dosages @ np.nan_to_num(studies.get_effects(model, self.test))
        regression = stats.linregress(score, self.test.dosages @ self.effects)
        return regression.rvalue, regression.slope

    def create_sumstats(self, hl, z=None, rows=slice(None), **fields):
        z = self.z if z is None else z
        frame = self.training.variants.assign(beta=z / 50, standard_error=1 / 50, **fields)
        ht = conversion.convert_to_hail(frame.assign(p_value=2 * stats.norm.sf(np.abs(z)))[rows])
        ht = ht.annotate(locus=hl.locus(ht.contig, ht.position), alleles=[ht.ref, ht.alt])
        return ht.drop("contig", "position", "ref", "alt")


def compute_z_scores(calls, y):
    return np.sqrt(len(y)) * np.array([np.corrcoef(row, y)[0, 1] for row in calls])


@pytest.fixture(scope="module")
def simulation(hl, tmp_path_factory):
    """Sixty causal variants, most too weak for the cohort alone. The GWAS's population has longer LD."""
    rng, m = np.random.default_rng(0), sum(BLOCK_SIZES)
    variants = (
        studies.simulate_study(20, m).variants.drop(columns="c1").assign(position=20_000 * (1 + np.arange(m)))
    )
    effects = np.zeros(m)
    effects[rng.choice(m, 60, replace=False)] = rng.normal(0, 0.12, 60)

    def simulate_samples(n, keep):
        calls, age = simulate_linked_calls(rng, n, BLOCK_SIZES, keep), rng.normal(50, 10, n)
        y = effects @ calls + 0.05 * age + rng.normal(0, 0.8, n)
        return studies.Study(
            variants, calls.T.astype(float), pd.DataFrame({"y": y, "age": age}, map(str, range(n)))
        )

    training, test, reference, auxiliary = map(
        simulate_samples, (N_TRAINING, 2_000, 300, N_GWAS), (0.7, 0.7, 0.9, 0.9)
    )
    training.dosages[rng.random(training.dosages.shape) < 0.01] = np.nan
    path = training.write_plink(tmp_path_factory.mktemp("bayes") / "training")
    return Simulation(
        training, test, reference, effects, compute_z_scores(auxiliary.dosages.T, auxiliary.samples.y), path
    )


def fit_model(simulation, method=None, **options):
    samples = simulation.training.samples
    return (method or xp.xpbayes)(samples.y, simulation.path, [samples.age], **options)


@pytest.fixture(scope="module")
def reference_path(simulation, tmp_path_factory):
    """Return an LD reference with half its alleles swapped, a tenth of its variants absent, and shuffled."""
    rng = np.random.default_rng(1)
    m = len(simulation.z)
    reference = simulation.reference.swap_alleles(rng.random(m) < 0.5).select(
        variants=rng.permutation(m)[: 9 * m // 10]
    )
    return reference.write_plink(tmp_path_factory.mktemp("bayes") / "reference")


@pytest.fixture(scope="module")
def model_with_ld(hl, simulation, reference_path):
    return fit_model(simulation, sumstats=simulation.create_sumstats(hl), ld_reference=reference_path).cache()


@pytest.fixture(scope="module")
def cohort_only_accuracy(simulation):
    return simulation.compute_accuracy(fit_model(simulation))[0]


def test_xpbayes_accuracy_increases_with_each_input(hl, simulation, model_with_ld, cohort_only_accuracy):
    ss = simulation.create_sumstats(hl)
    unsigned = fit_model(simulation, sumstats=ss.drop("beta", "standard_error"))
    p_values, signed, with_ld = (
        simulation.compute_accuracy(model)[0]
        for model in (unsigned, fit_model(simulation, sumstats=ss), model_with_ld)
    )
    assert cohort_only_accuracy + 0.05 < p_values < signed - 0.03
    assert signed < with_ld + 0.01
    assert with_ld > simulation.compute_accuracy(fit_model(simulation, xp.xpblup, sumstats=ss))[0] + 0.1
    assert simulation.compute_accuracy(model_with_ld)[1] == pytest.approx(1, abs=0.15)
    assert hl.eval(unsigned.overlap.c1.checked) is False


@pytest.mark.end_to_end
def test_xpbayes_globals_match_simulated_truth(hl, simulation, model_with_ld):
    metadata, genetic = hl.eval(model_with_ld.globals), np.var(simulation.test.dosages @ simulation.effects)
    study = metadata.mixture.studies.c1
    assert metadata.method == "xpbayes"
    assert metadata.heritability.total.estimate == pytest.approx(genetic / (genetic + 0.64), abs=0.12)
    assert metadata.fixed_effects.age.estimate == pytest.approx(
        0.05, abs=3 * metadata.fixed_effects.age.standard_error
    )
    assert metadata.fixed_effects.age.standard_error == pytest.approx(0.8 / 10 / N_TRAINING**0.5, rel=0.25)
    assert study.effect_correlation.estimate > 0.7
    assert study.shared_heritability.estimate > 0.7
    assert study.ld_reference.n_variants == 9 * len(simulation.z) // 10
    assert study.ld_reference.mismatch < 0.1
    assert metadata.convergence.score_error <= 0.01
    assert metadata.overlap.c1.checked and not metadata.overlap.c1.detected
    assert model_with_ld.all(
        hl.abs(model_with_ld.effect - model_with_ld.class_effects.all - model_with_ld.class_effects.c1) < 1e-9
    )


def test_xpbayes_inclusion_probability_identifies_large_effects(simulation, model_with_ld):
    large = fit_model(simulation, seed=1)
    inclusion = studies.get_effects(large.annotate(effect=large.inclusion_probability), simulation.training)
    assert ((inclusion >= 0) & (inclusion <= 1)).all()
    assert inclusion[np.abs(simulation.effects) > 0.2].mean() > 5 * inclusion[simulation.effects == 0].mean()


def test_xpbayes_seed_determines_result_for_any_thread_count(simulation, monkeypatch):
    first = studies.get_effects(fit_model(simulation, n_chains=2, seed=5), simulation.training)
    other = studies.get_effects(fit_model(simulation, n_chains=2, seed=6), simulation.training)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    np.testing.assert_array_equal(
        studies.get_effects(fit_model(simulation, n_chains=2, seed=5), simulation.training), first
    )
    assert 0.9 < np.corrcoef(first, other)[0, 1] < 1


def test_xpbayes_weights_each_gwas_by_relevance(
    hl, simulation, reference_path, model_with_ld, cohort_only_accuracy
):
    irrelevant = simulation.create_sumstats(hl, np.roll(simulation.z, 700))
    assert (
        simulation.compute_accuracy(fit_model(simulation, sumstats=irrelevant, ld_reference=reference_path))[
            0
        ]
        > cohort_only_accuracy - 0.03
    )
    # The useful one has reversed signs, lacks some variants, and has fewer samples at others.
    rng = np.random.default_rng(2)
    relative_sample_size = np.where(rng.random(len(simulation.z)) < 0.1, 0.5, 1.0)
    z = -np.sqrt(relative_sample_size) * simulation.z + np.sqrt(
        1 - relative_sample_size
    ) * rng.standard_normal(len(relative_sample_size))
    useful = simulation.create_sumstats(hl, z, rng.random(len(z)) < 0.95, n=N_GWAS * relative_sample_size)
    both = fit_model(
        simulation, sumstats={"other": irrelevant, "same": useful}, ld_reference={"same": reference_path}
    )
    actual = hl.eval(both.mixture.studies)
    assert simulation.compute_accuracy(both)[0] > simulation.compute_accuracy(model_with_ld)[0] - 0.06
    assert actual.same.effect_correlation.estimate < -0.7
    assert actual.other.shared_heritability.estimate < 0.15
    assert actual.other.trust < 0.5 < 0.99 < actual.same.trust


def test_xpbayes_tolerates_sign_errors_and_mismatched_reference(hl, simulation, model_with_ld, tmp_path):
    rng = np.random.default_rng(3)
    shuffled = replace(simulation.reference, dosages=np.roll(simulation.reference.dosages, 12, axis=1))
    z = np.where(rng.random(len(simulation.z)) < 0.05, -simulation.z, simulation.z)
    model = fit_model(
        simulation,
        sumstats=simulation.create_sumstats(hl, z),
        ld_reference=shuffled.write_plink(tmp_path / "wrong"),
    )
    assert simulation.compute_accuracy(model)[0] > simulation.compute_accuracy(model_with_ld)[0] - 0.12


def test_fits_and_expected_accuracy_reject_gwas_of_the_cohort_alone(hl, simulation):
    samples, calls = simulation.training.samples, np.nan_to_num(simulation.training.dosages, nan=0.8).T
    noise = np.sqrt(0.05) * np.random.default_rng(4).standard_normal(len(calls))
    # Without the adjustment for age, the GWAS shares less of the fit's noise, and that part is subtracted.
    unadjusted = simulation.create_sumstats(hl, np.sqrt(0.95) * compute_z_scores(calls, samples.y) + noise)
    actual, expected = (
        hl.eval(model.heritability.total.estimate)
        for model in (fit_model(simulation, sumstats=unadjusted), fit_model(simulation))
    )
    assert actual == pytest.approx(expected, abs=0.05)

    z = np.sqrt(0.95) * compute_z_scores(calls, samples.y - 0.05 * samples.age) + noise
    ss = simulation.create_sumstats(hl, z)
    for method in (xp.xpblup, xp.xpbayes, xp.expected_accuracy):
        with pytest.raises(xp.InputError, match="allow_overlap"):
            fit_model(simulation, method, sumstats=ss)
    model = fit_model(simulation, xp.xpblup, sumstats=ss, allow_overlap=True)
    assert hl.eval(model.overlap.c1.detected)


def test_xpbayes_risks_are_calibrated_on_dosages(hl, simulation, tmp_path):
    def get_case_status(study):
        return (study.samples.y - 0.05 * study.samples.age).pipe(
            lambda y: (y > y.quantile(0.7)).astype(float)
        )

    mt = simulation.training.to_matrix_table(hl, tmp_path)
    dosage = 0.9 * mt.GT.n_alt_alleles() + 0.1
    model = xp.xpbayes(
        get_case_status(simulation.training),
        dosage,
        sumstats=simulation.create_sumstats(hl),
        prevalence=0.3,
        pcs=2,
    )
    test = replace(simulation.test, dosages=np.round(simulation.test.dosages))
    risk = xp.score(test.write_plink(tmp_path / "test"), model).to_pandas().set_index("s").risk.astype(float)
    line = stats.linregress(risk[test.samples.index], get_case_status(test))
    assert line.rvalue > 0.3
    assert line.slope == pytest.approx(1, abs=0.3)
    assert risk.mean() == pytest.approx(0.3, abs=0.03)


def test_xpbayes_raises_if_chains_do_not_converge(simulation, monkeypatch):
    monkeypatch.setattr(sampler, "_MAX_SCORE_ERROR", 0.001)
    noise = pd.Series(np.random.default_rng(0).standard_normal(N_TRAINING), simulation.training.samples.index)
    with pytest.raises(xp.ConvergenceError, match="max_iterations"):
        xp.xpbayes(simulation.training.samples.y + noise, simulation.path, n_chains=2, max_iterations=1)


def test_xpbayes_rejects_invalid_arguments(hl, simulation, reference_path, tmp_path):
    ss, variants = simulation.create_sumstats(hl), simulation.reference.variants
    small_reference = simulation.reference.select(samples=slice(30)).write_plink(tmp_path / "few")
    unmatched_reference = replace(
        simulation.reference, variants=variants.assign(position=variants.position + 1, rsid=".")
    )
    for options, message in [
        ({"ld_reference": reference_path}, "Give sumstats too"),
        ({"sumstats": ss, "ld_reference": {"eur": reference_path}}, "keyed by the names"),
        ({"sumstats": ss, "ld_reference": small_reference}, "at least 50"),
        (
            {"sumstats": ss, "ld_reference": unmatched_reference.write_plink(tmp_path / "elsewhere")},
            "LD reference",
        ),
        ({"n_chains": 1}, "n_chains"),
        ({"max_iterations": 0}, "max_iterations"),
    ]:
        with pytest.raises(xp.InputError, match=message):
            fit_model(simulation, **options)
