"""Parquet and HDF5, which the command reads through the installed Python package."""

import os
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = np.random.default_rng(0).random((5000, 16), dtype="float32")
NAMES = [f"né {i}" for i in range(5000)]


@pytest.fixture(autouse=True)
def reader_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def search(gunwale):
    np.save("queries.npy", ROWS[[4999, 0, 2100]])
    np.save("base.npy", ROWS)
    return lambda *base, **how: gunwale("knn", "queries.npy", *base, "-k", 2, **how)


@pytest.mark.parametrize(
    "kind",
    [pa.list_(pa.float32()), pa.list_(pa.float32(), 16), pa.large_list(pa.float32())],
    ids=str,
)
def test_a_list_column(kind, search):
    pq.write_table(
        pa.table({"title": NAMES, "v": pa.array(list(ROWS), kind)}),
        "x.parquet",
        row_group_size=1500,
    )
    assert search("x.parquet:v").stdout == search("x.parquet").stdout == search("base.npy").stdout
    assert "0,1,né 4999,0" in search("x.parquet:v", "--id-column", "title").stdout


def test_columns_of_numbers(search):
    columns = {f"f{i}": ROWS[:, i] for i in range(16)}
    pq.write_table(pa.table(columns), "x.parquet")
    pq.write_table(pa.table({"year": np.arange(5000), **columns}), "y.parquet")
    assert (
        search("x.parquet").stdout
        == search("y.parquet", "--columns", "2-").stdout
        == search("base.npy").stdout
    )
    assert "pick its features" in search("y.parquet", status=1).stderr


def test_hdf5(gunwale, search):
    with h5py.File("x.h5", "w", userblock_size=512) as file:
        file.create_dataset(
            "data/train", data=ROWS.astype(">f4"), chunks=(700, 4), compression="gzip"
        )
        file["test"], file["names"] = ROWS[:2], NAMES
    assert search("x.h5:data/train").stdout == search("base.npy").stdout
    assert "'data/train', 'test'" in search("x.h5", status=1).stderr
    gunwale("index", "add", "db", "x.h5:data/train", "--id-column", "names")
    assert "0,1,né 4999,0" in search("db").stdout


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (None, "row 4000 is missing"),
        ([1.0], "row 4000 has 1 values"),
        ([None] * 16, "row 4000 has a missing value"),
    ],
)
def test_a_bad_row_is_named(cell, words, search):
    pq.write_table(pa.table({"v": [*ROWS[:4000].tolist(), cell]}), "x.parquet")
    assert words in search("x.parquet:v", status=1).stderr


def test_other_faults_are_named(search, monkeypatch):
    pq.write_table(pa.table({"v": list(ROWS), "text": NAMES}), "x.parquet")
    assert "they are 'v', 'text'" in search("x.parquet:w", status=1).stderr
    assert "not numbers" in search("x.parquet:text", status=1).stderr
    Path("cut.parquet").write_bytes(Path("x.parquet").read_bytes()[:-50])
    assert search("cut.parquet", status=1).stderr.startswith("gunwale: cut.parquet: ")
    monkeypatch.setenv("PATH", "")
    assert "pip install 'gunwale[parquet,hdf5]'" in search("x.parquet", status=1).stderr
