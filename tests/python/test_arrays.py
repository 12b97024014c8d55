"""Arrays in and out: kinds, layouts, dtypes and ownership."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.spatial import distance

import gunwale
from gunwale import _core, _torch_arrays

LAYOUTS = {
    "contiguous": lambda rows: rows,
    "fortran": np.asfortranarray,
    "stepped": lambda rows: rows[::2, ::3],
    "reversed": lambda rows: rows[::-1, ::-1],
    "broadcast": lambda rows: np.broadcast_to(rows[:1], rows.shape),
}


class Foreign:
    """An array of some other library, which speaks only the first version of DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array_namespace__(self):
        return Foreign

    @staticmethod
    def from_dlpack(array):
        return Foreign(torch.from_dlpack(array))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_numpy_layout_is_read_in_place(layout, rng, device):
    x = LAYOUTS[layout](rng.random((12, 9)))
    x.flags.writeable = False
    assert gunwale.Tensor(x).numpy().__array_interface__ == x.__array_interface__ | {
        "strides": None if x.flags.c_contiguous else x.strides
    }
    found = gunwale.cdist(x, x[:5], device=device)
    assert type(found) is np.ndarray and found.flags.writeable
    np.testing.assert_allclose(found, distance.cdist(x, x[:5]), rtol=1e-12)


@pytest.mark.parametrize(
    ("given", "computed"),
    [
        *[(name, "float32") for name in ("bool", "uint8", "int8", "int16", "uint16", "complex64")],
        *[(name, "float64") for name in ("int32", "uint32", "int64", "uint64", "complex128")],
        *[("float16", "float16"), (">f4", "float32"), (">i4", "float64"), ("object", "float64")],
    ],
)
def test_numpy_dtypes(given, computed):
    found = gunwale.pdist(np.array([[0, 0, 0, 0], [1, 1, 1, 1]]).astype(given))
    assert found.dtype == computed
    assert found.tolist() == [2]


def test_numpy_bfloat16():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    found = gunwale.pdist(np.array([[0, 0], [3, 4]], bfloat16))
    assert found.dtype == bfloat16
    assert float(found[0]) == 5


@pytest.mark.parametrize("dtype", ["f8", "c8"])
@pytest.mark.parametrize("padding", ["i1", "i4"])
def test_fields_of_records_are_copied_where_they_must_be(dtype, padding):
    records = np.zeros((2, 2), [("padding", padding), ("value", dtype)])
    records["value"] = [[0, 0], [3, 4]]
    assert gunwale.pdist(records["value"]).tolist() == [5]


def test_lists_and_frames_convert():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": [0, 3], "b": pandas.array([0.0, 4.0], dtype="Float64")})
    assert gunwale.cdist(frame, [[0, 0]]).tolist() == [[0], [5]]


def test_memory_maps_in_and_out(tmp_path, rng, device):
    x = rng.random((40, 5))
    np.save(tmp_path / "x.npy", x)
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", "float32", (40, 40))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert gunwale.cdist(mapped, mapped, out=out, device=device) is out
    out.flush()
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), distance.cdist(x, x), rtol=1e-5)


def test_out_with_strides_leaves_its_gaps(rng):
    x, whole = rng.random((6, 3)), np.full((12, 6), -1.0)
    gunwale.cdist(x, x, out=whole[::-2].T)
    np.testing.assert_allclose(whole[::-2].T, distance.cdist(x, x), rtol=1e-12)
    assert (whole[::2] == -1).all()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.broadcast_to(0.0, (1, 1)), "read-only"),
        (gunwale.Tensor(np.broadcast_to(0.0, (1, 1))), "read-only"),
        (np.zeros((1, 1), ">f8"), "byte order"),
        (np.zeros((2, 1)), "out"),
        ([[0.0]], "must be an array"),
        (torch.zeros(1, 1, requires_grad=True), "requires grad"),
    ],
)
def test_bad_out(out, message):
    with pytest.raises(gunwale.InvalidArgument, match=message):
        gunwale.cdist([[0.0]], [[1.0]], out=out)


