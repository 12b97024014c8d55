"""The custom ops under PyTorch's own checks and its compiler."""

import pytest
import torch

import gunwale.torch
from gunwale.torch._settings import NO_LIMITS

CALLS = {
    "cdist": lambda x, y: (x.expand(2, -1, -1), y),
    "pdist": lambda x, y: (x,),
    "knn": lambda x, y: (x, y, 3),
}


def inputs(device, rows=5):
    return [torch.randn(size, 4, device=device, requires_grad=True) for size in (rows, 7)]


@pytest.mark.parametrize("op", CALLS)
def test_opcheck(op, native, device):
    arguments = [
        value.detach().requires_grad_() if isinstance(value, torch.Tensor) else value
        for value in CALLS[op](*inputs(device))
    ]
    settings = ("minkowski", 2.0, list(NO_LIMITS), native)
    report = torch.library.opcheck(getattr(torch.ops.gunwale, op), (*arguments, *settings))
    assert set(report.values()) == {"SUCCESS"}


def loss(x, y):
    nearest = gunwale.torch.knn(x, y, 2, metric="cosine").distances
    return gunwale.torch.cdist(x, y, torch.inf).sum() + gunwale.torch.pdist(x).sum() + nearest.sum()


def assert_same_value_and_gradients(compiled, eager, tensors):
    found, expected = compiled(*tensors), eager(*tensors)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        torch.autograd.grad(found, tensors), torch.autograd.grad(expected, tensors)
    )


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.large)]
)
def test_compiles_to_one_graph_for_any_number_of_rows(backend, device):
    torch.compiler.reset()
    compiled = torch.compile(loss, backend=backend, fullgraph=True, dynamic=True)
    assert_same_value_and_gradients(compiled, loss, inputs(device))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_value_and_gradients(compiled, loss, inputs(device, rows=9))


def test_compiled_code_obeys_the_guard(native, device):
    torch.compiler.reset()
    graphs = []

    def backend(graph, example_inputs):
        graphs.append(graph.code)
        return graph

    compiled = torch.compile(lambda x, y: torch.cdist(x, y).sum(), backend=backend, fullgraph=True)
    x, y = inputs(device)
    with gunwale.torch.guard(native=native):
        assert_same_value_and_gradients(compiled, lambda x, y: torch.cdist(x, y).sum(), [x, y])
    assert "gunwale.cdist" in graphs[0]
    with gunwale.torch.guard(limits={"max_elements": 34}), pytest.raises(gunwale.OutOfMemory):
        compiled(x, y)
