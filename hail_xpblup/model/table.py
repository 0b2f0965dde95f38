"""The model: one Table, whichever method fitted it. docs/model.md describes its fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from ..errors import InputError
from ..runtime import conversion, failures, hail_internals, native_table, scratch
from ..runtime.lazy_hail import hl
from ..stats.rare_alleles import mask_frequencies
from ..variants import builtin_genomes, frames, reference_genome

FORMAT_VERSION = 2
MARKER_COLUMN = "is_ancestry_marker"
_LOADING_PREFIX, _LOADINGS_FIELD = "loading_", "ancestry_loadings"
_SCORING_GLOBALS = ("format_version", "liability", "calibration", "variants")
_EXCLUDED_FLOAT_COLUMNS = ["position", "call_rate"]  # of a cohort's variants; they do not become row fields


@dataclass
class Model:
    """A fitted model on the driver."""

    variants: pd.DataFrame  # with `effect` and `allele_frequency`; other floats become row fields too
    class_effects: dict[str, np.ndarray]
    build: hl.ReferenceGenome | None
    metadata: dict[str, Any]  # the globals

    @cached_property
    def sorted_variants(self) -> pd.DataFrame:
        """The variants in the order of the Table's key, so that Hail needs no shuffle."""
        contig_order = {name: i for i, name in enumerate(self.build.contigs)} if self.build else None
        return self.variants.sort_values(
            ["contig", "position", "ref", "alt"],
            key=lambda column: (
                column.map(contig_order) if contig_order and column.name == "contig" else column
            ),
        )

    def to_table(self) -> hl.Table:
        """Return the model as a Table, for which `collect_effects` and `collect_metadata` run no query."""
        hl.current_backend()  # starts Hail if need be, so that the path is in its scratch space
        self.write_table(path := scratch.create_path(".ht"))
        ht = hl.read_table(path)
        _MODELS_BY_TABLE[ht] = self
        return ht

    def write_table(self, path: str) -> None:
        """Write the model's Table to the directory `path`, without Hail."""
        frame = self.sorted_variants
        standard_fields = ["effect", "allele_frequency"]
        extra_fields = frame.select_dtypes("floating").columns.drop(
            [*standard_fields, *_EXCLUDED_FLOAT_COLUMNS], errors="ignore"
        )
        fields: dict[str, native_table.Column] = {
            "locus": native_table.Loci(
                frame["contig"].to_numpy(object),
                frame["position"].to_numpy(int),
                self.build and self.build.name,
            ),
            "alleles": frame[["ref", "alt"]].to_numpy(object),
            "rsid": frame["rsid"].to_numpy(object),
            **{name: frame[name].to_numpy() for name in standard_fields},
            # With one class, its effects are the total.
            "class_effects": {
                name: effects[frame.index] if len(self.class_effects) > 1 else frame["effect"].to_numpy()
                for name, effects in self.class_effects.items()
            },
            **{name: frame[name].to_numpy() for name in extra_fields},
        }
        if has_ancestry(self):
            ancestry = collect_ancestry(self)
            fields[MARKER_COLUMN] = ancestry[MARKER_COLUMN].to_numpy()
            fields[_LOADINGS_FIELD] = ancestry.drop(columns=MARKER_COLUMN).to_numpy(np.int32)
        native_table.write_table(path, fields, len(frame), ["locus", "alleles"], self.metadata)
        if self.build and self.build.name not in builtin_genomes.NAMES:
            description = reference_genome.describe_genome(self.build)
            native_table.write_json(f"{path}/references/{self.build.name}.json.gz", description)


# By the identity of the Table: one that is derived from it, as by a filter, is not a key.
_MODELS_BY_TABLE: WeakKeyDictionary[hl.Table, Model] = WeakKeyDictionary()


def get_fitted_model(model: hl.Table | Model) -> Model | None:
    """Return `model` or the Model that it is the unmodified Table of; None if only Hail can read it."""
    return model if isinstance(model, Model) else _MODELS_BY_TABLE.get(model)


def collect_effects(model: hl.Table | Model) -> pd.DataFrame:
    """Return the variants of `model` in key order, with the columns `effect` and `allele_frequency`."""
    if source := get_fitted_model(model):
        return source.sorted_variants
    assert isinstance(model, hl.Table)
    with hail_internals.translate_hail_errors("reading the model"):
        return conversion.convert_tables_to_pandas([select_effects(model.key_by())])[0]


