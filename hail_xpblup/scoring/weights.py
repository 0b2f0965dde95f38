"""A model's weights on the driver, aligned to genotypes for scoring or for a fixed effect in a fit."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..errors import InputError
from ..model.source import GENETIC_MODELS, CollectedModel, ModelInput, collect_models
from ..runtime import progress
from ..runtime.lazy_hail import hl
from ..stats.calibration.parameters import Calibration, compute_effect_sums
from ..variants import frames, matching, multiallelic, reference_genome
from . import coverage as coverage_causes

# For e copies of the effect allele, the coefficients of e and of max(e − 1, 0) in each of `GENETIC_MODELS`.
_COEFFICIENTS = np.array([[1.0, 1.0, 0.0], [0.0, -1.0, 1.0]])
# Returns the frequency of the genotypes' alternate allele at the given rows.
FrequencyGetter = Callable[[np.ndarray], np.ndarray] | None


@dataclass
class AlignedWeights:
    """A model's weights, with one array element for each genotyped variant."""

    terms: np.ndarray  # the three `ScoreTerms` of the genotypes' alternate allele
    variance_fraction: np.ndarray  # of the model's variance
    used: np.ndarray
    lacks_frequency: np.ndarray  # whether a term of the variant is not centred
    counts: Counter  # the model's variants, by match outcome
    standard_deviation: float  # of the whole model's score, in linkage equilibrium
    # For dominant and recessive rows at multi-allelic sites, the alleles other than the effect allele: the model's
    # row as `term`, its `coefficient` of max(e − 1, 0), and `row`, `is_ref` and `weight` as in `find_third_alleles`.
    nonadditive_alleles: pd.DataFrame
    match: matching.VariantMatch

    def select_variants(self, is_selected: np.ndarray) -> "AlignedWeights":
        """Return the weights at `is_selected`. `nonadditive_alleles` and `match` still index all variants."""
        if is_selected.all():
            return self
        arrays = {
            name: getattr(self, name) for name in ("terms", "variance_fraction", "used", "lacks_frequency")
        }
        return replace(self, **{name: array[..., is_selected] for name, array in arrays.items()})


def orient_terms(terms: np.ndarray, counts_ref: np.ndarray) -> np.ndarray:
    """Convert the three `ScoreTerms` of a counted allele to those of the alternate allele."""
    called, linear, second = terms
    # With e = 2 − d, max(e − 1, 0) is 1 − d + max(d − 1, 0).
    return np.where(counts_ref, [called + 2 * linear + second, -linear - second, second], terms)


def _read_calibration(model: CollectedModel) -> tuple[Calibration | None, Mapping[str, float] | None, bool]:
    """Return a model's calibration or format 1's risk curve, and whether edits to its rows have voided that."""
    model_globals, frame = model.global_fields, model.variants
    if "calibration" in model_globals:
        calibration = Calibration.from_dict(model_globals["calibration"])
        sums = compute_effect_sums(frame["effect"].to_numpy(), frame["allele_frequency"].to_numpy())
        is_intact = model.load_ancestry is not None and np.allclose(
            sums, calibration.effect_sums, rtol=1e-6, atol=0
        )
        return calibration if is_intact else None, None, not is_intact
    liability = model_globals.get("liability")
    is_filtered = bool(liability) and len(frame) < model_globals.get("variants", {}).get("n_used", 0)
    return None, None if is_filtered else liability, is_filtered


