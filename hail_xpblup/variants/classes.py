"""Variant classes, defined by a GWAS threshold, a list of IDs or a Boolean row expression."""

import copy
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..errors import InputError
from ..runtime import hail_internals, progress
from ..runtime.lazy_hail import hl
from . import frames, gwas_statistics, matching, parsed_variants, reference_genome
from .gwas_rows import EVIDENCE_FIELDS, ParsedReader, TableReader, Threshold
from .local_fdr import annotate_locfdr, annotate_parsed_locfdr
from .parsed_variants import VariantTable

ClassDefinition: TypeAlias = hl.expr.Expression | Iterable[str]

_RESERVED_NAMES = ("all", "residual", "total", "fixed")

GENOME_WIDE = 5e-8
# The fraction of the smaller list that must match. By chance, about 1% do across builds, on either strand.
_MIN_OVERLAP, _MIN_OVERLAP_ON_MIXED_STRANDS = 0.02, 0.1


@dataclass
class ClassMembership:
    """The genotyped variants that belong to one class."""

    variant_indices: np.ndarray  # ascending
    rule: str
    selected_counts: dict[str, int]  # match outcomes of the variants that pass the rule
    listed_counts: dict[str, int]  # match outcomes of all variants in the summary statistics
    evidence: pd.DataFrame | None = None  # GWAS neg_log10_p, beta and locfdr of each variant in the class
    statistics: pd.DataFrame | None = None  # `align_statistics` of every variant that matches the GWAS
    file_name: str | None = None  # the base name of the GWAS's file


class ListedClass:
    """A class defined by a frame of its variants."""

    def __init__(self, variants: pd.DataFrame, build: hl.ReferenceGenome | None, rule: str) -> None:
        self._variants, self._build, self._rule = variants, build, rule

    @classmethod
    def from_definition(cls, name: str, definition: ClassDefinition) -> "ListedClass":
        """Create the class `name` from a Boolean row expression or from variant IDs."""
        if not isinstance(definition, hl.expr.Expression):
            if isinstance(definition, str | hl.Table) or not isinstance(definition, Iterable):
                raise InputError(
                    f"The class {name!r} must be a Boolean row expression or a list of variant IDs."
                )
            return cls(frames.create_from_ids(dict.fromkeys(map(str, definition))), None, "listed IDs")
        source = hail_internals.get_source(definition)
        if (
            source is None
            or definition.dtype != hl.tbool
            or not hail_internals.is_indexed_by(definition, "row")
        ):
            raise InputError(f"The class {name!r} must be a Boolean row expression, such as mt.xp.c1.")
        ht = (
            hail_internals.get_rows_table(source.filter_rows(definition))
            if isinstance(source, hl.MatrixTable)
            else source.filter(definition)
        )
        build = reference_genome.get_locus_genome(ht.locus) if "locus" in ht.row else None
        with hail_internals.translate_hail_errors(f"evaluating the class {name!r}"):
            return cls(frames.collect_variants(ht.key_by()), build, "expression")

    def collect_variants(self) -> pd.DataFrame:
        return self._variants

    def match_variants(self, variants: pd.DataFrame, build: hl.ReferenceGenome | None) -> ClassMembership:
        """Return the rows of `variants` that are in the class."""
        variant_match = matching.match_variants(self._variants, variants, (self._build, build), signed=False)
        # An expression's variants may all be too rare to fit, but IDs without any match are an input error.
        if (
            len(self._variants)
            and not len(variant_match.target)
            and not (self._rule == "expression" and str(self._build) == str(build))
        ):
            raise InputError(
                f"None of the {len(self._variants):,} variants of the class is among the {len(variants):,} "
                "variants used. Check that both spell their IDs and positions in the same way."
            )
        return ClassMembership(
            np.unique(variant_match.target),
            self._rule,
            variant_match.count_outcomes(),
            variant_match.count_outcomes(),
        )


