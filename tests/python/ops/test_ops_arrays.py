"""What gunwale.ops takes and gives back."""

import numpy as np
import pytest
import torch

import gunwale
from gunwale import ops


def test_results_are_of_the_kind_that_went_in():
    x = np.arange(6.0).reshape(2, 3)
    assert type(ops.neg(x)) is np.ndarray
    assert type(ops.neg([1, 2])) is np.ndarray
    assert type(ops.add(x, torch.ones(3))) is torch.Tensor
    assert type(ops.add(1, gunwale.Tensor(x))) is gunwale.Tensor
    assert ops.mul(x.astype(np.float16), np.float64(2)).dtype == np.float16
    assert ops.to(x, "cpu", np.int8).dtype == np.int8
    assert [part.shape for part in ops.atleast_2d(np.float32(1), x[0])] == [(1, 1), (1, 3)]


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy, gunwale.Tensor])
def test_views_write_through(kind):
    z = np.array([[1 + 2j, 3 + 4j], [5 + 6j, 7 + 8j]])
    ops.add_(ops.imag(ops.slice(ops.t(kind(z)), 0, 1)), 10)
    assert z.tolist() == [[1 + 2j, 3 + 14j], [5 + 6j, 7 + 18j]]


def test_lazy_flags_and_negative_strides():
    z = np.array([1 + 2j, 3 + 4j, 5 + 6j])
    view = ops.slice(ops.conj(gunwale.Tensor(z)), step=-1)
    assert view.is_conj() and ops.imag(view).is_neg() and view.strides == (-1,)
    ops.add_(view, np.array([1j, 0, 0]))
    assert z[2] == 5 + 5j
    assert ops.conj(z).tolist() == z.conj().tolist()
    assert ops.slice(torch.arange(5), step=-2).tolist() == [4, 2, 0]
    assert ops.sum(np.arange(12).reshape(3, 4)[::-1, ::-2], 0).tolist() == [21, 15]


def test_read_only_memory_stays_so():
    x = np.arange(4.0)
    x.flags.writeable = False
    assert not ops.view(x, 2, 2).flags.writeable
    assert ops.clone(x).flags.writeable
    for target in (x, ops.view(gunwale.Tensor(x), 2, 2), gunwale.Tensor(x)[1:]):
        with pytest.raises(gunwale.InvalidArgument, match="input is read-only"):
            ops.zero_(target)


@pytest.mark.parametrize(
    "key", [1, -1, (..., 0), (None, 1, slice(None, None, -2)), (0, ..., None, slice(1, 99)), ()]
)
def test_indexing_follows_numpy(key):
    x = np.arange(24).reshape(2, 3, 4)
    got = gunwale.Tensor(x)[key].numpy()
    assert np.array_equal(got, x[key]) and np.shares_memory(got, x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.zeros(2.5), gunwale.InvalidArgument, "size must be an integer"),
        (lambda: ops.zeros(2**63), gunwale.InvalidArgument, "must fit in 64 bits"),
        (lambda: ops.zeros(-(2**63) - 1), gunwale.InvalidArgument, "must fit in 64 bits"),
        (lambda: ops.zeros(-(2**63)), gunwale.InvalidArgument, "negative"),
        (lambda: ops.zeros(2**40, 2**40), gunwale.OutOfMemory, "Invalid buffer size"),
        (lambda: ops.zeros(9, limits={"max_elements": 8}), gunwale.OutOfMemory, "at most 8"),
        (lambda: ops.full(2, "a"), gunwale.InvalidArgument, "fill_value must be a number"),
        (lambda: ops.neg(None), gunwale.InvalidArgument, "input must be an array"),
        (lambda: ops.neg(np.ones(2, np.uint32)), gunwale.Unsupported, "uint32"),
        (lambda: ops.cat(np.ones((2, 2))), gunwale.InvalidArgument, "a list of arrays"),
        (lambda: ops.zero_([1, 2]), gunwale.InvalidArgument, "must be an aligned array"),
        (lambda: ops.sum([1], thread=1), TypeError, "unexpected keyword"),
        (lambda: ops.div([1], 2, rounding_mode="up"), gunwale.InvalidArgument, "trunc, floor"),
        (lambda: ops.zero_(torch.ones(1, requires_grad=True)), gunwale.InvalidArgument, "grad"),
        (lambda: ops.ones(2)[2], IndexError, r"index 2 is outside \[-2, 2\)"),
        (lambda: ops.ones(2)[0, 0], IndexError, "2 indices were given for 1 axes"),
        (lambda: ops.ones(2)[True], gunwale.InvalidArgument, "an index must be an integer"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("name", ["atleast_1d", "atleast_2d", "atleast_3d"])
def test_a_list_of_arrays_gives_a_tuple_as_in_pytorch(name):
    arrays = [torch.ones(2), torch.zeros(2)]
    for given in (arrays, arrays[:1], tuple(arrays)):
        found, expected = getattr(ops, name)(given), getattr(torch, name)(given)
        assert isinstance(found, tuple)
        torch.testing.assert_close(found, expected)
    assert getattr(ops, name)([1.0, 2.0]).size == 2
