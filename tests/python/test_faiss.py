"""gunwale.faiss beside FAISS itself, and under the libraries that use FAISS."""

import importlib.util
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies
from numpy.testing import assert_allclose, assert_array_equal

import gunwale
import gunwale.faiss as ours

RNG = np.random.default_rng(0)
ROWS, QUERIES = RNG.random((300, 24), "float32"), RNG.random((7, 24), "float32")
IDS = RNG.permutation(300) * 7 - 500
METRICS = ["INNER_PRODUCT", "L2", "L1", "Linf", "Lp", "Canberra", "BrayCurtis"]


@pytest.fixture
def theirs():
    return pytest.importorskip("faiss")


def assert_agree(found, expected):
    for mine, other in zip(found, expected, strict=True):
        assert mine.dtype == other.dtype
        assert_allclose(mine, other, rtol=2e-5)


def filled(faiss, metric="L2", mapped=False):
    index = faiss.IndexFlat(24, getattr(faiss, f"METRIC_{metric}"))
    if metric == "Lp":
        index.metric_arg = 3
    if not mapped:
        index.add(ROWS)
        return index
    index = faiss.IndexIDMap2(index)
    index.metric_arg = index.index.metric_arg
    index.add_with_ids(ROWS, IDS)
    return index


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("metric", METRICS)
def test_searches_removals_and_files(metric, mapped, theirs, tmp_path):
    results = []
    for faiss in (ours, theirs):
        index = filled(faiss, metric, mapped)
        assert index.remove_ids(np.array([3, 4, 200, 11, 10**6])) == (3 if mapped else 4)
        assert index.remove_ids(faiss.IDSelectorRange(20, 40)) > 0
        faiss.write_index(index, str(tmp_path / faiss.__name__))
        results.append((*index.search(QUERIES, 5), *index.search(QUERIES[:1], 400)))
        results[-1] += (index.reconstruct(int(results[-1][1][0, 0])),)
    assert_agree(*results)
    assert (tmp_path / ours.__name__).read_bytes() == (tmp_path / "faiss").read_bytes()
    assert_agree(ours.read_index(tmp_path / "faiss").search(QUERIES, 5), results[1][:2])
    assert_agree(
        theirs.read_index(str(tmp_path / ours.__name__)).search(QUERIES, 5), results[0][:2]
    )


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize(("metric", "radius"), [("L2", 2.5), ("INNER_PRODUCT", 7.5)])
def test_ranges_and_selectors(metric, radius, mapped, theirs):
    results = []
    for faiss in (ours, theirs):
        index = filled(faiss, metric, mapped)
        parts = faiss.IDSelectorBatch(np.arange(0, 900, 3)), faiss.IDSelectorRange(100, 200)
        outside = faiss.IDSelectorNot(parts[1])
        params = faiss.SearchParameters(sel=faiss.IDSelectorAnd(parts[0], outside))
        first = index.search(QUERIES, 90, params=params)
        index.remove_ids(np.arange(60))
        results.append(
            (
                *first,
                *index.search(QUERIES, 3, params=params),
                *index.range_search(QUERIES, radius),
                *index.range_search(QUERIES, radius, params=params),
            )
        )
    assert len(results[0][-1]) > 0
    assert_agree(*results)


def test_a_range_is_strict():
    index = ours.IndexFlatL2(1)
    index.add([[0], [1], [2]])
    assert index.range_search([[0]], 4)[2].tolist() == [0, 1]
    assert index.range_search([[0]], -1)[0].tolist() == [0, 0]


def test_bits(theirs):
    rows, results = RNG.integers(256, size=(200, 9), dtype="uint8"), []
    for faiss in (ours, theirs):
        index = faiss.IndexBinaryIDMap(faiss.IndexBinaryFlat(72))
        index.add_with_ids(rows, np.arange(200) + 9)
        limits, distances, ids = index.range_search(rows[:3], 30)
        results.append(
            (
                index.search(rows[:3], 210)[0],
                limits,
                distances.astype(int),
                ids,
                faiss.serialize_index_binary(index),
            )
        )
    assert_agree(*results)
    assert_array_equal(
        ours.deserialize_index_binary(results[1][-1]).search(rows[:3], 210)[0], results[1][0]
    )


def test_functions(theirs):
    results = []
    for faiss in (ours, theirs):
        unit = np.vstack([ROWS[:5], np.zeros(24, "float32")])
        faiss.normalize_L2(unit)
        results.append(
            (
                unit,
                *faiss.knn(QUERIES, ROWS[:4], 6),
                *faiss.knn(QUERIES, ROWS, 3, faiss.METRIC_INNER_PRODUCT),
                faiss.pairwise_distances(QUERIES, ROWS, faiss.METRIC_L1),
            )
        )
    assert_agree(*results)


