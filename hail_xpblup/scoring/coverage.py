"""Diagnosing why genotypes cover too little of a model's variance."""

from collections.abc import Collection

import pandas as pd

from ..runtime.lazy_hail import hl
from ..variants import frames, matching, reference_genome

_MIN_REPORTED_FRACTION = 0.01
_MAX_LISTED_CONTIGS = 5
_CAUSES = {
    "unsupported": "haplotype, interaction or conditional rows, which cannot be scored",
    "no_id_or_position": "rows without an ID or a position: add those to the scoring file",
    "failed_filters": "variants that fail their FILTER",
    "excluded": "variants that extract or exclude removed",
    "low_imputation_r2": "variants under min_imputation_r2 (--min-imputation-r2)",
    "symbolic_allele": "sites with a symbolic allele, such as <DEL>",
    "multiallelic_dosage": "multi-allelic sites with one dosage: give one dosage for each alternate allele",
    "allele_mismatch": "variants that have other alleles in the genotypes",
    "ambiguous": (
        "ambiguous variants: if both files are on one strand, pass same_strand=True (--same-strand) to keep "
        "A/T and C/G variants; if the genotypes mix strands, align them to the reference genome first"
    ),
    "absent": "variants that the genotypes lack: impute the genotypes",
    "missing_calls": "missing calls: impute the genotypes",
}
_SEQUENCE_HINT = (
    "At a monomorphic site, only the reference base orients a variant: use add_sequence (--fasta)."
)


def explain_low_coverage(
    rows: pd.DataFrame,
    coverage: float,
    builds: tuple[hl.ReferenceGenome | None, hl.ReferenceGenome | None],
    genotype_contigs: Collection[str] | None,
    *,
    is_sequenced: bool,
) -> str:
    """Return the causes of the loss of variance, largest first, each with its remedy.

    `rows` has the model's `contig`, `variance_fraction` and `outcome`. `genotype_contigs` is None if it is not known.
    """
    outcome, causes, hints = rows["outcome"].astype(object), dict(_CAUSES), []
    if genotype_contigs:
        is_on_absent_contig = (outcome == "absent") & ~_is_on_contigs(rows, genotype_contigs, builds)
        outcome = outcome.mask(is_on_absent_contig, "absent_contig")
        contig_list = _format_contigs(genotype_contigs)
        causes["absent_contig"] = (
            f"chromosomes that the genotypes lack ({_format_contigs(rows['contig'][is_on_absent_contig])}; "
            f"the genotypes have {contig_list}): give the genotypes of all chromosomes"
        )
        if len(genotype_contigs) <= _MAX_LISTED_CONTIGS and rows["contig"][outcome == "absent"].isna().any():
            hints.append(f"The genotypes have no chromosome but {contig_list}.")

    if _has_only_chance_matches(outcome):
        causes["absent"] = "variants that were not found"
        if rows["contig"].notna().any():
            hints.append(matching.get_build_hint("model is", builds))
        else:
            hints.append(
                "The model has IDs but no positions: give the genotypes rsIDs, or use a file with positions."
            )
    if is_sequenced and (outcome == "ambiguous").any():
        hints.append(_SEQUENCE_HINT)

    fractions = rows["variance_fraction"].groupby(outcome).sum()
    fractions["missing_calls"] = fractions.get("matched", 0) - coverage
    fractions = fractions.drop(["matched", "duplicate"], errors="ignore").sort_values(ascending=False)
    sentences = [
        f"{fraction:.1%} of the variance is in {causes[cause]}."
        for cause, fraction in fractions.items()
        if fraction >= _MIN_REPORTED_FRACTION
    ]
    return " ".join([*sentences, *hints])


def _is_on_contigs(
    rows: pd.DataFrame, contigs: Collection[str], builds: Collection[hl.ReferenceGenome | None]
) -> pd.Series:
    """Return whether each row is on one of `contigs`, or has no contig."""
    model_contigs = frames.list_contigs(rows)
    is_human = reference_genome.uses_human_codes(builds, model_contigs, contigs)
    names = {reference_genome.normalize_contig(contig, human=is_human) for contig in contigs}
    present = [
        contig
        for contig in model_contigs
        if reference_genome.normalize_contig(contig, human=is_human) in names
    ]
    return rows["contig"].isna() | rows["contig"].isin(present)


def _has_only_chance_matches(outcome: pd.Series) -> bool:
    """Return whether the outcomes suggest different builds: few matches, and many allele mismatches."""
    counts = outcome.value_counts().drop(
        ["unsupported", "no_id_or_position", "absent_contig"], errors="ignore"
    )
    mismatch_count = counts.get("allele_mismatch", 0)
    matched_count = counts.sum() - counts.get("absent", 0) - mismatch_count
    return bool(matched_count < 0.1 * counts.sum() and matched_count < 3 + 4 * mismatch_count)


def _format_contigs(contigs: Collection[str]) -> str:
    """Join the distinct `contigs`, shortest name first, with "and N more" beyond `_MAX_LISTED_CONTIGS`."""
    names = sorted(set(contigs), key=lambda name: (len(name), name))
    remainder = f" and {len(names) - _MAX_LISTED_CONTIGS} more" if len(names) > _MAX_LISTED_CONTIGS else ""
    return ", ".join(names[:_MAX_LISTED_CONTIGS]) + remainder
