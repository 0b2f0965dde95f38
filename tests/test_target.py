"""`target`, from PLINK files and without the JVM."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import studies

from hail_xpblup.errors import InputError
from hail_xpblup.fitting import pipeline
from hail_xpblup.fitting.options import FitOptions
from hail_xpblup.samples.target import resolve_target
from hail_xpblup.stats.relatives import find_relatives

TARGET_COUNT, SAMPLE_COUNT, VARIANT_COUNT = 200, 800, 400


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """A study, its PLINK prefix, and the target mask."""
    study = studies.simulate_study(SAMPLE_COUNT, VARIANT_COUNT, missing=0)
    study = study.select(variants=slice(3, None))
    is_target = pd.Series(np.arange(SAMPLE_COUNT) % 4 == 0, study.samples.index)
    return study, study.write_plink(tmp_path_factory.mktemp("target") / "x"), is_target


def fit_model(y, prefix, **arguments):
    options = FitOptions.from_arguments({"pcs": 0, "n_chains": 2, **arguments}, is_bayes=True)
    return pipeline.fit_models(y, prefix, options)[""]


@pytest.mark.parametrize("is_shared", [True, False])
def test_xpbayes_target_pools_effects_only_if_shared(cohort, is_shared):
    (study, prefix, is_target), rng = cohort, np.random.default_rng(0)
    shape = (2, len(study.variants))
    effects = rng.choice([-0.6, 0.6], shape) * (rng.random(shape) < 0.02)
    centered = study.dosages - study.dosages.mean(axis=0)
    y = np.where(is_target | is_shared, centered @ effects[0], centered @ effects[1]) + 5 * is_target
    y = y + 0.1 * study.samples.age + rng.standard_normal(SAMPLE_COUNT)
    covariates = pd.DataFrame({"age": study.samples.age, "group": is_target.map({True: "afr", False: "eur"})})
    model = fit_model(y, prefix, target=is_target, covariates=covariates, fixed_variants=["rs9"])

    actual = model.variants.set_index("rsid")["effect"][study.variants.rsid].to_numpy()
    assert np.corrcoef(actual, effects[0])[0, 1] > (0.93 if is_shared else 0.5)
    assert actual @ effects[0] / (actual @ actual) == pytest.approx(1, abs=0.3)
    target = model.metadata["target"]
    assert (target["n_target"], target["n_other"]) == (TARGET_COUNT, SAMPLE_COUNT - TARGET_COUNT)
    assert target["pooled_weight"] == pytest.approx(0.75 * is_shared, abs=0.2)
    assert model.metadata["people"]["n_used"] == SAMPLE_COUNT
    assert model.metadata["fixed_effects"]["age"]["estimate"] == pytest.approx(0.1, abs=0.03)
    assert model.metadata["fixed_effects"]["intercept"]["estimate"] == pytest.approx(5, abs=1.2)


def test_xpbayes_target_ignores_environment_shared_with_relatives(cohort, tmp_path):
    """Each target sample has a sibling among the others, with the same environment, and no effect is genetic."""
    (study, _, is_target), rng = cohort, np.random.default_rng(1)
    dosages, y = study.dosages.copy(), rng.standard_normal(SAMPLE_COUNT)
    dosages[1::4] = np.where(rng.random(dosages[::4].shape) < 0.6, dosages[::4], dosages[1::4])
    y[1::4] = y[::4]
    prefix = replace(study, dosages=dosages).write_plink(tmp_path / "x")
    target = fit_model(pd.Series(y, is_target.index), prefix, target=is_target).metadata["target"]
    assert target["n_relatives"] == pytest.approx(TARGET_COUNT, rel=0.15)
    assert abs(target["slope"]["estimate"]) < 2.5 * target["slope"]["standard_error"]


def test_find_relatives_separates_kinship_from_ancestry():
    rng = np.random.default_rng(0)
    frequency = rng.uniform(0.1, 0.9, (2, 3_000))
    haplotypes = rng.random((2, 400, 3_000)) < frequency[np.arange(400) % 2]
    haplotypes[0, 100:110] = haplotypes[0, :10]  # a parent and a child share one haplotype
    genotypes = (haplotypes.sum(axis=0) - frequency.sum(axis=0)).astype(np.float32)
    actual = find_relatives(genotypes.__getitem__, np.arange(100), np.arange(100, 400))
    assert np.flatnonzero(actual).tolist() == list(range(10))


def test_resolve_target_accepts_masks_lists_and_files(tmp_path):
    ids, path = pd.Index(["a", "b", "c", "d"]), tmp_path / "target.txt"
    path.write_text("FID IID\n0 c\n0 a\n0 z\n")
    values = pd.Series([True, None, True], ["c", "b", "a"])
    for target in (values, values.astype(float), ["c", "a"], pd.Series(["a", "c"]), path):
        assert resolve_target(target, ids).tolist() == [True, False, True, False]
    with pytest.raises(InputError, match="target must be Boolean"):
        resolve_target(pd.Series([0.2, 0.9], ["a", "b"]), ids)


def test_xpbayes_target_rejects_few_samples_and_accepts_all(cohort, capsys):
    study, prefix, is_target = cohort
    with pytest.raises(InputError, match="target has under 50 of the 800 samples"):
        fit_model(study.samples.y, prefix, target=is_target.index[:30].tolist())
    assert "target" not in fit_model(study.samples.y[is_target], prefix, target=is_target).metadata
    assert "fitted as one group" in capsys.readouterr().err


def test_xpbayes_target_calibrates_scores_and_risks_to_target(cohort):
    (study, prefix, is_target), rng = cohort, np.random.default_rng(2)
    genetic = (study.dosages - study.dosages.mean(axis=0))[:, :8].sum(axis=1) / 2
    y = pd.Series(genetic + rng.standard_normal(SAMPLE_COUNT) > np.where(is_target, 0, 1), is_target.index)
    covariates = pd.DataFrame(
        {"group": is_target.map({True: "afr", False: "eur"}), "is_afr": is_target * study.samples.age}
    )
    model = fit_model(y * 1.0, prefix, target=is_target, covariates=covariates, prevalence=0.5)
    assert model.metadata["liability"]["case_share"] == pytest.approx(y[is_target].mean())
    assert model.metadata["calibration"]["risk"]
