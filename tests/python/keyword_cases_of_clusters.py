"""The cases of keyword_cases.py for groups and clusters."""

from functools import partial

import numpy as np
import sklearn.cluster
import sklearn.metrics
from keyword_cases import ESTIMATOR_NEUTRAL, FINDING, METRIC, PLACE, Case, table, without
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import make_blobs

import gunwale
import gunwale.dask
import gunwale.sklearn

ROWS, KINDS = make_blobs(90, 3, centers=6, center_box=(-5, 5), random_state=2)
WEIGHTS = np.random.default_rng(0).integers(1, 9, 90)
DISTANCE = without(METRIC, "dtype")
ON_WORKERS = without(PLACE, "progress")
NO_DISTANCES = {"dtype": "float32", "packed": True}


def firsts(labels):
    """The same for any numbering of the clusters."""
    _, first_rows, numbers = np.unique(labels, return_index=True, return_inverse=True)
    return np.where(labels < 0, -1, first_rows[numbers])


def components(**how):
    return firsts(connected_components(table(ROWS, ROWS, **how) <= 1)[1])


def dense(min_samples=5, **how):
    return sklearn.cluster.dbscan(
        table(ROWS, ROWS, **how), 1.5, min_samples=min_samples, metric="precomputed"
    )[1]


# With min_samples at 2 or less, no edges tie.
SELECTION = {
    "min_cluster_size": 9,
    "min_samples": 90,
    "cluster_selection_method": "leaf",
    "cluster_selection_epsilon": {"cluster_selection_epsilon": 99, "allow_single_cluster": True},
    "max_cluster_size": 9,
    "allow_single_cluster": {"allow_single_cluster": True, "min_cluster_size": 60},
}
UNTIED = {"min_cluster_size": 3, "min_samples": 2}


def hierarchy(**how):
    labels, probabilities, _ = gunwale.hdbscan(ROWS, **UNTIED | how)
    return firsts(labels), [] if "cluster_selection_epsilon" in how else probabilities


def their_hierarchy(dtype="float64", **how):
    # scikit-learn 1.9 raises a TypeError here. This epsilon is wider than any gap.
    if "cluster_selection_epsilon" in how:
        return np.zeros(len(ROWS), int), []
    distances = table(ROWS, ROWS, **without(how, *SELECTION))
    how = UNTIED | without(how, *DISTANCE)
    model = sklearn.cluster.HDBSCAN(metric="precomputed", copy=True, **how).fit(distances)
    return firsts(model.labels_), model.probabilities_.astype(dtype)


def lloyd(function, init=ROWS[:6], **how):
    centers, labels, *rest = function(ROWS, 6, init, **how)
    return centers, np.asarray(labels), *rest


def their_lloyd(init=ROWS[:6], seed=None, weights=None, metric=None, dtype="float64", **how):
    if seed is not None:
        init = gunwale.kmeans(ROWS, 6, max_iter=0, seed=seed).centers
    if metric == "cosine":
        # One round on unit rows, with no move, only labels them.
        centers = init / np.linalg.norm(init, axis=1, keepdims=True)
        distances = table(ROWS, centers, "cosine")
        return centers, distances.argmin(1), distances.min(1).sum(), 0
    model = sklearn.cluster.KMeans(6, init=init, **how).fit(ROWS, sample_weight=weights)
    return (
        model.cluster_centers_.astype(dtype),
        model.labels_.astype(int),
        model.inertia_,
        model.n_iter_,
    )


ROUNDS = {"init": ROWS[6:12], "max_iter": 1, "tol": 5.0}
LLOYD = ROUNDS | {
    "seed": {"seed": 3, "init": "k-means++"},
    "weights": WEIGHTS,
    "metric": {"metric": "cosine", "max_iter": 0},
    "dtype": "float32",
}
NO_MEANS = without(DISTANCE, "metric") | {"V": [1, 1, 1], "VI": np.eye(3), "packed": True}
CASES = {
    gunwale.duplicates: Case(
        partial(gunwale.duplicates, ROWS, 1), components, DISTANCE, FINDING, NO_DISTANCES
    ),
    gunwale.dask.duplicates: Case(
        lambda **how: gunwale.dask.duplicates(ROWS, 1, **how).compute(),
        components,
        DISTANCE,
        ON_WORKERS,
        NO_DISTANCES | {"progress": True},
    ),
    gunwale.dbscan: Case(
        partial(gunwale.dbscan, ROWS, 1.5),
        dense,
        DISTANCE | {"min_samples": 3},
        FINDING,
        NO_DISTANCES,
    ),
    gunwale.hdbscan: Case(
        hierarchy, their_hierarchy, METRIC | SELECTION, FINDING, {"packed": True, "min_samples": 91}
    ),
    gunwale.kmeans: Case(partial(lloyd, gunwale.kmeans), their_lloyd, LLOYD, PLACE, NO_MEANS),
    gunwale.dask.kmeans: Case(
        partial(lloyd, gunwale.dask.kmeans),
        their_lloyd,
        LLOYD,
        ON_WORKERS,
        NO_MEANS | {"progress": True},
    ),
}


