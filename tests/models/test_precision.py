"""Whole float32 models under the option `precision`."""

import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from ml_dtypes import bfloat16
from onnxruntime.transformers.float16 import convert_float_to_float16
from safetensors.numpy import load_file

from models.test_bfloat16 import retype
from models.test_exports import EXPORTS, TINY, load_runs
from models.test_vision import resnet18
from onnxruntime_ep_brolly import tensors
from onnxruntime_ep_brolly.writer import Format, convert
from support import checkpoint, reference, vision
from support.compare import NARROW_TOLERANCE, assert_close
from support.decoder import Conversation, Decoder, GrowingCache, SharedCache, fixture_path
from support.provider import at_precision

FLOAT32_EXPORTS = [name for name in TINY if "fp32" in name]
TOLERANCE = {"exact": 1e-4, "high": 1e-4} | NARROW_TOLERANCE
VISION_SHAPES = {"esrgan": (1, 3, 6, 5), "unet": (1, 3, 17, 18)}

each_narrow = pytest.mark.parametrize("precision", NARROW_TOLERANCE)
each_precision = pytest.mark.parametrize("precision", TOLERANCE)


def check(brolly, model, feeds, precision, slack=1):
    actual = brolly.run(brolly.session(model, config=at_precision(precision)), feeds)
    expected = reference.run(model, feeds)
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, slack * TOLERANCE[precision], f"output {index}")
    return actual, expected


def load_export(name):
    return onnx.load(EXPORTS / f"{name}.onnx"), next(iter(load_runs(EXPORTS, name)))


def build_network(name, dtype):
    net, model = vision.build(name, dtype, 8)
    # Convolutions have bf16 from here on.
    model.opset_import[0].version = 22
    return model, {"x": net.random(*VISION_SHAPES.get(name, (1, 3, 32, 32)))}


@each_narrow
@pytest.mark.parametrize("name", FLOAT32_EXPORTS)
def test_export(brolly, name, precision):
    check(brolly, *load_export(name), precision)


@each_narrow
@pytest.mark.parametrize("name", vision.ARCHITECTURES)
def test_network(brolly, name, precision):
    check(brolly, *build_network(name, np.float32), precision, slack=2)


@each_narrow
@pytest.mark.parametrize(
    ("name", "cache_type"),
    [
        ("smollm2-cpu-fp32", SharedCache),
        ("gemma3-cpu-int4-full_cache", SharedCache),
        ("qwen2-cpu-int8-zeros", GrowingCache),
    ],
)
def test_decoder(brolly, name, cache_type, precision):
    session = brolly.session(fixture_path(name), config=at_precision(precision))
    cache = cache_type(brolly, Decoder(fixture_path(name)), session)
    Conversation(cache, tolerance=TOLERANCE[precision]).check(brolly, 21, 1, 3)


class Launches:
    """Counts the kernels of a run by name. Needs a process of its own."""

    def __init__(self, brolly, folder, monkeypatch):
        self.brolly, self.path = brolly, Path(folder) / "trace.json"
        monkeypatch.setenv("BROLLY_TRACE", str(self.path))

    def __call__(self, model, feeds, precision="high"):
        session = self.brolly.session(model, config=at_precision(precision))
        earlier = len(json.loads(self.path.read_text()))
        tensors.run_session(session, feeds)
        events = json.loads(self.path.read_text())[earlier:]
        return Counter(event["name"] for event in events if event["cat"] == "kernel")


@pytest.fixture
def launches(brolly, tmp_path, monkeypatch):
    return Launches(brolly, tmp_path, monkeypatch)


def with_floats_as(dtype, feeds):
    return {name: a.astype(dtype) if a.dtype.kind == "f" else a for name, a in feeds.items()}


def products(kernels):
    """But for the outer product of positions and frequencies, which must stay float32."""
    pattern = r"gemm|gemv(?!.*axpy)|sdpa|depthwise"
    return {name: count for name, count in kernels.items() if re.search(pattern, name)}


@pytest.mark.own_process
@pytest.mark.only_on("cuda", "hip")
def test_launches_are_those_of_a_16_bit_export(launches):
    """Apart from a cast for each float input and output."""
    twins = {}
    for name in FLOAT32_EXPORTS:
        model, feeds = load_export(name)
        twins[name] = model, convert_float_to_float16(load_export(name)[0]), feeds
    for name in vision.ARCHITECTURES:
        model, feeds = build_network(name, np.float32)
        twins[name] = model, build_network(name, np.float16)[0], feeds
    for name, (model, export, feeds) in twins.items():
        ours = launches(model, feeds, "fp16")
        theirs = launches(export, with_floats_as(np.float16, feeds))
        edges = len(model.graph.output) + sum(a.dtype.kind == "f" for a in feeds.values())
        assert products(ours) == products(theirs), name
        assert ours.total() <= theirs.total() + edges, (name, ours - theirs, theirs - ours)


def kinds(kernels):
    """Kernels without their types and tiles. A norm may be a product's or stand alone."""
    words = r"^gemm_(?=norm)|_(b?f16|halves|along\w+|across\w+|\d+x\d+|sliced)(?=_|$)"
    return Counter(re.sub(words, "", name) for name in kernels.elements() if "sdpa" not in name)


@pytest.mark.own_process
@pytest.mark.only_on("cuda")
def test_bf16_launches_the_kernels_of_fp16(launches):
    twins = {name: build_network(name, np.float16) for name in ("resnet50", "mobilenet")}
    for name in ("llama3-cuda-fp16", "qwen3-cuda-int4", "gemma3-cuda-int8-head256"):
        decoder = Decoder(fixture_path(name))
        for count in (1, 3, 40):
            ones = np.ones((1, count), np.int64)
            feeds = decoder.feeds(ones, ones, np.zeros(1, np.int64))
            for past in decoder.present_of:
                feeds[past] = decoder.cache(1, decoder.window_of.get(past, 0), 0, np.float16)
            twins[f"{name}, {count} tokens"] = onnx.load(decoder.path), feeds
    for name, (model, feeds) in twins.items():
        theirs = launches(model, feeds)
        retype(model.graph, lambda _: 1)
        assert kinds(launches(model, with_floats_as(bfloat16, feeds))) <= kinds(theirs), name


@pytest.mark.only_on("cpu", "real")
@each_precision
def test_trained_minilm(brolly, precision):
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = np.random.default_rng(0).integers(1000, 30000, (2, 24))
    mask = (np.arange(24) < np.array([[24], [3]])).astype(np.int64)
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    check(brolly, model, feeds, precision)


@pytest.mark.only_on("cpu", "real")
@each_precision
def test_trained_resnet18(brolly, precision):
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    net = vision.Network(np.float32)
    rings = np.sin(np.hypot(*np.mgrid[-64:64, -64:64]) / 3)
    feeds = {"x": (rings + net.random(1, 3, 128, 128, scale=0.1)).astype(np.float32)}
    (actual,), (expected,) = check(brolly, resnet18(net, weights), feeds, precision)
    assert actual.argmax() == expected.argmax()


@pytest.mark.slow
@pytest.mark.only_on("cpu", "real")
@each_precision
@pytest.mark.parametrize("bits", [None, 4])
def test_trained_smollm2(brolly, tmp_path, bits, precision):
    path = convert(checkpoint.locate(), tmp_path, Format("float32", bits, prune_head=False))
    session = brolly.session(path, config=at_precision(precision))
    cache = SharedCache(brolly, Decoder(path), session, capacity=64)
    Conversation(cache, tolerance=TOLERANCE[precision]).check(brolly, 37, 1, 1, 9, 1)
