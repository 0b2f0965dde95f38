"""Test `expected_accuracy` against the accuracy that fitted models have in new samples."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import hail_xpblup as xp
from hail_xpblup.cli.main import app
from hail_xpblup.formats import plink
from hail_xpblup.genotypes.packed.encoding import pack_calls
from hail_xpblup.runtime import resources
from hail_xpblup.simulation import toy_study

SAMPLE_COUNT, VARIANT_COUNT = 500, 800


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Write a training set and 2,000 test samples, the latter also reversed and with swapped alleles."""
    toy = toy_study.simulate_toy_study(
        3, n_target=SAMPLE_COUNT + 2_000, n_auxiliary=2_000, n_blocks=VARIANT_COUNT // 20, n_causal=15
    )
    directory, ids = (
        tmp_path_factory.mktemp("study"),
        np.array([f"p{i}" for i in range(SAMPLE_COUNT + 2_000)]),
    )
    names = [f"v{j}" for j in range(VARIANT_COUNT)]
    variants = pd.DataFrame(
        {"contig": "1", "position": 1 + np.arange(VARIANT_COUNT), "ref": "A", "alt": "G", "rsid": names}
    )
    for name, sample_slice in (("train", slice(SAMPLE_COUNT)), ("test", slice(SAMPLE_COUNT, None))):
        plink.write_plink(
            directory / name, ids[sample_slice], variants, [pack_calls(toy.dosages[:, sample_slice])]
        )
    swapped = variants.assign(ref="G", alt="A")[::-1].reset_index(drop=True)
    plink.write_plink(
        directory / "swapped", ids[SAMPLE_COUNT:], swapped, [pack_calls(2 - toy.dosages[::-1, SAMPLE_COUNT:])]
    )
    y = pd.Series(toy.trait, pd.Index(ids, name="IID"), name="height")
    y.to_csv(directory / "pheno.tsv", sep="\t")
    c1 = variants["rsid"][toy.auxiliary_p_values < 1e-8].tolist()
    return {"path": lambda name: str(directory / name), "y": y, "c1": c1, "dosages": toy.dosages}


@pytest.fixture(scope="module")
def cohort(hl, study):
    with xp.prepare(study["path"]("train")) as prepared:
        yield prepared


def index_by_panel(result):
    return {(row.panel, row.estimator): row for row in result.collect()}


def test_expected_accuracy_matches_xpblup_in_new_samples(hl, study, cohort):
    y, classes, sparse = study["y"], {"c1": study["c1"]}, [f"v{j}" for j in range(0, VARIANT_COUNT, 10)]
    result = xp.expected_accuracy(
        y, cohort, classes=classes, panel=sparse, densities=[40, 400], keep_share=0.8
    )
    rows, metadata = index_by_panel(result), hl.eval(result.index_globals())
    for name, extract in (("all", None), ("panel", sparse)):
        model = xp.xpblup(y, xp.open_genotypes(study["path"]("train"), extract=extract), classes=classes)
        effects = model.aggregate(hl.agg.collect((model.rsid, model.effect)))
        scores = sum(effect * study["dosages"][int(rsid[1:]), SAMPLE_COUNT:] for rsid, effect in effects)
        row = rows[name, "calibrated"]
        assert row.accuracy == pytest.approx(
            np.corrcoef(scores, y[SAMPLE_COUNT:])[0, 1], abs=2 * row.standard_error
        )
    assert metadata.ceiling.estimate == pytest.approx(0.5**0.5, abs=2 * metadata.ceiling.standard_error)
    assert rows["even_40", "calibrated"].ld_loss > rows["even_400", "calibrated"].ld_loss
    assert (metadata.method, metadata.smallest_panel.panel) == ("xpblup", "even_400")
    curve, named = xp.plot_expected_accuracy(result).data
    assert (curve.x, named.text) == ((40, 400, cohort.shape[1]), ("panel",))


def test_expected_accuracy_accepts_expressions_covariates_and_added_classes(hl, study):
    mt = hl.import_plink(*(study["path"](f"train.{end}") for end in ("bed", "bim", "fam")))
    age = pd.Series(np.random.default_rng(0).normal(size=len(study["y"])), study["y"].index)
    options = {"densities": [], "add_classes": True, "pcs": 2}
    masks = {"panel": mt.locus.position % 10 == 1, "classes": {"c1": mt.locus.position <= 20}}
    lists = {
        "panel": [f"v{j}" for j in range(0, VARIANT_COUNT, 10)],
        "classes": {"c1": [f"v{j}" for j in range(20)]},
    }
    first = index_by_panel(xp.expected_accuracy(study["y"] + 9 * age, mt.GT, [age], **masks, **options))
    second = index_by_panel(
        xp.expected_accuracy(study["y"], study["path"]("train"), [age], **lists, **options)
    )
    assert 90 < first["panel", "calibrated"].n_variants <= 98
    for key, row in first.items():
        assert row.accuracy == pytest.approx(second[key].accuracy, abs=1e-4)


def test_expected_accuracy_aligns_new_genotypes(study, cohort):
    options = {"densities": [200], "estimator": ["calibrated", "lasso", "perfect_ld"]}
    same, swapped = (
        index_by_panel(xp.expected_accuracy(study["y"], cohort, new_genotypes=study["path"](name), **options))
        for name in ("test", "swapped")
    )
    for key, row in same.items():
        assert swapped[key].accuracy == pytest.approx(row.accuracy, abs=1e-4)
    # These new samples are from the training population.
    within = index_by_panel(xp.expected_accuracy(study["y"], cohort, densities=[200]))
    for key, row in within.items():
        assert same[key].accuracy == pytest.approx(row.accuracy, abs=0.03)


