"""Groups and clusters of the rows of one array, in memory that is linear in the rows."""

from typing import NamedTuple, Unpack

from gunwale import _core, _scalars
from gunwale._arrays import Array
from gunwale._call import Call
from gunwale._errors import InvalidArgument
from gunwale._options import Options


class Clustering(NamedTuple):
    """The result of `kmeans`.

    Attributes:
        centers: [k, d], in float64 unless `dtype` was given.
        labels: Each row's nearest of those centres in float64, and the lowest if several tie.
        inertia: The weighted sum of the rows' squared distances from their centres, or of their
            cosine distances.
        iterations: The rounds that were run.
    """

    centers: Array
    labels: Array
    inertia: float
    iterations: int


class Hierarchy(NamedTuple):
    """The result of `hdbscan`.

    Attributes:
        labels: Clusters are numbered by their lowest rows, and -1 is noise.
        probabilities: How strongly each row belongs to its cluster, from 0 to 1.
        tree: The single linkage of mutual reachability, as SciPy's [n - 1, 4] matrix.
    """

    labels: Array
    probabilities: Array
    tree: Array


def duplicates(
    x: Array,
    radius: float,
    *,
    metric: str | None = None,
    algorithm: str = "auto",
    **options: Unpack[Options],
) -> Array:
    """For each row, the lowest row that a chain of pairs at `radius` or closer links it to.

    The pairs are never held. The keywords are those of `gunwale.knn`, but for `dtype`.

    >>> groups = gunwale.duplicates([[0.0], [5.0], [0.1], [5.0], [9.0]], 0.2)
    >>> groups
    array([0, 1, 0, 1, 4])
    >>> np.flatnonzero(groups == np.arange(5))  # the rows to keep
    array([0, 1, 4])
    """
    call = Call("duplicates", metric, options)
    call.choose_algorithm(algorithm)
    rows = call.rows("x", x)
    return call.export(call.run(_core.duplicates, rows, _scalars.real(call.op, "radius", radius)))


def dbscan(
    x: Array,
    eps: float,
    min_samples: int = 5,
    *,
    metric: str | None = None,
    algorithm: str = "auto",
    **options: Unpack[Options],
) -> Array:
    """Each row's cluster, as scikit-learn's `DBSCAN` labels it; -1 is noise.

    A core row has `min_samples` rows at `eps` or closer, counting itself. The keywords
    are those of `duplicates`, but for "inner_product".

    >>> gunwale.dbscan([[0.0], [0.5], [1.0], [7.0], [20.0], [20.5]], eps=0.6, min_samples=2)
    array([ 0,  0,  0, -1,  1,  1])
    """
    call = Call("dbscan", metric, options)
    call.choose_algorithm(algorithm)
    return labels_and_cores(call, x, eps, min_samples)[0]


def labels_and_cores(
    call: Call, x: Array, eps: float, min_samples: int, cores: Array = None
) -> list[Array]:
    """`cores` says which rows are core rows, in place of `min_samples`."""
    found = call.run(
        _core.dbscan,
        call.rows("x", x),
        _scalars.real(call.op, "eps", eps),
        _scalars.integer(call.op, "min_samples", min_samples),
        None if cores is None else call.array("cores", cores),
    )
    return [call.export(each) for each in found]


