"""token_scores, linear_kl_div and contrastive_loss against float64."""

import functools
import itertools
import math

import head_references as exact
import pytest
import torch
import torch.nn.functional as F
from head_references import assert_matches, layer

import gunwale
from gunwale.torch import contrastive_loss, linear_cross_entropy, linear_kl_div, token_scores

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.fixture(
    params=[True, False, pytest.param("vulkan", marks=pytest.mark.large)],
    ids=["native", "tiled", "vulkan"],
)
def native(request, device):
    if request.param == "vulkan":
        if device != "cpu" or "vulkan:0" not in map(str, gunwale.devices()):
            pytest.skip("needs a Vulkan device, and tensors on the CPU")
        if request.node.callspec.params.get("dtype") == torch.float64:
            pytest.skip("Vulkan has no float64")
    return request.param


@pytest.fixture
def guarded(native):
    with gunwale.torch.guard(**{"device" if native == "vulkan" else "native": native}):
        yield


def combinations(**options):
    return [dict(zip(options, one, strict=True)) for one in itertools.product(*options.values())]


def targets(rows, classes, device, ignored=0.3):
    target = torch.randint(classes, rows, device=device)
    return target.masked_fill(torch.rand(rows, device=device) < ignored, -100)


@pytest.mark.parametrize("dtype", DTYPES)
def test_token_scores_with_every_option(dtype, guarded, device):
    hidden, weight, bias = layer((2, 9), 41, 16, dtype, device)
    target = targets((2, 9), 41, device)
    target[0] = F.linear(hidden[0].double(), weight.double()).argmax(-1)
    for options in combinations(
        bias=[None, bias], temperature=[1, 0.7], softcap=[None, 3], logit_scale=[1, 0.5]
    ):
        assert_matches(token_scores, exact.token_scores, hidden, weight, target, **options)


@pytest.mark.parametrize("dtype", DTYPES)
def test_divergences_with_every_option(dtype, guarded, device):
    (*student, bias), (*teacher, other) = (layer((2, 5), 41, n, dtype, device) for n in (16, 9))
    mask = (torch.arange(10, device=device) % 3 > 0).view(2, 5)
    frozen = [one.detach() for one in teacher]
    for options in combinations(
        beta=[0, 0.3, 1], temperature=[1, 2], mask=[None, mask], reduction=["mean", "none"]
    ):
        assert_matches(linear_kl_div, exact.linear_kl_div, *student, *frozen, **options)
    for beta in (0, 0.3, 1):
        options = {"bias": bias, "teacher_bias": other, "mask": mask.long(), "reduction": "sum"}
        assert_matches(linear_kl_div, exact.linear_kl_div, *student, *teacher, beta, **options)


@pytest.mark.parametrize("dtype", DTYPES)
def test_contrasts_with_every_option(dtype, guarded, device):
    learnt = torch.tensor([2.5], device=device, requires_grad=True)
    for rows, scale, symmetric in itertools.product([11, 30], [0.5, learnt], [True, False]):
        a, b, _ = layer((11,), rows, 16, dtype, device)
        assert_matches(contrastive_loss, exact.contrastive_loss, a, b, scale, symmetric)


def cross_entropy(hidden, weight, target, bias=None, class_weight=None, **options):
    dtype = torch.promote_types(hidden.dtype, torch.float32)
    return linear_cross_entropy(
        hidden, weight, target, bias, weight=class_weight, dtype=dtype, **options
    )


