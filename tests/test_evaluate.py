"""Evaluation, normalisation, baselines and the report, from Hail and from the command line."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import hail_xpblup as xp
from hail_xpblup.cli.main import app
from hail_xpblup.evaluation.training_samples import check_training_samples
from hail_xpblup.formats import plink
from hail_xpblup.genotypes.packed.encoding import pack_calls

SAMPLE_COUNT, VARIANT_COUNT = 1600, 3000


@pytest.fixture(scope="module")
def admixed(hl, tmp_path_factory):
    """An admixed cohort. `environment` follows ancestry and has no genetic part; `ldl` has four loci."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("admixed")
    ancestry, shared = rng.beta(2, 2, SAMPLE_COUNT), rng.uniform(0.2, 0.8, VARIANT_COUNT)
    first, second = rng.beta(shared * 5, (1 - shared) * 5, (2, VARIANT_COUNT))
    dosages = rng.binomial(2, np.outer(first, ancestry) + np.outer(second, 1 - ancestry))
    dosages[101] = np.where(
        rng.random(SAMPLE_COUNT) < 0.2, dosages[101], dosages[100]
    )  # in LD, and 100 kb away
    samples = pd.DataFrame(
        {"ancestry": ancestry, "age": rng.normal(50, 10, SAMPLE_COUNT)},
        [f"p{i}" for i in range(SAMPLE_COUNT)],
    )
    samples["environment"] = stats.zscore(ancestry) + rng.standard_normal(SAMPLE_COUNT)
    samples["ldl"] = (
        0.7 * dosages[[100, 104, 900, 2000]].sum(axis=0)
        + samples.age / 20
        + rng.standard_normal(SAMPLE_COUNT)
    )
    dosages[rng.random((VARIANT_COUNT, SAMPLE_COUNT)) < 0.01] = -1

    (directory / "all.bed").write_bytes(plink.MAGIC + pack_calls(dosages).tobytes())
    (directory / "all.fam").write_text("".join(f"{s} {s} 0 0 0 -9\n" for s in samples.index))
    bim = (f"{1 + j // 1500} rs{j} 0 {100_000 * (1 + j % 1500)} A G\n" for j in range(VARIANT_COUNT))
    (directory / "all.bim").write_text("".join(bim))
    prefix, train, test = str(directory / "all"), samples[:800], samples[800:]
    return SimpleNamespace(
        directory=directory,
        dosages=np.where(dosages < 0, np.nan, dosages),
        samples=samples,
        train=train,
        test=test,
        train_x=xp.open_genotypes(prefix, reference_genome="GRCh37", keep=train.index),
        test_x=xp.open_genotypes(prefix, reference_genome="GRCh37", keep=test.index),
    )


@pytest.fixture(scope="module")
def models(admixed):
    return xp.baselines(admixed.train.ldl, admixed.train_x, [admixed.train.age], pcs=0)


@pytest.fixture(scope="module")
def ancestry_score(admixed):
    return xp.score(admixed.test_x, xp.gblup(admixed.train.environment, admixed.train_x, pcs=0)).cache()


def compute_r2(y, *columns):
    x = np.column_stack([np.ones(len(y)), *columns])
    return 1 - np.linalg.lstsq(x, y, rcond=None)[1][0] / len(y) / np.var(y)


def test_evaluate_pc_adjustment_removes_stratification(hl, admixed, ancestry_score, capsys):
    unchecked = xp.evaluate(admixed.test.environment, ancestry_score)
    (naive,), metadata = unchecked.collect(), hl.eval(unchecked.globals)
    assert (metadata.ancestry_adjusted, metadata.training_checked) == (False, False)
    assert metadata.warnings[0].startswith("Unadjusted for ancestry")
    assert metadata.warnings[1].startswith("Not checked for training samples")
    messages = capsys.readouterr().err
    assert all(warning in messages for warning in metadata.warnings)
    ht = xp.evaluate(admixed.test.environment, ancestry_score, x=admixed.test_x, training=admixed.train_x)
    (adjusted,) = ht.collect()
    assert naive.r2.estimate > 0.4
    assert adjusted.r2.estimate < 0.005
    assert adjusted.r2.lower == 0
    metadata = hl.eval(ht.globals)
    assert metadata.adjustment == "Adjusted for 10 principal components."
    assert (metadata.ancestry_adjusted, metadata.training_checked, metadata.warnings) == (True, True, [])


