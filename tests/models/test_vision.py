"""Whole vision networks, at more than one batch and size in each session."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from support import reference, vision
from support.compare import FLOATS, assert_close

each_network = pytest.mark.parametrize("name", vision.ARCHITECTURES)
each_float = pytest.mark.parametrize("dtype", FLOATS)
# The reference does not round between layers.
TOLERANCE = {np.float32: 2e-4, np.float16: 2e-2}


def check(brolly, name, dtype, shrink, shapes):
    net, model = vision.build(name, dtype, shrink)
    ours, theirs = brolly.session(model), reference.session(model)
    for batch, height, width in shapes:
        feeds = {"x": net.random(batch, 3, height, width)}
        expected = theirs.run(None, reference.widen(feeds))
        for index, actual in enumerate(brolly.run(ours, feeds)):
            assert_close(actual, expected[index], TOLERANCE[dtype], f"output {index}")


@each_float
@each_network
def test_shrunk(brolly, name, dtype):
    shapes = {"esrgan": [(1, 6, 5), (2, 3, 4)], "unet": [(1, 35, 21), (2, 17, 18)]}
    check(brolly, name, dtype, 8, shapes.get(name, [(1, 64, 32), (2, 32, 32)]))


def check_full_size(brolly, name, dtype):
    side = vision.ARCHITECTURES[name][1]
    check(brolly, name, dtype, 1, [(1, side, side), (3, side - 64, side - 32)])


@pytest.mark.only_on("real")
@each_float
@each_network
def test_full_size(brolly, name, dtype):
    check_full_size(brolly, name, dtype)


@pytest.mark.slow
@pytest.mark.only_on("cpu")
@each_network
def test_full_size_on_the_cpu(brolly, name):
    check_full_size(brolly, name, np.float32)


def resnet18(net, weights):
    """From the names of timm's and torchvision's checkpoints."""

    def unit(x, conv, norm, stride=1):
        weight = weights[f"{conv}.weight"].astype(net.dtype)
        x = net.node("Conv", x, weight, strides=[stride] * 2, pads=[weight.shape[2] // 2] * 4)
        vectors = ("weight", "bias", "running_mean", "running_var")
        return net.node("BatchNormalization", x, *(weights[f"{norm}.{name}"] for name in vectors))

    x = net.max_pool(net.node("Relu", unit(net.image(1, 1, 1), "conv1", "bn1", 2)), 3, 2, 1)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = net.node("Relu", unit(x, f"{block}.conv1", f"{block}.bn1", stride))
        if stride == 2:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = net.node("Relu", net.node("Add", unit(y, f"{block}.conv2", f"{block}.bn2"), x))
    head = (weights[f"fc.{name}"].astype(net.dtype) for name in ("weight", "bias"))
    features = net.node("Flatten", net.node("GlobalAveragePool", x))
    return net.model(net.node("Gemm", features, *head, transB=1))


@pytest.mark.only_on("cpu")
@each_float
def test_trained_resnet18(brolly, dtype):
    net = vision.Network(dtype)
    model = resnet18(net, load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    # Rings and a grid, which unlike noise excite the deeper layers.
    rows, columns = np.mgrid[-112:112, -112:112]
    patterns = np.sin(np.hypot(rows, columns) / 3), np.sign(np.sin(rows / 5) * np.sin(columns / 5))
    feeds = {
        "x": (np.stack(patterns)[:, None] + net.random(2, 3, 224, 224, scale=0.1)).astype(dtype)
    }
    (actual,) = brolly.run(brolly.session(model), feeds)
    (expected,) = reference.run(model, feeds)
    assert_close(actual, expected)
    assert (actual.argmax(1) == expected.argmax(1)).all()
