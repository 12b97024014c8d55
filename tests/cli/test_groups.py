"""gunwale duplicates and gunwale cluster."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

TOWNS = "town,x,y\nAsh,0,1\n=Elm,0.5,1\nOak,9,1\nYew,1,1\nFir,9.5,1\nBay,30,1\nBox,10,1\n"


@pytest.fixture(autouse=True)
def towns(gunwale):
    Path("towns.csv").write_text(TOWNS)


def labels_of(done):
    return [int(line.split(",")[1]) for line in done.stdout.splitlines()[1:]]


def test_duplicates_go_by_their_first_rows_name(gunwale):
    done = gunwale("duplicates", "towns.csv", "-r", 0.5)
    assert (
        done.stdout
        == "row,group\nAsh,Ash\n'=Elm,Ash\nOak,Oak\nYew,Ash\nFir,Oak\nBay,Bay\nBox,Oak\n"
    )
    assert (
        done.stderr
        == "gunwale: 7 rows in 3 groups, 2 with duplicates; 4 rows to drop\nsizes: 3; 3\n"
    )
    saved = gunwale("duplicates", "towns.csv", "-r", 0.5, "-o", "groups.npy")
    assert "gunwale: " + saved.stdout == done.stderr
    assert np.load("groups.npy").tolist() == [0, 0, 2, 0, 2, 5, 2]
    by_angle = gunwale("duplicates", "towns.csv", "-r", 0.01, "--metric", "cosine", "-q")
    assert "Bay,Oak" in by_angle.stdout and by_angle.stderr == ""


def test_the_rows_of_an_index_go_by_their_ids(gunwale):
    np.save("rows.npy", np.array([[1, 0], [0, 1], [3, 0], [0, 2]], "f4"))
    gunwale("index", "add", "rows", "rows.npy", "--metric", "cosine")
    gunwale("index", "remove", "rows", 0)
    assert gunwale("duplicates", "rows", "-r", 0).stdout == "row,group\n1,1\n2,2\n3,1\n"
    gunwale("duplicates", "rows", "-r", 0, "-o", "groups.npy")
    assert np.load("groups.npy").tolist() == [1, 2, 1]


@pytest.mark.parametrize(
    ("options", "labels", "summary"),
    [
        ("--dbscan 0.6 --min-samples 3", [0, 0, 1, 0, 1, -1, 1], "2 clusters, 1 row of noise"),
        ("--dbscan 0.6", [-1] * 7, "0 clusters, 7 rows of noise"),
        ("--hdbscan --min-cluster-size 3", [0, 0, 1, 0, 1, -1, 1], "sizes: 3; 3"),
        ("--hdbscan --min-cluster-size 3 --min-samples 7", [-1] * 7, "0 clusters"),
    ],
)
def test_density(gunwale, options, labels, summary):
    done = gunwale("cluster", "towns.csv", *options.split())
    assert done.stdout.startswith("row,cluster\nAsh,")
    assert labels_of(done) == labels and summary in done.stderr


def test_kmeans_writes_its_centres(gunwale):
    done = gunwale("cluster", "towns.csv", "--kmeans", 3, "--centers", "centres.csv")
    centres = np.loadtxt("centres.csv", delimiter=",")
    assert centres[labels_of(done), 0].tolist() == [0.5, 0.5, 9.5, 0.5, 9.5, 30, 9.5]
    assert "7 rows: 3 clusters\nsizes: 3; 3; 1\ninertia: 1 after" in done.stderr


def test_kmeans_streams_a_file_with_the_same_labels(gunwale, save_random):
    save_random("x.npy", 6000, 50)
    words = ("cluster", "x.npy", "--kmeans", 7, "--max-iter", 4)
    usual = gunwale(*words)
    assert "after 4 rounds" in usual.stderr
    assert gunwale(*words, "--memory", "1MiB", "--threads", 1).stdout == usual.stdout
    assert gunwale(*words, "--seed", 1).stdout != usual.stdout


@pytest.mark.parametrize("op", ["duplicates", "kmeans", "dbscan", "hdbscan"])
def test_plan(gunwale, op):
    cost = json.loads(gunwale("plan", op, "100000x64", "--memory", "200MiB", "--json").stdout)
    assert cost["output_bytes"] >= 800_000 and cost["scratch_bytes"] <= 200 * 2**20


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("cluster towns.csv", 2, "needs one of"),
        ("cluster towns.csv --kmeans 2 --hdbscan", 2, "excludes"),
        ("cluster towns.csv --kmeans 2 --min-samples 2", 2, "excludes"),
        ("cluster towns.csv --dbscan 1 --seed 2", 2, "requires --kmeans"),
        ("cluster towns.csv --dbscan -1", 2, "from 0 up"),
        ("cluster towns.csv --kmeans 2 -o a.csv --centers ./a.csv", 2, "a file of its own"),
        ("duplicates towns.csv -r 1 -o a.npz", 2, ".npy, .csv or .tsv"),
        ("cluster towns.csv --kmeans 8 -o a.csv", 1, "only 7 rows"),
        ("cluster towns.csv --kmeans 2 --centers towns.csv", 1, "towns.csv"),
        ("duplicates towns.csv -r 1 -o towns.csv", 1, "towns.csv"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_no_file(gunwale, line, status, cause):
    assert cause in gunwale(*line.split(), status=status).stderr
    assert os.listdir() == ["towns.csv"] and Path("towns.csv").read_text() == TOWNS
