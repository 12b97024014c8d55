"""The program gunwale-read, through which the command reads Parquet and HDF5 in batches.

It prints a line of JSON, the rows, and then each label after its length. src/io/columnar.cpp is
the other end.
"""

import argparse
import importlib
import itertools
import json
import signal
import struct
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gunwale import _list_columns, _numpy_arrays
from gunwale._numpy_arrays import NDArray

_BATCH_BYTES = 8 << 20
_REFUSED = 3


class _Matrix(NamedTuple):
    rows: int
    batches: Iterator[NDArray]
    """At least one, even if it is empty."""
    names: list[str]
    labels: Iterable[object]


def _library(name: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ValueError(f"reading it needs {name}: pip install 'gunwale[{extra}]'") from None


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "") or "none"


def _pick(wanted: str, names: list[str]) -> list[str]:
    """A name, a number from 1, or a range of numbers."""
    folded = [name for name in names if name.lower() == wanted.lower()]
    if wanted in names or len(folded) == 1:
        return [wanted] if wanted in names else folded
    first, dash, last = wanted.partition("-")
    last = (last or str(len(names))) if dash else first
    if first.isdecimal() and last.isdecimal() and 1 <= int(first) <= int(last) <= len(names):
        return names[int(first) - 1 : int(last)]
    raise ValueError(f"no column is {wanted!r}; they are {_listed(names)}")


def _parquet_columns(schema: Any, asked: argparse.Namespace) -> tuple[list[str], str | None]:
    """The columns of the features, and that of the labels."""
    names = schema.names
    label = next((name for name in names if name.lower() == "id"), None)
    if asked.id_column is not None:
        label = _pick(asked.id_column, names)[0]
    wanted = [asked.name] if asked.name is not None else asked.column
    if wanted:
        features = [name for item in wanted for name in _pick(item, names)]
        if len(set(features)) < len(features):
            raise ValueError("a column is picked twice")
        return features, None if label in features else label
    lists = [name for name in names if _list_columns.is_list_type(schema.field(name).type)]
    others = [name for name in names if name != label and not name.startswith("__index_level_")]
    if len(lists) == 1:
        return lists, label
    if (
        not lists
        and others
        and all(str(schema.field(name).type) in ("halffloat", "float", "double") for name in others)
    ):
        return others, label
    raise ValueError(f"pick its features as FILE:COLUMN or with --columns, from {_listed(names)}")


def _parquet(asked: argparse.Namespace) -> _Matrix:
    arrow = _library("pyarrow", "parquet")
    reading = importlib.import_module("pyarrow.parquet")
    file = reading.ParquetFile(arrow.OSFile(asked.path), buffer_size=1 << 20, pre_buffer=False)
    features, label = _parquet_columns(file.schema_arrow, asked)
    is_lists = len(features) == 1 and _list_columns.is_list_type(
        file.schema_arrow.field(features[0]).type
    )

    def matrix(batch: Any, first: int, width: int | None) -> NDArray:
        if is_lists:
            return _list_columns.arrow_matrix(batch.column(features[0]), first, width)
        columns = [batch.column(name) for name in features]
        for name, column in zip(features, columns, strict=True):
            if column.null_count:
                row = first + np.argmax(np.asarray(column.is_null()))
                raise ValueError(f"its row {row} has no value in {name!r}")
            if np.asarray(column).dtype.kind not in "biuf":
                raise ValueError(f"its column {name!r} holds {column.type}, not numbers")
        return np.column_stack([np.asarray(column) for column in columns])

    def batches() -> Iterator[NDArray]:
        first, width = 0, None
        for batch in file.iter_batches(2048, columns=features):
            rows = matrix(batch, first, width)
            first, width = first + len(rows), rows.shape[1]
            yield rows
        if first == 0:
            raise ValueError("it has no rows")

    parts = file.iter_batches(columns=[label]) if label is not None else []
    labels = (cell for part in parts for cell in part.column(0).to_pylist())
    return _Matrix(file.metadata.num_rows, batches(), [] if is_lists else features, labels)


def _hdf5(asked: argparse.Namespace) -> _Matrix:
    h5py = _library("h5py", "hdf5")
    file = h5py.File(asked.path, "r")
    axes: dict[str, int] = {}
    file.visititems(
        lambda name, item: axes.update({name: item.ndim} if isinstance(item, h5py.Dataset) else {})
    )
    matrices = [name for name, count in axes.items() if count == 2]
    name = matrices[0] if asked.name is None and len(matrices) == 1 else asked.name
    if name is None or not isinstance(file.get(name), h5py.Dataset) or file[name].ndim != 2:
        missing = "" if name is None else f"it has no matrix {name!r}; "
        raise ValueError(f"{missing}pick one as FILE:NAME, from {_listed(matrices)}")
    if asked.column and asked.name is None:
        raise ValueError("its matrices have no columns to pick; leave out --columns")
    matrix = file[name]
    step = max(
        _BATCH_BYTES // max(matrix.shape[1] * matrix.dtype.itemsize, 1),
        (matrix.chunks or [1])[0],
        1,
    )
    starts = range(0, max(len(matrix), 1), step)
    labels: Iterable[object] = []
    if asked.id_column is not None:
        ids = file.get(asked.id_column)
        if not isinstance(ids, h5py.Dataset) or ids.shape != (len(matrix),):
            raise ValueError(
                f"--id-column must name a dataset of {len(matrix)} labels, not {asked.id_column!r}"
            )
        labels = (cell for first in starts for cell in ids[first : first + step].tolist())
    return _Matrix(len(matrix), (matrix[first : first + step] for first in starts), [], labels)


def _stored(batch: NDArray) -> NDArray:
    """In one of the library's types, and in this machine's byte order."""
    if batch.dtype.kind not in "biufc":
        raise ValueError(f"it holds {batch.dtype}, not numbers")
    return np.ascontiguousarray(
        _numpy_arrays.export(_numpy_arrays.read("read", "the matrix", batch))
    )


def _print(matrix: _Matrix) -> None:
    output = sys.stdout.buffer
    batches = map(_stored, matrix.batches)
    first = next(batches)
    head = {
        "shape": [matrix.rows, first.shape[1]],
        "dtype": first.dtype.name,
        "names": matrix.names,
    }
    output.write(json.dumps(head).encode() + b"\n")
    for batch in itertools.chain([first], batches):
        output.write(batch.tobytes())
    for label in matrix.labels:
        text = label.decode() if isinstance(label, bytes) else "" if label is None else str(label)
        output.write(struct.pack("<I", len(text.encode())) + text.encode())


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    parser = argparse.ArgumentParser(description="Reads Parquet and HDF5 for the gunwale command.")
    parser.add_argument("--format", choices=["parquet", "hdf5"], required=True)
    parser.add_argument("--path", required=True)
    parser.add_argument("--name")
    parser.add_argument("--id-column")
    parser.add_argument("--column", action="append", default=[])
    asked = parser.parse_args()
    try:
        _print(_parquet(asked) if asked.format == "parquet" else _hdf5(asked))
    except Exception as error:
        cause = str(error).replace("\0", " ")[:2000] or type(error).__name__
        sys.stdout.buffer.write(b"\0" + cause.encode(errors="replace"))
        return _REFUSED
    return 0
