"""Unchanged PyTorch code under guard(), and the size of every op on the tiled path."""

import threading

import pytest
import torch
from recorder import Recorder
from reference import MEASURES, assert_within_bound, condensed, distances
from torch import cdist as imported_before_the_guard

import gunwale
from gunwale.torch import guard


def is_guarded():
    """PyTorch's own cdist rejects integers."""
    rows = torch.ones(1, 1, dtype=torch.int32)
    try:
        return torch.cdist(rows, rows).item() == 0
    except RuntimeError:
        return False


def test_every_spelling_is_redirected(device):
    x = torch.rand(4, 3, device=device)
    with guard(), Recorder() as recorder:
        torch.cdist(x, x, p=1, compute_mode="donot_use_mm_for_euclid_dist")
        imported_before_the_guard(x1=x, x2=x)
        torch.pdist(x, 3)
        torch.nn.functional.pdist(input=x, p=1)
    assert [name for name, _ in recorder.sizes] == ["gunwale::cdist"] * 2 + ["gunwale::pdist"] * 2


def test_it_ends_with_its_block_and_keeps_to_its_thread():
    seen = []
    with pytest.raises(KeyError), guard(limits={"max_elements": 10**6}, native=False):
        thread = threading.Thread(target=lambda: seen.append(is_guarded()))
        thread.start()
        thread.join()
        seen.append(is_guarded())
        raise KeyError
    assert [*seen, is_guarded()] == [False, True, False]
    assert gunwale.torch.pdist(torch.ones(2000, 1)).numel() > 10**6


def test_as_a_decorator():
    decorated = guard()(is_guarded)
    assert [decorated(), decorated(), is_guarded()] == [True, True, False]


def test_a_decorated_generator_is_guarded_while_it_runs():
    @guard()
    def steps():
        yield is_guarded()
        yield is_guarded()

    assert [(inside, is_guarded()) for inside in steps()] == [(True, False)] * 2


def test_what_a_decorator_cannot_cover_is_refused():
    async def later():
        pass

    for target in (later, torch.nn.Linear):
        with pytest.raises(gunwale.Unsupported, match="with guard"):
            guard()(target)


def test_it_may_be_entered_in_compiled_code():
    def guarded_inside(x):
        with guard():
            return torch.cdist(x, x)

    x = torch.rand(30, 4) + 1000
    found = torch.compile(guarded_inside, backend="eager", fullgraph=True)(x)
    assert_within_bound(found, x, x)
    assert not is_guarded()


def test_an_inner_guard_cannot_loosen_an_outer_one():
    with guard(limits={"max_elements": 9}), guard(), pytest.raises(gunwale.OutOfMemory):
        torch.pdist(torch.ones(9, 1))


def test_a_result_past_the_limits_is_refused_before_it_is_made(native, device):
    x, y = (torch.zeros(1, 100, device=device).expand(rows, 100) for rows in (21_475, 200_000))
    with guard(limits="mps", native=native), Recorder() as recorder:
        with pytest.raises(gunwale.OutOfMemory, match=r"size: 16\.00 GiB") as caught:
            torch.cdist(x, y)
        with pytest.raises(gunwale.OutOfMemory):
            torch.pdist(y)
    assert recorder.sizes == []
    assert 0 < caught.value.max_rows <= 21_474


def test_a_limit_below_one_pair_is_an_error(native):
    with guard(memory=100, native=native), pytest.raises(gunwale.OutOfMemory) as caught:
        torch.cdist(torch.ones(2, 500), torch.ones(2, 500))
    assert caught.value.limit == "memory"


@pytest.mark.large
def test_no_op_nears_two_gibibytes_where_broadcasting_would_pass_it(device):
    x, y = (torch.rand(rows, 100, device=device, requires_grad=True) for rows in (30, 200_000))
    assert len(x) * len(y) * 100 * 4 > 2**31
    with guard(limits="mps", native=False), Recorder() as recorder:
        found = torch.cdist(x, y, p=1)
        found.sum().backward()
    assert recorder.names_above(2**28) == []
    assert not any("dist" in name or "gunwale" in name for name in recorder.names)
    assert_within_bound(found[-1:].detach(), x[-1:].detach(), y.detach(), p=1)


TILED_OPS = {
    "cdist": (lambda x, y, **measure: gunwale.torch.cdist(x, y, **measure), lambda matrix: matrix),
    "pdist": (lambda x, y, **measure: gunwale.torch.pdist(x, **measure), condensed),
    "knn": (
        lambda x, y, **measure: gunwale.torch.knn(x, y, 6, **measure).distances,
        lambda matrix: matrix.topk(6, largest=False).values,
    ),
}


@pytest.mark.parametrize(("metric", "p"), [MEASURES[4], MEASURES[5], ("cosine", 2)])
@pytest.mark.parametrize("op", TILED_OPS)
def test_small_tiles_give_the_same_answers_within_the_budget(op, metric, p, device):
    function, pick = TILED_OPS[op]
    x, y = torch.randn(2, 70, 8, dtype=torch.float64, device=device)
    y = x if op == "pdist" else y
    x.requires_grad_()
    memory = 160_000
    with guard(memory=memory, native=False), Recorder() as recorder:
        found = function(x, y, metric=metric, p=p)
        (gradient,) = torch.autograd.grad(found, x, torch.ones_like(found))
    assert recorder.peak_bytes <= memory + 2 * found.nbytes + gradient.nbytes
    made = [name for name in recorder.names_above(memory // 12) if name != "aten::slice.Tensor"]
    assert len(made) <= 2, "only the result and its upstream"
    expected = pick(distances(x, y, metric, p))
    torch.testing.assert_close(found, expected, rtol=1e-12, atol=1e-12)
    torch.testing.assert_close(gradient, *torch.autograd.grad(expected.sum(), x))


@pytest.mark.parametrize("elements", [9, 30, 200])
def test_tiles_of_any_shape_cover_batches_and_triangles(elements, device):
    x = torch.randn(3, 1, 4, 3, dtype=torch.float64, device=device, requires_grad=True)
    y = torch.randn(2, 9, 3, dtype=torch.float64, device=device, requires_grad=True)

    def derivatives(cdist, pdist):
        total = cdist(x, y).sin().sum() + pdist(y[0]).sin().sum()
        first = torch.autograd.grad(total, (x, y), create_graph=True)
        return total, first, torch.autograd.grad(sum(part.square().sum() for part in first), (x, y))

    with guard(memory=elements * 96, native=False):
        found = derivatives(torch.cdist, torch.pdist)
    i, j = torch.triu_indices(9, 9, 1)
    expected = derivatives(distances, lambda rows: (rows[i] - rows[j]).norm(dim=1))
    torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(("metric", "p"), [("minkowski", 2), ("minkowski", 3), ("cosine", 2)])
def test_second_derivatives_keep_to_the_budget(metric, p, device):
    x = torch.randn(40, 32, dtype=torch.float64, device=device, requires_grad=True)
    memory = 400_000
    with guard(memory=memory, native=False):
        found = gunwale.torch.cdist(x, x + 1, p, metric=metric)
        (gradient,) = torch.autograd.grad(found.square().sum(), x, create_graph=True)
        with Recorder() as recorder:
            gradient.square().sum().backward()
    assert recorder.peak_bytes <= memory < 40 * 40 * 32 * 8
