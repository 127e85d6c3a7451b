"""Reads a config.json as transformers does, where a field counts only in some families."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ..config_files import Settings
from .architecture import Architecture, DeltaNet, Experts
from .rope import read_long_ropes, read_rope, rope_section

MAX_LAYERS = 1024
MAX_HEAD_SIZE = 1024
MAX_EXPERTS = 4096
# The rotary tables have a row for each position, so longer contexts are cut to this.
MAX_CONTEXT_LENGTH = 1 << 20
# A factor must be a normal number in fp16.
_FACTOR_RANGE: dict[str, Any] = {"least": 2.0**-14, "limit": 2.0**14}
# Fields with which transformers builds another model, or reads other files.
_UNSUPPORTED = ("per_layer_config", "transformers_weights", "configuration_files")
_FULL, _SLIDING, _LINEAR = "full_attention", "sliding_attention", "linear_attention"

# Fields of an Architecture.
_Fields = dict[str, Any]


def _layer_types(config: Settings, layers: int, other: str, period: int) -> list[str]:
    """Each is full attention or `other`. By default the last of every `period` is full."""
    if "layer_types" not in config:
        return [other if (layer + 1) % period else _FULL for layer in range(layers)]
    kinds = config.entries("layer_types")
    if len(kinds) != layers:
        raise config.error(f"layer_types has {len(kinds)} entries for {layers} layers")
    for kind in kinds:
        if kind not in (_FULL, other):
            raise config.error(f"cannot convert a model with {kind!r:.60} among its layer_types")
    return kinds


def _window(config: Settings) -> int:
    return config.count("sliding_window") if "sliding_window" in config else 0


def _qwen_window(config: Settings) -> int:
    return _window(config) if config.flag("use_sliding_window") else 0


def _windows(config: Settings, layers: int, window: int, period: int) -> _Fields:
    kinds = _layer_types(config, layers, _SLIDING, period)
    if _SLIDING in kinds and not window:
        raise config.error("layer_types has sliding_attention, but no sliding_window is in use")
    full = tuple(layer for layer, kind in enumerate(kinds) if window and kind == _FULL)
    return {"window": window, "global_layers": full}


def _windows_after(config: Settings, layers: int, window: int, leading: int) -> _Fields:
    """By default any window applies to all but the leading layers."""
    if "layer_types" in config:
        return _windows(config, layers, window, period=1)
    return {"window": window, "global_layers": tuple(range(min(leading, layers) if window else 0))}


def _attention_biases(config: Settings) -> _Fields:
    return dict.fromkeys(("qkv_bias", "output_bias"), config.flag("attention_bias"))


def _experts(config: Settings, width_key: str, usual: tuple[int, int], **fields: Any) -> Experts:
    """`usual` has transformers' defaults for how many there are, and how many are chosen."""
    # transformers takes either name, and saves Qwen's count under the first.
    key = "num_local_experts" if "num_local_experts" in config else "num_experts"
    count = config.count(key, usual[0], MAX_EXPERTS)
    chosen = config.count("num_experts_per_tok", usual[1], count)
    return Experts(count=count, chosen=chosen, width=config.count(width_key), **fields)


def _llama(config: Settings, shape: Architecture) -> _Fields:
    return _attention_biases(config) | {"mlp_bias": config.flag("mlp_bias")}


def _mistral(config: Settings, shape: Architecture) -> _Fields:
    return {"family": "mistral"} | _windows_after(config, shape.layers, _window(config), 0)


def _qwen2(config: Settings, shape: Architecture) -> _Fields:
    window = _qwen_window(config)
    leading = config.count("max_window_layers", 28, least=0) if window else 0
    return _windows_after(config, shape.layers, window, leading) | {"qkv_bias": True}


def _qwen3(config: Settings, shape: Architecture) -> _Fields:
    return _qwen2(config, shape) | _attention_biases(config) | {"qk_norm": True}


