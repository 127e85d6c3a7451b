"""Converted checkpoints of each family give transformers' logits, on the backend under test."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import snapshot_download

from onnxruntime_ep_brolly.generation import Generator
from onnxruntime_ep_brolly.language_model import LanguageModel
from onnxruntime_ep_brolly.model_facts import ModelFacts
from onnxruntime_ep_brolly.model_source import find_model
from onnxruntime_ep_brolly.writer import Format, convert, data_file
from support import families
from support.compare import assert_close
from support.families import config, with_vision
from support.tiny_models import TinyModel, check_genai, check_generator

pytestmark = pytest.mark.slow


def without(fields, *keys):
    return {key: value for key, value in fields.items() if key not in keys}


def with_qwen_vision(architecture, text):
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
    vision |= {"patch_size": 2, "num_position_embeddings": 4, "out_hidden_size": 128}
    kind, tied = text["model_type"].removesuffix("_text"), text.get("tie_word_embeddings", False)
    return with_vision(architecture, kind, text, vision, tie_word_embeddings=tied)


QWEN3_5 = config(
    "Qwen3_5ForCausalLM",
    "qwen3_5_text",
    num_hidden_layers=3,
    full_attention_interval=2,
    head_dim=64,
    linear_num_key_heads=2,
    linear_num_value_heads=4,
    linear_key_head_dim=32,
    linear_value_head_dim=16,
    rope_parameters={"rope_type": "default", "rope_theta": 1e4, "mrope_section": [3, 3, 2]},
)
QWEN3_5_MOE = without(QWEN3_5, "intermediate_size") | {
    "architectures": ["Qwen3_5MoeForCausalLM"],
    "model_type": "qwen3_5_moe_text",
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 96,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
# The steps pass the length at which the rotary tables change.
PHI4 = config(
    "Phi3ForCausalLM",
    "phi3",
    tie_word_embeddings=True,
    partial_rotary_factor=0.75,
    original_max_position_embeddings=15,
    rope_scaling={
        "type": "longrope",
        "short_factor": [1 + pair / 20 for pair in range(12)],
        "long_factor": [2 + pair / 2 for pair in range(12)],
    },
)
PUBLISHED = {
    "qwen3_moe": TinyModel(families.QWEN3_MOE),
    "qwen3_5": TinyModel(
        with_qwen_vision("Qwen3_5ForConditionalGeneration", QWEN3_5 | {"tie_word_embeddings": True})
    ),
    "qwen3_5_moe": TinyModel(
        with_qwen_vision("Qwen3_5MoeForConditionalGeneration", QWEN3_5_MOE), original_format=False
    ),
    "gpt_oss": TinyModel(families.GPT_OSS | {"swiglu_limit": 1.5}),
    "granite": TinyModel(families.GRANITE),
    "granitemoe": TinyModel(families.GRANITE_MOE),
    "gemma3_text": TinyModel(families.GEMMA3),
    "gemma3": TinyModel(families.GEMMA3_VL),
    "phi3": TinyModel(config("Phi3ForCausalLM", "phi3", sliding_window=8)),
    "phi4": TinyModel(PHI4),
}
VARIANTS = {
    "fused experts": TinyModel(families.QWEN3_MOE, original_format=False),
    "some dense layers": TinyModel(
        families.QWEN3_MOE
        | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]}
        | {"norm_topk_prob": False, "attention_bias": True}
        | {"use_sliding_window": True, "sliding_window": 8}
    ),
    "separate experts": TinyModel(QWEN3_5_MOE),
    "biases and partial yarn": TinyModel(
        QWEN3_5
        | {"attention_bias": True, "linear_conv_kernel_dim": 3}
        | {"rope_parameters": YARN | {"partial_rotary_factor": 0.5, "mrope_section": [6, 5, 5]}},
        prompt=70,
    ),
    "gpt-oss's defaults": TinyModel(
        without(families.GPT_OSS, "rope_scaling", "rope_theta", "layer_types", "head_dim")
        | {"swiglu_alpha": 1.0, "attention_bias": False}
    ),
    "granite's biases": TinyModel(families.GRANITE | {"attention_bias": True, "mlp_bias": True}),
    "granite's newer names": TinyModel(families.GRANITE_MOE, original_format=False),
    "gemma's newer fields": TinyModel(
        without(families.GEMMA3, "rope_scaling", "sliding_window_pattern")
        | {"layer_types": ["full_attention", "sliding_attention"], "attention_bias": True}
        | {"final_logit_softcapping": 3.0, "attn_logit_softcapping": 1.0}
        | {
            "rope_parameters": {
                "full_attention": YARN | {"rope_theta": 500.0},
                "sliding_attention": {"rope_type": "linear", "factor": 2.0},
            }
        }
    ),
    "gemma's newer names": TinyModel(families.GEMMA3_VL, original_format=False),
    "phi's own amplitude": TinyModel(
        PHI4 | {"rope_scaling": PHI4["rope_scaling"] | {"type": "su", "attention_factor": 1.3}}
    ),
}
EXACT = Format("float32", None)
FORMATS = [EXACT, Format("float32", 8), Format("float16", 4), Format("bfloat16", 8)]


@pytest.fixture(autouse=True)
def small_jobs(monkeypatch):
    """Cuts even a tiny matrix into several jobs."""
    monkeypatch.setattr(data_file, "_VALUES_PER_JOB", 5000)


@pytest.mark.parametrize("form", FORMATS, ids=str)
@pytest.mark.parametrize("name", PUBLISHED)
def test_each_family_in_each_format(brolly, tmp_path, name, form):
    model = PUBLISHED[name]
    check_generator(brolly, model, convert(model.checkpoint, tmp_path, form).parent)


@pytest.mark.parametrize("name", VARIANTS)
def test_other_settings_and_layouts(brolly, tmp_path, name):
    model = VARIANTS[name]
    check_generator(brolly, model, convert(model.checkpoint, tmp_path, EXACT).parent)


@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_gpt_oss_in_mxfp4(brolly, tmp_path, form):
    model = PUBLISHED["gpt_oss"]
    folder = shutil.copytree(model.checkpoint, tmp_path / "checkpoint")
    tensors = safetensors.numpy.load_file(model.checkpoint / "model.safetensors")
    packed = {name: tensor for name, tensor in tensors.items() if not name.endswith("_proj")}
    safetensors.numpy.save_file(packed, folder / "model.safetensors")
    quantization = {"quantization_config": {"quant_method": "mxfp4"}}
    (folder / "config.json").write_text(json.dumps(model.config | quantization))
    check_generator(brolly, model, convert(folder, tmp_path, form).parent)


@pytest.mark.parametrize(
    "name", ["qwen3_moe", "gpt_oss", "granitemoe", "gemma3", "phi3", "qwen3_5"]
)
def test_genai_runs_conversions(brolly, tmp_path, name):
    convert(PUBLISHED[name].checkpoint, tmp_path, Format())
    check_genai(brolly, PUBLISHED[name], tmp_path)


@pytest.mark.only_on("cpu", "real")
def test_a_trained_mixture(device, command, transformers):
    name = "ibm-granite/granite-3.1-1b-a400m-instruct"
    question = [{"role": "user", "content": "What is the capital of France?"}]
    answer = command("chat", name, "--prompt", question[0]["content"], "--max-tokens", 12)
    assert (answer.code, "Paris" in answer.out) == (0, True), answer
    assert answer.err.splitlines()[-1].startswith(device.name)

    path = find_model(name, EXACT, device=device)
    folder = snapshot_download(name, local_files_only=True)
    model = LanguageModel(path, device, context=128)
    tokens = model.format.encode(question)
    assert [tokens] == transformers("encode", folder, [transformers("render", folder, question)])
    del model
    generator = Generator(device, device.open(path, whole=True), ModelFacts(path), 128)
    generator.append(tokens[:-2])
    generator.step(tokens[-2])
    assert_close(generator.step(tokens[-1])[0], np.array(transformers("logits", folder, tokens)))
