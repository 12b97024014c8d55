"""An Index in a folder."""

import contextlib
import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import HealthCheck, given, settings, strategies
from numpy.testing import assert_allclose, assert_array_equal

import gunwale

FORMAT_1 = Path(__file__).with_name("index_format_1")


@pytest.fixture
def rows(rng):
    return rng.normal(size=(2000, 16)).astype("float32")


def parts_of(folder):
    return {path.name: path.stat().st_size for path in folder.glob("*.safetensors")}


def contents(index):
    return index.ids.tolist(), index.get(index.ids).tolist()


def rewrite_manifest(folder, **changes):
    """With a checksum that fits, as a later release or a careless tool would."""
    fields = json.loads((folder / "index.json").read_text()) | changes
    del fields["checksum"]
    text = json.dumps(fields, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    (folder / "index.json").write_text(json.dumps(fields | {"checksum": zlib.crc32(text.encode())}))


def test_a_folder_of_format_1_opens_whole(any_device):
    index = gunwale.Index.open(FORMAT_1, any_device)
    assert (index.metric, index.dtype) == ("seuclidean", "float32")
    assert contents(index) == ([0, 2, 3], [[0, 1], [6, 9], [1, 1]])
    assert index.labels(index.ids).tolist() == ["Århus", "Cork", "=1+1"]
    # The variances are those of the first three rows: 4 and 16.
    assert_allclose(index.knn(np.float32([0, 1]), 3).distances, [0, 0.5, 13**0.5], rtol=1e-6)
    assert index.add(np.float32([0, 0])) == 4


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float64", "complex128"])
def test_rows_come_back_as_they_were(dtype, rows, tmp_path):
    base = (rows * 9).astype("int64").astype(dtype) * (1j + 1 if "complex" in dtype else True)
    index = gunwale.Index(base, p=np.inf, w=np.arange(16), ids=np.arange(2000)[::-1] * 5)
    index.save(tmp_path / "a" / "b")
    for resident in (None, 0):
        opened = gunwale.Index.open(tmp_path / "a" / "b", resident=resident)
        assert (opened.dtype, contents(opened)) == (dtype, contents(index))
        assert_array_equal(opened.knn(base[:3], 3), index.knn(base[:3], 3))


def test_any_device_opens_what_another_saved(rows, any_device, tmp_path):
    gunwale.Index(rows, "cosine", device=any_device).save(tmp_path / "there")
    gunwale.Index(rows, "cosine").save(tmp_path / "here")
    expected = gunwale.knn(rows[:4], rows, 5, metric="cosine").indices
    for index in (
        gunwale.Index.open(tmp_path / "there"),
        gunwale.Index.open(tmp_path / "here", any_device, 100_000),
    ):
        assert_array_equal(index.knn(rows[:4], 5).indices, expected)


def test_the_rows_are_plain_safetensors(rows, tmp_path):
    gunwale.Index(rows).save(tmp_path)
    arrays = safetensors.numpy.load_file(tmp_path / next(iter(parts_of(tmp_path))))
    assert_array_equal(arrays["rows"], rows)
    assert_array_equal(arrays["ids"], np.arange(2000))


def test_a_save_writes_only_what_changed(rows, tmp_path):
    gunwale.Index(rows).save(tmp_path)
    first = parts_of(tmp_path)
    index = gunwale.Index.open(tmp_path)
    index.save(tmp_path)
    assert parts_of(tmp_path) == first
    for step in range(60):
        index.add(rows[:2] + step, ids=[step, 2000 + step])
        index.remove([1000 + step])
        index.save(tmp_path)
        assert first.items() <= parts_of(tmp_path).items()
    assert len(parts_of(tmp_path)) <= 16
    assert sum(parts_of(tmp_path).values()) < 1.2 * sum(first.values())
    assert contents(gunwale.Index.open(tmp_path)) == contents(index)

    index.remove(np.arange(100, 3000))
    index.save(tmp_path)
    assert sum(parts_of(tmp_path).values()) < sum(first.values()) / 10
    assert gunwale.Index.open(tmp_path).add(rows[0]) == 2060


def test_rows_left_in_a_folder_outlast_its_next_save(rows, tmp_path):
    gunwale.Index(rows).save(tmp_path)
    reader = gunwale.Index.open(tmp_path, resident=100_000)
    gunwale.Index(rows[:1]).save(tmp_path)
    assert_array_equal(reader.get(reader.ids), rows)


def test_a_second_writer_is_refused(rows, tmp_path):
    gunwale.Index(rows).save(tmp_path)
    first, second = gunwale.Index.open(tmp_path), gunwale.Index.open(tmp_path)
    first.remove([1])
    second.remove([2])

    def meanwhile(*_):
        with pytest.raises(gunwale.IoError, match="another run is writing it"):
            second.save(tmp_path)

    first.save(tmp_path, progress=meanwhile)
    with pytest.raises(gunwale.IoError, match="another writer has saved there"):
        second.save(tmp_path / ".")
    assert contents(gunwale.Index.open(tmp_path)) == contents(first)


def test_a_save_mends_a_folder_that_has_lost_a_part(rows, tmp_path):
    index = gunwale.Index(rows)
    index.save(tmp_path)
    (tmp_path / next(iter(parts_of(tmp_path)))).unlink()
    with pytest.raises(gunwale.IoError, match="safetensors: cannot open"):
        gunwale.Index.open(tmp_path)
    index.save(tmp_path)
    assert len(gunwale.Index.open(tmp_path)) == 2000


def test_a_later_format_is_neither_read_nor_replaced(rows, tmp_path):
    gunwale.Index(rows).save(tmp_path)
    rewrite_manifest(tmp_path, version=3)
    for call in (gunwale.Index.open, gunwale.Index(rows).save):
        with pytest.raises(gunwale.IoError, match=r"format 3.*upgrade"):
            call(tmp_path)


def test_other_files_are_left_alone(rows, tmp_path):
    for folder, words in [(tmp_path, "has no index.json"), (tmp_path / "none", "no such folder")]:
        with pytest.raises(gunwale.IoError, match=words):
            gunwale.Index.open(folder)
    (tmp_path / "rows-mine.safetensors").write_text("mine")
    (tmp_path / "index.json").write_text('{"mine": 1}')
    with pytest.raises(gunwale.IoError, match="not the manifest"):
        gunwale.Index(rows).save(tmp_path)
    (tmp_path / "index.json").unlink()
    gunwale.Index(rows).save(tmp_path)
    assert (tmp_path / "rows-mine.safetensors").read_text() == "mine"


def test_every_damaged_byte_is_noticed_or_harmless(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "index")
    expected = contents(gunwale.Index.open(folder))
    for path in [folder / "index.json", *folder.glob("*.safetensors")]:
        good = path.read_bytes()
        for at in range(len(good)):
            for bad in (good[:at], good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]):
                path.write_bytes(bad)
                if bad == good[:-1] and path.name == "index.json":
                    assert contents(gunwale.Index.open(folder)) == expected
                    continue
                with pytest.raises(gunwale.IoError, match=path.name):
                    gunwale.Index.open(folder)
        path.write_bytes(good)


VALUES = strategies.recursive(
    strategies.none()
    | strategies.booleans()
    | strategies.integers(-2, 2**64)
    | strategies.sampled_from(["w", "VI", "cosine", "uint8", "mahalanobis", "../x"]),
    lambda inner: strategies.lists(inner, max_size=2),
)
FIELDS = [
    "features",
    "dtype",
    "metric",
    "p",
    "packed",
    "distance_dtype",
    "parameters",
    "feature_names",
    "rows",
    "next_id",
    "parts",
]


@settings(
    max_examples=300, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(
    changes=strategies.dictionaries(strategies.sampled_from(FIELDS), VALUES, min_size=1, max_size=2)
)
def test_a_manifest_that_lies_gives_an_error_or_the_rows(changes, tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "index", dirs_exist_ok=True)
    rewrite_manifest(folder, **changes)
    with contextlib.suppress(gunwale.Error):
        assert contents(gunwale.Index.open(folder))[1] == [[0, 1], [6, 9], [1, 1]]
