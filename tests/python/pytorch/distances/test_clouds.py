"""Batches of knn, and the functions of point clouds, against plain PyTorch."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import gunwale
import gunwale.torch as gt

pytestmark = pytest.mark.usefixtures("guarded")
X_LENGTHS, Y_LENGTHS = [7, 3, 0], [9, 2, 4]


@pytest.fixture
def clouds(device):
    return [torch.randn(3, n, 3, dtype=torch.float64).to(device).requires_grad_() for n in (7, 9)]


def squares(x, y):
    return (x.unsqueeze(-2) - y.unsqueeze(-3)).square().sum(-1)


def assert_same_gradients(found, expected, inputs):
    assert_close(found, expected)
    upstream = torch.randn_like(found)
    assert_close(*(torch.autograd.grad(one, inputs, upstream) for one in (found, expected)))


@pytest.mark.parametrize(
    "metric", ["euclidean", "cityblock", "chebyshev", "cosine", "inner_product"]
)
def test_a_batch_has_the_values_and_gradients_of_cdist(clouds, metric):
    x, y = clouds
    for base in (y, y[0]):
        expected = gt.cdist(x, base, metric=metric).topk(4, largest=metric == "inner_product")
        found = gt.knn(x, base, 4, metric=metric)
        assert torch.equal(found.indices, expected.indices)
        assert_same_gradients(found.distances, expected.values, clouds)


def test_padding_is_marked_and_has_no_gradient(clouds):
    def search(x, y):
        spoiled = torch.where(torch.arange(9, device=y.device)[:, None] > 3, torch.nan, y[2])
        found = gt.knn(
            x, torch.stack([*y[:2], spoiled]), 3, query_lengths=X_LENGTHS, base_lengths=Y_LENGTHS
        )
        assert torch.equal(found.indices < 0, found.distances.isinf())
        assert (found.indices >= 0).sum((1, 2)).tolist() == [21, 6, 0]
        return found.distances.nan_to_num(posinf=0)

    assert gradcheck(search, clouds, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(search, clouds, fast_mode=True)


def test_a_gradient_keeps_to_its_memory(device):
    x = torch.randn(4, 300, 3, device=device, requires_grad=True)
    expected = torch.autograd.grad(gt.knn(x, None, 16).distances.sum(), x)
    with gt.guard(memory="200KiB"):
        assert_close(torch.autograd.grad(gt.knn(x, None, 16).distances.sum(), x), expected)


@pytest.mark.parametrize("reduction", ["mean", "sum", "max"])
def test_chamfer_distance(clouds, reduction):
    x, y = clouds
    reduce = {"mean": torch.mean, "sum": torch.sum, "max": torch.max}[reduction]
    each = []
    for a, b, m, n in zip(x[:2], y, X_LENGTHS, Y_LENGTHS, strict=False):
        ways = torch.stack([reduce(squares(a[:m], b[:n]).amin(axis)) for axis in (0, 1)])
        each.append(ways.max() if reduction == "max" else ways.sum())
    found = gt.chamfer_distance(x, y, X_LENGTHS, torch.tensor(Y_LENGTHS), point_reduction=reduction)
    assert_same_gradients(found, sum(each) / 3, clouds)


def test_ball_query(clouds):
    found = gt.ball_query(*clouds, 1.8, 4)
    matrix = squares(*clouds)
    is_outside, order = (matrix >= 1.8**2).sort(stable=True)
    is_padding, order = is_outside[..., :4], order[..., :4]
    assert 0 < is_padding.sum() < is_padding.numel()
    assert torch.equal(found.indices, order.masked_fill(is_padding, -1))
    assert_same_gradients(found.distances, matrix.gather(-1, order) * ~is_padding, clouds)


def test_farthest_points(clouds):
    x = clouds[0]
    points, indices = gt.farthest_points(x, 5, lengths=X_LENGTHS)
    for cloud, length, picks in zip(x, X_LENGTHS, indices.tolist(), strict=True):
        expected = [0][:length]
        while len(expected) < min(length, 5):
            expected.append(int(squares(cloud[:length], cloud[expected]).amin(1).argmax()))
        assert picks == expected + [-1] * (5 - len(expected))
    gathered = x[torch.arange(3)[:, None], indices] * (indices >= 0).unsqueeze(-1)
    assert_same_gradients(points, gathered, [x])


def test_they_compile_whole(clouds):
    def model(x, y):
        centres = gt.farthest_points(x, 4).points
        near = gt.ball_query(centres, y, 1.5, 3, base_lengths=lengths).distances
        return near.sum() + gt.chamfer_distance(centres, y, None, lengths)

    lengths = torch.tensor(Y_LENGTHS)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_same_gradients(compiled(*clouds), model(*clouds), clouds)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: gt.knn(x, x[:2], 1), "do not broadcast"),
        (lambda x: gt.knn(x, x, 1, base_lengths=[1, 2]), "shape of the batch"),
        (lambda x: gt.knn(x, x, 1, query_lengths=[1, 2, 8]), "got 8 for cloud 2"),
        (lambda x: gt.knn(x, x, 1, query_lengths=[1.0, 2, 3]), "integers"),
        (lambda x: gt.ball_query(x, x, -1, 1), "radius"),
        (lambda x: gt.farthest_points(x, -1), "negative"),
        (lambda x: gt.farthest_points(x[0, 0], 1), "2 axes"),
        (lambda x: gt.chamfer_distance(x, x, norm=3), "norm"),
        (lambda x: gt.chamfer_distance(x, x, weights=x[0, 0, :2]), "weights"),
    ],
)
def test_bad_arguments_name_their_cause(clouds, call, cause):
    with pytest.raises(gunwale.Error, match=cause):
        call(clouds[0])