def hdbscan(
    x: Array,
    min_cluster_size: int = 5,
    min_samples: int | None = None,
    *,
    cluster_selection_method: str = "eom",
    cluster_selection_epsilon: float = 0.0,
    max_cluster_size: int | None = None,
    allow_single_cluster: bool = False,
    metric: str | None = None,
    algorithm: str = "auto",
    **options: Unpack[Options],
) -> Hierarchy:
    """scikit-learn's `HDBSCAN`, from an exact minimum spanning tree of mutual reachability.

    Args:
        x: [n, d] rows. Those with no finite distances, such as rows with NaN, are noise.
        min_cluster_size: The fewest rows of a cluster.
        min_samples: A row's core distance takes in so many rows, counting itself; by default
            `min_cluster_size`.
        cluster_selection_method: "eom" for the most stable clusters, or "leaf" for the finest.
        cluster_selection_epsilon: Clusters that part below this distance stay together.
        max_cluster_size: The most rows of a cluster that "eom" selects.
        allow_single_cluster: Whether all the rows may be one cluster.
        metric: As for `gunwale.cdist`, except "inner_product".
        algorithm: As for `gunwale.knn`.
        **options: As for `gunwale.cdist`. `dtype` is that of the probabilities.

    >>> gunwale.hdbscan([[0.0], [0.1], [0.2], [5.0], [5.1], [5.2], [40.0]], 3).labels
    array([ 0,  0,  0,  1,  1,  1, -1])
    """
    call = Call("hdbscan", metric, options)
    call.choose_algorithm(algorithm)
    if cluster_selection_method not in ("eom", "leaf"):
        raise InvalidArgument(
            "hdbscan: cluster_selection_method must be eom or leaf, "
            f"got {cluster_selection_method!r}"
        )
    settings = _core.HdbscanOptions()
    settings.min_cluster_size = _scalars.integer(call.op, "min_cluster_size", min_cluster_size)
    if min_samples is not None:
        settings.min_samples = _scalars.integer(call.op, "min_samples", min_samples)
    if max_cluster_size is not None:
        settings.max_cluster_size = _scalars.integer(call.op, "max_cluster_size", max_cluster_size)
    settings.cluster_selection_epsilon = _scalars.real(
        call.op, "cluster_selection_epsilon", cluster_selection_epsilon
    )
    settings.leaves = cluster_selection_method == "leaf"
    settings.allow_single_cluster = bool(allow_single_cluster)
    return Hierarchy(*map(call.export, call.run(_core.hdbscan, call.rows("x", x), settings)))


def kmeans(
    x: Array,
    k: int,
    init: str | Array = "k-means++",
    max_iter: int = 300,
    tol: float = 1e-4,
    seed: int = 0,
    weights: Array = None,
    *,
    metric: str | None = None,
    **options: Unpack[Options],
) -> Clustering:
    """Lloyd's algorithm, with the labels that float64 gives.

    An empty cluster takes the row that is farthest from its centre. With fewer distinct rows than
    `k`, the spare centres get no rows.

    Args:
        x: [n, d] finite rows.
        k: The number of clusters, from 1 to n.
        init: "k-means++", "random" for k of the rows, or [k, d] centres.
        max_iter: The most rounds. With 0, the rows are only labelled.
        tol: Stop when the centres' squared moves sum to less than this times the features' mean
            variance, as in scikit-learn. With 0, stop when no centre moves.
        seed: Decides the first centres. The result does not depend on `memory` or `threads`.
        weights: One for each row.
        metric: "euclidean", or "cosine" for spherical k-means, whose centres have length 1.
        **options: As for `gunwale.cdist`. `dtype` is that of the centres.

    >>> found = gunwale.kmeans([[0.0], [2.0], [10.0], [14.0]], 2, init=[[0.0], [1.0]])
    >>> found.centers.tolist(), found.labels, found.inertia
    ([[1.0], [12.0]], array([0, 0, 1, 1]), 10.0)
    """
    call = Call("kmeans", metric, options)
    rows = call.rows("x", x)
    settings = kmeans_settings(call, init, max_iter, tol, seed, weights)
    centers, labels, inertia, rounds = call.run(
        _core.kmeans, rows, _scalars.integer(call.op, "k", k), settings
    )
    return Clustering(call.export(centers), call.export(labels), inertia, rounds)


def kmeans_settings(
    call: Call, init: str | Array, max_iter: int, tol: float, seed: int, weights: Array
) -> _core.KmeansOptions:
    settings = _core.KmeansOptions()
    if init is None or (isinstance(init, str) and init not in ("k-means++", "random")):
        raise InvalidArgument(f"kmeans: init must be k-means++, random or centres, got {init!r}")
    if isinstance(init, str):
        settings.random_init = init == "random"
    else:
        settings.init = call.array("init", init)
    settings.max_iter = _scalars.integer(call.op, "max_iter", max_iter)
    settings.tol = _scalars.real(call.op, "tol", tol)
    settings.seed = _scalars.integer(call.op, "seed", seed, bits=65) % 2**64
    if weights is not None:
        settings.weights = call.array("weights", weights)
    return settings
