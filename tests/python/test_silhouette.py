"""gunwale.silhouette against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.datasets import make_blobs
from sklearn.metrics import silhouette_samples

import gunwale

X, LABELS = make_blobs(400, 12, centers=7, cluster_std=4, random_state=0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock", "correlation", "canberra"])
def test_it_matches_scikit_learn(metric, any_device):
    x = X.astype("float32")
    found = gunwale.silhouette(x, LABELS, metric=metric, device=any_device)
    assert found.dtype == np.float32
    expected = silhouette_samples(x.astype("float64"), LABELS, metric=metric)
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    "labels",
    [
        LABELS - 1,
        LABELS.astype("uint64") + 2**63,
        LABELS / 2,
        LABELS > 3,
        [f"topic {label}" for label in LABELS],
        np.r_[np.arange(399), 0],
    ],
    ids=["noise", "huge", "fractions", "flags", "text", "nearly all alone"],
)
def test_labels_are_any_values_that_sort(labels):
    expected = silhouette_samples(X, labels)
    np.testing.assert_allclose(gunwale.silhouette(X, labels), expected, rtol=0, atol=1e-12)


def test_tensors_give_a_tensor(device):
    found = gunwale.silhouette(torch.tensor(X, device=device), torch.tensor(LABELS, device=device))
    assert found.device.type == device
    np.testing.assert_allclose(found.cpu(), silhouette_samples(X, LABELS), rtol=0, atol=1e-12)


def test_memory_is_linear_in_the_rows():
    small, large = (gunwale.plan("silhouette", (n, 64), k=50) for n in (10**5, 10**6))
    assert small.peak_bytes < large.peak_bytes <= 10 * small.peak_bytes
    gunwale.reset_peak_memory()
    before = gunwale.memory_stats().current_bytes
    found = gunwale.silhouette(X, LABELS, memory="128KiB", threads=1)
    assert gunwale.memory_stats().peak_bytes - before <= 2**17 + found.nbytes < 400 * 400 * 8
    np.testing.assert_array_equal(found, gunwale.silhouette(X, LABELS))


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ([0, 0, 0], "at least 2 clusters"),
        ([0, 1, 2], "fewer than the 3 rows"),
        ([0, 1], "3 rows"),
        ([[0], [0], [1]], "shape"),
        ([0, np.nan, np.nan], "NaN"),
        (["a", None, "a"], "cannot be sorted"),
        (None, "labels"),
    ],
)
def test_bad_labels_are_named(labels, words):
    with pytest.raises(gunwale.InvalidArgument, match=words):
        gunwale.silhouette(X[:3], labels)
