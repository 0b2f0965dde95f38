"""Cross-validation, tiers, several studies and traits, fixed genetic effects and binary traits."""

import numpy as np
import pandas as pd
import pytest
import studies
import textbook
from scipy import stats
from studies import assert_close, get_effects, get_scores

import hail_xpblup as xp
from hail_xpblup.stats import liability
from hail_xpblup.stats.lmm import cross_validation, dense, folds, matrix_free

TOLERANCE = 5e-4


def compute_grm(dosages):
    z = textbook.standardize_dosages(dosages, textbook.compute_allele_frequencies(dosages))
    return (z @ z.T / z.shape[1]).astype(np.float32)


@pytest.fixture(scope="module")
def gwas(study):
    """Return a GWAS with p from 1e-30 to 1e-9 in C1, and uniform p-values elsewhere."""
    rng, c1 = np.random.default_rng(0), study.variants.c1
    p = np.where(c1, 10 ** rng.uniform(-30, -9, len(c1)), rng.random(len(c1)))
    return study.variants[["rsid"]].assign(p_value=p, beta=rng.standard_normal(len(c1)))


def predict_by_refitting(grms, y, x, fold):
    """Return held-out predictions from a separate textbook fit for each fold."""
    predictions = np.empty(len(y))
    for k in np.unique(fold):
        train, test = fold != k, fold == k
        training_grms = [grm[np.ix_(train, train)].astype(float) for grm in grms]
        variances = textbook.fit_reml(training_grms, y[train], x[train])
        py = textbook.compute_v_and_p(variances, training_grms, x[train])[1] @ y[train]
        predictions[test] = sum(
            v * grm[np.ix_(test, train)] @ py for v, grm in zip(variances, grms, strict=False)
        )
    return predictions


def test_cross_validate_matches_refitting(hl, study, plink, gwas):
    curve = xp.cross_validate(
        study.samples.y,
        plink,
        [study.samples.age],
        sumstats=hl.Table.from_pandas(gwas),
        p_thresholds=[1e-40, 5e-8, 0.3],
    )
    kept = textbook.compute_qc_mask(study.dosages)
    full_grm, y = compute_grm(study.dosages[:, kept]), study.samples.y.values
    x, fold = (
        np.column_stack([np.ones(len(y)), study.samples.age]),
        folds.assign_family_folds(folds.find_families(full_grm), 10, 0),
    )
    for row in curve.collect():
        c1 = kept & (gwas.p_value < row.threshold)
        grms = [full_grm, compute_grm(study.dosages[:, c1])] if c1.any() else [full_grm]
        expected = predict_by_refitting(grms, y, x, fold)
        adjusted = [v - x @ np.linalg.lstsq(x, v, rcond=None)[0] for v in (expected, y)]
        assert (row.n_variants, row.correlation) == (
            c1.sum(),
            pytest.approx(np.corrcoef(adjusted)[0, 1], abs=0.005),
        )
        assert np.corrcoef(cross_validation.predict_held_out(grms, y, x, fold)[0], expected)[0, 1] > 0.999
    assert hl.eval(curve.best) == 5e-8


def test_xpblup_selects_threshold_by_cross_validation(hl, study, plink, gwas, reference):
    model = xp.xpblup(
        study.samples.y,
        plink,
        study.samples[["age", "sex"]],
        sumstats=hl.Table.from_pandas(gwas),
        p_threshold=[5e-8, 0.5],
    )
    assert hl.eval((model.cross_validation.best, model.classes.c1.rule)) == (5e-8, "p < 5e-08")
    assert_close(get_effects(model, study), reference.effects, TOLERANCE)


def test_assign_family_folds_groups_relatives_but_not_populations():
    rng = np.random.default_rng(0)
    f = rng.uniform(0.2, 0.8, 3_000)
    populations = np.clip(f + rng.normal(0, 0.18, (2, len(f))), 0.02, 0.98)
    parents = rng.binomial(2, populations[(np.arange(300) < 60).astype(int)])
    # Ten couples have two children each.
    couples = np.repeat(np.arange(50, 70).reshape(10, 2), 2, axis=0)
    children = rng.binomial(1, parents[couples] / 2).sum(axis=1)
    family = folds.find_families(compute_grm(np.vstack([parents, children]).astype(float)))
    assert len(np.unique(family)) == 280 + 10
    fold = folds.assign_family_folds(family, 10, seed=1)
    np.testing.assert_array_equal(fold[couples], np.tile(fold[300:, None], 2))
    assert np.bincount(fold).tolist() == [32] * 10


