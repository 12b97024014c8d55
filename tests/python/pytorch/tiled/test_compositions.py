"""Every differentiable function under two transforms at once, against plain float64 formulas."""

import functools
import itertools
import zlib

import head_references
import loss_reference
import pytest
import torch
import torch.nn.functional as F
from reference import MEASURES, distances
from torch.utils.checkpoint import checkpoint

import gunwale
import gunwale.torch as gt

pytestmark = [
    pytest.mark.filterwarnings("error:There is a performance drop"),
    pytest.mark.filterwarnings("ignore:.*(checkpoint|torch.jit.script|inputs have requires_grad)"),
]


def like(values):
    """Fixed numbers in the shape of `values`, which vmap would not let a function draw."""
    count = values.numel()
    return torch.linspace(-1, 2, count, device=values.device).double().cos().view(values.shape)


def total(f):
    return lambda x: (lambda y: (y.sin() * like(y)).sum())(f(x))


def vjp(f):
    def of(x):
        y, pullback = torch.func.vjp(f, x)
        return pullback(like(y) + y)[0]

    return of


def backward(f):
    def of(x):
        x = x if x.requires_grad else x.detach().requires_grad_()
        with torch.enable_grad():
            return torch.autograd.grad(total(f)(x) + x.square().sum(), x, create_graph=True)[0]

    return of


def vectorized(f):
    return lambda x: torch.autograd.functional.jacobian(f, x, create_graph=True, vectorize=True)


# Each turns a function from one tensor to one tensor into another.
TRANSFORMS = {
    "grad": lambda f: torch.func.grad(total(f)),
    "jacrev": torch.func.jacrev,
    "vjp": vjp,
    "vmap": lambda f: lambda x: torch.vmap(f, 1)(torch.stack([x, x.square() + 0.5], 1)),
    "checkpoint": lambda f: functools.partial(checkpoint, f, use_reentrant=False),
    # This kind refuses a function whose result is a constant.
    "reentrant": lambda f: lambda x: checkpoint(lambda z: f(z) + z.sum(), x, use_reentrant=True),
    "backward": backward,
    "jvp": lambda f: lambda x: torch.func.jvp(f, (x,), (like(x),))[1],
    "vectorized": vectorized,
}
REVERSE_FUNC, FUNC = ["grad", "jacrev", "vjp"], ["grad", "jacrev", "vjp", "vmap", "jvp"]
# As (outer, inner), the pairs that raise. Everything else must work.
REFUSED_BY_GUNWALE = set(itertools.product(REVERSE_FUNC, ["vectorized"]))
REFUSED_BY_PYTORCH = {
    *itertools.product(REVERSE_FUNC, ["checkpoint"]),
    *itertools.product(["checkpoint"], REVERSE_FUNC),
    *itertools.product([*FUNC, "backward", "vectorized"], ["reentrant"]),
    *itertools.product(["vmap", "jvp"], ["backward", "vectorized"]),
}
PAIRS = list(itertools.product(TRANSFORMS, repeat=2))


def evaluate(pair, function, x):
    """A checkpoint changes no value, so one that is outermost gives its gradient as well."""
    outer, inner = pair
    composed = TRANSFORMS[outer](TRANSFORMS[inner](function))
    if outer not in ("checkpoint", "reentrant"):
        return composed(x)
    x = x.clone().requires_grad_()
    y = composed(x)
    ((y * like(y)).sum() + x.sum()).backward()
    return y, x.grad


def others(x):
    """For each row, the other rows."""
    return torch.stack([x.roll(-shift, 0) for shift in range(1, len(x))], 1)


def nearest(matrix, metric):
    return matrix.sort(dim=-1, descending=metric == "inner_product", stable=True).values[..., :2]


