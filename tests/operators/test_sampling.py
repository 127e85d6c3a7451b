"""Operators that read an image at places which the data names, and their kin."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from support.compare import FLOATS
from support.graph import Graph
from support.provider import raises

floats = pytest.mark.parametrize("dtype", FLOATS)


def by_onnx(graph, *outputs):
    """For what older releases of ONNX Runtime have no kernel for, or a wrong one."""
    return ReferenceEvaluator(graph.model(*outputs)).run(None, graph.feeds)


def convolved(graph, *shape):
    """An image whose channels lie last in memory."""
    return graph.node("Conv", graph.random_input(*shape), graph.random(shape[1], shape[1], 1, 1))


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(brolly, mode, padding):
    graph = Graph()
    images = [(2, 11, 5, 7), (1, 2, 2, 9)] + [(2, 3, 4, 2, 5)] * (mode != "cubic")
    outputs = []
    for shape in images:
        grid = graph.random_input(shape[0], *[6] * (len(shape) - 2), len(shape) - 2, scale=2)
        for aligns in 0, 1:
            attributes = {"mode": mode, "padding_mode": padding, "align_corners": aligns}
            outputs.append(graph.node("GridSample", graph.random_input(*shape), grid, **attributes))
    graph.check(brolly, *outputs)


@floats
def test_a_spatial_transformer_reads_a_convolution_in_place(brolly, dtype):
    graph = Graph(dtype)
    x, grid = convolved(graph, 2, 16, 6, 5), graph.random_input(2, 4, 3, 2)
    session = graph.check(brolly, graph.node("GridSample", x, grid, mode="bilinear"), opset=16)
    with brolly.counting() as rise:
        brolly.run(session, graph.feeds)
    assert rise["launches"] <= 3


@pytest.mark.parametrize(
    ("padding", "expected"), [("zeros", [0, 0, 0, 0]), ("border", [3, 1, 3, 1])]
)
def test_coordinates_far_away(brolly, padding, expected):
    graph = Graph()
    grid = np.float32([[[[np.inf, 0], [-np.inf, 0], [1e30, 0], [-3e9, 0]]]])
    x = graph.input(np.float32([[[[1, 2, 3]]]]))
    y = graph.node("GridSample", x, graph.input(grid), padding_mode=padding)
    graph.check(brolly, y, expected=[np.float32([[[expected]]])])


@floats
@pytest.mark.parametrize("size", [(2, 3, 5, 4), (2, 1, 3, 2, 7)])
def test_affine_grid(brolly, dtype, size):
    graph = Graph(dtype)
    theta = graph.random_input(2, len(size) - 2, len(size) - 1)
    given = graph.node("AffineGrid", theta, graph.input(np.array(size)))
    graph.check(brolly, given, graph.node("AffineGrid", theta, size, align_corners=1))


def draw_regions(graph, count, reach):
    corners = np.sort(graph.rng.uniform(-0.3 * reach, 1.3 * reach, (count, 2, 2)), axis=1)
    regions = corners.reshape(count, 4).astype(graph.dtype)
    return graph.input(regions), graph.input(graph.rng.integers(0, 2, count))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("transformation", ["half_pixel", "output_half_pixel"])
def test_roi_align(brolly, mode, transformation):
    graph = Graph()
    common = {"mode": mode, "coordinate_transformation_mode": transformation, "spatial_scale": 0.5}
    small = convolved(graph, 2, 8, 12, 15), *draw_regions(graph, 9, 28)
    large = graph.random_input(2, 3, 50, 47), *draw_regions(graph, 4, 100)
    graph.check(
        brolly,
        graph.node("RoiAlign", *small, output_height=3, output_width=2, **common),
        graph.node("RoiAlign", *small, output_height=2, sampling_ratio=2, **common),
        graph.node("RoiAlign", *large, **common),
    )


def test_roi_align_before_version_16(brolly):
    graph = Graph(np.float16)
    x = graph.random_input(2, 5, 9, 9)
    y = graph.node("RoiAlign", x, *draw_regions(graph, 5, 9), output_height=2, output_width=2)
    graph.check(brolly, y, opset=11)


def test_a_huge_region_costs_no_more_than_the_image(brolly):
    graph = Graph()
    regions = np.float32([[-1e6, -1e6, 1e6, 1e6], [0, 0, 1e38, 1e38], [0, 0, np.nan, np.inf]])
    operands = np.ones((1, 1, 4, 4), np.float32), regions, np.zeros(3, np.int64)
    session = brolly.session(graph.model(graph.node("RoiAlign", *map(graph.input, operands))))
    [y] = brolly.run(session, graph.feeds)
    np.testing.assert_allclose(y.ravel(), [36 / 4e12, 0, 0], rtol=1e-5)
    with raises("RoiAlign.*index 1 is out of range"):
        session.run(None, graph.feeds | {"input2": np.ones(3, np.int64)})


@pytest.mark.parametrize(("groups", "offset_groups"), [(1, 1), (2, 3), (6, 1)])
@pytest.mark.parametrize("is_modulated", [False, True])
def test_deform_conv(brolly, groups, offset_groups, is_modulated):
    graph = Graph()
    weight = graph.random(6, 6 // groups, 2, 3)
    operands = [graph.random_input(2, 6, 5, 6), weight]
    operands.append(graph.random_input(2, offset_groups * 12, 3, 3, scale=2))
    if is_modulated:
        operands[1] = graph.input(weight, weight.shape)
        operands += graph.random(6), graph.random_input(2, offset_groups * 6, 3, 3)
    attributes = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    y = graph.node("DeformConv", *operands, group=groups, offset_group=offset_groups, **attributes)
    graph.check(brolly, y, expected=by_onnx(graph, y))


@pytest.mark.parametrize("sizes", [(9,), (4, 3, 5)])
def test_whole_offsets_shift_a_convolution(brolly, sizes):
    graph = Graph(np.float16)
    axes = len(sizes)
    x, weight = graph.random_input(1, 16, *sizes), graph.random(8, 16, *[2] * axes)
    offsets = np.zeros((1, 2**axes, axes, *(size - 1 for size in sizes)), np.float16)
    offsets[:, :, 0] = -1
    offsets = graph.input(offsets.reshape(1, -1, *offsets.shape[3:]))
    padded = graph.node("Pad", x, [1, -1], None, [2])
    outputs = graph.node("DeformConv", x, weight, offsets), graph.node("Conv", padded, weight)
    deformed, shifted = brolly.run(brolly.session(graph.model(*outputs)), graph.feeds)
    np.testing.assert_allclose(deformed, shifted, atol=0.03)


@floats
@pytest.mark.parametrize(
    ("image", "block", "attributes", "windows"),
    [
        ([11], [4], {"strides": [3]}, 3),
        ([7, 9], [3, 2], {"strides": [2, 1], "dilations": [1, 3], "pads": [1, 2, 0, 1]}, 27),
        ([4, 3, 5], [2, 1, 3], {}, 27),
    ],
)
def test_col2im(brolly, dtype, image, block, attributes, windows):
    graph = Graph(dtype)
    x = graph.random_input(2, 5 * np.prod(block), windows)
    y = graph.node("Col2Im", x, graph.input(np.array(image)), block, **attributes)
    graph.check(brolly, y, expected=by_onnx(graph, y))


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 3, 11), {"kernel_shape": [3], "strides": [3], "ceil_mode": 1}),
        ((2, 9, 7, 8), {"kernel_shape": [2, 3], "dilations": [2, 1], "pads": [1, 2, 0, 1]}),
        ((1, 2, 4, 5, 6), {"kernel_shape": [2, 3, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 3, 20, 21), {"kernel_shape": [20, 19]}),
    ],
)
def test_the_first_of_equal_maxima_gives_the_index(brolly, dtype, order, shape, attributes):
    graph = Graph()
    x = graph.input(graph.rng.integers(-9, 9, shape).astype(dtype))
    graph.check(brolly, *graph.node("MaxPool", x, outputs=2, storage_order=order, **attributes))


def test_unpooling_follows_a_pool(brolly):
    graph = Graph()
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled = graph.node("MaxPool", convolved(graph, 2, 8, 6, 4), outputs=2, **window)
    graph.check(brolly, graph.node("MaxUnpool", *pooled, **window))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_resizing_bytes(brolly, dtype):
    graph = Graph()
    limits = np.iinfo(dtype)
    image = graph.rng.integers(limits.min, limits.max, (1, 3, 9, 8), dtype)
    image[:, 0], image[:, 1] = limits.min, limits.max
    operands = graph.input(image), None, None, [1, 3, 13, 5]
    modes = {"mode": "linear"}, {"mode": "cubic"}, {"mode": "linear", "antialias": 1}
    outputs = [graph.node("Resize", *operands, **mode) for mode in modes]
    actual = brolly.run(brolly.session(graph.model(*outputs)), graph.feeds)
    for ours, theirs in zip(actual, by_onnx(graph, *outputs), strict=True):
        np.testing.assert_array_equal(ours[:, :2], theirs[:, :2])
        np.testing.assert_allclose(ours.astype(int), theirs.astype(int), atol=1)


@pytest.mark.parametrize(
    ("op_type", "operands", "message"),
    [
        ("GridSample", [(1, 2, 3, 3), (2, 4, 4, 2)], "grid of shape"),
        ("GridSample", [(1, 2, 0, 3), (1, 4, 4, 2)], "no pixel"),
        ("RoiAlign", [(1, 2, 3, 3), (2, 5), np.zeros(2, np.int64)], "rois has shape"),
        ("DeformConv", [(1, 2, 3, 3), np.ones((1, 2, 2, 2), "f"), (1, 8, 3, 2)], "offset has"),
        ("DeformConv", [(1, 3, 3, 3), np.ones((1, 2, 2, 2), "f"), (1, 8, 2, 2)], "3 channels"),
        ("Col2Im", [(1, 4, 5), np.array([3, 3]), np.array([2, 2])], "must have shape"),
        ("AffineGrid", [(2, 2, 3), np.array([1, 1, 2, 2])], "shape"),
    ],
)
def test_shapes_that_do_not_fit(brolly, op_type, operands, message):
    graph = Graph()
    names = [
        graph.input(graph.random(*x), [None] * len(x)) if isinstance(x, tuple) else x
        for x in operands
    ]
    session = brolly.session(graph.model(graph.node(op_type, *names)))
    with raises(f"{op_type} node 'node0'.*{message}"):
        session.run(None, graph.feeds)
