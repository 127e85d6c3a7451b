"""Builds an ONNX graph one node at a time, naming the values between the nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_core

from ..errors import OldRuntimeError
from ..registration import ort_version
from .weights import Array

_MICROSOFT_OPERATORS = frozenset(
    {
        "CausalConvWithState",
        "GatedDeltaNet",
        "GatedRMSNorm",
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
)


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def value_info(name: str, dtype: str, shape: Sequence[int | str] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


def _fits(node: onnx.NodeProto, schema: Any) -> bool:
    """Whether ONNX Runtime's schema, if there is one, admits the node's inputs and attributes."""
    # Earlier schemas of this one have the same inputs, but take them in fewer forms and types.
    if node.op_type == "GatedDeltaNet" and ort_version() < (1, 32):
        return False
    return (
        schema is not None
        and len(node.input) <= schema.max_input
        and all(attribute.name in schema.attributes for attribute in node.attribute)
    )


class Graph:
    def __init__(self, scope: str = "/model") -> None:
        # Prefixes the names of new nodes.
        self.scope = scope
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []

    def new_name(self, kind: str) -> str:
        """A name that is unique for each kind until the next node is added."""
        return f"{self.scope}/{kind}_{len(self._nodes)}"

    def node(
        self, operator: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any
    ) -> None:
        domain = "com.microsoft" if operator in _MICROSOFT_OPERATORS else ""
        name = self.new_name(operator)
        self._nodes.append(
            helper.make_node(operator, inputs, outputs, name, domain=domain, **attributes)
        )

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Adds a node that has one output, and returns the name of that."""
        output = self.new_name(operator) + "/output"
        self.node(operator, inputs, [output], **attributes)
        return output

    def constant(self, value: Array | Sequence[int] | float, dtype: str = "int64") -> str:
        return self.apply("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def split(self, value: str, widths: Sequence[int]) -> list[str]:
        """Along the last axis."""
        parts = [self.new_name(f"part{index}") for index in range(len(widths))]
        self.node("Split", [value, self.constant(widths)], parts, axis=-1)
        return parts

    def scale(self, value: str, factor: float, dtype: str) -> str:
        return value if factor == 1 else self.apply("Mul", value, self.constant(factor, dtype))

    def rename(self, value: str, name: str) -> None:
        """For the result of the last node."""
        assert self._nodes[-1].output[0] == value
        self._nodes[-1].output[0] = name

    def cast(self, value: str, source: str, target: str) -> str:
        return value if source == target else self.apply("Cast", value, to=element_type(target))

    def check_supported(self) -> None:
        """ONNX Runtime refuses what its schemas lack before any provider sees it."""
        known = {
            schema.name: schema
            for schema in ort_core.get_all_operator_schema()
            if schema.domain == "com.microsoft"
        }
        for node in self._nodes:
            if node.domain and not _fits(node, known.get(node.op_type)):
                raise OldRuntimeError(
                    f"this model needs a newer {node.op_type} than ONNX Runtime {ort.__version__} "
                    "has; upgrade that to 1.32 or later"
                )

    def to_graph(self, initializers: Sequence[onnx.TensorProto] = ()) -> onnx.GraphProto:
        return helper.make_graph(self._nodes, "graph", self.inputs, self.outputs, initializers)

    def to_model(self, initializers: Sequence[onnx.TensorProto] = ()) -> onnx.ModelProto:
        return helper.make_model(
            self.to_graph(initializers),
            opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
            ir_version=10,
            producer_name="brolly",
        )
