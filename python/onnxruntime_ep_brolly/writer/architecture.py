"""What a decoder looks like, whichever family it is of."""

from dataclasses import dataclass, field

from .rope import Rope
from .weights import Format


@dataclass(frozen=True, kw_only=True)
class Experts:
    """A mixture in place of the MLP. Each token goes through `chosen` of `count` experts."""

    count: int
    chosen: int
    width: int
    # Whether the router's probabilities for the chosen ones are scaled to sum to 1.
    normalize: bool = True
    # Of the router and of both products.
    bias: bool = False
    # The activation is gate * sigmoid(alpha * gate) * (up + beta), after clamping both to `limit`.
    alpha: float = 1.0
    beta: float = 0.0
    limit: float | None = None
    # Of an MLP that every token also goes through, behind a gate of its own.
    shared_width: int = 0
    # These keep a plain MLP.
    dense_layers: tuple[int, ...] = ()
    # The checkpoint holds the experts in MXFP4, and they stay so in every format.
    mxfp4: bool = False


@dataclass(frozen=True, kw_only=True)
class DeltaNet:
    """Linear attention in some layers: a short causal convolution, then the gated delta rule."""

    layers: tuple[int, ...]
    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    taps: int

    @property
    def value_width(self) -> int:
        return self.value_heads * self.value_size

    @property
    def qkv_width(self) -> int:
        return 2 * self.key_heads * self.key_size + self.value_width


@dataclass(frozen=True, kw_only=True)
class Architecture:
    # The `model_type` of config.json, or of its text model.
    family: str = "llama"
    layers: int
    hidden_size: int
    # 0 if every layer has experts.
    intermediate_size: int = 0
    heads: int
    kv_heads: int
    head_size: int
    vocab_size: int
    context_length: int
    # The head doubles as the embedding table.
    tied: bool = False
    norm_epsilon: float = 1e-5
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    qk_norm: bool = False
    # Multiplies attention's scores. The default is 1 / sqrt(head_size).
    attention_scale: float | None = None
    # Each head has a learnt score that takes part in the softmax, and attends to nothing.
    sinks: bool = False
    # Attention's result is multiplied by the sigmoid of a fourth projection.
    attention_gate: bool = False
    rope: Rope = field(default_factory=Rope)
    # Phi changes to `long_rope` once the sequence is longer than `short_context`.
    long_rope: Rope | None = None
    short_context: int = 0
    # Layers see `window` tokens and use `window_rope`, except for the `global_layers`.
    window: int = 0
    window_rope: Rope | None = None
    global_layers: tuple[int, ...] = ()
    experts: Experts | None = None
    delta_net: DeltaNet | None = None
    # These multiply the embedding, whatever is added to the residual, and the logits.
    embedding_factor: float = 1.0
    residual_factor: float = 1.0
    logit_factor: float = 1.0
    # Logits become cap * tanh(logits / cap).
    logit_cap: float | None = None
    end_tokens: tuple[int, ...] = ()

    @property
    def is_gemma(self) -> bool:
        return self.family.startswith("gemma")

    def is_windowed(self, layer: int) -> bool:
        return self.window > 0 and layer not in self.global_layers

    def experts_of(self, layer: int) -> Experts | None:
        return self.experts if self.experts and layer not in self.experts.dense_layers else None

    def delta_net_of(self, layer: int) -> DeltaNet | None:
        return self.delta_net if self.delta_net and layer in self.delta_net.layers else None

    def weight_bytes(self, form: Format, *, on_gpu: bool) -> int:
        """Of the large matrices, which are nearly all of a model, once brolly has loaded them."""
        mxfp4_bytes = (0.5 if on_gpu and form.dtype != "float32" else 1) + 1 / 32
        # Each term counts rows of `hidden_size` values.
        total = self.vocab_size * (form.bytes_per_weight + (0 if self.tied else form.dtype_bytes))
        for layer in range(self.layers):
            if net := self.delta_net_of(layer):
                rows = net.qkv_width + 2 * net.value_width
            else:
                rows = ((2 + self.attention_gate) * self.heads + 2 * self.kv_heads) * self.head_size
            if experts := self.experts_of(layer):
                each = mxfp4_bytes if experts.mxfp4 else form.bytes_per_weight
                total += 3 * experts.count * experts.width * each
            rows += 3 * (experts.shared_width if experts else self.intermediate_size)
            total += rows * form.bytes_per_weight
        return int(total * self.hidden_size)
