"""Every option of every command, against the Python function with the same arguments.

The commands run in this process, on the tests' Hail. `test_cli.py` runs them as programs.
"""

import inspect
import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import imputed_cohort
import numpy as np
import pandas as pd
import pytest
import studies
import typer
from in_process import run_command, use_working_directory
from scipy import stats

import hail_xpblup as xp
from hail_xpblup.cli.main import app

SELECTION = "--keep keep.txt --remove remove.txt --extract extract.txt --exclude exclude.txt --reference-genome GRCh37"
THRESHOLDS = "--min-maf 0.12 --min-call-rate 0.99"
COLUMNS = "--pheno samples.csv --id-column code --missing lost"
COVARIATES = "--covar samples.csv --covar-name age --covar-name site --categorical site"
GWAS = (
    "--sumstats gwas.tsv --population EUR --column position=pos --sumstats-genome GRCh38 --chain 38to37.chain"
)
OUTPUT = "--overwrite --tmp-dir scratch"
TRAINING = f"--genotypes train {SELECTION} {COLUMNS} {COVARIATES}"
BGEN = "--genotypes chr1.bgen --genotypes chr2*.bgen --sample-file ids.sample"
COMMANDS = {
    "bgen_fit": f"fit {BGEN} --min-imputation-r2 0 --pheno y.csv --method gblup --out model",
    "bgen_score": f"score {BGEN} --min-imputation-r2 0.3 --model model --min-coverage 0 --out scores.tsv",
    "bgen_prepare": f"prepare {BGEN} --min-imputation-r2 0 --out cohort",
    "bgen_evaluate": f"evaluate {BGEN} --scores scores.tsv --pheno y.csv --pcs 1 --out accuracy.json",
    "bgen_expected": f"expected-accuracy {BGEN} --min-imputation-r2 0 --pheno y.csv --densities none --out expected",
    "xpblup": f"fit {TRAINING} --trait y {GWAS} --p-threshold 1e-12,1e-2 --folds 3 --tiers 2 --tier-by variance "
    f"--class other=other.txt --fixed-variants fixed.txt --fixed-score pgs.txt --pcs 2 {THRESHOLDS} "
    f"--engine local --solver exact --seed 3 --max-iterations 50 --out xpblup {OUTPUT}",
    "xpbayes": f"fit {TRAINING} --trait case --prevalence 0.1 --method xpbayes {GWAS} --locfdr 0.2 --genomic-control "
    "--ld-reference test --ld-reference-genome GRCh37 --chains 2 --allow-overlap --thin 0.5 --seed 3 "
    "--annotations coding.annot --out xpbayes",
    "target": f"fit {TRAINING} --trait y --method xpbayes --score pgs.txt --target target.txt --chains 2 --out target",
    "snplist": f"fit {TRAINING} --trait y --snplist c1.txt --solver matrix-free --seed 3 --resume saved --out snplist",
    "traits": f"fit {TRAINING} --trait y --trait case --prevalence case=0.1 --sumstats y:eur=gwas.tsv "
    "--sumstats case:afr=gwas.tsv --population eur=EUR --population case=AFR --sumstats-genome GRCh38 "
    "--column position=pos --chain 38to37.chain --class y:other=other.txt --out traits",
    "score": f"score --genotypes train {SELECTION} --model pgs38.txt --model-genome GRCh38 --chain 38to37.chain "
    f"--same-strand --min-coverage 0.1 --score-only --out scores.tsv {OUTPUT}",
    "risk": f"score --genotypes test --model risk_model {COVARIATES} --id-column code --missing lost --out risk.tsv",
    "fasta": "score --genotypes tiny.vds --model tiny.txt --fasta tiny.fa --out fasta.tsv",
    "prepare": f"prepare --genotypes train {SELECTION} {THRESHOLDS} --thin 0.5 --snplist c1.txt --grm --engine local "
    f"--out cohort {OUTPUT}",
    "evaluate": f"evaluate --scores test_scores.tsv {COLUMNS} --trait case {COVARIATES} --genotypes test --pcs 2 "
    "--baseline sex --group region --prevalence 0.1 --training train --out accuracy.json --report accuracy.html "
    f"--model pgs.txt --score-name score {OUTPUT}",
    "pc_file": f"evaluate --scores test_scores.tsv {COLUMNS} --trait y --pc-file pcs.tsv --training-ids keep.txt "
    "--out pc_file.json",
    "expected": f"expected-accuracy {TRAINING} --trait y {GWAS} --p-threshold 1e-2 --panel other.txt --densities 30 "
    f"--keep-share 0.5 --estimator calibrated --estimator perfect_ld --add-classes --new-genotypes test --pcs 1 "
    f"{THRESHOLDS} --engine local --seed 3 --out expected {OUTPUT}",
    "expected_locfdr": f"expected-accuracy {TRAINING} --trait y {GWAS} --locfdr 0.2 --allow-overlap "
    "--densities none --out locfdr",
    "expected_snplist": f"expected-accuracy {TRAINING} --trait y --snplist c1.txt --densities none --out listed",
}


