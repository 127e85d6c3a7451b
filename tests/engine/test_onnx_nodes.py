"""The node tests of the onnx package: whatever brolly claims must come out right."""

import random
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from support.provider import ORT_ERRORS

ROOT = Path(__file__).parents[2]
TABLE = re.findall(
    r'^OPERATOR\("([\w.]*)", "(\w+)"', (ROOT / "src/onnx/operators.inc").read_text(), re.M
)
STANDARD = {name for domain, name in TABLE if not domain}
# ONNX Runtime's Python binding takes no others.
PLAIN_KINDS = "biuf"


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def is_plain(value):
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in PLAIN_KINDS


@pytest.fixture(scope="module")
def cases():
    """(case, inputs, outputs) for each test that uses only operators in the table."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        everything = collect_testcases(None)
    found = []
    for case in everything:
        if {node.op_type for node in case.model.graph.node} - {"Constant"} <= STANDARD:
            inputs, outputs = ([as_array(value) for value in part] for part in case.data_sets[0])
            if all(map(is_plain, inputs + outputs)):
                found.append((case, inputs, outputs))
    return found


def passes(brolly, case, inputs, outputs):
    """False if brolly does not run the model, and None if this ONNX Runtime is too old for it."""
    try:
        session = brolly.open(case.model, fallback=False)
    except ORT_ERRORS as error:
        assert "brolly:" not in str(error)
        return False if "fallback" in str(error) else None
    names = [value.name for value in case.model.graph.input]
    with brolly.counting() as rise:
        results = session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))
    for actual, expected in zip(results, outputs, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if actual.dtype.kind != "f":
            np.testing.assert_array_equal(actual, expected)
            continue
        # The expected fp16 values were rounded after every step.
        floor = 2e-3 if actual.dtype == np.float16 else 1e-6
        np.testing.assert_allclose(actual, expected, max(case.rtol, floor), max(case.atol, floor))
    return rise[f"runs.{brolly.backend}"] > 0


def check(brolly, cases):
    verdicts, wrong = [], {}
    for case in cases:
        try:
            verdicts.append(passes(brolly, *case))
        except (AssertionError, *ORT_ERRORS) as error:
            wrong[case[0].name] = " ".join(str(error).split())[-300:]
    assert not wrong, "\n".join(f"{name}: {error}" for name, error in wrong.items())
    passed, declined = verdicts.count(True), verdicts.count(False)
    print(f"{passed} node tests passed, and brolly did not run {declined}")
    # Most of those declined are of float64.
    assert passed > 4 * declined


@pytest.mark.only_on("cpu", "real")
def test_all(brolly, cases):
    check(brolly, cases)


@pytest.mark.only_on("fake")
def test_sample(brolly, cases):
    check(brolly, random.Random(0).sample(cases, 200))


@pytest.mark.slow
@pytest.mark.only_on("fake")
def test_all_on_a_fake(brolly, cases):
    check(brolly, cases)
