"""Tiny random models of any family, made at test time by transformers and by real exporters.

    model = TinyModel({"architectures": ["GraniteForCausalLM"], "model_type": "granite", **SIZES})
    check_export(brolly, model, model.export("builder-cuda-int4"))

Quantising their matrices to 4 or 8 bits in blocks of 32 loses nothing, so a quantised export is
held to transformers' logits as tightly as any other. What is made stays in build/tiny_models, named
by its recipe. Tests that use this are `slow`, and need `tools/bootstrap exporters`.
"""

import atexit
import functools
import hashlib
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime_genai as og

from onnxruntime_ep_brolly import genai
from onnxruntime_ep_brolly.device import BrollyDevice
from onnxruntime_ep_brolly.generation import Generator
from onnxruntime_ep_brolly.model_facts import ModelFacts
from onnxruntime_ep_brolly.tensors import dtype_of, run_session
from support.compare import TOLERANCE, assert_close
from support.decoder import attributes_of
from support.shell import ROOT

SCRIPT = ROOT / "tests" / "exports" / "tiny_models.py"
PYTHON = ROOT / ".deps" / "exporters" / "bin" / "python"
FOLDER = ROOT / "build" / "tiny_models"
# genai's builder takes any product as wide as the vocabulary for the head, so that width is odd.
SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 200,
    "max_position_embeddings": 256,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
# mobius writes these into genai_config.json, where genai refuses them on any provider.
UNKNOWN_TO_GENAI = ("gpt_oss", "granitemoe", "qwen3_moe")


@functools.cache
def _worker():
    assert PYTHON.exists(), "run `tools/bootstrap exporters`"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([PYTHON, "-E", "-P", SCRIPT], **pipes)
    atexit.register(process.communicate)
    return process


def _made(function, *arguments):
    """The folder that a function of SCRIPT fills."""
    tools = [path.read_text() for path in (SCRIPT, SCRIPT.with_name("requirements.txt"))]
    digest = hashlib.sha256(json.dumps([tools, function, arguments]).encode()).hexdigest()
    folder = FOLDER / f"{function}-{digest[:16]}"
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            draft, worker = Path(scratch, "model"), _worker()
            draft.mkdir()
            print(json.dumps([function, str(draft), *arguments]), file=worker.stdin, flush=True)
            error = json.loads(worker.stdout.readline())
            assert error is None, error
            # The tests of another backend may have been faster.
            if not folder.exists():
                draft.rename(folder)
    return folder


