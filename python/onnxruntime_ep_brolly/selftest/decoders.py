"""Tiny decoders with a cache shared in place, against ONNX Runtime's CPU provider in fp32."""

import dataclasses
import functools
import tempfile
from pathlib import Path

import numpy as np

from ..device import BrollyDevice, Device
from ..generation import Generator
from ..model_facts import ModelFacts
from ..writer import SHAPES, Architecture, Format, write_random
from ..writer.architecture import DeltaNet, Experts
from ..writer.weights import Array
from .check import Check, relative_error, running_on

_PROMPT = (7, 200, 31, 5, 99, 128)
# The first step builds a launch graph, and the others replay it.
_STEPS = (17, 255, 0)
# Enough for experts to be grouped, and for linear attention to take chunks.
_LONG_PROMPT = _PROMPT * 20
_CAPACITY = 128

_LLAMA = dataclasses.replace(SHAPES["tiny"], context_length=_CAPACITY)
_GEMMA = dataclasses.replace(
    _LLAMA, family="gemma3_text", tied=True, qk_norm=True, window=4, global_layers=(1,)
)
# Every expert is chosen, since rounding could decide between two that are nearly level.
_MIXTURE = dataclasses.replace(
    _LLAMA, family="qwen3_moe", qk_norm=True, experts=Experts(count=4, chosen=4, width=64)
)
_HYBRID = dataclasses.replace(
    _LLAMA,
    family="qwen3_5_text",
    qk_norm=True,
    attention_gate=True,
    delta_net=DeltaNet(layers=(0,), key_heads=1, value_heads=2, key_size=32, value_size=32, taps=4),
)


def _logits(device: Device, shape: Architecture, form: Format) -> Array:
    with tempfile.TemporaryDirectory(prefix="brolly-") as folder:
        model = write_random(Path(folder), shape, form)
        session = device.open(model, whole=True, threads=2)
        generator = Generator(device, session, ModelFacts(model), _CAPACITY)
        prompt = _LONG_PROMPT if shape.experts or shape.delta_net else _PROMPT
        rows = [generator.append(prompt).copy()]
        rows += [generator.step(token).copy() for token in _STEPS]
        # Windows cannot delete the files of an open session.
        del generator, session
    return np.concatenate(rows)


def _compare(shape: Architecture, form: Format, device: BrollyDevice) -> str:
    expected = _logits(Device(), shape, dataclasses.replace(form, dtype="float32"))
    with running_on(device):
        actual = _logits(device, shape, form)
    return f"error {relative_error(actual, expected, form.dtype):.0e} in {form.dtype}"


CHECKS: dict[str, Check] = {
    "decoder.llama": functools.partial(_compare, _LLAMA, Format()),
    "decoder.gemma": functools.partial(_compare, _GEMMA, Format(bits=8, zero_points=True)),
    "decoder.float32": functools.partial(_compare, _LLAMA, Format("float32")),
    "decoder.mixture": functools.partial(_compare, _MIXTURE, Format()),
    "decoder.hybrid": functools.partial(_compare, _HYBRID, Format()),
}
