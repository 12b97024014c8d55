"""FAISS's files of flat indexes and ID maps, which are little-endian and packed."""

import contextlib
import io
import os
import secrets
import shutil
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from gunwale._errors import InvalidArgument, IoError
from gunwale._numpy_arrays import NDArray
from gunwale.faiss import _arrays
from gunwale.faiss._factory import refuse_approximate
from gunwale.faiss._flat import (
    Flat,
    IndexBinary,
    IndexBinaryFlat,
    IndexFlat,
    IndexFlatIP,
    IndexFlatL2,
    Searchable,
)
from gunwale.faiss._id_maps import (
    IDMap,
    IndexBinaryIDMap,
    IndexBinaryIDMap2,
    IndexIDMap,
    IndexIDMap2,
)
from gunwale.faiss._metrics import METRIC_INNER_PRODUCT, METRIC_L2

IO_FLAG_READ_ONLY = 2
IO_FLAG_MMAP = 8 | 0x646F0000

_BATCH_BYTES = 64 << 20
_HEADER = struct.Struct("<iqqq?i")
"""Features, rows, two numbers that are always 2^20, whether it is trained, and the metric."""
_BINARY_HEADER = struct.Struct("<iiq?i")
"""Bits, bytes in a row, rows, whether it is trained, and the metric."""
_COUNT = struct.Struct("<Q")
_ARGUMENT = struct.Struct("<f")
_FLAT_TAGS = {METRIC_L2: b"IxF2", METRIC_INNER_PRODUCT: b"IxFI"}
_MAPS: dict[bytes, type[IDMap]] = {
    b"IxM2": IndexIDMap2,
    b"IxMp": IndexIDMap,
    b"IBM2": IndexBinaryIDMap2,
    b"IBMp": IndexBinaryIDMap,
}
_OTHER_TAGS = {
    b"Iw": "IndexIVF",
    b"Iv": "IndexIVF",
    b"IH": "IndexHNSW",
    b"IN": "IndexNSG",
    b"IxP": "IndexPQ or IndexPreTransform",
    b"IxS": "IndexScalarQuantizer",
    b"IxH": "IndexLSH",
    b"IxR": "IndexRefine",
    b"IBw": "IndexBinaryIVF",
    b"IBH": "IndexBinaryHNSW",
}


class PyCallbackIOWriter:
    """Has an index written by calling `callback` with its bytes."""

    def __init__(self, callback: Callable[[bytes], object], bs: int = 0) -> None:
        self.write = callback


class PyCallbackIOReader:
    """Has an index read by calling `callback` with a number of bytes."""

    def __init__(self, callback: Callable[[int], bytes], bs: int = 0) -> None:
        self.read = callback


class BufferedIOWriter(PyCallbackIOWriter):
    """The writer itself, since rows are already written in large batches."""

    def __init__(self, writer: PyCallbackIOWriter, bsz: int = 0) -> None:
        super().__init__(writer.write)


class BufferedIOReader(PyCallbackIOReader):
    """The reader itself, since rows are already read in large batches."""

    def __init__(self, reader: PyCallbackIOReader, bsz: int = 0) -> None:
        super().__init__(reader.read)


File: TypeAlias = str | os.PathLike[str]


