"""Every metric against SciPy, and SciPy's ways of calling."""

import pickle

import numpy as np
import pytest

pytest.importorskip("hypothesis")

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial import KDTree, distance
from sklearn.metrics.pairwise import haversine_distances

import gunwale

SEEDED = settings(max_examples=20, derandomize=True, deadline=None, database=None)
SCIPY_METRICS = [
    metric for metric in gunwale.METRICS if metric not in ("inner_product", "haversine")
]
BOOLEAN = {"dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"}
UNWEIGHTED = {"seuclidean", "mahalanobis", "jensenshannon"}


@st.composite
def problems(draw, metric):
    """Rows on a grid of eighths, which has ties, zeros and repeats and keeps SciPy's sums exact."""
    features = draw(st.integers(1, 40))
    least = 0 if metric == "jensenshannon" else -64

    def grid(shape, low, high=64):
        return draw(arrays(np.int64, shape, elements=st.integers(low, high))) / 8

    x, y = (grid((draw(st.integers(1, 20)), features), least) for _ in range(2))
    keywords = {}
    if metric == "minkowski":
        keywords["p"] = draw(st.sampled_from([0.5, 1, 1.5, 2, 3, 7, np.inf]))
    if metric == "seuclidean":
        keywords["V"] = grid(features, 1)
    if metric == "mahalanobis":
        root = grid((features, features), -8, 8)
        keywords["VI"] = root @ root.T + np.eye(features)
    if metric not in UNWEIGHTED and draw(st.booleans()):
        keywords["w"] = grid(features, 1)
    return x, y, keywords


def assert_matches(found, expected, metric, rows, keywords):
    is_double = found.dtype == np.float64
    relative = (1e-12 if is_double else 1e-5) / min(keywords.get("p", 1), 1)
    absolute = 0
    if metric in ("cosine", "correlation"):
        relative, absolute = 0, 1e-12 if is_double else 1e-6
    elif metric == "jensenshannon":
        # SciPy's logarithms err by 1e-16 in the square of the distance, so compare the squares.
        found, expected = found.astype(float) ** 2, expected**2
        relative, absolute = 2 * relative, 1e-15 if is_double else 6e-7 * np.sqrt(expected)
    elif metric == "mahalanobis" and is_double:
        # Rows are whitened before they are subtracted, so the bound also counts their lengths.
        centred = rows - rows.mean(0)
        absolute = 2e-12 * np.sqrt(((centred @ keywords["VI"]) * centred).sum(1).max())
    finite = np.isfinite(expected)
    assert (np.abs(found - expected) <= absolute + relative * expected)[finite].all()
    assert not np.isfinite(found[~finite]).any()


def scipy_cdist(x, y, metric, keywords):
    """SciPy's matrix, corrected where its answer is only rounding noise."""
    if metric in BOOLEAN:
        x, y = x != 0, y != 0
    with np.errstate(all="ignore"):
        expected = distance.cdist(x, y, metric, **keywords)
    if metric == "correlation":
        expected[np.ptp(x, axis=1) == 0] = expected[:, np.ptp(y, axis=1) == 0] = np.nan
    if metric == "jensenshannon":
        # Proportional rows are 0 apart, where SciPy may take the root of a negative rounding error.
        expected[np.isnan(expected) & np.outer(x.any(1), y.any(1))] = 0
    return expected


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("metric", SCIPY_METRICS)
@SEEDED
@given(data=st.data())
def test_every_metric_matches(metric, dtype, device, data):
    x, y, keywords = data.draw(problems(metric))
    found = gunwale.cdist(x.astype(dtype), y.astype(dtype), metric, device=device, **keywords)
    assert found.dtype == dtype
    assert_matches(found, scipy_cdist(x, y, metric, keywords), metric, np.r_[x, y], keywords)

    found = gunwale.pdist(x.astype(dtype), metric, device=device, **keywords)
    expected = scipy_cdist(x, x, metric, keywords)[np.triu_indices(len(x), 1)]
    assert_matches(found, expected, metric, x, keywords)


@SEEDED
@given(problems("inner_product"))
def test_inner_product_matches_the_matrix_product(device, problem):
    x, y, _ = problem
    bound = 1e-12 * np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1))
    assert (np.abs(gunwale.cdist(x, y, "inner_product", device=device) - x @ y.T) <= bound).all()


def test_haversine_is_scikit_learns(rng, device):
    places = rng.uniform(-1.5, 1.5, (40, 2)) * [1, 2]
    found = gunwale.cdist(places, places, "haversine", device=device)
    np.testing.assert_allclose(found, haversine_distances(places), rtol=1e-12)
    with pytest.raises(gunwale.InvalidArgument, match="degrees"):
        gunwale.pdist(np.degrees(places), "haversine", device=device)


def test_a_period_is_the_boxsize_of_scipys_tree(rng, device, tmp_path):
    points, box = rng.random((900, 3)) * [1, 2, 3], [1, 0, 3]
    distances, indices = KDTree(points, boxsize=box).query(points, 5)
    gunwale.Index(points, period=box).save(tmp_path)
    saved = pickle.loads(pickle.dumps(gunwale.Index.open(tmp_path, device=device)))
    for found in (
        gunwale.knn(points - box, points, 5, period=box, device=device),
        saved.knn(points, 5),
    ):
        np.testing.assert_allclose(found.distances, distances, atol=1e-15)
        np.testing.assert_array_equal(found.indices, indices)


@pytest.mark.parametrize("metric", sorted(set(SCIPY_METRICS) - BOOLEAN))
def test_defaults_match_on_continuous_data(metric, rng, device):
    x, y = rng.random((30, 6)), rng.random((25, 6))
    for ours, theirs in [
        (gunwale.cdist(x, y, metric, device=device), distance.cdist(x, y, metric)),
        (gunwale.pdist(x, metric, device=device), distance.pdist(x, metric)),
    ]:
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("alias", ["Euclidean", "eu", "cb", "chebychev", "cos", "js", "mah", "se"])
def test_aliases(alias, rng):
    x = rng.random((9, 3))
    np.testing.assert_allclose(gunwale.pdist(x, alias), distance.pdist(x, alias), atol=1e-12)


def test_weights_may_be_a_list():
    assert gunwale.cdist([[0, 0]], [[1, 1]], "minkowski", p=1, w=[2, 3]).tolist() == [[5]]


def test_a_function_is_no_metric():
    with pytest.raises(gunwale.Unsupported, match="metric must be one of the names"):
        gunwale.pdist([[0.0]], lambda u, v: 0)


@pytest.mark.parametrize("rows", [1, 2, 7])
@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_squareform_matches(rows, dtype, rng):
    vector = rng.integers(0, 5, rows * (rows - 1) // 2).astype(dtype)
    matrix = gunwale.squareform(vector, "tomatrix")
    np.testing.assert_array_equal(matrix, distance.squareform(vector), strict=True)
    np.testing.assert_array_equal(gunwale.squareform(matrix, force="tovector"), vector, strict=True)


def test_squareform_checks():
    lopsided = np.array([[0.0, 1.0], [2.0, 0.0]])
    assert gunwale.squareform(lopsided, checks=False).tolist() == [1]
    with pytest.raises(ValueError, match="symmetric"):
        gunwale.squareform(lopsided)
    with pytest.raises(ValueError, match="force"):
        gunwale.squareform(lopsided, force="tomatrix")
