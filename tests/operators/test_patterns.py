"""What plain exports spell out: attention, GELU and norms, and the views and products in them."""

import math

import numpy as np
import pytest

from support.compare import FLOATS
from support.graph import Graph

floats = pytest.mark.parametrize("dtype", FLOATS)


def launches(graph, brolly, *outputs, **arguments):
    """Checks the results too."""
    session = graph.check(brolly, *outputs, **arguments)
    with brolly.counting() as rise:
        brolly.run(session, graph.feeds)
    return rise["launches"]


def calculator(graph):
    """Numbers become scalars of the graph's type."""

    def calculate(op_type, *operands, **attributes):
        operands = [np.array(x, graph.dtype) if isinstance(x, float) else x for x in operands]
        return graph.node(op_type, *operands, **attributes)

    return calculate


def split_heads(graph, x, count, perm=(0, 2, 1, 3)):
    return graph.node("Transpose", graph.node("Reshape", x, np.array([0, 0, count, -1])), perm=perm)


@floats
@pytest.mark.parametrize("scaled", ["scores", "both", "projection", "by shape"])
def test_attention_is_one_product_and_one_kernel(brolly, dtype, scaled):
    graph = Graph(dtype)
    op = calculator(graph)
    x = graph.random_input(2, 9, 16)
    q, k, v = (op("MatMul", x, graph.random(16, 64, scale=0.3)) for _ in range(3))
    q = split_heads(graph, op("Mul", q, 0.25) if scaled == "projection" else q, 4)
    k = split_heads(graph, k, 4, (0, 2, 3, 1))
    if scaled == "both":
        q, k = op("Mul", q, 0.5), op("Mul", 0.5, k)
    scores = op("MatMul", q, k)
    if scaled == "scores":
        scores = op("Div", scores, 4.0)
    elif scaled == "by shape":
        tokens = op("CastLike", op("Gather", op("Shape", q), np.array(2)), x)
        scores = op("Div", scores, op("Sqrt", tokens))
    weights = op("Softmax", op("Add", graph.random_input(2, 1, 1, 9), scores))
    y = op("Transpose", op("MatMul", weights, split_heads(graph, v, 4)), perm=(0, 2, 1, 3))
    y = op("Neg", op("Reshape", y, np.array([0, 0, -1])))
    # The CPU's product of many rows is two launches.
    assert launches(graph, brolly, y) <= 3 + (brolly.backend == "cpu")


@floats
@pytest.mark.parametrize(
    "shapes",
    [
        ((7, 8), (8, 5), (5, 8), (7, 5)),
        ((3, 7, 8), (8, 5), (2, 1, 5, 4), (1,)),
        ((2, 1, 2, 7, 8), (1, 3, 1, 8, 5), (5, 8), (2, 1, 1, 1, 5)),
        ((1, 8), (8, 1), (5, 8), (3, 7, 5)),
    ],
)
def test_attention_broadcasts_as_its_parts_do(brolly, dtype, shapes):
    graph = Graph(dtype)
    q, k, v, mask = (graph.random_input(*shape) for shape in shapes)
    weights = graph.node("Softmax", graph.node("Add", graph.node("MatMul", q, k), mask))
    graph.check(brolly, graph.node("MatMul", weights, v))


@pytest.mark.parametrize(
    ("dtype", "penalty"), [(np.float32, np.finfo(np.float32).min), *((t, -np.inf) for t in FLOATS)]
)
def test_queries_that_are_masked_whole(brolly, dtype, penalty):
    """The lowest float gives even weights, and PyTorch's guard turns those of infinity to zeros."""
    graph = Graph(dtype)
    op = calculator(graph)
    q, k, v = (graph.random_input(1, 2, 8, 8) for _ in range(3))
    mask = graph.input(np.where(np.tri(8, k=-2), 0, penalty).astype(dtype))
    weights = op("Softmax", op("Add", op("MatMul", q, op("Transpose", k, perm=(0, 1, 3, 2))), mask))
    y = op("MatMul", op("Where", op("IsNaN", weights), 0.0, weights), v)
    assert launches(graph, brolly, y) == 1


def test_repeated_key_heads_are_not_copied(brolly):
    graph = Graph(np.float16)

    def repeated():
        x = graph.node("Unsqueeze", graph.random_input(2, 2, 9, 8), np.array([2]))
        x = graph.node("Expand", x, np.array([1, 1, 3, 1, 1]))
        return graph.node("Reshape", x, np.array([0, 6, -1, 8]))

    keys = graph.node("Transpose", repeated(), perm=(0, 1, 3, 2))
    weights = graph.node("Softmax", graph.node("MatMul", graph.random_input(2, 6, 4, 8), keys))
    assert launches(graph, brolly, graph.node("MatMul", weights, repeated())) == 1


@pytest.mark.parametrize("flaw", ["axis", "log", "weights are wanted", "factor is a vector"])
def test_near_misses_of_attention(brolly, flaw):
    graph = Graph()
    q, k, v = (graph.random_input(2, 8, 8) for _ in range(3))
    scores = graph.node("MatMul", q, k)
    if flaw == "factor is a vector":
        scores = graph.node("Mul", scores, graph.random(8))
    kind = "LogSoftmax" if flaw == "log" else "Softmax"
    weights = graph.node(kind, scores, axis=1 if flaw == "axis" else 2)
    y = graph.node("MatMul", weights, v)
    graph.check(brolly, y, weights if flaw == "weights are wanted" else None)


