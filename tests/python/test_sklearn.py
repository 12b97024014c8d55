"""The estimators against scikit-learn's own."""

import pickle

import numpy as np
import pytest

pytest.importorskip("sklearn")

from sklearn import cluster, datasets, metrics, neighbors
from sklearn.cluster import DBSCAN
from sklearn.metrics import pairwise_distances
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import gunwale
import gunwale.sklearn as ours

METRICS = [
    {},
    {"p": 1},
    {"metric": "cosine"},
    {"metric": "minkowski", "p": 3, "metric_params": {"w": np.arange(1.0, 5.0)}},
    {"metric": "seuclidean", "metric_params": {"V": np.arange(1.0, 5.0)}},
]


@pytest.fixture
def rows(rng):
    return rng.random((80, 4))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", [name for name in ours.__all__ if name[0].isupper()])
def test_check_estimator(name):
    statuses = [result["status"] for result in check_estimator(getattr(ours, name)())]
    assert "failed" not in statuses and statuses.count("passed") > 30


@pytest.mark.parametrize("parameters", METRICS)
@pytest.mark.parametrize("has_queries", [True, False])
def test_searches_match(parameters, has_queries, rows, rng, device):
    queries = rng.random((9, 4)) if has_queries else None
    mine = ours.NearestNeighbors(radius=0.3, device=device, **parameters).fit(rows)
    theirs = neighbors.NearestNeighbors(radius=0.3, algorithm="brute", **parameters).fit(rows)
    np.testing.assert_allclose(mine.kneighbors(queries), theirs.kneighbors(queries), atol=1e-12)
    found, expected = (
        search.radius_neighbors(queries, sort_results=True) for search in (mine, theirs)
    )
    for one, other in zip(np.concatenate(found), np.concatenate(expected), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-12)
    for method in ("kneighbors_graph", "radius_neighbors_graph"):
        for mode in ("connectivity", "distance"):
            one, other = (getattr(search, method)(queries, mode=mode) for search in (mine, theirs))
            assert type(one) is type(other)
            np.testing.assert_allclose(one.toarray(), other.toarray(), atol=1e-12)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_transformer_matches(mode, rows):
    mine, theirs = (
        module.KNeighborsTransformer(mode=mode, algorithm="kd_tree").fit(rows)
        for module in (ours, neighbors)
    )
    found, expected = mine.transform(rows), theirs.transform(rows)
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_allclose(found.data, expected.data, rtol=1e-12)
    np.testing.assert_array_equal(mine.get_feature_names_out(), theirs.get_feature_names_out())


def test_in_a_pipeline(rows):
    pipeline = make_pipeline(
        ours.KNeighborsTransformer(n_neighbors=30), DBSCAN(0.3, metric="precomputed")
    )
    np.testing.assert_array_equal(pipeline.fit_predict(rows), DBSCAN(0.3).fit_predict(rows))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"metric": "nearness"}, "nearness"),
        ({"metric": "precomputed"}, "distance between rows"),
        ({"metric": "mahalanobis"}, "VI"),
        ({"n_neighbors": 80}, "from 1 to 79"),
    ],
)
def test_bad_parameters(parameters, message, rows):
    with pytest.raises(gunwale.Error, match=message):
        ours.NearestNeighbors(**parameters).fit(rows).kneighbors()


@pytest.mark.parametrize("asks", [True, False])
def test_rows_of_zeros_have_scikit_learns_cosine(asks, rng):
    rows = rng.normal(size=(12, 2))
    rows[[0, 5, 6]] = 0
    queries = np.array([[0, 0], [1, 0], [-1, 1.5]]) if asks else None
    own = ours.NearestNeighbors(metric="cosine").fit(rows)
    theirs = neighbors.NearestNeighbors(metric="cosine").fit(rows.copy())
    for k in (2, 7, 11):
        distances, indices = own.kneighbors(queries, k)
        np.testing.assert_allclose(distances, theirs.kneighbors(queries, k)[0], atol=1e-12)
        table = pairwise_distances(queries if asks else rows, rows.copy(), "cosine")
        np.testing.assert_allclose(np.take_along_axis(table, indices, 1), distances, atol=1e-12)
        assert all(len(set(row)) == k for row in indices)
    for radius in (0.9, 1, 1.5):
        graphs = (
            each.radius_neighbors_graph(queries, radius, "distance") for each in (own, theirs)
        )
        np.testing.assert_allclose(*(graph.toarray() for graph in graphs), atol=1e-12)


