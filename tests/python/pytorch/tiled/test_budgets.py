"""Every derivative keeps to `memory`, and no distance depends on it."""

import math

import pytest
import torch
import torch.nn.functional as F
from recorder import Recorder, tensors_in
from reference import MEASURES, distances

import gunwale
import gunwale.torch as gt
from gunwale.torch import guard

MEMORY = 2**20


def assert_within_budget(call, device, memory=MEMORY, besides=0):
    """Returns the result of `call`. `besides` counts the bytes that its caller's code holds."""
    gunwale.reset_peak_memory(device)
    before = gunwale.memory_stats(device).current_bytes
    with guard(memory=memory), Recorder() as recorder:
        found = call()
    allowed = memory + besides + sum(one.nbytes for one in tensors_in(found))
    assert recorder.peak_bytes <= allowed
    assert gunwale.memory_stats(device).peak_bytes - before <= allowed
    return found


@pytest.mark.large
def test_torch_func_grad_of_a_large_linear_loss(guarded, device):
    hidden, head = torch.randn(1024, 16, device=device), torch.randn(25_000, 16, device=device)
    target = torch.randint(25_000, (1024,), device=device)

    def loss(hidden, head):
        return gt.linear_cross_entropy(hidden, head, target, memory="16MiB")

    with Recorder() as recorder:
        found = torch.func.grad(loss, (0, 1))(hidden, head)
    assert recorder.peak_bytes <= 2**24 + hidden.nbytes + head.nbytes
    inputs = hidden.requires_grad_(), head.requires_grad_()
    torch.testing.assert_close(found, torch.autograd.grad(loss(*inputs), inputs))


def twice(f, x):
    x = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(f(x), x, create_graph=True)
    return torch.autograd.grad(gradient, x, x.detach())[0]


# Each takes a function of one tensor to a number.
DERIVATIVES = {
    "grad": lambda f, x: torch.func.grad(f)(x),
    "jacrev": lambda f, x: torch.func.jacrev(f)(x),
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x,))[1],
    "vmap of grad": lambda f, x: torch.vmap(torch.func.grad(f))(x.expand(2, *x.shape)),
    "jvp of grad": lambda f, x: torch.func.jvp(torch.func.grad(f), (x,), (x,))[1],
    "twice": twice,
}


SLOW = [pytest.param(name, marks=pytest.mark.large) for name in ("twice", "jvp of grad")]


@pytest.mark.parametrize("derivative", ["grad", "jacrev", "jvp", "vmap of grad", *SLOW])
def test_derivatives_of_the_linear_loss(derivative, device):
    """The logits are as large as the budget, of which a GPU's products take 1 MiB."""
    rows = 128 if device == "cpu" else 1024
    shapes = [(rows, 4), (1024, 4), (1024,)]
    hidden, head, weight = (torch.rand(shape, device=device).double() for shape in shapes)
    target = torch.randint(1024, (rows,), device=device)
    options = {"label_smoothing": 0.1, "weight": weight}

    def ours(head):
        return gt.linear_cross_entropy(hidden, head, target, softcap=5.0, **options)

    def plain(head):
        return F.cross_entropy(torch.tanh(hidden @ head.T / 5) * 5, target, **options)

    found = assert_within_budget(
        lambda: DERIVATIVES[derivative](ours, head), device, rows * 1024 * 8
    )
    torch.testing.assert_close(found, DERIVATIVES[derivative](plain, head))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_gradients_by_class_weights_and_the_scale(dtype, guarded, device):
    logits = torch.randn(128, 1024, device=device).to(dtype).requires_grad_()
    weight = torch.rand(1024, dtype=torch.float64, device=device, requires_grad=True)
    scale = torch.tensor(0.5, dtype=torch.float64, device=device, requires_grad=True)
    inputs, target = (logits, weight, scale), torch.randint(1024, (128,), device=device)

    def gradients():
        return torch.autograd.grad(
            gt.cross_entropy(logits, target, weight, logit_scale=scale), inputs
        )

    rows = F.cross_entropy(logits.double() * scale, target, reduction="none")
    expected = torch.autograd.grad((rows * weight[target]).sum() / weight[target].sum(), inputs)
    tolerance = {"rtol": 2**-7, "atol": 1e-7} if dtype == torch.bfloat16 else {}
    torch.testing.assert_close(assert_within_budget(gradients, device), expected, **tolerance)


@pytest.mark.parametrize("name", ["cross_entropy", "nll_loss", "softmax", "log_softmax"])
def test_torch_func_on_logits_larger_than_the_budget(name, guarded, device):
    logits = torch.randn(512, 512, dtype=torch.float64, device=device)
    other = 1 if "softmax" in name else torch.randint(512, (512,), device=device)

    def pulled(library):
        result, pullback = torch.func.vjp(lambda x: getattr(library, name)(x, other), logits)
        return result, pullback(result)

    torch.testing.assert_close(assert_within_budget(lambda: pulled(gt), device), pulled(F))


