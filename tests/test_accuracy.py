"""The statistics of accuracy, against direct refits and against the truth of simulations."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hail_xpblup.stats.evaluation import accuracy, association, disclosure
from hail_xpblup.stats.evaluation.assessment import evaluate_scores
from hail_xpblup.stats.evaluation.normalization import normalize_by_ancestry
from hail_xpblup.stats.regression import Regression

REPLICATE_COUNT = 400


def fit_least_squares(y, *columns):
    x = np.column_stack([np.ones(len(y)), *columns])
    coefficients = np.linalg.lstsq(x, y, rcond=None)[0]
    return coefficients, y - x @ coefficients


def compute_reference_metrics(y, score, covariates, is_binary):
    """Return the metrics from direct least-squares fits."""
    (coefficients, full_residuals), (_, trait_residuals), (_, score_residuals) = (
        fit_least_squares(y, covariates, score),
        fit_least_squares(y, covariates),
        fit_least_squares(score, covariates),
    )
    metrics = {
        "r2": (trait_residuals.var() - full_residuals.var()) / y.var(),
        "correlation": np.corrcoef(trait_residuals, score_residuals)[0, 1],
        "unadjusted_correlation": np.corrcoef(y, score)[0, 1],
        "calibration_slope": coefficients[-1],
    }
    for name, values in (("auc", score_residuals), ("unadjusted_auc", score)) if is_binary else ():
        cases, controls = values[y == 1], values[y == 0]
        metrics[name] = stats.mannwhitneyu(cases, controls).statistic / len(cases) / len(controls)
    return metrics


def compute_statistics(y, score, covariates, is_binary=False, prevalence=None):
    fixed = Regression(np.column_stack([np.ones(len(y)), covariates]))
    return accuracy.compute_accuracy_statistics(y, score, fixed, is_binary=is_binary, prevalence=prevalence)


def test_compute_accuracy_statistics_jackknife_matches_refits():
    rng = np.random.default_rng(0)
    covariates = rng.standard_normal((60, 3)) + np.array([0, 2000, 0])
    score = np.round(rng.standard_normal(60) + covariates[:, 0])  # with ties
    y = (score + covariates[:, 2] + rng.standard_normal(60) > 0).astype(float)
    actual = compute_statistics(y, score, covariates, is_binary=True)
    for name, value in compute_reference_metrics(y, score, covariates, True).items():
        assert actual[name].interval["estimate"] == pytest.approx(value)
    for i in range(0, 60, 7):
        refit = compute_reference_metrics(
            *(np.delete(values, i, axis=0) for values in (y, score, covariates)), True
        )
        del refit["auc"]  # whose jackknife is linearised
        assert {name: actual[name].values[i + 1] for name in refit} == pytest.approx(refit)


def simulate_quantitative(rng, n, r2):
    """Two scores that share noise and follow a covariate; errors that are skewed and unequal."""
    covariates, (g, noise) = rng.standard_normal((n, 5)), rng.standard_normal((2, n))
    error = (rng.gamma(4, 0.5, n) - 2) * np.sqrt(0.7 + 0.3 * g**2)
    y = np.sqrt(r2) * g + np.sqrt(0.2) * covariates[:, 0] + np.sqrt(0.8 - r2) * error
    return y, g + covariates[:, 0], g + 0.6 * noise, covariates


def simulate_case_control(rng, n, r2, prevalence=0.01):
    """Half cases. Liability is drawn on either side of the threshold, and its parts given the liability."""
    y = np.arange(n) % 2
    liability = stats.norm.isf(np.where(y, rng.uniform(0, prevalence, n), rng.uniform(prevalence, 1, n)))
    loadings = np.sqrt([r2, 0.1])
    parts = rng.multivariate_normal([0, 0], np.eye(2) - np.outer(loadings, loadings), n)
    g, covariate = (parts + np.outer(liability, loadings)).T
    return y.astype(float), g, g + 0.6 * rng.standard_normal(n), covariate[:, None]


def compute_coverage(simulate, n, r2, prevalence=None):
    """Return the fraction of intervals that contain the true value, estimated in 400,000 samples, by metric."""
    rng, is_binary = np.random.default_rng(1), prevalence is not None
    y, first, second, covariates = simulate(rng, 400_000, r2)
    truth, other = (compute_reference_metrics(y, score, covariates, is_binary) for score in (first, second))
    if is_binary:
        truth["liability_r2"], other["liability_r2"] = r2, r2 / 1.36
    elif not r2:
        truth["r2"] = other["r2"] = 0
    is_covered = []
    for _ in range(REPLICATE_COUNT):
        y, first, second, covariates = simulate(rng, n, r2)
        a, b = (compute_statistics(y, score, covariates, is_binary, prevalence) for score in (first, second))
        pairs = {name: (a[name].interval, value) for name, value in truth.items()}
        for name in {"r2", "auc", "liability_r2", "correlation"} & truth.keys() if r2 else ["correlation"]:
            pairs[f"{name} difference"] = (
                accuracy.compare_statistics(a[name], b[name], n - 6),
                truth[name] - other[name],
            )
        is_covered.append(
            {
                name: interval["lower"] <= value <= interval["upper"]
                for name, (interval, value) in pairs.items()
            }
        )
    return pd.DataFrame(is_covered).mean()


@pytest.mark.parametrize(
    "scenario",
    [
        (simulate_quantitative, 100, 0.1),
        (simulate_quantitative, 1000, 0.0),
        (simulate_quantitative, 1000, 0.02),
        (simulate_quantitative, 1000, 0.4),
        (simulate_case_control, 200, 0.05, 0.01),
        (simulate_case_control, 1000, 0.2, 0.01),
    ],
    ids=lambda scenario: "-".join(map(str, [scenario[0].__name__, *scenario[1:]])),
)
def test_compute_accuracy_statistics_interval_coverage(scenario):
    coverage = compute_coverage(*scenario)
    print(coverage.round(3).to_dict())
    assert coverage.between(0.90, 0.99).all(), coverage


@pytest.mark.parametrize("prevalence", [0.01, 0.2])
def test_liability_r2_corrects_for_oversampled_cases(prevalence):
    y, score, _, covariates = simulate_case_control(np.random.default_rng(2), 100_000, 0.15, prevalence)
    actual = compute_statistics(y, score, covariates, True, prevalence)["liability_r2"]
    assert actual.interval["estimate"] == pytest.approx(0.15, abs=0.01)


def test_evaluate_scores_uninformative_and_perfect_scores():
    y, score, _, covariates = simulate_quantitative(np.random.default_rng(3), 200, 0.2)
    covariates = np.column_stack([covariates, np.arange(200) == 0])  # a level with one sample
    scores = {"a": score, "twin": 2 * score, "constant": np.full(200, 0.1), "age": covariates[:, 1], "y": y}
    actual = evaluate_scores(y, scores, covariates, {}, is_binary=False, prevalence=None)
    rows = {row["model"]: row for row in actual["accuracy"]}
    for name in ("constant", "age"):
        assert rows[name]["r2"] == {"estimate": 0, "lower": 0, "upper": 0}
        assert np.isnan(rows[name]["correlation"]["estimate"])
    assert rows["y"]["correlation"]["lower"] == pytest.approx(1)
    assert actual["comparisons"][0]["p_value"] == 1


@pytest.mark.parametrize("seed", range(30))
def test_build_reportable_groups_and_deciles_disclose_no_small_group(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 5, 19, 20, 60, 150, 400], 4)
    labels = pd.Series(
        np.repeat(np.array(["a", "b", "c", None]), [*sizes[:3] + np.array([200, 0, 0]), sizes[3] % 20])
    )
    score = np.round(rng.standard_normal(len(labels)), 1)
    cases = (score + rng.standard_normal(len(labels)) > 0.8).astype(float) if seed % 2 else None
    for parts in (
        list(disclosure.build_reportable_groups(labels, cases).values()),
        disclosure.build_reportable_bins(score, cases, 10),
    ):
        assert not parts or sorted(np.concatenate(parts)) == list(range(len(labels)))
        for sample_indices in parts:
            assert len(sample_indices) >= 20
            assert cases is None or min(cases[sample_indices].sum(), (1 - cases[sample_indices]).sum()) >= 20


def test_build_reportable_groups_merges_small_pool_with_smallest_group():
    actual = disclosure.build_reportable_groups(pd.Series(["a"] * 50 + ["b"] * 30 + ["c"] * 3), None)
    assert {name: len(sample_indices) for name, sample_indices in actual.items()} == {"a": 50, "(other)": 33}
    assert disclosure.build_reportable_groups(pd.Series(["a"] * 50 + ["c"] * 3), None) == {}
    assert [
        len(sample_indices) for sample_indices in disclosure.build_reportable_bins(np.arange(200.0), None, 10)
    ] == [20] * 10


def test_normalize_by_ancestry_recovers_z_score_outside_reference():
    rng = np.random.default_rng(4)
    components, z = rng.uniform(-1, 1, (20_000, 3)) / 100, rng.standard_normal(20_000)
    reference = np.arange(20_000) % 2 == 0
    z[~reference] += 1
    score = 5 + 300 * components[:, 0] + np.exp(60 * components[:, 0] - 30 * components[:, 1]) * z
    assert np.std(normalize_by_ancestry(score, components, reference) - z) < 0.05


def test_select_index_variants_respects_min_distance():
    contigs, positions = np.array(["1", "1", "1", "1", "2"]), np.array([100, 300, 549, 550, 300])
    assert association.select_index_variants(contigs, positions, np.array([4, 9, 8, 5, 1]), 250).tolist() == [
        1,
        3,
        4,
    ]