def _qwen3_moe(config: Settings, shape: Architecture) -> _Fields:
    key, step = "mlp_only_layers", config.count("decoder_sparse_step", 1)
    listed = {entry.integer(key) for entry in config.each(key)}
    dense = tuple(layer for layer in range(shape.layers) if layer in listed or (layer + 1) % step)
    normalize = config.flag("norm_topk_prob")
    return _attention_biases(config) | {
        "qk_norm": True,
        "window": _qwen_window(config),
        "experts": _experts(
            config, "moe_intermediate_size", (128, 8), normalize=normalize, dense_layers=dense
        ),
    }


def _qwen3_5(config: Settings, shape: Architecture) -> _Fields:
    kinds = _layer_types(config, shape.layers, _LINEAR, config.count("full_attention_interval", 4))
    if _FULL not in kinds:
        raise config.error("cannot convert a model without full_attention among its layer_types")
    net = DeltaNet(
        layers=tuple(layer for layer, kind in enumerate(kinds) if kind == _LINEAR),
        key_heads=config.count("linear_num_key_heads", 16),
        value_heads=config.count("linear_num_value_heads", 32),
        key_size=config.count("linear_key_head_dim", 128, MAX_HEAD_SIZE),
        value_size=config.count("linear_value_head_dim", 128, MAX_HEAD_SIZE),
        taps=config.count("linear_conv_kernel_dim", 4, MAX_HEAD_SIZE, least=2),
    )
    if net.value_heads % net.key_heads:
        raise config.error("linear_num_value_heads must be a multiple of linear_num_key_heads")
    # For text the three streams of positions are equal, so mrope_section changes nothing.
    return _attention_biases(config) | {"qk_norm": True, "attention_gate": True, "delta_net": net}


def _qwen3_5_moe(config: Settings, shape: Architecture) -> _Fields:
    shared = config.count("shared_expert_intermediate_size", 512)
    experts = _experts(config, "moe_intermediate_size", (256, 8), shared_width=shared)
    return _qwen3_5(config, shape) | {"experts": experts}


def _gpt_oss(config: Settings, shape: Architecture) -> _Fields:
    experts = _experts(
        config,
        "intermediate_size",
        (128, 4),
        bias=True,
        alpha=config.number("swiglu_alpha", 1.702),
        beta=1.0,
        limit=config.number("swiglu_limit", 7.0),
        mxfp4="quantization_config" in config,
    )
    if experts.mxfp4 and (shape.hidden_size % 32 or experts.width % 32):
        raise config.error("in MXFP4, hidden_size and intermediate_size must be multiples of 32")
    windows = _windows(config, shape.layers, _window(config), period=2)
    return _attention_biases(config) | windows | {"sinks": True, "experts": experts}


def _granite_factors(config: Settings) -> _Fields:
    return {
        "attention_scale": config.number("attention_multiplier", 1.0),
        "embedding_factor": config.number("embedding_multiplier", 1.0, **_FACTOR_RANGE),
        "residual_factor": config.number("residual_multiplier", 1.0, **_FACTOR_RANGE),
        "logit_factor": 1 / config.number("logits_scaling", 1.0, **_FACTOR_RANGE),
    }


def _granite(config: Settings, shape: Architecture) -> _Fields:
    return _llama(config, shape) | _granite_factors(config)


def _granite_moe(config: Settings, shape: Architecture) -> _Fields:
    experts = _experts(config, "intermediate_size", (8, 2))
    return _attention_biases(config) | _granite_factors(config) | {"experts": experts}


def _gemma3(config: Settings, shape: Architecture) -> _Fields:
    period, cap = config.count("sliding_window_pattern", 6), "final_logit_softcapping"
    return {
        **_attention_biases(config),
        **_windows(config, shape.layers, _window(config), period),
        "qk_norm": True,
        "attention_scale": config.number("query_pre_attn_scalar", 256) ** -0.5,
        "embedding_factor": shape.hidden_size**0.5,
        "logit_cap": config.number(cap, **_FACTOR_RANGE) if cap in config else None,
    }


def _phi3(config: Settings, shape: Architecture) -> _Fields:
    return {"window": _window(config)}


