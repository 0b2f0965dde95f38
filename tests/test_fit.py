"""Test fits through Hail, against the textbook implementation and by invariance properties."""

import os
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import textbook
from studies import assert_close, get_effects, get_scores, get_variances

import hail_xpblup as xp
from hail_xpblup.runtime import scratch

TOLERANCE = 2e-4


def get_c1_class(study):
    return {"c1": study.variants.rsid[study.variants.c1]}


def fit_xpblup(study, x, **options):
    options.setdefault("classes", get_c1_class(study))
    return xp.xpblup(study.samples.y, x, study.samples[["age", "sex"]], **options)


def list_scratch_files():
    return {
        path
        for path in Path(scratch.create_path().removeprefix("file://")).parent.rglob("*")
        if path.is_file()
    }


@pytest.mark.end_to_end
def test_xpblup_matches_textbook(hl, study, mt, model, reference):
    assert_close(get_variances(hl, model), reference.variances, TOLERANCE)
    assert_close(get_effects(model, study), reference.effects, TOLERANCE)
    assert_close(
        get_scores(xp.score(mt.GT, model), study), reference.compute_scores(study.dosages), TOLERANCE
    )

    metadata = hl.eval(model.globals)
    assert list(metadata.fixed_effects) == ["intercept", "age", "sex"]
    assert_close(
        [effect.estimate for effect in metadata.fixed_effects.values()], reference.fixed_effects, TOLERANCE
    )
    assert metadata.heritability.total.estimate == pytest.approx(
        1 - reference.variances[-1] / reference.variances.sum(), abs=1e-3
    )
    assert metadata.variants.n_used == np.isfinite(reference.effects).sum()
    assert (metadata.variants.dropped["low_frequency"], metadata.variants.dropped["low_call_rate"]) == (1, 1)
    assert sum(metadata.variants.dropped.values()) == 2
    assert (metadata.trait, list(model.key)) == ("y", ["locus", "alleles"])
    assert model.all(hl.abs(model.effect - model.class_effects.all - model.class_effects.c1) < 1e-12)
    text = hl.eval(hl.json(model.globals))
    assert not any(f'"{s}"' in text for s in study.samples.index)


def test_xpblup_model_scores_with_one_hail_aggregation(hl, study, mt, model, reference):
    weight = model[mt.row_key]
    aggregated = mt.annotate_cols(
        score=hl.agg.sum(weight.effect * (mt.GT.n_alt_alleles() - 2 * weight.allele_frequency))
    )
    assert_close(get_scores(aggregated.cols(), study), reference.compute_scores(study.dosages), TOLERANCE)


def test_gblup_with_principal_components(study, plink):
    kept = textbook.compute_qc_mask(study.dosages)
    z = textbook.standardize_dosages(
        study.dosages[:, kept], textbook.compute_allele_frequencies(study.dosages[:, kept])
    )
    expected = textbook.fit_xpblup(study.dosages, study.samples.y.values, np.linalg.svd(z)[0][:, :2].T, [])
    assert_close(get_effects(xp.gblup(study.samples.y, plink, pcs=2), study), expected.effects, 1e-3)


def test_xpblup_is_invariant_to_sample_order_allele_swaps_and_partitions(
    hl, study, plink, reference, tmp_path
):
    rng = np.random.default_rng(1)
    changed = study.select(rng.permutation(len(study.samples))).swap_alleles(
        rng.random(len(study.variants)) < 0.5
    )
    mt = changed.to_matrix_table(hl, tmp_path, n_partitions=11)
    model = xp.xpblup(mt.y, mt.GT, [mt.age, mt.sex], classes=get_c1_class(study))
    assert_close(
        get_scores(xp.score(plink, model), study), reference.compute_scores(study.dosages), TOLERANCE
    )


def test_xpblup_effects_scale_with_phenotype(study, plink, reference):
    rescaled = replace(study, samples=study.samples.assign(y=1e6 - 3e4 * study.samples.y))
    assert_close(get_effects(fit_xpblup(rescaled, plink), study), -3e4 * reference.effects, TOLERANCE)


