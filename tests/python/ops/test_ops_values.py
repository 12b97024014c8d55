"""Every op of gunwale.ops in every dtype, against PyTorch."""

import functools
import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import gunwale
from gunwale import _core, ops

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf", "ignore:Casting complex values")

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex32, torch.complex64, torch.complex128]
INEXACT = FLOATS + COMPLEX
NUMBERS = INTEGERS + INEXACT
ALL = [torch.bool, *NUMBERS]
LAPACK = [torch.float32, torch.float64, torch.complex64, torch.complex128]

TAKES = {
    **dict.fromkeys(["positive", "neg", "abs", "sub", "sub_", "dot", "matmul"], NUMBERS),
    **dict.fromkeys(["linspace", "logspace"], NUMBERS),
    **dict.fromkeys(["mean", "div_", "rand", "randn"], INEXACT),
    **dict.fromkeys(["imag", "view_as_real"], COMPLEX),
    **{f"linalg.{name}": LAPACK for name in ["solve", "inv", "det", "cholesky", "qr"]},
    "view_as_complex": [torch.float16, torch.float32, torch.float64],
    "amax": [torch.bool, *INTEGERS, *FLOATS],
    "topk": INTEGERS + FLOATS,
}


def wide(dtype):
    """The dtype in which PyTorch computes the reference."""
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def known(dtype):
    """Recent versions of PyTorch have a complex type with bfloat16 parts."""
    return dtype if dtype in ALL else torch.complex64


def draw(dtype, *shape):
    if dtype in INEXACT:
        return torch.randn(shape, dtype=wide(dtype)).to(dtype)
    low, high = (0, 2) if dtype == torch.bool else (0 if dtype == torch.uint8 else -9, 10)
    return torch.randint(low, high, shape).to(dtype)


def layouts(x):
    """The tensor in other strides, and its conjugate behind lazy flags."""
    yield x
    yield x.transpose(0, -1).clone(memory_format=torch.contiguous_format).transpose(0, -1)
    yield torch.empty(*x.shape, 3, dtype=x.dtype, device=x.device)[..., 1].copy_(x)
    if x.dtype in INEXACT:
        # PyTorch cannot read complex32 that is both negated and conjugated.
        yield x.conj() if x.dtype == torch.complex32 else torch._neg_view(-x).conj()


def widened(value):
    if isinstance(value, list) and value and torch.is_tensor(value[0]):
        return [widened(item) for item in value]
    return value.cpu().to(wide(value.dtype)).clone() if torch.is_tensor(value) else value


def assert_close(got, want, dtype=None, scale=0.0, ulps=4):
    """Within `ulps` roundings of each element's magnitude, or of `scale` where terms cancel."""
    assert got.shape == want.shape
    assert got.dtype == (dtype or want.dtype)
    if got.dtype not in INEXACT:
        assert torch.equal(got.cpu(), want.to(got.dtype))
        return
    info = torch.finfo(got.dtype)
    rounded = want.to(got.dtype).to(wide(got.dtype))
    got, want = widened(got), want.to(wide(got.dtype))
    allowed = ulps * info.eps * (want.abs() + scale + info.tiny)
    same = (got == rounded) | (got.isnan() & want.isnan())
    bad = ~(same | (want.isfinite() & ((got - want).abs() <= allowed)))
    assert not bad.any(), f"{got[bad][:3]} should be {want[bad][:3]}"


def ours(name):
    return functools.reduce(getattr, name.split("."), ops)


def theirs(name):
    special = {"unfold": F.unfold, "feature_alpha_dropout": F.feature_alpha_dropout}
    special["slice"] = torch.ops.aten.slice
    if name.startswith("linalg."):
        return getattr(torch.linalg, name[7:])
    plain = None if name.endswith("_") else getattr(torch, name, None)
    return special.get(name) or plain or getattr(torch.Tensor, name)


def refuses(name, dtype, call):
    if dtype in TAKES.get(name, ALL):
        return False
    with pytest.raises(gunwale.Unsupported, match=f"{name}: unsupported dtype"):
        call()
    return True