def distance_functions(metric, p):
    """Each takes the 15 numbers as five rows."""
    ours, plain = {"metric": metric, "p": p}, functools.partial(distances, metric=metric, p=p)
    if p == 0:
        # PyTorch's own norm has no second derivative here.
        plain = lambda x, y: (x[..., None, :] != y[..., None, :, :]).sum(-1) + 0 * x.sum()  # noqa: E731
    first, second = torch.triu_indices(5, 5, 1).tolist()
    pairs = {
        "cdist": (lambda x: gt.cdist(x[:2], x[2:], **ours), lambda x: plain(x[:2], x[2:])),
        "pdist": (
            lambda x: gt.pdist(x, **ours),
            lambda x: plain(x[first, None], x[second, None]).flatten(),
        ),
        "knn": (
            lambda x: gt.knn(x[:2], x[2:], 2, **ours).distances,
            lambda x: nearest(plain(x[:2], x[2:]), metric),
        ),
        "self_knn": (
            lambda x: gt.knn(x, None, 2, **ours).distances,
            lambda x: nearest(plain(x[:, None], others(x)).squeeze(1), metric),
        ),
    }
    return {f"{op}-{metric}-{p}": pair for op, pair in pairs.items()}


def losses(library):
    """Between them, these differentiate by every tensor that a loss takes."""
    is_ours = library is gt
    options = {"softcap": 2.0, "z_loss": 0.1, "label_smoothing": 0.1}
    cross_entropy = gt.cross_entropy if is_ours else plain_cross_entropy

    def labels(x):
        return torch.tensor([2, -100, 0], device=x.device)

    def linear(hidden, head, target, bias, **keywords):
        if is_ours:
            return gt.linear_cross_entropy(hidden, head, target, bias, **keywords)
        return plain_cross_entropy(hidden @ head.T + bias, target, **keywords)

    def module(x):
        if is_ours:
            return gt.CrossEntropyLoss(reduction="sum", z_loss=0.1)(x[:3], labels(x))
        return plain_cross_entropy(x[:3], labels(x), reduction="sum", z_loss=0.1)

    def nll_loss(x, weight):
        if is_ours:
            return gt.nll_loss(x[:3], labels(x), weight)
        return -(x[0, 2] * weight[2] + x[2, 0] * weight[0]) / (weight[2] + weight[0])

    return {
        "cross_entropy": lambda x: cross_entropy(x[:3], labels(x), reduction="none"),
        "cross_entropy-everything": lambda x: cross_entropy(
            x[:2], x[2:4].softmax(1), weight=x[4].exp(), logit_scale=x[0, 0].exp(), **options
        ),
        "CrossEntropyLoss": module,
        "nll_loss": lambda x: nll_loss(x, torch.arange(1.0, 4, device=x.device).double()),
        "nll_loss-weights": lambda x: nll_loss(x, x[4].exp()),
        "linear_cross_entropy": lambda x: linear(x[:3], x[2:], labels(x), x[1]),
        "linear_cross_entropy-everything": lambda x: linear(
            x[:3], x[2:], labels(x), x[1], weight=x[4].exp(), logit_scale=x[0, 0].exp(), **options
        ),
        "softmax": lambda x: library.softmax(x, 0),
        "log_softmax": lambda x: library.log_softmax(x, 1),
    }


def plain_cross_entropy(
    logits, target, weight=None, reduction="mean", label_smoothing=0, z_loss=0, **transform
):
    """PyTorch's own has no gradient by its class weights."""
    z = loss_reference.transformed(logits, **{"softcap": None, "logit_scale": 1} | transform)
    weight = torch.ones_like(z[0]) if weight is None else weight
    given, counts, shares = target, 1, torch.ones_like(z[:, 0])
    if not target.is_floating_point():
        given, counts = (target[:, None] == torch.arange(3, device=z.device)).double(), target >= 0
        shares = given @ weight
    masses = (given * (1 - label_smoothing) + label_smoothing / 3) * weight
    rows = -(masses * z.log_softmax(1)).sum(1) * counts + z_loss * shares * z.logsumexp(1) ** 2
    return {"none": rows, "sum": rows.sum(), "mean": rows.sum() / shares.sum()}[reduction]


