"""SmolLM2-135M's trained weights, whose outliers no random model has."""

import shutil

import pytest

from onnxruntime_ep_brolly.writer import Format, convert
from support import checkpoint
from support.decoder import Conversation, Decoder, SharedCache

FORMATS = {
    "fp32": Format(dtype="float32", bits=None, prune_head=False),
    "fp16": Format(dtype="float16", bits=None, prune_head=False),
    "int4_fp32": Format(dtype="float32", bits=4, prune_head=False),
    "int4_fp16": Format(dtype="float16", bits=4, prune_head=False),
}


@pytest.fixture(scope="module")
def trained(brolly, tmp_path_factory):
    if brolly.is_fake:
        folder = tmp_path_factory.mktemp("cut")
        return checkpoint.cut(checkpoint.locate(), folder, layers=1, vocabulary=512)
    return checkpoint.locate()


@pytest.fixture(params=FORMATS)
def converted(request, trained, tmp_path):
    yield convert(trained, tmp_path, FORMATS[request.param])
    shutil.rmtree(tmp_path)


def test_logits_over_prefill_and_decode(brolly, converted):
    cache = SharedCache(brolly, Decoder(converted), brolly.session(converted), capacity=64)
    steps = (17, 1) if brolly.is_fake else (37, 1, 1, 9, 1)
    Conversation(cache).check(brolly, *steps)
