"""Runs onnxruntime-genai's models on brolly, with the cache on the GPU."""

import json
import os
from pathlib import Path

import onnxruntime_genai as og

from .errors import BrollyError
from .library import get_library_path


def configure(folder: str | os.PathLike[str], **options: object) -> og.Config:
    """A configuration for `og.Model` that runs the model in `folder` on brolly.

    `options` are brolly's provider options. genai registers the library once, for the process's
    first model, so this sets AMDGPU_EP_PATH, and BROLLY_DEVICE_ID if `device_id` is given.
    """
    if not (Path(folder) / "genai_config.json").is_file():
        raise BrollyError(f"{folder} has no genai_config.json")
    # genai keeps its cache on a GPU only for the providers that it knows, so brolly stands in for
    # AMD's. It gives a session every device that the library offers.
    os.environ["AMDGPU_EP_PATH"] = get_library_path()
    if "device_id" in options:
        os.environ["BROLLY_DEVICE_ID"] = str(options["device_id"])

    config = og.Config(os.fspath(folder))
    config.clear_providers()
    config.append_provider("AMDGPU")
    for key, value in options.items():
        config.set_provider_option("AMDGPU", key, str(value))
    config.overlay(json.dumps({"search": {"past_present_share_buffer": True}}))
    return config
