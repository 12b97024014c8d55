"""The ways from Python to a Vulkan device."""

import numpy as np
import pytest
import torch
from scipy.spatial import distance

import gunwale
from gunwale import ops

pytestmark = pytest.mark.skipif(
    "vulkan:0" not in map(str, gunwale.devices()), reason="needs a Vulkan device"
)

X = np.random.default_rng(0).random((9, 5), dtype=np.float32)


def test_host_arrays_are_copied_in_and_out():
    expected = distance.cdist(X, X[:4])
    found = gunwale.cdist(X, X[:4], device="vulkan")
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    on_torch = gunwale.cdist(torch.from_numpy(X), torch.from_numpy(X[:4]), device="vulkan")
    assert torch.equal(on_torch, torch.from_numpy(found))


def test_float64_is_refused_and_not_sent_to_the_cpu():
    with pytest.raises(gunwale.Unsupported, match="float64 for euclidean on vulkan:0"):
        gunwale.pdist(X.astype(np.float64), device="vulkan")


def test_a_tensor_stays_on_the_device():
    x = gunwale.Tensor(X).to("vulkan")
    for result, expected in [
        (gunwale.pdist(gunwale.Tensor(x)), distance.pdist(X)),
        (ops.add(X[0, 0], x), X + X[0, 0]),
        (ops.to(X, device="vulkan"), X),
    ]:
        assert result.device == "vulkan:0"
        np.testing.assert_allclose(result.numpy(), expected, rtol=1e-5)


def test_its_addresses_never_reach_another_library():
    x = gunwale.Tensor(X).to("vulkan")
    with pytest.raises(BufferError, match="vulkan:0"):
        np.from_dlpack(x)
    with pytest.raises(gunwale.Unsupported, match="vulkan:0"):
        gunwale.cdist(torch.from_numpy(X), x)
