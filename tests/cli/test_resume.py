"""Runs that are killed, and continued with --resume."""

import os
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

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
# In every format, this byte comes from the first tile.
EARLY_BYTE = 200


@pytest.fixture
def inputs(save_random):
    save_random("x.npy", 1100, 200)
    save_random("y.npy", 600, 200)


def saved_rows(record):
    return dict(line.split(" ", 1) for line in record.read_text().splitlines())["rows"]


def flip_early_byte(path):
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, EARLY_BYTE)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), EARLY_BYTE)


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
        # A mark in the saved work survives only if its tile is not computed again.
        rows = saved_rows(record) if record.exists() and not out.exists() else None
        if rows:
            flip_early_byte(f"{out}.gunwale-partial")
        done = gunwale(*job, *SLOW, "--memory", chance.choice(BUDGETS), "--resume")
        if rows:
            assert f"resuming after {rows} finished rows" in done.stderr
            flip_early_byte(out)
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


# As release 0.1.0 writes it. Every later release must continue from it, so never change it.
RECORD_OF_VERSION_1 = """\
gunwale-resume 1
job --device cpu
job --metric euclidean
job -k 1
job command knn
job input-1 3 x 2 float64, values ac044e8c, labels e089e00a
job input-2 3 x 2 float64, values ac044e8c, labels e089e00a
job inputs 1
job result neighbors of 3 x 1 float64
maker Gunwale 0.1.0 AVX2
seconds 0
rows 1
band_rows 0
band_columns 0
values 1
bytes 41
first_crc 0
second_crc 0
crc 3910362643
"""


def test_a_record_of_version_1_is_continued(gunwale):
    Path("x.csv").write_text("town,x,y\nAsh,0,0\nElm,3,4\nOak,3,4.5\n")
    Path("out.csv.gunwale-resume").write_text(RECORD_OF_VERSION_1)
    # The true distance is 5, so a 7 in the result shows that the saved row was kept.
    saved = "query,rank,neighbor,distance\nAsh,1,Elm,7\n"
    Path("out.csv.gunwale-partial").write_text(saved + "Elm,1,Oa")
    done = gunwale("knn", "x.csv", "-k", 1, "-o", "out.csv", "--resume")
    assert "resuming after 1 finished rows" in done.stderr
    assert Path("out.csv").read_text() == saved + "Elm,1,Oak,0.5\nOak,1,Elm,0.5\n"
