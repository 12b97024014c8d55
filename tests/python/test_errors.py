"""Errors, limits and plans."""

import pickle

import numpy as np
import pytest
import torch

import gunwale

ROWS = np.ones((4, 3), "float32")


@pytest.mark.parametrize(
    ("ours", "builtin"),
    [
        (gunwale.InvalidArgument, ValueError),
        (gunwale.OutOfRange, IndexError),
        (gunwale.Unsupported, NotImplementedError),
        (gunwale.OutOfMemory, RuntimeError),
        (gunwale.DeviceError, RuntimeError),
        (gunwale.IoError, OSError),
    ],
)
def test_errors_are_also_builtin_ones(ours, builtin):
    assert issubclass(ours, gunwale.Error) and issubclass(ours, builtin)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"metric": "nearness"}, gunwale.InvalidArgument, "nearness"),
        ({"metric": 2}, gunwale.InvalidArgument, "metric must be"),
        ({"metric": "minkowski", "p": -1}, gunwale.InvalidArgument, "p "),
        ({"p": "two"}, gunwale.InvalidArgument, "p must be a number"),
        ({"k": 5}, gunwale.InvalidArgument, "5"),
        ({"k": 1.5}, gunwale.InvalidArgument, "k must be an integer"),
        ({"k": 2**64}, gunwale.InvalidArgument, "k must fit"),
        ({"dtype": "float128x"}, gunwale.InvalidArgument, "float128x"),
        ({"dtype": 3}, gunwale.InvalidArgument, "dtype must name a type"),
        ({"device": "abacus"}, gunwale.InvalidArgument, "abacus"),
        ({"device": "cuda:63"}, gunwale.DeviceError, "cuda"),
        ({"memory": "lots"}, gunwale.InvalidArgument, "lots"),
        ({"memory": -1}, gunwale.InvalidArgument, "negative"),
        ({"memory": 1}, gunwale.OutOfMemory, "out of memory"),
        ({"limits": "toaster"}, gunwale.InvalidArgument, "toaster"),
        ({"limits": {"rows": 1}}, gunwale.InvalidArgument, "max_buffer"),
        ({"exclude": [[1], [2], [3]]}, gunwale.InvalidArgument, "offsets, indices"),
        ({"threads": -1}, gunwale.InvalidArgument, "threads"),
        ({"metirc": "cosine"}, TypeError, "metirc"),
    ],
)
def test_bad_keywords_are_named_and_the_next_call_works(keywords, error, message):
    with pytest.raises(error, match=message):
        gunwale.knn(ROWS, ROWS, **{"k": 1, **keywords})
    assert gunwale.knn(ROWS, ROWS, 1).indices.tolist() == [[0]] * 4


def test_out_of_memory_carries_its_fields_through_a_pickle(device):
    x, y = (torch.zeros(1, 100, device=device).expand(rows, 100) for rows in (21_475, 200_000))
    with pytest.raises(gunwale.OutOfMemory, match="Invalid buffer size: ") as caught:
        gunwale.cdist(x[:, :1], y[:, :1], limits={"max_elements": 2**26})
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.needed_bytes, error.limit, error.max_rows) == (
        17_180_000_000,
        "max_elements",
        335,
    )
    assert error.args == caught.value.args


def test_plan_of_shapes():
    shapes = (100_000, 100), (200_000, 100)
    cost = gunwale.plan("cdist", *shapes, dtype="float32", limits="mps")
    assert (cost.output_bytes, cost.max_rows, cost.fits) == (80_000_000_000, 21_474, False)
    assert cost.binding_limit == "max_elements"
    cost = gunwale.plan("cdist", *shapes, limits=gunwale.Limits(max_buffer="20.25GiB"))
    assert (cost.max_rows, cost.binding_limit) == (27_179, "max_buffer")
    assert gunwale.plan("cdist_tiles", *shapes, memory="1GiB").peak_bytes <= 2**30
    assert gunwale.plan("pdist", torch.Size([5, 2]), dtype="int8").output_bytes == 40


@pytest.mark.parametrize(("op", "keywords"), [("cdist", {}), ("knn", {"k": 7})])
def test_a_call_keeps_to_its_plan(op, keywords, device):
    x, y = torch.rand(700, 20, device=device), torch.rand(3000, 20, device=device)
    cost = gunwale.plan(op, x, y, memory="8MiB", **keywords)
    gunwale.release_cached_memory(device)
    gunwale.reset_peak_memory(device)
    before = gunwale.memory_stats(device).current_bytes
    getattr(gunwale, op)(x, y, memory="8MiB", **keywords)
    assert cost.output_bytes <= gunwale.memory_stats(device).peak_bytes - before <= cost.peak_bytes


def test_devices_begin_with_the_cpu():
    cpu = gunwale.devices()[0]
    assert cpu.processors >= 1 and 0 < cpu.limits.available <= cpu.total_memory
    assert gunwale.pdist([[0.0], [2.0]], device=cpu).tolist() == [2]
