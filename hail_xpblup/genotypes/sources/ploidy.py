"""The ploidy of dosages on sex chromosomes.

Minimac, Beagle and PLINK 2 write a haploid `DS` from 0 to 1, and this package counts a haploid allele twice.
`GT` gives the ploidy, but it is missing where the dosage is uncertain, and some files have no `GT`.
"""

from functools import cached_property

from ...runtime import hail_internals
from ...runtime.lazy_hail import hl
from ...variants import reference_genome

# An entry field. It is missing where the ploidy must be inferred, and −1 or −2 for the missing calls `.` and `./.`
# on a sex chromosome, which programs also write for the other ploidy.
PLOIDY_FIELD = "dosage_ploidy"
MISSING_HAPLOID_ALLELE = 999_999  # the allele index that stands for the call `.` while a VCF is imported
MAX_HAPLOID_DOSAGE = 1.001  # with the rounding error of a file
_SEX_CONTIGS = ("X", "Y", "Z", "W", "M", "MT", "23", "24", "26")
_SEX_CONTIG_NAMES = {
    prefix + name for prefix in ("", "chr", "Chr", "CHR") for name in (*_SEX_CONTIGS, "x", "y")
}
# In a diploid sample, about one in three genotypes with an alternate allele has two.
_MIN_CARRIER_COUNT = 30
_MIXED_PLOIDY = 0  # of a sample with haploid and diploid entries on one contig
_UNKNOWN_PLOIDY = (
    "a dosage on a sex chromosome has no GT, and the sample's other entries do not show whether it is haploid "
    "(0 to 1) or diploid (0 to 2). Add GT, state reference_genome, or pass dosages from 0 to 2 as an "
    "expression, such as mt.DS * hl.if_else(is_haploid, 2, 1)"
)
_HAPLOID_ABOVE_ONE = (
    "a haploid call has a dosage above 1. If haploid dosages already run from 0 to 2, pass mt.DS * 1, "
    "which is used as given"
)


def can_be_haploid(contig: str) -> bool:
    return contig in _SEX_CONTIG_NAMES


def _is_sex_contig(contig: hl.StringExpression) -> hl.BooleanExpression:
    return hl.literal(_SEX_CONTIG_NAMES).contains(contig)


def decode_missing_haploid_calls(mt: hl.MatrixTable) -> hl.MatrixTable:
    """Make the calls of `MISSING_HAPLOID_ALLELE` missing again, and add `PLOIDY_FIELD`.

    On an autosome, `.` is a common abbreviation of `./.`.
    """
    mt = mt.annotate_rows(is_sex_contig=_is_sex_contig(mt.locus.contig))
    is_marked = mt.GT.is_haploid() & (mt.GT[0] == MISSING_HAPLOID_ALLELE)
    call = hl.or_missing(~is_marked, mt.GT)
    missing_call_ploidy = hl.if_else(mt.is_sex_contig, hl.if_else(hl.is_defined(mt.GT), -1, -2), 2)
    return mt.annotate_entries(GT=call, **{PLOIDY_FIELD: hl.coalesce(call.ploidy, missing_call_ploidy)})


def get_stated_ploidy(mt: hl.MatrixTable) -> hl.Int32Expression:
    """Return the ploidy that an entry itself states, or a missing value."""
    if PLOIDY_FIELD in mt.entry:
        return mt[PLOIDY_FIELD]
    return mt.GT.ploidy if "GT" in mt.entry and mt.GT.dtype == hl.tcall else hl.missing(hl.tint32)


def _sum_dosages(x: hl.Expression) -> hl.NumericExpression:
    return hl.sum(x) if isinstance(x.dtype, hl.tarray) else x


def _is_pseudoautosomal(locus: hl.Expression, build: hl.ReferenceGenome | None) -> hl.BooleanExpression:
    """Test whether `locus` is in a PAR of `build` on X; if `build` is None, of either human build."""
    builds = [build] if build else map(hl.get_reference, reference_genome.HUMAN_BUILDS)
    regions = [region for each in builds for region in each.par if region.start.contig in each.x_contigs]
    is_inside = (
        (locus.position >= region.start.position) & (locus.position < region.end.position)
        for region in regions
    )
    return hl.any([hl.bool(False), *is_inside]) & locus.contig.matches("(?i)^(chr)?(X|23)$")


