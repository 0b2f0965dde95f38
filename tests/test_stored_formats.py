"""Stored models and saved cohorts open without data loss in every later release.

`stored_formats/N` holds format N as a release wrote it (format 1: commit 828a51f), from the simulated `study`; or
for format 2 from `admixed_population`, of which `2/samples` are further samples.
These files are never rewritten. A model's `scores.tsv` is the output of that release's `score` command.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from studies import assert_close, get_effects

import hail_xpblup as xp
from hail_xpblup.model.directory import read_model_directory
from hail_xpblup.model.source import collect_model, collect_models
from hail_xpblup.scoring.scores import compute_scores

pytestmark = pytest.mark.end_to_end

ROOT = Path(__file__).with_name("stored_formats")
COHORT_SAMPLE_COUNT = 61


def convert_to_json(value):
    if hasattr(value, "keys"):
        return {name: convert_to_json(value[name]) for name in value}
    return [convert_to_json(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", ["xpblup", "xpbayes", "binary"])
def test_format_1_model_loads_completely(hl, study, plink, name):
    directory = ROOT / "1" / "models" / name
    metadata = json.loads((directory / "fit.json").read_text())
    model = hl.read_table(str(directory / "effects.ht"))
    assert convert_to_json(hl.eval(model.index_globals())) == metadata

    rows = model.key_by().collect()
    exported = pd.read_csv(directory / "effects.tsv", sep="\t", comment="#", float_precision="round_trip")
    assert len(rows) == metadata["variants"]["n_used"]
    assert [row.effect for row in rows] == exported.effect_weight.tolist()
    assert [row.allele_frequency for row in rows] == exported.allelefrequency_effect.tolist()
    assert_close([sum(row.class_effects.values()) for row in rows], exported.effect_weight, 1e-12)
    if name == "xpbayes":
        assert all(0 <= row.inclusion_probability <= 1 for row in rows)

    expected = pd.read_csv(directory / "scores.tsv", sep="\t", index_col="s")
    models = {"table": model, "file": xp.import_scoring_file(directory / "effects.tsv")}
    scores = {row.s: row for row in xp.score(plink, models).collect()}
    for source in models:
        assert_close([scores[sample].score[source] for sample in expected.index], expected.score, 1e-9)
    if name == "binary":
        assert_close([scores[sample].risk.table for sample in expected.index], expected.risk, 1e-9)
    assert metadata["trait"] in xp.report(model).html


@pytest.mark.parametrize("is_table", [False, True])
def test_format_2_model_gives_every_field(hl, is_table):
    directory, prefix = ROOT / "2" / "models" / "binary", ROOT / "2" / "samples"
    model = read_model_directory(str(directory))
    if is_table:
        model, metadata = model.to_table(), model.metadata
        assert convert_to_json(hl.eval(model.index_globals())) == metadata
    covariates = pd.read_csv(f"{prefix}.covar", sep="\t", index_col="IID")
    scores = compute_scores(xp.open_genotypes(prefix), {"model": model}, 0.75, None, covariates=covariates)
    expected = pd.read_csv(directory / "scores.tsv", sep="\t", index_col="s")
    for name, actual in scores.get_fields().items():
        assert_close(actual["model"], expected[name], 1e-9)


def read_stored_cohort(study, name):
    """Return the cohort, and the dosages that it was prepared from."""
    cohort = xp.read_cohort(ROOT / "1" / "cohorts" / name)
    dosages = study.dosages[
        :COHORT_SAMPLE_COUNT, pd.Index(study.variants.rsid).get_indexer(cohort.variants.rsid)
    ]
    return cohort, np.floor(127 * (0.1 + 0.9 * dosages) + 0.5) / 127 if name == "dosages" else dosages


def compute_grm(dosages):
    frequency = np.nanmean(dosages, axis=0) / 2
    z = np.nan_to_num((dosages - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency)))
    return z @ z.T / z.shape[1]


@pytest.mark.parametrize(("name", "variant_count"), [("calls", 396), ("quantized", 396), ("dosages", 397)])
def test_format_1_cohort_loads_completely(hl, study, name, variant_count):
    cohort, dosages = read_stored_cohort(study, name)
    assert cohort.samples == study.samples.index[:COHORT_SAMPLE_COUNT].tolist()
    assert len(cohort.variants) == variant_count
    assert sum(cohort.dropped.values()) == len(study.variants) - variant_count
    assert_close(cohort.variants.allele_frequency, np.nanmean(dosages, axis=0) / 2, 1e-12)
    assert_close(xp.grms(cohort)["all"].to_numpy(), compute_grm(dosages), 1e-5)


@pytest.mark.parametrize(("name", "tolerance"), [("calls", 1e-5), ("quantized", 1e-3)])
def test_format_1_cohort_reuses_its_stored_grms(hl, study, name, tolerance, monkeypatch):
    expected = xp.gblup(
        study.samples.y, xp.open_genotypes(read_stored_cohort(study, name)[0], keep=study.samples.index)
    )
    cohort, dosages = read_stored_cohort(study, name)
    for method in ("compute_grm", "compute_quantized_grm"):
        monkeypatch.delattr(f"hail_xpblup.genotypes.packed.local_store.LocalStore.{method}")
    assert_close(
        get_effects(xp.gblup(study.samples.y, cohort), study), get_effects(expected, study), tolerance
    )
    if name == "calls":
        c1 = study.variants.rsid[study.variants.c1]
        actual = xp.grms(cohort, classes={"c1": list(c1)})["c1"].to_numpy()
        assert_close(actual, compute_grm(dosages[:, cohort.variants.rsid.isin(c1)]), 1e-5)


def test_collect_models_keeps_the_tables_of_one_query_apart(hl):
    directory = str(ROOT / "2" / "models" / "binary")
    model = hl.read_table(f"{directory}/effects.ht")
    ancestry = model.calibration.ancestry.annotate(component_variances=hl.empty_array(hl.tfloat64))
    subset = model.annotate_globals(calibration=model.calibration.annotate(ancestry=ancestry)).head(5)
    tables = {"subset": subset.annotate(effect=-subset.effect), "whole": model}
    actual = collect_models(tables, None, None)
    expected = collect_model(read_model_directory(directory), "expected", None, None)
    columns = ["contig", "position", "ref", "alt", "effect", "allele_frequency"]
    pd.testing.assert_frame_equal(actual["whole"].variants[columns], expected.variants[columns])
    pd.testing.assert_frame_equal(actual["whole"].load_ancestry(), expected.load_ancestry())
    assert actual["subset"].variants.effect.tolist() == (-expected.variants.effect[:5]).tolist()
    pd.testing.assert_frame_equal(actual["subset"].load_ancestry(), expected.load_ancestry().iloc[:5, :1])
