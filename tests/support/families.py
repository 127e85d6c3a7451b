"""The config.json of a tiny model of each family, spelt as the published ones are."""

from support.tiny_models import SIZES


def config(architecture, model_type, **fields):
    return {"architectures": [architecture], "model_type": model_type, **SIZES, **fields}


def with_vision(architecture, model_type, text, vision, **fields):
    text = {key: value for key, value in text.items() if key != "architectures"}
    parts = {"text_config": text, "vision_config": vision}
    return {"architectures": [architecture], "model_type": model_type, **parts, **fields}


_YARN = {
    "rope_type": "yarn",
    "factor": 4.0,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "original_max_position_embeddings": 512,
}
GPT_OSS = config(
    "GptOssForCausalLM",
    "gpt_oss",
    head_dim=64,
    num_local_experts=6,
    num_experts_per_tok=2,
    sliding_window=8,
    layer_types=["sliding_attention", "full_attention"],
    max_position_embeddings=2048,
    rope_theta=150000,
    rope_scaling=_YARN | {"truncate": False},
)
# mobius 0.1 takes `truncate` for true.
GPT_OSS_TRUNCATED = GPT_OSS | {"rope_scaling": _YARN}
QWEN3_MOE = config(
    "Qwen3MoeForCausalLM",
    "qwen3_moe",
    head_dim=64,
    num_experts=6,
    num_experts_per_tok=2,
    moe_intermediate_size=96,
    norm_topk_prob=True,
    rope_theta=1000000.0,
)
_MULTIPLIERS = {
    "attention_multiplier": 0.125,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.22,
    "logits_scaling": 6.0,
    "tie_word_embeddings": True,
}
GRANITE = config("GraniteForCausalLM", "granite", **_MULTIPLIERS)
GRANITE_MOE = config(
    "GraniteMoeForCausalLM",
    "granitemoe",
    num_local_experts=6,
    num_experts_per_tok=2,
    **_MULTIPLIERS,
)
_GEMMA4 = {
    # genai's builder rounds the square root of this.
    "hidden_size": 64,
    "head_dim": 64,
    "global_head_dim": 512,
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention"],
    "final_logit_softcapping": 4.0,
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
}
GEMMA4_DENSE = with_vision(
    "Gemma4UnifiedForConditionalGeneration",
    "gemma4_unified",
    config("", "gemma4_unified_text", **_GEMMA4),
    None,
    audio_config=None,
)
_GEMMA4_EXPERTS = {"num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 128}
GEMMA4_MOE = with_vision(
    "Gemma4ForConditionalGeneration",
    "gemma4",
    config("", "gemma4_text", **_GEMMA4, **_GEMMA4_EXPERTS, enable_moe_block=True),
    None,
    audio_config=None,
)
GEMMA4_SHARED_KV = config("Gemma4ForCausalLM", "gemma4_text", **_GEMMA4) | {
    "num_hidden_layers": 4,
    "layer_types": _GEMMA4["layer_types"] * 2,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "attention_k_eq_v": False,
    "num_global_key_value_heads": None,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": SIZES["vocab_size"],
}

_IMAGE_TOKEN = 5
_ENCODER = {"hidden_size": 64, "intermediate_size": 96, "patch_size": 4}
_LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 2}
GEMMA3 = config(
    "Gemma3ForCausalLM",
    "gemma3_text",
    head_dim=64,
    query_pre_attn_scalar=48,
    sliding_window=8,
    sliding_window_pattern=2,
    rope_scaling={"rope_type": "linear", "factor": 8.0},
)
# mobius 0.1 takes the head's size for query_pre_attn_scalar, and rounds the root of hidden_size.
# All its layers are global.
GEMMA3_VL = with_vision(
    "Gemma3ForConditionalGeneration",
    "gemma3",
    GEMMA3 | {"query_pre_attn_scalar": 64, "hidden_size": 64, "sliding_window_pattern": 1},
    _ENCODER | _LAYERS | {"image_size": 16, "vision_use_head": False},
    image_token_index=_IMAGE_TOKEN,
    mm_tokens_per_image=4,
)
# mobius's three graphs pass no DeepStack features on.
QWEN3_VL = with_vision(
    "Qwen3VLForConditionalGeneration",
    "qwen3_vl",
    config(
        "",
        "qwen3_vl_text",
        head_dim=64,
        tie_word_embeddings=True,
        rope_scaling={
            "rope_type": "default",
            "mrope_interleaved": True,
            "mrope_section": [12, 10, 10],
        },
    ),
    _ENCODER
    | {"depth": 2, "num_heads": 2, "num_position_embeddings": 25, "deepstack_visual_indexes": []}
    | {"out_hidden_size": SIZES["hidden_size"]},
    image_token_id=_IMAGE_TOKEN,
    tie_word_embeddings=True,
    video_token_id=6,
    vision_start_token_id=3,
    vision_end_token_id=4,
)
GEMMA4_VL = with_vision(
    "Gemma4ForConditionalGeneration",
    "gemma4",
    GEMMA4_SHARED_KV,
    _ENCODER
    | _LAYERS
    | {"num_key_value_heads": 2, "head_dim": 32}
    | {"position_embedding_size": 16},
    audio_config=None,
    image_token_id=_IMAGE_TOKEN,
)
SMOLVLM = with_vision(
    "Idefics3ForConditionalGeneration",
    "idefics3",
    config("", "llama"),
    _ENCODER | _LAYERS | {"image_size": 16},
    image_token_id=_IMAGE_TOKEN,
    scale_factor=2,
)
