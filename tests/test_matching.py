"""Variant matching and allele alignment, on pandas frames."""

import numpy as np
import pandas as pd
import pytest
import studies
from hypothesis import given, settings, strategies as st

from hail_xpblup.variants.matching import match_variants
from hail_xpblup.variants.multiallelic import find_third_alleles

NON_PALINDROMIC = [f"9 {100 + i} A G ." for i in range(12)]


def make_variants(*rows):
    table = pd.DataFrame(
        [row.split() for row in rows], columns=["contig", "position", "ref", "alt", "rsid"], dtype=object
    )
    return table.where(table != ".", None).astype({"position": float})


def match_rows(source, target, builds=(None, None), *, target_snps=NON_PALINDROMIC, **options):
    """Return each source row's (target, swapped) pairs, or its outcome if it has none."""
    actual = match_variants(
        make_variants(*source, *NON_PALINDROMIC),
        make_variants(*target, *target_snps),
        builds,
        **{"signed": True, **options},
    )
    return [
        [
            (int(j), bool(s))
            for j, s in zip(
                actual.target[actual.source == i], actual.swapped[actual.source == i], strict=True
            )
        ]
        or actual.outcome[i]
        for i in range(len(source))
    ]


FLIPPED = [row.replace("A G", "T C") for row in NON_PALINDROMIC]
SWAPPED = [row.replace("A G", "G A") for row in NON_PALINDROMIC]


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 999), st.booleans(), st.sampled_from([0, 0.5, 1]))
def test_match_variants_recovers_swaps_flips_and_order(seed, flip, swap_fraction):
    rng = np.random.default_rng(seed)
    study = studies.simulate_study(n=6, m=80, seed=seed)
    study.variants.loc[:15, ["ref", "alt"]] = [("A", "T"), ("G", "C"), ("C", "CAT"), ("TG", "T")] * 4
    swaps, order = rng.random(80) < swap_fraction, rng.permutation(80)
    target = study.swap_alleles(swaps).flip_strand(flip).select(variants=order).variants
    actual = match_variants(
        study.variants, target.assign(contig="chr" + target.contig, rsid=None), (None, None), signed=True
    )
    assert actual.count_outcomes()["matched"] == 80
    np.testing.assert_array_equal(order[actual.target], actual.source)
    np.testing.assert_array_equal(actual.swapped, swaps[actual.source])


def test_match_variants_reports_allele_mismatches():
    assert match_rows(["1 5 A C .", "1 6 A G .", "1 7 a g ."], ["1 5 A G .", "1 7 G A ."]) == [
        "allele_mismatch",
        "absent",
        [(1, True)],
    ]


def test_match_variants_infers_strand_from_non_palindromic_snps():
    assert match_rows(["1 5 A T ."], ["1 5 A T ."]) == [[(0, False)]]
    assert match_rows(["1 5 A T ."], ["1 5 A T ."], target_snps=FLIPPED) == [[(0, True)]]
    assert match_rows(["1 5 A T ."], ["1 5 A T ."], target_snps=NON_PALINDROMIC[:6] + FLIPPED[6:]) == [
        "ambiguous"
    ]
    assert match_rows(["1 5 A T ."], ["1 5 A T ."], target_snps=[]) == ["ambiguous"]
    assert match_rows(["1 5 A T ."], ["1 5 A T ."], target_snps=[], signed=False) == [[(0, False)]]


@pytest.mark.parametrize(
    ("source_frequency", "target_frequency", "swapped"),
    [(0.1, 0.2, [False]), (0.1, 0.8, [True]), (0.9, 0.2, [True]), (0.45, 0.1, []), (0.1, 0.55, [])],
)
def test_match_variants_infers_strand_from_frequency(source_frequency, target_frequency, swapped):
    source = make_variants("1 5 C G .").assign(allele_frequency=source_frequency)
    actual = match_variants(
        source,
        make_variants("1 5 C G ."),
        (None, None),
        signed=True,
        target_frequencies=lambda rows: np.array([target_frequency]),
    )
    assert actual.swapped.tolist() == swapped


def test_match_variants_distinguishes_insertion_from_deletion():
    both = ["1 5 A AT .", "1 5 AT A ."]
    assert match_rows(both[::-1], both) == [[(1, False)], [(0, False)]]
    assert match_rows(both[:1], both[1:]) == ["allele_mismatch"]
    assert match_rows(both, both, target_snps=SWAPPED) == [[(1, True)], [(0, True)]]
    # If the allele order is uninformative, only an ID can disambiguate.
    unordered = NON_PALINDROMIC[:6] + SWAPPED[6:]
    assert match_rows(both[:1], both, target_snps=unordered) == ["ambiguous"]
    assert match_rows(["1 5 A AT rs1"], ["1 5 A AT rs2", "1 5 AT A rs1"], target_snps=unordered) == [
        [(1, True)]
    ]


def test_match_variants_reads_indel_codes_and_padded_alleles():
    assert match_rows(["1 5 D I .", "1 9 I D ."], ["1 5 AT A .", "1 9 CT C ."]) == [[(0, True)], [(1, False)]]
    assert match_rows(["1 5 A G .", "1 6 T C ."], ["1 5 ATT GTT .", "1 5 ATT ACT ."]) == [
        [(0, False)],
        [(1, False)],
    ]


