"""The losses and their gradients against PyTorch's in float64, on both paths."""

import itertools
import math

import loss_reference
import pytest
import torch
import torch.nn.functional as F
from loss_reference import (
    DTYPES,
    TARGETS,
    Expected,
    assert_within_bound,
    every_combination,
    make_target,
    wide,
)

import gunwale
from gunwale.torch import cross_entropy, guard, linear_cross_entropy, nll_loss

CLASSES = 37
LAYOUTS = [
    lambda make: make(5, CLASSES),
    lambda make: make(CLASSES),
    lambda make: make(2, CLASSES, 3, 2),
    lambda make: make(2 * CLASSES, 7).T[1:, ::2],
    lambda make: make(2, 4, CLASSES)[:, :-1].transpose(1, 2),
]
# Each combination meets one layout in the quick tests, and all of them in the large ones.
SHIFTS = [0, *[pytest.param(shift, marks=pytest.mark.large) for shift in range(1, 5)]]


def random(dtype, device, spread=1.0):
    return lambda *shape: (spread * torch.randn(shape, device=device)).to(dtype)


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_cross_entropy_with_every_combination(dtype, kind, shift, device):
    weight = (torch.rand(CLASSES, device=device) + 0.5).to(dtype)
    for number, options in enumerate(every_combination(weight)):
        logits = LAYOUTS[(number + shift) % 5](random(dtype, device, 3)).requires_grad_()
        target, more = make_target(kind, logits.shape, dtype, device)
        options |= more
        inputs, expected = [logits, *[target] * target.requires_grad], None
        for native in (True, False):
            with guard(native=native):
                loss = cross_entropy(logits, target, **options)
            if expected is None:
                upstream = torch.randn_like(loss)
                expected = Expected(logits, target, upstream, options)
            on_logits, *on_target = torch.autograd.grad(loss, inputs, upstream)
            case = f"{native=} {logits.shape} {options}"
            assert loss.dtype == dtype
            assert_within_bound(loss, expected.loss, expected.loss_terms, case)
            assert_within_bound(on_logits, expected.on_logits, expected.logit_terms, case)
            for found, wanted in zip(on_target, expected.on_target, strict=True):
                assert_within_bound(found, wanted, expected.target_terms, case)


