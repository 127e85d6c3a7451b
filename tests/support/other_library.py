"""Plays a library such as PyTorch, which uses the fake GPU beside brolly.

A fake runs a stream's work only when someone waits for it, so a missing wait reads stale memory.
"""

import ctypes
import os
from ctypes import byref, c_size_t, c_void_p

import numpy as np

DEFAULT_STREAM = 0
NON_BLOCKING = 1

NAMES = {
    "allocate": ("cuMemAlloc_v2", "hipMalloc"),
    "create_stream": ("cuStreamCreate", "hipStreamCreateWithFlags"),
    "destroy_stream": ("cuStreamDestroy_v2", "hipStreamDestroy"),
    "fill": ("cuMemsetD32Async", "hipMemsetD32Async"),
    "copy": ("cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync"),
    "download": ("cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync"),
    "memory_info": ("cuMemGetInfo_v2", "hipMemGetInfo"),
}


class OtherLibrary:
    """Its tensors are the addresses of `count` float32 numbers on device 0."""

    def __init__(self, backend, count=64):
        self.count = count
        self.is_hip = backend == "hip"
        self.driver = ctypes.CDLL(os.environ[f"BROLLY_{backend.upper()}_LIBRARY"])
        if self.is_hip:
            assert self.driver.hipInit(0) == 0
            return
        context = c_void_p()
        assert self.driver.cuInit(0) == 0
        assert self.driver.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
        assert self.driver.cuCtxPushCurrent_v2(context) == 0

    def close(self):
        if not self.is_hip:
            assert self.driver.cuCtxPopCurrent_v2(None) == 0
            assert self.driver.cuDevicePrimaryCtxRelease_v2(0) == 0

    def _call(self, name, *arguments):
        assert getattr(self.driver, NAMES[name][self.is_hip])(*arguments) == 0

    def stream(self):
        stream = c_void_p()
        self._call("create_stream", byref(stream), NON_BLOCKING)
        return stream.value

    def destroy(self, stream):
        self._call("destroy_stream", c_void_p(stream))

    def tensor(self, value):
        """Filled, and at rest."""
        address = c_void_p()
        self._call("allocate", byref(address), c_size_t(4 * self.count))
        self.fill(address.value, value)
        self.read(address.value)
        return address.value

    def fill(self, tensor, value, stream=DEFAULT_STREAM):
        bits = ctypes.c_uint32(np.float32(value).view(np.uint32))
        self._call("fill", c_void_p(tensor), bits, c_size_t(self.count), c_void_p(stream))

    def copy(self, target, source, stream=DEFAULT_STREAM):
        size = c_size_t(4 * self.count)
        self._call("copy", c_void_p(target), c_void_p(source), size, c_void_p(stream))

    def read(self, tensor, stream=DEFAULT_STREAM):
        """The set of its values. Waits for that stream alone."""
        array = np.empty(self.count, np.float32)
        target, size = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        self._call("download", target, c_void_p(tensor), size, c_void_p(stream))
        return set(array.tolist())

    def free_bytes(self):
        free, total = c_size_t(), c_size_t()
        self._call("memory_info", byref(free), byref(total))
        return free.value
