"""The losses with the rest of PyTorch: errors, autocast, the compiler, the guard and budgets."""

import inspect
import math

import loss_reference
import pytest
import torch
import torch.nn.functional as F
from recorder import Recorder

import gunwale
from gunwale.torch import cross_entropy, guard, linear_cross_entropy, log_softmax, nll_loss
from gunwale.torch._settings import NO_LIMITS, LossSettings, SoftmaxSettings


def layer(device, rows=6, classes=11, features=4, dtype=torch.float32):
    shapes = [(rows, features), (classes, features), (classes,)]
    tensors = [torch.randn(s, dtype=dtype, device=device, requires_grad=True) for s in shapes]
    return tensors, torch.randint(classes, (rows,), device=device)


def assert_same_with_gradients(found, expected, inputs, **tolerances):
    torch.testing.assert_close(found, expected, **tolerances)
    gradients = (torch.autograd.grad(loss.sum(), inputs) for loss in (found, expected))
    torch.testing.assert_close(*gradients, **tolerances)


@pytest.mark.parametrize("name", ["cross_entropy", "nll_loss", "softmax", "log_softmax"])
def test_pytorchs_parameters_come_first(name):
    theirs, ours = (
        [(one.name, one.default) for one in inspect.signature(getattr(m, name)).parameters.values()]
        for m in (F, gunwale.torch)
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.skipif(not hasattr(F, "linear_cross_entropy"), reason="this PyTorch has none")
def test_pytorchs_linear_cross_entropy(device):
    (hidden, head, bias), target = layer(device)
    options = {"linear_bias": bias, "weight": bias.detach().abs(), "ignore_index": 3}
    found, expected = (
        module.linear_cross_entropy(input=hidden, linear_weight=head, target=target, **options)
        for module in (gunwale.torch, F)
    )
    assert_same_with_gradients(found, expected, (hidden, head, bias))


def test_the_module(device):
    logits, target = torch.randn(6, 4, device=device), torch.arange(6, device=device) % 4
    options = {"ignore_index": 1, "label_smoothing": 0.1, "softcap": 2.0, "z_loss": 0.1}
    criterion = gunwale.torch.CrossEntropyLoss(torch.rand(4), **options).to(device)
    assert list(criterion.state_dict()) == ["weight"]
    expected = loss_reference.cross_entropy(logits, target, weight=criterion.weight, **options)
    torch.testing.assert_close(criterion(logits, target), expected)


BY_TARGET = {
    "cross_entropy": cross_entropy,
    "nll_loss": nll_loss,
    "linear_cross_entropy": lambda x, target, **options: linear_cross_entropy(
        x.movedim(1, -1), torch.eye(3, device=x.device), target, **options
    ),
}


@pytest.mark.parametrize("op", BY_TARGET)
@pytest.mark.parametrize("bad", [3, -1, 2**40])
def test_a_target_outside_the_classes(op, bad, guarded, device):
    logits = torch.zeros(2, 3, 2, 2, device=device, requires_grad=True)
    good = torch.zeros(2, 2, 2, dtype=torch.int64, device=device)
    target = good.clone()
    target[1, 0, 1] = target[1, 1, 1] = bad
    message = rf"{op}\w*: target {bad} in row 5 is outside \[0, 3\)"
    for reduction in ("none", "sum", "mean"):
        with pytest.raises(gunwale.OutOfRange, match=message):
            BY_TARGET[op](logits, target, reduction=reduction)
        assert BY_TARGET[op](logits, target, reduction=reduction, check="deferred").isnan().any()
        with pytest.raises(gunwale.OutOfRange, match=message):
            gunwale.torch.synchronize(device)
        assert BY_TARGET[op](logits, good, reduction=reduction, check="deferred").isfinite().all()
        gunwale.torch.synchronize(device)


LOGITS, TARGET = torch.zeros(2, 3), torch.zeros(2, dtype=torch.int64)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cross_entropy(LOGITS, TARGET[:1]), "need a target of 2, got 1"),
        (lambda: cross_entropy(LOGITS, TARGET.float()), "must be 2 x 3 as the logits are"),
        (lambda: cross_entropy(LOGITS, TARGET.bool()), "cannot be torch.bool"),
        (lambda: cross_entropy(LOGITS, TARGET.to("meta")), "is on meta"),
        (lambda: cross_entropy(LOGITS.numpy(), TARGET), "must be a torch.Tensor"),
        (lambda: cross_entropy(LOGITS.long(), TARGET), "unsupported dtype"),
        (lambda: cross_entropy(LOGITS[:, :0], TARGET), "at least one class"),
        (lambda: cross_entropy(LOGITS, TARGET, torch.ones(2)), "weights must be 3 real numbers"),
        (lambda: cross_entropy(LOGITS, LOGITS, ignore_index=0), "ignore_index 0 cannot be used"),
        (
            lambda: cross_entropy(LOGITS, TARGET, reduction="max"),
            "cross_entropy: reduction: expected",
        ),
        (lambda: cross_entropy(LOGITS, TARGET, label_smoothing=math.nan), "label_smoothing"),
        (lambda: cross_entropy(LOGITS, TARGET, softcap=0), "softcap must be positive"),
        (lambda: cross_entropy(LOGITS, TARGET, z_loss=-1), "z_loss"),
        (lambda: cross_entropy(LOGITS, TARGET, check=False), "check must be"),
        (lambda: nll_loss(LOGITS, LOGITS), "must hold integer classes"),
        (lambda: log_softmax(LOGITS, 2), "axis 2 is outside"),
        (lambda: linear_cross_entropy(LOGITS, LOGITS.T, TARGET), "got 2 x 3 and 3 x 2"),
        (lambda: linear_cross_entropy(LOGITS, LOGITS.half(), TARGET), "weight is float16"),
        (
            lambda: linear_cross_entropy(LOGITS, LOGITS, TARGET, LOGITS[0]),
            "bias must be 2 floating",
        ),
    ],
)
def test_bad_arguments(call, message, guarded):
    with pytest.raises(gunwale.Error, match=message):
        call()


