"""Variants on the driver: a pandas frame with `contig`, `position`, `ref`, `alt` and `rsid`.

Any of the five may be missing. For statistics and scores `alt` is the effect allele and `ref` the other.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import polars as pl

from ..errors import InputError
from ..runtime import conversion, hail_internals
from ..runtime.lazy_hail import hl
from . import reference_genome

COLUMNS = ["contig", "position", "ref", "alt", "rsid"]
DTYPES: dict[str, type | str] = {**dict.fromkeys(COLUMNS, object), "position": "float64"}
MAX_VARIANTS = 20_000_000  # in one frame; a few hundred bytes each
CONTIG_OFFSET = 2.0**32


def get_variant_columns(ht: hl.Table) -> dict[str, hl.Expression]:
    """Return an expression for each of `COLUMNS`, from whichever of `locus`, `alleles` and `rsid` `ht` has."""
    if "locus" not in ht.row and "rsid" not in ht.row:
        raise InputError(
            "The Table does not say which variant a row is: it needs a `locus` or an `rsid` field."
        )
    missing = hl.missing(hl.tstr)
    columns = {
        "contig": missing,
        "position": hl.missing(hl.tint32),
        "ref": missing,
        "alt": missing,
        "rsid": missing,
    }
    if "locus" in ht.row:
        columns.update(contig=ht.locus.contig, position=ht.locus.position)
    if "alleles" in ht.row:
        # A statistic of a multi-allelic row is for no allele in particular.
        columns.update(ref=ht.alleles[0], alt=hl.or_missing(hl.len(ht.alleles) == 2, ht.alleles[1]))
    if "rsid" in ht.row:
        columns.update(rsid=hl.str(ht.rsid))
    return columns


def collect_variants(ht: hl.Table, **extra_fields: hl.Expression) -> pd.DataFrame:
    """Collect the variant frame of `ht`, with a further column for each of `extra_fields`."""
    return conversion.convert_to_pandas(ht, **get_variant_columns(ht), **extra_fields)


def convert_from_polars(frame: pl.DataFrame) -> pd.DataFrame:
    """Return `frame` in pandas. Strings have the dtype object, and a missing one is None. An Enum is categorical."""

    def convert_column(column: pl.Series) -> pd.Series:
        if isinstance(column.dtype, pl.Enum):
            codes = column.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
            return pd.Series(pd.Categorical.from_codes(codes, column.dtype.categories.to_list()))
        array = column.to_numpy(writable=True)
        return pd.Series(array, dtype=array.dtype, copy=False)

    return pd.DataFrame({column.name: convert_column(column) for column in frame.iter_columns()}, copy=False)


def create_from_ids(ids: Iterable[str]) -> pd.DataFrame:
    """Return a variant frame that has only `rsid`."""
    frame = pd.DataFrame({"rsid": pd.Series(list(ids), dtype=object)})
    return frame.assign(contig=None, position=np.nan, ref=None, alt=None)[COLUMNS]


def concatenate_variants(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the variant frames `parts`, keeping only `COLUMNS`; no `parts` give an empty frame."""
    return pd.DataFrame(
        {name: np.concatenate([part[name] for part in [create_from_ids([]), *parts]]) for name in COLUMNS}
    )


def check_variant_count(count: int, subject: str, hint: str, limit: int | None = None) -> None:
    """Raise InputError if `count` exceeds `limit`, by default `MAX_VARIANTS`."""
    if count > (limit := limit or MAX_VARIANTS):
        raise InputError(f"{subject} has {count:,} variants, and the limit is {limit:,}. {hint}")


def list_contigs(frame: pd.DataFrame) -> set[str]:
    return {contig for contig in set(frame["contig"].to_numpy(object).tolist()) if isinstance(contig, str)}


def get_max_positions(frame: pd.DataFrame) -> dict[str, int]:
    return frame.groupby("contig")["position"].max().dropna().astype(int).to_dict()


def compute_genomic_positions(frame: pd.DataFrame) -> np.ndarray:
    """Return float64 positions along the genome, with `CONTIG_OFFSET` between contigs in order of appearance."""
    return pd.factorize(frame["contig"])[0] * CONTIG_OFFSET + frame["position"].to_numpy()


