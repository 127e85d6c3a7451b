"""A conversion keeps its checkpoint's range, unless the user names a type."""

import numpy as np
import pytest
import safetensors.numpy

from onnxruntime_ep_brolly.conversions import format_of, list_conversions
from onnxruntime_ep_brolly.device import Device
from onnxruntime_ep_brolly.generation import Generator
from onnxruntime_ep_brolly.model_facts import ModelFacts
from onnxruntime_ep_brolly.model_source import find_model
from onnxruntime_ep_brolly.writer import Format
from support.compare import assert_close


def last_logits(device, folder, form):
    path = find_model(str(folder), form, device=device)
    generator = Generator(device, device.open(path, whole=True), ModelFacts(path), 16)
    generator.append([5, 80, 17, 33])
    return format_of(path.parent), generator.step(9).astype(np.float32)


@pytest.mark.parametrize("lacks_bfloat16", [False, True])
@pytest.mark.parametrize("bits", [8, 16])
def test_a_residual_beyond_fp16(device, make_checkpoint, bits, lacks_bfloat16):
    """The norms hide a factor on all that is added to the residual, so the logits stay."""
    checkpoint = make_checkpoint(rms_norm_eps=1e-12)
    _, expected = last_logits(Device(), checkpoint.folder, Format("float32", None))
    for name, tensor in checkpoint.tensors.items():
        if any(word in name for word in ("embed_tokens", "o_proj", "down_proj")):
            tensor *= 2**17
    safetensors.numpy.save_file(checkpoint.tensors, checkpoint.folder / "model.safetensors")
    assert not np.isfinite(last_logits(device, checkpoint.folder, Format(bits=None))[1]).all()
    device.lacks_bfloat16 = lacks_bfloat16
    name, logits = last_logits(device, checkpoint.folder, Format.usual(bits, for_gpu=True))
    assert name.split("-")[-1] == ("float32" if lacks_bfloat16 else "bfloat16")
    assert_close(logits, expected, 5e-2)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        ("bfloat16", (), "bfloat16"),
        ("bfloat16", ("--dtype", "float16"), "float16"),
        ("float16", (), "float16"),
    ],
)
def test_the_command_follows_the_checkpoint(command, make_checkpoint, stored, options, expected):
    checkpoint = make_checkpoint()
    tensors = {name: tensor.astype(stored) for name, tensor in checkpoint.tensors.items()}
    safetensors.numpy.save_file(tensors, checkpoint.folder / "model.safetensors")
    options = "--prompt", "w1", "--max-tokens", 2, "--bits", 16, *options
    assert command("chat", checkpoint.folder, *options).code == 0
    assert [format_of(folder) for folder in list_conversions()] == [expected]
