"""What there is to know of a decoder beyond its inputs, from the files beside it or its graph."""

import functools
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .config_files import Settings
from .errors import BrollyError
from .graph_walk import all_nodes

if TYPE_CHECKING:
    import numpy as np
    import onnx

# Beside a converted model, this holds the path of its checkpoint.
ORIGIN_FILE = "converted_from.txt"
LOGITS_TO_KEEP = "num_logits_to_keep"
_PAST = re.compile(r"^past(_key_values)?(?=[._])")
_PRODUCTS = ("MatMul", "MatMulNBits")
_MIXTURES = ("MoE", "QMoE")


@dataclass(frozen=True)
class CacheTensor:
    """Keys or values, [batch, heads, length, head size], or a state, whose size is fixed."""

    past: str
    present: str
    # Without the batch and the length.
    sizes: tuple[int, ...]
    dtype: "np.dtype[Any]"
    is_state: bool

    def shape(self, batch: int, length: int) -> tuple[int, ...]:
        return (
            (batch, *self.sizes) if self.is_state else (batch, self.sizes[0], length, self.sizes[1])
        )

    def row_bytes(self, length: int) -> int:
        return math.prod(self.shape(1, length)) * self.dtype.itemsize


def _tensor_bytes(tensor: "onnx.TensorProto") -> int:
    from onnx import TensorProto, helper

    if tensor.data_type not in helper.get_all_tensor_dtypes():
        return 0  # ONNX Runtime says what is wrong with it
    if tensor.data_type in (TensorProto.INT4, TensorProto.UINT4):
        return math.prod(tensor.dims) // 2
    return math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def load_model(path: Path) -> "onnx.ModelProto":
    """Without the weights that lie in other files."""
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise BrollyError(f"cannot load {path}: it is not a whole ONNX file") from error


def read_origin(folder: Path) -> Path | None:
    """The checkpoint from which the model in that folder was converted, if it was."""
    try:
        return Path(os.fsdecode((folder / ORIGIN_FILE).read_bytes()))
    except OSError:
        return None


def find_beside(model: Path, name: str) -> Path:
    """A companion is in its model's folder, above an onnx/ folder, or with the checkpoint."""
    beside = model.parent / name
    if beside.exists():
        return beside
    if origin := read_origin(model.parent):
        return origin / name
    folder = model.absolute().parent
    above = folder.parent / name
    return above if folder.name.lower() == "onnx" and above.exists() else beside


