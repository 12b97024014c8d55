"""The keywords that the distance and neighbour functions share."""

from collections.abc import Callable
from typing import TypedDict

from gunwale import _core
from gunwale._arrays import Array
from gunwale._errors import InvalidArgument, Unsupported
from gunwale._limits import LimitsLike
from gunwale._scalars import Bytes, real

METRICS: tuple[str, ...] = tuple(_core.metrics())
"""The name of every metric."""

_SCIPY_ALIASES = {
    alias: metric
    for metric, aliases in {
        "euclidean": ("euclid", "eu", "e"),
        "sqeuclidean": ("sqeuclid", "sqe"),
        "cityblock": ("cblock", "cb", "c"),
        "chebyshev": ("chebychev", "cheby", "cheb", "ch"),
        "minkowski": ("pnorm", "mi", "m"),
        "cosine": ("cos",),
        "correlation": ("co",),
        "hamming": ("matching", "hamm", "ha", "h"),
        "jaccard": ("jacc", "ja", "j"),
        "jensenshannon": ("js",),
        "seuclidean": ("se", "s"),
        "mahalanobis": ("mahal", "mah"),
    }.items()
    for alias in aliases
}


class Resources(TypedDict, total=False):
    """How a call runs. None is the same as leaving a keyword out.

    Attributes:
        memory: The most bytes to hold beyond the inputs and the result, such as "512MiB".
        limits: "mps", a `Limits` or a mapping of its fields, to tighten the device's own.
        threads: The most CPU threads to use; by default OMP_NUM_THREADS, or else all cores.
        progress: True for a bar on standard error, or a function of (done, total).
    """

    memory: Bytes | None
    limits: LimitsLike | None
    threads: int | None
    progress: bool | Callable[[int, int], object] | None


class RunOptions(Resources, total=False):
    """The result's type, besides `Resources`.

    Attributes:
        dtype: The floating type of the distances; by default that of `out` or of the inputs.
    """

    dtype: object


class Options(RunOptions, total=False):
    """The metric's parameters and the device, besides `RunOptions`.

    Attributes:
        p: Minkowski's exponent, from 0 to infinity; 2 by default. It selects "minkowski" where no
            metric is named.
        w: One weight per feature.
        V: The variances for "seuclidean"; by default estimated from all input rows.
        VI: The inverse covariance for "mahalanobis"; by default estimated likewise.
        period: For the Minkowski metrics: the length after which the features wrap around, as one
            number or one for each. A feature with 0 or infinity does not wrap.
        packed: For "hamming" and "jaccard": the rows are uint8 with a feature in each bit, as
            `numpy.packbits` makes them.
        device: Where to compute: "cpu", "cuda[:N]", "vulkan[:N]" or "auto"; by default where the
            inputs are.
    """

    p: float | None
    w: Array
    V: Array
    VI: Array
    period: Array
    packed: bool | None
    device: object


def metric_and_p(op: str, metric: object, p: object) -> tuple[str, float]:
    """The metric and exponent of a call, for which None stands for "not given"."""
    if p is None:
        return "euclidean" if metric is None else metric_name(op, metric), 2.0
    name, exponent = "minkowski" if metric is None else metric_name(op, metric), real(op, "p", p)
    # The library refuses any other exponent that the metric lacks, but takes 2 for "not given".
    if exponent == 2 and name not in ("minkowski", "euclidean", "l2"):
        raise InvalidArgument(f"{op}: p = 2 is for the metric minkowski, not {name}")
    return name, exponent


def metric_name(op: str, metric: object) -> str:
    if isinstance(metric, str):
        name = metric.lower()
        return _SCIPY_ALIASES.get(name, name)
    problem = Unsupported if callable(metric) else InvalidArgument
    raise problem(f"{op}: metric must be one of the names {', '.join(METRICS)}; got {metric!r}")
