"""gunwale.dask against one process, and on a cluster that loses a worker."""

import os
import signal
import subprocess
import sys
import types
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster, WorkerPlugin

import gunwale
import gunwale.dask


@pytest.fixture(autouse=True)
def in_this_thread():
    # Starting a worker changes this process's environment.
    with dask.config.set(scheduler="synchronous"), mock.patch.dict(os.environ):
        yield


def in_blocks(rows, sizes):
    return None if rows is None else da.from_array(rows, chunks=(sizes, 3))


def assert_same_neighbors(x, y, k, sizes=(11, 7), exact=True, **options):
    lazy = gunwale.dask.knn(
        in_blocks(x, sizes[0]), in_blocks(y, sizes[1]), k, split_every=3, device="cpu", **options
    )
    distances, indices = dask.compute(*lazy)
    expected = gunwale.knn(x, y, k, **options)
    assert lazy.distances.shape == lazy.indices.shape == expected.indices.shape
    assert lazy.distances.dtype == expected.distances.dtype
    np.testing.assert_array_equal(indices, expected.indices, strict=True)
    if exact:
        np.testing.assert_array_equal(distances, expected.distances, strict=True)
    else:
        np.testing.assert_allclose(distances, expected.distances, rtol=1e-12, strict=True)


def with_duplicates(rng, count, dtype="float32"):
    """Each row is there about three times, in blocks of unlike offsets and spreads."""
    rows = rng.random((count // 3, 10)) * rng.uniform(0.1, 10, (count // 3, 1))
    return (rows[rng.integers(len(rows), size=count)] + 5).astype(dtype)


@pytest.mark.parametrize("metric", gunwale.METRICS)
@pytest.mark.parametrize("has_base", [True, False])
def test_knn_is_that_of_one_process(metric, has_base, rng):
    estimates = metric in ("seuclidean", "mahalanobis")
    rows = with_duplicates(rng, 60, "float64" if estimates else "float32")
    rows = np.tanh(rows[:, :2]) if metric == "haversine" else rows
    x, y = (rows[:15], rows[15:]) if has_base else (rows, None)
    p = 3 if metric == "minkowski" else None
    assert_same_neighbors(x, y, 9, (25, 7), exact=not estimates, metric=metric, p=p)


def test_rows_that_round_to_one_distance_keep_their_order():
    base = np.array([[1, 1e-4 * (6 - i)] for i in range(6)], "float32") * np.float32([1, 0.1])
    query = np.zeros((1, 2), "float32")
    expected = gunwale.knn(query, base, 6)
    assert expected.distances.tolist() == [[1] * 6]
    assert expected.indices.tolist() == [[5, 4, 3, 2, 1, 0]]
    assert_same_neighbors(query, base, 6, (1, 2))


@pytest.mark.parametrize("metric", ["cosine", "correlation", "jensenshannon"])
def test_nearly_parallel_float32_rows_keep_their_order(metric, rng):
    """Multiples of one row differ only by their own rounding."""
    base = (rng.random(10) * rng.uniform(1, 9, (40, 1))).astype("float32")
    assert_same_neighbors(rng.random((3, 10), "float32"), base, 40, metric=metric)


@pytest.mark.parametrize(
    ("query_type", "base_type", "dtype"),
    [
        ("float16", "float16", None),
        ("float64", "float32", "float32"),
        ("float32", "float32", "float64"),
        ("uint8", "int16", None),
        ("int32", "uint16", "float16"),
        ("complex64", "float32", None),
        ("float32", "complex128", "float32"),
    ],
)
def test_dtypes(query_type, base_type, dtype, rng):
    x, y = with_duplicates(rng, 12, query_type), with_duplicates(rng, 30, base_type)
    assert_same_neighbors(x, y, 8, metric="cosine", dtype=dtype)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product", "seuclidean", "mahalanobis"])
def test_nan_comes_last_even_from_blocks_smaller_than_k(metric, rng):
    rows = with_duplicates(rng, 18)
    rows[[2, 9, 16], 0] = np.nan
    assert_same_neighbors(rows, None, 17, ((1, 5, 0, 12), None), metric=metric)
    assert_same_neighbors(np.ones((2, 10), "int8"), rows, 18, metric=metric)


def test_given_constants(rng):
    x, y = with_duplicates(rng, 12, "float64"), with_duplicates(rng, 30, "float64")
    factor = rng.normal(size=(4, 10))
    assert_same_neighbors(x, y, 8, metric="cityblock", w=rng.random(10))
    assert_same_neighbors(x, y, 8, metric="seuclidean", V=rng.random(10))
    assert_same_neighbors(x, y, 8, exact=False, metric="mahalanobis", VI=factor.T @ factor)


def test_empty_results(rng):
    rows = with_duplicates(rng, 12)
    assert_same_neighbors(rows[:0], rows, 3)
    assert_same_neighbors(rows, rows[:0], 0)
    assert gunwale.dask.cdist(rows[:0], rows, "seuclidean").compute().shape == (0, 12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "seuclidean", "mahalanobis"])
def test_cdist_stores_to_zarr(metric, rng, tmp_path):
    x, y = with_duplicates(rng, 30, "float64") + 1e6, with_duplicates(rng, 45, "float64") + 1e6
    with dask.config.set({"array.chunk-size": 20 * 20 * 8}):
        lazy = gunwale.dask.cdist(in_blocks(x, (4, 26)), in_blocks(y, 45), metric)
    assert lazy.chunks == ((20, 10), (20, 20, 5))
    lazy.to_zarr(tmp_path / "distances.zarr")
    stored = zarr.open_array(tmp_path / "distances.zarr")[:]
    absolute = 1e-12 if metric == "cosine" else 0
    np.testing.assert_allclose(stored, gunwale.cdist(x, y, metric), 2e-12, absolute, strict=True)


@pytest.mark.parametrize("metric", ["euclidean", "seuclidean", "mahalanobis"])
def test_nothing_runs_until_it_is_computed(metric):
    def unreadable(block):
        raise OSError("read")

    rows = da.zeros((10**9, 4), dtype="float32", chunks=(10**7, 4))
    rows = rows.map_blocks(unreadable, meta=rows._meta)
    assert gunwale.dask.knn(rows, None, 10, metric=metric).indices.shape == (10**9, 10)
    lazy = gunwale.dask.cdist(rows[:6], rows[:9], metric, chunks=(4, 5))
    assert lazy.chunks == ((4, 2), (5, 4))
    with pytest.raises(OSError, match="read"):
        lazy.compute()


ROWS = da.ones((6, 3), chunks=2)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((ROWS, ROWS, 7), {}, "only 6 rows"),
        ((ROWS, None, 6), {}, "only 5 other rows"),
        ((ROWS, ROWS[:, :2], 1), {}, "3 features"),
        ((ROWS[0], ROWS, 1), {}, "must have 2 axes"),
        ((ROWS, ROWS[ROWS[:, 0] > 0], 1), {}, "compute_chunk_sizes"),
        ((ROWS, da.ma.masked_array(ROWS), 1), {}, "must be NumPy arrays"),
        ((ROWS, None, 1), {"metric": "nearest"}, "nearest"),
        ((ROWS, None, 1), {"w": [1, 2]}, "must have shape"),
        ((ROWS, None, 1), {"metric": "mahalanobis", "VI": -np.eye(3)}, "semidefinite"),
        ((ROWS[:3], None, 1), {"metric": "mahalanobis"}, "from 3 rows"),
        ((ROWS, None, 1), {"split_every": 1}, "split_every"),
    ],
)
def test_bad_arguments_raise_at_the_call(arguments, options, message):
    with pytest.raises(gunwale.Error, match=message):
        gunwale.dask.knn(*arguments, **options)