def test_writing_to_a_saved_tensor_is_noticed_by_autograd():
    weight, out = torch.ones(1, 1, requires_grad=True), torch.zeros(1, 1)
    product = weight * out
    gunwale.cdist([[0.0]], [[1.0]], out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ([[1, 2], [3]], gunwale.InvalidArgument, "x is not a rectangular array"),
        ([["a"]], gunwale.Unsupported, "unsupported dtype <U1"),
        (np.array([["a"]], object), gunwale.InvalidArgument, "numbers only"),
        (None, gunwale.InvalidArgument, "got None"),
        (np.ma.masked_equal([[1.0]], 1), gunwale.Unsupported, "masked"),
        (scipy.sparse.eye(2), gunwale.Unsupported, "sparse"),
        (torch.eye(2).to_sparse(), gunwale.Unsupported, "sparse"),
        (torch.eye(2, device="meta"), gunwale.Unsupported, "gunwale.torch"),
        (torch.eye(2).to(torch.float8_e5m2), gunwale.Unsupported, "unsupported dtype"),
    ],
)
def test_bad_rows(rows, error, message):
    with pytest.raises(error, match=message):
        gunwale.pdist(rows)


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64]
)
def test_torch_in_gives_torch_out(dtype, device):
    x = torch.tensor([[0, 3], [0, 4]], device=device).to(dtype).T
    found = gunwale.cdist(x, x)
    assert (found.device, found.dtype) == (x.device, dtype.to_real())
    assert found.tolist() == [[0, 5], [5, 0]]
    assert gunwale.cdist(x[:0], x).shape == (0, 2)


def test_lazy_flags_are_honoured(device):
    x = torch.tensor([[3 + 4j]], device=device)
    assert x.conj().is_conj() and x.conj().imag.is_neg()
    assert gunwale.cdist(x.conj(), x).item() == 8
    assert gunwale.cdist(x.conj().imag, x.imag).item() == 8
    assert gunwale.Tensor(x.conj()).numpy().item() == 3 - 4j
    assert torch.from_dlpack(gunwale.Tensor(x.conj())).item() == 3 - 4j


def test_other_libraries_get_their_own_arrays_back(device):
    x = Foreign(torch.tensor([[0.0, 0.0], [3.0, 4.0]], device=device))
    found = gunwale.cdist(np.zeros((1, 2), "float32"), x)
    assert type(found) is Foreign and found.array.device.type == device
    assert found.array.tolist() == [[0, 5]]


def test_tensor_round_trip(device):
    x = gunwale.Tensor([[0, 0], [3, 4]]).to(device, dtype=np.float32)
    found = gunwale.cdist(x, x)
    assert type(found) is gunwale.Tensor and found.device.startswith(device)
    assert (found.shape, found.strides, found.dtype, len(found)) == ((2, 2), (2, 1), "float32", 2)
    assert np.asarray(found).tolist() == torch.from_dlpack(found).tolist() == [[0, 5], [5, 0]]


def test_tensor_shares_memory_through_dlpack(device):
    x = torch.arange(6.0, device=device).view(2, 3).T
    again = torch.from_dlpack(gunwale.Tensor(x))
    assert (again.data_ptr(), again.stride()) == (x.data_ptr(), x.stride())


def test_negative_strides_reach_pytorch_as_a_copy():
    assert torch.from_dlpack(gunwale.Tensor(np.arange(3)[::-1])).tolist() == [2, 1, 0]


def test_inputs_live_exactly_as_long_as_their_views():
    x = np.ones((3, 2))
    watched, tensor = weakref.ref(x), gunwale.Tensor(x)
    capsule = tensor.__dlpack__()
    del x, tensor
    assert watched() is not None
    del capsule
    assert watched() is None


@pytest.mark.parametrize("make", [np.ones, torch.ones], ids=["numpy", "torch"])
def test_results_are_not_copied_and_are_freed(make):
    x = make((300, 2))
    gc.collect()
    before = gunwale.memory_stats().current_bytes
    found = gunwale.cdist(x, x)
    assert gunwale.memory_stats().current_bytes - before == found.nbytes
    assert pickle.loads(pickle.dumps(found)).shape == (300, 300)
    del found
    assert gunwale.memory_stats().current_bytes == before