class ModelWeights:
    """A model's variants and effects, collected to the driver and lifted over to the build `target`."""

    def __init__(self, name: str, collected: CollectedModel, target: hl.ReferenceGenome | None) -> None:
        self.name = name
        self.is_fitted, self.load_ancestry = collected.is_fitted, collected.load_ancestry
        self.builds, frame = (collected.build, target), collected.variants
        self.calibration, self.liability, self.is_edited = _read_calibration(collected)
        frame["model_row"] = np.arange(len(frame))
        is_identified = frame["position"].notna()
        if not is_identified.all():
            is_identified |= frame["rsid"].notna()
        if reference_genome.are_different_builds(*self.builds):
            frame["position"] = np.nan
        frequency = frame["allele_frequency"].fillna(0.25)
        variance = (frame["effect"] ** 2 * frequency * (1 - frequency)).fillna(0)
        # A model whose effects are all zero is valid: its variants count equally.
        frame["variance_fraction"] = variance / variance.sum() if variance.any() else 1 / max(len(frame), 1)
        self._standard_deviation = float(np.sqrt(2 * variance.sum()))
        frame["term"] = pd.Categorical(frame["term"], GENETIC_MODELS)
        is_supported = frame["term"].notna() & frame["effect"].notna() & frame["alt"].notna()
        is_usable = is_supported & is_identified
        self._unusable_rows = frame.loc[~is_usable, ["contig", "variance_fraction"]].assign(
            outcome=np.where(is_supported[~is_usable], "no_id_or_position", "unsupported")
        )
        self.frame = frame if is_usable.all() else frame[is_usable].reset_index(drop=True)
        self._outcome = pd.Categorical([])  # of each row of `frame`, in the last call of `align`

    def has_variants_of(self, other: "ModelWeights") -> bool:
        """Return whether `other` has the same variants, so that one match serves both models."""
        return (self.builds, self.is_fitted) == (other.builds, other.is_fitted) and all(
            self.frame[name].equals(other.frame[name]) for name in [*frames.COLUMNS, "term"]
        )

    def match_variants(
        self,
        variants: pd.DataFrame,
        get_frequencies: FrequencyGetter,
        same_strand: bool,
        human_codes: bool | None,
    ) -> matching.VariantMatch:
        """Match the usable `variants`. A row that only fits an unusable one has that one's `reason` as outcome."""
        is_usable = variants["reason"].isna() if "reason" in variants else np.ones(len(variants), bool)
        usable_rows = np.flatnonzero(is_usable)
        match = matching.match_variants(
            self.frame,
            variants if is_usable.all() else variants[is_usable],
            self.builds,
            signed=True,
            reference_first=self.is_fitted,
            same_strand=same_strand,
            target_frequencies=get_frequencies and (lambda rows: get_frequencies(usable_rows[rows])),
            human_codes=human_codes,
            counts_effect_allele=True,
        )
        if not is_usable.all():
            match.outcome = matching.attribute_to_unusable(
                self.frame, match.outcome, variants[~is_usable], self.builds, human_codes
            )
        return replace(match, target=usable_rows[match.target])

    def align_weights(self, match: matching.VariantMatch, variants: pd.DataFrame) -> AlignedWeights:
        """Return the weights of the matched rows, oriented to the alternate alleles of `variants`."""
        rows = self.frame[["term", "effect", "allele_frequency", "variance_fraction"]].iloc[match.source]
        effect = rows["effect"].to_numpy() * match.copy_weight
        linear, second = _COEFFICIENTS.take(rows["term"].cat.codes.to_numpy(), axis=1) * effect
        f = rows["allele_frequency"].fillna(0).to_numpy()
        called = -(linear * 2 * f + second * f**2)  # the mean under Hardy-Weinberg
        terms = orient_terms(np.array([called, linear, second]), match.swapped)
        lacks_frequency = rows["allele_frequency"].isna().to_numpy() & (effect != 0)

        # Each copy of a third allele replaces one of the effect allele. A fit's own rows were counted as they are.
        third_alleles = multiallelic.find_third_alleles(variants, match.target, match.swapped)
        third_alleles = third_alleles[match.swapped[third_alleles["index"]] | (not self.is_fitted)]
        index, third_rows = third_alleles["index"].to_numpy(), third_alleles["row"].to_numpy()
        third_terms = np.array([np.zeros(len(index)), -(linear + second)[index], second[index]])
        third_terms = orient_terms(
            third_terms * third_alleles["weight"].to_numpy(), third_alleles["is_ref"].to_numpy()
        )
        nonadditive = third_alleles[second[index] != 0]
        term_indices = np.unique(nonadditive["index"])
        matched_alleles = {
            "index": term_indices,
            "row": match.target[term_indices],
            "is_ref": ~match.swapped[term_indices],
            "weight": 1.0,
        }
        nonadditive = pd.concat([nonadditive, pd.DataFrame(matched_alleles)]).rename(
            columns={"index": "term"}
        )

        def sum_by_variant(values: np.ndarray, third_values: np.ndarray | None = None) -> np.ndarray:
            total = np.bincount(match.target, values, len(variants)).astype(float)
            return (
                total
                if third_values is None
                else total + np.bincount(third_rows, third_values, len(variants))
            )

        self._outcome = match.outcome
        distinct_fraction = max(
            1 - self.frame["variance_fraction"][match.outcome == "duplicate"].sum(), 1e-300
        )
        counts = Counter({**match.count_outcomes(), "unsupported": 0})
        counts.update(self._unusable_rows["outcome"])
        return AlignedWeights(
            terms=np.array([sum_by_variant(*pair) for pair in zip(terms, third_terms, strict=True)]),
            variance_fraction=sum_by_variant(
                rows["variance_fraction"].to_numpy() * match.copy_weight / distinct_fraction
            ),
            used=sum_by_variant(np.ones(len(rows)), np.ones(len(index))) > 0,
            lacks_frequency=sum_by_variant(lacks_frequency, lacks_frequency[index]) > 0,
            counts=counts,
            standard_deviation=self._standard_deviation,
            nonadditive_alleles=nonadditive.assign(coefficient=second[nonadditive["term"]]),
            match=match,
        )

    def check_coverage(
        self,
        coverage: float,
        min_coverage: float,
        counts: Counter,
        hint: str,
        *,
        sequenced: bool = False,
        list_contigs: Callable[[], Collection[str]] | None = None,
    ) -> None:
        """Raise InputError with the causes if `coverage` < `min_coverage`. `list_contigs` is the genotypes'."""
        if coverage >= min_coverage - 1e-9 and counts["matched"]:
            return
        rows = self.frame[["contig", "variance_fraction"]].assign(outcome=self._outcome.astype(object))
        causes = coverage_causes.explain_low_coverage(
            pd.concat([rows, self._unusable_rows]),
            coverage,
            self.builds,
            list_contigs() if list_contigs else None,
            is_sequenced=sequenced,
        )
        raise InputError(
            f"The genotypes cover {coverage:.1%} of {self.name}, weighted by variance and call rate "
            f"({progress.format_counts(counts)}). {causes} {hint}"
        )