def write_lines(path, lines):
    Path(path).write_text("".join(f"{line}\n" for line in lines))


def write_input_files(hl):
    """Write into the working directory, and return the samples' values."""
    study = studies.simulate_study(n=400, m=1200, seed=5)
    variants, samples, rng = study.variants, study.samples, np.random.default_rng(0)
    train, test = study.select(slice(0, 200)), study.select(slice(200, None))
    train.write_plink("train")
    test.write_plink("test")
    write_lines("keep.txt", train.samples.index[10:])
    write_lines("target.txt", train.samples.index[10:110])
    write_lines("remove.txt", train.samples.index[-10:])
    passes_qc = ~np.isnan(train.dosages).any(axis=0) & (abs(train.dosages.mean(axis=0) - 1) < 0.5)
    fixed_index, *score_indices = 100 + np.flatnonzero(passes_qc[100:])[:38]
    for name, rows in {
        "extract": slice(0, 1100),
        "exclude": slice(50, 60),
        "other": slice(3, None, 7),
        "fixed": [fixed_index],
        "c1": variants.c1,
    }.items():
        write_lines(f"{name}.txt", variants.rsid[rows])
    write_lines("coding.annot", ["SNP coding", *(f"{rsid} {i % 2}" for i, rsid in enumerate(variants.rsid))])

    samples = samples.assign(
        case=(samples.y > samples.y.median()).astype(float),
        site=rng.choice(["1", "2", "3"], len(samples)),
        region=rng.choice(["north", "south"], len(samples)),
        age=samples.age.mask(np.arange(len(samples)) % 50 == 0),
        pc1=rng.normal(size=len(samples)),
        score=samples.y + rng.normal(size=len(samples)),
    )
    samples.assign(code=samples.index).to_csv("samples.csv", index=False, na_rep="lost")
    samples.pc1[200:].to_csv("pcs.tsv", sep="\t", index_label="IID")
    samples.score[200:].to_csv("test_scores.tsv", sep="\t", index_label="s")

    # On "GRCh38" every variant lies 500 bases further on, and has no ID: only the chain file can match it.
    z = rng.normal(6.0 * variants.c1)
    shifted = {
        "chr": "chr" + variants.contig,
        "pos": variants.position + 500,
        "ref": variants.ref,
        "alt": variants.alt,
    }
    gwas = pd.DataFrame(shifted)
    for population, statistic in (("AFR", z[::-1]), ("EUR", z)):
        gwas[f"beta_{population}"], gwas[f"se_{population}"] = statistic / 100, 0.01
        gwas[f"neglog10_pval_{population}"] = -np.log10(2 * stats.norm.sf(abs(statistic)))
    gwas.to_csv("gwas.tsv", sep="\t", index=False)
    old, new = hl.get_reference("GRCh38"), hl.get_reference("GRCh37")
    write_lines(
        "38to37.chain",
        (
            f"chain 1 chr{c} {old.lengths['chr' + c]} + 500 2000500 {c} {new.lengths[c]} + 0 2000000 {c}\n2000000\n"
            for c in variants.contig.unique()
        ),
    )
    weights = pd.DataFrame({"effect_allele": variants.alt, "other_allele": variants.ref, "effect_weight": z})
    weights.assign(rsID=variants.rsid).iloc[score_indices].to_csv("pgs.txt", sep="\t", index=False)
    weights.assign(chr_name=shifted["chr"], chr_position=shifted["pos"])[1094:1102].to_csv(
        "pgs38.txt", sep="\t", index=False
    )
    return samples