def test_scikit_learns_functions_take_our_estimators(rows):
    search = ours.NearestNeighbors().fit(rows)
    for function, reach in (
        (neighbors.kneighbors_graph, 3),
        (neighbors.radius_neighbors_graph, 0.4),
    ):
        for include_self in (True, False):
            found, expected = (
                function(each, reach, include_self=include_self) for each in (search, rows)
            )
            np.testing.assert_array_equal(found.toarray(), expected.toarray())


def test_a_fitted_estimator_keeps_its_index_out_of_pickles(rows, monkeypatch):
    search = ours.NearestNeighbors().fit(rows)
    stored = pickle.dumps(search)
    assert len(stored) < 1.5 * rows.nbytes
    again = pickle.loads(stored)
    expected = again.kneighbors(rows[:2])
    monkeypatch.delattr(gunwale.Index, "__init__")
    for each in (search, again):
        np.testing.assert_array_equal(each.kneighbors(rows[:2]), expected)


@pytest.mark.parametrize("weights", ["uniform", "distance", np.exp])
@pytest.mark.parametrize("outputs", [(), (2,)])
def test_predictions_match(weights, outputs, rows, rng, device):
    queries = np.vstack([rows[:3], rng.random((20, 4))])
    names, numbers = rng.choice(["ash", "elm", "oak"], (80, *outputs)), rng.random((80, *outputs))
    for name, targets in (("KNeighborsClassifier", names), ("KNeighborsRegressor", numbers)):
        mine = getattr(ours, name)(4, weights=weights, device=device).fit(rows, targets)
        theirs = getattr(neighbors, name)(4, weights=weights).fit(rows, targets)
        if targets is names:
            np.testing.assert_array_equal(mine.predict(queries), theirs.predict(queries))
        method = "predict_proba" if targets is names else "predict"
        for asked in (queries, None):
            np.testing.assert_allclose(getattr(mine, method)(asked), getattr(theirs, method)(asked))


def test_weighted_dbscan_matches(rows, rng, monkeypatch):
    monkeypatch.setattr("gunwale.sklearn._density._PAIRS_AT_ONCE", 1)
    weights = rng.integers(-1, 4, 80)
    mine, theirs = (
        module.DBSCAN(0.33).fit(rows, sample_weight=weights) for module in (ours, cluster)
    )
    assert theirs.labels_.max() > 0
    for name in ("labels_", "core_sample_indices_", "components_"):
        np.testing.assert_array_equal(getattr(mine, name), getattr(theirs, name))


def test_hdbscan_matches_with_rows_that_are_not_finite():
    rows, _ = datasets.make_blobs(200, centers=4, random_state=1)
    rows[3, 0], rows[9, 1] = np.nan, np.inf
    mine, theirs = (
        module.HDBSCAN(min_samples=2, copy=True).fit(rows) for module in (ours, cluster)
    )
    np.testing.assert_allclose(mine.probabilities_, theirs.probabilities_)
    for labels in (lambda each: each.labels_, lambda each: each.dbscan_clustering(0.7)):
        assert metrics.adjusted_rand_score(labels(mine), labels(theirs)) == 1
        np.testing.assert_array_equal(np.minimum(labels(mine), 0), np.minimum(labels(theirs), 0))


def test_kmeans_warns_of_spare_clusters_and_rows_of_zeros_are_refused():
    with pytest.warns(UserWarning, match="only 2 of 3 clusters"):
        ours.KMeans(3).fit([[0.0], [0.0], [1.0], [1.0]])
    with pytest.raises(gunwale.InvalidArgument, match="row 1 is all zeros"):
        ours.silhouette_score([[1, 0], [0, 0], [0, 1]], [0, 0, 1], metric="cosine")
