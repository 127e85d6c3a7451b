"""Models with recurrent layers, as real exporters write them, give transformers' answers."""

import pytest

from support.families import config, with_vision
from support.tiny_models import TinyModel, check_export, check_genai

pytestmark = pytest.mark.slow

_QWEN3_5 = {
    "head_dim": 64,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 48,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000000,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [3, 3, 2],
    },
}
_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 192}
_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "patch_size": 4}
_VISION |= {"out_hidden_size": 128, "num_position_embeddings": 16}
# The prompts of the first are long enough to be cut into chunks.
MODELS = {
    "qwen3.5": TinyModel(
        with_vision(
            "Qwen3_5ForConditionalGeneration",
            "qwen3_5",
            config("", "qwen3_5_text", **_QWEN3_5),
            _VISION,
        ),
        prompt=100,
    ),
    "qwen3.5-moe": TinyModel(
        with_vision(
            "Qwen3_5MoeForConditionalGeneration",
            "qwen3_5_moe",
            config("", "qwen3_5_moe_text", **_QWEN3_5, **_EXPERTS)
            | {"shared_expert_intermediate_size": 64},
            _VISION,
        )
    ),
    "lfm2": TinyModel(
        config(
            "Lfm2ForCausalLM",
            "lfm2",
            layer_types=["conv", "full_attention"],
            block_auto_adjust_ff_dim=False,
        )
    ),
}
TEXT_ONLY = "-exclude_embeds=false"
BUILDER = ["builder-cpu-int4-accuracy_level=0", "builder-cuda-int4", "builder-webgpu-int4"]
EXPORTS = [
    *(("qwen3.5", name + TEXT_ONLY) for name in BUILDER),
    ("qwen3.5", f"builder-cuda-bf16-linear_attn_op=gated_delta_net{TEXT_ONLY}"),
    *(("qwen3.5-moe", name + TEXT_ONLY) for name in BUILDER),
    *(("lfm2", name) for name in BUILDER),
]


@pytest.mark.parametrize(("family", "export"), EXPORTS)
def test_logits_are_those_of_transformers(brolly, family, export):
    check_export(brolly, MODELS[family], MODELS[family].export(export))


@pytest.mark.parametrize(("family", "export"), EXPORTS)
def test_genai_generates_the_tokens_of_transformers(brolly, family, export):
    check_genai(brolly, MODELS[family], MODELS[family].export(export))