def test_expected_accuracy_with_known_effects_matches_calibrated(hl, study, cohort):
    causal = cohort.variants.iloc[50::100]
    genetic = study["dosages"][causal["position"].astype(int) - 1].sum(axis=0)
    y = pd.Series(
        genetic + genetic.std() * np.random.default_rng(1).normal(size=len(genetic)), study["y"].index
    )
    effects = hl.Table.parallelize(
        [hl.Struct(rsid=v, alleles=["A", "G"], effect=1.0) for v in causal["rsid"]]
    )
    new = study["path"]("test")
    rows = index_by_panel(xp.expected_accuracy(y, cohort, densities=[], effects=effects, new_genotypes=new))
    assert rows["all", "known_effects"].accuracy == pytest.approx(
        rows["all", "calibrated"].accuracy, abs=0.08
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "ridge"}, "estimator must be one of"),
        ({"keep_share": 95}, "keep_share"),
        ({"densities": [0.5]}, "numbers of variants"),
        ({"densities": 100}, "numbers of variants"),
        ({"densities": [VARIANT_COUNT + 1]}, "too few for a density"),
        ({"panel": {"all": ["v1"]}}, "cannot name a panel"),
        ({"panel": []}, "has none of"),
        ({"panel": ["rs1"]}, "None of the 1 variants of the panel"),
        ({"locfdr": 0.05}, "Give sumstats"),
        ({"min_maf": 0.2}, "A cohort's variants are fixed"),
        ({"estimator": "leave_one_out", "new_genotypes": "unread"}, "training population only"),
    ],
)
def test_expected_accuracy_rejects_invalid_arguments(study, cohort, options, message):
    with pytest.raises(xp.InputError, match=message):
        xp.expected_accuracy(study["y"], cohort, **options)


def test_expected_accuracy_rejects_unusable_new_genotypes(study, cohort):
    for filters, message in (({"keep": ["p600"]}, "at least 50"), ({"extract": ["v1", "v2"]}, "has only 2")):
        with pytest.raises(xp.InputError, match=message):
            xp.expected_accuracy(
                study["y"], cohort, new_genotypes=xp.open_genotypes(study["path"]("test"), **filters)
            )


def test_expected_accuracy_rejects_too_many_samples(hl, tmp_path):
    n = 40_001
    ids, rng = [f"p{i}" for i in range(n)], np.random.default_rng(0)
    variant = pd.DataFrame({"contig": ["1"], "position": 1, "ref": "A", "alt": "G", "rsid": "v"})
    plink.write_plink(tmp_path / "wide", ids, variant, [pack_calls(rng.integers(3, size=(1, n)))])
    y = pd.Series(rng.normal(size=n), ids)
    with pytest.raises(xp.InputError, match="at most 40,000 samples"):
        xp.expected_accuracy(y, str(tmp_path / "wide"))
    classes = {f"c{k}": ["v"] for k in range(resources.get_available_memory() // (8 * n**2) + 1)}
    with pytest.raises(xp.ResourceError, match="Take fewer samples"):
        xp.expected_accuracy(y[1:], str(tmp_path / "wide"), classes=classes)


def test_expected_accuracy_command_matches_api(study, cohort, tmp_path):
    (tmp_path / "array.txt").write_text("\n".join(f"v{j}" for j in range(0, VARIANT_COUNT, 4)))
    (tmp_path / "c1.txt").write_text("\n".join(study["c1"]))
    arguments = [
        *("expected-accuracy", "--genotypes", study["path"]("train"), "--pheno", study["path"]("pheno.tsv")),
        *("--snplist", str(tmp_path / "c1.txt"), "--panel", str(tmp_path / "array.txt")),
        *("--densities", "100", "--out", str(tmp_path / "out")),
    ]
    run = subprocess.run([sys.executable, "-m", "hail_xpblup", *arguments], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    table = pd.read_csv(tmp_path / "out/accuracy.tsv", sep="\t", index_col="panel")
    assert table.index.tolist() == ["even_100", "array.txt", "all"]
    for (name, _), row in index_by_panel(
        xp.expected_accuracy(study["y"], cohort, classes={"c1": study["c1"]}, densities=[100])
    ).items():
        assert table.loc[name, "accuracy"] == pytest.approx(row.accuracy, abs=1e-4)
    assert json.loads((tmp_path / "out/accuracy.json").read_text())["people"]["n_used"] == SAMPLE_COUNT
    assert "Variants in the panel" in (tmp_path / "out/accuracy.html").read_text()
    assert "already exists" in str(CliRunner().invoke(app, arguments).exception)
    arguments[arguments.index("--densities") + 1] = "1e3"
    assert "--densities takes" in str(CliRunner().invoke(app, arguments).exception)


@pytest.mark.shared
def test_expected_accuracy_selects_panel_for_rice(hl, shared):
    y = pd.read_csv(shared / "rice/rice.pheno", sep="\t", index_col="IID")["flowering"]
    x = xp.open_genotypes(shared / "rice/rice", reference_genome="none")
    result = xp.expected_accuracy(y, x)
    assert index_by_panel(result)["all", "calibrated"].accuracy == pytest.approx(0.58, abs=0.05)
    assert 1_000 < hl.eval(result.smallest_panel.n_variants) < 6_000
