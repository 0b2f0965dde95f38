"""`keep`, `remove`, `extract` and `exclude`: a list selects what it names, or raises an error."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

import hail_xpblup as xp
from hail_xpblup.formats.id_lists import read_sample_ids, read_variant_ids
from hail_xpblup.samples.id_lists import resolve_sample_list
from hail_xpblup.variants import frames

SAMPLE_IDS = [f"HG{i:05d}" for i in range(200)]
WITHDRAWN = SAMPLE_IDS[::2]


def format_lines(template, ids=WITHDRAWN):
    return "".join(template.format(id=sample_id, i=i) + "\n" for i, sample_id in enumerate(ids))


@pytest.fixture
def resolve_removed(hl, tmp_path):
    """Resolve a Python list, or a file with the given text."""

    def resolve_removed(id_list, sample_ids=SAMPLE_IDS):
        if isinstance(id_list, str):
            (tmp_path / "list.txt").write_text(id_list)
            id_list = tmp_path / "list.txt"
        return resolve_sample_list("remove", id_list, pd.Index(sample_ids))

    return resolve_removed


SAMPLE_LISTS = {
    "doubled": format_lines("{id}_{id}"),
    "zero_family": format_lines("0_{id}"),
    "lower_case": format_lines("{id}").lower(),
    "partly_lower_case": format_lines("{id}").replace("HG", "hg", 30),
    "spaces": format_lines(" \u200b{id}\u00a0"),
    "one_line": " ".join(WITHDRAWN),
    "one_line_commas": ", ".join(WITHDRAWN),
    "grid": "".join("\t".join(WITHDRAWN[i : i + 10]) + "\n" for i in range(0, 100, 10)),
    "ragged_grid": "".join(" ".join(WITHDRAWN[i : i + 7]) + "\n" for i in range(0, 100, 7)),
    "family_named_after_a_sample": format_lines("HG00001 {id}"),
    "titles": "Withdrawals\nExported 2024\t\n" + format_lines("f{i}\t{id}"),
    "dates": format_lines("{id},2021-03-{i:02d}"),
    "other_id_column": "id,barcode\n" + format_lines("{i},{id}"),
    "other_cohorts": format_lines("{id}", [*WITHDRAWN, *(f"NA{i}" for i in range(5000))]),
    "python_spaces": [f" {sample_id.lower()}\n" for sample_id in WITHDRAWN],
    "python_pairs": [(sample_id, sample_id) for sample_id in WITHDRAWN],
    "python_series": pd.Series(WITHDRAWN),
}


@pytest.mark.parametrize("name", SAMPLE_LISTS)
def test_resolve_sample_list_matches_every_spelling(resolve_removed, capsys, name):
    assert resolve_removed(SAMPLE_LISTS[name]) == set(WITHDRAWN)
    messages = capsys.readouterr().err
    assert "remove: 100 of " in messages
    assert "HG0" not in messages


@pytest.mark.parametrize(
    ("id_list", "message"),
    [
        (format_lines("family{i}_{id}"), "line 1: .* only in part"),
        ("HG00001\nHG00002\nfamily_HG00003\n", "line 3: .* only in part"),
        ("HG00001\nHG00002 withdrew by phone\nHG00003\n", "line 2"),
        ("HG00001\nHG00002;HG00004\nHG00003\n", "line 2"),
        ("HG00001\n" + format_lines("f{i}\t{id}"), "line 1"),
        ("HG00001 HG00002\n", "could each"),
        ("IID,HG00001,HG00002\n", "header holds sample IDs"),
        ("P1\nP2\n", "none of the 2 listed IDs"),
        (["HG00001", "HG00002 HG00003"], "item 2: .* only in part"),
        (["withdrawn.txt"], "none of the 1 listed IDs"),
        (pd.Series([True, False]), "mask"),
        (pd.DataFrame({"IID": WITHDRAWN}), "DataFrame"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_resolve_sample_list_rejects_a_list_that_may_miss_a_sample(resolve_removed, id_list, message):
    with pytest.raises(xp.InputError, match=message) as error:
        resolve_removed(id_list)
    assert "HG0" not in str(error.value)


def test_resolve_sample_list_accepts_withdrawals_outside_the_cohort(resolve_removed, capsys):
    assert resolve_removed("HG90001\nHG90002\n") == set()
    assert "remove: 0 of 2 listed IDs" in capsys.readouterr().err
    with pytest.raises(xp.InputError, match="keep: none"):
        resolve_sample_list("keep", ["HG90001"], pd.Index(SAMPLE_IDS))


@pytest.mark.parametrize(
    ("id_list", "sample_ids", "expected"),
    [
        ("f1 a1\nf1 a2\n", ["f1_a1", "f1_a2", "f2_a1"], {"f1_a1", "f1_a2"}),
        ("a1\n", ["a1_a1", "a2_a2"], {"a1_a1"}),
        (
            "1e+05\n1200000\n1.2e+07\n",
            ["100000", "1200000", "12000000", "5"],
            {"100000", "1200000", "12000000"},
        ),
        (np.array([7.0, 12.0]), ["007", "012", "130"], {"007", "012"}),
        ("3 5 8 13\n", list(map(str, range(20))), {"3", "5", "8", "13"}),
        ("3 5 0 0 1 8\n", list(map(str, range(20))), {"5"}),
        ("#1\n# checked\n#a2\n", ["#1", "#2", "a2"], {"#1"}),
        (unicodedata.normalize("NFD", "José\n"), ["José", "Jose"], {"José"}),
        ("ab1\n", ["ab1", "AB1"], {"ab1"}),
        ([("f", "a")], ["f\ta", "g\ta"], {"f\ta"}),
    ],
)
def test_resolve_sample_list_uses_the_genotypes_spelling(resolve_removed, id_list, sample_ids, expected):
    assert resolve_removed(id_list, sample_ids) == expected


@pytest.mark.parametrize(
    ("id_list", "sample_ids"),
    [("f1_a1\na2\n", ["f1_a1", "f1_a2"]), ("7\n012\n", ["007", "012"]), ("Ab1\n", ["ab1", "AB1"])],
)
def test_resolve_sample_list_rejects_ambiguous_spellings(resolve_removed, id_list, sample_ids):
    with pytest.raises(xp.InputError, match=r"line \d"):
        resolve_removed(id_list, sample_ids)


@pytest.mark.parametrize("text", ["rs1 AX-2\nkgp3 1:4\n", "rs1 AX-2 kgp3\n1:4\n", "rs1,AX-2,kgp3,1:4"])
def test_read_variant_ids_reads_ids_side_by_side(tmp_path, text):
    (tmp_path / "list.txt").write_text(text)
    assert read_variant_ids(tmp_path / "list.txt") == ["rs1", "AX-2", "kgp3", "1:4"]


def test_read_sample_ids_rejects_a_truncated_last_row(tmp_path):
    (tmp_path / "list.txt").write_text("HG00001 HG00001\nHG00002 HG00002\nHG000")
    with pytest.raises(xp.InputError, match="truncated"):
        read_sample_ids(tmp_path / "list.txt", known_ids=SAMPLE_IDS)


@pytest.mark.parametrize("source", ["plink", "mt"])
def test_open_genotypes_applies_variant_lists_in_any_spelling(request, study, capsys, source):
    x = request.getfixturevalue(source)
    x = x.GT if source == "mt" else x
    ids = study.variants.rsid.tolist()
    with pytest.raises(xp.InputError, match="exclude: none of the 2 listed IDs"):
        xp.open_genotypes(x, exclude=["1:12345", "rs0000"])
    genotypes = xp.open_genotypes(
        x, extract=[", ".join(ids[:5])], exclude=[f" {ids[0].upper()}", ids[9], "x"]
    )
    assert "exclude: 2 of 3 listed IDs" in capsys.readouterr().err
    _, variants = genotypes.select_sites(frames.create_from_ids(ids), comparable=False)
    assert variants.rsid[variants.reason.isna()].tolist() == ids[1:5]
