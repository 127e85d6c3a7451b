"""brolly, an ONNX Runtime execution provider for AMD and NVIDIA GPUs.

Importing this package loads neither ONNX Runtime nor the library.
"""

from .errors import BrollyError
from .library import counter, describe_devices, get_library_path

__all__ = [
    "BrollyError",
    "counter",
    "describe_devices",
    "get_ep_name",
    "get_ep_names",
    "get_library_path",
]


def get_ep_name() -> str:
    """The name under which brolly's devices appear in `onnxruntime.get_ep_devices()`."""
    return "BrollyExecutionProvider"


def get_ep_names() -> list[str]:
    """The names of all the execution providers in the library."""
    return [get_ep_name()]
