"""The changes to ONNX Runtime's Python module. Classes change in place, so that names which the
program has already imported follow."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime as ort

from .. import dlpack, library
from ..errors import BrollyError
from ..registration import check_ort_version, get_ep_name, offered
from . import providers, say, target

# What programs call a GPU's memory.
_GPU_TYPES = ("cuda", "dml", "gpu", "hip", "rocm")
_NO_VENDOR = -1

Function = Callable[..., Any]


def _replaces(owner: Any, name: str, kind: Function | None = None) -> Callable[[Function], None]:
    """Puts a function in the place of another, which it gets as its first argument."""

    def replace(function: Function) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*arguments: Any, **keywords: Any) -> Any:
            return function(original, *arguments, **keywords)

        setattr(owner, name, kind(replacement) if kind else replacement)

    return replace


def _redirect_sessions() -> None:
    from . import sessions

    ort.InferenceSession._create_inference_session = sessions.create
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=sessions.after_fork)

    @_replaces(ort.SessionOptions, "add_provider_for_devices")
    def _(original: Function, settings: Any, ep_devices: Any, *rest: Any, **keywords: Any) -> None:
        original(settings, ep_devices, *rest, **keywords)
        if any(device.ep_name == get_ep_name() for device in ep_devices):
            sessions.note_choice(settings)

    @_replaces(ort, "register_execution_provider_library")
    def _(original: Function, name: str, path: Any) -> None:
        # An earlier session may have registered brolly before the program does.
        if not (offered() and Path(path).name == Path(library.get_library_path()).name):
            original(name, path)


def _pose_as_a_gpu_build() -> None:
    # They go last: a library that takes the first would move its PyTorch tensors to "cuda".
    @_replaces(ort, "get_available_providers")
    def _(original: Function) -> list[str]:
        return list(dict.fromkeys([*original(), *providers.IMITATED]))

    ort.get_device = lambda: "GPU"
    # brolly needs none of the libraries that this would look for.
    ort.preload_dlls = lambda *arguments, **keywords: None


def _redirect_values() -> None:
    @_replaces(ort.OrtDevice, "make", staticmethod)
    def _(
        original: Function, ort_device_name: str, device_id: int, vendor_id: int = _NO_VENDOR
    ) -> Any:
        if ort_device_name not in _GPU_TYPES or vendor_id != _NO_VENDOR:
            return original(ort_device_name, device_id, vendor_id)
        facts = target.find(device_id).ep_metadata
        return original("gpu", int(facts["device_id"]), int(facts["memory_vendor_id"]))

    @_replaces(ort.OrtValue, "device_name")
    def _(original: Function, value: Any) -> str:
        name: str = original(value)
        return "cuda" if name == "hip" else name

    ort.OrtValue.__dlpack__ = lambda value, *, stream=None: dlpack.to_dlpack(value).__dlpack__()
    ort.OrtValue.__dlpack_device__ = lambda value: dlpack.to_dlpack(value).__dlpack_device__()


def _redirect_bindings() -> None:
    """Older releases make these calls' devices without OrtDevice.make."""

    @_replaces(ort.IOBinding, "bind_input")
    def _(
        original: Function,
        binding: Any,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Any,
        buffer_ptr: int,
    ) -> None:
        if device_type not in _GPU_TYPES:
            original(binding, name, device_type, device_id, element_type, shape, buffer_ptr)
            return
        place = ort.OrtDevice.make(device_type, device_id)._get_c_device()
        binding._iobinding.bind_input(name, place, element_type, shape, buffer_ptr)

    @_replaces(ort.IOBinding, "bind_output")
    def _(
        original: Function,
        binding: Any,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Any = None,
        buffer_ptr: int | None = None,
    ) -> None:
        memory = () if buffer_ptr is None else (element_type, shape, buffer_ptr)
        if device_type not in _GPU_TYPES or any(part is None for part in memory):
            original(binding, name, device_type, device_id, element_type, shape, buffer_ptr)
            return
        place = ort.OrtDevice.make(device_type, device_id)._get_c_device()
        binding._iobinding.bind_output(name, place, *memory)


@functools.cache
def apply() -> None:
    try:
        check_ort_version()
    except BrollyError as error:
        if target.is_strict():
            raise
        say(f"{error}, so the program runs as it would without brolly")
        return
    _redirect_sessions()
    if not target.wants_cpu_backend():
        _pose_as_a_gpu_build()
        _redirect_values()
        _redirect_bindings()
