"""Test data, and errors against float64 on sampled rows."""

import torch
from torch import Tensor


def uniform(rows: int, features: int, device: str = "cpu") -> Tensor:
    return torch.rand(rows, features, device=device)


def clustered(rows: int, centres: Tensor) -> Tensor:
    """Each row is a random one of `centres`, plus normal noise of spread 0.01."""
    picked = centres[torch.randint(len(centres), (rows,), device=centres.device)]
    return picked + 0.01 * torch.randn_like(picked)


def sampled_rows(rows: int) -> list[int]:
    """Evenly spread, with the first and the last."""
    return [(rows - 1) * i // 15 for i in range(16)]


def exact_row(row: Tensor, base: Tensor, p: float) -> Tensor:
    distances: Tensor = torch.linalg.vector_norm(base.double() - row.double(), ord=p, dim=1)
    return distances


def relative_error(got: Tensor, want: Tensor) -> float:
    """Infinite if anything is NaN."""
    errors = torch.where(got == want, 0, (got - want).abs() / want)
    return float(errors.nan_to_num(torch.inf).max())


def cdist_error(result: Tensor, x: Tensor, y: Tensor, p: float = 2) -> float:
    return max(relative_error(result[i], exact_row(x[i], y, p)) for i in sampled_rows(len(x)))


def gradient_error(got: Tensor, x: Tensor, y: Tensor, p: float) -> float:
    """Of the summed distances by x, relative to the largest element."""
    rows = sampled_rows(len(x))
    sample = x[rows].detach().double().requires_grad_()
    total = torch.stack([exact_row(row, y.detach(), p) for row in sample]).sum()
    (want,) = torch.autograd.grad(total, sample)
    return float(((got[rows] - want).abs().max() / want.abs().max()).nan_to_num(torch.inf))


def knn_error(result: tuple[Tensor, Tensor], x: Tensor, y: Tensor) -> float:
    """Infinite if a sampled query has other neighbours than a float64 search finds."""
    distances, indices = result
    worst = 0.0
    for i in sampled_rows(len(x)):
        want, order = exact_row(x[i], y, 2).sort(stable=True)
        if not torch.equal(indices[i], order[: indices.shape[1]]):
            return torch.inf
        worst = max(worst, relative_error(distances[i], want[: indices.shape[1]]))
    return worst
