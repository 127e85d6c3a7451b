"""The GPU providers that brolly stands in for: their names, and what becomes of their options."""

import os
from collections.abc import Mapping

from ..registration import get_ep_name

CPU = "CPUExecutionProvider"
IMITATED = (
    "CUDAExecutionProvider",
    "ROCMExecutionProvider",
    "MIGraphXExecutionProvider",
    "DmlExecutionProvider",
    "TensorrtExecutionProvider",
)

# Any other key tunes the provider that it was meant for, and is dropped.
_OUR_KEYS = {
    "device_id": "device_id",
    "gpu_mem_limit": "memory_limit",
    "migraphx_mem_limit": "memory_limit",
    "user_compute_stream": "user_compute_stream",
}
# The providers that can run float32 in 16 bits, and how their keys and variables for that begin.
_NARROWING = {
    "TensorrtExecutionProvider": ("trt", "ORT_TENSORRT"),
    "MIGraphXExecutionProvider": ("migraphx", "ORT_MIGRAPHX"),
}
# The providers report a limit of SIZE_MAX where they have none, and programs pass that back.
_NO_LIMIT = str(2**64 - 1)

Requests = Mapping[str, Mapping[str, str]]


def _translate_one(options: Mapping[str, str]) -> dict[str, str]:
    ours = {_OUR_KEYS[key]: text for key, text in options.items() if key in _OUR_KEYS}
    if ours.get("memory_limit") == _NO_LIMIT:
        del ours["memory_limit"]
    return ours


def _precision(requests: Requests) -> dict[str, str]:
    """From the first GPU provider, which would take the nodes. BROLLY_PRECISION overrules it."""
    first = next((name for name in requests if name in IMITATED), CPU)
    if first not in _NARROWING or os.environ.get("BROLLY_PRECISION"):
        return {}
    key, variable = _NARROWING[first]
    for precision in ("bf16", "fp16"):
        default = os.environ.get(f"{variable}_{precision.upper()}_ENABLE", "")
        if requests[first].get(f"{key}_{precision}_enable", default).lower() in ("1", "true"):
            return {"precision": precision}
    return {}


def translate(requests: Requests) -> dict[str, str]:
    """brolly's options. Of the providers that a session asks for, an earlier one has the say."""
    ours: dict[str, str] = {}
    for name, options in requests.items():
        if name == get_ep_name():
            ours = dict(options) | ours
        elif name in IMITATED:
            ours = _translate_one(options) | ours
    return _precision(requests) | ours


def as_reported(requests: Requests) -> dict[str, dict[str, str]]:
    """The providers and options that such a session lists."""
    defaults = {name: {"device_id": "0"} if name in IMITATED else {} for name in requests}
    return {name: defaults[name] | dict(requests[name]) for name in requests} | {CPU: {}}
