"""Conv and ConvTranspose, and what is folded into them."""

import numpy as np
import pytest

from support import reference
from support.compare import FLOATS, assert_close
from support.graph import Graph, save_with_weight_file
from support.provider import raises

each_float = pytest.mark.parametrize("dtype", FLOATS)


def conv(graph, x, outputs, inputs, *size, op="Conv", **attributes):
    weight = graph.random(outputs, inputs, *size, scale=(inputs * np.prod(size)) ** -0.5)
    channels = outputs if op == "Conv" else inputs * attributes.get("group", 1)
    return graph.node(op, x, weight, graph.random(channels), **attributes)


# The image's shape, the filter's, and attributes.
CONVOLUTIONS = {
    "pointwise": ((2, 16, 5, 7), (24, 16, 1, 1), {}),
    "padded": ((1, 8, 9, 6), (40, 8, 3, 3), {"pads": [1, 1, 1, 1]}),
    "stem": ((2, 3, 17, 15), (16, 3, 7, 7), {"pads": [3, 3, 3, 3], "strides": [2, 2]}),
    "patches": ((1, 3, 16, 24), (20, 3, 8, 8), {"strides": [8, 8]}),
    "uneven": ((1, 8, 9, 10), (5, 8, 2, 3), {"pads": [0, 2, 1, 0], "strides": [3, 2]}),
    "dilated": ((1, 16, 11, 9), (8, 16, 3, 3), {"pads": [4, 4, 4, 4], "dilations": [4, 2]}),
    "same_upper": ((1, 5, 7, 8), (3, 5, 4, 3), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    "same_lower": ((1, 8, 7, 8), (3, 8, 4, 3), {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    "grouped": ((2, 16, 5, 5), (12, 8, 3, 3), {"group": 2}),
    "narrow_groups": ((1, 12, 5, 5), (12, 4, 3, 3), {"group": 3, "pads": [1, 1, 1, 1]}),
    "depthwise": ((2, 20, 8, 7), (20, 1, 3, 5), {"group": 20, "pads": [1, 2, 1, 2]}),
    "depthwise_dilated": ((1, 8, 9, 9), (8, 1, 3, 3), {"group": 8, "dilations": [2, 3]}),
    "depthwise_pieces": (
        (2, 24, 7, 6),
        (24, 1, 5, 4),
        {"group": 24, "pads": [2, 3, 1, 0], "strides": [1, 2]},
    ),
    "depthwise_audio": ((2, 16, 20), (16, 1, 7), {"group": 16, "pads": [6, 0]}),
    "multiplier": ((1, 3, 6, 6), (6, 1, 3, 3), {"group": 3, "strides": [2, 1]}),
    "audio": ((2, 16, 31), (8, 16, 3), {"pads": [1, 1], "strides": [2]}),
    "raw_audio": ((1, 1, 64), (8, 1, 10), {"strides": [5]}),
    "volume": (
        (2, 8, 4, 5, 4),
        (6, 8, 3, 2, 3),
        {"pads": [1, 0, 1, 1, 1, 0], "strides": [2, 1, 1]},
    ),
    "dilated_volume": (
        (2, 16, 5, 4, 3),
        (10, 8, 3, 3, 2),
        {"group": 2, "pads": [4, 0, 0, 1, 4, 1], "dilations": [2, 2, 1], "strides": [1, 2, 1]},
    ),
    "volume_of_one_plane": ((2, 8, 1, 8, 3), (4, 8, 3, 1, 3), {"pads": [1, 0, 1, 1, 0, 1]}),
    "volume_of_one_row": ((2, 8, 6, 1, 3), (4, 8, 3, 1, 1), {"pads": [1, 0, 0, 1, 0, 0]}),
    # Its padded planes and rows are too many to number in one word.
    "sparse_volume": (
        (1, 8, 2, 3, 2),
        (4, 8, 3, 3, 1),
        {"pads": [30000, 30000, 0] * 2, "dilations": [30000, 30000, 1]},
    ),
    "depthwise_volume": ((1, 4, 4, 5, 4), (4, 1, 2, 3, 2), {"group": 4}),
    "only_padding": ((1, 8, 1, 1), (8, 8, 1, 1), {"pads": [2, 2, 2, 2]}),
    # These choose each tile in turn, and split the depth.
    "deep": ((1, 264, 3, 3), (40, 264, 3, 3), {"pads": [1, 1, 1, 1]}),
    "square": ((1, 128, 16, 16), (64, 128, 1, 1), {}),
    "narrow": ((2, 32, 23, 23), (32, 32, 1, 1), {}),
    "tall": ((2, 32, 22, 22), (64, 32, 1, 3), {"pads": [0, 1, 0, 1]}),
    "wide": ((1, 96, 22, 22), (250, 96, 1, 1), {}),
}


@each_float
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_conv(brolly, dtype, name):
    image, weight, attributes = CONVOLUTIONS[name]
    graph = Graph(dtype)
    graph.check(brolly, conv(graph, graph.random_input(*image), *weight, **attributes))


TRANSPOSED = {
    "doubling": ((2, 16, 4, 5), (16, 8, 2, 2), {"strides": [2, 2]}),
    "overlapping": ((1, 8, 5, 4), (8, 3, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
    "extra": ((1, 3, 4, 4), (3, 5, 3, 3), {"strides": [2, 3], "output_padding": [1, 2]}),
    "gaps": ((1, 3, 4, 4), (3, 2, 2, 1), {"strides": [3, 2]}),
    "dilated": ((1, 4, 5, 4), (4, 2, 3, 2), {"strides": [2, 1], "dilations": [3, 2]}),
    "grouped": ((2, 16, 3, 3), (16, 3, 3, 3), {"group": 2, "strides": [2, 2]}),
    "depthwise": ((1, 6, 3, 3), (6, 1, 4, 4), {"group": 6, "strides": [2, 2]}),
    "multiplier": ((2, 3, 3, 2, 4), (3, 2, 2, 1, 3), {"group": 3, "strides": [2, 1, 2]}),
    "depthwise_audio": ((2, 16, 9), (16, 1, 12), {"group": 16, "strides": [2], "pads": [5, 5]}),
    "same": ((1, 4, 3, 4), (4, 2, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    "sized": ((1, 4, 3, 4), (4, 2, 3, 3), {"strides": [2, 2], "output_shape": [6, 8]}),
    "audio": ((2, 8, 9), (8, 4, 8), {"strides": [4], "pads": [2, 2]}),
    "volume": ((1, 4, 2, 3, 2), (4, 3, 2, 3, 2), {"strides": [2, 2, 1]}),
    # These have enough outputs for the convolution to gather the taps that overlap.
    "gathered": ((2, 8, 3, 5), (8, 9, 4, 6), {"strides": [2, 2], "pads": [1, 0, 2, 3]}),
    "gathered_along_one_axis": (
        (1, 6, 3, 4),
        (6, 8, 3, 4),
        {"strides": [2, 2], "output_padding": [1, 1], "dilations": [2, 1], "group": 2},
    ),
    "gathered_same": ((1, 8, 3, 4), (8, 16, 4, 3), {"strides": [2, 1], "auto_pad": "SAME_LOWER"}),
    "gathered_sized": ((1, 8, 3, 4), (8, 8, 4, 4), {"strides": [2, 2], "output_shape": [7, 8]}),
    "gathered_dilated": ((1, 8, 5, 4), (8, 32, 3, 2), {"dilations": [2, 3], "pads": [2, 3, 2, 0]}),
    "gathered_audio": ((2, 16, 1), (16, 4, 24), {"strides": [8], "pads": [4, 4]}),
    "gathered_volume": ((1, 8, 2, 3, 2), (8, 8, 4, 3, 4), {"strides": [2, 1, 2], "pads": [1] * 6}),
}


@each_float
@pytest.mark.parametrize("name", TRANSPOSED)
def test_conv_transpose(brolly, dtype, name):
    image, weight, attributes = TRANSPOSED[name]
    graph = Graph(dtype)
    x = graph.random_input(*image)
    graph.check(brolly, conv(graph, x, *weight, op="ConvTranspose", **attributes))


@pytest.mark.parametrize(
    ("op", "weight", "attributes"),
    [
        ("Conv", (32, 1, 2, 5), {"group": 32}),
        ("Conv", (32, 4, 2, 4), {"group": 8}),
        ("ConvTranspose", (32, 8, 4, 4), {"strides": [2, 2]}),
        ("ConvTranspose", (32, 8, 3, 5), {"strides": [2, 2]}),
    ],
)
def test_a_nan_reaches_only_the_outputs_that_it_lies_under(brolly, op, weight, attributes):
    graph = Graph()
    image = graph.random(2, 32, 12, 35)
    y = conv(graph, graph.node("Relu", graph.input(image)), *weight, op=op, **attributes)
    model, name = graph.model(y), next(iter(graph.feeds))
    image[1, 5, 6, 9] = 1e6
    moved = reference.run(model, {name: image})[0]
    image[1, 5, 6, 9] = 0
    is_reached = np.abs(moved - reference.run(model, {name: image})[0]) > 1
    image[1, 5, 6, 9] = np.nan
    assert (np.isnan(brolly.run(brolly.session(model), {name: image})[0]) == is_reached).all()


@each_float
@pytest.mark.parametrize("group", [1, 16])
def test_filter_that_is_an_input(brolly, dtype, group):
    graph = Graph(dtype)
    weight = graph.random(16, 16 // group, 3, 3)
    operands = graph.input(weight, weight.shape), graph.random_input(16)
    graph.check(brolly, graph.node("Conv", graph.random_input(1, 16, 6, 6), *operands, group=group))


def activate(graph, x, name):
    if name == "Clip":
        return graph.node("Clip", x, graph.dtype(-0.25), graph.dtype(1))
    if name == "Silu":
        return graph.node("Mul", x, graph.node("Sigmoid", x))
    return graph.node(name, x)


@each_float
@pytest.mark.parametrize("group", [1, 16])
@pytest.mark.parametrize("activation", ["Relu", "LeakyRelu", "Clip", "Silu"])
def test_activation_and_residual_cost_no_launch(brolly, dtype, group, activation):
    launches = []
    for is_dressed in (False, True):
        graph = Graph(dtype)
        y = conv(graph, graph.random_input(2, 3, 5, 5), 16, 3, 1, 1)
        for is_last in (False, True):
            skip, y = y, conv(graph, y, 16, 16 // group, 3, 3, group=group, pads=[1] * 4)
            if is_dressed and is_last:
                y = graph.node("Add", skip, activate(graph, y, activation))
            elif is_dressed:
                y = activate(graph, graph.node("Add", y, skip), activation)
        session = graph.check(brolly, y)
        with brolly.counting() as rise:
            brolly.run(session, graph.feeds)
        launches.append(rise["launches"])
    # The im2col, three convolutions, and one transposition. Splitting float32 may take a step more
    # for each convolution.
    assert launches[0] == launches[1] <= (8 if dtype == np.float32 else 5)


@each_float
@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize(("first", "second"), [((4, 5), (1, 1)), ((1, 5), (4, 1))])
def test_residual_that_turns_out_to_broadcast(brolly, dtype, is_last, first, second):
    graph = Graph(dtype)
    x, other = (
        graph.input(graph.random(2, 8, *size), ["n", 8, None, None]) for size in (first, second)
    )
    y = conv(graph, x, 8, 8, 1, 1)
    y = graph.node("Add", graph.node("Relu", y) if is_last else y, other)
    graph.check(brolly, y if is_last else graph.node("Relu", y))


@each_float
@pytest.mark.parametrize("skipped", [3, 8])
def test_conv_of_a_share_of_the_channels(brolly, dtype, skipped):
    graph = Graph(dtype)
    y = conv(graph, graph.random_input(2, 3, 5, 4), skipped + 16, 3, 1, 1)
    _, share = graph.node("Split", y, np.array([skipped, 16]), axis=1, outputs=2)
    graph.check(brolly, conv(graph, share, 8, 16, 3, 3), conv(graph, share, 16, 1, 2, 2, group=16))


@each_float
def test_conv_of_views_that_run_backwards_or_repeat(brolly, dtype):
    graph = Graph(dtype)
    y = conv(graph, graph.random_input(1, 3, 9), 8, 3, 1)
    backwards = graph.node("Slice", y, *np.array([[-1], [-99], [2], [-1]]))
    pixel = graph.node("Expand", graph.random_input(1, 1, 8), np.array([1, 5, 8]))
    repeated = graph.node("Transpose", pixel, perm=[0, 2, 1])
    joined = graph.node("Concat", backwards, y, axis=1)
    graph.check(brolly, joined, *(conv(graph, x, 8, 8, 3) for x in (backwards, repeated)))


def test_sizes_change_between_runs(brolly):
    graph = Graph(np.float16)
    x = graph.input(graph.random(1, 3, 4, 4), ["n", 3, "h", "w"])
    model = graph.model(conv(graph, conv(graph, x, 8, 3, 3, 3), 16, 8, 2, 2, strides=[2, 1]))
    session = brolly.session(model)
    for shape in [(1, 3, 4, 4), (3, 3, 9, 14), (0, 3, 5, 5), (1, 3, 20, 5)]:
        feeds = {x: graph.random(*shape)}
        assert_close(brolly.run(session, feeds)[0], reference.run(model, feeds)[0])
    with raises("Conv.*spans 3 elements.*only 2"):
        session.run(None, {x: graph.random(1, 3, 2, 4)})


def test_wrong_number_of_channels(brolly):
    graph = Graph()
    session = brolly.session(graph.model(conv(graph, graph.random_input(1, 5, 4, 4), 8, 4, 1, 1)))
    with raises("Conv.*has 5 channels.*takes 4"):
        session.run(None, graph.feeds)


def test_filters_in_a_weight_file(brolly, tmp_path):
    graph = Graph()
    y = conv(graph, graph.random_input(1, 8, 6, 6), 16, 8, 3, 3)
    model = graph.model(conv(graph, y, 16, 4, 2, 2, op="ConvTranspose"))
    save_with_weight_file(model, tmp_path / "model.onnx", gap=3)
    actual = brolly.run(brolly.session(tmp_path / "model.onnx"), graph.feeds)
    assert_close(actual[0], reference.run(model, graph.feeds)[0])


@pytest.mark.parametrize("seed", range(40))
def test_random_geometry(brolly, seed):
    graph = Graph(FLOATS[seed % 2], seed)
    draw = graph.rng.integers
    rank, group = int(draw(1, 4)), int(graph.rng.choice([1, 1, 2, 5]))
    inputs, outputs = map(int, graph.rng.choice([1, 3, 8, 24, 35], 2))
    size, strides, dilations = (draw(1, 4, rank) for _ in range(3))
    reach = (size - 1) * dilations + 1
    pads = draw(0, np.tile((reach + 1) // 2, 2))
    x = graph.random_input(draw(1, 3), group * inputs, *(reach + draw(0, 4, rank)))
    attributes = {"strides": strides, "dilations": dilations, "pads": pads, "group": group}
    y = conv(graph, x, group * outputs, inputs, *size, **attributes)
    z = conv(graph, y, group * outputs, inputs, *size, op="ConvTranspose", **attributes)
    graph.check(brolly, y, z)
