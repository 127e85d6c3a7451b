"""Finds the brolly library and calls the parts of its C API that describe it."""

import ctypes
import functools
import json
import sys
from pathlib import Path
from typing import Any

from .errors import BrollyError, StatusError


def get_library_path() -> str:
    """The absolute path to pass to `onnxruntime.register_execution_provider_library`."""
    name = "brolly.dll" if sys.platform == "win32" else "libbrolly.so"
    path = Path(__file__).resolve().with_name(name)
    if not path.is_file():
        raise BrollyError(f"{path} is missing; in a checkout, run `make` to build it")
    return _within_code_page(str(path))


def _within_code_page(path: str) -> str:
    """On Windows, ONNX Runtime refuses a plugin's path outside the ANSI code page."""
    if sys.platform == "win32" and path.encode("mbcs", "replace").decode("mbcs") != path:
        short = ctypes.create_unicode_buffer(32768)
        if ctypes.windll.kernel32.GetShortPathNameW(path, short, len(short)):
            return short.value
    return path


@functools.cache
def load() -> ctypes.CDLL:
    """The same copy of the library that ONNX Runtime loads, so its counters are shared."""
    try:
        library = ctypes.CDLL(get_library_path())
    except OSError as error:
        raise BrollyError(f"cannot load the library: {error}") from error
    library.brolly_status_code.argtypes = [ctypes.c_void_p]
    library.brolly_status_message.argtypes = [ctypes.c_void_p]
    library.brolly_status_message.restype = ctypes.c_char_p
    library.brolly_status_free.argtypes = [ctypes.c_void_p]
    library.brolly_status_free.restype = None
    return library


def call(function: str, *arguments: object) -> None:
    """Calls a C function that returns a status, and raises its message if it fails."""
    library = load()
    entry = getattr(library, function, None)
    if entry is None:
        raise BrollyError(f"the library is older than this package: it lacks {function}")
    entry.restype = ctypes.c_void_p
    status = entry(*arguments)
    if status:
        message = library.brolly_status_message(status).decode(errors="replace")
        code = library.brolly_status_code(status)
        library.brolly_status_free(status)
        raise StatusError(message, code)


def version() -> str:
    entry = load().brolly_version
    entry.restype = ctypes.c_char_p
    return str(entry().decode())


def describe_devices() -> dict[str, Any]:
    """What `brolly devices --json` prints: version, built_for, backends and devices."""
    size = ctypes.c_size_t()
    call("brolly_describe_devices", None, ctypes.c_size_t(0), ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    call("brolly_describe_devices", buffer, size, ctypes.byref(size))
    description: dict[str, Any] = json.loads(buffer.value.decode(errors="replace"))
    return description


def counter(name: str) -> int:
    """A process-wide count that only rises, such as `runs.cuda` or `bytes_to_host`."""
    value = ctypes.c_uint64()
    call("brolly_counter", name.encode(), ctypes.byref(value))
    return value.value
