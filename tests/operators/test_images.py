"""Pools, resizing, the norms of images, TopK, and the layout that images travel in."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from operators.test_convolution import conv
from support import reference
from support.compare import FLOATS, assert_close
from support.graph import Graph
from support.provider import raises

each_float = pytest.mark.parametrize("dtype", FLOATS)

POOLS = {
    "stem": ((2, 16, 9, 8), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
    "ceiling": ((1, 5, 7, 9), {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
    "dropped": ((1, 3, 5), {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}),
    "same": ((1, 9, 6, 7), {"kernel_shape": [3, 2], "strides": [2, 1], "auto_pad": "SAME_LOWER"}),
    "dilated": ((1, 4, 9, 9), {"kernel_shape": [3, 2], "dilations": [2, 3], "pads": [2, 1, 0, 1]}),
    "pyramid": (
        (1, 8, 6, 7),
        {"kernel_shape": [5, 4], "pads": [2, 2, 2, 1], "strides": [1, 2], "ceil_mode": 1},
    ),
    "volume": ((2, 3, 4, 5, 6), {"kernel_shape": [2, 3, 2], "strides": [1, 2, 2]}),
    "by_wave": ((1, 12, 8, 8), {"kernel_shape": [7, 7], "pads": [1, 0, 0, 2]}),
    "by_block": ((1, 9, 34, 33), {"kernel_shape": [33, 33]}),
}


@each_float
@pytest.mark.parametrize("name", POOLS)
def test_pools(brolly, dtype, name):
    shape, attributes = POOLS[name]
    graph = Graph(dtype)
    x = graph.random_input(*shape)
    graph.check(
        brolly,
        graph.node("MaxPool", x, **attributes),
        graph.node("AveragePool", x, **attributes),
        graph.node("AveragePool", x, count_include_pad=1, **attributes),
    )


@each_float
def test_lp_pool_and_lrn(brolly, dtype):
    graph = Graph(dtype)
    x = graph.random_input(2, 7, 5, 4)
    pooled = graph.node("LpPool", x, kernel_shape=[2, 3], p=3)
    graph.check(brolly, pooled, graph.node("LRN", x, size=5, alpha=0.7, beta=0.6, bias=2.0))


def images(graph, *shape):
    """The same kind of image in each layout: as it comes in, and as a convolution leaves it."""
    x = graph.random_input(*shape)
    return x, conv(graph, x, shape[1], shape[1], *[1] * (len(shape) - 2))


@each_float
@pytest.mark.parametrize("shape", [(2, 10, 7, 7), (1, 3, 40, 30), (2, 8, 5)])
def test_global_pools(brolly, dtype, shape):
    graph = Graph(dtype)
    axes = np.arange(2, len(shape))
    results = []
    for x in images(graph, *shape):
        results += [graph.node(op, x) for op in ("GlobalAveragePool", "GlobalMaxPool")]
        results.append(graph.node("ReduceMean", x, axes, keepdims=0))
    graph.check(brolly, *results)


COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
)
SAMPLINGS = [
    *({"nearest_mode": mode} for mode in ("floor", "ceil")),
    *({"nearest_mode": f"round_prefer_{side}"} for side in ("floor", "ceil")),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
]


@each_float
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_resize(brolly, dtype, coordinates):
    graph = Graph(dtype)
    results = []
    for x in images(graph, 2, 9, 5, 8):
        for sampling in SAMPLINGS:
            attributes = {"coordinate_transformation_mode": coordinates, **sampling}
            scales = np.array([1, 1, 2, 0.7], np.float32)
            results.append(graph.node("Resize", x, None, scales, **attributes))
            sizes = np.array([2, 9, 4, 13])
            results.append(graph.node("Resize", x, None, None, sizes, **attributes))
    graph.check(brolly, *results)


@each_float
def test_resize_of_three_axes_and_without_aliasing(brolly, dtype):
    graph = Graph(dtype)
    scales = np.array([1, 1, 2, 1.5, 3], np.float32)
    results = [
        graph.node("Resize", x, None, scales, mode="linear") for x in images(graph, 1, 2, 3, 4, 2)
    ]
    sizes = np.array([1, 2, 4, 5])
    for x in images(graph, 1, 2, 13, 11):
        results.append(
            graph.node(
                "Resize", x, None, None, sizes, mode="linear", antialias=1, exclude_outside=1
            )
        )
    graph.check(brolly, *results)


@pytest.mark.parametrize("excludes", [0, 1])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize(
    ("shape", "sizes"), [((3, 700), (5, 2)), ((900, 4), (3, 3)), ((1, 5000), (1, 1))]
)
def test_antialiasing_to_very_few_outputs(brolly, shape, sizes, mode, excludes):
    graph = Graph()
    x = graph.random(1, 2, *shape) + np.linspace(0, 9, np.prod(shape), dtype="f").reshape(shape)
    settings = {"mode": mode, "antialias": 1, "exclude_outside": excludes}
    y = graph.node("Resize", graph.input(x), None, None, np.array([1, 2, *sizes]), **settings)
    graph.check(brolly, y, expected=ReferenceEvaluator(graph.model(y)).run(None, graph.feeds))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("op", "opset", "scale"), [("Upsample", 9, 1.5), ("Resize", 10, 0.6)])
def test_older_resizing(brolly, mode, op, opset, scale):
    graph = Graph()
    scales = np.array([1, 1, 2, scale], np.float32)
    results = [graph.node(op, x, scales, mode=mode) for x in images(graph, 1, 3, 4, 7)]
    graph.check(brolly, *results, opset=opset)


@pytest.mark.parametrize("scale", [-1, np.nan, 1e30])
def test_impossible_scale(brolly, scale):
    graph = Graph()
    scales = graph.input(np.array([1, scale], np.float32))
    session = brolly.session(
        graph.model(graph.node("Resize", graph.random_input(2, 3), None, scales))
    )
    with raises("Resize.*cannot resize an axis of 3 elements"):
        session.run(None, graph.feeds)


@each_float
def test_blocks(brolly, dtype):
    graph = Graph(dtype)
    results = []
    for x in images(graph, 2, 36, 6, 12):
        results += [
            graph.node("DepthToSpace", x, blocksize=3, mode=mode) for mode in ("DCR", "CRD")
        ]
        results.append(graph.node("SpaceToDepth", x, blocksize=2))
    graph.check(brolly, *results)


@each_float
def test_norms(brolly, dtype):
    graph = Graph(dtype)
    scale, bias, mean = (graph.random(12) for _ in range(3))
    variance = np.abs(graph.random(12))
    results = []
    for x in images(graph, 2, 12, 5, 7):
        results += [
            graph.node("BatchNormalization", x, scale, bias, mean, variance, epsilon=0.01),
            graph.node("BatchNormalization", x, graph.input(scale), bias, mean, variance),
            graph.node("InstanceNormalization", x, scale, bias, epsilon=0.1),
            graph.node("GroupNormalization", x, scale, graph.input(bias), num_groups=3),
        ]
    graph.check(brolly, *results)


@pytest.mark.parametrize("dtype", [*FLOATS, np.int64, np.int32])
@pytest.mark.parametrize(
    ("shape", "axis", "k"),
    [((3, 1), 1, 1), ((2, 700), -1, 30), ((2, 75, 3), 1, 75), ((65, 2), 0, 1), ((2, 5), 1, 0)],
)
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k(brolly, dtype, shape, axis, k, largest):
    graph = Graph()
    # Many are equal, and of those the first must win.
    x = graph.rng.integers(-20, 20, shape).astype(dtype)
    results = graph.node(
        "TopK", graph.input(x), np.array([k]), axis=axis, largest=largest, outputs=2
    )
    indices = np.argsort(-x if largest else x, axis, kind="stable").take(range(k), axis)
    graph.check(brolly, *results, expected=[np.take_along_axis(x, indices, axis), indices])


def test_top_k_of_too_few(brolly):
    graph = Graph()
    results = graph.node("TopK", graph.random_input(2, 3), graph.input(np.array([4])), outputs=2)
    with raises("TopK.*k is 4.*has 3 elements"):
        brolly.session(graph.model(*results)).run(None, graph.feeds)


def sizes_of(graph, x):
    spatial = graph.node("Mul", graph.node("Shape", x, start=-2), np.array([2, 1]))
    return graph.node("Concat", graph.node("Shape", x, end=2), spatial, axis=0)


def swap_channels(graph, x):
    parts = graph.node("Split", x, np.array([3, 5]), axis=1, outputs=2)
    return graph.node("Concat", *reversed(parts), axis=1)


# Each stands between two convolutions, and takes so many launches.
BETWEEN = {
    "slope": (lambda g, x: g.node("PRelu", x, g.random(8, 1, 1)), 1),
    "gate": (lambda g, x: g.node("Mul", x, g.node("GlobalAveragePool", x)), 2),
    "row": (lambda g, x: g.node("Sub", x, g.random(6)), 1),
    "concat": (lambda g, x: g.node("Concat", x, x, axis=-2), 1),
    "swap": (swap_channels, 1),
    "slice": (lambda g, x: g.node("Slice", x, *np.array([[1], [4], [3], [2]])), 1),
    "pad": (lambda g, x: g.node("Pad", x, np.array([0, 0, 1, 2, 0, 0, 3, 0]), mode="reflect"), 1),
    "softmax": (lambda g, x: g.node("Softmax", x, axis=1), 1),
    "mean": (lambda g, x: g.node("ReduceMean", x, np.array([-1])), 1),
    "sized": (lambda g, x: g.node("Resize", x, None, None, sizes_of(g, x)), 1),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_channels_stay_last(brolly, name):
    between, launches = BETWEEN[name]
    graph = Graph(np.float16)
    x = conv(graph, graph.random_input(2, 3, 5, 6), 8, 3, 1, 1)
    y = graph.node("Transpose", conv(graph, between(graph, x), 8, 8, 1, 1), perm=[0, 2, 3, 1])
    session = graph.check(brolly, graph.node("Neg", y))
    with brolly.counting() as rise:
        brolly.run(session, graph.feeds)
    # The im2col, two convolutions and the negation.
    assert rise["launches"] == 4 + launches


@pytest.mark.parametrize("shape", [(6,), (5, 1), (8, 5, 6), (2, 8, 5, 6), (3, 1, 8, 1, 1)])
def test_image_meets_an_operand_in_the_other_layout(brolly, shape):
    graph = Graph()
    _, x = images(graph, 2, 8, 5, 6)
    sums = [
        graph.node("Add", other, x) for other in (graph.random(*shape), graph.random_input(*shape))
    ]
    graph.check(brolly, *sums, x)


def count_launches(brolly, graph, *outputs, **options):
    """Checks the graph as it is written, without ONNX Runtime's own fusions."""
    model = graph.model(*outputs, **options)
    config = {
        "optimization.disable_specified_optimizers": "ConvAddFusion;ConvMulFusion;ConvBNFusion"
    }
    session = brolly.session(model, config=config)
    brolly.run(session, graph.feeds)
    with brolly.counting() as rise:
        results = brolly.run(session, graph.feeds)
    for actual, expected in zip(results, reference.run(model, graph.feeds), strict=True):
        assert_close(actual, expected)
    return rise["launches"]