@pytest.mark.parametrize(
    ("test_id", "training_id"),
    [
        ("HG00096", "hg00096"),
        ("HG00096", "HG00096_HG00096"),
        ("HG00096", "fam_7_HG00096"),
        ("GBR_HG00096", "HG00096"),
        ("0_HG00096", "HG00096_HG00096"),
        ("GBR\tHG00096", "GBR_HG00096"),
        ("GBR\tHG00096", ("GBR", "HG00096")),
        ("NA-12", "NA_12 "),
        ("0071", 71.0),
        ("Jos\u00e9", "Jose\u0301"),
    ],
)
def test_check_training_samples_rejects_other_spelling(test_id, training_id):
    with pytest.raises(xp.InputError, match=r"\(under 20\) match training IDs") as error:
        check_training_samples([test_id], [training_id])
    assert test_id not in str(error.value)


@pytest.mark.parametrize(
    ("test_ids", "training_ids", "is_checked"),
    [
        (["test_0"], ["training_0"], True),
        (["HG00096"], ["GBR_HG00097"], True),
        (["1", "8-2"], ["7-1", "2"], True),
        (["HG00096"], ["1000123"], False),
    ],
)
def test_check_training_samples_accepts_other_samples(test_ids, training_ids, is_checked):
    assert (check_training_samples(test_ids, training_ids) == "") == is_checked


def test_report_headline_is_the_score_of_its_model(admixed, models):
    y, model = admixed.test.ldl, models["gwas"]
    own = pd.Series({row.s: row.score for row in xp.score(admixed.test_x, model).collect()}).dropna()
    scores = pd.DataFrame({"age": admixed.test.age, "own": own, "call_rate.own": 1.0})
    for options in ({"score_name": "own"}, {"x": admixed.test_x, "pcs": 0}):
        html = xp.report(model, y=y, scores=scores, **options).html
        assert f": own</dt><dd>{compute_r2(y[own.index], own):.3f}" in html
    with pytest.raises(xp.InputError, match=r"Set score_name to one of: age, own\."):
        xp.report(model, y=y, scores=scores)


def test_report_accepts_result_of_evaluate(admixed, models):
    arguments = {"y": admixed.test.ldl, "scores": admixed.test[["age", "environment"]]}
    expected = xp.report(models["gwas"], **arguments, score_name="age").html
    evaluation = xp.evaluate(**arguments)
    for ht in (evaluation, evaluation.filter(True)):  # the second is collected
        is_identical = xp.report(models["gwas"], evaluation=ht, score_name="age").html == expected
        assert is_identical  # pytest's diff of two pages would take minutes
    with pytest.raises(xp.InputError, match="not both"):
        xp.report(models["gwas"], **arguments, evaluation=evaluation)


def test_normalize_scores_equalises_ancestry_groups(admixed):
    """pgsc_calc#246"""
    weights = np.random.default_rng(1).standard_normal(VARIANT_COUNT)
    noise = stats.zscore(
        weights @ np.nan_to_num(admixed.dosages - np.nanmean(admixed.dosages, 1, keepdims=True))
    )
    score = (noise * np.exp(2 * admixed.samples.ancestry) + 10 * admixed.samples.ancestry)[::-1]
    ht = xp.normalize_scores({"pgs": score}, x=str(admixed.directory / "all"), pcs=2)
    normalised = pd.Series({row.s: row.score.pgs for row in ht.collect()})
    thirds = pd.qcut(admixed.samples.ancestry, 3, labels=False)
    before, after = (values.groupby(thirds).agg(["mean", "std"]) for values in (score, normalised))
    assert before["std"].max() > 2 * before["std"].min()
    assert after.to_numpy() == pytest.approx(np.tile([0, 1], (3, 1)), abs=0.12)


