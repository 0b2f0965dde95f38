"""The prior of a GWAS's score in a cohort with little power, without Spark."""

import numpy as np
import pandas as pd
import pytest
import studies
from scipy import stats

from hail_xpblup.fitting import pipeline
from hail_xpblup.fitting.options import FitOptions
from hail_xpblup.formats.sumstats.importer import read_sumstats
from hail_xpblup.stats.mixture.target import Slab, draw_score_coefficient


@pytest.mark.parametrize(("estimate", "prediction"), [(0.04, 0.0), (0.04, 0.15), (-0.12, 0.15), (0.0, 0.6)])
def test_draw_score_coefficient_matches_numerical_integration(estimate, prediction):
    rng, information = np.random.default_rng(0), 1_000
    grid, step = np.linspace(-1, 1, 2_001, retstep=True)
    prior_mass = 0.1 * 0.5 * stats.norm.pdf(grid, 0, 0.2) * step
    if prediction:
        prior_mass += 4 * stats.norm.pdf(grid, 0.7 * prediction, 0.35 * prediction) * step
    prior_mass[1_000] += 1
    expected = np.average(grid, weights=prior_mass * np.exp(-information * (grid - estimate) ** 2 / 2))
    slabs = [Slab(0.1, 0, 0.2)] + [Slab(4, 0.7 * prediction, 0.35 * prediction)] * bool(prediction)
    draws = [
        draw_score_coefficient(information * estimate, information, slabs, 0.5, rng) for _ in range(4_000)
    ]
    assert np.mean(draws) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("has_sample_size", [True, False])
def test_fit_models_keeps_gwas_score_that_cohort_cannot_confirm(tmp_path, has_sample_size):
    rng, n, m, gwas_size = np.random.default_rng(0), 400, 600, 100_000
    variants = studies.simulate_study(20, m).variants.assign(position=400_000 * (1 + np.arange(m)))
    effects = np.zeros(m)
    effects[rng.choice(m, 20, replace=False)] = rng.choice([-1, 1], 20) * np.sqrt(0.02 / 20 / 0.5)
    dosages = rng.binomial(2, 0.5, (n, m)).astype(float)
    samples = pd.DataFrame(index=[f"s{i}" for i in range(n)])
    prefix = studies.Study(variants, dosages, samples).write_plink(tmp_path / "cohort")
    # The true score has a z-score of 1.5 in the cohort, where 2.8 is expected.
    score, noise = stats.zscore(dosages @ effects), rng.standard_normal(n)
    y = pd.Series(noise + (1.5 / np.sqrt(n) - score @ noise / n) * score, samples.index)
    standard_error = (0.5 * gwas_size) ** -0.5
    gwas = variants[["rsid", "alt", "ref"]].set_axis(["rsid", "effect_allele", "other_allele"], axis=1)
    gwas = gwas.assign(beta=rng.normal(effects, standard_error), standard_error=standard_error)
    (gwas.assign(n=gwas_size) if has_sample_size else gwas).to_csv(
        tmp_path / "gwas.tsv", sep="\t", index=False
    )

    options = FitOptions.from_arguments(
        {"sumstats": read_sumstats(str(tmp_path / "gwas.tsv"))}, is_bayes=True
    )
    actual = pipeline.fit_models(y, prefix, options)[""].variants["effect"]
    assert np.corrcoef(actual, effects)[0, 1] ** 2 > 0.35  # 0.02 with a prior centered on 0
