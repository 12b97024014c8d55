"""Test data, and errors against float64 on sampled rows."""

from typing import Any

import torch
from torch import Tensor

import gunwale


class WrongNeighbours(Exception):
    """A search found other neighbours than one in float64 does."""


def uniform(rows: int, features: int, device: str = "cpu") -> Tensor:
    return torch.rand(rows, features, device=device)


def clustered(rows: int, features: int, device: str = "cpu") -> Tensor:
    """Each row is one of the same ten centres in [0, 100), plus normal noise of spread 0.01."""
    centres = torch.rand(10, features, generator=torch.Generator().manual_seed(0)).to(device) * 100
    picked = centres[torch.randint(len(centres), (rows,), device=device)]
    return picked + 0.01 * torch.randn_like(picked)


def sampled_rows(rows: int) -> list[int]:
    """Evenly spread, with the first and the last."""
    return [(rows - 1) * i // 15 for i in range(16)]


def exact_row(row: Tensor, base: Tensor, p: float) -> Tensor:
    distances: Tensor = torch.linalg.vector_norm(base.double() - row.double(), ord=p, dim=1)
    return distances


def relative_error(got: Tensor, want: Tensor) -> float:
    """Infinite if anything is NaN."""
    errors = torch.where(got == want, 0, (got - want).abs() / want.abs())
    return float(errors.nan_to_num(torch.inf, torch.inf).max())


def cdist_error(result: Any, x: Tensor, y: Tensor, p: float = 2) -> float:
    result = torch.as_tensor(result)
    return max(relative_error(result[i], exact_row(x[i], y, p)) for i in sampled_rows(len(x)))


def gradient_error(got: Tensor, x: Tensor, y: Tensor, p: float) -> float:
    """Of the summed distances by x, relative to the largest element."""
    rows = sampled_rows(len(x))
    sample = x[rows].detach().double().requires_grad_()
    total = torch.stack([exact_row(row, y.detach(), p) for row in sample]).sum()
    (want,) = torch.autograd.grad(total, sample)
    return float(((got[rows] - want).abs().max() / want.abs().max()).nan_to_num(torch.inf))


def knn_error(result: Any, x: Tensor, y: Tensor) -> float:
    """Of the distances. A peer may break ties as it likes, but Gunwale takes the lower index."""
    distances, indices = (torch.as_tensor(part).reshape(len(x), -1) for part in result)
    worst, k = 0.0, indices.shape[1]
    for i in sampled_rows(len(x)):
        exact = exact_row(x[i], y, 2)
        want, order = exact.sort(stable=True)
        if not torch.equal(exact[indices[i]], want[:k]) or (
            isinstance(result, gunwale.Neighbors) and not torch.equal(indices[i], order[:k])
        ):
            raise WrongNeighbours(f"query {i} has the wrong neighbours")
        worst = max(worst, relative_error(distances[i], want[:k]))
    return worst


def silhouettes(sums: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    """From the sums of each row's distances to each cluster, none of which has one row."""
    own = sums.gather(1, labels[:, None])[:, 0] / (counts[labels] - 1)
    other = (sums / counts).scatter(1, labels[:, None], torch.inf).amin(1)
    return (other - own) / torch.maximum(own, other)


def silhouette_error(result: Any, x: Tensor, labels: Tensor) -> float:
    """Absolute, since a value is a difference and lies in [-1, 1]."""
    rows, members = sampled_rows(len(x)), torch.nn.functional.one_hot(labels).double()
    sums = torch.stack([exact_row(x[i], x, 2) for i in rows]) @ members
    want = silhouettes(sums, labels[rows], members.sum(0))
    return float((torch.as_tensor(result, device=x.device)[rows] - want).abs().max())
