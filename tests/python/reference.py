"""Plain float64 distances, by broadcasting, for PyTorch's autograd to differentiate."""

import math

import torch

# The metrics of gunwale.torch, as (metric, p).
MEASURES = [
    *[("minkowski", p) for p in (0, 0.5, 1, 1.5, 2, 3, math.inf)],
    *[(metric, 2) for metric in ("sqeuclidean", "cosine", "inner_product")],
]


def widened(rows):
    return rows.to(torch.complex128 if rows.is_complex() else torch.float64)


def distances(x, y, metric="minkowski", p=2):
    a, b = widened(x).unsqueeze(-2), widened(y).unsqueeze(-3)
    if metric == "inner_product":
        return (a * b.conj()).real.sum(-1)
    if metric == "cosine":
        return 1 - (a * b.conj()).real.sum(-1) / (a.norm(dim=-1) * b.norm(dim=-1))
    if metric == "sqeuclidean":
        return (a - b).abs().square().sum(-1)
    return torch.linalg.vector_norm(a - b, p, dim=-1)


def condensed(matrix):
    return matrix[tuple(torch.triu_indices(*matrix.shape, 1, device=matrix.device))]


def assert_within_bound(found, x, y, metric="minkowski", p=2, pick=lambda matrix: matrix):
    """Checks `found` against `pick` of the matrix, within the bound that the metric promises."""
    expected = distances(x, y, metric, p)
    is_double = found.dtype == torch.float64
    relative = 1e-12 if is_double else 1e-5
    if metric == "cosine":
        bound = torch.full_like(expected, 1e-12 if is_double else 1e-6)
    elif metric == "inner_product":
        norms = widened(x).norm(dim=-1).unsqueeze(-1) * widened(y).norm(dim=-1).unsqueeze(-2)
        bound = relative * norms.expand_as(expected)
    else:
        bound = relative * expected / (p if 0 < p < 1 else 1)
    if found.dtype.itemsize == 2:
        bound = bound + expected.abs() * torch.finfo(found.dtype).eps / 2
    expected, bound = pick(expected), pick(bound)
    assert found.shape == expected.shape
    assert torch.equal(found.isnan(), expected.isnan())
    excess = ((found.double() - expected).abs() - bound).nan_to_num(nan=0)
    assert (excess <= 0).all(), f"{excess.max()} past the bound"