def test_match_variants_counts_duplicates_once():
    assert match_rows(["1 5 A G .", "1 5 G A ."], ["1 5 A G ."]) == [[(0, False)], "duplicate"]
    actual = match_variants(
        make_variants("1 5 A G ."), make_variants("1 5 A G x", "1 5 G A y"), (None, None), signed=True
    )
    assert (actual.copy_weight.tolist(), actual.swapped.tolist()) == ([0.5, 0.5], [False, True])


def test_match_variants_resolves_shared_id_by_alleles():
    target = ["1 5 A G rs1", "1 5 A C rs1", "2 8 A G rs1"]
    assert match_rows([". . A C rs1", "2 8 A G rs1"], target) == [[(1, False)], [(2, False)]]
    assert match_rows([". . A G rs1"], target) == ["ambiguous"]


def test_match_variants_without_other_allele():
    target = ["1 5 A G .", "1 6 A G .", "1 7 A G .", "1 7 A C ."]
    assert match_rows(["1 5 . A .", "1 6 . T .", "1 7 . C .", "1 7 . A ."], target) == [
        [(0, True)],
        "allele_mismatch",
        [(3, False)],
        "ambiguous",
    ]


def test_match_variants_at_monomorphic_sites():
    source = ["1 5 A G .", "1 5 A C .", "1 6 G A .", "1 7 A AT .", "1 8 C G ."]
    target = ["1 5 A . .", "1 6 A 0 .", "1 7 A . .", "1 8 A . ."]
    assert match_rows(source, target) == [
        [(0, False)],
        [(0, False)],
        [(1, True)],
        [(2, False)],
        "allele_mismatch",
    ]


def test_match_variants_infers_strand_despite_reference_only_rows():
    sequenced = NON_PALINDROMIC + [row.replace("A G", "A .") for row in NON_PALINDROMIC]
    assert match_rows(["1 5 A T ."], ["1 5 A T .", "1 5 A . ."], target_snps=sequenced) == [[(0, False)]]


def test_match_variants_prefers_ids_across_builds():
    source = [f"1 {10 + i} A G rs{i}" for i in range(5)]
    target = [f"1 {11 + i} A G rs{i}" for i in range(5)]
    assert match_rows(source, target) == [[(i, False)] for i in range(5)]


def test_match_variants_reads_human_contig_codes(hl):
    human = hl.get_reference("GRCh37")
    assert match_rows(["23 5 A G .", "chrM 5 A G ."], ["X 5 A G .", "MT 5 A G ."], (None, human)) == [
        [(0, False)],
        [(1, False)],
    ]


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (["23 5 A G ."], ["chrX 5 A G ."], [(0, False)]),
        (["X 5 A G ."], ["23 5 A G .", "25 9 A G ."], [(0, False)]),
        (["MT 5 A G ."], ["26 5 A G ."], [(0, False)]),
        (["chrM 5 A G ."], ["MT 5 A G ."], [(0, False)]),
        (["23 5 A G ."], ["X 5 A G .", "23 5 A G ."], [(1, False)]),  # cattle
        (["23 5 A G ."], ["X 5 A G .", "29 5 A G ."], "absent"),
    ],
)
def test_match_variants_infers_human_contig_codes_without_a_build(source, target, expected):
    assert match_rows(source, target) == [expected]


def test_match_variants_counts_reference_allele_of_multiallelic_site():
    assert match_rows(["1 7 . A ."], ["1 7 A G .", "1 7 A C ."], counts_effect_allele=True) == [[(0, True)]]


@pytest.mark.parametrize(
    ("rows", "counts_ref", "expected"),
    [
        (["1 5 G A .", "1 5 G C .", "2 5 G T ."], True, [(1, False, 1)]),
        (["1 5 G A .", "1 5 G C ."], False, []),
        (["1 5 G A .", "1 5 G * ."], True, [(1, False, 1)]),
        (["1 5 G A .", "1 5 C G ."], True, [(1, True, 1)]),  # PLINK 1 reorders alleles by frequency
        (["1 5 A G .", "1 5 G C ."], False, [(1, False, 1)]),
        (["1 5 G A .", "1 5 A G .", "1 5 G C .", "1 5 G C ."], True, [(2, False, 0.5), (3, False, 0.5)]),
        (["1 5 G A .", "1 5 G GT ."], True, []),
        (["1 5 G GT .", "1 5 G GTT .", "1 5 GT G ."], True, [(1, False, 1)]),
    ],
)
def test_find_third_alleles_of_split_rows(rows, counts_ref, expected):
    third = find_third_alleles(make_variants(*rows), np.array([0]), np.array([counts_ref]))
    assert list(third[["row", "is_ref", "weight"]].itertuples(index=False, name=None)) == expected


@pytest.mark.parametrize(("target_alleles", "expected"), [(["13", "42"], [0, 1]), (["12", "21"], [])])
def test_match_variants_reads_numeric_alleles_as_bases(target_alleles, expected):
    def make_frame(alleles):
        ref, alt = zip(*alleles, strict=True)
        return pd.DataFrame({"contig": "1", "position": [100.0, 200.0], "ref": ref, "alt": alt, "rsid": None})

    result = match_variants(make_frame(["AG", "TC"]), make_frame(target_alleles), (None, None), signed=True)
    assert result.target.tolist() == expected
