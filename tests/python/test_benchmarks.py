"""The rules of benchmarks/: which peer a ratio is to, and what fails a run. No time is real."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import gunwale

FOLDER = Path(__file__).parents[2] / "benchmarks"
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(FOLDER)
    import checks
    import peers
    import report
    import results
    import run
    import worker
    from harness import Bench, Peer, peak_row
    from results import Row


class Clock:
    now = 0.0

    def __call__(self):
        return self.now

    def call(self, milliseconds, result=0.0):
        def work():
            self.now += milliseconds / 1000
            return result

        return work


def compare(clock, ours, others, **settings):
    """A call's result is its own error."""
    return Bench("cpu", 0, clock=clock, **settings).compare("work", ours, others, float)


def row(ours, name="G1", setup="card; software", **times):
    return Row(name, "work", ours, times, setup=setup)


def test_the_ratio_is_to_the_fastest_peer_which_its_cell_names_and_marks():
    clock = Clock()
    others = {
        "slow": Peer(clock.call(80)),
        "fast": Peer(clock.call(6, result=1e-2)),
        "lucky": Peer(clock.call(20), "no error bound"),
        "missing": Peer(peers.late("no_such_library", "call")),
    }
    cells = report.cells(compare(clock, clock.call(2), others))
    assert cells["ratio to the fastest peer"] == "3x fast (6 ms, inexact: error 1.0e-02)"
    assert cells["other peers"] == "lucky (20 ms, no error bound); slow (80 ms)"


@pytest.mark.parametrize("error", [2e-5, float("inf"), float("nan")])
def test_a_wrong_result_fails_however_fast(error):
    clock = Clock()
    measured = compare(clock, clock.call(1, error), {"peer": Peer(clock.call(99))})
    assert results.verdict(measured, []).startswith("FAILED: an error")


def test_a_peak_may_reach_its_limit_but_not_pass_it():
    assert results.verdict(peak_row("work", 8, 8), []) == "ok"
    assert results.verdict(peak_row("work", 9, 8), []).startswith("FAILED")


def test_a_build_alone_calls_no_peer():
    clock = Clock()
    measured = compare(clock, clock.call(2), {"peer": Peer(pytest.fail)}, alone=True)
    assert (measured.ours, measured.peers) == (2, {})


def test_only_a_peer_may_break_a_tie_differently():
    x, y = torch.zeros(1, 1), torch.tensor([[1.0], [1.0], [2.0]])
    assert checks.knn_error((torch.ones(1, 1), torch.tensor([[1]])), x, y) == 0
    for found in (gunwale.Neighbors([[1.0]], [[1]]), ([[1.0]], [[2]])):
        with pytest.raises(checks.WrongNeighbours):
            checks.knn_error(found, x, y)


def test_pytorchs_exact_mode_joins_its_default_where_that_misses_the_bound():
    for draw, added in ((checks.uniform, []), (checks.clustered, ["PyTorch's exact mode"])):
        found = peers.pytorch(Bench("cpu"), draw(64, 100), draw(64, 100), 2, None, 1e-5)
        assert list(found) == ["PyTorch", *added]


@pytest.mark.parametrize(
    ("measured", "expected"),
    [
        (row(12, best=40, other=90), "ok"),
        (row(13, best=40, other=90), "FAILED: regressed from 4x to 3.08x"),
        (row(100, best=400), "ok"),
        (row(10, best=40, new=1), "ok"),
        (row(16, "C1", best=40), "ok"),
        (row(17, "C1", best=40), "FAILED: regressed from 4x to 2.35x"),
        (row(1.6, "G6", best=4), "ok"),
        (row(99, other=90), "not judged without best"),
        (row(99), "not judged without best"),
        (row(99, "G2", best=1), "no stated ratio"),
        (row(99, setup="another card; software", best=1), "no stated ratio"),
        (row(99, setup="card; newer software", best=99), "FAILED: regressed from 4x to 1x"),
    ],
)
def test_a_row_regresses_past_its_margin_on_the_same_hardware(measured, expected):
    stated = [row(10, best=40, other=90), row(10, "C1", best=40), row(1, "G6", best=4)]
    assert results.verdict(measured, stated) == expected


