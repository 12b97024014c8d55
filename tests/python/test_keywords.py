"""Every keyword of every public function has its effect or is refused; none is ignored.

test_torch_keywords.py does the same for gunwale.torch.
"""

import inspect
import typing

import numpy as np
import pytest
import torch
from keyword_cases import CASES
from keyword_cases_of_clusters import CASES as OF_CLUSTERS
from scipy import sparse

import gunwale

MODULES = [gunwale, gunwale.ops, gunwale.ops.linalg, gunwale.nn, gunwale.dask, gunwale.sklearn]


def public_functions():
    """With classes, and the methods that Gunwale gives them."""
    found = {}
    for module in MODULES:
        for name in module.__all__:
            value = getattr(module, name)
            if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
                continue
            found.setdefault(value, f"{module.__name__}.{name}")
            for own, method in inspect.getmembers(value, inspect.isroutine):
                method = getattr(method, "__func__", method)
                if not inspect.isfunction(method):
                    continue
                if not own.startswith("_") and method.__module__.startswith("gunwale"):
                    found.setdefault(method, method.__qualname__)
    return found


def keywords_of(function):
    is_own = not inspect.isclass(function) or inspect.isfunction(function.__init__)
    target = function.__init__ if inspect.isclass(function) else function
    for parameter in inspect.signature(target).parameters.values() if is_own else ():
        if parameter.kind is parameter.VAR_KEYWORD:
            for options in typing.get_args(parameter.annotation):
                yield from sorted(options.__optional_keys__)
        elif parameter.default is not parameter.empty:
            yield parameter.name


KEYWORDS = [
    pytest.param(function, keyword, id=f"{name}-{keyword}")
    for function, name in public_functions().items()
    for keyword in keywords_of(function)
]


def plain(value):
    """Nested lists of NumPy arrays."""
    if isinstance(value, dict):
        return plain(list(value.items()))
    if sparse.issparse(value):
        # Within a row, only an order that was asked for counts.
        return [value.toarray(), np.array(np.all(np.diff(value.data[: value.indptr[1]]) >= 0))]
    if isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object):
        return [plain(each) for each in value]
    return np.array(value.detach().numpy() if torch.is_tensor(value) else value)


def agree(first, second, tolerance=1e-5):
    if isinstance(first, list) or isinstance(second, list):
        alike = type(first) is type(second) and len(first) == len(second)
        return alike and all(agree(a, b, tolerance) for a, b in zip(first, second, strict=True))
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    if first.dtype.kind == "f":
        return np.allclose(first, second, tolerance, tolerance / 10)
    return np.array_equal(first, second)


def outcome(function, keywords):
    try:
        return plain(function(**keywords))
    except gunwale.Error as error:
        return np.array(type(error).__name__)


def test_the_walk_finds_the_keywords():
    assert len(KEYWORDS) > 500


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("function", "keyword"), KEYWORDS)
def test_keyword(function, keyword):
    case = OF_CLUSTERS.get(function) or CASES[function]
    if keyword in case.refused:
        case.ours()
        with pytest.raises((gunwale.Error, TypeError)):
            case.ours(**{keyword: case.refused[keyword]})
    elif keyword in case.values:
        value = case.values[keyword]
        given = value if isinstance(value, dict) and keyword in value else {keyword: value}
        found = plain(case.ours(**given))
        assert agree(found, plain(case.reference(**given)))
        rest = {name: value for name, value in given.items() if name != keyword}
        assert not agree(found, outcome(case.ours, rest))
    else:
        found = plain(case.ours(**{keyword: case.neutral[keyword]}))
        assert agree(found, plain(case.ours()), tolerance=0)
        assert agree(found, plain(case.reference()))


@pytest.mark.parametrize(
    ("call", "keywords"),
    [
        (CASES[gunwale.cdist].ours, {"metric": "cosine", "V": [1, 1, 1]}),
        (CASES[gunwale.cdist].ours, {"metric": "inner_product", "w": [1, 1, 1]}),
        (CASES[gunwale.cdist].ours, {"progress": "yes"}),
        (CASES[gunwale.cdist].ours, {"exclude": None}),
        (CASES[gunwale.Index.knn].ours, {"p": 1}),
        (CASES[gunwale.nll_loss].ours, {"label_smoothing": 0.1}),
        (CASES[gunwale.nll_loss].ours, {"softcap": 1}),
        (CASES[gunwale.nll_loss_backward].ours, {"z_loss": 1}),
        (CASES[gunwale.nll_loss_backward].ours, {"logit_scale": 2}),
        (CASES[gunwale.plan].ours, {"op": "cdist", "k": 2}),
        (CASES[gunwale.plan].ours, {"op": "linear_cross_entropy", "metric": "cosine"}),
        (CASES[gunwale.plan].ours, {"op": "linear_cross_entropy", "p": 1}),
    ],
)
def test_a_keyword_that_the_call_has_no_use_for_is_refused(call, keywords):
    with pytest.raises((gunwale.InvalidArgument, TypeError)):
        call(**keywords)
