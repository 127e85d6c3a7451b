"""How much memory the process holds, as the driver or the C library tells it."""

import ctypes
import gc
import os
from contextlib import contextmanager

import numpy as np
import onnxruntime as ort

MIB = 1 << 20


class Heap(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = [("fields", ctypes.c_size_t * 10)]
    MAPPED, IN_USE = 4, 7


def heap_bytes():
    measure = ctypes.CDLL(None).mallinfo2
    measure.restype = Heap
    heap = measure().fields
    return heap[Heap.IN_USE] + heap[Heap.MAPPED]


@contextmanager
def gpu_driver(brolly):
    """The vendor's library, with the first device of the backend under test made current."""
    device_id = int(brolly.devices[0].ep_metadata["device_id"])
    default = {"cuda": "libcuda.so.1", "hip": "libamdhip64.so"}[brolly.backend]
    driver = ctypes.CDLL(os.environ.get(f"BROLLY_{brolly.backend.upper()}_LIBRARY", default))
    if brolly.backend == "hip":
        assert driver.hipSetDevice(device_id) == 0
        yield driver
        return
    context = ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device_id) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    yield driver
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    assert driver.cuDevicePrimaryCtxRelease_v2(device_id) == 0


def call_driver(brolly, cuda_name, hip_name, *arguments):
    with gpu_driver(brolly) as driver:
        assert getattr(driver, cuda_name if brolly.backend == "cuda" else hip_name)(*arguments) == 0


def bytes_held(brolly):
    """On a GPU, all that any process has taken."""
    if brolly.backend == "cpu":
        return heap_bytes()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    call_driver(brolly, "cuMemGetInfo_v2", "hipMemGetInfo", ctypes.byref(free), ctypes.byref(total))
    return total.value - free.value


@contextmanager
def foreign_memory(brolly, size):
    """Takes device memory as another library would."""
    memory = ctypes.c_void_p()
    call_driver(brolly, "cuMemAlloc_v2", "hipMalloc", ctypes.byref(memory), ctypes.c_size_t(size))
    yield
    call_driver(brolly, "cuMemFree_v2", "hipFree", memory)


def meter(brolly):
    """A function that gives how many more bytes are held than now."""
    gc.collect()
    before = bytes_held(brolly)
    return lambda: bytes_held(brolly) - before


def device_tensor(brolly, size):
    """So many bytes from the allocator of a GPU, never touched."""
    metadata = brolly.devices[0].ep_metadata
    place = "gpu", int(metadata["device_id"]), int(metadata["memory_vendor_id"])
    return ort.OrtValue.ortvalue_from_shape_and_type([size], np.uint8, *place)
