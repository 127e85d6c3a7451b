"""Lays out a decoder's graph as onnxruntime-genai's builder does for GPUs."""

import json
from pathlib import Path

from ..errors import BrollyError
from ..progress import Progress
from .architecture import Architecture, Experts
from .data_file import DataFile
from .delta_net import GENAI_STATE_NAMES, write_delta_net
from .experts import ExpertsWriter
from .graph import Graph, value_info
from .parameters import Parameters
from .rope import Rope
from .weights import EMBEDDING, HEAD, Format, Matrix, Weights


class _Decoder:
    def __init__(self, data: DataFile, shape: Architecture, form: Format, weights: Weights) -> None:
        self.graph = Graph()
        self._data = data
        self._shape = shape
        self._format = form
        self._parameters = Parameters(self.graph, data, weights, form)
        self._experts = ExpertsWriter(self.graph, data, weights, form)
        # As the builder has it, since few programs can read bf16.
        self._logits_dtype = "float32" if form.dtype == "bfloat16" else form.dtype
        # Gemma's residual outgrows fp16, so it and the norms are in fp32.
        self._norm_dtype = "float32" if shape.is_gemma else form.dtype
        self._residual = ""

    def build(self) -> None:
        graph, shape = self.graph, self._shape
        graph.inputs += [
            value_info("input_ids", "int64", ["batch_size", "sequence_length"]),
            value_info("attention_mask", "int64", ["batch_size", "total_sequence_length"]),
        ]
        tokens: int | str = 1 if self._format.prune_head else "sequence_length"
        logits_shape: list[int | str] = ["batch_size", tokens, shape.vocab_size]
        graph.outputs.append(value_info("logits", self._logits_dtype, logits_shape))

        lengths, total = self._lengths()
        tables = self._switched_tables(total) if shape.long_rope else self._tables("", shape.rope)
        window_tables = self._tables("_local", shape.window_rope) if shape.window_rope else tables
        total = graph.cast(total, "int64", "int32")
        embedding = Matrix(EMBEDDING, shape.vocab_size, shape.hidden_size)
        x = self._embed(embedding)
        for layer in range(shape.layers):
            layer_tables = window_tables if shape.is_windowed(layer) else tables
            x = self._layer(x, layer, [lengths, total, *layer_tables])
        self._head(x, embedding if shape.tied else embedding._replace(name=HEAD))

    def _lengths(self) -> tuple[str, str]:
        graph = self.graph
        counts = graph.apply("ReduceSum", "attention_mask", graph.constant([1]), keepdims=0)
        last = graph.apply("Sub", counts, graph.constant([1]))
        total = graph.apply("Gather", graph.apply("Shape", "attention_mask"), graph.constant(1))
        return graph.cast(last, "int64", "int32"), total

    def _tables(self, suffix: str, rope: Rope) -> list[str]:
        head_size = self._shape.head_size
        size = (self._shape.context_length, len(rope.frequencies(head_size)))
        slots = [
            self._data.reserve(name + suffix, self._format.dtype, size)
            for name in ("cos_cache", "sin_cache")
        ]
        self._data.fill(slots, lambda rows: rope.tables(head_size, rows), size[0])
        return [slot.name for slot in slots]

    def _switched_tables(self, total: str) -> list[str]:
        graph, shape, dtype = self.graph, self._shape, self._format.dtype
        assert shape.long_rope is not None
        branches = {}
        for attribute, rope, rows in (
            ("then_branch", shape.long_rope, shape.context_length),
            ("else_branch", shape.rope, shape.short_context),
        ):
            branch = Graph(f"/model/{attribute}")
            for table in rope.tables(shape.head_size, range(rows)):
                branch.outputs.append(value_info(branch.constant(table, dtype), dtype, table.shape))
            branches[attribute] = branch.to_graph()
        is_long = graph.apply("Greater", total, graph.constant(shape.short_context))
        tables = ["cos_cache", "sin_cache"]
        graph.node("If", [is_long], tables, **branches)
        return tables

    def _embed(self, table: Matrix) -> str:
        graph, dtype = self.graph, self._format.dtype
        if self._shape.tied and self._parameters.can_tie(table):
            x = self._parameters.tied_lookup("input_ids", "lm_head", table)
        else:
            x = self._parameters.lookup("input_ids", table)
        x = graph.scale(x, self._shape.embedding_factor, dtype)
        return graph.cast(x, dtype, self._norm_dtype)

    def _norm_weight(self, name: str, size: int) -> str:
        return self._parameters.vector(f"{name}.weight", self._norm_dtype, {f"{name}.weight": size})

    def _norm(self, x: str, name: str, size: int) -> str:
        return self.graph.apply(
            "SimplifiedLayerNormalization",
            x,
            self._norm_weight(name, size),
            epsilon=self._shape.norm_epsilon,
            axis=-1,
            stash_type=1,
        )

    def _add_and_norm(self, x: str, name: str, *, is_last: bool = False) -> str:
        """Adds x to the residual, and returns the normalised sum as an activation."""
        graph, size = self.graph, self._shape.hidden_size
        if self._residual:
            inputs = [self._residual, x, self._norm_weight(name, size)]
            y, self._residual = graph.new_name("normalized"), graph.new_name("residual")
            outputs = [y] if is_last else [y, "", "", self._residual]
            epsilon = self._shape.norm_epsilon
            graph.node("SkipSimplifiedLayerNormalization", inputs, outputs, epsilon=epsilon)
        else:
            y, self._residual = self._norm(x, name, size), x
        return graph.cast(y, self._norm_dtype, self._format.dtype)

    def _widen_and_norm(self, x: str, name: str, size: int) -> str:
        return self._norm(self.graph.cast(x, self._format.dtype, self._norm_dtype), name, size)

    def _layer(self, x: str, layer: int, position_inputs: list[str]) -> str:
        graph, shape, dtype = self.graph, self._shape, self._format.dtype
        name, size = f"model.layers.{layer}", shape.hidden_size
        graph.scope = f"/model/layers.{layer}"
        x = self._add_and_norm(x, f"{name}.input_layernorm")
        if shape.delta_net_of(layer):
            x = write_delta_net(graph, self._parameters, x, layer, shape, dtype)
        else:
            x = self._attention(x, layer, position_inputs)
        if shape.is_gemma:
            x = self._widen_and_norm(x, f"{name}.post_attention_layernorm", size)
            x = self._feed_forward(
                self._add_and_norm(x, f"{name}.pre_feedforward_layernorm"), layer
            )
            return self._widen_and_norm(x, f"{name}.post_feedforward_layernorm", size)
        x = graph.scale(x, shape.residual_factor, dtype)
        x = self._feed_forward(self._add_and_norm(x, f"{name}.post_attention_layernorm"), layer)
        return graph.scale(x, shape.residual_factor, dtype)

    def _norm_heads(self, x: str, name: str, width: int) -> str:
        graph, size = self.graph, self._shape.head_size
        heads = graph.apply("Reshape", x, graph.constant([0, -1, size]))
        heads = self._widen_and_norm(heads, name, size)
        heads = graph.cast(heads, self._norm_dtype, self._format.dtype)
        return graph.apply("Reshape", heads, graph.constant([0, -1, width]))

    def _project_qkv(self, x: str, name: str) -> list[str]:
        """Q, K and V, or all three as the first. Then the gate, if there is one."""
        shape = self._shape
        q_width, kv_width = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
        widths = {f"{name}.q_proj": q_width, f"{name}.k_proj": kv_width, f"{name}.v_proj": kv_width}
        widths |= {f"{name}.gate_proj": q_width} if shape.attention_gate else {}
        name_of_all, size = f"{name}.qkv_proj", shape.hidden_size
        qkv = self._parameters.linear(x, name_of_all, widths, size, shape.qkv_bias)
        if not (shape.qk_norm or shape.attention_gate):
            return [qkv, "", ""]
        q, k, *others = self.graph.split(qkv, list(widths.values()))
        if shape.qk_norm:
            q = self._norm_heads(q, f"{name}.q_norm", q_width)
            k = self._norm_heads(k, f"{name}.k_norm", kv_width)
        return [q, k, *others]

    def _cache(self, prefix: str, layer: int, length: str) -> tuple[list[str], list[int | str]]:
        names = [f"{prefix}.{layer}.key", f"{prefix}.{layer}.value"]
        return names, ["batch_size", self._shape.kv_heads, length, self._shape.head_size]

    def _attention(self, x: str, layer: int, position_inputs: list[str]) -> str:
        graph, shape, dtype = self.graph, self._shape, self._format.dtype
        name = f"model.layers.{layer}.self_attn"
        past, past_shape = self._cache("past_key_values", layer, "past_sequence_length")
        present, present_shape = self._cache("present", layer, "total_sequence_length")
        graph.inputs += [value_info(cache, dtype, past_shape) for cache in past]
        graph.outputs += [value_info(cache, dtype, present_shape) for cache in present]
        q, k, v, *gate = self._project_qkv(x, name)
        inputs = [q, k, v, *past, *position_inputs]
        if shape.sinks:
            sinks = f"{name}.sinks"
            inputs += ["", "", self._parameters.vector(sinks, dtype, {sinks: shape.heads})]
        attended = graph.new_name("attended")
        graph.node(
            "GroupQueryAttention",
            inputs,
            [attended, *present],
            num_heads=shape.heads,
            kv_num_heads=shape.kv_heads,
            scale=shape.attention_scale or shape.head_size**-0.5,
            local_window_size=shape.window if shape.is_windowed(layer) else -1,
            softcap=0.0,
            do_rotary=1,
            rotary_interleaved=0,
        )
        if gate:
            attended = graph.apply("Mul", attended, graph.apply("Sigmoid", *gate))
        name, width = f"{name}.o_proj", shape.heads * shape.head_size
        widths = {name: shape.hidden_size}
        return self._parameters.linear(attended, name, widths, width, shape.output_bias)

    def _feed_forward(self, x: str, layer: int) -> str:
        name = f"model.layers.{layer}.mlp"
        if experts := self._shape.experts_of(layer):
            return self._mixture(x, name, experts)
        return self._mlp(x, name, self._shape.intermediate_size)

    def _mixture(self, x: str, name: str, experts: Experts) -> str:
        graph, hidden = self.graph, self._shape.hidden_size

        def score(part: str, count: int, bias: bool) -> str:
            part = f"{name}.{part}"
            return self._parameters.unquantized().linear(x, part, {part: count}, hidden, bias)

        scores = score("router", experts.count, experts.bias)
        scores = graph.apply("Reshape", scores, graph.constant([-1, experts.count]))
        mixed = self._experts.mix(x, scores, f"{name}.experts", experts, hidden)
        if not experts.shared_width:
            return mixed
        shared = self._mlp(x, f"{name}.shared_expert", experts.shared_width)
        gate = graph.apply("Sigmoid", score("shared_expert_gate", 1, bias=False))
        return graph.apply("Add", mixed, graph.apply("Mul", shared, gate))

    def _mlp(self, x: str, mlp_name: str, wide: int) -> str:
        graph, hidden = self.graph, self._shape.hidden_size

        def project(x: str, part: str, rows: int, columns: int) -> str:
            name = f"{mlp_name}.{part}_proj"
            return self._parameters.linear(x, name, {name: rows}, columns, self._shape.mlp_bias)

        gate, up = project(x, "gate", wide, hidden), project(x, "up", wide, hidden)
        if self._shape.is_gemma:
            gate = graph.apply("Gelu", gate, approximate="tanh")
        else:
            gate = graph.apply("Mul", gate, graph.apply("Sigmoid", gate))
        return project(graph.apply("Mul", gate, up), "down", hidden, wide)

    def _head(self, x: str, matrix: Matrix) -> None:
        graph = self.graph
        graph.scope = "/lm_head"
        x = self._add_and_norm(x, "model.norm", is_last=True)
        if self._format.prune_head:
            last = graph.apply("Gather", x, graph.constant(-1), axis=1)
            x = graph.apply("Unsqueeze", last, graph.constant([1]))
        dtype, factor = self._format.dtype, self._shape.logit_factor
        x = self._parameters.product(x, "lm_head", [matrix])
        if cap := self._shape.logit_cap:
            x, factor = graph.apply("Tanh", graph.scale(x, factor / cap, dtype)), cap
        graph.rename(graph.cast(graph.scale(x, factor, dtype), dtype, self._logits_dtype), "logits")


