"""Moves the points of a sphere onto a torus by descending their Chamfer distance, and draws them.

pip install '.[torch]' matplotlib
python examples/fit_point_cloud.py [fit_point_cloud.png]
"""

import argparse

import torch
from matplotlib.figure import Figure
from torch import Tensor

import gunwale.torch

POINTS, STEPS = 4000, 200


def torus(count: int) -> Tensor:
    around, across = 2 * torch.pi * torch.rand(2, count)
    reach = 1 + 0.3 * across.cos()
    return torch.stack([reach * around.cos(), reach * around.sin(), 0.3 * across.sin()], 1)


def draw(clouds: dict[str, Tensor], path: str) -> None:
    figure = Figure(figsize=(3 * len(clouds), 2.8), layout="constrained")
    for place, (title, points) in enumerate(clouds.items(), 1):
        axes = figure.add_subplot(1, len(clouds), place, projection="3d")
        axes.scatter(*points.T, c=points[:, 2], s=1.5, linewidths=0)
        axes.set(title=title, xlim=(-0.9, 0.9), ylim=(-0.9, 0.9), zlim=(-0.8, 0.8))
        axes.set_axis_off()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description="Fits a sphere's points to a torus.")
    parser.add_argument("picture", nargs="?", default="fit_point_cloud.png")
    path = parser.parse_args().picture

    torch.manual_seed(0)
    target = torus(POINTS)
    points = torch.nn.functional.normalize(torch.randn(POINTS, 3)).requires_grad_()
    optimiser = torch.optim.Adam([points], lr=0.02)
    clouds = {}
    for step in range(STEPS + 1):
        loss = gunwale.torch.chamfer_distance(points, target)
        if step in (0, STEPS // 10, STEPS):
            print(f"step {step}: Chamfer distance {loss.item():.5f}")
            clouds[f"Step {step}"] = points.detach().clone()
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
    draw(clouds | {"Target": target}, path)


if __name__ == "__main__":
    main()