@pytest.mark.end_to_end
@pytest.mark.parametrize("engine", ["local", "spark"])
def test_xpblup_excludes_missing_phenotypes(hl, study, mt, engine):
    has_phenotype = np.arange(len(study.samples)) % 5 > 0
    mt = mt.annotate_cols(
        y=hl.or_missing(hl.literal(set(study.samples.index[has_phenotype])).contains(mt.s), mt.y)
    )
    study_subset = study.select(has_phenotype)
    arguments = (
        study_subset.dosages,
        study_subset.samples.y.values,
        [study_subset.samples.age],
        [study.variants.c1.values],
    )

    direct_model = xp.xpblup(mt.y, mt.GT, [mt.age], classes={"c1": mt.c1}, engine=engine)
    assert_close(get_effects(direct_model, study), textbook.fit_xpblup(*arguments).effects, TOLERANCE)
    assert hl.eval(direct_model.people.dropped)["missing_phenotype"] == (~has_phenotype).sum()

    with xp.prepare(mt.GT, engine=engine) as cohort:
        prepared = xp.xpblup(mt.y, cohort, [mt.age], classes={"c1": mt.c1}, engine=engine)
    assert_close(
        get_effects(prepared, study), textbook.fit_xpblup(*arguments, cohort=study.dosages).effects, TOLERANCE
    )


def test_gblup_on_sample_subset_uses_cohort_frequencies(study, plink):
    study_subset = study.select(slice(0, 90))
    expected = textbook.fit_xpblup(
        study_subset.dosages, study_subset.samples.y.values, [], [], cohort=study.dosages
    )
    assert_close(
        get_effects(xp.gblup(study_subset.samples.y, xp.prepare(plink)), study), expected.effects, TOLERANCE
    )


def test_xpblup_accepts_categorical_covariates_and_overlapping_classes(study, plink):
    site = pd.Series(
        np.array(["a", "b", "c"])[np.arange(len(study.samples)) % 3], study.samples.index, name="site"
    )
    masks = {"c1": study.variants.c1.values, "chr1": (study.variants.contig == "1").values}
    classes = {name: study.variants.rsid[mask] for name, mask in masks.items()}
    expected = textbook.fit_xpblup(
        study.dosages, study.samples.y.values, [site == "a", site == "c"], masks.values()
    )
    assert_close(
        get_effects(xp.xpblup(study.samples.y, plink, [site], classes=classes), study), expected.effects, 5e-4
    )


def test_gblup_accepts_dosages(hl, study, mt):
    mt = mt.annotate_entries(DS=0.1 + 0.85 * mt.GT.n_alt_alleles())
    expected = textbook.fit_xpblup(0.1 + 0.85 * study.dosages, study.samples.y.values, [], [])
    model = xp.gblup(mt.y, xp.open_genotypes(mt.DS, min_imputation_r2=0))
    assert_close(
        get_effects(model, study), expected.effects, 0.02
    )  # a dosage is stored with a resolution of 1/127


def test_xpblup_matrix_free_solver_matches_textbook(hl, study, plink, reference):
    model = fit_xpblup(study, plink, solver="matrix-free")
    assert np.all(
        np.abs(get_variances(hl, model) - reference.variances)
        < 0.3 * get_variances(hl, model, "standard_error")
    )
    assert hl.eval(model.convergence.monte_carlo_error.c1) > 0
    assert (
        np.corrcoef(get_scores(xp.score(plink, model), study), reference.compute_scores(study.dosages))[0, 1]
        > 0.999
    )


@pytest.mark.end_to_end
@pytest.mark.parametrize("engine", ["local", "spark"])
def test_grms_returns_block_matrices_in_cohort_order(study, mt, engine):
    with xp.prepare(mt.GT, engine=engine) as cohort:
        grms = xp.grms(cohort, classes={"c1": mt.c1}, engine=engine)
        assert cohort.samples == study.samples.index.tolist()
        for name, mask in (("all", True), ("c1", study.variants.c1.values)):
            dosages = study.dosages[:, textbook.compute_qc_mask(study.dosages) & mask]
            z = textbook.standardize_dosages(dosages, textbook.compute_allele_frequencies(dosages))
            assert_close(grms[name].to_numpy(), z @ z.T / z.shape[1], 1e-5)


