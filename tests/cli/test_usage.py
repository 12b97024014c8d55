"""Arguments, exit statuses, `plan` and `devices`."""

import json
import re
from pathlib import Path

import pytest

CRASH = ("plan", "cdist", "100000x100", "200000x100")


def test_version_and_help(gunwale):
    assert re.fullmatch(r"gunwale \d+\.\d+\.\d+\n", gunwale("--version").stdout)
    assert "radius" in gunwale("--help").stdout
    assert "mahalanobis" in gunwale("knn", "--help").stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "command is required"),
        ("cdits x.npy", "cdits"),
        ("cdist x.npy", "Y is required"),
        ("knn x.npy", "-k is required"),
        ("knn x.npy -k 0", "-k"),
        ("knn x.npy -k 99999999999999999999", "-k"),
        ("knn x.npy -k 1 -o out.npy", ".npz"),
        ("radius x.npy -r nan", "-r"),
        ("radius x.npy -r 1 -o out.npz", ".csv"),
        ("pdist x.npy --metric cosin", "cosine"),
        ("pdist x.npy --metric cosine --p 1", "minkowski"),
        ("pdist x.npy --p -1", "--p"),
        ("pdist x.npy --dtype int8", "floating"),
        ("pdist x.npy --memory lots", "--memory"),
        ("pdist x.npy --limits m1", "mps"),
        ("pdist x.npy --device tpu", "--device"),
        ("pdist x.npy --header --no-header", "excludes"),
        ("plan cdist 10x3", "both X and Y"),
        ("plan pdist 10x3x2", "ROWSxFEATURES"),
        ("plan pdist 99999999999999999999x3", "ROWSxFEATURES"),
        ("plan sort 10x3", "sort"),
    ],
)
def test_wrong_usage_exits_with_2(gunwale, save_random, line, cause):
    save_random("x.npy", 4, 3)
    done = gunwale(*line.split(), status=2)
    assert cause in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("pdist absent.npy", "absent.npy: cannot open: No such file"),
        ("cdist x.npy y.npy", "features"),
        ("knn x.npy x.npy -k 5", "5"),
        ("pdist x.npy --memory 1", "memory"),
        ("pdist x.npy --device cuda:99", "cuda"),
        ("plan cdist 4x3 4x2", "features"),
    ],
)
def test_failure_exits_with_1(gunwale, save_random, line, cause):
    save_random("x.npy", 4, 3)
    save_random("y.npy", 4, 2)
    done = gunwale(*line.split(), status=1)
    assert cause in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("flags", "rows", "limit"),
    [
        (["--limits", "mps"], 21_474, "max_elements"),
        (["--max-buffer", "20.25GiB"], 27_179, "max_buffer"),
    ],
)
def test_plan_for_the_call_that_crashes_elsewhere(gunwale, flags, rows, limit):
    text = gunwale(*CRASH, *flags).stdout
    for part in ("74.51 GiB", f"{rows:,} rows", limit):
        assert part in text
    plan = json.loads(gunwale(*CRASH, *flags, "--json").stdout)
    assert (plan["output_bytes"], plan["max_rows"]) == (80_000_000_000, rows)
    assert (plan["binding_limit"], plan["fits"]) == (limit, False)
    assert 0 < plan["scratch_bytes"] <= plan["peak_bytes"] < 80e9 <= plan["array_peak_bytes"]
    assert plan["tiles"] > 1

    smaller = gunwale("plan", "cdist", f"{rows:,}x100", "200_000x100", *flags, "--json")
    assert json.loads(smaller.stdout)["fits"]


def test_plan_keeps_to_the_budget(gunwale):
    plan = json.loads(gunwale(*CRASH, "--memory", "64MiB", "--json").stdout)
    assert plan["peak_bytes"] <= 64 << 20


def test_plan_covers_the_losses(gunwale):
    flags = ("--dtype", "bfloat16", "--limits", "mps")
    assert "85,899 rows" in gunwale("plan", "cross_entropy_backward", "85901x50000", *flags).stdout
    linear = ("plan", "linear_cross_entropy", "8192x4096", "128256x4096", "--memory", "32MiB")
    plan = json.loads(gunwale(*linear, *flags, "--json").stdout)
    assert 16 << 20 < plan["scratch_bytes"] <= 32 << 20
    assert plan["output_bytes"] == 2 + 8192 * 8


def test_plan_takes_files_and_shapes_alike(gunwale, save_random):
    save_random("x.npy", 50, 3)
    Path("x.csv").write_text("1,2,3\n" * 50)

    def plan(*arguments):
        return json.loads(gunwale("plan", *arguments, "--limits", "mps", "--json").stdout)

    assert plan("knn", "x.npy", "9x3", "-k", 4) == plan("knn", "50x3", "9x3", "-k", 4)
    assert plan("knn", "x.npy", "-k", 4)["output_bytes"] == 50 * 4 * (4 + 8)
    assert plan("pdist", "x.csv") == plan("pdist", "50x3", "--dtype", "float64")
    assert plan("radius", "x.npy")["tiles"] >= 1


def test_devices_lists_the_cpu_first(gunwale):
    cpu = json.loads(gunwale("devices", "--json").stdout)[0]
    assert cpu["device"] == "cpu"
    assert 0 < cpu["available_bytes"] <= cpu["total_bytes"]
    assert cpu["architecture"] in gunwale("devices").stdout.splitlines()[0]
