"""The estimators against scikit-learn's own."""

import numpy as np
import pytest

pytest.importorskip("sklearn")

from sklearn import neighbors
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
@pytest.mark.parametrize("name", ours.__all__)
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
