"""Text tables through the command: two inputs, wide tables and messages."""

import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist


def save(name, lines, encoding="utf-8"):
    """A slash between spaces stands for a line break."""
    Path(name).write_bytes((lines.replace(" / ", "\n") + "\n").encode(encoding))


@pytest.mark.parametrize(
    ("lines", "flags", "result"),
    [
        ("song,a / Rain,0 / #2 Pencil,3", [], "Rain,#2 Pencil,3"),
        ("song,a / Rain,0 / # Setup,3", [], "Rain,# Setup,3"),
        ("id,x / 7,0 / 912,0.1", [], "7,912,0.1"),
        ("a b / 1 0 0 / 2 3 4", [], "1,2,5"),
        ("n,ok / x,True / y,False", [], "x,y,1"),
        ("n,a / x,1e-400 / y,2", [], "x,y,2"),
        ('n,a / "\n=1+1",0 / y,2', [], '"\'\n=1+1",y,2'),
        ("sku,x / 7,0 / 912,0.1", ["--id-column", "sku"], "7,912,0.1"),
        ("region,2010 / N,8363 / E,1331", ["--header"], "N,E,7032"),
    ],
)
def test_tables_that_are_read(gunwale, lines, flags, result):
    save("x.csv", lines)
    done = gunwale("pdist", "x.csv", *flags)
    assert (done.stdout, done.stderr) == (f"first,second,distance\n{result}\n", "")


@pytest.mark.parametrize(
    ("lines", "encoding", "option"),
    [
        ("region,2010,2020 / N,8363,8917 / E,1331,1329 / S,2049,2102", "ascii", "--header"),
        ("0,1,2 / 5,3,9 / 7,7,1", "ascii", "--header"),
        ("sku,x,y / 7,0,0 / 912,0,0.1 / 8,50,50", "ascii", "--id-column"),
        ("1,5 / 2,05 / 3,75", "ascii", "--decimal"),
        ("a,b / m,kg / 1,2 / 3,4", "ascii", "--skip-rows"),
        ("a,b / 9007199254740993,1 / 9007199254740992,1", "ascii", "--columns"),
        ("Дуб,1 / Ель,2", "cp1251", "--encoding"),
        ("Дуб,1 / Ель,2", "utf-16", "--encoding"),
    ],
)
def test_tables_that_are_refused_name_the_line_and_the_option(gunwale, lines, encoding, option):
    save("x.csv", lines, encoding)
    done = gunwale("pdist", "x.csv", status=1)
    assert "x.csv: line " in done.stderr
    assert option in done.stderr
    assert done.stdout == ""


def test_columns_are_paired_by_name(gunwale):
    save("q.csv", "height,weight / 1,2")
    save("same.csv", "Weight,Height / 2,1")
    save("other.csv", "age,height / 2,1")
    assert gunwale("cdist", "q.csv", "same.csv").stdout == "0\n"
    assert gunwale("cdist", "q.csv", "same.csv", "--columns", "1-2").stdout == "0\n"
    assert '"weight" has no match' in gunwale("cdist", "q.csv", "other.csv", status=1).stderr
    assert gunwale("cdist", "q.csv", "other.csv", "--columns", "height").stdout == "0\n"
    pairs = ("--query-columns", "weight,height", "--base-columns", "age,height")
    assert gunwale("cdist", "q.csv", "other.csv", *pairs).stdout == "0\n"


def test_each_input_may_have_options_of_its_own(gunwale):
    save("q.csv", "name,x / Ясень,1")
    save("base.csv", "name,x / Дуб,4", "cp1251")
    search = ("knn", "q.csv", "base.csv", "-k", 1)
    assert "--base-NAME" in gunwale(*search, status=1).stderr
    assert gunwale(*search, "--base-encoding", "cp1251").stdout.endswith("Ясень,1,Дуб,3\n")


def test_resuming_compares_what_the_options_made_of_a_table(gunwale):
    rows = np.random.default_rng(0).integers(1000, 9999, (4000, 40))
    save("x.csv", " / ".join(";".join(f"{n / 1000:.3f}" for n in row) for row in rows))
    job = ("knn", "x.csv", "-k", 1, "--p", 2.5, "--memory", "200KiB", "-o", "out.npz")
    with gunwale.start(*job, "--decimal", ".") as process:
        while not Path("out.npz.gunwale-resume").exists():
            assert process.poll() is None
        process.send_signal(signal.SIGTERM)
    for flags in ([","], [".", "--skip-rows", 1], [".", "--id-column", 1], [".", "--header"]):
        assert "job has changed" in gunwale(*job, "--resume", "--decimal", *flags, status=1).stderr


def test_tables_of_120000_columns(gunwale):
    rows = np.random.default_rng(0).integers(0, 100, (4, 120_000))
    names = np.char.add("c", np.arange(rows.shape[1]).astype(str))
    np.savetxt("x.csv", rows, "%g", ",", header=",".join(names), comments="")
    np.savetxt("y.csv", rows[:, ::-1], "%g", ",", header=",".join(names[::-1]).upper(), comments="")
    np.savetxt("bare.csv", rows, "%g", ",")
    for inputs in (["y.csv"], ["bare.csv", "--columns", "1-"]):
        gunwale("cdist", "x.csv", *inputs, "-o", "out.npy")
        assert_allclose(np.load("out.npy"), cdist(rows, rows), rtol=1e-12)