def run_gwas(dosages, y, covariate):
    rows = []
    for d in dosages:
        x = np.column_stack([np.ones(len(y)), covariate, np.where(np.isnan(d), np.nanmean(d), d)])
        beta, (rss,) = np.linalg.lstsq(x, y, rcond=None)[:2]
        t = beta[-1] / np.sqrt(rss / (len(y) - 3) * np.linalg.inv(x.T @ x)[-1, -1])
        rows.append((beta[-1], 2 * stats.t.sf(abs(t), len(y) - 3)))
    return pd.DataFrame(rows, columns=["beta", "p"])


def test_baselines_gwas_keeps_one_variant_per_locus(admixed, models):
    expected = run_gwas(
        admixed.dosages[[100, 104, 900, 2000, 101], :800], admixed.train.ldl, admixed.train.age
    )
    assert (expected.p < 5e-8).all()
    rows = models["gwas"].collect()
    assert [row.rsid for row in rows] == ["rs100", "rs104", "rs900", "rs2000"]
    assert [row.effect for row in rows] == pytest.approx(expected.beta[:4].tolist())


def test_baselines_gwas_matches_regression_on_dosages(hl):
    rng = np.random.default_rng(2)
    dosages = rng.integers(0, 255, (12, 100)) / 127  # which a byte holds exactly
    y, age = dosages[3] + rng.standard_normal(100), rng.standard_normal(100)
    mt = hl.utils.range_matrix_table(12, 100, n_partitions=1)
    mt = mt.annotate_entries(d=hl.literal(dosages.tolist())[mt.row_idx][mt.col_idx])
    mt = mt.key_rows_by(locus=hl.locus("1", mt.row_idx + 1), alleles=["A", "G"])
    actual = xp.baselines(pd.Series(y), mt.d, [pd.Series(age)], p_threshold=0.3, distance=0)["gwas"]
    assert actual.effect.collect() == pytest.approx(run_gwas(dosages, y, age).query("p < 0.3").beta.tolist())


def test_baselines_omits_gwas_without_significant_variants(admixed, capsys):
    assert list(xp.baselines(admixed.train.environment, admixed.train_x, pcs=2)) == ["gblup"]
    assert "no gwas baseline" in capsys.readouterr().err


