"""brolly, an ONNX Runtime execution provider for AMD and NVIDIA GPUs.

Importing this package loads neither ONNX Runtime nor the library.
"""

from .dlpack import from_dlpack, to_dlpack
from .errors import BrollyError
from .library import counter, describe_devices, get_library_path
from .redirect import enable
from .registration import get_ep_name, get_ep_names, register, session

__all__ = [
    "BrollyError",
    "counter",
    "describe_devices",
    "enable",
    "from_dlpack",
    "get_ep_name",
    "get_ep_names",
    "get_library_path",
    "register",
    "session",
    "to_dlpack",
]
