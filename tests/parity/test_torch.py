"""PyTorch as a witness for Gunwale's CPU, and as a target."""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
# Each worker imports PyTorch, which takes longer than its cases do.
ONE_WORKER = ("--python", sys.executable, "--jobs", 1)
WITHOUT_COUNTERPART = {
    "linear_cross_entropy_with_gradients",
    "radius_neighbors",
    "rank",
    "squareform",
}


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
    path = os.pathsep.join([str(HERE), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = {**os.environ, "PYTHONPATH": path, "PYTORCH_ENABLE_MPS_FALLBACK": "1"}
    names = [
        "cdist:euclidean/float32/sample-strided",
        "cdist:cityblock/float32/sample-strided",
        "exp/float32/sample",
        "log/float32/no-axes",
        "log/float32/special-values",
    ]
    report = parity.report(
        *("--torch", "leaky", "--import", "leaky_device", "--update-expectations", *ONE_WORKER),
        *(f"--case={name}" for name in names),
        env=environment,
    )
    right, wrong, missing, asserts, afterwards = (report["named"][name] for name in names)
    assert (right["outcome"], right["baseline"]) == ("passed", "torch:cpu")
    assert (wrong["kind"], wrong["opinfo"]) == ("wrong_value", "cdist")
    assert "element (8, 0) is 0 but torch:cpu has" in wrong["message"]
    assert missing["outcome"] == "unsupported", "the CPU fallback was left on"
    assert (asserts["kind"], asserts["opinfo"]) == ("crash", "log")
    assert "device-side assert" in asserts["message"]
    assert afterwards["outcome"] == "passed"

    entries = json.loads((parity.folder / "parity-expectations.json").read_text())["expectations"]
    release = ".".join(report["devices"][0]["torch"].split(".")[:2])
    assert [(entry["device"], entry["torch"]["to"]) for entry in entries] == [
        ("torch:leaky", release)
    ] * 2

    assert "gunwale" not in wrong["script"]
    done = subprocess.run(
        [sys.executable, "-c", wrong["script"]], capture_output=True, text=True, env=environment
    )
    assert "Mismatched elements: 19 / 171" in done.stderr
