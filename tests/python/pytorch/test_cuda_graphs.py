"""Losses and distances in CUDA graphs, made by hand and by the compiler."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

import gunwale
import gunwale.torch as gt


def test_the_compiler_is_told_to_keep_every_op_out_of_its_graphs():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("gunwale::")]
    assert len(names) > 10
    for name in names:
        op = getattr(torch.ops.gunwale, name.partition("::")[2]).default
        assert torch.Tag.cudagraph_unsafe in op.tags, name


def layer(device):
    hidden, head = (torch.randn(rows, 32, device=device, requires_grad=True) for rows in (48, 300))
    return hidden, head, torch.randint(300, (48,), device=device)


def plain(hidden, head, target):
    return F.cross_entropy(hidden @ head.T, target)


def with_gradients(function, hidden, head, target):
    loss = function(hidden, head, target)
    return [one.detach() for one in (loss, *torch.autograd.grad(loss, (hidden, head)))]


LOSSES = {
    "guarded": (plain, gt.guard),
    "direct": (lambda h, w, target: gt.cross_entropy(h @ w.T, target), contextlib.nullcontext),
    "linear": (gt.linear_cross_entropy, contextlib.nullcontext),
}


@pytest.mark.parametrize("name", LOSSES)
def test_reduce_overhead_runs_and_a_bad_label_raises(name, gpu):
    function, context = LOSSES[name]
    torch.compiler.reset()
    compiled = torch.compile(lambda h, w, t: function(h * 1, w, t) * 1, mode="reduce-overhead")
    # The steps warm up, record, replay, and replay again after an error.
    for step in range(4):
        inputs = layer(gpu)
        with context():
            if step == 3:
                with pytest.raises(gunwale.OutOfRange):
                    compiled(*inputs[:2], inputs[2] + 300)
            torch.compiler.cudagraph_mark_step_begin()
            found = with_gradients(compiled, *inputs)
        torch.testing.assert_close(found, with_gradients(plain, *inputs), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("memory", [None, "64MiB"])
def test_a_deferred_linear_loss_replays_after_a_warm_up_on_the_default_stream(memory, gpu):
    def fused(hidden, head, target):
        return gt.linear_cross_entropy(hidden, head, target, check="deferred", memory=memory)

    inputs, graph = layer(gpu), torch.cuda.CUDAGraph()
    with_gradients(fused, *layer(gpu))
    with torch.cuda.graph(graph):
        found = with_gradients(fused, *inputs)
    inputs[0].detach().normal_()
    graph.replay()
    torch.testing.assert_close(found, with_gradients(plain, *inputs), rtol=1e-4, atol=1e-5)
    inputs[2][5] = 300
    graph.replay()
    with pytest.raises(gunwale.OutOfRange, match="target 300 in row 5"):
        gt.synchronize(gpu)


def test_a_call_so_large_that_it_asks_for_the_free_memory_is_captured(gpu):
    hidden, head = (
        torch.randn(rows, 1024, device=gpu, dtype=torch.bfloat16, requires_grad=True)
        for rows in (4096, 50257)
    )
    target, graph = torch.randint(50257, (4096,), device=gpu), torch.cuda.CUDAGraph()

    def fused(*inputs):
        return gt.linear_cross_entropy(*inputs, check="deferred")

    wanted = with_gradients(fused, hidden, head, target)
    with torch.cuda.graph(graph):
        found = with_gradients(fused, hidden, head, target)
    graph.replay()
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def test_code_that_records_its_own_graph_works_under_a_guard(native, gpu):
    logits, target = torch.randn(48, 48, device=gpu), torch.arange(48, device=gpu)

    def step():
        return F.cross_entropy(logits, target), torch.cdist(logits, logits + 1, p=1)

    graph = torch.cuda.CUDAGraph()
    step()
    with gt.guard(native=native):
        step()
        with torch.cuda.graph(graph):
            found = step()
    logits.normal_()
    graph.replay()
    torch.testing.assert_close(found, step(), rtol=1e-5, atol=1e-5)
