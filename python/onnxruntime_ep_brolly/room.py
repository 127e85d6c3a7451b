"""Tells that a model cannot fit before minutes go into fetching, converting or loading it.

Activations are not counted, so a model that passes may still run out of memory.
"""

import contextlib
import os

from .c_api import Runtime
from .device import BrollyDevice, Device
from .errors import BrollyError
from .library import describe_devices
from .model_facts import ModelFacts
from .writer import Architecture, Format


def _gigabytes(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def _room(device: BrollyDevice) -> int:
    """Where the memory is the host's, the system can page out others' to make room."""
    devices = describe_devices()["devices"]
    host = max(int(d["memory_bytes"]) for d in devices if d["backend"] == "cpu")
    if not device.is_gpu:
        return host
    with contextlib.closing(Runtime(device)) as runtime:
        unused = runtime.unused_memory()
    ours = next(
        d for d in devices if (d["backend"], d["device_id"]) == (device.backend, device.device_id)
    )
    return max(unused, host) if ours["integrated"] else unused


def _check(device: Device, weight_bytes: int, cache_bytes: int = 0, sizing: str = "") -> None:
    if not isinstance(device, BrollyDevice):
        return
    # On the CPU a cache takes memory only as it fills.
    cache_bytes *= device.is_gpu
    if weight_bytes + cache_bytes <= (room := _room(device)):
        return
    need = f"{_gigabytes(weight_bytes)} for its weights"
    need += f" and {_gigabytes(cache_bytes)} for its cache" if cache_bytes else ""
    remedy = f"lower {sizing}" if weight_bytes < room else "use fewer --bits or a smaller model"
    raise BrollyError(
        f"the model needs {need}, but {device.name} has room for {_gigabytes(room)}; {remedy}"
    )


def check_room_to_write(device: Device, shape: Architecture, form: Format) -> None:
    _check(device, shape.weight_bytes(form, on_gpu=device.is_gpu))


def check_room_to_load(device: Device, facts: ModelFacts, cache_bytes: int, sizing: str) -> None:
    """`sizing` names the options that decide `cache_bytes`."""
    is_narrowed = device.is_gpu and os.environ.get("BROLLY_PRECISION", "").lower() in (
        "fp16",
        "bf16",
    )
    weight_bytes = facts.loaded_bytes(on_gpu=device.is_gpu, halves_float32=is_narrowed)
    _check(device, weight_bytes, cache_bytes, sizing)
