"""Hail expressions that convert entries (calls, local alleles and filters) to dosages and packed words."""

from collections.abc import Callable

from ...errors import InputError
from ...runtime import hail_internals
from ...runtime.hail_internals import is_first_element
from ...runtime.lazy_hail import hl
from ..packed.encoding import DOSAGE_UNIT, MISSING_CALL, MISSING_DOSAGE, PackedLayout
from .ploidy import PLOIDY_FIELD
from .quality_fields import IMPUTATION_R2_FIELDS, PASSING_FILTER_PATTERN

OUT_OF_RANGE = "a dosage lies outside 0 to 2"
_DOSAGE_TOLERANCE = 1e-3  # for the rounding of the probabilities in a file
_INTEGERS, _FLOATS = ("int32", "int64"), ("float32", "float64", "array<float32>", "array<float64>")


def select_genotype_fields(x: hl.Expression, ploidy: hl.Int32Expression | None = None) -> hl.MatrixTable:
    """Return the MatrixTable of `x` with only the fields that determine dosages.

    These are the keys; the row fields `rsid`, `passed` and `imputation_r2`; and the entry fields `x`, `LA` for local
    alleles, and `PLOIDY_FIELD` if `ploidy` is given.
    """
    mt = hail_internals.require_matrix_table(x, "x", "entry")
    if str(x.dtype) not in ("call", *_INTEGERS, *_FLOATS):
        raise InputError(f"x must be a call or a dosage, such as mt.GT or mt.DS, not {x.dtype}.")
    if list(mt.row_key) not in (["locus", "alleles"], []) or not {"locus", "alleles"} <= set(mt.row):
        raise InputError("The rows of the genotypes must be keyed by `locus, alleles`.")

    fields = {"x": hl.or_missing(_passes_filters(mt.FT), x) if "FT" in mt.entry else x}
    if (
        "LA" in mt.entry
        and ("GT" not in mt.entry or hail_internals.uses_field(x, "LGT"))
        and not hail_internals.uses_field(x, "LA")  # `hl.vds.lgt_to_gt` has made the alleles global already
        and x.dtype == hl.tcall
    ):
        fields["LA"] = mt.LA
    if ploidy is not None:
        fields[PLOIDY_FIELD] = ploidy
    # `select_entries` copies every entry. `rename` does not, but would make Hail read all the other fields.
    only_field = next(iter(mt.entry)) if len(mt.entry) == len(fields) == 1 else None
    mt = (
        mt.rename({only_field: "x"})
        if only_field and mt[only_field] is fields["x"]
        else mt.select_entries(**fields)
    )
    mt = mt.select_rows(
        *([] if mt.row_key else ["locus", "alleles"]),
        rsid=mt.rsid if "rsid" in mt.row else hl.missing(hl.tstr),
        passed=_passes_filters(mt.filters) if "filters" in mt.row else True,
        imputation_r2=_get_imputation_r2(mt),
    )
    return mt.select_cols().select_globals()


def list_r2_fields(row: hl.StructExpression) -> list[str]:
    """Return the names of the fields of `row.info` that state the imputation r²."""
    if "info" not in row or not isinstance(row.info.dtype, hl.tstruct):
        return []
    return [
        name for name in IMPUTATION_R2_FIELDS if name in row.info and str(row.info[name].dtype) in _FLOATS
    ]


def _get_imputation_r2(mt: hl.MatrixTable) -> hl.ArrayExpression:
    """Return a row's imputation r²: one value, or one for each alternate allele."""
    values = (mt.info[name] for name in list_r2_fields(mt.row))
    arrays = (
        value.map(hl.float64)
        if isinstance(value.dtype, hl.tarray)
        else hl.or_missing(hl.is_defined(value), [hl.float64(value)])
        for value in values
    )
    return hl.coalesce(*arrays, hl.missing(hl.tarray(hl.tfloat64)))


def _passes_filters(flags: hl.Expression) -> hl.BooleanExpression:
    """Test whether FT or `filters` (a Boolean, a string or a collection of strings) passes. Missing passes."""

    def is_passing(flag: hl.StringExpression) -> hl.BooleanExpression:
        return hl.coalesce(hl.if_else(flag == "PASS", True, flag.matches(PASSING_FILTER_PATTERN)), True)

    if flags.dtype == hl.tbool:
        return hl.coalesce(flags, True)
    return (
        is_passing(flags)
        if flags.dtype == hl.tstr
        else hl.coalesce(hl.all(is_passing, hl.array(flags)), True)
    )


