"""Makes tiny random checkpoints, their reference logits, and their exports by real exporters.

tests/support/tiny_models.py starts this in the Python of `tools/bootstrap exporters`. It reads
calls and writes their errors as lines of JSON.
"""

import json
import math
import os
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.torch
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

# Lower ids are for special tokens.
FIRST_WORD = 8
CANDIDATES = 32
BLOCK = 32
# Twice the values of MXFP4's codes. Those from -6 to 6 are levels of int4 too, whose extreme is 8.
FP4_LEVELS = torch.tensor([0, 1, 2, 3, 4, 6, 8, 12, -0.0, -1, -2, -3, -4, -6, -8, -12])


def random_codes(shape):
    """MXFP4 codes and exponents for a matrix of about unit gain, which int4 holds exactly too."""
    blocks = (*shape[:-1], -(-shape[-1] // BLOCK))
    codes = torch.randint(6, (*blocks, BLOCK))
    codes.scatter_(-1, torch.randint(shape[-1] % BLOCK or BLOCK, (*blocks, 1)), 6)
    codes += 8 * torch.randint(2, codes.shape)
    return codes, torch.randint(2, blocks) + round(-math.log2(5.5 * shape[-1] ** 0.5))


def random_matrix(shape):
    codes, exponents = random_codes(shape)
    return torch.ldexp(FP4_LEVELS[codes], exponents[..., None]).flatten(-2)[..., : shape[-1]]


def exact_logarithms(count):
    """Numbers whose exponentials bf16 holds too, since the builder takes those in that type."""
    numbers = torch.linspace(-2, 2, 4001).bfloat16().unique().float()
    errors = (numbers.exp().bfloat16().float() / numbers.exp() - 1).abs()
    return numbers[errors.masked_fill(numbers.abs() < 0.1, 1).argsort()[:count]]


def randomise(model):
    """Every weight, bias and norm then affects the logits. Returns gpt-oss's experts in MXFP4."""
    packed = {}
    for name, parameter in model.named_parameters():
        if model.config.model_type == "gpt_oss" and parameter.ndim == 3:
            codes, exponents = random_codes(parameter.mT.shape)
            blocks = packed[f"{name}_blocks"] = (codes[..., ::2] | codes[..., 1::2] << 4).byte()
            scales = packed[f"{name}_scales"] = (exponents + 128).byte()
            parameter.copy_(convert_moe_packed_tensors(blocks, scales))
        elif name.endswith("A_log"):
            parameter.copy_(exact_logarithms(len(parameter)))
        elif parameter.ndim == 1 or name.endswith("bias"):
            parameter.add_(0.2 * torch.randn_like(parameter))
            # The builder adds the 1 to these models' norms in bf16.
            if model.config.model_type.startswith("qwen3_5"):
                parameter.mul_(64).round_().div_(64)
        elif parameter.ndim > 3 or (parameter.ndim == 3 and "conv" in name):
            parameter.normal_(0, parameter[0].numel() ** -0.5)
        else:
            parameter.copy_(random_matrix(parameter.shape))
        parameter.copy_(parameter.bfloat16())
    return packed


def save_tokenizer(folder, size):
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(size)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)


def image_inputs(config):
    """One image as the family's processor gives it, and how many tokens stand for it."""
    vision = config.vision_config
    if config.model_type.startswith("qwen"):
        width = 3 * vision.temporal_patch_size * vision.patch_size**2
        inputs = {
            "pixel_values": torch.randn(24, width),
            "image_grid_thw": torch.tensor([[1, 4, 6]]),
        }
        return inputs, 24 // vision.spatial_merge_size**2
    if config.model_type == "gemma4":
        places = torch.cartesian_prod(torch.arange(6), torch.arange(9)).flip(1)
        pixels = torch.rand(1, 54, 3 * vision.patch_size**2)
        inputs = {"pixel_values": pixels, "image_position_ids": places[None]}
        return inputs, 54 // vision.pooling_kernel_size**2
    pixels = torch.randn(1, 3, vision.image_size, vision.image_size)
    if config.model_type == "idefics3":
        # The image is narrower than its frame, and a second one is only padding.
        pixels = torch.stack([pixels, 0 * pixels], 1)
        mask = (torch.arange(vision.image_size) < 3 * vision.patch_size).expand_as(pixels[:, :, 0])
        count = (vision.image_size // vision.patch_size // config.scale_factor) ** 2
        return {"pixel_values": pixels, "pixel_attention_mask": mask}, count
    return {"pixel_values": pixels}, config.mm_tokens_per_image


def gaps(scores, k):
    """How far the k-th score of each row lies above the next, as a share of the row's spread."""
    ordered = scores.sort(descending=True).values
    return (ordered[..., k - 1] - ordered[..., k]) / scores.std(-1)


def last_logits(model, tokens, image):
    """Also the narrowest margin by which each sequence chose an expert."""
    margins, topk = [torch.ones(len(tokens))], torch.topk

    def watched_topk(scores, k, *arguments, **keywords):
        if k < scores.shape[-1]:
            margins.append(gaps(scores, k).reshape(len(tokens), -1).amin(1))
        return topk(scores, k, *arguments, **keywords)

    inputs = {name: torch.cat([value] * len(tokens)) for name, value in image.items()}
    if image and model.config.model_type.startswith(("qwen", "gemma4")):
        inputs["mm_token_type_ids"] = (tokens == model.config.image_token_id).int()
    with (
        mock.patch.object(torch, "topk", watched_topk),
        mock.patch.object(torch.Tensor, "topk", watched_topk),
    ):
        logits = model(tokens, use_cache=False, **inputs).logits[:, -1]
    return logits, torch.stack(margins).amin(0)


def save_reference(model, path, prompt, steps, with_image):
    """A random prompt, its greedy continuation, and the logits that chose each of those tokens.

    Of many prompts it takes the one whose choices are clearest, so that rounding tips none.
    """
    config = model.config
    tokens = torch.randint(FIRST_WORD, config.get_text_config().vocab_size, (CANDIDATES, prompt))
    image, count = image_inputs(config) if with_image else ({}, 0)
    if image:
        tokens[:, 2 : 2 + count] = config.image_token_id
    all_logits, margin = [], torch.ones(CANDIDATES)
    for _ in range(steps):
        logits, routing = last_logits(model, tokens, image)
        chosen = logits.argmax(-1)
        margin = margin.minimum(routing).minimum(gaps(logits, 1) * (chosen >= FIRST_WORD))
        chosen = chosen.clamp(min=FIRST_WORD)
        tokens = torch.cat([tokens, chosen[:, None]], 1)
        all_logits.append(logits)
    best = margin.argmax()
    assert margin[best] > 0, "every prompt leads to a special token"
    tokens, arrays = tokens[best], dict(image)
    if "image_grid_thw" in image:
        kinds = (tokens == config.image_token_id).int()[None]
        grid = image["image_grid_thw"]
        arrays["position_ids"] = model.model.get_rope_index(tokens[None], kinds, grid)[0]
    np.savez(path, tokens=tokens, logits=torch.stack(all_logits)[:, best], **arrays)


def checkpoint(folder, config, prompt, steps, image, original_format):
    """Keeps `config` as config.json, so that it may be spelt as published ones are."""
    text = json.dumps(config)
    (folder / "config.json").write_text(text)
    parsed = transformers.AutoConfig.from_pretrained(folder)
    parsed._attn_implementation = parsed._experts_implementation = "eager"
    torch.manual_seed(0)
    model = getattr(transformers, config["architectures"][0])(parsed).float().eval()
    packed = randomise(model)
    save_reference(model, folder / "reference.npz", prompt, steps, image)
    model.bfloat16().save_pretrained(folder, save_original_format=original_format)
    (folder / "config.json").write_text(text)
    save_tokenizer(folder, parsed.get_text_config().vocab_size)
    path = folder / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    if parsed.model_type == "gemma3" and original_format:
        tensors = {k.replace("tower.", "tower.vision_model."): v for k, v in tensors.items()}
    # transformers reads gpt-oss's plain experts here, and genai's builder the packed ones.
    safetensors.torch.save_file(tensors | packed, path, {"format": "pt"})


def with_older_configs():
    """The exporters read Gemma 4's global heads from where an older transformers kept them."""
    parse = transformers.AutoConfig.from_pretrained

    def from_pretrained(folder, **keywords):
        result = parse(folder, **keywords)
        config = result[0] if keywords.get("return_unused_kwargs") else result
        if config.model_type.startswith("gemma4"):
            written = json.loads(Path(folder, "config.json").read_text())
            text, written = config.get_text_config(), written.get("text_config", written)
            for part in (config, text):
                part.allow_global_per_layer_attribute_access = True
            text.global_head_dim = written.get("global_head_dim", 512)
            text.num_global_key_value_heads = written.get("num_global_key_value_heads")
        return result

    return mock.patch.object(transformers.AutoConfig, "from_pretrained", from_pretrained)


def builder(folder, source, target, precision, options):
    # The builder is a script: it imports its siblings by their bare names.
    sys.path.insert(0, str(Path(find_spec("onnxruntime_genai").origin).parent / "models"))
    import builder

    arguments = (None, source, str(folder), precision, target, str(folder / "cache"))
    with with_older_configs():
        parsed = builder.parse_extra_options(*arguments, [*options, "hf_token=false"])
        builder.create_model(*arguments, **parsed)


def mobius(folder, source, target, precision, options):
    import mobius
    from mobius.integrations.ort_genai import write_ort_genai_config

    dtype = precision.replace("fp", "f")
    with with_older_configs():
        flags = dict.fromkeys(options, True)
        package = mobius.build(source, dtype=dtype, execution_provider=target, **flags)
        package.save(str(folder), progress_bar=False)
        write_ort_genai_config(package, str(folder), ep=target, local_config_dir=source)


class Method(torch.nn.Module):
    def __init__(self, model, forward):
        super().__init__()
        self.model, self.forward = model, forward


# The exporter cannot translate transformers' check of the count of image tokens.
@mock.patch.dict(os.environ, TRANSFORMERS_DISABLE_TORCH_CHECK="1")
def smolvlm(folder, source, target, precision, options):
    """mobius leaves out this family's pixel shuffle, and genai's builder takes only its Llama."""
    dtype = torch.float16 if precision == "fp16" else torch.float32
    whole = transformers.Idefics3ForConditionalGeneration.from_pretrained(
        source, dtype=dtype, attn_implementation="eager"
    )
    model, arrays = whole.model, np.load(Path(source, "reference.npz"))

    def vision_encoder(pixel_values, pixel_attention_mask):
        return model.get_image_features(pixel_values, pixel_attention_mask).pooler_output[0]

    def embedding(input_ids, image_features):
        return model.inputs_merger(
            input_ids, model.text_model.embed_tokens(input_ids), image_features
        )

    image = {name: torch.tensor(arrays[name]) for name in ("pixel_values", "pixel_attention_mask")}
    text = {
        "input_ids": torch.tensor(arrays["tokens"][None]),
        "image_features": vision_encoder(**image),
    }
    for graph, inputs, output in (
        (vision_encoder, image, "image_features"),
        (embedding, text, "inputs_embeds"),
    ):
        path = folder / graph.__name__ / "model.onnx"
        path.parent.mkdir()
        names = {"input_names": list(inputs), "output_names": [output]}
        torch.onnx.export(
            Method(model, graph).eval(), tuple(inputs.values()), path, **names, verbose=False
        )

    llama = transformers.LlamaForCausalLM(whole.config.text_config)
    llama.model, llama.lm_head = model.text_model, whole.lm_head
    llama.save_pretrained(folder / "llama")
    save_tokenizer(folder / "llama", llama.config.vocab_size)
    (folder / "decoder").mkdir()
    builder(folder / "decoder", str(folder / "llama"), target, precision, ["exclude_embeds=true"])
    (folder / "decoder/genai_config.json").rename(folder / "genai_config.json")


def main():
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    functions = {function.__name__: function for function in (checkpoint, builder, mobius, smolvlm)}
    for line in sys.stdin:
        name, folder, *arguments = json.loads(line)
        try:
            functions[name](Path(folder), *arguments)
            error = None
        except Exception:
            error = traceback.format_exc()
        print(json.dumps(error), file=replies, flush=True)


if __name__ == "__main__":
    main()
