"""What the environment asks of a redirected program, and the device behind its device ids."""

import os
from typing import Any

from ..errors import BrollyError
from ..registration import device_with_id


def is_strict() -> bool:
    return os.environ.get("BROLLY_STRICT", "").lower() in ("1", "true")


def wants_cpu_backend() -> bool:
    return os.environ.get("BROLLY_PROFILE", "").lower() == "cpu"


def find(device_id: object = 0) -> Any:
    """Programs say 0 where they have no wish, so that is the best device, whatever its number."""
    has_no_wish = str(device_id) == "0" or os.environ.get("BROLLY_DEVICE_ID")
    device = device_with_id(None if has_no_wish or wants_cpu_backend() else device_id)
    if device.ep_metadata["backend"] == "cpu" and not wants_cpu_backend():
        raise BrollyError("this process has no usable GPU")
    return device
