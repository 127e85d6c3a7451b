"""Runs onnxruntime-genai's models on brolly, with the cache on the GPU."""

import json
import os
from pathlib import Path

import onnxruntime_genai as og

from .errors import BrollyError
from .library import get_library_path


def configure(folder: str | os.PathLike[str], **options: object) -> og.Config:
    """A configuration for `og.Model` that runs the model in `folder` on brolly.

    `options` are brolly's provider options. Sets AMDGPU_EP_PATH and, unless it is set already,
    BROLLY_DEVICE_ID, so the first model of a process decides the GPU.
    """
    if not (Path(folder) / "genai_config.json").is_file():
        raise BrollyError(f"{folder} has no genai_config.json")
    # genai keeps its cache on a GPU only for the providers that it knows, so brolly stands in for
    # AMD's. genai registers that library itself, and gives a session every device that it offers.
    os.environ["AMDGPU_EP_PATH"] = get_library_path()
    os.environ.setdefault("BROLLY_DEVICE_ID", str(options.get("device_id", 0)))

    config = og.Config(os.fspath(folder))
    config.clear_providers()
    config.append_provider("AMDGPU")
    for key, value in options.items():
        config.set_provider_option("AMDGPU", key, str(value))
    config.overlay(json.dumps({"search": {"past_present_share_buffer": True}}))
    return config
