"""Tensors and modes that the shortest way to the kernels must leave to the general one."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing._internal.two_tensor import TwoTensor

import gunwale
import gunwale.torch


def labels(x):
    return torch.arange(len(x), device=x.device)


CALLS = {
    "cdist": lambda library, x: library.cdist(x, x + 1),
    "pdist": lambda library, x: library.pdist(x),
    "cross_entropy": lambda library, x: getattr(library, "cross_entropy", F.cross_entropy)(
        x, labels(x)
    ),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture
def x(device):
    return torch.randn(4, 8, device=device, requires_grad=True)


@every_call
def test_an_upstream_gradient_may_be_a_view_of_a_lazy_zero(call, x):
    result = call(gunwale.torch, x).reshape(-1)
    torch.cat([result.detach(), result]).sgn().sum().backward()
    assert torch.equal(x.grad, torch.zeros_like(x))


@every_call
def test_an_input_may_be_a_view_of_a_lazy_zero(call, device):
    lazy = torch._efficientzerotensor(5, 8, device=device)[1:]
    torch.testing.assert_close(call(gunwale.torch, lazy), call(torch, torch.zeros_like(lazy)))


def test_a_lazy_zero_is_not_written(device):
    with pytest.raises(gunwale.InvalidArgument, match="lazy zero"):
        gunwale.ops.add_(torch._efficientzerotensor(4, 8, device=device), 1)


@pytest.mark.parametrize("first", [0, 1])
def test_a_freed_storage_is_refused(first, device):
    rows = torch.ones(5, 8, device=device)[first:]
    rows.untyped_storage().resize_(0)
    for function in (gunwale.pdist, gunwale.torch.pdist, gunwale.ops.sum):
        with pytest.raises(gunwale.Error):
            function(rows)


@every_call
def test_a_hook_may_unpack_a_wrapper(call, x):
    def unpack(saved):
        return TwoTensor(saved, saved.clone()) if saved.is_floating_point() else saved

    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, unpack):
        total = call(gunwale.torch, x * x).sum()
    (found,) = torch.autograd.grad(total, x)
    (expected,) = torch.autograd.grad(call(torch, x * x).sum(), x)
    torch.testing.assert_close(found.a, expected)


@every_call
def test_inference_mode_records_nothing_even_with_gradients_on(call, x):
    with torch.inference_mode(), torch.enable_grad():
        found = call(gunwale.torch, x)
    assert not found.requires_grad
    torch.testing.assert_close(found, call(torch, x).detach())


def test_a_functional_tensor_goes_through_the_op(x):
    found = gunwale.torch.pdist(torch._to_functional_tensor(x.detach()))
    torch.testing.assert_close(torch._from_functional_tensor(found), torch.pdist(x.detach()))


def test_options_that_the_library_cannot_read_are_named(x):
    with pytest.raises(gunwale.InvalidArgument, match="reduction"):
        gunwale.torch.cross_entropy(x, labels(x), reduction="\ud800")
    with pytest.raises(gunwale.InvalidArgument, match="ignore_index"):
        gunwale.torch.cross_entropy(x, labels(x), ignore_index=2**70)
    with pytest.raises(gunwale.InvalidArgument, match="64 bits"):
        gunwale.torch.knn(x, x, 2**70)