@each_float
@pytest.mark.parametrize("group", [1, 8])
def test_batch_norm_and_scales_fold_into_the_filter(brolly, dtype, group):
    graph = Graph(dtype)
    x = conv(graph, graph.random_input(2, 3, 5, 6), 8, 3, 1, 1)
    y = conv(graph, x, 8, 8 // group, 3, 3, group=group)
    y = graph.node("BatchNormalization", y, *graph.random(3, 8), np.abs(graph.random(8)))
    y = graph.node("Add", graph.node("Mul", y, dtype(0.2)), graph.random(8, 1, 1))
    # The im2col, two convolutions and the transposition.
    assert count_launches(brolly, graph, graph.node("Relu", y)) == 4


@each_float
@pytest.mark.parametrize("groups", [4, 16])
def test_group_norm_as_pytorch_exports_it(brolly, dtype, groups):
    graph = Graph(dtype)
    x = conv(graph, graph.random_input(2, 3, 9, 7), 16, 3, 1, 1)
    y = graph.node("Reshape", x, np.array([0, groups, -1]))
    y = graph.node("InstanceNormalization", y, *graph.random(2, groups))
    y = graph.node("Reshape", y, graph.node("Shape", x))
    y = graph.node("Add", graph.node("Mul", y, graph.random(16, 1, 1)), graph.random(16, 1, 1))
    y = conv(graph, graph.node("Mul", y, graph.node("Sigmoid", y)), 8, 16, 1, 1)
    # Those four, and the norm's three.
    assert count_launches(brolly, graph, y) == 7


def test_norm_of_long_rows_far_from_zero(brolly):
    graph = Graph()
    x = graph.input(300 + graph.random(1, 3, 90, 101), ["n", 3, "h", "w"])
    last = graph.node("Conv", x, np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1))
    ones = np.ones(3, np.float32)
    wide = graph.feeds[x].astype(np.float64)
    expected = (wide - wide.mean((2, 3), keepdims=True)) / wide.std((2, 3), keepdims=True) + 1
    results = [graph.node("InstanceNormalization", image, ones, ones) for image in (x, last)]
    graph.check(brolly, *results, expected=[expected] * 2)


def test_patches_become_tokens_for_nothing(brolly):
    graph = Graph(np.float16)
    x = conv(graph, graph.random_input(2, 3, 8, 12), 16, 3, 4, 4, strides=[4, 4])
    y = graph.node("Transpose", graph.node("Reshape", x, np.array([0, 16, -1])), perm=[0, 2, 1])
    assert count_launches(brolly, graph, graph.node("Neg", y)) == 3


@pytest.mark.parametrize("shape", [(2, 8, 30), (4, 8, 5, 3), (1, 12, 40), (2, 8, 6, 5)])
def test_reshape_of_an_image(brolly, shape):
    graph = Graph()
    _, x = images(graph, 2, 8, 5, 6)
    graph.check(brolly, graph.node("Neg", graph.node("Reshape", x, graph.input(np.array(shape)))))


@pytest.mark.parametrize("axes", [None, [1, 3]])
def test_mean_variance_normalization(brolly, axes):
    graph = Graph(np.float16)
    x = graph.random_input(2, 3, 5, 4, scale=300)
    graph.check(brolly, graph.node("MeanVarianceNormalization", x, axes=axes))
