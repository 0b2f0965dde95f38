"""The local false discovery rate, against simulated mixtures and XPEB."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_ndtr
from scipy.stats import norm

import hail_xpblup as xp
from hail_xpblup.stats.locfdr import MAX_NON_NULL_FRACTION, bin_p_values, fit_locfdr


def compute_neg_log10_p(z):
    return np.maximum(-(log_ndtr(-np.abs(z)) + np.log(2)) / np.log(10), 0)


def compute_locfdr(z, **options):
    return fit_locfdr(bin_p_values(compute_neg_log10_p(z)), **options)(compute_neg_log10_p(z))


# Each non-null component is (proportion, mean of μ, standard deviation of μ).
MIXTURES = {
    "sparse and strong": [(0.001, 0, 8)],
    "normal": [(0.02, 0, 3)],
    "one effect size": [(0.01, 4, 0)],
    "two effect sizes": [(0.05, 2, 0), (0.005, 7, 0)],
    "heavy tail": [(0.08, 0, 1.5), (0.01, 0, 4), (0.001, 0, 30)],
    "polygenic": [(0.15, 0, 2)],
}


@pytest.mark.parametrize("mixture_name", MIXTURES)
def test_locfdr_controls_fdr_with_near_oracle_power(mixture_name):
    proportions, mean, sd = np.array(MIXTURES[mixture_name]).T
    proportions, mean, sd = (
        np.append(1 - proportions.sum(), proportions),
        np.append(0, mean),
        np.append(0, sd),
    )
    rng = np.random.default_rng(1)
    component = rng.choice(len(proportions), 300_000, p=proportions)
    z = rng.normal(mean[component], np.hypot(1, sd[component]))
    density = proportions * sum(norm.pdf(sign * z[:, None], mean, np.hypot(1, sd)) for sign in (1, -1))
    oracle_selected = density[:, 0] < 0.05 * density.sum(axis=1)
    selected = compute_locfdr(z) < 0.05
    assert (component[selected] == 0).mean() <= 0.05
    assert (component[selected] > 0).sum() >= 0.9 * (component[oracle_selected] > 0).sum()


@pytest.mark.parametrize("size", [500, 100_000])
def test_locfdr_rarely_selects_under_global_null(size):
    rng = np.random.default_rng(2)
    assert sum((compute_locfdr(rng.normal(size=size)) < 0.05).sum() for _ in range(20)) <= 1


def test_locfdr_genomic_control_corrects_inflation_only():
    z = np.random.default_rng(3).normal(size=200_000)
    inflated = fit_locfdr(bin_p_values(compute_neg_log10_p(z * 1.5**0.5)), genomic_control=True)
    assert inflated.correction == pytest.approx(1.5 * np.median(z**2) / norm.isf(0.25) ** 2, rel=1e-3)
    assert inflated(compute_neg_log10_p(z * 1.5**0.5)).min() > 0.05
    assert fit_locfdr(bin_p_values(compute_neg_log10_p(z * 0.8)), genomic_control=True).correction == 1


def test_locfdr_caps_non_null_fraction_for_polygenic_trait():
    z = np.random.default_rng(4).normal(0, 2, 200_000)  # no variant is null
    fit = fit_locfdr(bin_p_values(compute_neg_log10_p(z)))
    assert fit.null_share == pytest.approx(1 - MAX_NON_NULL_FRACTION)
    assert (
        (compute_neg_log10_p(z) > -math.log10(5e-8)).mean()
        < (fit(compute_neg_log10_p(z)) < 0.05).mean()
        < 0.05
    )


def test_locfdr_is_monotone_in_p_value():
    rng = np.random.default_rng(5)
    null_probabilities = np.diff(-(10.0 ** -((np.arange(2002) * 0.01) ** 2)))
    counts = rng.multinomial(30_000_000, null_probabilities / null_probabilities.sum()) + bin_p_values(
        np.array([20, 300, 1200, 5000])
    )
    curve = fit_locfdr(counts)(np.append(0, np.geomspace(1e-3, 5000, 1000)))
    assert curve[0] > 0.99
    assert curve[-1] < 1e-300
    assert (np.diff(curve) <= 0).all()


@pytest.mark.parametrize("p", [np.linspace(1e-9, 0.05, 5000), np.linspace(0.01, 1, 50), np.array([])])
def test_fit_locfdr_rejects_top_hits_and_short_lists(p):
    with pytest.raises(xp.InputError, match="p_threshold"):
        fit_locfdr(bin_p_values(-np.log10(p)))


@pytest.mark.shared
def test_locfdr_with_genomic_control_matches_xpeb(hl, shared):
    path = shared / "xpeb" / "base_gwas.tsv.gz"
    ss = hl.import_table(str(path), force=True, types={"P": hl.tfloat64, "XPEB_LOCFDR": hl.tfloat64})
    ht = xp.locfdr(ss.rename({"P": "p_value"}), genomic_control=True)
    actual, expected = ht.locfdr < 0.05, ht.XPEB_LOCFDR < 0.05
    assert ht.aggregate(hl.agg.count_where(actual & expected) / hl.agg.count_where(actual | expected)) >= 0.9
    assert hl.eval(ht.locfdr_fit.lambda_gc) == pytest.approx(1.061, abs=0.002)


@pytest.mark.shared
@pytest.mark.parametrize(("genomic_control", "documented_count"), [(False, 729), (True, 321)])
def test_locfdr_reproduces_documented_height_selection(shared, genomic_control, documented_count):
    neg_log10_p = -np.log10(
        pd.read_csv(shared / "height" / "ukb_height_chr22.fastGWA.gz", sep="\t").P.to_numpy()
    )
    fit = fit_locfdr(bin_p_values(neg_log10_p), genomic_control=genomic_control)
    assert (fit(neg_log10_p) < 0.05).sum() == pytest.approx(documented_count, abs=2)


def test_locfdr_annotates_rows_and_globals(hl):
    rng = np.random.default_rng(6)
    neg_log10_p = np.append(
        compute_neg_log10_p(rng.normal(0, np.repeat([1, 5], [1900, 100]))), [0, 400, 5000]
    )
    rows = [{"i": i, "neg_log10_p": value} for i, value in enumerate([*neg_log10_p.tolist(), None, math.nan])]
    ss = hl.Table.parallelize(rows, "struct{i: int32, neg_log10_p: float64}", key="i")
    ht = xp.locfdr(ss)
    assert (list(ht.key), list(ht.row)) == (["i"], ["i", "neg_log10_p", "locfdr"])
    fit, result = fit_locfdr(bin_p_values(neg_log10_p)), ht.locfdr.collect()
    np.testing.assert_allclose(result[:-2], fit(neg_log10_p), rtol=1e-6, atol=1e-300)
    assert result[-2:] == [None, None]
    fit_metadata = hl.eval(ht.locfdr_fit)
    assert fit_metadata.n_variants == len(neg_log10_p)
    assert sum(component.null_weight for component in fit_metadata.mixture) == pytest.approx(
        fit_metadata.null_share
    )


def test_locfdr_does_not_sort_a_lazily_keyed_table(hl):
    ss = hl.utils.range_table(1000).key_by()
    # A sort would have to compute the key.
    ss = ss.annotate(p_value=(ss.idx + 1) / 1000, key=hl.case().when(ss.idx < 0, 0).or_error("sorted"))
    ht = xp.locfdr(ss.key_by("key")).key_by()
    assert ht.aggregate(hl.agg.min(ht.locfdr)) > 0.9


def test_neg_log10_p_handles_invalid_and_underflowed_p_values(hl):
    from hail_xpblup.variants.p_values import get_neg_log10_p

    cases = [(0.01, 1), (1, 0), (math.nan, 1), (None, 1), (-1, 1), (2, 1), (0, -50), (0, 60), (0, None)]
    rows = [{"p_value": p, "beta": beta, "standard_error": 1} for p, beta in cases]
    ht = hl.Table.parallelize(rows, "struct{p_value: float64, beta: float64, standard_error: float64}")
    *ordinary, at_z50, at_z60, without_z = get_neg_log10_p(ht).collect()
    assert ordinary == [pytest.approx(2), 0, None, None, None, None]
    assert [at_z50, at_z60] == pytest.approx(compute_neg_log10_p(np.array([50, 60])), abs=1e-3)
    assert at_z60 < without_z < math.inf


def test_locfdr_rejects_table_without_scalar_p_value(hl):
    ht = hl.utils.range_table(3)
    for invalid_input, message in [
        (ht, "no field"),
        (ht.annotate(p_value=[0.1, 0.2]), "one trait"),
        (ht.annotate(p_value="0.1"), "not a number"),
        ("gwas.tsv", "import_sumstats"),
    ]:
        with pytest.raises(xp.InputError, match=message):
            xp.locfdr(invalid_input)