def is_vcf_dosage(x: hl.Expression) -> bool:
    """Whether `x` is the entry field `DS` or its first element, whose range depends on the ploidy."""
    mt = hail_internals.require_matrix_table(x, "x", "entry")
    if "DS" not in mt.entry or str(mt.DS.dtype) not in _FLOATS:
        return False
    return x is mt.DS or is_first_element(x, mt.DS)


def is_hard_call_type(dtype: hl.HailType) -> bool:
    """Whether 2 bits hold an entry of this type."""
    return str(dtype) in ("call", *_INTEGERS)


def is_per_allele_type(dtype: hl.HailType) -> bool:
    """Whether an entry of this type distinguishes the alternate alleles of a multi-allelic site."""
    return dtype == hl.tcall or isinstance(dtype, hl.tarray)


def get_dosage(
    entry: hl.StructExpression, allele: hl.Int32Expression, allele_count: hl.Int32Expression
) -> hl.NumericExpression:
    """Return the dosage of allele index `allele` (−1 for an unobserved allele). A haploid call counts twice."""
    x = entry.x
    if x.dtype == hl.tcall:

        def is_allele(copy_index: hl.Int32Expression | int) -> hl.Int32Expression:
            index = (
                hl.rbind(x[copy_index], lambda i: hl.if_else(i == 0, 0, entry.LA[i]))
                if "LA" in entry
                else x[copy_index]
            )
            return hl.int32(index == allele)

        is_biallelic_diploid = (allele_count == 2) & (allele == 1) & x.is_diploid()
        return (
            hl.case()
            .when(is_biallelic_diploid, x.n_alt_alleles())
            .when(x.ploidy > 0, is_allele(0) + is_allele(x.ploidy - 1))
            .or_missing()
        )

    if isinstance(x.dtype, hl.tarray):
        allele_dosage = hl.case().when(hl.len(x) == hl.max(allele_count - 1, 1), x[hl.max(allele - 1, 0)])
        x = allele_dosage.or_error(
            "an array of dosages needs one for each alternate allele; for GP, use hl.gp_dosage"
        )
    if is_hard_call_type(x.dtype):
        return hl.rbind(x, lambda d: hl.case().when((d >= 0) & (d <= 2), hl.int32(d)).or_error(OUT_OF_RANGE))
    return hl.rbind(
        hl.float64(x),
        lambda d: (
            hl.case()
            .when(hl.is_nan(d), hl.missing(hl.tfloat64))
            .when((d >= -_DOSAGE_TOLERANCE) & (d <= 2 + _DOSAGE_TOLERANCE), d)
            .or_error(OUT_OF_RANGE)
        ),
    )


def pack_entries(
    entries: hl.ArrayExpression,
    allele: hl.Int32Expression,
    allele_count: hl.Int32Expression,
    layout: PackedLayout,
) -> hl.ArrayExpression:
    """Pack a variant's entries into 64-bit words, lowest bits first. A call is its dosage, or `MISSING_CALL`."""
    entries_per_word = 64 // layout.bits

    def encode_entry(entry: hl.StructExpression) -> hl.Int32Expression:
        d = get_dosage(entry, allele, allele_count)
        if layout.bits == 2:
            return hl.coalesce(d, MISSING_CALL)
        return hl.coalesce(hl.int32(d * DOSAGE_UNIT + 0.5), MISSING_DOSAGE)

    def encode_diploid_call(entry: hl.StructExpression) -> hl.Int32Expression:
        x = entry.x
        return hl.if_else(
            hl.is_missing(x),
            MISSING_CALL,
            hl.rbind(
                hl.or_missing(x.ploidy == 2, x.unphased_diploid_gt_index()),
                lambda d: hl.or_missing(d <= 2, d),
            ),
        )

    def pack_word(first: hl.Int32Expression) -> hl.Int64Expression:
        def fold_entries(encoder: Callable[[hl.StructExpression], hl.Int32Expression]) -> hl.Int64Expression:
            last_to_first = hl.range(hl.min(first + entries_per_word, layout.sample_count) - 1, first - 1, -1)
            return hl.fold(
                lambda total, i: (
                    total * 2**layout.bits + hl.rbind(hail_internals.get_element(entries, i), encoder)
                ),
                hl.int64(0),
                last_to_first,
            )

        if entries.dtype.element_type["x"] != hl.tcall:
            return fold_entries(encode_entry)
        # Biallelic diploid calls have a separate loop, short enough for the JVM to keep in registers.
        return hl.coalesce(
            hl.or_missing((allele_count == 2) & (allele == 1), fold_entries(encode_diploid_call)),
            fold_entries(encode_entry),
        )

    return hl.range(0, layout.sample_count, entries_per_word).map(pack_word)
