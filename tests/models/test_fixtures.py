"""Every decoder in tests/fixtures, in each way that applications drive one.

Gemma's window is 12 tokens and Phi switches to its long rope after 24.
"""

import shutil

import onnx
import pytest

from support.decoder import (
    FIXTURE_NAMES,
    Conversation,
    Decoder,
    GrowingCache,
    SharedCache,
    fixture_path,
    open_fixture,
)
from support.reference import remove_attribute

# Accuracy level 4, the builder's default for CPUs, lets a provider round activations to int8.
INT8_ACTIVATION_TOLERANCE = 5e-2
PERMITS_INT8_ACTIVATIONS = [name for name in FIXTURE_NAMES if "-cpu-int" in name]


def copy_at_full_accuracy(name, folder):
    shutil.copytree(fixture_path(name).parent, folder, dirs_exist_ok=True)
    path = folder / "model.onnx"
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        remove_attribute(node, "accuracy_level")
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module", params=FIXTURE_NAMES)
def loaded(request, brolly, tmp_path_factory):
    """One session serves all the tests of a model, so its shapes and buffers keep changing."""
    path = fixture_path(request.param)
    if request.param in PERMITS_INT8_ACTIVATIONS:
        path = copy_at_full_accuracy(request.param, tmp_path_factory.mktemp("level0"))
    decoder = Decoder(path)
    return brolly, decoder, brolly.session(path)


def test_growing_cache(brolly, loaded):
    # Decoding crosses the window, and a further prompt crosses the rope switch.
    Conversation(GrowingCache(*loaded)).check(brolly, 11, 1, 1, 13, 1)


def test_shared_cache(brolly, loaded):
    # A further prompt crosses the window, and decoding crosses the rope switch.
    Conversation(SharedCache(*loaded)).check(brolly, 5, 18, 1, 1, 1)


def test_mask_of_fixed_size(brolly, loaded):
    Conversation(SharedCache(*loaded, capacity=40), mask_width=40).check(brolly, 14, 1, 1)


def test_right_padded_batch(brolly, loaded):
    Conversation(SharedCache(*loaded, batch=3), batch=3).check(brolly, (4, 12, 1), 1, 2)


@pytest.mark.only_on("cpu", "real")
def test_long_prompt(brolly, loaded):
    Conversation(SharedCache(*loaded, capacity=160)).check(brolly, 131, 1, 27, 1)


@pytest.mark.parametrize("name", ["llama3-cuda-int4", "smollm2-cpu-fp32", "qwen3-dml-int4"])
@pytest.mark.parametrize(
    ("cache", "mask_width"), [(GrowingCache, None), (SharedCache, 40)], ids=["growing", "fixed"]
)
def test_other_batches(brolly, name, cache, mask_width):
    batch = cache(brolly, *open_fixture(brolly, name), batch=2)
    Conversation(batch, 2, mask_width).check(brolly, (3, 7), 1, 1)


@pytest.mark.parametrize("name", PERMITS_INT8_ACTIVATIONS)
def test_accuracy_level_4(brolly, name):
    cache = SharedCache(brolly, *open_fixture(brolly, name))
    Conversation(cache, tolerance=INT8_ACTIVATION_TOLERANCE).check(brolly, 9, 1)


def test_total_length_computed_on_the_device(brolly):
    # The builder's layout for graph capture takes it from the mask's values, not from its shape.
    decoder = Decoder(fixture_path("llama3-cuda-fp16"))
    model = onnx.load(decoder.path)
    producers = {node.op_type: node for node in reversed(model.graph.node)}
    length = next(node for node in model.graph.node if producers["Shape"].output[0] in node.input)
    sums = producers["ReduceSum"].output
    length.CopyFrom(onnx.helper.make_node("ReduceMax", sums, length.output, keepdims=0))
    model.graph.node.remove(producers["Shape"])
    cache = GrowingCache(brolly, decoder, brolly.session(model), batch=2)
    Conversation(cache, batch=2).check(brolly, (3, 7), 1, 1)
