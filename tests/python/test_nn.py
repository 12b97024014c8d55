"""gunwale.nn against torch.nn over several steps, and what a parity case cannot see."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import gunwale
from gunwale import nn, ops

WEIGHT = torch.linspace(0.5, 2, 4, dtype=torch.float64)
F64 = {"dtype": torch.float64}
MODULES = [
    ("Linear", (4, 3), F64, (2, 5, 4)),
    ("Linear", (4, 3, False), {"dtype": torch.complex128}, (5, 4)),
    ("Linear", (4, 3), {"dtype": torch.complex128}, (4,)),
    ("BatchNorm1d", (4,), F64, (5, 4)),
    ("BatchNorm1d", (4, 0.01, None), F64, (3, 4, 2)),
    ("BatchNorm1d", (4, 1e-5, 0.5, False), F64, (5, 4)),
    ("BatchNorm1d", (4, 1e-5, 0.1, True, False), F64, (1, 4, 3)),
    ("LayerNorm", (4,), F64, (5, 4)),
    ("LayerNorm", ([2, 4], 0.1, True, False), F64, (3, 2, 4)),
    ("LayerNorm", (4, 1e-5, False), F64, (4,)),
    ("LogSoftmax", (-1,), {}, (2, 3, 4)),
    ("NLLLoss", (WEIGHT, None, 2), {}, (5, 4)),
    ("CrossEntropyLoss", (), {}, (5, 4, 2)),
    ("CrossEntropyLoss", (WEIGHT,), {"reduction": "none", "label_smoothing": 0.2}, (5, 4)),
]


def as_torch(tensor):
    return torch.from_dlpack(tensor).clone()


def snapshot(module):
    grads = [None if p.grad is None else p.grad.numpy().tolist() for p in module.parameters()]
    return {name: value.numpy().tolist() for name, value in module.state_dict().items()}, grads


def close(got, want):
    torch.testing.assert_close(got, want, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize(("name", "arguments", "keywords", "shape"), MODULES)
def test_steps_match_torch(device, name, arguments, keywords, shape):
    theirs = getattr(torch.nn, name)(*arguments, **keywords).to(device)
    place = {"device": device} if "dtype" in keywords else {}
    ours = getattr(nn, name)(*arguments, **keywords, **place)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    if name != "Linear":
        for key, value in theirs.state_dict().items():
            close(as_torch(ours.state_dict()[key]).to(device), value)
    for parameter in theirs.parameters():
        parameter.data.normal_()
    ours.load_state_dict(theirs.state_dict())

    for step, training in enumerate([True, True, False, True, False]):
        if step == 3:
            ours.zero_grad()
            theirs.zero_grad()
            assert all(parameter.grad is None for parameter in ours.parameters())
        x = torch.randn(shape, dtype=keywords.get("dtype", torch.float64), device=device)
        rest = [torch.randint(4, shape[:1] + shape[2:], device=device)] if "Loss" in name else []
        leaf = x.clone().requires_grad_()
        want = theirs.train(training)(leaf, *rest)
        close(ours.train(training)(x, *rest), want.detach())
        upstream = torch.randn_like(want)
        (want * upstream.conj()).real.sum().backward()
        # The mode that counts is the forward pass's.
        close(ours.train(not training).backward(upstream), leaf.grad)
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            close(as_torch(mine.grad), other.grad)
        for mine, other in zip(ours.buffers(), theirs.buffers(), strict=True):
            close(as_torch(mine).to(device), other)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["BatchNorm1d", "LayerNorm"])
def test_a_float32_norm_takes_half_types_and_rounds_once(name, dtype):
    x, upstream = torch.randn(2, 6, 4).to(dtype)
    narrow, wide = getattr(nn, name)(4), getattr(nn, name)(4)
    assert torch.equal(narrow(x), wide(x.float()).to(dtype))
    assert torch.equal(narrow.backward(upstream), wide.backward(upstream.float()).to(dtype))
    assert snapshot(narrow) == snapshot(wide)


def test_a_half_gradient_is_rounded_after_it_is_accumulated():
    layer = nn.Linear(1, 1, dtype="float16")
    layer(np.ones((2, 1), np.float16))
    layer.backward(np.float16([[-2048], [0]]))
    layer.backward(np.float16([[2048], [1]]))
    assert snapshot(layer)[1] == [[[1.0]], [1.0]]


def test_normalising_the_ends_of_the_range():
    x = np.float32([[-3e38, 3e38, 3e38, 3e38], [-1e-30, 1e-30, 1e-30, 1e-30]])
    want = np.array([[-3, 1, 1, 1]] * 2) / 3**0.5
    np.testing.assert_allclose(nn.LayerNorm(4, eps=0)(x), want, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_linear_starts_uniform_and_repeats_by_seed(dtype):
    def start(seed):
        layer = nn.Linear(25, 400, dtype=dtype, seed=seed)
        return [parameter.numpy().view(np.float32).ravel() for parameter in layer.parameters()]

    weight, bias = start(1)
    for values in (weight, bias):
        assert -0.2 <= values.min() < -0.19
        assert 0.19 < values.max() <= 0.2
        assert values.std() == pytest.approx(0.2 / 3**0.5, rel=0.1)
    assert np.array_equal(weight, start(1)[0])
    others = [bias, *start(2), *start(None), *start(None)]
    assert len({tuple(values[:8]) for values in [weight, *others]}) == 8


@pytest.mark.parametrize("kind", [nn.Dropout, nn.FeatureAlphaDropout])
def test_masks_follow_the_seed_and_the_training_calls_that_returned(kind):
    x = np.ones((8, 16), np.float32)
    first, second = kind(seed=3), kind(seed=3)
    masks = [first(x), first(x), kind(seed=4)(x), kind()(x), kind()(x)]
    assert len({mask.tobytes() for mask in masks}) == 5
    assert second.eval()(x) is x
    with pytest.raises(gunwale.OutOfMemory):
        second.train()(x, limits={"max_elements": 100})
    assert np.array_equal([second(x), second(np.asfortranarray(x))], masks[:2])
    unseeded = kind()
    kept = unseeded(x) > 0
    assert np.array_equal(unseeded.backward(x) != 0, kept)


def test_dropout_in_place():
    want = nn.Dropout(seed=0)(np.ones(32))
    for x in (np.ones(32), torch.ones(32), gunwale.Tensor(np.ones(32))[::-1]):
        assert nn.Dropout(inplace=True, seed=0)(x) is x
        assert np.array_equal(x, want)
    with pytest.raises(gunwale.InvalidArgument, match="read-only"):
        nn.Dropout(inplace=True)(np.broadcast_to(1.0, 4))


@pytest.mark.parametrize("make", [lambda: nn.LayerNorm(4, 1e-5, False), lambda: nn.LogSoftmax(1)])
def test_an_output_may_be_overwritten(make, rng):
    module, (x, upstream) = make(), rng.normal(size=(2, 3, 4))
    output = module(x)
    want = module.backward(upstream)
    output[:] = 0
    assert np.array_equal(module.backward(upstream), want)


@pytest.mark.parametrize(
    "make", [lambda: nn.BatchNorm1d(4, momentum=None), lambda: nn.Linear(4, 4, seed=0)]
)
def test_a_call_that_raises_changes_nothing(make, rng):
    module, (x, upstream) = make(), rng.normal(size=(2, 3, 4)).astype(np.float32)
    module(x)
    gradient = module.backward(upstream)
    before = snapshot(module)
    ones = {name: np.ones(value.shape) for name, value in module.state_dict().items()}
    # The second limit lets Linear's gradient by the input through, but not that by its weight.
    failures = [
        lambda: module(2 * x, limits={"max_elements": 11}),
        lambda: module.backward(upstream, limits={"max_elements": 11 + (len(ones) == 2)}),
        lambda: module(x[:, :3]),
        lambda: module(x.astype(np.float64)),
        lambda: module.backward(upstream[:2]),
        lambda: module.load_state_dict({**ones, "weight": np.ones(5)}),
        lambda: module.load_state_dict({**ones, "extra": np.ones(5)}),
    ]
    for fail in failures:
        with pytest.raises(gunwale.Error):
            fail()
        assert snapshot(module) == before
    assert np.array_equal(module.backward(upstream), gradient)


def test_state_is_loaded_in_place():
    norm = nn.BatchNorm1d(2)
    weight = norm.weight
    norm.load_state_dict({"weight": norm.bias, "bias": norm.weight, "other": "?"}, strict=False)
    assert (weight.numpy().tolist(), norm.bias.numpy().tolist()) == ([0, 0], [1, 1])
    assert nn.Linear(1, 1, bias=False).bias is None
    assert (norm.momentum, type(weight[:1])) == (0.1, gunwale.Tensor)
    with pytest.raises(AttributeError):
        norm.weight = np.ones(2)


def used(module, *inputs):
    module(*inputs)
    return module


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: nn.Linear(-1, 2), "features cannot be negative, got -1"),
        (lambda: nn.Linear(2.0, 2), "in_features must be an integer"),
        (
            lambda: nn.Linear(2, 2)(np.ones(2)),
            "must be float32 on cpu as the weight is, got float64",
        ),
        (lambda: nn.Linear(2, 2).backward(np.ones(2)), "needs a forward pass"),
        (lambda: nn.Linear(2, 2).load_state_dict({}), "lacks 'bias'"),
        (lambda: nn.LayerNorm(1).load_state_dict({"bias": [1j]}, False), "from 1 of complex128"),
        (lambda: nn.LayerNorm(2, eps=-1), "eps must be finite and not negative"),
        (lambda: nn.BatchNorm1d(2, momentum=2), "momentum must be between 0 and 1"),
        (lambda: nn.BatchNorm1d(2, eps=0)(torch.ones(2, 2)), "need a positive eps"),
        (lambda: nn.NLLLoss(np.ones((2, 2))), "weight must be a vector"),
        (lambda: nn.NLLLoss(reduction="max"), "reduction: expected none, sum or mean"),
        (lambda: nn.CrossEntropyLoss(label_smoothing=2), "label_smoothing must be between"),
        (lambda: used(nn.LogSoftmax(), [1.0, 2.0]).backward(), "needs an upstream gradient"),
        (lambda: used(nn.LogSoftmax(), [1.0]).backward([1j]), "of a floating type"),
        (lambda: used(nn.Dropout().eval(), [1]).backward([1.0]), "int64 has no gradient"),
    ],
)
def test_errors_name_the_module_and_the_cause(call, words):
    with pytest.raises(gunwale.InvalidArgument, match=rf"^nn\.\w+: .*{words}"):
        call()


def test_older_spellings_of_reduction():
    assert nn.NLLLoss(size_average=False).reduction == "sum"
    assert nn.NLLLoss(None, True, -100, False)([[-1.0], [-2.0]], [0, 0]).tolist() == [1, 2]


@pytest.mark.parametrize("kind", ["Linear", "LayerNorm", "BatchNorm1d", "LogSoftmax", "loss"])
def test_backward_is_of_the_values_that_forward_saw(kind, rng):
    def gradients(disturb):
        x, target = np.random.default_rng(1).random((4, 3), "float32"), np.array([0, 1, 2, 0])
        if kind == "loss":
            module = nn.CrossEntropyLoss(np.array([1, 2, 3], "float32"))
            output = module(x, target)
        else:
            module = nn.Linear(3, 3, seed=0) if kind == "Linear" else None
            module = module or getattr(nn, kind)(1 if kind == "LogSoftmax" else 3)
            output = module(x)
        if disturb:
            x[:], target[:] = rng.random(x.shape), 1
            if module.weight is not None:
                ops.add_(module.weight, 5)
        upstream = np.arange(1, output.size + 1, dtype="float32").reshape(output.shape)
        return [module.backward(upstream), *(each.grad.numpy() for each in module.parameters())]

    np.testing.assert_equal(gradients(disturb=True), gradients(disturb=False))


def test_a_module_used_twice_refuses_the_gradient_that_it_has_forgotten():
    layer, x = nn.Linear(2, 2, seed=0), np.ones((1, 2), "float32")
    layer(layer(x))
    layer.backward(x)
    with pytest.raises(gunwale.InvalidArgument, match="only its last forward pass"):
        layer.backward(x)
    layer(x)
    np.testing.assert_array_equal(layer.backward(x), layer.backward(x))


def test_threads_take_turns():
    norm, x = nn.BatchNorm1d(4), np.eye(4, dtype=np.float32)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(norm, [x] * 100))
    assert norm.num_batches_tracked.numpy() == 100
