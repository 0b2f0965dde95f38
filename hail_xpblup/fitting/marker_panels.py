"""The marker panels of `expected_accuracy`, and the adapter from a cohort to its estimators."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..errors import InputError
from ..genotypes.cohort import Cohort, StandardizedGenotypes
from ..genotypes.packed import encoding
from ..runtime.defaults import MIN_COVERAGE
from ..stats.expected_accuracy import estimator, panels
from ..variants import classes as variant_classes, matching
from .options import VariantSelection

logger = logging.getLogger(__name__)


def parse_panel_rules(
    panel: VariantSelection | Mapping[str, VariantSelection] | None,
) -> dict[str, variant_classes.ListedClass]:
    """Return a rule for each panel in the argument `panel`, by name."""
    definitions = panel if isinstance(panel, Mapping) else {} if panel is None else {"panel": panel}
    for name in definitions:
        if not isinstance(name, str) or name == "all" or name.startswith(panels.EVEN_PANEL_PREFIX):
            raise InputError(
                f"{name!r} cannot name a panel. Use text other than all and {panels.EVEN_PANEL_PREFIX}..."
            )
    with _translate_class_errors():
        return {
            name: variant_classes.ListedClass.from_definition(name, definition)
            for name, definition in definitions.items()
        }


@contextmanager
def _translate_class_errors() -> Iterator[None]:
    """Replace "class" with "panel" in an InputError: a panel is defined and matched as a class is."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace("he class", "he panel")) from None


def select_panels(
    cohort: Cohort,
    rules: Mapping[str, variant_classes.ListedClass],
    densities: Sequence[int] | None,
    added_classes: list[np.ndarray],
) -> dict[str, np.ndarray]:
    """Return each panel's variant indices in `cohort`, including those of `added_classes`."""
    variant_count, selected_panels = cohort.shape[1], {}
    for name, rule in rules.items():
        with _translate_class_errors():
            membership = rule.match_variants(cohort.variants, cohort.genotypes.build)
        if not len(membership.variant_indices):
            raise InputError(
                f"The panel {name!r} has none of the {variant_count:,} variants used. Check its definition."
            )
        logger.info(variant_classes.summarize_membership(name, membership))
        selected_panels[name] = membership.variant_indices
    if densities is None:
        densities = [] if rules else panels.list_default_panel_sizes(variant_count)
    if max(densities, default=0) > variant_count:
        raise InputError(
            f"Only {variant_count:,} variants are used, too few for a density of {max(densities):,}. Lower it."
        )
    sites = cohort.variants
    order = np.lexsort((sites["position"], pd.factorize(sites["contig"])[0]))
    selected_panels.update(
        {
            f"{panels.EVEN_PANEL_PREFIX}{count}": order[panels.select_evenly_spaced(variant_count, count)]
            for count in densities
        }
    )
    return {name: np.unique(np.concatenate([rows, *added_classes])) for name, rows in selected_panels.items()}


@dataclass
class CohortMarkers:
    """A cohort as `Markers`. Only GRMs justify Spark's overhead: the other products are many and small."""

    cohort: Cohort
    grm_engine: str = "local"

    @property
    def shape(self) -> tuple[int, int]:
        return self.cohort.shape

    def _standardize(self, variant_indices: np.ndarray) -> StandardizedGenotypes:
        return self.cohort.standardize(variant_indices, np.arange(self.shape[0]), "local", np.float32)

    def compute_grm(self, variant_indices: np.ndarray) -> np.ndarray:
        return self.cohort.get_grm(variant_indices, self.grm_engine, allow_quantized=True)

    def multiply_transposed(self, variant_indices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return self._standardize(variant_indices).multiply_transposed(vectors)

    def multiply(self, variant_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._standardize(variant_indices).multiply(weights)

    def get_columns(self, variant_indices: np.ndarray) -> np.ndarray:
        z = self._standardize(variant_indices)
        return encoding.decode_genotypes(
            np.concatenate(list(z.store.iterate_chunks())), z.store.layout, z.values
        ).T


def create_scorer(training: Cohort, new: Cohort) -> estimator.Scorer:
    """Return a function that scores the samples of `new` with effects estimated in `training`.

    Scores are defined up to a constant, so a variant that is monomorphic in `new` may be absent.
    """
    builds = (training.genotypes.build, new.genotypes.build)
    training_frequency, new_frequency = (
        cohort.variants["allele_frequency"].to_numpy() for cohort in (training, new)
    )
    match = matching.match_variants(
        training.variants, new.variants, builds, signed=True, reference_first=True
    )
    variant_count, matched_count = training.shape[1], len(match.source)
    if (
        not matched_count
        or matched_count + new.dropped.get("low_frequency", 0) < MIN_COVERAGE * variant_count
    ):
        raise InputError(
            f"new_genotypes has only {matched_count:,} of the {variant_count:,} variants used. "
            "Impute it, or keep only its variants in x. "
            f"{matching.get_build_hint('training genotypes are', builds)}"
        )
    logger.info(f"{matched_count:,} of the {variant_count:,} variants vary among the new samples")
    # Each cohort standardises by its own allele frequencies.
    rescale = np.sqrt(
        (new_frequency * (1 - new_frequency))[match.target]
        / (training_frequency * (1 - training_frequency))[match.source]
    )
    return panels.build_test_scorer(
        CohortMarkers(new), match.source, match.target, np.where(match.swapped, -rescale, rescale)
    )
