import ctypes

import ml_dtypes
import numpy as np
import pytest

from onnxruntime_ep_brolly import BrollyError
from onnxruntime_ep_brolly.c_api import sample_desc
from onnxruntime_ep_brolly.library import call
from onnxruntime_ep_brolly.sampling import Sampler

pytestmark = pytest.mark.only_on("cpu")

each_type = pytest.mark.parametrize("dtype", [np.float16, np.float32, ml_dtypes.bfloat16])
# All positive, mixed among the largest, and all negative: fp16's bits order differently in each.
each_offset = pytest.mark.parametrize("offset", [20, -6.5, -30])


def random_logits(size, offset, dtype):
    return (np.random.default_rng(size).normal(size=size) * 2 + offset).astype(dtype)


def probabilities(logits, temperature, top_k, top_p, min_p=0):
    logits = logits.astype(np.float64)
    order = np.argsort(-logits, kind="stable")[: top_k or None]
    weights = np.exp((logits[order] - logits.max()) / temperature)
    weights /= weights.sum()
    weights[weights.cumsum() - weights >= top_p] = 0
    weights[weights < min_p * weights[0]] = 0
    result = np.zeros(len(logits))
    result[order] = weights / weights.sum()
    return result


@each_type
@each_offset
@pytest.mark.parametrize("size", [1, 7, 4097, 128256])
def test_the_narrowest_settings_take_the_largest(size, offset, dtype):
    logits = random_logits(size, offset, dtype)
    for _ in ("anywhere", "last"):
        best = logits.astype(np.float32).argmax()
        for sampler in (Sampler(0), Sampler(1, top_k=1), Sampler(1, top_p=0)):
            assert sampler(logits) == best
        assert logits[Sampler(1e-9)(logits)] == logits[best]
        logits[-1] = logits[best] + 1


@each_type
@each_offset
@pytest.mark.parametrize(
    "settings", [(1.5, 20, 1), (0.7, 50, 0.8), (0.4, 0, 0.9), (1.5, 0, 0.99, 0.2)], ids=str
)
def test_tokens_come_as_often_as_they_should(settings, offset, dtype):
    logits, draws = random_logits(9001, offset, dtype), 600
    logits[::5] = -np.inf
    expected = probabilities(logits, *settings)
    sampler = Sampler(*settings[:3], 0, *settings[3:])
    counts = np.bincount([sampler(logits) for _ in range(draws)], minlength=len(logits))
    assert not counts[expected == 0].any()
    assert counts[expected > 0.015].all()
    assert (np.abs(counts - draws * expected) <= 4 * np.sqrt(draws * expected) + 1).all()


@each_type
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf])
@pytest.mark.parametrize(("size", "where"), [(100, 3), (9001, 3), (9001, -1)])
def test_overflowed_logits_are_an_error(size, where, value, dtype):
    logits = random_logits(size, 0, dtype)
    logits[where] = value
    for sampler in (Sampler(0), Sampler(0.5), Sampler(0.5, 10)):
        with pytest.raises(BrollyError, match="not finite"):
            sampler(logits)


@each_type
def test_every_token_ruled_out_is_an_error(dtype):
    with pytest.raises(BrollyError, match="not finite"):
        Sampler(1)(np.full(100, -np.inf, dtype))


@pytest.mark.parametrize(
    "settings", [(-1,), (np.nan,), (np.inf,), (1, 0, 1.5), (1, 0, 1, 0, 2)], ids=str
)
def test_bad_settings_are_an_error(settings):
    with pytest.raises(BrollyError, match="must be"):
        Sampler(*settings)(np.zeros(3, np.float32))


def test_a_struct_without_min_p_still_serves():
    desc, token = sample_desc(temperature=1, min_p=1), ctypes.c_uint32()
    desc.size = type(desc).min_p.offset
    logits = (ctypes.c_float * 2)(1, 0)
    call("brolly_sample", ctypes.byref(desc), logits, 2, ctypes.c_double(1), ctypes.byref(token))
    assert token.value == 1


def test_no_logits_are_an_error():
    with pytest.raises(BrollyError, match="no logits"):
        Sampler(1)(np.zeros(0, np.float32))