def test_what_cannot_keep_to_the_budget_is_refused(guarded):
    logits, target = torch.randn(512, 1024), torch.zeros(512, dtype=torch.int64)
    half = logits.half().requires_grad_()
    calls = {
        "second derivative": lambda: twice(lambda x: gt.cross_entropy(x, target), logits),
        "float32 sums": lambda: gt.knn(half[:1], half, 1).distances.sum().backward(),
        "middle axes": lambda: gt.linear_cross_entropy(half, half[:, None], target[:, None]),
    }
    for cause, call in calls.items():
        with guard(memory=MEMORY), pytest.raises(gunwale.OutOfMemory, match=cause):
            call()


def test_the_tiled_path_holds_no_float32_copy_of_many_half_rows(device):
    hidden = torch.randn(4096, 128, device=device).bfloat16().requires_grad_()
    head = torch.randn(8, 128, device=device).bfloat16().requires_grad_()
    target = torch.randint(8, (4096,), device=device)

    def gradients():
        return torch.autograd.grad(gt.linear_cross_entropy(hidden, head, target), (hidden, head))

    with guard(native=False):
        torch.testing.assert_close(assert_within_budget(gradients, device), gradients())


@pytest.mark.parametrize("derivative", ["twice", SLOW[1]])
@pytest.mark.parametrize(("metric", "p"), [("minkowski", 2), ("minkowski", 0.5), ("cosine", 2)])
def test_second_derivatives_of_distances(derivative, metric, p, device):
    x, y = torch.randn(2, 48, 64, dtype=torch.float64, device=device)

    def of(function):
        return DERIVATIVES[derivative](lambda x: function(x, y, metric=metric, p=p).sum(), x)

    with guard(native=device == "cpu"):
        found = assert_within_budget(lambda: of(gt.cdist), device, besides=4 * x.nbytes)
    torch.testing.assert_close(found, of(distances))


@pytest.mark.parametrize("limits", [None, "mps"])
def test_a_compiled_gradient_by_the_scale(limits, device):
    """With no limit it is one graph. With one, the loss runs outside the graph, in tiles."""
    hidden, head = torch.randn(2, 5, 3, device=device)
    target = torch.arange(5, device=device)
    scale = torch.tensor(2.0, device=device, requires_grad=True)

    def loss(scale):
        return gt.linear_cross_entropy(hidden, head, target, logit_scale=scale)

    torch.compiler.reset()
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=limits is None)
    with guard(limits=limits):
        found = torch.autograd.grad(compiled(scale), scale)
    expected = torch.autograd.grad(F.cross_entropy(hidden @ head.T * scale, target), scale)
    torch.testing.assert_close(found, expected)


WIDER = [pytest.param(dtype, marks=pytest.mark.large) for dtype in (torch.float64, torch.complex64)]


@pytest.mark.parametrize(("metric", "p"), MEASURES)
@pytest.mark.parametrize("dtype", [torch.float32, *WIDER], ids=str)
def test_a_tiled_distance_has_the_same_bits_in_any_tile(metric, p, dtype, device):
    for features, memory in [(5, 9_000), (37, 40_000), (300, 500_000)]:
        x = torch.randn(2, 21, features, dtype=dtype, device=device) + 1
        x[0, 5] = x[0, 6] * 1.001

        def measure(x=x):
            return gt.cdist(x, x[0, :19], p, metric=metric), gt.pdist(x[0], p, metric=metric)

        with guard(native=False):
            expected = measure()
            with guard(memory=memory):
                torch.testing.assert_close(measure(), expected, rtol=0, atol=0)


def with_specials(x):
    x[3, 0], x[7, 1], x[11] = math.nan, math.inf, 0
    return x


SEARCHED = {
    "near ties": lambda shape: torch.randint(3, shape) * 0.1,
    "duplicates": lambda shape: torch.rand(2, shape[1])[torch.arange(shape[0]) % 2],
    "offset": lambda shape: with_specials(torch.rand(shape) + 1000),
    "huge": lambda shape: torch.randn(shape) * 5e37,
    "tiny": lambda shape: torch.randn(shape) * 1e-43,
    "half": lambda shape: torch.randn(shape).bfloat16(),
}


@pytest.mark.parametrize(("metric", "p"), MEASURES)
@pytest.mark.parametrize("kind", SEARCHED)
def test_the_tiled_search_is_the_kernels_under_any_budget(kind, metric, p, device):
    rows = SEARCHED[kind]((90, 12))
    for queries, base in [(rows[:5], rows), (rows[:24], None)]:
        expected = gt.knn(queries, base, 4, p, metric=metric)
        for memory in (None, 30_000):
            with guard(native=False, memory=memory):
                moved = [one if one is None else one.to(device) for one in (queries, base)]
                found = gt.knn(*moved, 4, p, metric=metric)
            torch.testing.assert_close(
                found, expected, rtol=0, atol=0, equal_nan=True, check_device=False
            )
