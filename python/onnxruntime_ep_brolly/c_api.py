"""Just enough of include/brolly/ in ctypes to sample, and to check and time the runtime."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_double, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from typing import Any

from .device import BrollyDevice
from .library import call, load
from .registration import BACKENDS

# Far beyond what an emulator needs; it only turns a hang into a failure.
PATIENCE_NS = 300 * 10**9
_ALL_OPERATIONS = 2**64 - 1
ACCESS_READ, ACCESS_WRITE = 1, 2
POOL_ZERO_INIT = 1

Handle = c_void_p
# A semaphore and one of its values.
Point = tuple[Handle, int]


class Code(IntEnum):
    INVALID_ARGUMENT = 1
    OUT_OF_RANGE = 2
    OUT_OF_MEMORY = 3
    IO_ERROR = 7
    TIMED_OUT = 11
    CANCELLED = 12
    WOULD_BLOCK = 13
    ACCESS_DENIED = 16


class Memory(IntEnum):
    DEVICE = 0
    HOST = 1
    SHARED = 2


def _sized(**fields: Any) -> Any:
    """A constructor for a struct whose first field is its own size."""
    members = [("size", c_size_t), *fields.items()]
    struct = type("Struct", (ctypes.Structure,), {"_fields_": members})
    return lambda **values: struct(size=ctypes.sizeof(struct), **values)


class _Timepoint(ctypes.Structure):
    _fields_ = (("semaphore", c_void_p), ("value", c_uint64))


_device_desc = _sized(backend=c_int, device_id=c_int32, transfer_threads=c_uint32)
_queue_desc = _sized(capacity=c_uint32, cpu_threads=c_uint32)
_buffer_desc = _sized(bytes=c_uint64, kind=c_int, usage=c_uint32, access=c_uint32)
_pool_desc = _sized(kind=c_int, flags=c_uint32, max_bytes=c_uint64)
_pool_statistics = _sized(
    used_bytes=c_uint64,
    awaiting_free_bytes=c_uint64,
    reserved_bytes=c_uint64,
    peak_used_bytes=c_uint64,
    peak_reserved_bytes=c_uint64,
    max_bytes=c_uint64,
    release_threshold=c_uint64,
)
sample_desc = _sized(
    temperature=c_double, top_p=c_double, top_k=c_uint32, type=c_int, min_p=c_double
)
_order = _sized(
    waits=ctypes.POINTER(_Timepoint),
    wait_count=c_size_t,
    signals=ctypes.POINTER(_Timepoint),
    signal_count=c_size_t,
    room_timeout_ns=c_uint64,
    out_ticket=c_void_p,
)


def order(waits: Sequence[Point] = (), signals: Sequence[Point] = ()) -> Any:
    def array(points: Sequence[Point]) -> Any:
        return (_Timepoint * len(points))(*(_Timepoint(*point) for point in points))

    counts = {"wait_count": len(waits), "signal_count": len(signals)}
    return byref(_order(waits=array(waits), signals=array(signals), **counts))


def api(function: str, *arguments: object) -> None:
    """Calls brolly_`function`. Python integers go as 64 bits."""
    call(f"brolly_{function}", *(c_uint64(a) if type(a) is int else a for a in arguments))


def wait(semaphore: Handle, value: int) -> None:
    api("semaphore_wait", semaphore, value, PATIENCE_NS)


def statistics(pool: Handle) -> Any:
    result = _pool_statistics()
    api("pool_statistics", pool, byref(result))
    return result


class Runtime:
    """An open device. It owns every object made through it until `close`."""

    def __init__(self, device: BrollyDevice) -> None:
        self._owned: list[tuple[str, Handle]] = []
        self._wrapped: list[object] = []
        desc = _device_desc(backend=BACKENDS.index(device.backend), device_id=device.device_id)
        self._device = self.create("device", "device_open", byref(desc))

    def create(self, kind: str, function: str, *arguments: object) -> Handle:
        handle = Handle()
        api(function, *arguments, byref(handle))
        self._owned.append((kind, handle))
        return handle

    def release(self, handle: Handle) -> None:
        index = next(i for i, (_, owned) in enumerate(self._owned) if owned is handle)
        kind, _ = self._owned.pop(index)
        getattr(load(), f"brolly_{kind}_release")(handle)

    def close(self) -> None:
        while self._owned:
            self.release(self._owned[-1][1])

    def unused_memory(self) -> int:
        count = c_uint64()
        api("device_unused_memory", self._device, byref(count))
        return count.value

    def queue(self, capacity: int = 0) -> Handle:
        desc = _queue_desc(capacity=capacity, cpu_threads=1)
        return self.create("queue", "queue_create", self._device, byref(desc))

    def semaphore(self) -> Handle:
        return self.create("semaphore", "semaphore_create", 0)

    def buffer(self, size: int, kind: Memory = Memory.DEVICE) -> Handle:
        desc = _buffer_desc(bytes=size, kind=kind)
        return self.create("buffer", "buffer_allocate", self._device, byref(desc))

    def pool(self, *, flags: int = 0, max_bytes: int = 0, kind: Memory = Memory.DEVICE) -> Handle:
        desc = _pool_desc(kind=kind, flags=flags, max_bytes=max_bytes)
        return self.create("pool", "pool_create", self._device, byref(desc))

    def allocate(self, queue: Handle, pool: Handle, size: int) -> Handle:
        return self.create("buffer", "queue_allocate", queue, None, pool, size)

    def file(self, path: str, access: int) -> Handle:
        return self.create("file", "file_open", path.encode(), c_uint32(access), c_uint32(0))

    def memory_file(self, memory: bytearray) -> Handle:
        view = (ctypes.c_char * len(memory)).from_buffer(memory)
        self._wrapped.append(view)
        access = c_uint32(ACCESS_READ | ACCESS_WRITE)
        return self.create("file", "file_wrap_memory", view, len(memory), access, None, None)

    def contents(self, queue: Handle, buffer: Handle, size: int) -> bytes:
        """Copies a buffer's first bytes to the host, after all that is on the queue."""
        staging = self.buffer(size, Memory.HOST)
        api("queue_copy", queue, None, buffer, 0, staging, 0, size)
        api("queue_wait_idle", queue, PATIENCE_NS)
        return host_bytes(staging, size)


def host_bytes(buffer: Handle, size: int) -> bytes:
    address = load().brolly_buffer_address
    address.restype = c_void_p
    return ctypes.string_at(address(buffer), size)


def cancel_all(queue: Handle) -> None:
    load().brolly_queue_cancel(queue, c_uint64(_ALL_OPERATIONS))
