"""Transformers and detectors as PyTorch exports them run whole, at several shapes a session."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import helper
from onnxruntime.transformers.optimizer import optimize_model

from support import reference
from support.compare import FLOATS, assert_close
from support.graph import Graph
from support.quantized import random_quantized

EXPORTS = Path(__file__).parent.parent / "exports"
TORCH_PYTHON = EXPORTS.parent.parent / ".deps" / "torch" / "bin" / "python"
TINY = sorted(path.stem for path in EXPORTS.glob("*.onnx"))
DETECTORS = ["faster_rcnn", "mask_rcnn", "keypoint_rcnn", "retinanet", "deformable_detr"]
NETWORKS = [
    *("unet-script14", "unet-dynamo", "vae_decoder-script17", "vae_decoder-dynamo"),
    *("wav2vec2-script14", "trocr-script17", "trocr-dynamo"),
    *("detr-script14", "detr-script20", "detr-dynamo"),
]


def check(brolly, path, runs, tolerance=None, original=None):
    """The reference runs `original`, if there is one."""
    session = brolly.session(path, strict="1")
    expected = reference.session(onnx.load(original or path))
    for feeds in runs:
        pairs = zip(
            brolly.run(session, feeds), expected.run(None, reference.widen(feeds)), strict=True
        )
        for index, (ours, theirs) in enumerate(pairs):
            assert_close(ours, theirs, tolerance, f"output {index}")


def load_runs(folder, name):
    runs = {}
    for key, array in np.load(folder / f"{name}.npz").items():
        run, input_name = key.split("/")
        runs.setdefault(run, {})[input_name] = array
    return runs.values()


def check_export(brolly, folder, name, tolerance=None):
    check(brolly, folder / f"{name}.onnx", load_runs(folder, name), tolerance)


def run_with_torch(script, *arguments):
    python = TORCH_PYTHON if TORCH_PYTHON.exists() else sys.executable
    subprocess.run([python, EXPORTS / script, *arguments], check=True)


def export(folder, name, size):
    run_with_torch("export.py", name, "--size", size, "--folder", folder)


@pytest.mark.parametrize("name", TINY)
def test_tiny(brolly, name):
    check_export(brolly, EXPORTS, name)


@pytest.mark.parametrize("name", ["qwen2-fp32-dynamo23", "qwen2-fp16-dynamo"])
def test_plain_decoder_with_four_bit_weights(brolly, tmp_path, name):
    """The q4 and q4f16 files of transformers.js are plain exports with their products replaced."""
    model = onnx.load(EXPORTS / f"{name}.onnx")
    graph = Graph(np.float16 if "fp16" in name else np.float32)
    matrices = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[1] in matrices:
            columns, rows = matrices[node.input[1]]
            random_quantized(graph, rows, columns, zero_points="packed").multiply(
                graph, node.input[0]
            )
            graph.nodes[-1].output[0] = node.output[0]
            node.CopyFrom(graph.nodes[-1])
    assert len(graph.nodes) == 8
    model.graph.initializer.extend(graph.constants)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, tmp_path / "model.onnx")
    check(brolly, tmp_path / "model.onnx", load_runs(EXPORTS, name))


@pytest.mark.only_on("cpu", "real")
@pytest.mark.parametrize("form", ["published", "fused", "fused-fp16"])
def test_minilm(brolly, tmp_path, form):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    if form != "published":
        model = optimize_model(path, "bert", num_heads=12, hidden_size=384, opt_level=0)
        assert model.get_fused_operator_statistics()["Attention"] == 6
        if form == "fused-fp16":
            model.convert_float_to_float16()
        path = tmp_path / "model.onnx"
        model.save_model_to_file(str(path))
    ids = np.random.default_rng(0).integers(1000, 30000, (3, 40))
    mask = (np.arange(40) < np.array([[40], [25], [3]])).astype(np.int64)
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    runs = [feeds, {name: array[:1, :7] for name, array in feeds.items()}]
    check(brolly, path, runs, 1e-2 if form == "fused-fp16" else None)


@pytest.mark.slow
@pytest.mark.only_on("cpu")
@pytest.mark.parametrize(
    "name", ["dinov2-fp32-dynamo", "whisper_encoder-fp32-script17", "whisper_decoder-fp32-dynamo"]
)
def test_trained(brolly, tmp_path, name):
    export(tmp_path, name, "trained")
    check_export(brolly, tmp_path, name)


@pytest.mark.slow
@pytest.mark.only_on("real")
@pytest.mark.parametrize("name", TINY)
def test_full_size(brolly, tmp_path, name):
    export(tmp_path, name, "full")
    check_export(brolly, tmp_path, name, 2e-2 if "fp16" in name else None)


@pytest.fixture(scope="module")
def detectors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detectors")
    run_with_torch("detectors.py", *DETECTORS, "--folder", folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", DETECTORS)
def test_detector(brolly, detectors, name):
    check_export(brolly, detectors, name)


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    run_with_torch("networks.py", *NETWORKS, "--folder", folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_network(brolly, networks, name):
    check_export(brolly, networks, name)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["unet-script14", "vae_decoder-script17"])
def test_optimised_diffusion(brolly, networks, tmp_path, monkeypatch, name, dtype):
    """The CPU provider lacks what this optimiser writes, so it runs the plain export."""
    # Its own way to count the heads fails with the newest numpy.
    monkeypatch.setattr("fusion_attention_unet.FusionAttentionUnet.get_num_heads", lambda *_: 2)
    original, path = networks / f"{name}.onnx", tmp_path / "model.onnx"
    model = optimize_model(str(original), "unet" if "unet" in name else "vae", opt_level=0)
    assert {"NhwcConv", "GroupNorm"} <= {node.op_type for node in model.nodes()}
    if dtype == np.float16:
        model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(path))
    check(brolly, path, load_runs(networks, name), 2e-2 if dtype == np.float16 else None, original)
