"""The output layers in plain PyTorch on whole logits, and random inputs for them."""

import torch
import torch.nn.functional as F


def token_scores(
    hidden, weight, target, bias=None, ignore_index=-100, temperature=1, softcap=None, logit_scale=1
):
    is_kept = target != ignore_index
    z = F.linear(hidden.masked_fill(~is_kept[..., None], 0), weight, bias) * logit_scale
    is_top1 = (z.argmax(-1) == target) & is_kept
    z = (z if softcap is None else softcap * torch.tanh(z / softcap)) / temperature
    logs = z.log_softmax(-1)
    own = logs.gather(-1, (target * is_kept)[..., None])[..., 0]
    entropy = -(logs.exp() * logs.masked_fill(logs.isinf(), 0)).sum(-1)
    return *(one.masked_fill(~is_kept, 0) for one in (own, entropy, z.logsumexp(-1))), is_top1


def linear_kl_div(
    hidden,
    weight,
    teacher_hidden,
    teacher_weight,
    beta=0,
    temperature=1,
    mask=None,
    bias=None,
    teacher_bias=None,
    reduction="mean",
):
    p = (F.linear(hidden, weight, bias) / temperature).softmax(-1)
    q = (F.linear(teacher_hidden, teacher_weight, teacher_bias) / temperature).softmax(-1)
    mixed = beta * q + (1 - beta) * p
    of_p, of_q = ((one * (one / mixed).log()).sum(-1) for one in (p, q))
    losses = {0: of_q, 1: of_p}.get(beta, (1 - beta) * of_p + beta * of_q)
    kept = losses if mask is None else losses[mask.bool()]
    each = losses if mask is None else losses * mask
    return {"mean": kept.mean(), "sum": kept.sum(), "none": each}[reduction]


def contrastive_loss(a, b, logit_scale, symmetric=True):
    logits, own = logit_scale * a @ b.T, torch.arange(len(a), device=a.device)
    one_way = F.cross_entropy(logits, own)
    return (one_way + F.cross_entropy(logits.T[: len(a)], own)) / 2 if symmetric else one_way


def layer(rows, classes, features, dtype=torch.float32, device="cpu"):
    """Hidden rows, a weight and a bias, whose logits have a spread of about 2."""
    shapes = (*rows, features), (classes, features), (classes,)
    spreads = 1, 2 / features**0.5, 0.5
    return [
        (torch.randn(shape) * spread).to(device, dtype).requires_grad_()
        for shape, spread in zip(shapes, spreads, strict=True)
    ]


def widened(value):
    if not isinstance(value, torch.Tensor) or not value.is_floating_point():
        return value
    return value.detach().double().requires_grad_(value.requires_grad)


def assert_matches(function, reference, *args, **kwargs):
    """Compares the results, and the gradients under a random upstream, with those in float64."""
    wide_args, wide_kwargs = list(map(widened, args)), {k: widened(v) for k, v in kwargs.items()}
    wide_kwargs.pop("memory", None)
    found, expected = function(*args, **kwargs), reference(*wide_args, **wide_kwargs)
    if isinstance(found, torch.Tensor):
        found, expected = [found], [expected]
    dtype = args[0].dtype
    error = 1e-11 if dtype == torch.float64 else 2e-5
    totals = [0, 0]
    for ours, exact in zip(found, expected, strict=True):
        if ours.dtype == torch.bool:
            assert torch.equal(ours, exact)
            continue
        assert ours.dtype == torch.promote_types(dtype, torch.float32)
        torch.testing.assert_close(ours.double(), exact, rtol=error, atol=error)
        upstream = torch.randn_like(ours)
        totals = [totals[0] + (ours * upstream).sum(), totals[1] + (exact * upstream).sum()]
    gradients = [
        torch.autograd.grad(total, [x for x in inputs if getattr(x, "requires_grad", False)])
        for total, inputs in zip(
            totals, ([*args, *kwargs.values()], [*wide_args, *wide_kwargs.values()]), strict=True
        )
    ]
    for ours, exact in zip(*gradients, strict=True):
        # A half gradient is rounded, and so are the slopes that it is summed from.
        share = max(2 * torch.finfo(ours.dtype).eps, 2 * error)
        atol = share * exact.abs().max().item() + (error if ours.numel() == 1 else 0)
        torch.testing.assert_close(ours.double(), exact, rtol=0, atol=atol)
