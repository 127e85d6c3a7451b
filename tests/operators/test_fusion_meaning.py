"""Fused nodes give what they would one by one, also for shapes that the model leaves open."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto

from support import reference
from support.compare import FLOATS, assert_close
from support.graph import Graph
from support.random_graph import RandomGraph

WIDTH = 16


def spelt_norm(graph, x, is_centred):
    op, number = graph.node, graph.dtype
    if is_centred:
        x = op("Sub", x, op("ReduceMean", x, [-1]))
    variance = op("ReduceMean", op("Pow", x, number(2)), [-1])
    return op("Div", x, op("Sqrt", op("Add", variance, number(0.1))))


def check_ones(brolly, graph, *outputs):
    """Runs with each symbolic dimension at its example's size, and at 1, in all combinations."""
    model = graph.model(*outputs)
    session, expected_session = brolly.session(model, optimised=False), reference.session(model)
    dims = {x.name: [dim.dim_param for dim in x.type.tensor_type.shape.dim] for x in graph.inputs}
    free = sorted({name for names in dims.values() for name in names if name})
    for count in range(len(free) + 1):
        for ones in itertools.combinations(free, count):
            feeds = {
                name: array[tuple(slice(1 if dim in ones else None) for dim in dims[name])].copy()
                for name, array in graph.feeds.items()
            }
            expected = expected_session.run(None, reference.widen(feeds))
            for index, ours in enumerate(brolly.run(session, feeds)):
                assert_close(ours, expected[index], what=f"output {index} with ones for {ones}")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("is_centred", [False, True])
def test_vectors_after_a_norm_of_any_width(brolly, dtype, is_centred):
    graph = Graph(dtype)
    x = graph.input(np.round(4 * graph.random(3, WIDTH)), ["rows", "width"])

    def scaled():
        return graph.node("Mul", spelt_norm(graph, x, is_centred), graph.random(WIDTH))

    results = [
        scaled(),
        graph.node("Add", spelt_norm(graph, x, is_centred), graph.random(WIDTH)),
        graph.node("Add", scaled(), graph.random(WIDTH)),
        graph.node("MatMul", scaled(), graph.random(WIDTH, 8)),
    ]
    check_ones(brolly, graph, *results)


@pytest.mark.parametrize("dtype", FLOATS)
def test_residuals_of_products_and_norms(brolly, dtype):
    graph = Graph(dtype)
    x = graph.input(graph.random(3, WIDTH), ["rows", WIDTH])
    other = graph.input(graph.random(2, 3, WIDTH), ["batch", "other_rows", "width"])

    def norm(value):
        return graph.node("SimplifiedLayerNormalization", value, graph.random(WIDTH))

    def product(value, columns=WIDTH):
        return graph.node("MatMul", value, graph.random(WIDTH, columns))

    results = [graph.node("Add", other, product(x, columns)) for columns in (1, WIDTH)]
    results.append(norm(graph.node("Add", other, x)))
    results.append(product(norm(graph.node("Add", norm(x), other))))
    check_ones(brolly, graph, *results)


@pytest.mark.parametrize("channels", [1, 8])
def test_operands_after_a_convolution(brolly, channels):
    graph = Graph()
    x = graph.input(graph.random(2, 8, 3, 4), ["batch", 8, "height", 4])
    other = graph.input(graph.random(2, 8, 3, 4), [2, "channels", 3, "width"])

    def conv():
        return graph.node("Conv", x, graph.random(channels, 8, 1, 1))

    results = [
        graph.node("Relu", graph.node("Add", conv(), other)),
        graph.node("Add", graph.node("Relu", conv()), other),
        graph.node("Mul", conv(), graph.random(8, 1, 1)),
        graph.node("Add", conv(), graph.random(2, 1, 1, 1, 1)),
    ]
    check_ones(brolly, graph, *results)


