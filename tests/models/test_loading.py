"""Where weights come from, and each way in which their file can be wrong."""

import os
import shutil

import numpy as np
import onnx
import pytest

from support.compare import assert_close
from support.decoder import LLAMA, Conversation, Decoder, SharedCache, fixture_path
from support.graph import Graph, save_with_weight_file, set_external_data
from support.provider import ORT_RELEASE, as_source, raises
from support.quantized import random_quantized
from support.reference import WEIGHT_FOLDER_KEY


class Layers:
    """A quantised product, a plain one and a bias: each kind of weight loads by its own path."""

    def __init__(self):
        graph = Graph(np.float32)
        quantized = random_quantized(graph, 40, 96, zero_points="packed")
        dense, bias = graph.random(40, 72), graph.random(72)
        activations = graph.random(3, 96)
        hidden = quantized.multiply(graph, graph.input(activations))
        self.model = graph.model(graph.node("Add", graph.node("MatMul", hidden, dense), bias))
        self.feeds = graph.feeds
        self.expected = activations @ quantized.values.T @ dense + bias

    def check(self, brolly, source, **arguments):
        (result,) = brolly.run(brolly.session(source, **arguments), self.feeds)
        assert_close(result, self.expected)


@pytest.fixture(scope="module")
def layers():
    return Layers()


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model" / "model.onnx"


def check_refused(brolly, layers, path, cause):
    with raises(cause):
        brolly.session(path)
    layers.check(brolly, layers.model)


def test_weights_inside_the_model_file(brolly, layers, path):
    onnx.save(layers.model, path)
    layers.check(brolly, path)


@pytest.mark.parametrize("gap", [0, 1, 4099])
def test_weight_file_in_any_order_and_alignment(brolly, layers, path, gap):
    save_with_weight_file(layers.model, path, gap=gap)
    layers.check(brolly, path)


@pytest.mark.parametrize(
    "name",
    ["two words", "模型 é ☂", '100%s %n "it\'s" $HOME', "line\nbreak", "-v", "..dots..", "x" * 240],
    ids=["space", "unicode", "quotes", "newline", "dash", "dots", "long"],
)
def test_any_path_name(brolly, layers, tmp_path, name):
    path = tmp_path / name / f"{name}.onnx"
    save_with_weight_file(layers.model, path, f"{name}/{name}.bin")
    layers.check(brolly, path)


@pytest.mark.parametrize("relative", ["model.onnx", "./model.onnx", "../model/model.onnx"])
def test_relative_path_and_files_that_go_after_loading(brolly, layers, path, monkeypatch, relative):
    weights = save_with_weight_file(layers.model, path)
    monkeypatch.chdir(path.parent)
    session = brolly.session(relative)
    monkeypatch.chdir(path.parent.parent)
    weights.unlink()
    assert_close(brolly.run(session, layers.feeds)[0], layers.expected)


def test_links_as_the_hub_cache_makes_them(brolly, layers, path, tmp_path):
    blobs = tmp_path / "blobs"
    blobs.mkdir()
    for file in (save_with_weight_file(layers.model, path), path):
        blob = file.rename(blobs / f"hash_of_{file.stem}")
        file.symlink_to(os.path.relpath(blob, file.parent))
    layers.check(brolly, path)


class HubCache:
    """As huggingface_hub lays it out: small files in the repository, and large ones shared."""

    def __init__(self, root, model):
        self.store = root / "hub" / "blobs"
        self.repository = root / "hub" / "models--owner--name"
        self.model = self.repository / "snapshots" / ("c" * 40) / "onnx" / "model.onnx"
        self.marker = self.store / ".huggingface-shared-blobs"
        for folder in (self.store, self.repository / "blobs", self.model.parent):
            folder.mkdir(parents=True)
        self.marker.write_text("1\n")
        self.weights = save_with_weight_file(model, self.model)

    def move(self, file, digit, shared):
        places = [self.repository / "blobs" / (digit * 64), self.store / (digit * 2) / (digit * 64)]
        for place in places[: 1 + shared]:
            file = move_and_link(file, place)


def move_and_link(file, place):
    place.parent.mkdir(parents=True, exist_ok=True)
    file.rename(place)
    file.symlink_to(os.path.relpath(place, file.parent))
    return place


