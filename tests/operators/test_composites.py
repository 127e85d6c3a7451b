"""What ONNX Runtime's optimisers write, against the standard operators that they had joined."""

import numpy as np
import pytest

from support import reference
from support.compare import FLOATS
from support.graph import Graph

MS = {"domain": "com.microsoft"}
TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
floats = pytest.mark.parametrize("dtype", FLOATS)


def check(brolly, graph, fused, spell_out):
    """`spell_out` adds the standard nodes, which only the reference sees. Returns the launches."""
    nodes, graph.nodes = graph.nodes, []
    expected = reference.run(graph.model(*spell_out()), graph.feeds)
    graph.nodes = nodes
    session = graph.check(brolly, *fused, expected=expected)
    with brolly.counting() as rise:
        brolly.run(session, graph.feeds)
    return rise["launches"]


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", []),
        ("Tanh", []),
        ("LeakyRelu", [0.3]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
@pytest.mark.parametrize("has_residual", [False, True])
def test_fused_conv(brolly, activation, parameters, has_residual):
    graph = Graph()
    x, weight = graph.random_input(2, 8, 5, 6), graph.random(8, 4, 3, 3, scale=0.2)
    residual = graph.random_input(2, 8, 5, 6) if has_residual else None
    attributes = {"activation": activation, "group": 2, "pads": [1] * 4, **MS}
    attributes |= {"activation_params": parameters} if parameters else {}
    graph.check(brolly, graph.node("FusedConv", x, weight, graph.random(8), residual, **attributes))


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Sigmoid", {}), ("Elu", {"alpha": 0.5}), ("Selu", {"alpha": 1.5, "gamma": 0.5})],
)
def test_fused_gemm(brolly, activation, parameters):
    graph = Graph()
    attributes = {f"activation_{name}": value for name, value in parameters.items()}
    operands = graph.random_input(3, 8), graph.random(5, 8), graph.random(5)
    attributes |= {"activation": activation, "alpha": 0.7, "beta": 2.0, "transB": 1, **MS}
    graph.check(brolly, graph.node("FusedGemm", *operands, **attributes))


@floats
def test_feed_forward_of_a_diffusion_model(brolly, dtype):
    graph = Graph(dtype)
    op, x = graph.node, graph.random_input(2, 5, 16)
    weight, bias, more = graph.random(16, 32, scale=0.3), graph.random(32), graph.random(16)
    gated = op("BiasSplitGelu", op("MatMul", x, weight), bias, **MS)
    fused = op("BiasAdd", gated, more, x, **MS), op("GemmFastGelu", x, weight, bias, **MS)

    def spell_out():
        wide = op("Add", op("MatMul", x, weight), bias)
        values, gates = op("Split", wide, [16, 16], axis=2, outputs=2)
        gated = op("Mul", values, op("Gelu", gates))
        return op("Sum", gated, more, x), op("Gelu", wide, approximate="tanh")

    check(brolly, graph, fused, spell_out)


def group_norm(graph, image, gamma, beta, activation):
    y = graph.node("GroupNormalization", image, gamma, beta, num_groups=4, epsilon=1e-3)
    return graph.node("Mul", y, graph.node("Sigmoid", y)) if activation else y


@floats
@pytest.mark.parametrize("activation", [0, 1])
@pytest.mark.parametrize("channels_last", [0, 1])
def test_group_norm(brolly, dtype, activation, channels_last):
    graph = Graph(dtype)
    x = graph.random_input(2, 8, 3, 8)
    vectors = [graph.random(8).astype(np.float32) for _ in range(2)]
    attributes = {"activation": activation, "channels_last": channels_last, "epsilon": 1e-3}
    y = graph.node("GroupNorm", x, *vectors, groups=4, **attributes, **MS)

    def spell_out():
        if not channels_last:
            return [group_norm(graph, x, *vectors, activation)]
        y = group_norm(graph, graph.node("Transpose", x, perm=TO_NCHW), *vectors, activation)
        return [graph.node("Transpose", y, perm=TO_NHWC)]

    check(brolly, graph, [y], spell_out)


@floats
@pytest.mark.parametrize("skip_shape", [(2, 3, 5, 16), (2, 1, 1, 16), (2, 16)])
def test_residual_block_of_a_diffusion_model(brolly, dtype, skip_shape):
    graph = Graph(dtype)
    op, x, skip = graph.node, graph.random_input(2, 6, 5, 8), graph.random_input(*skip_shape)
    weight, bias, gamma, beta = graph.random(16, 3, 3, 8, scale=0.2), *graph.random(3, 16)
    stencil = {"pads": [1] * 4, "strides": [2, 1]}
    image = op("NhwcConv", x, weight, **stencil, **MS)
    attributes = {"groups": 4, "activation": 1, "epsilon": 1e-3, **MS}
    fused = op("SkipGroupNorm", image, gamma, beta, skip, bias, outputs=2, **attributes)

    def spell_out():
        image = op("Transpose", x, perm=TO_NCHW)
        image = op("Conv", image, weight.transpose(TO_NCHW), bias, **stencil)
        wide = op("Reshape", skip, [2, 1, 1, 16]) if len(skip_shape) == 2 else skip
        total = op("Add", image, op("Transpose", wide, perm=TO_NCHW))
        results = group_norm(graph, total, gamma, beta, 1), total
        return [op("Transpose", result, perm=TO_NHWC) for result in results]

    check(brolly, graph, fused, spell_out)


def test_a_skip_sum_beyond_fp16(brolly):
    graph = Graph(np.float16)
    x, skip = graph.random(2, 1, 3, 5, 8, scale=3000) + np.float16(40000)
    gamma, beta = np.ones(8, np.float32), np.zeros(8, np.float32)
    operands = graph.input(x), gamma, beta, graph.input(skip)
    y = graph.node("SkipGroupNorm", *operands, groups=1, activation=0, **MS)
    total = x.astype(np.float64) + skip
    graph.check(brolly, y, expected=[((total - total.mean()) / total.std()).astype(np.float16)])


def test_nhwc_convolutions_transpose_nothing(brolly):
    def launches(depth):
        graph = Graph()
        y = graph.random_input(1, 4, 4, 16)
        for _ in range(depth):
            y = graph.node("NhwcConv", y, graph.random(16, 1, 1, 16), **MS)
        session = brolly.session(graph.model(y))
        with brolly.counting() as rise:
            brolly.run(session, graph.feeds)
        return rise["launches"]

    assert launches(4) - launches(1) == 3


@floats
@pytest.mark.parametrize(("opset", "axis"), [(11, 1), (11, -1), (13, 0), (13, 1), (13, -1)])
def test_hardmax_marks_the_first_of_equals(brolly, dtype, opset, axis):
    graph = Graph(dtype)
    x = graph.input(np.round(graph.random(3, 4, 5)))
    graph.check(brolly, graph.node("Hardmax", x, axis=axis), opset=opset)
