"""onnxruntime-genai, unmodified. It keeps its providers for good, so each test has a process."""

import shutil

import numpy as np
import onnxruntime_genai as og
import pytest
from huggingface_hub import snapshot_download

from onnxruntime_ep_brolly import BrollyError, counter, genai, library
from onnxruntime_ep_brolly.chat_format import ChatFormat
from onnxruntime_ep_brolly.writer import Format, convert
from support import checkpoint
from support.compare import assert_close
from support.decoder import FIXTURES, LLAMA, Decoder, fixture_path
from support.provider import EP_NAME

PROMPT = [5, 17, 101, 42, 9]
STEPS = 8
END = 2


@pytest.fixture(autouse=True)
def library_under_test(umbrella, monkeypatch):
    for module in (genai, library):
        monkeypatch.setattr(module, "get_library_path", lambda: str(umbrella.library))


def start(model, prompt, max_length):
    parameters = og.GeneratorParams(model)
    parameters.set_search_options(do_sample=False, max_length=max_length, min_length=max_length)
    generator = og.Generator(model, parameters)
    generator.append_tokens(prompt)
    generator.generate_next_token()
    return generator


def decode_and_check(model, backend):
    """Returns the bytes that a token moves to the device and to the host."""
    names = (f"runs.{backend}", "bytes_to_device", "bytes_to_host")
    generator = start(model, PROMPT, max_length=64)
    before = np.array([counter(name) for name in names])
    for _ in range(STEPS):
        generator.generate_next_token()
    runs, to_device, to_host = (np.array([counter(name) for name in names]) - before) / STEPS
    assert runs == 1

    decoder = Decoder(fixture_path(LLAMA))
    tokens = np.array(generator.get_sequence(0), np.int64)[None, :-1]
    feeds = decoder.feeds(tokens, np.ones_like(tokens), np.zeros(1, np.int64))
    feeds |= dict.fromkeys(decoder.present_of, decoder.cache(1, 0, 0, np.float32))
    [expected] = decoder.reference.run(["logits"], feeds)
    # min_length has struck out the end token in place. The logits were computed in fp16.
    logits, expected = (
        np.delete(x[:, -1], END, 1) for x in (generator.get_output("logits"), expected)
    )
    assert_close(logits.astype(np.float16), expected, None, "logits")
    return to_device, to_host


@pytest.mark.own_process(FAKE_GPU_COUNT="2")
def test_the_cache_stays_on_the_device(umbrella):
    """genai loads a second ONNX Runtime, beside the one in which brolly is registered here."""
    umbrella.register()
    for _ in range(2):
        model = og.Model(genai.configure(FIXTURES / LLAMA, strict=1))
        to_device, to_host = decode_and_check(model, umbrella.backend)
        logits_bytes, inputs_bytes = 200 * 4, (64 + 1) * 8
        assert to_host <= logits_bytes
        assert to_device <= inputs_bytes + 256
        del model
        assert umbrella.who_runs() == EP_NAME


def engine_tokens(model, count):
    engine = og.Engine(model)
    request = engine.create_request()
    events, turn, tokens = engine.create_event_buffer(8), og.TurnOptions(request), []
    turn.set_max_generated_tokens(count)
    turn.set_min_generated_tokens(count)
    turn.set_do_sample(False)
    request.begin_turn(np.array(PROMPT, np.int32), turn)
    while engine.has_pending_requests():
        tokens += [event.token for event in engine.run(events) if event.token is not None]
    request.close()
    return tokens


def as_hub_snapshot(folder, cache):
    snapshot = cache / "models--owner--name" / "snapshots" / ("c" * 40)
    snapshot.mkdir(parents=True)
    for index, file in enumerate(folder.iterdir()):
        blob = cache / "blobs" / f"{index:02}" / (f"{index:02}" * 32)
        blob.parent.mkdir(parents=True)
        (snapshot / file.name).symlink_to(shutil.copy(file, blob))
    (cache / "blobs" / ".huggingface-shared-blobs").write_text("1\n")
    return snapshot


@pytest.mark.own_process
def test_the_engine_gives_the_generators_tokens(umbrella, tmp_path):
    # Its logits are fp16, and unpruned, as the static Engine needs them.
    plain = FIXTURES / "llama3-cuda-int4"
    for folder in (plain, as_hub_snapshot(plain, tmp_path)):
        model = og.Model(genai.configure(folder, strict=1))
        generator = start(model, PROMPT, len(PROMPT) + STEPS)
        while not generator.is_done():
            generator.generate_next_token()
        assert engine_tokens(model, STEPS) == generator.get_sequence(0)[len(PROMPT) :].tolist()
        del generator, model


@pytest.mark.own_process
def test_under_our_own_name_it_is_right_and_warns_once(umbrella, capfd):
    og.register_execution_provider_library(EP_NAME, str(umbrella.library))
    config = og.Config(str(FIXTURES / LLAMA))
    config.clear_providers()
    config.append_provider(EP_NAME)
    decode_and_check(og.Model(config), umbrella.backend)
    assert capfd.readouterr().err.count("genai.configure") == (umbrella.backend != "cpu")


@pytest.mark.only_on("cpu", "real")
@pytest.mark.own_process
def test_smollm2_answers(umbrella, tmp_path):
    convert(checkpoint.locate(), tmp_path, Format(dtype="float32", bits=8))
    files = ["tokenizer.json", "tokenizer_config.json"]
    snapshot_download(checkpoint.REPOSITORY, allow_patterns=files, local_dir=tmp_path)
    chat = ChatFormat(tmp_path / "model.onnx")
    prompt = chat.encode([{"role": "user", "content": "What is the capital of France?"}])
    generator = start(og.Model(genai.configure(tmp_path, strict=1)), prompt, len(prompt) + 7)
    while not generator.is_done():
        generator.generate_next_token()
    answer = chat.tokenizer.decode(generator.get_sequence(0)[len(prompt) :].tolist())
    assert answer == "The capital of France is Paris."
    assert counter(f"runs.{umbrella.backend}") == 7


@pytest.mark.only_on("cpu")
def test_folder_without_a_configuration(tmp_path):
    with pytest.raises(BrollyError, match=r"no genai_config\.json"):
        genai.configure(tmp_path)
