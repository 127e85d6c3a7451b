"""A model's inputs for one run: from the user's files, and made up for the rest."""

import contextlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import tensors
from .errors import BrollyError
from .model_facts import ModelFacts
from .tensors import Arrays

_LENGTH = 16
_IMAGE_SIDE = 224
_IMAGE_CHANNELS = 3
# Below the size of any vocabulary.
_TOKEN_IDS = 16


@dataclass(frozen=True)
class InputWishes:
    # Each is FILE, NAME=FILE or NAME=LITERAL.
    sources: Sequence[str] = ()
    # By the name of a dimension.
    sizes: Mapping[str, int] = field(default_factory=dict)
    # By the name of an input.
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    seed: int = 0


def _literal(text: str) -> NDArray[Any] | None:
    """A number, true, false or a list, as JSON spells them. Outer brackets may be left out."""
    spelt = text.lower() if text.lower() in ("true", "false") else text
    for form in (spelt, f"[{spelt}]"):
        with contextlib.suppress(ValueError, RecursionError):
            if text and (array := np.array(json.loads(form))).dtype.kind in "biuf":
                return array
    return None


def _converted(array: NDArray[Any], argument: Any) -> NDArray[Any]:
    """Floats are rounded to the input's type. Integers must fit it."""
    dtype = tensors.dtype_of(argument)
    if array.dtype.kind in ("biuf" if tensors.is_float(dtype) else "biu"):
        converted = array.astype(dtype, copy=False)
        if tensors.is_float(dtype) or np.array_equal(converted, array):
            return converted
    raise BrollyError(
        f"input '{argument.name}' is {dtype}, and cannot hold the given {array.dtype}"
    )


def _check_names(inputs: Mapping[str, Any], names: Iterable[str]) -> None:
    if unknown := [name for name in names if name not in inputs]:
        raise BrollyError(f"the model has no input '{unknown[0]}'; it has {', '.join(inputs)}")


def _read_sources(inputs: Mapping[str, Any], sources: Sequence[str]) -> tuple[Arrays, Arrays]:
    """The arrays that are given, and the single values with which to fill inputs."""
    given: Arrays = {}
    fills: Arrays = {}
    nameless = []
    for source in sources:
        name, equals, file = source.partition("=")
        is_named = bool(equals) and not os.path.lexists(source)
        if is_named and not os.path.lexists(file) and (literal := _literal(file)) is not None:
            (given if literal.ndim else fills)[name] = literal
            continue
        path = Path(file if is_named else source)
        loaded = tensors.load(path)
        if isinstance(loaded, dict):
            if is_named:
                raise BrollyError(f"{path} names its own arrays; leave out '{name}='")
            given |= loaded
        elif is_named or path.stem in inputs:
            given[name if is_named else path.stem] = loaded
        else:
            nameless.append(loaded)
    _check_names(inputs, [*given, *fills])
    free = [name for name in inputs if name not in given and name not in fills]
    if len(nameless) > len(free):
        raise BrollyError(f"there are more arrays than the model's {len(inputs)} inputs")
    given |= zip(free, nameless, strict=False)
    for arrays in (given, fills):
        arrays.update({name: _converted(array, inputs[name]) for name, array in arrays.items()})
    return given, fills


def _is_cache(name: str) -> bool:
    return name.startswith("past")


def _default_size(argument: Any, axis: int, facts: ModelFacts) -> int:
    rank, label = len(argument.shape), str(argument.shape[axis]).lower()
    if "batch" in label or (axis == 0 and rank > 1):
        return 1
    if rank != 4:
        return _LENGTH
    if _is_cache(argument.name):
        return facts.head_size() if axis == 3 else 0
    return _IMAGE_CHANNELS if axis == 1 or "channel" in label else _IMAGE_SIDE


