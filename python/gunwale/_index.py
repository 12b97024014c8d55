"""A base that is prepared once and searched many times."""

import functools
from typing import Any, Unpack

from gunwale import _core, _scalars
from gunwale._arrays import Array
from gunwale._call import RUN_KEYWORDS, Call
from gunwale._neighbors import Exclusions, Neighbors, RadiusNeighbors, Ranks
from gunwale._options import Options, RunOptions
from gunwale._tensor import Tensor


class Index:
    """Its own copy of `base`, uploaded to `device` and prepared for `metric`.

    Any number of threads may search it. Results come back as the kind of array that the queries
    are, on their device. Variances and covariances are estimated from the base alone.

    >>> index = gunwale.Index([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]], "cosine")
    >>> index.knn([[1.0, 3.0]], k=2).indices
    array([[1, 0]])
    """

    __module__ = "gunwale"

    def __init__(self, base: Array, metric: str | None = None, **options: Unpack[Options]) -> None:
        call = Call("Index", metric, options)
        self._index = call.run(_core.Index, call.rows("base", base))
        # Searches may come on any stream.
        call.wait(self._index.device)
        self._settings: dict[str, Any] = {"p": options.get("p"), "dtype": options.get("dtype")}
        for name, value in options.items():
            if name in ("w", "V", "VI") and value is not None:
                self._settings[name] = Tensor(value).to("cpu", dtype="float64").numpy().copy()

    def __reduce__(self) -> tuple[object, ...]:
        build = functools.partial(type(self), device=self.device, **self._settings)
        return build, (Tensor._wrap(self._index.rows()), self.metric)

    @property
    def size(self) -> int:
        """The number of rows."""
        return self._index.size

    @property
    def features(self) -> int:
        """The length of each row."""
        return self._index.features

    @property
    def metric(self) -> str:
        """The metric's name."""
        return self._index.metric

    @property
    def device(self) -> str:
        """Where the rows are kept and searched."""
        return str(self._index.device)

    def knn(
        self, queries: Array, k: int, exclude: Exclusions = None, **options: Unpack[RunOptions]
    ) -> Neighbors:
        """`gunwale.knn` against this base."""
        call, rows = self._start("knn", queries, exclude, options)
        k = _scalars.integer(call.op, "k", k)
        found = call.run(self._index.knn, rows, k, device=self._index.device)
        return Neighbors(*map(call.export, found))

    def radius_neighbors(
        self,
        queries: Array,
        radius: float,
        max_pairs: int | None = None,
        *,
        exclude: Exclusions = None,
        **options: Unpack[RunOptions],
    ) -> RadiusNeighbors:
        """`gunwale.radius_neighbors` against this base."""
        call, rows = self._start("radius_neighbors", queries, exclude, options)
        call.limit_pairs(max_pairs)
        radius = _scalars.real(call.op, "radius", radius)
        found = call.run(self._index.radius_neighbors, rows, radius, device=self._index.device)
        return RadiusNeighbors(*map(call.export, found))

    def rank(
        self,
        queries: Array,
        targets: Array,
        exclude: Exclusions = None,
        **options: Unpack[RunOptions],
    ) -> Ranks:
        """`gunwale.rank` against this base."""
        call, rows = self._start("rank", queries, exclude, options)
        target_rows = call.indices("targets", targets)
        found = call.run(self._index.rank, rows, target_rows, device=self._index.device)
        return Ranks(*map(call.export, found))

    def _start(
        self, op: str, queries: Array, exclude: Exclusions, options: RunOptions
    ) -> tuple[Call, _core.Array]:
        call = Call(op, self.metric, options, RUN_KEYWORDS)
        call.exclude(exclude)
        return call, call.rows("queries", queries)

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"Index({self.size} x {self.features}, metric={self.metric}, device={self.device})"
