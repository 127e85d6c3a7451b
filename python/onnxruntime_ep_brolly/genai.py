"""Runs onnxruntime-genai's models on brolly, with the cache on the GPU."""

import json
import os
from pathlib import Path
from typing import Any

import onnx
import onnxruntime_genai as og
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from .config_files import Settings
from .errors import BrollyError
from .external_data import DATA_FOLDER_KEY, without_hub_links
from .library import describe_devices, get_library_path
from .registration import entries_for

# genai borrows the bytes of a model, and may read them as long as any copy of its Config lives.
_lent: dict[bytes, bytes] = {}
# genai's default for gpu_utilization_factor, and the part of that which it then uses.
_CACHE_SHARE = 0.6
_HEADROOM = 0.9


def _widen(graph: Any, name: str) -> bool:
    """Makes an output float32. False if it already was."""
    output = next((value for value in graph.output if value.name == name), None)
    narrow_types = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    if output is None or output.type.tensor_type.elem_type not in narrow_types:
        return False
    narrow = f"{name}/before_widening"
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [narrow if found == name else found for found in names]
    for value in graph.value_info:
        value.name = narrow if value.name == name else value.name
    graph.node.append(onnx.helper.make_node("Cast", [narrow], [name], to=onnx.TensorProto.FLOAT))
    output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return True


def _device_memory() -> int:
    """Of the GPU that BROLLY_DEVICE_ID names, or else of the smallest; or the host's."""
    devices = describe_devices()["devices"]
    gpus = [device for device in devices if device["backend"] != "cpu"]
    named = [gpu for i, gpu in enumerate(gpus) if str(i) == os.environ.get("BROLLY_DEVICE_ID")]
    return min(int(device["memory_bytes"]) for device in named or gpus or devices)


def _size_paged_cache(config: og.Config, settings: Settings, graph: Any) -> None:
    """genai cannot ask this kind of device for its memory, and would ask for far too much."""
    batching = settings.section("engine").section("dynamic_batching")
    layers = sum(node.op_type == "PagedAttention" for node in graph.node)
    if not layers or "num_blocks" in batching:
        return
    model = settings.section("model")
    decoder = model.section("decoder")
    block = batching.count("block_size", 256)
    # Keys and values, of two bytes at most.
    block_bytes = (
        4 * layers * block * decoder.count("num_key_value_heads") * decoder.count("head_size")
    )
    weight_bytes = sum(
        int(entry.value)
        for tensor in graph.initializer
        for entry in tensor.external_data
        if entry.key == "length"
    )
    share = _HEADROOM * batching.number("gpu_utilization_factor", _CACHE_SHARE)
    fitting = int(share * (_device_memory() - weight_bytes)) // block_bytes
    useful = batching.count("max_batch_size", 16) * -(-model.count("context_length") // block)
    blocks = {"num_blocks": max(min(fitting, useful), 1)}
    config.overlay(json.dumps({"engine": {"dynamic_batching": blocks}}))


def _check_shared_cache(graph: Any) -> None:
    keys = {value.name for value in graph.input if value.name.endswith(".key")}
    if any(node.op_type == "Concat" and keys.intersection(node.input) for node in graph.node):
        raise BrollyError(
            "this model's cache grows by Concat, but on brolly's provider genai needs one that is "
            "shared in place; export it with GroupQueryAttention, or run it with `brolly chat`"
        )


def _prepare_decoder(config: og.Config, folder: Path) -> None:
    settings = Settings.read(folder / "genai_config.json")
    decoder = json.loads((folder / "genai_config.json").read_bytes())["model"].get("decoder", {})
    path = folder / decoder.get("filename", "")
    if not path.is_file():
        return
    has_data_folder = DATA_FOLDER_KEY in decoder.get("session_options", {})
    relocated = None if has_data_folder else without_hub_links(path)
    source, data_folder = relocated or (path.read_bytes(), path.parent.resolve())
    try:
        model = onnx.load_from_string(source)
    except DecodeError:
        return  # genai says what is wrong with it
    _check_shared_cache(model.graph)
    _size_paged_cache(config, settings, model.graph)
    own = decoder.get("session_options", {})
    entries = {key: value for key, value in entries_for(path).items() if key not in own}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": entries}}}))
    # genai's Engine cannot convert logits on this kind of device, and samples garbage instead.
    if not _widen(model.graph, decoder.get("outputs", {}).get("logits", "logits")):
        return
    data = model.SerializeToString()
    config.add_model_data(decoder["filename"], _lent.setdefault(data, data))
    if not has_data_folder:
        # genai puts its own folder in front, even of an absolute path.
        session_options = {DATA_FOLDER_KEY: os.path.relpath(data_folder, folder.resolve())}
        config.overlay(json.dumps({"model": {"decoder": {"session_options": session_options}}}))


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
    _prepare_decoder(config, Path(folder))
    return config
