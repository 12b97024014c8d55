"""The searches, on their own and through an Index."""

import functools

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.spatial import distance

import gunwale


@pytest.fixture
def queries(rng):
    return rng.random((11, 5))


@pytest.fixture
def base(rng):
    return rng.random((60, 5))


@pytest.fixture(params=["function", "index"])
def search(request, base, device):
    """search(name)(queries, ...) runs that op against `base` under the cityblock metric."""
    if request.param == "index":
        return functools.partial(getattr, gunwale.Index(base, "cityblock", device=device))
    return lambda name: (
        lambda queries, *args, **keywords: getattr(gunwale, name)(
            queries, base, *args, metric="cityblock", device=device, **keywords
        )
    )


@pytest.fixture
def matrix(queries, base):
    return distance.cdist(queries, base, "cityblock")


def test_knn(search, queries, matrix):
    distances, indices = search("knn")(queries, np.int32(4))
    np.testing.assert_array_equal(indices, matrix.argsort(1)[:, :4], strict=True)
    np.testing.assert_allclose(distances, np.sort(matrix, 1)[:, :4], rtol=1e-12)


def test_results_follow_the_queries(search, queries, matrix, device):
    found = search("knn")(torch.tensor(queries, device=device), k=2, dtype=torch.float32)
    assert (found.distances.device.type, found.distances.dtype) == (device, torch.float32)
    assert found.indices.tolist() == matrix.argsort(1)[:, :2].tolist()


@pytest.mark.parametrize("form", ["pair", "sparse"])
def test_exclusions(form, search, queries, matrix):
    skipped = scipy.sparse.csr_array(matrix < 1.2)
    exclude = skipped.tocoo() if form == "sparse" else (list(skipped.indptr), skipped.indices)
    matrix[skipped.toarray()] = np.inf
    found = search("knn")(queries, 3, exclude=exclude)
    np.testing.assert_array_equal(found.indices, matrix.argsort(1)[:, :3])


def test_excluding_nothing(search, queries, matrix):
    found = search("knn")(queries, 1, exclude=([0] * 12, []))
    np.testing.assert_array_equal(found.indices[:, 0], matrix.argmin(1))


def test_radius_neighbors(search, queries, matrix):
    offsets, indices, distances = search("radius_neighbors")(queries, 1.0)
    graph = scipy.sparse.csr_array((distances, indices, offsets), matrix.shape)
    np.testing.assert_allclose(graph.toarray(), np.where(matrix <= 1, matrix, 0), rtol=1e-12)
    with pytest.raises(gunwale.OutOfMemory) as caught:
        search("radius_neighbors")(queries, 1.0, max_pairs=len(indices) - 1)
    assert caught.value.limit == "max_pairs"


def test_rank(search, queries, matrix):
    targets = np.arange(11, dtype=np.uint16)
    closer, ties = search("rank")(queries, targets)
    np.testing.assert_array_equal(closer, (matrix < matrix[range(11), targets, None]).sum(1))
    assert not ties.any()
    with pytest.raises(IndexError, match="60"):
        search("rank")(queries, [60] * 11)


def test_searching_among_the_queries(base):
    matrix = distance.cdist(base, base) + np.diag(np.full(60, np.inf))
    np.testing.assert_array_equal(gunwale.knn(base, None, 3).indices, matrix.argsort(1)[:, :3])
    pairs = gunwale.radius_neighbors(base, None, 0.5, each_pair_once=True)
    np.testing.assert_array_equal(pairs.indices, np.nonzero(np.triu(matrix <= 0.5))[1])


def test_an_index_owns_its_rows(base):
    index, first = gunwale.Index(base, "l2"), base[:1].copy()
    base[:] = 0
    assert index.knn(first, 1).distances.item() == 0
    assert (len(index), index.features, index.metric, index.device) == (60, 5, "euclidean", "cpu")
    with pytest.raises(TypeError, match="unexpected keyword argument 'p'"):
        index.knn(first, 1, p=3)