def _genai_config(shape: Architecture, filename: str) -> dict[str, object]:
    ends = shape.end_tokens
    tokens = {"eos_token_id": ends, "pad_token_id": ends[0]} if ends else {}
    return {
        "model": {
            # genai refuses a family that it does not know.
            "type": "decoder" if shape.experts or shape.delta_net else shape.family,
            "vocab_size": shape.vocab_size,
            "context_length": shape.context_length,
            **tokens,
            "decoder": {
                "filename": filename,
                "hidden_size": shape.hidden_size,
                "head_size": shape.head_size,
                "num_attention_heads": shape.heads,
                "num_key_value_heads": shape.kv_heads,
                "num_hidden_layers": shape.layers,
                **(GENAI_STATE_NAMES if shape.delta_net else {}),
            },
        },
        "search": {"max_length": shape.context_length, "past_present_share_buffer": True},
    }


def write_decoder(
    folder: Path, shape: Architecture, form: Format, weights: Weights, progress: Progress | None
) -> Path:
    path = folder / "model.onnx"
    data = DataFile(folder / "model.onnx.data")
    decoder = _Decoder(data, shape, form, weights)
    decoder.build()
    decoder.graph.check_supported()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # model.onnx goes first and comes back last, so it never points at unfinished data.
        path.unlink(missing_ok=True)
        data.write(progress)
        config = json.dumps(_genai_config(shape, path.name), indent=2)
        (folder / "genai_config.json").write_text(config + "\n", encoding="utf-8")
        path.write_bytes(decoder.graph.to_model(data.initializers()).SerializeToString())
    except OSError as error:
        raise BrollyError(f"cannot write the model to {folder}: {error.strerror}") from error
    return path
