"""Resuming a stopped fit, and sampling on an active set. No test starts a JVM."""

import json
import stat
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import studies

import hail_xpblup as xp
from hail_xpblup.fitting import checkpoint, pipeline
from hail_xpblup.fitting.options import FitOptions
from hail_xpblup.fitting.score_overlap import PartialScores
from hail_xpblup.model.directory import read_model_directory
from hail_xpblup.runtime import progress
from hail_xpblup.stats.mixture import active_set, sampler


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    study = studies.simulate_study(n=300, m=600)
    traits = study.samples[["y"]].assign(other=study.samples.y + np.random.default_rng(0).normal(size=300))
    return traits, study.write_plink(tmp_path_factory.mktemp("checkpoint") / "training")


def fit_models(traits, prefix, **arguments):
    options = FitOptions.from_arguments(
        {"pcs": 0, "n_chains": 2, "max_iterations": 10} | arguments, is_bayes=True
    )
    return pipeline.fit_models(traits, prefix, options)


def assert_same_model(actual, expected):
    pd.testing.assert_frame_equal(actual.variants, expected.variants, check_exact=True)
    np.testing.assert_equal(actual.class_effects, expected.class_effects)
    metadata = [model.metadata | {"provenance": None} for model in (actual, expected)]
    assert json.dumps(metadata[0]) == json.dumps(metadata[1])
    assert type(actual.metadata["class_sizes"]) is type(expected.metadata["class_sizes"])


@pytest.mark.parametrize("capacity", [600, 200])
def test_checkpoint_resumes_interrupted_fit_to_same_models(training, tmp_path, monkeypatch, capacity):
    monkeypatch.setattr(active_set, "MAX_CAPACITY", capacity)
    expected, directory = fit_models(*training), tmp_path / "saved"
    iterations, run_iteration = [], sampler.Sampler._run_iteration
    stop_count = 2 * sampler.BURN_IN_ITERATIONS + 13  # in the second trait, after burn-in and within an epoch

    def run_or_interrupt(self, is_last):
        iterations.append(self.iteration_count)
        if len(iterations) == stop_count:
            raise KeyboardInterrupt
        run_iteration(self, is_last)

    monkeypatch.setattr(sampler.Sampler, "_run_iteration", run_or_interrupt)
    monkeypatch.setattr(checkpoint.SamplerCheckpoint, "is_save_due", lambda self: True)
    with pytest.raises(KeyboardInterrupt):
        fit_models(*training, checkpoint=directory)
    assert read_model_directory(str(directory / "models" / "y")).metadata["trait"] == "y"
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700

    actual = fit_models(*training, checkpoint=directory)
    assert iterations[stop_count:] == list(
        range(sampler.BURN_IN_ITERATIONS + 2, sampler.BURN_IN_ITERATIONS + 10)
    )
    for name, model in expected.items():
        assert_same_model(actual[name], model)
    assert sorted(path.name for path in (directory / "state").iterdir()) == ["other.npz", "y.npz"]


def test_checkpoint_resumes_each_stage_of_a_fit_with_target(training, tmp_path, monkeypatch):
    traits, prefix = training
    arguments = {"target": pd.Series(np.arange(len(traits)) < 150, traits.index), "checkpoint": tmp_path}
    models = []
    monkeypatch.setattr(checkpoint.TraitCheckpoint, "save_model", lambda self, model: models.append(model))
    monkeypatch.setattr(checkpoint.SamplerCheckpoint, "is_save_due", lambda self: True)
    fit_models(traits.y, prefix, **arguments)
    assert len(list(tmp_path.glob("state/trait/*.npz"))) > 1
    monkeypatch.delattr(sampler.Sampler, "_run_iteration")  # every stage must find its own final state
    fit_models(traits.y, prefix, **arguments)
    assert_same_model(*models)


def test_checkpoint_rejects_other_inputs_and_other_directories(training, tmp_path):
    traits, prefix = training
    fit_models(traits.y, prefix, checkpoint=tmp_path / "saved")
    for y, arguments, difference in [
        (traits.y + (np.arange(len(traits)) == 7), {}, "values of phenotype"),
        (traits.y, {"seed": 1}, "seed"),
        (traits.y, {"n_chains": 3}, "n_chains"),
        (traits.y, {"min_maf": 0.2}, "values of genotypes"),
        (traits, {}, "traits"),
    ]:
        with pytest.raises(xp.InputError, match=f"made from other inputs.*{difference}"):
            fit_models(y, prefix, checkpoint=tmp_path / "saved", **arguments)
    with pytest.raises(xp.InputError, match="is not a checkpoint"):
        fit_models(traits.y, prefix, checkpoint=tmp_path)


def test_checkpoint_accepts_products_that_another_processor_rounded(training, tmp_path, monkeypatch):
    traits, prefix = training
    variants = xp.open_genotypes(prefix).variants
    columns = {"rsID": variants.rsid, "effect_allele": variants.alt, "effect_weight": 0.01}
    pd.DataFrame(columns).to_csv(tmp_path / "weights.txt", sep="\t", index=False)
    arguments = {"scores": tmp_path / "weights.txt", "checkpoint": tmp_path / "saved"}
    expected = fit_models(traits.y, prefix, **arguments)[""]
    compute_total = PartialScores.compute_total
    monkeypatch.setattr(PartialScores, "compute_total", lambda self: compute_total(self) * (1 + 1e-7))
    assert_same_model(fit_models(traits.y, prefix, **arguments)[""], expected)
    pd.DataFrame(columns)[10:].to_csv(tmp_path / "weights.txt", sep="\t", index=False)
    with pytest.raises(xp.InputError, match="values of scores"):
        fit_models(traits.y, prefix, **arguments)


def test_checkpoint_repeats_the_work_of_a_damaged_file(training, tmp_path):
    traits, prefix = training
    expected = fit_models(traits.y, prefix, checkpoint=tmp_path)[""]
    path = tmp_path / "state" / "trait.npz"
    path.write_bytes(path.read_bytes()[:1_000])
    assert_same_model(fit_models(traits.y, prefix, checkpoint=tmp_path)[""], expected)


def test_active_set_gives_the_effects_of_sampling_all_variants(training, monkeypatch):
    traits, prefix = training
    expected = fit_models(traits.y, prefix, n_chains=4)[""].variants.effect
    monkeypatch.setattr(active_set, "MAX_CAPACITY", 300)
    actual = fit_models(traits.y, prefix, n_chains=4)[""].variants.effect
    assert np.corrcoef(actual, expected)[0, 1] > 0.98
    # With 300 samples, the background variance differs by about a fifth between seeds.
    assert actual.std() == pytest.approx(expected.std(), rel=0.35)


def test_show_progress_logs_the_time_left_without_a_terminal(monkeypatch):
    messages = []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter([0, 30, 90]).__next__))
    monkeypatch.setattr(progress.logger, "info", messages.append)
    with progress.show_progress("Sampling", 10) as advance:
        advance(1)
        advance(4, 20)
    assert messages == ["Sampling: 25% done, about 0:04:30 left"]
