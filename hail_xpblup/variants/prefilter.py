"""Row filters that reduce a large list of variants before it is collected, without the shuffle of a join."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import TypeAlias, TypeVar

import numpy as np
import pandas as pd
import polars as pl

from ..runtime.hail_internals import make_vector_literal, shift_right
from ..runtime.lazy_hail import hl
from . import reference_genome

_Positions = TypeVar("_Positions", np.ndarray, hl.Expression)
VariantRow: TypeAlias = Mapping[str, hl.Expression]  # with `contig`, `position` and `rsid`

_MULTIPLIERS = (0x1E3779B97F4A7C15, 0x42B2AE3D27D4EB4F, 0x165667B19E3779F9)  # odd, with well-mixed bits
_RSID_PATTERN = "^[rR][sS][0-9]{1,12}$"
_MAX_INTERVAL_SITES = 100_000  # with more sites, no partition could be skipped
# By the spellings of the contigs 1 to 22, such as "1", "chr01" and "CHR1".
_CONTIG_OFFSETS = {
    prefix + str(number).zfill(width): number << 32
    for prefix in ("", *map("".join, product("cC", "hH", "rR")))
    for width in (1, 2, 3)
    for number in range(1, 23)
}


def encode_sites(frame: pd.DataFrame) -> pd.Series:
    """Return a float64 key of each row's contig and position, or NaN without a position.

    Rows at one site have the same key in any spelling of the contig. Contigs other than 1 to 22 share their keys.
    """
    return frame["position"] + frame["contig"].map(_CONTIG_OFFSETS).astype(float).fillna(0)


def make_polars_site_key() -> pl.Expr:
    """Return the keys of `encode_sites` as Int64, from the columns `contig` and `position`."""
    offset = pl.col("contig").replace_strict(_CONTIG_OFFSETS, default=0, return_dtype=pl.Int64)
    return offset + pl.col("position")


def _make_site_key(row: VariantRow) -> hl.Int64Expression:
    offsets = hl.literal(_CONTIG_OFFSETS, hl.tdict(hl.tstr, hl.tint64))
    return offsets.get(row["contig"], hl.int64(0)) + row["position"]


def make_bloom_filter(frame: pd.DataFrame, row: VariantRow) -> hl.BooleanExpression:
    """Return a Bloom filter: true if `row` has a site or an ID of `frame`, and for under 1% of other rows."""
    ids, rsid = frame["rsid"].dropna(), row["rsid"]
    is_rs = ids.str.match(_RSID_PATTERN).to_numpy(bool)
    keys = np.concatenate(
        [encode_sites(frame).dropna().to_numpy(np.int64), -ids[is_rs].str[2:].to_numpy(np.int64)]
    )
    hash_bit_count = int(np.log2(len(keys) + 2)) + 5
    bits = np.zeros(2**hash_bit_count, bool)
    for multiplier in _MULTIPLIERS:
        bits[(keys * multiplier).view(np.uint64) >> np.uint64(64 - hash_bit_count)] = True
    words = make_vector_literal(np.packbits(bits, bitorder="little").view("<i8"))

    def contains_key(key: hl.Int64Expression) -> hl.BooleanExpression:
        def is_set(bit: hl.Int64Expression) -> hl.BooleanExpression:
            return hl.bit_and(shift_right(words[shift_right(bit, 6)], hl.bit_and(bit, 63)), 1) == 1

        hashes = (
            hl.bit_and(shift_right(key * hl.int64(m), 64 - hash_bit_count), 2**hash_bit_count - 1)
            for m in _MULTIPLIERS
        )
        return hl.coalesce(hl.all(*(hl.rbind(bit, is_set) for bit in hashes)), False)

    by_id = hl.rbind(-hl.parse_int64(rsid[2:]), contains_key)
    if not is_rs.all():
        by_id |= make_set_literal(ids[~is_rs]).contains(rsid)
    return hl.rbind(_make_site_key(row), contains_key) | by_id


def make_exact_filter(frame: pd.DataFrame, row: VariantRow) -> hl.BooleanExpression:
    """Return `make_bloom_filter` without its false positives. It is slower to serialize."""
    keys = hl.literal(set(encode_sites(frame).dropna().astype(int)), hl.tset(hl.tint64))
    return keys.contains(_make_site_key(row)) | make_set_literal(frame["rsid"].dropna()).contains(row["rsid"])


def make_set_literal(texts: Iterable[str]) -> hl.SetExpression:
    """Return a set literal of `texts`. Hail would sort `hl.set` of an array again for every row."""
    return hl.literal(set(texts), hl.tset(hl.tstr))


def is_kept_by_thinning(position: _Positions, fraction: float | hl.Float64Expression) -> _Positions:
    """Return True for an evenly spread `fraction` of all positions.

    Multiples of the golden ratio are equidistributed modulo 1, whatever the spacing of the variants.
    """
    return position * 0.6180339887498949 % 1.0 < fraction


def list_valid_loci(frame: pd.DataFrame, build: hl.ReferenceGenome) -> pd.DataFrame:
    """Return the distinct sites of `frame` that are valid on `build`, with the contig names of `build`."""
    sites = frame[["contig", "position"]].dropna()
    sites = sites.assign(
        contig=sites["contig"].map(reference_genome.map_contig_names(sites["contig"].unique(), build))
    )
    is_in_range = (sites["position"] >= 1) & (sites["position"] <= sites["contig"].map(build.lengths))
    return sites[is_in_range].astype({"position": int}).drop_duplicates()


def make_site_intervals(frame: pd.DataFrame, mt: hl.MatrixTable) -> list[hl.Interval]:
    """Return intervals around the sites of `frame` for partition pruning of `mt`; empty if not applicable.

    Each costs an index lookup, so there are about as many as partitions, split at the widest gaps.
    """
    build = reference_genome.get_locus_genome(mt.locus)
    if build is None or not mt.row_key or len(frame) > _MAX_INTERVAL_SITES:
        return []
    sites = list_valid_loci(frame, build).sort_values(["contig", "position"])
    gaps = sites.groupby("contig")["position"].diff().fillna(np.inf)
    starts = np.isinf(gaps) | (gaps.rank(method="first", ascending=False) <= 32 + mt.n_partitions())
    spans = sites.assign(span=starts.cumsum()).groupby(["contig", "span"])["position"].agg(["min", "max"])
    return [
        hl.Interval(hl.Locus(contig, first, build), hl.Locus(contig, last, build), True, True)
        for (contig, _), first, last in spans.itertuples()
    ]
