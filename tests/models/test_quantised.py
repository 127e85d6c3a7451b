"""Whole int8 models, as ONNX Runtime's tools write them.

A value near the middle of two codes may go either way, and later layers spread that. So results are
held to be about as near the float original as the CPU provider's are.
"""

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import QuantFormat, QuantType

from support import reference, vision
from support.static_quantisation import quantise_statically


def check(brolly, original, quantised, feeds):
    """Returns the number of launches."""
    exact, theirs = (reference.run(onnx.load(path), feeds)[0] for path in (original, quantised))
    session = brolly.session(quantised)
    with brolly.counting() as rise:
        [ours] = brolly.run(session, feeds)
    error = np.linalg.norm(theirs - exact)
    assert error < 0.3 * np.linalg.norm(exact)
    assert np.linalg.norm(ours - exact) < 1.3 * error
    assert np.linalg.norm(ours - theirs) < error
    return rise["launches"]


@pytest.mark.parametrize(
    ("name", "form", "codes"),
    [
        ("resnet50", QuantFormat.QDQ, QuantType.QInt8),
        ("resnet50", QuantFormat.QOperator, QuantType.QUInt8),
        ("mobilenet", QuantFormat.QDQ, QuantType.QUInt8),
    ],
)
def test_static_quantisation(brolly, tmp_path, name, form, codes):
    net, model = vision.build(name, np.float32, shrink=8)
    feeds = {"x": net.random(2, 3, 32, 32)}
    # Without reduce_range, the CPU provider saturates on processors that lack VNNI.
    settings = {"quant_format": form, "activation_type": codes, "reduce_range": True}
    paths = quantise_statically(model, feeds, tmp_path, per_channel=True, **settings)
    check(brolly, *paths, feeds)


@pytest.mark.only_on("cpu", "real")
def test_published_encoder(brolly):
    files = "onnx/model.onnx", "onnx/model_quantized.onnx"
    paths = [hf_hub_download("Xenova/all-MiniLM-L6-v2", file) for file in files]
    ids = np.array([[101, 1996, 4937, 2938, 2006, 1996, 13523, 1012, 102]])
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    # A layer is four products, four quantisations of two launches, two norms and attention.
    assert check(brolly, *paths, feeds) <= 6 * 15 + 9
