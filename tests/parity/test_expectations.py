import json
import platform

import pytest

WRONG = ("--device", "cuda", "--case", "squareform/float32/to-matrix")
ENTRY = {
    "op": "square*",
    "dtype": "float32",
    "device": "cuda",
    "kind": "wrong_value",
    "cause": "a test",
}
MAJOR = int(platform.release().split(".")[0])


def write(parity, *entries, version=1):
    path = parity.folder / "parity-expectations.json"
    path.write_text(json.dumps({"version": version, "expectations": entries}))
    return path


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        ({}, "xfailed"),
        ({"device": "cuda:0", "case": "to-*"}, "xfailed"),
        ({"os": {"from": f"{MAJOR}", "to": f"{MAJOR}"}}, "xfailed"),
        ({"os": {"to": f"{MAJOR}0"}}, "xfailed"),
        ({"os": {"from": f"{MAJOR + 1}.0"}}, "failed"),
        ({"os": {"to": f"{MAJOR - 1}.99"}}, "failed"),
        ({"torch": {"from": "1"}}, "failed"),
        ({"device": "cpu"}, "failed"),
        ({"dtype": "float64"}, "failed"),
        ({"kind": "crash"}, "failed"),
    ],
)
def test_an_entry_excuses_only_what_it_describes(faulty, change, outcome):
    write(faulty, ENTRY | change)
    [case] = faulty.report(*WRONG, status=int(outcome == "failed"))["cases"]
    assert case["outcome"] == outcome
    assert ("fails another way" in case["message"]) == ("kind" in change)


def test_updating_adds_failures_drops_stale_entries_and_keeps_the_rest(faulty):
    elsewhere = ENTRY | {"case": "*", "device": "torch:mps", "os": {"from": "14.2"}}
    too_wide = ENTRY | {"cause": "a known bug"}
    path = write(faulty, elsewhere, too_wide, ENTRY | {"dtype": "uint8"})
    run = (
        "--device",
        "cuda",
        "--op",
        "squareform",
        "--case",
        "*/to-matrix",
        "--case",
        "*/no-pairs",
    )
    run += ("--dtype", "float32", "--dtype", "int32", "--dtype", "uint8")
    assert faulty.report(*run, status=1)["counts"]["xpassed"] == 3

    faulty(*run, "--update-expectations")
    text = path.read_text()
    kept, crash, narrowed = json.loads(text)["expectations"]
    assert kept == elsewhere
    assert (crash["dtype"], crash["kind"]) == ("int32", "crash")
    assert crash["cause"].startswith("unexplained: the worker died")
    assert (narrowed["case"], narrowed["cause"]) == ("to-matrix", "a known bug")
    assert faulty.report(*run)["counts"]["xfailed"] == 2
    faulty(*run, "--update-expectations")
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"cause": ""}, "entry 1: cause must be given"),
        ({"kind": "no_case"}, "unknown kind no_case"),
        ({"skip": True}, "unknown field skip"),
        ({"driver": {"from": "new"}}, "new is no version of driver"),
        ({"driver": "550"}, "expected an object"),
    ],
)
def test_a_bad_entry_is_named_and_the_file_is_left_alone(faulty, change, words):
    path = write(faulty, ENTRY | change)
    before = path.read_text()
    assert words in faulty(*WRONG, "--update-expectations", status=1).stderr
    assert path.read_text() == before


def test_unreadable_files(faulty):
    path = write(faulty, version=2)
    assert '"version": 1' in faulty(*WRONG, status=1).stderr
    path.write_text("{")
    assert "parity-expectations.json: " in faulty(*WRONG, status=1).stderr
    assert "absent.json" in faulty(*WRONG, "--expectations", "absent.json", status=1).stderr
