"""Vulkan against Gunwale's own CUDA kernels, with the inputs already on the device."""

from functools import partial

import torch
from checks import cdist_error, uniform
from harness import Bench

import gunwale


def run(bench: Bench) -> None:
    if not bench.wants("G14"):
        return
    cuda, *others = gunwale.devices()[1:]
    same_gpu = [d for d in others if d.device.startswith("vulkan") and d.name == cuda.name]
    if not same_gpu:
        print(f"G14 is skipped: Vulkan does not list {cuda.name}.")
        return
    x, y = uniform(8192, 100, device="cuda"), uniform(8192, 100, device="cuda")
    held = [gunwale.Tensor(rows.cpu()).to(same_gpu[0]) for rows in (x, y)]

    def ours() -> gunwale.Tensor:
        result: gunwale.Tensor = gunwale.cdist(held[0], held[1], "cityblock")
        gunwale.synchronize(same_gpu[0])
        return result

    error = cdist_error(torch.from_numpy(ours().numpy()).cuda(), x, y, 1)
    on_cuda = partial(gunwale.cdist, x, y, "cityblock")
    work = "Vulkan cdist 8,192 x 8,192 x 100, p = 1"
    bench.compare("G14", work, ours, {"Gunwale on CUDA": on_cuda}, 1 / 3, error)