@pytest.mark.parametrize("tier_by", ["p_value", "variance"])
def test_xpblup_tiers_match_textbook(hl, study, plink, gwas, tier_by):
    f, c1 = textbook.compute_allele_frequencies(study.dosages), study.variants.c1.values
    importance = -np.log(gwas.p_value) if tier_by == "p_value" else gwas.beta**2 * f * (1 - f)
    top = c1 & (importance.values >= np.sort(importance[c1])[-7])
    model = xp.xpblup(study.samples.y, plink, sumstats=hl.Table.from_pandas(gwas), tiers=2, tier_by=tier_by)
    assert hl.eval(model.class_sizes)["c1_tier2"] == 7
    assert_close(
        get_effects(model, study),
        textbook.fit_xpblup(study.dosages, study.samples.y.values, [], [c1, top]).effects,
        TOLERANCE,
    )


def test_xpblup_uses_samples_and_sumstats_per_trait(hl, study, plink, gwas):
    other = gwas.assign(p_value=np.where(np.arange(len(gwas)) % 30 == 5, 1e-9, 0.5))
    tables = [hl.Table.from_pandas(frame) for frame in (gwas, other)]
    masks = [(frame.p_value < 5e-8).values for frame in (gwas, other)]
    y = study.samples.y
    models = xp.xpblup(
        {"early": y[:170], "late": y[40:]},
        plink,
        sumstats={"early": tables[0], "late": {"eur": tables[0], "eas": tables[1]}},
    )
    for name, sample_slice, classes in (
        ("early", slice(0, 170), masks[:1]),
        ("late", slice(40, None), masks),
    ):
        expected = textbook.fit_xpblup(
            study.dosages[sample_slice], y.values[sample_slice], [], classes, cohort=study.dosages
        )
        assert_close(get_effects(models[name], study), expected.effects, TOLERANCE)
    assert list(models["late"].class_effects) == ["all", "eur", "eas"]


def test_xpblup_folds_fixed_variants_and_scores_into_effects(hl, study, plink):
    weights = np.where(study.variants.c1, np.random.default_rng(0).standard_normal(400), 0)
    swapped = study.swap_alleles().variants.assign(effect=-weights)[study.variants.c1]
    existing = hl.Table.from_pandas(
        swapped[["rsid", "effect"]].assign(alleles=swapped[["ref", "alt"]].values.tolist())
    )
    model = xp.xpblup(
        study.samples.y[5:], xp.prepare(plink), fixed_variants=["rs5"], fixed_scores={"eur": existing}
    )

    centred = np.nan_to_num(study.dosages - 2 * textbook.compute_allele_frequencies(study.dosages))[5:]
    expected = textbook.fit_xpblup(
        study.dosages[5:], study.samples.y.values[5:], [centred[:, 4], centred @ weights], [], study.dosages
    )
    total = (
        expected.effects
        + expected.fixed_effects[1] * (np.arange(400) == 4)
        + expected.fixed_effects[2] * weights
    )
    assert_close(get_effects(model, study), total, TOLERANCE)
    assert hl.eval(model.fixed_effects["score.eur"].estimate) == pytest.approx(
        expected.fixed_effects[2], abs=1e-4
    )
    assert hl.eval(model.people.dropped)["missing_phenotype"] is None  # five samples are too few to report


def test_gblup_reports_ancestry_fraction_of_score(hl, tmp_path):
    rng, study = np.random.default_rng(0), studies.simulate_study(n=300, m=2_000, missing=0)
    group = np.arange(300) % 2
    study.dosages = rng.binomial(2, np.clip(0.5 + rng.normal(0, 0.1, (2, 2_000)), 0.05, 0.95)[group]).astype(
        float
    )
    cohort, noise = xp.prepare(study.write_plink(tmp_path / "two")), rng.standard_normal(300)
    genetic = study.dosages @ rng.normal(0, 0.05, 2_000)
    within = genetic - np.array([genetic[group == 0].mean(), genetic[group == 1].mean()])[group]
    y = pd.DataFrame(
        {"stratified": 3 * group + noise, "unstratified": within + 0.3 * noise}, study.samples.index
    )
    actual = {name: hl.eval(model.ancestry.score_share) for name, model in xp.gblup(y, cohort, pcs=0).items()}
    z = textbook.standardize_dosages(study.dosages, textbook.compute_allele_frequencies(study.dosages))
    scores = textbook.fit_xpblup(study.dosages, y.stratified.values, [], []).compute_scores(study.dosages)
    expected = np.sum((scores @ np.linalg.svd(z, full_matrices=False)[0][:, :10]) ** 2) / np.sum(scores**2)
    assert actual["stratified"] == pytest.approx(expected, abs=0.02)
    assert expected > 0.7
    assert actual["unstratified"] < 0.15