def collect_weights(
    models: Mapping[str, ModelInput], target: hl.ReferenceGenome | None, chain_file: str | None
) -> list[ModelWeights]:
    """Return the weights of `models`, by name, lifted over to the build `target`."""
    collected = collect_models({str(name): model for name, model in models.items()}, target, chain_file)
    return [ModelWeights(name, model, target) for name, model in collected.items()]


def collect_sites(models: list[ModelWeights]) -> pd.DataFrame:
    """Return the union of the variants of `models`, with at least `frames.COLUMNS`."""
    variant_lists = [
        model.frame for k, model in enumerate(models) if not any(map(model.has_variants_of, models[:k]))
    ]
    if len(variant_lists) == 1:
        return variant_lists[0]
    return frames.concatenate_variants(variant_lists).drop_duplicates(["contig", "position", "rsid"])


def align_models(
    models: list[ModelWeights],
    variants: pd.DataFrame,
    get_frequencies: FrequencyGetter,
    same_strand: bool = False,
    human_codes: bool | None = None,
) -> list[AlignedWeights]:
    """Align each model to `variants`. Models with the same variants, such as one cohort's, share a match."""
    reusable: dict[ModelWeights, matching.VariantMatch] = {}
    aligned = []
    for model in models:
        match = next((match for other, match in reusable.items() if model.has_variants_of(other)), None)
        if match is None:
            match = model.match_variants(variants, get_frequencies, same_strand, human_codes)
            if not match.is_by_frequency:
                reusable[model] = match
        aligned.append(model.align_weights(match, variants))
    return aligned
