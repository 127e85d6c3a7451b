"""Where each family's checkpoint holds the weights that the writer asks for.

The writer names weights as a Llama checkpoint does, with a row for each output, and adds

    self_attn.gate_proj                   beside q_proj
    mlp.router
    mlp.experts.N.gate_proj, up_proj and down_proj

Checkpoints fuse, stack and transpose those in several ways.
"""

import re
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from .architecture import Architecture
from .weights import Array

# Names that published checkpoints use in place of those of transformers' modules.
_OLDER_NAMES = {
    "block_sparse_moe.experts.gate_up_proj": "block_sparse_moe.input_linear.weight",
    "block_sparse_moe.experts.down_proj": "block_sparse_moe.output_linear.weight",
    "block_sparse_moe.router.weight": "block_sparse_moe.router.layer.weight",
}


class Place(NamedTuple):
    """A vector or matrix within a stored tensor."""

    key: str
    stored_shape: tuple[int, ...]
    # The index along a first axis of experts.
    expert: int | None = None
    # Which of the stored rows are its rows, in rising order. By default all.
    rows: Array | None = None
    is_transposed: bool = False
    # Some norms store their weight less one.
    addend: float = 0.0


def aliases(key: str) -> list[str]:
    """The names for a stored tensor. The classes around a text model each add a prefix."""
    inner = re.sub(r"^(model\.)?language_model\.(model\.)?", "", key)
    names = [key, f"model.{inner}", inner.removeprefix("model.")]
    for newer, older in _OLDER_NAMES.items():
        names += [name.replace(older, newer) for name in names if name.endswith(older)]
    return names


def _stacked(key: str, shape: tuple[int, ...], heights: list[int], index: int) -> Place:
    """One of several matrices that are stored one below the other."""
    start = sum(heights[:index])
    return Place(key, (sum(heights), *shape[1:]), rows=np.arange(start, start + heights[index]))


def _expert(model: Architecture, found: re.Match[str], shape: tuple[int, ...]) -> Place:
    assert model.experts
    prefix, expert, part, kind = found.groups()
    height, index = shape[0], ("gate", "up", "down").index(part)
    place = Place(f"{prefix}.down_proj", shape)
    if part != "down":
        place = _stacked(f"{prefix}.gate_up_proj", shape, [height, height], index)
    key, stored = place.key, place.stored_shape
    if model.family == "gpt_oss":
        if part != "down":
            place = place._replace(rows=np.arange(index, 2 * height, 2))
        if kind == "bias":
            key += "_bias"
        elif model.experts.mxfp4:
            key, stored = f"{key}_blocks", (stored[0], stored[1] // 32, 16)
        else:
            place, stored = place._replace(is_transposed=True), stored[::-1]
    return place._replace(key=key, stored_shape=(model.experts.count, *stored), expert=int(expert))


def _phi(model: Architecture, name: str, shape: tuple[int, ...]) -> Place:
    if found := re.fullmatch(r"(.*)\.([qkv])_proj\.weight", name):
        heights = [n * model.head_size for n in (model.heads, model.kv_heads, model.kv_heads)]
        return _stacked(f"{found[1]}.qkv_proj.weight", shape, heights, "qkv".index(found[2]))
    if found := re.fullmatch(r"(.*)\.(gate|up)_proj\.weight", name):
        return _stacked(f"{found[1]}.gate_up_proj.weight", shape, [shape[0]] * 2, found[2] == "up")
    return Place(name, shape)


def _gated_query(model: Architecture, found: re.Match[str], shape: tuple[int, ...]) -> Place:
    """Each head's query is followed by its gate."""
    prefix, part, kind = found.groups()
    rows = np.arange(2 * shape[0]).reshape(model.heads, 2, -1)[:, int(part == "gate")].ravel()
    return Place(f"{prefix}.q_proj.{kind}", (2 * shape[0], *shape[1:]), rows=rows)


def locate(model: Architecture, stored: Container[str], name: str, shape: tuple[int, ...]) -> Place:
    if model.family == "phi3":
        return _phi(model, name, shape)
    if model.family == "granitemoe":
        name = name.replace(".mlp.", ".block_sparse_moe.")
    elif model.family.startswith("qwen"):
        name = name.replace(".mlp.router.", ".mlp.gate.")
    if found := re.fullmatch(r"(.*\.experts)\.(\d+)\.(\w+)_proj\.(\w+)", name):
        is_separate = model.family.startswith("qwen") and f"{found[1]}.down_proj" not in stored
        return Place(name, shape) if is_separate else _expert(model, found, shape)
    found = re.fullmatch(r"(.*\.self_attn)\.(q|gate)_proj\.(\w+)", name)
    if found and model.attention_gate:
        return _gated_query(model, found, shape)
    if name.endswith(".conv1d.weight"):
        return Place(name, (shape[0], 1, shape[1]))
    is_norm = name.endswith("norm.weight") and ".linear_attn." not in name
    is_centred = is_norm and model.family.startswith(("gemma", "qwen3_5"))
    return Place(name, shape, addend=float(is_centred))
