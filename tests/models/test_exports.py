"""Transformers as PyTorch exports them run whole, at several shapes in one session."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

from support import reference
from support.compare import assert_close

EXPORTS = Path(__file__).parent.parent / "exports"
TORCH_PYTHON = EXPORTS.parent.parent / ".deps" / "torch" / "bin" / "python"
TINY = sorted(path.stem for path in EXPORTS.glob("*.onnx"))


def check(brolly, path, runs, tolerance=None):
    session = brolly.session(path)
    expected = reference.session(onnx.load(path))
    for feeds in runs:
        pairs = zip(
            brolly.run(session, feeds), expected.run(None, reference.widen(feeds)), strict=True
        )
        for index, (ours, theirs) in enumerate(pairs):
            assert_close(ours, theirs, tolerance, f"output {index}")


def check_export(brolly, folder, name, tolerance=None):
    runs = {}
    for key, array in np.load(folder / f"{name}.npz").items():
        run, input_name = key.split("/")
        runs.setdefault(run, {})[input_name] = array
    check(brolly, folder / f"{name}.onnx", runs.values(), tolerance)


def export(folder, name, size):
    python = TORCH_PYTHON if TORCH_PYTHON.exists() else sys.executable
    subprocess.run(
        [python, EXPORTS / "export.py", name, "--size", size, "--folder", folder], check=True
    )


@pytest.mark.parametrize("name", TINY)
def test_tiny(brolly, name):
    check_export(brolly, EXPORTS, name)


@pytest.mark.only_on("cpu", "real")
def test_published_minilm(brolly):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 30000, (3, 40))
    mask = (np.arange(40) < np.array([[40], [25], [3]])).astype(np.int64)
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    check(brolly, path, [feeds, {name: array[:1, :7] for name, array in feeds.items()}])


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
