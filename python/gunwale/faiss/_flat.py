"""The flat indexes. FAISS numbers rows by their places, which close up when one is removed."""

import weakref
from typing import Any, Self

import numpy as np

import gunwale
from gunwale._arrays import Array
from gunwale._errors import InvalidArgument, OutOfRange, Unsupported
from gunwale._numpy_arrays import NDArray
from gunwale._scalars import integer, real
from gunwale.faiss import _arrays, _metrics
from gunwale.faiss._metrics import METRIC_INNER_PRODUCT, METRIC_L2
from gunwale.faiss._selectors import IDSelector, SearchParameters, as_selector

_MOST_FLOAT = np.finfo(np.float32).max


class Searchable:
    """What every index does, given its flat index and what it calls the rows at some places."""

    is_trained = True
    verbose = False

    def __init__(self) -> None:
        self._selections: weakref.WeakKeyDictionary[IDSelector, tuple[object, gunwale.Selection]]
        self._selections = weakref.WeakKeyDictionary()

    @property
    def _flat(self) -> "Flat":
        raise NotImplementedError

    def _names(self, places: NDArray) -> NDArray:
        return places

    def _places(self, names: NDArray) -> NDArray:
        return names

    @property
    def ntotal(self) -> int:
        return len(self._flat._ids.values)

    def train(self, x: Array) -> None:
        """A flat index has nothing to learn."""
        self._flat._rows(x)

    def _chosen(self, selector: IDSelector) -> NDArray:
        return np.flatnonzero(selector._members(self._names(np.arange(self.ntotal))))

    def _only(self, params: SearchParameters | None) -> gunwale.Selection | None:
        if params is None or params.sel is None:
            return None
        flat = self._flat
        known = self._selections.get(params.sel)
        if known is None or known[0] is not flat._version or not params.sel._is_fixed:
            known = flat._version, flat._index.select(flat._ids.values[self._chosen(params.sel)])
            self._selections[params.sel] = known
        return known[1]

    def search(
        self,
        x: Array,
        k: int,
        *,
        params: SearchParameters | None = None,
        D: Array = None,
        I: Array = None,  # noqa: E741
    ) -> tuple[Array, Array]:
        """The distances and ids of the `k` nearest rows. A missing one has the id -1."""
        flat, k = self._flat, integer("search", "k", k)
        if k < 1:
            raise InvalidArgument(f"search: k must be 1 or more, got {k}")
        queries = flat._rows(x)
        found = flat._index.knn(queries, min(k, self.ntotal), only=self._only(params))
        distances, ids = map(_arrays.on_host, found)
        all_distances, names = np.full((len(ids), k), flat._worst), np.full((len(ids), k), -1)
        is_found = (ids >= 0) & ~np.isnan(distances)
        all_distances[:, : ids.shape[1]][is_found] = flat._reported(distances[is_found])
        names[:, : ids.shape[1]][is_found] = self._names(flat._places_of(ids[is_found]))
        return _arrays.like(queries, all_distances, D), _arrays.like(queries, names, I)

    def assign(self, x: Array, k: int, labels: Array = None) -> Array:
        return self.search(x, k, I=labels)[1]

    def search_and_reconstruct(
        self, x: Array, k: int, *, params: SearchParameters | None = None
    ) -> tuple[Array, Array, Array]:
        distances, names = self.search(x, k, params=params)
        found = _arrays.on_host(names)
        rows = np.full((*found.shape, self._flat._index.features), np.nan, np.float32)
        rows[found != -1] = self.reconstruct_batch(found[found != -1])
        return distances, names, _arrays.like(x, rows)

    def range_search(
        self, x: Array, thresh: float, *, params: SearchParameters | None = None
    ) -> tuple[Array, Array, Array]:
        """The limits, distances and ids of the rows that are strictly closer than `thresh`."""
        flat, queries = self._flat, self._flat._rows(x)
        thresh = float(np.float32(real("range_search", "thresh", thresh)))
        found = flat._index.radius_neighbors(queries, flat._radius(thresh), only=self._only(params))
        offsets, ids, distances = map(_arrays.on_host, found)
        distances = flat._reported(distances)
        is_closer = distances > thresh if flat._worst < 0 else distances < thresh
        limits = np.concatenate([[0], np.cumsum(is_closer)])[offsets]
        parts = distances[is_closer], self._names(flat._places_of(ids[is_closer]))
        is_numpy = isinstance(queries, np.ndarray)
        return (
            limits.astype(np.uint64) if is_numpy else _arrays.like(queries, limits),
            _arrays.like(queries, parts[0]),
            _arrays.like(queries, parts[1]),
        )

    def reconstruct_batch(self, key: Array, x: Array = None) -> Array:
        places, flat = self._places(_arrays.ids(key)), self._flat
        for place in places[(places < 0) | (places >= self.ntotal)][:1]:
            raise OutOfRange(f"reconstruct: there is no row {place} among {self.ntotal}")
        return _arrays.like(key if x is None else x, flat._index.get(flat._ids.values[places]), x)

    def reconstruct(self, key: int, x: Array = None) -> Array:
        row = self.reconstruct_batch([integer("reconstruct", "key", key)])[0]
        return _arrays.like(x, row, x)

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Array = None) -> Array:
        return self.reconstruct_batch(np.arange(n0, self.ntotal if ni == -1 else n0 + ni), x)

    def remove_ids(self, x: Array) -> int:
        """Takes ids or an `IDSelector`, and returns how many rows it removed."""
        places = self._chosen(as_selector(x))
        self._remove(places)
        return len(places)

    def _remove(self, places: NDArray) -> None:
        raise NotImplementedError

    def reset(self) -> None:
        self._remove(np.arange(self.ntotal))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_selections"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Searchable.__init__(self)
        vars(self).update(state)


