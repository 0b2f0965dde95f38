"""The options of `fit` that name a trait or a GWAS."""

import pytest

from hail_xpblup import InputError
from hail_xpblup.cli import scoped_options
from hail_xpblup.cli.scoped_options import Label

TRAITS = ["LDL-C", "t2d"]


def resolve_paths(*values):
    return scoped_options.resolve_labeled_paths(values, "summary statistics", TRAITS)


def test_nest_by_trait_gives_shared_gwas_to_every_trait():
    paths = resolve_paths("LDL-C:eur=hdfs://a", "t2d:eur=hdfs://b", "t2d=hdfs://c", "bmi=hdfs://x/chr=1/d")
    assert scoped_options.nest_by_trait(paths, TRAITS) == {
        "LDL-C": {"eur": "hdfs://a", "bmi": "hdfs://x/chr=1/d"},
        "t2d": {"eur": "hdfs://b", "c1": "hdfs://c", "bmi": "hdfs://x/chr=1/d"},
    }
    assert resolve_paths("hdfs://x/chr=1/d") == {Label("", "c1"): "hdfs://x/chr=1/d"}


def test_resolve_gwas_sources_prefers_most_specific_scope():
    sources = scoped_options.resolve_gwas_sources(
        resolve_paths("LDL-C:eur=hdfs://a", "t2d:eur=hdfs://b", "t2d:afr=hdfs://c"),
        builds=["GRCh38", "t2d=GRCh37", "t2d:afr=none"],
        columns=["p_value=P", "t2d:afr:p_value=a:b=c", "eur:n="],
        populations=["afr=AFR"],
    )
    actual = [(each.build, dict(each.columns), each.population) for each in sources.values()]
    assert actual == [
        ("GRCh38", {"p_value": "P", "n": None}, None),
        ("GRCh37", {"p_value": "P", "n": None}, None),
        ("none", {"p_value": "a:b=c"}, "AFR"),
    ]


@pytest.mark.parametrize(
    ("values", "traits", "expected"),
    [
        (None, [], None),
        (["0.1"], [], 0.1),
        (["t2d=0.1"], ["t2d"], 0.1),
        (["t2d=0.1"], TRAITS, {"LDL-C": None, "t2d": 0.1}),
        (["0.2", "t2d=0.1"], TRAITS, {"LDL-C": 0.2, "t2d": 0.1}),
    ],
)
def test_parse_prevalences(values, traits, expected):
    assert scoped_options.parse_prevalences(values, traits) == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: resolve_paths("hdl:eur=hdfs://a"), "Add --trait hdl"),
        (lambda: resolve_paths("eur=hdfs://a", "t2d:eur=hdfs://b"), "Two files have the name eur"),
        (
            lambda: scoped_options.check_trait_coverage(resolve_paths("t2d=hdfs://a"), TRAITS),
            "'LDL-C' has no GWAS",
        ),
        (lambda: scoped_options.resolve_reference_paths(["t2d:eur=hdfs://a"], TRAITS), "takes NAME=PATH"),
        (lambda: scoped_options.parse_prevalences(["cad=0.1"], TRAITS), "names 'cad'.*one of LDL-C, t2d"),
        (lambda: scoped_options.parse_prevalences(["0.1", "0.2"], TRAITS), "given twice"),
        (lambda: scoped_options.parse_prevalences(["10%"], TRAITS), "takes a fraction"),
    ],
)
def test_scoped_options_reject_unused_or_ambiguous_values(call, message):
    with pytest.raises(InputError, match=message):
        call()
