"""Every keyword of gunwale.torch, gunwale.max_mem and gunwale.pykeen has its effect or is refused.

One that only sets resources, or exists for a drop-in's signature, leaves the result unchanged.
"""

import functools
import importlib.util
import inspect
import logging
import math
import warnings
from unittest import mock

import head_references
import loss_reference
import pytest
import torch
import torch.nn.functional as F
from language_models import VOCABULARY, batch, make
from recorder import Recorder
from reference import condensed, distances
from torch.autograd import forward_ad
from torch.testing import assert_close

import gunwale
import gunwale.torch as gt
from gunwale.max_mem import api

pytestmark = pytest.mark.filterwarnings("ignore:size_average and reduce")

PUBLIC = {name: getattr(module, name) for module in (gt, api) for name in module.__all__}
if importlib.util.find_spec("pykeen"):
    import gunwale.pykeen

    PUBLIC |= {name: getattr(gunwale.pykeen, name) for name in gunwale.pykeen.__all__}

# These have only the arguments that they cannot do without.
WITHOUT_KEYWORDS = {
    "KeyHasher",
    "TokenScores",
    "floor_to_nearest_multiple_of",
    "is_oom_error",
    "patch",
    "unpatch",
    "unpatch_causal_lm",
    "unpatch_trl",
}
CHECKS = {}


def checks(functions, *keywords):
    """Enters a check that takes the name of a function and one of its keywords."""

    def enter(check):
        CHECKS.update({(name, one): check for name in functions.split() for one in keywords})
        return check

    return enter


