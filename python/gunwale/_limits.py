"""The size limits that a call keeps to."""

import dataclasses
from collections.abc import Mapping
from typing import TypeAlias

from gunwale import _core
from gunwale._errors import InvalidArgument
from gunwale._scalars import Bytes, byte_count


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """Limits that tighten a device's own. None leaves one as it is.

    Attributes:
        memory: Bytes that a call may hold beyond the caller's arrays and its result.
        available: Free bytes on the device, for the result and the scratch together.
        max_buffer: Bytes in one allocation.
        max_elements: Elements in one array.
        max_grid: Thread blocks in one kernel launch.

    >>> gunwale.Limits(max_buffer="1GiB").max_buffer
    1073741824
    >>> gunwale.Limits.profile("mps").max_elements
    4294967295
    """

    __module__ = "gunwale"

    memory: Bytes | None = None
    available: Bytes | None = None
    max_buffer: Bytes | None = None
    max_elements: int | None = None
    max_grid: int | None = None

    def __post_init__(self) -> None:
        for name in FIELDS:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, byte_count("limits", name, value))

    @staticmethod
    def profile(name: str) -> "Limits":
        """The limits of a named device: "mps"."""
        return from_core(_core.Limits.profile(name))


FIELDS = tuple(field.name for field in dataclasses.fields(Limits))

LimitsLike: TypeAlias = Limits | str | Mapping[str, Bytes]


def from_core(limits: _core.Limits) -> Limits:
    pairs = zip(FIELDS, limits.fields(), strict=True)
    return Limits(**{name: value for name, value in pairs if value != _core.UNLIMITED})


def to_core(op: str, limits: LimitsLike) -> _core.Limits:
    if isinstance(limits, str):
        return _core.Limits.profile(limits)
    values = vars(limits) if isinstance(limits, Limits) else limits
    if not isinstance(values, Mapping) or not set(values) <= set(FIELDS):
        raise InvalidArgument(
            f"{op}: limits must be a profile's name, a gunwale.Limits or a mapping with keys "
            f"from {', '.join(FIELDS)}; got {limits!r}"
        )
    counts = [
        _core.UNLIMITED if values.get(name) is None else byte_count(op, name, values[name])
        for name in FIELDS
    ]
    return _core.Limits(*counts)
