"""PyTorch as a witness for Gunwale's CPU, and as a target."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
# Each worker imports PyTorch, which takes longer than its cases do.
ONE_WORKER = ("--python", sys.executable, "--jobs", 1)
WITHOUT_COUNTERPART = {
    "ball_query",
    "contrastive_loss",
    "contrastive_loss_backward",
    "dbscan",
    "duplicates",
    "farthest_points",
    "hdbscan",
    "kmeans",
    "knn_backward",
    "linear_cross_entropy_with_gradients",
    "linear_kl_div",
    "linear_kl_div_backward",
    "linear_kl_div_with_gradients",
    "token_scores",
    "token_scores_backward",
    "radius_neighbors",
    "rank",
    "silhouette",
    "squareform",
}


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("PYTHONPATH", str(HERE), prepend=os.pathsep)
    monkeypatch.setenv("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    # So that only the first worker compiles PyTorch's sources.
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


def test_our_cpu_agrees_with_pytorch_in_every_cell(parity):
    # A complete run also finds an expectation whose case has gone.
    gone = {"op": "cdist", "dtype": "*", "case": "gone", "device": "cpu"}
    entries = [gone | {"kind": "crash", "cause": "a test"}]
    (parity.folder / "known.json").write_text(json.dumps({"version": 1, "expectations": entries}))
    report = parity.report(
        "--device", "cpu", "--against-torch", "--expectations", "known.json", *ONE_WORKER, status=1
    )
    odd = [case for case in report["cases"] if case["outcome"] not in ("passed", "unsupported")]
    assert [(case["name"], case["message"]) for case in odd] == [
        ("cdist/*/gone", "the expectations list it, but there is no such case")
    ]
    compared = {case["op"] for case in report["cases"] if case.get("baseline") == "torch:cpu"}
    assert {case["op"] for case in report["cases"]} - compared == WITHOUT_COUNTERPART


def test_pytorchs_cpu_matches_the_references(parity):
    report = parity.report("--torch", "cpu", "--op", "cdist*", "--op", "topk", *ONE_WORKER)
    outcomes = {name: case["outcome"] for name, case in report["named"].items()}
    assert outcomes["cdist_backward:euclidean/float32/finite-differences"] == "passed"
    assert outcomes["cdist:cityblock/float32/features-differ"] == "passed"
    assert outcomes["cdist:cityblock/int8/sample"] == "unsupported"
    assert not any(name.startswith("cdist:cosine") for name in outcomes)


def test_an_out_of_tree_device_with_faults(parity):
    names = [
        "cdist:euclidean/float32/sample-strided",
        "cdist:cityblock/float32/sample-strided",
        "exp/float32/sample",
        "log/float32/no-axes",
        "log/float32/special-values",
        "topk/int32/ties",
        "topk/int64/ties",
    ]
    report = parity.report(
        *("--torch", "leaky", "--import", "leaky_device", "--update-expectations", *ONE_WORKER),
        *(f"--case={name}" for name in names),
    )
    right, wrong, missing, asserts, afterwards, tied, untied = map(report["named"].get, names)
    assert (right["outcome"], right["baseline"]) == ("passed", "torch:cpu")
    assert (wrong["kind"], wrong["opinfo"]) == ("wrong_value", "cdist")
    assert "element (8, 0) is 0 but torch:cpu has" in wrong["message"]
    assert missing["outcome"] == "unsupported", "the CPU fallback was left on"
    assert (asserts["kind"], asserts["opinfo"]) == ("crash", "log")
    assert "device-side assert" in asserts["message"]
    assert afterwards["outcome"] == tied["outcome"] == "passed"
    assert "place 19 of row 0 neither belongs there nor ties" in untied["message"]

    entries = json.loads((parity.folder / "parity-expectations.json").read_text())["expectations"]
    release = ".".join(report["devices"][0]["torch"].split(".")[:2])
    assert [(entry["device"], entry["torch"]["to"]) for entry in entries] == [
        ("torch:leaky", release)
    ] * 3

    assert "gunwale" not in wrong["script"]
    done = subprocess.run([sys.executable, "-c", wrong["script"]], capture_output=True, text=True)
    assert "Mismatched elements: 19 / 171" in done.stderr


@pytest.mark.large
def test_one_wrong_element_in_2_to_the_31(parity):
    report = parity.report(
        *("--torch", "leaky", "--import", "leaky_device", "--large", *ONE_WORKER),
        *("--case", f"neg/int8/large-{2**31 - 1}", "--case", f"neg/int8/large-{2**31 + 1}"),
        status=1,
    )
    below, above = report["cases"]
    assert (below["outcome"], above["kind"]) == ("passed", "wrong_value")
    assert f"from element {2**31 // 251 * 251} to" in above["message"]
    done = subprocess.run([sys.executable, "-c", above["script"]], capture_output=True, text=True)
    assert "Mismatched elements: 1 /" in done.stderr