def through_layer(slopes, rows, head, bias=None):
    return [slopes @ head, slopes.T @ rows, *[slopes.sum(0)] * (bias is not None)]


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_linear_cross_entropy_with_every_combination(dtype, kind, shift, device):
    make, weight = random(dtype, device), (torch.rand(CLASSES, device=device) + 0.5).to(dtype)
    layers = [
        (make(6, 9), make(CLASSES, 9), None),
        (make(6, 9), make(CLASSES, 9), make(CLASSES)),
        (make(9), make(CLASSES, 9), make(CLASSES)),
        (make(2, 4, 9)[:, :-1], make(9, CLASSES).T, None),
        (make(9, 6).T, make(CLASSES, 18)[:, ::2], make(2 * CLASSES)[::2]),
    ]
    # The kernels' products take the logits' gradient in a half type if the inputs have one.
    roundoff = torch.finfo(dtype).eps / 2 if dtype.itemsize == 2 else 0
    for number, options in enumerate(every_combination(weight)):
        hidden, head, bias = layers[(number + shift) % 5]
        layer = [given.requires_grad_() for given in (hidden, head, bias) if given is not None]
        rows, *others = (wide(given).detach() for given in layer)
        rows = rows.reshape(-1, 9)
        logits = F.linear(rows, *others)
        flat_target, more = make_target(kind, logits.shape, dtype, device)
        options |= more
        target = flat_target.view(hidden.shape[:-1] + flat_target.shape[1:])
        upstream = make(*hidden.shape[:-1] if options["reduction"] == "none" else ())
        flat_upstream = upstream.flatten() if options["reduction"] == "none" else upstream
        spread = F.linear(rows.abs(), *map(torch.abs, others))
        expected = Expected(logits, flat_target, flat_upstream, options, spread)
        wanted = through_layer(expected.on_logits, rows, *others) + expected.on_target
        rows, others = rows.abs(), [given.abs() for given in others]
        terms = [*through_layer(expected.logit_terms, rows, *others), expected.target_terms]
        rounding = [*through_layer(roundoff * expected.on_logits.abs(), rows, *others), 0]
        for native, memory in [(True, None), (True, "64MiB"), (False, None)]:
            with guard(native=native):
                loss = linear_cross_entropy(hidden, head, target, bias, memory=memory, **options)
            case = f"{native=} {memory=} {hidden.shape} {options}"
            assert (loss.dtype, loss.shape) == (dtype, upstream.shape)
            assert_within_bound(
                loss.view_as(flat_upstream), expected.loss, expected.loss_terms, case
            )
            inputs = layer + [flat_target] * target.requires_grad
            found = torch.autograd.grad(loss, inputs, upstream, retain_graph=True)
            for i, gradient in enumerate(found):
                shaped = gradient.reshape(wanted[i].shape)
                assert_within_bound(shaped, wanted[i], terms[i], case, native * rounding[i])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_nll_loss_with_every_combination(dtype, guarded, device):
    weights = [None, (torch.rand(CLASSES, device=device) + 0.5).to(dtype)]
    cases = itertools.product(LAYOUTS, TARGETS[:2], weights, ["none", "sum", "mean"])
    for layout, kind, weight, reduction in cases:
        logp = layout(random(dtype, device)).requires_grad_()
        target, options = make_target(kind, logp.shape, dtype, device)
        options["reduction"] = reduction
        loss, exact = nll_loss(logp, target, weight, **options), wide(logp)
        expected = F.nll_loss(exact, target, wide(weight), **options)
        terms = F.nll_loss(-exact.abs(), target, wide(weight), **options)
        assert_within_bound(loss, expected, terms, options)
        upstream = torch.randn_like(loss)
        (found,) = torch.autograd.grad(loss, logp, upstream)
        assert_within_bound(found, *torch.autograd.grad(expected, exact, upstream.double()), 0)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_softmax_along_every_axis(name, dtype, guarded, device):
    for layout in [*LAYOUTS, lambda make: make(), lambda make: make(0, 3)]:
        x = layout(random(dtype, device, 3)).requires_grad_()
        for dim in range(-1, x.dim()):
            found = getattr(gunwale.torch, name)(x, dim)
            assert_within_bound(found, getattr(F, name)(wide(x), dim), dtype == torch.float64)
            # The gradient is a function of the rounded result, as PyTorch's is.
            upstream, y = torch.randn_like(found), found.detach().double()
            backward, g = getattr(torch, f"_{name}_backward_data"), upstream.double()
            expected = backward(g, y, dim, torch.float64)
            p = y.exp() if name == "log_softmax" else y
            terms = g.abs() + p * g.abs().sum(dim, keepdim=True)
            assert_within_bound(*torch.autograd.grad(found, x, upstream), expected, terms)


@pytest.mark.parametrize("kind", TARGETS)
def test_a_linear_weight_with_middle_axes(kind, guarded, device):
    make = random(torch.float64, device)
    layer = [given.requires_grad_() for given in (make(4, 3), make(5, 2, 3, 3), make(5, 2, 3))]
    target, options = make_target(kind, (4, 5, 2, 3), torch.float64, device)
    for reduction in ("none", "sum", "mean"):
        options |= {"weight": make(5).abs(), "z_loss": 0.1, "reduction": reduction}
        found = linear_cross_entropy(*layer[:2], target, linear_bias=layer[2], **options)
        logits = torch.einsum("nf,cijf->ncij", *layer[:2]) + layer[2]
        expected = loss_reference.cross_entropy(logits, target, **options)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(y.sum(), layer) for y in (found, expected))
        )


def loss_and_gradient(logits, target, **options):
    logits = logits.detach().requires_grad_()
    loss = cross_entropy(logits, torch.as_tensor(target, device=logits.device), **options)
    return loss, torch.autograd.grad(loss.sum(), logits)[0]


