"""The results of gunwale.torch, on Gunwale's kernels and on the tiled path."""

import pytest
import torch
from reference import MEASURES, assert_within_bound, condensed, distances

import gunwale
from gunwale.torch import cdist, knn, pdist

pytestmark = pytest.mark.usefixtures("guarded")

HARD_DATA = {
    "offset": lambda x: x + 1000,
    "clusters": lambda x: x / 100 + 100 * (torch.arange(len(x), device=x.device) % 3).unsqueeze(1),
    "duplicates": lambda x: x[torch.arange(len(x)) // 3],
    "equal terms": lambda x: (
        torch.cat([x[:, :1].expand(-1, 33), x[:, 1:2].expand(-1, 267)], 1) - 0.5
    ),
    "outlier": lambda x: torch.cat([x[:1] * 1e20, x[1:]]),
    "tiny": lambda x: x * 1e-30,
    "huge": lambda x: x * 1e30,
}


@pytest.mark.parametrize(("metric", "p"), MEASURES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64, torch.complex64])
def test_values(metric, p, dtype, device):
    x = torch.randn(2, 1, 9, 140, dtype=dtype, device=device)
    y = torch.randn(3, 140, 11, dtype=dtype, device=device).mT
    found = cdist(x, y, p, metric=metric)
    assert (found.dtype, found.device) == (dtype.to_real(), x.device)
    assert_within_bound(found, x, y, metric, p)
    assert_within_bound(pdist(y[0], p, metric=metric), y[0], y[0], metric, p, condensed)


@pytest.mark.parametrize("kind", HARD_DATA)
@pytest.mark.parametrize(("metric", "p"), [("minkowski", 2), ("minkowski", 3), ("cosine", 2)])
def test_hard_data(kind, metric, p, device):
    x = HARD_DATA[kind](torch.rand(40, 300, device=device))
    found = cdist(x, x, p, metric=metric)
    assert_within_bound(found, x, x, metric, p)
    assert not found.diagonal().any() and (found >= 0).all()


def test_long_rows_under_reduced_matmul_precision(device):
    x = torch.rand(12, 4096, device=device)
    assert_within_bound(cdist(x, x), x, x)
    torch.set_float32_matmul_precision("medium")
    try:
        assert_within_bound(cdist(x, x), x, x)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(("metric", "p"), MEASURES)
def test_nan_stays_in_its_row_and_ranks_last(metric, p, device):
    x = torch.rand(5, 3, device=device)
    x[1, 2] = torch.nan
    is_nan = x.isnan().any(1)
    assert torch.equal(cdist(x, x, p, metric=metric).isnan(), is_nan[:, None] | is_nan)
    assert knn(x[2:], x, 5, p, metric=metric).indices[:, -1].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("x_shape", "y_shape"),
    [((0, 3), (4, 3)), ((2, 3), (0, 3)), ((2, 0), (4, 0)), ((0, 2, 3), (4, 3))],
)
def test_empty_inputs(x_shape, y_shape, device):
    x, y = (torch.ones(shape, device=device, requires_grad=True) for shape in (x_shape, y_shape))
    found = cdist(x, y)
    assert torch.equal(found, torch.zeros(*x_shape[:-1], y_shape[0], device=device))
    found.sum().backward()
    assert torch.equal(x.grad, torch.zeros_like(x)) and torch.equal(y.grad, torch.zeros_like(y))


