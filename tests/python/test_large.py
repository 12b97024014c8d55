"""The sizes at which other libraries crash or return zeros. Each needs about 20 GiB."""

import pytest
import torch
from recorder import Recorder
from reference import assert_within_bound, distances

import gunwale

pytestmark = pytest.mark.large


@pytest.fixture(autouse=True)
def empty_cache():
    yield
    torch.cuda.empty_cache()


@pytest.mark.parametrize("p", [1, 2])
def test_unchanged_cdist_is_right_past_two_to_the_32(p, native, gpu):
    x, y = torch.rand(21_475, 100, device=gpu), torch.rand(200_000, 100, device=gpu)
    with gunwale.torch.guard(native=native), Recorder() as recorder:
        found = torch.cdist(x, y, p=p)
    assert len(recorder.names_above(2**31 - 1)) == 1, "only the result"
    for row in (0, 10_737, 10_738, 21_473, 21_474):
        assert_within_bound(found[row : row + 1], x[row : row + 1], y, p=p)
    assert found.amin(1).min() > 0


@pytest.mark.parametrize("library", ["gunwale.max_mem", "torch_max_mem"])
def test_a_retried_knn_finishes_under_the_mps_limits(library, device):
    tried = []

    @pytest.importorskip(library).maximize_memory_utilization()
    def knn(x, y, batch_size):
        tried.append(batch_size)
        parts = x.split(batch_size)
        return torch.cat([torch.cdist(part, y).topk(3, largest=False).indices for part in parts])

    x, y = torch.rand(100_000, 100, device=device), torch.rand(200_000, 100, device=device)
    with gunwale.torch.guard(limits="mps"):
        found = knn(x, y, batch_size=len(x))
    assert found.shape == (100_000, 3) and tried[-1] <= 21_474
    for row in (0, 21_474, 99_999):
        expected = distances(x[row : row + 1], y)[0]
        closest = expected.topk(3, largest=False).values
        torch.testing.assert_close(expected[found[row]], closest, rtol=2e-5, atol=0)


def test_pdist_past_two_to_the_30(native, device):
    count = 46_342
    with gunwale.torch.guard(limits="mps", native=native):
        found = torch.pdist(torch.arange(float(count), device=device).unsqueeze(1))
    assert len(found) == 1_073_767_311
    for i in (0, 1, 23_170, count - 3, count - 2):
        start = i * (2 * count - i - 1) // 2
        expected = torch.arange(1.0, count - i, device=device)
        torch.testing.assert_close(
            found[start : start + len(expected)], expected, rtol=1e-5, atol=0
        )
