"""Columns with a row in each cell, from Arrow, pandas and polars."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gunwale

pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
ROWS = np.arange(12, dtype="float32").reshape(4, 3) ** 2
LISTS = pa.array(list(ROWS))


@pytest.mark.parametrize(
    "column",
    [
        LISTS,
        pa.array(list(np.vstack([ROWS[:1] - 9, ROWS])), pa.list_(pa.float32(), 3))[1:],
        pa.chunked_array([LISTS[:1], LISTS[1:]]).cast(pa.large_list(pa.float32())),
        pd.Series(list(ROWS), index=[9, 3, 2, 1]),
        pd.Series(LISTS, dtype=pd.ArrowDtype(LISTS.type)),
        pd.DataFrame({"vector": list(ROWS)}),
        pd.Series(list(ROWS)).to_numpy(),
        pl.Series(LISTS),
        pl.Series(ROWS),
    ],
    ids=lambda column: type(column).__name__,
)
def test_a_column_is_its_matrix(column):
    found = gunwale.cdist(column, ROWS)
    assert found.dtype == "float32"
    assert_array_equal(found, gunwale.cdist(ROWS, ROWS))


@pytest.mark.parametrize("make", [pa.array, pd.Series, pl.Series])
@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([[1.0, 2.0], None], "row 1 is missing"),
        ([[1.0, 2.0], [3.0], [4.0, 5.0, 6.0]], "row 1 has 1 values"),
    ],
)
def test_a_missing_or_short_row_is_named(make, cells, words):
    with pytest.raises(gunwale.InvalidArgument, match=words):
        gunwale.pdist(make(cells))
