"""The output layers, forward and backward in bfloat16, beside the same loss on whole logits."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import floors
import peers
import torch
import torch.nn.functional as F
from checks import sampled_rows
from harness import Bench, Cases
from losses import Results, error_of
from results import Row
from torch import Tensor

import gunwale.torch

Loss = Callable[..., Tensor]
ROWS = 8192
# One unit in the last place, and the rounding of the logits' gradient.
BOUND = 1.5 * torch.finfo(torch.bfloat16).eps


def layer(bench: Bench, features: int, classes: int) -> list[Tensor]:
    normal = partial(torch.randn, dtype=torch.bfloat16, device=bench.device)
    return [normal(ROWS, features), normal(classes, features) / features**0.5]


def step(loss: Loss, learnt: Sequence[Tensor], *given: Tensor) -> Results:
    """The loss, then its gradient by each of the learnt tensors."""
    value = loss(*learnt, *given)
    return value.detach(), *torch.autograd.grad(value, learnt)


def in_float64(part_loss: Callable[..., Tensor], learnt: Sequence[Tensor], rows: int) -> Results:
    """The same, for a loss that is a sum over slices of rows. Only sampled rows are kept."""
    wide = [one.detach().double().requires_grad_() for one in learnt]
    total = wide[0].new_zeros(())
    for first in range(0, rows, 1024):
        part = part_loss(slice(first, first + 1024), *wide)
        part.backward()  # type: ignore[no-untyped-call]
        total += part.detach()
    return total, *(sample(one.grad) for one in wide)


def sample(gradient: Any) -> Tensor:
    rows: Tensor = gradient[sampled_rows(len(gradient))] if gradient.dim() else gradient[None, None]
    return rows


def compare(
    bench: Bench,
    work: str,
    losses: tuple[Loss, Loss, Loss | None],
    part_loss: Callable[..., Tensor],
    learnt: Sequence[Tensor],
    given: Sequence[Tensor] = (),
    floor: Callable[[], float] | None = None,
) -> Row:
    """`losses` has ours, the plain one and Liger's."""
    learnt = [one.requires_grad_() for one in learnt]
    exact = () if bench.alone else in_float64(part_loss, learnt, len(learnt[0]))

    def check(results: Results) -> float:
        """A gradient's error is relative to the largest element of its row."""
        errors = [
            error_of(sample(got), want, want.abs().amax(1, keepdim=True))
            for got, want in zip(results[1:], exact[1:], strict=True)
        ]
        return max(error_of(results[0], exact[0], exact[0].abs()), *errors)

    ours = partial(step, losses[0], learnt, *given)
    others = peers.losses(bench, lambda loss: step(loss, learnt, *given), *losses[1:])
    return bench.with_peak(
        bench.compare(f"{work}, bfloat16", ours, others, check, BOUND, floor), ours
    )