def simulate_case_control(rng, effects, n, prevalence, covariate_effect=0.0):
    """Sample equal numbers of cases and controls, with genotypes that are normal given the genetic value."""
    size = np.linalg.norm(effects)
    genetic, age = rng.normal(0, size, int(n / prevalence)), rng.standard_normal(int(n / prevalence))
    score = genetic + covariate_effect * age + rng.normal(0, np.sqrt(0.5 - covariate_effect**2), len(age))
    is_case = score > stats.norm.isf(prevalence)
    selected_indices = np.concatenate([np.flatnonzero(is_case)[: n // 2], np.flatnonzero(~is_case)[: n // 2]])
    z = rng.standard_normal((len(selected_indices), len(effects)), np.float32)
    z += np.outer(genetic[selected_indices] - z @ effects, effects / size**2)
    return (
        (z - z.mean(axis=0)) / z.std(axis=0),
        is_case[selected_indices].astype(float),
        age[selected_indices],
    )


@pytest.mark.parametrize("covariate_effect", [0, 0.3])
def test_estimate_liability_heritability_with_oversampled_cases(covariate_effect):
    rng, results = np.random.default_rng(0), []
    for seed in range(100):
        effects = rng.standard_normal(2_000)
        z, y, age = simulate_case_control(
            rng, effects * np.sqrt(0.5) / np.linalg.norm(effects), 500, 0.01, covariate_effect
        )
        grm, x = z @ z.T / z.shape[1], np.column_stack([np.ones(len(y)), age])
        results.append(liability.estimate_liability_heritability([grm.dot], [np.diag(grm)], y, x, 0.01, seed))
    estimates, errors = np.transpose(results)
    assert estimates.mean() == pytest.approx(0.5, abs=0.05)
    assert 0.90 <= np.mean(np.abs(estimates - 0.5) < 1.96 * errors) <= 0.99


def test_predict_held_out_agrees_between_solvers():
    from test_reml import DenseOperator, simulate_problem

    zs, grms, y, _ = simulate_problem(0)
    variances, residual, fold = (
        np.array([0.3, 0.2, 0.1, 0.4]),
        y - y.mean(),
        folds.assign_random_folds(len(y), 0),
    )
    v = sum(variance * grm for variance, grm in zip(variances, [*grms, np.eye(len(y))], strict=True))
    test, train = fold == 3, fold != 3
    expected = v[np.ix_(test, train)] @ np.linalg.solve(v[np.ix_(train, train)], residual[train])
    for matrices in (
        dense.build_reml_stages(grms)[0],
        matrix_free.build_reml_stages([DenseOperator(z) for z in zs], 0)[-1],
    ):
        assert_close(matrices.predict_held_out(variances, residual, fold)[test], expected, 5e-3)


def test_gblup_risks_are_calibrated_in_population(hl, tmp_path):
    rng, study = np.random.default_rng(0), studies.simulate_study(n=30_000, m=100, missing=0)
    genetic = np.nan_to_num(study.dosages[:, 3:]) @ rng.standard_normal(97)
    is_case = 0.7 * stats.zscore(genetic) + rng.normal(0, 0.51**0.5, 30_000) > stats.norm.isf(0.05)
    train = np.concatenate([np.flatnonzero(is_case[:20_000] == status)[:700] for status in (True, False)])
    y = pd.Series(1 + is_case, study.samples.index)  # PLINK's coding
    model = xp.gblup(y, study.select(train).write_plink(tmp_path / "train"), prevalence=0.05)
    assert hl.eval(model.liability.heritability.estimate) == pytest.approx(0.49, abs=0.12)

    test = study.select(slice(20_000, None))
    scores = xp.score(test.write_plink(tmp_path / "test"), model)
    risk, outcome = get_scores(scores.select(score=scores.risk), test), is_case[20_000:]
    for group in (risk < np.median(risk), risk > np.quantile(risk, 0.9), risk >= 0):
        assert risk[group].mean() == pytest.approx(outcome[group].mean(), rel=0.15, abs=0.003)
    with pytest.raises(xp.InputError, match="prevalence"):
        xp.gblup(study.samples.y, tmp_path / "train", prevalence=0.05)
