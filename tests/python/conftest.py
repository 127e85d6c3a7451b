import io
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from ml_dtypes import bfloat16

import onnxruntime_ep_brolly
from onnxruntime_ep_brolly import library
from onnxruntime_ep_brolly.commands import main
from onnxruntime_ep_brolly.device import find_device
from support.shell import ROOT

WORDS = ["<end>", "<user>", "<assistant>", "<unknown>", *(f"w{index}" for index in range(92))]
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}> {{ m.content }} {% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 80,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": len(WORDS),
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1000.0,
}


@pytest.fixture(autouse=True, scope="session")
def library_under_test(pytestconfig):
    path = str(Path(pytestconfig.getoption("--library")).resolve())
    with pytest.MonkeyPatch.context() as patch:
        if Path(path) != Path(library.__file__).with_name("libbrolly.so").resolve():
            patch.setattr(library, "get_library_path", lambda: path)
        yield


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    """Conversions go to a folder of the test's own, while downloads stay where they were."""
    from huggingface_hub.constants import HF_HOME

    monkeypatch.setenv("HF_HOME", HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def device(brolly):
    return find_device(brolly.backend)


@pytest.fixture
def command(brolly, capfd, monkeypatch):
    """Runs `brolly` in this process, on the backend under test."""

    def run(name, *arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        device = [] if name in ("cache", "devices") else ["--device", brolly.backend]
        capfd.readouterr()
        try:
            code = main([name, *device, *map(str, arguments)])
        except SystemExit as stop:
            code = stop.code
        out, err = capfd.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return run


@pytest.fixture
def refusal(command):
    """The one line with which the command refuses."""

    def run(*arguments, **keywords):
        result = command(*arguments, **keywords)
        assert (result.code, result.err.count("\n")) == (1, 1), result.err
        assert result.err.startswith("brolly: ")
        return result.err

    return run


@pytest.fixture
def spawn():
    """Starts Python in a new process that can import the package."""

    def start(*arguments, variables=(), **keywords):
        folder = str(Path(onnxruntime_ep_brolly.__file__).parent.parent)
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, "PYTHONPATH": path, **dict(variables)}
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        command = [sys.executable, *map(str, arguments)]
        return subprocess.Popen(command, env=environment, text=True, **{**streams, **keywords})

    return start


def random_tensors(config):
    random = np.random.default_rng(0)
    hidden, wide = config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim", hidden // config["num_attention_heads"])
    q, kv = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    layer = {
        "input_layernorm.weight": (hidden,),
        "post_attention_layernorm.weight": (hidden,),
        "self_attn.o_proj.weight": (hidden, q),
        "mlp.gate_proj.weight": (wide, hidden),
        "mlp.up_proj.weight": (wide, hidden),
        "mlp.down_proj.weight": (hidden, wide),
    }
    for name, rows in (("q", q), ("k", kv), ("v", kv)):
        layer[f"self_attn.{name}_proj.weight"] = (rows, hidden)
        if config["model_type"] == "qwen2" or config.get("attention_bias"):
            layer[f"self_attn.{name}_proj.bias"] = (rows,)
        if config["model_type"] == "qwen3" and name != "v":
            layer[f"self_attn.{name}_norm.weight"] = (head,)
    for name, (rows, *_) in list(layer.items()):
        has_bias = "o_proj" in name and config.get("attention_bias")
        if has_bias or (name.startswith("mlp") and config.get("mlp_bias")):
            layer[name.replace("weight", "bias")] = (rows,)
    table = (config["vocab_size"], hidden)
    shapes = {"model.embed_tokens.weight": table, "model.norm.weight": (hidden,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = table
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}

    def values(name, shape):
        if len(shape) == 1:
            return random.normal(size=shape) / 8 + ("norm" in name)
        # Every block spans the same 16 levels, so that quantisation loses next to nothing.
        levels = random.integers(-8, 8, shape)
        levels[:, 0::16], levels[:, 1::16] = -8, 7
        levels = random.permuted(levels.reshape(-1, 16), axis=1).reshape(shape)
        return levels / 32

    return {name: values(name, shape).astype(bfloat16) for name, shape in shapes.items()}


@pytest.fixture(scope="session")
def transformers():
    """Calls a function of transformers_reference.py, in the Python that has PyTorch."""
    python = ROOT / ".deps" / "torch" / "bin" / "python"
    script = Path(__file__).with_name("transformers_reference.py")
    command = [python if python.exists() else sys.executable, "-E", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:

        def call(function, folder, *arguments):
            print(json.dumps([function, str(folder), *arguments]), file=process.stdin, flush=True)
            reply = json.loads(process.stdout.readline())
            assert "error" not in reply, reply["error"]
            return reply["result"]

        yield call


def write_tokenizer(folder):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": index, "content": word, "special": True, **flags}
            for index, word in enumerate(WORDS[:1])
        ],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": False},
        "model": {
            "type": "WordLevel",
            "vocab": {word: index for index, word in enumerate(WORDS)},
            "unk_token": "<unknown>",
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer, indent=1))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}, indent=1))


@pytest.fixture
def make_checkpoint(tmp_path):
    """Writes a tiny bf16 checkpoint, with a tokenizer whose words are w0 to w91."""

    def make(shards=1, **changes):
        folder, config = tmp_path / "modèle 1", CONFIG | changes
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config, indent=1))
        tensors = random_tensors(config)
        files = (
            [f"model-{i}.safetensors" for i in range(shards)]
            if shards > 1
            else ["model.safetensors"]
        )
        weight_map = {name: files[index % shards] for index, name in enumerate(tensors)}
        for file in files:
            part = {name: tensors[name] for name in tensors if weight_map[name] == file}
            safetensors.numpy.save_file(part, folder / file)
        if shards > 1:
            index = json.dumps({"metadata": {}, "weight_map": weight_map})
            (folder / "model.safetensors.index.json").write_text(index)
        write_tokenizer(folder)
        return SimpleNamespace(folder=folder, config=config, tensors=tensors)

    return make