def with_a_learned_scale(logits, target):
    scale = torch.ones((), device=logits.device, requires_grad=True)
    return cross_entropy(logits, target, logit_scale=scale)


def compiled(function):
    return torch.compile(function, backend="aot_eager", dynamic=True)


# In none of these does a native kernel see the tensors first.
WITHOUT_A_KERNEL = {
    "meta": lambda logits, target: cross_entropy(logits.to("meta"), target.to("meta")),
    "vmap": lambda logits, target: torch.vmap(cross_entropy)(logits[None], target[None]),
    "middle axes": lambda logits, target: linear_cross_entropy(
        logits, torch.ones(3, 1, 3), target[:, None]
    ),
    "compiled": compiled(cross_entropy),
    "compiled formulas": compiled(with_a_learned_scale),
}


@pytest.mark.parametrize("way", WITHOUT_A_KERNEL)
@pytest.mark.parametrize("after_a_good_call", [False, True])
def test_the_library_checks_a_call_that_it_does_not_run(way, after_a_good_call, guarded):
    torch.compiler.reset()
    call, logits = WITHOUT_A_KERNEL[way], torch.zeros(5, 3)
    if after_a_good_call:
        call(logits, torch.zeros(5, dtype=torch.int64))
    with pytest.raises(gunwale.InvalidArgument, match="need a target of 5"):
        call(logits, torch.zeros(4, dtype=torch.int64))


def test_logits_are_overwritten_only_when_asked(guarded, device):
    (hidden, head, _), target = layer(device)
    expected = torch.autograd.grad(F.cross_entropy(hidden @ head.T, target), head)
    for overwrite in (False, True):
        logits = hidden @ head.T
        before = logits.detach().clone()
        loss = cross_entropy(logits, target, overwrite=overwrite)
        assert torch.equal(logits, before)
        torch.testing.assert_close(torch.autograd.grad(loss, head, retain_graph=True), expected)
        assert torch.equal(logits, before) != overwrite
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    shared = hidden[0].expand(6, 4)
    found = cross_entropy(shared, target % 4, overwrite=True)
    assert_same_with_gradients(found, F.cross_entropy(hidden[0].expand(6, 4), target % 4), hidden)


@pytest.mark.parametrize("op", BY_TARGET)
@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_a_loss_can_be_changed_in_place(op, reduction, guarded, device):
    logits = torch.randn(3, 3, device=device, requires_grad=True)
    target = torch.arange(3, device=device)
    found, expected = (BY_TARGET[op](logits, target, reduction=reduction) for _ in range(2))
    found /= 4
    assert_same_with_gradients(found, expected / 4, logits)


def unaligned(values):
    memory = bytearray(b"\0" + values.detach().numpy().tobytes())
    return torch.frombuffer(memory, dtype=values.dtype, offset=1).view(values.shape)


def test_tensors_that_are_not_aligned():
    (hidden, head, _), target = layer("cpu")
    shifted = unaligned(head).requires_grad_()
    found = linear_cross_entropy(hidden, shifted, unaligned(target))
    assert_same_with_gradients(found, F.cross_entropy(hidden @ shifted.T, target), shifted)
    labels = torch.arange(11) % 4
    found = cross_entropy(shifted, labels, overwrite=True)
    assert_same_with_gradients(found, F.cross_entropy(shifted, labels), shifted)
    rows = shifted.detach()
    assert torch.equal(gunwale.cdist(rows, rows), gunwale.cdist(rows.clone(), rows.clone()))
    with pytest.raises(gunwale.InvalidArgument, match="out must be aligned"):
        gunwale.cdist(rows, rows, out=unaligned(torch.zeros(11, 11)))


