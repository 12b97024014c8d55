"""Flat indexes whose rows go by the caller's ids, which may be negative or repeat."""

import numpy as np

from gunwale._arrays import Array
from gunwale._errors import InvalidArgument, OutOfRange, Unsupported
from gunwale._numpy_arrays import NDArray
from gunwale.faiss import _arrays
from gunwale.faiss._flat import Flat, Index, IndexBinary, Searchable


class IDMap(Searchable):
    def __init__(self, index: Flat) -> None:
        if not isinstance(index, Flat) or index.ntotal > 0:
            raise InvalidArgument("faiss: an ID map takes a flat index that is empty")
        super().__init__()
        self.index, self._ids = index, _arrays.Growing()
        self._order: NDArray | None = None

    @property
    def _flat(self) -> Flat:
        if self.index.ntotal != len(self._ids.values):
            raise InvalidArgument("faiss: the flat index has been changed behind its ID map")
        return self.index

    @property
    def d(self) -> int:
        return self.index.d

    @property
    def metric_type(self) -> int:
        return self.index.metric_type

    @property
    def id_map(self) -> "IdVector":
        """The id of the row at each place."""
        return IdVector(self._ids.values)

    def _names(self, places: NDArray) -> NDArray:
        names: NDArray = self._ids.values[places]
        return names

    def _places(self, names: NDArray) -> NDArray:
        """Of the latest row with each id."""
        known = self._ids.values
        if self._order is None:
            self._order = np.argsort(known, kind="stable")
        after = np.searchsorted(known, names, side="right", sorter=self._order)
        is_known = after > np.searchsorted(known, names, sorter=self._order)
        for name in names[~is_known][:1]:
            raise OutOfRange(f"reconstruct: the id {name} is not in the index")
        places: NDArray = self._order[after - 1]
        return places

    def add(self, x: Array) -> None:
        raise Unsupported("add: an ID map takes rows with their ids; use add_with_ids")

    def add_with_ids(self, x: Array, ids: Array) -> None:
        rows, names = self._flat._rows(x), _arrays.ids(ids)
        if len(names) != len(rows):
            raise InvalidArgument(f"add_with_ids: there are {len(rows)} rows but {len(names)} ids")
        self.index.add(rows)
        self._ids.extend(names)
        self._order = None

    def _remove(self, places: NDArray) -> None:
        self._flat._remove(places)
        self._ids, self._order = _arrays.Growing(np.delete(self._ids.values, places)), None

    def merge_from(self, other: "IDMap", add_id: int = 0) -> None:
        """Moves the rows of `other` here, with `add_id` added to their ids."""
        if not isinstance(other, IDMap):
            raise InvalidArgument("merge_from: an ID map takes another ID map")
        self._flat.check_compatible_for_merge(other._flat)
        self.add_with_ids(other.index.reconstruct_n(), other._ids.values + add_id)
        other.reset()


class IdVector:
    """What FAISS wraps a C++ vector in. `vector_to_array` copies it."""

    def __init__(self, values: NDArray) -> None:
        self._values = values

    def size(self) -> int:
        return len(self._values)

    def at(self, place: int) -> int:
        return int(self._values[place])


class IndexIDMap(IDMap, Index):
    """Gives the rows of an empty `IndexFlat` ids of your own."""


class IndexIDMap2(IndexIDMap):
    """The same as `IndexIDMap`, which can also `reconstruct` here."""


class IndexBinaryIDMap(IDMap, IndexBinary):
    """Gives the rows of an empty `IndexBinaryFlat` ids of your own."""


class IndexBinaryIDMap2(IndexBinaryIDMap):
    """The same as `IndexBinaryIDMap`."""
