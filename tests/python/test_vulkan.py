"""The ways from Python to a Vulkan device."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.spatial import distance

import gunwale
import gunwale.torch
from gunwale import ops
from gunwale.torch import _vulkan

pytestmark = pytest.mark.skipif(
    "vulkan:0" not in map(str, gunwale.devices()), reason="needs a Vulkan device"
)

X = np.random.default_rng(0).random((9, 5), dtype=np.float32)


def test_host_arrays_are_copied_in_and_out():
    expected = distance.cdist(X, X[:4])
    found = gunwale.cdist(X, X[:4], device="vulkan")
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    on_torch = gunwale.cdist(torch.from_numpy(X), torch.from_numpy(X[:4]), device="vulkan")
    assert torch.equal(on_torch, torch.from_numpy(found))


def test_float64_is_refused_and_not_sent_to_the_cpu():
    with pytest.raises(gunwale.Unsupported, match="float64 for euclidean on vulkan:0"):
        gunwale.pdist(X.astype(np.float64), device="vulkan")


def test_a_tensor_stays_on_the_device():
    x = gunwale.Tensor(X).to("vulkan")
    for result, expected in [
        (gunwale.pdist(gunwale.Tensor(x)), distance.pdist(X)),
        (ops.add(X[0, 0], x), X + X[0, 0]),
        (ops.to(X, device="vulkan"), X),
    ]:
        assert result.device == "vulkan:0"
        np.testing.assert_allclose(result.numpy(), expected, rtol=1e-5)


def test_its_addresses_never_reach_another_library():
    x = gunwale.Tensor(X).to("vulkan")
    with pytest.raises(BufferError, match="vulkan:0"):
        np.from_dlpack(x)
    assert gunwale.cdist(torch.from_numpy(X), x).is_cpu


def test_auto_takes_float64_to_the_cpu(monkeypatch):
    parse = gunwale._scalars.device_of
    monkeypatch.setattr(
        "gunwale._scalars.device_of", lambda name: parse("vulkan" if name == "auto" else name)
    )
    rows = X.astype(np.float64)
    np.testing.assert_array_equal(gunwale.pdist(rows, device="auto"), gunwale.pdist(rows))
    np.testing.assert_array_equal(
        gunwale.knn(rows, rows, 2, device="auto"), gunwale.knn(rows, rows, 2)
    )


def test_a_damaged_cache_of_pipelines_is_ignored(tmp_path):
    code = (
        "import gunwale, numpy; print(*gunwale.pdist(numpy.float32([[0], [9]]), device='vulkan'))"
    )
    environment = os.environ | {"GUNWALE_VULKAN_CACHE": str(tmp_path)}
    for _ in range(2):
        assert float(subprocess.check_output([sys.executable, "-c", code], env=environment)) == 9
        for path in tmp_path.iterdir():
            path.write_bytes(path.read_bytes()[:-9])


@pytest.fixture
def on_vulkan(monkeypatch):
    """The names of the kernels that have run there."""
    names, run = [], _vulkan.run

    def noted(kernel, *arguments):
        found = run(kernel, *arguments)
        names.append(kernel.__name__)
        return found

    monkeypatch.setattr(_vulkan, "run", noted)
    return names


LABELS = torch.tensor([0, 4, 2, -100, 1, 3, 3, 0, 2])
FUNCTIONS = {
    "cdist": lambda x: torch.cdist(x, x[:4] + 1),
    "pdist": torch.pdist,
    "knn": lambda x: gunwale.torch.knn(x, x + 1, 2).distances,
    "cross_entropy": lambda x: gunwale.torch.cross_entropy(x * 2, LABELS, overwrite=True),
    "nll_loss": lambda x: gunwale.torch.nll_loss(x, LABELS),
    "softmax": lambda x: gunwale.torch.softmax(x, 1),
    "linear_cross_entropy": lambda x: gunwale.torch.linear_cross_entropy(x, x[:5], LABELS),
    "token_scores": lambda x: sum(gunwale.torch.token_scores(x, x[:5], LABELS, softcap=2.0)[:3]),
    "linear_kl_div": lambda x: gunwale.torch.linear_kl_div(
        x, x[:5], x.detach() * 3, x.detach()[4:], beta=0.5
    ),
    "contrastive_loss": lambda x: gunwale.torch.contrastive_loss(x, x + 1, x[0, 0] + 2),
}


def with_gradient(function, dtype=torch.float32):
    x = torch.tensor(X, dtype=dtype, requires_grad=True)
    value = function(x)
    return value, *torch.autograd.grad(value.square().sum(), x)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_guard_computes_there_in_both_passes(name, on_vulkan):
    with gunwale.torch.guard(device="vulkan"):
        found = with_gradient(FUNCTIONS[name])
        wide = with_gradient(FUNCTIONS[name], torch.float64)
    assert on_vulkan == [name, f"{name}_backward"]
    torch.testing.assert_close(found, wide, check_dtype=False, rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(wide, with_gradient(FUNCTIONS[name], torch.float64))


def assert_near(found, exact):
    """For results in which terms cancel."""
    for one, other in zip(found, exact, strict=True):
        torch.testing.assert_close(one, other, rtol=0, atol=1e-5 * other.abs().max().item())


def both_ways(function, *shapes):
    """The value and the gradients on Vulkan, and those in float64 on the CPU."""
    inputs = [torch.randn(shape) for shape in shapes]
    for dtype in (torch.float32, torch.float64):
        leaves = [one.to(dtype).detach().requires_grad_() for one in inputs]
        with gunwale.torch.guard(device="vulkan"):
            value = function(*leaves)
            yield [value.float(), *(x.float() for x in torch.autograd.grad(value.sum(), leaves))]


@pytest.mark.parametrize(("rows", "classes"), [(8200, 5), (3, 33_000)])
def test_output_layers_beyond_one_dispatch(rows, classes):
    target = torch.randint(classes, (rows,))

    def layers(x, weight):
        scores = gunwale.torch.token_scores(x, weight, target)
        teacher = x.detach() * 2, weight.detach()
        divergence = gunwale.torch.linear_kl_div(x, weight, *teacher, 1.0, reduction="none")
        return scores.log_probs + scores.entropy + divergence

    found, exact = both_ways(layers, (rows, 4), (classes, 4))
    assert_near(found, exact)


@pytest.mark.large
def test_a_contrast_with_long_columns():
    found, exact = both_ways(
        lambda a, b: gunwale.torch.contrastive_loss(a, b, 0.5) * 4200, (4200, 4), (4300, 4)
    )
    torch.testing.assert_close(found, exact, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "chebyshev"])
def test_the_gradient_of_a_search_sums_all_that_chose_a_row(metric, on_vulkan):
    found, exact = both_ways(
        lambda x, y: gunwale.torch.knn(x, y, 2, metric=metric).distances, (2, 9000, 5), (2, 2, 5)
    )
    assert on_vulkan[-1] == "knn_backward"
    assert_near(found, exact)


def test_a_guard_leaves_other_work_where_it_is():
    def work(x):
        points = gunwale.torch.farthest_points(x, 3).points
        mapped = torch.vmap(gunwale.torch.pdist)(x.view(3, 3, 5))
        (slopes,) = torch.autograd.grad(gunwale.torch.pdist(x).sum(), x, create_graph=True)
        near = gunwale.torch.ball_query(x, x + 0.1, 1.0, 2).distances
        return points.sum() + mapped.sum() + slopes.square().sum() + near.sum()

    with gunwale.torch.guard(device="vulkan"):
        found = with_gradient(work)
        with pytest.raises(gunwale.OutOfRange):
            gunwale.torch.cross_entropy(torch.tensor(X), LABELS + 9, check="deferred")
    assert_near(found, with_gradient(work))
    with pytest.raises(gunwale.InvalidArgument, match="move the tensors"):
        gunwale.torch.guard(device="cuda")
    with pytest.raises(gunwale.DeviceError, match="no such device"):
        gunwale.torch.guard(device="vulkan:99")


def test_a_model_trains_with_its_loss_there(on_vulkan):
    def curve():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(5, 16), torch.nn.Tanh(), torch.nn.Linear(16, 5))
        optimiser, losses = torch.optim.SGD(model.parameters(), 0.5), []
        for _ in range(40):
            optimiser.zero_grad()
            losses.append(torch.nn.functional.cross_entropy(model(torch.tensor(X)), LABELS))
            losses[-1].backward()
            optimiser.step()
        return torch.stack(losses)

    found = gunwale.torch.guard(device="vulkan")(curve)()
    assert len(on_vulkan) == 80
    assert found[-1] < 0.8 * found[0]
    torch.testing.assert_close(found, curve())