class PloidyResolver:
    """Scales the entry field `x` of a MatrixTable that has `PLOIDY_FIELD` to the range from 0 to 2."""

    def __init__(self, mt: hl.MatrixTable) -> None:
        self._mt = mt

    @cached_property
    def _ploidies_by_contig(self) -> dict[str, dict[hl.Struct, int]]:
        """For each sex contig, the ploidy of each column key that the entries outside the PARs determine."""
        mt, build = self._mt, reference_genome.get_locus_genome(self._mt.locus)
        if build and mt.row_key:
            intervals = [
                hl.Interval(hl.Locus(name, 1, build), hl.Locus(name, length, build), True, True)
                for name, length in build.lengths.items()
                if can_be_haploid(name)
            ]
            if not intervals:
                return {}
            mt = hl.filter_intervals(mt, intervals)
        mt = mt.filter_rows(_is_sex_contig(mt.locus.contig) & ~_is_pseudoautosomal(mt.locus, build))
        stated, dosage = mt[PLOIDY_FIELD], _sum_dosages(mt.x)
        evidence = hl.struct(
            has_haploid_call=hl.agg.any(stated == 1),
            is_diploid=hl.agg.any((stated == 2) | (dosage > MAX_HAPLOID_DOSAGE)),
            has_missing_diploid_call=hl.agg.any(stated == -2),
            carrier_count=hl.agg.count_where(dosage > 0.5),
        )
        mt = mt.select_cols(evidence=hl.agg.group_by(mt.locus.contig, evidence))
        with hail_internals.translate_hail_errors("reading the sex chromosomes"):
            samples = mt.aggregate_cols(hl.agg.collect((mt.col_key, mt.evidence)))

        ploidies: dict[str, dict[hl.Struct, int]] = {}
        for contig in samples[0][1] if samples else ():
            by_key = {key: by_contig[contig] for key, by_contig in samples}
            is_all_haploid = any(each.has_haploid_call for each in by_key.values()) and not any(
                each.is_diploid or each.has_missing_diploid_call for each in by_key.values()
            )
            ploidies[contig] = {
                key: (_MIXED_PLOIDY if each.has_haploid_call else 2) if each.is_diploid else 1
                for key, each in by_key.items()
                if is_all_haploid
                or each.has_haploid_call
                or each.is_diploid
                or each.carrier_count >= _MIN_CARRIER_COUNT
            }
        return ploidies

    def scale_dosages(
        self, mt: hl.MatrixTable, build: hl.ReferenceGenome | None, *, has_sex_contigs: bool
    ) -> hl.MatrixTable:
        """Return `mt`, a subset of this object's MatrixTable, with `x` as its only entry field."""
        if has_sex_contigs:
            mt = self._annotate_inferred_ploidy(mt, build)
        dosage = _sum_dosages(mt.x)
        scale = (
            hl.case(missing_false=True)
            .when((mt[PLOIDY_FIELD] == 1) & (dosage <= MAX_HAPLOID_DOSAGE), 2)
            .when(hl.coalesce((mt[PLOIDY_FIELD] != 1) | hl.is_nan(dosage), True), 1)
            .when(hl.is_missing(dosage), 1)
            .or_error(_HAPLOID_ABOVE_ONE)
        )
        return mt.select_entries(x=mt.x * scale)

    def _annotate_inferred_ploidy(
        self, mt: hl.MatrixTable, build: hl.ReferenceGenome | None
    ) -> hl.MatrixTable:
        dtype = hl.tdict(hl.tstr, hl.tdict(mt.col_key.dtype, hl.tint32))
        by_contig = hl.literal(self._ploidies_by_contig, dtype)
        mt = mt.annotate_cols(ploidies=by_contig.map_values(lambda by_key: by_key.get(mt.col_key)))
        mt = mt.annotate_rows(
            is_sex_contig=_is_sex_contig(mt.locus.contig), is_par=_is_pseudoautosomal(mt.locus, build)
        )
        dosage, sample_ploidy = _sum_dosages(mt.x), mt.ploidies.get(mt.locus.contig)
        is_diploid = ~mt.is_sex_contig | (mt.is_par & (build is not None))
        is_scale_irrelevant = hl.coalesce(~((dosage > 0) & (dosage <= MAX_HAPLOID_DOSAGE)), True)
        stated = mt[PLOIDY_FIELD]
        ploidy = (
            hl.case(missing_false=True)
            .when(stated > 0, stated)
            .when((stated < 0) & ~mt.is_par & (sample_ploidy != _MIXED_PLOIDY), sample_ploidy)
            .when(stated < 0, -stated)
            .when(is_diploid | is_scale_irrelevant | (sample_ploidy == 2), 2)
            .when(hl.is_defined(sample_ploidy) & ~mt.is_par, 1)
            .or_error(_UNKNOWN_PLOIDY)
        )
        return mt.annotate_entries(**{PLOIDY_FIELD: ploidy})