@pytest.mark.parametrize(("metric", "p"), MEASURES[1:])
def test_knn(metric, p, device):
    queries, base = (torch.randn(rows, 6, dtype=torch.float64, device=device) for rows in (9, 40))
    found = knn(queries, base, 5, p, metric=metric)
    expected = distances(queries, base, metric, p).topk(5, largest=metric == "inner_product")
    assert torch.equal(found.indices, expected.indices)
    torch.testing.assert_close(found.distances, expected.values, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("k", [1, 7, 29])
def test_knn_among_duplicates_takes_the_lowest_other_rows(k, device):
    x = (torch.arange(30, device=device) % 3).unsqueeze(1)
    expected = distances(x, x).fill_diagonal_(torch.inf).argsort(dim=1, stable=True)
    assert torch.equal(knn(x, None, k).indices, expected[:, :k])


def test_mixed_dtypes_are_promoted(device):
    x = torch.tensor([[0, 0], [3, 4]], device=device)
    assert cdist(x.half(), x.double()).dtype == torch.float64
    assert pdist(x.to(torch.uint8)).dtype == torch.float32
    assert pdist(x).tolist() == [5]


def test_autocast_computes_in_float32(device):
    x = torch.rand(30, 20, device=device, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        rows = x @ torch.eye(20, device=device)
        results = cdist(rows, rows), pdist(rows), knn(rows, None, 2).distances
    assert rows.dtype == torch.bfloat16
    assert [found.dtype for found in results] == [torch.float32] * 3
    assert_within_bound(results[0], rows, rows)
    sum(found.sum() for found in results).backward()
    assert x.grad.isfinite().all() and x.grad.any()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: cdist(x, x[:, :2]), gunwale.InvalidArgument, "3 features but y has 2"),
        (lambda x: cdist(x[0], x), gunwale.InvalidArgument, "cdist"),
        (lambda x: cdist(x.expand(2, 4, 3), x.expand(3, 4, 3)), gunwale.InvalidArgument, "cdist"),
        (lambda x: cdist(x, x, -1), gunwale.InvalidArgument, "p "),
        (lambda x: cdist(x, x, 2, "fast"), gunwale.InvalidArgument, "compute_mode"),
        (lambda x: cdist(x, x.tolist()), gunwale.InvalidArgument, "torch.Tensor"),
        (lambda x: cdist(x, x.to("meta")), gunwale.InvalidArgument, "meta"),
        (lambda x: cdist(x, x, metric="canberra"), gunwale.Unsupported, "canberra"),
        (lambda x: pdist(x[None]), gunwale.InvalidArgument, "pdist"),
        (lambda x: knn(x, x, 5), gunwale.InvalidArgument, "5"),
        (lambda x: knn(x, None, 4), gunwale.InvalidArgument, "4"),
        (lambda x: knn(x, x, 1.0), gunwale.InvalidArgument, "k must be an integer"),
    ],
)
def test_both_paths_reject_the_same_input(call, error, message, device):
    with pytest.raises(error, match=message):
        call(torch.ones(4, 3, device=device))


def test_meta_tensors_give_shapes():
    x = torch.empty(2, 5, 3, device="meta", requires_grad=True)
    found = cdist(x, x[0, :4])
    found.sum().backward()
    assert (found.shape, x.grad.shape, pdist(x[0]).shape) == ((2, 5, 4), x.shape, (10,))


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint64], ids=str)
def test_long_integers_are_exact_or_refused(dtype, device):
    def rows(*values):
        return torch.tensor(values, dtype=dtype).unsqueeze(1).to(device)

    assert pdist(rows(2**60, 2**60 + 1024)).tolist() == [1024]
    for x in (rows(2**60, 2**60 + 1), rows(0, torch.iinfo(dtype).max)):
        calls = [pdist, lambda x: cdist(x.double(), x), lambda x: knn(x, None, 1)]
        for call in [*calls, lambda x: torch.vmap(pdist)(x[None])]:
            with pytest.raises(gunwale.Unsupported, match=r"beyond 2\^53"):
                call(x)


@pytest.mark.parametrize(
    ("wide", "narrow", "values"),
    [
        (torch.float64, torch.float32, (100.5000001, 100, 101)),
        (torch.int32, torch.float32, (2**24 + 3, 2**24, 2**24 + 4)),
        (torch.int16, torch.float16, (2051, 2048, 2052)),
        (torch.float16, torch.bfloat16, (257.5, 256, 258)),
        (torch.float64, torch.complex64, (100.5000001, 100, 101)),
    ],
    ids=str,
)
def test_no_input_is_narrowed_to_the_type_of_the_other(wide, narrow, values, device):
    query = torch.tensor([[values[0]]], dtype=wide, device=device)
    base = torch.tensor(values[1:], dtype=narrow, device=device).unsqueeze(1)
    found = knn(query, base, 1)
    assert (found.indices.item(), found.distances.item()) == (1, values[2] - values[0])
    assert cdist(base, query).flatten().tolist() == [abs(one - values[0]) for one in values[1:]]


@pytest.mark.parametrize(
    ("p", "row"), [(0.01, [2.0**-120, 2.0**40]), (0.01, [1e-30] * 3), (0.5, [1e-44, 1e38])]
)
def test_a_small_p_loses_no_gap(p, row, device):
    x = torch.tensor([row], device=device)
    assert_within_bound(cdist(x, x * 0, p), x, x * 0, p=p)


@pytest.mark.parametrize("features", [2, 20])
def test_inner_products_whose_terms_overflow_or_are_whole(features, device):
    x = torch.ones(1, features, device=device)
    signs = x.cumsum(1) % 2 * 2 - 1
    assert cdist(x * 2.0**100, signs * 2.0**100, metric="inner_product").item() == 0
    whole = torch.randint(-99, 99, (5, features), device=device).float()
    assert torch.equal(cdist(whole, whole, metric="inner_product"), whole @ whole.T)