def test_evaluate_aligns_expressions_by_key(hl, admixed):
    rng = np.random.default_rng(3)
    frame = admixed.test.assign(pgs=admixed.test.ldl + rng.standard_normal(800), id=rng.permutation(800))
    frame["site"] = np.repeat(["north", "south", "east", "tiny"], [400, 250, 145, 5])
    frame["status"] = 1 + (frame.ldl > frame.ldl.median())
    mt = hl.utils.range_matrix_table(1, 800)
    records = hl.literal([hl.Struct(**row) for row in frame.to_dict("records")])
    mt = mt.annotate_cols(**records[mt.col_idx]).key_cols_by("id")
    mt = mt.annotate_cols(pcs=[mt.ancestry, mt.age], status=hl.or_missing(mt.col_idx >= 3, mt.status))
    ht = mt.cols()
    scores = ht.select(score=hl.struct(pgs=ht.pgs), risk=hl.struct(pgs=0.125))
    named = {"models": scores, "environment": mt.environment}
    result = xp.evaluate(mt.status, named, pcs=mt.pcs, group=mt.site, prevalence=0.1)

    rows, metadata = {(row.group, row.model): row for row in result.collect()}, hl.eval(result.globals)
    assert {group: row.n for (group, _), row in rows.items()} == {
        "(all)": 797,
        "north": 397,
        "south": 250,
        "(other)": 150,
    }
    south = frame[frame.site == "south"]
    base = [south.status, south.ancestry, south.age]
    gains = {name: compute_r2(*base, south[name]) - compute_r2(*base) for name in ("pgs", "environment")}
    assert {name: rows["south", name].r2.estimate for name in gains} == pytest.approx(gains)
    (comparison,) = (row for row in metadata.comparisons if (row.group, row.metric) == ("south", "r2"))
    assert comparison.estimate == pytest.approx(gains["pgs"] - gains["environment"])
    assert comparison.p_value < 1e-6
    assert rows["south", "pgs"].auc.lower > 0.7
    assert metadata.dropped.missing_phenotype is None
    assert rows["south", "pgs"].odds_ratio_per_sd.lower > 2
    overall = metadata.calibration[0]
    assert (overall.model, overall.stratum) == ("pgs", "(all)")
    assert (overall.predicted, overall.observed) == pytest.approx((0.125, 0.1))

    normalised = xp.normalize_scores(mt.pgs, pcs=[mt.ancestry], reference=mt.status == 1)
    values = pd.Series({row.id: row.score for row in normalised.collect()})
    controls = values[frame.id[3:][frame.status[3:] == 1]]
    assert (controls.mean(), controls.std()) == pytest.approx((0, 1), abs=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"training": ["p0", "p801"]}, r"test samples \(under 20\) were in training"),
        (lambda s: {"training": str(s.directory / "all")}, r"test samples \(800\) were in training"),
        (lambda s: {"training": []}, "holds no samples"),
        (lambda s: {"prevalence": 0.1}, "for a binary trait"),
        (lambda s: {"prevalence": 5}, "above 0 and under 1"),
        (lambda s: {"y": s.test.age > 73}, "under 20 cases or controls"),
        (lambda s: {"y": s.test.ldl[:12]}, r"Too few samples \(under 20\)"),
        (lambda s: {"y": s.train.ldl}, "No samples in common"),
        (lambda s: {"x": s.train_x}, "No samples in common"),
        (lambda s: {"scores": s.test.age * np.nan}, "missing for every sample"),
        (lambda s: {"pcs": 5}, "give the genotypes as x"),
        (lambda s: {"scores": s.test.age.astype(str)}, "is text"),
        (lambda s: {"scores": s.test.age.to_numpy()}, "must be a column expression"),
        (lambda s: {"scores": pd.concat([s.test.age] * 2)}, "duplicate sample keys"),
    ],
)
def test_evaluate_rejects_invalid_input(admixed, change, message):
    with pytest.raises(xp.InputError, match=message) as error:
        xp.evaluate(**{"y": admixed.test.ldl, "scores": admixed.test.age, **change(admixed)})
    assert "p801" not in str(error.value)


def test_report_writes_fitted_model_with_accuracy(admixed, models, tmp_path):
    path = tmp_path / "report.html"
    report = xp.report(
        models["gblup"], path, y=admixed.test.ldl, x=admixed.test_x, covariates=[admixed.test.age]
    )
    assert set(report.figures) == {
        "deciles",
        "score_distribution",
        "z_score_distribution",
        "variance_components",
        "effects",
    }
    assert path.read_text(encoding="utf-8") == report.html
    assert "Adjusted for age and 10 principal components." in report.html
    assert "p801" not in report.html
    with pytest.raises(xp.InputError, match="already exists"):
        xp.report(models["gwas"], path)
    with pytest.raises(xp.InputError, match="is a directory"):
        xp.report(models["gwas"], tmp_path, overwrite=True)
    xp.report(models["gwas"], path, overwrite=True)
    assert "near a stronger one" in path.read_text(encoding="utf-8")


def test_report_calibrates_the_risk_of_score(admixed):
    train, test = admixed.train, admixed.test
    threshold = admixed.samples.ldl.median()
    model = xp.gblup(train.ldl > threshold, admixed.train_x, [train.age], prevalence=0.5, pcs=0)
    arguments = {
        "y": test.ldl > threshold,
        "covariates": [test.age, test.environment],
        "pcs": test[["ancestry"]],
    }
    plot = xp.report(model, x=admixed.test_x, **arguments).figures["calibration_by_group"]
    risk = pd.Series(
        {row.s: row.risk for row in xp.score(admixed.test_x, model, covariates=[test.age]).collect()}
    )
    expected = risk.astype(float).groupby(pd.qcut(test.ancestry, 5, labels=False)).mean()
    assert plot.data[1].x == pytest.approx(expected.tolist(), abs=1e-4)


