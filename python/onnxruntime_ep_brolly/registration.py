"""Registers brolly with ONNX Runtime, and opens sessions on it.

This needs nothing but ONNX Runtime, and imports that only when it is called.
"""

import os
import threading
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import library
from .errors import BrollyError

BACKENDS = ("cpu", "cuda", "hip")

_lock = threading.Lock()
# The device and options that each SessionOptions was given, where ONNX Runtime is too old to take
# a plugin by name.
_attached: "weakref.WeakKeyDictionary[Any, dict[str, str]]" = weakref.WeakKeyDictionary()


def get_ep_name() -> str:
    """The name under which brolly's devices appear in `onnxruntime.get_ep_devices()`."""
    return "BrollyExecutionProvider"


def get_ep_names() -> list[str]:
    """The names of all the execution providers in the library."""
    return [get_ep_name()]


def ort_version() -> tuple[int, ...]:
    import onnxruntime as ort

    return tuple(map(int, ort.__version__.split(".")[:2]))


def check_ort_version() -> None:
    import onnxruntime as ort

    if ort_version() < (1, 24):
        raise BrollyError(
            f"this needs ONNX Runtime 1.24 or newer, and {ort.__version__} is installed"
        )


def offered() -> list[Any]:
    """brolly's OrtEpDevices; none if it is not registered."""
    import onnxruntime as ort

    return [device for device in ort.get_ep_devices() if device.ep_name == get_ep_name()]


def register() -> list[Any]:
    """Registers brolly unless it already is, and returns its OrtEpDevices, the best first."""
    import onnxruntime as ort

    check_ort_version()
    with _lock:
        if not offered():
            path = library.get_library_path()
            try:
                ort.register_execution_provider_library(get_ep_name(), path)
            except Exception as error:
                message = f"ONNX Runtime {ort.__version__} refused brolly: {error}"
                raise BrollyError(message) from error
        return offered()


def device_variables(backend: str | None, device_id: int | None) -> dict[str, str]:
    """Registration fixes the set of devices, and only the environment can steer it."""
    wishes = {"BROLLY_PROFILE": backend, "BROLLY_DEVICE_ID": device_id}
    return {name: str(value) for name, value in wishes.items() if value is not None}


def check_present(report: Mapping[str, Any], backend: str, device_id: int | None) -> None:
    """Raises the reason why a device of `describe_devices()` cannot be used."""
    for entry in report["backends"]:
        if entry["name"] == backend and not entry["available"]:
            raise BrollyError(f"{backend} is not available: {entry['reason']}")
    devices = {d["device_id"]: d for d in report["devices"] if d["backend"] == backend}
    if device_id is not None and device_id not in devices:
        raise BrollyError(f"there is no device {backend}:{device_id}; see `brolly devices`")
    wanted = [device for number, device in devices.items() if device_id in (None, number)]
    if wanted and not any(device["usable"] for device in wanted):
        raise BrollyError(f"{wanted[0]['name']} is not usable: {wanted[0]['reason']}")


def device_with_id(device_id: object) -> Any:
    """Registers brolly. None gives the best device."""
    for device in register():
        if device_id is None or device.ep_metadata["device_id"] == str(device_id):
            return device
    raise BrollyError(f"brolly has no device {device_id}; see `brolly devices`")


def providers_for(device: Any, options: Mapping[str, object], settings: Any) -> list[Any] | None:
    """The `providers` of a session on the device. `settings` can go on to serve other sessions."""
    texts = {key: str(value) for key, value in options.items()}
    texts["device_id"] = device.ep_metadata["device_id"]
    if ort_version() >= (1, 25):
        return [(get_ep_name(), texts)]
    if settings not in _attached:
        settings.add_provider_for_devices([device], texts)
        _attached[settings] = texts
    if _attached[settings] != texts:
        raise BrollyError(
            "on ONNX Runtime 1.24, sessions that share a SessionOptions must have the same "
            "device and provider options"
        )
    return None


def entries_for(model: object) -> dict[str, str]:
    """The session's settings that suit this model's file.

    ONNX Runtime would fold the view through which tied embeddings read the head, and so copy the
    largest weight. brolly folds all else that genai's builder writes.
    """
    is_path = isinstance(model, str | os.PathLike)
    is_built = is_path and (Path(str(model)).parent / "genai_config.json").exists()
    return {"optimization.disable_specified_optimizers": "ConstantFolding"} if is_built else {}


def session(
    model: str | bytes | os.PathLike[str], sess_options: Any = None, **options: object
) -> Any:
    """An InferenceSession on brolly. `options` are the provider's, such as `strict=True`."""
    import onnxruntime as ort

    device = device_with_id(options.get("device_id"))
    settings = sess_options
    if settings is None:
        settings = ort.SessionOptions()
        for key, value in entries_for(model).items():
            settings.add_session_config_entry(key, value)
    providers = providers_for(device, options, settings)
    return ort.InferenceSession(model, settings, providers, enable_fallback=False)
