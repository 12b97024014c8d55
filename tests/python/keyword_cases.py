"""For each public function outside gunwale.torch: a call, a reference and its keywords."""

import dataclasses
import functools
import os
import tempfile
from collections.abc import Callable

import dask
import numpy as np
import torch
from scipy.spatial import distance
from sklearn import neighbors
from sklearn.metrics import silhouette_samples
from torch.nn import functional

import gunwale
import gunwale.dask
import gunwale.sklearn
from gunwale import nn, ops


@dataclasses.dataclass
class Case:
    """`ours` and `reference` take the same keywords.

    `values` gives each keyword a value, or a dict of it and the others that it needs.
    """

    ours: Callable
    reference: Callable
    values: dict = dataclasses.field(default_factory=dict)
    # Keywords that only set resources, or exist for another library's signature.
    neutral: dict = dataclasses.field(default_factory=dict)
    refused: dict = dataclasses.field(default_factory=dict)


RNG = np.random.default_rng(0)
X, Y = RNG.random((6, 3)), RNG.random((9, 3))
LIMITS = {"memory": "8MiB", "limits": {"max_buffer": "4MiB"}, "threads": 1}
RUN = LIMITS | {"progress": lambda done, total: None}
PLACE = RUN | {"device": "cpu"}
FINDING = PLACE | {"algorithm": "tree"}
METRIC = {
    "metric": "cityblock",
    "p": 3,
    "w": [1, 0, 2],
    "V": {"metric": "seuclidean", "V": [1.0, 2, 3]},
    "VI": {"metric": "mahalanobis", "VI": np.diag([1.0, 2, 3])},
    "period": 0.8,
    "dtype": "float32",
}
EXCLUDE = (np.arange(7) * 3, np.tile([0, 1, 2], 6))
CASES = {}


# Distances and searches


def table(x=X, y=Y, metric=None, dtype="float64", exclude=None, out=None, only=None, **options):
    metric = metric or ("minkowski" if "p" in options else "euclidean")
    if period := options.pop("period", None):
        metric = lambda a, b: np.linalg.norm((a - b + period / 2) % period - period / 2)  # noqa: E731
    found = distance.cdist(x, y, metric, **options).astype(dtype if out is None else out.dtype)
    if exclude is not None:
        found[np.repeat(np.arange(len(x)), np.diff(exclude[0])), exclude[1]] = np.inf
    if only is not None:
        found[:, np.setdiff1d(np.arange(len(y)), only)] = np.inf
    return found


def condensed(**options):
    if options.get("metric") in ("seuclidean", "mahalanobis") and len(options) == 1:
        return distance.pdist(X, **options)
    return distance.squareform(table(X, X, **options), checks=False)


def nearest(k=4, ids=None, query_lengths=None, base_lengths=None, **options):
    found = table(**options)[:, :base_lengths]
    order = np.argsort(found)[:, :k]
    distances = np.take_along_axis(found, order, 1)
    if query_lengths is not None:
        distances[query_lengths:], order[query_lengths:] = np.inf, -1
    return distances, order if ids is None else ids[order]


def within(radius=0.7, each_pair_once=False, base=Y, **options):
    found = table(X, X if base is None else base, **options)
    if base is None:
        found[np.tri(6, dtype=bool) if each_pair_once else np.eye(6, dtype=bool)] = np.inf
    near = found <= radius
    return np.r_[0, near.sum(1).cumsum()], near.nonzero()[1], found[near]


CLUSTERS = np.arange(len(Y)) % 3


def silhouettes(**options):
    return silhouette_samples(table(Y, Y, **options), CLUSTERS, metric="precomputed").astype(
        options.get("dtype")
    )


def ranks(**options):
    found = table(**options)
    return (found < found[:, 5:6]).sum(1), np.zeros(6, int)


def tiles(**options):
    return np.vstack([block for _, _, block in gunwale.cdist_tiles(X, Y, **options)])


def radius_search(base=Y, **options):
    return gunwale.radius_neighbors(X, base, 0.7, **options)


