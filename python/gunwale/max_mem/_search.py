"""The search for sizes at which a function fits in memory."""

import functools
import inspect
import io
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

from gunwale._errors import InvalidArgument, OutOfMemory, Unsupported
from gunwale.max_mem import _memory
from gunwale.max_mem._memory import logger

Result = TypeVar("Result")
Sizes: TypeAlias = tuple[int, ...]


def floor_to_nearest_multiple_of(x: int, q: int) -> int:
    """`x` rounded down to a multiple of `q`, unless that would be 0.

    >>> [gunwale.max_mem.api.floor_to_nearest_multiple_of(x, 32) for x in (500, 20)]
    [480, 20]
    """
    return x - x % q if x > q else x


def names_and_multiples(
    parameter_name: str | Sequence[str], q: int | Sequence[int]
) -> tuple[tuple[str, ...], Sizes]:
    names = (parameter_name,) if isinstance(parameter_name, str) else tuple(parameter_name)
    multiples = (q,) if isinstance(q, int) else tuple(q)
    if len(multiples) == 1:
        multiples *= len(names)
    if len(multiples) != len(names) or min(multiples, default=0) < 1:
        raise InvalidArgument(
            f"max_mem: the length of q={q!r} does not match {names}, or a q is below 1"
        )
    return names, multiples


def _parameter(function: Callable[..., Any], name: str) -> inspect.Parameter:
    parameter = inspect.signature(function).parameters.get(name)
    if parameter is None:
        raise InvalidArgument(f"max_mem: {function} does not have a parameter {name}")
    return parameter


def _refuse_second_reading(bound: inspect.BoundArguments, error: Exception) -> None:
    """What the failed try took from an iterator would be missing from the next."""
    for value in (*bound.args, *bound.kwargs.values()):
        is_output = isinstance(value, io.IOBase) and (value.closed or value.writable())
        if isinstance(value, Iterator) and not is_output:
            raise Unsupported(
                "max_mem: the function ran out of memory, and cannot run again because it may have "
                f"used up part of its {type(value).__name__}; pass a list or another collection"
            ) from error


class Search:
    """Calls one function at falling sizes until it fits."""

    def __init__(
        self,
        function: Callable[..., Any],
        names: tuple[str, ...],
        multiples: Sizes,
        safe_devices: Collection[str] | None,
    ) -> None:
        self._function, self._names, self._multiples = function, names, multiples
        safe_devices = [safe_devices] if isinstance(safe_devices, str) else safe_devices
        self._safe_devices = {"cuda"} if safe_devices is None else set(safe_devices)
        self._signature = inspect.signature(function)
        self._defaults = [self._default_of(_parameter(function, name)) for name in names]

    @staticmethod
    def _default_of(parameter: inspect.Parameter) -> int | None:
        if parameter.annotation not in (parameter.empty, int, "int", int | None, "int | None"):
            logger.warning(
                "%s is annotated as %s, not as int", parameter.name, parameter.annotation
            )
        is_missing = parameter.default is parameter.empty or parameter.default is None
        return None if is_missing else int(parameter.default)

    def require_arguments(self, names: Collection[str]) -> None:
        parameters = self._signature.parameters.values()
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            for name in names:
                _parameter(self._function, name)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        """The call's arguments, in which a size may be missing."""
        bound = self._signature.bind_partial(*args, **kwargs)
        bound.apply_defaults()
        return bound

    def starting_sizes(self, bound: inspect.BoundArguments, fallback: Sizes | None = None) -> Sizes:
        """Each size as it was passed, or else its default, or else its `fallback`."""
        sizes = []
        for position, name in enumerate(self._names):
            size = bound.arguments.get(name)
            if size is None:
                size = self._defaults[position] or (fallback and fallback[position])
            if not isinstance(size, int) or size < 1:
                raise InvalidArgument(f"max_mem: {name} must be a positive int, got {size!r}")
            sizes.append(size)
        return tuple(sizes)

    def run(self, bound: inspect.BoundArguments, start: Sizes) -> tuple[Any, Sizes]:
        """Shrinks the first size until 1 fails, then the next, and so on."""
        devices = _memory.tensor_devices((*bound.args, *bound.kwargs.values()))
        if unsafe := {device.type for device in devices} - self._safe_devices:
            logger.warning(
                "Tensors on %s: outside Gunwale's own calls, running out of memory there may end "
                "the process. Add the device to safe_devices to accept that.",
                ", ".join(sorted(unsafe)),
            )
        sizes, was_advised = list(start), False
        while True:
            bound.arguments.update(zip(self._names, sizes, strict=True))
            try:
                return self._function(*bound.args, **bound.kwargs), tuple(sizes)
            except Exception as error:
                if not _memory.is_oom_error(error):
                    raise
                logger.info("Out of memory at %s", dict(zip(self._names, sizes, strict=True)))
                traceback.clear_frames(error.__traceback__)
                if max(sizes) == 1:
                    _memory.log_memory_summaries(devices)
                    _memory.free_memory()
                    names = " and ".join(self._names)
                    raise MemoryError(f"max_mem: out of memory even with {names} at 1") from error
                _refuse_second_reading(bound, error)
                max_rows = error.max_rows if isinstance(error, OutOfMemory) else None

            # Outside the handler, nothing refers to the failed try any more.
            _memory.free_memory()
            position = next(place for place, size in enumerate(sizes) if size > 1)
            smaller = sizes[position] // 2
            # A size may count something other than rows, so advice that failed must at least halve.
            if max_rows and max_rows < sizes[position] and not (was_advised and max_rows > smaller):
                smaller, was_advised = max_rows, True
            sizes[position] = floor_to_nearest_multiple_of(smaller, self._multiples[position])


