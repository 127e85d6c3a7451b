"""Decoders in bf16: the builder's fp16 files with their type changed, and the writer's own."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto, numpy_helper

from onnxruntime_ep_brolly import tensors
from onnxruntime_ep_brolly.writer import Format, convert
from support import checkpoint, reference
from support.compare import TOLERANCE, assert_close
from support.decoder import Conversation, Decoder, fixture_path
from support.graph import Graph
from support.quantized import random_quantized

EXPORT = Path(__file__).parent.parent / "exports" / "qwen2-fp16-dynamo"
LIMIT = TOLERANCE[np.dtype(bfloat16)]


def retype(graph, scale_of):
    def retype_tensor(tensor):
        if tensor.data_type == TensorProto.FLOAT16:
            values = numpy_helper.to_array(tensor).astype(np.float32) * scale_of(tensor.name)
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(values, bfloat16), tensor.name))

    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.BFLOAT16
    for tensor in graph.initializer:
        retype_tensor(tensor)
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("t"):
            retype_tensor(attribute.t)
        elif attribute.HasField("g"):
            retype(attribute.g, scale_of)
        elif attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.BFLOAT16


class Cache:
    """On the device and shared in place, or else on the host and growing."""

    def __init__(self, brolly, path, is_shared):
        self.decoder = Decoder(path)
        self.session = brolly.session(path)
        self.is_shared = is_shared
        self.caches = {}
        for name in self.decoder.present_of:
            slots = self.decoder.window_of.get(name, 40 if is_shared else 0)
            self.caches[name] = tensors.to_value(self.decoder.cache(1, slots, np.nan, bfloat16))
            if is_shared and brolly.backend != "cpu":
                host, metadata = self.caches[name], brolly.devices[0].ep_metadata
                self.caches[name] = ort.OrtValue.ortvalue_from_shape_and_type(
                    host.shape(), TensorProto.BFLOAT16, "gpu", 0, int(metadata["memory_vendor_id"])
                )
                ort.copy_tensors([host], [self.caches[name]])

    def run(self, feeds):
        binding = self.session.io_binding()
        binding.bind_output("logits")
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        for name, cache in self.caches.items():
            binding.bind_ortvalue_input(name, cache)
            if self.is_shared:
                binding.bind_ortvalue_output(self.decoder.present_of[name], cache)
            else:
                binding.bind_output(self.decoder.present_of[name])
        self.session.run_with_iobinding(binding)
        logits, *presents = binding.get_outputs()
        if not self.is_shared:
            # The outputs belong to the binding.
            self.binding, self.caches = binding, dict(zip(self.caches, presents, strict=True))
        return tensors.to_array(logits).copy()

    def read(self, name):
        host = tensors.to_value(np.empty(self.caches[name].shape(), bfloat16))
        if self.caches[name].device_name() == "cpu":
            return tensors.to_array(self.caches[name])
        ort.copy_tensors([self.caches[name]], [host])
        return tensors.to_array(host)


def check_fixture(brolly, folder, name, is_shared, scale_of=lambda _: 1):
    model = onnx.load(fixture_path(name))
    retype(model.graph, scale_of)
    onnx.save(model, folder / "model.onnx")
    cache = Cache(brolly, folder / "model.onnx", is_shared)
    Conversation(cache, tolerance=LIMIT).check(brolly, 21, 1, 3, 1)
    return cache


@pytest.mark.parametrize(
    ("name", "is_shared"),
    [
        ("llama3-cuda-fp16", True),
        ("llama3-dml-int4", False),
        ("smollm2-cuda-int4-mixed", True),
        ("qwen2-cuda-int4-zeros_block128", False),
        ("qwen3-cuda-int4", True),
        ("qwen3-dml-int4", True),
        ("phi3-cuda-int4-long_rope", True),
        ("gemma2-cuda-fp16", True),
        ("gemma3-cuda-int8-head256", True),
    ],
)
def test_decoder(brolly, tmp_path, name, is_shared):
    check_fixture(brolly, tmp_path, name, is_shared)


def test_plain_export(brolly):
    model = onnx.load(EXPORT.with_suffix(".onnx"))
    retype(model.graph, lambda _: 1)
    # Older opsets have no bf16 for some of its operators.
    model.opset_import[0].version = 22
    session = brolly.session(model)
    stored = np.load(EXPORT.with_suffix(".npz"))
    for run in sorted({key.split("/")[0] for key in stored}):
        feeds = {value.name: stored[f"{run}/{value.name}"] for value in model.graph.input}
        feeds = {n: a.astype(bfloat16) if a.dtype == np.float16 else a for n, a in feeds.items()}
        with brolly.computing():
            results = tensors.run_session(session, feeds).values()
        for actual, expected in zip(results, reference.run(model, feeds), strict=True):
            assert_close(actual, expected, LIMIT)


def test_decoder_beyond_the_range_of_fp16(brolly, tmp_path):
    """Its first norm is a billion times too strong, and the projections of Q and K undo that."""
    model = onnx.load(fixture_path("llama3-dml-int4"))
    names = [tensor.name for tensor in model.graph.initializer if "layers.0." in tensor.name]
    scales = {name: 1e9 for name in names if "input_layernorm" in name}
    scales |= {name: 1e-9 for name in names if "q_proj" in name or "k_proj" in name}
    cache = check_fixture(brolly, tmp_path, "llama3-dml-int4", True, lambda n: scales.get(n, 1))
    assert np.nanmax(cache.read("past_key_values.0.value").astype(np.float32)) > 1e8


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("rows", [1, 70])
@pytest.mark.parametrize("bits", [4, 8])
def test_product_at_the_ends_of_the_range(brolly, bits, rows, scale):
    graph = Graph(bfloat16)
    weight = random_quantized(graph, 70, 200, bits=bits)
    x = graph.random_input(rows, 200, scale=scale)
    session = brolly.session(graph.model(weight.multiply(graph, x)))
    with brolly.computing():
        [result] = tensors.run_session(session, graph.feeds).values()
    assert_close(result, graph.feeds[x].astype(np.float64) @ weight.values.T, 1e-2)


@pytest.mark.only_on("cpu", "real")
@pytest.mark.parametrize("bits", [None, 8])
def test_trained_weights(brolly, tmp_path, bits):
    source = checkpoint.cut(checkpoint.locate(), tmp_path / "cut", layers=3, vocabulary=512)
    path = convert(source, tmp_path, Format("bfloat16", bits, prune_head=False))
    Conversation(Cache(brolly, path, True), tolerance=LIMIT).check(brolly, 30, 1, 1)