@pytest.mark.end_to_end
def test_read_cohort_reuses_saved_grms(hl, study, mt, reference, tmp_path):
    path = tmp_path / "cohort"
    with xp.prepare(mt.GT) as cohort:
        xp.grms(cohort, classes={"c1": mt.c1})
        cohort.write(path)
        with pytest.raises(xp.InputError, match="already exists"):
            cohort.write(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o700
    with pytest.raises(xp.InputError, match="closed"):
        fit_xpblup(study, cohort)

    saved = xp.read_cohort(path)
    assert saved.has_grm(np.arange(saved.shape[1]))
    assert_close(get_effects(fit_xpblup(study, saved), study), reference.effects, TOLERANCE)
    with pytest.raises(xp.InputError, match="variants are fixed"):
        fit_xpblup(study, saved, min_maf=0.05)

    # Other classes and other samples get separate GRMs.
    other, study_subset = np.arange(len(study.variants)) % 10 == 0, study.select(slice(40, None))
    actual = xp.xpblup(
        study_subset.samples.y, xp.read_cohort(path), classes={"c1": study.variants.rsid[other]}
    )
    expected = textbook.fit_xpblup(
        study_subset.dosages, study_subset.samples.y.values, [], [other], cohort=study.dosages
    )
    assert_close(get_effects(actual, study), expected.effects, TOLERANCE)

    os.truncate(path / "genotypes" / "part-0", 1_000)
    with pytest.raises(xp.InputError, match="incomplete"):
        xp.read_cohort(path)


def test_gblup_scratch_is_private_and_keeps_no_genotypes(hl, mt):
    before = list_scratch_files()
    model = xp.gblup(mt.y, mt.GT, engine="spark")
    remaining_files = list_scratch_files() - before
    table_path = Path(os.path.commonpath(remaining_files))
    assert table_path.suffix == ".ht"
    assert hl.read_table(str(table_path)).row.dtype == model.row.dtype
    assert stat.S_IMODE(table_path.parent.stat().st_mode) == 0o700


def test_xpblup_thinning_keeps_all_of_c1(study, mt, plink):
    by_hail = xp.prepare(mt.GT, thin=0.25, classes={"c1": mt.c1})
    by_plink = get_effects(fit_xpblup(study, plink, thin=0.25), study)
    kept = np.isfinite(by_plink)
    assert kept[study.variants.c1 & textbook.compute_qc_mask(study.dosages)].all()
    assert 0.2 < kept[~study.variants.c1].mean() < 0.3
    assert set(by_hail.variants.rsid) == set(study.variants.rsid[kept])
    assert by_hail.dropped["thinned"] > 250


def test_gblup_uses_sample_and_variant_subsets(hl, study, mt, plink):
    ids, rsids = study.samples.index, study.variants.rsid
    study_subset = study.select(slice(10, 180), slice(30, 350))
    expected = textbook.fit_xpblup(study_subset.dosages, study_subset.samples.y.values, [], []).effects
    for x in (plink, mt.GT):
        subset = xp.open_genotypes(
            x, keep=ids[:180], remove=ids[:10], extract=rsids[:350], exclude=rsids[:30]
        )
        model = xp.gblup(study.samples.y, subset)
        assert_close(get_effects(model, study_subset), expected, TOLERANCE)
        assert model.count() == np.isfinite(expected).sum()
        dropped = hl.eval(model.people.dropped)
        assert (dropped["not_kept"], dropped["not_genotyped"]) == (
            study.samples.y.count() - study_subset.samples.y.count(),
            0,
        )


def test_xpblup_with_empty_class_equals_gblup(hl, study, mt, plink, capsys):
    null_sumstats = mt.rows().select(p_value=0.5)
    model = fit_xpblup(study, plink, sumstats=null_sumstats, classes=None)
    assert "c1 is empty" in capsys.readouterr().err
    assert hl.eval((model.method, model.classes.c1.used)) == ("gblup", False)
    expected = textbook.fit_xpblup(
        study.dosages, study.samples.y.values, [study.samples.age, study.samples.sex], []
    )
    assert_close(get_effects(model, study), expected.effects, TOLERANCE)


def test_xpblup_warns_once_that_listed_classes_skip_overlap_check(study, mt, plink, capsys):
    traits = dict.fromkeys(["first", "second"], study.samples.y)
    xp.xpblup(traits, plink, classes={**get_c1_class(study), "chr1": mt.locus.contig == "1"})
    (actual,) = (line for line in capsys.readouterr().err.splitlines() if "Sample overlap" in line)
    assert "warning: Sample overlap was not checked for 'c1', 'chr1'" in actual
    xp.gblup(study.samples.y, plink)
    assert "Sample overlap" not in capsys.readouterr().err


def test_annotate_classes_accepts_linear_regression_rows(hl, study, mt):
    gwas = hl.linear_regression_rows(mt.y, mt.GT.n_alt_alleles(), [1.0])
    annotated = xp.annotate_classes(mt, gwas, p_threshold=0.01)
    expected = gwas.filter(gwas.p_value < 0.01).locus.collect()
    assert len(expected) > 3
    assert annotated.filter_rows(annotated.xp.c1).locus.collect() == expected


def test_annotate_classes_matches_large_inputs_by_id(hl):
    """Both are large enough to be prefiltered, and the statistics have no positions."""
    mt = hl.utils.range_matrix_table(70_000, 1)
    mt = mt.key_rows_by(locus=hl.locus("1", 1 + 7 * mt.row_idx), alleles=["A", "G"])
    mt = mt.annotate_rows(rsid=hl.if_else(mt.row_idx % 3 == 0, "id", "rs") + hl.str(mt.row_idx))
    ht = hl.utils.range_table(250_000)
    name = hl.if_else(ht.idx % 3 == 0, "id", "rs") + hl.str(ht.idx)
    annotated = xp.annotate_classes(
        mt, ht.select(rsid=name, p_value=hl.if_else(ht.idx % 1_000 == 1, 1e-9, 0.5))
    )
    assert annotated.filter_rows(annotated.xp.c1).row_idx.collect() == list(range(1, 70_000, 1_000))
    assert hl.eval(annotated.xp_classes.c1.selected)["absent"] == 180


def test_fit_errors_name_the_cause(hl, study, mt, plink, tmp_path):
    y, age, other = study.samples.y, study.samples.age, mt.annotate_cols(z=1)
    duplicated = study.select([0, 0, *range(1, 50)]).write_plink(tmp_path / "twice")
    unmatched_sumstats = hl.Table.parallelize([{"rsid": f"rs{9000 + i}", "p_value": 1e-9} for i in range(50)])
    for message, call in {
        "No samples in common": lambda: xp.gblup(y.rename(lambda s: f"x{s}"), plink),
        "genotypes have duplicate sample keys": lambda: xp.gblup(y, duplicated),
        "phenotypes have duplicate sample keys": lambda: xp.gblup(pd.concat([y, y[:1]]), plink),
        "phenotype is constant": lambda: xp.gblup(y * 0 + 3, plink),
        "months is collinear with age": lambda: xp.gblup(y, plink, {"age": age, "months": 12 * age}),
        "determined by the covariates y": lambda: xp.gblup(y, plink, [y]),
        "different MatrixTables": lambda: xp.gblup(other.y, mt.GT),
        "one value for each .+: a column field": lambda: xp.gblup(mt.c1, mt.GT),
        "not the MatrixTable itself": lambda: xp.gblup(mt.y, mt),
        "infinite": lambda: xp.gblup(y.where(y < 2, np.inf), plink),
        "outside 0 to 2": lambda: xp.gblup(mt.y, 2 * mt.GT.n_alt_alleles()),
        "Only 0 of the 50 variants": lambda: xp.xpblup(y, plink, sumstats=unmatched_sumstats),
        "None of the 1 variants": lambda: xp.xpblup(y, plink, classes={"c1": ["rs0"]}),
        "not both": lambda: xp.xpblup(y, plink, sumstats=unmatched_sumstats, p_threshold=0.1, locfdr=0.1),
        "engine must be": lambda: xp.gblup(y, plink, engine="gpu"),
        "No variant is left": lambda: xp.gblup(y, xp.open_genotypes(plink, extract=["rs2"])),
    }.items():
        with pytest.raises(xp.InputError, match=message):
            call()
    with pytest.raises(xp.ConvergenceError, match="max_iterations"):
        xp.gblup(y, plink, max_iterations=1)


def test_gblup_checks_memory_before_reading_entries(hl, monkeypatch):
    monkeypatch.setattr("hail_xpblup.runtime.resources.get_available_memory", lambda: 10**9)
    mt = hl.utils.range_matrix_table(10, 20_000)
    mt = mt.key_rows_by(locus=hl.locus("1", 1 + mt.row_idx), alleles=["A", "G"])
    unreadable = hl.case().when(mt.col_idx < 0, mt.row_idx).or_error("an entry was read")
    with pytest.raises(xp.ResourceError, match=r"needs 4\.8 GB.*1\.0 GB are free.*master-memory-fraction"):
        xp.gblup(hl.float64(mt.col_idx), unreadable, solver="exact")