def without(mapping, *names):
    return {name: value for name, value in mapping.items() if name not in names}


partial = functools.partial
INDEX, TARGETS = gunwale.Index(Y), np.full(6, 5)
SEARCH = METRIC | {"exclude": EXCLUDE}
NO_TYPE = {"dtype": "float32"}
CASES |= {
    gunwale.cdist: Case(
        partial(gunwale.cdist, X, Y), table, METRIC | {"out": np.empty((6, 9), "f4")}, PLACE
    ),
    gunwale.pdist: Case(
        partial(gunwale.pdist, X), condensed, METRIC | {"out": np.empty(15, "f4")}, PLACE
    ),
    gunwale.cdist_tiles: Case(tiles, table, METRIC, PLACE),
    gunwale.squareform: Case(
        lambda given=X[0], **options: gunwale.squareform(given, **options),
        lambda given=X[0], **options: distance.squareform(given, **options),
        {"checks": {"given": X[:3], "checks": False}},
        refused={"force": "tovector"},
    ),
    gunwale.knn: Case(
        partial(gunwale.knn, X, Y, 4),
        nearest,
        SEARCH | {"query_lengths": 2, "base_lengths": 5},
        FINDING,
    ),
    gunwale.radius_neighbors: Case(
        radius_search,
        within,
        SEARCH | {"each_pair_once": {"base": None, "each_pair_once": True}},
        FINDING,
        {"max_pairs": 1},
    ),
    # Counts have no floating type, but `dtype` is also the least precision.
    gunwale.rank: Case(
        partial(gunwale.rank, X, Y, TARGETS), ranks, without(SEARCH, "dtype"), PLACE | NO_TYPE
    ),
    gunwale.silhouette: Case(partial(gunwale.silhouette, Y, CLUSTERS), silhouettes, METRIC, PLACE),
    gunwale.Index: Case(lambda **how: gunwale.Index(Y, **how).knn(X, 4), nearest, METRIC, PLACE),
    gunwale.Index.knn: Case(partial(INDEX.knn, X, 4), nearest, NO_TYPE | {"exclude": EXCLUDE}, RUN),
    gunwale.Index.radius_neighbors: Case(
        partial(INDEX.radius_neighbors, X, 0.7),
        within,
        NO_TYPE | {"exclude": EXCLUDE},
        RUN,
        {"max_pairs": 1},
    ),
    gunwale.Index.rank: Case(
        partial(INDEX.rank, X, TARGETS), ranks, {"exclude": EXCLUDE}, RUN | NO_TYPE
    ),
    gunwale.dask.cdist: Case(
        lambda **how: gunwale.dask.cdist(X, Y, **how).compute(),
        table,
        METRIC,
        without(PLACE, "progress") | {"chunks": (2, 4)},
        {"progress": True},
    ),
    gunwale.dask.knn: Case(
        lambda **how: dask.compute(*gunwale.dask.knn(X, Y, 4, **how)),
        nearest,
        METRIC,
        without(PLACE, "progress") | {"split_every": 2},
        {"progress": True},
    ),
}


def opened(**how):
    with tempfile.TemporaryDirectory() as folder:
        INDEX.save(folder)
        return gunwale.Index.open(folder, **how).knn(X, 4)


def saved(**how):
    with tempfile.TemporaryDirectory() as folder:
        INDEX.save(folder, **how)
        return gunwale.Index.open(folder).knn(X, 4)


def added(**how):
    index = gunwale.Index(Y[:0])
    index.add(Y, **how)
    return index.knn(X, 4)


def removed(**how):
    index = gunwale.Index(np.vstack([Y, X]))
    index.remove(np.arange(9, 15), **how)
    return index.knn(X, 4)


IDS = {"ids": np.arange(9)[::-1] * 10}
CASES[gunwale.Index].values = METRIC | IDS
CASES[gunwale.Index].neutral = PLACE | {"resident": 0}
for search in (gunwale.Index.knn, gunwale.Index.radius_neighbors, gunwale.Index.rank):
    CASES[search].values["only"] = [1, 2, 5, 7, 8]