def _batches(rows: int, row_bytes: int) -> Iterator[tuple[int, int]]:
    step = max(_BATCH_BYTES // max(row_bytes, 1), 1)
    return ((first, min(step, rows - first)) for first in range(0, rows, step))


def _header(flat: Flat) -> bytes:
    if not isinstance(flat, IndexFlat):
        return _BINARY_HEADER.pack(flat.d, flat.d // 8, flat.ntotal, True, METRIC_L2)
    header = _HEADER.pack(flat.d, flat.ntotal, 1 << 20, 1 << 20, True, flat.metric_type)
    return header + (_ARGUMENT.pack(flat.metric_arg) if flat.metric_type > METRIC_L2 else b"")


def _parts(index: Searchable) -> Iterator[bytes]:
    flat = index._flat
    if isinstance(index, IDMap):
        yield next(tag for tag, kind in _MAPS.items() if isinstance(index, kind)) + _header(flat)
    tag = _FLAT_TAGS.get(flat.metric_type, b"IxFl") if isinstance(flat, IndexFlat) else b"IBxF"
    yield tag + _header(flat) + _COUNT.pack(flat.ntotal * flat._index.features)
    for first, count in _batches(flat.ntotal, 4 * flat._index.features):
        yield flat.reconstruct_n(first, count).tobytes()
    if isinstance(index, IDMap):
        yield _COUNT.pack(flat.ntotal) + index._ids.values.tobytes()


def write_index(index: Searchable, file: File | PyCallbackIOWriter, io_flags: int = 0) -> None:
    """Writes a file that FAISS reads. An older file stays whole until the new one is."""
    if not isinstance(index, Searchable):
        raise InvalidArgument(
            f"write_index: it takes an index of gunwale.faiss, got {type(index).__name__}"
        )
    if isinstance(file, PyCallbackIOWriter):
        for part in _parts(index):
            file.write(part)
        return
    path = Path(file).resolve()
    in_place = path.exists() and not path.is_file()
    draft = path if in_place else path.with_name(f".{secrets.token_hex(8)}.gunwale-partial")
    try:
        with draft.open("wb") as output:
            output.writelines(_parts(index))
            if in_place:
                return
            output.flush()
            os.fsync(output.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise IoError(f"{file}: cannot write: {error.strerror}") from error
    finally:
        if not in_place:
            draft.unlink(missing_ok=True)


class _Parser:
    def __init__(self, read: Callable[[int], bytes], name: object) -> None:
        self._read, self._name = read, name

    def damaged(self, cause: str) -> IoError:
        return IoError(f"{self._name}: it is damaged, or no index of FAISS's: {cause}")

    def take(self, count: int) -> bytes:
        """In pieces, so that no size that a file claims is allocated before it has been read."""
        pieces = []
        while count > 0:
            pieces.append(self._read(min(count, _BATCH_BYTES)))
            if not pieces[-1]:
                raise self.damaged("it ends too early")
            count -= len(pieces[-1])
        return b"".join(pieces)

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        return layout.unpack(self.take(layout.size))

    def header(self, is_binary: bool) -> tuple[int, int, int, float]:
        """The features, the rows, the metric and its argument."""
        if is_binary:
            d, row_bytes, rows, _, metric = self.unpack(_BINARY_HEADER)
        else:
            d, rows, _, _, _, metric = self.unpack(_HEADER)
        if d < 0 or rows < 0 or (d == 0 and rows > 0) or (is_binary and d != 8 * row_bytes):
            raise self.damaged(f"it claims {rows} rows of {d} features")
        has_argument = not is_binary and metric > METRIC_L2
        return d, rows, metric, self.unpack(_ARGUMENT)[0] if has_argument else 0.0

    def flat(self, tag: bytes) -> Flat:
        if tag not in (*_FLAT_TAGS.values(), b"IxFl", b"IBxF"):
            for start, name in _OTHER_TAGS.items():
                if tag.startswith(start):
                    refuse_approximate(f"{self._name} holds an {name}, which")
            raise self.damaged(f"{tag!r} is not the tag of a flat index")
        d, rows, metric, argument = self.header(tag == b"IBxF")
        flat: Flat
        if tag == b"IBxF":
            flat = IndexBinaryFlat(d)
        elif metric in _FLAT_TAGS:
            flat = IndexFlatL2(d) if metric == METRIC_L2 else IndexFlatIP(d)
        else:
            flat = IndexFlat(d, metric)
            try:
                flat.metric_arg = argument
            except InvalidArgument:
                raise self.damaged(f"its exponent is {argument}") from None
        width, dtype = flat._index.features, np.dtype(flat._index.dtype)
        if self.unpack(_COUNT) != (rows * width,):
            raise self.damaged(f"it does not hold {rows} rows of {d} features")
        for _, count in _batches(rows, width * dtype.itemsize):
            flat.add(
                np.frombuffer(self.take(count * width * dtype.itemsize), dtype).reshape(
                    count, width
                )
            )
        return flat

    def index(self) -> Searchable:
        tag = self.take(4)
        if tag not in _MAPS:
            return self.flat(tag)
        is_binary = tag.startswith(b"IB")
        d, rows, *_ = self.header(is_binary)
        flat = self.flat(self.take(4))
        if (flat.d, flat.ntotal, isinstance(flat, IndexBinary), *self.unpack(_COUNT)) != (
            d,
            rows,
            is_binary,
            rows,
        ):
            raise self.damaged("its ids do not match its rows")
        mapped = _MAPS[tag](IndexFlatL2(d))
        mapped.index = flat
        mapped._ids = _arrays.Growing(np.frombuffer(self.take(8 * rows), np.int64).copy())
        return mapped


def read_index(file: File | PyCallbackIOReader, io_flags: int = 0) -> Any:
    """Reads a flat index or its ID map into memory, whatever the flags ask for."""
    if isinstance(file, PyCallbackIOReader):
        return _Parser(file.read, "the stream").index()
    with contextlib.ExitStack() as stack:
        try:
            opened = stack.enter_context(Path(file).open("rb"))
        except OSError as error:
            raise IoError(f"{file}: cannot open: {error.strerror}") from error
        return _Parser(opened.read, file).index()


def serialize_index(index: Searchable, io_flags: int = 0) -> NDArray:
    """The bytes of its file, as uint8."""
    return np.frombuffer(bytearray().join(_parts(index)), np.uint8)


def deserialize_index(data: NDArray | bytes, io_flags: int = 0) -> Any:
    """The index in the bytes of a file."""
    return _Parser(io.BytesIO(bytes(data)).read, "the data").index()


read_index_binary, write_index_binary = read_index, write_index
serialize_index_binary, deserialize_index_binary = serialize_index, deserialize_index