@pytest.mark.parametrize(
    "copy", [ours.clone_index, lambda index: pickle.loads(pickle.dumps(index))]
)
def test_copies_and_merges_share_nothing(copy):
    index = filled(ours, mapped=True)
    index.search(QUERIES, 1, params=ours.SearchParameters(sel=ours.IDSelectorAll()))
    twin = copy(index)
    index.merge_from(twin, 10_000)
    assert (index.ntotal, twin.ntotal) == (600, 0)
    assert_array_equal(ours.vector_to_array(index.id_map), [*IDS, *IDS + 10_000])
    assert index.search(ROWS[5:6], 2)[1].tolist() == [[IDS[5], IDS[5] + 10_000]]


def test_tensors_and_devices(device):
    index = filled(ours)
    expected = index.search(QUERIES, 3)
    if device == "cuda":
        index = ours.index_cpu_to_gpu(ours.StandardGpuResources(), 0, index)
    index.add(torch.ones(1, 24, device=device) * 9)
    found = index.search(torch.tensor(QUERIES, device=device), 3)
    assert found[1].device.type == device
    assert_agree([part.cpu().numpy() for part in found], expected)
    assert ours.index_gpu_to_cpu(index).ntotal == 301


def test_an_approximate_index_is_refused_by_name(theirs):
    saved = theirs.serialize_index(theirs.IndexHNSWFlat(4, 8))
    for name, make in {
        "IndexIVFFlat": lambda: ours.IndexIVFFlat(ours.IndexFlatL2(4), 4, 10),
        "IVF100,Flat": lambda: ours.index_factory(4, "IVF100,Flat"),
        "IndexHNSW": lambda: ours.deserialize_index(saved),
    }.items():
        with pytest.raises(gunwale.Unsupported, match=f"{name}.* is not a flat index"):
            make()
    assert isinstance(ours.index_factory(4, "IDMap,Flat"), ours.IndexIDMap)


def small_files():
    flat, bits = ours.IndexFlat(2, ours.METRIC_Lp), ours.IndexBinaryIDMap2(ours.IndexBinaryFlat(8))
    flat.metric_arg = 3
    mapped = ours.IndexIDMap(flat)
    mapped.add_with_ids([[1, 2], [3, 4]], [5, 6])
    bits.add_with_ids(np.ones((2, 1), "uint8"), [5, 6])
    return [bytes(ours.serialize_index(index)) for index in (flat, mapped, bits)]


@settings(max_examples=1500, derandomize=True, deadline=None)
@given(
    strategies.sampled_from(small_files()),
    strategies.lists(
        strategies.tuples(
            strategies.integers(0, 130), strategies.binary(max_size=8), strategies.booleans()
        ),
        min_size=1,
        max_size=3,
    ),
)
def test_any_bytes_give_an_index_or_a_clear_error(data, edits):
    for at, new, overwrites in edits:
        data = data[:at] + new + (data[at + len(new) :] if overwrites else b"")
    try:
        index = ours.deserialize_index(data)
    except (gunwale.IoError, gunwale.Unsupported):
        return
    assert index.ntotal * index.d <= 8 * len(data)
    assert ours.deserialize_index(ours.serialize_index(index)).ntotal == index.ntotal


@pytest.mark.large
def test_libraries_that_import_faiss_run_unchanged(tmp_path):
    """In a process of its own, where FAISS itself has not been imported."""
    for library in ("langchain_community", "llama_index", "datasets", "sentence_transformers"):
        if importlib.util.find_spec(library) is None:
            pytest.skip(f"needs {library}")
    script = Path(__file__).with_name("faiss_callers.py")
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_install_does_not_replace_a_faiss_that_is_in_use(theirs):
    with pytest.raises(gunwale.InvalidArgument, match="already been imported"):
        ours.install()


@pytest.mark.parametrize("spherical", [False, True])
def test_kmeans_follows_faiss_from_the_same_centroids(spherical, theirs):
    models = [module.Kmeans(24, 5, niter=50, spherical=spherical) for module in (ours, theirs)]
    objectives = [model.train(ROWS, init_centroids=ROWS[:5].copy()) for model in models]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-5) == models[0].obj[-1]
    assert_agree([models[0].centroids], [models[1].centroids])
    assert_agree(models[0].assign(QUERIES), models[1].assign(QUERIES))
    assert_agree(models[0].index.search(QUERIES, 2), models[1].index.search(QUERIES, 2))


def test_kmeans_takes_tensors_and_names_what_it_lacks():
    once, often = (ours.Kmeans(24, 9, nredo=n, gpu=0).train(torch.tensor(ROWS)) for n in (1, 6))
    assert often < once
    assert ours.Kmeans(24, 9, max_points_per_centroid=1).train(ROWS) == 0
    with pytest.raises(gunwale.Unsupported, match="int_centroids"):
        ours.Kmeans(24, 9, int_centroids=True).train(ROWS)
    with pytest.raises(TypeError, match="nitre"):
        ours.Kmeans(24, 9, nitre=3)