def test_a_singular_covariance_raises_when_computed():
    with pytest.raises(gunwale.InvalidArgument, match="singular"):
        gunwale.dask.cdist(ROWS, ROWS, "mahalanobis").compute()


@pytest.mark.large
def test_knn_survives_a_killed_worker(rng, tmp_path):
    record = tmp_path / "killed"

    class KillMidway(WorkerPlugin):
        """Ends worker 0 once, without warning, when it has finished ten tasks of the search."""

        def setup(self, worker):
            self.name_of_worker, self.finished = worker.name, 0

        def transition(self, key, start, finish, **details):
            self.finished += start == "executing" and "gunwale" in str(key)
            if self.name_of_worker == 0 and self.finished == 10 and not record.exists():
                record.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)

    rows = with_duplicates(rng, 1200)
    with (
        dask.config.set(scheduler=None),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path),
        ) as cluster,
        Client(cluster) as client,
    ):
        before = set(client.run(os.getpid).values())
        client.register_plugin(KillMidway())
        lazy = gunwale.dask.knn(in_blocks(rows, 120), None, 10, split_every=3, device="cpu")
        distances, indices = dask.compute(*lazy)
        assert int(record.read_text()) in before - set(client.run(os.getpid).values())
        with pytest.raises(gunwale.OutOfMemory) as caught:
            gunwale.dask.cdist(rows, rows, limits={"max_elements": 12_000}).compute()
        assert caught.value.limit == "max_elements"
    expected = gunwale.knn(rows, None, 10)
    np.testing.assert_array_equal(indices, expected.indices)
    np.testing.assert_array_equal(distances, expected.distances)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "seuclidean"])