CASES |= {
    gunwale.Index.open.__func__: Case(opened, nearest, neutral=PLACE | {"resident": 0}),
    gunwale.Index.save: Case(saved, nearest, neutral=RUN),
    gunwale.Index.add: Case(added, nearest, IDS, RUN),
    gunwale.Index.remove: Case(removed, nearest, neutral=RUN),
}

DEFAULT_THREADS = int(os.environ.get("OMP_NUM_THREADS", gunwale.devices()[0].processors))


def planned(op="knn", y=Y, **options):
    cost = gunwale.plan(op, X, y, **options)
    return cost.output_bytes, cost.peak_bytes


def measured(op="knn", y=Y, k=1, **options):
    gunwale.reset_peak_memory()
    before = gunwale.memory_stats().current_bytes
    result = gunwale.knn(X, y, k, **options)
    return sum(part.nbytes for part in result), gunwale.memory_stats().peak_bytes - before


CASES[gunwale.plan] = Case(
    planned,
    measured,
    without(METRIC, "VI") | {"y": None, "k": 3, "metric": "mahalanobis", "algorithm": "tree"},
    without(PLACE, "threads") | {"threads": DEFAULT_THREADS},
    {"VI": np.eye(3)},
)

# These rows are no bytes. test_index.py has those that are.
for case in CASES.values():
    case.refused = case.refused | {"packed": True}


# Losses

LOGITS, CLASSES = RNG.normal(size=(6, 9)), np.array([0, 3, 3, 8, 1, 2])
BIAS = RNG.normal(size=9)
NLL = {"weight": RNG.random(9), "ignore_index": 3, "reduction": "sum", "dtype": "float32"}
LOSS = NLL | {"label_smoothing": 0.2, "softcap": 1.5, "logit_scale": 2.0, "z_loss": 0.1}
LINEAR = without(LOSS, "weight") | {"class_weight": LOSS["weight"], "bias": BIAS}
CHECK = RUN | {"check": "deferred"}


def loss_of(logits, softcap=None, logit_scale=1, z_loss=0, dtype="float64", weight=None, **rest):
    scores = logits * logit_scale
    scores = softcap * (scores / softcap).tanh() if softcap else scores
    weight = None if weight is None else torch.tensor(weight)
    function = rest.pop("function", functional.cross_entropy)
    loss = function(scores, torch.tensor(CLASSES), weight, **rest)
    return (loss + z_loss * scores.logsumexp(1).square().mean()).to(getattr(torch, dtype))


def state_of(logits):
    return np.c_[logits.max(1), np.log(np.exp(logits - logits.max(1, keepdims=True)).sum(1))]


def expected_loss(return_state=False, **options):
    loss = loss_of(torch.tensor(LOGITS), **options)
    return (loss, state_of(LOGITS)) if return_state else loss


def expected_gradient(overwrite=False, **options):
    logits = torch.tensor(LOGITS, requires_grad=True)
    (gradient,) = torch.autograd.grad(loss_of(logits, **options), logits)
    return gradient, gradient if overwrite else LOGITS


def gradient(overwrite=False, **options):
    logits, forward = LOGITS.copy(), without(options, "dtype")
    _, state = gunwale.cross_entropy(logits, CLASSES, return_state=True, **forward)
    found = gunwale.cross_entropy_backward(
        1.0, logits, CLASSES, state, overwrite=overwrite, **options
    )
    return found, logits


def expected_linear(bias=None, class_weight=None, needs=(True,) * 3, return_state=False, **options):
    inputs = [
        None if each is None else torch.tensor(each, requires_grad=True) for each in (X, Y, bias)
    ]
    logits = functional.linear(*inputs)
    loss = loss_of(logits, weight=class_weight, **options)
    loss.backward()
    gradients = [
        each.grad if need and each is not None else None
        for each, need in zip(inputs, needs, strict=True)
    ]
    return (loss, state_of(logits.detach().numpy())) if return_state else loss, gradients


