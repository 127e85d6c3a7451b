"""Qwen3.5-MoE, which has most of what a decoder can have, against NumPy. It needs no PyTorch."""

import json

import numpy as np
import pytest
import safetensors.numpy

from onnxruntime_ep_brolly import BrollyError
from onnxruntime_ep_brolly.generation import Generator
from onnxruntime_ep_brolly.language_model import LanguageModel
from onnxruntime_ep_brolly.model_facts import ModelFacts
from onnxruntime_ep_brolly.writer import Format, convert
from support.compare import assert_close
from support.provider import require_schema

HIDDEN, HEADS, SIZE, EXPERTS, WIDTH, VOCABULARY = 32, 2, 16, 4, 16, 96
TEXT_CONFIG = {
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "hidden_size": HIDDEN,
    "num_attention_heads": HEADS,
    "num_key_value_heads": 1,
    "head_dim": SIZE,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": HEADS,
    "linear_key_head_dim": SIZE,
    "linear_value_head_dim": SIZE,
    "num_experts": EXPERTS,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": WIDTH,
    "shared_expert_intermediate_size": WIDTH,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 128,
}
TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=12)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def silu(x):
    return x * sigmoid(x)


def unit(x):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6)


class Reference:
    """Draws each weight when the model first needs it, under its name in a published checkpoint."""

    def __init__(self):
        self.tensors = {}
        self._random = np.random.default_rng(1)

    def weight(self, name, *shape):
        name = name if name.startswith("lm_head") else f"model.language_model.{name}"
        if name not in self.tensors:
            self.tensors[name] = self._random.normal(0, shape[-1] ** -0.5, shape).astype(np.float32)
        return self.tensors[name].astype(np.float64)

    def linear(self, x, name, rows):
        return x @ self.weight(f"{name}.weight", rows, x.shape[-1]).T

    def norm(self, x, name):
        return unit(x) * (1 + self.weight(f"{name}.weight", x.shape[-1]))

    def delta_net(self, x, name):
        widths = {"qkv": (2 + HEADS) * SIZE, "z": HEADS * SIZE, "a": HEADS, "b": HEADS}
        qkv, z, a, b = (self.linear(x, f"{name}.in_proj_{p}", n) for p, n in widths.items())
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(qkv, [(3, 0), (0, 0)]), 4, axis=0)
        taps = self.weight(f"{name}.conv1d.weight", widths["qkv"], 1, 4)[:, 0]
        q, k, v = np.split(silu((windows * taps).sum(-1)), [SIZE, 2 * SIZE], axis=1)
        q, k = (y / np.linalg.norm(y, axis=1, keepdims=True) for y in (q, k))
        steps = np.logaddexp(0, a + self.weight(f"{name}.dt_bias", HEADS))
        decays = np.exp(-np.exp(self.weight(f"{name}.A_log", HEADS)) * steps)
        state, results = np.zeros((HEADS, SIZE, SIZE)), []
        for t, value in enumerate(v.reshape(-1, HEADS, SIZE)):
            state *= decays[t, :, None, None]
            state += ((value - state @ k[t]) * sigmoid(b[t, :, None]))[..., None] * k[t]
            results.append(state @ q[t] / SIZE**0.5)
        normed = unit(np.array(results)) * self.weight(f"{name}.norm.weight", SIZE)
        return self.linear(normed.reshape(z.shape) * silu(z), f"{name}.out_proj", HIDDEN)

    def attention(self, x, name):
        turns = np.exp(1j * np.outer(np.arange(len(x)), [1, 0.01]))

        def rotate(y):
            turned = (y[..., :2] + 1j * y[..., 2:4]) * turns
            return np.concatenate([turned.real, turned.imag, y[..., 4:]], axis=-1)

        both = self.linear(x, f"{name}.q_proj", 2 * HEADS * SIZE)
        q, gate = both.reshape(-1, HEADS, 2, SIZE).transpose(2, 1, 0, 3)
        k, v = (self.linear(x, f"{name}.{part}_proj", SIZE) for part in "kv")
        q, k = rotate(self.norm(q, f"{name}.q_norm")), rotate(self.norm(k, f"{name}.k_norm"))
        scores = np.tril(np.exp(q @ k.T / SIZE**0.5))
        attended = scores / scores.sum(-1, keepdims=True) @ v * sigmoid(gate)
        return self.linear(np.hstack(attended), f"{name}.o_proj", HIDDEN)

    def mixture(self, x, name):
        shares = np.exp(self.linear(x, f"{name}.gate", EXPERTS))
        shares *= shares >= np.sort(shares)[:, -2:-1]
        fused = self.weight(f"{name}.experts.gate_up_proj", EXPERTS, 2 * WIDTH, HIDDEN)
        gate, up = np.split(np.einsum("th,enh->ten", x, fused), 2, axis=-1)
        down = self.weight(f"{name}.experts.down_proj", EXPERTS, HIDDEN, WIDTH)
        shares /= shares.sum(-1, keepdims=True)
        mixed = np.einsum("te,ten,ehn->th", shares, silu(gate) * up, down)
        name += ".shared_expert"
        gate, up = (self.linear(x, f"{name}.{part}_proj", WIDTH) for part in ("gate", "up"))
        shared = self.linear(silu(gate) * up, f"{name}.down_proj", HIDDEN)
        return mixed + shared * sigmoid(self.linear(x, f"{name}_gate", 1))

    def logits(self, tokens):
        """Of the last token."""
        x = self.weight("embed_tokens.weight", VOCABULARY, HIDDEN)[tokens]
        blocks = [(self.delta_net, "linear_attn"), (self.attention, "self_attn")]
        for index, (block, kind) in enumerate(blocks):
            name = f"layers.{index}"
            x = x + block(self.norm(x, f"{name}.input_layernorm"), f"{name}.{kind}")
            x = x + self.mixture(self.norm(x, f"{name}.post_attention_layernorm"), f"{name}.mlp")
        return self.linear(self.norm(x[-1], "norm"), "lm_head", VOCABULARY)

    def greedy(self, prompt, count):
        tokens = list(prompt)
        for _ in range(count):
            tokens.append(int(self.logits(tokens).argmax()))
        return tokens[len(prompt) :]