class GwasClass:
    """The variants that pass a threshold in a GWAS. A large GWAS is prefiltered before it is collected."""

    def __init__(
        self,
        sumstats: VariantTable,
        build: hl.ReferenceGenome | None,
        p_threshold: float | None,
        locfdr: float | None,
        chain_file: str | None,
        genomic_control: bool = False,
    ) -> None:
        self._reader: ParsedReader | TableReader
        self._locfdr_fit: dict[str, Any] | None = None
        parsed = parsed_variants.get_parsed_variants(sumstats)
        self.file_name = parsed.global_fields["file_name"] if parsed else _get_file_name(sumstats)
        if parsed and not parsed.needs_liftover(build, chain_file):
            rows = parsed.rows
            if locfdr is not None:
                rows, self._locfdr_fit = annotate_parsed_locfdr(rows, genomic_control)
            self._build, self._reader = parsed.build, ParsedReader(parsed, rows)
        else:
            ht = parsed_variants.as_table(sumstats)
            if locfdr is not None and (genomic_control or "locfdr" not in ht.row):
                ht = annotate_locfdr(ht, genomic_control)
            if locfdr is not None and "locfdr_fit" in ht.globals:
                self._locfdr_fit = json.loads(hl.eval(hl.json(ht.locfdr_fit)))
            ht = frames.lift_over(ht.key_by(), build, chain_file)
            self._build = reference_genome.get_locus_genome(ht.locus) if "locus" in ht.row else None
            self._reader = TableReader(ht)
        self.measure = "p" if locfdr is None else "locfdr"
        self._threshold = Threshold(self.measure, locfdr or p_threshold or GENOME_WIDE)

    def with_threshold(self, threshold: float) -> "GwasClass":
        other = copy.copy(self)
        other._threshold = Threshold(self.measure, threshold)
        return other

    def filter_by_threshold(self, membership: ClassMembership, threshold: float) -> np.ndarray:
        """Return the variant indices of `membership` that pass the stricter `threshold`."""
        return membership.variant_indices[
            Threshold(self.measure, threshold).apply(membership.evidence).to_numpy()
        ]

    def get_locfdr_fit(self) -> dict[str, Any] | None:
        """Return the global `locfdr_fit` as JSON values, or None if the class does not use it."""
        return self._locfdr_fit

    def collect_variants(self) -> pd.DataFrame:
        """Return the frame of the GWAS variants that pass the threshold."""
        return self._reader.read_passing_variants(self._threshold)

    def match_variants(self, variants: pd.DataFrame, build: hl.ReferenceGenome | None) -> ClassMembership:
        """Return the rows of `variants` that pass the threshold, with their GWAS statistics."""
        with progress.show_progress("Matching the statistics"):
            rows = self._reader.read_rows(self._threshold, variants)
        gwas_count, passing_count = rows.total_count, rows.passing_count
        # Of duplicate rows, the most significant is used.
        gwas_rows = rows.frame.sort_values(
            ["passes", "neg_log10_p"], ascending=False, kind="stable", ignore_index=True
        )
        passes = gwas_rows["passes"].to_numpy(bool)
        variant_match = matching.match_variants(gwas_rows, variants, (self._build, build), signed=False)

        listed_counts, selected_counts = variant_match.count_outcomes(), variant_match.count_outcomes(passes)
        listed_counts["absent"] += gwas_count - len(gwas_rows)
        selected_counts["absent"] += passing_count - int(passes.sum())
        min_overlap = _MIN_OVERLAP_ON_MIXED_STRANDS if variant_match.strand_is_mixed else _MIN_OVERLAP
        if listed_counts["matched"] <= min_overlap * min(gwas_count, len(variants)):
            subject = repr(self.file_name) if self.file_name else "the summary statistics"
            raise InputError(
                f"Only {listed_counts['matched']:,} of the {gwas_count:,} variants of {subject} match "
                f"the {len(variants):,} of the genotypes. "
                + matching.get_build_hint("statistics are", (self._build, build))
            )
        is_selected = passes[variant_match.source]
        variant_indices, first_matches = np.unique(variant_match.target[is_selected], return_index=True)
        rule = f"{self.measure} < {self._threshold.value:g}"
        return ClassMembership(
            variant_indices,
            rule,
            selected_counts,
            listed_counts,
            gwas_rows.loc[variant_match.source[is_selected][first_matches], EVIDENCE_FIELDS],
            gwas_statistics.align_statistics(gwas_rows, variant_match),
            self.file_name,
        )


