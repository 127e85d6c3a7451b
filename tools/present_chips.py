"""Prints the architectures of this machine's GPUs, as the given brolly library finds them."""

import ctypes
import json
import sys


def main() -> None:
    describe = ctypes.CDLL(sys.argv[1]).brolly_describe_devices
    describe.restype = ctypes.c_void_p
    buffer = ctypes.create_string_buffer(1 << 20)
    if describe(buffer, ctypes.c_size_t(len(buffer)), ctypes.byref(ctypes.c_size_t())):
        raise SystemExit("brolly cannot list this machine's devices")
    devices = json.loads(buffer.value)["devices"]
    print(*sorted({device["architecture"] for device in devices if device["backend"] != "cpu"}))


if __name__ == "__main__":
    main()
