"""The functions outside gunwale.torch refuse a tensor that PyTorch would lose track of."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import gunwale
from gunwale import nn, ops

PLAIN, TARGET = torch.eye(3) + 1, torch.arange(3)
INDEX = gunwale.Index(PLAIN)
CALLS = {
    "cdist": lambda x: gunwale.cdist(x, PLAIN),
    "weights": lambda x: gunwale.cdist(PLAIN, PLAIN, w=x[0]),
    "VI": lambda x: gunwale.pdist(PLAIN, "mahalanobis", VI=x),
    "p": lambda x: gunwale.pdist(PLAIN, p=x[0, 0]),
    "pdist": gunwale.pdist,
    "squareform": lambda x: gunwale.squareform(x[0]),
    "cdist_tiles": lambda x: next(gunwale.cdist_tiles(PLAIN, x))[2],
    "knn": lambda x: gunwale.knn(x, PLAIN, 1).distances,
    "radius_neighbors": lambda x: gunwale.radius_neighbors(x, None, 9).distances,
    "Index": lambda x: gunwale.Index(x).knn(PLAIN, 1).distances,
    "Index.knn": lambda x: INDEX.knn(x, 1).distances,
    "Tensor": lambda x: torch.from_dlpack(gunwale.Tensor(x)),
    "exp": ops.exp,
    "add": lambda x: ops.add(PLAIN, x),
    "add_": lambda x: ops.add_(PLAIN.clone(), x),
    "cat": lambda x: ops.cat([PLAIN, x]),
    "inv": ops.linalg.inv,
    "softmax": gunwale.softmax,
    "class weights": lambda x: gunwale.cross_entropy(PLAIN, TARGET, weight=x[0]),
    "probabilities": lambda x: gunwale.cross_entropy(PLAIN, x),
    "logit_scale": lambda x: gunwale.cross_entropy(PLAIN, TARGET, logit_scale=x[0, 0]),
    "bias": lambda x: gunwale.linear_cross_entropy(PLAIN, PLAIN, TARGET, x[0]),
    "module": lambda x: nn.LogSoftmax(0)(x),
}


@pytest.fixture(params=CALLS)
def call(request):
    return CALLS[request.param]


def test_a_needed_gradient_is_refused(call):
    x = PLAIN.clone().requires_grad_()
    with torch.no_grad():
        assert torch.equal(call(x), call(x.detach()))
    with pytest.raises(gunwale.Unsupported, match="needs a gradient"):
        call(x)
    with forward_ad.dual_level(), pytest.raises(gunwale.Unsupported, match="needs a gradient"):
        call(forward_ad.make_dual(PLAIN, torch.ones(3, 3)))


@pytest.mark.filterwarnings("ignore")
def test_a_trace_is_refused(call):
    call(PLAIN)
    if hasattr(torch.jit, "trace"):
        with pytest.raises(gunwale.Unsupported, match="a trace would keep"):
            torch.jit.trace(call, PLAIN)
    with pytest.raises(gunwale.Unsupported, match="a trace would keep"):
        make_fx(lambda x: call(x))(PLAIN)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["cdist", "add", "Index.knn"])
def test_compiled_code_refuses_too(name):
    compiled = torch.compile(lambda x: CALLS[name](2 * x) + 1, backend="eager")
    assert torch.equal(compiled(PLAIN), CALLS[name](2 * PLAIN) + 1)
    with pytest.raises(gunwale.Unsupported, match="needs a gradient"):
        compiled(PLAIN.clone().requires_grad_())


def test_results_that_have_no_gradient_are_given():
    x = PLAIN.clone().requires_grad_()
    assert gunwale.rank(x, x, TARGET).closer.tolist() == [0, 0, 0]
    assert ops.isfinite(x).all() and gunwale.plan("pdist", x).output_bytes == 12
    layer = nn.Linear(3, 3)
    layer.load_state_dict(dict(torch.nn.Linear(3, 3).named_parameters()))