def plain_cross_entropy(hidden, weight, target, bias=None, class_weight=None, **options):
    reduction, z_loss = options.pop("reduction", "mean"), options.pop("z_loss", 0)
    own, _, total, _ = exact.token_scores(hidden, weight, target, bias, **options)
    shares = (target >= 0) * (1 if class_weight is None else class_weight[target.clamp(min=0)])
    losses = shares * (z_loss * total**2 - own)
    return losses.sum() / shares.sum() if reduction == "mean" else losses


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("is_tight", [False, True])
def test_many_tiles_and_odd_sizes(dtype, is_tight, native, guarded, device):
    """With this many ignored rows, the kernels also leave them out."""
    rows, classes, features = (2501, 9001, 264) if device == "cuda" else (151, 533, 24)
    hidden, weight, bias = layer((rows,), classes, features, dtype, device)
    memory = (40 << 20 if device == "cuda" else 3 << 20) if is_tight else None
    if is_tight and native and device == "cpu":
        with pytest.raises(gunwale.OutOfMemory) as refusal:
            contrastive_loss(hidden, weight, 1, memory=0)
        memory = refusal.value.needed_bytes + 200_000
    teacher = [one.detach() for one in layer((rows,), classes, 40, dtype, device)[:2]]
    shares = torch.rand(classes, device=device)
    for ignored in (0, 0.7):
        target = targets((rows,), classes, device, ignored)
        given = hidden, weight, target, bias
        for options in ({}, {"softcap": 5, "logit_scale": 1.5}):
            assert_matches(token_scores, exact.token_scores, *given, memory=memory, **options)
        for options in ({}, {"softcap": 5, "z_loss": 0.01}, {"reduction": "none"}):
            assert_matches(
                cross_entropy, plain_cross_entropy, *given, shares, memory=memory, **options
            )
        for beta in (0, 0.5):
            given = hidden, weight, *teacher, beta, 1, target >= 0
            assert_matches(linear_kl_div, exact.linear_kl_div, *given, memory=memory)
    scale = torch.tensor(1.5, requires_grad=True)
    assert_matches(contrastive_loss, exact.contrastive_loss, hidden, weight, scale, memory=memory)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_confident_rows_keep_their_digits_and_wrong_ones_their_range(dtype, guarded, device):
    hidden = torch.eye(8, device=device, dtype=dtype)[:3].requires_grad_()
    weight = torch.zeros(300, 8, device=device, dtype=dtype)
    weight[280, :3] = torch.tensor([40, 200, -200])
    target = torch.tensor([280, 7, 280], device=device)
    small = 299 * math.exp(-40)
    found = token_scores(hidden, weight, target)
    expected = torch.tensor([-small, -200, -200 - math.log(299)], device=device)
    torch.testing.assert_close(found.log_probs, expected, rtol=1e-5, atol=0)
    assert found.entropy[0].item() == pytest.approx(41 * small, rel=1e-5)
    slopes = torch.tensor([-40 * small, 200, 200], device=device, dtype=dtype)
    for loss in (-found.log_probs.sum(), cross_entropy(hidden, weight, target, reduction="sum")):
        assert loss.item() == pytest.approx(400 + math.log(299), rel=1e-6)
        torch.testing.assert_close(
            torch.autograd.grad(loss, hidden)[0].diag(), slopes, rtol=0.02, atol=0
        )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_of_equal_classes_the_first_is_on_top(dtype, guarded, device):
    zeros = functools.partial(torch.zeros, device=device, dtype=dtype)
    weight = zeros(600, 8)
    weight[[300, 310, 590]] = 1
    found = token_scores(zeros(4, 8) + 1, weight, torch.tensor([0, 300, 310, 590], device=device))
    assert found.is_top1.tolist() == [False, True, False, False]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_masked_classes_and_unused_rows_add_nothing(dtype, guarded, device):
    hidden, weight, bias = layer((4,), 9, 8, dtype, device)
    target = torch.tensor([1, -100, 2, 3], device=device)
    is_masked = torch.arange(9, device=device) > 6
    spoilt = hidden.masked_fill(torch.tensor([[0], [1], [0], [1]], device=device) > 0, math.nan)

    def total(hidden, weight, bias, rows):
        scores = token_scores(hidden, weight, target[: len(hidden)], bias)
        biases = {"bias": bias, "teacher_bias": bias.detach(), "reduction": "none"}
        given = hidden, weight, hidden.detach(), -weight.detach()
        costs = sum(linear_kl_div(*given, beta, **biases) for beta in (0, 0.5, 1))
        return (scores.log_probs + scores.entropy + scores.logsumexp + costs)[rows].sum()

    found = total(spoilt, weight, bias.masked_fill(is_masked, -math.inf), [0, 2])
    expected = total(hidden[:3], weight[:7], bias[:7], [0, 2])
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(one, (hidden, weight, bias)) for one in (found, expected))
    torch.testing.assert_close(*gradients, rtol=0, atol=0.05 if dtype == torch.bfloat16 else 1e-5)
    assert token_scores(spoilt, weight, target).entropy.isnan().tolist() == [0, 0, 0, 1]


