"""A pair or row that no gradient reaches adds nothing to the others, even if it is not finite."""

import math

import pytest
import torch
from reference import MEASURES

from gunwale.torch import (
    cdist,
    cross_entropy,
    knn,
    linear_cross_entropy,
    log_softmax,
    nll_loss,
    pdist,
    softmax,
)

pytestmark = pytest.mark.usefixtures("guarded")


def by_backward(total, inputs):
    inputs = [given.clone().requires_grad_() for given in inputs]
    return torch.autograd.grad(total(*inputs), inputs)


def by_torch_func(total, inputs):
    return torch.func.grad(total, tuple(range(len(inputs))))(*inputs)


def under_vmap(total, inputs):
    each = torch.vmap(lambda *sample: by_torch_func(total, sample))
    return [found[0] for found in each(*(given[None] for given in inputs))]


def second_order(total, inputs):
    def penalty(*given):
        return sum(
            one.sin().sum() for one in torch.autograd.grad(total(*given), given, None, True, True)
        )

    return by_backward(penalty, inputs)


WAYS = [by_backward, by_torch_func, under_vmap, second_order]


def assert_as_if_absent(way, with_row, without_row, bad_row, inputs):
    """The first input gets `bad_row` in front. Its gradient is 0, and the others' do not change."""
    first, *others = way(with_row, [torch.cat([bad_row[None], inputs[0]]), *inputs[1:]])
    assert not first[0].any()
    torch.testing.assert_close([first[1:], *others], list(way(without_row, inputs)))


# Each takes the rows, of which the first `skip` go unused, and other rows.
DISTANCES = {
    "cdist": lambda x, y, skip, **measure: cdist(x, y, **measure)[skip:],
    "cdist by columns": lambda x, y, skip, **measure: cdist(y, x, **measure)[:, skip:],
    "pdist": lambda x, y, skip, **measure: pdist(torch.cat([x, y]), **measure)[skip * 7 :],
    "knn": lambda x, y, skip, **measure: knn(x, y, 2, **measure).distances[skip:],
}


@pytest.mark.parametrize(("metric", "p"), MEASURES[1:])
@pytest.mark.parametrize("op", DISTANCES)
@pytest.mark.parametrize("way", [by_backward, second_order])
def test_an_unused_row_of_a_distance(op, metric, p, way, device):
    inputs = [torch.randn(rows, 3, dtype=torch.float64, device=device) for rows in (3, 4)]

    def total(skip):
        return lambda x, y: DISTANCES[op](x, y, skip, metric=metric, p=p).sin().sum()

    for value in (0, math.nan, math.inf):
        assert_as_if_absent(way, total(1), total(0), torch.full_like(inputs[0][0], value), inputs)


def test_an_unused_neighbour(device):
    def total(x, y):
        return knn(y, x, len(x), metric="cosine").distances[:, :3].sum()

    inputs = list(torch.randn(2, 3, 4, device=device))
    for way in WAYS:
        assert_as_if_absent(way, total, total, torch.zeros(4, device=device), inputs)


def test_an_unused_row_of_a_first_derivative(device):
    def total(skip):
        def penalty(x, y):
            (gradient,) = torch.autograd.grad(cdist(x, y).sum(), x, create_graph=True)
            return gradient[skip:].sin().sum()

        return penalty

    inputs, bad_row = list(torch.randn(2, 3, 4, device=device)), torch.full((4,), math.nan)
    assert_as_if_absent(by_backward, total(1), total(0), bad_row.to(device), inputs)


def test_a_row_that_is_used_keeps_its_nan(device):
    x, y = torch.randn(2, 3, 4, device=device)
    x[0] = 0
    on_x, on_y = by_backward(lambda x, y: cdist(x, y, metric="cosine").sum(), [x, y])
    assert on_x[0].isnan().all() and on_x[1:].isfinite().all() and on_y.isnan().all()


def labels(x, first=1):
    return torch.tensor([first, 2, 0, 1][-len(x) :], device=x.device)


def probabilities(x, z):
    return torch.cat([z[:1], z])[-len(x) :].softmax(1)


# Each takes the rows, of which the last three count, and a square matrix.
LOSSES = {
    "cross_entropy": lambda x, z: cross_entropy(
        x, labels(x), z[0].exp(), reduction="none", logit_scale=z[1, 1].exp()
    )[-3:],
    "cross_entropy ignored": lambda x, z: cross_entropy(x, labels(x, -100), z[0].exp(), z_loss=1),
    "probabilities": lambda x, z: cross_entropy(x, probabilities(x, z), reduction="none")[-3:],
    "nll_loss": lambda x, z: nll_loss(x, labels(x), z[0].exp(), reduction="none")[-3:],
    "linear": lambda x, z: linear_cross_entropy(x, z, labels(x), z[0], reduction="none")[-3:],
    "linear ignored": lambda x, z: linear_cross_entropy(x, z, labels(x, -100), z[0], softcap=9.0),
    "linear in two passes": lambda x, z: linear_cross_entropy(x, z, labels(x, -100), memory=2**26),
    "softmax": lambda x, z: softmax(x, 1)[-3:] * z,
    "log_softmax": lambda x, z: log_softmax(x, 1)[-3:] * z,
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("way", WAYS)
def test_an_unused_row_of_a_loss(name, way, device):
    def total(x, z):
        return LOSSES[name](x, z).sin().sum()

    inputs = list(torch.randn(2, 3, 3, dtype=torch.float64, device=device))
    for value in (math.nan, math.inf, -math.inf):
        assert_as_if_absent(way, total, total, torch.full_like(inputs[0][0], value), inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_an_unused_mean(dtype, device):
    def total(hidden, head):
        return torch.stack([linear_cross_entropy(hidden, head, labels(hidden)), head.sum()])[1]

    hidden, head = torch.randn(2, 3, 3, dtype=dtype, device=device)
    on_hidden, on_head = by_backward(total, [hidden * math.nan, head])
    assert not on_hidden.any() and (on_head == 1).all()
