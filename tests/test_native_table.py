"""Tables that are written without the JVM, read back by Hail."""

from collections import Counter

import numpy as np
import pytest

from hail_xpblup.model.table import convert_structs
from hail_xpblup.runtime import native_table
from hail_xpblup.runtime.conversion import convert_to_expression

GLOBALS = {
    "trait": "Größe",
    "odd `name` ü": {"empty": {}, "absent": None, "is_set": True, "large": 2**40, "small": -3},
    "counts": Counter(b=2, a=None),
    "no_counts": Counter(),
    "rows": [{"name": "a", "value": None}, {"name": "b", "value": 0.5}],
    "matrix": [[0.5] * 9, [1.5]],
    "curve": np.linspace(0, 1, 10_000).tolist(),  # longer than a block
}


@pytest.mark.end_to_end
def test_write_table_round_trips_through_hail(hl, tmp_path, monkeypatch):
    monkeypatch.setattr(native_table, "_PARTITION_ROWS", 1_500)
    count, rng = 4_000, np.random.default_rng(0)
    contigs, positions = np.repeat(np.array(["2", "10"], object), count // 2), np.arange(1, count + 1)
    alleles = np.array(
        [["A", "AT" * (40_000 if index == 7 else index % 3)] for index in range(count)], object
    )
    ids = np.array([None if index % 5 == 0 else f"é{index}" for index in range(count)], object)
    numbers = np.where(rng.random((count, 9)) < 0.1, np.nan, rng.normal(size=(count, 9)))
    fields = {
        "locus": native_table.Loci(contigs, positions, "GRCh37"),
        "alleles": alleles,
        "rsid": ids,
        "parts": {f"x{index}": column for index, column in enumerate(numbers.T)},
        "vector": numbers,
        "is_even": positions % 2 == 0,
    }
    path = str(tmp_path / "table.ht")
    native_table.write_table(path, fields, count, ["locus", "alleles"], GLOBALS)

    ht = hl.read_table(path)
    assert ht.globals.dtype == convert_to_expression(GLOBALS).dtype
    assert convert_structs(hl.eval(ht.globals)) == GLOBALS
    rows = ht.collect()
    assert [
        (row.locus.contig, row.locus.position, row.alleles, row.rsid, row.is_even) for row in rows
    ] == list(zip(contigs, positions, alleles.tolist(), ids, positions % 2 == 0, strict=True))
    np.testing.assert_array_equal(np.array([row.vector for row in rows], float), numbers)
    np.testing.assert_array_equal(np.array([list(row.parts.values()) for row in rows], float), numbers)

    # Hail would use an index for an interval filter and a join, and skips the fields that a query does not need.
    ht.select().write(str(tmp_path / "keys.ht"))
    keys = hl.read_table(str(tmp_path / "keys.ht"), _n_partitions=2)
    interval = hl.filter_intervals(ht, [hl.parse_locus_interval("2:1401-1601", "GRCh37")])
    assert keys.aggregate(hl.agg.count_where(interval[keys.key].is_even)) == 100
    assert native_table.is_written_directly(path)
    assert not native_table.is_written_directly(str(tmp_path / "keys.ht"))