@pytest.mark.parametrize("has_c_functions", [True, False])
def test_a_result_from_pytorchs_allocator_owns_its_storage(has_c_functions, monkeypatch):
    if not has_c_functions:
        bridge = _core.Torch(_torch_arrays.Helper(), None)
        monkeypatch.setattr(_torch_arrays, "BRIDGE", bridge)
    points = torch.tensor([[0.0, 0.0], [3.0, 4.0]])
    assert (_torch_arrays.BRIDGE.read(points) is not None) == has_c_functions
    x = _torch_arrays.read("cdist", "x", points)
    options = _core.Options("euclidean", 2)
    _torch_arrays.BRIDGE.join(options, x.device)
    array = _core.cdist(x, x, options)
    whole, again = _torch_arrays.export(array), _torch_arrays.export(array)
    assert whole is not again and whole.data_ptr() == again.data_ptr() == array.address
    del array
    for found in (whole, again):
        assert found.tolist() == [[0, 5], [5, 0]]
        assert found.untyped_storage().resizable() and found._base is None


@pytest.mark.parametrize(
    ("metric", "options"), [("euclidean", {}), ("cosine", {}), ("minkowski", {"p": 3.0})]
)
def test_a_call_without_options_gives_what_one_with_them_gives(metric, options, device):
    x, y = torch.rand(7, 20, device=device), torch.rand(20, 50, device=device).T
    general = {**options, "memory": "1GiB"}
    expected = gunwale.cdist(x, y, metric, **general)
    assert torch.equal(gunwale.cdist(x, y, metric, **options), expected)
    found = gunwale.knn(x, y, 3, metric=metric, **options)
    assert isinstance(found, gunwale.Neighbors)
    assert all(map(torch.equal, found, gunwale.knn(x, y, 3, metric=metric, **general)))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, **options: gunwale.cdist(x, x[:, :2], **options),
        lambda x, **options: gunwale.cdist(x, x, "nearest", **options),
        lambda x, **options: gunwale.cdist(x, x, "minkowski", p=-1.0, **options),
        lambda x, **options: gunwale.cdist(x[0], x, **options),
        lambda x, **options: gunwale.knn(x, x, 6, **options),
        lambda x, **options: gunwale.knn(x, x, -1, **options),
        lambda x, **options: gunwale.knn(x, x, 2**70, **options),
    ],
)
def test_a_call_without_options_fails_as_one_with_them_fails(call, device):
    x = torch.rand(5, 3, device=device)
    with pytest.raises(gunwale.Error) as general:
        call(x, memory="1GiB")
    with pytest.raises(general.type) as usual:
        call(x)
    assert str(usual.value) == str(general.value)


def test_an_upstream_gradient_with_no_memory_counts_as_zeros(device):
    x = torch.rand(3, 4, device=device, requires_grad=True)
    for result in (gunwale.torch.cdist(x, x + 1), gunwale.torch.log_softmax(x, 1)):
        (found,) = torch.autograd.grad(result.sgn().sum(), x)
        assert torch.equal(found, torch.zeros_like(x))


def test_tiles_stay_valid_and_cover_the_matrix(device):
    x, y = torch.rand(900, 4, device=device), torch.rand(1100, 4, device=device)
    tiles = list(gunwale.cdist_tiles(x, y, limits={"max_elements": 200_000}))
    assert len(tiles) > 2
    whole = torch.full((900, 1100), torch.nan, device=device)
    for rows, columns, block in tiles:
        whole[rows, columns] = block
    assert torch.equal(whole, gunwale.cdist(x, y))


def test_tiles_reject_bad_arguments_at_the_call():
    with pytest.raises(gunwale.InvalidArgument, match="features"):
        gunwale.cdist_tiles(np.ones((2, 3)), np.ones((2, 4)))
