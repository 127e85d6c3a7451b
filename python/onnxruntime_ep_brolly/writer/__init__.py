"""Writes ONNX decoders in the layout of onnxruntime-genai's model builder, without PyTorch.

    write_random(folder, SHAPES["tiny"], Format(dtype="float16", bits=4))
    convert(checkpoint_folder, folder, Format(dtype="float32", bits=8))

Both leave model.onnx, model.onnx.data and genai_config.json in `folder`, and return the path of
model.onnx. They import onnx only when called, as that is slow and running a model needs none of it.
"""

import dataclasses
from pathlib import Path

from ..progress import Progress
from .architecture import Architecture
from .checkpoint import CheckpointWeights
from .families import read_architecture
from .random_weights import RandomWeights
from .rope import Rope
from .shapes import SHAPES
from .weights import Format

__all__ = ["SHAPES", "Architecture", "Format", "Rope", "convert", "write_random"]


def write_random(
    folder: Path,
    architecture: Architecture,
    weight_format: Format,
    *,
    seed: int = 0,
    progress: Progress | None = None,
) -> Path:
    """Writes a model with random weights. A seed gives the same values in fp16 and in fp32."""
    from .decoder import write_decoder

    return write_decoder(folder, architecture, weight_format, RandomWeights(seed), progress)


def convert(
    checkpoint: Path,
    folder: Path,
    weight_format: Format,
    *,
    architecture: Architecture | None = None,
    progress: Progress | None = None,
) -> Path:
    """Converts a folder of safetensors files. By default its config.json gives the architecture."""
    from .decoder import write_decoder

    shape = architecture or read_architecture(checkpoint / "config.json")
    weights = CheckpointWeights(checkpoint, shape)
    tied = shape.tied and weights.tie((shape.vocab_size, shape.hidden_size))
    shape = dataclasses.replace(shape, tied=tied)
    return write_decoder(folder, shape, weight_format, weights, progress)
