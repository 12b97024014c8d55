"""Vulkan against Gunwale's own CUDA kernels, with the inputs already on the device."""

from functools import partial
from typing import Any

import torch
from checks import cdist_error, uniform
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


def cases(bench: Bench) -> Cases:
    cuda, *others = gunwale.devices()[1:]
    same_gpu = [d.device for d in others if d.device.startswith("vulkan") and d.name == cuda.name]
    if not same_gpu:
        print(f"G14 is skipped: Vulkan does not list {cuda.name}.")
        return
    yield "G14-cdist", partial(distances, bench, same_gpu[0])
    yield "G14-loss", partial(loss, bench, same_gpu[0])
