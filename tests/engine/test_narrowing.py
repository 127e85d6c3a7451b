"""What `precision=fp16` and `bf16` round, and what they must leave in float32."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from support import reference
from support.compare import NARROW_TOLERANCE, assert_close
from support.graph import Graph, save_with_weight_file
from support.provider import PASSES_CAPTURES, at_precision, raises
from support.quantized import random_quantized
from support.random_graph import SHAPES, RandomGraph

LOWEST = np.finfo(np.float32).min
WIDTH = 32


@pytest.fixture(params=NARROW_TOLERANCE)
def precision(request):
    return request.param


def layer(graph, x, width=WIDTH, depth=WIDTH):
    return graph.node("MatMul", x, graph.random(depth, width, scale=depth**-0.5))


def run_both(brolly, precision, graph, *outputs):
    model = graph.model(*outputs)
    actual = brolly.run(brolly.session(model, config=at_precision(precision)), graph.feeds)
    expected = reference.run(model, graph.feeds)
    assert [array.dtype for array in actual] == [array.dtype for array in expected]
    return actual, expected


def check(brolly, precision, graph, *outputs):
    """All are near, and the first is too far to have been computed in float32."""
    actual, expected = run_both(brolly, precision, graph, *outputs)
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert_close(ours, theirs, NARROW_TOLERANCE[precision], f"output {index}")
    assert np.abs(actual[0] - expected[0]).max() > 5e-5 * np.abs(expected[0]).max()
    return actual, expected


def test_angles_keep_float32(brolly, precision):
    graph = Graph()
    positions = graph.node("Cast", graph.input(np.arange(70000, 70009)), to=TensorProto.FLOAT)
    outer = graph.node("MatMul", graph.node("Unsqueeze", positions, [1]), graph.random(1, WIDTH))
    points = graph.random_input(9, 8, scale=100)
    features = graph.node("Cos", layer(graph, points, depth=8))
    turned = graph.node("Mul", layer(graph, graph.random_input(9, WIDTH)), graph.node("Sin", outer))
    check(brolly, precision, graph, layer(graph, graph.node("Add", turned, features)))


def test_boxes_keep_float32(brolly, precision):
    """Offsets are added to anchors near 3,000, where fp16 counts in twos."""
    graph = Graph()
    offsets = [layer(graph, layer(graph, graph.random_input(9, WIDTH)), 4) for _ in range(3)]
    boxes = graph.node("Add", offsets[0], graph.input(3000 + graph.random(9, 4)))
    boxes = graph.node("Add", boxes, offsets[1])
    embedded = layer(graph, graph.node("Sin", boxes), depth=4)
    centres = graph.node("Add", graph.node("Sigmoid", offsets[2]), 3000 + graph.random(9, 4))
    actual, expected = check(brolly, precision, graph, layer(graph, embedded), boxes, centres)
    np.testing.assert_allclose(actual[1:], expected[1:], atol=0.1)


def test_grid_and_scales_keep_float32(brolly, precision):
    graph = Graph()
    image = graph.node("Conv", graph.random_input(1, 8, 1, 3000), graph.random(8, 8, 1, 1))
    grid = graph.input(graph.rng.uniform(-1, 1, (1, 2, 50, 2)).astype(np.float32))
    sampled = graph.node("GridSample", image, graph.node("Mul", grid, np.float32(0.9)))
    resized = graph.node("Resize", image, None, np.float32([1, 1, 1, 1.2345]), mode="linear")
    mixed = [graph.node("Conv", x, graph.random(8, 8, 1, 1)) for x in (sampled, resized)]
    check(brolly, precision, graph, *mixed)


def test_sums_keep_float32(brolly, precision):
    graph = Graph()
    x = graph.node("Abs", layer(graph, graph.random_input(3000, WIDTH, scale=50)))
    total = graph.node("ReduceSum", x, [0])
    shares = graph.node("Div", graph.node("CumSum", x, np.int64(0)), total)
    energies = graph.node("Exp", graph.node("Div", x, np.float32(10)))
    weights = graph.node("Div", energies, graph.node("ReduceSum", energies, [1]))
    _, expected = check(brolly, precision, graph, layer(graph, shares), total, energies)
    assert min(expected[1].max(), expected[2].max()) > 65504
    assert np.isfinite(run_both(brolly, precision, graph, layer(graph, weights))[0]).all()


def test_epsilon_does_not_vanish(brolly, precision):
    graph = Graph()
    x = graph.node("Relu", layer(graph, graph.random_input(9, WIDTH)))
    x = graph.node("Mul", x, graph.node("Cast", graph.node("Greater", x, np.float32(0.5)), to=1))
    floor = graph.node("Max", x, np.float32(1e-12))
    y = graph.node("Add", graph.node("Sign", floor), graph.node("Div", x, floor))
    actual, _ = run_both(brolly, precision, graph, layer(graph, y))
    assert np.isfinite(actual).all()


@pytest.mark.parametrize("source", ["scaled", "where", "input", "constant", "summed"])
@pytest.mark.parametrize("is_fused", [True, False])
def test_masks_give_no_nan(brolly, precision, source, is_fused):
    """The second sequence is all padding, for which an infinite mask would give NaN."""
    graph = Graph()
    x = graph.input(graph.random(2, 6, WIDTH, scale=3), [2, 6, WIDTH])
    kept = np.float32([[[1, 1, 1, 1, 0, 0]], [[0] * 6]])
    hidden = graph.node("Sub", np.float32(1), graph.input(kept))
    mask = {
        "scaled": lambda: graph.node("Mul", hidden, LOWEST),
        "where": lambda: graph.node("Where", graph.input(kept == 0), LOWEST, np.float32(0)),
        "input": lambda: graph.input((1 - kept) * LOWEST),
        "constant": lambda: (1 - kept) * LOWEST,
        "summed": lambda: graph.node("Add", *(graph.node("Mul", hidden, np.float32(-1e9)),) * 2),
    }[source]()
    keys = graph.node("Transpose", layer(graph, x), perm=[0, 2, 1])
    scores = graph.node("Div", graph.node("MatMul", layer(graph, x), keys), np.float32(32))
    weights = graph.node("Softmax", graph.node("Add", scores, mask))
    outputs = [graph.node("MatMul", weights, layer(graph, x)), *([] if is_fused else [weights])]
    actual, expected = run_both(brolly, precision, graph, *outputs)
    assert np.isfinite(actual[0]).all()
    assert_close(actual[0][0], expected[0][0], NARROW_TOLERANCE[precision])


def test_masked_maximum_times_zero(brolly, precision):
    graph = Graph()
    kept = graph.input(np.float32([[[1], [0], [1]], [[0], [0], [0]]]))
    penalty = graph.node("Mul", graph.node("Sub", np.float32(1), kept), np.float32(-1e30))
    x = graph.node("Add", layer(graph, graph.random_input(2, 3, WIDTH)), penalty)
    pooled = graph.node("Mul", graph.node("ReduceMax", x, [1]), graph.node("ReduceMax", kept, [1]))
    check(brolly, precision, graph, layer(graph, pooled))


def test_infinite_masks_stay_infinite(brolly, precision):
    graph = Graph()
    x = layer(graph, graph.random_input(300, WIDTH), 300)
    causal = np.triu(np.full((300, 300), -np.inf, np.float32), 1)
    decayed = graph.node("Exp", graph.node("Mul", graph.node("Add", x, causal), np.float32(1e-6)))
    actual, expected = run_both(brolly, precision, graph, layer(graph, decayed, depth=300))
    assert_close(actual[0], expected[0], NARROW_TOLERANCE[precision])


def test_integer_products_stay_exact(brolly, precision):
    graph = Graph()
    codes = graph.input(graph.rng.integers(0, 256, (20, 200)).astype(np.uint8))
    weight = graph.rng.integers(0, 256, (200, 24)).astype(np.uint8)
    sums = graph.node("MatMulInteger", codes, weight)
    check(brolly, precision, graph, layer(graph, graph.random_input(3, WIDTH)), sums)


@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
def test_quantised_weights(brolly, precision, zero_points):
    graph = Graph()
    weight = random_quantized(graph, 70, 192, zero_points=zero_points)
    check(brolly, precision, graph, weight.multiply(graph, graph.random_input(3, 192)))


def test_past_comes_back_unrounded(brolly, precision):
    graph = Graph()
    past = graph.random_input(5, WIDTH)
    present = graph.node("Concat", past, layer(graph, graph.random_input(2, WIDTH)), axis=0)
    actual, _ = check(brolly, precision, graph, layer(graph, present), present)
    np.testing.assert_array_equal(actual[1][:5], graph.feeds[past])


def test_recurrence(brolly, precision):
    graph = Graph()
    weights = [graph.random(1, 4 * 16, depth, scale=0.2) for depth in (WIDTH, 16)]
    x, state = graph.random_input(5, 2, WIDTH), graph.random_input(1, 2, 16)
    bias = graph.random(1, 8 * 16)
    outputs = graph.node("LSTM", x, *weights, bias, None, state, state, hidden_size=16, outputs=3)
    check(brolly, precision, graph, *outputs)


@pytest.mark.skipif(not PASSES_CAPTURES, reason="this ONNX Runtime passes no captures")
def test_loop(brolly, precision):
    graph = Graph()
    start, captured = (layer(graph, graph.random_input(3, WIDTH)) for _ in range(2))
    first = len(graph.nodes)
    state = graph.node("Tanh", graph.node("Add", layer(graph, "state"), captured))
    goes_on = graph.node("Identity", "goes_on")
    kinds = {"turn": TensorProto.INT64, "goes_on": TensorProto.BOOL}
    inputs = [helper.make_tensor_value_info(name, kind, []) for name, kind in kinds.items()]
    inputs.append(helper.make_tensor_value_info("state", TensorProto.FLOAT, [3, WIDTH]))
    outputs = [helper.make_empty_tensor_value_info(name) for name in (goes_on, state)]
    body = helper.make_graph(graph.nodes[first:], "body", inputs, outputs)
    graph.nodes[first:] = []
    graph.nodes.append(helper.make_node("Loop", [graph.constant(3), "", start], ["y"], body=body))
    check(brolly, precision, graph, "y")


def test_a_16_bit_model_keeps_its_float32_parts(brolly, precision):
    graph = Graph(np.float16)
    x = graph.node("Cast", layer(graph, graph.random_input(3, WIDTH)), to=TensorProto.FLOAT)
    graph.dtype = np.float32
    model = graph.model(layer(graph, graph.node("Mul", x, np.float32(1e4))))
    sessions = (brolly.session(model, config=at_precision(name)) for name in (precision, "high"))
    np.testing.assert_array_equal(*(brolly.run(session, graph.feeds) for session in sessions))


def test_weights_stream_from_a_file(brolly, precision, tmp_path):
    """The table outgrows the CPU's staging area, and is converted in parts."""
    graph = Graph()
    rows = 140000 if brolly.backend == "cpu" else 3000
    ids = graph.input(np.array([0, rows // 2, rows - 1]))
    x = layer(graph, graph.node("Gather", graph.random(rows, WIDTH), ids), 64)
    y = graph.node("Conv", graph.node("Reshape", x, [1, 8, 3, 8]), graph.random(8, 8, 3, 3))
    model, path = graph.model(y), tmp_path / "model.onnx"
    small = [tensor for tensor in model.graph.initializer if tensor.data_type != TensorProto.FLOAT]
    for tensor in small:
        model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
        model.graph.initializer.remove(tensor)
    weights = save_with_weight_file(model, path, gap=3)
    (actual,) = brolly.run(brolly.session(path, config=at_precision(precision)), graph.feeds)
    assert_close(actual, reference.run(model, graph.feeds)[0], NARROW_TOLERANCE[precision])

    weights.write_bytes(weights.read_bytes()[:-8])
    with raises("truncated|out of bounds"):
        brolly.session(path, config=at_precision(precision))


def check_random_graph(brolly, seed):
    precision = sorted(NARROW_TOLERANCE)[seed % 2]
    graph = RandomGraph(seed)
    graph.full.append(graph.product())
    for _ in range(16):
        graph.grow()
    total, other = graph.results()
    # Else all that follows the last product would stay in float32.
    weight = graph.constant(graph.random(graph.feeds["x"].shape[-1], 8))
    graph.nodes.append(helper.make_node("MatMul", [total, weight], ["y"]))
    model = graph.model("y", other)
    session = brolly.session(model, config=at_precision(precision))
    expected_session = reference.session(model)
    for shape in SHAPES[1:5]:
        feeds = graph.feeds_for(*shape)
        expected = expected_session.run(None, feeds)
        for index, actual in enumerate(brolly.run(session, feeds)):
            limit = 2 * NARROW_TOLERANCE[precision]
            assert_close(actual, expected[index], limit, f"output {index} at {shape}")


@pytest.mark.parametrize("seed", range(10))
def test_random_graph(brolly, seed):
    check_random_graph(brolly, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10, 400))
def test_many_random_graphs(brolly, seed):
    check_random_graph(brolly, seed)
