"""A GWAS from which the cohort's own contribution is subtracted, and the class that it then defines."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from ..genotypes.cohort import Cohort
from ..runtime.lazy_hail import hl
from ..samples.alignment import Trait
from ..samples.target import resolve_target
from ..stats import locfdr
from ..variants import z_scores
from ..variants.classes import ClassMembership, GwasClass
from .options import FitOptions
from .sample_overlap import resolve_overlap
from .target_samples import MIN_SAMPLE_COUNT


class CorrectedGwasClass(GwasClass):
    """The threshold of `rule`, applied to the corrected statistics of `membership` instead of the file's."""

    def __init__(self, rule: GwasClass, membership: ClassMembership, *, genomic_control: bool) -> None:
        vars(self).update(vars(rule))
        self._membership, self._genomic_control = membership, genomic_control

    def match_variants(self, variants: pd.DataFrame, build: hl.ReferenceGenome | None) -> ClassMembership:
        """Return the rows of `variants`, which must be the cohort's, that pass the threshold."""
        statistics = self._membership.statistics
        assert statistics is not None
        z, frequency = statistics["z"].to_numpy(), variants["allele_frequency"].iloc[statistics.index]
        heterozygosity = (
            statistics["heterozygosity"].where(lambda h: h > 0).fillna(2 * frequency * (1 - frequency))
        )
        sample_size = statistics["n"].where(lambda n: n > 0)
        relative_size = (sample_size / sample_size.dropna().median()).fillna(1.0)
        evidence = pd.DataFrame(
            {
                "neg_log10_p": z_scores.convert_z_to_p(z),
                # Only its rank is used, so the unit does not matter.
                "beta": z / np.sqrt(heterozygosity * relative_size),
            }
        )
        if self.measure == "locfdr":
            neg_log10_p = evidence["neg_log10_p"].to_numpy()
            fit = locfdr.fit_locfdr(locfdr.bin_p_values(neg_log10_p), genomic_control=self._genomic_control)
            evidence["locfdr"] = fit(neg_log10_p)
        evidence = evidence[self._threshold.apply(evidence)]
        return replace(
            self._membership,
            variant_indices=evidence.index.to_numpy(),
            rule=f"{self.measure} < {self._threshold.value:g}",
            selected_counts=dict.fromkeys(self._membership.selected_counts, 0) | {"matched": len(evidence)},
            evidence=evidence,
        )

    def get_locfdr_fit(self) -> None:
        """Return None, as the fit to the file's statistics no longer defines the class."""


def exclude_cohort(
    cohort: Cohort,
    sample_indices: np.ndarray,
    trait: Trait,
    name: str,
    rule: GwasClass,
    membership: ClassMembership,
    options: FitOptions,
) -> tuple[GwasClass, ClassMembership, dict[str, Any]]:
    """Return the `rule` and `membership` of the GWAS `name` without the cohort, and the global `overlap`."""
    assert membership.statistics is not None
    statistics, results = membership.statistics, []
    for label, mask in _list_sample_groups(cohort, sample_indices, options).items():
        fixed = replace(trait.fixed, matrix=trait.fixed.matrix[mask])
        result, statistics = resolve_overlap(
            cohort,
            sample_indices[mask],
            replace(trait, name=trait.name + label, y=trait.y[mask], fixed=fixed),
            statistics,
            name=name,
            allow=options.allow_overlap,
            seed=options.solver_options.seed,
        )
        results.append(result)
    if any(result.removed for result in results):
        corrected = replace(membership, statistics=statistics)
        rule = CorrectedGwasClass(rule, corrected, genomic_control=options.threshold_options.genomic_control)
        membership = rule.match_variants(cohort.variants, cohort.genotypes.build)
    # Of two groups' findings, the more serious is recorded.
    result = max(
        results,
        key=lambda each: (
            each.detected and not each.removed,
            not each.checked,
            each.detected,
            abs(each.estimate),
        ),
    )
    return rule, membership, asdict(result)


def _list_sample_groups(
    cohort: Cohort, sample_indices: np.ndarray, options: FitOptions
) -> dict[str, np.ndarray]:
    """Return masks of the samples that each have their own weight in a GWAS, by a suffix for messages.

    With `target`, a GWAS often includes only the other samples. One weight would put the target's noise into it.
    """
    if options.sampler_options and options.sampler_options.target is not None:
        is_target = resolve_target(options.sampler_options.target, cohort.genotypes.sample_index.ids)[
            sample_indices
        ]
        if min(is_target.sum(), np.sum(~is_target)) >= MIN_SAMPLE_COUNT:
            return {" (other samples)": ~is_target, " (target samples)": is_target}
    return {"": np.ones(len(sample_indices), bool)}
