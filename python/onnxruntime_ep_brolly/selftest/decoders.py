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
from ..writer.weights import Array
from .check import Check, relative_error, running_on

_PROMPT = (7, 200, 31, 5, 99, 128)
# The first step builds a launch graph, and the others replay it.
_STEPS = (17, 255, 0)
_CAPACITY = 16

_LLAMA = dataclasses.replace(SHAPES["tiny"], context_length=_CAPACITY)
_GEMMA = dataclasses.replace(
    _LLAMA, family="gemma3_text", tied=True, qk_norm=True, window=4, global_period=2
)


def _logits(device: Device, shape: Architecture, form: Format) -> Array:
    with tempfile.TemporaryDirectory(prefix="brolly-") as folder:
        model = write_random(Path(folder), shape, form)
        session = device.open(model, whole=True, threads=2)
        generator = Generator(device, session, ModelFacts(model), _CAPACITY)
        rows = [generator.append(_PROMPT).copy()]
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
}
