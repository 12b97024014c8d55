"""Threads, forks, interrupts and progress."""

import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import gunwale

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def test_threads_get_the_answers_of_one_thread(device):
    base = torch.rand(2000, 16, device=device)
    index, batches = gunwale.Index(base), torch.rand(16, 200, 16, device=device)

    def work(queries):
        return gunwale.cdist(queries, base), index.knn(queries, 5).indices

    with ThreadPoolExecutor(4) as pool:
        for queries, found in zip(batches, pool.map(work, batches), strict=True):
            assert all(map(torch.equal, found, work(queries)))


def test_another_thread_runs_during_a_call_and_can_interrupt_it(rng):
    """The call would take minutes. The thread sees its first values only if the GIL is free."""
    x, out = rng.random((6000, 2048), "float32"), np.full((6000, 6000), np.nan, "float32")
    has_returned = threading.Event()

    def interrupt_once_started():
        while np.isnan(out[0, 0]) and not has_returned.wait(0.005):
            pass
        if not has_returned.is_set():
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = threading.Thread(target=interrupt_once_started)
    thread.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            gunwale.cdist(x, x, "minkowski", p=2.5, out=out)
    finally:
        has_returned.set()
        thread.join()
        signal.signal(signal.SIGINT, previous)
    assert np.isnan(out).any()
    assert gunwale.pdist([[0.0], [2.0]]).tolist() == [2]


def test_exit_while_a_daemon_thread_computes():
    script = """
import threading, numpy, gunwale
started, x = threading.Event(), numpy.ones((200, 8))
def work():
    while True:
        gunwale.cdist(x, x)
        started.set()
threading.Thread(target=work, daemon=True).start()
started.wait()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


class NearestRows(torch.utils.data.Dataset):
    def __init__(self, rows, index):
        self.rows, self.index = rows, index

    def __len__(self):
        return 4

    def __getitem__(self, item):
        queries = self.rows[item::4]
        return gunwale.cdist(queries, self.rows).argmin(1), self.index.knn(queries, 1).indices[:, 0]


def test_forked_data_loader_workers():
    rows = torch.rand(2000, 32)
    dataset = NearestRows(rows, gunwale.Index(rows))
    dataset[0]  # starts the parent's threads, which a child does not inherit
    loader = torch.utils.data.DataLoader(
        dataset, batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=120
    )
    found = [[part.tolist() for part in parts] for parts in loader]
    assert found == [[list(range(item, 2000, 4))] * 2 for item in range(4)]


def pdist_on(device):
    return gunwale.pdist([[0.0], [2.0]], device=device).tolist()


def test_a_forked_child_is_told_why_the_gpu_is_gone(gpu):
    assert pdist_on(gpu) == [2]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        with pytest.raises(gunwale.DeviceError, match="fork"):
            pool.apply_async(pdist_on, [gpu]).get(120)
        assert pool.apply_async(pdist_on, ["cpu"]).get(120) == [2]


def test_progress_reports_rise_to_the_total(rng, device):
    x, reports = rng.random((500, 8)), []
    gunwale.cdist(x, x[:300], device=device, progress=lambda *report: reports.append(report))
    assert reports == sorted(reports) and reports[-1] == (150_000, 150_000)


def test_what_a_progress_function_raises_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        gunwale.pdist(np.ones((9, 2)), progress=lambda done, total: 1 / 0)


def test_progress_bar(capsys):
    gunwale.knn(np.ones((9, 2)), None, 1, progress=True)
    drawn = capsys.readouterr()
    assert drawn.out == "" and drawn.err.endswith("\n")
    assert f"knn [{'#' * 30}] 100%" in drawn.err
