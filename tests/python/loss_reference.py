"""PyTorch's float64 losses and gradients, and how far from them a result may be."""

import itertools

import torch
import torch.nn.functional as F

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
TARGETS = ["indices", "some ignored", "probabilities"]
# Beside its relative bound, a value may be off by this many epsilons of the type that it is
# computed in, times the summed magnitudes of its terms.
EPSILONS = 4


def every_combination(weight):
    choices = {
        "weight": [None, weight],
        "label_smoothing": [0.0, 0.2],
        "softcap": [None, 3.0],
        "logit_scale": [1.0, 0.7],
        "z_loss": [0.0, 0.05],
        "reduction": ["none", "sum", "mean"],
    }
    return [dict(zip(choices, one, strict=True)) for one in itertools.product(*choices.values())]


def make_target(kind, shape, dtype, device):
    """A target for logits of `shape`, and its options."""
    axis = min(1, len(shape) - 1)
    if kind == "probabilities":
        return torch.randn(shape, device=device).softmax(axis).to(dtype).requires_grad_(), {}
    target = torch.randint(shape[axis], shape[:axis] + shape[axis + 1 :], device=device)
    if kind == "indices" or target.numel() == 1:
        return target, {}
    target.view(-1)[:2] = torch.tensor([2, 1])
    return target, {"ignore_index": 2}


def transformed(logits, softcap, logit_scale):
    scaled = logits * logit_scale
    return scaled if softcap is None else softcap * torch.tanh(scaled / softcap)


def cross_entropy(logits, target, softcap=None, logit_scale=1.0, z_loss=0.0, **options):
    z = transformed(logits, softcap, logit_scale)
    loss = F.cross_entropy(z, target, **options)
    if not z_loss:
        return loss
    axis = min(1, z.dim() - 1)
    squares, reduction = z.logsumexp(axis, keepdim=True).square(), options.get("reduction", "mean")
    if target.is_floating_point():
        reduce = {"none": lambda rows: rows.squeeze(axis), "sum": torch.sum, "mean": torch.mean}
        return loss + z_loss * reduce[reduction](squares)
    # nll_loss weights, ignores and reduces the rows as the loss does.
    options.pop("label_smoothing", None)
    return loss + z_loss * F.nll_loss(-squares.expand_as(z), target, **options)


def wide(value):
    if not isinstance(value, torch.Tensor) or not value.is_floating_point():
        return value
    return value.detach().double().requires_grad_(value.requires_grad)


class Expected:
    """The loss and its gradients by the logits and the target, each with its terms' magnitudes.

    An error of one epsilon in a logit moves a probability by `reach` epsilons, where `spread` is
    the summed magnitude of the logit's own terms.
    """

    def __init__(self, logits, target, upstream, options, spread=None):
        options = {name: wide(value) for name, value in options.items()}
        logits, target, upstream = wide(logits).requires_grad_(), wide(target), upstream.double()
        self.loss = cross_entropy(logits, target, **options)
        inputs = [logits, *[target] * target.requires_grad]
        self.on_logits, *self.on_target = torch.autograd.grad(self.loss, inputs, upstream)

        axis, scale = min(1, logits.dim() - 1), options.get("logit_scale", 1.0)
        z = transformed(logits.detach(), options.get("softcap"), scale)
        reach = 1 + (logits.detach().abs() if spread is None else spread).max() * scale
        plain = {n: v for n, v in options.items() if n not in ("softcap", "logit_scale", "z_loss")}
        # For logits of 0, the gradient is the mean of the coefficients less each of them.
        zeros = torch.zeros_like(z, requires_grad=True)
        rows = F.cross_entropy(zeros, target.detach(), **plain)
        mass = rows.detach() / torch.tensor(z.shape[axis], dtype=torch.float64).log()
        self.loss_terms = mass * reach * (1 + options.get("z_loss", 0) * reach)
        (pull,) = torch.autograd.grad(rows, zeros, upstream.abs())
        largest = pull.abs().amax(axis, keepdim=True)
        self.logit_terms = (2 * largest * z.softmax(axis) * reach + pull.abs()) * scale
        self.target_terms = reach * upstream.abs().max()


def assert_within_bound(found, expected, terms, case="", rounding=0):
    """One unit in the last place for half types, 1e-5 for float32 and 1e-12 for float64."""
    assert found.shape == expected.shape, case
    info, expected = torch.finfo(found.dtype), expected.detach()
    if found.dtype.itemsize == 2:
        allowed = info.eps * expected.abs().clamp(min=info.tiny).log2().floor().exp2()
    else:
        allowed = expected.abs() * (1e-5 if found.dtype == torch.float32 else 1e-12)
    epsilon = min(info.eps, torch.finfo(torch.float32).eps)
    allowed = allowed + EPSILONS * epsilon * terms + rounding
    excess = (found.detach().double() - expected).abs() - allowed
    assert (excess <= 0).all(), f"{case}: off by {excess.max():.2e} more than is allowed"
