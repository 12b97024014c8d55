"""The losses on plain arrays: what the bindings add to the C++ calls."""

import numpy as np
import pytest
import scipy.special

import gunwale

RNG = np.random.default_rng(0)


def test_a_loss_matches_scipy_and_keeps_its_dtype():
    logits = RNG.normal(size=(6, 11)).astype(np.float16)
    target = RNG.integers(11, size=6, dtype=np.uint16)
    want = -scipy.special.log_softmax(logits.astype(float), axis=1)[np.arange(6), target]
    got = gunwale.cross_entropy(logits, target, reduction="none")
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, want, rtol=2**-10)
    wide = gunwale.cross_entropy(logits, target, dtype="float32")
    np.testing.assert_allclose(wide, want.mean(), rtol=1e-6)


def test_overwrite_returns_the_logits_and_refuses_read_only_ones():
    logits = RNG.normal(size=(3, 5))
    _, state = gunwale.cross_entropy(logits, [0, 1, 2], return_state=True)
    want = (scipy.special.softmax(logits, axis=1) - np.eye(3, 5)) / 3
    logits.flags.writeable = False
    with pytest.raises(gunwale.InvalidArgument, match="read-only"):
        gunwale.cross_entropy_backward(1.0, logits, [0, 1, 2], state, overwrite=True)
    logits.flags.writeable = True
    assert gunwale.cross_entropy_backward(1.0, logits, [0, 1, 2], state, overwrite=True) is logits
    np.testing.assert_allclose(logits, want, rtol=1e-12)


def test_an_unsigned_target_does_not_wrap_onto_ignore_index():
    with pytest.raises(IndexError, match="row 0"):
        gunwale.cross_entropy([[0.0, 1.0]], np.array([2**64 - 100], np.uint64))


def test_no_rows_from_an_empty_list():
    assert gunwale.cross_entropy(np.zeros((0, 3)), [], reduction="sum") == 0


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"reduction": "batchmean"}, "reduction: expected none, sum or mean"),
        ({"check": False}, "check must be a name"),
        ({"ignore_index": 0.5}, "ignore_index must be an integer"),
        ({"softcap": "high"}, "softcap must be a number"),
    ],
)
def test_bad_keywords_are_named(keywords, words):
    with pytest.raises(gunwale.InvalidArgument, match=words):
        gunwale.cross_entropy([[0.0, 1.0]], [0], **keywords)


def test_plans_describe_a_device_that_is_not_there():
    logits = gunwale.plan("cross_entropy_backward", (85_901, 50_000), dtype="float16", limits="mps")
    assert (logits.fits, logits.max_rows, logits.binding_limit) == (False, 85_899, "max_elements")
    shapes = (8192, 4096), (128_256, 4096)
    linear = gunwale.plan(
        "linear_cross_entropy_backward", *shapes, dtype="bfloat16", memory="256MiB", limits="mps"
    )
    assert linear.output_bytes == 2 * (8192 + 128_256) * 4096
    assert 2**27 < linear.scratch_bytes <= 2**28
    assert linear.tiles > 1
