"""Summary statistics and scoring files in several files."""

import gzip

import numpy as np
import pandas as pd
import pytest
from polars.testing import assert_frame_equal

from hail_xpblup import InputError
from hail_xpblup.formats.pgs_catalog.importer import read_scoring_file
from hail_xpblup.formats.sumstats.importer import read_sumstats
from hail_xpblup.variants.classes import create_gwas_class, describe_membership


@pytest.fixture
def gwas():
    """Ten variants on each of four chromosomes. Only chromosome 1 has a p-value of 0, or a negative z."""
    index = np.arange(40)
    frame = pd.DataFrame({"CHR": np.repeat([1, 2, 3, 10], 10), "BP": 100 + index, "EA": "G", "NEA": "A"})
    p_values = np.where(index == 0, "0", np.where(index == 39, "1e-400", "0.5"))
    return frame.assign(SNP=[f"rs{each}" for each in index], P=p_values)


def write_parts(frame, directory, column="CHR"):
    for contig, rows in frame.groupby(column):
        rows.to_csv(directory / f"ldl.chr{contig}.tsv.gz", sep="\t", index=False)
    return directory / "ldl.chr{chrom}.tsv.gz"


@pytest.mark.parametrize("pattern", ["ldl.chr{chrom}.tsv.gz", "ldl.*", None])
def test_read_sumstats_of_several_files_equals_one_file(gwas, tmp_path, pattern):
    write_parts(gwas, tmp_path)
    (tmp_path / "ldl.chr1.tsv.gz.tbi").write_bytes(gzip.compress(b"TBI\1"))
    (tmp_path / "ldl.chr1.log").write_text("Finished.\n")
    gwas.to_csv(tmp_path / "whole.tsv", sep="\t", index=False)
    paths = tmp_path / pattern if pattern else [tmp_path / f"ldl.chr{c}.tsv.gz" for c in (1, 2, 3, 10)]
    actual, expected = read_sumstats(paths), read_sumstats(tmp_path / "whole.tsv")
    assert_frame_equal(actual.rows.collect(), expected.rows.collect())
    assert actual.rows.collect()["neg_log10_p"][0] == 401  # ahead of the strongest row of another file

    variants = gwas.set_axis(["contig", "position", "alt", "ref", "rsid", "p"], axis=1).astype(
        {"contig": str}
    )
    membership = create_gwas_class(actual, None, None, None, False, None).match_variants(variants, None)
    assert membership.variant_indices.tolist() == [0, 39]
    assert describe_membership(membership)["file_name"] == (pattern or "ldl.chr1.tsv.gz")


def test_read_sumstats_warns_of_missing_chromosomes_and_repeated_variants(gwas, tmp_path, capsys):
    pattern = write_parts(gwas, tmp_path)
    repeats = gwas.iloc[[3, 4, 12]].assign(EA="A", NEA="G", CHR=lambda rows: "chr" + rows.CHR.astype(str))
    pd.concat([repeats, gwas[20:30].assign(CHR=4)]).to_csv(
        tmp_path / "ldl.chr4.tsv.gz", sep="\t", index=False
    )
    read_sumstats(pattern)
    messages = capsys.readouterr().err
    assert "3 variants are in more than one file" in messages
    assert "no chromosome 5, 6, 7, 8, 9." in messages


@pytest.mark.parametrize("dropped_columns", [[], ["CHR", "BP"]])
def test_read_sumstats_rejects_two_studies_of_the_same_variants(gwas, tmp_path, dropped_columns):
    for trait in ("hdl", "ldl"):
        gwas.drop(columns=dropped_columns).to_csv(tmp_path / f"{trait}.tsv", sep="\t", index=False)
    with pytest.raises(InputError, match=r"40 of the 40 variants of .*hdl.tsv' are also in .*ldl.tsv"):
        read_sumstats(tmp_path / "*.tsv")


def test_read_scoring_file_joins_chromosomes_but_not_scores_or_builds(gwas, tmp_path):
    names = {"CHR": "chr_name", "BP": "chr_position", "EA": "effect_allele", "NEA": "other_allele"}
    weights = gwas[list(names)].rename(columns=names).assign(effect_weight=np.arange(40.0))
    score = read_scoring_file(write_parts(weights, tmp_path, "chr_name"))
    assert score.rows.collect()["effect"].to_list() == list(range(40))

    for name, build, rows in [
        ("a", "GRCh37", weights[:5]),
        ("b", "GRCh37", weights[5:10]),
        ("c", "GRCh38", weights[10:]),
    ]:
        (tmp_path / name).write_text(f"#genome_build={build}\n" + rows.to_csv(sep="\t", index=False))
    with pytest.raises(InputError, match="not on separate chromosomes"):
        read_scoring_file([tmp_path / "a", tmp_path / "b"])
    with pytest.raises(InputError, match=r"is on GRCh37 and .* is on GRCh38"):
        read_scoring_file([tmp_path / "a", tmp_path / "c"])