def cross_entropy(
    bench: Bench, features: int, classes: int, memory: str | None = None, kept: int = 1
) -> Row:
    """One row in `kept` has a target."""
    learnt = layer(bench, features, classes)
    target = torch.randint(classes, (ROWS,), device=bench.device)
    target[torch.arange(ROWS) % kept != 0] = -100

    def plain(x: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(F.linear(x, weight).float(), labels)

    def liger(x: Tensor, weight: Tensor, labels: Tensor) -> Any:
        loss = peers.liger("LigerFusedLinearCrossEntropyLoss", accum_dtype=torch.float32)
        return loss(weight, x, labels)

    def part(rows: slice, x: Tensor, weight: Tensor) -> Tensor:
        return F.cross_entropy(x[rows] @ weight.T, target[rows], reduction="sum") * kept / ROWS

    ours = partial(gunwale.torch.linear_cross_entropy, memory=memory)
    work = f"linear cross-entropy {ROWS:,} x {features:,} x {classes:,}"
    work += f", in {memory}" if memory else ""
    work += f", one row in {kept} kept" if kept > 1 else ""
    floor = partial(floors.linear_cross_entropy, learnt[0].detach()[::kept], learnt[1].detach())
    return compare(bench, work, (ours, plain, liger), part, learnt, [target], floor)


def token_scores(bench: Bench, features: int, classes: int) -> Row:
    """A policy gradient with an entropy bonus."""
    target = torch.randint(classes, (ROWS,), device=bench.device)
    gains = torch.rand(ROWS, device=bench.device)

    def total(logits: Tensor, rows: slice) -> Tensor:
        logs = logits.log_softmax(-1)
        own = logs.gather(1, target[rows, None])[:, 0]
        return (gains[rows] * own - 0.1 * (logs.exp() * logs).sum(-1)).sum() / ROWS

    def ours(x: Tensor, weight: Tensor) -> Tensor:
        scores = gunwale.torch.token_scores(x, weight, target)
        return (gains * scores.log_probs + 0.1 * scores.entropy).mean()

    return compare(
        bench,
        f"log-probabilities and entropy {ROWS:,} x {features:,} x {classes:,}",
        (ours, lambda x, weight: total(F.linear(x, weight).float(), slice(None)), None),
        lambda rows, x, weight: total(x[rows] @ weight.T, rows),
        layer(bench, features, classes),
    )


def distillation(bench: Bench, features: int, classes: int) -> Row:
    teacher = layer(bench, features, classes)

    def total(own: Tensor, other: Tensor) -> Tensor:
        logs = own.log_softmax(-1), other.log_softmax(-1)
        return F.kl_div(*logs, reduction="sum", log_target=True) / ROWS

    def plain(x: Tensor, weight: Tensor, y: Tensor, other: Tensor) -> Tensor:
        return total(F.linear(x, weight).float(), F.linear(y, other).float())

    def liger(*layers: Tensor) -> Any:
        return peers.liger("LigerFusedLinearJSD", jsd_beta=0.0)(*layers, None)

    return compare(
        bench,
        f"distillation {ROWS:,} x {features:,} x {classes:,}",
        (gunwale.torch.linear_kl_div, plain, liger),
        lambda rows, x, w: total(x[rows] @ w.T, teacher[0][rows].double() @ teacher[1].double().T),
        layer(bench, features, classes),
        teacher,
    )


def contrast(bench: Bench, pairs: int, features: int) -> Row:
    a = torch.randn(pairs, features, device=bench.device)
    rows = [F.normalize(one).bfloat16() for one in (a, a + 3 * torch.randn_like(a))]
    own = torch.arange(pairs, device=bench.device)

    def plain(a: Tensor, b: Tensor, scale: Tensor) -> Tensor:
        logits = (a @ b.T).float() * scale
        return (F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)) / 2

    def part(rows: slice, a: Tensor, b: Tensor, scale: Tensor) -> Tensor:
        logits = torch.cat([a[rows] @ b.T, b[rows] @ a.T]) * scale
        return F.cross_entropy(logits, own[rows].repeat(2), reduction="sum") / (2 * pairs)

    learnt = [*rows, torch.tensor(20.0, device=bench.device)]
    work = f"two-way contrastive loss {pairs:,} x {features:,}"
    return compare(bench, work, (gunwale.torch.contrastive_loss, plain, None), part, learnt)


def cases(bench: Bench) -> Cases:
    yield "GH1", partial(cross_entropy, bench, 4096, 128_256)
    yield "GH1-tight", partial(cross_entropy, bench, 4096, 128_256, "256MiB")
    for features, classes in ((2304, 256_000), (896, 151_936), (768, 50_257)):
        yield f"GH2-{features}", partial(cross_entropy, bench, features, classes)
    yield "GH3", partial(cross_entropy, bench, 2048, 151_936, kept=4)
    yield "GH4", partial(token_scores, bench, 2048, 151_936)
    yield "GH5", partial(distillation, bench, 2048, 151_936)
    yield "GH6", partial(contrast, bench, 32_768, 768)