OTHER = torch.empty(6, 4, 2)
LAYOUT_ARGUMENTS = {
    **{
        name: [()]
        for name in ["atleast_1d", "atleast_2d", "atleast_3d", "clone", "contiguous", "conj"]
    },
    **{name: [()] for name in ["ravel", "real", "imag", "positive", "resolve_conj", "resolve_neg"]},
    "view_as_real": [()],
    "view_as_complex": [()],
    "feature_alpha_dropout": [(0.3, False)],
    "squeeze": [(), (1,), ((0, 1),), (-1,)],
    "unsqueeze": [(0,), (-1,), (2,)],
    "permute": [((2, 0, -1, 1),)],
    "slice": [(2, 1, None, 2), (0, -3, 100), (-2, 4, 2)],
    "view": [((4, 6, 2),), ((-1,),), ((2, 2, 3, 2, 1, 2),)],
    "view_as": [(OTHER,)],
    "reshape": [((-1, 3),), ((4, 2, 3, 2),)],
    "reshape_as": [(OTHER,)],
    "flatten": [(), (1, 2), (-2,)],
    "unflatten": [(2, (3, -1))],
    "split": [(3,), ([1, 0, 5], 2)],
    "unsafe_split": [(4, 2)],
    "vsplit": [(2,), ([1, -1, 9],)],
}


def shares(a, b):
    start = b.untyped_storage().data_ptr()
    return start <= a.data_ptr() < start + b.untyped_storage().nbytes()


@pytest.mark.parametrize("name", LAYOUT_ARGUMENTS)
def test_layout_ops_give_the_same_views_and_copies(name, device):
    for dtype, arguments in itertools.product(ALL, LAYOUT_ARGUMENTS[name]):
        for x in layouts(draw(dtype, 4, 1, 6, 2).to(device)):
            call = functools.partial(ours(name), x, *arguments)
            if refuses(name, dtype, call):
                continue
            try:
                expected = theirs(name)(x, *arguments)
            except RuntimeError:
                with pytest.raises(gunwale.InvalidArgument):
                    call()
                continue
            results = call()
            if torch.is_tensor(expected):
                results, expected = [results], [expected]
            for got, want in zip(results, expected, strict=True):
                assert_close(got, widened(want), want.dtype, ulps=0)
                # PyTorch's unsafe_split copies a lazy view.
                if want.numel() and name != "unsafe_split":
                    assert shares(got, x) == shares(want, x)
                if want.numel() and shares(want, x):
                    assert (got.is_conj(), got.is_neg()) == (want.is_conj(), want.is_neg())


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_copies(dtype, device):
    x = draw(dtype, 70, 99).to(device)
    for view in layouts(x):
        assert_close(ops.contiguous(ops.t(view)), widened(view).T, dtype, ulps=0)
        assert ops.item(view[3, 4]) == widened(view)[3, 4].item()
    for target in ALL:
        source = x if target != torch.uint8 or dtype not in INEXACT else ops.abs(x)
        assert_close(ops.to(source, target), widened(source).to(target), target, ulps=0)
        both = ops.cat([x, torch.empty(0, device=device, dtype=dtype), x.to(target)[:, :5]], -1)
        joint = known(torch.promote_types(dtype, target))
        assert_close(
            both,
            torch.cat([widened(x.to(joint)), widened(x.to(target).to(joint))[:, :5]], 1),
            joint,
        )
    images = draw(dtype, 2, 3, 7, 8)
    exact = images.to(torch.complex128)
    for arguments in [(3,), ((2, 3), (2, 1), (3, 1), (2, 3)), (1, 1, 4, 5)]:
        got = ops.unfold(images.to(device), *arguments)
        assert_close(got, F.unfold(exact, *arguments).to(wide(dtype)), dtype, ulps=0)


UNARY = ["neg", "abs", "sgn", "exp", "log", "sqrt", "isfinite", "isinf", "isreal"]