def test_a_kept_graph_gives_its_gradients_again(guarded, device):
    (hidden, head, bias), target = layer(device)
    loss = 3 * linear_cross_entropy(hidden, head, target, bias)
    first = torch.autograd.grad(loss, (hidden, head, bias), retain_graph=True)
    first = [gradient.clone() for gradient in first]
    torch.testing.assert_close(torch.autograd.grad(loss, (hidden, head, bias)), first)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_with_a_loss_scale(dtype, guarded, device):
    """Before they are scaled, most of these gradients are below float16's least number."""
    (hidden, head, bias), target = layer(device, rows=8, classes=64)
    hidden, head = (3 * given.detach().to(dtype).float() for given in (hidden, head))
    hidden, head = hidden.to(dtype).float(), head.to(dtype).float().requires_grad_()
    bias = torch.zeros_like(bias)
    (expected,) = torch.autograd.grad(F.cross_entropy(hidden @ head.T, target) * 1e-6, head)
    with torch.autocast(device, dtype):
        logits = F.linear(hidden, head)
        plain = cross_entropy(logits, target, torch.ones(64, device=device))
        torch.testing.assert_close(plain, F.cross_entropy(logits.float(), target))
        assert nll_loss(logits, target).dtype == torch.float32
        assert log_softmax(logits, 1).dtype == F.log_softmax(logits, 1).dtype
        fused = linear_cross_entropy(hidden, head, target, bias)
    assert fused.dtype == torch.float32
    scaler, optimizer = torch.amp.GradScaler(device, 2.0**30), torch.optim.SGD([head], 0)
    scaler.scale(fused * 1e-6).backward()
    scaler.unscale_(optimizer)
    eps = torch.finfo(dtype).eps
    torch.testing.assert_close(head.grad, expected, rtol=eps, atol=eps * expected.abs().max())


def test_second_derivatives_and_forward_mode(guarded, device):
    (hidden, head, bias), target = layer(device, 3, 4, 2, torch.float64)
    target[0] = -100
    options = {"softcap": 2.0, "z_loss": 0.1, "label_smoothing": 0.1}

    def total(hidden, head, bias):
        logits = F.linear(hidden, head, bias)
        return (
            cross_entropy(logits, gunwale.torch.softmax(logits.sin(), 1), **options)
            + nll_loss(log_softmax(logits, 1), target)
            + linear_cross_entropy(hidden, head, target, bias, **options)
        )

    inputs, quick = (hidden, head, bias), {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(total, inputs, check_forward_ad=True, **quick)
    assert torch.autograd.gradgradcheck(total, inputs, **quick)
    again = torch.autograd.grad(total(*inputs), inputs, create_graph=True)
    torch.testing.assert_close(again, torch.autograd.grad(total(*inputs), inputs))


def test_gradients_for_each_sample_and_for_class_weights(guarded, device):
    logits, target = torch.randn(5, 3, device=device), torch.arange(5, device=device) % 3
    for_each = torch.func.vmap(torch.func.grad(cross_entropy))
    torch.testing.assert_close(for_each(logits, target), logits.softmax(1) - F.one_hot(target))
    with pytest.raises(gunwale.OutOfRange, match="target 3 in row 2"):
        for_each(logits, target + 1)
    weight, given = torch.rand(3, device=device, requires_grad=True), logits.sin().softmax(1)
    expected = -(given * logits.log_softmax(1) * weight).sum(1).mean()
    assert_same_with_gradients(cross_entropy(logits, given, weight), expected, weight)


@pytest.mark.parametrize(
    "op", ["cross_entropy", "nll_loss", "softmax", "linear_cross_entropy", "with_gradients"]
)
def test_opcheck(op, device):
    (hidden, head, bias), target = layer(device, classes=4)
    settings = LossSettings(
        -100, "mean", 0, None, 1, 0, "now", False, hidden.dtype, NO_LIMITS, True
    )
    linear = (hidden, head.detach(), bias, target, None)
    name, *arguments = {
        "softmax": (op, hidden, *SoftmaxSettings(0, True, NO_LIMITS, True)),
        "linear_cross_entropy": (op, *linear, *settings),
        "with_gradients": (f"linear_cross_entropy_{op}", *linear, [True, False, True], *settings),
    }.get(op, (op, hidden, target, None, *settings))
    report = torch.library.opcheck(getattr(torch.ops.gunwale, name), arguments)
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.large)]
)
def test_compiles_to_one_graph_for_any_number_of_rows(backend, guarded, device):
    def total(hidden, head, bias, target):
        logits = F.linear(hidden, head, bias)
        return (
            F.cross_entropy(logits, gunwale.torch.softmax(logits.sin(), 1), label_smoothing=0.1)
            + cross_entropy(-logits.T[None], target[None], softcap=5.0, overwrite=True)
            + nll_loss(log_softmax(logits, 1), target, reduction="none").sum()
            + linear_cross_entropy(hidden, head, target, z_loss=0.1)
            + linear_cross_entropy(hidden, head, target, bias, memory="64MiB")
        )

    torch.compiler.reset()
    compiled = torch.compile(total, backend=backend, fullgraph=True, dynamic=True)
    for rows, stance in [(6, "default"), (9, "fail_on_recompile")]:
        inputs, target = layer(device, rows)
        with torch.compiler.set_stance(stance):
            assert_same_with_gradients(compiled(*inputs, target), total(*inputs, target), inputs)
            with pytest.raises(gunwale.OutOfRange):
                compiled(*inputs, target + 11)