def erf_gelu(op, x, half=0.5):
    return op("Mul", op("Mul", x, op("Add", op("Erf", op("Div", x, math.sqrt(2))), 1.0)), half)


def tanh_gelu(op, x, half=0.5):
    cubic = op("Add", x, op("Mul", op("Pow", x, 3.0), 0.044715))
    curve = op("Tanh", op("Mul", cubic, math.sqrt(2 / math.pi)))
    return op("Mul", op("Mul", x, half), op("Add", 1.0, curve))


@floats
@pytest.mark.parametrize("formula", [erf_gelu, tanh_gelu])
@pytest.mark.parametrize("rows", [1, 40])
def test_gelu_joins_a_product(brolly, dtype, formula, rows):
    def count(activate):
        graph = Graph(dtype)
        op = calculator(graph)
        x = op("MatMul", graph.random_input(rows, 32), graph.random(32, 40, scale=0.4))
        y = op("Add", activate(op, op("Add", x, graph.random(40))), graph.random_input(rows, 40))
        return launches(graph, brolly, y, opset=14)

    assert count(formula) == count(lambda _, x: x)
    assert count(lambda op, x: formula(op, x, 0.51)) > count(formula)


@floats
@pytest.mark.parametrize("is_centred", [False, True])
@pytest.mark.parametrize(
    ("axes", "shape"), [([-1], [40]), ([1], [8, 1, 1]), ([2], [1, 3, 1]), ([2, 3], None)]
)
def test_norm_is_one_kernel(brolly, dtype, is_centred, axes, shape):
    graph = Graph(dtype)
    op = calculator(graph)
    x = graph.input(graph.random(2, 8, 3, 40) + 1)
    if is_centred:
        x = op("Sub", x, op("ReduceMean", x, axes=axes))
    deviation = op("Sqrt", op("Add", op("ReduceMean", op("Pow", x, 2.0), axes=axes), 0.1))
    y = op("Div", x, deviation) if is_centred else op("Mul", x, op("Reciprocal", deviation))
    if shape:
        y = op("Mul", graph.random(*shape), y)
    if shape and is_centred:
        y = op("Add", y, graph.random(*shape))
    assert launches(graph, brolly, y, opset=14) == 1


@floats
@pytest.mark.parametrize("width", [8, 197, 768, 1024, 1032])
def test_rows_about_as_wide_as_a_wave_holds(brolly, dtype, width):
    graph = Graph(dtype)
    x = graph.input(graph.random(5, width) + 3)
    normed = graph.node("LayerNormalization", x, graph.random(width), graph.random(width))
    graph.check(brolly, normed, graph.node("Softmax", x))


@floats
@pytest.mark.parametrize("transposed", ["", "a", "b", "ab"])
@pytest.mark.parametrize("size", [(136, 72, 40), (19, 131, 133)])
def test_product_of_activations(brolly, dtype, transposed, size):
    graph = Graph(dtype)

    def operand(name, batch, rows, columns):
        if name not in transposed:
            return graph.random_input(batch, rows, columns)
        return graph.node("Transpose", graph.random_input(columns, batch, rows), perm=(1, 2, 0))

    m, k, n = size
    y = graph.node("MatMul", operand("a", 2, m, k), operand("b", 1, k, n))
    # A GPU may first copy an operand whose rows are not whole pieces, and AMD's a transposed A.
    copies_a = brolly.backend == "hip" and "a" in transposed
    assert launches(graph, brolly, y) <= (3 if k % 8 else 1 + copies_a)


@pytest.mark.parametrize("seed", range(8))
def test_chains_of_views(brolly, seed):
    """Each output is a random chain, whose axes often end amid the parts of a layout."""
    graph = Graph(seed=seed)
    rng = graph.rng
    outputs, expected = [], []
    for _ in range(12):
        array = graph.random(4, 6, 2, 3)
        x = graph.input(array)
        for kind in rng.choice(["Transpose", "Reshape", "Split", "Gather", "Expand", "Slice"], 7):
            axis = int(rng.integers(array.ndim))
            if kind == "Transpose":
                perm = rng.permutation(array.ndim)
                x, array = graph.node(kind, x, perm=perm.tolist()), array.transpose(perm)
            elif kind == "Reshape":
                first = math.gcd(array.size, int(rng.choice([2, 3, 4, 6])))
                array = array.reshape(first, math.gcd(array.size // first, 6), -1)
                x = graph.node(kind, x, np.array(array.shape))
            elif kind == "Split" and array.shape[axis] > 1:
                x = graph.node(kind, x, np.array([1, array.shape[axis] - 1]), axis=axis, outputs=2)[
                    1
                ]
                array = np.split(array, [1], axis)[1]
            elif kind == "Gather" and array.ndim > 2:
                x, array = graph.node(kind, x, np.array(-1), axis=axis), array.take(-1, axis)
            elif kind == "Expand" and array.ndim < 5:
                array = np.broadcast_to(array, (2, *array.shape))
                x = graph.node(kind, x, np.array(array.shape))
            elif kind == "Slice":
                x = graph.node(kind, x, *(np.array([bound]) for bound in (-1, -999, axis, -1)))
                array = np.flip(array, axis)
        outputs.append(graph.node("Neg", x))
        expected.append(-array)
    graph.check(brolly, *outputs, expected=expected)