def extremes(dtype):
    info = torch.finfo(dtype)
    sizes = [0, 1, 0.6, 0.8, 3, 88.9, 709.9, info.max, info.tiny, info.tiny * info.eps, math.inf]
    reals = torch.tensor([*sizes, *(-float(size) for size in sizes), math.nan], dtype=torch.float64)
    if dtype.is_complex:
        reals = torch.complex(*torch.meshgrid(reals, reals, indexing="ij"))
    return reals.to(dtype)


@pytest.mark.parametrize("name", UNARY)
def test_unary(name, device):
    for dtype in ALL:
        inputs = list(layouts(draw(dtype, 37, 41).to(device)))
        if refuses(name, dtype, functools.partial(ours(name), inputs[0])):
            continue
        # PyTorch's own sgn overflows for complex numbers, and its exp loses infinities.
        if dtype in FLOATS or (dtype in COMPLEX and name not in ("sgn", "exp")):
            inputs.append(extremes(dtype).to(device))
        if dtype == torch.complex32:
            result = {"abs": torch.float16}.get(name, torch.bool if name[:2] == "is" else dtype)
        else:
            result = theirs(name)(torch.empty(0, dtype=dtype)).dtype
        for x in inputs:
            assert_close(ours(name)(x), theirs(name)(widened(x)), result)


BINARY = ["add", "sub", "mul", "div"]


@pytest.mark.parametrize("name", BINARY)
def test_promotion_and_broadcasting(name, device):
    for first, second in itertools.product(ALL, ALL):
        a = draw(first, 5, 1, 9).to(device)
        for b in (
            draw(second, 4, 9).to(device),
            draw(second),
            draw(second).to(wide(second)).item(),
        ):
            if name == "sub" and torch.bool in (first, second):
                with pytest.raises(gunwale.Unsupported):
                    ops.sub(a, b)
                continue
            result = known(torch.result_type(a, b))
            if name == "div" and result not in INEXACT:
                result = torch.float32
            x, y = (torch.as_tensor(v, dtype=wide(result), device="cpu") for v in (a, b))
            if name == "div" and result.is_complex and (y == 0).any():
                continue
            scale = x.abs() + y.abs() if name in ("add", "sub") and result in INEXACT else 0
            assert_close(ours(name)(a, b), theirs(name)(x, y), result, scale)


@pytest.mark.parametrize("name", [f"{name}_" for name in [*BINARY, "zero"]])
def test_in_place(name, device):
    keywords = {"alpha": 3} if name in ("add_", "sub_") else {}
    for dtype in ALL:
        others = [] if name == "zero_" else [draw(dtype, 53).to(device)]
        for x in list(layouts(draw(dtype, 29, 53).to(device))):
            call = functools.partial(ours(name), x, *others, **keywords)
            if refuses(name, dtype, call):
                continue
            want = theirs(name)(widened(x), *widened(others), **keywords)
            assert call() is x
            assert_close(x, want, dtype, scale=4 if keywords else 0)


@pytest.mark.parametrize("mode", ["trunc", "floor"])
def test_rounded_division(mode, device):
    for dtype in INTEGERS + FLOATS:
        a, b = draw(dtype, 50, 1), draw(dtype, 60)
        b[b == 0] = 3
        work = torch.float32 if dtype in FLOATS[:2] else dtype
        want = torch.div(a.to(work), b.to(work), rounding_mode=mode).to(dtype)
        assert_close(ops.div(a.to(device), b.to(device), rounding_mode=mode), want, ulps=0)