def linear_gradients(needs=(True,) * 3, **options):
    forward = without(options, "dtype")
    _, state = gunwale.linear_cross_entropy(X, Y, CLASSES, return_state=True, **forward)
    bias = options.pop("bias", None)
    return gunwale.linear_cross_entropy_backward(
        1.0, X, Y, CLASSES, bias, state, needs=needs, **options
    )


NEEDS = {"needs": (False, True, False)}
OF_NLL = {"function": functional.nll_loss}
CASES |= {
    gunwale.cross_entropy: Case(
        partial(gunwale.cross_entropy, LOGITS, CLASSES),
        expected_loss,
        LOSS | {"return_state": True},
        CHECK,
    ),
    # A backward call takes the forward call's keywords, whose `dtype` is that of the loss.
    gunwale.cross_entropy_backward: Case(
        gradient, expected_gradient, without(LOSS, "dtype") | {"overwrite": True}, CHECK | NO_TYPE
    ),
    gunwale.nll_loss: Case(
        partial(gunwale.nll_loss, LOGITS, CLASSES), partial(expected_loss, **OF_NLL), NLL, CHECK
    ),
    gunwale.nll_loss_backward: Case(
        partial(gunwale.nll_loss_backward, 1.0, LOGITS, CLASSES),
        lambda **how: expected_gradient(**OF_NLL, **how)[0],
        without(NLL, "dtype"),
        CHECK | NO_TYPE,
    ),
    gunwale.linear_cross_entropy: Case(
        partial(gunwale.linear_cross_entropy, X, Y, CLASSES),
        lambda **how: expected_linear(**how)[0],
        LINEAR | {"return_state": True},
        CHECK,
    ),
    gunwale.linear_cross_entropy_backward: Case(
        linear_gradients,
        lambda **how: expected_linear(**how)[1],
        without(LINEAR, "dtype") | NEEDS,
        CHECK | NO_TYPE,
    ),
    gunwale.linear_cross_entropy_with_gradients: Case(
        partial(gunwale.linear_cross_entropy_with_gradients, X, Y, CLASSES),
        expected_linear,
        LINEAR | NEEDS,
        CHECK,
    ),
}


def softmax_cases(name):
    def expected(axis=-1):
        return torch.func.vjp(lambda x: getattr(x, name)(axis), torch.tensor(LOGITS))

    forward, backward = getattr(gunwale, name), getattr(gunwale, f"{name}_backward")
    return {
        forward: Case(
            partial(forward, LOGITS), lambda **how: expected(**how)[0], {"axis": 0}, RUN, NO_TYPE
        ),
        backward: Case(
            lambda axis=-1, **how: backward(X @ Y.T, forward(LOGITS, axis), axis, **how),
            lambda **how: expected(**how)[1](torch.tensor(X @ Y.T))[0],
            {"axis": 0},
            RUN,
            NO_TYPE,
        ),
    }


CASES |= softmax_cases("softmax") | softmax_cases("log_softmax")


# Array ops, against PyTorch's of the same name

