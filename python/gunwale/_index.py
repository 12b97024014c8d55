"""Rows with ids, which can be changed, filtered, saved and searched."""

import os
from collections.abc import Set
from typing import Any, Self, TypeAlias, Unpack

import numpy as np

from gunwale import _core, _numpy_arrays, _scalars
from gunwale._arrays import Array
from gunwale._call import RUN_KEYWORDS, Call
from gunwale._errors import IoError, OutOfRange
from gunwale._neighbors import Exclusions, Neighbors, RadiusNeighbors, Ranks
from gunwale._numpy_arrays import NDArray
from gunwale._options import Options, Resources, RunOptions
from gunwale._scalars import Bytes
from gunwale._tensor import Tensor

Folder: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_RESOURCES = Resources.__optional_keys__
_PICKLE_VERSION = 1


class Selection:
    """A set of ids for `only`, from `Index.select`. Reusing it saves looking them up again."""

    __module__ = "gunwale"

    def __init__(self, ids: Array) -> None:
        call = Call("select", None, {})
        self._ids = call.run(_core.Selection, _read_ids(call, "ids", ids))


class Index:
    """Its own copy of `base` on `device`, for exact searches in `metric`.

    Args:
        base: [n, d] rows, of which there may be none. They set the features and the dtype.
        metric: As for `knn`. Variances and covariances are estimated from `base`, and then fixed.
        ids: An int64 of 0 or more for each row; by default 0, 1, 2 and so on.
        resident: The most bytes to hold on the device, such as "8GiB". What does not fit stays on
            the host or, for the CPU, on disk.
        **options: As for `cdist`.

    Any number of threads may search and change it. A search sees it as it was between two changes,
    and gives the kind of array that the queries are, on their device.

    >>> index = gunwale.Index([[1.0, 0.0], [0.0, 1.0]], "cosine")
    >>> index.add([[-1.0, 0.0]], ids=[70])
    array([70])
    >>> index.knn([-3.0, 1.0], k=2).indices
    array([70,  1])
    """

    __module__ = "gunwale"

    def __init__(
        self,
        base: Array,
        metric: str | None = None,
        *,
        ids: Array = None,
        resident: Bytes | None = None,
        **options: Unpack[Options],
    ) -> None:
        call = Call("Index", metric, options)
        rows = call.rows("base", base)
        names = None if ids is None else call.indices("ids", ids)
        self._adopt(call.run(_core.Index, rows, names, _budget(call, resident), [], [], 0))

    def _adopt(self, index: _core.Index) -> None:
        self._index, self._device = index, index.device

    @classmethod
    def open(
        cls,
        folder: Folder,
        device: object = None,
        resident: Bytes | None = None,
        **options: Unpack[Resources],
    ) -> Self:
        """The index that was saved in `folder`, on any device; by default on the CPU."""
        call = Call("open", None, {**options, "device": device}, _RESOURCES | {"device"})
        index = cls.__new__(cls)
        index._adopt(call.run(_core.Index.open, os.fsencode(folder), _budget(call, resident)))
        return index

    def save(self, folder: Folder, **options: Unpack[Resources]) -> None:
        """Replaces the index in `folder` in one step, and writes only what has changed there.

        It raises `IoError` if another writer has saved there since this index was opened or saved.
        """
        call = Call("save", None, options, _RESOURCES)
        call.run(self._index.save, os.fsencode(folder), device=self._device)

    def __getstate__(self) -> dict[str, Any]:
        rows, ids, *rest, (p, dtype, packed, *arrays) = self._index.contents()
        w, variances, inverse, period, statistics = (
            one and _numpy_arrays.export(one) for one in arrays
        )
        p = p if self.metric == "minkowski" else None
        return {
            "version": _PICKLE_VERSION,
            "rows": Tensor._wrap(rows),
            "ids": _numpy_arrays.export(ids),
            "rest": rest,
            "metric": self.metric,
            "options": {
                "p": p,
                "dtype": dtype,
                "packed": packed,
                "w": w,
                "V": variances,
                "VI": inverse,
                "period": period,
            },
            "statistics": statistics,
            "device": self.device,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > _PICKLE_VERSION:
            raise IoError("Index: this pickle is from a later release; upgrade Gunwale")
        call = Call("Index", state["metric"], {**state["options"], "device": state["device"]})
        if state["statistics"] is not None:
            call.options.statistics = call.array("statistics", state["statistics"])
        rows, ids = call.rows("base", state["rows"]), call.array("ids", state["ids"])
        self._adopt(call.run(_core.Index, rows, ids, *state["rest"]))

    @property
    def size(self) -> int:
        """The number of rows."""
        return self._index.size

    @property
    def features(self) -> int:
        """The length of each row."""
        return self._index.features

    @property
    def dtype(self) -> str:
        """The name of the type that the rows are kept in."""
        return self._index.dtype

    @property
    def metric(self) -> str:
        """The metric's name."""
        return self._index.metric

    @property
    def device(self) -> str:
        """Where the rows are searched."""
        return str(self._device)

    @property
    def ids(self) -> NDArray:
        """The ids of all rows, in rising order."""
        return _numpy_arrays.export(self._index.ids())

    def add(self, rows: Array, ids: Array = None, **options: Unpack[Resources]) -> Array:
        """Adds rows, and returns their ids. A known id replaces its row.

        By default the ids are the next ones that have never been used. Rows that the index's dtype
        would round are refused.
        """
        call = Call("add", None, options, _RESOURCES)
        given = call.rows("rows", rows)
        names = None if ids is None else call.indices("ids", ids)
        return call.export(call.run(self._index.add, given, names, device=self._device))

    def remove(self, ids: Array, **options: Unpack[Resources]) -> int:
        """Removes the rows with these ids, and returns how many were there."""
        call = Call("remove", None, options, _RESOURCES)
        return call.run(self._index.remove, _read_ids(call, "ids", ids), device=self._device)

    def get(self, ids: Array) -> Array:
        """The rows with these ids, as they were given. An unknown id raises `OutOfRange`."""
        call = Call("get", None, {})
        wanted = call.indices("ids", ids, is_main=True)
        return call.export(call.run(self._index.get, wanted, device=self._device))

    def labels(self, ids: Array) -> NDArray:
        """What the command line calls these rows: their labels, or else their ids as text."""
        numbers = np.asarray(ids.tolist() if hasattr(ids, "tolist") else ids)
        texts = []
        for number in numbers.flat:
            if _scalars.integer("labels", "an id", number) not in self:
                raise OutOfRange(f"labels: the id {number} is not in the index")
            texts.append(self._index.label(int(number)) or str(number))
        return np.array(texts, object).reshape(numbers.shape)

    def select(self, ids: Array) -> Selection:
        """These ids, ready for the `only` of many searches. It follows the index's changes."""
        return Selection(ids)

    def knn(
        self,
        queries: Array,
        k: int,
        exclude: Exclusions = None,
        *,
        only: Array | Selection = None,
        **options: Unpack[RunOptions],
    ) -> Neighbors:
        """`gunwale.knn` among these rows, with ids in `indices` and in `exclude`.

        `only` keeps the search to some ids. A list that it leaves short ends in the id -1 and the
        worst distance. A query with one axis gives results with one axis.
        """
        call, rows, among = self._start("knn", queries, exclude, only, options)
        k = _scalars.integer(call.op, "k", k)
        found = call.run(self._index.knn, rows, k, among, device=self._device)
        return Neighbors(*map(call.export, found))

    def radius_neighbors(
        self,
        queries: Array,
        radius: float,
        max_pairs: int | None = None,
        *,
        exclude: Exclusions = None,
        only: Array | Selection = None,
        **options: Unpack[RunOptions],
    ) -> RadiusNeighbors:
        """`gunwale.radius_neighbors` among these rows, by rising id. See `knn` for `only`."""
        call, rows, among = self._start("radius_neighbors", queries, exclude, only, options)
        call.limit_pairs(max_pairs)
        radius = _scalars.real(call.op, "radius", radius)
        found = call.run(self._index.radius_neighbors, rows, radius, among, device=self._device)
        return RadiusNeighbors(*map(call.export, found))

    def rank(
        self,
        queries: Array,
        targets: Array,
        exclude: Exclusions = None,
        *,
        only: Array | Selection = None,
        **options: Unpack[RunOptions],
    ) -> Ranks:
        """`gunwale.rank` among these rows. The targets are ids, which need not be in `only`."""
        call, rows, among = self._start("rank", queries, exclude, only, options)
        target_ids = call.indices("targets", targets)
        found = call.run(self._index.rank, rows, target_ids, among, device=self._device)
        return Ranks(*map(call.export, found))

    def _start(
        self, op: str, queries: Array, exclude: Exclusions, only: Array, options: RunOptions
    ) -> tuple[Call, _core.Array, _core.Selection | None]:
        call = Call(op, None, options, RUN_KEYWORDS)
        call.exclude(exclude)
        if only is not None and not isinstance(only, Selection):
            only = Selection(only)
        return call, call.rows("queries", queries), only and only._ids

    def __contains__(self, id: int) -> bool:
        return self._index.contains(_scalars.integer("Index", "an id", id))

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"Index({self.size} x {self.features}, metric={self.metric}, device={self.device})"


def _read_ids(call: Call, name: str, ids: Array) -> _core.Array:
    """For ids whose order does not matter, so that a set will do."""
    if isinstance(ids, Set):
        ids = list(ids)
    return call.indices(name, ids, is_main=True)


def _budget(call: Call, resident: Bytes | None) -> int | None:
    return None if resident is None else _scalars.byte_count(call.op, "resident", resident)
