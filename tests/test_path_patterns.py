"""Lists of paths, and patterns with `*` and `{chrom}`."""

import pytest

from hail_xpblup.errors import InputError
from hail_xpblup.runtime.path_patterns import expand_paths, warn_missing_chromosomes

NAMES = ["c10.pgen", "c2.pgen", "c2.pvar", "cX.pgen", "call.pgen", ".c3.pgen.crc", "1/a_1", "1/a_2", "2/a_2"]


@pytest.fixture
def directory(hl, tmp_path):
    for name in NAMES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("c{chrom}", ["c2.pgen", "c10.pgen", "cX.pgen"]),
        ("*.pgen*", ["c2.pgen", "c10.pgen", "cX.pgen", "call.pgen"]),
        ("{chrom}/a_{chrom}", ["1/a_1", "2/a_2"]),
        ("*/a_2", ["1/a_2", "2/a_2"]),
    ],
)
def test_expand_paths_returns_matches_in_natural_order(directory, pattern, expected):
    for prefix in (directory, f"file://{directory}"):
        actual = expand_paths(f"{prefix}/{pattern}", "genotypes", ("", ".pgen"))
        assert actual == [f"{prefix}/{name}" for name in expected]


def test_expand_paths_rejects_no_match_and_a_repeated_file(directory):
    with pytest.raises(InputError, match="No file matches"):
        expand_paths(directory / "absent/*", "genotypes")
    with pytest.raises(InputError, match=r"c2\.pgen' is listed twice"):
        expand_paths([directory / "c2.pgen", directory / "*.pgen"], "genotypes")


@pytest.mark.parametrize(
    ("contigs", "is_human", "expected"),
    [
        (["chr1", "chr2", "chr4", "chrX"], False, "chromosome 3."),
        (map(str, range(1, 22)), True, "chromosome 22."),
        (map(str, [*range(1, 24), 25]), False, None),
        (map(str, range(1, 13)), False, None),
        (["22"], True, None),
    ],
)
def test_warn_missing_chromosomes_names_the_gaps(caplog, contigs, is_human, expected):
    warn_missing_chromosomes(contigs, "genotypes", is_human=is_human)
    assert expected in caplog.text if expected else not caplog.text
