"""Simulate a trait on a `SimulatedGenome`, and its GWAS in the auxiliary population."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from ..arguments import check_choice, check_integer
from ..errors import InputError
from ..genotypes.cohort import StandardizedGenotypes
from ..genotypes.sources.stored import StoredGenotypes
from ..runtime.resources import split_range
from . import effects
from .genome import GROUPS_BY_POPULATION, SimulatedGenome
from .scenarios import SCENARIOS, Scenario
from .study import Sample, Study

_DOSAGES = np.arange(3.0)


def simulate_study(genome: SimulatedGenome, scenario: Scenario, seed: int) -> Study:
    """Draw the effects, the trait of every sample group and the auxiliary GWAS."""
    variants = genome.variants.copy()
    if (causal_count := 2 * scenario.n_causal - scenario.n_shared) >= len(variants):
        raise InputError(
            f"The two populations need {causal_count:,} causal variants, and the genome has only {len(variants):,} "
            "variants. Lower n_causal, or simulate more regions."
        )

    # Spawned streams are independent of the genome's, which uses `seed` itself.
    effect_rng, gwas_rng, *population_rngs = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(4))
    raw_effects = effects.draw_effects(len(variants), scenario, effect_rng)
    variants["typed"] = scenario.causal_typed | ~np.any(raw_effects, axis=0)
    samples = {}
    for (population, names), column, population_effects, rng in zip(
        GROUPS_BY_POPULATION.items(),
        ("effect", "auxiliary_effect"),
        raw_effects,
        population_rngs,
        strict=True,
    ):
        groups = {name: genome.groups[name] for name in names if name in genome.groups}
        frequency = variants[f"{population}_frequency"].to_numpy()
        standardized_effects = population_effects * (2 * frequency * (1 - frequency)) ** (
            (1 + scenario.alpha) / 2
        )
        variants[column], values = _compute_genetic_values(
            groups, standardized_effects, frequency, scenario.heritability
        )
        for name, x in groups.items():
            value = pd.Series(values[name], x.sample_index.ids, name="genetic_value")
            y = value + np.sqrt(1 - scenario.heritability) * rng.standard_normal(len(value))
            samples[name] = Sample(replace(x, variants=x.variants[variants["typed"]]), y.rename("y"), value)
    del samples["gwas_panel"]
    variants = variants.assign(**_simulate_gwas(genome, variants, scenario.n_auxiliary, gwas_rng))
    return Study(genome, scenario, seed, variants, **samples)


def build_scenario(name: str, changes: dict[str, Any]) -> Scenario:
    """Return the scenario `name` with `changes` applied, after checking their names and ranges."""
    check_choice("scenario", name, tuple(SCENARIOS))
    defaults = vars(SCENARIOS[name])
    if unknown := sorted(changes.keys() - defaults.keys()):
        raise InputError(
            f"{unknown[0]} is not one of the scenario parameters, {', '.join(defaults)}. Pass sample counts "
            "and the genome size to simulate_genome."
        )
    scenario = replace(SCENARIOS[name], **changes)
    check_integer("n_causal", scenario.n_causal, 1)
    check_integer("n_auxiliary", scenario.n_auxiliary, 1)
    ranges = {"heritability": (0, 1), "delta": (0, 1), "effect_correlation": (-1, 1), "alpha": (-2, 2)}
    if scenario.degrees_of_freedom is not None:
        ranges["degrees_of_freedom"] = (1, 1_000)
    for field, (minimum, maximum) in ranges.items():
        value = getattr(scenario, field)
        if not isinstance(value, Real) or not minimum <= float(value) <= maximum:
            raise InputError(f"{field} must be from {minimum} to {maximum:,}, not {value!r}.")
    if scenario.causal_typed not in (True, False):
        raise InputError(f"causal_typed must be True or False, not {scenario.causal_typed!r}.")
    return scenario


def _compute_genetic_values(
    groups: dict[str, StoredGenotypes],
    standardized_effects: np.ndarray,
    frequency: np.ndarray,
    heritability: float,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the per-allele effects and each group's genetic values, scaled to a pooled variance of `heritability`."""
    per_allele, causal = (
        standardized_effects / np.sqrt(2 * frequency * (1 - frequency)),
        np.flatnonzero(standardized_effects),
    )
    centered_dosages = _DOSAGES - 2 * frequency[causal, None]
    values = {
        name: x.store.select_variants(causal).multiply(centered_dosages, per_allele[causal, None])[:, 0]
        for name, x in groups.items()
    }
    scale = np.sqrt(heritability) / (np.concatenate(list(values.values())).std() or 1)
    return scale * per_allele, {name: scale * value for name, value in values.items()}


def _simulate_gwas(
    genome: SimulatedGenome, variants: pd.DataFrame, sample_size: int, rng: np.random.Generator
) -> dict[str, np.ndarray | float]:
    """Return the columns of a GWAS of `sample_size` samples, drawn with the LD of the genome's GWAS panel."""
    panel, (mean, deviation) = genome.groups["gwas_panel"], genome.panel_moments
    rows, sample_indices = np.arange(len(variants)), np.arange(len(panel.sample_index))
    values = (_DOSAGES - mean[:, None]) / deviation[:, None]
    standardized_effects = variants["auxiliary_effect"].to_numpy() * deviation
    regions = split_range(len(variants), genome.parameters["variants_per_region"])
    z = effects.simulate_z_scores(
        (
            StandardizedGenotypes(panel.store.select_variants(rows[span]), values[span], sample_indices)
            for span in regions
        ),
        (standardized_effects[span] for span in regions),
        sample_size,
        rng,
    )
    standard_error, log_p = 1 / (np.sqrt(sample_size) * deviation), np.log(2) + log_ndtr(-np.abs(z))
    return {
        "beta": z * standard_error,
        "standard_error": standard_error,
        "z": z,
        "p_value": np.exp(log_p),
        "neg_log10_p": np.abs(log_p) / np.log(10),
        "n": float(sample_size),
    }
