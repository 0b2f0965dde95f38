"""Percentiles, intervals and risks of single samples, against simulated truth."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import studies
from admixed_population import AdmixedPopulation, Samples
from scipy import special
from study_individual_results import fit_model, measure_model, score_samples

import hail_xpblup as xp
from hail_xpblup.fitting.options import FitOptions
from hail_xpblup.fitting.pipeline import fit_models
from hail_xpblup.genotypes.packed.encoding import PackedLayout
from hail_xpblup.genotypes.packed.local_store import LocalStore
from hail_xpblup.genotypes.sources.concatenated import ConcatenatedGenotypes
from hail_xpblup.model.directory import read_model_directory, write_model_directory
from hail_xpblup.reporting.page import render_page
from hail_xpblup.scoring import packed
from hail_xpblup.scoring.scores import compute_scores
from hail_xpblup.stats.calibration import ancestry, distribution, risk
from hail_xpblup.stats.lmm.matrix_free import _Sketch

CALIBRATED_FIELDS = ["z_score", "percentile", "lower", "upper", "risk"]


@pytest.fixture(scope="module")
def population():
    return AdmixedPopulation(seed=0, block_count=400, causal_count=60, prevalence=0.2)


@pytest.fixture(scope="module")
def training(population):
    return population.draw_samples(1_500, case_fraction=0.5)


@pytest.fixture(scope="module")
def held_out(population):
    return population.draw_samples(4_000)


@pytest.fixture(scope="module")
def fitted(population, training):
    return fit_model(population, training, "xpblup", 0.2)


@pytest.fixture(scope="module")
def batch(held_out):
    """60 samples that lack 10% of their calls."""
    dosages = held_out.dosages[:, :60]
    return Samples(
        np.where(np.random.default_rng(0).random(dosages.shape) < 0.1, -1, dosages), held_out.table[:60]
    )


def compute_fields(model, genotypes, min_coverage=0.75, **options):
    fields = compute_scores(genotypes, {"model": model}, min_coverage, None, **options).get_fields()
    return pd.DataFrame({name: frame["model"] for name, frame in fields.items() if "model" in frame})


def test_score_is_calibrated_in_every_quintile_after_case_oversampling(
    population, training, held_out, fitted
):
    results = measure_model(fitted, training, held_out, population.draw_samples(100, is_foreign=True))
    # The tolerances allow for the sampling error of 1,500 training samples.
    assert 6 < results["above 90th"] < 14
    assert 90 < results["interval"] < 99
    assert abs(results["risk error"]) < 4
    assert abs(results["without covariates"]) < 4
    assert results["alone - batch"] < 1e-9
    assert results["test outliers"] == 0
    assert results["foreign outliers"] > 90


def test_score_counts_outliers_and_gives_them_an_unbiased_score(population, fitted, capsys):
    foreign = population.draw_samples(60, is_foreign=True)
    scores = compute_scores(foreign.to_genotypes(), {"model": fitted}, 0.75, None)
    scores.report_missing_scores()
    fields, count = scores.get_fields(), scores.count_outliers()["model"]
    assert [fields[name]["model"].isna().sum() for name in CALIBRATED_FIELDS] == [count] * 5
    assert fields["score"]["model"].notna().all()
    assert f"{count} of 60 samples get no z_score" in capsys.readouterr().err


def get_ancestry_shifts(fitted, held_out):
    """Return each model variant's row in the genotypes, and its part of the groups' difference in mean score."""
    rows = fitted.variants["rsid"].str[2:].astype(int).to_numpy() - 1
    is_hispanic = (held_out.table["group"] == "Hispanic").to_numpy()
    first, second = (held_out.dosages[rows][:, mask].mean(axis=1) for mask in (is_hispanic, ~is_hispanic))
    return rows, fitted.variants["effect"].to_numpy() * (first - second)


@pytest.mark.parametrize("is_absent", [True, False])
def test_score_stays_calibrated_without_variants_that_shift_its_mean(fitted, held_out, is_absent):
    rows, shifts = get_ancestry_shifts(fitted, held_out)
    lost = rows[np.argsort(-shifts)[10:200]]
    complete = score_samples(fitted, held_out)
    assert np.sort(shifts)[-200:-10].sum() > complete["score"].std()
    if is_absent:
        genotypes = held_out.to_genotypes().filter_variant_ids([f"rs{row + 1}" for row in lost], keep=False)
    else:
        is_lost = np.isin(np.arange(len(held_out.dosages)), lost)
        genotypes = replace(held_out, dosages=np.where(is_lost[:, None], -1, held_out.dosages)).to_genotypes()
    actual = compute_fields(fitted, genotypes, covariates=held_out.table[["age", "sex"]])
    differences = (actual - complete).groupby(held_out.table["group"]).mean().abs().max()
    assert differences["z_score"] < 0.1
    assert differences["risk"] < 0.015
    assert is_absent or differences["score"] < 0.15 * complete["score"].std()
    assert actual["z_score"].std() == pytest.approx(complete["z_score"].std(), abs=0.08)
    assert (actual["upper"] - actual["lower"]).mean() > (complete["upper"] - complete["lower"]).mean()


def test_score_gives_only_the_score_from_a_small_part_of_the_model(fitted, batch):
    genotypes = batch.to_genotypes().filter_variant_ids([f"rs{row}" for row in range(800)], keep=True)
    actual = compute_fields(fitted, genotypes, min_coverage=0.1)
    assert actual["score"].notna().all()
    assert actual[CALIBRATED_FIELDS].isna().all(axis=None)
    for variants in (fitted.variants[:800], fitted.variants.assign(effect=-fitted.variants["effect"])):
        assert list(compute_fields(replace(fitted, variants=variants), batch.to_genotypes())) == [
            "score",
            "call_rate",
        ]


def test_score_only_gives_the_same_score_and_reads_no_loadings(fitted, held_out, batch, monkeypatch):
    expected = compute_fields(fitted, batch.to_genotypes())[["score", "call_rate"]]
    pd.testing.assert_frame_equal(compute_fields(fitted, batch.to_genotypes(), score_only=True), expected)
    monkeypatch.setattr(
        "hail_xpblup.model.source.collect_ancestry", lambda model: pytest.fail("read the loadings")
    )
    assert list(compute_fields(fitted, held_out.to_genotypes(), score_only=True)) == ["score", "call_rate"]


def test_score_interval_widens_with_distance_from_training(fitted, held_out):
    scores = score_samples(fitted, held_out)
    widths = (
        (scores["upper"] - scores["lower"])
        .groupby(pd.cut(held_out.table["african"], [0, 0.05, 0.45, 0.65]), observed=True)
        .mean()
    )
    assert widths.iloc[0] > widths.iloc[2]


def test_risk_averages_over_the_covariates_that_are_not_given(fitted, held_out):
    table, genotypes = held_out.table, held_out.to_genotypes()
    partial = compute_fields(fitted, genotypes, covariates=table[["age", "group"]].rename(columns=str.upper))[
        "risk"
    ]
    by_sex = [
        compute_fields(fitted, genotypes, covariates=table[["age"]].assign(sex=sex))["risk"]
        for sex in (0.0, 1.0)
    ]
    np.testing.assert_allclose(partial, np.mean(by_sex, axis=0), atol=0.01)
    with_code = table[["age", "sex"]].assign(sex=table["sex"].mask(table.index == "s0", -9))
    assert compute_fields(fitted, genotypes, covariates=with_code)["risk"]["s0"] == pytest.approx(
        partial["s0"]
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: table[["group"]], "None of the covariates"),
        (lambda table: table[["age"]] * 12, "coding and unit"),
        (lambda table: table[["sex"]] + 1, "coding and unit"),
    ],
)
def test_score_rejects_covariates_unlike_those_of_the_fit(fitted, batch, edit, message):
    with pytest.raises(xp.InputError, match=message):
        compute_fields(fitted, batch.to_genotypes(), covariates=edit(batch.table))


def test_score_rejects_a_directory_whose_effects_were_reordered(fitted, batch, tmp_path):
    write_model_directory(fitted, tmp_path / "model", overwrite=False)
    path = tmp_path / "model" / "effects.tsv"
    lines = path.read_text().splitlines(keepends=True)
    header_count = 1 + sum(line.startswith("#") for line in lines)
    path.write_text("".join(lines[:header_count] + lines[header_count:][::-1]))
    with pytest.raises(xp.InputError, match="reordered"):
        compute_fields(read_model_directory(str(tmp_path / "model")), batch.to_genotypes())


def test_score_agrees_between_stored_forms_and_genotype_sources(hl, fitted, batch, tmp_path):
    expected, covariates = score_samples(fitted, batch), batch.table[["age", "sex"]]
    write_model_directory(fitted, tmp_path / "model", overwrite=False)
    stored = read_model_directory(str(tmp_path / "model"))
    pd.testing.assert_frame_equal(
        compute_fields(stored, batch.to_genotypes(), covariates=covariates), expected
    )

    variants = batch.to_genotypes().variants.astype({"position": int})
    study = studies.Study(variants, np.where(batch.dosages < 0, np.nan, batch.dosages).T, covariates)
    mt = study.swap_alleles(variants.index % 2 == 0).to_matrix_table(hl, tmp_path)
    scores = xp.score(mt.GT, stored.to_table(), covariates=[mt.age, mt.sex])
    actual = pd.DataFrame(map(dict, scores.collect())).set_index("s").loc[expected.index]
    np.testing.assert_allclose(actual[list(expected)], expected, atol=1e-6)
    assert hl.eval(scores.n_outliers) == 0


def test_score_of_a_sample_in_mixed_strand_genotypes_is_independent_of_the_batch(fitted, batch):
    genotypes = batch.to_genotypes()
    palindromic_ids = genotypes.variants["rsid"][1::10]
    model_alt = fitted.variants["alt"].mask(fitted.variants["rsid"].isin(palindromic_ids), "T")
    model = replace(fitted, variants=fitted.variants.assign(alt=model_alt))
    genotypes.variants.loc[::3, ["ref", "alt"]] = ["T", "C"]
    genotypes.variants.loc[1::10, ["ref", "alt"]] = ["A", "T"]
    in_batch = compute_fields(model, genotypes)
    assert in_batch["risk"].notna().any()
    for index in np.flatnonzero(in_batch["risk"].notna())[:2]:
        alone = compute_fields(model, genotypes.select_samples(np.array([index])))
        pd.testing.assert_frame_equal(alone, in_batch.iloc[[index]], atol=1e-9)

    # A model without a calibration is still oriented by the batch, even beside one of the same variants.
    metadata = {name: value for name, value in model.metadata.items() if name != "calibration"}
    models = {"calibrated": model, "other": replace(model, metadata=metadata)}
    counts = compute_scores(genotypes, models, 0.75, None).variants
    assert counts["calibrated"]["ambiguous"] == (model_alt == "T").sum() > counts["other"]["ambiguous"]


def test_score_of_a_sample_that_one_file_lacks_is_independent_of_the_batch(fitted, batch):
    genotypes, ids = batch.to_genotypes(), [f"rs{row}" for row in range(1_901, 2_001)]
    first, second = (genotypes.filter_variant_ids(ids, keep=keep) for keep in (False, True))
    parts = [first, second.select_samples(np.arange(5, 60))]
    combined = ConcatenatedGenotypes.from_parts(parts, ["autosomes", "chrX"], None)
    alone = compute_fields(fitted, combined.select_samples(np.array([0])))
    assert alone.notna().all(axis=None)
    pd.testing.assert_frame_equal(alone, compute_fields(fitted, combined)[:1], atol=1e-9)


def test_flag_outliers_is_not_cancelled_by_the_low_distances_of_imputed_dosages():
    space = ancestry.AncestrySpace(1_000, np.array([0.16]), np.zeros((1, 1)), 0.0, 0.005)
    coordinates = np.array([[0.0], [1.0]])
    distances = space.compute_explained_distances(coordinates) - 0.06
    assert space.flag_outliers(coordinates, distances, np.ones(2)).tolist() == [False, True]


def test_xpbayes_target_calibrates_and_reports_the_target_samples(population, held_out, tmp_path):
    others, target = held_out.dosages[:, :600], population.draw_samples(1_400, is_foreign=True)
    table = pd.concat([held_out.table[:600], target.table[:400].rename(index="target_{}".format)])
    genotypes = Samples(np.hstack([others, target.dosages[:, :400]]), table).to_genotypes()
    path, variants = tmp_path / "published.txt", genotypes.variants
    weights = np.random.default_rng(0).normal(size=len(variants))
    columns = {"rsID": variants["rsid"], "effect_allele": "G", "other_allele": "A", "effect_weight": weights}
    pd.DataFrame(columns).to_csv(path, sep="\t", index=False)
    arguments = {"target": list(table.index[600:]), "scores": [str(path)], "n_chains": 2}
    model = fit_models(table["liability"], genotypes, FitOptions.from_arguments(arguments, is_bayes=True))[""]

    z_scores = score_samples(model, Samples(target.dosages[:, 400:], target.table[400:]))["z_score"]
    assert z_scores.notna().all()
    assert (z_scores.mean(), z_scores.std()) == pytest.approx((0, 1), abs=0.15)
    assert score_samples(model, held_out)["z_score"].isna().mean() > 0.9
    text = re.sub(r"(<[^>]*>)+", "|", render_page(model.metadata, model.variants).partition("<script")[0])
    assert "target group of 400 training samples" in text
    assert "|other_samples|–|" in text
    assert f"|published|{model.metadata['scores'][0]['weight']:.3f}|" in text


def test_estimate_held_out_scores_matches_exact_leave_one_out():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(400, 600)) / np.sqrt(600)
    grm, y = z @ z.T, z @ rng.normal(size=600) + rng.normal(size=400)
    eigenvalues, vectors = np.linalg.eigh(grm)
    grid = (
        np.geomspace(0.1, 10, 200)[:, None] * eigenvalues + 1
    )  # maximum likelihood, over the variance ratio
    scales = np.mean((y @ vectors) ** 2 / grid, axis=1)
    best = np.argmin(np.log(scales) + np.log(grid).mean(axis=1))
    inverse = vectors / (scales[best] * grid[best]) @ vectors.T
    py = inverse @ y
    actual, error_variance = distribution.estimate_held_out_scores(
        y - scales[best] * py, py, scales[best], np.diag(grm), 0, 0
    )
    expected = y - py / np.diag(inverse)
    assert np.std(actual - expected) < 0.1 * np.std(expected)
    assert error_variance == pytest.approx(np.mean(1 / np.diag(inverse)) - scales[best], rel=0.03)


def test_percentiles_are_uniform_for_a_score_with_a_major_locus():
    rng = np.random.default_rng(0)
    training, new = 3 * rng.binomial(2, 0.15, (2, 5_000)) + rng.normal(size=(2, 5_000))
    fit = distribution.fit_score_distribution(training, np.empty((5_000, 0)), np.ones(5_000))
    percentiles = fit.compute_percentiles((new - training.mean()) / training.std())
    np.testing.assert_allclose(np.percentile(percentiles, [10, 50, 70, 90]), [10, 50, 70, 90], atol=2)


@pytest.mark.parametrize(("group_size", "expected_count"), [(0, 0), (10, 0), (40, 1)])
def test_find_components_omits_ld_and_small_groups(group_size, expected_count):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(300, 1_000))
    z[:, :100] = z[:, :1]  # a long region of LD
    z[:group_size] += rng.normal(size=1_000)
    z -= z.mean(axis=0)
    components = ancestry.find_components(_Sketch(z), [_Sketch(z[:, :500]), _Sketch(z[:, 500:])])
    assert components.shape[1] == expected_count


def test_distance_terms_agree_between_calls_and_dosages(batch):
    dosages = batch.dosages[:50]
    frequency = np.linspace(0.1, 0.9, 50)[:, None]
    terms = ((dosages - 2 * frequency) ** 2 - (dosages == 1)) / (4 * frequency * (1 - frequency))
    expected = np.mean(terms, axis=0, where=dosages >= 0)
    as_bytes = LocalStore(
        np.where(dosages < 0, 255, 127 * dosages.astype(int)).astype(np.uint8), PackedLayout(60, 8)
    )
    for store in (replace(batch, dosages=dosages).to_genotypes().store, as_bytes):
        np.testing.assert_allclose(
            packed.compute_mean_terms(store, ancestry.build_distance_terms(frequency[:, 0])),
            expected,
            atol=1e-9,
        )


def test_fit_risk_model_recovers_levels_and_stores_no_small_group():
    rng = np.random.default_rng(0)
    score, site = rng.normal(size=(8_000, 1)), rng.choice(["1", "2", "3"], 8_000).astype(object)
    site[:5] = "rare"
    index = np.arange(8_000)
    flags = {"first": index < 4_000, "second": index >= 3_990, "few": index < 19}
    covariates = pd.DataFrame(flags, dtype=float).assign(site=site)
    expected = special.expit(-2 + score[:, 0] + (site == "3"))
    y = (rng.random(8_000) < expected).astype(float)
    model, _ = risk.fit_risk_model(score, covariates, y, y.mean())
    assert [effect.name for effect in model.covariates] == ["first", "second", "site"]
    assert sorted(model.covariates[2].levels) == ["1", "2", "3"]
    assert model.covariance[1, 2] == 0  # 10 samples have both
    site_terms = model.covariates[2].compute_terms(pd.to_numeric(covariates["site"], errors="coerce"))
    terms = np.column_stack([np.full((8_000, 2), np.nan), site_terms])
    assert np.abs(model.predict(score, terms, np.zeros(8_000)) - expected).mean() < 0.02


def test_fit_stores_no_effect_of_a_component_of_a_few_samples(population, training):
    foreign = population.draw_samples(3, is_foreign=True)
    table = pd.concat([training.table[:300], foreign.table.rename(index="foreign_{}".format)])
    # Reversing the alleles puts the three samples far from all others.
    samples = Samples(np.hstack([training.dosages[:, :300], 2 - foreign.dosages]), table)
    model = fit_model(population, samples, "xpblup", None)
    stored_count = sum(name.startswith("pc") for name in model.metadata["fixed_effects"])
    assert stored_count == model.metadata["sample_qc"]["n_pcs"] - 1
    # The loadings of such a component would be the three samples' genotypes.
    scores = compute_scores(samples.to_genotypes(), {"model": model}, 0.75, None)
    squares = scores.ancestry_coordinates["model"] ** 2
    assert (squares[-3:].sum() / squares.sum()).max() < 0.25


def test_score_of_a_model_without_effects_has_an_interval_and_no_percentile(held_out):
    samples = Samples(held_out.dosages[:500, :200], held_out.table[:200])
    dosages = samples.dosages - samples.dosages.mean(axis=1, keepdims=True)
    y = pd.Series(
        np.linalg.eigh(dosages.T @ dosages)[1][:, 1], samples.table.index
    )  # the least heritable trait
    model = fit_models(y, samples.to_genotypes(), FitOptions())[""]
    actual = compute_fields(model, samples.to_genotypes())
    assert not actual["score"].any()
    assert actual["percentile"].isna().all()
    assert (actual["lower"] < 0).all() and (actual["upper"] > 0).all()