def _get_file_name(sumstats: hl.Table) -> str | None:
    """Return the global `file_name`, which a Table derived from an imported one still has."""
    has_name = "file_name" in sumstats.globals and sumstats.globals["file_name"].dtype == hl.tstr
    return hl.eval(sumstats.globals["file_name"]) if has_name else None


ClassRule = ListedClass | GwasClass


def summarize_membership(name: str, membership: ClassMembership) -> str:
    """Return a log line with the size of the class and the counts of its unmatched variants."""
    unmatched = progress.format_counts(
        {reason: n for reason, n in membership.selected_counts.items() if reason != "matched"}
    )
    text = f"{name} ({membership.rule}): {len(membership.variant_indices):,} variants"
    return f"{text}; not used: {unmatched}" if unmatched else text


def check_class_name(name: object) -> None:
    """Raise InputError unless `name` is an identifier that is not reserved."""
    if not isinstance(name, str) or not name.isidentifier() or name in _RESERVED_NAMES:
        raise InputError(
            f"{name!r} cannot name a class. Use letters, digits and _, but not {', '.join(_RESERVED_NAMES)}."
        )


def parse_class_rules(classes: Mapping[str, ClassDefinition] | None) -> dict[str, ClassRule]:
    """Validate the argument `classes`, and return the rule of each class."""
    if classes is not None and not isinstance(classes, Mapping):
        raise InputError('classes must be a dict, such as {"c1": mt.xp.c1}.')
    for name in classes or {}:
        check_class_name(name)
    return {
        name: ListedClass.from_definition(name, definition) for name, definition in (classes or {}).items()
    }


def describe_membership(membership: ClassMembership) -> dict[str, Any]:
    """Return the metadata of a class, as stored in globals."""
    return {
        "rule": membership.rule,
        "n_variants": len(membership.variant_indices),
        "selected": Counter(membership.selected_counts),
        "listed": Counter(membership.listed_counts),
        **({"file_name": membership.file_name} if membership.file_name else {}),
    }


def create_gwas_class(
    sumstats: VariantTable,
    build: hl.ReferenceGenome | None,
    p_threshold: float | None,
    locfdr: float | None,
    genomic_control: bool,
    chain_file: str | None,
) -> GwasClass:
    """Validate the thresholds and create the class, estimating the local FDR if it is needed."""
    parsed = parsed_variants.get_parsed_variants(sumstats)
    if parsed and "neg_log10_p" not in parsed.rows.collect_schema():
        raise InputError(
            "sumstats is a scoring file, without p-values. Import a GWAS with xp.import_sumstats."
        )
    if not (parsed or isinstance(sumstats, hl.Table)):
        raise InputError("sumstats must be a Table. Read a file with xp.import_sumstats.")
    if p_threshold is not None and locfdr is not None:
        raise InputError("Give p_threshold or locfdr, not both.")
    for name, value in (("p_threshold", p_threshold), ("locfdr", locfdr)):
        if value is not None and not 0 < value <= 1:
            raise InputError(f"{name} must be above 0 and at most 1, not {value}.")
    if genomic_control and locfdr is None:
        raise InputError("Genomic control applies to locfdr only. Give a locfdr threshold too.")
    return GwasClass(sumstats, build, p_threshold, locfdr, chain_file, genomic_control)
