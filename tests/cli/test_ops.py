"""The four ops against SciPy, in every output format."""

import io
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist

# Small enough that the larger problems below take several tiles.
TIGHT = ("--memory", "2MiB")


def table(text, skip=0):
    return np.loadtxt(io.StringIO(text), delimiter=",", skiprows=skip, ndmin=2)


def test_cdist_is_the_same_in_every_format_and_budget(gunwale, save_random):
    x, y = save_random("x.npy", 700, 9), save_random("y.npy", 900, 9)
    assert gunwale("cdist", "x.npy", "y.npy", "-o", "whole.npy").stderr == ""
    whole = np.load("whole.npy")
    assert whole.dtype == np.float32
    assert_allclose(whole, cdist(x, y), rtol=1e-5)

    gunwale("cdist", "x.npy", "y.npy", "-o", "tiled.npy", *TIGHT, "--threads", 1)
    assert Path("tiled.npy").read_bytes() == Path("whole.npy").read_bytes()
    printed = gunwale("cdist", "x.npy", "y.npy", *TIGHT).stdout
    assert_array_equal(table(printed).astype(np.float32), whole)
    gunwale("cdist", "x.npy", "y.npy", "-o", "out.TSV")
    assert Path("out.TSV").read_text() == printed.replace(",", "\t")


def test_a_result_streams_past_the_largest_buffer(gunwale, save_random):
    x = save_random("x.npy", 1500, 3)
    gunwale("cdist", "x.npy", "x.npy", "-o", "out.npy", "--max-buffer", "1MiB")
    assert_allclose(np.load("out.npy"), cdist(x, x), rtol=1e-5)


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        (["--metric", "l1"], {"metric": "cityblock"}),
        (["--metric", "cosine"], {"metric": "cosine"}),
        (["--metric", "seuclidean"], {"metric": "seuclidean"}),
        (["--metric", "minkowski", "--p", "3"], {"metric": "minkowski", "p": 3}),
        (["--p", "inf"], {"metric": "chebyshev"}),
    ],
)
def test_pdist_with_each_way_to_name_a_metric(gunwale, save_random, flags, keywords):
    x = save_random("x.npy", 40, 5).astype(np.float64)
    gunwale("pdist", "x.npy", "-o", "out.npy", *flags)
    assert_allclose(np.load("out.npy"), pdist(x, **keywords), rtol=1e-5, atol=1e-6)


def test_pdist_as_text_is_one_distance_a_line(gunwale, save_random):
    x = save_random("x.npy", 900, 4)
    assert_allclose(table(gunwale("pdist", "x.npy", *TIGHT).stdout)[:, 0], pdist(x), rtol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "stored", "tolerance"),
    [("float16", "f2", 2**-10), ("bfloat16", "f4", 2**-7), ("float64", "f8", 1e-12)],
)
def test_dtype_sets_the_result(gunwale, save_random, dtype, stored, tolerance):
    x = save_random("x.npy", 20, 5)
    gunwale("pdist", "x.npy", "-o", "out.npy", "--dtype", dtype)
    assert np.load("out.npy").dtype == stored
    assert_allclose(np.load("out.npy"), pdist(x.astype(np.float64)), rtol=tolerance)


def test_knn_as_npz_and_as_text(gunwale, save_random):
    queries, base = save_random("q.npy", 2500, 6), save_random("b.npy", 300, 6)
    distances = cdist(queries, base)
    order = np.argsort(distances, axis=1, kind="stable")[:, :30]
    gunwale("knn", "q.npy", "b.npy", "-k", 30, "-o", "out.npz", *TIGHT)
    with np.load("out.npz") as result:
        assert result.zip.testzip() is None
        assert (result["distances"].dtype, result["indices"].dtype) == (np.float32, np.int64)
        assert_array_equal(result["indices"], order)
        assert_allclose(result["distances"], np.take_along_axis(distances, order, 1), rtol=1e-5)

    text = gunwale("knn", "q.npy", "b.npy", "-k", 2, *TIGHT).stdout
    assert text.startswith("query,rank,neighbor,distance\n")
    expected = [(q, r + 1, n, distances[q, n]) for (q, r), n in np.ndenumerate(order[:, :2])]
    assert_allclose(table(text, skip=1), expected, rtol=1e-5)


def test_radius_with_and_without_a_base(gunwale, save_random):
    x = save_random("x.npy", 800, 3)
    distances = cdist(x, x)
    near = distances <= 0.1
    for base, pairs in ((["x.npy"], near), ([], np.triu(near, 1))):
        text = gunwale("radius", "x.npy", *base, "-r", 0.1, *TIGHT).stdout
        assert text.startswith("query,neighbor,distance\n")
        found = table(text, skip=1)
        assert_array_equal(found[:, :2], np.argwhere(pairs))
        assert_allclose(found[:, 2], distances[pairs], rtol=1e-5)


def test_labels_appear_in_text_results(gunwale):
    Path("towns.csv").write_bytes("town;x;y\nKöln;0;0\n=A1;3;4\nUlm;3;4,5\n".encode())
    assert gunwale("knn", "towns.csv", "-k", 1).stdout.splitlines()[1:] == [
        "Köln,1,'=A1,5",
        "'=A1,1,Ulm,0.5",
        "Ulm,1,'=A1,0.5",
    ]
    assert gunwale("radius", "towns.csv", "-r", 1).stdout.splitlines()[1:] == ["'=A1,Ulm,0.5"]
    matrix = gunwale("cdist", "towns.csv", "towns.csv", "--columns", "x").stdout
    assert matrix == ",Köln,'=A1,Ulm\nKöln,0,3,3\n'=A1,3,0,0\nUlm,3,0,0\n"


def test_no_queries_give_an_empty_result(gunwale, save_random):
    save_random("none.npy", 0, 3)
    save_random("b.npy", 4, 3)
    gunwale("cdist", "none.npy", "b.npy", "-o", "out.npy")
    assert np.load("out.npy").shape == (0, 4)
    gunwale("knn", "none.npy", "b.npy", "-k", 2, "-o", "out.npz")
    assert np.load("out.npz")["indices"].shape == (0, 2)
    assert gunwale("radius", "none.npy", "b.npy", "-r", 1).stdout == "query,neighbor,distance\n"


def test_places_in_degrees(gunwale):
    Path("ends.csv").write_text("place,lat,lon\nPole,90,0\nGulf,0,0\nIsland,0,180\n")
    Path("turned.csv").write_text("longitude,latitude\n10,50\n20,60\n")
    globe = ("--metric", "haversine", "--degrees")
    gunwale("pdist", "ends.csv", *globe, "-o", "arcs.npy")
    np.testing.assert_allclose(np.load("arcs.npy"), [np.pi / 2, np.pi / 2, np.pi])
    gunwale("index", "add", "map", "ends.csv", *globe)
    gunwale("knn", "ends.csv", "map", "-k", 3, "--degrees", "-o", "near.npz")
    np.testing.assert_allclose(np.load("near.npz")["distances"][1], [0, np.pi / 2, np.pi])
    assert "--degrees" in gunwale("knn", "ends.csv", "map", "-k", 1, status=1).stderr
    assert "--columns latitude,longitude" in gunwale("pdist", "turned.csv", *globe, status=1).stderr
