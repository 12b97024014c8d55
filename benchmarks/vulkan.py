"""Vulkan against Gunwale's own CUDA kernels, with the inputs already on the device."""

from functools import partial
from typing import Any

import torch
from checks import cdist_error, uniform
from harness import Bench, Target
from losses import cross_entropy_error
from torch import Tensor

import gunwale


def copied_to(device: str, tensor: Tensor) -> gunwale.Tensor:
    return gunwale.Tensor(tensor.cpu()).to(device)


def on_cuda(tensor: gunwale.Tensor) -> Tensor:
    return torch.from_numpy(tensor.numpy()).cuda()


def distances(bench: Bench, device: str) -> None:
    x, y = uniform(8192, 100, device="cuda"), uniform(8192, 100, device="cuda")
    held = copied_to(device, x), copied_to(device, y)

    def ours() -> gunwale.Tensor:
        result: gunwale.Tensor = gunwale.cdist(*held, "cityblock")
        gunwale.synchronize(device)
        return result

    error = cdist_error(on_cuda(ours()), x, y, 1)
    peer = partial(gunwale.cdist, x, y, "cityblock")
    work = "Vulkan cdist 8,192 x 8,192 x 100, p = 1"
    bench.compare("G14", work, ours, {"Gunwale on CUDA": peer}, Target(1 / 3, 2 / 3), error)


def loss(bench: Bench, device: str) -> None:
    logits = torch.randn(8192, 128_256, dtype=torch.float16, device="cuda")
    target = torch.randint(128_256, (8192,), device="cuda")
    one = torch.ones((), dtype=torch.float16, device="cuda")

    def both_passes(where: str, upstream: Any, scores: Any, classes: Any) -> tuple[Any, Any]:
        value, state = gunwale.cross_entropy(scores, classes, return_state=True)
        gradient = gunwale.cross_entropy_backward(upstream, scores, classes, state)
        gunwale.synchronize(where)
        return value, gradient

    ours = partial(both_passes, device, *(copied_to(device, x) for x in (one, logits, target)))
    peer = partial(both_passes, "cuda", one, logits, target)
    error = cross_entropy_error(tuple(map(on_cuda, ours())), logits, target)
    bound = torch.finfo(logits.dtype).eps
    bench.compare(
        "G14", "Vulkan on G10", ours, {"Gunwale on CUDA": peer}, Target(0.5), error, bound
    )


def run(bench: Bench) -> None:
    if not bench.wants("G14"):
        return
    cuda, *others = gunwale.devices()[1:]
    same_gpu = [d.device for d in others if d.device.startswith("vulkan") and d.name == cuda.name]
    if not same_gpu:
        print(f"G14 is skipped: Vulkan does not list {cuda.name}.")
        return
    distances(bench, same_gpu[0])
    loss(bench, same_gpu[0])
    gunwale.release_cached_memory(same_gpu[0])