@pytest.fixture(scope="module")
def inputs(hl, tmp_path_factory):
    """The Python arguments that the option groups above stand for."""
    with use_working_directory(hl, tmp_path_factory.mktemp("options")):
        samples = write_input_files(hl)
        Path("scratch").mkdir()
        lists = {name: f"{name}.txt" for name in ("keep", "remove", "extract", "exclude")}
        gwas = xp.import_sumstats(
            "gwas.tsv", population="EUR", columns={"position": "pos"}, reference_genome="GRCh38"
        )
        yield SimpleNamespace(
            samples=samples,
            x=xp.open_genotypes("train", reference_genome="GRCh37", **lists),
            covariates=samples[["age", "site"]],
            gwas={"sumstats": gwas, "chain_file": "38to37.chain"},
            thresholds={"min_maf": 0.12, "min_call_rate": 0.99},
        )
    hl.get_reference("GRCh38").remove_liftover("GRCh37")


def read_ids(name):
    return Path(f"{name}.txt").read_text().split()


def run_case(name):
    run_command(shlex.split(COMMANDS[name]))


def assert_same_model(directory, expected):
    """Compare the files of `directory` with those that `write_model` writes for the model `expected`."""
    xp.write_model(expected, expected_directory := f"{directory}_expected")
    metadata = [json.loads(Path(path, "fit.json").read_text()) for path in (directory, expected_directory)]
    for fields in metadata:
        del fields["provenance"]["created"]
    assert metadata[0] == metadata[1]
    actual_rows, expected_rows = (
        [part.read_bytes() for part in sorted(Path(path).glob("effects.ht/rows/parts/part-*"))]
        for path in (directory, expected_directory)
    )
    assert actual_rows == expected_rows != []


def test_every_option_is_in_a_case():
    for name, command in typer.main.get_command(app).commands.items():
        words = {word for line in COMMANDS.values() if line.startswith(f"{name} ") for word in line.split()}
        untested = {option.opts[0] for option in command.params} - words
        assert untested == ({"--seed"} if name == "demo" else set()), name  # test_cli.py has the demo's


@pytest.mark.parametrize(
    ("command_name", "function_name"),
    [
        *(("fit", method) for method in ("xpblup", "xpbayes", "gblup")),
        ("score", "score"),
        ("prepare", "prepare"),
        ("expected-accuracy", "expected_accuracy"),
    ],
)
def test_option_defaults_equal_python_defaults(command_name, function_name):
    options = typer.main.get_command(app).commands[command_name].params
    actual = {{"folds": "n_folds"}.get(option.name, option.name): option.default for option in options}
    parameters = inspect.signature(getattr(xp, function_name)).parameters
    names = [
        name
        for name in parameters
        if actual.get(name) is not None and parameters[name].default is not inspect.Parameter.empty
    ]
    assert names
    assert {name: actual[name] for name in names} == {name: parameters[name].default for name in names}


