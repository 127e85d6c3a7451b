"""What a check is, and how it fails."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from onnxruntime.capi import onnxruntime_pybind11_state as ort_core

from ..device import BrollyDevice
from ..errors import BrollyError, OldRuntimeError

# Raises if it fails. Otherwise it may return a remark for the report.
Check = Callable[[BrollyDevice], str | None]

# The largest error allowed, as a share of the largest expected value.
TOLERANCES = {"float16": 1e-2, "float32": 1e-4}


def require(condition: object, failure: str) -> None:
    if not condition:
        raise BrollyError(failure)


def relative_error(actual: NDArray[Any], expected: NDArray[Any], dtype: str) -> float:
    """Raises if it is beyond the tolerance for a model of that type."""
    require(actual.shape == expected.shape, f"{dtype}: shape {actual.shape}, not {expected.shape}")
    differences = np.abs(actual.astype(np.float64) - expected)
    error = float(differences.max() / np.abs(expected).max())
    worst = np.unravel_index(differences.argmax(), differences.shape)
    require(
        error <= TOLERANCES[dtype],
        f"{dtype}: relative error {error:.1e}; element {[int(index) for index in worst]} of "
        f"{list(actual.shape)} is {actual[worst]:.5g}, not {expected[worst]:.5g}",
    )
    return error


@contextmanager
def running_reference() -> Iterator[None]:
    """An operator that the CPU provider lacks says nothing about the device."""
    try:
        yield
    except BrollyError as failure:
        if not isinstance(failure.__cause__, ort_core.NotImplemented):
            raise
        raise OldRuntimeError(
            f"the CPU provider of ONNX Runtime {ort.__version__} cannot run the reference; "
            "upgrade that to 1.32 or later"
        ) from failure


@contextmanager
def running_on(device: BrollyDevice) -> Iterator[None]:
    before = device.runs()
    yield
    require(device.runs() > before, f"nothing ran on {device.backend}")
