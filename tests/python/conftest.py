"""Fixtures that run a test on each device, and on both paths of gunwale.torch."""

import numpy as np
import pytest
import torch

import gunwale


def require_cuda():
    if not torch.cuda.is_available() or "cuda:0" not in map(str, gunwale.devices()):
        pytest.skip("needs a GPU, and builds of Gunwale and PyTorch with CUDA")


@pytest.fixture(params=["cpu", "cuda"], scope="session")
def device(request):
    if request.param == "cuda":
        require_cuda()
    return request.param


@pytest.fixture(params=["cpu", "cuda", "vulkan"])
def any_device(request):
    """For float32 work, which Vulkan takes too."""
    if not any(str(found).startswith(request.param) for found in gunwale.devices()):
        pytest.skip(f"needs a {request.param} device")
    return request.param


@pytest.fixture(params=["cuda"])
def gpu(request):
    require_cuda()
    return request.param


@pytest.fixture(params=[True, False], ids=["native", "tiled"])
def native(request):
    return request.param


@pytest.fixture
def guarded(native):
    with gunwale.torch.guard(native=native):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)
