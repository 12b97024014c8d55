"""cross_entropy, nll_loss and the softmaxes, with PyTorch's signatures."""

import warnings

import torch
from torch import Tensor

from gunwale import _scalars
from gunwale._errors import InvalidArgument
from gunwale.torch import _private
from gunwale.torch._losses import checks, ops, tiled_softmax
from gunwale.torch._losses.derivatives import outside_compiler, traces_whole_arrays
from gunwale.torch._settings import SoftmaxSettings, route, under_autocast


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    softcap: float | None = None,
    logit_scale: float | Tensor = 1.0,
    z_loss: float = 0.0,
    check: str = "now",
    overwrite: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`torch.nn.functional.cross_entropy`, which keeps two numbers a row for the backward pass.

    The arguments up to `label_smoothing` are PyTorch's.

    Args:
        softcap: A logit x counts as softcap * tanh(logit_scale * x / softcap).
        logit_scale: Without `softcap`, a logit x counts as logit_scale * x. It may be a tensor,
            and is the one such option that gets a gradient.
        z_loss: Adds z_loss * logsumexp^2 to each row, weighted as the row is in a mean.
        check: "now" raises `OutOfRange` here for a target outside the classes. "deferred" does not
            wait for the device: the loss is NaN, and `synchronize` raises.
        overwrite: Lets the backward pass write the gradient over `input`.
        dtype: That of the loss. By default it is that of `input`, or float32 under autocast.

    >>> logits = torch.tensor([[8.0, 0.0]], dtype=torch.bfloat16, requires_grad=True)
    >>> gunwale.torch.cross_entropy(logits, torch.tensor([0])).backward()
    >>> logits.grad
    tensor([[-0.0003,  0.0003]], dtype=torch.bfloat16)
    """
    op = "cross_entropy"
    if size_average is not None or reduce is not None:
        reduction = checks.reduction_of(op, size_average, reduce, reduction)
    rule = (ignore_index, reduction, check, label_smoothing, softcap, logit_scale, z_loss, dtype)
    settings, scale, is_plain = checks.settings(op, input, target, weight, *rule)
    if overwrite and _may_overwrite(input):
        settings = settings._replace(overwrite=True)
    if is_plain:
        return ops.CROSS_ENTROPY.op.direct((input, target, None, settings))  # type: ignore[no-any-return]
    return ops.CROSS_ENTROPY.loss((input, target, weight), scale, settings)


class CrossEntropyLoss(torch.nn.CrossEntropyLoss):
    """`torch.nn.CrossEntropyLoss`, with the further keywords of `cross_entropy`.

    >>> criterion = gunwale.torch.CrossEntropyLoss(label_smoothing=0.1, softcap=30.0)
    >>> criterion(torch.zeros(1, 4), torch.tensor([2]))
    tensor(1.3863)
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        softcap: float | None = None,
        logit_scale: float | Tensor = 1.0,
        z_loss: float = 0.0,
        check: str = "now",
        overwrite: bool = False,
    ) -> None:
        if size_average is not None or reduce is not None:
            reduction = checks.reduction_of("CrossEntropyLoss", size_average, reduce, reduction)
        super().__init__(weight, None, ignore_index, None, reduction, label_smoothing)
        self.softcap, self.logit_scale, self.z_loss = softcap, logit_scale, z_loss
        self.check, self.overwrite = check, overwrite

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(
            *(input, target, self.weight),
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
            softcap=self.softcap,
            logit_scale=self.logit_scale,
            z_loss=self.z_loss,
            check=self.check,
            overwrite=self.overwrite,
        )


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    check: str = "now",
) -> Tensor:
    """`torch.nn.functional.nll_loss`. `check` is as for `cross_entropy`.

    >>> gunwale.torch.nll_loss(torch.tensor([[-1.0, -2.0], [-3.0, -4.0]]), torch.tensor([1, 0]))
    tensor(2.5000)
    """
    op = "nll_loss"
    if size_average is not None or reduce is not None:
        reduction = checks.reduction_of(op, size_average, reduce, reduction)
    settings, *_ = checks.settings(op, input, target, weight, ignore_index, reduction, check)
    return ops.NLL_LOSS.loss((input, target, weight), None, settings)


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """`torch.nn.functional.softmax`.

    >>> gunwale.torch.softmax(torch.tensor([0.0, -torch.inf, 0.0]), dim=0)
    tensor([0.5000, 0.0000, 0.5000])
    """
    return _softmax("softmax", input, dim, _stacklevel, dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """`torch.nn.functional.log_softmax`.

    >>> gunwale.torch.log_softmax(torch.tensor([30.0, 0.0]), dim=0)
    tensor([-9.3576e-14, -3.0000e+01])
    """
    return _softmax("log_softmax", input, dim, _stacklevel, dtype)


def _softmax(
    op: str, x: Tensor, dim: int | None, stacklevel: int, dtype: torch.dtype | None
) -> Tensor:
    if isinstance(x, Tensor) and dtype is not None:
        if not isinstance(dtype, torch.dtype):
            raise InvalidArgument(f"{op}: dtype must be a torch.dtype, got {dtype!r}")
        x = x.to(dtype)
    limits, native, _ = route(op, x, x)
    # Autocast widens PyTorch's own on every device but the CPU.
    is_half = dtype is None and x.dtype in (torch.float16, torch.bfloat16)
    if is_half and not x.is_cpu and under_autocast(x):
        x = x.float()
    if dim is None:
        dim = 0 if x.dim() in (0, 1, 3) else 1
        warnings.warn(f"{op}: pass dim; without it, it is {dim} here", stacklevel=stacklevel)
    if type(dim) is not int or abs(dim) >= 2**31:
        dim = _scalars.integer(op, "dim", dim, bits=32)
    settings = SoftmaxSettings(dim, op == "log_softmax", limits, native)
    lines = x if x.dim() else x[None]
    if not _private.is_transformed():
        result: Tensor = ops.SOFTMAX.apply(lines, settings)
        return result if x.dim() else result[0]
    checks.by_library("softmax", [x], settings)
    if traces_whole_arrays(settings):
        return x.log_softmax(dim) if settings.log else x.softmax(dim)
    result = outside_compiler(tiled_softmax.folded, lines, settings)
    return result if x.dim() else result[0]


def _may_overwrite(logits: Tensor) -> bool:
    """Under hooks for saved tensors, as in a checkpoint, autograd would not notice the change."""
    if torch.compiler.is_compiling() or _private.hooks_saved_tensors():
        return False
    return _owns_each_element(logits)


def _owns_each_element(tensor: Tensor) -> bool:
    """False if two elements may share memory, as those of an expanded tensor do."""
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return False
        reach += stride * (size - 1)
    return True
