import json
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]


def test_the_support_page_is_fresh(parity):
    page = (ROOT / "docs/support.md").read_text(encoding="utf-8")
    assert parity("--support").stdout == page, "docs/support.md is stale; run `make docs`"


def test_filters_and_the_fields_of_the_report(parity):
    report = parity.report(
        *("--device", "cpu", "--op", "?dist:jensen*", "--dtype", "int8", "--dtype", "complex64")
    )
    cells = defaultdict(set)
    for case in report["cases"]:
        assert case["name"].startswith(f"{case['op']}:jensenshannon/{case['dtype']}/")
        cells[case["op"], case["dtype"], case["device"]].add(case["outcome"])
    assert cells == {
        ("cdist", "int8", "cpu"): {"passed"},
        ("pdist", "int8", "cpu"): {"passed"},
        ("cdist", "complex64", "cpu"): {"unsupported"},
        ("pdist", "complex64", "cpu"): {"unsupported"},
    }
    promised = {"passed", "failed", "crashed", "timed_out", "unsupported", "xfailed", "xpassed"}
    assert promised <= set(report["counts"])
    assert (report["version"], report["clean"], report["complete"]) == (1, True, False)


def test_a_large_case_is_rerun_with_the_flag(parity):
    name = "squareform/int8/large-363"
    [case] = parity.report("--device", "cpu", "--large", "--case", name)["cases"]
    assert case["rerun"] == f"gunwale parity --device cpu --large --case {name}"


def test_a_case_beyond_the_devices_memory_is_counted_apart(faulty):
    name = "pdist:minkowski/float32/large-65537"
    [case] = faulty.report("--device", "cuda", "--large", "--case", name)["cases"]
    assert case["outcome"] == "out_of_memory"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--op", "cdits"], 1, "no case matches"),
        (["--case", "cdist:cosine/float32/absent"], 1, "no case matches"),
        (["--device", "cuda:63"], 1, "cannot run on cuda:63"),
        (["--html", "absent/report.html"], 1, "absent/report.html"),
        (["--torch", "cpu", "--python", "./absent"], 1, "cannot run ./absent"),
        (["--torch", "cpu", "--python", "false"], 1, "exited with status 1"),
        (["--dtype", "float8"], 2, "float8"),
        (["--timeout", "0"], 2, "above 0"),
        (["--import", "anything"], 2, "--import goes with --torch"),
        (["--torch", "cpu", "--device", "cpu"], 2, "excludes"),
    ],
)
def test_bad_usage_never_passes_as_a_clean_run(parity, arguments, status, words):
    done = parity(*arguments, status=status)
    assert words in done.stderr
    assert done.stdout == ""


def test_a_garbled_answer_is_one_cases_crash(parity):
    greeting = json.dumps({"version": 1, "device": "torch:cpu", "ops": ["cdist"]})
    worker = parity.folder / "worker"
    worker.write_text(
        f"#!/bin/sh\necho '{greeting}' >&3\nwhile read -r line <&3; do echo '{{' >&3; done\n"
    )
    worker.chmod(0o755)
    report = parity.report(
        "--torch", "cpu", "--python", worker, "--case", "cdist:cosine/int*/sample", status=1
    )
    assert [case["outcome"] for case in report["cases"]] == ["crashed"] * 4
    assert "garbled" in report["cases"][0]["message"]


def test_junit_keeps_any_text_and_stays_well_formed(parity):
    greeting = json.dumps({"version": 1, "device": "torch:cpu", "ops": ["cdist"]})
    worker = parity.folder / "worker"
    noise = 'Größe 大 <&">\x1b[0m\uffff'.encode() + b"\xff"
    worker.write_bytes(
        f"#!/bin/sh\necho '{greeting}' >&3\nread -r line <&3\n".encode()
        + b"echo '%s' >&2\n" % noise
    )
    worker.chmod(0o755)
    case = ("--case", "cdist:cosine/int8/sample")
    parity.report("--torch", "cpu", "--python", worker, *case, "--junit", "out.xml", status=1)
    [error] = ElementTree.parse(parity.folder / "out.xml").iter("error")
    assert r'Größe 大 <&">\x1b[0m\xef\xbf\xbf\xff' in error.get("message")
