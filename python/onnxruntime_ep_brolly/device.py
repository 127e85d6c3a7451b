"""A place to run models: one of brolly's devices, or ONNX Runtime's own CPU provider."""

import ctypes
import math
import mmap
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import DTypeLike, NDArray
from onnxruntime.capi import onnxruntime_pybind11_state as ort_core

from . import library, registration
from .errors import BrollyError
from .external_data import DATA_FOLDER_KEY, without_hub_links
from .registration import BACKENDS, ort_version
from .tensors import onnx_type, to_value

# ONNX Runtime's exceptions share no base class, and a bound run raises RuntimeError.
ORT_ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    *(
        kind
        for kind in vars(ort_core).values()
        if isinstance(kind, type) and issubclass(kind, Exception)
    ),
)
_LOG_ERRORS_ONLY = 3
_LOG_NOTHING = 4
_NVIDIA = 0x10DE


def _profile_variable() -> str:
    return os.environ.get("BROLLY_PROFILE", "").lower()


@dataclass(frozen=True)
class HostBuffer:
    """Host memory that numpy and ONNX Runtime both address."""

    array: NDArray[Any]
    # The OrtDevice with which to bind it.
    place: Any
    address: int


class Device:
    """ONNX Runtime's CPU provider. brolly's devices differ from it as the subclass says."""

    name = "ONNX Runtime's CPU provider"
    backend = "onnxruntime"
    is_gpu = False
    lacks_bfloat16 = True

    def __init__(self) -> None:
        # The OrtDevice of the memory in which the device keeps tensors.
        self.place = self._host = ort_core.OrtDevice(ort_core.OrtDevice.cpu(), 0, 0, 0)

    def _session(self, model: str | bytes, options: Any, threads: int, whole: bool) -> Any:
        options.log_severity_level = max(options.log_severity_level, _LOG_ERRORS_ONLY)
        return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def open(
        self,
        model: Path | bytes,
        *,
        threads: int = 0,
        whole: bool = False,
        inspected: bool = False,
        data_folder: Path | None = None,
        exact: bool = False,
    ) -> Any:
        """An InferenceSession. With `whole`, a node that the device cannot take is an error.

        An `inspected` one records where its nodes run, and leaves all reporting to the caller. A
        model given as bytes has its data files in `data_folder`. An `exact` one computes float32 as
        float32, whatever precision the user chose for their models.
        """
        options = ort.SessionOptions()
        if inspected:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            options.log_severity_level = _LOG_NOTHING
        if exact:
            key = f"ep.{registration.get_ep_name().lower()}.precision"
            options.add_session_config_entry(key, "exact")
        if isinstance(self, BrollyDevice):
            for key, value in registration.entries_for(model).items():
                options.add_session_config_entry(key, value)
        options.intra_op_num_threads = threads
        source = model if isinstance(model, bytes) else str(model.absolute())
        # Older releases refuse a data file that the hub's cache links to another folder.
        is_older = ort_version() < (1, 32)
        if is_older and isinstance(model, Path) and (relocated := without_hub_links(model)):
            source, data_folder = relocated
        if data_folder:
            options.add_session_config_entry(DATA_FOLDER_KEY, str(data_folder))
        try:
            return self._session(source, options, threads, whole)
        except ORT_ERRORS as error:
            label = model if isinstance(model, Path) else "the model"
            raise BrollyError(f"cannot load {label}: {error}") from error

    def allocate(self, shape: Sequence[int], dtype: DTypeLike) -> Any:
        """An OrtValue in the device's memory, with any contents."""
        # numpy would ask for huge pages, and one token would then fault in a whole cache.
        count = math.prod(shape)
        pages = mmap.mmap(-1, max(count * np.dtype(dtype).itemsize, 1), access=mmap.ACCESS_COPY)
        return to_value(np.frombuffer(pages, dtype, count).reshape(shape))

    def upload(self, array: NDArray[Any]) -> Any:
        """An OrtValue in the device's memory, with a copy of the array."""
        return to_value(array.copy())

    def host_buffer(self, shape: Sequence[int], dtype: DTypeLike) -> HostBuffer:
        array = np.empty(shape, dtype)
        return HostBuffer(array, self._host, array.ctypes.data)


class CudaProvider(Device):
    """ONNX Runtime's CUDA provider, for comparison."""

    name = "ONNX Runtime's CUDA provider"
    is_gpu = True
    KEY = "CUDAExecutionProvider"

    def __init__(self, device_id: int) -> None:
        super().__init__()
        self._options = {"device_id": device_id}
        self.place = ort_core.OrtDevice(ort_core.OrtDevice.gpu(), 0, _NVIDIA, device_id)

    def _session(self, model: str | bytes, options: Any, threads: int, whole: bool) -> Any:
        if self.KEY not in ort.get_available_providers():
            raise BrollyError(f"{self.name} is not installed; it comes with onnxruntime-gpu")
        # This finds cuBLAS and cuDNN in NVIDIA's wheels.
        ort.preload_dlls()
        providers = [(self.KEY, self._options)]
        session = ort.InferenceSession(model, options, providers=providers, enable_fallback=False)
        if session.get_providers()[0] != self.KEY:
            raise BrollyError(f"{self.name} is installed, but cannot load CUDA or cuDNN")
        return session


