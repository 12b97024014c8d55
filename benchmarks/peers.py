"""The other libraries' ways to do each job. One that is missing or fails is left out of its row."""

import importlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from checks import cdist_error, silhouettes
from harness import Bench, Peer, Work
from torch import Tensor

Function = Callable[..., Tensor]
Peers = dict[str, Peer]
# |x|^2 + |y|^2 - 2 x.y cancels where two rows are close.
NO_BOUND = "no error bound"


@cache
def member(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def late(module: str, name: str, *arguments: Any) -> Work:
    """A call that imports its library only when it runs."""
    return lambda: member(module, name)(*arguments)


def compiled(function: Function) -> Function:
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def chunks(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    """Of `x`, for a billion pairs at a time on a GPU and a tenth of that on the CPU."""
    return torch.split(x, (10**9 if x.is_cuda else 10**8) // len(y))


def torch_cdist(x: Tensor, y: Tensor, p: float, **options: Any) -> Tensor:
    """PyTorch has no kernel for the half types, so they go through float32."""
    if x.itemsize == 2:
        return torch.cdist(x.float(), y.float(), p, **options).to(x.dtype)
    return torch.cdist(x, y, p, **options)


def torch_knn(x: Tensor, y: Tensor, k: int, **options: Any) -> list[Any]:
    if x.itemsize == 2:
        x, y = x.float(), y.float()
    return [torch.cdist(part, y, **options).topk(k, largest=False) for part in chunks(x, y)]


def pytorch(bench: Bench, x: Tensor, y: Tensor, p: float, k: int | None, bound: float) -> Peers:
    """Its default mode, and its slow exact mode too where the default misses our bound."""

    def joined(parts: list[Any]) -> list[Tensor]:
        return [torch.cat(column) for column in zip(*parts, strict=True)]

    def peer(flaw: str, **options: str) -> Peer:
        if k is None:
            return Peer(partial(torch_cdist, x, y, p, **options), flaw)
        return Peer(partial(torch_knn, x, y, k, **options), flaw, joined)

    found = {"PyTorch": peer(NO_BOUND if p == 2 else "")}
    if p == 2 and not bench.alone and cdist_error(torch_cdist(x[:64], y, p), x[:64], y) > bound:
        found["PyTorch's exact mode"] = peer("", compute_mode="donot_use_mm_for_euclid_dist")
    return found


def cdist(bench: Bench, x: Tensor, y: Tensor, p: float) -> Peers:
    """Besides PyTorch."""

    def matrix_form(a: Tensor, b: Tensor) -> Tensor:
        lengths = a.square().sum(1, keepdim=True) + b.square().sum(1)
        return (lengths - 2 * a @ b.T).clamp(min=0).sqrt()

    def broadcast(a: Tensor, b: Tensor) -> Tensor:
        norms: Tensor = torch.linalg.vector_norm(a[:, None] - b, ord=p, dim=2)
        return norms

    if bench.device == "cuda":
        form, flaw = (matrix_form, NO_BOUND) if p == 2 and x.shape[1] > 8 else (broadcast, "")
        return (
            {"torch.compile": Peer(partial(compiled(form), x, y), flaw)} if bench.compiles else {}
        )
    a, b = x.numpy(), y.numpy()

    def faiss() -> Any:
        return member("faiss", "pairwise_distances")(a, b, member("faiss", f"METRIC_L{p:g}"))

    if p == 1:
        return {"FAISS": Peer(faiss)}
    return {
        "FAISS": Peer(faiss, f"squared, {NO_BOUND}", lambda squares: squares**0.5),
        "scikit-learn": Peer(late("sklearn.metrics", "euclidean_distances", a, b), NO_BOUND),
    }


def knn(bench: Bench, x: Tensor, y: Tensor, k: int) -> Peers:
    """Besides PyTorch."""

    def roots(found: Any) -> Any:
        return found[0] ** 0.5, found[1]

    def keops() -> Any:
        lazy = member("pykeops.torch", "LazyTensor")
        return lazy(x[:, None]).sqdist(lazy(y[None])).Kmin_argKmin(k, dim=1)

    if bench.device == "cuda":
        flashlib = Peer(late("flashlib", "flash_knn", x, y, k), NO_BOUND, roots)
        return {"KeOps": Peer(keops, "", roots), "FlashLib": flashlib} if bench.compiles else {}
    a, b = x.numpy(), y.numpy()

    def scikit_learn() -> Any:
        searcher = member("sklearn.neighbors", "NearestNeighbors")(n_neighbors=k, algorithm="brute")
        return searcher.fit(b).kneighbors(a)

    faiss = Peer(late("faiss", "knn", a, b, k), NO_BOUND, roots)
    return {"FAISS": faiss, "scikit-learn": Peer(scikit_learn, NO_BOUND)}


def silhouette(bench: Bench, x: Tensor, labels: Tensor) -> Peers:
    def by_products() -> Tensor:
        members = F.one_hot(labels).to(x.dtype)
        sums = torch.cat([torch.cdist(part, x) @ members for part in chunks(x, x)])
        return silhouettes(sums, labels, members.sum(0))

    if bench.device == "cuda":
        return {"PyTorch": Peer(by_products, NO_BOUND)}
    samples = late("sklearn.metrics", "silhouette_samples", x.numpy(), labels.numpy())
    return {"scikit-learn": Peer(samples, NO_BOUND)}


def losses(
    bench: Bench, step: Callable[[Function], Any], plain: Function, liger: Function | None
) -> Peers:
    """`step` runs a loss forward and backward. Liger comes last, since it overwrites logits."""
    found = {"PyTorch": plain}
    if bench.compiles and bench.device == "cuda":
        found |= {"torch.compile": compiled(plain)} | ({"Liger": liger} if liger else {})
    return {name: Peer(partial(step, loss)) for name, loss in found.items()}


@cache
def liger(name: str, **options: Any) -> Any:
    return member("liger_kernel.transformers", name)(**options)
