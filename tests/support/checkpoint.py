"""SmolLM2's trained weights, whole or cut down.

For a machine without a network, make a folder of about 30 MB and name it in BROLLY_TEST_CHECKPOINT:

    python tests/support/checkpoint.py FOLDER
"""

import json
import os
import re
import sys
from pathlib import Path

import ml_dtypes  # noqa: F401 (teaches numpy about bfloat16)
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file, save_file

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def locate():
    files = ["config.json", "model.safetensors"]
    folder = os.environ.get("BROLLY_TEST_CHECKPOINT")
    return Path(folder or snapshot_download(REPOSITORY, allow_patterns=files))


def cut(source, destination, layers, vocabulary):
    """Keep the first layers and the first tokens."""
    tensors = {}
    for name, tensor in load_file(source / "model.safetensors").items():
        layer = re.search(r"layers\.(\d+)", name)
        if not layer or int(layer[1]) < layers:
            tensors[name] = tensor[:vocabulary] if "embed_tokens" in name else tensor
    config = json.loads((source / "config.json").read_text())
    config |= {"num_hidden_layers": layers, "vocab_size": vocabulary}
    destination.mkdir(parents=True, exist_ok=True)
    save_file(tensors, destination / "model.safetensors")
    (destination / "config.json").write_text(json.dumps(config))
    return destination


if __name__ == "__main__":
    cut(locate(), Path(sys.argv[1]), layers=3, vocabulary=8192)