class Index(Searchable):
    """The base of the indexes of float32 rows."""


class IndexBinary(Searchable):
    """The base of the indexes of packed bits."""


class Flat(Searchable):
    """Holds a `gunwale.Index` whose ids rise with the places."""

    d: int

    def __init__(self, index: gunwale.Index) -> None:
        super().__init__()
        self._index, self._ids, self._version = index, _arrays.Growing(), object()

    @property
    def _flat(self) -> Self:
        return self

    @property
    def metric_type(self) -> int:
        return METRIC_L2

    @property
    def _worst(self) -> Any:
        """The distance of a missing result."""
        raise NotImplementedError

    def _rows(self, x: Array) -> Array:
        return _arrays.rows(x, self._index.features, self._index.dtype)

    def _places_of(self, ids: NDArray) -> NDArray:
        known = self._ids.values
        return (
            ids if len(known) == 0 or known[-1] == len(known) - 1 else np.searchsorted(known, ids)
        )

    def _keywords(self) -> dict[str, Any]:
        """Those of `gunwale.Index` for the metric."""
        raise NotImplementedError

    def _reported(self, distances: NDArray) -> NDArray:
        raise NotImplementedError

    def _radius(self, thresh: float) -> float:
        """One of Gunwale's that holds all that `thresh` does."""
        raise NotImplementedError

    def _rebuild(self, device: str) -> None:
        ids = self._ids.values
        self._index = gunwale.Index(
            self._index.get(ids), ids=ids, device=device, **self._keywords()
        )

    def add(self, x: Array) -> None:
        self._ids.extend(_arrays.on_host(self._index.add(self._rows(x))))
        self._version = object()

    def add_with_ids(self, x: Array, ids: Array) -> None:
        raise Unsupported(
            "add_with_ids: a flat index has no ids of its own; wrap it in an IndexIDMap"
        )

    def _remove(self, places: NDArray) -> None:
        self._index.remove(self._ids.values[places])
        self._ids = _arrays.Growing(np.delete(self._ids.values, places))
        self._version = object()

    def check_compatible_for_merge(self, other: Searchable) -> None:
        if (
            not isinstance(other, Flat)
            or other is self
            or (other.d, other._keywords()) != (self.d, self._keywords())
        ):
            raise InvalidArgument(
                "merge_from: it takes another index of the same kind, features and metric"
            )

    def merge_from(self, other: "Flat", add_id: int = 0) -> None:
        """Moves the rows of `other` to the end of this index."""
        self.check_compatible_for_merge(other)
        if add_id != 0:
            raise InvalidArgument("merge_from: a flat index has no ids to shift by add_id")
        self.add(other.reconstruct_n())
        other.reset()


