"""A GWAS checked against itself, and z from its most precise column, on simulated truth."""

import re

import numpy as np
import pandas as pd
import pytest
from parsers import parse_sumstats_rows
from scipy import stats

import hail_xpblup as xp
from hail_xpblup.stats.overlap import assign_signs, has_null_variants
from hail_xpblup.variants.classes import GwasClass


def simulate_gwas(row_count=2000, seed=0, sample_size=50_000):
    """Return a GWAS with exact columns, in which 5% of the variants are associated."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=row_count) * np.where(rng.random(row_count) < 0.05, 5, 1)
    frequency, n = (
        rng.beta(0.6, 0.6, row_count).clip(0.01, 0.99),
        rng.uniform(0.3, 1, row_count) * sample_size,
    )
    standard_error = 2 / np.sqrt(2 * frequency * (1 - frequency) * n)
    columns = {"BETA": z * standard_error, "SE": standard_error, "P": convert_z_to_p(z), "N": n.round()}
    ids = [f"rs{i}" for i in range(row_count)]
    return pd.DataFrame({"SNP": ids, "EA": "A", "OA": "G", "EAF": frequency, **columns, "truth": z})


def convert_z_to_p(z):
    return 2 * stats.norm.sf(np.abs(z))


def shuffle_column(column):
    return np.random.default_rng(1).permutation(column)


def convert_to_odds_ratios(gwas):
    return gwas.assign(OR=np.exp(gwas.BETA)).drop(columns="BETA")


@pytest.fixture
def parse(tmp_path):
    def parse_gwas(gwas, **options):
        gwas.to_csv(tmp_path / "gwas.tsv", sep="\t", index=False, float_format="%.6g", na_rep="NA")
        return pd.DataFrame(map(vars, parse_sumstats_rows(tmp_path / "gwas.tsv", **options)[0]))

    return parse_gwas


ROUNDED = {
    "beta": lambda g: g.assign(BETA=g.BETA.map("{:.2f}".format)),
    "beta, padded": lambda g: g.assign(BETA=g.BETA.round(2).map("{:.6f}".format)),
    "beta and SE": lambda g: g.assign(BETA=g.BETA.map("{:.2f}".format), SE=g.SE.map("{:.2f}".format)),
    "odds ratio": lambda g: convert_to_odds_ratios(g).assign(OR=lambda g: g.OR.map("{:.2f}".format)),
    "p to two decimals": lambda g: g.assign(P=g.P.map("{:.2f}".format)),
    "p to one digit": lambda g: g.assign(P=g.P.map("{:.0e}".format)),
    "p at a lower limit": lambda g: g.assign(P=g.P.clip(lower=2.2e-16)),
    "-log10 p": lambda g: g.assign(LOG10P=(-np.log10(g.P)).map("{:.1f}".format)).drop(columns="P"),
    "z": lambda g: g.assign(Z=g.truth.map("{:.1f}".format)),
    "absolute z": lambda g: g.assign(Z=g.truth.abs(), BETA=g.BETA.map("{:.2f}".format)),
    "Wald SE beside a Firth p": lambda g: g.assign(SE=g.SE * (1 + g.truth**2 / 100)),
    "genomic control": lambda g: g.assign(SE=g.SE / np.sqrt(3.6)),
    "t statistic with 8 degrees of freedom": lambda g: g.assign(
        BETA=np.sign(g.truth) * stats.t.isf(g.P / 2, 8) * g.SE
    ),
}


@pytest.mark.parametrize("row_count", [12, 2000])
@pytest.mark.parametrize("case", ROUNDED)
def test_parse_sumstats_takes_z_from_the_most_precise_column(parse, case, row_count):
    gwas = simulate_gwas(row_count)
    rows = parse(ROUNDED[case](gwas))
    np.testing.assert_allclose(rows.z.abs(), gwas.truth.abs(), atol=2e-3)
    assert (np.sign(rows.z) == np.sign(gwas.truth))[rows.is_signed].all()
    assert rows.is_signed[gwas.BETA.abs() > 0.0051].all()


INCONSISTENT = [
    (lambda g: g.assign(BETA=np.exp(g.BETA)), "'BETA' holds odds ratios"),
    (lambda g: g.assign(BETA=np.exp(g.BETA).round(2)), "'BETA' holds odds ratios"),
    (lambda g: g.assign(BETA=np.exp(g.BETA)).drop(columns="SE"), "'BETA' holds odds ratios"),
    (lambda g: g.assign(BETA=np.exp(g.BETA)).drop(columns="P"), "'BETA' holds odds ratios"),
    (lambda g: g.assign(OR=g.BETA.abs()).drop(columns="BETA"), "'OR' holds betas"),
    (lambda g: g.assign(OR=g.BETA.abs()).drop(columns=["BETA", "SE"]), "'OR' holds betas"),
    (
        lambda g: convert_to_odds_ratios(g.assign(SE=g.SE * np.exp(g.BETA))),
        "standard error of the odds ratio",
    ),
    (lambda g: g.assign(SE=g.SE**2), "'SE' holds variances"),
    (lambda g: g.assign(SE=g.SE**2).drop(columns="P"), "'SE' holds variances"),
    (lambda g: g.assign(BETA=g.truth), "'BETA' holds z-scores"),
    (lambda g: g.assign(BETA=g.SE, SE=g.BETA.abs()), "are swapped"),
    (lambda g: g.assign(P=g.P / 2), "one-sided"),
    (lambda g: g.assign(P=stats.norm.sf(g.truth)), "one-sided"),
    (lambda g: g.assign(P=-np.log10(g.P)).query("P < 1"), "base-10 logarithms"),
    (lambda g: g.assign(LOG10P=-np.log(g.P)).drop(columns="P"), "natural logarithms"),
    (lambda g: g.rename(columns={"P": "LOG10P"}), "'LOG10P' holds p-values"),
    (lambda g: g.assign(P=g.EAF, EAF=g.P), "unrelated"),
    (lambda g: g.assign(P=shuffle_column(g.P)), "unrelated"),
    (lambda g: g.assign(SE=g.SE * 10), "about 0.1 times"),
    (lambda g: g.assign(Z=g.truth**2), "chi-squared"),
    (lambda g: g.assign(Z=-g.truth), "opposite signs"),
    (lambda g: g.assign(EAF=shuffle_column(g.EAF)), "'EAF' calls rare"),
    (lambda g: g.assign(N=shuffle_column(g.N)), "where 'N' is larger"),
    (lambda g: g.assign(N=g.N / 50_000), "too few samples"),
]


@pytest.mark.parametrize(("corrupt", "message"), INCONSISTENT, ids=[message for _, message in INCONSISTENT])
def test_parse_sumstats_rejects_inconsistent_columns(parse, corrupt, message):
    with pytest.raises(xp.InputError, match=f"cannot all be right.*{re.escape(message)}"):
        parse(corrupt(simulate_gwas()))


def test_parse_sumstats_accepts_the_suggested_columns(parse):
    gwas = simulate_gwas()
    rows = parse(gwas.assign(BETA=np.exp(gwas.BETA)), columns={"odds_ratio": "BETA"})
    np.testing.assert_allclose(rows.beta, gwas.BETA, atol=1e-5)
    rows = parse(gwas.assign(P=gwas.P / 2), columns={"p_value": None})
    np.testing.assert_allclose(rows.p_value, gwas.P, rtol=1e-2)


@pytest.mark.parametrize(
    "select",
    [
        lambda g: g.query("P < 5e-8"),
        lambda g: g.query("P < 5e-8").drop(columns="P"),
        lambda g: g.assign(BETA=g.BETA.abs() / g.BETA.abs().median()).drop(columns="SE"),
        lambda g: g.assign(BETA=g.truth / np.sqrt(g.N), SE=1 / np.sqrt(g.N)),
        lambda g: g.assign(P=convert_z_to_p(0.9 * g.truth + 0.3 * shuffle_column(g.truth).clip(-2, 2))),
    ],
    ids=["top hits", "top hits without p", "positive betas near 1", "standardised betas", "another test's p"],
)
def test_parse_sumstats_accepts_unusual_valid_files(parse, select):
    gwas = select(simulate_gwas())
    assert len(parse(gwas)) == len(gwas) >= 10


@pytest.mark.parametrize("is_imported", [True, False])
def test_aligned_z_of_rounded_odds_ratios(hl, tmp_path, is_imported):
    """With odds ratios to two decimals and an SE of 0.008, nearly half of the effects are 0."""
    gwas = (
        simulate_gwas(600)
        .assign(SE=0.008, OR=lambda g: np.exp(0.008 * g.truth).round(2))
        .drop(columns="BETA")
    )
    if is_imported:
        gwas.to_csv(tmp_path / "gwas.csv", index=False)
        ht = xp.import_sumstats(tmp_path / "gwas.csv")
    else:
        rows = [(r.SNP, ["G", "A"], float(np.log(r.OR)), r.SE, r.P) for r in gwas.itertuples()]
        schema = hl.tstruct(
            rsid="str", alleles="array<str>", beta="float64", standard_error="float64", p_value="float64"
        )
        ht = hl.Table.parallelize([hl.Struct(**dict(zip(schema, row, strict=True))) for row in rows], schema)
    variants = pd.DataFrame(
        {"contig": "1", "position": gwas.index + 1.0, "ref": "G", "alt": "A", "rsid": gwas.SNP}
    )
    statistics = GwasClass(ht, None, None, None, None).match_variants(variants, None).statistics
    z = assign_signs(statistics["z"].to_numpy(), statistics["sign"].to_numpy(), seed=0)
    np.testing.assert_allclose(np.abs(z), gwas.truth.abs(), atol=2e-4)
    assert (np.sign(z) == np.sign(gwas.truth))[gwas.OR != 1].all()
    assert has_null_variants(z)
    assert (statistics["sign"] == 0).tolist() == (gwas.OR == 1).tolist()
