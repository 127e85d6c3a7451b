"""onnxruntime-genai's Engine batches the builder's paged exports, with the cache on the device."""

from unittest import mock

import numpy as np
import onnxruntime_genai as og
import pytest

from onnxruntime_ep_brolly import genai, library
from support import families
from support.tiny_models import TinyModel, check_genai

pytestmark = pytest.mark.slow

PAGED = "-use_paged_attention=true-paged_block_size=16-max_batch_size=4"
QWEN3 = families.config("Qwen3ForCausalLM", "qwen3", head_dim=64)
EXPORTS = {
    "granite": (families.GRANITE, "builder-cuda-int4"),
    "qwen3_bf16": (QWEN3, "builder-cuda-bf16"),
    # Its sliding layers keep a ring of blocks, and prompts go in chunks.
    "gemma2": (
        families.config("Gemma2ForCausalLM", "gemma2", head_dim=64, sliding_window=8),
        "builder-cuda-fp16",
    ),
}


def begin(engine, prompt, count):
    request = engine.create_request()
    turn = og.TurnOptions(request)
    turn.set_max_generated_tokens(count)
    turn.set_do_sample(False)
    request.begin_turn(prompt.astype(np.int32), turn)
    return request


@pytest.mark.parametrize(("config", "export"), EXPORTS.values(), ids=EXPORTS)
def test_the_engine_gives_the_generators_tokens(brolly, config, export):
    model = TinyModel(config, prompt=37)
    check_genai(brolly, model, model.export(export))
    tokens = model.reference["tokens"]
    with (
        mock.patch.object(genai, "get_library_path", lambda: str(brolly.library)),
        mock.patch.object(library, "get_library_path", lambda: str(brolly.library)),
        mock.patch.dict("os.environ", BROLLY_PROFILE=brolly.backend),
    ):
        engine = og.Engine(og.Model(genai.configure(model.export(export + PAGED), strict=1)))

    # A request joins at each step, so prompts of several lengths run beside single tokens.
    events, generated = engine.create_event_buffer(8), {}
    waiting = [model.prompt, model.prompt + 2, model.prompt + 1]
    while waiting or engine.has_pending_requests():
        if waiting:
            length = waiting.pop()
            generated[begin(engine, tokens[:length], len(tokens) - length)] = [*tokens[:length]]
        with brolly.counting() as rise:
            for event in engine.run(events):
                generated[event.request] += [] if event.token is None else [event.token]
        assert rise[f"runs.{brolly.backend}"] == 1
        # Less than one block of the cache.
        assert rise["bytes_to_device"] < 2048
    assert list(generated.values()) == [tokens.tolist()] * 3
