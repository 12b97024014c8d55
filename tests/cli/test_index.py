"""gunwale index, and searches of a folder."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

TOWNS = "name,x,y\nÅrhus,0,0.5\n=1+1,3,0.5\n007,9,0.5\n"


@pytest.fixture
def towns(gunwale):
    Path("towns.csv").write_text(TOWNS)
    Path("here.csv").write_text("place,y,x\nhome,0.5,1\n")
    assert (
        "Added 3 rows"
        in gunwale(
            "index", "add", "db", "towns.csv", "--id-column", "name", "--metric", "cityblock"
        ).stdout
    )


def neighbors(gunwale, k):
    return gunwale("knn", "here.csv", "db", "-k", k).stdout.splitlines()[1:]


def test_labels_reach_every_output(gunwale, towns):
    assert neighbors(gunwale, 3) == ["home,1,Århus,1", "home,2,'=1+1,2", "home,3,007,8"]
    assert gunwale("radius", "here.csv", "db", "-r", 1).stdout.splitlines()[1:] == ["home,Århus,1"]
    assert gunwale("cdist", "here.csv", "db").stdout == ",Århus,'=1+1,007\nhome,1,2,8\n"
    assert "007,1,'=1+1,6" in gunwale("knn", "db", "-k", 1).stdout
    gunwale("index", "remove", "db", "Århus")
    gunwale("knn", "here.csv", "db", "-k", 2, "-o", "out.npz")
    found = {name: array.tolist() for name, array in np.load("out.npz").items()}
    assert found == {
        "distances": [[2, 8]],
        "indices": [[1, 2]],
        "labels": [["=1+1", "007"]],
        "query_labels": ["home"],
    }


def test_a_key_replaces_its_row(gunwale, towns):
    Path("more.csv").write_text("y,x,name\n0.5,1.5,007\n0.5,-4,Cork\n")
    assert (
        "Added 1 row and replaced 1"
        in gunwale("index", "add", "db", "more.csv", "--id-column", "name").stdout
    )
    assert neighbors(gunwale, 2) == ["home,1,007,0.5", "home,2,Århus,1"]
    assert gunwale("radius", "here.csv", "db", "-r", 1).stdout.splitlines()[1:] == [
        "home,Århus,1",
        "home,007,0.5",
    ]
    assert "pass --id-column" in gunwale("index", "add", "db", "towns.csv", status=1).stderr
    Path("twice.csv").write_text("name,x,y\na,1,2\na,3,4\n")
    assert (
        "more than once"
        in gunwale("index", "add", "db", "twice.csv", "--id-column", "name", status=1).stderr
    )
    info = json.loads(gunwale("index", "info", "db", "--json").stdout)
    assert (info["rows"], info["features"], info["metric"]) == (4, 2, "cityblock")


@pytest.mark.parametrize("text", ["007\nÅrhus\n", '\ufeff"007"\r\n\r\n Århus ', "name\n007\nÅrhus"])
def test_ids_to_remove_come_from_a_file_as_people_save_it(gunwale, towns, text):
    Path("gone.txt").write_text(text, newline="")
    done = gunwale("index", "remove", "db", "gone.txt")
    assert "Removed 2 rows" in done.stdout
    assert ("has no row" in done.stderr) == text.startswith("name")
    assert neighbors(gunwale, 1) == ["home,1,'=1+1,2"]
    assert "has no row" in gunwale("index", "remove", "db", "7", status=1).stderr


def test_numbers_in_the_id_column_are_the_ids(gunwale):
    Path("rows.csv").write_text("id,x\n70,0.5\n12,1.5\n300,9.5\n")
    np.save("query.npy", [[0.0]])
    gunwale("index", "add", "db", "rows.csv", "--id-column", "id")
    gunwale("index", "add", "db", "query.npy")
    gunwale("index", "remove", "db", "12,300")
    gunwale("knn", "query.npy", "db", "-k", 2, "-o", "out.npz")
    assert np.load("out.npz")["indices"].tolist() == [[301, 70]]
    assert gunwale("knn", "query.npy", "db", "-k", 1).stdout.endswith("0,1,301,0\n")


@pytest.mark.parametrize("how", [[], ["--resident", "0"], ["--memory", "1MiB"]])
def test_a_folder_gives_what_its_file_does(gunwale, save_random, how):
    save_random("base.npy", 5000, 32)
    save_random("queries.npy", 1100, 32)
    gunwale("index", "add", "db", "base.npy", "--metric", "cosine")
    for command in (["knn", "-k", 3], ["radius", "-r", 0.06]):
        expected = gunwale(*command, "queries.npy", "base.npy", "--metric", "cosine").stdout
        assert expected.count("\n") > 10
        assert gunwale(*command, "queries.npy", "db", *how).stdout == expected


def test_packed_bits(gunwale):
    np.save("bits.npy", np.array([[0b1111_0000], [0b0000_0001]], "uint8"))
    gunwale("index", "add", "db", "bits.npy", "--metric", "hamming", "--packed")
    gunwale("knn", "bits.npy", "db", "-k", 2, "-o", "out.npz")
    assert_array_equal(np.load("out.npz")["distances"], [[0, 5 / 8], [0, 5 / 8]])


def test_mistakes_are_named(gunwale, towns):
    np.save("wide.npy", np.ones((1, 3)))
    assert (
        "metric cityblock"
        in gunwale("knn", "here.csv", "db", "-k", 1, "--metric", "cosine", status=2).stderr
    )
    assert "n x 2" in gunwale("index", "add", "db", "wide.npy", status=1).stderr
    assert "no such folder" in gunwale("index", "info", "none", status=1).stderr
    assert "no index.json" in gunwale("knn", "here.csv", ".", "-k", 1, status=1).stderr
    assert (
        "--resident goes with"
        in gunwale("knn", "towns.csv", "-k", 1, "--resident", "1GiB", status=2).stderr
    )
    gunwale("index", status=2)
