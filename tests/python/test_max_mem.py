"""gunwale.max_mem, and other libraries' retry loops around Gunwale's errors."""

import importlib
import io
import logging
import weakref

import numpy as np
import pytest
import torch
from reference import distances

import gunwale
from gunwale.max_mem import api as ours


@pytest.fixture(autouse=True)
def skip_collection(monkeypatch, request):
    """A collection with PyTorch loaded takes a tenth of a second, and these tests retry often."""
    if "released" not in request.node.name:
        monkeypatch.setattr("gunwale.max_mem._memory.gc.collect", lambda: 0)


@pytest.fixture(params=["gunwale.max_mem.api", "torch_max_mem.api"])
def api(request):
    """Tests that take this state what both packages do."""
    pytest.importorskip(request.param.partition(".")[0])
    return importlib.import_module(request.param)


class Job:
    """Runs out of memory unless `fits(batch_size, slice_size)`, and lists what it was given."""

    def __init__(self, fits):
        self.fits, self.tried = fits, []

    def run(self, x=None, batch_size: int = 1000, *, slice_size: int = 16, model=None):
        self.tried.append(batch_size)
        if not self.fits(batch_size, slice_size):
            raise RuntimeError("CUDA out of memory.")
        return batch_size


def test_sizes_halve_to_multiples_of_q_and_end_in_memory_error(api):
    job = Job(lambda *_: False)
    with pytest.raises(MemoryError) as caught:
        api.maximize_memory_utilization_decorator()(job.run)()
    assert job.tried == [1000, 480, 224, 96, 32, 16, 8, 4, 2, 1]
    assert api.is_oom_error(caught.value.__cause__) and not api.is_oom_error(caught.value)


def test_several_sizes_shrink_one_after_another(api):
    job = Job(lambda batch, size: batch == 1 and size <= 8)
    decorate = api.maximize_memory_utilization_decorator(("batch_size", "slice_size"))
    assert decorate(job.run)(batch_size=8) == (1, (1, 8))


def test_none_means_the_default(api):
    run = api.maximize_memory_utilization_decorator()(Job(lambda *_: True).run)
    assert run(batch_size=None) == (1000, (1000,))


def test_bad_arguments(api):
    with pytest.raises(ValueError, match="does not have a parameter"):
        api.maximize_memory_utilization("rows")(lambda batch_size: 0)
    with pytest.raises(ValueError, match="does not have a parameter"):
        api.infer_maximum_batch_size()(lambda batch_size: 0)
    with pytest.raises(ValueError, match="does not match"):
        api.maximize_memory_utilization(("a", "b"), q=(1, 2, 3))
    for size in (None, 2.5):
        with pytest.raises(ValueError):
            api.maximize_memory_utilization_decorator()(lambda batch_size: 0)(size)