def heads(library):
    def tokens(x):
        target = torch.tensor([2, -100, 0], device=x.device)
        return torch.stack(library.token_scores(x[:3], x[2:], target, x[1], softcap=2.0)[:3])

    return {
        "token_scores": tokens,
        "linear_kl_div": lambda x: library.linear_kl_div(x[:2], x[2:], x[3:], x[:3], 0.3),
        "contrastive_loss": lambda x: library.contrastive_loss(x[:2], x[2:], x[0, 0].exp()),
    }


def chamfer(x):
    matrix = distances(x[:2], x[2:], "sqeuclidean")
    return matrix.amin(0).mean() + matrix.amin(1).mean()


CLOUDS = {
    "chamfer_distance": (lambda x: gt.chamfer_distance(x[:2], x[2:]), chamfer),
    "ball_query": (
        lambda x: gt.ball_query(x[:2], x[2:], 99, 2).distances,
        lambda x: distances(x[:2], x[2:4], "sqeuclidean"),
    ),
    "farthest_points": (lambda x: gt.farthest_points(x, 1).points, lambda x: x[:1].clone()),
}
FUNCTIONS = CLOUDS | {name: (f, heads(head_references)[name]) for name, f in heads(gt).items()}
FUNCTIONS |= {name: (ours, losses(F)[name]) for name, ours in losses(gt).items()}
for measure in MEASURES:
    FUNCTIONS |= distance_functions(*measure)


def test_no_differentiable_function_is_left_out():
    no_derivative = {"guard", "synchronize", "patch_causal_lm", "unpatch_causal_lm"}
    no_derivative |= {"patch_trl", "unpatch_trl", "TokenScores"}
    assert {name.partition("-")[0] for name in FUNCTIONS} >= set(gt.__all__) - no_derivative


def rows(device):
    return torch.randn(5, 3, dtype=torch.float64).to(device)


def check(name, pairs, device):
    ours, plain = FUNCTIONS[name]
    x = rows(device)
    for pair in pairs:
        expected = evaluate(pair, plain, x)
        for native in (True, False):
            with gt.guard(native=native):
                found = evaluate(pair, ours, x)
            case = f"{pair} {native=}: {{}}".format
            torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-10, msg=case)


WORKING = [pair for pair in PAIRS if pair not in REFUSED_BY_PYTORCH | REFUSED_BY_GUNWALE]
if torch.__version__ < "2.16":
    # The checkpoints of PyTorch 2.11 have no forward mode and no vmap.
    for pair in [("jvp", "checkpoint"), ("vmap", "checkpoint"), ("checkpoint", "vmap")]:
        WORKING.remove(pair)


def sample(name):
    """All for one function of each name. The other metrics and options take a ninth each."""
    if name in ("token_scores", "linear_kl_div", "contrastive_loss"):
        # These share their derivatives' code, and are slow.
        return WORKING[zlib.crc32(name.encode()) % 3 :: 3]
    if name != "CrossEntropyLoss" and ("-" not in name or name.endswith("minkowski-2")):
        return WORKING
    return WORKING[zlib.crc32(name.encode()) % 9 :: 9]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_two_transforms(name, device):
    check(name, sample(name), device)


@pytest.mark.large
@pytest.mark.parametrize("name", FUNCTIONS)
def test_all_other_pairs_of_transforms(name, device):
    check(name, [pair for pair in WORKING if pair not in sample(name)], device)


@pytest.mark.parametrize("name", ["cdist-minkowski-2", "linear_cross_entropy"])
def test_the_rest_raise(name, guarded):
    for pair in REFUSED_BY_GUNWALE:
        with pytest.raises(gunwale.Unsupported, match=r"use torch\.func\.jacrev"):
            evaluate(pair, FUNCTIONS[name][0], rows("cpu"))
    for pair, function in itertools.product(REFUSED_BY_PYTORCH, FUNCTIONS[name]):
        with pytest.raises(RuntimeError):
            evaluate(pair, function, rows("cpu"))
            pytest.fail(f"{pair} works")
