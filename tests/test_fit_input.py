"""Fits with default settings on input that needs QC, with several traits, and with thinning."""

import json
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import studies
import textbook
from studies import assert_close, get_effects
from typer.testing import CliRunner

import hail_xpblup as xp
from hail_xpblup.cli.main import app
from hail_xpblup.fitting import blup


@pytest.mark.shared
@pytest.mark.parametrize("fit", [xp.gblup, xp.xpbayes])
def test_fit_removes_population_structure(hl, shared, tmp_path, fit):
    african, european = (studies.read_plink(shared / "1000g" / name) for name in ("train", "eur"))
    columns = pd.Index(european.variants.rsid).get_indexer(african.variants.rsid)
    african, european = african.select(variants=columns >= 0), european.select(variants=columns[columns >= 0])
    european = european.swap_alleles((european.variants.alt != african.variants.alt).to_numpy())
    merged = studies.Study(
        african.variants,
        np.vstack([african.dosages, european.dosages]),
        pd.concat([african.samples, european.samples]),
    ).select(variants=slice(0, None, 4))
    is_european = np.arange(len(merged.samples)) >= len(african.samples)
    y = pd.Series(
        np.random.default_rng(0).standard_normal(len(is_european)) + is_european, merged.samples.index
    )
    model = fit(y, merged.write_plink(tmp_path / "merged"))
    scores = merged.dosages @ np.nan_to_num(get_effects(model, merged))
    assert abs(scores[is_european].mean() - scores[~is_european].mean()) < 0.02
    heritability, sample_qc = hl.eval((model.heritability.total, model.sample_qc))
    assert heritability.estimate < 0.1
    assert sample_qc.pcs == "auto" and sample_qc.n_pcs >= 1


def test_gblup_excludes_duplicates_and_uncalled_samples(hl, study, tmp_path, capsys):
    count = len(study.samples)
    extended = study.select([*range(count), *range(30)])
    extended.dosages[-5:] = np.nan
    ids = [*study.samples.index, *(f"q{index}" for index in range(30))]
    extended = replace(extended, samples=extended.samples.set_axis(ids))
    model = xp.gblup(extended.samples.y, extended.write_plink(tmp_path / "extended"))
    assert "5 low call rate, 25 duplicate genome" in capsys.readouterr().err
    assert hl.eval(model.people.dropped)["duplicate_genome"] == 25
    assert_close(
        get_effects(model, study),
        textbook.fit_xpblup(study.dosages, study.samples.y.values, [], []).effects,
        2e-4,
    )


def test_gblup_excludes_impossible_values(study, plink):
    y, age = study.samples.y + 0.05 * study.samples.age, study.samples.age.copy()
    y.iloc[0], age.iloc[1] = 999, 10 * age.iloc[1]
    expected = textbook.fit_xpblup(study.dosages[2:], y.values[2:], [age[2:]], [])
    assert_close(get_effects(xp.gblup(y, plink, [age]), study), expected.effects, 2e-4)


def test_gblup_rejects_missing_codes(hl, study, mt, plink):
    y, age = study.samples.y, study.samples.age
    with pytest.raises(xp.InputError, match=r"'age' repeats the value -9.*--missing=-9"):
        xp.gblup(y, plink, [age.mask(age > 65, -9)])
    with pytest.raises(xp.InputError, match="repeats the value 999"):
        xp.gblup(hl.if_else(mt.age > 65, 999, mt.y), mt.GT)


def test_xpblup_checks_every_trait_before_any_fit(study, plink, monkeypatch):
    monkeypatch.delattr(blup, "fit_blup")
    classes = {"first": {"c1": ["rs10"]}, "second": {"c1": ["absent"]}}
    with pytest.raises(xp.InputError, match="Trait 'second': None of the 1 variants"):
        xp.xpblup(dict.fromkeys(classes, study.samples.y), plink, classes=classes)


@pytest.fixture
def failing_trait(monkeypatch):
    """Return the name of a trait whose fit is limited to one iteration, and so does not converge."""
    solve = blup.fit_blup

    def solve_with_limit(cohort, sample_indices, trait, classes, solver_options):
        limit = 1 if trait.name == "second" else solver_options.max_iterations
        return solve(cohort, sample_indices, trait, classes, replace(solver_options, max_iterations=limit))

    monkeypatch.setattr(blup, "fit_blup", solve_with_limit)
    return "second"


def test_gblup_error_keeps_finished_models(study, plink, failing_trait):
    with pytest.raises(xp.ConvergenceError, match="Trait 'second'") as raised:
        xp.gblup(dict.fromkeys(["first", failing_trait, "third"], study.samples.y), plink)
    assert list(raised.value.models) == ["first", "third"]
    expected = textbook.fit_xpblup(study.dosages, study.samples.y.values, [], [])
    assert_close(get_effects(raised.value.models["third"], study), expected.effects, 2e-4)


def test_fit_command_writes_finished_models(study, plink, failing_trait, tmp_path, monkeypatch):
    traits = pd.DataFrame(dict.fromkeys(["first", failing_trait], study.samples.y))
    traits.to_csv(tmp_path / "pheno.tsv", sep="\t", index_label="IID")
    monkeypatch.setattr("hail_xpblup.cli.fit.start_session", lambda *_: nullcontext())
    arguments = ["--genotypes", plink, "--pheno", tmp_path / "pheno.tsv", "--out", tmp_path / "out"]
    options = ["--trait", "first", "--trait", failing_trait, "--method", "gblup"]
    result = CliRunner().invoke(app, ["fit", *map(str, arguments), *options])
    assert isinstance(result.exception, xp.ConvergenceError)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["first"]
    assert json.loads((tmp_path / "out" / "first" / "fit.json").read_text())["trait"] == "first"


def test_xpblup_thins_random_effects_and_keeps_fixed_scores_whole(hl, study, plink, tmp_path):
    weights = np.random.default_rng(0).standard_normal(400) * textbook.compute_qc_mask(study.dosages)
    variants = study.variants.assign(effect=weights, alleles=study.variants[["ref", "alt"]].values.tolist())
    scores = {"pgs": hl.Table.from_pandas(variants[["rsid", "effect", "alleles"]])}
    with xp.prepare(plink, thin=0.3) as cohort:
        is_kept = study.variants.rsid.isin(cohort.variants.rsid).to_numpy()
        prepared = xp.xpblup(study.samples.y, cohort, fixed_scores=scores)
        cohort.write(tmp_path / "cohort")
    centred = np.nan_to_num(study.dosages - 2 * textbook.compute_allele_frequencies(study.dosages))
    fit = textbook.fit_xpblup(study.dosages[:, is_kept], study.samples.y.values, [centred @ weights], [])
    expected = fit.fixed_effects[1] * weights
    expected[is_kept] += fit.effects
    for model in (prepared, xp.xpblup(study.samples.y, plink, thin=0.3, fixed_scores=scores)):
        assert_close(np.nan_to_num(get_effects(model, study)), expected, 5e-4)
    with pytest.raises(xp.InputError, match="saved after thinning"):
        xp.xpblup(study.samples.y, tmp_path / "cohort", fixed_scores=scores)


def test_gblup_stores_no_small_allele_count(study, plink):
    model = xp.gblup(study.samples.y[:40], plink)
    frequency = np.array(model.allele_frequency.collect())
    assert np.minimum(frequency, 1 - frequency).min() * 80 > 20 - 1e-9
