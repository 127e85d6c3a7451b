import dataclasses
import json

import numpy as np
import onnx
import pytest
import safetensors.numpy

from onnxruntime_ep_brolly import BrollyError
from onnxruntime_ep_brolly.device import Device
from onnxruntime_ep_brolly.generation import Generator
from onnxruntime_ep_brolly.graph_walk import count_nodes
from onnxruntime_ep_brolly.model_facts import ModelFacts
from onnxruntime_ep_brolly.writer import SHAPES, Format, convert, data_file, write_random
from onnxruntime_ep_brolly.writer.weights import quantize
from support.decoder import fixture_path
from support.provider import require_schema

pytestmark = pytest.mark.only_on("cpu")

TOKENS = list(np.random.default_rng(1).integers(96, size=40))
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
ALTERNATING = {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
CONFIGS = [
    {},
    {"shards": 3, "tie_word_embeddings": True},
    {"attention_bias": True},
    {"mlp_bias": True},
    {"rope_scaling": LLAMA3_SCALING},
    {"rope_parameters": LLAMA3_SCALING | {"rope_theta": 500.0}},
    {"rope_scaling": {"type": "linear", "factor": 4.0}},
    {"rope_scaling": {"type": "dynamic", "factor": 4.0}},
    {"rope_scaling": YARN},
    {"rope_parameters": YARN | {"attention_factor": 1.5}},
    {"rope_scaling": YARN, "rope_parameters": {"rope_type": "default", "rope_theta": 1000.0}},
    {"model_type": "mistral", "sliding_window": 9},
    {"model_type": "mistral", "head_dim": 16, **ALTERNATING},
    {"model_type": "qwen2", "eos_token_id": [2, 3]},
    {
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 9,
        "max_window_layers": 1,
    },
    {"model_type": "qwen3", "head_dim": 32},
    {"model_type": "qwen3", "head_dim": 32, "attention_bias": True},
    {"model_type": "qwen3", "head_dim": 32, "use_sliding_window": True, **ALTERNATING},
]
# Points that the reference in this file does not model.
FINER_CONFIGS = [
    {"rope_scaling": YARN | {"beta_fast": 16.0, "beta_slow": 2.0, "truncate": False}},
    {"rope_scaling": YARN | {"mscale": 0.7, "mscale_all_dim": 1.3}},
    {"rope_scaling": {"type": "yarn", "factor": 2.0}},
    {"rope_scaling": YARN, "original_max_position_embeddings": 32},
    {"rope_scaling": YARN, "rope_parameters": {"rope_theta": 50.0}},
    {"partial_rotary_factor": 0.5},
    {"sliding_window": 9},
    {"hidden_act": "swish"},
    {"model_type": "mistral", "attention_bias": True, "mlp_bias": True, "sliding_window": None},
    {"model_type": "ministral", "head_dim": 16, "sliding_window": 9},
    {"model_type": "qwen2", "sliding_window": 9, "max_window_layers": 0},
]


def logits_of(model):
    device = Device()
    generator = Generator(device, device.open(model, threads=1), ModelFacts(model), len(TOKENS))
    return generator.append(TOKENS)[0].astype(np.float64)


def reference_turns(config, size):
    """Each position's rotation of each pair of channels, as complex numbers."""
    scaling = config.get("rope_scaling") or config.get("rope_parameters") or {}
    theta, factor = scaling.get("rope_theta", config["rope_theta"]), scaling.get("factor", 1)
    frequencies = theta ** (-np.arange(0, size, 2) / size)
    turns = scaling.get("original_max_position_embeddings", 0) * frequencies / (2 * np.pi)
    kind, amplitude = scaling.get("rope_type", scaling.get("type")), 1
    if kind == "linear":
        frequencies /= factor
    elif kind == "llama3":
        ends = [scaling["low_freq_factor"], scaling["high_freq_factor"]]
        frequencies *= np.interp(turns, ends, [1 / factor, 1])
    elif kind == "yarn":
        ends = [max((turns > 32).sum() - 1, 0), (turns > 1).sum()]
        frequencies *= np.interp(np.arange(size // 2), ends, [1, 1 / factor])
        amplitude = scaling.get("attention_factor", 1 + np.log(factor) / 10)
    return amplitude * np.exp(1j * np.outer(np.arange(len(TOKENS)), frequencies))


def reference_window(config, layer):
    kinds = config.get("layer_types")
    is_full = (
        kinds[layer] == "full_attention" if kinds else layer < config.get("max_window_layers", 0)
    )
    return len(TOKENS) if is_full else config.get("sliding_window", len(TOKENS))


def reference_logits(config, tensors):
    """The last token's logits, from the checkpoint in float64, with no ONNX involved."""
    weights = {name: tensor.astype(np.float64) for name, tensor in tensors.items()}
    count, heads = len(TOKENS), config["num_attention_heads"]
    size = config.get("head_dim", config["hidden_size"] // heads)
    turn = reference_turns(config, size)[:, None]
    distance = np.subtract.outer(np.arange(count), np.arange(count))

    def norm(x, name):
        mean_square = (x**2).mean(-1, keepdims=True) + config["rms_norm_eps"]
        return x / np.sqrt(mean_square) * weights[f"{name}.weight"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def project(x, name):
        x = linear(x, f"{name}_proj").reshape(count, -1, size)
        x = norm(x, f"{name}_norm") if f"{name}_norm.weight" in weights else x
        return x.repeat(heads // x.shape[1], axis=1)

    def rotate(x):
        turned = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * turn
        return np.concatenate([turned.real, turned.imag], axis=-1)

    x = weights["model.embed_tokens.weight"][TOKENS]
    for index in range(config["num_hidden_layers"]):
        layer = f"model.layers.{index}"
        visible = (distance >= 0) & (distance < reference_window(config, index))
        y = norm(x, f"{layer}.input_layernorm")
        q, k, v = (project(y, f"{layer}.self_attn.{part}") for part in "qkv")
        scores = np.exp(np.einsum("qhd,khd->hqk", rotate(q), rotate(k)) / size**0.5) * visible
        attended = np.einsum("hqk,khd->qhd", scores / scores.sum(-1, keepdims=True), v)
        x = x + linear(attended.reshape(count, -1), f"{layer}.self_attn.o_proj")
        y = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = linear(y, f"{layer}.mlp.gate_proj"), linear(y, f"{layer}.mlp.up_proj")
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    head = "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
    return linear(norm(x, "model.norm"), head)[-1]


def error_of(checkpoint, folder, form):
    expected = reference_logits(checkpoint.config, checkpoint.tensors)
    actual = logits_of(convert(checkpoint.folder, folder, form))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.fixture(autouse=True)
def small_jobs(monkeypatch):
    """Cuts even a tiny matrix into several jobs."""
    monkeypatch.setattr(data_file, "_VALUES_PER_JOB", 1500)


def case_name(changes):
    return "-".join(changes) + changes.get("model_type", "")


@pytest.mark.parametrize("changes", CONFIGS, ids=case_name)
def test_conversion_keeps_the_function(make_checkpoint, tmp_path, changes):
    assert error_of(make_checkpoint(**changes), tmp_path, Format("float32", None)) < 1e-5


def assert_like_transformers(transformers, folder, tmp_path):
    expected = transformers("logits", folder, list(map(int, TOKENS)))
    actual = logits_of(convert(folder, tmp_path, Format("float32", None)))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("changes", CONFIGS + FINER_CONFIGS, ids=case_name)
def test_conversion_gives_the_logits_of_transformers(
    make_checkpoint, transformers, tmp_path, changes
):
    assert_like_transformers(transformers, make_checkpoint(**changes).folder, tmp_path)


@pytest.fixture(params=["bare names", "head alone", "both alike", "both differ"])
def tied_checkpoint(request, make_checkpoint):
    """The config says tied, and the files hold that in one of the usual ways."""
    checkpoint = make_checkpoint(tie_word_embeddings=True)
    stored, table = dict(checkpoint.tensors), "model.embed_tokens.weight"
    if request.param == "bare names":
        stored = {name.removeprefix("model."): tensor for name, tensor in stored.items()}
    elif request.param == "head alone":
        stored["lm_head.weight"] = stored.pop(table)
    else:
        stored["lm_head.weight"] = checkpoint.tensors["lm_head.weight"] = stored[table].copy()
        if request.param == "both differ":
            stored["lm_head.weight"][-1] *= -1
    safetensors.numpy.save_file(stored, checkpoint.folder / "model.safetensors", {"format": "pt"})
    return checkpoint


def test_tied_weights_however_they_are_stored(tied_checkpoint, tmp_path):
    assert error_of(tied_checkpoint, tmp_path, Format("float32", None)) < 1e-5


@pytest.mark.slow
def test_tied_weights_as_transformers_reads_them(tied_checkpoint, transformers, tmp_path):
    assert_like_transformers(transformers, tied_checkpoint.folder, tmp_path)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    ("form", "limit"),
    [
        (Format("float16", None, prune_head=False), 1e-2),
        (Format("float32", 8, 16), 1e-5),
        (Format("float16", 8, 128, zero_points=True), 1e-2),
        (Format("float32", 4, 32), 1e-5),
        (Format("float32", 4, 16, zero_points=True), 1e-5),
    ],
    ids=str,
)
def test_each_format_stays_close(make_checkpoint, tmp_path, form, limit, tied):
    assert error_of(make_checkpoint(tie_word_embeddings=tied), tmp_path, form) < limit


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_quantisation_rounds_to_the_nearest_level(bits, zero_points):
    rows = np.random.default_rng(0).normal(size=(50, 80))
    rows[0], rows[1] = 0, np.abs(rows[1])
    packed, scales, zeros = quantize(rows, Format(bits=bits, zero_points=zero_points))

    def unpack(data):
        data = data if bits == 8 else np.stack([data & 15, data >> 4], axis=-1)
        return data.reshape(len(rows), -1).astype(np.float64)

    steps = scales.astype(np.float64).repeat(32, axis=1)[:, :80]
    zero = unpack(zeros).repeat(32, axis=1)[:, :80] if zero_points else 2 ** (bits - 1)
    levels = unpack(packed)[:, :80]
    error = np.abs((levels - zero) * steps - rows)
    # Only the highest level can lie up to a whole step from its value.
    assert (error <= np.abs(steps) * np.where(levels == 2**bits - 1, 1.13, 0.501)).all()
    assert np.abs(steps).max() <= 2.01 * np.abs(rows).max() / (2**bits - 1)


def narrowed(shape, **changes):
    """As deep as it was."""
    narrow = {"hidden_size": 64, "intermediate_size": 96, "heads": 2, "kv_heads": 1}
    narrow |= {"head_size": 64, "vocab_size": 512, "context_length": 64, "short_context": 16}
    if shape.experts:
        require_schema("QMoE", "weights_prepacked")
        shared = min(shape.experts.shared_width, 32)
        few = {"count": 3, "chosen": 2, "width": 32, "shared_width": shared}
        narrow["experts"] = dataclasses.replace(shape.experts, **few)
    if shape.delta_net:
        require_schema("GatedDeltaNet", "qk_l2_norm")
        small = {"key_heads": 1, "value_heads": 2, "key_size": 16, "value_size": 16}
        narrow["delta_net"] = dataclasses.replace(shape.delta_net, **small)
    return dataclasses.replace(shape, **narrow | changes)


@pytest.mark.parametrize("form", [Format(), Format(bits=8, zero_points=True)], ids=str)
@pytest.mark.parametrize("name", SHAPES)
def test_random_models_stay_of_unit_size_at_full_depth(tmp_path, monkeypatch, name, form):
    monkeypatch.undo()
    assert 0.7 < logits_of(write_random(tmp_path, narrowed(SHAPES[name]), form)).std() < 1.5


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("name", ["llama-3.2-1b", "gpt-oss-20b", "qwen3.5-35b-a3b"])
def test_the_size_of_a_model_is_known_before_it_is_written(tmp_path, monkeypatch, name, on_gpu):
    monkeypatch.undo()
    shape = narrowed(SHAPES[name], layers=4, hidden_size=256, context_length=2)
    if shape.sinks:
        shape = dataclasses.replace(shape, experts=dataclasses.replace(shape.experts, mxfp4=True))
    loaded = ModelFacts(write_random(tmp_path, shape, Format())).loaded_bytes(on_gpu=on_gpu)
    assert 0.92 * loaded < shape.weight_bytes(Format(), on_gpu=on_gpu) <= loaded


def test_a_seed_gives_the_same_model_in_either_type(tmp_path):
    half, single, other = (
        logits_of(
            write_random(tmp_path / f"{dtype}{seed}", SHAPES["tiny"], Format(dtype), seed=seed)
        )
        for dtype, seed in (("float16", 0), ("float32", 0), ("float32", 1))
    )
    assert np.abs(half - single).max() < 0.02 < 1 < np.abs(other - single).max()


def test_layout_is_the_builders(tmp_path):
    def operators(path):
        return {node.op_type for node in onnx.load(path, load_external_data=False).graph.node}

    ours = operators(write_random(tmp_path, SHAPES["tiny"], Format(prune_head=False)))
    assert ours == operators(fixture_path("llama3-cuda-int4"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gpt2"}, "model_type 'gpt2'"),
        ({"quantization_config": {}}, "quantization_config"),
        ({"rope_scaling": {"type": "longrope"}}, "rope type 'longrope'"),
        ({"is_causal": False}, "is_causal false"),
        ({"model_type": "mistral", "layer_types": ["chunked_attention"] * 2}, "layer_types"),
        ({"hidden_size": "64"}, "hidden_size must be a number"),
        ({"hidden_act": "gelu"}, "hidden_act 'gelu'"),
        ({"eos_token_id": [1, 2.5]}, "eos_token_id must be a token id .* not 2.5"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers must be from 1 to 1024"),
        ({"num_key_value_heads": 3}, "cannot share 3"),
        ({"num_hidden_layers": 3}, "lack model.layers.2"),
        ({"intermediate_size": 96}, r"has shape \[80, 64\], but config.json implies \[96, 64\]"),
    ],
)
def test_a_wrong_config_is_named(make_checkpoint, tmp_path, changes, cause):
    checkpoint = make_checkpoint()
    (checkpoint.folder / "config.json").write_text(json.dumps(checkpoint.config | changes))
    with pytest.raises(BrollyError, match=cause):
        convert(checkpoint.folder, tmp_path / "out", Format())
    assert not (tmp_path / "out").exists()


def test_wrong_weights_are_named(make_checkpoint, tmp_path):
    checkpoint = make_checkpoint()
    path = checkpoint.folder / "model.safetensors"

    def refused(cause):
        with pytest.raises(BrollyError, match=cause):
            convert(checkpoint.folder, tmp_path, Format())
        assert not (tmp_path / "model.onnx").exists()

    checkpoint.tensors["lm_head.weight"][5, 5] = np.nan
    safetensors.numpy.save_file(checkpoint.tensors, path)
    refused("lm_head.weight holds NaN")
    path.write_bytes(path.read_bytes()[:-100])
    refused("cannot read .*model.safetensors")
    path.rename(tmp_path / "outside.safetensors")
    index = {"weight_map": {"lm_head.weight": "../outside.safetensors"}}
    (checkpoint.folder / "model.safetensors.index.json").write_text(json.dumps(index))
    refused("not a file in its folder")


@pytest.mark.parametrize(("bits", "view"), [(4, "Reshape"), (None, "Transpose")])
def test_a_tied_table_is_never_copied(brolly, device, tmp_path, bits, view):
    loaded, views = [], []
    for tied in False, True:
        shape = dataclasses.replace(SHAPES["tiny"], vocab_size=4096, tied=tied)
        path = write_random(tmp_path / str(tied), shape, Format(bits=bits))
        with brolly.counting() as rise:
            session = device.open(path, whole=True, inspected=True)
        loaded.append(rise["weight_bytes_loaded"])
        views.append(count_nodes(session, ModelFacts(path))[0][view])
    assert views[1] == views[0] + 1
    assert loaded[1] <= loaded[0] - 4096 * 64 * 2
