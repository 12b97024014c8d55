"""The faults of faulty_backend.cpp are each reported as what they are."""

import shlex
import signal
import subprocess
import time
from collections import Counter
from xml.etree import ElementTree

import pytest


@pytest.mark.parametrize(
    ("dtype", "outcome", "kind", "words"),
    [
        ("float32", "failed", "wrong_value", "element (6, 6) is 9.99999997e-07"),
        ("float64", "failed", "overrun", "8 bytes past the end"),
        ("int32", "crashed", "crash", "signal 11"),
        ("int16", "timed_out", "timeout", "no answer within 3 s"),
        ("int8", "failed", "queue_error", "a queued kernel failed"),
        ("uint8", "xpassed", None, "list it as wrong_value, but it is now passed"),
        ("int64", "failed", "refused", "could not be launched"),
        ("bfloat16", "failed", "overrun", "storage of the input x"),
        ("float16", "xfailed", "wrong_value", "nan but the reference has 0"),
    ],
)
def test_each_fault_is_named(faulty_run, dtype, outcome, kind, words):
    case = faulty_run["named"][f"squareform/{dtype}/to-matrix"]
    assert (case["outcome"], case.get("kind")) == (outcome, kind)
    assert words in case["message"]
    after = faulty_run["named"][f"squareform/{dtype}/to-vector"]
    assert (after["outcome"], after["baseline"]) == ("passed", "cpu")


def test_counts_add_up_and_the_cpu_is_blameless(faulty_run):
    cases = faulty_run["cases"]
    assert Counter(faulty_run["counts"]) == Counter(case["outcome"] for case in cases)
    on_cpu = Counter(case["outcome"] for case in cases if case["device"] == "cpu")
    assert on_cpu == {"passed": 20, "unsupported": 3}


def test_junit_tells_failures_from_lost_workers(faulty_run):
    suite = ElementTree.parse(faulty_run["folder"] / "report.xml").find("*[@name='cuda:0']")
    tags = Counter(child.tag for case in suite for child in case)
    assert tags == {"failure": 6, "error": 2, "skipped": 4}
    totals = [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")]
    assert totals == [len(suite), 6, 2, 4]


def test_the_rerun_command_repeats_one_failure(faulty, faulty_run):
    case = faulty_run["named"]["squareform/float32/to-matrix"]
    text = faulty(*shlex.split(case["rerun"])[2:], status=1).stdout
    assert "squareform/float32/to-matrix on cuda:0: failed (wrong_value)" in text
    assert case["message"] in text
    assert "0 passed, 1 failed" in text


def test_a_wrong_table_fails_the_run_and_a_missing_case_cannot_be_listed(faulty):
    run = ("--device", "cuda", "--op", "forgotten", "--op", "rank:cosine", "--dtype", "int8")
    kinds = {case["name"]: case["kind"] for case in faulty.report(*run, status=1)["cases"]}
    assert kinds == {"forgotten/int8/none": "no_case", "rank:cosine/int8/unsupported": "no_error"}
    assert faulty.report(*run, "--update-expectations", status=1)["counts"]["failed"] == 1


@pytest.mark.large
def test_one_wrong_element_in_2_to_the_31(faulty):
    cases = [f"--case=clone/int8/large-{2**31 + more}" for more in (-1, 1)]
    below, above = faulty.report("--device", "cuda", "--large", *cases, status=1)["cases"]
    assert (below["outcome"], above["kind"]) == ("passed", "wrong_value")
    assert f"from element {2**31 // 251 * 251} to" in above["message"]


def test_an_interrupt_ends_a_hang_and_leaves_no_report(faulty):
    command = [faulty.binary, "parity", "--case", "squareform/int16/to-matrix", "--html", "r.html"]
    # A shell starts its background jobs with SIGINT ignored, and the command honours that.
    with subprocess.Popen(
        command,
        cwd=faulty.folder,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == -signal.SIGINT
    assert not list(faulty.folder.iterdir())


def test_the_shipped_command_has_no_faulty_back_end(binary, faulty):
    assert b"A faulty device" in faulty.binary.read_bytes()
    assert b"A faulty device" not in binary.read_bytes()
