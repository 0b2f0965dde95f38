"""Conversion between pandas and Hail keeps every value and the order of the rows."""

import math

import numpy as np
import pandas as pd
import pytest

from hail_xpblup.runtime import conversion

pytestmark = pytest.mark.end_to_end

STRINGS = ["NA", None, "", "null", '"a"', "a\tb", "a\nb\r", 'a"b\\', "é漢😀", " a ", "1"]
FLOATS = [-0.0, np.nan, np.inf, -np.inf, 5e-324, 2.0**-1022, np.finfo(float).max, np.nextafter(1, 0), 1e23]


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    random_floats = rng.integers(-(2**63), 2**63, 3_000).view(np.float64)
    floats = np.append(FLOATS, random_floats[np.isfinite(random_floats)])
    return pd.DataFrame(
        {
            "text": pd.Series(np.resize(np.array(STRINGS, object), len(floats)), dtype=object),
            "number": floats,
            "integer": rng.integers(-(2**31), 2**31, len(floats)),
            "flag": rng.random(len(floats)) < 0.5,
        }
    )


def test_conversion_is_exact_in_both_directions(hl, frame, monkeypatch):
    monkeypatch.setattr(conversion, "_PARTITION_ROWS", 1_100)
    ht = conversion.convert_to_hail(frame)
    assert ht.row.dtype == hl.tstruct(text=hl.tstr, number=hl.tfloat64, integer=hl.tint32, flag=hl.tbool)
    assert [tuple(row.values()) for row in ht.collect()] == [
        (text, None if math.isnan(number) else number, integer, flag)
        for text, number, integer, flag in frame.itertuples(index=False)
    ]

    ht = ht.annotate(text=ht.text.replace(r"[\t\r\n]", " "))
    frame["text"] = frame.text.str.replace(r"[\t\r\n]", " ", regex=True)
    actual = conversion.convert_to_pandas(ht, **ht.row)
    expected = frame.astype({"integer": float, "flag": float})
    expected.loc[expected.text.isna(), "text"] = np.nan
    expected.loc[np.isinf(expected.number), "number"] = np.nan
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    pd.testing.assert_frame_equal(conversion.convert_to_pandas(ht, text=ht.text), expected[["text"]])


def test_conversion_keeps_the_dtypes_of_an_empty_table(hl, frame):
    ht = conversion.convert_to_hail(frame[:0])
    expected = frame[:0].astype({"integer": float, "flag": float})
    pd.testing.assert_frame_equal(conversion.convert_to_pandas(ht, **ht.row), expected)