class BrollyDevice(Device):
    def __init__(self, ep_device: Any) -> None:
        super().__init__()
        self._ep_device = ep_device
        metadata = ep_device.ep_metadata
        self.backend = metadata["backend"]
        self.device_id = int(metadata["device_id"])
        self.architecture = metadata["architecture"]
        self.name = f"{metadata['name']} ({self.backend}, {self.architecture})"
        self.is_gpu = self.backend != "cpu"
        self.lacks_bfloat16 = self.architecture.startswith(("sm_7", "gfx10"))
        if self.is_gpu:
            self._vendor_id = int(metadata["memory_vendor_id"])
            self.place = self._gpu_place(ort.OrtDeviceMemoryType.DEFAULT)

    def _gpu_place(self, memory_type: Any) -> Any:
        gpu = ort_core.OrtDevice.gpu()
        return ort_core.OrtDevice(gpu, int(memory_type), self._vendor_id, self.device_id)

    def runs(self) -> int:
        """How many fused nodes this device's backend has computed in this process."""
        return library.counter(f"runs.{self.backend}")

    def _session(self, model: str | bytes, options: Any, threads: int, whole: bool) -> Any:
        # The variable may have lost to --device; if it names no backend, the library judges it.
        named = _profile_variable()
        provider_options = {"profile": self.backend if named in ("", *BACKENDS) else named}
        if threads:
            provider_options["threads"] = str(threads)
        if whole:
            provider_options["strict"] = "1"
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            # ONNX Runtime then computes nothing, so it needs no threads.
            options.intra_op_num_threads = 1
        options.add_provider_for_devices([self._ep_device], provider_options)
        return ort.InferenceSession(model, options, enable_fallback=False)

    def _checked(self, value: Any) -> Any:
        # ONNX Runtime hands on the null pointer of a failed allocation.
        if value.tensor_size_in_bytes() and not value.data_ptr():
            megabytes = value.tensor_size_in_bytes() / 1e6
            raise MemoryError(f"{self.name} has no room for another {megabytes:.0f} MB")
        return value

    def allocate(self, shape: Sequence[int], dtype: DTypeLike) -> Any:
        if not self.is_gpu:
            return super().allocate(shape, dtype)
        return self._checked(
            ort.OrtValue.ortvalue_from_shape_and_type(
                shape, onnx_type(dtype), "gpu", self.device_id, self._vendor_id
            )
        )

    def upload(self, array: NDArray[Any]) -> Any:
        if not self.is_gpu:
            return super().upload(array)
        return ort.OrtValue.ortvalue_from_numpy(array, "gpu", self.device_id, self._vendor_id)

    def host_buffer(self, shape: Sequence[int], dtype: DTypeLike) -> HostBuffer:
        """Pinned, where ONNX Runtime is new enough to allocate that from Python."""
        can_pin = hasattr(ort_core.OrtValue, "ortvalue_from_shape_and_type_for_memory_info")
        if not (self.is_gpu and can_pin):
            return super().host_buffer(shape, dtype)
        pinned = ort.OrtDeviceMemoryType.HOST_ACCESSIBLE
        size = math.prod(shape) * np.dtype(dtype).itemsize
        value = self._checked(
            ort.OrtValue.ortvalue_from_shape_and_type(
                [size], np.uint8, memory_info=self._ep_device.memory_info(pinned)
            )
        )
        memory: Any = (ctypes.c_byte * size).from_address(value.data_ptr())
        # The array, and any view of it, keeps the memory alive.
        memory.owner = value
        array = np.frombuffer(memory, dtype).reshape(shape)
        return HostBuffer(array, self._gpu_place(pinned), value.data_ptr())


def _register(variables: dict[str, str]) -> list[Any]:
    saved = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        return registration.register()
    finally:
        for name, value in saved.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def find_device(backend: str | None = None, device_id: int | None = None) -> BrollyDevice:
    """Registers brolly if need be. By default gives the first GPU, or else the CPU backend."""
    registration.check_ort_version()
    if not backend and _profile_variable() in BACKENDS:
        backend = _profile_variable()
    if backend:
        registration.check_present(library.describe_devices(), backend, device_id)
    for device in map(BrollyDevice, _register(registration.device_variables(backend, device_id))):
        if backend in (None, device.backend) and device_id in (None, device.device_id):
            return device
    raise BrollyError("brolly does not offer that device; see `brolly devices`")
