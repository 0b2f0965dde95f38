"""Membership of a GWAS class as a row field of a MatrixTable."""

import logging

from ..runtime import hail_internals, spark
from ..runtime.conversion import convert_to_expression
from ..runtime.lazy_hail import hl
from . import frames, prefilter, reference_genome
from .classes import GwasClass, describe_membership, summarize_membership

logger = logging.getLogger(__name__)

# Rows collected in addition to those that pass the threshold, to check the overlap and the strand of the two files:
# about this many times 1 + ln(rows / this many).
_OVERLAP_ROW_COUNT = 16_000
_LOCAL_PARTITION_COUNT = 16


def annotate_class_membership(mt: hl.MatrixTable, rule: GwasClass) -> hl.MatrixTable:
    """Add the row field `xp.c1` and the global `xp_classes`."""
    build = reference_genome.get_locus_genome(mt.locus)
    ht = _select_candidates(hail_internals.get_rows_table(mt).key_by(), rule)
    ht = ht.annotate(alt=ht.alleles[1:]).explode("alt")
    with hail_internals.translate_hail_errors("reading the variants"):
        variants = frames.collect_variants(ht.annotate(alleles=[ht.alleles[0], ht.alt]))
    membership = rule.match_variants(variants, build)
    logger.info(summarize_membership("c1", membership))

    metadata = describe_membership(membership)
    del metadata["listed"]  # only a subset of the other variants was matched
    marked = prefilter.make_set_literal(
        frames.format_variant_labels(variants.iloc[membership.variant_indices])
    )
    is_marked = mt.alleles[1:].any(
        lambda alt: marked.contains(frames.make_label_expression(mt.locus, mt.alleles[0], alt))
    )
    return mt.annotate_rows(xp=hl.struct(c1=is_marked)).annotate_globals(
        xp_classes=convert_to_expression({"c1": metadata})
    )


def _select_candidates(ht: hl.Table, rule: GwasClass) -> hl.Table:
    """Keep the rows of `ht` that may pass `rule`, and a sample of the others, without counting them first.

    The sample thins out along each partition, so that its size grows only with the logarithm of the row count.
    """
    ht, passing = spark.coalesce_if_local(ht), rule.collect_variants()
    quota = _OVERLAP_ROW_COUNT / (ht.n_partitions() or 1 if spark.is_cluster() else _LOCAL_PARTITION_COUNT)
    ht = ht.select(
        *(name for name in ("locus", "alleles", "rsid") if name in ht.row),
        may_pass=prefilter.make_bloom_filter(passing, frames.get_variant_columns(ht)),
    )
    return hail_internals.filter_by_partition_index(
        ht, lambda row, index: row.may_pass | prefilter.is_kept_by_thinning(index, quota / (index + 1))
    )
