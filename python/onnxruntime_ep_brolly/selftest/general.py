"""The primitives that encoders and models of images and sound add, each as a small model."""

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper, numpy_helper

from ..writer.graph import value_info
from .model import Build, Model


def _movement(m: Model) -> list[str]:
    x, c = m.input(5, 1, 19), m.constant
    return [
        m.apply("Slice", x, c([17]), c([2]), c([2]), c([-3])),
        m.apply("Expand", x, c([5, 3, 19])),
        m.apply("Tile", x, c([1, 2, 3])),
        m.apply("Concat", x, m.input(5, 4, 19), axis=1),
        m.apply("Pad", x, c([1, 0, 2, 0, 0, 3]), mode="reflect"),
        m.apply("Trilu", m.input(9, 11), upper=0),
        m.to_float(m.apply("Range", c(3), m.feed(np.array(90)), c(4))),
    ]


def _indexing(m: Model) -> list[str]:
    x, places = m.input(3, 40), m.integers([[7, 39, 7, 0]] * 3)
    return [
        m.apply("GatherElements", x, places, axis=1),
        m.apply("ScatterElements", x, places, m.input(3, 4), axis=1, reduction="add"),
    ]


def _lines(m: Model) -> list[str]:
    x = m.input(3, 5, 301)
    m.node("TopK", [x, m.constant([9])], ["largest", "places"])
    return [
        m.apply("Softmax", x, axis=1),
        m.apply("LayerNormalization", x, m.weight(301), m.weight(301)),
        m.apply("CumSum", x, m.constant(2)),
        m.to_float(m.apply("ArgMax", x, axis=2)),
        "largest",
    ]


def _compaction(m: Model) -> list[str]:
    corners = np.abs(m.normal(1, 30, 4)).astype(np.float32)
    scores = m.to_float32(m.input(1, 2, 30))
    limits = [m.constant([10]), m.constant(np.array([0.3]), "float32")]
    found = [
        m.apply("NonZero", m.apply("Relu", m.input(7, 13))),
        m.apply("Unique", m.integers([5, 3, 5, 9, 3, 1])),
        m.apply("Unique", m.integers([[5, 3], [1, 9], [5, 3]]), axis=0),
        m.apply("NonMaxSuppression", m.feed(corners), scores, *limits),
    ]
    return [m.to_float(value) for value in found]


def _matmul(m: Model) -> list[str]:
    tiled = m.apply("MatMul", m.input(2, 70, 96), m.input(2, 96, 50))
    return [tiled, m.apply("MatMul", m.input(1, 300), m.input(300, 24))]


def _masked_attention(m: Model) -> list[str]:
    inputs = [*(m.input(2, 37, 128) for _ in range(3)), "", "", m.input(2, 1, 37, 37)]
    return [m.apply("MultiHeadAttention", *inputs, num_heads=2)]


def _regrouped_attention(m: Model) -> list[str]:
    """As DeBERTa spells it, with the heads in the batch and a mask that has no axis for them."""
    query, key, value = (m.feed(m.normal(6, 9, 16) / 2, ["heads", 9, 16]) for _ in range(3))
    scores = m.apply("MatMul", query, m.apply("Transpose", key, perm=[0, 2, 1]))
    scores = m.apply("Reshape", scores, m.constant([-1, 3, 9, 9]))
    scores = m.apply("Add", scores, m.feed(m.normal(2, 1, 9, 9), ["batch", 1, 9, 9]))
    weights = m.apply("Reshape", m.apply("Softmax", scores), m.constant([-1, 9, 9]))
    return [m.apply("MatMul", weights, value)]


def _quantisation(m: Model) -> list[str]:
    grid = [m.constant(0.125, m.dtype), m.constant(3, "int8")]
    return [m.apply("DequantizeLinear", m.apply("QuantizeLinear", m.input(3, 70), *grid), *grid)]


def _integer_product(m: Model) -> list[str]:
    x = m.feed(m.codes(0, 256, 40, 96).astype(np.uint8))
    weight = m.constant(m.codes(-30, 30, 96, 24), "int8")
    sums = m.apply("MatMulInteger", x, weight, m.constant(128, "uint8"))
    image = m.to_float32(m.input(1, 16, 7, 9))
    m.node("DynamicQuantizeLinear", [image], ["codes", "scale", "zero"])
    filters = m.constant(m.codes(0, 8, 8, 16, 3, 3), "uint8")
    convolved = m.apply("ConvInteger", "codes", filters, "zero", pads=[1] * 4)
    return [m.to_float(sums), m.to_float(convolved)]


def _convolution(m: Model) -> list[str]:
    x = m.input(1, 16, 9, 11)
    return [
        m.apply("Conv", x, m.weight(24, 16, 3, 3), m.weight(24), pads=[1] * 4),
        m.apply("Conv", x, m.weight(16, 1, 3, 3), group=16, strides=[2, 2]),
        m.apply("ConvTranspose", x, m.weight(16, 8, 3, 3), strides=[2, 2]),
    ]


