"""What a decoder looks like: from a checkpoint's config.json, or by the name of a known shape."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..config_files import Settings

CONVERTIBLE_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
MAX_LAYERS = 1024
MAX_HEAD_SIZE = 1024
# The rotary tables have a row for each position, so longer contexts are cut to this.
MAX_CONTEXT_LENGTH = 1 << 20


@dataclass(frozen=True)
class Rope:
    """Rotary position frequencies."""

    theta: float = 10000.0
    # Positions are divided by this.
    factor: float = 1.0
    # Llama 3 applies `factor` in full only to waves longer than the second of these lengths, and
    # not at all to those shorter than the first.
    wavelengths: tuple[float, float] | None = None
    # The share of a head's channels that rotate.
    share: float = 1.0

    def frequencies(self, head_size: int) -> NDArray[np.float32]:
        width = int(head_size * self.share)
        plain = self.theta ** (-np.arange(0, width, 2) / width)
        kept = np.zeros_like(plain)
        if self.wavelengths:
            short, long = self.wavelengths
            kept = np.clip((plain / (2 * np.pi) - 1 / long) / (1 / short - 1 / long), 0, 1)
        return np.asarray(plain * (kept + (1 - kept) / self.factor), np.float32)


@dataclass(frozen=True, kw_only=True)
class Architecture:
    # The `model_type` of config.json.
    family: str = "llama"
    layers: int
    hidden_size: int
    intermediate_size: int
    heads: int
    kv_heads: int
    head_size: int
    vocab_size: int
    context_length: int
    # The head doubles as the embedding table.
    tied: bool = False
    norm_epsilon: float = 1e-5
    qkv_bias: bool = False
    qk_norm: bool = False
    rope: Rope = Rope()
    # Phi changes to `long_rope` once the sequence is longer than `short_context`.
    long_rope: Rope | None = None
    short_context: int = 0
    # Layers see `window` tokens and use `window_rope`, except for every `global_period`-th.
    window: int = 0
    window_rope: Rope | None = None
    global_period: int = 0
    end_tokens: tuple[int, ...] = ()

    @property
    def is_gemma(self) -> bool:
        return self.family.startswith("gemma")

    def is_windowed(self, layer: int) -> bool:
        is_global = self.global_period > 0 and (layer + 1) % self.global_period == 0
        return self.window > 0 and not is_global


SHAPES = {
    "llama-3.1-8b": Architecture(
        layers=32,
        hidden_size=4096,
        intermediate_size=14336,
        heads=32,
        kv_heads=8,
        head_size=128,
        vocab_size=128256,
        context_length=131072,
        rope=Rope(500000.0, factor=8.0, wavelengths=(2048.0, 8192.0)),
    ),
    "llama-3.2-3b": Architecture(
        layers=28,
        hidden_size=3072,
        intermediate_size=8192,
        heads=24,
        kv_heads=8,
        head_size=128,
        vocab_size=128256,
        context_length=131072,
        tied=True,
        rope=Rope(500000.0, factor=32.0, wavelengths=(2048.0, 8192.0)),
    ),
    "llama-3.2-1b": Architecture(
        layers=16,
        hidden_size=2048,
        intermediate_size=8192,
        heads=32,
        kv_heads=8,
        head_size=64,
        vocab_size=128256,
        context_length=131072,
        tied=True,
        rope=Rope(500000.0, factor=32.0, wavelengths=(2048.0, 8192.0)),
    ),
    "smollm2-135m": Architecture(
        layers=30,
        hidden_size=576,
        intermediate_size=1536,
        heads=9,
        kv_heads=3,
        head_size=64,
        vocab_size=49152,
        context_length=8192,
        tied=True,
        rope=Rope(100000.0),
    ),
    "qwen2.5-7b": Architecture(
        family="qwen2",
        layers=28,
        hidden_size=3584,
        intermediate_size=18944,
        heads=28,
        kv_heads=4,
        head_size=128,
        vocab_size=152064,
        context_length=32768,
        norm_epsilon=1e-6,
        qkv_bias=True,
        rope=Rope(1000000.0),
    ),
    "phi-4-mini": Architecture(
        family="phi3",
        layers=32,
        hidden_size=3072,
        intermediate_size=8192,
        heads=24,
        kv_heads=8,
        head_size=128,
        vocab_size=200064,
        context_length=131072,
        tied=True,
        rope=Rope(share=0.75),
        long_rope=Rope(share=0.75, factor=32.0),
        short_context=4096,
    ),
    "gemma-3-4b": Architecture(
        family="gemma3_text",
        layers=34,
        hidden_size=2560,
        intermediate_size=10240,
        heads=8,
        kv_heads=4,
        head_size=256,
        vocab_size=262208,
        context_length=131072,
        tied=True,
        norm_epsilon=1e-6,
        qk_norm=True,
        rope=Rope(1000000.0, factor=8.0),
        window=1024,
        window_rope=Rope(10000.0),
        global_period=6,
    ),
    "tiny": Architecture(
        layers=2,
        hidden_size=64,
        intermediate_size=128,
        heads=4,
        kv_heads=2,
        head_size=16,
        vocab_size=256,
        context_length=4096,
    ),
}


def _read_rope(config: Settings) -> Rope:
    # transformers 5 moved rope_theta and rope_scaling into one object.
    scaling = config.section("rope_parameters" if "rope_parameters" in config else "rope_scaling")
    theta = scaling.number("rope_theta", config.number("rope_theta", 10000.0, least=1), least=1)
    share = config.number("partial_rotary_factor", 1.0, limit=1)
    kind = scaling.text("rope_type", scaling.text("type", "default"))
    if kind == "default":
        return Rope(theta, share=share)
    if kind == "linear":
        return Rope(theta, scaling.number("factor", least=1), share=share)
    if kind == "llama3":
        trained = scaling.count("original_max_position_embeddings")
        low, high = scaling.number("low_freq_factor"), scaling.number("high_freq_factor")
        if low >= high:
            raise scaling.error("low_freq_factor must be below high_freq_factor")
        factor = scaling.number("factor", least=1)
        return Rope(theta, factor, (trained / high, trained / low), share)
    raise scaling.error(f"rope type {kind!r} is not one of default, linear and llama3")


def _check_convertible(config: Settings) -> None:
    family, activation = config.text("model_type"), config.text("hidden_act", "silu")
    obstacles = {
        f"model_type {family!r}": family not in CONVERTIBLE_FAMILIES,
        "quantization_config": "quantization_config" in config,
        f"hidden_act {activation!r}": activation not in ("silu", "swish"),
        "attention_bias": config.flag("attention_bias"),
        "mlp_bias": config.flag("mlp_bias"),
        "use_sliding_window": config.flag("use_sliding_window"),
    }
    for obstacle, present in obstacles.items():
        if present:
            raise config.error(
                f"cannot convert a model with {obstacle}, only plain "
                f"{', '.join(CONVERTIBLE_FAMILIES)}; export it with onnxruntime-genai's builder"
            )


def read_architecture(path: Path) -> Architecture:
    config = Settings.read(path)
    _check_convertible(config)
    family = config.text("model_type")
    hidden_size = config.count("hidden_size")
    heads = config.count("num_attention_heads")
    kv_heads = config.count("num_key_value_heads", heads)
    if heads % kv_heads:
        raise config.error(f"{heads} attention heads cannot share {kv_heads} key-value heads")
    head_size = config.count("head_dim", hidden_size // heads, limit=MAX_HEAD_SIZE)
    rope = _read_rope(config)
    if (rotated := int(head_size * rope.share)) == 0 or rotated % 2:
        raise config.error(f"{rotated} of a head's {head_size} channels cannot rotate in pairs")
    has_window = family == "mistral" and "sliding_window" in config
    return Architecture(
        family=family,
        layers=config.count("num_hidden_layers", limit=MAX_LAYERS),
        hidden_size=hidden_size,
        intermediate_size=config.count("intermediate_size"),
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        vocab_size=config.count("vocab_size"),
        context_length=min(config.count("max_position_embeddings"), MAX_CONTEXT_LENGTH),
        tied=config.flag("tie_word_embeddings"),
        norm_epsilon=config.number("rms_norm_eps", 1e-6),
        qkv_bias=family == "qwen2",
        qk_norm=family == "qwen3",
        rope=rope,
        window=config.count("sliding_window") if has_window else 0,
        end_tokens=tuple(config.token_ids("eos_token_id")),
    )