def test_report_plots_imported_score(hl, tmp_path):
    header = "#genome_build=GRCh37\nchr_name\tchr_position\teffect_allele\teffect_weight\n"
    (tmp_path / "pgs.txt").write_text(header + "1\t100\tA\t0.5\nX\t900\tC\t-0.25\n")
    (figure,) = xp.report(xp.import_scoring_file(tmp_path / "pgs.txt")).figures.values()
    assert [trace.y for trace in figure.data[1::2]] == [(0.5,), (-0.25,)]


def test_evaluate_rejects_model_as_training(admixed, models):
    with pytest.raises(xp.InputError, match="Key it by the sample ID"):
        xp.evaluate(admixed.test.ldl, admixed.test.age, training=models["gwas"])


def test_evaluate_command(admixed, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hail_xpblup.cli.evaluate.start_session", lambda *_: nullcontext())  # Hail is running
    test = admixed.test.assign(site=["a", "b"] * 400).rename({"p800": "#800", "p801": "=1+1"})
    scores = pd.DataFrame(
        {"score.one": test.environment, "score.fit": admixed.dosages[100, 800:] - 9}
    ).fillna(-8)
    scores.loc["p802", "score.fit"], scores["call_rate.fit"] = np.nan, 0.99
    scores["z_score.fit"], scores["percentile.fit"] = test.age.to_numpy(), 50.0
    scores.rename({"=1+1": "'=1+1"}).to_csv("scores.tsv", sep="\t", index_label="s", na_rep="NA")
    test[["ldl", "age", "site"]][::-1].to_csv("pheno.tsv", sep="\t", index_label="IID")
    test[["ancestry", "age"]].to_csv("pcs.tsv", sep="\t", index_label="IID")
    (tmp_path / "train.txt").write_text("\n".join(admixed.train.index))
    models["gwas"].write(str(tmp_path / "fit" / "effects.ht"))

    def run(options):
        arguments = "evaluate --scores scores.tsv --pheno pheno.tsv --baseline age --group site --overwrite"
        return CliRunner().invoke(app, f"{arguments} {options}".split(), catch_exceptions=False).stdout

    outputs = "--out accuracy.json --model fit --report report.html"
    printed = run(f"{outputs} --pc-file pcs.tsv --pcs 1 --training-ids train.txt")
    result = json.loads((tmp_path / "accuracy.json").read_text())
    rows, test, scores = result["accuracy"], test.drop("p802"), scores.drop("p802")
    assert [row["model"] for row in rows] == ["one", "fit", "age"] * 3
    assert (rows[0]["n"], result["warnings"]) == (799, [])
    expected = compute_r2(test.ldl, test.ancestry, scores["score.fit"]) - compute_r2(test.ldl, test.ancestry)
    assert rows[1]["r2"]["estimate"] == pytest.approx(expected)
    assert f"{expected:.3f}" in printed
    adjusted = next(row for row in result["distributions"] if row["field"] == "z_score")
    assert (adjusted["model"], adjusted["mean"]) == ("fit", pytest.approx(test.age.mean()))
    assert f"Test R²: fit</dt><dd>{expected:.3f}" in (tmp_path / "report.html").read_text(encoding="utf-8")

    printed = run(f"{outputs} --score-name one")
    header = (tmp_path / "report.html").read_text(encoding="utf-8").partition("<section>")[0]
    assert ": one</dt>" in header
    for text in (printed, header, (tmp_path / "accuracy.json").read_text()):
        assert "Unadjusted for ancestry" in text
        assert "Not checked for training samples" in text

    (tmp_path / "fit").rename("renamed")
    with pytest.raises(xp.InputError, match="Set --score-name to one of: one, fit"):
        run("--model renamed --report report.html")
    with pytest.raises(xp.InputError, match="not an earlier evaluation result"):
        run("--out pheno.tsv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--pcs 3", "needs --genotypes"),
        ("--report r.html", "go together"),
        (f"--out {__file__}", "already exists"),
    ],
)
def test_evaluate_command_checks_options_before_hail_starts(options, message):
    result = CliRunner().invoke(
        app, ["evaluate", "--scores", __file__, "--pheno", __file__, *options.split(" ", 1)]
    )
    assert message in str(result.exception)