class ModelFacts:
    def __init__(self, path: Path) -> None:
        self.path = path
        genai = Settings.read(find_beside(path, "genai_config.json"), optional=True)
        self._genai_model = genai.section("model")
        self._genai_search = genai.section("search")
        self._config = Settings.read(find_beside(path, "config.json"), optional=True)

    @functools.cached_property
    def graph(self) -> "onnx.GraphProto":
        return load_model(self.path).graph

    def is_decoder(self) -> bool:
        """Whether it takes tokens and a cache, and nothing else, and gives logits."""
        graph = self.graph
        names = {value.name for value in graph.input} - {t.name for t in graph.initializer}
        cache = {name for name in names if _PAST.match(name)}
        others = names - cache - {"position_ids", LOGITS_TO_KEEP}
        has_logits = any(value.name == "logits" for value in graph.output)
        return bool(cache) and has_logits and others == {"input_ids", "attention_mask"}

    def cache_tensor(
        self, name: str, shape: Sequence[object], dtype: "np.dtype[Any]"
    ) -> CacheTensor | None:
        """What an input of that name and shape is, if it is a part of the cache."""
        if not _PAST.match(name):
            return None
        present = _PAST.sub("present", name)
        sizes = tuple(size for size in shape[1:] if isinstance(size, int))
        if sizes and len(sizes) == len(shape) - 1 and not name.endswith(("key", "value")):
            return CacheTensor(name, present, sizes, dtype, is_state=True)
        if len(shape) != 4 or not isinstance(shape[1], int):
            return None
        head_size = shape[3] if isinstance(shape[3], int) else self.head_size()
        return CacheTensor(name, present, (shape[1], head_size), dtype, is_state=False)

    def cache_bytes(self, length: int) -> int:
        """For one sequence."""
        from onnx.helper import get_all_tensor_dtypes, tensor_dtype_to_np_dtype

        total = 0
        for value in self.graph.input:
            if (kind := value.type.tensor_type).elem_type in get_all_tensor_dtypes():
                shape = [dim.dim_value or None for dim in kind.shape.dim]
                tensor = self.cache_tensor(
                    value.name, shape, tensor_dtype_to_np_dtype(kind.elem_type)
                )
                total += tensor.row_bytes(length) if tensor else 0
        return total

    def _attention_nodes(self) -> list["onnx.NodeProto"]:
        return [node for node in self.graph.node if node.op_type == "GroupQueryAttention"]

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

    def family(self) -> str:
        return self._config.text("model_type", self._genai_model.text("type", ""))

    def end_tokens(self) -> list[int]:
        configs = (self._genai_model, self._config, self._config.section("text_config"))
        return [token for config in configs for token in config.token_ids("eos_token_id")]

    def generation_config(self) -> Settings:
        """generation_config.json, or else its fields in genai_config.json or config.json."""
        path = find_beside(self.path, "generation_config.json")
        if path.exists():
            return Settings.read(path)
        if "do_sample" not in self._genai_search:
            return self._config
        # To genai max_length is the cache's size, and a top-k of 1 is how it spells greedy.
        is_greedy = self._genai_search.unchecked("top_k") == 1
        greedy = {"do_sample": False, "top_k": None} if is_greedy else {}
        return self._genai_search.with_changes({"max_length": None, **greedy})

    def shares_cache(self) -> bool:
        """Whether past and present can be one buffer."""
        return self._genai_search.flag("past_present_share_buffer") or bool(self._attention_nodes())

    def short_context(self) -> int | None:
        """The length past which Phi changes its rotary tables, which voids what it has cached."""
        if not (self.family() or "phi").startswith("phi"):
            return None
        from onnx import numpy_helper

        producers = {output: node for node in self.graph.node for output in node.output}
        for node in self.graph.node:
            test = producers.get(node.input[0]) if node.op_type == "If" else None
            limit = producers.get(test.input[1]) if test and test.op_type == "Greater" else None
            if limit and limit.op_type == "Constant":
                return int(numpy_helper.to_array(limit.attribute[0].t).item())
        return None

    def quantises_activations(self) -> bool:
        rounding = ("QuantizeLinear", "DynamicQuantizeLinear")
        return any(node.op_type in rounding for node in all_nodes(self.graph))

    def has_low_precision(self) -> bool:
        """Whether the graph has 16-bit floats, or lets a provider round as much."""
        from onnx import TensorProto

        graph = self.graph
        types = {tensor.data_type for tensor in graph.initializer}
        types |= {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        attributes = (a for node in all_nodes(graph) for a in node.attribute)
        return bool(types & {TensorProto.FLOAT16, TensorProto.BFLOAT16}) or any(
            a.name == "accuracy_level" and a.i > 1 for a in attributes
        )

    def loaded_bytes(self, *, on_gpu: bool, halves_float32: bool = False) -> int:
        """Of all the weights in brolly, which widens 2 bits, and FP4 but for 16 bits on a GPU."""
        from onnx import TensorProto

        inputs = {value.type.tensor_type.elem_type for value in self.graph.input}
        is_narrow = halves_float32 or inputs & {TensorProto.FLOAT16, TensorProto.BFLOAT16}
        keeps_fp4 = on_gpu and is_narrow
        widened = set()
        for node in self.graph.node:
            if node.op_type in ("MatMulNBits", "QMoE"):
                values = {a.name: a.s or a.i for a in node.attribute}
                has_two_bits = 2 in (values.get("bits"), values.get("expert_weight_bits"))
                if has_two_bits or (
                    values.get("quant_type") in (b"fp4", b"nvfp4") and not keeps_fp4
                ):
                    widened |= set(node.input[2:6:3] if node.op_type == "QMoE" else node.input[1:2])
        total = 0
        for tensor in self.graph.initializer:
            size = _tensor_bytes(tensor) * (2 if tensor.name in widened else 1)
            total += size // 2 if halves_float32 and tensor.data_type == TensorProto.FLOAT else size
        return total

    def weight_bytes(self, batch: int = 1) -> int:
        """The weights of the matrix products that a step reads, if routing is uniform."""
        stored = {tensor.name: tensor for tensor in self.graph.initializer}
        shares: dict[str, float] = {}
        for node in self.graph.node:
            weights = [name for name in node.input if name in stored]
            if node.op_type in _PRODUCTS:
                shares |= dict.fromkeys(weights, 1.0)
            elif node.op_type in _MIXTURES and weights:
                chosen = next((a.i for a in node.attribute if a.name == "k"), 1)
                unused = (1 - chosen / stored[weights[0]].dims[0]) ** batch
                shares |= dict.fromkeys(weights, 1 - unused)
        return round(sum(_tensor_bytes(stored[name]) * share for name, share in shares.items()))

    def attended_share(self, length: int) -> float:
        """The share of a cache of that length that a step reads, given the layers' windows."""
        windows = [
            next((a.i for a in node.attribute if a.name == "local_window_size"), -1)
            for node in self._attention_nodes()
        ]
        shares = [min(1, window / length) if window > 0 else 1 for window in windows]
        return sum(shares) / len(shares) if shares else 1