def test_an_update_takes_only_sound_rows_that_ran(tmp_path):
    stated = [row(10, name, best=40, other=90) for name in ("G1", "G2", "G3", "G10")]
    new, added = row(5, best=40), row(5, "G4", best=1)
    measured = [added, new, row(5, "G2", other=90), replace(row(5, "G3", best=9), failure="wrong")]
    results.save(results.updated(stated, measured), tmp_path / "stated.json")
    assert results.load(tmp_path / "stated.json") == [new, *stated[1:3], added, stated[3]]


def test_the_page_shows_the_stated_rows():
    page = (report.DOCS / "benchmarks.md").read_text()
    stated = results.load(results.STATED)
    assert report.filled(page, stated) == report.filled(page, stated[::-1]) == page
    assert report.filled(page, [replace(each, work="changed") for each in stated]) != page


@pytest.fixture
def fake_worker(monkeypatch, tmp_path):
    """Runs `body`, which defines `cases`, through the real worker loop in its own process."""

    def start(body, *words):
        script = f"""import json, os, pathlib, sys
sys.path.insert(0, {str(FOLDER)!r})
from results import Row
import worker
_, _, path, limit = json.loads(sys.argv[1])
{body}
worker.record(worker.Bench("cpu"), cases, "card; software", pathlib.Path(path), limit)"""
        monkeypatch.setattr(run, "WORKER", [sys.executable, "-c", script])
        status = run.main(["G*", "--output", str(tmp_path), *words])
        return status, results.load(tmp_path / "results.json")

    return start


@pytest.mark.large
def test_a_row_that_raises_or_crashes_loses_no_other(fake_worker):
    status, rows = fake_worker("""good = lambda: Row("", ours=1)
cases = [("G1", good), ("G2", lambda: 1 / 0), ("G3", lambda: os._exit(9)), ("G4", good)]""")
    assert status == 1
    assert [(each.name, bool(each.failure)) for each in rows] == [
        ("G1", False),
        ("G2", True),
        ("G3", True),
        ("G4", False),
    ]


@pytest.mark.parametrize(
    ("rows", "status"), [([row(10, best=4)], 0), ([row(20, best=4)], 1), ([], 1)]
)
def test_being_slower_than_a_peer_is_no_failure(monkeypatch, tmp_path, rows, status):
    results.save([row(10, best=4)], tmp_path / "stated.json")
    monkeypatch.setattr(run, "STATED", tmp_path / "stated.json")
    monkeypatch.setattr(run, "measure", lambda *_: rows)
    assert run.main(["--output", str(tmp_path)]) == status


def test_an_id_selects_its_own_variants(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setitem(worker.MODULES, "cuda", ("gpu", "losses"))
    chosen = worker.chosen(Bench("cuda"), ["G1", "G4"])
    assert [name for name, _ in chosen] == ["G1", "G4-1", "G4-inf"]


def test_two_builds_take_turns_and_only_suspects_run_again(monkeypatch, tmp_path):
    times = {
        "G1": ([104] * 2, [100] * 2),
        "G2": ([110] * 5, [100] * 5),
        "G3": ([110] * 5, [100, 100, 90, 105, 100]),
        "G4": ([200, 100, 100], [100] * 3),
        "G5": ([100] * 2, [None] * 2),
    }
    turns = []

    def measure(arguments, patterns, name, build):
        turns.append(bool(build))
        names = times if patterns == ["*"] else patterns
        return [Row(each, ours=times[each][bool(build)].pop(0)) for each in names]

    monkeypatch.setattr(run, "measure", measure)
    other = str(Path(gunwale.__file__).parents[1])
    lines = run.beside_build(run.parse_arguments(["--against", other, "--output", str(tmp_path)]))
    assert turns == [True, False, False, True, True, False, False, True, True, False]
    assert [line["verdict"] for line in lines] == [
        "ok",
        "FAILED: slower",
        "within the spread",
        "ok",
        "skipped: one build cannot run it",
    ]
