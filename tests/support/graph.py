"""Small ONNX graphs that carry their own inputs."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from support import reference
from support.compare import assert_close

MICROSOFT_OPERATORS = {
    "EmbedLayerNormalization",
    "FastGelu",
    "GatherBlockQuantized",
    "GroupQueryAttention",
    "MatMulNBits",
    "MoE",
    "MultiHeadAttention",
    "PackedMultiHeadAttention",
    "PagedAttention",
    "QMoE",
    "RotaryEmbedding",
    "SkipSimplifiedLayerNormalization",
}


# brolly leaves ai.onnx.ml to ONNX Runtime. This operator of it keeps the shape of a float32 tensor.
FOREIGN = "Binarizer"
DOMAINS = dict.fromkeys(MICROSOFT_OPERATORS, "com.microsoft") | {FOREIGN: "ai.onnx.ml"}


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """Values are names. Wherever a node takes one, an array makes a constant, and None no input."""

    def __init__(self, dtype=np.float32, seed=0):
        self.dtype = dtype
        self.rng = np.random.default_rng(seed)
        self.feeds = {}
        self.inputs = []
        self.constants = []
        self.nodes = []

    def random(self, *shape, scale=1.0):
        return (scale * self.rng.standard_normal(shape, np.float32)).astype(self.dtype)

    def input(self, array, shape=None, name=None):
        """Unless `shape` says otherwise, every dimension but the last is symbolic."""
        name = name or f"input{len(self.inputs)}"
        if shape is None:
            shape = [*(f"{name}_{axis}" for axis in range(array.ndim - 1)), *array.shape[-1:]]
        self.inputs.append(helper.make_tensor_value_info(name, element_type(array.dtype), shape))
        self.feeds[name] = array
        return name

    def random_input(self, *shape, scale=1.0):
        return self.input(self.random(*shape, scale=scale))

    def constant(self, array):
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def node(self, op_type, *inputs, outputs=None, **attributes):
        """Returns the output, or a list of them for `outputs`, a count or a list of flags."""
        name = f"node{len(self.nodes)}"
        wanted = outputs if isinstance(outputs, list) else [True] * (outputs or 1)
        results = [f"{name}_{index}" if used else "" for index, used in enumerate(wanted)]
        operands = [self._name(value) for value in inputs]
        while operands and not operands[-1]:
            operands.pop()
        domain = attributes.pop("domain", DOMAINS.get(op_type, ""))
        self.nodes.append(
            helper.make_node(op_type, operands, results, name, domain=domain, **attributes)
        )
        return results if outputs else results[0]

    def _name(self, value):
        if value is None:
            return ""
        return value if isinstance(value, str) else self.constant(value)

    def model(self, *outputs, opset=21):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.constants)
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        opsets.append(helper.make_opsetid("ai.onnx.ml", 1))
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def check(self, brolly, *outputs, expected=None, tolerance=None, opset=21, optimised=True):
        """Run on brolly; compare with `expected`, or else with the CPU provider in fp32."""
        model = self.model(*outputs, opset=opset)
        session = brolly.session(model, optimised=optimised)
        if expected is None:
            expected = reference.run(model, self.feeds)
        actual = brolly.run(session, self.feeds)
        for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            assert_close(ours, theirs, tolerance, f"output {index}")
        return session


def set_external_data(tensor, location, offset, length):
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def save_with_weight_file(model, path, location="weights.bin", gap=0):
    """Move the constants to a file, last first and `gap` bytes apart. Returns the file's path."""
    stored = type(model)()
    stored.CopyFrom(model)
    data = bytearray()
    for tensor in reversed(stored.graph.initializer):
        data += bytes(gap)
        offset = len(data)
        data += tensor.raw_data
        set_external_data(tensor, location, offset, len(data) - offset)
    weights = path.parent / location
    weights.parent.mkdir(parents=True, exist_ok=True)
    weights.write_bytes(data)
    path.write_bytes(stored.SerializeToString())
    return weights
