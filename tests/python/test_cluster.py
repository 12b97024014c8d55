"""duplicates, dbscan, hdbscan and kmeans against scikit-learn, SciPy and plain float64 loops."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn import cluster, datasets
from sklearn.metrics import adjusted_rand_score

import gunwale

DIGITS = datasets.load_digits().data
BLOBS, _ = datasets.make_blobs(700, 2, centers=9, cluster_std=0.7, random_state=3)
CALLS = {
    "duplicates": lambda x, **how: gunwale.duplicates(x, 0.2, **how),
    "dbscan": lambda x, **how: gunwale.dbscan(x, 0.3, **how),
    "hdbscan": lambda x, **how: gunwale.hdbscan(x, **how).labels,
    "kmeans": lambda x, **how: gunwale.kmeans(x, 5, **how).labels,
}


def in_order_of_appearance(labels):
    _, firsts, numbers = np.unique(labels, return_index=True, return_inverse=True)
    return np.where(labels < 0, -1, firsts[numbers])


@pytest.mark.parametrize(
    ("metric", "radius"), [("euclidean", 15), ("cosine", 0.03), ("inner_product", 4900)]
)
def test_duplicates_are_connected_components(metric, radius, any_device):
    x = DIGITS[:600]
    close = x @ x.T >= radius if metric == "inner_product" else cdist(x, x, metric) <= radius
    expected = in_order_of_appearance(connected_components(close)[1])
    assert 5 < len(set(expected)) < 600
    assert_array_equal(
        gunwale.duplicates(x.astype("f4"), radius, metric=metric, device=any_device), expected
    )


@pytest.mark.parametrize(
    ("metric", "eps"), [("euclidean", 20), ("cityblock", 90), ("cosine", 0.05)]
)
def test_dbscan_has_scikit_learns_labels(metric, eps, device):
    expected = cluster.DBSCAN(eps, min_samples=6, metric="precomputed").fit_predict(
        cdist(DIGITS, DIGITS, metric)
    )
    assert expected.max() > 5 and expected.min() == -1
    assert_array_equal(gunwale.dbscan(DIGITS, eps, 6, metric=metric, device=device), expected)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"cluster_selection_method": "leaf"},
        {"max_cluster_size": 40},
        {"min_cluster_size": 400, "allow_single_cluster": True},
        {"min_cluster_size": 400},
    ],
    ids=str,
)
def test_hdbscan_is_scikit_learns_where_no_edges_tie(how, device):
    how = {"min_cluster_size": 8, "min_samples": 2, **how}
    theirs = cluster.HDBSCAN(copy=True, **how).fit(BLOBS)
    labels, probabilities, tree = gunwale.hdbscan(BLOBS, **how, device=device)
    assert_array_equal(in_order_of_appearance(labels), in_order_of_appearance(theirs.labels_))
    assert_allclose(probabilities, theirs.probabilities_, atol=1e-9)
    assert_allclose(tree, hierarchy.linkage(BLOBS, "single"), rtol=1e-12)


@pytest.mark.parametrize("rows", [DIGITS, BLOBS], ids=["digits", "blobs"])
def test_hdbscan_differs_from_scikit_learn_only_by_ties(rows, device):
    theirs = cluster.HDBSCAN(15, copy=True).fit(rows)
    found = gunwale.hdbscan(rows, 15, device=device)
    assert_allclose(found.tree[:, 2], theirs._single_linkage_tree_["value"], rtol=1e-12)
    # scikit-learn agrees with itself about as well when the rows are shuffled.
    assert adjusted_rand_score(found.labels, theirs.labels_) > 0.97


@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_clusters_that_part_below_epsilon_stay_together(method):
    # Three runs of rows 1 apart, with gaps of 3 and 11.
    x = np.r_[0:5, 7:12, 22:27][:, None]
    for epsilon, single, expected in [
        (2, False, [0, 1, 2]),
        (4, False, [0, 0, 1]),
        (12, False, [0, 0, 1]),
        (12, True, [0, 0, 0]),
    ]:
        how = {"cluster_selection_method": method, "allow_single_cluster": single}
        found = gunwale.hdbscan(x, 4, 1, cluster_selection_epsilon=epsilon, **how)
        assert_array_equal(found.labels, np.repeat(expected, 5))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_kmeans_follows_a_float64_loop(metric, any_device, rng):
    x, weights = (DIGITS + 1000 * (metric == "euclidean")).astype("f4"), rng.random(len(DIGITS))
    rows = x.astype("f8")
    if metric == "cosine":
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    centres = rows[:20]
    for _ in range(6):
        members = (cdist(rows, centres, metric).argmin(1) == np.arange(20)[:, None]) * weights
        centres = members @ rows / members.sum(1, keepdims=True)
        if metric == "cosine":
            centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    found = gunwale.kmeans(x, 20, x[:20], 6, 0, weights=weights, metric=metric, device=any_device)
    distances = cdist(rows, centres, "sqeuclidean" if metric == "euclidean" else metric)
    assert_array_equal(found.labels, distances.argmin(1))
    assert_allclose(found.centers, centres, rtol=1e-12)
    assert found.inertia == pytest.approx(weights @ distances.min(1), rel=1e-10)
    assert found.iterations == 6


@pytest.mark.parametrize("tol", [0, 1e-4, 0.02, 0.5])
@pytest.mark.parametrize("weighted", [False, True])
def test_kmeans_stops_when_scikit_learn_does(tol, weighted, rng):
    init, weights = BLOBS[:12], rng.random(700) ** 4 if weighted else None
    theirs = cluster.KMeans(12, init=init, tol=tol).fit(BLOBS, sample_weight=weights)
    found = gunwale.kmeans(BLOBS, 12, init, tol=tol, weights=weights)
    assert found.iterations == theirs.n_iter_
    assert_array_equal(found.labels, theirs.labels_)


def test_the_first_centres_are_as_good_as_scikit_learns():
    x, _ = datasets.make_blobs(3000, 8, centers=40, random_state=0)
    ours = [gunwale.kmeans(x, 40, seed=seed).inertia for seed in range(8)]
    theirs = [cluster.KMeans(40, random_state=seed).fit(x).inertia_ for seed in range(8)]
    assert np.mean(ours) < 1.1 * np.mean(theirs)
    assert len({gunwale.kmeans(x, 40, max_iter=0, seed=seed).inertia for seed in range(3)}) == 3


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_weightless_rows_never_become_centres(init):
    x, weights = np.arange(500.0)[:, None], np.zeros(500)
    weights[[7, 300, 410]] = 1
    assert sorted(gunwale.kmeans(x, 3, init, 0, weights=weights).centers.ravel()) == [7, 300, 410]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_labels_are_exact_for_rounded_centres(dtype):
    found = gunwale.kmeans(BLOBS + 1000, 30, dtype=dtype)
    assert found.centers.dtype == dtype
    assert_array_equal(found.labels, cdist(BLOBS + 1000, found.centers.astype("f8")).argmin(1))


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600])
@pytest.mark.parametrize("op", ["hdbscan", "kmeans"])
def test_the_scale_of_the_rows_changes_no_label(op, scale):
    how = {"tol": 0} if op == "kmeans" else {}
    assert_array_equal(CALLS[op](BLOBS * scale, **how), CALLS[op](BLOBS, **how))


@pytest.mark.parametrize("op", CALLS)
def test_tensors_give_tensors(op, device):
    found = CALLS[op](torch.tensor(BLOBS, device=device))
    assert (found.device.type, found.dtype) == (device, torch.int64)
    assert_array_equal(found.cpu(), CALLS[op](BLOBS))


@pytest.mark.parametrize("op", CALLS)
def test_progress_rises_to_its_total_and_can_stop_the_call(op, rng):
    reports = []
    CALLS[op](BLOBS, progress=lambda *report: reports.append(report))
    assert reports == sorted(reports) and reports[-1][0] == reports[-1][1] == reports[0][1]

    def stop(done, total):
        if 0 < done < total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        CALLS[op](rng.random((200_000, 20), "f4"), progress=stop)


@pytest.mark.parametrize("op", CALLS)
def test_memory_is_linear_in_the_rows(op, device):
    how = {"k": 100} if op.endswith("means") else {}
    for rows in (10**4, 10**5, 10**6):
        small, large = (
            gunwale.plan(op, (n, 64), device=device, limits={}, **how) for n in (rows, 10 * rows)
        )
        assert large.peak_bytes <= 10 * small.peak_bytes


def with_value(row, value):
    x = BLOBS.copy()
    x[row] = value
    return x


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: gunwale.kmeans(with_value(413, np.nan), 3), "row 413 has a NaN"),
        (lambda: gunwale.kmeans(with_value(413, np.inf), 3, BLOBS[:3]), "row 413 has a NaN"),
        (lambda: gunwale.kmeans(with_value(5, np.nan)[:9], 3), "row 5 has a NaN"),
        (lambda: gunwale.kmeans(with_value(5, np.nan), 3, "random", 0), "row 5 has a NaN"),
        (lambda: gunwale.kmeans(with_value(8, 0), 3, metric="cosine"), "row 8 .* only zeros"),
        (lambda: gunwale.kmeans(np.full((9, 1), 1e308), 1), "overflow"),
        (lambda: gunwale.kmeans(BLOBS * 1e9, 2, dtype="float16"), "range of float16"),
        (lambda: gunwale.kmeans(BLOBS, 2, [[0, 0], [np.nan, 0]]), "centre 1 of init"),
        (lambda: gunwale.kmeans(BLOBS, 3, BLOBS[:2]), "shape 3 x 2"),
        (lambda: gunwale.kmeans(BLOBS, 3, "best"), "init must be"),
        (lambda: gunwale.kmeans(BLOBS[:0], 1), "only 0 rows"),
        (lambda: gunwale.kmeans(BLOBS, 0), "k must be 1 or more"),
        (lambda: gunwale.kmeans(BLOBS, 2, tol=-1), "tol"),
        (lambda: gunwale.kmeans(BLOBS, 2, max_iter=-1), "max_iter"),
        (lambda: gunwale.kmeans(BLOBS, 2, weights=-np.ones(700)), "that of row 0 is -1"),
        (lambda: gunwale.kmeans(BLOBS, 2, weights=np.zeros(700)), "all be zero"),
        (lambda: gunwale.kmeans(BLOBS, 2, weights=[1, 2]), "shape 700"),
        (lambda: gunwale.kmeans(BLOBS, 2, metric="cityblock"), "only under euclidean and cosine"),
        (lambda: gunwale.kmeans(BLOBS + 1j, 2), "complex128"),
        (lambda: gunwale.kmeans([[2**60], [2**60 + 1]], 2), "beyond 2"),
        (lambda: gunwale.duplicates(BLOBS, -1), "radius must be 0 or more"),
        (lambda: gunwale.duplicates(BLOBS[0], 1), "2 axes"),
        (lambda: gunwale.dbscan(BLOBS, np.nan), "eps must be 0 or more"),
        (lambda: gunwale.dbscan(BLOBS, 1, metric="inner_product"), "similarity"),
        (lambda: gunwale.hdbscan(BLOBS, 1), "min_cluster_size must be 2"),
        (lambda: gunwale.hdbscan(BLOBS[:4]), "only 4 rows"),
        (lambda: gunwale.hdbscan(BLOBS, cluster_selection_method="best"), "eom or leaf"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(gunwale.Error, match=words):
        call()