X, Y = torch.randn(2, 5, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
TARGET = torch.tensor([0, 3, 1, 1, 2])

# As (Gunwale's function of the keywords, the part of the matrix that it gives, the other rows).
DISTANCES = {
    "cdist": (functools.partial(gt.cdist, X, Y), lambda matrix: matrix, Y),
    "pdist": (functools.partial(gt.pdist, X), condensed, X),
    "knn": (lambda **given: gt.knn(X, Y, 5, **given).distances, lambda m: m.sort().values, Y),
}


@checks("cdist pdist knn", "p")
def exponent(name, _):
    function, pick, others = DISTANCES[name]
    assert_close(function(p=3), pick(distances(X, others, p=3)))
    unused = [("cosine", 3), ("sqeuclidean", 1), ("inner_product", 0), ("euclidean", 1)]
    for metric, p in [*unused, ("cityblock", 2.0), ("chebyshev", 2)]:
        with pytest.raises(gunwale.InvalidArgument, match="does not use p"):
            function(p=p, metric=metric)


@checks("cdist pdist knn", "metric")
def metric(name, _):
    function, pick, others = DISTANCES[name]
    assert_close(function(metric="cosine"), pick(distances(X, others, "cosine")))
    for given in ({}, {"p": 1}):
        assert_close(function(metric="cityblock", **given), pick(distances(X, others, p=1)))


@checks("knn ball_query", "query_lengths", "base_lengths")
def lengths(name, keyword):
    search = functools.partial(getattr(gt, name), X, Y, *([99] if name == "ball_query" else []), 5)
    missing = (search(**{keyword: 3}).indices < 0).sum(1).tolist()
    assert missing == ([0, 0, 0, 5, 5] if keyword == "query_lengths" else [2] * 5)


@checks(
    "chamfer_distance", "x_lengths", "y_lengths", "norm", "single_directional", "point_reduction"
)
def chamfer(_, keyword):
    matrix = distances(X, Y, "sqeuclidean")
    value, matrix = {
        "x_lengths": (2, matrix[:2]),
        "y_lengths": (2, matrix[:, :2]),
        "norm": (1, distances(X, Y, p=1)),
        "single_directional": (True, matrix),
        "point_reduction": ("sum", matrix * 5),
    }[keyword]
    expected = matrix.amin(1).mean() + matrix.amin(0).mean() * (keyword != "single_directional")
    assert_close(gt.chamfer_distance(X, Y, **{keyword: value}), expected)


@checks("chamfer_distance", "weights", "batch_reduction")
def chamfer_of_a_batch(*_):
    batch, weights = torch.stack([X, 2 * X]), torch.tensor([1.0, 3], dtype=X.dtype)
    each = torch.stack([gt.chamfer_distance(one, Y) for one in batch])
    assert_close(gt.chamfer_distance(batch, Y, batch_reduction=None), each)
    assert_close(gt.chamfer_distance(batch, Y, batch_reduction="sum"), each.sum())
    assert_close(gt.chamfer_distance(batch, Y, weights=weights), each @ weights / 4)


@checks("farthest_points", "lengths", "random_start_point")
def sampling(*_):
    batch = X.expand(60, -1, -1)
    found = gt.farthest_points(batch, 4, lengths=[3] * 60, random_start_point=True).indices
    assert set(found[:, 0].tolist()) == {0, 1, 2}
    assert (found.sort().values == torch.tensor([-1, 0, 1, 2])).all()


@checks("cdist", "compute_mode")
def compute_mode(*_):
    for mode in ("use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"):
        assert torch.equal(gt.cdist(X, Y, compute_mode=mode), gt.cdist(X, Y))


def by_module(logits, target, **keywords):
    return gt.CrossEntropyLoss(**keywords)(logits, target)


def by_layer(logits, target, **keywords):
    return gt.linear_cross_entropy(logits, torch.eye(4, dtype=logits.dtype), target, **keywords)


LOSSES = {
    "cross_entropy": gt.cross_entropy,
    "CrossEntropyLoss": by_module,
    "linear_cross_entropy": by_layer,
    "nll_loss": lambda logits, target, **given: gt.nll_loss(logits.log_softmax(1), target, **given),
}
FORMULA = {
    "weight": Y[0].exp(),
    "ignore_index": 1,
    "reduction": "sum",
    "size_average": False,
    "reduce": False,
    "label_smoothing": 0.3,
    "softcap": 0.5,
    "logit_scale": 3.0,
    "z_loss": 0.5,
}


@checks(" ".join(LOSSES), "weight", "ignore_index", "reduction")
@checks("cross_entropy CrossEntropyLoss nll_loss", "size_average", "reduce")
@checks("cross_entropy CrossEntropyLoss linear_cross_entropy", *list(FORMULA)[-4:])
def formula(name, keyword):
    given = {keyword: FORMULA[keyword]}
    found = LOSSES[name](X, TARGET, **given)
    assert_close(found, loss_reference.cross_entropy(X, TARGET, **given))
    assert not torch.allclose(found, LOSSES[name](X, TARGET))
    if keyword in ("size_average", "reduce"):
        other = "none" if keyword == "size_average" else "sum"
        with pytest.raises(gunwale.InvalidArgument, match="give only reduction"):
            LOSSES[name](X, TARGET, reduction=other, **given)


def assert_deferred(call):
    with pytest.raises(gunwale.OutOfRange):
        call("now")
    assert call("deferred").isnan()
    with pytest.raises(gunwale.OutOfRange):
        gt.synchronize()


@checks(" ".join(LOSSES), "check")
def check(name, _):
    assert_deferred(lambda when: LOSSES[name](X, TARGET + 1, check=when))


@checks("synchronize", "device")
def device_to_wait_for(*_):
    gt.cross_entropy(X, TARGET + 1, check="deferred")
    with mock.patch("torch.accelerator.synchronize") as wait:
        gt.synchronize(device="meta")
    wait.assert_called_once_with(torch.device("meta"))
    with pytest.raises(gunwale.OutOfRange):
        gt.synchronize(device="cpu")


@checks("cross_entropy CrossEntropyLoss", "overwrite")
def overwrite(name, _):
    x, found = X.clone().requires_grad_(), []
    for overwrites in (False, True):
        logits = x * 1
        loss = LOSSES[name](logits, TARGET, overwrite=overwrites)
        found.append((loss, *torch.autograd.grad(loss, x)))
        assert torch.equal(logits, found[-1][1] if overwrites else x)
    assert_close(*found, rtol=0, atol=0)


@checks("cross_entropy linear_cross_entropy", "dtype")
def loss_dtype(name, _):
    logits = X.bfloat16()
    found = LOSSES[name](logits, TARGET, dtype=torch.float32)
    assert_close(found, F.cross_entropy(logits.float(), TARGET))


@checks("linear_cross_entropy", "bias", "linear_bias")
def bias(_, keyword):
    assert_close(by_layer(X, TARGET, **{keyword: Y[0]}), F.cross_entropy(X + Y[0], TARGET))
    with pytest.raises(gunwale.InvalidArgument, match="only one"):
        by_layer(X, TARGET, bias=Y[0], linear_bias=Y[0])


@checks("linear_cross_entropy", "options")
def pytorchs_options(*_):
    with pytest.raises(gunwale.InvalidArgument, match="options must be"):
        by_layer(X, TARGET, options={"batch_chunk_size": 2})
    if options := getattr(torch.nn, "LinearCrossEntropyOptions", None):
        assert by_layer(X, TARGET, options=options(acc_policy="accurate")) == by_layer(X, TARGET)
        with pytest.raises(gunwale.Unsupported, match="acc_dtype"):
            by_layer(X.float(), TARGET, options=options(acc_dtype=torch.float64))


def assert_only_bounds(call, enough, too_little):
    assert torch.equal(call(enough), call(None))
    with pytest.raises(gunwale.OutOfMemory):
        call(too_little)


@checks("linear_cross_entropy", "memory")
def loss_memory(*_):
    assert_only_bounds(lambda memory: by_layer(X, TARGET, memory=memory), "16MiB", 10)


HEADS = {
    "token_scores": (X, Y, TARGET),
    "linear_kl_div": (X, Y, Y, X),
    "contrastive_loss": (X, Y, 2.0),
}


@checks("token_scores", "bias", "ignore_index", "temperature", "softcap", "logit_scale")
@checks("linear_kl_div", "beta", "temperature", "mask", "bias", "teacher_bias", "reduction")
@checks("contrastive_loss", "symmetric")
def head_formula(name, keyword):
    values = {"temperature": 2, "beta": 0.4, "mask": TARGET > 1, "symmetric": False}
    given = {keyword: (FORMULA | values).get(keyword, X[:, 0])}
    function = functools.partial(getattr(gt, name), *HEADS[name])
    assert_close(function(**given), getattr(head_references, name)(*HEADS[name], **given))
    with pytest.raises(AssertionError):
        assert_close(function(**given), function())


@checks("token_scores", "check")
def head_check(*_):
    assert_deferred(lambda when: gt.token_scores(X, Y, TARGET + 2, check=when).log_probs.sum())


@checks(" ".join(HEADS), "memory")
def head_memory(name, _):
    def call(memory):
        found = getattr(gt, name)(*HEADS[name], memory=memory)
        return found.entropy if name == "token_scores" else found

    assert_only_bounds(call, "16MiB", 10)


@checks("patch_trl", "memory")
def trl_memory(*_):
    utilities = pytest.importorskip("trl.trainer.utils")

    def call(memory):
        gt.patch_trl(memory=memory)
        try:
            return utilities._ChunkedLogProbFunction.apply(X, Y, None, TARGET, 1, 8, None, 1, ())[0]
        finally:
            gt.unpatch_trl()

    assert_only_bounds(call, "16MiB", 10)


@checks("patch_causal_lm", "label_smoothing")
def patched_smoothing(*_):
    model, inputs = make(), batch()
    logits, labels = model(**inputs).logits[:, :-1].mT, inputs["labels"][:, 1:]
    found = gt.patch_causal_lm(model, label_smoothing=0.5)(**inputs).loss
    assert_close(found, F.cross_entropy(logits, labels, label_smoothing=0.5))


@checks("softmax log_softmax", "dim", "dtype")
def softmax(name, keyword):
    given = {"dim": 0} if keyword == "dim" else {"dim": 1, "dtype": torch.float32}
    assert_close(getattr(gt, name)(X, **given), getattr(F, name)(X, **given))


@checks("softmax log_softmax", "_stacklevel")
def stack_level(name, _):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert torch.equal(*(getattr(gt, name)(X, _stacklevel=level) for level in (1, 3)))
    assert [warning.filename == __file__ for warning in caught] == [False, True]


@checks("guard", "limits", "memory")
def guard_limits(_, keyword):
    def call(value):
        with gt.guard(**{keyword: value}):
            return torch.cdist(X, Y)

    values = ("mps", {"max_elements": 9}) if keyword == "limits" else ("16MiB", 10)
    assert_only_bounds(call, *values)
    with pytest.raises(gunwale.InvalidArgument, match="negative"):
        call({"memory": -1} if keyword == "limits" else -1)


@checks("guard", "native")
def guard_path(*_):
    with gt.guard(native=False), Recorder() as recorder:
        assert_close(torch.cdist(X, Y), distances(X, Y))
    assert recorder.names and not any("dist" in name for name in recorder.names)
    with pytest.raises(gunwale.InvalidArgument, match="True or False"):
        gt.guard(native="no")


@checks("guard", "device")
def guard_device(*_):
    """test_vulkan.py has its effect."""
    with pytest.raises(gunwale.InvalidArgument, match="must be vulkan"):
        gt.guard(device="cpu")
    with pytest.raises(gunwale.InvalidArgument, match="native=False"):
        gt.guard(device="vulkan", native=False)


@checks("patch_causal_lm", "z_loss", "eval_logits")
def patched_loss(_, keyword):
    model, inputs = make().train(keyword == "z_loss"), batch()
    plain = model(**inputs)
    squares = plain.logits[:, :-1].logsumexp(-1).square()[inputs["labels"][:, 1:] >= 0]
    for has_logits in (True, False):
        found = gt.patch_causal_lm(model, z_loss=0.5, eval_logits=has_logits)(**inputs)
        assert_close(found.loss, plain.loss + squares.mean() / 2)
        assert_close(found.logits, plain.logits if has_logits and not model.training else None)


@checks("patch_causal_lm", "memory")
@torch.no_grad()
def patched_memory(*_):
    model, inputs = make(), batch()
    assert_only_bounds(
        lambda size: gt.patch_causal_lm(model, memory=size)(**inputs).loss, 2**24, 10
    )


@checks("patch_causal_lm", "check")
def patched_check(*_):
    model, tokens = make(), batch()["input_ids"]
    assert_deferred(
        lambda when: gt.patch_causal_lm(model, check=when)(tokens, labels=tokens + VOCABULARY).loss
    )


SEARCHES = "MemoryUtilizationMaximizer maximize_memory_utilization"


def work(x=None, batch_size=1000, rows=1000):
    if min(batch_size, rows) > 100:
        raise RuntimeError("CUDA out of memory.")
    return batch_size, rows


@checks(f"{SEARCHES} maximize_memory_utilization_decorator", "parameter_name", "q")
def sizes(name, keyword):
    value, expected = ("rows", (1000, 96)) if keyword == "parameter_name" else (50, (100, 1000))
    found = PUBLIC[name](**{keyword: value})(work)()
    assert expected in (found, found[0])


@checks(f"{SEARCHES} maximize_memory_utilization_decorator", "safe_devices")
def safe_devices(name, _):
    for devices, warns in [(None, True), (["cpu"], False), ("cpu", False)]:
        with mock.patch.object(logging.getLogger("gunwale.max_mem"), "warning") as warning:
            PUBLIC[name](safe_devices=devices)(work)(X, 1)
        assert warning.called == warns


@checks(SEARCHES, "hasher", "keys", "max_cache_size")
def remembered(name, keyword):
    given, count, wrong = {
        "hasher": ({"hasher": lambda keywords: keywords["x"] % 2}, 2, {"keys": "x"}),
        "keys": ({"keys": "x"}, 3, {"keys": "no_such_parameter"}),
        "max_cache_size": ({"keys": "x", "max_cache_size": 1}, 1, {"max_cache_size": -1}),
    }[keyword]
    maximizer = PUBLIC[name](**given)
    assert [maximizer(work)(x, 5) for x in range(3)] == [(5, 1000)] * 3
    assert len(maximizer.parameter_value) == count
    with pytest.raises(gunwale.InvalidArgument):
        PUBLIC[name](**given | wrong)(work)


@checks("infer_maximum_batch_size", "parameter_name", "x_parameter_name", "max_value")
def inferred(_, keyword):
    value, expected = {
        "parameter_name": ("rows", (None, 3)),
        "x_parameter_name": ("y", (5, None)),
        "max_value": (2, (2, None)),
    }[keyword]
    decorate = api.infer_maximum_batch_size(**{keyword: value})
    sizes = decorate(lambda x, y, batch_size=None, rows=None: (batch_size, rows))
    assert sizes("abc", "abcde") == expected
    with pytest.raises(gunwale.InvalidArgument, match="max_value"):
        api.infer_maximum_batch_size(max_value=0)


@checks("set_memory_budget", "device")
def budget_device(*_):
    with mock.patch("torch.cuda") as cuda:
        cuda.get_device_properties.return_value.total_memory = 4
        assert api.set_memory_budget(1, device=3) == 0.25
    cuda.device.assert_called_once_with(3)


def test_every_function_and_keyword_has_an_entry():
    keywords = {
        (name, parameter.name)
        for name, function in PUBLIC.items()
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is not parameter.empty or parameter.kind is parameter.VAR_KEYWORD
    }
    assert keywords == set(CHECKS)
    assert set(PUBLIC) - {name for name, _ in keywords} <= WITHOUT_KEYWORDS


@pytest.mark.parametrize(("name", "keyword"), CHECKS)
def test_keyword(name, keyword):
    CHECKS[name, keyword](name, keyword)


@pytest.mark.parametrize("name", list(LOSSES)[:3])
@pytest.mark.parametrize("softcap", [None, 2.0])
def test_a_learned_logit_scale_gets_its_gradient(name, softcap, guarded, device):
    logits, target = X.to(device, copy=True).requires_grad_(), TARGET.to(device)
    scale = torch.nn.Parameter(torch.tensor([1.7], dtype=torch.float64, device=device))
    with torch.device(device):
        losses = [
            function(logits, target, logit_scale=scale, softcap=softcap)
            for function in (LOSSES[name], loss_reference.cross_entropy)
        ]
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, (logits, scale)) for loss in losses))