def assert_is(found, *values):
    expected = torch.tensor(values, dtype=torch.float64, device=found.device)
    assert_within_bound(found.flatten(), expected, 0)


def test_a_confident_row(guarded, device):
    loss, gradient = loss_and_gradient(torch.tensor([[8.0, 0]], device=device).bfloat16(), [0])
    assert_is(loss, 0.000335406)
    assert_is(gradient, -0.000335350, 0.000335350)
    loss, gradient = loss_and_gradient(torch.tensor([[1e6, 1e6 + 40]], device=device), [1])
    assert_is(loss, math.exp(-40))
    assert_is(gradient, math.exp(-40), -math.exp(-40))


def test_a_mean_whose_sum_passes_float16(guarded, device):
    logits = torch.zeros(10, 1024, 1, dtype=torch.float16, device=device).expand(-1, -1, 1000)
    target = torch.zeros(10, 1000, dtype=torch.int64, device=device)
    assert_is(cross_entropy(logits, target), 6.931471806)


@pytest.mark.parametrize("row", [[1.0, 2.0, 3.0], [math.nan, math.inf, 0.0]])
def test_only_ignored_rows(row, guarded, device):
    for reduction, expected in [("none", 0), ("sum", 0), ("mean", math.nan)]:
        logits = torch.tensor([row], device=device)
        loss, gradient = loss_and_gradient(logits, [-100], reduction=reduction, z_loss=0.1)
        assert loss.item() == pytest.approx(expected, abs=0, nan_ok=True)
        assert gradient.tolist() == [[0, 0, 0]]


def test_no_rows(guarded, device):
    hidden = torch.ones(0, 3, device=device, requires_grad=True)
    head = torch.ones(3, 3, device=device, requires_grad=True)
    target = torch.zeros(0, dtype=torch.int64, device=device)
    assert cross_entropy(hidden, target).isnan()
    assert cross_entropy(hidden, target, reduction="none").shape == (0,)
    loss = linear_cross_entropy(hidden, head, target, reduction="sum")
    loss.backward()
    assert loss == 0 and not head.grad.any()


@pytest.mark.parametrize("target", [[3], [[0.0, 0.0, 0.0, 1.0]]])
@pytest.mark.parametrize("limits", [(True, None), (False, None), (False, 2 * 96)])
def test_masked_logits(target, limits, device):
    logits = torch.tensor([[-math.inf, -math.inf, 1.0, 1.0]], device=device)
    with guard(native=limits[0], memory=limits[1]):
        loss, gradient = loss_and_gradient(logits, target)
        assert_is(loss, math.log(2))
        assert_is(gradient, 0, 0, 0.5, -0.5)
        assert loss_and_gradient(logits, [0])[0] == math.inf
        assert loss_and_gradient(logits[:, :2], [0])[0].isnan()
        assert_is(gunwale.torch.softmax(logits, 1), 0, 0, 0.5, 0.5)


def test_a_layer_of_no_features(guarded, device):
    hidden, head = torch.ones(1, 0, device=device), torch.ones(2, 0, device=device)
    bias = torch.tensor([0.0, 5.0], device=device, requires_grad=True)
    for target, expected in [(1, 0.006715348), (0, 5.006715348)]:
        loss = linear_cross_entropy(hidden, head, torch.tensor([target], device=device), bias)
        assert_is(loss, expected)
    assert_is(*torch.autograd.grad(loss, bias), -0.993307149, 0.993307149)


@pytest.mark.large
def test_more_than_2_to_the_32_logits(guarded, device):
    """Each row starts one element after the last, so only the last row holds the 10."""
    storage = torch.zeros(85_900 + 50_000, dtype=torch.float16, device=device)
    storage[-1] = 10
    logits = storage.as_strided((85_901, 50_000), (1, 1))
    losses = cross_entropy(logits, torch.full((85_901,), 49_999, device=device), reduction="none")
    assert_is(losses[-1], 1.184775027)
    assert_is(losses[:-1].unique(), 10.819778284)
