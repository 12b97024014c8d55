"""A search that remembers the sizes that fitted."""

import functools
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from gunwale._errors import InvalidArgument
from gunwale.max_mem._memory import logger
from gunwale.max_mem._search import Result, Search, Sizes, names_and_multiples

# One for all searches, since a search that held its own could not be pickled.
_LOCK = threading.Lock()


class KeyHasher:
    """Hashes the arguments named by `keys`. An array counts by its shape, dtype and device."""

    def __init__(self, keys: Collection[str] | str | None) -> None:
        self.keys = [keys] if isinstance(keys, str) else list(keys or ())

    def __call__(self, kwargs: Mapping[str, Any]) -> int:
        return hash(tuple(self._footprint(kwargs.get(key)) for key in self.keys))

    @staticmethod
    def _footprint(value: Any) -> object:
        if hasattr(value, "__dlpack__"):
            return tuple(value.shape), str(value.dtype), str(getattr(value, "device", None))
        return value


class _Keywords(dict[str, Any]):
    """Lists a call's keywords only, but also finds by name what was passed by position."""

    def __init__(self, keywords: Mapping[str, Any], all_arguments: Mapping[str, Any]) -> None:
        super().__init__(keywords)
        self._all_arguments = all_arguments

    def __missing__(self, name: str) -> Any:
        return self._all_arguments[name]

    def get(self, name: str, default: Any = None, /) -> Any:
        return super().get(name, self._all_arguments.get(name, default))


class MemoryUtilizationMaximizer:
    """A decorator that retries at smaller sizes, and starts later calls from what fitted.

    Only a size that had to shrink caps later calls, and none ever exceeds the caller's.

    Args:
        parameter_name: The size parameter, or several to shrink one after another.
        q: A size above this is rounded down to a multiple of it; one value, or one for each name.
        safe_devices: Tensor arguments on other types of device log a warning; {"cuda"} by default.
        hasher: Takes a call's keywords and returns an int. Calls that hash alike share their sizes.
        keys: The arguments to hash in place of a hasher; by default none.
        max_cache_size: How many hashes to remember, or None for all. The least recent goes first.

    Attributes:
        parameter_value: The sizes that fitted, by hash.

    >>> maximizer = gunwale.max_mem.MemoryUtilizationMaximizer()
    >>> @maximizer
    ... def work(batch_size):
    ...     if batch_size > 100:
    ...         raise RuntimeError("CUDA out of memory.")
    ...     return batch_size
    >>> work(1000), work(10), list(maximizer.parameter_value.values())
    (96, 10, [(96,)])
    """

    def __init__(
        self,
        parameter_name: str | Sequence[str] = "batch_size",
        q: int | Sequence[int] = 32,
        safe_devices: Collection[str] | None = None,
        hasher: Callable[[Mapping[str, Any]], int] | None = None,
        keys: Collection[str] | str | None = None,
        max_cache_size: int | None = 128,
    ) -> None:
        self.parameter_names, self.qs = names_and_multiples(parameter_name, q)
        if hasher is not None and keys:
            raise InvalidArgument("max_mem: a hasher does not use keys; give only one of them")
        if max_cache_size is not None and max_cache_size < 0:
            raise InvalidArgument(f"max_mem: max_cache_size is negative: {max_cache_size}")
        self.safe_devices = safe_devices
        self.max_cache_size = max_cache_size
        if hasher is None:
            hasher = KeyHasher(keys)
            if sizes := set(hasher.keys) & set(self.parameter_names):
                logger.warning("keys has the sizes %s, so each value is searched anew", sizes)
        self.hasher = hasher
        self.parameter_value: dict[int, Sizes] = {}
        # By hash, the positions of the remembered sizes above which nothing is known to fail.
        self._uncapped: dict[int, set[int]] = {}

    def reset(self) -> None:
        """Forgets every size, for when memory has become free."""
        with _LOCK:
            self.parameter_value.clear()
            self._uncapped.clear()

    def __call__(self, func: Callable[..., Result]) -> Callable[..., Result]:
        search = Search(func, self.parameter_names, self.qs, self.safe_devices)
        if isinstance(self.hasher, KeyHasher):
            search.require_arguments(self.hasher.keys)

        @functools.wraps(func)
        def remembering(*args: Any, **kwargs: Any) -> Result:
            bound = search.bind(args, kwargs)
            key = self.hasher(_Keywords(kwargs, bound.arguments))
            start = self._capped(key, search.starting_sizes(bound, self.parameter_value.get(key)))
            result: Result
            result, fitted = search.run(bound, start)
            self._remember(key, start, fitted)
            return result

        return remembering

    def _capped(self, key: int, asked: Sizes) -> Sizes:
        with _LOCK:
            known, uncapped = self.parameter_value.get(key, asked), self._uncapped.get(key, ())
            return tuple(
                size if position in uncapped else min(size, known[position])
                for position, size in enumerate(asked)
            )

    def _remember(self, key: int, start: Sizes, fitted: Sizes) -> None:
        with _LOCK:
            known = self.parameter_value.pop(key, None)
            positions = range(len(fitted))
            shrunk = {position for position in positions if fitted[position] < start[position]}
            uncapped = set(positions) if known is None else self._uncapped.get(key, set())
            self._uncapped[key] = uncapped - shrunk
            self.parameter_value[key] = tuple(
                size if known is None or position in shrunk else max(size, known[position])
                for position, size in enumerate(fitted)
            )
            while (
                self.max_cache_size is not None and len(self.parameter_value) > self.max_cache_size
            ):
                oldest = next(iter(self.parameter_value))
                del self.parameter_value[oldest]
                self._uncapped.pop(oldest, None)