@pytest.mark.parametrize("name", ["sum", "mean", "amax"])
def test_reductions(name, device):
    shapes = [(3, 1, 5), (37, 4, 70), (2, 2100, 3), (130, 1, 1100)]
    for dtype, shape in itertools.product(ALL, shapes):
        x = draw(dtype, *shape).to(device)
        if refuses(name, dtype, functools.partial(ours(name), x)):
            continue
        result = torch.int64 if name == "sum" and dtype not in INEXACT else dtype
        for view in itertools.islice(layouts(x), 1 if x.numel() > 20_000 else None):
            exact = widened(view)
            for dim, keepdim in [((), False), (0, True), (-1, False), ((0, 2), True), (1, False)]:
                want = theirs(name)(exact, dim, keepdim)
                # Only roundings of partial sums are multiplied by cancellation.
                scale = 0
                if dtype in INEXACT and name != "amax":
                    partial = torch.float32 if dtype.itemsize == 2 else torch.float64
                    share = torch.finfo(partial).eps / torch.finfo(dtype).eps
                    scale = share * theirs(name)(exact.abs(), dim, keepdim)
                assert_close(ours(name)(view, dim, keepdim), want, result, scale)


def test_topk(device):
    for dtype in ALL:
        x = draw(dtype, 5, 1500).to(device)
        if refuses("topk", dtype, functools.partial(ops.topk, x, 1)):
            continue
        if dtype in FLOATS:
            x[1, : len(extremes(dtype))] = extremes(dtype)
        cases = [(1, -1), (40, 1), (1500, 1), (3, 0), (0, 0)]
        for view, (k, dim), largest in itertools.product(layouts(x), cases, [True, False]):
            want = widened(view).sort(dim=dim, descending=largest, stable=True)
            got = ops.topk(view, k, dim, largest)
            assert_close(got.values, want.values.narrow(dim, 0, k), dtype, ulps=0)
            assert_close(got.indices, want.indices.narrow(dim, 0, k))


PRODUCTS = [
    ("dot", (3000,), (3000,)),
    ("dot", (0,), (0,)),
    ("matmul", (7,), (7,)),
    ("matmul", (7,), (3, 7, 5)),
    ("matmul", (3, 20, 7), (7,)),
    ("matmul", (33, 70), (70, 19)),
    ("matmul", (2, 1, 5, 6), (3, 6, 4)),
    ("matmul", (4, 5, 6), (6, 1)),
    ("matmul", (4, 0), (0, 3)),
    ("matmul", (0, 4, 2), (2, 3)),
]


@pytest.mark.parametrize(("name", "left", "right"), PRODUCTS, ids=str)
def test_products(name, left, right, device):
    for dtype in ALL:
        a, b = draw(dtype, *left).to(device), draw(dtype, *right).to(device)
        if refuses(name, dtype, functools.partial(ours(name), a, b)):
            continue
        for x, y in zip(layouts(a), layouts(b), strict=True):
            scale = widened(x).abs() @ widened(y).abs() if dtype in INEXACT else 0
            assert_close(ours(name)(x, y), widened(x) @ widened(y), dtype, scale)


@pytest.mark.parametrize("name", ["solve", "inv", "det", "cholesky", "qr"])
def test_linalg(name, device):
    name = f"linalg.{name}"
    for dtype, (batch, n) in itertools.product(ALL, [((), 5), ((2, 3), 4), ((), 70), ((2,), 0)]):
        a = draw(dtype, *batch, n, n)
        if refuses(name, dtype, functools.partial(ours(name), *[a] * (1 + ("solve" in name)))):
            continue
        # Well conditioned, so that errors stay near the rounding of the largest entries.
        a = torch.linalg.qr(a).Q + a / (4 * max(n, 1) ** 0.5)
        cases = {
            "linalg.solve": [
                ((a, draw(dtype, n)), {}),
                ((a, draw(dtype, *batch, n)), {}),
                ((a, draw(dtype, 2, 1, 1, n, 3)), {}),
                ((a, draw(dtype, 3, n)), {"left": False}),
            ],
            "linalg.cholesky": [((a @ a.mH,), {"upper": upper}) for upper in (False, True)],
            "linalg.qr": [
                ((part,), {"mode": mode})
                for part in (a, a[..., :3], a[..., :3, :])
                for mode in ("reduced", "complete", "r")
            ],
        }.get(name, [((a,), {})])
        for arrays, keywords in cases:
            for views in zip(*(layouts(array.to(device)) for array in arrays), strict=True):
                results = ours(name)(*views, **keywords)
                expected = theirs(name)(*widened(list(views)), **keywords)
                if torch.is_tensor(expected):
                    results, expected = [results], [expected]
                for got, want in zip(results, expected, strict=True):
                    assert_close(got, want, dtype, scale=1, ulps=8 * n)