@pytest.mark.parametrize("command_name", ["fit", "expected-accuracy"])
def test_column_option_rejects_repeated_role(command_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    arguments = "--genotypes file --pheno file --out o --sumstats file --column p_value=a --column p_value=b"
    with pytest.raises(xp.InputError, match="twice for the role 'p_value'"):
        run_command([command_name, *arguments.split()])


def test_fit_options_of_xpblup(inputs):
    run_case("xpblup")
    expected = xp.xpblup(
        inputs.samples.y, inputs.x, inputs.covariates, **inputs.gwas, **inputs.thresholds,
        p_threshold=[1e-12, 1e-2], n_folds=3, tiers=2, tier_by="variance", classes={"other": read_ids("other")},
        fixed_variants=read_ids("fixed"), fixed_scores={"pgs": xp.import_scoring_file("pgs.txt")}, pcs=2,
        engine="local", solver="exact", seed=3, max_iterations=50,
    )  # fmt: skip
    assert_same_model("xpblup", expected)


def test_fit_options_of_xpbayes(inputs, capsys):
    run_case("xpbayes")
    trust = json.loads(Path("xpbayes/fit.json").read_text())["mixture"]["studies"]["c1"]["trust"]
    assert capsys.readouterr().out.split()[-2:] == ["c1", f"{trust:.2f}"]
    expected = xp.xpbayes(
        inputs.samples.case, inputs.x, inputs.covariates, **inputs.gwas, prevalence=0.1, locfdr=0.2,
        genomic_control=True, ld_reference=xp.open_genotypes("test", reference_genome="GRCh37"), n_chains=2,
        allow_overlap=True, thin=0.5, seed=3, annotations="coding.annot",
    )  # fmt: skip
    assert_same_model("xpbayes", expected)


def test_fit_options_score_and_target(inputs):
    run_case("target")
    options = {"scores": {"pgs": "pgs.txt"}, "target": "target.txt", "n_chains": 2}
    assert_same_model("target", xp.xpbayes(inputs.samples.y, inputs.x, inputs.covariates, **options))


def test_fit_options_snplist_and_solver(inputs):
    run_case("snplist")
    options = {"classes": {"c1": read_ids("c1")}, "solver": "matrix-free", "seed": 3}
    assert_same_model("snplist", xp.xpblup(inputs.samples.y, inputs.x, inputs.covariates, **options))


def test_fit_options_by_trait(inputs):
    run_case("traits")
    y, case = (json.loads(Path(f"traits/{name}/fit.json").read_text()) for name in ("y", "case"))
    assert (list(y["classes"]), list(case["classes"])) == (["eur", "other"], ["afr"])
    assert ("liability" in y, case["liability"]["prevalence"]) == (False, 0.1)
    assert (
        y["provenance"]["checksums"]["sumstats"]["eur"] != case["provenance"]["checksums"]["sumstats"]["afr"]
    )


def test_bgen_options(hl, tmp_path):
    cohort = imputed_cohort.simulate_cohort(variants_per_contig=6)
    cohort = cohort.select(np.flatnonzero(cohort.variants.contig.isin(["1", "2", "20", "21"])))
    cohort.write_chromosomes(tmp_path, "bgen")
    ids = cohort.samples.index
    with use_working_directory(hl, tmp_path):
        write_lines("ids.sample", ["ID_1 ID_2 missing", "0 0 0", *(f"{s} {s} 0" for s in ids)])
        cohort.samples.y.to_csv("y.csv", index_label="IID")
        for command in ("fit", "score", "prepare", "evaluate", "expected"):
            run_case(f"bgen_{command}")
        # The default filter would drop the one poorly imputed variant of each chromosome.
        assert json.loads(Path("model/fit.json").read_text())["variants"]["n_used"] == 24
        assert xp.read_cohort("cohort").shape == (len(ids), 24)
        assert pd.read_csv("expected/accuracy.tsv", sep="\t").n_variants.tolist() == [24]
        assert json.loads(Path("accuracy.json").read_text())["accuracy"][0]["n"] == len(ids)
        filtered = xp.open_genotypes("chr*.bgen", min_imputation_r2=0.3)
        expected = xp.score(filtered, hl.read_table("model/effects.ht"), min_coverage=0).score.collect()
        assert pd.read_csv("scores.tsv", sep="\t").score.tolist() == pytest.approx(expected)


def test_score_options(inputs):
    run_case("score")
    run_case("score")  # --overwrite
    model = xp.import_scoring_file("pgs38.txt", reference_genome="GRCh38")
    expected = xp.score(inputs.x, model, chain_file="38to37.chain", same_strand=True, min_coverage=0.1)
    actual = pd.read_csv("scores.tsv", sep="\t", index_col="s", float_precision="round_trip").score
    assert actual.dropna().to_dict() == {
        row.s: row.score for row in expected.collect() if row.score is not None
    }
    assert actual.count() > 150


def test_score_options_of_covariates(inputs):
    model = xp.gblup(inputs.samples.case, inputs.x, inputs.covariates, prevalence=0.1)
    xp.write_model(model, "risk_model")
    run_case("risk")
    actual = pd.read_csv("risk.tsv", sep="\t", index_col="s").risk.sort_index().dropna()
    expected, average = (
        [risk for risk in xp.score("test", model, **options).risk.collect() if risk is not None]
        for options in ({"covariates": inputs.covariates}, {})
    )
    assert len(actual) > 150
    assert actual.tolist() == pytest.approx(expected) != average


def test_score_option_fasta(hl, inputs):
    write_lines("tiny.fa", [">1", "AAAACAAAAG"])
    write_lines("tiny.fa.fai", ["1\t10\t3\t10\t11"])
    genome = hl.ReferenceGenome("options", ["1"], {"1": 10})
    vcf = studies.write_vcf("tiny.vcf", "ab", ["1 2 . A G . . . GT 0/1 0/0", "1 5 . C T . . . GT 0/0 0/0"])
    studies.convert_to_vds(hl, hl.import_vcf(vcf, reference_genome=genome)).write("tiny.vds")
    write_lines(
        "tiny.txt",
        ["chr_name chr_position other_allele effect_allele effect_weight", "1 2 A G 1", "1 5 T C 10"],
    )
    run_case("fasta")
    assert pd.read_csv("fasta.tsv", sep="\t").score.tolist() == [21, 20]


def test_prepare_options(inputs):
    run_case("prepare")
    actual = xp.read_cohort("cohort")
    expected = xp.prepare(inputs.x, **inputs.thresholds, thin=0.5, classes={"c1": read_ids("c1")})
    assert (actual.samples, actual.dropped) == (expected.samples, expected.dropped)
    pd.testing.assert_frame_equal(actual.variants, expected.variants)
    assert len(list(Path("cohort/grms").iterdir())) == 1


def assert_same_accuracy(path, expected):
    actual = {(row["group"], row["model"]): row for row in json.loads(Path(path).read_text())["accuracy"]}
    rows = expected.collect()
    assert actual.keys() == {(row.group, row.model) for row in rows}
    for row in rows:
        for metric in {"r2", "liability_r2"} & set(row):
            assert actual[row.group, row.model][metric] == pytest.approx(dict(row[metric]))


def test_evaluate_options(inputs):
    run_case("evaluate")
    samples = inputs.samples[200:]
    expected = xp.evaluate(
        samples.case, samples[["score", "sex"]], samples[["age", "site"]], x="test", pcs=2, group=samples.region,
        prevalence=0.1, training="train",
    )  # fmt: skip
    assert_same_accuracy("accuracy.json", expected)
    assert "north" in Path("accuracy.html").read_text()

    run_case("pc_file")
    expected = xp.evaluate(samples.y, samples[["score"]], pcs=samples[["pc1"]], training=read_ids("keep"))
    assert_same_accuracy("pc_file.json", expected)


@pytest.mark.parametrize("name", ["expected", "expected_locfdr", "expected_snplist"])
def test_expected_accuracy_options(inputs, name):
    run_case(name)
    options = {
        "expected": {
            **inputs.gwas, **inputs.thresholds, "p_threshold": 1e-2, "panel": {"other.txt": read_ids("other")},
            "densities": [30], "keep_share": 0.5, "estimator": ["calibrated", "perfect_ld"], "add_classes": True,
            "new_genotypes": "test", "pcs": 1, "seed": 3,
        },
        "expected_locfdr": {**inputs.gwas, "locfdr": 0.2, "densities": []},
        "expected_snplist": {"classes": {"c1": read_ids("c1")}, "densities": []},
    }[name]  # fmt: skip
    rows = xp.expected_accuracy(inputs.samples.y, inputs.x, inputs.covariates, **options).collect()
    directory = Path(COMMANDS[name].partition("--out ")[2].split()[0])
    actual = pd.read_csv(directory / "accuracy.tsv", sep="\t")
    assert actual.n_variants.tolist() == [row.n_variants for row in rows]
    assert actual.accuracy.tolist() == pytest.approx([row.accuracy for row in rows])
    assert json.loads((directory / "accuracy.json").read_text())["keep_share"] == options.get(
        "keep_share", 0.95
    )
