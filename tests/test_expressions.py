"""Compare the functions that use Hail's internals with their public equivalents."""

import shutil

import numpy as np
import pytest

from hail_xpblup.runtime import hail_internals

pytestmark = pytest.mark.end_to_end


def test_make_vector_literal_equals_hail_literal(hl):
    values = np.random.default_rng(0).normal(0, 1e6, 40)
    arrays = [values, values[::-3], values[:0], values.astype(np.int32), (values * 1e9).astype(np.int64)]
    for actual, expected in zip(
        hl.eval(tuple(map(hail_internals.make_vector_literal, arrays))), arrays, strict=True
    ):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_uses_field_finds_references_and_ignores_string_literals(hl):
    mt = hl.utils.range_matrix_table(2, 2)
    mt = mt.annotate_entries(GT=hl.call(0, 1), LGT=hl.call(0, 0), LGT_raw=hl.call(1, 1))
    for expression in (mt.LGT, mt.entry.LGT, hl.or_missing(mt.row_idx > 0, mt.LGT)):
        assert hail_internals.uses_field(expression, "LGT")
    for expression in (mt.GT, mt.LGT_raw, hl.or_missing(hl.str(mt.row_idx) != "GetField LGT", mt.GT)):
        assert not hail_internals.uses_field(expression, "LGT")


def test_get_rows_table_equals_rows_and_reads_no_unneeded_entries(hl, tmp_path):
    path = str(tmp_path / "range.mt")
    mt = hl.utils.range_matrix_table(60, 4, 3)
    mt = mt.annotate_entries(x=mt.row_idx * mt.col_idx).checkpoint(path)

    def apply_steps(mt):
        mt = hl.filter_intervals(mt, [hl.Interval(5, 50)]).annotate_globals(step=3)
        mt = mt.annotate_rows(remainder=mt.row_idx % mt.step)
        mt = mt.filter_cols(mt.col_idx > 0).annotate_entries(y=1)
        return mt.filter_rows(mt.remainder != 1)

    aggregated = mt.annotate_rows(total=hl.agg.sum(mt.x))
    for source in (
        mt.annotate_rows(column_count=hl.agg.count()),
        aggregated.annotate_rows(row_index=hl.scan.count()),
        aggregated.filter_rows(hl.rand_bool(0.5, seed=1)),
    ):
        assert (
            hail_internals.get_rows_table(apply_steps(source)).collect()
            == apply_steps(source).rows().collect()
        )

    shutil.rmtree(f"{path}/entries/rows/parts")
    assert hail_internals.get_rows_table(apply_steps(mt)).row_idx.collect() == [
        i for i in range(5, 50) if i % 3 != 1
    ]
    # If this query succeeds in every supported Hail, the public method can replace the plan rewriter.
    with pytest.raises(hl.utils.FatalError, match="FileNotFoundException"):
        mt.annotate_rows(remainder=mt.row_idx % 3).select_entries().choose_cols([]).rows().collect()