def _whole_rope(config: Settings, head_size: int, *, is_partial: bool = False) -> _Fields:
    rope, length = read_rope(config, rope_section(config), head_size, is_partial=is_partial)
    return {"rope": rope, "context_length": length}


def _partial_rope(config: Settings, head_size: int) -> _Fields:
    return _whole_rope(config, head_size, is_partial=True)


def _gpt_oss_rope(config: Settings, head_size: int) -> _Fields:
    if "rope_parameters" not in config:
        yarn = {"rope_type": "yarn", "factor": 32.0, "truncate": False}
        yarn["original_max_position_embeddings"] = 4096
        config = config.with_changes({"rope_parameters": yarn})
    return _whole_rope(config, head_size)


def _gemma3_ropes(config: Settings, head_size: int) -> _Fields:
    """Older configs have rope_theta and rope_scaling for global layers, and a base for the rest."""
    by_type, older = config.section("rope_parameters"), config.section("rope_scaling")
    # transformers looks for `truncate` only outside these sections.
    changes = {key: older.unchecked(key) for key in older} | {"truncate": None}
    rope, length = read_rope(config, by_type.section(_FULL).with_changes(changes), head_size)
    base = config.number("rope_local_base_freq", 10000.0, least=1.001)
    local = by_type.section(_SLIDING).with_defaults({"rope_theta": base})
    window_rope, _ = read_rope(config, local.with_changes({"truncate": None}), head_size)
    return {"rope": rope, "window_rope": window_rope, "context_length": length}


def _phi3_ropes(config: Settings, head_size: int) -> _Fields:
    scaling = rope_section(config)
    if scaling.text("rope_type", scaling.text("type", "")) not in ("longrope", "su", "yarn"):
        return _partial_rope(config, head_size)
    short, long = read_long_ropes(config, scaling, head_size)
    length = config.count("max_position_embeddings")
    trained = config.count("original_max_position_embeddings", limit=MAX_CONTEXT_LENGTH)
    switch = {"long_rope": long, "short_context": trained} if length > trained else {}
    return {"rope": short, "context_length": length, **switch}


class _Family(NamedTuple):
    # Gives what sets the family apart from a plain Llama.
    read: Callable[[Settings, Architecture], _Fields]
    # What transformers takes for a field that is left out.
    defaults: dict[str, Any]
    read_ropes: Callable[[Settings, int], _Fields] = _whole_rope


def _defaults(context: int, kv_heads: int | None = None, **others: Any) -> dict[str, Any]:
    return {"max_position_embeddings": context, "num_key_value_heads": kv_heads, **others}


