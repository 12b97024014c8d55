"""Values at the edges: none is rounded, lost to overflow or changed by its place in an array."""

import itertools
import pickle

import exact
import numpy as np
import pandas as pd
import pytest
from scipy.spatial import distance

import gunwale
from gunwale import ops

BIG = 2**60
OF_ANY_WIDTH = [metric for metric in gunwale.METRICS if metric != "haversine"]
BOOLEAN = ("dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
OF_DIFFERENCES = [
    *[(metric, None) for metric in ("euclidean", "sqeuclidean", "cityblock", "chebyshev")],
    *[(metric, None) for metric in ("hamming", "canberra", "braycurtis")],
    ("minkowski", 3),
    ("minkowski", 0.5),
]


def test_p_alone_selects_minkowski():
    x, y = [[0, 0]], [[3, 4]]
    assert gunwale.cdist(x, y, p=1).item() == gunwale.pdist(x + y, p=1).item() == 7
    assert gunwale.knn(x, y, 1, p=1).distances.item() == 7
    assert gunwale.Index(y, p=np.inf).knn(x, 1).distances.item() == 4
    assert gunwale.radius_neighbors(x, y, 6, p=1).indices.size == 0
    assert gunwale.rank(x, [[3, 4], [6, 0]], [0], p=1).closer.item() == 1
    assert next(gunwale.cdist_tiles(x, y, p=1))[2].item() == 7
    assert gunwale.dask.cdist(np.array(x), np.array(y), p=1).compute().item() == 7
    assert gunwale.dask.knn(np.array(x), np.array(y), 1, p=1).distances.compute().item() == 7
    assert gunwale.cdist(x, y, "cityblock", p=1).item() == 7


@pytest.mark.parametrize(("metric", "p"), [("euclidean", 1), ("cosine", 2), ("hamming", 0)])
def test_p_is_refused_by_a_metric_that_has_no_use_for_it(metric, p, device):
    import torch

    rows = torch.ones(2, 2, device=device)
    for call in (gunwale.cdist, gunwale.cdist, gunwale.dask.cdist):
        given = rows.cpu().numpy() if call is gunwale.dask.cdist else rows
        with pytest.raises(gunwale.InvalidArgument, match=f"p = {p} is for the metric minkowski"):
            call(given, given, metric, p=p)


def test_an_index_does_not_round_wider_queries(device):
    index = gunwale.Index(np.array([[100], [101]], "float32"), device=device)
    query = np.array([[100.5000001]])
    assert index.knn(query, 1).indices.item() == 1
    assert index.radius_neighbors(query, 0.5).indices.tolist() == [1]
    assert index.rank(query, [0]).closer.item() == 1
    assert index.knn(np.array([[2**24 + 1]], "int32"), 1).distances.item() == 2**24 - 100


@pytest.mark.parametrize("metric", OF_ANY_WIDTH)
@pytest.mark.parametrize("dtype", ["float64", "int64", "complex64"])
def test_an_index_finds_what_knn_does_for_queries_of_any_type(metric, dtype, rng, device):
    if dtype == "complex64" and metric in ("jensenshannon", "mahalanobis", *BOOLEAN):
        return
    base, queries = rng.random((60, 5), "float32") * 9, (rng.random((7, 5)) * 9 + 1).astype(dtype)
    wide = base.astype("float64")
    fixed = {
        "seuclidean": {"V": wide.var(0, ddof=1)},
        "mahalanobis": {"VI": np.linalg.inv(np.cov(wide.T))},
    }.get(metric, {})
    expected = gunwale.knn(queries, base, 4, metric=metric, device=device, **fixed)
    index = gunwale.Index(base, metric, device=device)
    base[:] = 0
    for found in (index.knn(queries, 4), pickle.loads(pickle.dumps(index)).knn(queries, 4)):
        np.testing.assert_array_equal(found.indices, expected.indices)
        np.testing.assert_allclose(found.distances, expected.distances, rtol=1e-12)


@pytest.mark.parametrize(("metric", "p"), OF_DIFFERENCES)
def test_integers_beyond_float64_keep_every_digit(metric, p, rng, device):
    offsets = np.array([BIG, -BIG, 2**63 - 10, -(2**63), 5])
    x, y = (rng.integers(9, size=(rows, 5)) + offsets for rows in (4, 9))
    y[0] = -(y[0] // 2)
    for w in (None, [1, 2, 0, 3, 0.5]):
        options = {"metric": metric, "p": p, "w": w, "device": device}
        expected = exact.cdist(x, y, metric, p, w)
        np.testing.assert_allclose(gunwale.cdist(x, y, **options), expected, rtol=2e-12)
        for found in (gunwale.knn(x, y, 9, **options), gunwale.Index(y, **options).knn(x, 9)):
            np.testing.assert_allclose(found.distances, np.sort(expected), rtol=2e-12)


@pytest.mark.parametrize(
    "form",
    [
        np.array,
        list,
        lambda rows: np.array(rows, "uint64"),
        lambda rows: np.array(rows, object),
        lambda rows: pd.DataFrame(rows).astype({1: float}),
        lambda rows: [[first, float(second)] for first, second in rows],
    ],
)
def test_large_integers_arrive_whole_in_any_form(form):
    assert gunwale.pdist(form([[BIG, 0], [BIG + 1, 0]]), "hamming").item() == 0.5
    assert gunwale.cdist(form([[BIG + 1, 0]]), [[float(BIG), 0.0]]).item() == 1
    assert gunwale.Index([[float(BIG), 0.0]]).knn(form([[BIG + 1, 0]]), 1).distances.item() == 1


@pytest.mark.parametrize(
    ("rows", "metric"),
    [
        *[
            ([[BIG, BIG + 1], [BIG + 3, 1], [5, 1]], metric)
            for metric in ("correlation", "seuclidean")
        ],
        (np.array([[2**63 + 1], [2**63]], "uint64"), "hamming"),
        ([[BIG + 1, 0.5], [BIG, 0.5]], "hamming"),
        ([[2**70 + 1], [2**70]], "hamming"),
    ],
)
def test_integers_that_would_be_rounded_are_refused(rows, metric):
    with pytest.raises(gunwale.Unsupported, match="to float64 to accept the rounding"):
        gunwale.pdist(rows, metric)


def test_jax_is_not_handed_a_result_that_it_would_narrow():
    jax = pytest.importorskip("jax")
    rows = jax.device_put(np.array([[0, 0], [3, 4]], "float32"), jax.devices("cpu")[0])
    assert gunwale.knn(rows, None, 1).indices.tolist() == [[1], [0]]
    with pytest.raises(gunwale.Unsupported, match="jax_enable_x64"):
        gunwale.cdist(rows, rows, dtype="float64")
    with pytest.raises(gunwale.Unsupported, match="jax_enable_x64"):
        ops.sum(jax.device_put(np.full(4, 2**30, "int32"), rows.device))
    with jax.enable_x64(True):
        assert gunwale.cdist(rows, rows, dtype="float64").dtype == "float64"


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
@pytest.mark.parametrize("scales", [(1e160, 1), (1e-170, 1e300), (4e307, 1e-300)])
def test_estimates_hold_at_any_scale(metric, scales, device):
    rows = np.array([[1, 3], [2, -1], [4, 2], [-4, 0.5]])
    expected = distance.pdist(rows, metric)
    scaled = rows * scales
    np.testing.assert_allclose(gunwale.pdist(scaled, metric, device=device), expected, rtol=1e-12)
    found = gunwale.dask.cdist(scaled[:2], scaled[2:], metric, device=device).compute()
    np.testing.assert_allclose(found, distance.squareform(expected)[:2, 2:], rtol=1e-12)


@pytest.mark.parametrize(
    ("metric", "p"),
    [
        *OF_DIFFERENCES,
        ("minkowski", 70),
        ("jaccard", None),
        ("cosine", None),
        ("correlation", None),
    ],
)
def test_no_intermediate_leaves_float64_before_the_distance(metric, p, rng, device):
    sizes = (1e-305, 1e-160, 1, 1e160, 1.7e308)
    for size, weight in itertools.product(sizes, sizes):
        rows, w = rng.uniform(-1, 1, (4, 12)) * size, rng.uniform(0.5, 1, 12) * weight
        rows[0, :3], w[3] = 0, 0
        expected = exact.cdist(rows[:2], rows[2:], metric, p, w)
        found = gunwale.cdist(rows[:2], rows[2:], metric, p=p, w=w, device=device)
        np.testing.assert_allclose(found, expected, 4e-12, 1e-308, err_msg=f"{size} {weight}")


def test_given_variances_and_zero_weights_hold_at_any_scale(device):
    rows = [[0.0, 1e300, 1e-300], [1e-150, -1e300, 2e-300]]
    found = gunwale.pdist(rows, "seuclidean", V=[4e-310, 1e308, 1], device=device)
    np.testing.assert_allclose(found, 2e146, rtol=1e-12)
    found = gunwale.pdist([[1e300, 1e-300, 0], [0, 1, 1]], "cosine", w=[0, 1, 1], device=device)
    np.testing.assert_allclose(found, 1 - 0.5**0.5, rtol=1e-12)


@pytest.mark.parametrize("metric", ["cosine", "correlation", "jensenshannon"])
@pytest.mark.parametrize(("queries", "features"), [(3, 4), (3, 24), (100, 27)])
def test_searches_rank_rows_before_they_are_rounded(metric, queries, features, rng, any_device):
    # So near one direction that float32 unit rows tell few of them apart.
    direction = rng.random(features, "float32") + 1
    rows = direction + rng.integers(-8, 9, (queries + 1100, features)).astype("float32") * 2**-22
    x, y = rows[:queries], rows[queries:]
    expected = gunwale.knn(x.astype("float64"), y.astype("float64"), 6, metric=metric)
    reference = exact.cdist(x[:1], y[expected.indices[0]], metric)
    np.testing.assert_allclose(expected.distances[:1], reference, rtol=1e-7)
    keys = gunwale.cdist(x.astype("float64"), y.astype("float64"), metric)

    index = gunwale.Index(y, metric, device=any_device)
    for found in (gunwale.knn(x, y, 6, metric=metric, device=any_device), index.knn(x, 6)):
        np.testing.assert_allclose(
            np.take_along_axis(keys, found.indices, 1), expected.distances, rtol=1e-6
        )
    radius = np.quantile(keys, 0.01) * 1.00001
    counts = np.diff(index.radius_neighbors(x, radius).offsets)
    np.testing.assert_array_equal(counts, (keys <= radius).sum(1))
    closer = index.rank(x, np.zeros(queries, int)).closer
    assert ((keys < keys[:, :1] * (1 - 1e-6)).sum(1) <= closer).all()
    assert (closer < (keys < keys[:, :1] * (1 + 1e-6)).sum(1)).all()


@pytest.mark.parametrize("metric", ["cosine", "correlation", "jensenshannon"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_multiples_of_a_row_tie(metric, dtype, rng, device):
    base = (np.arange(50, 0, -1)[:, None] * rng.integers(1, 99, 11)).astype(dtype)
    found = gunwale.knn(base[7:8], base, 50, metric=metric, device=device)
    assert found.indices.tolist() == [list(range(50))] and not found.distances.any()


@pytest.mark.parametrize("metric", OF_ANY_WIDTH)
@pytest.mark.parametrize("features", [5, 70])
def test_distances_are_symmetric_to_the_bit(metric, features, rng, any_device):
    for dtype in ["float32"] if any_device == "vulkan" else ["float32", "float64"]:
        rows = rng.random((2 * features, features)).astype(dtype)
        found = gunwale.cdist(rows, rows, metric, device=any_device)
        np.testing.assert_array_equal(found, found.T)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128"])
def test_an_elements_place_does_not_change_its_result(dtype, rng, device):
    values = rng.normal(size=(2, 6)) + (1j * rng.normal(size=(2, 6)) if "complex" in dtype else 0)
    values[:, 0] = 0.1 + 0.1j if "complex" in dtype else 0.1
    alpha = 0.3 + 0.7j if "complex" in dtype else 0.3
    calls = [ops.mul, ops.div, lambda a, b: ops.add(a, b, alpha=alpha)]
    calls += [lambda a, b, op=op: op(a) for op in (ops.exp, ops.log, ops.sqrt, ops.abs, ops.sgn)]
    for (first, second), count, call in itertools.product(values.T, (5, 67), calls):
        a, b = (
            gunwale.Tensor(np.full(2 * count, one, dtype)).to(device) for one in (first, second)
        )
        alone = call(a[:1], b[:1]).numpy()
        for part in (slice(count), slice(1, count), slice(None, None, 2)):
            found = call(a[part], b[part]).numpy()
            np.testing.assert_array_equal(found, np.broadcast_to(alone, found.shape))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("metric", sorted(set(OF_ANY_WIDTH) - {"inner_product"}))
@pytest.mark.parametrize("padding", [0, 9])
def test_infinities_zeros_and_zero_weights_give_scipys_values(metric, padding, any_device):
    rows = np.array(list(itertools.product([0, 1, -2, np.inf, -np.inf], [0, 3, np.inf], [0, 5])))
    rows = np.pad(rows, ((0, 0), (0, padding)))
    ones = np.ones(rows.shape[1])
    some = np.r_[0, 2, ones[2:]]
    choices = {
        "seuclidean": [{"V": ones}, {"V": some}],
        "mahalanobis": [{"VI": np.diag(ones)}, {"VI": np.diag(some)}],
        "jensenshannon": [{}],
    }.get(metric, [{}, {"w": some}, {"w": 0 * ones}])
    for options in choices:
        options |= {"p": 3} if metric == "minkowski" else {}
        # SciPy's dice alone would multiply the values, and not their truth.
        truths = rows != 0 if metric in BOOLEAN else rows
        expected = distance.cdist(truths, truths, metric, **options)
        for dtype in ["float32"] if any_device == "vulkan" else ["float32", "float64"]:
            given = rows.astype(dtype)
            found = gunwale.cdist(given, given, metric, device=any_device, **options)
            agrees = np.isclose(found, expected, 1e-5, 1e-6, equal_nan=True)
            # The two departures that the docs state.
            if metric == "mahalanobis":
                agrees |= ~np.isfinite(found) & ~np.isfinite(expected)
            if metric == "jensenshannon":
                endless = np.isposinf(rows).any(1)
                agrees = np.where(endless[:, None] | endless, ~np.isfinite(found), agrees)
            wrong = np.argwhere(~agrees)
            cases = [(rows[i, :3], rows[j, :3], found[i, j], expected[i, j]) for i, j in wrong]
            assert not cases, f"{len(cases)} under {options}: {cases[:: len(cases) // 5 + 1]}"
