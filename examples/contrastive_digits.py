"""Learns embeddings that pair the top half of a handwritten digit with its own bottom half.

pip install '.[torch,sklearn]'
python examples/contrastive_digits.py
"""

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

import gunwale.torch

HELD_OUT, STEPS = 200, 300


class Encoder(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(nn.Dropout(0.1), nn.Linear(32, 256), nn.GELU(), nn.Linear(256, 32))

    def embed(self, pixels: Tensor) -> Tensor:
        return nn.functional.normalize(self(pixels))


def main() -> None:
    torch.manual_seed(0)
    images = torch.tensor(load_digits().data, dtype=torch.float32) / 16
    tops, bottoms = images[torch.randperm(len(images))].chunk(2, dim=1)
    top, bottom, log_scale = Encoder(), Encoder(), nn.Parameter(torch.zeros(()))
    optimiser = torch.optim.Adam([*top.parameters(), *bottom.parameters(), log_scale], lr=0.01)
    for step in range(STEPS + 1):
        # Every other image is a negative, and their matrix of logits is never held.
        pairs = top.embed(tops[HELD_OUT:]), bottom.embed(bottoms[HELD_OUT:])
        loss = gunwale.torch.contrastive_loss(*pairs, log_scale.exp())
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.2f}, scale {log_scale.exp().item():.1f}")
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()

    with torch.no_grad():
        queries, base = top.eval().embed(tops[:HELD_OUT]), bottom.eval().embed(bottoms[:HELD_OUT])
        closer, _ = gunwale.rank(queries, base, torch.arange(HELD_OUT), metric="cosine")
    share = (closer < 5).float().mean()
    print(f"{share:.0%} of {HELD_OUT} unseen tops have their own bottom among the nearest five")


if __name__ == "__main__":
    main()