def test_the_guard_covers_the_function_and_the_module(device):
    logits, target = torch.randn(4, 3, device=device), torch.arange(4, device=device) % 3
    with guard(), Recorder() as recorder:
        found = [F.cross_entropy(logits, target), torch.nn.CrossEntropyLoss()(logits, target)]
    assert recorder.names == {"gunwale::cross_entropy"}
    torch.testing.assert_close(found, [F.cross_entropy(logits, target)] * 2)


@pytest.mark.parametrize("kind", ["some ignored", "probabilities"])
@pytest.mark.parametrize("elements", [12, 100, 1000])
def test_small_tiles_give_the_same_answers_within_the_budget(kind, elements, device):
    (hidden, head, bias), _ = layer(device, 24, 50, 3, torch.float64)
    if elements == 12:
        hidden, head, bias = hidden[:6], head[:14], bias[:14]
    logits = F.linear(hidden, head, bias).view(2, -1, len(head)).transpose(1, 2)
    target, options = loss_reference.make_target(kind, logits.shape, torch.float64, device)
    options |= {
        "weight": bias.detach().abs(),
        "label_smoothing": 0.1,
        "softcap": 2.0,
        "z_loss": 0.1,
    }
    inputs = [hidden, head, bias, *[target] * target.requires_grad]
    expected = loss_reference.cross_entropy(logits, target, **options)
    wanted = torch.autograd.grad(expected, inputs, retain_graph=True)
    last = target.transpose(1, 2) if kind == "probabilities" else target
    with guard(memory=96 * elements, native=False):
        plain = cross_entropy(logits, target, **options)
        found = torch.autograd.grad(plain, inputs, retain_graph=True)
        torch.testing.assert_close((plain, found), (expected, wanted))
        with Recorder() as recorder:
            fused = linear_cross_entropy(hidden.view(2, -1, 3), head, last, bias, **options)
            found = torch.autograd.grad(fused, inputs)
        torch.testing.assert_close((fused, found), (expected, wanted))
        leaf = logits.detach().requires_grad_()
        assert_same_with_gradients(log_softmax(leaf, 1).sin(), leaf.log_softmax(1).sin(), leaf)
    for_rows = 10 * 8 * len(hidden)
    assert recorder.peak_bytes <= 96 * elements + for_rows + sum(one.nbytes for one in found)
    assert not any("gunwale" in name or "softmax" in name for name in recorder.names)


def test_the_tiled_path_holds_no_logits_and_skips_a_frozen_weight(device):
    (hidden, head, _), target = layer(device, 300, 400, 4)
    products = []
    for weight in (head, head.detach()):
        with guard(memory="512KiB", native=False), Recorder() as recorder:
            torch.autograd.grad(linear_cross_entropy(hidden, weight, target), hidden)
        assert recorder.peak_bytes < 300 * 400 * 4 / 2
        products.append([name for name, _ in recorder.sizes].count("aten::mm"))
    assert products[1] == products[0] * 3 / 4


def test_a_gradient_past_the_limits_is_refused(native, device):
    logits = torch.zeros(100, 100, device=device, requires_grad=True)
    with guard(limits={"max_elements": 9_999}, native=native):
        loss = cross_entropy(logits, torch.zeros(100, dtype=torch.int64, device=device))
    with pytest.raises(gunwale.OutOfMemory):
        loss.backward()


def test_gradients_that_do_not_fit_in_float32_are_computed_later(device):
    (hidden, head, _), target = layer(device, 4, 4096, 256, torch.bfloat16)
    with guard(limits={"max_buffer": head.nbytes}):
        found = torch.autograd.grad(linear_cross_entropy(hidden, head, target), head)
    expected = torch.autograd.grad(linear_cross_entropy(hidden, head, target), head)
    torch.testing.assert_close(found, expected)
