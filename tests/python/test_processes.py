"""Work that goes to other processes, shares their cores, or is interrupted."""

import copy
import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
import threadpoolctl

import gunwale
from gunwale import nn, ops


def sent(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("dtype", ["bool", "int64", "bfloat16", "float64", "complex32"])
def test_a_tensor_pickles(dtype, any_device):
    tensor = ops.conj(ops.to(ops.randn(3, 4, dtype="complex64", seed=0), dtype))[::-1, 1:]
    tensor = tensor.to(any_device)
    found = sent(tensor)
    assert (found.dtype, found.device) == (dtype, tensor.device)
    values = (each.to("cpu").to(dtype="complex128").numpy() for each in (found, tensor))
    np.testing.assert_array_equal(*values)


@pytest.mark.parametrize("send", [sent, copy.deepcopy])
@pytest.mark.parametrize("training", [True, False])
def test_modules_go_on_where_they_were(send, training, rng):
    x, target = rng.random((6, 4), "float32"), [0, 1, 2, 3, 0, 1]
    for module, arguments in [
        (nn.Linear(4, 2), (x,)),
        (nn.BatchNorm1d(4, momentum=None), (x,)),
        (nn.LayerNorm(4, 0.5), (x,)),
        (nn.Dropout(0.5, seed=1), (x,)),
        (nn.FeatureAlphaDropout(seed=2), (x,)),
        (nn.LogSoftmax(dim=0), (x,)),
        (nn.NLLLoss(x[0], reduction="sum"), (x, target)),
        (nn.CrossEntropyLoss(label_smoothing=0.2), (x, target)),
    ]:
        module(*arguments)
        twin = send(module.train(training))
        assert repr(twin) == repr(module)
        np.testing.assert_array_equal(twin(*arguments), module(*arguments))


def test_an_index_pickles_with_its_metric(rng):
    rows = rng.random((30, 4), "float32")
    index = gunwale.Index(rows, p=3, w=[1, 0, 2, 3], dtype="float64")
    np.testing.assert_equal(tuple(sent(index).knn(rows, 3)), tuple(index.knn(rows, 3)))


def test_errors_keep_their_fields():
    error = sent(gunwale.OutOfMemory("full", 12, "memory", 3))
    assert (str(error), error.needed_bytes, error.limit, error.max_rows) == (
        "full",
        12,
        "memory",
        3,
    )


THREADS_STARTED = """
import contextlib, os, sys
import numpy as np, threadpoolctl, gunwale
rows = np.ones((2000, 50))
before = len(os.listdir("/proc/self/task"))
with {context}:
    gunwale.cdist(rows, rows, {keywords}), gunwale.ops.exp(np.ones(10**6))
print(len(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.skipif(
    sys.platform != "linux" or gunwale.devices()[0].processors < 2, reason="counts Linux's threads"
)
@pytest.mark.parametrize(
    ("variable", "context", "keywords", "starts_threads"),
    [
        ("", "contextlib.nullcontext()", "", True),
        ("1", "contextlib.nullcontext()", "", False),
        ("1", "contextlib.nullcontext()", "threads=2", True),
        ("", "threadpoolctl.threadpool_limits(1)", "", False),
    ],
)
def test_limits_on_threads_are_kept(variable, context, keywords, starts_threads):
    script = THREADS_STARTED.format(context=context, keywords=keywords)
    environment = {**os.environ, "OMP_NUM_THREADS": variable}
    run = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    assert (int(run.stdout) > 0) == starts_threads


def test_threadpoolctl_restores_the_threads():
    def threads():
        (pool,) = threadpoolctl.ThreadpoolController().select(internal_api="gunwale").info()
        return pool["num_threads"]

    before = threads()
    with threadpoolctl.threadpool_limits(1):
        assert threads() == 1
    assert threads() == before


def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)


def square(size):
    return np.eye(size) + 1e-3


# Each would take a minute at the least, and most would take days.
ENDLESS = {
    "sum": lambda: (ops.sum, ones(10**15)),
    "column sums": lambda: (ops.mean, ones(10**12, 1000), 0),
    "amax": lambda: (ops.amax, ones(10**7, 10**8), 1),
    "dot": lambda: (ops.dot, ones(10**15), ones(10**15)),
    "topk": lambda: (ops.topk, ones(2, 10**15), 3),
    "cross_entropy": lambda: (gunwale.cross_entropy, ones(2, 10**15), [0, 1]),
    "inv": lambda: (ops.linalg.inv, square(6000)),
    "qr": lambda: (ops.linalg.qr, square(6000)),
    "knn": lambda: (gunwale.knn, ones(10**5, 100), ones(10**9, 100), 1),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_a_signal_stops_endless_work(name):
    """The handler runs only where the library asks for it, and so does that of Ctrl-C."""
    function, *arguments = ENDLESS[name]()
    chances = []

    def stop_at_the_third(*_):
        chances.append(None)
        if len(chances) == 3:
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, stop_at_the_third)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
            function(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("limit", [{"max_pairs": 1000}, {"limits": {"max_elements": 10**6}}])
def test_too_many_pairs_are_refused_before_all_are_counted(limit, any_device):
    rows = np.zeros((30_000, 4), "float32")
    with pytest.raises(gunwale.OutOfMemory, match="at least 1439952 pairs") as caught:
        gunwale.radius_neighbors(rows, None, 1, device=any_device, **limit)
    assert caught.value.max_rows == (0 if "max_pairs" in limit else 33)
