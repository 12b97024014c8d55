"""Writes small valid files for a fuzz target to start from. Usage: seeds.py PARSER FOLDER"""

import io
import itertools
import sys
import zipfile
from pathlib import Path

import numpy as np
import safetensors.numpy

ROWS = np.arange(6).reshape(3, 2)
DTYPES = ["?", "u1", "<u2", ">u4", "<u8", "i1", ">i2", "<i8", "<f2", ">f4", "<f8", ">c8", "<c16"]


def saved(write, *arguments, **arrays):
    file = io.BytesIO()
    write(file, *arguments, **arrays)
    return file.getvalue()


def csv():
    tables = [
        "1.5,-2\n3,4e3\n",
        "sep=;\nTitle\n\nid;a;b\nx;1,5;1.234,5\n;;\ny;3;1 000\nTotal;4,5;2234\n",
        ',a,b\r\n0,"1,234.5",nan\r\n1,+2,-inf\r\n',
        '# a b\n"é ""q""\n" 1 2\n#f00 3 4\n',
        '"a"\t"b"\n"1"\t0.12345678901234567\t$5\n"2"\tNA\t7\n',
        "```\nname|2019|2020\nx|5|9\ny|7|8\n```\n",
        "2 2\nthe 0.1 0.2\nof 0.3 0.4\n",
        "id,a,b,kind\n101,0.5,1.5,big\n102,2.5,3.5,small\n103,1,2,big\n",
    ]
    for table, encoding in itertools.product(tables, ["utf-8", "utf-8-sig", "utf-16"]):
        yield table.encode(encoding)


def manifest():
    yield (Path(__file__).parents[1] / "python/index_format_1/index.json").read_bytes()


def npy():
    for dtype, order, version in itertools.product(DTYPES, "CF", [1, 2, 3]):
        yield saved(np.lib.format.write_array, ROWS.astype(dtype, order), (version, 0))


def npz():
    for save in [np.savez, np.savez_compressed]:
        yield saved(save, a=ROWS.astype("f4"))
        yield saved(save, a=np.zeros((40, 20), ">u2", "F"), b=ROWS)
    # With its limit lowered, the zipfile module writes zip64 records for a small archive.
    zipfile.ZIP64_LIMIT = 1
    yield saved(np.savez, b=ROWS, a=ROWS)


def resume():
    fields = [
        "seconds",
        "rows",
        "band_rows",
        "band_columns",
        "values",
        "bytes",
        "bytes_crc",
        "first_crc",
        "second_crc",
        "third_crc",
    ]
    numbers = "".join(f"{field} {number}\n" for number, field in enumerate(fields))
    yield f"gunwale-resume 2\njob op knn\njob k 10\njob maker Gunwale 0.1.0\n{numbers}".encode()


def safetensors_files():
    for dtype in ["?", "u1", "u2", "i4", "u8", "f2", "f4", "f8"]:
        yield safetensors.numpy.save({"a": ROWS.astype(dtype)})
    yield safetensors.numpy.save({"a": ROWS, "b": ROWS[0]}, {"format": "np"})


def vecs():
    for dtype in ["<f4", "u1"]:
        yield b"".join(np.int32(2).tobytes() + row.astype(dtype).tobytes() for row in ROWS)


SEEDS = {
    "csv": csv,
    "manifest": manifest,
    "npy": npy,
    "npz": npz,
    "resume": resume,
    "safetensors": safetensors_files,
    "vecs": vecs,
}

if __name__ == "__main__":
    parser, folder = sys.argv[1:]
    for number, (content, choice) in enumerate(itertools.product(SEEDS[parser](), [0, 1, 128])):
        Path(folder, f"seed-{number}").write_bytes(bytes([choice]) + content)
