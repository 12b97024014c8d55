"""Sets of ids, for `remove_ids` and for `SearchParameters(sel=...)`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gunwale._arrays import Array
from gunwale._numpy_arrays import NDArray
from gunwale.faiss import _arrays


class IDSelector:
    """The base of the selectors. An index remembers the rows of one that is fixed."""

    def __init__(self, members: Callable[[NDArray], NDArray], is_fixed: bool = True) -> None:
        self._members, self._is_fixed = members, is_fixed

    def is_member(self, id: int) -> bool:
        return bool(self._members(np.array([id]))[0])


class IDSelectorAll(IDSelector):
    """Every id."""

    def __init__(self) -> None:
        super().__init__(lambda ids: np.ones(len(ids), bool))


class IDSelectorRange(IDSelector):
    """The ids from `imin` up to, and without, `imax`."""

    def __init__(self, imin: int, imax: int, assume_sorted: bool = False) -> None:
        super().__init__(lambda ids: (imin <= ids) & (ids < imax))


class IDSelectorBatch(IDSelector):
    """The ids in an array, which may follow their number."""

    def __init__(self, count: Array, ids: Array = None) -> None:
        listed = _arrays.ids(count if ids is None else ids[:count])
        super().__init__(lambda ids: np.isin(ids, listed))


class IDSelectorArray(IDSelectorBatch):
    """The same as `IDSelectorBatch`."""


class IDSelectorBitmap(IDSelector):
    """Id i if bit i % 8 of byte i // 8 is set. The bytes may follow their number."""

    def __init__(self, count: Array, bitmap: Array = None) -> None:
        # As in FAISS, the caller's array is read by each search, and may change between them.
        data = np.asarray(count if bitmap is None else bitmap[:count], np.uint8)
        super().__init__(
            lambda ids: np.isin(ids, np.flatnonzero(np.unpackbits(data, bitorder="little"))),
            is_fixed=False,
        )


class IDSelectorNot(IDSelector):
    """The ids that `sel` lacks."""

    def __init__(self, sel: IDSelector) -> None:
        super().__init__(lambda ids: ~sel._members(ids), sel._is_fixed)


class IDSelectorAnd(IDSelector):
    """The ids in both."""

    def __init__(self, lhs: IDSelector, rhs: IDSelector) -> None:
        super().__init__(
            lambda ids: lhs._members(ids) & rhs._members(ids), lhs._is_fixed and rhs._is_fixed
        )


class IDSelectorOr(IDSelector):
    """The ids in either."""

    def __init__(self, lhs: IDSelector, rhs: IDSelector) -> None:
        super().__init__(
            lambda ids: lhs._members(ids) | rhs._members(ids), lhs._is_fixed and rhs._is_fixed
        )


class IDSelectorXOr(IDSelector):
    """The ids in just one."""

    def __init__(self, lhs: IDSelector, rhs: IDSelector) -> None:
        super().__init__(
            lambda ids: lhs._members(ids) ^ rhs._members(ids), lhs._is_fixed and rhs._is_fixed
        )


@dataclass
class SearchParameters:
    """The `params` of a search: `sel` keeps it to some ids."""

    sel: IDSelector | None = None


def as_selector(ids: Array) -> IDSelector:
    return ids if isinstance(ids, IDSelector) else IDSelectorBatch(ids)
