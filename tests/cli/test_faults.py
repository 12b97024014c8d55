"""Signals, full disks, closed pipes and terminals."""

import os
import pty
import resource
import select
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

# Minutes of work with a small result; no test lets it finish.
LONG_JOB = ("knn", "long.npy", "-k", 1, "--p", 3, "--threads", 1, "--memory", "4MiB")


def read_until(descriptor, marker):
    seen = b""
    while marker not in seen:
        assert select.select([descriptor], [], [], 60)[0], seen
        seen += os.read(descriptor, 4096)
    return seen.decode()


@pytest.fixture
def running(gunwale, save_random):
    """The long job once it shows progress, replacing an old result; and its terminal."""
    save_random("long.npy", 150_000, 32)
    Path("out.npz").write_text("old")
    terminal, child_side = pty.openpty()
    with gunwale.start(
        *LONG_JOB,
        "-o",
        "out.npz",
        stderr=child_side,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert "knn [" in read_until(terminal, b" left")
            yield process, terminal
        finally:
            process.kill()
    os.close(terminal)
    os.close(child_side)


def assert_old_result_stands():
    assert Path("out.npz").read_text() == "old"
    saved = ["out.npz.gunwale-partial", "out.npz.gunwale-resume"]
    assert sorted(os.listdir()) in (["long.npy", "out.npz"], ["long.npy", "out.npz", *saved])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_and_keeps_the_old_result(running, stop):
    process, terminal = running
    process.send_signal(stop)
    assert process.wait(timeout=5) == -stop
    read_until(terminal, b"interrupted")
    assert_old_result_stands()


def test_an_input_that_shrinks_during_the_run(running):
    process, terminal = running
    os.truncate("long.npy", 1000)
    assert process.wait(timeout=60) == 1
    read_until(terminal, b"long.npy: the file shrank")
    assert_old_result_stands()


def test_waiting_for_standard_input_can_be_interrupted(gunwale):
    with gunwale.start("pdist", "-", stdin=subprocess.PIPE) as process:
        # More than a pipe holds, so the command is reading when this returns.
        process.stdin.write("1,2\n" * 100_000)
        process.stdin.flush()
        process.terminate()
        assert process.wait(timeout=5) == -signal.SIGTERM
        assert "interrupted" in process.stderr.read()


@pytest.mark.parametrize("name", ["out.npy", "out.csv"])
def test_a_write_that_fails_keeps_the_old_result(gunwale, save_random, name):
    save_random("x.npy", 500, 3)
    Path(name).write_text("old")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = gunwale("pdist", "x.npy", "-o", name, status=1, preexec_fn=limit_file_size)
    assert f"{name}: cannot write" in done.stderr
    assert Path(name).read_text() == "old"
    assert sorted(os.listdir()) == [name, "x.npy"]


def test_a_result_larger_than_the_disk_is_refused_at_once(gunwale):
    np.lib.format.open_memmap("x.npy", "w+", "u1", (100_000_000, 1))
    assert "not enough disk space" in gunwale("pdist", "x.npy", "-o", "out.npy", status=1).stderr
    assert os.listdir() == ["x.npy"]


def test_the_output_may_not_be_an_input(gunwale):
    Path("x.csv").write_text("1,2\n3,4\n")
    os.symlink("x.csv", "link.csv")
    assert "also the input" in gunwale("pdist", "x.csv", "-o", "link.csv", status=1).stderr
    with open("x.csv") as source:
        assert (
            "also the input" in gunwale("pdist", "-", "-o", "x.csv", stdin=source, status=1).stderr
        )
    with open("x.csv", "a") as target:
        assert "also the input" in gunwale("pdist", "x.csv", stdout=target, status=1).stderr
    assert Path("x.csv").read_text() == "1,2\n3,4\n"


def test_a_closed_pipe_ends_quietly(gunwale, save_random):
    save_random("x.npy", 2000, 3)
    with gunwale.start("pdist", "x.npy", stdout=subprocess.PIPE) as process:
        assert float(process.stdout.readline()) > 0
        process.stdout.close()
        assert process.wait(timeout=60) == 0
        assert process.stderr.read() == ""


def test_a_named_pipe_is_written_in_order_and_not_replaced(gunwale, save_random):
    x = save_random("x.npy", 1200, 3)
    os.mkfifo("pipe.npy")
    with gunwale.start("pdist", "x.npy", "-o", "pipe.npy", "--memory", "2MiB") as process:
        Path("copy.npy").write_bytes(Path("pipe.npy").read_bytes())
        assert process.wait(timeout=60) == 0
    assert Path("pipe.npy").is_fifo()
    assert_allclose(np.load("copy.npy"), pdist(x), rtol=1e-5)