REFERENCE = Reference()


@pytest.fixture
def checkpoint(make_checkpoint):
    require_schema("GatedDeltaNet", "qk_l2_norm")
    folder = make_checkpoint().folder
    REFERENCE.logits(TOKENS)
    safetensors.numpy.save_file(REFERENCE.tensors, folder / "model.safetensors")
    config = {"model_type": "qwen3_5_moe", "text_config": TEXT_CONFIG}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture
def path(checkpoint):
    return convert(checkpoint, checkpoint, Format("float32", None))


@pytest.mark.parametrize("is_shared", [True, False])
def test_prompts_steps_rewinds_and_failures(brolly, device, path, monkeypatch, is_shared):
    monkeypatch.setattr(ModelFacts, "shares_cache", lambda _: is_shared)
    session = device.open(path, threads=2, whole=True)
    generator = Generator(device, session, ModelFacts(path), len(TOKENS))

    def check(logits, length):
        assert_close(logits[0], REFERENCE.logits(TOKENS[:length]))

    with brolly.computing(3):
        check(generator.append(TOKENS[:5]), 5)
        check(generator.step(TOKENS[5]), 6)
        check(generator.append(TOKENS[6:9]), 9)
    generator.rewind(4)
    assert generator.length == 0
    check(generator.step(TOKENS[0]), 1)
    with pytest.raises(RuntimeError, match=str(VOCABULARY)):
        generator.step(VOCABULARY)
    check(generator.append(TOKENS[generator.length : 3]), 3)


def test_a_batch_keeps_each_state_to_itself(device, path):
    """Row 1 reads a long prompt between two that answer, and later lies idle between them."""
    model = LanguageModel(path, device, context=32, parallel=3, threads=2)
    model.scheduler._chunk = 6

    def run(*requests):
        completions = []
        for prompt, count in requests:
            settings = model.config.settings(max_tokens=count)
            completions.append(model.completion(list(map(int, prompt)), settings, continues=True))
            model.scheduler.add(completions[-1])
        while model.scheduler.step():
            pass
        assert [c.tokens for c in completions] == [REFERENCE.greedy(*r) for r in requests]
        return completions

    first, middle, last = run((TOKENS[:1], 7), (TOKENS[1:], 1), (TOKENS[3:5], 7))
    changed = [*last.prompt, *last.tokens[:-2], 5, 6]
    turns = [[*c.prompt, *c.tokens, 5] for c in (first, middle)]
    assert [c.cached_tokens for c in run((turns[0], 2), (turns[1], 2), (changed, 2))] == [7, 0, 0]


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_experts": 5}, r"gate.weight has shape \[4, 32\], but config.json implies \[5, 32\]"),
        ({"num_experts_per_tok": 5}, "num_experts_per_tok must be from 1 to 4"),
        ({"moe_intermediate_size": 8}, r"gate_up_proj has shape \[4, 32, 32\], but .* \[4, 16, 32"),
        ({"linear_num_key_heads": 3}, "multiple of linear_num_key_heads"),
        ({"layer_types": ["sliding_attention"] * 2}, "'sliding_attention' among its layer_types"),
        ({"partial_rotary_factor": 0.2}, "partial_rotary_factor leaves 3 channels"),
        ({"quantization_config": {"quant_method": "mxfp4"}}, "quantization_config"),
    ],
)
def test_a_wrong_config_is_named(checkpoint, tmp_path, changes, cause):
    config = {"model_type": "qwen3_5_moe", "text_config": TEXT_CONFIG | changes}
    (checkpoint / "config.json").write_text(json.dumps(config))
    with pytest.raises(BrollyError, match=cause):
        convert(checkpoint, tmp_path / "out", Format())
