"""How close is close enough."""

import numpy as np
from ml_dtypes import bfloat16

FLOATS = (np.float32, np.float16)
TOLERANCE = {np.dtype(np.float32): 1e-4, np.dtype(np.float16): 1e-2, np.dtype(bfloat16): 5e-2}
# Of a float32 model that the option `precision` narrows.
NARROW_TOLERANCE = {"fp16": 1e-2, "bf16": 8e-2}


def assert_close(actual, expected, tolerance=None, what="result"):
    """Floats: the largest error relative to the largest expected value. Other types: equality."""
    assert actual.shape == expected.shape, what
    if actual.dtype not in TOLERANCE:
        np.testing.assert_array_equal(actual, expected, err_msg=what)
        return
    if expected.size == 0:
        return
    assert np.isfinite(expected).all(), f"the reference for {what} is not finite"
    errors = np.abs(actual.astype(np.float64) - expected)
    worst = np.unravel_index(errors.argmax(), errors.shape)
    error = errors[worst] / max(float(np.abs(expected).max()), 1e-30)
    limit = tolerance or TOLERANCE[actual.dtype]
    assert error <= limit, (
        f"{what}: relative error {error:.3g} at {tuple(map(int, worst))} of {actual.shape}:"
        f" {actual[worst]} for {expected[worst]}"
    )
