"""Odds ratios, calibration and score distributions, against independent answers."""

import re

import numpy as np
import pandas as pd
import pytest
import report_data
from scipy import special, stats
from scipy.stats import contingency

from hail_xpblup.errors import InputError
from hail_xpblup.evaluation.pipeline import evaluate_scores
from hail_xpblup.reporting.page import Report
from hail_xpblup.stats.evaluation.assessment import build_strata
from hail_xpblup.stats.evaluation.calibration import assess_calibration
from hail_xpblup.stats.evaluation.distributions import summarize_distributions
from hail_xpblup.stats.evaluation.odds_ratios import estimate_odds_ratios
from hail_xpblup.stats.regression import Regression


def simulate_population(sample_count, intercept=-2.0, seed=0):
    """The score's mean and the risk both depend on ancestry. The odds ratio per SD is exp(0.6)."""
    rng = np.random.default_rng(seed)
    ancestry, genetic, age = rng.standard_normal((3, sample_count))
    risk = special.expit(intercept + 0.6 * genetic + 0.7 * ancestry + 0.5 * age)
    columns = {"ancestry": ancestry, "age": age, "score": 3 * genetic - 2 * ancestry, "risk": risk}
    samples = pd.DataFrame({**columns, "z_score": genetic, "y": 1.0 * (rng.random(sample_count) < risk)})
    return samples.rename(index="s{}".format)


def compute_odds_ratios(samples, covariates=("ancestry", "age")):
    fixed = Regression(np.column_stack([np.ones(len(samples)), samples[list(covariates)]]))
    return estimate_odds_ratios(samples.y.to_numpy(), samples.score.to_numpy(), fixed)


def evaluate_samples(samples, scores, **options):
    defaults = {
        "x": None,
        "pcs": samples[["ancestry"]],
        "group": None,
        "prevalence": None,
        "training": ["s999999"],
    }
    return evaluate_scores(samples.y, scores, [samples.age], **defaults | options)


def test_estimate_odds_ratios_matches_logistic_regression():
    samples = simulate_population(4000)
    x = np.column_stack([np.ones(4000), samples[["ancestry", "age"]]])
    adjusted = samples.score - x @ np.linalg.lstsq(x, samples.score, rcond=None)[0]
    exposures = (samples.score / adjusted.std(ddof=3), adjusted.rank(pct=True) > 0.95)
    for actual, exposure in zip(compute_odds_ratios(samples).values(), exposures, strict=True):
        design = np.column_stack([x, exposure])
        coefficients = np.zeros(4)
        for _ in range(10):  # iteratively reweighted least squares
            probability = special.expit(design @ coefficients)
            covariance = np.linalg.inv(design.T * probability * (1 - probability) @ design)
            coefficients += covariance @ design.T @ (samples.y.to_numpy() - probability)
        expected = np.exp(coefficients[-1] + np.array([0, -1.96, 1.96]) * np.sqrt(covariance[-1, -1]))
        assert list(actual.values()) == pytest.approx(expected, rel=1e-4)


def test_estimate_odds_ratios_without_covariates_matches_two_by_two_table():
    samples = simulate_population(4000).assign(score=lambda frame: frame.z_score)
    table = pd.crosstab(samples.score.rank(pct=True) > 0.95, samples.y)
    expected = contingency.odds_ratio(table, kind="sample")
    actual = compute_odds_ratios(samples, ())["odds_ratio_top_5_percent"]
    assert list(actual.values()) == pytest.approx(
        [expected.statistic, *expected.confidence_interval()], rel=1e-4
    )


def test_estimate_odds_ratios_is_missing_if_undefined_or_disclosive():
    samples = simulate_population(600)  # the top 5% are 30 samples
    assert np.isnan([value["estimate"] for value in compute_odds_ratios(samples).values()]).tolist() == [0, 1]
    for score in (samples.age, samples.y + 1e-3 * samples.score):  # a covariate, and complete separation
        assert np.isnan(compute_odds_ratios(samples.assign(score=score))["odds_ratio_per_sd"]["estimate"])


def test_assess_calibration_recovers_population_rates_from_oversampled_cases():
    population = simulate_population(400_000, intercept=-4.5)
    cases = population[population.y == 1]
    samples = pd.concat([cases, population[population.y == 0][: len(cases)]])
    strata = {
        "group": {"low": np.flatnonzero(samples.ancestry < 0), "high": np.flatnonzero(samples.ancestry >= 0)}
    }
    rows = assess_calibration(samples.y.to_numpy(), samples.risk.to_numpy(), strata, population.y.mean())
    expected = population.groupby(population.ancestry >= 0).risk.mean()
    for row, rate in zip(rows[:2], expected, strict=True):
        assert row["lower"] < rate < row["upper"] < 1.1 * rate
        assert row["predicted"] == pytest.approx(rate, rel=0.03)
    assert len(rows) == 12
    assert [row["observed"] for row in rows] == pytest.approx([row["predicted"] for row in rows], rel=0.2)
    assert min(row["p_value"] for row in rows) > 0.005


