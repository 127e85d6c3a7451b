"""Exports transformers with PyTorch's own exporters, with dynamic batch, length and image size.

Each NAME gives NAME.onnx, and NAME.npz with the inputs of two runs of other shapes. A name is a
model, a type and an exporter, such as bert-fp16-dynamo. Without arguments this remakes the tiny
files beside it:

    .deps/torch/bin/python tests/exports/export.py
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers

TINY = (
    "bert-fp16-dynamo",
    "bert-fp32-script11",
    "reranker-fp32-script17",
    "vit-fp16-dynamo",
    "dinov2-fp32-dynamo",
    "whisper_encoder-fp16-script17",
    "whisper_decoder-fp32-dynamo",
    "qwen2-fp16-dynamo",
    "qwen2-fp32-dynamo23",
    "gpt2-fp32-dynamo",
)
SMALL = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
SMALL_TEXT = {**SMALL, "intermediate_size": 32, "vocab_size": 50, "max_position_embeddings": 48}
SMALL_IMAGE = {**SMALL, "image_size": 16, "patch_size": 4}
SMALL_WHISPER = {
    **{f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in
       (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))},
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0),
    "d_model": 32, "vocab_size": 50, "num_mel_bins": 8, "max_source_positions": 20,
    "max_target_positions": 48,
}  # fmt: skip
# Four of the 0.5B model's 24.
QWEN2_LAYERS = {
    "hidden_size": 896,
    "num_hidden_layers": 4,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "intermediate_size": 4864,
    "tie_word_embeddings": True,
}
DINOV2_SMALL = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518}
SMALL_GPT2 = {**SMALL, "n_inner": 32, "vocab_size": 50, "n_positions": 48}
# The class, and its settings when tiny and at full size.
MODELS = {
    "bert": ("BertModel", SMALL_TEXT, {}),
    "reranker": ("XLMRobertaForSequenceClassification", SMALL_TEXT, {}),
    "vit": ("ViTModel", {**SMALL_IMAGE, "intermediate_size": 32}, {}),
    "dinov2": ("Dinov2Model", {**SMALL_IMAGE, "mlp_ratio": 1}, DINOV2_SMALL),
    "whisper_encoder": ("WhisperModel", SMALL_WHISPER, {}),
    "whisper_decoder": ("WhisperForConditionalGeneration", SMALL_WHISPER, {}),
    "qwen2": ("Qwen2ForCausalLM", {**SMALL_TEXT, "num_key_value_heads": 2}, QWEN2_LAYERS),
    "gpt2": ("GPT2LMHeadModel", SMALL_GPT2, {}),
}
TRAINED = {
    "dinov2": "facebook/dinov2-small",
    "whisper_encoder": "openai/whisper-tiny",
    "whisper_decoder": "openai/whisper-tiny",
}


def build(model_name, size, attention):
    class_name, tiny, full = MODELS[model_name]
    kind = getattr(transformers, class_name)
    if size == "trained":
        return kind.from_pretrained(TRAINED[model_name], attn_implementation=attention)
    config = kind.config_class(**(tiny if size == "tiny" else full), attn_implementation=attention)
    model = kind(config)
    # Zero biases and unit norms would hide mistakes, and so would attention that is almost even.
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            parameter += 0.1 * torch.randn_like(parameter)
        elif size == "tiny" and "embed" not in name:
            parameter.normal_(std=0.15)
    return model


def make_inputs(model_name, config, dtype, batch, tokens, past):
    """Each input's name, with its value and its dynamic axes."""

    def floats(*shape):
        return torch.randn(shape).to(dtype)

    if model_name in ("vit", "dinov2"):
        if model_name == "vit":
            return {"pixels": (floats(batch, 3, *[config.image_size] * 2), {0: "batch"})}
        sides = [config.patch_size * (tokens // 4 + extra) for extra in (2, 3)]
        return {"pixels": (floats(batch, 3, *sides), {0: "batch", 2: "height", 3: "width"})}
    if model_name == "whisper_encoder":
        frames = 2 * config.max_source_positions
        return {"features": (floats(batch, config.num_mel_bins, frames), {0: "batch"})}

    by_token = {0: "batch", 1: "tokens"}
    inputs = {"input_ids": (torch.randint(3, config.vocab_size, (batch, tokens)), by_token)}
    if model_name in ("bert", "reranker"):
        lengths = tokens - 2 * torch.arange(batch)
        mask = (torch.arange(tokens) < lengths[:, None]).long()
        return {**inputs, "attention_mask": (mask, by_token)}

    if model_name == "whisper_decoder":
        heads, layers = config.decoder_attention_heads, config.decoder_layers
        heard = floats(batch, config.max_source_positions, config.d_model)
        inputs["heard"] = (heard, {0: "batch"})
        head_size = config.d_model // heads
    else:
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        layers, head_size = (
            config.num_hidden_layers,
            config.hidden_size // config.num_attention_heads,
        )
        mask = torch.ones(batch, past + tokens, dtype=torch.long)
        inputs["attention_mask"] = (mask, {0: "batch", 1: "total"})
    inputs["position_ids"] = ((past + torch.arange(tokens)).repeat(batch, 1), by_token)
    for index in range(2 * layers):
        inputs[f"past{index}"] = (floats(batch, heads, past, head_size), {0: "batch", 2: "past"})
    return inputs


class Flat(torch.nn.Module):
    """Takes and gives plain tensors."""

    def __init__(self, model_name, model):
        super().__init__()
        self.model_name = model_name
        self.model = model.encoder if model_name == "whisper_encoder" else model

    def forward(self, *inputs):
        if len(inputs) <= 2:
            return self.model(*inputs)[0]
        ids, second, positions, *past = inputs
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        if self.model_name == "whisper_decoder":
            result = self.model(
                decoder_input_ids=ids,
                encoder_outputs=(second,),
                decoder_position_ids=positions,
                past_key_values=transformers.EncoderDecoderCache(
                    cache, transformers.DynamicCache()
                ),
            )
        else:
            result = self.model(
                ids, attention_mask=second, position_ids=positions, past_key_values=cache
            )
        return result.logits, *(half for own in cache.layers for half in (own.keys, own.values))


def drop_notes(path):
    """The exporter records the source lines, with their paths, that each node came from."""
    model = onnx.load(path)
    graph = model.graph
    for part in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    onnx.save(model, path)


def export(name, size, folder):
    model_name, type_name, exporter = name.split("-")
    dtype = {"fp16": torch.float16, "fp32": torch.float32}[type_name]
    is_dynamo = exporter.startswith("dynamo")
    opset = int(exporter[6:]) if exporter[6:] else None
    torch.manual_seed(0)
    # Attention as one operation needs opset 14.
    model = build(model_name, size, "eager" if opset and opset < 14 else "sdpa").eval().to(dtype)
    inputs = make_inputs(model_name, model.config, dtype, 2, 7, 3)
    axes = {key: dynamic for key, (_, dynamic) in inputs.items()}
    path = folder / f"{name}.onnx"
    torch.onnx.export(
        Flat(model_name, model).eval(),
        tuple(value for value, _ in inputs.values()),
        path,
        input_names=list(inputs),
        opset_version=opset,
        dynamo=is_dynamo,
        external_data=size != "tiny",
        verbose=False,
        **({"dynamic_shapes": (tuple(axes.values()),)} if is_dynamo else {"dynamic_axes": axes}),
    )
    if size == "tiny":
        drop_notes(path)
    runs = {}
    for run, shape in enumerate(((3, 19, 0), (1, 1, 9))):
        for key, (value, _) in make_inputs(model_name, model.config, dtype, *shape).items():
            runs[f"{run}/{key}"] = value.numpy()
    np.savez_compressed(folder / f"{name}.npz", **runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=TINY, metavar="NAME")
    parser.add_argument("--size", choices=("tiny", "full", "trained"), default="tiny")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    for name in arguments.names:
        export(name, arguments.size, arguments.folder)


if __name__ == "__main__":
    main()
