"""Differentiable `cdist`, `pdist` and `knn` for PyTorch tensors on any device.

On the CPU and on CUDA they run Gunwale's kernels. Elsewhere, MPS included, they run in tiles made
of basic PyTorch ops. `guard` sends unchanged code's `torch.cdist` and `torch.pdist` here.
"""

from gunwale.torch._functional import cdist, knn, pdist
from gunwale.torch._guard import guard

__all__ = ["cdist", "guard", "knn", "pdist"]