def test_images_of_unlike_and_undeclared_ranks(brolly):
    graph = Graph()
    line, image = graph.random_input(1, 2, 4), graph.random_input(1, 2, 2, 4)
    for value in graph.inputs:
        value.type.tensor_type.ClearField("shape")
    line = graph.node("Conv", line, graph.random(2, 2, 1))
    graph.check(
        brolly, graph.node("Mul", line, graph.node("Conv", image, graph.random(2, 2, 1, 1)))
    )


@pytest.mark.parametrize("kind", ["ReduceMean", "ReduceMax"])
def test_reduction_of_an_image_with_many_axes(brolly, kind):
    graph = Graph()
    x = graph.node("Conv", graph.random_input(2, 8, 4, 6), graph.random(8, 8, 1, 1))
    graph.check(
        brolly, graph.node(kind, graph.node("Reshape", x, [2, 8, 2, 2, 2, 3]), [2, 3, 4, 5])
    )


@pytest.mark.parametrize(
    "shape", [(8,), (8, 1), (1, 8, 1), (1, 1, 8, 1), (8, 1, 1), (8, 8)], ids=str
)
def test_weight_after_a_norm_over_a_middle_axis(brolly, shape):
    graph = Graph()
    x = graph.input(graph.random(8, 8, 8), ["batch", "channels", 8])
    variance = graph.node("ReduceMean", graph.node("Mul", x, x), [1])
    y = graph.node("Div", x, graph.node("Sqrt", graph.node("Add", variance, np.float32(0.1))))
    check_ones(brolly, graph, graph.node("Mul", y, graph.random(*shape)))


def test_means_over_different_axes_are_no_layer_norm(brolly):
    graph = Graph()
    x = graph.random_input(2, 3, WIDTH)
    centred = graph.node("Sub", x, graph.node("ReduceMean", x, [1, 2]))
    graph.check(brolly, spelt_norm(graph, centred, False))


def test_casts_after_an_integer_sum(brolly):
    graph = Graph()
    x = graph.input(np.array([[256, 0], [1, -1], [200, 101]]))
    kinds = (TensorProto.BOOL, TensorProto.UINT8)
    results = [graph.node("Cast", graph.node("ReduceSum", x, [1]), to=kind) for kind in kinds]
    graph.check(brolly, *results, optimised=False)


def test_nan_passes_fused_activations_and_reductions(brolly):
    graph = Graph()
    image = graph.random(1, 8, 2, 2)
    image[0, 0, 1, 0] = np.nan
    x = graph.input(image)

    def conv():
        return graph.node("Conv", x, graph.random(8, 8, 1, 1))

    results = [
        graph.node("Max", conv(), np.float32(0)),
        graph.node("Clip", conv(), np.float32(0), np.float32(6)),
        graph.node("ReduceMax", conv(), [2, 3]),
    ]
    *activated, peaks = brolly.run(brolly.session(graph.model(*results)), graph.feeds)
    assert np.isnan(peaks).all()
    for result in activated:
        np.testing.assert_array_equal(np.isnan(result), np.isnan(image[:, [0] * 8]))


@pytest.mark.parametrize("axes", [[1], [2], [1, 3], [2, 3], [0, 2, 3], [0]], ids=str)
def test_reduction_that_drops_axes_of_an_image(brolly, axes):
    graph = Graph()
    x = graph.node("Conv", graph.random_input(2, 8, 3, 4), graph.random(8, 8, 1, 1))
    graph.check(brolly, graph.node("ReduceMean", x, axes, keepdims=0))


@pytest.mark.parametrize("seed", range(4))
def test_fusion_can_be_switched_off(brolly, seed, monkeypatch):
    graph = RandomGraph(seed)
    for make in (graph.exported_gelu, graph.layer_norm, graph.as_an_image):
        graph.full.append(make())
        graph.grow()
    outputs = graph.results()
    graph.feeds = graph.feeds_for(2, 5)

    def count_launches():
        session = graph.check(brolly, *outputs, tolerance=1e-3)
        with brolly.counting() as rise:
            brolly.run(session, graph.feeds)
        return rise["launches"]

    fused = count_launches()
    monkeypatch.setenv("BROLLY_DISABLE", "fusion", prepend=",")
    assert count_launches() >= fused + 8