def format_variant_labels(frame: pd.DataFrame) -> pd.Series:
    """Return "contig:position:ref:alt" for each row, as `make_label_expression` computes it in Hail."""
    return frame["contig"].str.cat(
        [frame["position"].astype(int).astype(str), frame["ref"], frame["alt"]], ":"
    )


def make_label_expression(
    locus: hl.Expression, ref: hl.StringExpression, alt: hl.StringExpression
) -> hl.StringExpression:
    return hl.delimit([locus.contig, hl.str(locus.position), ref, alt], ":")


def annotate_variant_index(mt: hl.MatrixTable, frame: pd.DataFrame) -> hl.MatrixTable:
    """Filter `mt` to the rows that are in `frame`, and add their index in `frame` as the field `number`.

    Both must have `COLUMNS` and `reason`. A million string labels would be slow to send and to sort, so each
    variant has a numeric key: its position, plus a code for its combination of contig, alleles and reason.
    """
    if frame.empty:
        return mt.filter_rows(False).annotate_rows(number=0)
    codes, combinations = pd.factorize(
        frame["contig"].str.cat([frame["ref"], frame["alt"], frame["reason"]], ":", na_rep="")
    )
    # The keys are floats, which are exact for up to 2²² combinations.
    check_variant_count(
        len(combinations), "The list of distinct alleles", "Score the model in parts.", limit=2**22
    )
    keys = codes * 2.0**31 + frame["position"].to_numpy()
    order = np.argsort(keys)
    sorted_keys = hail_internals.make_vector_literal(keys[order])
    mt = mt.annotate_globals(keys=hl.range(len(keys)).map(lambda i: sorted_keys[i]))
    code_by_combination = hl.literal(dict(zip(combinations, range(len(combinations)), strict=True)))
    combination = hl.delimit([mt.contig, mt.ref, mt.alt, hl.coalesce(mt.reason, "")], ":")
    key = code_by_combination.get(combination) * 2.0**31 + mt.position

    def look_up_index(key: hl.Float64Expression) -> hl.Int32Expression:
        index = hl.min(hl.binary_search(mt.keys, key), len(keys) - 1)
        return hl.or_missing(
            mt.keys[index] == key, hail_internals.make_vector_literal(order.astype(np.int32))[index]
        )

    mt = mt.annotate_rows(number=hl.rbind(key, look_up_index))
    return mt.filter_rows(hl.is_defined(mt.number))


def make_locus(
    contig: hl.StringExpression, position: hl.Int32Expression, build: hl.ReferenceGenome | None
) -> hl.Expression:
    """Return a locus on `build` or, if `build` is None, a struct of `contig` and `position`."""
    return hl.locus(contig, position, build) if build else hl.struct(contig=contig, position=position)


def lift_over(ht: hl.Table, target: hl.ReferenceGenome | None, chain_file: str | None) -> hl.Table:
    """Lift the unkeyed `ht` over to `target`, if there is a `chain_file` or Hail has one registered."""
    source = reference_genome.get_locus_genome(ht.locus) if "locus" in ht.row else None
    if source is None or target is None:
        if chain_file and "locus" in ht.row:  # a Table without positions is matched by ID
            raise InputError(
                "A chain file needs the builds of both files. State them with reference_genome "
                "(--reference-genome, --sumstats-genome)."
            )
        return ht
    if source.name == target.name:
        return ht
    if chain_file:
        reference_genome.register_chain_file(source, target, chain_file)
    elif not source.has_liftover(target):
        return ht
    lifted = hl.liftover(ht.locus, target, include_strand=True)
    if "alleles" not in ht.row:
        return ht.annotate(locus=lifted.result)
    # On the opposite strand an indel has another anchor base, so only its ID can still match it.
    is_negative_strand = hl.coalesce(lifted.is_negative_strand, False)
    single_bases = ht.alleles.all(lambda allele: hl.is_missing(allele) | allele.matches("^[ACGT]$"))
    return ht.annotate(
        locus=hl.or_missing(~is_negative_strand | single_bases, lifted.result),
        alleles=hl.if_else(
            is_negative_strand & single_bases, ht.alleles.map(hl.reverse_complement), ht.alleles
        ),
    )