class IndexFlat(Flat, Index):
    """Rows of `d` features, searched exactly. L2 distances are squared."""

    def __init__(self, d: int, metric: int = METRIC_L2, *, device: str = "cpu") -> None:
        self.d, self._metric_type, self._metric_arg = _features(d), metric, 0.0
        super().__init__(
            gunwale.Index(np.empty((0, d), np.float32), device=device, **self._keywords())
        )

    @property
    def metric_type(self) -> int:
        return self._metric_type

    @metric_type.setter
    def metric_type(self, metric: int) -> None:
        self._set_metric(metric, self._metric_arg)

    @property
    def metric_arg(self) -> float:
        """The exponent of `METRIC_Lp`."""
        return self._metric_arg

    @metric_arg.setter
    def metric_arg(self, argument: float) -> None:
        self._set_metric(self._metric_type, real("faiss", "metric_arg", argument))

    def _set_metric(self, metric: int, argument: float) -> None:
        differs = _metrics.keywords(metric, argument) != self._keywords()
        self._metric_type, self._metric_arg = metric, argument
        if differs:
            self._rebuild(self._index.device)

    @property
    def code_size(self) -> int:
        return 4 * self.d

    @property
    def _worst(self) -> Any:
        return -_MOST_FLOAT if self.metric_type == METRIC_INNER_PRODUCT else _MOST_FLOAT

    def _keywords(self) -> dict[str, Any]:
        return _metrics.keywords(self.metric_type, self.metric_arg)

    def _reported(self, distances: NDArray) -> NDArray:
        power = _metrics.exponent(self.metric_type, self.metric_arg)
        return (
            distances if power == 1 else (distances.astype(np.float64) ** power).astype(np.float32)
        )

    def _radius(self, thresh: float) -> float:
        if self.metric_type == METRIC_INNER_PRODUCT:
            return thresh
        return float(max(thresh, 0) ** (1 / _metrics.exponent(self.metric_type, self.metric_arg)))


class IndexFlatL2(IndexFlat):
    """`IndexFlat` with squared Euclidean distances."""

    def __init__(self, d: int, *, device: str = "cpu") -> None:
        super().__init__(d, METRIC_L2, device=device)


class IndexFlatIP(IndexFlat):
    """`IndexFlat` with inner products, of which the largest come first."""

    def __init__(self, d: int, *, device: str = "cpu") -> None:
        super().__init__(d, METRIC_INNER_PRODUCT, device=device)


class IndexBinaryFlat(Flat, IndexBinary):
    """Rows of `d` bits, packed in uint8. A distance is the number of bits that differ."""

    def __init__(self, d: int, *, device: str = "cpu") -> None:
        if _features(d) % 8:
            raise InvalidArgument(f"faiss: the bits of a row must be a multiple of 8, got {d}")
        self.d, self.code_size = d, d // 8
        super().__init__(
            gunwale.Index(np.empty((0, d // 8), np.uint8), device=device, **self._keywords())
        )

    @property
    def _worst(self) -> Any:
        return np.int32(2**31 - 1)

    def _keywords(self) -> dict[str, Any]:
        return {"metric": "hamming", "packed": True}

    def _reported(self, distances: NDArray) -> NDArray:
        counts: NDArray = np.rint(distances.astype(np.float64) * self.d).astype(np.int32)
        return counts

    def _radius(self, thresh: float) -> float:
        return max(thresh, 0) / self.d


def _features(d: int) -> int:
    if not 0 <= integer("faiss", "d", d) < 2**31:
        raise InvalidArgument(f"faiss: d must be from 0 to 2^31 - 1, got {d}")
    return int(d)
