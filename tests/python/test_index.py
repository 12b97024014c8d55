"""An Index through Python: ids, changes, filters, budgets and pickles."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance

import gunwale


@pytest.fixture
def rows(rng):
    return rng.normal(size=(3000, 32)).astype("float32")


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours, theirs)


def test_ids_are_never_used_twice(any_device):
    index = gunwale.Index(np.empty((0, 2), "float32"), device=any_device)
    assert index.add([[0, 0], [1, 0]]).tolist() == [0, 1]
    assert index.add([[5, 0]], ids=[40]).tolist() == [40]
    assert index.remove([40, 40, 7, -3]) == 1
    assert index.add([2, 0]) == 41
    assert index.add([[9, 0]], ids=[0]).tolist() == [0]
    assert (len(index), index.ids.tolist(), 40 in index, 41 in index) == (
        3,
        [0, 1, 41],
        False,
        True,
    )
    assert index.get([41, 0, 41]).tolist() == [[2, 0], [9, 0], [2, 0]]
    assert index.get(1).tolist() == [1, 0]
    assert index.remove({0, 1, 41}) == 3
    assert index.add([[1, 1]]).tolist() == [42]


def test_ties_go_to_the_lowest_id_whatever_the_order_of_changes(any_device, rng):
    ids = rng.permutation(2000) * 3
    index = gunwale.Index(np.ones((1500, 16), "float32"), ids=ids[:1500], device=any_device)
    for id in ids[1500:].reshape(-1, 10):
        index.add(np.ones((10, 16), "float32"), id)
    query = np.zeros(16, "float32")
    assert index.knn(query, 4).indices.tolist() == [0, 3, 6, 9]
    assert_array_equal(index.radius_neighbors(query, 4).indices, np.sort(ids))


def test_one_query_has_results_without_its_axis(rows):
    index = gunwale.Index(rows)
    assert_same(index.knn(rows[7], 3), (part[0] for part in index.knn(rows[7:8], 3)))
    assert index.radius_neighbors(rows[7], 0).indices.tolist() == [7]
    assert index.rank(rows[7], 7).closer.shape == ()
    assert index.rank(rows[7], [7, 8]).closer.tolist()[0] == 0


@pytest.mark.parametrize(
    ("rows", "ids", "error", "words"),
    [
        ([[0.1, 0]], None, gunwale.InvalidArgument, "would round these float64 rows"),
        ([[2**24 + 1, 0]], None, gunwale.InvalidArgument, "would round these int64 rows"),
        ([[1j, 0]], None, gunwale.InvalidArgument, "would round"),
        ([[1, 2, 3]], None, gunwale.InvalidArgument, "n x 2"),
        ([[1, 2]], [-1], gunwale.InvalidArgument, "ids run from 0"),
        ([[1, 2]], [2**63 - 1], gunwale.InvalidArgument, "ids run from 0"),
        ([[1, 2], [3, 4]], [0, 0], gunwale.InvalidArgument, "more than once"),
        ([[1, 2]], [3, 4], gunwale.InvalidArgument, "1 rows but 2 ids"),
        ([[1, 2]], [0.5], gunwale.InvalidArgument, "integers"),
        ([[1, 2], [0.1, 0]], [0, 1], gunwale.InvalidArgument, "would round"),
    ],
)
def test_a_refused_change_leaves_no_trace(rows, ids, error, words):
    index = gunwale.Index(np.array([[7, 8]], "float32"))
    with pytest.raises(error, match=words):
        index.add(rows, ids)
    assert index.get(index.ids).tolist() == [[7, 8]]
    assert index.add([[0, 0]]).tolist() == [1]


def test_unknown_ids(rows):
    index = gunwale.Index(rows)
    index.remove([5])
    for call in (
        lambda: index.get([5]),
        lambda: index.rank(rows[:1], [5]),
        lambda: index.labels([5]),
    ):
        with pytest.raises(gunwale.OutOfRange, match="5"):
            call()
    assert index.knn(rows[6], 1, exclude=([0, 2], [5, 6])).indices != 6
    with pytest.raises(gunwale.OutOfRange, match="3000"):
        index.knn(rows[6], 1, exclude=([0, 1], [3000]))
    with pytest.raises(gunwale.InvalidArgument, match="integers"):
        index.knn(rows[6], 1, only=np.ones(3000, bool))


@pytest.mark.parametrize(("metric", "worst"), [("euclidean", np.inf), ("inner_product", -np.inf)])
def test_a_short_list_is_padded(metric, worst, rows, any_device):
    index = gunwale.Index(rows, metric, device=any_device)
    found = index.knn(rows[:2], 4, only=[9, 10**6, 1, 9], exclude=([0, 0, 1], [9]))
    assert np.sort(found.indices).tolist() == [[-1, -1, 1, 9], [-1, -1, -1, 1]]
    assert_array_equal(found.distances[:, 2:], worst)
    assert index.knn(rows[0], 2, only=[]).indices.tolist() == [-1, -1]
    with pytest.raises(gunwale.InvalidArgument, match="only 3000 rows"):
        index.knn(rows[0], 3001)


def test_a_target_need_not_be_among_the_rows_that_count(any_device):
    index = gunwale.Index(np.arange(10, dtype="float32")[:, None], device=any_device)
    query = np.zeros((1, 1), "float32")
    assert index.rank(query, [[5, 6]], only=[1, 2, 6, 8]).closer.tolist() == [[2, 2]]
    assert index.rank(query, [5], only=[]).closer.tolist() == [0]


def test_a_selection_follows_the_changes(rows, any_device):
    index = gunwale.Index(rows[:2000], device=any_device)
    even = index.select(np.arange(0, 3000, 2))
    assert index.knn(rows[2500], 1, only=even).indices != 2500
    index.add(rows[2000:])
    assert index.knn(rows[2500], 1, only=even).indices == 2500
    index.add(rows[2500], ids=[4])
    assert index.knn(rows[2500], 2, only=even).indices.tolist() == [4, 2500]
    index.remove([4])
    assert index.knn(rows[2500], 1, only=even).indices == 2500


def test_tensors_come_back_as_tensors(device):
    rows = torch.rand(500, 16, device=device)
    index = gunwale.Index(rows[:0])
    ids = index.add(rows, torch.arange(500, device=device) * 2)
    assert ids.device == rows.device
    assert torch.equal(index.get(ids[7:9]), rows[7:9])
    assert torch.equal(index.knn(rows[:9], 1, only=ids[:9]).indices[:, 0], ids[:9])
    assert index.remove(ids[:3]) == 3


@pytest.mark.parametrize("resident", [0, 100_000, 250_000, "1GiB"])
def test_resident_bounds_what_is_held(resident, rows, any_device):
    def held():
        return gunwale.memory_stats(any_device).current_bytes - before

    before = gunwale.memory_stats(any_device).current_bytes
    index = gunwale.Index(rows[:1000], device=any_device, resident=resident)
    for part in np.split(rows[1000:], 100):
        index.add(part)
    most = rows.nbytes * 1.25 + 48 * len(rows) if resident == "1GiB" else resident + 10 * len(rows)
    assert held() <= most
    assert_same(index.knn(rows[:20], 5), gunwale.knn(rows[:20], rows, 5, device=any_device))
    index.remove(np.arange(100, 3000))
    assert held() <= rows.nbytes / 10


def test_estimates_are_fixed_when_it_is_made(rng, tmp_path):
    first, later = rng.normal(size=(50, 20)), rng.normal(size=(400, 20)) * np.arange(1, 21)
    fixed = {
        "seuclidean": {"V": first.var(0, ddof=1)},
        "mahalanobis": {"VI": np.linalg.inv(np.cov(first.T))},
    }
    for metric, given in fixed.items():
        expected = np.sort(distance.cdist(first[:3], later, metric, **given))[:, :4]
        with pytest.raises(gunwale.InvalidArgument, match="no rows to estimate V"):
            gunwale.Index(first[:0], metric)
        for index in (gunwale.Index(first, metric), gunwale.Index(first[:0], metric, **given)):
            index.remove(index.ids)
            index.add(later)
            index.save(tmp_path)
            for same in (index, copy.deepcopy(index), gunwale.Index.open(tmp_path)):
                assert_allclose(same.knn(first[:3], 4).distances, expected, rtol=1e-10)


def test_a_pickle_keeps_the_ids_that_are_used_up(rows):
    index = gunwale.Index(rows, "cosine", ids=np.arange(3000)[::-1], resident=200_000)
    index.remove([2999, 4])
    twin = pickle.loads(pickle.dumps(index))
    assert_same(twin.knn(rows[:5], 3), index.knn(rows[:5], 3))
    assert twin.add(rows[0]) == 3000
    assert len(index) == 2998


def test_a_callback_cannot_change_an_index_in_the_middle_of_a_change(rows):
    index = gunwale.Index(rows[:0])
    with pytest.raises(gunwale.InvalidArgument, match="in the middle of a change"):
        index.add(rows, progress=lambda *_: index.remove([0]))
    assert len(index) == 0


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
@pytest.mark.parametrize("width", [1, 13, 72])
def test_packed_bits(metric, width, rng, any_device):
    x, y = (rng.integers(256, size=(count, width), dtype="uint8") for count in (40, 600))
    x[0] = y[0] = 0
    expected = distance.cdist(np.unpackbits(x, 1) > 0, np.unpackbits(y, 1) > 0, metric)
    how = {"metric": metric, "packed": True, "device": any_device}
    assert_allclose(gunwale.cdist(x, y, **how), expected, rtol=1e-6)
    order = np.argsort(expected, kind="stable")[:, :7]
    index = gunwale.Index(np.asfortranarray(y), **how)
    for count in (1, 40):
        assert_array_equal(
            gunwale.knn(x[:count], np.asfortranarray(y), 7, **how).indices, order[:count]
        )
        assert_array_equal(index.knn(x[:count], 7).indices, order[:count])
        assert_array_equal(
            index.radius_neighbors(x[:count], 0.5).indices, np.nonzero(expected[:count] <= 0.5)[1]
        )
        assert_array_equal(
            index.rank(x[:count], [9] * count).closer, (expected < expected[:, 9:10]).sum(1)[:count]
        )


@pytest.mark.parametrize(
    ("dtype", "how"),
    [("int8", {"metric": "hamming"}), ("uint8", {}), ("uint8", {"metric": "hamming", "w": [1, 1]})],
)
def test_packed_is_for_bytes_of_bits_alone(dtype, how):
    with pytest.raises(gunwale.InvalidArgument, match="packed bits"):
        gunwale.pdist(np.ones((2, 2), dtype), packed=True, **how)
