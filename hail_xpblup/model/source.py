"""A model's variants and globals on the driver, from a Table, a parsed scoring file or a model directory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeAlias

import pandas as pd
import polars as pl

from ..runtime import conversion, hail_internals
from ..runtime.lazy_hail import hl
from ..variants import frames, parsed_variants, reference_genome
from ..variants.parsed_variants import ParsedVariants
from .directory import StoredModel
from .table import (
    Model,
    check_models,
    collect_ancestries,
    collect_ancestry,
    collect_effects,
    get_fitted_model,
    has_ancestry,
    select_effects,
)

GENETIC_MODELS = ["additive", "dominant", "recessive"]

ModelInput: TypeAlias = hl.Table | ParsedVariants | StoredModel | Model


@dataclass
class CollectedModel:
    variants: pd.DataFrame  # with `effect`, `allele_frequency` and `term`, the row's genetic model
    build: hl.ReferenceGenome | None
    is_fitted: bool  # else a scoring file, which has no reference allele
    global_fields: dict[str, Any]  # at least those that scoring needs
    load_ancestry: Callable[[], pd.DataFrame] | None = None  # `collect_ancestry`, if the model is calibrated


def collect_model(
    model: ModelInput, name: str, target: hl.ReferenceGenome | None, chain_file: str | None
) -> CollectedModel:
    return collect_models({name: model}, target, chain_file)[name]


def collect_models(
    models: Mapping[str, ModelInput], target: hl.ReferenceGenome | None, chain_file: str | None
) -> dict[str, CollectedModel]:
    """Collect `models`, lifted over to the build `target`. Hail runs only for a Table's query or a liftover."""
    collected, tables = {}, {}
    for name, model in models.items():
        if result := _collect_without_hail(model, target, chain_file):
            collected[name] = result
        else:
            tables[name] = (
                model.to_table() if isinstance(model, ParsedVariants | StoredModel | Model) else model
            )
    if tables:
        collected |= _collect_tables(tables, target, chain_file)
    return {name: collected[name] for name in models}


def _collect_without_hail(
    model: ModelInput, target: hl.ReferenceGenome | None, chain_file: str | None
) -> CollectedModel | None:
    """Return None unless the rows of `model` are on the driver, and need no liftover."""
    fitted = get_fitted_model(model) if isinstance(model, Model | hl.Table) else None
    if fitted and not parsed_variants.needs_liftover(fitted.build, target, chain_file):
        variants = collect_effects(fitted)[[*frames.COLUMNS, "effect", "allele_frequency"]]
        return CollectedModel(
            variants.reset_index(drop=True).assign(term="additive"),
            fitted.build,
            True,
            fitted.metadata,
            partial(collect_ancestry, fitted) if has_ancestry(fitted) else None,
        )
    parsed = model.effects if isinstance(model, StoredModel) else parsed_variants.get_parsed_variants(model)
    if (
        parsed is None
        or "effect" not in parsed.rows.collect_schema()
        or parsed.needs_liftover(target, chain_file)
    ):
        return None
    variants = parsed_variants.collect_rows(
        parsed.rows,
        effect=pl.col("effect"),
        allele_frequency=pl.col("allele_frequency"),
        term=pl.col("genetic_model").cast(pl.Enum(GENETIC_MODELS), strict=False),
    )
    if isinstance(model, StoredModel):
        load_ancestry = partial(model.read_ancestry, variants) if "calibration" in model.metadata else None
        return CollectedModel(variants, parsed.build, True, model.metadata, load_ancestry)
    return CollectedModel(variants, parsed.build, False, {})


def _collect_tables(
    models: Mapping[str, hl.Table], target: hl.ReferenceGenome | None, chain_file: str | None
) -> dict[str, CollectedModel]:
    """Check `models`, and collect them through Hail in shared queries."""
    all_globals = check_models(models)
    tables = [frames.lift_over(model.key_by(), target, chain_file) for model in models.values()]
    has_terms = any("genetic_model" in ht.row for ht in tables)
    selected = [
        select_effects(ht, term=ht.row.get("genetic_model", "additive")) if has_terms else select_effects(ht)
        for ht in tables
    ]
    with hail_internals.translate_hail_errors(f"reading {', '.join(models)}"):
        all_variants = conversion.convert_tables_to_pandas(selected)
    calibrated = {name: model for name, model in models.items() if has_ancestry(model)}

    @cache
    def load_ancestries() -> dict[str, pd.DataFrame]:
        return dict(zip(calibrated, collect_ancestries(list(calibrated.values())), strict=True))

    def load_ancestry(name: str) -> pd.DataFrame:
        return load_ancestries()[name]

    return {
        name: CollectedModel(
            variants if has_terms else variants.assign(term="additive"),
            reference_genome.get_locus_genome(ht.locus) if "locus" in ht.row else None,
            "genetic_model" not in ht.row,
            global_fields,
            partial(load_ancestry, name) if name in calibrated else None,
        )
        for name, ht, variants, global_fields in zip(models, tables, all_variants, all_globals, strict=True)
    }
