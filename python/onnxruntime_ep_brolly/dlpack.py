"""Shares tensors with PyTorch, CuPy and the like, without copies.

ONNX Runtime's own DLPack calls are missing from its older Python classes, name no stream, and
label AMD's memory as NVIDIA's.
"""

import ctypes
from typing import Any

from .errors import BrollyError
from .registration import register

_CUDA, _ROCM = 2, 10
# DLPack's numbers for the default stream, which brolly follows before it uses a shared tensor.
_DEFAULT_STREAMS = {_CUDA: 1, _ROCM: 0}
# Of a DLTensor's device type, which follows its data pointer.
_DEVICE_TYPE_OFFSET = 8


def from_dlpack(tensor: Any) -> Any:
    """An OrtValue over a contiguous tensor's memory. Runs wait for the work queued on it so far."""
    import onnxruntime as ort
    from onnxruntime.capi import onnxruntime_pybind11_state as core

    kind, _ = tensor.__dlpack_device__()
    if kind in _DEFAULT_STREAMS:
        register()
    capsule = tensor.__dlpack__(stream=_DEFAULT_STREAMS.get(kind))
    try:
        return ort.OrtValue(core.OrtValue.from_dlpack(capsule))
    except RuntimeError as error:
        raise BrollyError(f"ONNX Runtime cannot share that tensor: {error}") from error


class Exported:
    """An OrtValue, as the `from_dlpack` of any library takes it."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, number = self._value._ortvalue.__dlpack_device__()
        is_amd = self._value._ortvalue.device_name().lower() == "hip"
        return _ROCM if is_amd else kind, number

    def __dlpack__(self, *, stream: int | None = None) -> Any:
        """A run has ended when it returns, so no stream needs to wait."""
        capsule = self._value._ortvalue.__dlpack__()
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        kind = ctypes.c_int32.from_address(address + _DEVICE_TYPE_OFFSET)
        kind.value = self.__dlpack_device__()[0]
        return capsule


def to_dlpack(value: Any) -> Exported:
    """What `torch.from_dlpack` or `cupy.from_dlpack` needs to use an OrtValue's memory."""
    return Exported(value)
