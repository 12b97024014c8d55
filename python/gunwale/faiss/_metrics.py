"""FAISS's numbers for metrics, and how its distances differ from Gunwale's."""

from typing import Any

from gunwale._errors import InvalidArgument, Unsupported

METRIC_INNER_PRODUCT = 0
METRIC_L2 = 1
METRIC_L1 = 2
METRIC_Linf = 3
METRIC_Lp = 4
METRIC_Canberra = 20
METRIC_BrayCurtis = 21
METRIC_JensenShannon = 22

_NAMES = {
    METRIC_INNER_PRODUCT: "inner_product",
    METRIC_L2: "sqeuclidean",
    METRIC_L1: "cityblock",
    METRIC_Linf: "chebyshev",
    METRIC_Lp: "minkowski",
    METRIC_Canberra: "canberra",
    METRIC_BrayCurtis: "braycurtis",
}


def keywords(metric: int, argument: float) -> dict[str, Any]:
    """The `metric` and `p` of Gunwale's functions."""
    if metric == METRIC_JensenShannon:
        raise Unsupported(
            "faiss: METRIC_JensenShannon does not normalise its rows, and Gunwale's does; "
            'use gunwale.Index(rows, "jensenshannon")'
        )
    if metric not in _NAMES:
        raise Unsupported(f"faiss: the metric {metric!r} is not one of {list(_NAMES)}")
    if metric == METRIC_Lp and not 0 <= argument < float("inf"):
        raise InvalidArgument(f"faiss: metric_arg must be finite and not negative, got {argument}")
    return {"metric": _NAMES[metric], "p": argument if metric == METRIC_Lp else None}


def exponent(metric: int, argument: float) -> float:
    """What Gunwale's distance is raised to, since FAISS leaves out Minkowski's root."""
    if metric == METRIC_Lp and argument == 0:
        raise InvalidArgument("faiss: METRIC_Lp needs its exponent; set metric_arg")
    return argument if metric == METRIC_Lp else 1