MATRIX = torch.tensor(RNG.random((4, 4)) + 0.1)
DEFINITE, CUBE = MATRIX @ MATRIX.T + torch.eye(4), MATRIX.reshape(2, 2, 4)
REDUCING = {"dim": 1, "keepdim": True, "dtype": torch.float32}
NEW = {"dtype": torch.float64}
ROUNDING = {"rounding_mode": "floor"}
OPS = {
    **dict.fromkeys(("add", "sub", "add_", "sub_"), ((MATRIX, DEFINITE), {"alpha": 3})),
    **dict.fromkeys(("div", "div_"), ((DEFINITE, MATRIX), ROUNDING)),
    **dict.fromkeys(("mul", "mul_", "matmul", "reshape_as"), ((MATRIX, DEFINITE), {})),
    **dict.fromkeys(
        (
            *("neg", "abs", "sgn", "exp", "log", "sqrt", "isfinite", "isinf", "isreal", "zero_"),
            *("ravel", "resolve_conj", "resolve_neg", "clone", "contiguous"),
            *("linalg.inv", "linalg.det"),
        ),
        ((MATRIX,), {}),
    ),
    **dict.fromkeys(
        ("sum", "mean"), ((MATRIX,), REDUCING | {"keepdim": {"dim": 0, "keepdim": True}})
    ),
    **dict.fromkeys(("zeros", "ones"), ((2, 3), NEW)),
    "amax": ((MATRIX,), without(REDUCING, "dtype")),
    "topk": ((MATRIX, 2), {"dim": 0, "largest": False}),
    "dot": ((MATRIX[0], MATRIX[1]), {}),
    "squeeze": ((MATRIX[None, :1],), {"dim": 1}),
    "slice": ((MATRIX,), {"dim": {"dim": 1, "end": 2}, "start": 1, "end": 2, "step": 2}),
    "reshape": ((MATRIX, (2, 8)), {}),
    "flatten": ((CUBE,), {"start_dim": 1, "end_dim": 1}),
    **dict.fromkeys(("split", "unsafe_split"), ((MATRIX, 2), {"dim": 1})),
    "cat": (([MATRIX, DEFINITE],), {"dim": 1}),
    "unfold": ((MATRIX[None], 2), {"dilation": 2, "padding": 1, "stride": 2}),
    "full": (((2,), 1.5), NEW),
    "scalar_tensor": ((1.5,), NEW),
    "eye": ((2,), NEW | {"m": 3}),
    "linspace": ((0, 1, 5), NEW),
    "logspace": ((0, 1, 5), NEW | {"base": 2}),
    "linalg.solve": ((MATRIX, DEFINITE), {"left": False}),
    "linalg.cholesky": ((DEFINITE,), {"upper": True}),
    "linalg.qr": ((MATRIX[:, :2],), {"mode": "complete"}),
}
TORCH_NAMES = {
    "slice": torch.ops.aten.slice,
    "unfold": functional.unfold,
    **{name: getattr(torch.Tensor, name) for name in OPS if name[-1] == "_"},
    **{name: getattr(torch.Tensor, name) for name in ("reshape_as", "contiguous")},
}


def on_copies(function, arguments):
    return lambda **how: function(
        *(each.clone() if torch.is_tensor(each) else each for each in arguments), **how
    )


OP_NEUTRAL = LIMITS | {"device": "cpu", "sorted": False}
for name, (arguments, values) in OPS.items():
    function = functools.reduce(getattr, name.split("."), ops)
    theirs = TORCH_NAMES.get(name) or functools.reduce(getattr, name.split("."), torch)
    CASES[function] = Case(
        on_copies(function, arguments), on_copies(theirs, arguments), values, OP_NEUTRAL
    )


def described(function, *arguments):
    return lambda **how: str(function(*arguments, **how).dtype).removeprefix("torch.")


def drawn(function, **fixed):
    """Whether two calls agree, and their dtype."""

    def call(**how):
        first, second = (np.asarray(function(**fixed | how)) for _ in range(2))
        return np.array_equal(first, second), first.dtype.name

    return call


def seeded(seed=None, dtype=torch.float32):
    return seed is not None, str(dtype).removeprefix("torch.")


def converted(to):
    def call(**how):
        result = to(MATRIX, **how)
        return result, result.data_ptr() == MATRIX.data_ptr()

    return call


for name, arguments in {
    "empty": (2,),
    "empty_permuted": ((2,), (0,)),
    "empty_strided": ((2,), (1,)),
}.items():
    functions = getattr(ops, name), getattr(torch, name)
    CASES[functions[0]] = Case(
        *(described(each, *arguments) for each in functions), NEW, OP_NEUTRAL
    )
for function in (ops.rand, ops.randn):
    CASES[function] = Case(drawn(partial(function, 9)), seeded, NEW | {"seed": 1}, OP_NEUTRAL)
