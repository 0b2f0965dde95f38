"""Options of `fit` that name a trait or a GWAS, as in --sumstats ldl:eur=FILE and --prevalence t2d=0.1."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ..errors import InputError
from . import parsing

T = TypeVar("T")

DEFAULT_NAME = "c1"


class Label(NamedTuple):
    """The name of a GWAS, class or LD reference, and its trait; "" stands for all traits."""

    trait: str
    name: str

    def list_scopes(self) -> list[str]:
        """Return the scopes that select this label, the most specific first."""
        return [f"{self.trait}:{self.name}", self.trait, self.name, ""] if self.trait else [self.name, ""]


@dataclass(frozen=True)
class GwasSource:
    """The arguments of `import_sumstats`."""

    path: str
    build: str | None
    columns: tuple[tuple[str, str | None], ...]
    population: str | None


def resolve_labeled_paths(
    values: Sequence[str] | None, description: str, traits: Collection[str], suffixes: Sequence[str] = ("",)
) -> dict[Label, str]:
    """Return URIs by label, from `values` of the forms FILE, NAME=FILE, TRAIT=FILE and TRAIT:NAME=FILE."""
    paths: dict[Label, str] = {}
    for value in values or []:
        scope, _, path = value.partition("=")
        trait, _, name = scope.rpartition(":")
        if not path or os.path.exists(value) or not (scope in traits or name.isidentifier()):
            label, path = Label("", DEFAULT_NAME), value
        else:
            label = Label(scope, DEFAULT_NAME) if scope in traits else Label(trait, name)
        if label.trait and label.trait not in traits:
            raise InputError(f"{scope!r} names the trait {label.trait!r}. Add --trait {label.trait}.")
        check_new_label(label, paths)
        paths[label] = parsing.resolve_path(path, description, suffixes)
    return paths


def resolve_reference_paths(values: Sequence[str] | None, traits: Collection[str]) -> dict[Label, str]:
    """Return the URIs of --ld-reference. Each belongs to a GWAS name or to a trait, and not to both."""
    paths = resolve_labeled_paths(values, "LD reference", traits, parsing.GENOTYPE_SUFFIXES)
    if any(label.trait and label.name != DEFAULT_NAME for label in paths):
        raise InputError(
            "--ld-reference takes NAME=PATH, which serves that GWAS of every trait. If two traits need "
            "different references, give their GWAS different names."
        )
    return paths


def check_trait_coverage(labels: Collection[Label], traits: Collection[str]) -> None:
    """Raise InputError if the GWAS with `labels` leave some of `traits` without any."""
    covered = {label.trait for label in labels}
    if covered and "" not in covered and (uncovered := [trait for trait in traits if trait not in covered]):
        raise InputError(
            f"The trait {uncovered[0]!r} has no GWAS. Add --sumstats {uncovered[0]}=FILE, or fit it apart."
        )


def check_new_label(label: Label, labels: Collection[Label]) -> None:
    """Raise InputError if some trait would have both `label` and one of `labels` under the same name."""
    for other in labels:
        if other.name == label.name and (other.trait == label.trait or not (other.trait and label.trait)):
            cause = "have no name" if label.name == DEFAULT_NAME else f"have the name {label.name}"
            raise InputError(
                f"Two files {cause}. Give each its own, as in eur=FILE; for the files of one data set, give a "
                "quoted pattern with * or {chrom}."
            )


def nest_by_trait(
    values: Mapping[Label, T], traits: Collection[str]
) -> dict[str, T] | dict[str, dict[str, T]]:
    """Return `values` by name or, if any belongs to one trait, by trait and then by name."""
    if not any(label.trait for label in values):
        return {label.name: value for label, value in values.items()}
    return {
        trait: {label.name: value for label, value in values.items() if label.trait in ("", trait)}
        for trait in traits
    }


def assign_values(option: str, values: Sequence[str] | None, labels: Collection[Label]) -> dict[Label, str]:
    """Return the most specific of `values`, each VALUE or SCOPE=VALUE, for each of `labels` that has one."""
    by_scope: dict[str, str] = {}
    for text in values or []:
        scope, _, value = text.rpartition("=")
        _check_scope(option, scope, labels)
        if scope in by_scope:
            raise InputError(f"{option} was given twice for {scope or 'all inputs'}. Give it once.")
        by_scope[scope] = value
    return {
        label: by_scope[scopes[0]]
        for label in labels
        if (scopes := [scope for scope in label.list_scopes() if scope in by_scope])
    }


def resolve_gwas_sources(
    paths: Mapping[Label, str],
    builds: Sequence[str] | None,
    columns: Sequence[str] | None,
    populations: Sequence[str] | None,
) -> dict[Label, GwasSource]:
    """Combine each of `paths` with the values of --sumstats-genome, --column and --population that apply to it."""
    pairs_by_scope: dict[str, list[str]] = {}
    for text in columns or []:
        scope = text.partition("=")[0].rpartition(":")[0]
        _check_scope("--column", scope, paths)
        pairs_by_scope.setdefault(scope, []).append(text.removeprefix(f"{scope}:"))
    build_by_label = assign_values("--sumstats-genome", builds, paths)
    population_by_label = assign_values("--population", populations, paths)
    sources = {}
    for label, path in paths.items():
        roles: dict[str, str | None] = {}
        for scope in reversed(label.list_scopes()):
            roles |= parsing.parse_columns(pairs_by_scope.get(scope))
        sources[label] = GwasSource(
            path, build_by_label.get(label), tuple(roles.items()), population_by_label.get(label)
        )
    return sources


def parse_prevalences(
    values: Sequence[str] | None, traits: Sequence[str]
) -> float | dict[str, float | None] | None:
    """Return the argument `prevalence`: one number, or a dict with None for each trait that has no value."""
    labels = [Label("", trait) for trait in traits or [""]]
    texts = assign_values("--prevalence", values, labels)
    try:
        prevalences = {label.name: float(texts[label]) if label in texts else None for label in labels}
    except ValueError:
        raise InputError(
            f"--prevalence takes a fraction, such as 0.15, or TRAIT=FRACTION, not {' '.join(values or [])!r}."
        ) from None
    return prevalences if len(labels) > 1 else prevalences[labels[0].name]


def _check_scope(option: str, scope: str, labels: Collection[Label]) -> None:
    """Raise InputError unless `scope`, from a value of `option`, is empty or selects one of `labels`."""
    scopes = {each for label in labels for each in label.list_scopes() if each}
    if scope and scope not in scopes:
        hint = f"Use one of {', '.join(sorted(scopes))}" if scopes else "Leave the name out"
        raise InputError(f"{option} names {scope!r}, which no other option defines. {hint}.")