CALLS = {
    "token_scores": lambda x, w: sum(
        one.sum() for one in token_scores(x, w, torch.arange(len(x), device=x.device))[:3]
    ),
    "linear_kl_div": lambda x, w: linear_kl_div(
        x, w, torch.ones_like(x), torch.eye(*w.shape).to(w)
    ),
    "both models": lambda x, w: linear_kl_div(x, w, x.flip(0), w, 0.3),
    "contrastive_loss": lambda x, w: contrastive_loss(x, w, x[0, 0].exp()),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_second_derivatives_and_transforms(call):
    inputs = tuple(layer((2,), 3, 2, torch.float64)[:2])
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)
    expected = torch.autograd.grad(call(*inputs), inputs)
    torch.testing.assert_close(torch.func.grad(call, (0, 1))(*inputs), expected)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_autocast_and_the_compiler(call, device):
    inputs = layer((5,), 12, 8, device=device)[:2]
    compiled = torch.compile(call, backend="aot_eager", fullgraph=True)
    with torch.autocast(device, torch.bfloat16):
        results = [call(*inputs), compiled(*inputs)]
    assert results[0].dtype == torch.float32
    assert results[0] != call(*inputs)
    assert results[0].item() == pytest.approx(call(*inputs).item(), rel=0.05)
    torch.testing.assert_close(*([one, *torch.autograd.grad(one, inputs)] for one in results))


def test_bad_arguments_are_named(native, guarded, device):
    x, w, _ = layer((3,), 5, 8, device=device)
    target = torch.tensor([0, 5, 1], device=device)
    with pytest.raises(gunwale.OutOfRange, match="token_scores: target 5 in row 1"):
        token_scores(x, w, target)
    if native != "vulkan":
        assert token_scores(x, w, target, check="deferred").log_probs.isnan().tolist() == [0, 1, 0]
        with pytest.raises(gunwale.OutOfRange, match="target 5"):
            gunwale.torch.synchronize(device)
    for message, call in {
        "integer classes": lambda: token_scores(x, w, target.float()),
        "need a target of 3": lambda: token_scores(x, w, target[:2]),
        "temperature must be positive": lambda: token_scores(x, w, target % 5, temperature=0),
        "same rows and classes": lambda: linear_kl_div(x, w, x, w[:4]),
        "beta must be from 0 to 1": lambda: linear_kl_div(x, w, x, w, 2),
        "mask must be 3 booleans": lambda: linear_kl_div(x, w, x, w, mask=target[:2] > 0),
        "mask must be boolean": lambda: linear_kl_div(x, w, x, w, mask=x[:, 0]),
        "a row for each": lambda: contrastive_loss(w, x, 1),
        "one real number": lambda: contrastive_loss(x, w, x[0]),
        "logit_scale must be positive": lambda: contrastive_loss(x, w, 0),
    }.items():
        with pytest.raises(gunwale.InvalidArgument, match=message):
            call()
    with pytest.raises(gunwale.OutOfMemory, match="contrastive_loss"):
        contrastive_loss(x, w, 1, memory=10)


def test_no_rows(guarded, device):
    x, w, _ = layer((0,), 5, 8, device=device)
    scores = token_scores(x, w, torch.zeros(0, dtype=torch.int64, device=device))
    total = scores.log_probs.sum() + linear_kl_div(x, w, x.detach(), w.detach(), reduction="sum")
    assert total == 0
    assert not torch.autograd.grad(total, w)[0].any()
