"""The third alleles of multi-allelic sites.

A biallelic variant's dosage counts its alternate allele, so 2 − dosage counts the reference allele together
with every other alternate allele of the site. Those must be subtracted from a count of the reference allele.
"""

import numpy as np
import pandas as pd

from . import allele_encoding
from .allele_encoding import UNKNOWN


def find_third_alleles(variants: pd.DataFrame, rows: np.ndarray, counts_ref: np.ndarray) -> pd.DataFrame:
    """Find the variants that hold the other alleles at the sites of `variants.iloc[rows]`.

    The counted allele of each row is its `ref` where `counts_ref`, and else its `alt`. The optional column
    `record` has the same value for the variants of one multi-allelic record at a position, and those always
    exclude each other. Separate rows do if they share the counted allele, and are both substitutions or both
    indels: an insertion or a deletion keeps the base of a SNP at its position.

    Returns one row for each pair: `index` into `rows`, the `row` of `variants`, whether the third allele
    `is_ref` there (PLINK 1 puts the major allele there), and a `weight`, which sums to 1 over repeated rows.
    """
    position = variants["position"].fillna(0).to_numpy()
    if "reason" in variants:  # the calls of these rows are not reliable, or do not tell the alleles apart
        position = np.where(variants["reason"].isin(["failed_filters", "multiallelic_dosage"]), 0, position)
    site = pd.factorize(variants["contig"])[0] << 32 | position.astype(np.int64)
    is_candidate = allele_encoding.flag_repeats(site) & (position > 0)
    indices = np.flatnonzero(is_candidate[rows])
    candidate_rows = np.flatnonzero(pd.Series(site).isin(site[rows[indices]]))
    candidates = variants.iloc[candidate_rows]
    (encoded,), alleles = allele_encoding.encode_variants([candidates], human=False)
    loci = candidates.groupby(["contig", "position"], sort=False, dropna=False).ngroup().to_numpy()
    records = pd.factorize(candidates["record"])[0] if "record" in variants else np.full(len(loci), UNKNOWN)
    is_indel = (alleles.length[encoded.ref] != alleles.length[encoded.alt]) & (encoded.alt != UNKNOWN)

    local_rows = np.searchsorted(candidate_rows, rows[indices])
    pair, second = allele_encoding.find_equal_pairs(loci[local_rows], loci)
    first, index = local_rows[pair], indices[pair]
    identity = allele_encoding.find_first_occurrences(encoded, alleles)
    counted = np.where(counts_ref[index], encoded.ref[first], encoded.alt[first])
    is_same_record = (records[first] == records[second]) & (records[first] != UNKNOWN) & counts_ref[index]
    is_comparable = (encoded.site[first] == encoded.site[second]) & (is_indel[first] == is_indel[second])
    shares_ref = is_comparable & (encoded.ref[second] == counted) & (counts_ref[index] | ~is_indel[first])
    shares_alt = is_comparable & (encoded.alt[second] == counted) & counts_ref[index] & ~is_indel[first]
    is_third = (
        (is_same_record | shares_ref | shares_alt)
        & (identity[first] != identity[second])
        & (encoded.alt[second] != UNKNOWN)
        & (encoded.ref[second] != UNKNOWN)
    )
    pairs = pd.DataFrame(
        {
            "index": index,
            "row": candidate_rows[second],
            "is_ref": shares_alt & ~is_same_record,
            "identity": identity[second],
        }
    )[is_third]
    copy_counts = pairs.groupby(["index", "identity"])["row"].transform("size")
    return pairs.drop(columns="identity").assign(weight=1 / copy_counts)
