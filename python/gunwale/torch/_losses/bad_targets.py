"""The check of class indices for losses made of PyTorch ops, and the errors that it defers."""

import torch
from torch import Tensor

import gunwale
from gunwale._errors import OutOfRange
from gunwale.torch._registration import define_check
from gunwale.torch._settings import HeadSettings, LossSettings

# For each op and device: whether a target was bad, and the first one's row, value and classes. It
# changes in place, so that the replays of a CUDA graph reach it.
_deferred: dict[tuple[str, torch.device], Tensor] = {}


def check(op: str, target: Tensor, classes: int, ignore_index: int, when: str) -> None:
    if target.is_floating_point() or target.numel() == 0:
        return
    values = target.flatten().long()
    is_bad = ((values < 0) | (values >= classes)) & (values != ignore_index)
    row = is_bad.to(torch.uint8).argmax(0, keepdim=True)
    found = torch.cat([is_bad[row].long(), row, values[row], torch.full_like(row, classes)])
    if when == "now":
        _raise_if_bad(op, found)
        return
    if (op, target.device) not in _deferred:
        with torch.inference_mode(False):
            _deferred[op, target.device] = torch.zeros(4, dtype=torch.int64, device=target.device)
    earlier = _deferred[op, target.device]
    earlier.copy_(torch.where(earlier[0] != 0, earlier, found))


def checked(op: str, target: Tensor, classes: int, settings: LossSettings | HeadSettings) -> Tensor:
    """`target`, after a check that also works under vmap and the compiler."""
    if target.is_floating_point():
        return target
    copy: Tensor = _checked_copy(target, op, classes, settings.ignore_index, settings.check)
    return copy


def _check_and_copy(target: Tensor, op: str, classes: int, ignore_index: int, when: str) -> Tensor:
    check(op, target, classes, ignore_index, when)
    return target.clone()


_checked_copy = define_check(
    "checked_targets(Tensor target, str op, SymInt classes, int ignore_index, str check) -> Tensor",
    _check_and_copy,
    lambda target, *_: torch.empty_like(target),
)


def _raise_if_bad(op: str, found: Tensor) -> None:
    is_bad, row, value, classes = found.tolist()
    if is_bad:
        raise OutOfRange(f"{op}: target {value} in row {row} is outside [0, {classes})")


def synchronize(device: torch.device | str = "cpu") -> None:
    """Waits for `device`, and raises the error of a loss that ran with `check="deferred"`.

    >>> gunwale.torch.cross_entropy(torch.zeros(1, 3), torch.tensor([3]), check="deferred")
    tensor(nan)
    >>> gunwale.torch.synchronize()
    Traceback (most recent call last):
    gunwale.OutOfRange: cross_entropy: target 3 in row 0 is outside [0, 3)
    """
    device = torch.empty(0, device=device).device
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    recorded = {op: record for (op, place), record in list(_deferred.items()) if place == device}
    found = {op: record.clone() for op, record in recorded.items()}
    for record in recorded.values():
        record.zero_()
    try:
        if device.type == "cpu" or str(device) in map(str, gunwale.devices()):
            gunwale.synchronize(device)
    finally:
        for op, record in found.items():
            _raise_if_bad(op, record)