CASES[ops.to] = Case(
    converted(ops.to),
    converted(lambda x, dtype=torch.float64, copy=False: x.to(dtype, copy=copy)),
    {"dtype": torch.float32, "copy": True},
    OP_NEUTRAL,
)
CASES[gunwale.Tensor.to] = Case(
    gunwale.Tensor(X).to, lambda dtype="float64": X.astype(dtype), NO_TYPE, {"device": "cpu"}
)


def dropped(function):
    """The share of channels at the lowest value, in tenths, and whether two calls agree."""

    def call(**how):
        first, second = (function(np.ones((1, 40_000), "float32"), **how) for _ in range(2))
        return round(10 * float(np.mean(first < first.max()))), np.array_equal(first, second)

    return call


def expected_drops(p=0.5, training=True, seed=None):
    return round(10 * p) if training else 0, seed is not None or not training


CASES[ops.feature_alpha_dropout] = Case(
    dropped(partial(ops.feature_alpha_dropout, training=True)),
    expected_drops,
    {"p": 0.2, "training": False, "seed": 1},
    LIMITS,
)


# Modules, against torch.nn's


def through(kind, *arguments, target=None):
    """The output and the state after two calls, from parameters of 2."""

    def call(**how):
        how = {
            name: torch.tensor(value).float() if name == "weight" else value
            for name, value in how.items()
        }
        module = kind(*arguments, **how)
        state = {
            name: torch.full(tuple(each.shape), 2.0) for name, each in module.named_parameters()
        }
        module.load_state_dict(state, strict=False)
        inputs = [torch.tensor(LOGITS).to(how.get("dtype", torch.float32))]
        inputs += [] if target is None else [torch.tensor(target)]
        with torch.no_grad():
            return module(*inputs), module(*inputs), dict(sorted(module.state_dict().items()))

    return call


OLD_REDUCTION = {"size_average": False, "reduce": False}
for kind, arguments, values in [
    (nn.Linear, (9, 2), NEW | {"bias": False}),
    (nn.LayerNorm, (9,), NEW | {"eps": 0.5, "elementwise_affine": False, "bias": False}),
    (
        nn.BatchNorm1d,
        (9,),
        NEW
        | {
            "eps": 0.5,
            "momentum": 0.7,
            "affine": False,
            "track_running_stats": False,
            "bias": False,
        },
    ),
    (nn.LogSoftmax, (), {"dim": 0}),
    (nn.NLLLoss, (), without(NLL, "dtype") | OLD_REDUCTION),
    (nn.CrossEntropyLoss, (), without(NLL, "dtype") | OLD_REDUCTION | {"label_smoothing": 0.2}),
]:
    target = CLASSES if kind.__name__.endswith("Loss") else None
    calls = (
        through(each, *arguments, target=target)
        for each in (kind, getattr(torch.nn, kind.__name__))
    )
    # `through` replaces the parameters that the seed draws; test_nn.py checks those.
    CASES[kind] = Case(*calls, values, {"device": "cpu", "seed": 1})


def with_inplace(kind):
    def call(inplace=False, **how):
        x = np.ones((1, 99), "float32")
        kind(inplace=inplace, **how)(x)
        return *dropped(lambda x: kind(**how)(x))(), bool((x != 1).any())

    return call


DROPS = {"p": 0.2, "seed": 1}
CASES[nn.Dropout] = Case(
    with_inplace(nn.Dropout),
    lambda inplace=False, **how: (*expected_drops(**how), inplace),
    DROPS | {"inplace": True},
)
CASES[nn.FeatureAlphaDropout] = Case(
    with_inplace(nn.FeatureAlphaDropout),
    lambda **how: (*expected_drops(**how), False),
    DROPS,
    {"inplace": True},
)


def after_forward(method):
    def call(**how):
        criterion = nn.CrossEntropyLoss()
        loss = criterion.forward(LOGITS, CLASSES, **how if method == "forward" else {})
        return loss if method == "forward" else criterion.backward(**how)

    return call


def loaded(kind):
    return lambda **how: kind(2, 2).load_state_dict({}, **how) and None


