"""The runtime's main promises, through its public C API."""

import contextlib
import functools
import random
import tempfile
from collections.abc import Callable, Iterator
from ctypes import byref, c_int, c_size_t, c_uint64
from pathlib import Path

from .. import c_api
from ..c_api import PATIENCE_NS, Code, Handle, Memory, Runtime, api, order, wait
from ..device import BrollyDevice
from ..errors import BrollyError, StatusError
from .check import Check, require

_SIZE = 4096


@contextlib.contextmanager
def _refused(what: str, code: Code | None = None) -> Iterator[None]:
    try:
        yield
    except StatusError as error:
        if code is not None and error.code != code:
            raise BrollyError(f"{what} gave code {error.code}, not {code.name}: {error}") from error
    else:
        raise BrollyError(f"{what} succeeded")


def _fill(queue: Handle, buffer: Handle, byte: bytes, when: object = None) -> None:
    api("queue_fill", queue, when, buffer, 0, _SIZE, byte, c_size_t(1))


def _queue_order(runtime: Runtime) -> None:
    queue, source, target = runtime.queue(), runtime.buffer(_SIZE), runtime.buffer(_SIZE)
    _fill(queue, source, b"a")
    api("queue_fill", queue, None, target, 0, _SIZE, b"wxyz", c_size_t(4))
    api("queue_copy", queue, None, source, 1, target, 8, 101)
    _fill(queue, source, b"b")
    expected = bytearray(b"wxyz" * (_SIZE // 4))
    expected[8:109] = b"a" * 101
    require(runtime.contents(queue, target, _SIZE) == expected, "fills and a copy gave wrong bytes")


def _timeline(runtime: Runtime) -> None:
    semaphore, value = runtime.semaphore(), c_uint64()
    api("semaphore_signal", semaphore, 2**40)
    wait(semaphore, 7)
    with _refused("a signal that does not rise"):
        api("semaphore_signal", semaphore, 2**40)
    with _refused("a poll for a later value", Code.TIMED_OUT):
        api("semaphore_wait", semaphore, 2**40 + 1, 0)
    api("semaphore_query", semaphore, byref(value))
    require(value.value == 2**40, f"the semaphore holds {value.value}, not 2^40")


def _wait_before_signal(runtime: Runtime) -> None:
    consumer, producer, steps = runtime.queue(), runtime.queue(), runtime.semaphore()
    source, target = runtime.buffer(_SIZE), runtime.buffer(_SIZE, Memory.HOST)
    api("queue_copy", consumer, order([(steps, 2)], [(steps, 3)]), source, 0, target, 0, _SIZE)
    _fill(producer, source, b"p", order([(steps, 1)], [(steps, 2)]))
    # An operation keeps alive what it uses.
    runtime.release(source)
    with _refused("a poll for parked work", Code.TIMED_OUT):
        api("semaphore_wait", steps, 2, 0)
    api("semaphore_signal", steps, 1)
    wait(steps, 3)
    require(c_api.host_bytes(target, _SIZE) == b"p" * _SIZE, "the signal came before the bytes")


def _parked_fill(runtime: Runtime, end: Callable[[Handle, Handle], None], code: Code) -> None:
    queue, buffer = runtime.queue(), runtime.buffer(_SIZE)
    gate, done = runtime.semaphore(), runtime.semaphore()
    _fill(queue, buffer, b"a")
    api("queue_wait_idle", queue, PATIENCE_NS)
    _fill(queue, buffer, b"b", order([(gate, 1)], [(done, 1)]))
    end(queue, gate)
    with _refused("a wait for the abandoned fill", code):
        wait(done, 1)
    require(runtime.contents(queue, buffer, _SIZE) == b"a" * _SIZE, "the abandoned fill ran")


def _failure(runtime: Runtime) -> None:
    def fail(_queue: Handle, gate: Handle) -> None:
        api("semaphore_fail", gate, c_int(Code.IO_ERROR), b"failed on purpose")

    _parked_fill(runtime, fail, Code.IO_ERROR)


def _cancel(runtime: Runtime) -> None:
    def cancel(queue: Handle, _gate: Handle) -> None:
        c_api.cancel_all(queue)

    _parked_fill(runtime, cancel, Code.CANCELLED)


def _back_pressure(runtime: Runtime) -> None:
    queue, gate = runtime.queue(capacity=4), runtime.semaphore()
    for _ in range(4):
        api("queue_barrier", queue, order([(gate, 1)]))
    with _refused("a submission to a full queue", Code.WOULD_BLOCK):
        api("queue_barrier", queue, order([(gate, 1)]))
    api("semaphore_signal", gate, 1)
    api("queue_wait_idle", queue, PATIENCE_NS)
    api("queue_barrier", queue, None)


def _ranges(runtime: Runtime) -> None:
    queue, source, target = runtime.queue(), runtime.buffer(_SIZE), runtime.buffer(_SIZE)
    for offset, size in ((1, _SIZE), (2**64 - 8, 16)):
        with _refused(f"a copy of {size} bytes from offset {offset}", Code.OUT_OF_RANGE):
            api("queue_copy", queue, None, source, offset, target, 0, size)
    with _refused("an overlapping copy"):
        api("queue_copy", queue, None, source, 0, source, 8, 16)


def _pool(runtime: Runtime) -> None:
    queue = runtime.queue()
    for kind in Memory:
        pool = runtime.pool(flags=c_api.POOL_ZERO_INIT, kind=kind)
        for _ in ("fresh", "recycled"):
            buffer = runtime.allocate(queue, pool, _SIZE)
            is_zero = runtime.contents(queue, buffer, _SIZE) == bytes(_SIZE)
            require(is_zero, f"{kind.name.lower()} memory from a zeroing pool is not zero")
            _fill(queue, buffer, b"x")
            api("queue_free", queue, None, buffer)
            with _refused("a second free"):
                api("queue_free", queue, None, buffer)
        api("queue_wait_idle", queue, PATIENCE_NS)
        api("pool_trim", pool, 0)
        left = c_api.statistics(pool)
        require(left.peak_used_bytes >= _SIZE, "the pool counted no use")
        require(not left.used_bytes and not left.reserved_bytes, "a trimmed pool kept memory")


def _pool_cap(runtime: Runtime) -> None:
    queue, pool = runtime.queue(), runtime.pool(max_bytes=2 * _SIZE)
    with _refused("an allocation above the cap", Code.OUT_OF_MEMORY):
        runtime.allocate(queue, pool, 3 * _SIZE)
    runtime.allocate(queue, pool, _SIZE)
    require(c_api.statistics(pool).reserved_bytes <= 2 * _SIZE, "the pool is above its cap")


def _files(runtime: Runtime) -> None:
    # Long enough for several chunks, and aligned to nothing.
    data = random.Random(0).randbytes((2 << 20) + 12345)
    size, copy = len(data) - 3, bytearray(len(data) - 3)
    queue, buffer, done = runtime.queue(), runtime.buffer(size), runtime.semaphore()
    with tempfile.TemporaryDirectory(prefix="brolly-") as folder:
        path = Path(folder) / "data"
        path.write_bytes(data)
        file = runtime.file(str(path), c_api.ACCESS_READ)
        api("queue_read", queue, None, file, 3, buffer, 0, size)
        api("queue_write", queue, None, buffer, 0, runtime.memory_file(copy), 0, size)
        api("queue_wait_idle", queue, PATIENCE_NS)
        require(copy == data[3:], "a file changed on its way through the device")
        with _refused("a write to a file opened for reading", Code.ACCESS_DENIED):
            api("queue_write", queue, None, buffer, 0, file, 0, 1)
        with _refused("a read past the end of a file"):
            api("queue_read", queue, order(signals=[(done, 1)]), file, size, buffer, 0, _SIZE)
            wait(done, 1)
        runtime.release(file)


def _with_runtime(promise: Callable[[Runtime], None], device: BrollyDevice) -> None:
    with contextlib.closing(Runtime(device)) as runtime:
        promise(runtime)


_PROMISES = {
    "order": _queue_order,
    "timeline": _timeline,
    "wait-before-signal": _wait_before_signal,
    "failure": _failure,
    "cancel": _cancel,
    "back-pressure": _back_pressure,
    "ranges": _ranges,
    "pool": _pool,
    "pool-cap": _pool_cap,
    "files": _files,
}
CHECKS: dict[str, Check] = {
    f"runtime.{name}": functools.partial(_with_runtime, promise)
    for name, promise in _PROMISES.items()
}
