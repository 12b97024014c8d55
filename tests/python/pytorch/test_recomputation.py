"""Code that a backward pass runs again is under the guards of its first run, and no others."""

import contextlib
import functools
import gc
import threading
import weakref

import pytest
import torch
import torch.nn.functional as F
from recorder import Recorder
from reference import distances
from torch.utils.checkpoint import checkpoint

import gunwale
import gunwale.torch as gt
from gunwale.torch import guard


class Recompute(torch.autograd.Function):
    """A checkpoint as libraries write their own."""

    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx, function, *inputs):
        ctx.function = function
        ctx.save_for_backward(*inputs)
        return function(*inputs)

    @staticmethod
    def backward(ctx, upstream):
        inputs = [given.detach().requires_grad_() for given in ctx.saved_tensors]
        with torch.enable_grad():
            result = ctx.function(*inputs)
        result.backward(upstream)
        return None, *(given.grad for given in inputs)


plain = functools.partial(checkpoint, use_reentrant=False)
reentrant = functools.partial(checkpoint, use_reentrant=True)
CHECKPOINTS = {
    "plain": plain,
    "reentrant": reentrant,
    "own": Recompute.apply,
    "nested": lambda f, *inputs: plain(lambda *given: plain(f, *given).relu(), *inputs),
    "mixed": lambda f, *inputs: reentrant(functools.partial(plain, f), *inputs),
}
every_checkpoint = pytest.mark.parametrize("again", CHECKPOINTS.values(), ids=CHECKPOINTS)


@pytest.fixture
def far_rows(device):
    """PyTorch's own cdist takes a matrix product for these, which loses most digits."""
    return [(torch.rand(30, 4, device=device) + 1000).requires_grad_() for _ in range(2)]


def assert_exact_gradients(x, y):
    expected = torch.autograd.grad(distances(x, y).sum(), (x, y))
    torch.testing.assert_close((x.grad, y.grad), expected, rtol=1e-4, atol=1e-4)


@every_checkpoint
@pytest.mark.parametrize("around_backward", [contextlib.nullcontext, guard])
def test_cdist(again, around_backward, far_rows, native):
    with guard(native=native):
        total = again(torch.cdist, *far_rows).sum()
    with around_backward():
        total.backward()
    assert_exact_gradients(*far_rows)


def compiled(function):
    return torch.compile(lambda x, y: function(x, y), backend="aot_eager", fullgraph=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: plain(compiled(torch.cdist), x, y),
        lambda x, y: compiled(functools.partial(plain, torch.cdist))(x, y),
    ],
    ids=["compiled code in a checkpoint", "a checkpoint in compiled code"],
)
def test_with_the_compiler(function, far_rows):
    torch.compiler.reset()
    with guard():
        total = function(*far_rows).sum()
    total.backward()
    assert_exact_gradients(*far_rows)


@every_checkpoint
@pytest.mark.parametrize("function", [F.cross_entropy, gt.cross_entropy])
def test_the_settings_hold_again(again, function, device):
    logits = torch.randn(64, 512, device=device, requires_grad=True)
    target = torch.arange(64, device=device)
    with guard(native=False, memory=100_000):
        loss = again(lambda x: function(x, target), logits)
    with Recorder() as recorder:
        loss.backward()
    assert not any("gunwale" in name or "softmax" in name for name in recorder.names)
    assert "aten::exp" not in recorder.names_above(100_000 // 12)
    torch.testing.assert_close(
        logits.grad, *torch.autograd.grad(F.cross_entropy(logits, target), logits)
    )


def test_a_guard_around_the_backward_pass_alone_changes_no_checkpoint(device):
    hidden, head = (torch.randn(5, 5, device=device, requires_grad=True) for _ in range(2))
    target = torch.arange(5, device=device)

    def total(hidden, head):
        fused = gt.linear_cross_entropy(hidden, head, target)
        return (
            fused
            + gt.cross_entropy(hidden, target, logit_scale=3.0)
            + F.cross_entropy(head, target)
        )

    loss = plain(total, hidden, head)
    with guard(native=False):
        found = torch.autograd.grad(loss, (hidden, head))
    torch.testing.assert_close(found, torch.autograd.grad(total(hidden, head), (hidden, head)))


@every_checkpoint
def test_a_guard_inside_a_checkpoint_stays_inside(again, far_rows):
    def both(x, y):
        with guard():
            exact = torch.cdist(x, y)
        return exact + torch.cdist(x, y) / 2

    again(both, *far_rows).sum().backward()
    expected = torch.autograd.grad(both(*far_rows).sum(), far_rows)
    torch.testing.assert_close(
        [rows.grad for rows in far_rows], list(expected), rtol=1e-4, atol=1e-4
    )


def test_a_hook_is_under_the_guard_of_its_backward_pass(device):
    x, threads = torch.ones(9, 1, device=device, requires_grad=True), []
    doubled = x * 2
    doubled.register_hook(lambda g: threads.append(threading.current_thread()) or gt.pdist(g) + g)
    with guard(limits={"max_elements": 20}), pytest.raises(gunwale.OutOfMemory):
        doubled.sum().backward()
    assert threads == [threading.current_thread()]


@every_checkpoint
def test_a_dropped_graph_is_freed_at_once(again, far_rows):
    x = far_rows[0] + 1
    watched = weakref.ref(x)
    gc.disable()
    try:
        with guard():
            again(torch.cdist, x, x)
        del x
        assert watched() is None
    finally:
        gc.enable()


def test_logits_that_a_checkpoint_needs_again_are_not_overwritten(guarded, device):
    x, target = torch.randn(4, 4, device=device, requires_grad=True), torch.arange(4, device=device)

    def total(x, overwrite):
        logits = x * 2
        return logits.square().sum() + gt.cross_entropy(logits, target, overwrite=overwrite)

    losses = plain(total, x, True), total(x, False)
    torch.testing.assert_close(*(torch.autograd.grad(loss, x) for loss in losses))