CREATION = {
    "zeros": [((2, 3),), ((),), ((0, 4),)],
    "ones": [((5000,),)],
    "full": [((2, 3), 7), ((3,), True), ((3,), 2.0)],
    "scalar_tensor": [(3,)],
    "eye": [(3,), (2, 5), (4, 0)],
    "linspace": [(0, 96, 4), (2, 9, 1), (1, 5, 0), (1.5, 65.5, 257)],
    "logspace": [(0, 2, 3), (6, 0, 7, 2.0)],
    "empty": [((2, 3),)],
    "empty_permuted": [((2, 3, 4), (1, 2, 0))],
    "empty_strided": [((2, 3), (1, 5)), ((4, 2), (0, 1))],
}


@pytest.mark.parametrize("name", CREATION)
def test_creation(name, device):
    for dtype, arguments in itertools.product([None, *ALL], CREATION[name]):
        call = functools.partial(ours(name), *arguments, dtype=dtype, device=device)
        if dtype and refuses(name, dtype, call):
            continue
        got, result = call(), dtype or theirs(name)(*arguments).dtype
        want = theirs(name)(*arguments, dtype=wide(result))
        assert (got.shape, got.dtype) == (want.shape, str(result).removeprefix("torch."))
        if name.startswith("empty"):
            assert got.strides == want.stride()
        elif want.numel():
            assert_close(torch.from_dlpack(got), want, result, ulps=8)


@pytest.mark.parametrize("name", ["rand", "randn"])
def test_random_values_follow_their_distribution(name, device):
    count = 20_001
    for dtype in ALL:
        call = functools.partial(ours(name), dtype=dtype, device=device, seed=5)
        if refuses(name, dtype, functools.partial(call, count)):
            continue
        x = widened(torch.from_dlpack(call(count)))
        assert torch.equal(x[:77], widened(torch.from_dlpack(call(7, 11, device="cpu"))).ravel())
        assert not torch.equal(x, widened(torch.from_dlpack(call(count, seed=6))))
        parts = torch.view_as_real(x).ravel() if dtype.is_complex else x
        if name == "randn":
            parts = torch.special.ndtr(parts * (2**0.5 if dtype.is_complex else 1))
        assert parts.min() >= 0 and parts.max() < 1
        # Kolmogorov's statistic passes 2 / sqrt(n) for one seed in 1,500.
        gap = (parts.sort().values - torch.linspace(0, 1, len(parts))).abs().max()
        assert gap < 2 / len(parts) ** 0.5 + torch.finfo(dtype).eps / 2
        assert torch.corrcoef(torch.stack([parts[1:], parts[:-1]]))[0, 1].abs() < 0.03


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_feature_alpha_dropout_in_training(dtype, device):
    x, p = draw(dtype, 40, 50, 6), 0.3
    got = ops.feature_alpha_dropout(x.to(device), p, True, seed=1).cpu()
    kept = torch.from_dlpack(ops.rand(40, 50, 1, seed=1, dtype="float64")) < 1 - p
    levels = F.feature_alpha_dropout(torch.tensor([[0.0, 1.0]] * 99).double()[:, None], p, True)
    dropped, shift, gain = levels.min(), levels[..., 0].max(), levels.diff().max()
    assert_close(got, torch.where(kept, gain * x.double() + shift, dropped), dtype, scale=1)


def test_every_op_is_compared_and_exported():
    compared = {*LAYOUT_ARGUMENTS, *UNARY, *BINARY, *CREATION, *TAKES, "t", "item", "to", "cat"}
    compared |= {"unfold", "sum", "add_", "mul_", "zero_"}
    assert compared == set(_core.op_names())
    assert all(ours(name).__doc__ for name in compared)