CASES |= {
    nn.Criterion.forward: Case(after_forward("forward"), expected_loss, {}, LIMITS),
    nn.Layer.forward: Case(
        partial(nn.LogSoftmax(1), LOGITS), lambda: gunwale.log_softmax(LOGITS), {}, LIMITS
    ),
    nn.Module.backward: Case(
        after_forward("backward"),
        lambda upstream=1: expected_gradient()[0] * upstream,
        {"upstream": 3.0},
        LIMITS,
    ),
    nn.Module.train: Case(
        lambda **how: nn.Dropout().train(**how).training, lambda mode=True: mode, {"mode": False}
    ),
    nn.Module.load_state_dict: Case(loaded(nn.Linear), loaded(torch.nn.Linear), {"strict": False}),
}


# scikit-learn's estimators


def fitted(library, name, method, on_estimator):
    def call(**how):
        estimator = getattr(library, name)(**how if on_estimator else {}).fit(Y, np.arange(9))
        if not on_estimator:
            return getattr(estimator, method)(**how)
        return [getattr(estimator, each)(X) for each in method]

    return call


ESTIMATOR = {
    "n_neighbors": 2,
    "metric": "chebyshev",
    "p": 1,
    "metric_params": {"w": np.array([1.0, 4, 2])},
}
ESTIMATOR_NEUTRAL = {
    "algorithm": "kd_tree",
    "leaf_size": 2,
    "n_jobs": 1,
    "device": "cpu",
    "memory": "8MiB",
}
OWN, GRAPH = gunwale.sklearn.NearestNeighbors, {"X": X, "mode": "distance"}
SORTED = {"radius": 0.5, "sort_results": True}
for name, method, values in [
    ("NearestNeighbors", ("kneighbors", "radius_neighbors_graph"), ESTIMATOR | {"radius": 0.5}),
    ("KNeighborsTransformer", ("transform",), ESTIMATOR | {"mode": "connectivity"}),
    (
        "RadiusNeighborsTransformer",
        ("transform",),
        without(ESTIMATOR, "n_neighbors") | {"radius": 0.5, "mode": "connectivity"},
    ),
    ("KNeighborsClassifier", ("predict_proba",), ESTIMATOR | {"weights": "distance"}),
    ("KNeighborsRegressor", ("predict",), ESTIMATOR | {"weights": "distance"}),
    ("NearestNeighbors", "kneighbors", {"X": X, "n_neighbors": 2, "return_distance": False}),
    ("NearestNeighbors", "kneighbors_graph", GRAPH | {"n_neighbors": 2}),
    ("NearestNeighbors", "radius_neighbors", SORTED | {"X": X, "return_distance": False}),
    (
        "NearestNeighbors",
        "radius_neighbors_graph",
        GRAPH | SORTED | {"sort_results": {"mode": "distance", "sort_results": True}},
    ),
]:
    whole = isinstance(method, tuple)
    key = getattr(gunwale.sklearn, name) if whole else getattr(OWN, method)
    calls = (fitted(library, name, method, whole) for library in (gunwale.sklearn, neighbors))
    CASES[key] = Case(*calls, values, ESTIMATOR_NEUTRAL)
CASES[OWN.fit] = Case(
    lambda **how: OWN().fit(Y, **how).kneighbors(X),
    partial(nearest, 5),
    neutral={"y": np.arange(9)},
)


# Devices

for function in (
    *(gunwale.memory_stats, gunwale.reset_peak_memory),
    *(gunwale.release_cached_memory, gunwale.synchronize),
):
    CASES[function] = Case(function, function, refused={"device": "nowhere"})
CASES[gunwale.Limits] = Case(
    lambda **how: dataclasses.asdict(gunwale.Limits(**how)),
    lambda **how: (
        dict.fromkeys(("memory", "available", "max_buffer", "max_elements", "max_grid")) | how
    ),
    dict.fromkeys(("memory", "available", "max_buffer", "max_elements", "max_grid"), 7),
)
