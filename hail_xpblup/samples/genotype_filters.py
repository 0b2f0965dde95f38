"""Applying lists of sample and variant IDs to genotypes."""

import numpy as np

from ..errors import InputError
from ..genotypes.sources.base import Genotypes
from ..runtime.lazy_hail import hl
from .id_lists import IdList, resolve_sample_list, resolve_variant_list


def filter_genotypes(
    genotypes: Genotypes,
    *,
    keep: IdList | hl.Table | None,
    remove: IdList | hl.Table | None,
    extract: IdList | None,
    exclude: IdList | None,
) -> Genotypes:
    """Return the subset of `genotypes` that the lists select. `open_genotypes` describes them."""
    sample_ids = genotypes.sample_index.ids
    is_selected = np.ones(len(sample_ids), bool)
    if keep is not None:
        is_selected &= sample_ids.isin(resolve_sample_list("keep", keep, sample_ids))
    if remove is not None:
        is_selected &= ~sample_ids.isin(resolve_sample_list("remove", remove, sample_ids))
    if not is_selected.any():
        raise InputError("No samples are left after keep and remove. Check both lists.")
    # Both lists are resolved first, so that `exclude` may name variants that `extract` leaves out.
    variant_lists = [
        (resolve_variant_list(parameter, id_list, genotypes), parameter == "extract")
        for parameter, id_list in (("extract", extract), ("exclude", exclude))
        if id_list is not None
    ]
    genotypes = genotypes.select_samples(np.flatnonzero(is_selected))
    for variant_ids, is_kept in variant_lists:
        genotypes = genotypes.filter_variant_ids(variant_ids, keep=is_kept)
    return genotypes
