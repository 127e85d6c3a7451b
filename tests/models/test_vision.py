"""Whole vision networks, at more than one batch and size in each session."""

import numpy as np
import pytest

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
