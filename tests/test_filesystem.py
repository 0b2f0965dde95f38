"""File operations give the same results on a local disk, without a JVM, and on another Hadoop file system."""

import pytest

from hail_xpblup import InputError
from hail_xpblup.formats.sumstats.importer import read_sumstats
from hail_xpblup.runtime import filesystem, output_kinds
from hail_xpblup.runtime.atomic_output import write_text
from hail_xpblup.variants import builtin_genomes, reference_genome


@pytest.fixture(params=["file", pytest.param("viewfs", marks=pytest.mark.jvm)])
def root(request, tmp_path):
    """The URI of `tmp_path`. Hadoop's ViewFs stands in for HDFS and buckets."""
    if request.param == "file":
        return f"file://{tmp_path}"
    configuration = request.getfixturevalue("hl").spark_context()._jsc.hadoopConfiguration()
    configuration.set(
        f"fs.viewfs.mounttable.{tmp_path.name.replace('_', '')}.link./data", f"file://{tmp_path}"
    )
    return f"viewfs://{tmp_path.name.replace('_', '')}/data"


def test_outputs_and_patterns_work_on_each_file_system(root):
    assert (filesystem.get_local_path(root) is None) == root.startswith("viewfs")
    path = f"{root}/results/scores.tsv"
    for text in ("s\tscore\na\t1\n", "s\tscore\nb\t2\n"):
        write_text(path, text, output_kinds.SCORES, overwrite=True)
    assert filesystem.list_directory(f"{root}/results") == ["scores.tsv"]
    assert (filesystem.get_file_size(path), filesystem.read_bytes(path, 8, 3)) == (12, b"b\t2")
    with pytest.raises(InputError, match="already exists"):
        write_text(path, "", output_kinds.SCORES, overwrite=False)
    filesystem.remove_path(f"{root}/results")
    assert not filesystem.path_exists(path)

    for contig in (1, 2):
        with filesystem.stage_output(f"{root}/gwas/chr{contig}.txt") as local_path:
            local_path.write_text(f"CHR BP P\n{contig} 5 0.5\n")
    parsed = read_sumstats(f"{root}/gwas/chr{{chrom}}.txt")
    assert parsed.rows.collect()["contig"].to_list() == ["1", "2"]


@pytest.mark.end_to_end
@pytest.mark.parametrize("name", builtin_genomes.NAMES)
def test_read_builtin_genome_matches_hail(hl, name):
    actual, expected = builtin_genomes.read_builtin_genome(name), hl.get_reference(name)
    assert reference_genome.describe_genome(actual) == reference_genome.describe_genome(expected)
    assert hl.tlocus(actual) == hl.tlocus(expected)
