"""The interop examples and benchmark, on lavapipe or on a real GPU.

They lie in the build folder and need Vulkan's environment, so CTest runs this file by name.
"""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from support import reference
from support.graph import Graph

WIDTH, HEIGHT = 61, 35
SIZE = ("--width", WIDTH, "--height", HEIGHT)
FRAMES = 12


class Programs:
    def __init__(self, build, backend, folder):
        self.build = build
        self.backend = backend
        self.folder = folder

    def start(self, program, *arguments):
        environment = {**os.environ, "BROLLY_PROFILE": self.backend, "BROLLY_STRICT": "1"}
        if "fake" in environment.get(f"BROLLY_{self.backend.upper()}_LIBRARY", ""):
            environment["LD_PRELOAD"] = str(self.build / "tests/interop/libpose_as_gpu.so")
        command = [self.build / program, *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=100
        )

    def run(self, program, *arguments):
        result = self.start(program, *arguments)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def refusal(self, program, *arguments):
        result = self.start(program, *arguments)
        assert result.returncode == 1
        return result.stderr

    def model(self, path):
        return onnx.load(self.build / path)

    def save(self, model):
        onnx.save(model, self.folder / "model.onnx")
        return "model.onnx"

    def frames(self, *arguments, frames=FRAMES):
        """Returns the picture's halves as [height, width, 3], from 0 to 1."""
        printed = self.run("examples/interop/vulkan_frames", "--frames", frames, *arguments)
        assert f"{frames} runs on brolly's {self.backend} backend, 0 bytes to or from" in printed
        assert ("Vulkan's timeline" in printed) == (self.backend == "cuda")
        picture = np.asarray(Image.open(self.folder / "before_after.png").convert("RGB"))
        before, after = np.split(picture.astype(np.float32) / 255, 2, axis=1)
        assert before.std() > 0.05
        return before, after


@pytest.fixture
def programs(pytestconfig, tmp_path):
    build = Path(pytestconfig.getoption("--library")).resolve().parent
    return Programs(build, pytestconfig.getoption("--backend"), tmp_path)


def on_cpu(model, tensor):
    return reference.run(model, {model.graph.input[0].name: tensor})[0]


def as_planes(picture):
    return np.ascontiguousarray(picture.transpose(2, 0, 1)[None])


def assert_shows(picture, planes):
    """Both the picture and the input of the reference have been rounded to 8 bits."""
    np.testing.assert_allclose(as_planes(picture), planes.clip(0, 1), atol=2 / 255)


def test_colour_grade(programs):
    first, _ = programs.frames(*SIZE, frames=1)
    before, after = programs.frames(*SIZE)
    assert before.shape == (HEIGHT, WIDTH, 3)
    assert np.abs(before - first).max() > 0.2, "the scene must move, or an old frame would pass"
    grade = programs.model("examples/interop/colour_grade.onnx")
    assert_shows(after, on_cpu(grade, as_planes(before)))


def test_half_precision_with_channels_last_and_white_at_255(programs):
    graph = Graph(np.float16)
    frame = graph.input(graph.random(1, 1, 1, 3), shape=["batch", "height", "width", 3])
    negative = graph.node("Sub", np.array([255, 200, 230], np.float16), frame)
    before, after = programs.frames(*SIZE, "--white", 255, programs.save(graph.model(negative)))
    assert_shows(after, as_planes(np.array([255, 200, 230]) / 255 - before))


@pytest.mark.parametrize("channels", [1, 3])
def test_convolutional_upscaler_of_a_fixed_size(programs, channels):
    graph = Graph()

    def convolve(x, outputs, inputs):
        """Magnitudes sum to one, so the input's rounding does not grow."""
        weights = graph.random(outputs, inputs, 3, 3) + 1
        weights /= np.abs(weights).sum((1, 2, 3), keepdims=True)
        return graph.node("Conv", x, weights, pads=[1] * 4)

    shape = [1, channels, HEIGHT, WIDTH]
    hidden = graph.node("Relu", convolve(graph.input(graph.random(*shape), shape), 8, channels))
    model = graph.model(graph.node("DepthToSpace", convolve(hidden, 4 * channels, 8), blocksize=2))
    before, after = programs.frames(programs.save(model), frames=2)
    expected = on_cpu(model, as_planes(before[::2, ::2, :channels]))
    assert_shows(after, np.broadcast_to(expected, (1, 3, 2 * HEIGHT, 2 * WIDTH)))


def test_a_model_that_gives_no_picture_is_refused(programs):
    meter = programs.build / "examples/interop/light_meter.onnx"
    assert "is no picture" in programs.refusal("examples/interop/vulkan_frames", *SIZE, meter)


def test_chain_of_two_models(programs):
    printed = programs.run("examples/interop/chain_models")
    readings = np.array(re.findall(r"mean colour (\S+) (\S+) (\S+)", printed), float)
    grade = programs.model("examples/interop/colour_grade.onnx")
    ramp = np.broadcast_to(np.arange(160, dtype=np.float32) / 160, (1, 3, 1, 160))
    expected = [on_cpu(grade, ramp * step / 4).mean((0, 2, 3)) for step in (1, 2, 3, 4)]
    np.testing.assert_allclose(readings, expected, atol=2e-4)
    downloaded = 0 if programs.backend == "cpu" else readings.size * 4
    assert f"8 runs on brolly's {programs.backend} backend, {downloaded} bytes to the" in printed


def test_benchmark_verifies_its_frames(programs):
    printed = programs.run("bench/interop/interop_bench", "--frames", 50, "--kib", 17)
    assert ("no host wait: 50 frames right" in printed) == (programs.backend == "cuda")


def test_benchmark_notices_one_wrong_element(programs):
    graph = Graph()
    shift = np.ones(1024, np.float32)
    shift[777] = 2
    scaled = graph.node("Mul", graph.random_input(1024), np.float32(3))
    model = programs.save(graph.model(graph.node("Add", scaled, shift)))
    arguments = ("--frames", 1, "--kib", 4, "--model", model)
    assert "1023 right elements" in programs.refusal("bench/interop/interop_bench", *arguments)