def maximize_memory_utilization_decorator(
    parameter_name: str | Sequence[str] = "batch_size",
    q: int | Sequence[int] = 32,
    safe_devices: Collection[str] | None = None,
) -> Callable[[Callable[..., Result]], Callable[..., tuple[Result, Sizes]]]:
    """A decorator that retries at smaller sizes, remembers nothing and returns `(result, sizes)`.

    After a failure for lack of memory, the size goes to the rows that the error says fit, or else
    to its half. The whole function runs again. If 1 fails for every size, it raises `MemoryError`.

    Args:
        parameter_name: The size parameter, or several to shrink one after another.
        q: A size above this is rounded down to a multiple of it; one value, or one for each name.
        safe_devices: Tensor arguments on other types of device log a warning; {"cuda"} by default.

    >>> @gunwale.max_mem.api.maximize_memory_utilization_decorator()
    ... def work(batch_size=1000):
    ...     if batch_size > 100:
    ...         raise RuntimeError("CUDA out of memory.")
    ...     return "done"
    >>> work()
    ('done', (96,))
    """
    names, multiples = names_and_multiples(parameter_name, q)

    def decorate(function: Callable[..., Result]) -> Callable[..., tuple[Result, Sizes]]:
        search = Search(function, names, multiples, safe_devices)

        @functools.wraps(function)
        def retrying(*args: Any, **kwargs: Any) -> tuple[Result, Sizes]:
            bound = search.bind(args, kwargs)
            return search.run(bound, search.starting_sizes(bound))

        return retrying

    return decorate


def infer_maximum_batch_size(
    parameter_name: str = "batch_size", x_parameter_name: str = "x", max_value: int | None = None
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """A decorator, placed outermost, that turns a missing or None size into `len(x)`.

    `max_value` caps a size found in this way, but not one that the caller gave.

    >>> @gunwale.max_mem.infer_maximum_batch_size(max_value=64)
    ... def size_for(x, batch_size=None):
    ...     return batch_size
    >>> size_for(range(10)), size_for(range(1000)), size_for(range(10), 500)
    (10, 64, 500)
    """
    if max_value is not None and max_value < 1:
        raise InvalidArgument(f"max_mem: max_value must be positive, got {max_value}")

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        signature = inspect.signature(function)
        x_default = _parameter(function, x_parameter_name).default

        @functools.wraps(function)
        def inferring(*args: Any, **kwargs: Any) -> Result:
            bound = signature.bind_partial(*args, **kwargs)
            if bound.arguments.get(parameter_name, kwargs.get(parameter_name)) is not None:
                return function(*args, **kwargs)
            x = bound.arguments.get(x_parameter_name, x_default)
            if x is inspect.Parameter.empty:
                raise TypeError(f"max_mem: {parameter_name} needs {x_parameter_name}, not given")
            size = max(1, len(x) if max_value is None else min(len(x), max_value))
            if parameter_name in bound.arguments and parameter_name not in kwargs:
                position = list(signature.parameters).index(parameter_name)
                return function(*args[:position], size, *args[position + 1 :], **kwargs)
            return function(*args, **{**kwargs, parameter_name: size})

        return inferring

    return decorate
