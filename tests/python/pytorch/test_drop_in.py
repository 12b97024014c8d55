"""Whatever PyTorch's own function takes gives PyTorch's result under a guard."""

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, Shard
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

import gunwale
from gunwale.torch import guard

pytestmark = pytest.mark.filterwarnings("ignore::Warning")


def labels(x):
    return torch.arange(len(x), device=x.device)


class Tagged(torch.Tensor):
    pass


def loss(x):
    return F.cross_entropy(x, labels(x))


def all_three(x):
    return torch.cdist(x, x + 1).sum() + torch.pdist(x).sum() + loss(x)


class AllThree(torch.nn.Module):
    def forward(self, x):
        return all_three(x)


def on_fake_tensors(x):
    with FakeTensorMode() as mode:
        return torch.cdist(*[mode.from_tensor(x)] * 2).shape


def under(mode):
    def call(x):
        with mode(x):
            return all_three(x)

    return call


CALLS = {
    "a subclass": lambda x: all_three(x.as_subclass(Tagged)),
    "a wrapper": lambda x: loss(TwoTensor(x, 2 * x)).b,
    "a wrapper as the target": lambda x: F.cross_entropy(x, TwoTensor(labels(x), labels(x))).a,
    "meta": lambda x: all_three(x.to("meta")).shape,
    "fake": on_fake_tensors,
    "negative smoothing": lambda x: F.cross_entropy(x, labels(x), label_smoothing=-0.1),
    "an old reduction": lambda x: F.cross_entropy(x, labels(x), reduction="elementwise_mean"),
    "two reductions": lambda x: F.cross_entropy(x, labels(x), size_average=False, reduction="none"),
    "no classes": lambda x: F.cross_entropy(x[:, :0], labels(x) * 0 - 100, reduction="sum"),
    "tensors as options": lambda x: (
        F.cross_entropy(x, labels(x), None, None, torch.tensor(1), None, "sum", torch.tensor(0.1))
        + torch.cdist(x, x + 1, torch.tensor(3.0)).sum()
    ),
    "NumPy's name": lambda x: torch.pdist(x=x),
    "autocast": under(lambda x: torch.autocast(x.device.type, torch.bfloat16)),
    "inference mode": under(lambda x: torch.inference_mode()),
    "a default device": under(lambda x: torch.device("meta")),
    "offloading": under(lambda x: torch.autograd.graph.save_on_cpu()),
    "functionalize": lambda x: torch.func.functionalize(all_three)(x),
    "forward mode": lambda x: torch.func.jvp(loss, (x,), (x,))[1],
    "make_fx": lambda x: make_fx(torch.func.grad(all_three))(x.detach() + 1)(x.detach()),
    "symbolic_trace": lambda x: torch.fx.symbolic_trace(lambda x: torch.cdist(x, x + 1))(x),
    "export": lambda x: torch.export.export(AllThree(), (x + 1,)).module()(x),
}

if hasattr(torch.jit, "trace"):
    CALLS["jit.trace"] = lambda x: torch.jit.trace(all_three, x + 1)(x)


@pytest.mark.parametrize("name", CALLS)
def test_the_result_and_the_gradient_are_pytorchs(name, native, device):
    x = torch.randn(4, 5, device=device, requires_grad=True)
    expected = CALLS[name](x)
    with guard(native=native):
        found = CALLS[name](x)
    assert type(found) is type(expected)
    torch.testing.assert_close(found, expected)
    if getattr(expected, "requires_grad", False):
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (found, expected)))


def test_a_subclass_that_only_looks_on_is_still_guarded():
    x = torch.ones(9, 1).as_subclass(Tagged)
    with guard(limits={"max_elements": 9}), pytest.raises(gunwale.OutOfMemory):
        torch.cdist(x, x)


def test_what_both_refuse_has_gunwales_error():
    with guard(), pytest.raises(gunwale.InvalidArgument, match="3 features but y has 2"):
        torch.cdist(torch.ones(2, 3), torch.ones(2, 2))


@pytest.fixture(scope="module")
def mesh():
    """Of one process, which opens no socket."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    yield DeviceMesh("cpu", [0])
    dist.destroy_process_group()


@pytest.mark.parametrize("placement", [Replicate(), Shard(0)], ids=str)
def test_dtensors(placement, mesh, native):
    x = torch.randn(4, 5, requires_grad=True)
    with guard(native=native):
        spread = [DTensor.from_local(one, mesh, [placement]) for one in (x, labels(x))]
        found = F.cross_entropy(*spread).full_tensor()
        found.backward()
    torch.testing.assert_close((found, x.grad), (loss(x), *torch.autograd.grad(loss(x), x)))
