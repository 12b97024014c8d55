"""Runs that are killed, and continued with --resume."""

import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

# A fractional exponent is slow, so that small results take many tiles and several saves.
SLOW = ("--p", 2.5, "--threads", 1)
JOBS = [
    ("cdist", "x.npy", "y.npy", "-o", "out.npy"),
    ("knn", "x.npy", "y.npy", "-k", 5, "-o", "out.npz"),
    ("radius", "x.npy", "-r", 3.6, "-o", "out.csv"),
    ("pdist", "x.npy", "-o", "out.tsv"),
    ("pdist", "x.npy", "-o", "out.npy"),
    ("cdist", "x.npy", "y.npy", "-o", "out.csv"),
    ("knn", "x.npy", "-k", 5, "-o", "out.csv"),
]
BUDGETS = ["600KiB", "1MiB", "1500KiB"]


@pytest.fixture
def inputs(save_random):
    save_random("x.npy", 1100, 200)
    save_random("y.npy", 600, 200)


def saved_rows(record):
    return dict(line.split(" ", 1) for line in record.read_text().splitlines())["rows"]


def kill_and_resume(gunwale, job, kills, chance):
    """Kills `job` that often, and returns how many of the kills left work to continue."""
    out = Path(job[-1])
    record = Path(f"{out}.gunwale-resume")
    start = time.monotonic()
    gunwale(*job, *SLOW, "--memory", BUDGETS[0])
    seconds = time.monotonic() - start
    unbroken = out.read_bytes()
    resumed = 0
    while kills > 0:
        out.unlink()
        with gunwale.start(*job, *SLOW, "--memory", chance.choice(BUDGETS)) as process:
            try:
                process.wait(chance.uniform(0, seconds))
            except subprocess.TimeoutExpired:
                process.kill()
        kills -= process.returncode == -signal.SIGKILL
        assert not out.exists() or out.read_bytes() == unbroken
        rows = saved_rows(record) if record.exists() and not out.exists() else None
        done = gunwale(*job, *SLOW, "--memory", chance.choice(BUDGETS), "--resume")
        if rows:
            assert f"resuming after {rows} finished rows" in done.stderr
            resumed += 1
        assert out.read_bytes() == unbroken
        assert sorted(os.listdir()) == [out.name, "x.npy", "y.npy"]
    out.unlink()
    return resumed


@pytest.mark.parametrize("job", JOBS[:3], ids=lambda job: job[0])
def test_a_kill_at_a_random_moment(gunwale, inputs, job):
    kill_and_resume(gunwale, job, 1, random.Random(job[0]))


@pytest.mark.large
def test_a_hundred_kills(gunwale, inputs):
    chance = random.Random(0)
    kills = [len(range(i, 100, len(JOBS))) for i in range(len(JOBS))]
    resumed = [kill_and_resume(gunwale, *pair, chance) for pair in zip(JOBS, kills, strict=True)]
    print(f"{sum(resumed)} of {sum(kills)} kills left work to continue")
    assert min(resumed) > 0


def test_ctrl_c_says_how_to_resume_and_other_jobs_are_refused(gunwale, save_random):
    x = save_random("x.npy", 150_000, 32)
    job = ("knn", "x.npy", "-o", "out.npz", *SLOW, "--memory", "200KiB")
    record = Path("out.npz.gunwale-resume")
    with gunwale.start(
        *job, "-k", 1, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        try:
            while not record.exists():
                assert process.poll() is None
                time.sleep(0.01)
            assert "another run is writing it" in gunwale(*job, "-k", 1, status=1).stderr
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=5) == -signal.SIGINT
        finally:
            process.kill()
        assert "run the same command with --resume" in process.stderr.read()
    saved = record.read_text()

    def refusal(*arguments):
        return gunwale(*arguments, "--resume", status=1).stderr

    assert '-k was "1", and is now "2"' in refusal(*job, "-k", 2)
    assert '--metric was "minkowski"' in refusal("knn", "x.npy", "-o", "out.npz", "-k", 1)
    assert "float64" in refusal(*job, "-k", 1, "--dtype", "float64")
    assert 'inputs was "1"' in refusal("knn", "x.npy", *job[1:], "-k", 1)
    before = os.stat("x.npy")
    x[-1, -1] += 1
    np.save("x.npy", x)
    os.utime("x.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "input-1 was" in refusal(*job, "-k", 1)
    assert record.read_text() == saved
    assert not Path("out.npz").exists()


def test_a_run_that_ran_out_of_room_is_continued(gunwale, inputs):
    job = (*JOBS[0], *SLOW, "--memory", "1MiB")
    gunwale(*job)
    unbroken = Path("out.npy").read_bytes()
    os.remove("out.npy")
    room = len(unbroken) - 1
    failed = gunwale(
        *job, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    )
    assert "out.npy: cannot write" in failed.stderr
    assert not Path("out.npy").exists()
    assert ("--resume" in failed.stderr) == Path("out.npy.gunwale-resume").exists()
    gunwale(*job, "--resume")
    assert Path("out.npy").read_bytes() == unbroken


def test_resume_needs_a_file_but_no_earlier_run(gunwale):
    Path("x.csv").write_text("0,0\n3,4\n")
    assert "--resume needs -o" in gunwale("pdist", "x.csv", "--resume", status=2).stderr
    assert "no work was saved" in gunwale("pdist", "x.csv", "-o", "out.csv", "--resume").stderr
    assert Path("out.csv").read_text() == "5\n"


def test_damaged_work_is_computed_again(gunwale, inputs):
    job = (*JOBS[0], *SLOW, "--memory", "1MiB")
    with gunwale.start(*job) as process:
        while process.poll() is None and not Path("out.npy.gunwale-resume").exists():
            time.sleep(0.002)
        process.kill()
    with open("out.npy.gunwale-partial", "r+b") as partial:
        os.pwrite(partial.fileno(), b"\1" * 100, 200)
    assert "damaged, so it is computed again" in gunwale(*job, "--resume").stderr
    assert_allclose(
        np.load("out.npy"), cdist(np.load("x.npy"), np.load("y.npy"), "minkowski", p=2.5), rtol=1e-5
    )


@pytest.mark.parametrize("damage", [b"", b"7"])
def test_work_saved_with_no_checksum_ends_in_the_right_bytes(gunwale, damage):
    """The folder has what a stopped run of record version 1 left, and that run's input."""
    shutil.copytree(Path(__file__).with_name("stopped_run"), ".", dirs_exist_ok=True)
    with open("out.csv.gunwale-partial", "r+b") as partial:
        os.pwrite(partial.fileno(), damage, 39)
    done = gunwale("knn", "towns.csv", "-k", 1, "-o", "out.csv", "--resume")
    assert "no checksum" in done.stderr
    assert Path("out.csv").read_text() == gunwale("knn", "towns.csv", "-k", 1).stdout
    assert sorted(os.listdir()) == ["out.csv", "towns.csv"]
