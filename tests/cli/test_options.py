"""Every option of every command has its effect or is refused."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

# Each row is an option and a value that changes what the command says about `x.csv` and `y.csv`.
TABLE = {
    "--columns": ["a"],
    "--id-column": ["a"],
    "--header": [],
    "--no-header": [],
    "--delimiter": ["tab"],
    "--decimal": [","],
    "--skip-rows": [2],
    "--encoding": ["utf-16"],
}
SHARED = {
    "--metric": ["chebyshev"],
    "--p": [1],
    "--packed": [],
    "--period": [1],
    "--degrees": [],
    "--dtype": ["float16"],
    "--device": ["cuda:99"],
    "--memory": [1],
    "--max-buffer": [1],
    **TABLE,
}
WRITING = {"--output": ["out.csv"], "--resume": []}
SEARCHING = {**SHARED, **WRITING, "--resident": ["1GB"]}
GROUPING = {
    option: values for option, values in SEARCHING.items() if option not in ("--dtype", "--resume")
}
COMMANDS = {
    "cdist": (["x.csv", "y.csv"], {**SHARED, **WRITING}),
    "pdist": (["x.csv"], {**SHARED, **WRITING}),
    "knn": (["x.csv", "y.csv", "-k", 1], {**SEARCHING, "-k": [2]}),
    "radius": (["x.csv", "y.csv", "--radius", 9], {**SEARCHING, "--radius": [1]}),
    "plan": (
        ["knn", "x.csv", "y.csv"],
        {**SHARED, "--resident": ["1GB"], "-k": [2], "--json": [], "--output": ["a.npy"]},
    ),
    "devices": ([], {"--json": []}),
}
# These set resources or silence notes, and have tests of their own below.
NEUTRAL = {"--threads": [1], "--limits": ["mps"], "--quiet": []}
# test_groups.py gives each of these its effect.
CLUSTER = "--kmeans --dbscan --hdbscan --min-samples --min-cluster-size --seed --max-iter --centers"
# tests/parity gives each of these its effect.
PARITY = """--device --op --dtype --case --large --timeout --jobs --json --junit --html
    --expectations --update-expectations --torch --import --against-torch --python --support"""


@pytest.fixture(autouse=True)
def tables(gunwale):
    Path("x.csv").write_text("a,b\n0.5,0.1\n3.3,4\n1,2.5\n")
    Path("y.csv").write_text("a,b\n1.5,1.1\n2,7\n5,3.3\n")
    Path("bare.csv").write_text("0.5,0.1\n3.3,4\n1,2.5\n")
    np.save("x.npy", np.eye(2))


def outcome(gunwale, *arguments):
    with gunwale.start(*arguments, stdout=subprocess.PIPE) as process:
        printed, _ = process.communicate()
    assert process.returncode in (0, 1, 2)
    return process.returncode, printed


def options_in_help(gunwale, command):
    text = gunwale(command, "--help").stdout
    return set(re.findall(r"^ +(?:-\w, *)?(--?[a-z-]+)", text, re.MULTILINE)) - {"--help"}


def test_no_option_is_left_out_here(gunwale):
    assert options_in_help(gunwale, "duplicates") == {*GROUPING, *NEUTRAL, "--radius"}
    assert options_in_help(gunwale, "cluster") == {*GROUPING, *NEUTRAL, *CLUSTER.split()}
    for command, (_, options) in COMMANDS.items():
        neutral = NEUTRAL if command != "devices" else {}
        assert options_in_help(gunwale, command) == {*options, *neutral}
    assert options_in_help(gunwale, "parity") == set(PARITY.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_option_changes_the_outcome(gunwale, command):
    arguments, options = COMMANDS[command]
    for option, values in options.items():
        given = arguments
        if option == "--header":
            given = ["bare.csv" if word == "x.csv" else word for word in arguments]
        usual = outcome(gunwale, command, *given)
        assert usual[0] == 0
        kept = given[: given.index(option)] if option in given else given
        changed = outcome(gunwale, command, *kept, option, *values)
        assert changed != usual, option
        # Here alone is the value wrong usage: nothing to resume, no index, no metric of bits or
        # places, and no format of knn.
        is_misused = option in ("--resume", "--resident", "--packed", "--degrees") or values == [
            "a.npy"
        ]
        assert (changed[0] == 2) == is_misused, option


@pytest.mark.parametrize("command", ["cdist", "pdist", "knn", "radius"])
def test_resources_and_quiet_leave_the_result(gunwale, command):
    arguments = [command, *COMMANDS[command][0]]
    Path("x.csv").write_text("Survey\n\n" + Path("x.csv").read_text())
    usual = gunwale(*arguments)
    assert usual.stderr == "gunwale: note: x.csv: skipped line 1 above the table\n"
    for option, values in NEUTRAL.items():
        done = gunwale(*arguments, option, *values)
        assert done.stdout == usual.stdout
        assert done.stderr == ("" if option == "--quiet" else usual.stderr)


@pytest.mark.parametrize("option", TABLE)
def test_a_table_option_reaches_the_input_that_it_names_or_is_refused(gunwale, option):
    table = "bare.csv" if option == "--header" else "x.csv"
    shared, query, base = (
        (f"--{prefix}{option[2:]}", *TABLE[option]) for prefix in ("", "query-", "base-")
    )
    for inputs, own, other in (((table, "x.npy"), query, base), (("x.npy", table), base, query)):
        changed = outcome(gunwale, "cdist", *inputs, *shared)
        assert outcome(gunwale, "cdist", *inputs, *own) == changed
        assert outcome(gunwale, "cdist", *inputs) != changed
        assert "no text table" in gunwale("cdist", *inputs, *other, status=2).stderr
    assert "text table" in gunwale("pdist", "x.npy", *shared, status=2).stderr
    assert "text table" in gunwale("plan", "pdist", "9x2", *shared, status=2).stderr
    assert "two inputs" in gunwale("pdist", table, *base, status=2).stderr
    assert "excludes" in gunwale("cdist", table, table, *shared, *base, status=2).stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("plan cdist 9x2 9x2 -k 3", "-k goes with knn"),
        ("plan radius 9x2 -o out.npz", ".csv or .tsv"),
        ("plan cross_entropy 9x2 --metric cosine", "do not go with"),
        ("plan cross_entropy 9x2 --p 1", "do not go with"),
        ("plan cross_entropy 9x2 -o out.npy", "do not go with"),
        ("plan cross_entropy x.npy --dtype float16", "a file has its own"),
        ("pdist x.csv --delimiter ab", "one character"),
        ("pdist x.csv --delimiter 5", "cannot be the delimiter"),
        ("pdist x.csv --decimal ;", "a point or a comma"),
        ("pdist x.csv --skip-rows -1", "from 0 up"),
        ("pdist x.csv --encoding klingon", "iconv -l"),
        ("pdist x.csv --header=false", "header"),
        ("pdist x.csv --p 1e999", "--p"),
        ("parity --python python3", "goes with --torch"),
        ("parity --support --json", "no other option"),
    ],
)
def test_an_option_that_would_have_no_effect_is_refused(gunwale, line, cause):
    assert cause in gunwale(*line.split(), status=2).stderr
