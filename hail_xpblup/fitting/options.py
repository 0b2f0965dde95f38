"""The options of a fit, and their defaults, which the public functions' signatures refer to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, TypeAlias

import pandas as pd

from ..genotypes.opening import GenotypeInput
from ..genotypes.packed.encoding import VariantThresholds
from ..runtime import defaults
from ..runtime.defaults import MIN_CALL_RATE, MIN_MAF
from ..runtime.filesystem import PathLike
from ..runtime.lazy_hail import hl
from ..samples.target import TargetInput
from .annotations import AnnotationInput

Phenotype: TypeAlias = hl.expr.Expression | pd.Series
Phenotypes: TypeAlias = Phenotype | Mapping[str, Phenotype] | pd.DataFrame
Covariates: TypeAlias = Sequence[Phenotype] | Mapping[str, Phenotype] | pd.DataFrame
VariantSelection: TypeAlias = hl.expr.Expression | Iterable[str]  # a Boolean row expression, or variant IDs
# The outer dict of each of these may be keyed by trait name.
Sumstats: TypeAlias = hl.Table | Mapping[str, hl.Table | Mapping[str, hl.Table]]
Classes: TypeAlias = Mapping[str, VariantSelection | Mapping[str, VariantSelection]]
FixedVariants: TypeAlias = VariantSelection | Mapping[str, VariantSelection]
FixedScores: TypeAlias = Mapping[str, hl.Table | Mapping[str, hl.Table]]
Scores: TypeAlias = Mapping[str, hl.Table | PathLike] | Sequence[PathLike] | PathLike
Prevalence: TypeAlias = float | Mapping[str, float | None]
LdReferenceInput: TypeAlias = GenotypeInput | Mapping[str, GenotypeInput]
Pcs: TypeAlias = int | Literal["auto"]
Threshold: TypeAlias = float | Sequence[float] | str | None

DEFAULT_VARIANT_THRESHOLDS = VariantThresholds(min_maf=MIN_MAF, min_call_rate=MIN_CALL_RATE)


@dataclass(frozen=True, kw_only=True)
class SolverOptions:
    """The principal components to adjust for, and where and how the model is solved."""

    pcs: Pcs = "auto"
    engine: str = "auto"
    solver: str = "auto"
    seed: int = 0
    max_iterations: int = defaults.MAX_ITERATIONS


@dataclass(frozen=True, kw_only=True)
class ThresholdOptions:
    """How a GWAS defines a variant class: its threshold, the cross-validation of that, and its tiers."""

    p_threshold: Threshold = None
    locfdr: Threshold = None
    genomic_control: bool = False
    chain_file: str | None = None
    n_folds: int = defaults.FOLD_COUNT
    tiers: int = 1
    tier_by: str = "p_value"


@dataclass(frozen=True, kw_only=True)
class SamplerOptions:
    """The arguments that only XP-Bayes has."""

    ld_reference: LdReferenceInput | None = None
    annotations: AnnotationInput | None = None
    scores: Scores | None = None
    target: TargetInput | None = None
    n_chains: int | None = None


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The arguments of `xpblup` or `xpbayes`, except `y` and `x`."""

    covariates: Covariates = ()
    sumstats: Sumstats | None = None
    classes: Classes | None = None
    fixed_variants: FixedVariants | None = None
    fixed_scores: FixedScores | None = None
    prevalence: Prevalence | None = None
    allow_overlap: bool = False
    thin: float | None = None
    checkpoint: PathLike | None = None
    variant_thresholds: VariantThresholds = field(default_factory=lambda: DEFAULT_VARIANT_THRESHOLDS)
    threshold_options: ThresholdOptions = field(default_factory=ThresholdOptions)
    solver_options: SolverOptions = field(default_factory=SolverOptions)
    sampler_options: SamplerOptions | None = None  # None selects REML

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any], *, is_bayes: bool = False) -> "FitOptions":
        """Group the `arguments` of a public function by their names. Those that it lacks get their defaults."""

        def select_fields(options_type: type) -> dict[str, Any]:
            return {
                each.name: arguments[each.name] for each in fields(options_type) if each.name in arguments
            }

        return cls(
            **select_fields(cls),
            variant_thresholds=replace(DEFAULT_VARIANT_THRESHOLDS, **select_fields(VariantThresholds)),
            threshold_options=ThresholdOptions(**select_fields(ThresholdOptions)),
            solver_options=SolverOptions(**select_fields(SolverOptions)),
            sampler_options=SamplerOptions(**select_fields(SamplerOptions)) if is_bayes else None,
        )