def _pools(m: Model) -> list[str]:
    x = m.input(1, 8, 9, 11)
    m.node("MaxPool", [x], ["largest", "places"], kernel_shape=[2, 3])
    average = m.apply("AveragePool", x, kernel_shape=[3, 3], strides=[2, 2])
    return [average, "largest", m.to_float("places")]


def _image_layouts(m: Model) -> list[str]:
    x = m.apply("Conv", m.input(1, 8, 6, 5), m.weight(16, 8, 1, 1))
    rows = m.apply("Reshape", x, m.constant([1, 16, 30]))
    columns = m.input(1, 8, 12)
    return [
        m.apply("DepthToSpace", x, blocksize=2),
        m.apply("InstanceNormalization", x, m.weight(16), m.weight(16)),
        m.apply("Transpose", rows, perm=[0, 2, 1]),
        m.to_float(
            m.apply("Col2Im", m.to_float32(columns), m.constant([4, 5]), m.constant([2, 2]))
        ),
    ]


def _sampling(m: Model) -> list[str]:
    x = m.input(1, 4, 7, 9)
    regions = m.feed(np.array([[1, 1, 6, 5], [0, 2, 8, 6]], m.dtype))
    return [
        m.apply("Resize", x, "", "", m.constant([1, 4, 12, 5]), mode="linear"),
        m.apply("GridSample", x, m.input(1, 5, 6, 2)),
        m.apply("RoiAlign", x, regions, m.integers([0, 0]), output_height=2, output_width=3),
    ]


def _deformable(m: Model) -> list[str]:
    return [m.apply("DeformConv", m.input(1, 4, 7, 9), m.weight(3, 4, 2, 2), m.input(1, 8, 6, 8))]


def _recurrence(m: Model) -> list[str]:
    weights = [m.constant(m.normal(1, 4 * 24, size) / 4, m.dtype) for size in (10, 24)]
    return [m.apply("LSTM", m.input(5, 2, 10), *weights, hidden_size=24)]


def _audio(m: Model) -> list[str]:
    sound = m.to_float32(m.input(1, 150, 1))
    sizes = [m.feed(np.array(size)) for size in (6, 64, 8000)]
    band = [m.constant(hertz, "float32") for hertz in (0, 4000)]
    results = [
        m.apply("DFT", sound),
        m.apply("STFT", sound, m.constant(20), "", m.constant(64)),
        m.apply("MelWeightMatrix", *sizes, *band),
    ]
    return [m.to_float(value) for value in results]


def _random(m: Model) -> list[str]:
    """Providers draw different numbers, so these are rounded to what is all but certain."""
    uniform = m.apply("RandomUniformLike", m.to_float32(m.input(3000)), low=3.0, high=9.0)
    extremes = [m.apply(f"Reduce{kind}", uniform) for kind in ("Min", "Mean", "Max")]
    favourite = m.feed(np.array([[0, 0, 50, 0]], np.float32))
    drawn = m.apply("Multinomial", favourite, sample_size=5)
    return [m.to_float(value) for value in (*(m.apply("Round", e) for e in extremes), drawn)]


def _control_flow(m: Model) -> list[str]:
    x = m.input(4, 9)

    def described(*names: str) -> list[ValueInfoProto]:
        return [value_info(name, m.dtype, None) for name in names]

    def branch(name: str) -> GraphProto:
        """It reads nothing of the enclosing graph, which would need ONNX Runtime 1.27."""
        value = numpy_helper.from_array(m.normal(4, 9))
        node = helper.make_node("Constant", [], [name], value=value)
        return helper.make_graph([node], name, [], described(name))

    total = helper.make_node("Add", ["before", "row"], ["after"])
    body = helper.make_graph([total], "sum", described("before", "row"), described("after"))
    rows = m.apply("SplitToSequence", x)
    return [
        m.apply("If", m.feed(np.array(True)), then_branch=branch("yes"), else_branch=branch("no")),
        m.apply("Scan", m.input(9), x, body=body, num_scan_inputs=1),
        m.apply("ConcatFromSequence", rows, axis=1),
    ]


BUILDS: dict[str, Build] = {
    "movement": _movement,
    "indexing": _indexing,
    "lines": _lines,
    "compaction": _compaction,
    "matmul.float": _matmul,
    "matmul.integer": _integer_product,
    "attention.masked": _masked_attention,
    "attention.regrouped": _regrouped_attention,
    "quantisation": _quantisation,
    "image.convolution": _convolution,
    "image.pools": _pools,
    "image.layouts": _image_layouts,
    "image.sampling": _sampling,
    "image.deformable": _deformable,
    "recurrence": _recurrence,
    "audio": _audio,
    "random": _random,
    "control": _control_flow,
}