@pytest.mark.parametrize("size", [9, 200])
def test_duplicates_are_those_of_one_process(metric, size, rng):
    rows = rng.random((70, 3))
    radius = np.quantile(gunwale.pdist(rows, metric), 0.02)
    lazy = gunwale.dask.duplicates(in_blocks(rows, size), radius, metric=metric)
    np.testing.assert_array_equal(lazy.compute(), gunwale.duplicates(rows, radius, metric=metric))
    assert gunwale.dask.duplicates(rows[:0], 1).compute().shape == (0,)


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
@pytest.mark.parametrize(
    "how",
    [{}, {"metric": "cosine", "init": "random"}, {"init": np.arange(12.0).reshape(4, 3) * 99}],
    ids=["seeded", "spherical", "empty clusters"],
)
def test_kmeans_has_the_bits_of_one_process(dtype, how, rng):
    rows, weights = (rng.random((150, 3)) * 50 + 1).astype(dtype), rng.random(150)
    how = {"max_iter": 5, "weights": weights, "device": "cpu", **how}
    found = gunwale.dask.kmeans(in_blocks(rows, 47), 4, **how)
    np.testing.assert_equal(dask.compute(*found), tuple(gunwale.kmeans(rows, 4, **how)))


def test_groups_and_clusters_on_several_workers(rng):
    rows = rng.random((300, 3))
    with (
        LocalCluster(n_workers=2, processes=False, dashboard_address=None) as cluster,
        Client(cluster) as client,
        dask.config.set(scheduler=client),
    ):
        blocks = in_blocks(rows, 80).persist()
        groups = gunwale.dask.duplicates(blocks, 0.08).compute()
        labels = gunwale.dask.kmeans(blocks, 3, max_iter=2).labels.compute()
        with pytest.raises(gunwale.InvalidArgument, match="row 7 has a NaN"):
            gunwale.dask.kmeans(in_blocks(np.insert(rows, 7, np.nan, 0), 80), 3)
    np.testing.assert_array_equal(groups, gunwale.duplicates(rows, 0.08))
    np.testing.assert_array_equal(labels, gunwale.kmeans(rows, 3, max_iter=2).labels)


def test_each_worker_sees_one_gpu(monkeypatch, tmp_path):
    names = ("cpu", "cuda:0", "cuda:2", "vulkan:0")
    found = [types.SimpleNamespace(device=name) for name in names]
    monkeypatch.setattr("gunwale.dask._cluster.devices", lambda: found)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,6,5")
    with gunwale.dask.local_cluster(local_directory=str(tmp_path)) as cluster:
        with Client(cluster, set_as_default=False) as client:
            client.wait_for_workers(2)
            seen = client.run(os.getenv, "CUDA_VISIBLE_DEVICES")
        assert sorted(seen.values()) == ["5", "7"]
        assert all(address.startswith("tcp://127.0.0.1:") for address in seen)


def test_auto_passes_over_a_vulkan_gpu(monkeypatch):
    parse = gunwale._scalars.device_of
    monkeypatch.setattr(
        "gunwale._scalars.device_of", lambda name: parse("vulkan" if name == "auto" else name)
    )
    rows = da.from_array(np.array([[0.0], [1.0], [3.0]]), chunks=2)
    assert gunwale.dask.knn(rows, None, 1).indices.compute().tolist() == [[1], [0], [1]]
    assert gunwale.dask.cdist(rows, rows).compute()[0].tolist() == [0, 1, 3]


UNDER_THE_PLANNER = """
import dask
dask.config.set({"array.query-planning": True})
import dask.array as da, numpy as np, gunwale, gunwale.dask

rows = np.random.default_rng(0).random((40, 3))
blocks = da.from_array(rows, chunks=(7, 2))
assert hasattr(blocks, "expr")
for options in ({}, {"metric": "seuclidean"}, {"metric": "mahalanobis", "VI": np.eye(3)}):
    found = gunwale.dask.cdist(blocks, rows[:9], **options).compute()
    np.testing.assert_allclose(found, gunwale.cdist(rows, rows[:9], **options), 1e-12)
    found = dask.compute(*gunwale.dask.knn(blocks, None, 9, split_every=2, **options))
    np.testing.assert_allclose(found, gunwale.knn(rows, None, 9, **options), 1e-12)
assert all(gunwale.dask.duplicates(blocks, 0.2).compute() == gunwale.duplicates(rows, 0.2))
assert all(gunwale.dask.kmeans(blocks, 3).labels.compute() == gunwale.kmeans(rows, 3).labels)
"""


def test_the_planner_of_array_expressions():
    run = subprocess.run([sys.executable, "-c", UNDER_THE_PLANNER], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
