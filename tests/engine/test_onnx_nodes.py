"""The node tests of the onnx package: whatever brolly claims must come out right."""

import random
import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from ml_dtypes import bfloat16
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from onnxruntime_ep_brolly import tensors
from support.provider import ORT_ERRORS

REQUIRED = 1530
SAMPLE = 300
# The expected 16-bit values were rounded after every step.
FLOORS = {np.dtype(np.float16): 2e-3, np.dtype(bfloat16): 2e-2}
# Before 1.24, onnx expected these to align the corners of an output whose size is a fraction. It
# has since corrected them to what ONNX Runtime and brolly give.
CORRECTED = {f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")}
OUTDATED = CORRECTED if tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24) else set()


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def can_pass_to_ort(value):
    if not isinstance(value, np.ndarray | np.generic):
        return False
    return value.dtype == bfloat16 or (value.dtype.kind in "biuf" and value.dtype.isbuiltin == 1)


@pytest.fixture(scope="module")
def cases():
    """(case, inputs, outputs), whatever the operators: ONNX Runtime inlines some into ours."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        everything = collect_testcases(None)
    found = []
    for case in everything:
        inputs, outputs = ([as_array(value) for value in part] for part in case.data_sets[0])
        is_fixed = case.name not in OUTDATED and "bernoulli" not in case.name
        if is_fixed and all(map(can_pass_to_ort, inputs + outputs)):
            found.append((case, inputs, outputs))
    return found


def judge(brolly, case, inputs, outputs):
    """Raises if brolly claims the model and gets it wrong."""
    try:
        session = brolly.open(case.model, fallback=False)
    except ORT_ERRORS as error:
        assert "brolly:" not in str(error)
        return "declined" if "fallback" in str(error) else "refused by ONNX Runtime"
    names = [value.name for value in case.model.graph.input]
    with brolly.counting() as rise:
        results = tensors.run_session(session, dict(zip(names, inputs, strict=True)))
    for actual, expected in zip(results.values(), outputs, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if not tensors.is_float(actual.dtype):
            np.testing.assert_array_equal(actual, expected)
            continue
        floor = FLOORS.get(actual.dtype, 1e-6)
        wide = (array.astype(np.float64) for array in (actual, expected))
        np.testing.assert_allclose(*wide, max(case.rtol, floor), max(case.atol, floor))
    return "passed" if rise[f"runs.{brolly.backend}"] else "folded by ONNX Runtime"


def count_passes(brolly, cases):
    verdicts, wrong = Counter(), {}
    for case in cases:
        try:
            verdicts[judge(brolly, *case)] += 1
        except (AssertionError, *ORT_ERRORS) as error:
            wrong[case[0].name] = " ".join(str(error).split())[-300:]
    print(f"onnx {onnx.__version__}, ONNX Runtime {ort.__version__}: {dict(verdicts)}")
    assert not wrong, "\n".join(f"{name}: {error}" for name, error in wrong.items())
    # An older ONNX Runtime refuses the newer opsets, in which most of the tests are written.
    is_current = verdicts["refused by ONNX Runtime"] < len(cases) / 4
    return verdicts["passed"], 1 if is_current else 1 / 3


def check_all(brolly, cases):
    passed, share = count_passes(brolly, cases)
    assert passed >= REQUIRED * share


@pytest.mark.only_on("cpu", "real")
def test_all(brolly, cases):
    check_all(brolly, cases)


@pytest.mark.only_on("fake")
def test_sample(brolly, cases):
    passed, share = count_passes(brolly, random.Random(0).sample(cases, SAMPLE))
    assert passed >= REQUIRED * share * SAMPLE / len(cases)


@pytest.mark.slow
@pytest.mark.only_on("fake")
def test_all_on_a_fake(brolly, cases):
    check_all(brolly, cases)