def _check_shape(argument: Any, shape: Sequence[int], given: NDArray[Any] | None) -> None:
    # ONNX Runtime gives an unknown rank as an empty shape.
    allowed = list(argument.shape or shape if given is None else given.shape)
    fixed = (size != wish for size, wish in zip(allowed, shape, strict=True) if type(size) is int)
    if len(allowed) != len(shape) or any(fixed):
        raise BrollyError(f"input '{argument.name}' has shape {allowed}, and not {list(shape)}")


def _choose_shapes(
    inputs: Mapping[str, Any], given: Arrays, wishes: InputWishes, facts: ModelFacts
) -> dict[str, list[int]]:
    labels = dict.fromkeys(d for i in inputs.values() for d in i.shape if isinstance(d, str))
    if unknown := [label for label in wishes.sizes if label not in labels]:
        known = ", ".join(labels) or "none"
        raise BrollyError(f"no input has a dimension '{unknown[0]}'; the free ones are: {known}")
    _check_names(inputs, wishes.shapes)
    sizes = dict(wishes.sizes)
    shapes: dict[str, list[int]] = {name: list(array.shape) for name, array in given.items()}
    for name, wish in wishes.shapes.items():
        _check_shape(inputs[name], wish, given.get(name))
        shapes[name] = list(wish)
    for name, shape in shapes.items():
        sizes |= {d: n for d, n in zip(inputs[name].shape, shape, strict=False) if d in labels}

    def size(argument: Any, axis: int) -> int:
        label: Any = argument.shape[axis]
        if isinstance(label, int) or label in sizes:
            return label if isinstance(label, int) else sizes[label]
        if argument.name == "attention_mask" and axis == 1 and "input_ids" in shapes:
            return shapes["input_ids"][-1] + _past_length(shapes)
        chosen = _default_size(argument, axis, facts)
        return sizes.setdefault(str(label), chosen) if label else chosen

    # A decoder's mask covers the new tokens and the past, so it comes after them.
    for name in sorted(inputs, key=lambda name: name == "attention_mask"):
        if name not in shapes:
            shapes[name] = [size(inputs[name], axis) for axis in range(len(inputs[name].shape))]
    return shapes


def _past_length(shapes: Mapping[str, Sequence[int]]) -> int:
    return next((s[2] for name, s in shapes.items() if _is_cache(name) and len(s) == 4), 0)


def _make_up(argument: Any, shape: list[int], past: int, rng: np.random.Generator) -> Any:
    name, dtype = argument.name.lower(), tensors.dtype_of(argument)
    if name == "use_cache_branch":
        return np.full(shape, past > 0)
    if tensors.is_float(dtype):
        return rng.standard_normal(shape, np.float32)
    if "mask" in name or not shape:
        return np.ones(shape, dtype)
    if "position" in name:
        return np.broadcast_to(past + np.arange(shape[-1]), shape)
    if dtype in (np.uint8, np.int8):
        return rng.integers(256, size=shape, dtype=np.uint8).view(dtype)
    return rng.integers(_TOKEN_IDS if name.endswith("input_ids") else 2, size=shape)


def make_feeds(
    session: Any, facts: ModelFacts, wishes: InputWishes
) -> tuple[Arrays, list[dict[str, Any]]]:
    """All the inputs, and their description."""
    inputs = {argument.name: argument for argument in session.get_inputs()}
    given, fills = _read_sources(inputs, wishes.sources)
    shapes = _choose_shapes(inputs, given, wishes, facts)
    rng = np.random.default_rng(wishes.seed)
    past = _past_length(shapes)
    feeds = {}
    for name, argument in inputs.items():
        try:
            if name in fills:
                given[name] = np.full(shapes[name], fills[name])
            array = given[name] if name in given else _make_up(argument, shapes[name], past, rng)
        except ValueError as error:
            raise BrollyError(f"input '{name}' of shape {shapes[name]} is too large") from error
        feeds[name] = np.asarray(array, tensors.dtype_of(argument))
    return feeds, [e | {"random": e["name"] not in given} for e in tensors.describe(feeds)]
