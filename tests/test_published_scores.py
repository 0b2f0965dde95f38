"""`scores` and the checks of `fixed_scores`, from files and without the JVM."""

import numpy as np
import pandas as pd
import pytest
import studies

from hail_xpblup.errors import InputError
from hail_xpblup.fitting import pipeline
from hail_xpblup.fitting.options import FitOptions
from hail_xpblup.formats.pgs_catalog.importer import read_scoring_file
from hail_xpblup.stats import overlap_scores
from hail_xpblup.stats.mixture import score_set

SAMPLE_COUNT, VARIANT_COUNT = 300, 600


class Inputs:
    """A polygenic trait in a PLINK fileset, and scoring files."""

    def __init__(self, directory):
        rng, self.directory = np.random.default_rng(0), directory
        self.study = studies.simulate_study(SAMPLE_COUNT, VARIANT_COUNT, missing=0)
        self.study.variants["position"] = 100_000 * (1 + np.arange(VARIANT_COUNT))
        self.prefix, self.effects = (
            self.study.write_plink(directory / "x"),
            rng.standard_normal(VARIANT_COUNT),
        )
        centered = np.nan_to_num(self.study.dosages - np.nanmean(self.study.dosages, axis=0))
        self.effects *= np.sqrt(0.5) / np.std(centered @ self.effects)
        y = centered @ self.effects + rng.normal(0, np.sqrt(0.5), SAMPLE_COUNT)
        self.y, self.trained_weights = pd.Series(y, self.study.samples.index), y @ centered

    def write_score(self, name, weights, rows=slice(3, None), *, is_swapped=False):
        variants = self.study.swap_alleles(is_swapped).variants.assign(
            effect_weight=np.where(is_swapped, -weights, weights)
        )
        names = {
            "contig": "chr_name",
            "position": "chr_position",
            "alt": "effect_allele",
            "ref": "other_allele",
        }
        path = self.directory / f"{name}.txt"
        variants.iloc[rows][[*names, "effect_weight"]].rename(columns=names).to_csv(
            path, sep="\t", index=False
        )
        return str(path)

    def fit_model(self, *, is_bayes=True, **arguments):
        options = FitOptions.from_arguments({"pcs": 0, "n_chains": 2, **arguments}, is_bayes=is_bayes)
        return pipeline.fit_models(self.y, self.prefix, options)[""]

    def get_effects(self, model):
        return (
            model.variants.set_index("rsid")["effect"].reindex(self.study.variants.rsid).fillna(0).to_numpy()
        )


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return Inputs(tmp_path_factory.mktemp("scores"))


def test_fixed_scores_rejects_score_trained_on_cohort(inputs):
    trained, independent = (
        {"pgs": read_scoring_file(inputs.write_score("fixed", weights), "none")}
        for weights in (inputs.trained_weights, inputs.effects)
    )
    with pytest.raises(InputError, match=r"'pgs' seems to have been trained on.*fixed_scores.*allow_overlap"):
        inputs.fit_model(is_bayes=False, fixed_scores=trained)
    for arguments in ({"fixed_scores": trained, "allow_overlap": True}, {"fixed_scores": independent}):
        assert "score.pgs" in inputs.fit_model(is_bayes=False, **arguments).metadata["fixed_effects"]


def test_fixed_scores_error_names_variant_qc(inputs):
    scores = {"pgs": read_scoring_file(inputs.write_score("fixed", inputs.effects), "none")}
    with pytest.raises(InputError, match=r"variants used cover.*Variant QC dropped.*Lower min_maf"):
        inputs.fit_model(is_bayes=False, fixed_scores=scores, min_maf=0.35)