def select_effects(ht: hl.Table, **extra_fields: hl.Expression) -> hl.Table:
    """Return the unkeyed model `ht` with only the columns of `collect_effects`, and `extra_fields`."""
    frequency = ht.allele_frequency if "allele_frequency" in ht.row else hl.missing(hl.tfloat64)
    return ht.select(
        **frames.get_variant_columns(ht),
        effect=hl.float64(ht.effect),
        allele_frequency=hl.float64(frequency),
        **extra_fields,
    )


def get_loading_columns(component_count: int) -> list[str]:
    return [f"{_LOADING_PREFIX}{index + 1}" for index in range(component_count)]


def has_ancestry(model: hl.Table | Model) -> bool:
    """Return whether `model` has the ancestry markers and loadings that its calibration needs."""
    if isinstance(model, Model):
        return MARKER_COLUMN in model.variants
    return "calibration" in model.globals and {MARKER_COLUMN, _LOADINGS_FIELD} <= set(model.row)


def collect_ancestry(model: hl.Table | Model) -> pd.DataFrame:
    """Return `MARKER_COLUMN` and the integer loadings of each row of `collect_effects`. Requires `has_ancestry`."""
    if source := get_fitted_model(model):
        return source.sorted_variants.filter(regex=f"^({MARKER_COLUMN}|{_LOADING_PREFIX})").reset_index(
            drop=True
        )
    assert isinstance(model, hl.Table)
    return collect_ancestries([model])[0]


def collect_ancestries(models: Sequence[hl.Table]) -> list[pd.DataFrame]:
    """Return `collect_ancestry` of each of `models`, in shared queries."""
    variances = [model.index_globals().calibration.ancestry.component_variances for model in models]
    with hail_internals.translate_hail_errors("reading the model"):
        counts = hl.eval(hl.tuple(list(map(hl.len, variances))))
        names, tables = get_loading_columns(max(counts)), []
        for model, count in zip(models, counts, strict=True):
            ht = model.key_by()
            loadings = {name: ht[_LOADINGS_FIELD][k] if k < count else 0 for k, name in enumerate(names)}
            tables.append(ht.select(MARKER_COLUMN, **loadings))
        results = conversion.convert_tables_to_pandas(tables)
    dtypes = {MARKER_COLUMN: bool, **dict.fromkeys(names, np.int16)}
    return [
        frame.fillna(0).astype(dtypes).drop(columns=names[count:])
        for frame, count in zip(results, counts, strict=True)
    ]


def collect_metadata(model: hl.Table | Model) -> dict[str, Any]:
    """Return the globals of a fitted `model`; or {} for an imported score, whose globals describe only its file."""
    if source := get_fitted_model(model):
        return source.metadata
    assert isinstance(model, hl.Table)
    return convert_structs(hl.eval(model.globals)) if "method" in model.globals else {}


def convert_structs(value: Any) -> Any:
    """Return the result of `hl.eval` or `collect` with a dict for each Struct, at any depth."""
    if isinstance(value, Mapping):  # not `value.items()`: a Struct's field named `items` hides the method
        return {name: convert_structs(value[name]) for name in value}
    return [convert_structs(item) for item in value] if isinstance(value, list) else value


def mask_rare_alleles(variants: pd.DataFrame, sample_count: int) -> pd.DataFrame:
    """Return fitted `variants` with frequencies, from `sample_count` samples, that a model may store."""
    frequency, effect = (variants[name].to_numpy() for name in ("allele_frequency", "effect"))
    return variants.assign(allele_frequency=mask_frequencies(frequency, effect, sample_count))


def check_models(models: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Raise InputError unless each of `models`, by name, is a model Table of a supported format.

    Return the globals of each that scoring needs, from one query.
    """
    selected = []
    for name, model in models.items():
        if not isinstance(model, hl.Table) or not {"effect", "alleles"} <= set(model.row):
            raise InputError(
                f"{name} must be a Table with `alleles` and `effect`: a fit's result, hl.read_table of one, or "
                "xp.import_scoring_file of a scoring file."
            )
        field_names = [field for field in _SCORING_GLOBALS if field in model.globals]
        selected.append(model.index_globals().select(*field_names) if field_names else hl.struct())
    with hail_internals.translate_hail_errors(f"reading {', '.join(models)}", failures.DAMAGED_FILE_HINT):
        results = convert_structs(list(hl.eval(hl.tuple(selected))))
    for name, global_fields in zip(models, results, strict=True):
        if global_fields.get("format_version", 0) > FORMAT_VERSION:
            raise InputError(
                f"{name} was written by a newer hail-xpblup. Upgrade this one, or use its effects.tsv."
            )
    return results