@dataclass(frozen=True)
class TinyModel:
    # The whole of config.json, with `architectures`. Special tokens have ids below 8.
    config: dict
    prompt: int = 14
    steps: int = 4
    # Whether the prompt holds an image.
    image: bool = False
    # Whether tensors are named as in published checkpoints, or as in transformers' modules.
    original_format: bool = True

    @property
    def checkpoint(self):
        recipe = (self.config, self.prompt, self.steps, self.image, self.original_format)
        return _made("checkpoint", *recipe)

    @functools.cached_property
    def reference(self):
        """`tokens` of the prompt and of transformers' greedy steps, and each step's `logits`."""
        with np.load(self.checkpoint / "reference.npz") as arrays:
            return dict(arrays)

    def export(self, name):
        """The folder of an export such as mobius-cpu-fp32, or builder-cuda-int4-block_size=64."""
        exporter, target, precision, *options = name.split("-")
        return _made(exporter, str(self.checkpoint), target, precision, options)

    def check_steps(self, run, tolerance):
        """run(start, end) gives the last logits of those tokens. The prompt runs in two parts."""
        ends = [self.prompt * 2 // 3, *range(self.prompt, self.prompt + self.steps)]
        results = [run(start, end).copy() for start, end in zip([0, *ends], ends, strict=False)]
        assert_close(np.stack(results[1:]), self.reference["logits"], tolerance, "logits")


def run_graph(brolly, session, arrays):
    """Feeds a session those of the arrays that it takes, in its own types."""
    feeds = {a.name: np.asarray(arrays[a.name], dtype_of(a)) for a in session.get_inputs()}
    with brolly.computing():
        return run_session(session, feeds)


def _empty_cache(session, folder, path):
    """Zeros for each past input. Keys and values have no slots, unless they hold a window."""
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    windows = {}
    for node in onnx.load(path, load_external_data=False).graph.node:
        if attributes_of(node).get("sliding_window_cache"):
            windows |= dict.fromkeys(node.input[3:5], attributes_of(node)["local_window_size"])
    cache = {}
    for past in session.get_inputs():
        if past.name.startswith("past"):
            symbolic = [1, None, windows.get(past.name, 0), decoder["head_size"]]
            sizes = zip(past.shape, symbolic, strict=False)
            cache[past.name] = np.zeros([n if isinstance(n, int) else other for n, other in sizes])
    return cache


def _embeddings(brolly, model, folder):
    """The decoder's inputs for all tokens, from the other two graphs of a vision-language model."""
    arrays = model.reference | {"input_ids": model.reference["tokens"][None]}
    arrays["pixel_position_ids"] = arrays.get("image_position_ids")
    encoder, embedding = (
        brolly.session(folder / part / "model.onnx") for part in ("vision_encoder", "embedding")
    )
    features = run_graph(brolly, encoder, arrays)
    features = {name: value.reshape(-1, value.shape[-1]) for name, value in features.items()}
    return run_graph(brolly, embedding, arrays | features)


def tolerance_of(session):
    """By the type of the cache, since logits may be wider. Layers add up their errors."""
    past = next(argument for argument in session.get_inputs() if argument.name.endswith(".key"))
    return 2 * TOLERANCE[dtype_of(past)]


def check_export(brolly, model, folder, tolerance=None):
    """All of an export runs on the backend under test, and gives transformers' logits."""
    tokens = model.reference["tokens"]
    per_token = {"input_ids": tokens[None]}
    per_token |= _embeddings(brolly, model, folder) if model.image else {}
    path = folder / ("decoder/model.onnx" if model.image else "model.onnx")
    session = brolly.session(path)
    cache = _empty_cache(session, folder, path)
    rank = next((len(a.shape) for a in session.get_inputs() if a.name == "position_ids"), 2)
    positions = np.broadcast_to(np.arange(len(tokens)), (3, 1, len(tokens))[-rank:])
    positions = model.reference.get("position_ids", positions)

    def run(start, end):
        arrays = {name: value[:, start:end] for name, value in per_token.items()}
        arrays |= {"attention_mask": np.ones((1, end)), "position_ids": positions[..., start:end]}
        outputs = run_graph(brolly, session, arrays | cache)
        cache.update({name: outputs["present." + name.partition(".")[2]] for name in cache})
        return outputs["logits"][0, -1]

    model.check_steps(run, tolerance or tolerance_of(session))


def check_generator(brolly, model, folder):
    """So does the loop of `brolly chat`, with the cache on the device."""
    path, tokens = folder / "model.onnx", model.reference["tokens"]
    session = brolly.session(path)
    generator = Generator(BrollyDevice(brolly.devices[0]), session, ModelFacts(path), len(tokens))
    before = brolly.counter(f"runs.{brolly.backend}")
    model.check_steps(
        lambda start, end: generator.append(tokens[start:end])[0], tolerance_of(session)
    )
    assert brolly.counter(f"runs.{brolly.backend}") > before


def check_genai(brolly, model, folder):
    """onnxruntime-genai generates transformers' tokens, on the backend under test alone."""
    tokens = model.reference["tokens"]
    with (
        mock.patch.object(genai, "get_library_path", lambda: str(brolly.library)),
        mock.patch.dict("os.environ", BROLLY_PROFILE=brolly.backend),
    ):
        config = genai.configure(folder, strict=1)
        written = json.loads((folder / "genai_config.json").read_text())
        if written["model"]["type"] in UNKNOWN_TO_GENAI:
            config.overlay(json.dumps({"model": {"type": "decoder"}}))
        # Qwen's tokenizer class adds an end token that lies beyond these small vocabularies.
        config.overlay(json.dumps({"model": {"eos_token_id": SIZES["eos_token_id"]}}))
        loaded = og.Model(config)
    parameters = og.GeneratorParams(loaded)
    parameters.set_search_options(do_sample=False, max_length=len(tokens))
    generator = og.Generator(loaded, parameters)
    # genai runs Qwen3.5's first step twice.
    with brolly.computing(model.steps + model.config["model_type"].startswith("qwen3_5")):
        generator.append_tokens(tokens[: model.prompt].tolist())
        for _ in range(model.steps):
            generator.generate_next_token()
    assert generator.get_sequence(0).tolist() == tokens.tolist()