def test_other_errors_pass_through_at_once(api):
    job = Job(lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        api.maximize_memory_utilization()(job.run)()
    assert job.tried == [1000]


def test_sizes_are_remembered_by_key(api):
    assert api.maximize_memory_utilization is api.MemoryUtilizationMaximizer
    job, maximizer = Job(lambda batch, _: batch < 300), api.MemoryUtilizationMaximizer(keys="model")
    run = maximizer(job.run)
    assert [run(batch_size=1000, model=model) for model in "aab"] == [224] * 3
    assert job.tried == [1000, 480, 224, 224, 1000, 480, 224]
    assert list(maximizer.parameter_value.values()) == [(224,), (224,)]
    assert (maximizer.parameter_names, maximizer.qs) == (("batch_size",), (32,))


def test_a_hasher_gets_the_keywords(api):
    maximizer = api.MemoryUtilizationMaximizer(hasher=lambda keywords: len(keywords["x"]))
    maximizer(Job(lambda *_: True).run)(x="abc", batch_size=5)
    assert maximizer.parameter_value == {3: (5,)}


def test_the_size_is_inferred(api):
    inner = api.maximize_memory_utilization()(lambda x, batch_size: batch_size)
    run = api.infer_maximum_batch_size(max_value=50)(inner)
    assert [run("a" * 99, batch_size=70), run("a" * 99), run("abc", batch_size=None)] == [70, 50, 3]


def test_warnings(api, caplog):
    def work(x, batch_size: float = 2.0):
        return batch_size

    with caplog.at_level(logging.WARNING):
        api.MemoryUtilizationMaximizer(keys="batch_size")
        run = api.maximize_memory_utilization(safe_devices=["cpu"])(work)
        run(torch.ones(1), batch_size=1)
        assert len(caplog.records) == 2
        api.maximize_memory_utilization()(lambda x, batch_size: 0)(torch.ones(1), batch_size=1)
        assert len(caplog.records) == 3


@pytest.mark.parametrize(
    "message",
    [
        "CUDA out of memory. Tried to allocate 2 GiB",
        "MPS backend out of memory",
        "Invalid buffer size: 74.51 GB",
        "DefaultCPUAllocator: not enough memory: you tried",
        "nonzero is not supported for tensors with more than INT_MAX elements",
        "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED. This error may appear if you passed in a "
        "non-contiguous input.",
    ],
)
def test_known_messages(api, message):
    assert api.is_oom_error(RuntimeError(message)) and not api.is_oom_error(ValueError(message))
    assert api.is_oom_error(torch.cuda.OutOfMemoryError())


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_real_host_failures_are_known(allocate):
    with pytest.raises((MemoryError, RuntimeError)) as caught:
        allocate(2**57)
    assert ours.is_oom_error(caught.value)


def test_memory_never_raises_a_size_and_a_small_call_caps_nothing():
    job = Job(lambda batch, _: batch < 300)
    run = ours.maximize_memory_utilization()(job.run)
    assert [run(None, size) for size in (4, 200, 1000, 7, 1000)] == [4, 200, 224, 7, 224]
    assert job.tried == [4, 200, 1000, 480, 224, 7, 224]


def test_keys_see_positional_arrays_by_shape_and_old_ones_are_forgotten():
    maximizer = ours.MemoryUtilizationMaximizer(keys="x", max_cache_size=2)
    run = maximizer(Job(lambda *_: True).run)
    for length, size in [(1, 10), (2, 20), (1, 11), (3, 30)]:
        run(np.ones(length), size)
    assert list(maximizer.parameter_value.values()) == [(11,), (30,)]
    maximizer.reset()
    assert maximizer.parameter_value == {}


def test_stacked_decorators():
    job = Job(lambda batch, size: size <= 4)
    run = ours.maximize_memory_utilization()(
        ours.maximize_memory_utilization("slice_size")(job.run)
    )
    assert run(batch_size=8) == 8 and len(job.tried) == 3


def test_failed_tries_are_released():
    held = []

    @ours.maximize_memory_utilization()
    def work(batch_size):
        assert all(watched() is None for watched in held)
        block = torch.ones(1)
        block.cycle = block
        held.append(weakref.ref(block))
        raise RuntimeError("CUDA out of memory.")

    with pytest.raises(MemoryError):
        work(2)
    assert [watched() for watched in held] == [None, None]


def nearest_in_batches(x, y, tried):
    def nearest(batch_size):
        tried.append(batch_size)
        return torch.cat([torch.cdist(part, y).argmin(1) for part in x.split(batch_size)])

    return nearest


@pytest.fixture
def rows(device):
    return torch.rand(32, 3, device=device), torch.rand(50_000, 3, device=device)


@pytest.mark.parametrize("library", ["gunwale.max_mem", "torch_max_mem", "accelerate"])
def test_retry_loops_recover_from_our_error(library, rows, native):
    module, tried = pytest.importorskip(library), []
    nearest = nearest_in_batches(*rows, tried)
    with gunwale.torch.guard(limits={"max_elements": 7 * 50_000}, native=native):
        if library == "accelerate":
            found = module.find_executable_batch_size(nearest, starting_batch_size=32)()
        else:
            found = module.maximize_memory_utilization()(nearest)(batch_size=32)
    assert tried[0] == 32 and tried[-1] <= 7
    assert tried == [32, 7] or library != "gunwale.max_mem"
    assert torch.equal(found, distances(*rows).argmin(1))


def test_a_limit_below_one_row_never_tries_zero(rows, native):
    tried = []
    run = ours.maximize_memory_utilization()(nearest_in_batches(*rows, tried))
    with (
        gunwale.torch.guard(limits={"max_elements": 49_999}, native=native),
        pytest.raises(MemoryError, match="batch_size at 1") as caught,
    ):
        run(32)
    assert tried == [32, 16, 8, 4, 2, 1]
    assert caught.value.__cause__.max_rows == 0


def test_advice_that_fails_does_not_creep():
    def refuse(batch_size, _):
        raise gunwale.OutOfMemory("full", max_rows=batch_size - 1)

    job = Job(refuse)
    with pytest.raises(MemoryError):
        ours.maximize_memory_utilization(q=1)(job.run)(batch_size=20)
    assert job.tried == [20, 19, 9, 4, 2, 1]


def test_an_iterator_is_not_read_a_second_time():
    @ours.maximize_memory_utilization()
    def count(rows, log, batch_size):
        found = len(list(rows))
        if batch_size > 1:
            raise RuntimeError("CUDA out of memory.")
        return found

    assert count(range(5), io.StringIO(), 2) == 5
    with pytest.raises(gunwale.Unsupported, match="pass a list"):
        ours.maximize_memory_utilization()(count.__wrapped__)(iter(range(5)), None, 2)