_MISTRAL = _Family(_mistral, _defaults(131072, 8, sliding_window=4096))
_QWEN3_5 = {"head_dim": 256, "partial_rotary_factor": 0.25}
_FAMILIES = {
    "llama": _Family(_llama, _defaults(2048)),
    "mistral": _MISTRAL,
    "ministral": _MISTRAL,
    "qwen2": _Family(_qwen2, _defaults(32768, 32, sliding_window=4096)),
    "qwen3": _Family(_qwen3, _defaults(32768, 32, sliding_window=4096, head_dim=128)),
    "qwen3_moe": _Family(_qwen3_moe, _defaults(32768, 4, sliding_window=4096)),
    "qwen3_5_text": _Family(_qwen3_5, _defaults(32768, 4, **_QWEN3_5), _partial_rope),
    "qwen3_5_moe_text": _Family(
        _qwen3_5_moe,
        _defaults(32768, 2, **_QWEN3_5),
        _partial_rope,
    ),
    "gpt_oss": _Family(
        _gpt_oss,
        _defaults(131072, 8, head_dim=64, sliding_window=128, attention_bias=True)
        | {"rms_norm_eps": 1e-5, "rope_theta": 150000.0},
        _gpt_oss_rope,
    ),
    "granite": _Family(_granite, _defaults(2048)),
    "granitemoe": _Family(_granite_moe, _defaults(2048)),
    # Published configs of Gemma 3 leave out all that equals these.
    "gemma3_text": _Family(
        _gemma3,
        _defaults(131072, 4, num_attention_heads=8, head_dim=256, vocab_size=262208)
        | {"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26}
        | {"sliding_window": 4096, "rope_theta": 1000000.0, "tie_word_embeddings": True},
        _gemma3_ropes,
    ),
    "phi3": _Family(
        _phi3,
        _defaults(4096, original_max_position_embeddings=4096, rms_norm_eps=1e-5),
        _phi3_ropes,
    ),
}
# Models that also see images. Their text model is converted.
_TEXT_MODELS = {
    "gemma3": "gemma3_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
}


def _text_config(config: Settings) -> Settings:
    family = _TEXT_MODELS.get(config.text("model_type"))
    if family is None:
        return config
    changes: dict[str, Any] = {"model_type": family}
    for key in ("quantization_config", "eos_token_id", *_UNSUPPORTED):
        changes |= {key: config.unchecked(key)} if key in config else {}
    if config.flag("tie_word_embeddings"):
        changes["tie_word_embeddings"] = True
    if family == "gemma3_text":
        # transformers' class for the whole model does not read it.
        changes["final_logit_softcapping"] = None
    return config.section("text_config").with_changes(changes)


def _check_convertible(config: Settings) -> None:
    family = config.text("model_type")
    is_gemma = family == "gemma3_text"
    key = "hidden_activation" if is_gemma else "hidden_act"
    known = ("gelu_pytorch_tanh", "gelu_new") if is_gemma else ("silu", "swish")
    activation = config.text(key, known[0])
    method = config.section("quantization_config").text("quant_method", "")
    obstacles = {
        f"model_type {family!r} (only {', '.join([*_FAMILIES, *_TEXT_MODELS])})": (
            family not in _FAMILIES
        ),
        f"{key} {activation!r}": activation not in known and family != "gpt_oss",
        "is_causal false": not config.flag("is_causal", default=True),
        "use_bidirectional_attention": is_gemma and config.flag("use_bidirectional_attention"),
        "a quantization_config other than gpt-oss's MXFP4": (
            "quantization_config" in config and (family, method) != ("gpt_oss", "mxfp4")
        ),
        **{key: key in config for key in _UNSUPPORTED},
    }
    for obstacle, present in obstacles.items():
        if present:
            raise config.error(
                f"cannot convert a model with {obstacle}; "
                "export it with onnxruntime-genai's builder"
            )


def read_architecture(path: Path) -> Architecture:
    config = _text_config(Settings.read(path))
    _check_convertible(config)
    family = _FAMILIES[config.text("model_type")]
    config = config.with_defaults(family.defaults)
    layers = config.count("num_hidden_layers", limit=MAX_LAYERS)
    hidden_size = config.count("hidden_size")
    heads = config.count("num_attention_heads")
    kv_heads = config.count("num_key_value_heads", heads)
    if heads % kv_heads:
        raise config.error(
            f"{heads} attention heads cannot share {kv_heads} key-value heads (num_key_value_heads)"
        )
    head_size = config.count("head_dim", hidden_size // heads, limit=MAX_HEAD_SIZE)
    if head_size % 2:
        raise config.error(f"a head's {head_size} channels cannot rotate in pairs")
    ropes = family.read_ropes(config, head_size)
    ropes["context_length"] = min(ropes["context_length"], MAX_CONTEXT_LENGTH)
    plain = Architecture(
        family=config.text("model_type"),
        layers=layers,
        hidden_size=hidden_size,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        vocab_size=config.count("vocab_size"),
        tied=config.flag("tie_word_embeddings"),
        norm_epsilon=config.number("rms_norm_eps", 1e-6),
        end_tokens=tuple(config.token_ids("eos_token_id")),
        **ropes,
    )
    shape = dataclasses.replace(plain, **family.read(config, plain))
    if shape.experts and not shape.experts.dense_layers:
        return shape
    return dataclasses.replace(shape, intermediate_size=config.count("intermediate_size"))