@pytest.mark.parametrize("missing_count", [3, 1000])
def test_assess_calibration_does_not_disclose_samples_without_risk(missing_count):
    samples = simulate_population(5000)
    y, risk = samples.y.to_numpy(), np.where(np.arange(5000) < missing_count, np.nan, samples.risk)
    rows = assess_calibration(y, risk, {"all": {"(all)": np.arange(5000)}}, None)
    deciles = [row for row in rows if row["by"] == "risk"]
    assert sum(row["n"] for row in deciles) == (5000 if missing_count == 3 else 4000)
    assert [row["n_cases"] for row in rows if row["by"] == "all"] == ([y.sum()] if missing_count == 3 else [])
    assert min(row["n_cases"] for row in rows) >= 20


@pytest.mark.parametrize(("sample_count", "defined_count"), [(20, 1), (41, 3), (205, 5), (5000, 5)])
def test_summarize_distributions_smooths_percentiles(sample_count, defined_count):
    values = stats.norm.ppf((np.arange(sample_count) + 0.5) / sample_count)
    (row,) = summarize_distributions(values + 3, {"all": {"(all)": np.arange(sample_count)}})
    actual = np.array([row[name] for name in ("p5", "p25", "median", "p75", "p95")])
    is_defined = ~np.isnan(actual)
    assert is_defined.sum() == defined_count
    expected = 3 + np.percentile(values, [5, 25, 50, 75, 95])
    assert actual[is_defined] == pytest.approx(
        expected[is_defined], abs=0.002 if sample_count > 1000 else 0.16
    )


@pytest.mark.parametrize(("group_size", "quintile_count"), [(403, 0), (500, 5)])
def test_build_strata_drops_quintiles_that_nearly_equal_groups(group_size, quintile_count):
    groups = dict(zip("ab", np.split(np.arange(1000), [group_size]), strict=True))
    assert len(build_strata(groups, np.arange(1000.0)[:, None], None)["ancestry"]) == quintile_count


def test_evaluate_scores_warns_of_risk_that_ignores_ancestry():
    samples = simulate_population(8000)
    naive_risk = special.expit(-1.85 + 0.52 * samples.z_score)
    scores = {
        "full": samples[["score", "risk", "z_score"]].rename(columns=lambda name: f"{name}.full"),
        "naive": pd.DataFrame({"naive": samples.score, "risk.naive": naive_risk, "lower.naive": 0.0}),
    }
    result = evaluate_samples(samples, scores)
    assert [row["model"] for row in result["accuracy"]] == ["score.full", "naive"]
    lowest = samples.ancestry.rank(pct=True) <= 0.2
    assert result["warnings"] == [
        f"The risk of naive is miscalibrated: in the stratum PC1 0–20%, {naive_risk[lowest].mean():.1%} is predicted "
        f"and {samples.y[lowest].mean():.1%} observed."
    ]
    means = {row["field"]: row["mean"] for row in result["distributions"] if row["stratum"] == "PC1 0–20%"}
    assert means == pytest.approx(samples.loc[lowest, ["score", "z_score"]].mean().to_dict())


def test_evaluate_scores_rejects_risk_in_percent():
    samples = simulate_population(500)
    with pytest.raises(InputError, match="probability from 0 to 1"):
        evaluate_samples(samples, samples[["score"]].assign(risk=100 * samples.risk))


def test_report_shows_risk_and_escapes_group_names():
    samples = simulate_population(3000)
    group = (samples.age > 0).map({True: "<a href=x>old</a>", False: "young"})
    result = evaluate_samples(samples, samples[["score", "risk", "z_score"]], group=group, prevalence=0.18)
    report = Report({}, report_data.create_variants(0), result | {"score_name": "score"})
    plots = ["deciles", "calibration", "calibration_by_group", "score_distribution", "z_score_distribution"]
    assert list(report.figures) == plots
    assert f"3,000 ({samples.y.sum():.0f} cases)" in report.html
    assert f"{result['accuracy'][0]['odds_ratio_top_5_percent']['lower']:.2f} to" in report.html
    observed = [row["observed"] for row in result["calibration"] if row["by"] == "risk"]
    assert report.figures["calibration"].data[1].y == pytest.approx(observed, rel=1e-3)
    assert not re.search(r"(<|u003c)a href=x", report.html)
