"""Vulkan against PyTorch and Gunwale's own CUDA kernels, with the inputs already on the device."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from checks import cdist_error, knn_error, relative_error, uniform
from harness import Bench, Cases, Peer
from losses import cross_entropy_error
from results import Row
from torch import Tensor

import gunwale


def copied_to(device: str, tensor: Tensor) -> gunwale.Tensor:
    return gunwale.Tensor(tensor.cpu()).to(device)


def on_cuda(result: Any) -> Tensor:
    return result if isinstance(result, Tensor) else torch.from_numpy(result.numpy()).cuda()


def distances(bench: Bench, device: str) -> Row:
    x, y = uniform(8192, 100, device="cuda"), uniform(8192, 100, device="cuda")
    held = copied_to(device, x), copied_to(device, y)

    def ours() -> gunwale.Tensor:
        result: gunwale.Tensor = gunwale.cdist(*held, "cityblock")
        gunwale.synchronize(device)
        return result

    peers = {"Gunwale on CUDA": Peer(partial(gunwale.cdist, x, y, "cityblock"))}
    work = "Vulkan cdist 8,192 x 8,192 x 100, p = 1"
    return bench.compare(work, ours, peers, lambda result: cdist_error(on_cuda(result), x, y, 1))


def loss(bench: Bench, device: str) -> Row:
    logits = torch.randn(8192, 128_256, dtype=torch.float16, device="cuda")
    target = torch.randint(128_256, (8192,), device="cuda")
    one = torch.ones((), dtype=torch.float16, device="cuda")

    def both_passes(where: str, upstream: Any, scores: Any, classes: Any) -> tuple[Any, Any]:
        value, state = gunwale.cross_entropy(scores, classes, return_state=True)
        gradient = gunwale.cross_entropy_backward(upstream, scores, classes, state)
        gunwale.synchronize(where)
        return value, gradient

    def check(results: tuple[Any, Any]) -> float:
        return cross_entropy_error(tuple(map(on_cuda, results)), logits, target)

    ours = partial(both_passes, device, *(copied_to(device, x) for x in (one, logits, target)))
    peers = {"Gunwale on CUDA": Peer(partial(both_passes, "cuda", one, logits, target))}
    work = "Vulkan on G10, without autograd"
    return bench.compare(work, ours, peers, check, torch.finfo(logits.dtype).eps)


def waited(device: str, work: Callable[[], Any]) -> Callable[[], Any]:
    def call() -> Any:
        result = work()
        gunwale.synchronize(device)
        return result

    return call


def search(bench: Bench, device: str) -> Row:
    x, y = uniform(100_000, 100, device="cuda"), uniform(200_000, 100, device="cuda")

    def in_chunks() -> list[Tensor]:
        lists = [torch.cdist(part, y).topk(10, largest=False) for part in torch.split(x, 8192)]
        return [torch.cat(parts) for parts in zip(*lists, strict=True)]

    ours = waited(device, partial(gunwale.knn, copied_to(device, x), copied_to(device, y), 10))
    peers = {"Gunwale on CUDA": Peer(partial(gunwale.knn, x, y, 10)), "PyTorch": Peer(in_chunks)}
    work = "Vulkan knn 100,000 x 200,000 x 100, k = 10"
    return bench.compare(work, ours, peers, lambda found: knn_error(map(on_cuda, found), x, y))


def euclidean(bench: Bench, device: str) -> Row:
    x, y = uniform(16_384, 768, device="cuda"), uniform(16_384, 768, device="cuda")
    ours = waited(device, partial(gunwale.cdist, copied_to(device, x), copied_to(device, y)))
    peers = {"PyTorch": Peer(partial(torch.cdist, x, y))}
    work = "Vulkan cdist 16,384 x 16,384 x 768"
    return bench.compare(work, ours, peers, lambda result: cdist_error(on_cuda(result), x, y))


SQUARE, FACTOR = (8192, 8192), (4096, 4096)
ARRAY_OPS: dict[str, tuple[Callable[..., Any], torch.dtype, list[tuple[int, int]]]] = {
    "4-float32": (lambda on, a, b: on.matmul(a, b), torch.float32, [FACTOR, FACTOR]),
    "4-float16": (lambda on, a, b: on.matmul(a, b), torch.float16, [FACTOR, FACTOR]),
    "5-add": (lambda on, a, b: on.add(a, b), torch.float32, [SQUARE, SQUARE]),
    "5-exp": (lambda on, a: on.exp(a), torch.float32, [SQUARE]),
    "5-sum": (lambda on, a: on.sum(a), torch.float32, [SQUARE]),
    "5-row-sums": (lambda on, a: on.sum(a, 1), torch.float32, [SQUARE]),
    "5-softmax": (
        lambda on, a: (torch if on is torch else gunwale).softmax(a, 1),
        torch.float32,
        [SQUARE],
    ),
    "5-topk": (lambda on, a: on.topk(a, 10)[0], torch.float32, [SQUARE]),
    "5-vector": (lambda on, a, b: on.matmul(a, b), torch.float32, [(1, 4096), FACTOR]),
    "6-adds": (
        lambda on, a, b: [on.add(a, b) for _ in range(1000)][-1],
        torch.float32,
        [(1, 64), (1, 64)],
    ),
}


def array_op(bench: Bench, device: str, name: str) -> Row:
    op, dtype, shapes = ARRAY_OPS[name]
    inputs = [uniform(*shape, device="cuda").to(dtype) for shape in shapes]
    want = op(torch, *(x.double() for x in inputs))
    ours = waited(device, partial(op, gunwale.ops, *(copied_to(device, x) for x in inputs)))
    sizes = " and ".join(f"{rows:,} x {columns:,}" for rows, columns in shapes)
    label = {"4": f"matmul in {name[2:]}", "6": "1,000 adds"}.get(name[0], name[2:])
    return bench.compare(
        f"Vulkan {label} of {sizes}",
        ours,
        {"PyTorch": Peer(partial(op, torch, *inputs))},
        lambda result: relative_error(on_cuda(result), want),
        max(1e-5, torch.finfo(dtype).eps),
    )


def cases(bench: Bench) -> Cases:
    cuda, *others = gunwale.devices()[1:]
    same_gpu = [d.device for d in others if d.device.startswith("vulkan") and d.name == cuda.name]
    if not same_gpu:
        print(f"G14 and GV are skipped: Vulkan does not list {cuda.name}.")
        return
    yield "G14-cdist", partial(distances, bench, same_gpu[0])
    yield "G14-loss", partial(loss, bench, same_gpu[0])
    is_plain = bool(os.getenv("GUNWALE_VULKAN_PLAIN"))
    yield "GV2" if is_plain else "GV1", partial(search, bench, same_gpu[0])
    tier = "-plain" * is_plain
    yield f"GV3{tier}", partial(euclidean, bench, same_gpu[0])
    for name in ARRAY_OPS:
        yield f"GV{name}{tier}", partial(array_op, bench, same_gpu[0], name)