@pytest.mark.skipif(ORT_RELEASE < 32, reason="ONNX Runtime refuses such links itself")
@pytest.mark.parametrize("model_is_shared", [False, True])
def test_links_into_the_hub_caches_shared_blobs(brolly, layers, tmp_path, model_is_shared):
    cache = HubCache(tmp_path, layers.model)
    cache.move(cache.model, "a", model_is_shared)
    cache.move(cache.weights, "b", True)
    layers.check(brolly, cache.model)
    (tmp_path / "linked").symlink_to(cache.model.parent)
    layers.check(brolly, tmp_path / "linked" / "model.onnx")


@pytest.mark.parametrize("target", ["hub/token", "other/blobs/bb/" + "b" * 64, "unmarked"])
def test_links_that_leave_the_hub_cache(brolly, layers, tmp_path, target):
    cache = HubCache(tmp_path, layers.model)
    cache.move(cache.model, "a", False)
    if target == "unmarked":
        cache.move(cache.weights, "b", True)
        cache.marker.unlink()
    else:
        place = move_and_link(cache.weights, tmp_path / target)
        (place.parent.parent / cache.marker.name).write_text("1\n")
    check_refused(brolly, layers, cache.model, "escapes|outside the")


def test_decoder_from_bytes(brolly):
    decoder = Decoder(fixture_path(LLAMA))
    session = brolly.session(as_source(onnx.load(decoder.path)))
    Conversation(SharedCache(brolly, decoder, session)).check(brolly, 3, 1)


def test_bytes_with_a_folder_for_the_weight_file(brolly, layers, path):
    save_with_weight_file(layers.model, path)
    config = {WEIGHT_FOLDER_KEY: str(path.parent)}
    layers.check(brolly, path.read_bytes(), config=config)


def test_missing_weight_file(brolly, layers, path):
    save_with_weight_file(layers.model, path).unlink()
    check_refused(brolly, layers, path, r"weights\.bin")


def test_folder_in_place_of_the_weight_file(brolly, layers, path):
    weights = save_with_weight_file(layers.model, path)
    weights.unlink()
    weights.mkdir()
    check_refused(brolly, layers, path, r"weights\.bin")


@pytest.mark.parametrize("kept", [0.0, 0.5, 0.9999])
def test_truncated_weight_file(brolly, layers, path, kept):
    weights = save_with_weight_file(layers.model, path)
    os.truncate(weights, int(kept * weights.stat().st_size))
    check_refused(brolly, layers, path, r"weights\.bin|file_length")


def test_truncated_decoder(brolly, layers, path):
    shutil.copytree(fixture_path(LLAMA).parent, path.parent, dirs_exist_ok=True)
    weights = path.with_suffix(".onnx.data")
    os.truncate(weights, weights.stat().st_size - 1)
    check_refused(brolly, layers, path, r"model\.onnx\.data.*(truncated|short|ends)")


@pytest.mark.parametrize("location", ["../outside.bin", "inner/../../outside.bin", "absolute"])
def test_weight_file_outside_the_folder(brolly, layers, path, tmp_path, location):
    if location == "absolute":
        location = str(tmp_path / "outside.bin")
    save_with_weight_file(layers.model, path, location)
    assert (tmp_path / "outside.bin").exists()
    check_refused(brolly, layers, path, "escapes|outside the|leaves|absolute")


@pytest.mark.parametrize(
    ("offset", "extra_length"),
    [(1 << 40, 0), ((1 << 63) - 8, 0), (-8, 0), (0, -4), (0, 1 << 62)],
    ids=["far", "wrapping", "negative", "short", "long"],
)
def test_extent_that_contradicts_the_file_or_the_shape(brolly, layers, path, offset, extra_length):
    save_with_weight_file(layers.model, path)
    model = onnx.load(path, load_external_data=False)
    length = len(layers.model.graph.initializer[0].raw_data) + extra_length
    set_external_data(model.graph.initializer[0], "weights.bin", offset, length)
    path.write_bytes(model.SerializeToString())
    check_refused(brolly, layers, path, r"weights\.bin|offset|size|length")
