"""One call into the library: its arrays in, its keywords, its stream, and its results out."""

from collections.abc import Callable, Mapping, Set
from typing import Any, TypeVar

import numpy as np

from gunwale import _arrays, _core, _limits, _numpy_arrays, _options, _scalars, _tensor
from gunwale._arrays import Array, Library, torch_arrays
from gunwale._errors import InvalidArgument, Unsupported
from gunwale._progress import Bar

Result = TypeVar("Result")

ALL_KEYWORDS = _options.Options.__optional_keys__
RUN_KEYWORDS = _options.RunOptions.__optional_keys__

_WITHOUT_SLOPES = frozenset(
    ("dbscan", "duplicates", "isfinite", "isinf", "isreal", "item", "plan", "rank")
)
"""Ops whose results have no gradient to lose."""


class Call:
    """Gathers the arguments of `op`. Give it every array, then `run`, then `export` each result.

    Results are arrays of the library of the first input on a GPU, or else of the first input that
    is not NumPy's.
    """

    __slots__ = (
        *("_bar", "_device", "_gpus", "_has_torch", "_is_auto", "_library", "_model"),
        *("_must_wait", "_rows_device", "drops_gradients", "op", "options"),
    )

    def __init__(
        self,
        op: str,
        metric: object,
        keywords: Mapping[str, Any],
        accepted: Set[str] = ALL_KEYWORDS,
    ) -> None:
        self.op = op
        self._library = Library.NUMPY
        self._model: Array = None
        self._rows_device: _core.Device | None = None
        self._device: _core.Device | None = None
        self._gpus: list[tuple[_core.Device, Library]] = []
        self._has_torch = self._is_auto = False
        self._must_wait = False
        self._bar: Bar | None = None
        self.drops_gradients = op not in _WITHOUT_SLOPES
        self.options = _core.Options(*_options.metric_and_p(op, metric, keywords.get("p")))
        for name, value in keywords.items():
            if name not in accepted:
                raise TypeError(f"{op}() got an unexpected keyword argument {name!r}")
            if value is not None:
                self._set(name, value)

    def _set(self, name: str, value: Any) -> None:
        op, options = self.op, self.options
        match name:
            case "w":
                options.weights = self.array(name, value)
            case "V":
                options.variances = self.array(name, value)
            case "VI":
                options.inverse_covariance = self.array(name, value)
            case "period":
                options.period = self.array(name, value)
            case "packed" if isinstance(value, bool | np.bool_):
                options.packed = bool(value)
            case "packed":
                raise InvalidArgument(f"{op}: packed must be a bool, got {value!r}")
            case "dtype":
                options.set_dtype(_scalars.dtype_name(op, value))
            case "device":
                self._device = options.device = _scalars.device_of(value)
                self._is_auto = value == "auto"
            case "memory":
                options.memory = _scalars.byte_count(op, name, value)
            case "limits":
                options.set_limits(_limits.to_core(op, value))
            case "threads":
                options.set_threads(_scalars.integer(op, name, value, bits=32))
            case "progress" if callable(value):
                options.set_progress(value)
            case "progress" if not isinstance(value, bool | int | np.bool_):
                raise InvalidArgument(f"{op}: progress must be a bool or a function, got {value!r}")
            case "progress" if value:
                self._bar = Bar(op)
                options.set_progress(self._bar)

    def _note(self, array: _core.Array, library: Library) -> _core.Array:
        if library is not Library.NUMPY:
            self._has_torch |= library is Library.TORCH
            device = array.device
            if device.is_cuda:
                self._gpus.append((device, library))
        return array

    def _library_of(self, name: str, value: Array) -> Library:
        """Also refuses a tensor that PyTorch would lose track of."""
        library = _arrays.library_of(value)
        if library is Library.TORCH:
            torch_arrays().require_untracked(self.op, name, value, self.drops_gradients)
        return library

    def array(self, name: str, value: Array) -> _core.Array:
        """Reads an input that has no say in the kind or the device of the results."""
        library = self._library_of(name, value)
        return self._note(_arrays.read(self.op, name, value, library), library)

    def rows(self, name: str, value: Array) -> _core.Array:
        """Reads a main input."""
        library = self._library_of(name, value)
        # Vulkan cannot see PyTorch's memory on an Apple GPU, so it goes through the host.
        travels = library is Library.TORCH and value.is_mps and "vulkan" in str(self._device)
        source = value.detach().cpu() if travels else value
        array = self._note(_arrays.read(self.op, name, source, library), library)
        if library is Library.NUMPY:
            return array
        if self._rows_device is None:
            device = array.device
            if device.is_cuda:
                self._rows_device = device
            if device.is_cuda or self._library is Library.NUMPY:
                self._library, self._model = library, value
        return array

    def indices(self, name: str, value: Array, is_main: bool = False) -> _core.Array:
        """Reads row numbers. NumPy would take an empty list for floats."""
        if _arrays.library_of(value) is Library.NUMPY:
            value = _numpy_arrays.convert(self.op, name, value)
            if value.size == 0 or value.dtype.kind == "u":
                value = value.astype(np.int64)
        return self.rows(name, value) if is_main else self.array(name, value)

    def write_to(self, out: Array) -> None:
        library = _arrays.library_of(out)
        self.options.out = self._note(_arrays.prepare_out(self.op, out, library), library)

    def exclude(self, exclude: Any) -> None:
        if exclude is None:
            return
        if hasattr(exclude, "tocsr"):
            matrix = exclude.tocsr()
            exclude = (matrix.indptr, matrix.indices)
        if not isinstance(exclude, tuple | list) or len(exclude) != 2:
            raise InvalidArgument(
                f"{self.op}: exclude must be a pair (offsets, indices) or a SciPy sparse matrix"
            )
        self.options.set_exclude(
            self.indices("exclude's offsets", exclude[0]),
            self.indices("exclude's indices", exclude[1]),
        )

    def limit_lengths(self, queries: Array | None, base: Array | None) -> None:
        self.options.set_lengths(
            None if queries is None else self.indices("query_lengths", queries),
            None if base is None else self.indices("base_lengths", base),
        )

    def choose_algorithm(self, name: object) -> None:
        if name not in ("auto", "scan", "tree"):
            raise InvalidArgument(f"{self.op}: algorithm must be auto, scan or tree, got {name!r}")
        if name != "auto":
            self.options.choose_algorithm(name == "tree")

    def limit_pairs(self, max_pairs: int | None) -> None:
        if max_pairs is not None:
            self.options.max_pairs = _scalars.integer(self.op, "max_pairs", max_pairs)

    def choose_stream(self, device: _core.Device | None = None) -> None:
        """Joins PyTorch's current stream and its allocator on the device that computes.

        That stream orders only PyTorch's tensors on that device. With any other array on a GPU, the
        call waits for the GPU before and after.
        """
        device = device or self._device or self._rows_device
        if device and self._has_torch and torch_arrays().has_started(device):
            torch_arrays().BRIDGE.join(self.options, device)
        for gpu, library in self._gpus:
            self._must_wait |= library is not Library.TORCH or gpu != device

    def wait(self, device: _core.Device) -> None:
        """Waits for the streams on which this call's work on `device` may be."""
        _core.synchronize_default_stream(device)
        if self._has_torch:
            torch_arrays().synchronize(device)

    def step(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Calls into the library, after `choose_stream`."""
        if not self._must_wait:
            return function(*arguments)
        for gpu, _ in self._gpus:
            self.wait(gpu)
        try:
            return function(*arguments)
        finally:
            for gpu, _ in self._gpus:
                self.wait(gpu)

    def run(
        self,
        function: Callable[..., Result],
        *arguments: object,
        device: _core.Device | None = None,
    ) -> Result:
        """Calls `function(*arguments, options)`, which computes on `device` if one is given."""
        self.choose_stream(device)
        try:
            return self.step(function, *arguments, self.options)
        except Unsupported:
            if not (self._is_auto and "vulkan" in str(self._device)):
                raise
            # Vulkan lacks some types, such as float64, and refuses them before any work.
            self._device = self.options.device = _scalars.device_of("cpu")
            return self.step(function, *arguments, self.options)
        finally:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def export(self, array: _core.Array) -> Array:
        if self._library is Library.NUMPY:
            return _numpy_arrays.export(array)
        if self._library is Library.TORCH:
            tensor = torch_arrays().export(array)
            # MPS has no float64, so such a result stays on the host.
            returns = self._model.is_mps and array.dtype != "float64"
            return tensor.to(self._model.device) if returns else tensor
        return _tensor.export_like(array, self._model)
