"""The command reads what NumPy and safetensors write."""

import io
import json
import os
import pickle
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import save_file
from scipy.spatial.distance import cdist, pdist

ROWS = np.random.default_rng(0).integers(0, 100, (7, 3))
DTYPES = ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]


def check(gunwale, name, rows=ROWS, *flags, **options):
    gunwale("pdist", name, "-o", "out.npy", "--dtype", "float64", *flags, **options)
    assert_allclose(np.load("out.npy"), pdist(rows.astype(np.float64)), rtol=1e-12)


@pytest.mark.parametrize("dtype", [*DTYPES, "?"])
def test_npy_in_every_byte_order_and_memory_order(gunwale, dtype):
    rows = (ROWS % 2 if dtype == "?" else ROWS).astype(dtype)
    for byte_order in "<>":
        for order in "CF":
            np.save("x.npy", rows.astype(rows.dtype.newbyteorder(byte_order), order=order))
            check(gunwale, "x.npy", rows)


@pytest.mark.parametrize("dtype", ["<c8", ">c8", ">c16"])
def test_complex_npy(gunwale, dtype):
    np.save("x.npy", (ROWS + 1j * ROWS[::-1]).astype(dtype, order="F"))
    check(gunwale, "x.npy", np.hstack([ROWS, ROWS[::-1]]))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions(gunwale, version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, ROWS, version)
    check(gunwale, "x.npy")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(gunwale, save):
    large = np.asfortranarray(np.random.default_rng(0).random((40_000, 8)))
    save("x.npz", rows=ROWS, large=large, few=large[:3])
    check(gunwale, "x.npz:rows")
    gunwale("cdist", "x.npz:few", "x.npz:large", "-o", "out.npy", "--memory", "2MiB")
    assert_allclose(np.load("out.npy"), cdist(large[:3], large), rtol=1e-12)
    assert '"rows", "large", "few"' in gunwale("pdist", "x.npz", status=1).stderr

    save("only.npz", ROWS)
    check(gunwale, "only.npz")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_npz_is_refused(gunwale, save):
    save("x.npz", np.random.default_rng(0).random((50, 50)))
    content = bytearray(Path("x.npz").read_bytes())
    Path("short.npz").write_bytes(content[:-30])
    assert "cut short" in gunwale("pdist", "short.npz", status=1).stderr
    content[len(content) // 2] ^= 1
    Path("x.npz").write_bytes(content)
    assert "damaged" in gunwale("pdist", "x.npz", "-o", "out.npy", status=1).stderr
    assert not Path("out.npy").exists()


def test_a_damaged_shape_drops_no_rows_of_an_npz(gunwale):
    np.savez("x.npz", ROWS)
    Path("x.npz").write_bytes(Path("x.npz").read_bytes().replace(b"(7, 3)", b"(6, 3)"))
    assert "damaged" in gunwale("pdist", "x.npz", status=1).stderr


def test_safetensors(gunwale):
    save_file(
        {f"layer.{dtype}": ROWS.astype(dtype) for dtype in DTYPES}, "x.safetensors", {"a": "b"}
    )
    for dtype in DTYPES:
        check(gunwale, f"x.safetensors:layer.{dtype}")


def test_bfloat16_safetensors(gunwale):
    bits = (ROWS.astype("f4").view("u4") >> 16).astype("u2").tobytes()
    entry = {"dtype": "BF16", "shape": ROWS.shape, "data_offsets": [0, len(bits)]}
    header = json.dumps({"w": entry}).encode()
    Path("x.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bits)
    check(gunwale, "x.safetensors")


@pytest.mark.parametrize(
    ("name", "dtype"), [("x.fvecs", "f4"), ("x.bvecs", "u1"), ("x.ivecs", "i4")]
)
def test_vecs(gunwale, name, dtype):
    Path(name).write_bytes(b"".join(struct.pack("<i", 3) + r.tobytes() for r in ROWS.astype(dtype)))
    check(gunwale, name)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";"])
def test_savetxt(gunwale, delimiter):
    rows = ROWS / 7
    np.savetxt("x.txt", rows, delimiter=delimiter, header=delimiter.join("abc"), footer="end")
    check(gunwale, "x.txt", rows)
    check(gunwale, "x.txt", rows[:, [0, 2]], "--columns", "a, c")


def test_standard_input(gunwale):
    assert gunwale("cdist", "-", "-", input="0,0\n3,4\n").stdout == "0,5\n5,0\n"
    piped = io.BytesIO()
    np.savez(piped, a=ROWS, b=ROWS[:2])
    check(gunwale, "/dev/stdin:a", input=piped.getvalue(), encoding=None)


def test_pickles_are_refused(gunwale):
    np.save("objects.npy", np.array([[{}]], dtype=object))
    Path("x.pkl").write_bytes(pickle.dumps(ROWS))
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps(ROWS))
    for name in ("objects.npy", "x.pkl", "model.pt"):
        assert "pickle" in gunwale("pdist", name, status=1).stderr


def test_a_large_table_spills_to_tmpdir_and_leaves_nothing(gunwale, tmp_path):
    Path("x.csv").write_text("1,2\n" * 100_000)
    Path("q.csv").write_text("4,6\n")
    Path("spill").mkdir()
    search = ("knn", "q.csv", "x.csv", "-k", 1)
    done = gunwale(*search, env={**os.environ, "TMPDIR": str(tmp_path / "spill")})
    assert done.stdout.endswith("0,1,0,5\n")
    assert os.listdir("spill") == []
    assert "TMPDIR" in gunwale(*search, env={**os.environ, "TMPDIR": "absent"}, status=1).stderr


@pytest.mark.large
def test_results_above_4_gib_open_in_numpy(gunwale):
    line = np.arange(33_000, dtype="f4")
    np.save("line.npy", line[:, None])
    gunwale("cdist", "line.npy", "line.npy", "-o", "out.npy")
    matrix = np.load("out.npy", mmap_mode="r")
    assert matrix.nbytes > 2**32
    assert np.array_equal(matrix[-1], line[::-1])
    del matrix
    Path("out.npy").unlink()

    queries = np.zeros((2**25 + 1, 1), "u1")
    queries[-1] = 15
    np.save("queries.npy", queries)
    np.save("base.npy", line[:16, None])
    gunwale("knn", "queries.npy", "base.npy", "-k", 16, "--dtype", "float16", "-o", "out.npz")
    with np.load("out.npz") as result:
        assert np.array_equal(result["distances"][-1], line[:16])
        indices = result["indices"]
    Path("out.npz").unlink()
    assert indices.nbytes > 2**32
    assert np.array_equal(indices[-2:], [line[:16], line[15::-1]])