# scikit-learn's estimators


def beside_theirs(call, values, neutral=None, refused=None, module=sklearn.cluster):
    return Case(
        partial(call, gunwale.sklearn), partial(call, module), values, neutral or {}, refused or {}
    )


def fitted_kmeans(module, **how):
    model = module.KMeans(**{"n_clusters": 6, "init": ROWS[:6]} | how).fit(ROWS)
    return model.cluster_centers_, model.labels_, model.inertia_, model.n_iter_


def drawn(rows, k, random_state):
    return rows[random_state.choice(len(rows), k, replace=False)]


def fitted_dbscan(module, **how):
    model = module.DBSCAN(**{"eps": 1.5} | how).fit(ROWS)
    return model.labels_, model.core_sample_indices_


def fitted_hdbscan(module, **how):
    if "cluster_selection_epsilon" in how and module is sklearn.cluster:
        return their_hierarchy(**how)[0]
    model = module.HDBSCAN(**UNTIED | {"copy": True} | how).fit(ROWS)
    if "cluster_selection_epsilon" in how:
        return model.labels_
    centres = [np.sort(getattr(model, name, [[0.0]]), 0) for name in ("centroids_", "medoids_")]
    return firsts(model.labels_), model.probabilities_, *centres


def through(name, method, parameters):
    def call(module, **how):
        model = getattr(module, name)(**parameters).fit(ROWS)
        found = getattr(model, method)(ROWS, **how)
        return found.labels_ if method == "fit" else found

    return call


ours = gunwale.sklearn
RESOURCES = {"device": "cpu", "memory": "8MiB"}
PARAMETERS = {
    "metric": "chebyshev",
    "metric_params": {"metric": "minkowski", "metric_params": {"p": 1}},
}
CASES |= {
    ours.KMeans: beside_theirs(
        fitted_kmeans,
        ROUNDS
        | {
            "n_clusters": {"n_clusters": 2, "init": ROWS[:2]},
            "random_state": {"random_state": 1, "init": drawn, "n_init": 1},
        },
        RESOURCES | {"verbose": 1, "copy_x": False, "algorithm": "elkan"},
        {"n_init": 0},
    ),
    ours.DBSCAN: beside_theirs(
        fitted_dbscan,
        PARAMETERS | {"eps": 1, "min_samples": 3, "p": {"metric": "minkowski", "p": 1}},
        ESTIMATOR_NEUTRAL,
    ),
    ours.HDBSCAN: beside_theirs(
        fitted_hdbscan,
        PARAMETERS | without(SELECTION, "min_samples") | {"store_centers": "both"},
        ESTIMATOR_NEUTRAL | {"copy": False},
        {"alpha": 2.0, "min_samples": 91},
    ),
    ours.HDBSCAN.fit: Case(
        lambda **how: firsts(ours.HDBSCAN(**UNTIED).fit(ROWS, **how).labels_),
        lambda: their_hierarchy()[0],
        neutral={"y": KINDS},
    ),
    ours.HDBSCAN.dbscan_clustering: beside_theirs(
        lambda module, **how: firsts(
            module.HDBSCAN(copy=True).fit(ROWS).dbscan_clustering(1.6, **how)
        ),
        {"min_cluster_size": 20},
    ),
    ours.silhouette_samples: beside_theirs(
        lambda module, **how: module.silhouette_samples(ROWS, KINDS, **how),
        {"metric": "cosine"},
        module=sklearn.metrics,
    ),
    ours.silhouette_score: beside_theirs(
        lambda module, **how: module.silhouette_score(ROWS, KINDS, **{"random_state": 0} | how),
        {
            "metric": "cosine",
            "sample_size": 30,
            "random_state": {"random_state": 1, "sample_size": 30},
        },
        module=sklearn.metrics,
    ),
}
for name, methods, parameters in [
    (
        "KMeans",
        ("fit", "fit_predict", "fit_transform", "score"),
        {"n_clusters": 9, "init": ROWS[:9]},
    ),
    ("DBSCAN", ("fit", "fit_predict"), {"eps": 1}),
]:
    for method in methods:
        CASES[getattr(getattr(ours, name), method)] = beside_theirs(
            through(name, method, parameters), {"sample_weight": WEIGHTS}, {"y": KINDS}
        )
