"""Real genotypes: against GCTA's results, and in every format."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import studies
from in_process import run_command
from studies import assert_close, get_scores, get_variances

import hail_xpblup as xp

pytestmark = pytest.mark.shared


@pytest.fixture(scope="module")
def data(shared):
    return shared / "1000g"


def check_variances(actual, path):
    """Compare `actual`, an estimate and a standard error for each component, with the .hsq file `path`."""
    rows = [line.split() for line in path.read_text().splitlines()[1 : 1 + len(actual)]]
    np.testing.assert_allclose(actual, [[float(row[1]), float(row[2])] for row in rows], rtol=0, atol=1e-3)


def check_effects(rsid, allele, effect, data):
    expected = pd.read_csv(data / "expected" / "effects.tsv", sep="\t", index_col="rsid")
    assert sorted(rsid) == sorted(expected.index)
    expected = expected.loc[list(rsid)]
    assert_close(effect, np.where(expected.effect_allele == list(allele), 1, -1) * expected.effect, 1e-3)


def check_scores(scores, data):
    expected = pd.read_csv(data / "expected" / "scores.tsv", sep="\t", index_col="s").score
    assert_close(scores[expected.index], expected, 1e-3)


def import_plink(hl, prefix):
    return hl.import_plink(f"{prefix}.bed", f"{prefix}.bim", f"{prefix}.fam")


@pytest.fixture(scope="module")
def train(hl, data, tmp_path_factory):
    mt = import_plink(hl, data / "train")
    mt = mt.annotate_cols(
        **xp.import_phenotypes(data / "train.pheno")[mt.s], **xp.import_phenotypes(data / "train.covar")[mt.s]
    )
    return mt.checkpoint(str(tmp_path_factory.mktemp("1000g") / "train.mt"))


@pytest.mark.parametrize(("engine", "rule"), [("local", "snplist"), ("spark", "sumstats")])
def test_xpblup_matches_gcta(hl, data, train, engine, rule):
    options = {"classes": {"c1": (data / "c1.txt").read_text().split()}}
    if rule == "sumstats":
        options = {"sumstats": xp.import_sumstats(data / "aux.glm.linear.gz"), "p_threshold": 1e-4}
    model = xp.xpblup(train.trait, train.GT, [train.age, train.female], pcs=0, engine=engine, **options)
    check_model(hl, model, data)
    scores = xp.score(import_plink(hl, data / "test").GT, model)
    check_scores(pd.Series({row.s: row.score for row in scores.collect()}), data)


def test_xpblup_matches_gcta_with_every_kernel(hl, data, train, kernel, capfd):
    classes = {"c1": (data / "c1.txt").read_text().split()}
    with xp.prepare(data / "train") as cohort:
        model = xp.xpblup(train.trait, cohort, [train.age, train.female], classes=classes, pcs=0)
        assert cohort.is_grm_quantized(np.arange(cohort.shape[1]), "local") == (kernel == "int8")
    assert "starting again" not in capfd.readouterr().err
    check_model(hl, model, data)
    check_scores(pd.Series({row.s: row.score for row in xp.score(data / "test", model).collect()}), data)


def check_model(hl, model, data):
    check_variances(
        np.transpose([get_variances(hl, model), get_variances(hl, model, "standard_error")]),
        data / "expected" / "xpblup.hsq",
    )
    assert hl.eval(model.convergence.log_likelihood) == pytest.approx(-151.792, abs=2e-3)
    rows = model.key_by()
    check_effects(*zip(*hl.tuple([rows.rsid, rows.alleles[1], rows.effect]).collect(), strict=True), data)


def test_gblup_matches_gcta(hl, data, train):
    model = xp.gblup(train.trait, data / "train", [train.age, train.female], pcs=0)
    check_variances(
        np.transpose([get_variances(hl, model), get_variances(hl, model, "standard_error")]),
        data / "expected" / "gblup.hsq",
    )
    fixed = [list(effect.values()) for effect in hl.eval(model.fixed_effects).values()]
    np.testing.assert_allclose(
        fixed, [[3.754770, 0.216810], [0.020033, 0.003592], [0.165376, 0.082070]], atol=1e-4
    )


@pytest.mark.parametrize(("engine", "rule"), [("local", "sumstats"), ("spark", "snplist")])
def test_fit_command_matches_gcta(hl, data, engine, rule, tmp_path):
    c1 = (
        ["--snplist", data / "c1.txt"]
        if rule == "snplist"
        else ["--sumstats", data / "aux.glm.linear.gz", "--p-threshold", 1e-4]
    )
    sample_arguments = ["--pheno", data / "train.pheno", "--covar", data / "train.covar", "--pcs", 0]
    arguments = ["--genotypes", data / "train", *sample_arguments, *c1, "--engine", engine]
    run_command(["fit", *arguments, "--out", tmp_path / "model"])
    components = json.loads((tmp_path / "model" / "fit.json").read_text())["variance_components"]
    check_variances([list(value.values()) for value in components.values()], data / "expected" / "xpblup.hsq")
    effects = pd.read_csv(tmp_path / "model" / "effects.tsv", sep="\t", comment="#")
    check_effects(effects.rsID, effects.effect_allele, effects.effect_weight, data)
    run_command(
        [
            "score",
            "--genotypes",
            data / "test",
            "--model",
            tmp_path / "model",
            "--out",
            tmp_path / "scores.tsv",
        ]
    )
    check_scores(pd.read_csv(tmp_path / "scores.tsv", sep="\t", index_col="s").score, data)


def add_difficult_variants(study, seed):
    """Make 15% of the variants palindromic and 5% indels, and 1% of the calls missing."""
    variants = study.variants
    remainder = variants.position % 20
    variants["alt"] = np.select(
        [remainder < 3, remainder == 3],
        [variants.ref.str.translate(studies.COMPLEMENT), variants.ref + "TC"],
        variants.alt,
    )
    study.dosages[np.random.default_rng(seed).random(study.dosages.shape) < 0.01] = np.nan
    return study


def write_every_format(hl, study, directory):
    directory.mkdir()
    plink, mt = study.write_plink(directory / "study"), study.to_matrix_table(hl, directory)
    studies.convert_to_vds(hl, mt).write(str(directory / "study.vds"))
    export = ["--export", "bgen-1.2", "bits=8", "ref-first", "id-paste=iid"]
    subprocess.run(["plink2", "--bfile", plink, *export, "--out", plink], check=True, capture_output=True)
    (directory / "study.sample").unlink()
    return {
        "plink": plink,
        **{extension: f"{plink}.{extension}" for extension in ("mt", "vds", "vcf", "bgen")},
    }


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
def test_score_is_equal_for_every_format(hl, data, tmp_path):
    train, test = (studies.read_plink(data / name) for name in ("train", "test"))
    variant_ids = train.variants.rsid[::8]
    train, test = (
        add_difficult_variants(
            study.select(variants=np.flatnonzero(study.variants.rsid.isin(variant_ids))), seed
        )
        for seed, study in enumerate([train, test])
    )
    y = pd.read_csv(data / "train.pheno", sep="\t", index_col="IID").trait
    classes = {"c1": variant_ids[::10].tolist()}
    models = {
        name: xp.xpblup(y, xp.open_genotypes(path, reference_genome="GRCh37"), classes=classes)
        for name, path in write_every_format(hl, train, tmp_path / "train").items()
    }
    rows = models["plink"].key_by()
    rsid, effect, f = zip(*hl.tuple([rows.rsid, rows.effect, rows.allele_frequency]).collect(), strict=True)
    columns = pd.Index(test.variants.rsid).get_indexer(rsid)
    has_same_ref = (
        test.variants.ref.values[columns] == train.variants.set_index("rsid").ref[list(rsid)].values
    )
    assert has_same_ref.all()
    expected = np.nansum((test.dosages[:, columns] - 2 * np.array(f)) * effect, axis=1)

    by_training_format = get_scores(xp.score(test.write_plink(tmp_path / "plain"), models), test)
    for name in models:
        assert_close([score[name] for score in by_training_format], expected, 1e-5)
    for path in write_every_format(hl, test.swap_alleles().flip_strand(), tmp_path / "test").values():
        assert_close(get_scores(xp.score(path, models["plink"]), test), expected, 1e-9)


def test_gblup_fits_rice_without_reference_genome(hl, shared):
    traits = xp.import_phenotypes(shared / "rice" / "rice.pheno")
    rice = studies.read_plink(shared / "rice" / "rice")
    test = rice.select(slice(0, None, 4))
    model = xp.gblup(traits.flowering, xp.open_genotypes(shared / "rice" / "rice", remove=test.samples.index))
    assert hl.eval(model.provenance.reference_genome) == "none"
    observed = pd.read_csv(shared / "rice" / "rice.pheno", sep="\t", index_col="IID").flowering[
        test.samples.index
    ]
    assert (
        observed.corr(pd.Series(get_scores(xp.score(shared / "rice" / "rice", model), test), observed.index))
        > 0.3
    )
