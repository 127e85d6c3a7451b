"""What there is to know of a decoder beyond its inputs, from the files beside it or its graph."""

import filecmp
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from .config_files import Settings
from .errors import BrollyError

if TYPE_CHECKING:
    import onnx

# Beside a converted model, this holds the path of its checkpoint.
ORIGIN_FILE = "converted_from.txt"
_PRODUCTS = ("MatMul", "MatMulNBits")


def find_beside(model: Path, name: str) -> Path:
    """Exports keep a model's companions in its folder or, with an onnx/ folder, one above."""
    above = model.absolute().parent.parent / name
    beside, origin = model.with_name(name), model.with_name(ORIGIN_FILE)
    # A conversion has copies, but an error should name the file that the user can mend.
    if beside.exists() and origin.exists():
        original = Path(os.fsdecode(origin.read_bytes())) / name
        if original.exists() and filecmp.cmp(original, beside, shallow=False):
            return original
    is_nested = model.absolute().parent.name.lower() == "onnx"
    return above if is_nested and not beside.exists() and above.exists() else beside


class ModelFacts:
    def __init__(self, path: Path) -> None:
        self.path = path
        genai = Settings.read(find_beside(path, "genai_config.json"), optional=True)
        self._genai_model = genai.section("model")
        self._genai_search = genai.section("search")
        self._config = Settings.read(find_beside(path, "config.json"), optional=True)

    @functools.cached_property
    def _graph(self) -> "onnx.GraphProto":
        import onnx

        return onnx.load(self.path, format="protobuf", load_external_data=False).graph

    def _attention_nodes(self) -> list["onnx.NodeProto"]:
        return [node for node in self._graph.node if node.op_type == "GroupQueryAttention"]

    def context_length(self) -> int | None:
        if "context_length" in self._genai_model:
            return self._genai_model.count("context_length")
        if "max_position_embeddings" in self._config:
            return self._config.count("max_position_embeddings")
        return None

    def head_size(self) -> int:
        """The builder leaves this dimension of the cache symbolic."""
        decoder, config = self._genai_model.section("decoder"), self._config
        if "head_size" in decoder:
            return decoder.count("head_size")
        if "head_dim" in config:
            return config.count("head_dim")
        if "hidden_size" in config:
            return config.count("hidden_size") // config.count("num_attention_heads")
        raise BrollyError(f"{self.path} needs its genai_config.json or config.json beside it")

    def end_tokens(self) -> list[int]:
        return self._genai_model.token_ids("eos_token_id") + self._config.token_ids("eos_token_id")

    def shares_cache(self) -> bool:
        """Whether past and present can be one buffer."""
        return self._genai_search.flag("past_present_share_buffer") or bool(self._attention_nodes())

    def short_context(self) -> int | None:
        """The length past which Phi changes its rotary tables, which voids what it has cached."""
        family = self._genai_model.text("type", self._config.text("model_type", "phi"))
        if not family.startswith("phi"):
            return None
        from onnx import numpy_helper

        producers = {output: node for node in self._graph.node for output in node.output}
        for node in self._graph.node:
            test = producers.get(node.input[0]) if node.op_type == "If" else None
            limit = producers.get(test.input[1]) if test and test.op_type == "Greater" else None
            if limit and limit.op_type == "Constant":
                return int(numpy_helper.to_array(limit.attribute[0].t).item())
        return None

    def quantises_activations(self) -> bool:
        rounding = ("QuantizeLinear", "DynamicQuantizeLinear")
        return any(node.op_type in rounding for node in self._all_nodes(self._graph))

    def has_low_precision(self) -> bool:
        """Whether the graph has 16-bit floats, or lets a provider round as much."""
        from onnx import TensorProto

        graph = self._graph
        types = {tensor.data_type for tensor in graph.initializer}
        types |= {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        attributes = (a for node in self._all_nodes(graph) for a in node.attribute)
        return bool(types & {TensorProto.FLOAT16, TensorProto.BFLOAT16}) or any(
            a.name == "accuracy_level" and a.i > 1 for a in attributes
        )

    def _all_nodes(self, graph: "onnx.GraphProto") -> Iterator["onnx.NodeProto"]:
        for node in graph.node:
            yield node
            for attribute in node.attribute:
                yield from self._all_nodes(attribute.g)

    def weight_bytes(self) -> int:
        """The weights of the matrix products, all of which each step reads."""
        from onnx.helper import tensor_dtype_to_np_dtype

        nodes = [node for node in self._graph.node if node.op_type in _PRODUCTS]
        used = {name for node in nodes for name in node.input}
        return sum(
            math.prod(tensor.dims) * tensor_dtype_to_np_dtype(tensor.data_type).itemsize
            for tensor in self._graph.initializer
            if tensor.name in used
        )

    def attended_share(self, length: int) -> float:
        """The share of a cache of that length that a step reads, given the layers' windows."""
        windows = [
            next((a.i for a in node.attribute if a.name == "local_window_size"), -1)
            for node in self._attention_nodes()
        ]
        shares = [min(1, window / length) if window > 0 else 1 for window in windows]
        return sum(shares) / len(shares) if shares else 1
