"""First and second derivatives, on Gunwale's kernels and on the tiled path."""

import functools

import pytest
import torch
from reference import MEASURES, distances, widened
from torch.autograd import gradcheck, gradgradcheck

from gunwale.torch import cdist, knn, pdist

pytestmark = pytest.mark.usefixtures("guarded")

DTYPES = pytest.mark.parametrize(
    "dtype", [torch.float64, torch.complex128], ids=["real", "complex"]
)
OPS = {
    "cdist": (cdist, [(2, 1, 3, 2), (2, 2, 2)]),
    "pdist": (pdist, [(4, 3)]),
    "knn": (lambda x, y, **measure: knn(x, y, 2, **measure).distances, [(2, 2), (4, 2)]),
    "self_knn": (lambda x, **measure: knn(x, None, 2, **measure).distances, [(4, 2)]),
}


def problem(op, dtype, device, **measure):
    function, shapes = OPS[op]
    inputs = [torch.randn(shape, dtype=dtype).to(device).requires_grad_() for shape in shapes]
    return functools.partial(function, **measure), inputs


@DTYPES
@pytest.mark.parametrize(("metric", "p"), MEASURES)
@pytest.mark.parametrize("op", OPS)
def test_gradcheck(op, metric, p, dtype, device):
    assert gradcheck(*problem(op, dtype, device, metric=metric, p=p))


@DTYPES
@pytest.mark.parametrize(("metric", "p"), MEASURES)
@pytest.mark.parametrize("op", OPS)
def test_gradgradcheck(op, metric, p, dtype, device):
    assert gradgradcheck(
        *problem(op, dtype, device, metric=metric, p=p), fast_mode=(metric, p) != ("minkowski", 2)
    )


def test_hessian_vector_product_with_one_constant_input(device):
    x, y, along = torch.randn(3, 5, 4, dtype=torch.float64, device=device)
    ours, plain = (
        torch.autograd.functional.hvp(lambda rows, f=f: f(rows, y).square().sin().sum(), x, along)
        for f in (cdist, distances)
    )
    torch.testing.assert_close(ours, plain, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(("metric", "p"), MEASURES[2:])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.complex64])
def test_a_random_upstream_gradient_matches_float64(metric, p, dtype, device):
    inputs = [torch.randn(rows, 37, device=device, dtype=dtype) for rows in (45, 70)]
    if p == torch.inf:
        # Coarse values would tie for the largest gap, where the gradient is a matter of choice.
        inputs[1] = inputs[1] + 10 * torch.eye(70, 37, device=device).roll(1, 1).to(dtype)
        inputs[1][37:, 0] += 10
    wide = [widened(rows).requires_grad_() for rows in inputs]
    found = cdist(*[rows.requires_grad_() for rows in inputs], p, metric=metric)
    upstream = torch.randn_like(found)
    found.backward(upstream)
    distances(*wide, metric, p).backward(upstream.double())
    for rows, expected in zip(inputs, wide, strict=True):
        assert rows.grad.dtype == dtype
        # A half gradient is rounded itself, and may be computed from rounded distances.
        share = 2 * torch.finfo(dtype).eps if dtype == torch.float16 else 1e-5
        assert (rows.grad - expected.grad).abs().max() <= share * expected.grad.abs().max()


@pytest.mark.parametrize("rows", [2, 30])
def test_a_zero_distance_has_no_gradient(rows, device):
    x = torch.zeros(rows - 1, 2, device=device, requires_grad=True)
    y = torch.zeros(rows, 2, device=device)
    y[1] = torch.tensor([3, 4])
    found = cdist(x, y)
    (gradient,) = torch.autograd.grad(found.sum(), x, create_graph=True)
    assert found[0, :2].tolist() == [0, 5]
    torch.testing.assert_close(gradient[0].cpu(), torch.tensor([-0.6, -0.8]), rtol=1e-5, atol=0)
    (second,) = torch.autograd.grad(gradient[0, 0], x)
    torch.testing.assert_close(second[0].cpu(), torch.tensor([0.128, -0.096]), rtol=1e-5, atol=0)


@pytest.mark.parametrize(("metric", "p"), MEASURES[:-1])
def test_identical_rows_have_no_gradient(metric, p, device):
    x = torch.rand(1, 5, device=device).repeat(3, 1).requires_grad_()
    total = pdist(x, p, metric=metric).sum() + knn(x, x, 2, p, metric=metric).distances.sum()
    (gradient,) = torch.autograd.grad(total, x, create_graph=True)
    assert not gradient.any()
    gradient[0].sum().backward()
    assert x.grad is None or x.grad.isfinite().all()


def test_batched_backward_reaches_every_row(device):
    x = torch.ones(4, 512, 32, device=device, requires_grad=True)
    found = cdist(x, torch.zeros(4, 512, 32, device=device), p=1)
    found.sum().backward()
    assert (found == 32).all() and (x.grad == 512).all()


