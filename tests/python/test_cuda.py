"""Sharing a GPU with PyTorch: its streams and its allocator."""

import pytest
import torch
from reference import assert_within_bound

import gunwale
import gunwale.torch


def late_rows(gpu):
    """Rows that hold NaN until the current stream has done tens of milliseconds of other work."""
    values = torch.rand(300, 16, device=gpu)
    rows = torch.full_like(values, torch.nan)
    torch.cuda.synchronize()
    torch.cuda._sleep(100_000_000)
    return rows.copy_(values)


@pytest.mark.parametrize("computes_on", ["gpu", "host"])
def test_work_is_ordered_after_the_current_stream(computes_on, gpu):
    device = gpu if computes_on == "gpu" else "cpu"
    gunwale.cdist(torch.rand(300, 16, device=gpu), torch.rand(300, 16, device=gpu), device=device)
    with torch.cuda.stream(torch.cuda.Stream()):
        rows = late_rows(gpu)
        found = gunwale.cdist(rows, rows, device=device)
        assert found.device == rows.device
        assert_within_bound(found, rows, rows)


def test_an_index_made_on_one_stream_is_searched_on_another(gpu):
    with torch.cuda.stream(torch.cuda.Stream()):
        rows = late_rows(gpu)
        index = gunwale.Index(rows)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert index.knn(rows, 1).indices.flatten().tolist() == list(range(300))


def test_memory_comes_from_pytorch_and_goes_back(gpu):
    x = torch.rand(2048, 16, device=gpu)
    before = torch.cuda.memory_allocated()
    found = gunwale.cdist(x, x)
    assert torch.cuda.memory_allocated() - before == found.nbytes
    assert found.untyped_storage().resizable()
    del found
    assert torch.cuda.memory_allocated() == before


def test_a_graph_records_a_loss_only_with_a_deferred_check(gpu):
    logits, target = torch.randn(50, 300, device=gpu), torch.randint(300, (50,), device=gpu)
    gunwale.torch.cross_entropy(logits, target, check="deferred")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(gunwale.DeviceError, match='check="deferred"'):
            gunwale.torch.cross_entropy(logits, target)
        loss = gunwale.torch.cross_entropy(logits, target, check="deferred")
    logits.normal_()
    graph.replay()
    torch.testing.assert_close(loss, torch.nn.functional.cross_entropy(logits, target))


def test_pytorchs_cap_gives_our_error_and_the_next_call_works(gpu):
    x = torch.rand(20_000, 4, device=gpu)
    torch.cuda.empty_cache()
    try:
        gunwale.max_mem.set_memory_budget(torch.cuda.memory_reserved() + 2**30)
        with pytest.raises(gunwale.OutOfMemory):
            gunwale.cdist(x, x)
        assert_within_bound(gunwale.cdist(x[:99], x[:99]), x[:99], x[:99])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.large
def test_pytorchs_cached_blocks_count_as_free(gpu):
    torch.cuda.empty_cache()
    size = int(torch.cuda.mem_get_info()[0] * 0.7)
    torch.empty(size, dtype=torch.uint8, device=gpu)
    x, y = torch.ones(size // 500_000, 4, device=gpu), torch.zeros(100_000, 4, device=gpu)
    assert torch.cuda.mem_get_info()[0] < len(x) * len(y) * 4
    assert gunwale.cdist(x, y)[-1, -1].item() == 2
    torch.cuda.empty_cache()