def test_a_masked_logit_adds_nothing_to_the_gradient_of_the_scale():
    scale, masked = torch.tensor(2.0, requires_grad=True), F.pad(X, (0, 1), value=-math.inf)
    losses = (gt.cross_entropy(logits, TARGET, logit_scale=scale) for logits in (masked, X))
    assert_close(*(torch.autograd.grad(loss, scale) for loss in losses))


CONSTANTS = {
    "p": lambda value: gt.cdist(X, Y, value).sum(),
    "softcap": lambda value: gt.cross_entropy(X, TARGET, softcap=value),
    "z_loss": lambda value: by_layer(X, TARGET, z_loss=value),
    "label_smoothing": lambda value: by_module(X, TARGET, label_smoothing=value),
}


@pytest.mark.parametrize("name", CONSTANTS)
def test_another_option_that_needs_a_gradient_is_refused(name):
    function, value = CONSTANTS[name], torch.tensor(0.5)
    assert function(value) == function(0.5)

    def forward_mode():
        with forward_ad.dual_level():
            function(forward_ad.make_dual(value, value))

    def outer_level(value):
        return torch.func.grad(lambda other: other * function(value * 1))(value.detach())

    torch.compiler.reset()
    for call in [
        lambda: function(value.clone().requires_grad_()),
        lambda: torch.compile(function, backend="eager")(value.clone().requires_grad_()),
        lambda: torch.func.grad(outer_level)(value),
        forward_mode,
    ]:
        with pytest.raises(gunwale.Unsupported, match=f"{name} is a constant"):
            call()