def test_gradients_far_from_the_origin(device):
    x = (torch.rand(20, 8, device=device) + 10_000).requires_grad_()
    wide = x.detach().double().requires_grad_()
    cdist(x[:9], x[9:]).sum().backward()
    distances(wide[:9], wide[9:]).sum().backward()
    assert (x.grad - wide.grad).abs().max() <= 1e-5 * wide.grad.abs().max()


@DTYPES
@pytest.mark.parametrize("op", OPS)
def test_forward_mode_and_batched_gradients(op, dtype, device):
    function, inputs = problem(op, dtype, device, p=3)
    options = {"fast_mode": True, "check_batched_grad": True}
    assert gradcheck(
        function, inputs, check_forward_ad=True, check_batched_forward_grad=True, **options
    )
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **options)


@pytest.mark.parametrize(
    "hessian",
    [
        lambda f: torch.func.jacrev(torch.func.jacrev(f)),
        torch.func.hessian,
        lambda f: torch.func.jacfwd(torch.func.jacfwd(f)),
        lambda f: functools.partial(torch.autograd.functional.hessian, f, vectorize=True),
    ],
    ids=["jacrev", "hessian", "jacfwd", "vectorize"],
)
def test_the_hessian_of_one_distance(hessian, device):
    x, y = torch.tensor([[0.0, 0.0], [3.0, 4.0]], device=device)
    found = hessian(lambda row: cdist(row[None], y[None]).sum())(x)
    torch.testing.assert_close(found.cpu(), torch.tensor([[0.128, -0.096], [-0.096, 0.072]]))


def test_torch_func(device):
    x, y = torch.randn(2, 3, 4, 2, dtype=torch.float64, device=device)
    ours, plain = (
        torch.func.vmap(torch.func.grad(lambda a, b, f=f: f(a, b).sum()))(x, y)
        for f in (cdist, distances)
    )
    torch.testing.assert_close(ours, plain, rtol=1e-12, atol=1e-12)


OF_ONE_PAIR = {
    "cdist": lambda x, y, **measure: cdist(x[None], y[None], **measure),
    "pdist": lambda x, y, **measure: pdist(torch.stack([x, y]), **measure),
    "knn": lambda x, y, **measure: knn(x[None], y[None], 1, **measure).distances,
}


def slope(op, x, y, upstream=1, **measure):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(OF_ONE_PAIR[op](x, y, **measure).sum() * upstream, x)[0]


@pytest.mark.parametrize("op", OF_ONE_PAIR)
@pytest.mark.parametrize(
    ("p", "x", "y", "upstream"),
    [
        (0.5, [2.0**-120, 2.0**40], [0, 0], 1),
        (0.25, [2.0**-120, -(2.0**100)], [0, 0], 2.0**-100),
        (1.1, [2.0**-120, 2.0**40], [0, 0], 1),
        (0.5, [2.0**-149, 2.0**-147], [0, 0], 1),
        (2, [3e-42, 4e-42], [0, 0], 1),
        (2, [3e30, 4e30], [0, 0], 1e-30),
        (2, [3e38, 1e38], [-3e38, 0], 1),
        (3, [3e38, 1e38], [-3e38, 0], 1),
        (50, [1e30, 0.9e30], [0, 0], 1),
    ],
)
def test_no_intermediate_overflows_or_underflows(op, p, x, y, upstream, device):
    x, y = (torch.tensor(row, dtype=torch.float32, device=device) for row in (x, y))
    found = slope(op, x, y, upstream, p=p)
    difference = x.double() - y
    difference /= difference.abs().max()
    expected = difference.sgn() * (difference.abs() / difference.norm(p)) ** (p - 1) * upstream
    torch.testing.assert_close(found.double(), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("op", OF_ONE_PAIR)
@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_the_cosine_gradient_of_tiny_and_huge_rows(op, size, device):
    x, y = torch.tensor([[3.0, 4.0], [1.0, -2.0]], device=device) * size
    wide = x.double().requires_grad_()
    found = slope(op, x, y, metric="cosine")
    (expected,) = torch.autograd.grad(distances(wide[None], y[None], "cosine").sum(), wide)
    torch.testing.assert_close(found.double(), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("op", ["cdist", "self_knn"])
def test_torch_func_under_the_compiler(op, device):
    function, (x, *others) = problem(op, torch.float64, device)

    def total(rows):
        return function(rows, *others).sin().sum()

    def derivatives(rows):
        return torch.vmap(torch.func.grad(total))(torch.stack([rows, 2 * rows]))

    torch.compiler.reset()
    compiled = torch.compile(derivatives, backend="aot_eager", fullgraph=True)
    with torch.no_grad():
        torch.testing.assert_close(compiled(x), derivatives(x))