@pytest.mark.parametrize("cause", ["heritability", "stratification", "ascertainment"])
def test_detect_overlap_ignores_other_covariance_of_parts(cause):
    rng = np.random.default_rng(1)
    parts = rng.standard_normal((40_000, 8)) / np.sqrt(8)
    y, ascertainment = parts.sum(axis=1) + rng.normal(0, 2, len(parts)), 0.0
    if cause == "stratification":
        parts += 0.3 * rng.standard_normal((len(parts), 1))
        y = rng.standard_normal(len(parts))
    elif cause == "ascertainment":
        is_case = y > np.quantile(y, 0.95)
        rows = np.append(np.flatnonzero(is_case), np.flatnonzero(~is_case)[: is_case.sum()])
        parts, y, ascertainment = (
            parts[rows],
            is_case[rows] * 1.0,
            overlap_scores.compute_ascertainment(0.5, 0.05),
        )
    arguments = ~np.eye(8, dtype=bool), y, np.full((len(y), 1), len(y) ** -0.5), ascertainment
    assert not overlap_scores.detect_overlap(parts, *arguments).detected
    assert overlap_scores.detect_overlap(parts + 0.3 * (y / y.std())[:, None], *arguments).detected


@pytest.mark.parametrize("causal_count", [0, 1, 100])
def test_draw_coefficients_adapts_to_number_of_useful_scores(causal_count):
    """The posterior mean has little more error than the one that knows which scores matter, and how much."""
    rng, sample_count = np.random.default_rng(0), 2_000
    scores, expected, variance = (
        rng.standard_normal((sample_count, 100)),
        np.zeros(100),
        0.1 / max(causal_count, 1),
    )
    expected[:causal_count] = np.sqrt(variance) * rng.choice([-1, 1], causal_count)
    gram, products = scores.T @ scores, scores.T @ (scores @ expected + rng.standard_normal(sample_count))
    draws = [np.zeros(100)]
    for _ in range(300):
        draws.append(score_set.draw_coefficients(draws[-1], gram, products - gram @ draws[-1], 1.0, 1.0, rng))
    oracle, causal = np.zeros(100), slice(causal_count)
    oracle[causal] = np.linalg.solve(gram[causal, causal] + np.eye(causal_count) / variance, products[causal])
    actual_error, oracle_error = (
        np.sum((each - expected) ** 2) for each in (np.mean(draws[50:], axis=0), oracle)
    )
    assert actual_error < 1.35 * oracle_error + 3 / sample_count


def test_xpbayes_scores_are_weighted_and_folded_into_effects(inputs, capsys):
    rng, scale = np.random.default_rng(2), inputs.effects.std()
    weights = {name: rng.standard_normal(VARIANT_COUNT) for name in ("noise1", "noise2", "noise3")}
    weights |= {"good": -1e4 * (inputs.effects + rng.normal(0, scale / 2, VARIANT_COUNT))}
    weights |= {"trained": inputs.trained_weights}
    paths = [
        inputs.write_score(f"pgs_{name}", values, is_swapped=rng.random(VARIANT_COUNT) < 0.5)
        for name, values in weights.items()
    ]
    inputs.write_score("pgs_rare", inputs.effects, [1])
    model = inputs.fit_model(scores=paths[0].replace("noise1", "*"))

    actual = {score["name"].removeprefix("pgs_"): score for score in model.metadata["scores"]}
    assert {name: score["reason"] for name, score in actual.items() if not score["used"]} == {
        "trained": "sample_overlap",
        "rare": "no_variants",
    }
    assert "'pgs_trained' seems to have been trained on" in capsys.readouterr().err
    assert actual["good"]["weight"] == pytest.approx(-np.sqrt(0.5 * 0.8), abs=0.12)
    assert max(abs(actual[f"noise{index}"]["weight"]) for index in (1, 2, 3)) < 0.05
    effects = inputs.get_effects(model)
    assert np.corrcoef(effects, inputs.effects)[0, 1] > 0.85
    assert effects @ inputs.effects / (effects @ effects) == pytest.approx(1, abs=0.2)
    np.testing.assert_allclose(model.variants["effect"], sum(model.class_effects.values()))
    assert model.metadata["heritability"]["scores"]["estimate"] == pytest.approx(0.4, abs=0.12)


def test_xpbayes_scores_errors_name_the_cause(inputs):
    path = inputs.write_score("rare", inputs.effects, [1])
    for arguments, message in (
        ({"scores": {"rare": path}}, "None of the scores has additive weights"),
        ({"scores": 3}, "scores must be a dict"),
        ({"scores": [path], "classes": {"scores": ["rs5"]}}, "scores defines the class scores"),
    ):
        with pytest.raises(InputError, match=message):
            inputs.fit_model(**arguments)
